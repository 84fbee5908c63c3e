//! The runs and series under a folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex_lite::Regex;
use serde::Serialize;

use super::{RUNS, SERIES, in_parallel, is_site};
use crate::analysis::Definitions;
use crate::report::series::SeriesReport;
use crate::report::{Entry, Presentation, Report, Source, is_run, run_dir};
use crate::series::Series;
use crate::store::series::{self as stored, is_series};
use crate::store::withheld::{self, is_withheld};
use crate::store::{Run, SCORES, SUMS};
use crate::verify::{self, Findings};

#[derive(Debug, Clone)]
pub enum Found {
    /// Its folder, or those of its shards.
    Run(Vec<PathBuf>),
    Withheld(PathBuf),
    Series(PathBuf),
}

/// A site's copy, after its folder's path in the site.
pub type Held = (PathBuf, Found);

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub path: String,
    pub reason: String,
}

impl Found {
    pub fn dirs(&self) -> &[PathBuf] {
        match self {
            Self::Run(dirs) => dirs,
            Self::Withheld(dir) | Self::Series(dir) => std::slice::from_ref(dir),
        }
    }

    pub fn left_out(&self, error: &anyhow::Error) -> LeftOut {
        let reason = format!("{error:#}").lines().take(1).collect();
        LeftOut { path: self.dirs()[0].display().to_string(), reason }
    }

    pub fn has_records(&self) -> bool {
        !matches!(self, Self::Withheld(_))
    }

    /// Orders the states of one measurement: when it last ended, and whether it was scored since. `None` if it is damaged.
    pub fn progress(&self) -> Option<(Option<String>, bool)> {
        Some(match self {
            Self::Run(dirs) => (open(dirs).ok()?.manifest.ended, dirs[0].join(SCORES).exists()),
            Self::Withheld(dir) => {
                let summary = withheld::read(dir).ok()?;
                (summary.run.ended, summary.sources.iter().any(|source| source.path.ends_with(SCORES)))
            }
            Self::Series(dir) => (runs_of_series(dir).into_iter().map(|run| run.manifest.ended).max()?, false),
        })
    }

    /// One for each folder.
    pub fn verify(&self) -> Result<Vec<Findings>> {
        let verify = match self {
            Self::Run(_) => verify::run,
            Self::Withheld(_) => verify::withheld,
            Self::Series(_) => verify::series,
        };
        self.dirs().iter().map(|dir| verify(dir)).collect()
    }

    fn entry(&self) -> Result<Entry> {
        let mut entry = match self {
            Self::Run(dirs) => entry_of_run(open_unchanged(dirs)?)?,
            Self::Withheld(dir) => Report::of_figures(withheld::read(dir)?, Presentation::default())?.entry(),
            Self::Series(dir) => read_series(dir)?.0,
        };
        entry.path = self.dirs()[0].display().to_string();
        Ok(entry)
    }
}

pub fn open(dirs: &[PathBuf]) -> Result<Run> {
    let [run] = Run::open_all(dirs)?.try_into().map_err(|_| anyhow!("its shards are not of one plan"))?;
    Ok(run)
}

pub fn open_unchanged(dirs: &[PathBuf]) -> Result<Run> {
    let run = open(dirs)?;
    let is_sealed = dirs.iter().all(|dir| dir.join(SUMS).exists());
    ensure!(is_sealed || run.manifest.ended.is_none(), "it has no {SUMS}, so it may have been edited");
    match run.changes_since_sealed().first() {
        Some(change) => bail!("it is not as it was measured: {change}"),
        None => Ok(run),
    }
}

pub fn read_series(dir: &Path) -> Result<(Entry, SeriesReport)> {
    let mut series = Series::read(dir)?;
    let result = series.replay(Definitions::TODAY)?;
    let last = runs_of_series(dir).pop().context("it has no run yet")?;
    let entry = entry_of_run(last)?.into_series(&series.record.job, &series.record.arm, &result);
    Ok((entry, SeriesReport::new(result, series.sources()?, false)?))
}

fn entry_of_run(run: Run) -> Result<Entry> {
    Ok(Report::new(&[Source::Run(run)], Definitions::TODAY, false, Presentation::default())?.entry())
}

