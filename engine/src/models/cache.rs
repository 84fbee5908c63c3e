//! The user's cache directory, and how several processes share it safely.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const UNFINISHED: &str = ".bench-unfinished-";

/// `BENCH_CACHE_DIR`, or `bench` in the user's cache directory. It may not exist yet.
pub fn cache_dir() -> Result<PathBuf> {
    let usual = if cfg!(target_os = "macos") { "Library/Caches/bench" } else { ".cache/bench" };
    env_path("BENCH_CACHE_DIR")
        .or_else(|| Some(env_path("XDG_CACHE_HOME")?.join("bench")))
        .or_else(|| Some(std::env::home_dir()?.join(usual)))
        .context("there is no home directory to keep models in: set BENCH_CACHE_DIR")
}

/// An environment variable; a blank one counts as unset.
pub(super) fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn env_path(name: &str) -> Option<PathBuf> {
    env(name).map(|value| expand_home(&value))
}

/// Shells leave the `~` in `model=~/m.gguf` alone, and plans never see a shell.
pub(super) fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Creates the folder that will hold `path`, and returns it.
pub(super) fn create_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().with_context(|| format!("{} is not in a folder", path.display()))?;
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    Ok(parent)
}

/// Waits for sole use of `what`. The lock ends with the returned file, or with the process.
pub(super) fn lock(path: &Path, what: &str) -> Result<File> {
    create_parent(path)?;
    let failed = || format!("cannot lock {}", path.display());
    let file = File::options().create(true).append(true).open(path).with_context(failed)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            note!("waiting for another process that is preparing {what}");
            file.lock().with_context(failed)?;
        }
        Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
    }
    Ok(file)
}

/// Makes files and folders under new names that show whose they are.
pub(super) fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(UNFINISHED);
    builder
}

/// Removes the temporary folders that a killed process left in `folder`, whose lock the caller holds.
pub(super) fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Replaces a small file so that readers see all of the old one or all of the new.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let mut file = temporary().make_in(create_parent(path)?, |path| File::create_new(path))?;
    file.write_all(contents)?;
    file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

/// Gives a finished file its final name, only once its bytes are on the disk.
pub(super) fn publish(finished: &Path, path: &Path) -> Result<()> {
    File::open(finished)
        .and_then(|file| file.sync_all())
        .and_then(|()| fs::rename(finished, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
