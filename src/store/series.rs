//! The folder of a series: its files' names, and their hashes.
//!
//! Its `SHA256SUMS` lists its own files and each run's `SHA256SUMS`, so one signature vouches for the whole.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{SIGNATURE, SUMS, folder, sums};

pub const RECORD: &str = "series.json";
/// A series has one of these, by its job.
pub const RESULTS: [&str; 3] = ["bisect.json", "history.json", "tune.json"];
pub const RUNS: &str = "runs";
/// Steps that were given up. Nothing reads them, and their logs say why.
pub const FAILED: &str = "failed";
/// All that bench reads or writes in a series.
pub const FILES: [&str; 8] = [RECORD, RESULTS[0], RESULTS[1], RESULTS[2], SUMS, SIGNATURE, RUNS, FAILED];

pub fn is_series(dir: &Path) -> bool {
    dir.join(RECORD).is_file()
}

/// The folders under `runs/`, by their paths from `dir`.
pub fn runs(dir: &Path) -> Vec<PathBuf> {
    let entries = dir.join(RUNS).read_dir().into_iter().flatten().flatten();
    let mut runs: Vec<PathBuf> = entries.map(|entry| Path::new(RUNS).join(entry.file_name())).collect();
    runs.retain(|run| dir.join(run).is_dir() && !folder::is_litter(run));
    runs.sort();
    runs
}

fn hashed_files(dir: &Path) -> Vec<PathBuf> {
    let own = [RECORD].into_iter().chain(RESULTS).map(PathBuf::from);
    own.chain(runs(dir).into_iter().map(|run| run.join(SUMS))).filter(|name| dir.join(name).exists()).collect()
}

pub fn seal(dir: &Path) -> Result<()> {
    sums::write_list(dir, &hashed_files(dir).into_iter().collect())
}

/// Readies a series for more steps. It refuses an edited record, which sealing again would vouch for.
pub fn unseal(dir: &Path) -> Result<()> {
    let list = dir.join(SUMS);
    if !list.exists() {
        return Ok(());
    }
    // The result is written anew, and a run is checked when it is read.
    if let Some(change) = sums::change_of(dir, RECORD) {
        bail!("{}: {change}\n  help: restore it, or choose another --out", dir.display());
    }
    fs::remove_file(&list).with_context(|| format!("cannot remove {}", list.display()))
}

/// Returns how many files match, and adds what is wrong to `mismatches`. A report may lie in the folder, unlisted.
pub fn check(dir: &Path, mismatches: &mut Vec<String>) -> usize {
    sums::check_list(dir, hashed_files(dir).into_iter().collect(), "the same command", mismatches)
}
