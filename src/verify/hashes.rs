//! A run's files against its `SHA256SUMS`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::store::{MANIFEST, RECORDS, SUMMARY, SUMS};
use crate::{hash, text};

const SUMS_LIMIT_MIB: u64 = 16;
/// The Finder leaves this in any folder that it shows.
const IGNORED: &str = ".DS_Store";

/// Returns how many files match, and adds what is wrong to `mismatches`.
pub(super) fn check(dir: &Path, mismatches: &mut Vec<String>) -> usize {
    let sums = plain_file(dir, Path::new(SUMS))
        .and_then(|file| text::read_file(&file, SUMS_LIMIT_MIB).map_err(|error| format!("is damaged: {error:#}")));
    let sums = match sums {
        Ok(sums) => sums,
        Err(why) => {
            mismatches.push(format!("{SUMS} {why}; if the run was killed, `bench run --resume` completes it"));
            return 0;
        }
    };
    let (mut listed, mut matching) = (BTreeSet::new(), 0);
    for (number, line) in (1..).zip(sums.lines()) {
        let Some((stated, name)) = entry(line) else {
            mismatches.push(format!("{SUMS}, line {number}, is not a hash and a file's name"));
            continue;
        };
        if !listed.insert(name.to_owned()) {
            mismatches.push(format!("{SUMS} lists {} twice", name.display()));
            continue;
        }
        match plain_file(dir, name).and_then(|file| hash::of_file(&file).map_err(|it| format!("cannot be read: {it}")))
        {
            Ok(actual) if actual == stated => matching += 1,
            Ok(_) => mismatches.push(format!("{} has changed: its hash is not the one in {SUMS}", name.display())),
            Err(why) => mismatches.push(format!("{} {why}", name.display())),
        }
    }
    let mut expected = BTreeSet::from([MANIFEST, RECORDS, SUMMARY].map(PathBuf::from));
    list_files(dir, Path::new(""), &mut expected, mismatches);
    for name in expected.difference(&listed).filter(|name| *name != Path::new(SUMS) && !name.ends_with(IGNORED)) {
        let fault =
            if dir.join(name).symlink_metadata().is_ok() { "is not listed in" } else { "is missing, also from" };
        mismatches.push(format!("{} {fault} {SUMS}", name.display()));
    }
    matching
}

/// A line as `sha256sum` writes it.
fn entry(line: &str) -> Option<(&str, &Path)> {
    let (hash, rest) = line.split_at_checked(64).filter(|(hash, _)| is_sha256(hash))?;
    let name = rest.strip_prefix("  ").or_else(|| rest.strip_prefix(" *")).filter(|name| !name.is_empty())?;
    Some((hash, Path::new(name.strip_prefix("./").unwrap_or(name))))
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The path of an ordinary file inside the run, or why `name` is none. No link is followed, and no pipe opened.
pub(super) fn plain_file(dir: &Path, name: &Path) -> Result<PathBuf, String> {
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

fn list_files(dir: &Path, inner: &Path, names: &mut BTreeSet<PathBuf>, mismatches: &mut Vec<String>) {
    let entries = match fs::read_dir(dir.join(inner)) {
        Ok(entries) => entries,
        Err(error) => return mismatches.push(format!("{} cannot be listed: {error}", dir.join(inner).display())),
    };
    for entry in entries.flatten() {
        let name = inner.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            list_files(dir, &name, names, mismatches);
        } else {
            names.insert(name);
        }
    }
}
