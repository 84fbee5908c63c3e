//! The top of a result: the finding, its figures, what bears on them, and the conditions.

use maud::{Markup, html};

use crate::analysis::stats;
use crate::lists::{distinct, join};
use crate::report::subject::Origin;
use crate::report::view::View;
use crate::text;
use crate::verdict::figures::{self, Figure};
use crate::verdict::{Answers, Conclusion, Count, Verdict, as_sentence, number};

/// A figure, with what it is and a line of detail.
struct Tile {
    name: String,
    figure: String,
    detail: String,
}

pub fn title(view: &View, claim: Option<&Conclusion>) -> String {
    let summary = &view.summary;
    let cases = text::count(distinct(summary.cells.iter().map(|cell| (&cell.workload, &cell.case))).len(), "case");
    match (claim, &summary.arms[..], view.origin) {
        (Some(claim), ..) => claim.title(),
        (None, [arm], Origin::Imported { file, .. }) if file.name() == "load" => {
            format!("{} under load", view.name(&arm.name))
        }
        (None, [arm], Origin::Imported { file, .. }) if file.name() == "single" => view.name(&arm.name),
        (None, [arm], _) => format!("{} on {cases}", view.name(&arm.name)),
        (None, arms, _) => format!("{} on {cases}", text::count(arms.len(), "configuration")),
    }
}

pub fn header(view: &View, claim: Option<&Conclusion>, is_one_of_several: bool) -> Markup {
    let title = title(view, claim);
    let workloads = distinct(view.summary.cells.iter().map(|cell| &cell.workload));
    let capacities =
        workloads.into_iter().flat_map(|workload| [view.capacities(workload), view.cache_sentences(workload)].concat());
    let warnings = [view.warnings(), claim.map(|lead| view.own_warnings(lead)).unwrap_or_default()].concat();
    let tiles = tiles(view, claim);
    html! {
        header {
            p.eyebrow {
                "bench report · " (view.title)
                @if view.is_imported { " " span.tag.caution { "imported" } }
            }
            @match &view.presentation.title {
                _ if is_one_of_several => h2.headline { (title) },
                // An author's title never takes the verdict's place.
                Some(own) => { h1 { (own) } h2.headline { (title) } },
                None => h1 { (title) },
            }
            @if let Some(claim) = claim { p.lead { (lead(view, claim)) } }
            @for capacity in capacities { p.lead { (capacity) } }
            dl.tiles {
                @for Tile { name, figure, detail } in tiles {
                    div { dt { (name) } dd.figure { (figure) } dd.soft { (detail) } }
                }
            }
            @if view.is_imported || !warnings.is_empty() {
                aside {
                    b { "Read with care" }
                    ul {
                        @if view.is_imported {
                            li {
                                "These figures were imported, not measured by bench. The file holds no records or \
                                 rounds, so they have no intervals and no claim is made from them."
                            }
                        }
                        @for limitation in &view.appendix.limitations { li { "The file says: " (text::shorten(limitation, 600)) } }
                        @for warning in warnings { li { (prose(&text::shorten(&warning, 600))) } }
                    }
                }
            }
            (facts(&view.facts()))
        }
    }
}

/// A message, whose names stand between backticks.
pub fn prose(message: &str) -> Markup {
    html! { @for (index, part) in message.split('`').enumerate() { @if index % 2 == 1 { i { (part) } } @else { (part) } } }
}

pub fn facts(facts: &[(String, String)]) -> Markup {
    html! { dl.facts { @for (name, fact) in facts { dt { (name) } dd { (fact) } } } }
}

