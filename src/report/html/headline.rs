//! The top of a result: the finding, its figures, what bears on them, and the conditions.

use maud::{Markup, html};

use crate::analysis::stats;
use crate::lists::{distinct, join};
use crate::model::Cell;
use crate::report::claims::{Claim, Count, Withheld};
use crate::report::number;
use crate::report::view::{Origin, View};
use crate::text;

/// A figure, with what it is and a line of detail.
struct Tile(String, String, String);

pub fn title(view: &View, claim: Option<&Claim>) -> String {
    let summary = &view.summary;
    let cases = text::count(distinct(summary.cells.iter().map(|cell| (&cell.workload, &cell.case))).len(), "case");
    match (claim, &summary.arms[..], view.origin) {
        (Some(claim), ..) => claim.finding(),
        (None, [arm], Origin::Imported { format: "load", .. }) => format!("{} under load", view.name(&arm.name)),
        (None, [arm], Origin::Imported { format: "single", .. }) => view.name(&arm.name),
        (None, [arm], _) => format!("{} on {cases}", view.name(&arm.name)),
        (None, arms, _) => format!("{} on {cases}", text::count(arms.len(), "configuration")),
    }
}

pub fn header(view: &View, claim: Option<&Claim>, is_one_of_several: bool) -> Markup {
    let title = title(view, claim);
    let tiles = claim.map_or_else(|| plain_tiles(view), claim_tiles);
    // The claim has the warnings about its own two arms; a reader needs the others too.
    let of_run = view.summary.warnings.iter().map(|warning| &warning.message);
    let warnings = distinct(claim.into_iter().flat_map(|claim| &claim.warnings).chain(of_run));
    html! {
        header {
            p.eyebrow {
                "bench report · " (view.title)
                @if view.is_imported() { " " span.tag.caution { "imported" } }
            }
            @if is_one_of_several { h2.headline { (title) } } @else { h1 { (title) } }
            @if let Some(claim) = claim { p.lead { (lead(view, claim)) } }
            dl.tiles {
                @for Tile(name, figure, detail) in tiles {
                    div { dt { (name) } dd.figure { (figure) } dd.soft { (detail) } }
                }
            }
            @if view.is_imported() || !warnings.is_empty() {
                aside {
                    b { "Read with care" }
                    ul {
                        @if view.is_imported() {
                            li {
                                "These figures were imported, not measured by bench. The file holds no records or \
                                 rounds, so they have no intervals and no claim is made from them."
                            }
                        }
                        @for limitation in &view.appendix.limitations { li { "The file says: " (text::shorten(limitation, 600)) } }
                        @for warning in warnings { li { (prose(&text::shorten(warning, 600))) } }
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

fn lead(view: &View, claim: &Claim) -> Markup {
    let others = view.summary.comparisons.len() - 1;
    html! {
        @if let Some(reason) = claim.reason().filter(|_| claim.withheld != Some(Withheld::Imported)) {
            b { "No claim is made: " (reason) ". " }
        }
        "By " (claim.metric.definition().title) " on the " (claim.workload) " workload"
        @if !claim.conditions.model.is_empty() { ", with " (claim.conditions.model) }
        ". A ratio above 1× favours " (claim.candidate) ". " (claim.omissions())
        @if others > 0 { " The charts show " (text::count(others, "more comparison")) "." }
    }
}

fn of(count: Count) -> String {
    format!("{} of {}", count.count, count.of)
}

fn cut_short(answers: usize) -> Option<String> {
    (answers > 0).then(|| format!("{answers} cut at the token cap"))
}

fn claim_tiles(claim: &Claim) -> Vec<Tile> {
    let mut tiles = Vec::new();
    if let Some(figures) = &claim.measured {
        let interval = match figures.low {
            Some(_) => format!("95% interval\n{}", number::interval(figures.low, figures.high)),
            None => "no interval".to_owned(),
        };
        let cases = format!("of {}", text::count(figures.n as usize, "case"));
        tiles.push(Tile("Median".into(), number::ratio(figures.median_x), cases));
        tiles.push(Tile("Geomean".into(), number::ratio(figures.geomean_x), interval));
        if figures.n > 1 {
            tiles.push(Tile("Best".into(), number::ratio(figures.best.x), figures.best.title.clone()));
            tiles.push(Tile("Worst".into(), number::ratio(figures.worst.x), figures.worst.title.clone()));
        }
    }
    tiles.extend(claim.identical.map(|count| Tile("Identical".into(), of(count), "outputs".into())));
    let theirs = claim.baseline_correct.map(|count| format!("{}: {}", claim.baseline, of(count)));
    let detail = join([cut_short(claim.cut_short), theirs].into_iter().flatten(), "\n");
    tiles.extend(claim.candidate_correct.map(|count| Tile("Correct".into(), of(count), detail)));
    tiles
}

/// With nothing to compare: the middle and the range of each main figure.
fn plain_tiles(view: &View) -> Vec<Tile> {
    let cells = &view.summary.cells;
    let tile = |name: &str, figure: fn(&Cell) -> Option<f64>, show: fn(Option<f64>) -> String| {
        let values: Vec<f64> = cells.iter().filter_map(figure).collect();
        let range = format!("from {} to {}", show(stats::min(&values)), show(stats::max(&values)));
        (!values.is_empty()).then(|| Tile(name.to_owned(), show(stats::median(&values)), range))
    };
    let loaded = cells.iter().any(|cell| cell.concurrency > 1);
    let checked: Vec<bool> = cells.iter().filter_map(|cell| cell.correct).collect();
    let correct = Count { count: checked.iter().filter(|&&correct| correct).count(), of: checked.len() };
    let cut = cut_short(cells.iter().filter(|cell| cell.was_cut_short()).count());
    let tiles = [
        tile("Median total tok/s", |cell| cell.figures.total_tok_s, number::rate).filter(|_| loaded),
        tile("Median decode tok/s", |cell| cell.figures.decode_tok_s, number::rate),
        tile("Median prefill tok/s", |cell| cell.figures.prefill_tok_s, number::rate),
        tile("Median time to first token", |cell| cell.figures.ttft_s, number::seconds),
        (correct.of > 0).then(|| Tile("Correct".into(), of(correct), cut.unwrap_or("checked answers".into()))),
    ];
    tiles.into_iter().flatten().collect()
}
