//! A report of ours against its runs: bench writes it again, in each way that it could have been written.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::Value;

use super::Findings;
use super::difference::{self, first_difference};
use crate::report::embed::Host;
use crate::report::published::Published;
use crate::report::{self, Format, Input, Options, Selection};
use crate::text::count;

pub fn report(path: &Path, inputs: &[Input]) -> Result<Findings> {
    let host = Host::read(path)?;
    let mut findings = Findings::about(path);
    let json = serde_json::from_str::<Value>(host.text()).ok();
    // Only a file that is no report as a whole is searched for markers: a prompt may quote one.
    let whole = match &json {
        Some(stated) => json_report(host.text(), stated, inputs),
        None => text_report(host.text(), 0, inputs, |format, options| report::render(inputs, format, options)),
    };
    let slots = if whole.is_ok() || json.is_some() { Vec::new() } else { host.slots()? };
    if slots.is_empty() {
        match whole {
            Ok(format) => findings.confirmed = format!("every figure of this {format} report follows from the run"),
            Err(mismatches) => {
                findings.mismatches = mismatches;
                findings.note("wording is compared too, so check a report with the version of bench that wrote it");
            }
        }
        return Ok(findings);
    }
    for slot in &slots {
        let render = |format, options: &Options| host.render(inputs, format, options);
        findings
            .mismatches
            .extend(text_report(&host.content(slot), slot.line, inputs, render).err().unwrap_or_default());
    }
    findings.confirmed =
        format!("every figure of {} between markers follows from the run", count(slots.len(), "report"));
    findings.note("the text outside the markers was not checked");
    Ok(findings)
}

/// The format that matched, or how the nearest one differs.
type Match = Result<Format, Vec<String>>;

fn json_report(text: &str, stated: &Value, inputs: &[Input]) -> Match {
    if difference::repeats_a_key(text, stated) {
        return Err(vec!["it repeats a key, which can hide an edit".to_owned()]);
    }
    let mut ways = ways(inputs);
    if let Ok(file) = Published::parse(text) {
        let selection = file.provenance().and_then(|it| Selection::deserialize(&it["selection"]).ok());
        ways.retain(|(format, _)| format.to_string() == file.name());
        selection.iter().for_each(|selection| ways.iter_mut().for_each(|(_, it)| it.selection = selection.clone()));
    }
    let (mut nearest, mut refusal): (Option<Vec<String>>, _) = (None, None);
    for (format, options) in ways {
        let derived =
            report::render(inputs, format, &options).inspect_err(|error| refusal = Some(format!("{error:#}")));
        let Some(derived) = derived.ok().and_then(|text| serde_json::from_str(&text).ok()) else { continue };
        if !is_same_kind(stated, &derived) {
            continue;
        }
        let differences = difference::between(stated, &derived);
        if differences.is_empty() {
            return Ok(format);
        }
        if nearest.as_ref().is_none_or(|nearest| differences.len() < nearest.len()) {
            nearest = Some(differences.iter().map(|it| it.against("the run gives")).collect());
        }
    }
    let refusal = refusal.filter(|_| Published::parse(text).is_ok());
    Err(nearest.unwrap_or_else(|| vec![refusal.map_or_else(unknown, |why| why.lines().take(1).collect())]))
}

/// Whether most of the keys at the top are shared.
fn is_same_kind(stated: &Value, derived: &Value) -> bool {
    let top =
        |value: &'_ Value| value.get(0).unwrap_or(value).as_object().map(|it| it.keys().cloned().collect::<Vec<_>>());
    let shared = |(ours, theirs): (Vec<String>, Vec<String>)| {
        2 * theirs.iter().filter(|key| ours.contains(key)).count() > theirs.len()
    };
    stated == derived || top(stated).zip(top(derived)).is_some_and(shared)
}

fn text_report(
    stated: &str,
    lines_before: usize,
    inputs: &[Input],
    render: impl Fn(Format, &Options) -> Result<String>,
) -> Match {
    let mut nearest: Option<(usize, String)> = None;
    for (format, options) in ways(inputs) {
        let Ok(derived) = render(format, &options) else { continue };
        let Some(difference) = first_difference(stated, &derived, lines_before) else { return Ok(format) };
        let likeness = likeness(stated, &derived);
        if likeness > nearest.as_ref().map_or(0, |(best, _)| *best) {
            nearest = Some((likeness, format!("{difference} (as --format {format})")));
        }
    }
    Err(vec![nearest.map_or_else(unknown, |(_, difference)| difference)])
}

/// How much two texts share at their start and at their end, not counting space.
fn likeness(ours: &str, theirs: &str) -> usize {
    let [ours, theirs] = [ours, theirs].map(|text| text.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let same = |(a, b): &(u8, u8)| a == b;
    ours.clone().zip(theirs.clone()).take_while(same).count() + ours.rev().zip(theirs.rev()).take_while(same).count()
}

fn unknown() -> String {
    "it is like no report that `bench report` writes from this run".to_owned()
}

/// Every format, with every option that its text does not record.
fn ways(inputs: &[Input]) -> Vec<(Format, Options)> {
    let workloads = inputs.iter().filter_map(Input::summary).flat_map(|summary| &summary.run.workloads);
    let of_matrix = workloads.map(|workload| {
        let selection = Selection { workload: Some(workload.name.clone()), ..Selection::default() };
        (Format::Matrix, Options { selection, ..Options::default() })
    });
    let of_svg = report::chart::all(inputs).unwrap_or_default().into_iter().skip(1);
    let of_svg = of_svg.map(|chart| (Format::Svg, Options { chart: Some(chart.name), ..Options::default() }));
    let plain = Format::value_variants().iter().map(|&format| (format, Options::default()));
    let open: Vec<(Format, Options)> = plain.chain(of_matrix).chain(of_svg).collect();
    let private = open.iter().map(|(format, options)| (*format, Options { private: true, ..options.clone() }));
    open.iter().cloned().chain(private).collect()
}
