//! A report of ours against its runs. Its stamp says how to write it again.

use std::path::Path;

use anyhow::Result;

use super::stated::{Checked, Match, Place, Stated, oldest_definitions};
use super::{Findings, first_difference, unstamped};

use crate::model::Definitions;
use crate::report::embed::Host;
use crate::report::format::Format;
use crate::report::raster::{self, Picture};
use crate::report::{Input, Options, Presentation, Report, Selection, Source, Stamp, Terminal, VERSION, first_release};
use crate::text::count;

pub fn report(path: &Path, inputs: &[Input]) -> Result<Findings> {
    report_against(path, &Source::all_of(inputs))
}

pub(crate) fn report_against(path: &Path, sources: &[Source]) -> Result<Findings> {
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
        Some(Ok(stamp)) => stamped(stated, &stamp, stated.selection(), sources),
        Some(Err(damage)) => Ok(Err(vec![damage])),
        None => unstamped::check(stated, sources),
    }
}

/// The version that wrote a report compares its bytes. Any other compares its figures and verdicts.
fn stamped(stated: &Stated, stamp: &Stamp, selection: Selection, sources: &[Source]) -> Result<Match> {
    let Stamp { version, format, definitions, private, .. } = stamp.clone();
    if definitions < oldest_definitions(sources).max(Definitions::Second) {
        return Ok(Err(vec!["its stamp names older definitions than any stamped report of this run has".to_owned()]));
    }
    let mut report = Report::new(sources, definitions, private, stamp.presentation.clone())?;
    report.terminal = stamp.width.map_or_else(Terminal::default, Terminal::of_width);
    let options = Options { chart: stamp.chart.clone(), selection, ..Options::default() };
    if report.stamp(format, &options).is_none_or(|ours| ours.sources != stamp.sources) {
        return Ok(Err(vec!["it was written from other runs or files, or from these in another order".to_owned()]));
    }
    let derived = match stated.derive(&report, format, &options) {
        Ok(derived) => derived,
        Err(error) => return Ok(Err(vec![error.to_string().lines().take(1).collect()])),
    };
    if version == VERSION {
        let differences = stated.differences(&derived, format);
        return Ok(if differences.is_empty() { Ok(Checked::exactly(format)) } else { Err(differences) });
    }
    Ok(stated.compare_figures(&derived, format, &report.arm_names()).map(|lacking| {
        let wording =
            format!("bench {version} wrote it, and this is {VERSION}: its wording and drawings were not compared");
        let lacking = (lacking > 0).then(|| format!("today's report has {} that it lacks", count(lacking, "figure")));
        Checked { format, remarks: [wording].into_iter().chain(lacking).collect() }
    }))
}

/// How a saved report falls short of `current`. One that another version wrote is not stale while its figures hold.
pub(crate) fn staleness(
    (text, place): (&str, Place),
    current: &str,
    (format, options): (Format, &Options),
    sources: &[Source],
) -> Result<Option<String>> {
    let lines_before = if let Place::Slot(_, line) = place { line } else { 0 };
    let Some(difference) = first_difference(text, current, lines_before) else { return Ok(None) };
    let stated = Stated::new(text, place);
    let wanted = Stated::new(current, place).stamp().and_then(Result::ok);
    let holds = match stated.stamp() {
        Some(Ok(stamp)) => {
            let options_of = |it: &Stamp| (it.format, it.private, it.chart.clone(), it.presentation.clone());
            wanted.as_ref().is_some_and(|wanted| options_of(wanted) == options_of(&stamp))
                && stamped(&stated, &stamp, options.selection.clone(), sources)?.is_ok()
        }
        None if oldest_definitions(sources) == Definitions::First
            && wanted.is_none_or(|it| it.presentation == Presentation::default()) =>
        {
            let derived = stated.derive(&first_release::report(sources, options.private)?, format, options);
            derived.is_ok_and(|derived| stated.differences(&derived, format).is_empty())
        }
        _ => false,
    };
    Ok((!holds).then_some(difference))
}
