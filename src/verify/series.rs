//! A directory of runs: each run, and then a history against the one that its runs give.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Findings, difference, first_difference};
use crate::report::format::Format;
use crate::report::{self, FILE_LIMIT_MIB, Terminal};
use crate::series::history;
use crate::series::{RUNS, Series};
use crate::store::{Run, SUMS};
use crate::text::{self, count};

pub fn series(dir: &Path) -> Result<Findings> {
    let series = Series::read(dir)?;
    let mut findings = Findings::about(dir);
    let mut runs: Vec<PathBuf> =
        dir.join(RUNS).read_dir().into_iter().flatten().flatten().map(|run| run.path()).collect();
    runs.retain(|run| run.is_dir());
    runs.sort();
    // A run that was killed has no hashes, and no figure comes from it.
    let was_killed =
        |run: &PathBuf| !run.join(SUMS).exists() && !Run::open(run).is_ok_and(|run| run.manifest.ended.is_some());
    runs.retain(|run| !was_killed(run));
    for run in &runs {
        let of_run = super::run(run)?;
        findings.mismatches.extend(of_run.mismatches.iter().map(|mismatch| format!("{}: {mismatch}", of_run.subject)));
    }
    findings.confirmed = format!("the hashes and summaries of {} hold", count(runs.len(), "run"));
    if series.record.job != history::JOB {
        findings.note(&format!(
            "{}.json was not derived again; its command does that, and measures nothing",
            series.record.job
        ));
    } else if findings.hold()
        && let Err(error) = derive_again(&series, &runs, &mut findings)
    {
        findings.mismatches.push(format!("{error:#}"));
    }
    Ok(findings)
}

fn derive_again(series: &Series, runs: &[PathBuf], findings: &mut Findings) -> Result<()> {
    let json = text::read_file(&series.result_file(), FILE_LIMIT_MIB)?;
    let stated: Value = serde_json::from_str(&json).context("history.json is damaged")?;
    ensure!(!difference::repeats_a_key(&json, &stated), "history.json repeats a key, which can hide an edit");
    let history = history::replay(&series.dir)?;
    let differences = difference::between(&stated, &serde_json::to_value(&history)?);
    findings.mismatches.extend(differences.iter().map(|it| format!("history.json: {}", it.against("the runs give"))));
    findings.confirmed +=
        &format!(", and they reproduce the {} of history.json", count(history.commits.len(), "commit"));

    if history.pending > 0 {
        findings.note("the history was interrupted; its command goes on from there");
    }
    let used: Vec<&String> = history.commits.iter().flat_map(|point| &point.runs).collect();
    let unused = runs.iter().filter(|run| !used.iter().any(|used| run.ends_with(used)));
    let unused: Vec<String> = unused.map(|run| run.display().to_string()).collect();
    if !unused.is_empty() {
        findings.remark("no figure of this history comes from:", unused);
    }
    Ok(())
}

/// A report of a history, in the format that its name implies.
pub fn series_report(file: &Path, dir: &Path) -> Result<Findings> {
    let format = Format::of_file(file).unwrap_or(Format::Table);
    let derived = report::series::history(&history::replay(dir)?, format, Terminal::default())?;
    let mut findings = Findings::about(file);
    findings.mismatches.extend(first_difference(&text::read_file(file, FILE_LIMIT_MIB)?, &derived, 0));
    findings.confirmed = format!("it is the report of {}", dir.display());
    Ok(findings)
}
