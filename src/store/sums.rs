//! `SHA256SUMS`: writing it, and holding a folder's files against it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::folder::{is_litter, list_files, plain_file};
use super::{LOGS, MANIFEST, RECORDS, SIGNATURE, SUMMARY, SUMS};
use crate::file::replace;
use crate::model::Source;
use crate::{hash, text};

const SUMS_LIMIT_MIB: u64 = 16;

/// Lists these files and the logs, each with its hash.
pub(super) fn write(dir: &Path, names: impl IntoIterator<Item = String>) -> Result<()> {
    let mut names: BTreeSet<PathBuf> = names.into_iter().map(PathBuf::from).collect();
    if dir.join(LOGS).exists() {
        list_files(dir, Path::new(LOGS), &mut names)?;
    }
    write_list(dir, &names)
}

pub(super) fn write_list(dir: &Path, names: &BTreeSet<PathBuf>) -> Result<()> {
    replace(&dir.join(SUMS), |file| {
        for name in names {
            writeln!(file, "{}  {}", hash::of_file(&dir.join(name))?, name.display())?;
        }
        Ok(())
    })
}

/// Returns how many files match, and adds what is wrong to `mismatches`. Every file in the folder must be listed.
pub(crate) fn check(dir: &Path, mismatches: &mut Vec<String>) -> usize {
    check_files(dir, |_| true, mismatches)
}

/// How a run has changed since it was sealed. A run that was never sealed has nothing to be held against, and a file
/// that sealing would not take in, such as a report, is no change.
pub(crate) fn changes(dir: &Path) -> Vec<String> {
    let mut mismatches = Vec::new();
    if dir.join(SUMS).symlink_metadata().is_ok() {
        let is_data = |name: &Path| name.starts_with(LOGS) || name.extension().is_some_and(|ending| ending == "jsonl");
        check_files(dir, is_data, &mut mismatches);
        return mismatches;
    }
    // The summary, which is written just before the list, names the hashes of its sources too.
    for source in sources_of_summary(dir).unwrap_or_default() {
        mismatches.extend(check_file(dir, Path::new(&source.path), &source.sha256, SUMMARY).err());
    }
    mismatches
}

fn sources_of_summary(dir: &Path) -> Option<Vec<Source>> {
    #[derive(Deserialize)]
    struct Stated {
        sources: Vec<Source>,
    }
    let file = File::open(plain_file(dir, Path::new(SUMMARY)).ok()?).ok()?;
    serde_json::from_reader(BufReader::new(file)).map(|stated: Stated| stated.sources).ok()
}

/// How one file differs from its line in the list.
pub(super) fn change_of(dir: &Path, name: &str) -> Option<String> {
    let sums = read_list(dir).unwrap_or_default();
    match sums.lines().filter_map(entry).find(|(_, listed)| *listed == Path::new(name)) {
        Some((stated, name)) => check_file(dir, name, stated, SUMS).err(),
        None => Some(format!("{name} is not listed in {SUMS}")),
    }
}

/// The list, the ordinary files that it names and its signature, by their paths from `dir`.
pub(crate) fn sealed_files(dir: &Path) -> Vec<PathBuf> {
    let sums = read_list(dir).unwrap_or_default();
    let names = sums.lines().filter_map(entry).map(|(_, name)| name).chain([SUMS, SIGNATURE].map(Path::new));
    names.filter(|name| !is_litter(name) && plain_file(dir, name).is_ok()).map(Path::to_owned).collect()
}

fn read_list(dir: &Path) -> Result<String, String> {
    let file = plain_file(dir, Path::new(SUMS))?;
    text::read_file(&file, SUMS_LIMIT_MIB).map_err(|error| format!("is damaged: {error:#}"))
}

fn check_files(dir: &Path, must_be_listed: impl Fn(&Path) -> bool, mismatches: &mut Vec<String>) -> usize {
    let mut expected = BTreeSet::new();
    if let Err(error) = list_files(dir, Path::new(""), &mut expected) {
        mismatches.push(format!("{} cannot be listed: {error}", dir.display()));
    }
    expected.retain(|name| must_be_listed(name) && name != Path::new(SIGNATURE));
    expected.extend([MANIFEST, RECORDS, SUMMARY].map(PathBuf::from));
    check_list(dir, expected, "`bench run --resume`", mismatches)
}

/// Checks every file that the list names, and that it names all of `expected`. `remedy` seals what was killed.
pub(crate) fn check_list(dir: &Path, expected: BTreeSet<PathBuf>, remedy: &str, mismatches: &mut Vec<String>) -> usize {
    let sums = match read_list(dir) {
        Ok(sums) => sums,
        Err(why) => {
            mismatches.push(format!("{SUMS} {why}; if the run was killed, {remedy} completes it"));
            return 0;
        }
    };
    let (mut listed, mut matching) = (BTreeSet::from([PathBuf::from(SUMS)]), 0);
    for (number, line) in (1..).zip(sums.lines()) {
        match entry(line) {
            None => mismatches.push(format!("{SUMS}, line {number}, is not a hash and a file's name")),
            // The first release listed whatever lay among the logs.
            Some((_, name)) if is_litter(name) => {}
            Some((_, name)) if !listed.insert(name.to_owned()) => {
                mismatches.push(format!("{SUMS} lists {} twice", name.display()));
            }
            Some((stated, name)) => match check_file(dir, name, stated, SUMS) {
                Ok(()) => matching += 1,
                Err(mismatch) => mismatches.push(mismatch),
            },
        }
    }
    for name in expected.difference(&listed) {
        let exists = dir.join(name).symlink_metadata().is_ok();
        let fault = if exists { "is not listed in" } else { "is missing, also from" };
        mismatches.push(format!("{} {fault} {SUMS}", name.display()));
    }
    matching
}

/// Says what is wrong unless the file has the hash that `list` states.
fn check_file(dir: &Path, name: &Path, stated: &str, list: &str) -> Result<(), String> {
    let place = name.display();
    let file = plain_file(dir, name).map_err(|why| format!("{place} {why}"))?;
    if hash::of_file(&file).map_err(|error| format!("{place} cannot be read: {error}"))? == stated {
        return Ok(());
    }
    if hash_with_line_feeds(&file).is_ok_and(|sha256| sha256 == stated) {
        return Err(format!(
            "{place} has changed only in its line ends, from LF to CRLF, as Git's core.autocrlf does; \
             put `* -text` in a .gitattributes beside it, and check it out again"
        ));
    }
    Err(format!("{place} has changed: its hash is not the one in {list}"))
}

/// The hash that the file would have if its lines ended in LF, and not in CRLF.
fn hash_with_line_feeds(file: &Path) -> io::Result<String> {
    const LONGEST_PIECE: u64 = 64 << 20;
    let (mut file, mut hasher, mut line) = (BufReader::new(File::open(file)?), Sha256::new(), Vec::new());
    while file.by_ref().take(LONGEST_PIECE).read_until(b'\n', &mut line)? > 0 {
        if line.ends_with(b"\r\n") {
            line.remove(line.len() - 2);
        }
        hasher.update(&line);
        line.clear();
    }
    Ok(hex::encode(hasher.finalize()))
}

/// A line as `sha256sum` writes it.
fn entry(line: &str) -> Option<(&str, &Path)> {
    let (hash, rest) = line.split_at_checked(64).filter(|(hash, _)| is_sha256(hash))?;
    let name = rest.strip_prefix("  ").or_else(|| rest.strip_prefix(" *")).filter(|name| !name.is_empty())?;
    Some((hash, Path::new(name.strip_prefix("./").unwrap_or(name))))
}

pub(crate) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
