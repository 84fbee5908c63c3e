//! A directory of ordinary runs that answer one question: a bisection, a history or a tuning.
//!
//! Each step has a fixed name, and a finished one is read and not measured. So a job that is started again takes the
//! same path up to where it was stopped, and anyone can follow that path with no engine.

pub mod bisect;
mod evidence;
pub mod history;
mod search;
pub mod tune;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::analysis::fidelity::NO_REFERENCE;
use crate::commits::{self, Unbuilt};
use crate::interrupt::{self, Interrupted};
use crate::jobs::compare::{self, Measured, Start};
use crate::model::{Arm, Commit, Plan, Policy};
use crate::plan::{Origin, Redactor, Resolved};
use crate::store::folder::{self, Lock};
use crate::store::{MANIFEST, Run, SIGNATURE, SUMS};
use crate::text::{self, note};
use crate::{hash, runner};

pub const RUNS: &str = "runs";
/// Steps that were given up. Nothing reads them, and their logs say why.
const FAILED: &str = "failed";
const RECORD: &str = "series.json";
/// All that bench reads or writes in a series.
pub const FILES: [&str; 8] = [RECORD, "bisect.json", "history.json", "tune.json", SUMS, SIGNATURE, RUNS, FAILED];
const RECORD_LIMIT_MIB: u64 = 256;

/// What every step's plan is made from.
#[derive(Clone)]
pub struct Template {
    /// It has no gate.
    pub plan: Plan,
    pub origin: Origin,
    pub policy: Policy,
    pub command: Vec<String>,
    /// Measure again the steps in which something failed.
    pub retry_failed: bool,
    /// A step has only some of the arms, but stores the command line, which has the secrets of all.
    pub redactor: Redactor,
}

/// `series.json`: what is needed besides the runs to follow the job's path.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// `bisect`, `history` or `tune`.
    pub job: String,
    settings_sha256: String,
    pub arm: String,
    pub policy: Policy,
    /// The rounds of a batch.
    pub rounds: u32,
    /// Those of a history.
    pub commits: Vec<Commit>,
    /// Why a commit has no run, by its hash.
    unbuilt: BTreeMap<String, String>,
}

pub struct Series {
    pub dir: PathBuf,
    pub record: Record,
    /// The steps that were taken, as paths from `dir`.
    pub runs: Vec<String>,
    /// With the lock on `dir`. Without them, finished steps can only be read.
    writer: Option<(Template, Lock)>,
}

pub struct Step {
    pub name: String,
    /// The first is the baseline.
    pub arms: Vec<Arm>,
    pub rounds: Rounds,
    /// Scoring takes time, so it is left out where only speed is asked for.
    pub checks_text: bool,
}

#[derive(Clone, Copy)]
pub enum Rounds {
    Exactly(u32),
    /// As many as the gate needs.
    Gated,
}

#[derive(Debug, thiserror::Error)]
#[error("the step {0} has not been measured")]
pub struct NotMeasured(String);

/// A commit that others are measured against does not work, so the job cannot go on.
#[derive(Debug, thiserror::Error)]
#[error("cannot measure {}: {reason}\n  help: mend the arm or the build, or choose a range whose ends work", commit.title())]
pub struct BrokenEnd {
    pub commit: Commit,
    pub reason: String,
}

impl Template {
    fn resolve(&self, plan: Plan) -> Result<Resolved> {
        let mut resolved = Resolved::new(plan, self.origin.clone())?;
        resolved.command.clone_from(&self.command);
        resolved.redactor.extend(&self.redactor);
        runner::check_launches(&resolved).map(|()| resolved)
    }

    /// Checks the whole plan, and names the work. The repository may move.
    pub fn settings_sha256(&self) -> Result<String> {
        let resolved = self.resolve(Plan { repo: None, ..self.plan.clone() })?;
        Ok(hash::of_json(&(resolved.sha256(), self.policy.as_hashed(), self.plan.seed)))
    }
}

impl Series {
    pub fn is_in(dir: &Path) -> bool {
        dir.join(RECORD).is_file()
    }

