//! What the folders of a run and of a series have in common: how one is read, claimed and written.
//!
//! A folder may be a stranger's. Its links could lead to the user's files, and its pipes would never end.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::{LOGS, RECORDS};
use crate::file;
use crate::text::{self, secrets};

/// What file managers, archivers and file servers leave in a folder that they show or copy.
const LITTER: [&str; 12] = [
    ".DS_Store",
    ".AppleDouble",
    ".localized",
    "__MACOSX",
    "Icon\r",
    "Thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    ".directory",
    "@eaDir",
    ".gitattributes",
    ".gitkeep",
];

/// The sole right to write a folder. The system releases it if bench is killed.
#[derive(Debug)]
pub struct Lock {
    /// The folder itself, because its files are replaced.
    _folder: File,
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self> {
        let place = dir.display();
        ensure!(dir.is_dir(), "{place} is not a directory");
        let folder = File::open(dir).with_context(|| format!("cannot open {place}"))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { _folder: folder }),
            Err(TryLockError::WouldBlock) => bail!("another bench is writing {place}\n  help: wait for it, or stop it"),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {place}")),
        }
    }

    /// [`Self::take`], making the folder if need be.
    pub fn create(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Self::take(dir)
    }
}

/// Fails unless `dir` is new, empty, or holds only what bench leaves when it dies before its first file is whole.
pub fn check_empty(dir: &Path) -> Result<()> {
    let place = dir.display();
    ensure!(!dir.exists() || is_empty(dir), "{place} is not an empty directory\n  help: choose a new one for --out");
    Ok(())
}

fn is_empty(dir: &Path) -> bool {
    let is_leftover = |entry: fs::DirEntry| match (entry.file_name().to_str(), entry.metadata()) {
        (Some(LOGS), Ok(found)) => found.is_dir() && is_empty(&entry.path()),
        (Some(RECORDS), Ok(found)) => found.is_file() && found.len() == 0,
        (Some(name), _) => file::is_draft(name) || is_litter(Path::new(name)),
        (None, _) => false,
    };
    fs::read_dir(dir).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_leftover)))
}

/// Removes the drafts that a killed bench left. Only the holder of the lock knows that nobody is writing them.
pub fn remove_drafts(dir: &Path, _: &Lock) -> Result<()> {
    for entry in fs::read_dir(dir)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        // Up to 0.1.1 a draft had its file's name, and this ending.
        let is_old_draft = name.strip_suffix(".part").is_some_and(|file| super::RUN_FILES.contains(&file));
        if (file::is_draft(&name) || is_old_draft) && !entry.file_type()?.is_dir() {
            fs::remove_file(entry.path()).with_context(|| format!("cannot remove {}", entry.path().display()))?;
        }
    }
    Ok(())
}

/// Fails if any of `names`, or anything under one of them, is a link, a pipe or a device. Whoever opens a folder calls
/// this with all that bench reads or writes in it, and may then take those paths for what they seem.
pub fn check_ordinary(dir: &Path, names: &[&str]) -> Result<()> {
    let mut paths = Vec::new();
    for name in names {
        let Ok(found) = dir.join(name).symlink_metadata() else { continue };
        if found.is_dir() {
            list_files(dir, Path::new(name), &mut paths).with_context(|| format!("cannot read {}", dir.display()))?;
        } else {
            paths.push(name.into());
        }
    }
    for path in paths {
        // A file may be replaced while it is looked at, so only what is there is held against the folder.
        if let Ok(found) = dir.join(&path).symlink_metadata()
            && !found.is_file()
        {
            let kind = if found.is_symlink() { "a symbolic link" } else { "not an ordinary file" };
            bail!(
                "{} is {kind}, and was not read\n  help: bench takes only ordinary files inside the folder; put a copy \
                 in its place",
                dir.join(path).display()
            );
        }
    }
    Ok(())
}

/// The path of an ordinary file inside the folder, or why `name`, which the folder itself may have given, is none.
pub fn plain_file(dir: &Path, name: &Path) -> Result<PathBuf, String> {
    if !name.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err("leads outside the run, and was not read".to_owned());
    }
    let mut path = dir.to_owned();
    for part in name {
        path.push(part);
        if path.symlink_metadata().map_err(|_| "is missing")?.is_symlink() {
            return Err("is reached by a symbolic link, and was not read".to_owned());
        }
    }
    if path.is_file() { Ok(path) } else { Err("is not an ordinary file, and was not read".to_owned()) }
}

/// Writes a file of observations or results, with no secret in it.
pub fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    file::replace(path, |out| text::write_json(out, &secrets::stored(value)))
}

/// Whether a path inside a folder names something that the system put there. No figure is read from such a file.
pub fn is_litter(name: &Path) -> bool {
    name.iter().map(|part| part.to_string_lossy()).any(|part| {
        LITTER.iter().any(|known| part.eq_ignore_ascii_case(known))
            || ["._", ".nfs", ".fuse_hidden"].iter().any(|start| part.starts_with(start))
            || part.ends_with("Zone.Identifier")
    })
}

/// Adds everything under `inner` that is neither a folder nor litter, by its path inside `dir`. No link is followed.
pub fn list_files(dir: &Path, inner: &Path, names: &mut impl Extend<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir.join(inner))? {
        let entry = entry?;
        let name = inner.join(entry.file_name());
        if is_litter(&name) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list_files(dir, &name, names)?;
        } else {
            names.extend([name]);
        }
    }
    Ok(())
}
