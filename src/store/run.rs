//! Reading a run: one directory, or the shards of one plan taken together.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Aside, MANIFEST, RECORDS, RUN_FILES, folder, shards, sums};
use crate::model::{FORMAT, Manifest, Record, Source};
use crate::{hash, text};

pub(super) const MANIFEST_LIMIT_MIB: u64 = 1024;
const RECORD_LIMIT_MIB: u64 = 512;

#[derive(Debug, Clone)]
pub struct Run {
    /// The directory's manifest, or its shards' merged into one with no `shard`.
    pub manifest: Manifest,
    pub parts: Vec<Part>,
}

/// One run directory.
#[derive(Debug, Clone)]
pub struct Part {
    pub dir: PathBuf,
    pub manifest: Manifest,
}

impl Run {
    /// Opens one directory, even if it is only a shard.
    pub fn open(dir: &Path) -> Result<Self> {
        let part = Part::open(dir)?;
        Ok(Self { manifest: part.manifest.clone(), parts: vec![part] })
    }

    /// Opens directories in order, joining shards into their run. Shards that are missing, doubled or unlike
    /// each other are refused.
    pub fn open_all(dirs: &[PathBuf]) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for dir in dirs {
            let part = Part::open(dir)?;
            match groups.iter_mut().find(|group| shards::are_of_one_plan(&group[0].manifest, &part.manifest)) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        groups.into_iter().map(shards::join).collect()
    }

    /// The run as if its plan had compared every arm with `baseline`.
    pub fn against(&self, baseline: &str) -> Self {
        let mut rebased = self.clone();
        rebased.manifest.plan.baseline = Some(baseline.to_owned());
        rebased.manifest.plan.arms.iter_mut().for_each(|arm| arm.baseline = None);
        rebased
    }

    /// The files that the summary is derived from. Those of shards are prefixed `shard-I/`.
    pub fn sources(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for part in &self.parts {
            for name in [RECORDS, MANIFEST] {
                let file = part.dir.join(name);
                let sha256 = hash::of_file(&file).with_context(|| format!("cannot read {}", file.display()))?;
                let path = match part.manifest.shard {
                    Some(shard) if self.parts.len() > 1 => format!("shard-{}/{name}", shard.index),
                    _ => name.to_owned(),
                };
                sources.push(Source { path, sha256 });
            }
        }
        Ok(sources)
    }

    /// How its files have changed since they were sealed, each as a sentence that starts with the directory.
    pub fn changes_since_sealed(&self) -> Vec<String> {
        let mut changes = Vec::new();
        for Part { dir, .. } in &self.parts {
            changes.extend(sums::changes(dir).iter().map(|change| format!("{}: {change}", dir.display())));
        }
        changes
    }

    /// Visits every record in order, holding one at a time.
    pub fn each_record(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        self.parts.iter().try_for_each(|part| {
            each_line(&part.dir.join(RECORDS), |record, _| {
                visit(record);
                Ok(())
            })
        })
    }

    /// Visits the records that were set aside. A crash may have torn such a file, which no figure depends on, so
    /// reading it ends quietly at any damage.
    pub(crate) fn each_record_aside(&self, mut visit: impl FnMut(Record)) {
        for file in self.parts.iter().flat_map(|part| Aside::ALL.map(|why| part.dir.join(why.file()))) {
            let _ = each_line(&file, |record, _| {
                visit(record);
                Ok(())
            });
        }
    }
}

impl Part {
    fn open(dir: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        let file = dir.join(MANIFEST);
        let place = dir.display();
        ensure!(dir.exists(), "{place} does not exist\n  help: name a directory that `bench run` wrote");
        folder::check_ordinary(dir, &RUN_FILES)?;
        ensure!(file.exists(), not_a_run(dir));
        let json = text::read_file(&file, MANIFEST_LIMIT_MIB)?;
        let damaged = || format!("{} is damaged", file.display());
        let Version { format } = serde_json::from_str(&json).with_context(damaged)?;
        ensure!(
            format <= FORMAT,
            "{place} has format version {format}, and this bench reads up to {FORMAT}\n  help: upgrade bench"
        );
        Ok(Self { dir: dir.to_owned(), manifest: Manifest::parse(&json).with_context(damaged)? })
    }
}

/// The message for a directory without a manifest. It is often the folder that holds the runs.
pub(crate) fn not_a_run(dir: &Path) -> String {
    let inside = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let help = match inside.filter_map(|run| Some((run.join(MANIFEST).metadata().ok()?.modified().ok()?, run))).max() {
        Some((_, latest)) => format!("name one of the runs in it; the latest is {}", latest.display()),
        None => "name a directory that `bench run` wrote".to_owned(),
    };
    format!("{} is not a run: it has no {MANIFEST}\n  help: {help}", dir.display())
}

/// Visits each record with its bytes. A last line with no line end was torn by a crash, and is passed over.
pub(super) fn each_line(path: &Path, mut visit: impl FnMut(Record, &[u8]) -> Result<()>) -> Result<()> {
    let place = path.display();
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).with_context(|| format!("cannot read {place}"))?);
    let limit = RECORD_LIMIT_MIB << 20;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = file.by_ref().take(limit).read_until(b'\n', &mut line)? as u64;
        ensure!(length < limit, "{place}, line {number}: longer than the limit of {RECORD_LIMIT_MIB} MiB");
        if !line.ends_with(b"\n") {
            break;
        }
        let record = serde_json::from_slice(&line).with_context(|| format!("{place}, line {number} is damaged"))?;
        visit(record, &line)?;
    }
    Ok(())
}
