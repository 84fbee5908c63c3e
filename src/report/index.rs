//! The front page of a site: the newest result for each model and machine, and how each comparison has moved.

use itertools::Itertools;
use maud::{Markup, html};

use super::charts::NARROW;
use super::charts::plot::band::{Band, Stop};
use super::entry::{Entry, Level, Outcome};
use super::page;
use crate::document::Table;
use crate::lists::{distinct, group_by, join};
use crate::text::count;
use crate::verdict::{gate, number};

/// Half of the index's column.
const TREND_WIDTH: f64 = 544.0;
/// A trend draws this many of its newest runs.
const MOST_STOPS: usize = 120;
/// Groups beyond this many get a table of contents.
const FEW_GROUPS: usize = 2;

/// The runs of one model on one machine, newest first.
type Group<'a> = ((&'a String, &'a String), Vec<&'a Entry>);

/// `entries` are newest first. Each has its page at its path and `.html`, and any card at its path and `.svg`.
pub fn render(entries: &[Entry], title: Option<&str>) -> String {
    let (runs, series): (Vec<&Entry>, Vec<&Entry>) = entries.iter().partition(|entry| entry.is_run());
    // A model's machines stand together.
    let by_model = group_by(runs.iter().copied(), |entry| &entry.model).into_iter().flat_map(|(_, entries)| entries);
    let groups: Vec<Group> = group_by(by_model, |entry| (&entry.model, &entry.machine));
    let (models, machines) =
        (distinct(entries.iter().map(|it| &it.model)).len(), distinct(entries.iter().map(|it| &it.machine)).len());
    let title = title.unwrap_or("Benchmark results");
    let body = html! {
        header {
            p.eyebrow { "bench" }
            h1 { (title) }
            p.lead {
                (count(runs.len(), "run")) @if !series.is_empty() { " and " (series.len()) " series" }
                " of " (count(models, "model")) " on " (count(machines, "machine"))
                @if let Some(newest) = entries.first() { ", up to " (newest.day()) }
                ". Each ratio compares two engines that took turns in one run."
            }
            @if groups.len() > FEW_GROUPS { (contents(&groups)) }
        }
        @for (place, group) in groups.iter().enumerate() { (newest(place, group)) }
        @if machines > 1 { (side_by_side(&groups)) }
        @if !series.is_empty() { section { h2 { "Histories, bisections and tunings" } (log(&series, true)) } }
        section {
            h2 { "Check it" }
            p { "With a copy of this site, this command derives every page again from the data beside it:" }
            pre { "bench verify SITE" }
        }
    };
    page::shell(title, html! {}, html! { main.index { (body) } })
}

fn contents(groups: &[Group]) -> Markup {
    html! {
        nav { ul.contents { @for (place, ((model, machine), entries)) in groups.iter().enumerate() {
            li {
                a href={ "#result-" (place + 1) } { (model) " on " (machine) }
                span.soft { (entries[0].verdict) }
            }
        } } }
    }
}

fn newest(place: usize, ((model, machine), entries): &Group) -> Markup {
    let entry = entries[0];
    let outcomes = entries.iter().flat_map(|&entry| entry.comparisons.iter().map(move |outcome| (entry, outcome)));
    let mut alike = group_by(outcomes, |(_, it)| (&it.work, &it.baseline, &it.candidate, it.metric)).into_iter();
    // The card's comparison comes first. No other chart may stand beside the card, where it would pass for its past.
    let shown = entry.comparisons.first().filter(|_| !entry.is_a_race);
    let own = shown.and_then(|_| alike.next());
    let others: Vec<_> = alike.filter(|(_, points)| points.len() > 1).collect();
    html! {
        section id={ "result-" (place + 1) } {
            h2.group { (model) " " span.soft { "on " (machine) } }
            div.pair {
                @if entry.comparisons.is_empty() {
                    div { (levels(&[entry], false)) }
                } @else {
                    a.card href={ (entry.path) ".html" } {
                        img src={ (entry.path) ".svg" } width="1200" height="630" alt=(entry.headline);
                    }
                }
                div {
                    p.caption {
                        (gate(entry)) (entry.headline) " " a href={ (entry.path) ".html" } { "The run of " (entry.day()) }
                        @if let Some(outcome) = shown { br; small.soft { (outcome.builds) } }
                    }
                    @if let Some((_, points)) = own.filter(|(_, points)| points.len() > 1) { (trend(&points)) }
                }
            }
            @if !others.is_empty() {
                details.data {
                    summary { (count(others.len(), "other comparison")) " over time" }
                    div.pair { @for (_, points) in &others { (trend(points)) } }
                }
            }
            @if entries.len() > 1 {
                details.data { summary { "All " (entries.len()) " runs" } (log(entries, false)) }
            }
        }
    }
}

