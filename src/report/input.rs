//! What a report is made from: runs, and files in the published formats.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::formats::Published;
use crate::store::withheld::is_withheld;
use crate::store::{MANIFEST, RECORDS, Run, SUMMARY, SUMS};
use crate::{hash, text};

pub const FILE_LIMIT_MIB: u64 = 256;

/// The directory that `path` stands for: itself, or the run of which it is one of the fixed files.
pub fn run_dir(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return Some(path.to_owned());
    }
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let is_fixed = [MANIFEST, RECORDS, SUMMARY, SUMS].iter().any(|name| path.ends_with(name));
    (is_fixed && is_run(dir)).then(|| dir.to_owned())
}

/// Even a damaged run keeps two of its files; a web site's `manifest.json` alone makes none.
pub fn is_run(dir: &Path) -> bool {
    dir.join(RECORDS).exists() && [MANIFEST, SUMMARY].iter().any(|name| dir.join(name).exists())
        || [MANIFEST, SUMMARY, SUMS].iter().all(|name| dir.join(name).exists())
}

/// An input from which nothing has been derived yet.
#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a report has a handful of inputs")]
pub(crate) enum Source {
    Run(Run),
    /// Someone's figures, with no records behind them. `sha256` is of the file's text.
    Imported {
        name: String,
        sha256: String,
        file: Published,
    },
}

impl Source {
    fn import(path: &Path) -> Result<Self> {
        let json = text::read_file(path, FILE_LIMIT_MIB)?;
        let file = Published::parse(&json).with_context(|| format!("cannot import {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // A checkout that changes the line ends must not change the report.
        Ok(Self::Imported { name, sha256: hash::of_bytes(json.replace("\r\n", "\n")), file })
    }

    pub fn run(&self) -> Option<&Run> {
        match self {
            Self::Run(run) => Some(run),
            Self::Imported { .. } => None,
        }
    }
}

/// Opens runs, joining shards, and then files, each in the order given.
pub(crate) fn open(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let (mut dirs, mut files) = (Vec::new(), Vec::new());
    for path in paths {
        let place = path.display();
        ensure!(
            path.exists(),
            "{place} does not exist\n  help: name a directory that `bench run` wrote, or a JSON file"
        );
        ensure!(
            !is_withheld(path),
            "{place} holds only a run's figures, and its records were withheld\n  help: name the original run; \
             `bench runs` and `bench verify` take this copy"
        );
        match run_dir(path) {
            Some(dir) => dirs.push(dir),
            None => files.push(Source::import(path)?),
        }
    }
    Ok(Run::open_all(&dirs)?.into_iter().map(Source::Run).chain(files).collect())
}