    /// Begins a job in `dir`, or takes it up. `rounds` are those of a batch, unless the plan names its own.
    pub fn open(dir: &Path, job: &str, template: Template, rounds: u32) -> Result<Self> {
        let (place, settings_sha256) = (dir.display(), template.settings_sha256()?);
        let lock = Lock::create(dir)?;
        let has_runs = dir.join(RUNS).read_dir().is_ok_and(|mut runs| runs.next().is_some());
        // A file of that name may be the user's own.
        let stored = match Self::read(dir) {
            Ok(series) => Some(series.record),
            Err(error) if has_runs && Self::is_in(dir) => return Err(error),
            Err(_) => folder::check_empty(dir).map(|()| None)?,
        };
        let mut record = match stored {
            Some(record) if has_runs || record.job != job => record,
            _ => {
                let (arm, rounds) = (template.plan.arms[0].name.clone(), template.plan.rounds.unwrap_or(rounds));
                let (settings_sha256, policy) = (settings_sha256.clone(), template.policy.clone());
                Record { job: job.to_owned(), settings_sha256, arm, policy, rounds, ..Record::default() }
            }
        };
        ensure!(record.job == job, "{place} belongs to `bench {}`\n  help: choose another --out", record.job);
        ensure!(
            record.settings_sha256 == settings_sha256,
            "{place} was begun with another arm, build, workload or flags\n  help: give the same ones (each run's \
             {MANIFEST} has its `command`), or choose another --out"
        );
        if template.retry_failed {
            record.unbuilt.clear();
        }
        folder::remove_drafts(dir, &lock)?;
        let series = Self { dir: dir.to_owned(), record, runs: Vec::new(), writer: Some((template, lock)) };
        series.save_record().map(|()| series)
    }

    pub fn read(dir: &Path) -> Result<Self> {
        folder::check_ordinary(dir, &FILES)?;
        let file = dir.join(RECORD);
        let damaged = || format!("{} is damaged", file.display());
        let record: Record = serde_json::from_str(&text::read_file(&file, RECORD_LIMIT_MIB)?).with_context(damaged)?;
        // Paths are made of these, and must stay inside the folder.
        let is_hash = |commit: &Commit| commit.hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(FILES.contains(&&*format!("{}.json", record.job)) && record.commits.iter().all(is_hash), damaged());
        Ok(Self { dir: dir.to_owned(), record, runs: Vec::new(), writer: None })
    }

    pub fn save_record(&self) -> Result<()> {
        folder::save_json(&self.dir.join(RECORD), &self.record)
    }

    /// The file that the job's result goes in.
    pub fn result_file(&self) -> PathBuf {
        self.dir.join(format!("{}.json", self.record.job))
    }

    pub fn save_result(&self, result: &impl Serialize) -> Result<()> {
        folder::save_json(&self.result_file(), result)
    }

    /// The most batches of one comparison.
    pub fn batches(&self) -> u32 {
        self.record.policy.max_rounds.div_ceil(self.record.rounds.max(1)).max(1)
    }

    /// One commit against another. The inner error says why the candidate could not be measured.
    pub fn compare_commits(
        &mut self,
        name: &str,
        commits @ [baseline, candidate]: [&Commit; 2],
        rounds: Rounds,
        checks_text: bool,
    ) -> Result<Result<Measured, String>> {
        if let Some(reason) = self.record.unbuilt.get(&candidate.hash) {
            return Ok(Err(reason.clone()));
        }
        let name = format!("{}-{}-{name}", candidate.short(), baseline.short());
        let names = commits.map(|commit| format!("{}-{}", self.record.arm, commit.short()));
        let arm = self.writer.as_ref().map(|(template, _)| template.plan.arms[0].clone()).unwrap_or_default();
        let arms = commits.iter().zip(&names).map(|(commit, name)| Arm {
            name: name.clone(),
            baseline: None,
            rev: Some(commit.hash.clone()),
            ..arm.clone()
        });
        let measured = match self.take(Step { name: name.clone(), arms: arms.collect(), rounds, checks_text }) {
            Ok(measured) => measured,
            Err(error) => {
                let Unbuilt { commit, reason } = error.downcast()?;
                ensure!(commit.hash == candidate.hash, BrokenEnd { commit, reason });
                note(&format!("Skipping {}: {reason}", commit.title()));
                self.record.unbuilt.insert(commit.hash, reason.clone());
                return self.save_record().map(|()| Err(reason));
            }
        };
        let is_of_these = measured.run.manifest.arms.iter().map(|arm| arm.commit.as_ref()).eq(commits.map(Some));
        ensure!(is_of_these, "{RUNS}/{name} is of other commits than {RECORD} lists");
        if let Some(reason) = measured.trouble(&names[0]) {
            self.forget_failure(baseline)?;
            bail!(BrokenEnd { commit: baseline.clone(), reason });
        }
        Ok(measured.trouble(&names[1]).map_or(Ok(measured), Err))
    }

