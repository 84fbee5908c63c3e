//! A directory of ordinary runs that answer one question: a bisection, a history or a tuning.
//!
//! Each step has a fixed name, and a finished one is read and not measured. So a job that is started again takes the
//! same path up to where it was stopped, and anyone can follow that path with no engine.

pub mod bisect;
mod clock;
mod engine;
mod evidence;
pub mod history;
mod search;
mod second_release;
mod step;
mod template;
pub mod tune;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use step::{BrokenEnd, NotMeasured};
use step::{Rounds, Step};
pub use template::Template;

use crate::analysis::Definitions;
use crate::model::{Commit, Policy, SeriesResult};
use crate::report::VERSION;
use crate::store::folder::{self, Lock};
use crate::store::series::{self as store, FILES, RECORD, RESULTS, RUNS};
use crate::store::{MANIFEST, SUMS};
use crate::{hash, text};

const RECORD_LIMIT_MIB: u64 = 256;

/// `series.json`: what is needed besides the runs to follow the job's path.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// `bisect`, `history` or `tune`.
    pub job: String,
    /// Of the bench that wrote the result, and the definitions that it followed. The second release stored neither.
    pub bench_version: Option<String>,
    definitions: Option<u32>,
    settings_sha256: String,
    pub arm: String,
    pub policy: Policy,
    /// The rounds of a batch.
    pub rounds: u32,
    /// Those of a history, or the range of a bisection.
    pub commits: Vec<Commit>,
    /// Why a commit has no run, by its hash.
    unbuilt: BTreeMap<String, String>,
    /// Those of a tuning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    settings: Vec<tune::Label>,
    /// The size and time of each file that a tuning's command names, by the hash of its path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    engine_files: BTreeMap<String, String>,
    /// What a tuning's budget chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fitted: Option<clock::Fitted>,
}

pub struct Series {
    pub dir: PathBuf,
    pub record: Record,
    /// The steps that were taken, as paths from `dir`.
    pub runs: Vec<String>,
    /// Those by which the runs are read. Only `bench verify` asks for earlier ones.
    definitions: Definitions,
    /// With the lock on `dir`. Without them, finished steps can only be read.
    writer: Option<(Template, Lock)>,
    clock: Option<clock::Clock>,
    /// About how many steps are to follow the next one.
    steps_ahead: usize,
}

impl Record {
    /// The definitions that the stored result follows.
    pub fn definitions(&self) -> Result<Definitions> {
        let Some(number) = self.definitions else { return Ok(Definitions::Second) };
        let known = Definitions::ALL.iter().copied().find(|&definitions| definitions as u32 == number);
        known.with_context(|| format!("{RECORD} names definitions that this bench lacks\n  help: upgrade bench"))
    }
}

impl Series {
    /// Begins a job in `dir` or takes it up, and seals the folder however `work` ends. `rounds` are those of a batch,
    /// unless the plan names its own.
    pub fn conduct<T>(
        dir: &Path,
        job: &str,
        template: Template,
        rounds: u32,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut series = Self::open(dir, job, template.keeping_workload_of(dir), rounds)?;
        let result = work(&mut series);
        let sealed = store::seal(dir);
        result.and_then(|result| sealed.map(|()| result))
    }

    fn open(dir: &Path, job: &str, template: Template, rounds: u32) -> Result<Self> {
        let (place, settings_sha256) = (dir.display(), template.settings_sha256()?);
        let lock = Lock::create(dir)?;
        let has_runs = !store::runs(dir).is_empty();
        // A file of that name may be the user's own.
        let stored = match Self::read(dir) {
            Ok(series) => Some(series.record),
            Err(error) if has_runs && store::is_series(dir) => return Err(error),
            Err(_) => folder::check_empty(dir).map(|()| None)?,
        };
        let mut record = match stored {
            Some(record) if has_runs || record.job != job => record,
            _ => Record {
                job: job.to_owned(),
                bench_version: Some(VERSION.to_owned()),
                definitions: Some(Definitions::TODAY as u32),
                settings_sha256: settings_sha256.clone(),
                arm: template.plan.arms[0].name.clone(),
                policy: template.policy.clone(),
                rounds: template.plan.rounds.unwrap_or(rounds),
                ..Record::default()
            },
        };
        ensure!(record.job == job, "{place} belongs to `bench {}`\n  help: choose another --out", record.job);
        ensure!(
            record.settings_sha256 == settings_sha256,
            "{place} was begun with another arm, build, workload or flags\n  help: give the same ones (each run's \
             {MANIFEST} has its `command`), or choose another --out"
        );
        record.definitions()?;
        if template.retry_failed {
            record.unbuilt.clear();
        }
        store::unseal(dir)?;
        folder::remove_drafts(dir, &lock)?;
        let writer = Some((template, lock));
        let series = Self { writer, ..Self::of(dir, record) };
        series.save_record().map(|()| series)
    }

