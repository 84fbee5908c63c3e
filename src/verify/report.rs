//! A report of ours against its runs. Its stamp says how to write it again.

use std::path::Path;

use anyhow::{Result, bail};

use super::Findings;
use super::stated::{Checked, Match, Place, Stated};
use crate::analysis::Definitions;
use crate::report::embed::Host;
use crate::report::format::Format;
use crate::report::raster::{self, Picture};
use crate::report::{Options, Presentation, Report, Source, Stamp, Terminal, VERSION};
use crate::text::count;

pub fn report(path: &Path, sources: &[Source]) -> Result<Findings> {
    if raster::is_png(path) {
        return picture(path, sources);
    }
    let host = Host::read(path)?;
    let mut findings = Findings::about(path);
    let file = Stated::new(host.text(), Place::File);
    let whole = check(&file, sources)?;
    // Only a file that is no report as a whole is searched for markers: a prompt may quote one.
    let is_a_report = whole.is_ok() || file.json.is_some() || file.stamp().is_some();
    let slots = if is_a_report { Vec::new() } else { host.slots()? };
    let mut matches = Vec::new();
    for slot in &slots {
        matches.push(check(&Stated::new(&host.content(slot), Place::Slot(&host, slot.line)), sources)?);
    }
    if !slots.is_empty() {
        findings.confirmed =
            format!("every figure of {} between markers follows from the run", count(slots.len(), "report"));
        findings.note("the text outside the markers was not checked");
    } else {
        if let Ok(Checked { format, .. }) = whole {
            findings.confirmed = format!("every figure of this {format} report follows from the run");
        }
        matches.push(whole);
    }
    for one in matches {
        match one {
            Ok(checked) => checked.remarks.iter().for_each(|remark| findings.note(remark)),
            Err(mismatches) => findings.mismatches.extend(mismatches),
        }
    }
    Ok(findings)
}

/// A PNG holds the drawing that it was made from. That is checked as a report, and the pixels against it.
fn picture(path: &Path, sources: &[Source]) -> Result<Findings> {
    let (picture, mut findings) = (Picture::read(path)?, Findings::about(path));
    match check(&Stated::new(&picture.source, Place::File), sources)? {
        Ok(checked) if picture.shows_its_source() => {
            findings.confirmed = format!("every figure of this {} picture follows from the run", checked.format);
            checked.remarks.iter().for_each(|remark| findings.note(remark));
        }
        Ok(_) => findings.mismatches.push("its pixels are not those of the drawing that it holds".to_owned()),
        Err(mismatches) => findings.mismatches = mismatches,
    }
    Ok(findings)
}

fn check(stated: &Stated, sources: &[Source]) -> Result<Match> {
    match stated.stamp() {
        Some(Ok(stamp)) => stamped(stated, &stamp, sources),
        Some(Err(damage)) => Ok(Err(vec![damage])),
        None => plain_data(stated, sources),
    }
}

/// A summary, a spreadsheet or a matrix has no place for a stamp, so each way to write it is tried.
fn plain_data(stated: &Stated, sources: &[Source]) -> Result<Match> {
    let format = match (&stated.published, &stated.json) {
        (Some(_), _) => Format::Matrix,
        (None, Some(_)) => Format::Json,
        (None, None) => Format::Csv,
    };
    let arms = sources.iter().take(1).filter_map(Source::run).flat_map(|run| &run.manifest.arms);
    let mut nearest: Option<Vec<String>> = None;
    for baseline in [None].into_iter().chain(arms.map(|arm| Some(arm.name.clone()))) {
        for private in [false, true] {
            let presentation = Presentation { baseline: baseline.clone(), ..Presentation::default() };
            let report = Report::new(sources, Definitions::TODAY, private, presentation);
            let Ok(derived) = report.and_then(|report| stated.derive(&report, format, &Options::default())) else {
                continue;
            };
            let differences = stated.differences(&derived, format);
            if differences.is_empty() {
                return Ok(Ok(Checked::exactly(format)));
            }
            if nearest.as_ref().is_none_or(|nearest| differences.len() < nearest.len()) {
                nearest = Some(differences);
            }
        }
    }
    Ok(Err(nearest.unwrap_or_else(|| vec!["it has no stamp, and is like no report of this run".to_owned()])))
}

fn stamped(stated: &Stated, stamp: &Stamp, sources: &[Source]) -> Result<Match> {
    let Stamp { version, format, private, .. } = stamp.clone();
    if version != VERSION {
        bail!("bench {version} wrote this report, so its words cannot be checked\n  help: write it again");
    }
    let mut report = Report::new(sources, Definitions::TODAY, private, stamp.presentation.clone())?;
    report.terminal = stamp.width.map_or_else(Terminal::default, Terminal::of_width);
    let options = Options { chart: stamp.chart.clone(), selection: stated.selection(), ..Options::default() };
    if report.stamp(format, &options).is_none_or(|ours| ours.sources != stamp.sources) {
        return Ok(Err(vec!["it was written from other runs or files, or from these in another order".to_owned()]));
    }
    let differences = match stated.derive(&report, format, &options) {
        Ok(derived) => stated.differences(&derived, format),
        Err(error) => vec![error.to_string().lines().take(1).collect()],
    };
    Ok(if differences.is_empty() { Ok(Checked::exactly(format)) } else { Err(differences) })
}
