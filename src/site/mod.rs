//! Many runs at once: finding them under a folder, and a static site of them.
//!
//! A site holds a copy of each run, and every page is derived from those copies alone. So it keeps runs whose originals
//! are gone, and anyone can check it.

mod catalog;
mod check;
mod copy;
mod pages;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::catalog::{Found, Held};
pub use self::catalog::{LeftOut, list};
pub use self::check::check;
pub use self::copy::Texts;
use crate::report::format::Format;
use crate::report::{FILE_LIMIT_MIB, Presentation, Stamp, output};
use crate::store::folder::{self, Lock};
use crate::{file, text};

const INDEX: &str = "index.html";
const RUNS: &str = "runs";
const SERIES: &str = "series";
/// Jekyll would drop the files whose names begin with `_`, and git may change line ends or ignore `*.log`. Each breaks the
/// hashes.
const SETTINGS: [(&str, &str); 4] = [
    (".nojekyll", ""),
    (".gitattributes", "* -text\n"),
    ("runs/.gitignore", KEEP_COPIES),
    ("series/.gitignore", KEEP_COPIES),
];
/// It names the copies alone, so that whatever else the user ignores stays ignored.
const KEEP_COPIES: &str = "!/????-??-??-??????????/**\n";

#[derive(Default)]
pub struct Published {
    /// The runs and series that the site shows.
    pub entries: usize,
    /// The files that were written or removed, or that would be.
    pub changed: Vec<PathBuf>,
    /// How many of the inputs have their records withheld.
    pub withheld: usize,
    pub left_out: Vec<LeftOut>,
    /// The site's own copies that its index no longer shows.
    pub damaged: Vec<LeftOut>,
    /// The arms that were given a name, and that no run has.
    pub unknown_arms: Vec<String>,
}

/// The results are in the items' order.
fn in_parallel<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads).max(1));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(&work).collect::<Vec<R>>())).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no worker panics")).collect()
    })
}

fn stamp_of(site: &Path) -> Option<Stamp> {
    let index = text::read_file(&folder::plain_file(site, Path::new(INDEX)).ok()?, FILE_LIMIT_MIB).ok()?;
    Stamp::of_text(&index)?.ok().filter(|stamp| stamp.format == Format::Site)
}

pub fn is_site(dir: &Path) -> bool {
    stamp_of(dir).is_some()
}

/// It was last written with `--private`.
pub fn is_private(dir: &Path) -> bool {
    stamp_of(dir).is_some_and(|stamp| stamp.private)
}

/// A site, even if its index was edited or removed.
pub fn is_or_was_site(dir: &Path) -> bool {
    is_site(dir) || dir.join(SETTINGS[0].0).exists() && catalog::held_by(dir).is_ok_and(|copies| !copies.is_empty())
}

/// The inputs may enclose the site, or be it.
fn without_own_copies(mut found: Vec<Found>, held: &[Held]) -> Vec<Found> {
    let place = |found: &Found| found.dirs()[0].canonicalize().ok();
    let own: BTreeSet<PathBuf> = held.iter().filter_map(|(_, found)| place(found)).collect();
    found.retain(|found| place(found).is_none_or(|dir| !own.contains(&dir)));
    found
}

/// Adds all that lies under `inputs` to the site. A dry run writes nothing.
pub fn publish(inputs: &[PathBuf], site: &Path, texts: Texts, look: &Presentation, is_dry: bool) -> Result<Published> {
    let index = site.join(INDEX);
    output::check_place(&index, &[])?;
    ensure!(
        index.symlink_metadata().is_err() || is_site(site),
        "{} is not the index of a site of bench's\n  help: name another folder with -o, or remove that file",
        index.display()
    );
    folder::check_ordinary(site, &[RUNS, SERIES])?;
    let mut published = Published::default();
    let found = catalog::find(inputs)?;
    ensure!(!found.is_empty() || is_site(site), "there is no run here\n  help: name the folder that holds your runs");
    let _lock = (!is_dry).then(|| Lock::create(site)).transpose()?;

    let held = catalog::held_by(site)?;
    let found = without_own_copies(found, &held);
    let copies = copy::plan(&found, &held, texts, &mut published.left_out);
    if let Some(LeftOut { path, reason }) = published.left_out.first().filter(|_| copies.is_empty() && held.is_empty())
    {
        bail!("no run here can be published, such as {path}: {reason}\n  help: `bench runs` lists them all");
    }
    copy::check_none_shows_more(site, &held, &copies, texts)?;
    published.withheld = copies.iter().filter(|copy| copy.withholds()).count();
    for changed in in_parallel(&copies, |copy| copy.make(site, is_dry)) {
        published.changed.extend(changed?);
    }
    for orphan in pages::orphans(site) {
        if !is_dry {
            std::fs::remove_file(&orphan).with_context(|| format!("cannot remove {}", orphan.display()))?;
        }
        published.changed.push(orphan);
    }
    let mut put = |name: &Path, content: &str| {
        let path = site.join(name);
        if !std::fs::read(&path).is_ok_and(|old| old == content.as_bytes()) {
            if !is_dry {
                file::write(&path, content)?;
            }
            published.changed.push(path);
        }
        Ok(())
    };
    let is_missing = |file: PathBuf| file.parent().is_some_and(Path::is_dir) && file.symlink_metadata().is_err();
    for (name, content) in SETTINGS.into_iter().filter(|(name, _)| is_missing(site.join(name))) {
        put(Path::new(name), content)?;
    }
    let (entries, damaged) = pages::derive(&catalog::held_by(site)?, look, texts == Texts::None, &mut put)?;
    let is_unknown = |arm: &&String| entries.iter().all(|entry| !entry.arms.contains(arm));
    let unknown_arms = look.names.keys().filter(is_unknown).cloned().collect();
    Ok(Published { entries: entries.len(), damaged, unknown_arms, ..published })
}