fn lead(view: &View, lead: &Conclusion) -> Markup {
    let (comparison, others) = (lead.comparison, view.summary.comparisons.len() - 1);
    let model = view.conditions(comparison).model;
    html! {
        @if let Some(reason) = lead.reason().filter(|_| lead.verdict != Verdict::Imported) {
            b { "No claim is made: " (reason) ". " }
        }
        @if !lead.reservations().is_empty() { b { (as_sentence(lead.reservations())) " " } }
        @if let Some(text) = view.text_verdict(comparison) { b { (text.sentence) " " } }
        "By " (lead.metric.definition().title) " on the " (comparison.workload) " workload"
        @if !model.is_empty() { ", with " (model) }
        ". A ratio above 1× favours " (lead.candidate) ". " (join([lead.omissions(), view.explanation(lead)], " "))
        @if others > 0 { " The charts show " (text::count(others, "more comparison")) "." }
    }
}

fn tiles(view: &View, lead: Option<&Conclusion>) -> Vec<Tile> {
    let (mut tiles, answers) = match lead {
        Some(lead) => (ratio_tiles(view, lead), view.answers_in(lead.comparison).into()),
        None => (figure_tiles(view), vec![view.answers(view.summary.cells.iter())]),
    };
    tiles.extend(correct_tile(&answers, lead));
    tiles
}

fn tile(name: &str, figure: String, detail: impl Into<String>) -> Tile {
    Tile { name: name.to_owned(), figure, detail: detail.into() }
}

fn counted(count: Count) -> String {
    format!("{} of {}", count.count, count.of)
}

/// The geomean comes first, because the interval is its own.
fn ratio_tiles(view: &View, lead: &Conclusion) -> Vec<Tile> {
    let mut tiles = Vec::new();
    if let Some(figures) = lead.shown_figures() {
        let interval = match (figures.low, lead.verdict) {
            (Some(_), _) => format!("95% interval\n{}", lead.interval()),
            (None, Verdict::TooFewRounds) => lead.verdict.label().to_owned(),
            (None, _) => "no interval".to_owned(),
        };
        tiles.push(tile("Geomean", number::ratio(figures.geomean_x), interval));
        tiles.push(tile(
            "Median",
            number::ratio(figures.median_x),
            format!("of {}", text::count(figures.n as usize, lead.metric.subject())),
        ));
        if figures.n > 1 {
            tiles.push(tile("Best", number::ratio(figures.best.x), &figures.best.title));
            tiles.push(tile("Worst", number::ratio(figures.worst.x), &figures.worst.title));
        }
    }
    tiles.extend(view.identical(lead.comparison).map(|count| tile("Identical", counted(count), "outputs")));
    tiles
}

/// With nothing to compare: the middle and the range of each main figure.
fn figure_tiles(view: &View) -> Vec<Tile> {
    let cells = &view.summary.cells;
    let of = |name: &str, figure: Figure| {
        let values: Vec<f64> = cells.iter().filter_map(|cell| figure.of(cell)).collect();
        let [least, median, most] = [stats::min, stats::median, stats::max].map(|pick| (figure.show)(pick(&values)));
        (!values.is_empty()).then(|| tile(name, median, format!("from {least} to {most}")))
    };
    let tiles = [
        of("Median total tok/s", figures::TOTAL).filter(|_| cells.iter().any(|cell| cell.concurrency > 1)),
        of("Median decode tok/s", figures::DECODE),
        of("Median prefill tok/s", figures::PREFILL),
        of("Median time to first token", figures::TTFT),
    ];
    tiles.into_iter().flatten().collect()
}

/// `answers` ends with the arm that the page is about, after its baseline if it has one.
fn correct_tile(answers: &[Answers], lead: Option<&Conclusion>) -> Option<Tile> {
    let own = answers.last()?;
    let cut = (own.cut_short > 0).then(|| format!("{} not judged: cut at the token cap", own.cut_short));
    let theirs = lead.zip(answers[0].correct).map(|(lead, count)| format!("{}: {}", lead.baseline, counted(count)));
    let figure = own.correct.map(counted).or(cut.as_ref().map(|_| number::MISSING.to_owned()))?;
    Some(tile("Correct", figure, join([cut, theirs].into_iter().flatten(), "\n")))
}