    /// Takes back the last step, which this commit failed, so that the same command tries it again.
    pub fn forget_failure(&mut self, commit: &Commit) -> Result<()> {
        if self.writer.is_none() {
            return Ok(());
        }
        if self.record.unbuilt.remove(&commit.hash).is_some() {
            return self.save_record();
        }
        self.runs.pop().map_or(Ok(()), |run| self.set_aside(&self.dir.join(run)))
    }

    /// Reads a step, completes it or measures it.
    pub fn take(&mut self, step: Step) -> Result<Measured> {
        interrupt::check()?;
        let path = format!("{RUNS}/{}", step.name);
        let measured = match self.finished(&step, &self.dir.join(&path))? {
            Some(measured) => measured,
            None => self.measure(step, &self.dir.join(&path))?,
        };
        if !self.runs.contains(&path) {
            self.runs.push(path);
        }
        Ok(measured)
    }

    fn finished(&self, step: &Step, dir: &Path) -> Result<Option<Measured>> {
        if !dir.join(MANIFEST).exists() {
            return Ok(None);
        }
        let run = Run::open(dir)?;
        let names = || step.arms.iter().map(|arm| &arm.name);
        // A retry can change which arms a later step has.
        if run.manifest.arms.iter().map(|arm| &arm.name).eq(names()) {
            if run.manifest.ended.is_none() || !dir.join(SUMS).exists() {
                return Ok(None);
            }
            if let Some(change) = run.changes_since_sealed().first() {
                bail!("a run is not as it was measured: {change}\n  help: remove that run, to measure it again");
            }
            let measured = Measured { summary: run.summarize()?, run, was_complete: true };
            let is_retried = self.writer.as_ref().is_some_and(|(template, _)| template.retry_failed)
                && !self.runs.iter().any(|taken| dir.ends_with(taken));
            if !is_retried || names().all(|name| measured.trouble(name).is_none()) {
                return Ok(Some(measured));
            }
        }
        self.set_aside(dir).map(|()| None)
    }

    fn measure(&self, step: Step, dir: &Path) -> Result<Measured> {
        let Some((template, _)) = &self.writer else { bail!(NotMeasured(step.name)) };
        let mut plan = Plan { arms: step.arms, baseline: None, ..template.plan.clone() };
        match step.rounds {
            Rounds::Exactly(rounds) => plan.rounds = Some(rounds),
            Rounds::Gated => plan.gate = Some(self.record.policy.clone()),
        }
        if !step.checks_text {
            plan.reference = Some(NO_REFERENCE.to_owned());
        }
        // With one seed for all steps, a server that keeps running would find each step's prompts in its cache.
        if let Some(seed) = &mut plan.seed {
            *seed = u64::from_str_radix(&hash::of_json(&(*seed, &step.name))[..13], 16)?;
        }
        note(&format!("Measuring {RUNS}/{}.", step.name));
        let mut resolved = template.resolve(plan)?;
        commits::pin(&mut resolved)?;
        let measured = if dir.join(MANIFEST).exists() {
            compare::run(resolved, dir, Start::Resume)
                .with_context(|| format!("cannot complete {} (remove it, to measure it anew)", dir.display()))?
        } else {
            compare::run(resolved, dir, Start::New(None))?
        };
        ensure!(!measured.was_interrupted(), Interrupted);
        Ok(measured)
    }

    fn set_aside(&self, run: &Path) -> Result<()> {
        let Some(name) = run.file_name().filter(|_| self.writer.is_some()) else { return Ok(()) };
        let failed = self.dir.join(FAILED);
        fs::create_dir_all(&failed)?;
        let place = failed.join(format!("{}-{}", failed.read_dir()?.count() + 1, name.to_string_lossy()));
        fs::rename(run, place).with_context(|| format!("cannot move {}", run.display()))
    }
}
