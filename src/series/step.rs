//! One run of a series: reading it, completing it or measuring it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Series;
use crate::analysis::fidelity::NO_REFERENCE;
use crate::commits::{self, Unbuilt};
use crate::hash;
use crate::interrupt::{self, Interrupted};
use crate::jobs::compare::{self, Measured, Start};
use crate::model::{Arm, Commit, Plan};
use crate::store::series::{FAILED, RECORD, RUNS};
use crate::store::{MANIFEST, Run, SUMS};
use crate::text::note;

pub(super) struct Step {
    pub name: String,
    /// The first is the baseline.
    pub arms: Vec<Arm>,
    pub rounds: Rounds,
    /// Scoring takes time, so it is left out where only speed is asked for.
    pub checks_text: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Rounds {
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

impl Series {
    /// One commit against another. The inner error says why the candidate could not be measured.
    pub(super) fn compare_commits(
        &mut self,
        name: &str,
        commits @ [baseline, candidate]: [&Commit; 2],
        rounds: Rounds,
        checks_text: bool,
    ) -> Result<Result<Measured, String>> {
        let name = format!("{}-{}-{name}", candidate.short(), baseline.short());
        let names = commits.map(|commit| format!("{}-{}", self.record.arm, commit.short()));
        let arm = self.writer.as_ref().map(|(template, _)| template.plan.arms[0].clone()).unwrap_or_default();
        let arms = commits.iter().zip(&names).map(|(commit, name)| Arm {
            name: name.clone(),
            baseline: None,
            rev: (!commit.is_release()).then(|| commit.hash.clone()),
            release: commit.is_release().then(|| commit.hash.clone()),
            ..arm.clone()
        });
        let step = Step { name: name.clone(), arms: arms.collect(), rounds, checks_text };
        // A finished run shows that the commit did build, whatever the record says.
        if let Some(reason) = self.record.unbuilt.get(&candidate.hash)
            && self.finished(&step)?.is_none()
        {
            return Ok(Err(reason.clone()));
        }
        let measured = match self.take(step) {
            Ok(measured) => measured,
            Err(error) => {
                let Unbuilt { commit, reason } = error.downcast()?;
                ensure!(commit.hash == candidate.hash, BrokenEnd { commit, reason });
                note(&format!("Skipping {}: {reason}", commit.title()));
                self.record.unbuilt.insert(commit.hash, reason.clone());
                return self.save_record().map(|()| Err(reason));
            }
        };
        let measured_commits = measured.run.manifest.arms.iter().map(|arm| arm.commit.as_ref().map(|it| &it.hash));
        let is_of_these = measured_commits.eq(commits.map(|commit| Some(&commit.hash)));
        ensure!(is_of_these, "{RUNS}/{name} is of other commits than {RECORD} lists");
        if let Some(reason) = measured.trouble(&names[0]) {
            self.forget_failure(baseline)?;
            bail!(BrokenEnd { commit: baseline.clone(), reason });
        }
        Ok(measured.trouble(&names[1]).map_or(Ok(measured), Err))
    }

    /// Takes back the last step, which this commit failed, so that the same command tries it again.
    pub(super) fn forget_failure(&mut self, commit: &Commit) -> Result<()> {
        if self.writer.is_none() {
            return Ok(());
        }
        if self.record.unbuilt.remove(&commit.hash).is_some() {
            return self.save_record();
        }
        self.runs.pop().map_or(Ok(()), |run| self.set_aside(&self.dir.join(run)))
    }

    /// Reads a step, completes it or measures it.
    pub(super) fn take(&mut self, step: Step) -> Result<Measured> {
        interrupt::check()?;
        let path = format!("{RUNS}/{}", step.name);
        let measured = match self.finished(&step)? {
            Some(measured) => measured,
            None => self.measure(step)?,
        };
        if !self.runs.contains(&path) {
            self.runs.push(path);
        }
        Ok(measured)
    }

    fn finished(&self, step: &Step) -> Result<Option<Measured>> {
        let dir = self.run_dir(&step.name);
        if !dir.join(MANIFEST).exists() {
            return Ok(None);
        }
        let run = Run::open(&dir)?;
        let names = || step.arms.iter().map(|arm| &arm.name);
        // A retry can change which arms a later step has.
        if run.manifest.arms.iter().map(|arm| &arm.name).eq(names()) {
            if run.manifest.ended.is_none() || !dir.join(SUMS).exists() {
                return Ok(None);
            }
            if let Some(change) = run.changes_since_sealed().first() {
                bail!("a run is not as it was measured: {change}\n  help: remove that run, to measure it again");
            }
            let measured = Measured { summary: run.derive(self.definitions)?, run, was_complete: true };
            let is_retried = self.writer.as_ref().is_some_and(|(template, _)| template.retry_failed)
                && !self.runs.iter().any(|taken| dir.ends_with(taken));
            if !is_retried || names().all(|name| measured.trouble(name).is_none()) {
                return Ok(Some(measured));
            }
        }
        self.set_aside(&dir).map(|()| None)
    }

    fn measure(&self, step: Step) -> Result<Measured> {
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
        let number = self.runs.len() + 1;
        note(&format!("Measuring {RUNS}/{}, step {number} of about {}.", step.name, number + self.steps_ahead));
        let mut resolved = template.resolve(plan)?;
        resolved.runs_ahead = self.steps_ahead;
        resolved.allowance = self.clock.as_ref().map(|clock| clock.allowance(&resolved, self.steps_ahead == 0));
        // A commit that fails the gate on a probe must fail here too.
        resolved.sends_probes |= step.checks_text && !self.record.commits.is_empty();
        commits::pin(&mut resolved)?;
        let dir = self.run_dir(&step.name);
        let measured = if dir.join(MANIFEST).exists() {
            compare::run(resolved, &dir, Start::Resume)
                .with_context(|| format!("cannot complete {} (remove it, to measure it anew)", dir.display()))?
        } else {
            compare::run(resolved, &dir, Start::New(None))?
        };
        ensure!(!measured.was_interrupted(), Interrupted);
        Ok(measured)
    }

    /// Moves a run or a result to `failed/`.
    pub(super) fn set_aside(&self, path: &Path) -> Result<()> {
        let Some(name) = path.file_name().filter(|_| self.writer.is_some()) else { return Ok(()) };
        let failed = self.dir.join(FAILED);
        fs::create_dir_all(&failed)?;
        let mut number = failed.read_dir()?.count() + 1;
        let place = |number: usize| failed.join(format!("{number}-{}", name.to_string_lossy()));
        while place(number).exists() {
            number += 1;
        }
        fs::rename(path, place(number)).with_context(|| format!("cannot move {}", path.display()))
    }
}
