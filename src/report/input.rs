//! What a report is made from: runs, and files in the published formats.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::published::Published;
use crate::model::{Summary, WarningKind};
use crate::store::{MANIFEST, RECORDS, Run, SUMMARY, SUMS};
use crate::{hash, text};

pub const FILE_LIMIT_MIB: u64 = 256;

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a report has a handful of inputs")]
pub enum Input {
    Run {
        run: Run,
        summary: Summary,
    },
    /// Someone's figures, with no records behind them. `sha256` is of the file's text.
    Imported {
        name: String,
        sha256: String,
        file: Published,
    },
}

impl Input {
    pub fn summary(&self) -> Option<&Summary> {
        match self {
            Self::Run { summary, .. } => Some(summary),
            Self::Imported { .. } => None,
        }
    }

    /// Without prompts, outputs and reference answers. A server's error may quote any of them, so those go too.
    pub(super) fn made_private(mut self) -> Self {
        match &mut self {
            Self::Run { run, summary } => {
                hide_in_summary(summary);
                for manifest in run.parts.iter_mut().map(|part| &mut part.manifest).chain([&mut run.manifest]) {
                    manifest.cases.iter_mut().for_each(|case| case.expect = None);
                    manifest.arms.iter_mut().for_each(|arm| hide(&mut arm.errors));
                }
            }
            Self::Imported { file: Published::Single(file), .. } => file.prompt = None,
            Self::Imported { .. } => {}
        }
        self
    }

    pub fn import(path: &Path) -> Result<Self> {
        let json = text::read_file(path, FILE_LIMIT_MIB)?;
        let file = Published::parse(&json).with_context(|| format!("cannot import {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // A checkout that changes the line ends must not change the report.
        Ok(Self::Imported { name, sha256: hash::of_bytes(json.replace("\r\n", "\n")), file })
    }
}

/// Opens runs, joining shards, and then files, each in the order given. Summaries are derived afresh from the records.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let (mut dirs, mut files) = (Vec::new(), Vec::new());
    for path in paths {
        let place = path.display();
        ensure!(
            path.exists(),
            "{place} does not exist\n  help: name a directory that `bench run` wrote, or a JSON file"
        );
        match run_dir(path) {
            Some(dir) => dirs.push(dir),
            None => files.push(Input::import(path)?),
        }
    }
    let runs = Run::open_all(&dirs)?.into_iter().map(|run| Ok(Input::Run { summary: run.summarize()?, run }));
    runs.chain(files.into_iter().map(Ok)).collect()
}

fn hide_in_summary(summary: &mut Summary) {
    summary.comparisons.iter_mut().flat_map(|it| &mut it.rows).for_each(|row| row.first_diff = None);
    summary.arms.iter_mut().for_each(|arm| hide(&mut arm.identity.errors));
    for cell in &mut summary.cells {
        hide(&mut cell.errors);
        // bench gives the reason; what follows a colon is the server's.
        if let Some(reason) = &mut cell.skipped {
            reason.truncate(reason.find(": ").unwrap_or(reason.len()));
        }
    }
    for warning in summary.warnings.iter_mut().filter(|warning| warning.kind == WarningKind::Failures) {
        let arm = warning.arm.as_deref().unwrap_or_default();
        warning.message = format!("Arm `{arm}` had failures, which no figure includes; their messages are private.");
    }
}

fn hide(messages: &mut Vec<String>) {
    messages.truncate(1);
    messages.fill("(private)".to_owned());
}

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
