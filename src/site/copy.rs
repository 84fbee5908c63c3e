//! What a site holds of each run and series, and putting it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::catalog::{self, Found, Held, LeftOut};
use super::{RUNS, SERIES, in_parallel};
use crate::model::{ArmIdentity, HostFacts};
use crate::store::series::{self as stored, RECORD, RESULTS};
use crate::store::{Run, SUMS, folder, sums, withheld};
use crate::{file, hash, workload};

/// Whose prompts and replies a site holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Texts {
    None,
    /// Those of the built-in workloads, which are public already.
    OfBuiltins,
    All,
}

pub struct Copy<'a> {
    found: &'a Found,
    /// Its folder in the site.
    place: PathBuf,
    is_withheld: bool,
}

enum Content {
    Of(PathBuf),
    Text(String),
}

/// What is not as it was measured is left out. Of several states of one measurement, the site's own among them, the latest
/// is taken.
pub fn plan<'a>(found: &'a [Found], held: &[Held], texts: Texts, left_out: &mut Vec<LeftOut>) -> Vec<Copy<'a>> {
    let held: BTreeMap<&PathBuf, &Found> = held.iter().map(|(place, found)| (place, found)).collect();
    let mut copies: BTreeMap<PathBuf, Copy> = BTreeMap::new();
    let rank = |found: &'a Found| (found.has_records(), found.progress(), &found.dirs()[0]);
    let new_copy = |found| {
        let copy = Copy::new(found, texts)?;
        if let Some(held) = held.get(&copy.place) {
            let place = held.dirs()[0].display();
            ensure!(found.has_records() >= held.has_records(), "{place} holds it with its records");
            ensure!(found.progress() >= held.progress(), "{place} holds a later state of it");
        }
        Ok(copy)
    };
    for (found, copy) in found.iter().zip(in_parallel(found, new_copy)) {
        let mut copy = match copy {
            Ok(copy) => copy,
            Err(error) => {
                left_out.push(found.left_out(&error));
                continue;
            }
        };
        if let Some(mut twin) = copies.remove(&copy.place) {
            if rank(twin.found) > rank(copy.found) {
                std::mem::swap(&mut twin, &mut copy);
            }
            let kept = copy.found.dirs()[0].display();
            left_out.push(twin.found.left_out(&anyhow::anyhow!("it is the same measurement as {kept}")));
        }
        copies.insert(copy.place.clone(), copy);
    }
    copies.into_values().collect()
}

/// Refuses a site that holds texts which `texts` would not publish, and which none of `copies` replaces. They are not
/// removed, because the site may have their only copy.
pub fn check_none_shows_more(site: &Path, held: &[Held], copies: &[Copy], texts: Texts) -> Result<()> {
    let replaced: BTreeSet<&PathBuf> = copies.iter().map(|copy| &copy.place).collect();
    for (place, found) in held.iter().filter(|(place, _)| !replaced.contains(place)) {
        let runs = match found {
            Found::Run(dirs) => catalog::open(dirs).into_iter().collect(),
            Found::Series(dir) => catalog::runs_of_series(dir),
            Found::Withheld(_) => Vec::new(),
        };
        ensure!(
            runs.iter().all(|run| may_be_shown(run, texts)),
            "{0} holds prompts and replies that this command would not publish, so nothing was written\n  help: keep \
             them with --with-texts, or move {0}* out of the site; as an input, a run comes back without its texts",
            site.join(place).display()
        );
    }
    Ok(())
}

fn may_be_shown(run: &Run, texts: Texts) -> bool {
    let plan = &run.manifest.plan;
    // A field such as `system` holds the user's own prompt. Compact JSON has spaces only inside its strings.
    let is_prose = |fields| serde_json::to_string(fields).is_ok_and(|json| json.contains(' ') || !json.is_ascii());
    let is_builtin = plan.corpus.is_none()
        && plan.trace.is_none()
        && plan.workloads.iter().all(|it| workload::is_builtin(it))
        && !plan.arms.iter().map(|arm| &arm.request).chain([&plan.request]).any(is_prose);
    texts == Texts::All || texts == Texts::OfBuiltins && is_builtin
}

/// `2026-05-01-3f2a9c1e77`. It stays the same when a run is resumed or scored, and when a series goes on.
fn name<'a>(started: &str, seed: u64, host: &HostFacts, arms: impl Iterator<Item = &'a ArmIdentity>) -> String {
    let arms: Vec<_> = arms.map(|arm| (&arm.name, &arm.server.model)).collect();
    let day: String = started.chars().take(10).filter(|c| c.is_ascii_digit() || *c == '-').collect();
    format!("{day}-{}", &hash::of_json(&(started, seed, &host.chip, arms))[..10])
}

fn name_of(run: &Run) -> String {
    let manifest = &run.manifest;
    name(&manifest.started, manifest.seed, &manifest.host, manifest.arms.iter())
}