    /// Whether `dir` holds a series that was begun with these settings.
    pub fn was_begun_with(dir: &Path, template: &Template) -> bool {
        let settings_sha256 = template.clone().keeping_workload_of(dir).settings_sha256().ok();
        Self::read(dir).is_ok_and(|series| Some(series.record.settings_sha256) == settings_sha256)
    }

    pub fn read(dir: &Path) -> Result<Self> {
        folder::check_ordinary(dir, &FILES)?;
        let file = dir.join(RECORD);
        let damaged = || format!("{} is damaged", file.display());
        let record: Record = serde_json::from_str(&text::read_file(&file, RECORD_LIMIT_MIB)?).with_context(damaged)?;
        // Paths are made of these, and must stay inside the folder.
        let is_hash =
            |commit: &Commit| commit.hash.len() >= 8 && commit.hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(
            RESULTS.contains(&&*format!("{}.json", record.job))
                && record.commits.iter().all(|it| is_hash(it) || it.is_release()),
            damaged()
        );
        Ok(Self::of(dir, record))
    }

    fn of(dir: &Path, record: Record) -> Self {
        let (dir, definitions) = (dir.to_owned(), Definitions::TODAY);
        Self { dir, record, runs: Vec::new(), definitions, writer: None, clock: None, steps_ahead: 0 }
    }

    /// The result that the finished runs give under some definitions. Nothing is built or measured.
    pub fn replay(&mut self, definitions: Definitions) -> Result<SeriesResult> {
        (self.definitions, self.runs) = (definitions, Vec::new());
        let result = match self.record.job.as_str() {
            history::JOB if !self.record.commits.is_empty() => history::follow(self).map(SeriesResult::History),
            bisect::JOB if self.record.commits.len() > 1 => bisect::follow(self).map(SeriesResult::Bisection),
            tune::JOB => tune::follow(self, &[]).map(SeriesResult::Tuning),
            _ => bail!(
                "{RECORD} lists no commits, so its path cannot be followed\n  help: run `bench {}` again",
                self.record.job
            ),
        };
        result.map_err(|error| match error.is::<NotMeasured>() {
            true => {
                error.context(format!("{} has no result by today's rules; its command goes on", self.dir.display()))
            }
            false => error,
        })
    }

    /// The start of a hash of the commits and of the runs that were read, for a report's stamp.
    pub fn sources(&self) -> Result<String> {
        let hashes = self.runs.iter().map(|run| hash::of_file(&self.dir.join(run).join(SUMS)));
        let hashes: Vec<String> = hashes.collect::<Result<_, _>>()?;
        Ok(hash::of_json(&(&self.record.commits, hashes))[..12].to_owned())
    }

    /// The file that the job's result goes in.
    pub fn result_file(&self) -> PathBuf {
        self.dir.join(format!("{}.json", self.record.job))
    }

    /// Removes the result of an earlier call, which must not be taken for this one's, and saves the record.
    fn begin(&mut self) -> Result<()> {
        let result = self.result_file();
        if result.exists() {
            fs::remove_file(&result).with_context(|| format!("cannot remove {}", result.display()))?;
        }
        self.record.bench_version = Some(VERSION.to_owned());
        self.record.definitions = Some(Definitions::TODAY as u32);
        self.save_record()
    }

    fn save_record(&self) -> Result<()> {
        folder::save_json(&self.dir.join(RECORD), &self.record)
    }

    /// A series that is only read stays as it is.
    fn save_result(&self, result: &impl Serialize) -> Result<()> {
        if self.writer.is_some() { folder::save_json(&self.result_file(), result) } else { Ok(()) }
    }

    /// The most batches of one comparison.
    fn batches(&self) -> u32 {
        self.record.policy.max_rounds.div_ceil(self.record.rounds.max(1)).max(1)
    }

    /// The second definitions followed no single cases, overlooked work that was left undone, and ranked settings by
    /// one metric alone.
    fn follows_the_gate(&self) -> bool {
        self.definitions >= Definitions::Third
    }

    fn run_dir(&self, step: &str) -> PathBuf {
        self.dir.join(RUNS).join(step)
    }
}
