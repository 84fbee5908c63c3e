//! A series as one HTML file. A history has a chart for each metric that was searched for changes.

use maud::{Markup, PreEscaped, html};

use super::{
    INCOMPLETE, commits_table, history_conditions, history_title, history_verdict, incomplete_commits, metric_title,
    skipped_commits,
};
use crate::document::{Block, Document};
use crate::lists::distinct;
use crate::model::{Change, ChangeKind, FidelityVerdict, History, MetricUnit, Ratio, Trace};
use crate::report::charts::plot::band::{Band, Mark, Stop};
use crate::report::charts::{NARROW, WIDE};
use crate::report::{markdown, page};
use crate::text::{count, printable};

/// Half of the page's column.
const CASE_WIDTH: f64 = 404.0;
/// Of more cases than this, only those that changed are drawn.
const MOST_CASES: usize = 24;

pub fn of_document(document: &Document, way_back: Markup) -> String {
    let title =
        document.blocks.iter().find_map(|block| if let Block::Title(title) = block { Some(title) } else { None });
    let body = html! { main { (way_back) div.scroll tabindex="0" { (PreEscaped(markdown::draw_html(document))) } } };
    page::shell(title.map_or("", String::as_str), html! {}, body)
}

pub fn of_history(history: &History, way_back: Markup) -> String {
    let title = history_title(history);
    let changes: Vec<String> = history.changes.iter().map(|change| change.sentence.clone()).collect();
    let body = html! {
        main {
            (way_back)
            header {
                p.eyebrow { (title) }
                h1 { (history_verdict(history).text) }
                p.lead { (history_conditions(history)) }
            }
            (list("Changes", &changes))
            section {
                h2 { "Charts" }
                p.soft {
                    "Each point is the first commit's figure (the dotted line), scaled by the ratio of the two commits in \
                     the same rounds. The band is the 95% interval. A number marks a change from the list above, a diamond \
                     degraded text or work left undone, and a cross a commit with no figure."
                }
                @for trace in history.traces.iter().filter(|trace| trace.case.is_none()) { (metric(history, trace)) }
            }
            section id="commits" { h2 { "Commits" } (page::table(&commits_table(history).sheet)) }
            (list("Skipped", &skipped_commits(history)))
            (list(INCOMPLETE, &incomplete_commits(history)))
            (list("Warnings", &history.warnings))
        }
    };
    page::shell(&title, html! {}, body)
}

fn list(heading: &str, items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() {
            section { h2 { (heading) } ol.prose { @for item in items { li { (page::headline::prose(item)) } } } }
        }
    }
}

/// The geomean's chart, and those of its cases.
fn metric(history: &History, geomean: &Trace) -> Markup {
    let is_own = |it: &&Trace| it.case.is_some() && (it.metric, &it.workload) == (geomean.metric, &geomean.workload);
    let has_changed = |trace: &Trace| history.changes.iter().any(|it| it.metric.is_some() && is_about(it, trace));
    let mut cases: Vec<&Trace> = history.traces.iter().filter(is_own).collect();
    let all = cases.len();
    cases.retain(|case| all <= MOST_CASES || has_changed(case));
    let mut title = metric_title(geomean.metric);
    if distinct(history.traces.iter().map(|trace| &trace.workload)).len() > 1 {
        title += &format!(" on {}", printable(&geomean.workload));
    }
    let better = if geomean.metric.sign() > 0.0 { "Higher" } else { "Lower" };
    html! {
        figure aria-details="commits" {
            figcaption {
                h3 { (title) ", " (unit(geomean).0) }
                p.soft {
                    (better) " is better. The geomean of " (count(all, "case"))
                    @if let Some(tolerance) = history.tolerances.get(&geomean.metric) { ", with a tolerance of " (tolerance.to_string()) } "."
                }
            }
            (band(history, geomean).inline(WIDE, "wide", &title))
            (band(history, geomean).inline(NARROW, "narrow", &title))
            @if all > 1 && !cases.is_empty() {
                details.data open[cases.iter().any(|case| has_changed(case))] {
                    summary { "Case by case" }
                    div.pair { @for case in cases {
                        @let title = printable(case.case.as_deref().unwrap_or_default());
                        div { h4 { (title) ", " (unit(case).0) } (band(history, case).inline(CASE_WIDTH, "", &title)) }
                    } }
                }
            }
        }
    }
}

/// The unit of a chart's axis, and the factor that gives a figure in it.
fn unit(trace: &Trace) -> (&'static str, f64) {
    match trace.metric.definition().unit {
        MetricUnit::Seconds if trace.first < 1.0 => ("ms", 1e3),
        unit => (unit.name(), 1.0),
    }
}

fn is_about(change: &Change, trace: &Trace) -> bool {
    let is_of_its_work = change.case == trace.case && change.workload.as_ref().is_none_or(|it| *it == trace.workload);
    change.metric.is_none_or(|metric| metric == trace.metric && is_of_its_work)
}

fn band(history: &History, trace: &Trace) -> Band {
    let level = trace.first * unit(trace).1;
    let figure = |ratio: f64| level * ratio.powf(trace.metric.sign());
    let stops = history.commits.iter().enumerate().map(|(at, point)| {
        let ratio: Option<&Ratio> = trace.ratios.get(&at);
        Stop {
            label: point.commit.short().to_owned(),
            value: ratio.map(|ratio| figure(ratio.x)),
            bounds: ratio.and_then(|ratio| ratio.bounds).map(|bounds| bounds.map(figure)),
            is_flagged: point.fidelity == FidelityVerdict::Degraded || point.leaves_work_undone,
        }
    });
    let position = |hash: &str| history.commits.iter().position(|point| point.commit.hash == hash);
    let mut marks = Vec::new();
    for (change, number) in history.changes.iter().zip(1..).filter(|(change, _)| is_about(change, trace)) {
        let Some((from, to)) = position(&change.since).zip(position(&change.commit)) else { continue };
        let word = match change.kind {
            ChangeKind::Creep => "creep",
            ChangeKind::Step => "step",
            ChangeKind::Fidelity => "text",
            ChangeKind::Check => "check",
        };
        marks.push(Mark { from, to, label: format!("{number}. {word}"), is_bad: change.is_worse });
    }
    Band { level: Some(level), stops: stops.collect(), marks }
}