impl<'a> Copy<'a> {
    fn new(found: &'a Found, texts: Texts) -> Result<Self> {
        let (place, is_withheld) = match found {
            Found::Run(dirs) => {
                let run = catalog::open_unchanged(dirs)?;
                ensure!(run.manifest.ended.is_some(), "it is not finished");
                (Path::new(RUNS).join(name_of(&run)), !may_be_shown(&run, texts))
            }
            Found::Withheld(dir) => {
                let summary = withheld::read(dir)?;
                let (run, arms) = (&summary.run, summary.arms.iter().map(|arm| &arm.identity));
                (Path::new(RUNS).join(name(&run.started, run.seed, &run.host, arms)), true)
            }
            Found::Series(dir) => {
                catalog::read_series(dir)?;
                let runs = catalog::runs_of_series(dir);
                ensure!(
                    runs.iter().all(|run| may_be_shown(run, texts)),
                    "a series cannot be shown without its prompts and replies; --with-texts publishes them"
                );
                (Path::new(SERIES).join(name_of(runs.first().context("it has no run yet")?)), false)
            }
        };
        // A run's hashes were checked above, and its pages come from its records.
        for findings in if matches!(found, Found::Run(_)) { Vec::new() } else { found.verify()? } {
            if let Some(fault) = findings.mismatches.first().or(findings.unchecked.as_ref()) {
                bail!("it does not verify: {fault}");
            }
        }
        Ok(Self { found, place, is_withheld })
    }

    /// The input has records that the site does not get.
    pub fn withholds(&self) -> bool {
        self.is_withheld && self.found.has_records()
    }

    fn files(&self) -> Result<BTreeMap<PathBuf, Content>> {
        let mut files = BTreeMap::new();
        let mut add = |from: &Path, names: Vec<PathBuf>, to: &Path| {
            files.extend(names.into_iter().map(|name| (to.join(&name), Content::Of(from.join(name)))));
        };
        match self.found {
            Found::Run(dirs) if self.is_withheld => {
                let mut summary = catalog::open(dirs)?.summarize()?;
                summary.hide_texts();
                return Ok(withheld::files(&summary).map(|(name, text)| (name, Content::Text(text))).into());
            }
            Found::Run(shards) if shards.len() > 1 => {
                for (number, dir) in (1..).zip(shards) {
                    add(dir, sums::sealed_files(dir), Path::new(&format!("shard-{number}")));
                }
            }
            Found::Series(dir) => {
                // The second release did not list a series' own files.
                let own =
                    [RECORD].into_iter().chain(RESULTS).map(PathBuf::from).filter(|name| dir.join(name).is_file());
                add(dir, own.chain(sums::sealed_files(dir)).collect(), Path::new(""));
                stored::runs(dir).iter().for_each(|run| add(&dir.join(run), sums::sealed_files(&dir.join(run)), run));
            }
            found => add(&found.dirs()[0], sums::sealed_files(&found.dirs()[0]), Path::new("")),
        }
        Ok(files)
    }

    /// Returns the files that differed. Only those that an earlier copy lists are ever removed.
    pub fn make(&self, site: &Path, is_dry: bool) -> Result<Vec<PathBuf>> {
        let (dir, files) = (site.join(&self.place), self.files()?);
        let differing: Vec<_> = files.iter().filter(|(name, content)| !content.is_in(&dir.join(name))).collect();
        // With nothing to write, a signature that the user added in the site still holds.
        let mut stale = if differing.is_empty() { Vec::new() } else { listed_under(&dir)? };
        stale.retain(|name| !files.contains_key(name));
        if !is_dry {
            for path in stale.iter().map(|name| dir.join(name)) {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
                path.ancestors().skip(1).take_while(|it| *it != dir).for_each(|emptied| _ = fs::remove_dir(emptied));
            }
            differing.iter().try_for_each(|(name, content)| content.write(&dir.join(name)))?;
        }
        Ok(stale.iter().chain(differing.iter().map(|(name, _)| *name)).map(|name| dir.join(name)).collect())
    }
}

/// The files that any list of hashes under `dir` names, by their paths from it.
pub fn listed_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let (mut all, mut listed) = (Vec::new(), Vec::new());
    if dir.is_dir() {
        folder::list_files(dir, Path::new(""), &mut all)?;
    }
    for owner in all.iter().filter(|name| name.ends_with(SUMS)).filter_map(|list| list.parent()) {
        listed.extend(sums::sealed_files(&dir.join(owner)).iter().map(|name| owner.join(name)));
    }
    Ok(crate::lists::distinct(listed))
}

impl Content {
    fn is_in(&self, path: &Path) -> bool {
        hash::of_file(path).is_ok_and(|found| match self {
            Self::Of(source) => hash::of_file(source).is_ok_and(|wanted| wanted == found),
            Self::Text(text) => hash::of_bytes(text) == found,
        })
    }

    fn write(&self, path: &Path) -> Result<()> {
        path.parent()
            .map(fs::create_dir_all)
            .transpose()
            .with_context(|| format!("cannot write {}", path.display()))?;
        match self {
            Self::Of(source) => file::replace(path, |out| Ok(std::io::copy(&mut File::open(source)?, out).map(drop)?)),
            Self::Text(text) => file::write(path, text),
        }
    }
}
