//! A report with no stamp: plain data, or a report of the first release. bench writes it again in each way that it
//! could have been written, and takes the nearest.

use anyhow::Result;
use clap::ValueEnum;
use itertools::iproduct;
use serde_json::Value;

use super::stated::{Checked, Match, Stated, oldest_definitions};
use crate::model::Definitions;
use crate::report::format::Format;
use crate::report::{Options, Presentation, Report, Selection, Source, first_release};

pub fn check(stated: &Stated, sources: &[Source]) -> Result<Match> {
    let oldest = oldest_definitions(sources);
    let (mut nearest, mut refusal): (Option<(usize, Vec<String>)>, _) = (None, None);
    let definitions = Definitions::ALL.iter().copied().filter(|&definitions| definitions >= oldest);
    for (baseline, private, definitions) in iproduct!(baselines(stated, sources), [false, true], definitions) {
        let report = match definitions {
            Definitions::First if baseline.is_some() => continue,
            Definitions::First => first_release::report(sources, private)?,
            _ => {
                let presentation = Presentation { baseline: baseline.map(str::to_owned), ..Presentation::default() };
                Report::new(sources, definitions, private, presentation)?
            }
        };
        for (format, options) in ways(stated, &report) {
            let derived = match stated.derive(&report, format, &options) {
                Ok(derived) => derived,
                Err(error) => {
                    refusal = stated.published.as_ref().and(error.to_string().lines().next().map(str::to_owned));
                    continue;
                }
            };
            let differences = stated.differences(&derived, format);
            if differences.is_empty() {
                return Ok(Ok(Checked::exactly(format)));
            }
            let likeness = likeness(stated, &derived, differences.len());
            if likeness > nearest.as_ref().map_or(0, |(best, _)| *best) {
                nearest = Some((likeness, differences));
            }
        }
    }
    let unknown = || "it has no stamp, and is like no report that `bench report` writes from this run".to_owned();
    Ok(Err(nearest.map_or_else(|| vec![refusal.unwrap_or_else(unknown)], |(_, differences)| differences)))
}

/// The plan's own first. A summary or a spreadsheet may have been written with `--baseline`.
fn baselines<'a>(stated: &Stated, sources: &'a [Source]) -> Vec<Option<&'a str>> {
    let has = |source: &Source, name: &str| {
        source.run().is_some_and(|run| run.manifest.arms.iter().any(|arm| arm.name == name))
    };
    let is_data =
        stated.json.is_some() || stated.text.lines().next().is_some_and(|header| header.contains(",baseline,"));
    let arms = sources.iter().take(1).filter_map(Source::run).flat_map(|run| &run.manifest.arms);
    let shared =
        arms.map(|arm| arm.name.as_str()).filter(|name| is_data && sources.iter().all(|source| has(source, name)));
    [None].into_iter().chain(shared.map(Some)).collect()
}

/// Every format that the text could be, with every option that it does not record.
fn ways(stated: &Stated, report: &Report) -> Vec<(Format, Options)> {
    let could_be = |format: &Format| match (&stated.published, &stated.json) {
        _ if matches!(format, Format::Headline | Format::Card) => false,
        _ if report.is_stamped && !format.is_plain_data() => false,
        (Some(file), _) => format.to_string() == file.name(),
        (None, Some(_)) => format.is_json(),
        (None, None) => stated.is_embedded() || !format.is_json(),
    };
    let mut ways = Vec::new();
    for format in Format::value_variants().iter().copied().filter(could_be) {
        ways.push((format, Options { selection: stated.selection(), ..Options::default() }));
        if format == Format::Matrix {
            let workloads = report.runs().flat_map(|(run, _)| &run.manifest.workloads);
            let selections = workloads.map(|it| Selection { workload: Some(it.name.clone()), ..Selection::default() });
            ways.extend(selections.map(|selection| (format, Options { selection, ..Options::default() })));
        } else if format == Format::Svg {
            let further = report.charts().unwrap_or_default().into_iter().skip(1);
            ways.extend(further.map(|chart| (format, Options { chart: Some(chart.name), ..Options::default() })));
        }
    }
    ways
}

/// Higher for the rendering that the stated report is more like, and 0 for one that it is not like at all.
fn likeness(stated: &Stated, derived: &str, differences: usize) -> usize {
    match stated.json.as_ref().zip(serde_json::from_str(derived).ok()) {
        Some((stated, derived)) if is_same_kind(stated, &derived) => usize::MAX - differences,
        Some(_) => 0,
        None => shared_ends(stated.text, derived),
    }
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

/// How much two texts share at their start and at their end, not counting space.
fn shared_ends(ours: &str, theirs: &str) -> usize {
    let [ours, theirs] = [ours, theirs].map(|text| text.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let same = |(a, b): &(u8, u8)| a == b;
    ours.clone().zip(theirs.clone()).take_while(same).count() + ours.rev().zip(theirs.rev()).take_while(same).count()
}