/// The oldest is first.
pub fn runs_of_series(dir: &Path) -> Vec<Run> {
    let mut runs: Vec<Run> = stored::runs(dir).iter().filter_map(|run| Run::open(&dir.join(run)).ok()).collect();
    runs.sort_by(|a, b| a.manifest.started.cmp(&b.manifest.started));
    runs
}

/// The newest is first.
pub fn list(dir: &Path) -> Result<(Vec<Entry>, Vec<LeftOut>)> {
    let (mut entries, mut left_out) = (Vec::new(), Vec::new());
    let found = find(&[dir.to_owned()])?;
    for (found, entry) in found.iter().zip(in_parallel(&found, Found::entry)) {
        match entry {
            Ok(entry) => entries.push(entry),
            Err(error) => left_out.push(found.left_out(&error)),
        }
    }
    entries.sort_by(|a, b| b.date.cmp(&a.date));
    Ok((entries, left_out))
}

/// In the order of their paths. Below the inputs, no link is followed, and hidden folders and sites are passed over.
pub fn find(inputs: &[PathBuf]) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for input in inputs {
        let place = input.display();
        ensure!(input.exists(), "{place} does not exist\n  help: name the folder that holds your runs");
        let dir = run_dir(input).with_context(|| format!("{place} is a file\n  help: name a folder of runs"))?;
        walk(&dir, &mut found).with_context(|| format!("cannot read {place}"))?;
    }
    Ok(join_shards(found))
}

/// Whether a site would give this name to a copy. Any other is the user's.
pub fn is_id(name: &OsStr) -> bool {
    static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\d-]{0,10}-[0-9a-f]{10}$").expect("a valid pattern"));
    ID.is_match(&name.to_string_lossy())
}

pub fn held_by(site: &Path) -> Result<Vec<Held>> {
    let folders: Vec<PathBuf> = [RUNS, SERIES].iter().map(|name| site.join(name)).filter(|dir| dir.is_dir()).collect();
    let mut held = Vec::new();
    for found in find(&folders)? {
        let place: PathBuf = found.dirs()[0].strip_prefix(site)?.iter().take(2).collect();
        if place.file_name().is_some_and(is_id) {
            held.push((place, found));
        }
    }
    Ok(held)
}

fn walk(dir: &Path, found: &mut Vec<Found>) -> std::io::Result<()> {
    if is_series(dir) {
        found.push(Found::Series(dir.to_owned()));
    } else if is_run(dir) {
        found.push(Found::Run(vec![dir.to_owned()]));
    } else if is_withheld(dir) {
        found.push(Found::Withheld(dir.to_owned()));
    } else {
        let mut inner: Vec<_> = dir.read_dir()?.collect::<Result<_, _>>()?;
        inner.sort_by_key(std::fs::DirEntry::file_name);
        for entry in inner {
            let (path, is_hidden) = (entry.path(), entry.file_name().to_string_lossy().starts_with('.'));
            // A folder that cannot be read is listed as a run, so that it is named with the cause.
            if entry.file_type()?.is_dir() && !is_hidden && !is_site(&path) && walk(&path, found).is_err() {
                found.push(Found::Run(vec![path]));
            }
        }
    }
    Ok(())
}

/// Shards lie in one folder. In the order of time, a shard that comes again begins the next run.
fn join_shards(found: Vec<Found>) -> Vec<Found> {
    let (mut whole, mut shards) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for item in found {
        let run = if let Found::Run(dirs) = &item { Run::open(&dirs[0]).ok() } else { None };
        let Some((shard, Run { manifest, mut parts })) = run.and_then(|run| Some((run.manifest.shard?, run))) else {
            whole.push(item);
            continue;
        };
        let dir = parts.remove(0).dir;
        let plan = (dir.parent().map(Path::to_owned), shard.count, crate::hash::of_json(&manifest.cases));
        shards.entry(plan).or_default().push((manifest.started, shard.index, dir));
    }
    for mut shards in shards.into_values() {
        shards.sort();
        let mut run = BTreeMap::new();
        for (_, index, dir) in shards {
            if run.contains_key(&index) {
                whole.push(Found::Run(std::mem::take(&mut run).into_values().collect()));
            }
            run.insert(index, dir);
        }
        whole.push(Found::Run(run.into_values().collect()));
    }
    whole
}
