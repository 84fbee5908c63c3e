//! A directory of runs: its hashes, each run, and then its result against the one that the runs give.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::earlier::{self, Compared};
use super::report::{NO_STAMP, OTHER_SOURCES, of_another_version};
use super::{Findings, bisection, difference, first_difference, run};
use crate::analysis::Definitions;
use crate::model::SeriesResult;
use crate::report::format::Format;
use crate::report::series::SeriesReport;
use crate::report::{self, FILE_LIMIT_MIB, Stamp, Terminal, VERSION};
use crate::series::{NotMeasured, Series, bisect, history};
use crate::store::series::{self as store, FAILED, RECORD, RESULTS};
use crate::store::{Run, SUMS};
use crate::text::{self, count};

pub fn series(dir: &Path) -> Result<Findings> {
    let mut series = Series::read(dir)?;
    let (definitions, mut findings) = (series.record.definitions()?, Findings::about(dir));
    if definitions >= Definitions::Third || dir.join(SUMS).exists() {
        store::check(dir, &mut findings.mismatches);
    } else {
        findings.note(&format!("its release hashed only the runs, and not {RECORD} or the result"));
    }
    // A run that was killed has no hashes, and no figure comes from it.
    let was_killed =
        |run: &Path| !run.join(SUMS).exists() && !Run::open(run).is_ok_and(|run| run.manifest.ended.is_some());
    let mut runs = store::runs(dir);
    runs.retain(|run| !was_killed(&dir.join(run)));
    for run in &runs {
        let of_run = super::run(&dir.join(run))?;
        findings.mismatches.extend(of_run.mismatches.iter().map(|mismatch| format!("{}: {mismatch}", of_run.subject)));
        if of_run.hold() && run::definitions(&dir.join(run)) > definitions {
            findings.mismatches.push(format!("{RECORD} names older definitions than {} has", run.display()));
        }
    }
    findings.confirmed = format!("the hashes and summaries of {} hold", count(runs.len(), "run"));
    for name in RESULTS.iter().filter(|name| dir.join(name).exists() && dir.join(name) != series.result_file()) {
        findings.mismatches.push(format!("it holds {name}, but {RECORD} says that its job is `{}`", series.record.job));
    }
    if !series.result_file().exists() {
        findings.note("it was interrupted, and has no result yet; its command goes on from there");
    } else if findings.hold() {
        match check_result(&mut series, &runs, &mut findings) {
            Err(error) if error.is::<NotMeasured>() && is_of_a_release(&series)? => {
                findings.unchecked = Some("its runs hold, but this version cannot follow its path".to_owned());
                findings.note("its command goes on by today's rules, and writes a result that can be checked");
            }
            Err(error) => findings.mismatches.push(format!("{error:#}")),
            Ok(()) => {}
        }
    }
    let given_up = dir.join(FAILED).read_dir().into_iter().flatten().count();
    if given_up > 0 {
        findings.note(&format!("{FAILED}/ holds {}, given up and not checked", count(given_up, "step")));
    }
    Ok(findings)
}

/// Whether an earlier release wrote its result.
fn is_of_a_release(series: &Series) -> Result<bool> {
    let (version, definitions) = (series.record.bench_version.as_deref(), series.record.definitions()?);
    Ok(version.map_or(definitions == Definitions::Second, |version| earlier::is_release(version, definitions)))
}

fn read_json(file: &Path) -> Result<Value> {
    let json = text::read_file(file, FILE_LIMIT_MIB)?;
    let value = serde_json::from_str(&json).with_context(|| format!("{} is damaged", file.display()))?;
    ensure!(!difference::repeats_a_key(&json, &value), "{} repeats a key, which can hide an edit", file.display());
    Ok(value)
}