fn gate(entry: &Entry) -> Markup {
    html! { @if let Some(verdict) = entry.gate { b.failed[verdict >= gate::Verdict::Regressed] { "Gate: " (verdict.name()) "." } " " } }
}

/// Labels `entries` by the day, or by the minute if the day does not tell them apart.
fn when<'a>(entries: impl Iterator<Item = &'a Entry>) -> fn(&Entry) -> String {
    if entries.map(Entry::day).all_unique() { |entry| entry.day().to_owned() } else { Entry::minute }
}

/// The runs that made one comparison on the same work, newest first.
fn trend(points: &[(&Entry, &Outcome)]) -> Markup {
    let (shown, newest) = (&points[..points.len().min(MOST_STOPS)], points[0].1);
    let when = when(shown.iter().map(|(entry, _)| *entry));
    let stop = |(entry, outcome): &(&Entry, &Outcome)| Stop {
        label: when(entry),
        value: outcome.geomean_x,
        bounds: outcome.low.zip(outcome.high).map(Into::into),
        is_flagged: outcome.is_doubted,
    };
    let band = Band { level: None, stops: shown.iter().rev().map(stop).collect(), marks: Vec::new() };
    let title = format!("{} against {} over time", newest.candidate, newest.baseline);
    let table = Table::of(shown)
        .text("Run", |(entry, _)| when(entry))
        .figure("Ratio", |(_, it)| number::ratio(it.geomean_x))
        .figure("95% interval", |(_, it)| number::interval(it.low, it.high));
    let any = |test: fn(&Stop) -> bool| band.stops.iter().any(test);
    html! {
        figure {
            figcaption {
                h3 { (title) }
                p.soft {
                    "By " (newest.metric.definition().title) ", up to " (points[0].0.day()) ". Above 1×, "
                    (newest.candidate) " is faster." br; (join([&newest.engines, &newest.settings], " · "))
                }
            }
            (band.inline(TREND_WIDTH, "wide", &title))
            (band.inline(NARROW, "narrow", &title))
            ul.notes { li {
                "The runs are evenly spaced, and the band is the 95% interval of each."
                @if points.len() > shown.len() { " These are the newest " (shown.len()) " of " (points.len()) "." }
                @if any(|it| it.is_flagged && it.value.is_some()) { " A diamond has a caveat, which the list of runs gives." }
                @if any(|it| it.value.is_some() && it.bounds.is_none() && !it.is_flagged) { " A ring has no interval." }
                @if any(|it| it.value.is_none()) { " A cross gave no ratio." }
            } }
            details.data { summary { "The figures of this chart" } (page::table(&table.sheet)) }
        }
    }
}

fn log(entries: &[&Entry], names_the_setting: bool) -> Markup {
    let when = when(entries.iter().copied());
    html! {
        ul.log { @for entry in entries { li {
            a href={ (entry.path) ".html" } { (when(entry)) }
            div {
                (gate(entry))
                @for outcome in &entry.comparisons {
                    p { (outcome.in_short) "." br; span.soft { (join([&outcome.builds, &outcome.settings], " · ")) } }
                }
                @if entry.comparisons.is_empty() { p { (entry.verdict) } }
                @if names_the_setting {
                    p.soft { (join([&entry.kind, &entry.arms.join(", "), &entry.model, &entry.machine], " · ")) }
                }
            }
        } } }
    }
}

fn side_by_side(groups: &[Group]) -> Markup {
    let by_model = group_by(groups.iter().map(|(_, entries)| entries[0]), |entry| &entry.model);
    let shared: Vec<_> = by_model.iter().filter(|(_, entries)| entries.len() > 1).collect();
    html! {
        @if !shared.is_empty() {
            section {
                h2 { "Machines side by side" }
                p.soft {
                    "Each machine's newest run, as geomeans over its cases. The machines did not take turns, and may \
                     differ in cases and settings, so these figures get no ratio and no interval."
                }
                @for (model, entries) in shared { h3 { (model) } (levels(entries, true)) }
            }
        }
    }
}

fn levels(entries: &[&Entry], names_the_machine: bool) -> Markup {
    let rows: Vec<(&Entry, &Level)> =
        entries.iter().flat_map(|&entry| entry.levels.iter().map(move |level| (entry, level))).collect();
    let table = Table::of(&rows)
        .when(names_the_machine, |table| table.group("Machine", |(entry, _)| entry.machine.clone()))
        .text("Engine", |(_, level)| level.engine.clone())
        .figure("Decode tok/s", |(_, level)| number::rate(level.decode_tok_s))
        .figure("First token", |(_, level)| number::seconds(level.ttft_s))
        .text("Work", |(_, level)| format!("{}, {}", level.workload, count(level.cases, "case")))
        .when(names_the_machine, |table| table.text("Date", |(entry, _)| entry.day()));
    page::table(&table.sheet)
}
