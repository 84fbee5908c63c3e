//! Reading a run: one directory, or the shards of one plan taken together.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{MANIFEST, RECORDS, sums};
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

    /// Opens directories in order, joining shards into their run. A missing or doubled shard is refused.
    pub fn open_all(dirs: &[PathBuf]) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for dir in dirs {
            let part = Part::open(dir)?;
            match groups.iter_mut().find(|group| group[0].shares_plan_with(&part)) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        groups.into_iter().map(Self::join).collect()
    }

    fn join(mut parts: Vec<Part>) -> Result<Self> {
        let index = |part: &Part| part.manifest.shard.map(|shard| shard.index);
        parts.sort_by_key(index);
        let mut manifest = parts[0].manifest.clone();
        let Some(shard) = manifest.shard.take() else { return Ok(Self { manifest, parts }) };

        if let Some([first, second]) = parts.array_windows().find(|[a, b]| index(a) == index(b)) {
            let (first_dir, second_dir) = (first.dir.display(), second.dir.display());
            let doubled = index(first).unwrap_or_default();
            bail!("shard {doubled}/{} is given twice: {first_dir} and {second_dir}", shard.count);
        }
        if let Some(missing) = (1..=shard.count).find(|&wanted| parts.iter().all(|part| index(part) != Some(wanted))) {
            bail!(
                "shard {missing}/{} of the run in {} is missing\n  help: give all its shards together; \
                 they must have the same arms, workloads and options",
                shard.count,
                parts[0].dir.display()
            );
        }
        for other in parts[1..].iter().map(|part| &part.manifest) {
            manifest.rounds = manifest.rounds.max(other.rounds);
            manifest.started = manifest.started.min(other.started.clone());
            manifest.ended = manifest.ended.zip(other.ended.clone()).map(|(ours, theirs)| ours.max(theirs));
            for (arm, theirs) in manifest.arms.iter_mut().zip(&other.arms) {
                let weights = [&arm.server.model_sha256, &theirs.server.model_sha256];
                ensure!(
                    weights[0] == weights[1] || weights.contains(&&None),
                    "these shards do not belong together: arm `{}` ran different models",
                    arm.name
                );
                arm.starts.extend_from_slice(&theirs.starts);
                arm.generated.extend_from_slice(&theirs.generated);
                arm.errors.extend_from_slice(&theirs.errors);
            }
        }
        Ok(Self { manifest, parts })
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
        ensure!(file.exists(), not_a_run(dir));
        let json = text::read_file(&file, MANIFEST_LIMIT_MIB)?;
        let damaged = || format!("{} is damaged", file.display());
        let Version { format } = serde_json::from_str(&json).with_context(damaged)?;
        ensure!(
            format <= FORMAT,
            "{place} has format version {format}, and this bench reads up to {FORMAT}\n  help: upgrade bench"
        );
        Ok(Self { dir: dir.to_owned(), manifest: serde_json::from_str(&json).with_context(damaged)? })
    }

    /// Addresses and paths may differ between machines, so shards are matched by their work.
    fn shares_plan_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.manifest, &other.manifest);
        ours.shard.zip(theirs.shard).is_some_and(|(a, b)| a.count == b.count)
            && (&ours.workloads, &ours.cases) == (&theirs.workloads, &theirs.cases)
            && (ours.plan.baseline(), ours.plan.rounds()) == (theirs.plan.baseline(), theirs.plan.rounds())
            && ours.arms.iter().map(|arm| &arm.name).eq(theirs.arms.iter().map(|arm| &arm.name))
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