fn check_result(series: &mut Series, runs: &[PathBuf], findings: &mut Findings) -> Result<()> {
    let (name, stated) = (format!("{}.json", series.record.job), read_json(&series.result_file())?);
    let used = compare(series, &stated, &format!("{name}: "), findings)?;
    findings.confirmed += &format!(", and they reproduce {name}");
    if series.record.job == history::JOB && stated["pending"] != 0 {
        findings.note("the history was interrupted; its command goes on from there");
    }
    let unused = runs.iter().filter(|run| !used.iter().any(|used| Path::new(used) == *run));
    let unused: Vec<String> = unused.map(|run| run.display().to_string()).collect();
    if !unused.is_empty() {
        findings.remark("no figure of the result comes from:", unused);
    }
    Ok(())
}

/// Holds a result against the one that the series' own definitions give, and returns the runs that it rests on.
fn compare(series: &mut Series, stated: &Value, prefix: &str, findings: &mut Findings) -> Result<Vec<String>> {
    if !is_of_a_release(series)? {
        let derived = serde_json::to_value(series.replay(Definitions::TODAY)?)?;
        Compared::exactly(stated, &derived).tell(prefix, "the runs give", findings);
        return Ok(series.runs.clone());
    }
    if series.record.job == bisect::JOB && series.record.commits.is_empty() {
        return bisection::check(series, stated, findings);
    }
    let definitions = series.record.definitions()?;
    let derived = serde_json::to_value(series.replay(definitions)?)?;
    Compared::by_figures(stated, derived, definitions).tell(prefix, "the runs give", findings);
    let used = series.runs.clone();
    if findings.hold() && definitions < Definitions::TODAY {
        match series.replay(Definitions::TODAY) {
            Ok(today) => earlier::tell_corrections(stated, serde_json::to_value(today)?, Vec::new(), findings),
            Err(_) => findings.note("today's rules would measure more before they decide; its command goes on"),
        }
    }
    Ok(used)
}

/// A report that `bench report` wrote of a series.
pub fn series_report(file: &Path, dir: &Path) -> Result<Findings> {
    let (mut series, mut findings) = (Series::read(dir)?, Findings::about(file));
    findings.confirmed = format!("it is the report of {}", dir.display());
    let text = text::read_file(file, FILE_LIMIT_MIB)?;
    if serde_json::from_str::<Value>(&text).is_ok() {
        return check_json(&read_json(file)?, &mut series, &mut findings).map(|()| findings);
    }
    let today = series.replay(Definitions::TODAY)?;
    let (why, mut command) = match Stamp::of_text(&text) {
        Some(Ok(stamp)) if stamp.sources != series.sources()? => {
            findings.mismatches.push(format!("{OTHER_SOURCES}; the series may have gone on since"));
            return Ok(findings);
        }
        Some(Ok(stamp)) if stamp.version == VERSION => {
            let terminal = stamp.width.map_or_else(Terminal::default, Terminal::of_width);
            let derived = SeriesReport::new(today, stamp.sources, stamp.private)?.render(stamp.format, terminal)?;
            findings.mismatches.extend(first_difference(&text, &derived, 0));
            return Ok(findings);
        }
        Some(Ok(stamp)) => (of_another_version(&stamp), stamp.flags()),
        Some(Err(unknown)) => (unknown.to_string(), Vec::new()),
        None => (NO_STAMP.to_owned(), Vec::new()),
    };
    command.insert(0, dir.display().to_string());
    command.extend(["-o".to_owned(), file.display().to_string()]);
    findings.cannot_check(why, report::series::findings(&today), &command);
    Ok(findings)
}

/// JSON has no stamp. It is today's result, in full or in private, or else a copy of the stored one.
fn check_json(stated: &Value, series: &mut Series, findings: &mut Findings) -> Result<()> {
    if let Ok(today) = series.replay(Definitions::TODAY) {
        let is_history = matches!(today, SeriesResult::History(_));
        for is_private in [false, is_history] {
            let json = SeriesReport::new(today.clone(), String::new(), is_private)?
                .render(Format::Json, Terminal::default())?;
            if difference::between(stated, &serde_json::from_str(&json)?).is_empty() {
                return Ok(());
            }
        }
    }
    compare(series, stated, "", findings).map(drop)
}
