//! Writing a run so that a crash at any point loses no finished record.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::folder::{self, Lock};
use super::run::each_line;
use super::{LOGS, MANIFEST, RECORDS, RUN_FILES, Run, SUMMARY, SUMS, sums};
use crate::file::replace;
use crate::model::{Manifest, Record, Summary};
use crate::text::{self, secrets};

/// Why records were taken out of a run. They stay under `logs/`, where no figure reads them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Aside {
    /// Their batch was cut short, and so was measured again.
    Interrupted,
    /// Their batch held a failure, and `--retry-failed` measured it again.
    Failed,
    /// Another server or model may have answered them.
    Swapped,
}

impl Aside {
    pub const ALL: [Self; 3] = [Self::Interrupted, Self::Failed, Self::Swapped];

    /// The file's path inside the run.
    pub fn file(self) -> PathBuf {
        Path::new(LOGS).join(match self {
            Self::Interrupted => "interrupted.jsonl",
            Self::Failed => "failed.jsonl",
            Self::Swapped => "swapped.jsonl",
        })
    }
}

/// The one writer of a run directory.
#[derive(Debug)]
pub struct Writer {
    dir: PathBuf,
    records: File,
    lock: Lock,
}

impl Writer {
    /// Fails unless `dir` is new, empty, or holds only what a run leaves that could not write its first manifest.
    pub fn check_free(dir: &Path) -> Result<()> {
        let place = dir.display();
        ensure!(
            !dir.join(MANIFEST).exists(),
            "{place} already holds a run\n  help: choose another --out, or complete it with --resume {place}"
        );
        folder::check_empty(dir)
    }

    pub fn create(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let lock = Lock::create(dir)?;
        Self::check_free(dir)?;
        folder::remove_drafts(dir, &lock)?;
        fs::create_dir_all(dir.join(LOGS)).with_context(|| format!("cannot write in {}", dir.display()))?;
        let writer = Self { dir: dir.to_owned(), records: append_to(&dir.join(RECORDS))?, lock };
        writer.save(manifest)?;
        Ok(writer)
    }

    /// Takes over an existing run, changing nothing yet.
    pub fn reopen(dir: &Path) -> Result<Self> {
        let lock = Lock::take(dir)?;
        folder::check_ordinary(dir, &RUN_FILES)?;
        Ok(Self { dir: dir.to_owned(), records: append_to(&dir.join(RECORDS))?, lock })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn log(&self, arm: &str) -> PathBuf {
        self.dir.join(LOGS).join(format!("{arm}.log"))
    }

    pub fn is_sealed(&self) -> bool {
        self.dir.join(SUMS).exists()
    }

    /// Readies a run for more records: drops a torn last line, and moves records that fail `keep` under `logs/`.
    pub fn unseal(&mut self, keep: impl Fn(&Record) -> bool) -> Result<()> {
        for stale in [SUMS, SUMMARY].map(|name| self.dir.join(name)).iter().filter(|file| file.exists()) {
            fs::remove_file(stale).with_context(|| format!("cannot remove {}", stale.display()))?;
        }
        folder::remove_drafts(&self.dir, &self.lock)?;
        // Git and archives drop an empty directory.
        fs::create_dir_all(self.dir.join(LOGS))?;
        self.set_aside(Aside::Interrupted, |record| !keep(record))
    }

    /// Moves some records of an unsealed run under `logs/`.
    pub(crate) fn set_aside(&mut self, why: Aside, is_moved: impl Fn(&Record) -> bool) -> Result<()> {
        let (records, aside) = (self.dir.join(RECORDS), self.dir.join(why.file()));
        replace(&records, |kept| {
            each_line(&records, |record, line| match is_moved(&record) {
                true => Ok(append_to(&aside)?.write_all(line)?),
                false => Ok(kept.write_all(line)?),
            })
        })?;
        self.records = append_to(&records)?;
        Ok(())
    }

    pub fn append(&mut self, record: &Record) -> Result<()> {
        let line = text::json_line(&secrets::stored(record));
        self.records
            .write_all(line.as_bytes())
            .with_context(|| format!("cannot write {}", self.dir.join(RECORDS).display()))
    }

    pub fn save(&self, manifest: &Manifest) -> Result<()> {
        folder::save_json(&self.dir.join(MANIFEST), &manifest.stored())
    }

    /// Writes the summary and the hashes.
    pub fn seal(&self) -> Result<(Run, Summary)> {
        self.records.sync_all().with_context(|| format!("cannot write {}", self.dir.join(RECORDS).display()))?;
        let run = Run::open(&self.dir)?;
        let summary = run.summarize()?;
        replace(&self.dir.join(SUMMARY), |file| text::write_json(file, &summary))?;
        let sources = summary.sources.iter().map(|source| source.path.clone());
        sums::write(&self.dir, sources.chain([SUMMARY.to_owned()]))?;
        Ok((run, summary))
    }
}

fn append_to(path: &Path) -> Result<File> {
    File::options().create(true).append(true).open(path).with_context(|| format!("cannot write {}", path.display()))
}
