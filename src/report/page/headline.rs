//! The top of a result: the finding, its figures, what bears on them, and the conditions.

use maud::{Markup, html};

use crate::analysis::stats;
use crate::lists::{distinct, join};
use crate::model::{Better, FidelityVerdict};
use crate::report::subject::Origin;
use crate::report::view::View;
use crate::report::{card, gate, ranking};
use crate::text;
use crate::verdict::figures::{self, Figure};
use crate::verdict::gate::Verdict as GateVerdict;
use crate::verdict::race::Race;
use crate::verdict::{Answers, Conclusion, Count, Verdict, as_sentence, number};

/// A figure, with what it is and a line of detail.
struct Tile {
    name: String,
    figure: String,
    detail: String,
}

pub fn title(view: &View, claim: Option<&Conclusion>) -> String {
    if let Some(winner) = view.won_race().and_then(|race| view.winner_in_words(&race)) {
        return winner;
    }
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
            @match (view.won_race(), claim) {
                (Some(race), _) => (picks(view, &race)),
                (None, Some(claim)) => { (result(claim)) (verdicts(view, claim)) p.details { (details(view, claim)) } }
                (None, None) => dl.tiles {
                    @for Tile { name, figure, detail } in figure_tiles(view) {
                        div { dt { (name) } dd.figure { (figure) } dd.soft { (detail) } }
                    }
                },
            }
            @if let Some(judgement) = view.gate {
                p.verdict.bad[judgement.verdict >= GateVerdict::Regressed] {
                    "Gate: "
                    @if view.is_private { (judgement.verdict.name()) "." } @else { (prose(&gate::headline(judgement))) }
                }
            }
            @for capacity in capacities { p.lead { (capacity) } }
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

/// What to run, and then every arm of the race.
fn picks(view: &View, race: &Race) -> Markup {
    let notes = view.drafting(race).into_iter().chain(race.basis_of_loss()).chain(view.bandwidth(race));
    html! {
        @for pick in &race.picks { p.verdict { (ranking::pick(view, race, pick.place)) } }
        (super::table(&ranking::table(view, race).sheet))
        p.details { "Wait is the typical time for " (race.awaited) ", from start to end. " (join(notes, " ")) }
    }
}

/// The ratio, and each arm's own figure as a bar.
fn result(lead: &Conclusion) -> Markup {
    let Some(figures) = lead.shown_figures() else { return html! {} };
    let definition = lead.metric.definition();
    html! {
        div.result {
            p.ratio.good[lead.verdict == Verdict::Faster].bad[lead.verdict == Verdict::Slower].small[figures.low.is_none()] {
                b { (lead.geomean()) }
                @match (figures.low, lead.verdict) {
                    (Some(_), _) => span { "95% interval " (lead.interval()) },
                    (None, Verdict::TooFewRounds) => span { (lead.verdict.label()) },
                    (None, _) => span { "no interval" },
                }
                span.soft { (card::basis(lead)) }
            }
            @if let Some([theirs, ours]) = lead.typical_figures() {
                div.bars {
                    @for (name, figure, class) in [(&lead.candidate, ours, "ours"), (&lead.baseline, theirs, "theirs")] {
                        p { b { (name) } span { (number::with_unit(lead.metric, figure)) } }
                        div class=(class) style={ "width: " (number::fixed(100.0 * figure / ours.max(theirs), 1)) "%" } {}
                    }
                    p.soft {
                        (definition.title) "; " @if definition.better == Better::Higher { "longer" } @else { "shorter" } " is better"
                    }
                }
            }
        }
    }
}

/// What is as much the result as the ratio: why none is claimed, the verdict on the text, and the losses.
fn verdicts(view: &View, lead: &Conclusion) -> Markup {
    html! {
        @if let Some(reason) = lead.reason().filter(|_| lead.verdict != Verdict::Imported) {
            p.verdict { "No claim is made: " (reason) "." }
        }
        @if let Some(text) = view.text_verdict(lead.comparison) {
            p.verdict.same[text.is_the_same()].bad[text.fidelity.verdict == FidelityVerdict::Degraded] { (prose(&text.sentence)) }
        }
        @if !lead.reservations().is_empty() { p.verdict { (as_sentence(lead.reservations())) } }
    }
}

fn details(view: &View, lead: &Conclusion) -> String {
    let comparison = lead.comparison;
    let model = view.conditions(comparison).model;
    let work = join([format!("On the {} workload", comparison.workload), model], ", with ");
    let mut sentences = vec![format!("{work}. A ratio above 1× favours {}.", lead.candidate)];
    if let Some(figures) = lead.shown_figures().filter(|figures| figures.n > 1) {
        let [best, worst] = [&figures.best, &figures.worst].map(|it| format!("{} ({})", number::ratio(it.x), it.title));
        sentences
            .push(format!("The median is {}, the best {best} and the worst {worst}.", number::ratio(figures.median_x)));
    }
    sentences.extend([lead.omissions(), view.explanation(lead)]);
    sentences.extend(view.identical(comparison).map(|count| format!("Outputs were identical in {}.", counted(count))));
    let [theirs, ours] = view.answers_in(comparison);
    if let Some((ours, theirs)) = ours.correct.zip(theirs.correct) {
        let (candidate, baseline) = (&lead.candidate, &lead.baseline);
        sentences.push(format!(
            "Correct answers: {} for {candidate}, {} for {baseline}.",
            counted(ours),
            counted(theirs)
        ));
    }
    if ours.cut_short > 0 {
        sentences.push(format!("The token cap cut {}, which went unjudged.", text::count(ours.cut_short, "answer")));
    }
    let others = view.summary.comparisons.len() - 1;
    sentences.extend((others > 0).then(|| format!("The charts show {}.", text::count(others, "more comparison"))));
    join(sentences, " ")
}

fn tile(name: &str, figure: String, detail: impl Into<String>) -> Tile {
    Tile { name: name.to_owned(), figure, detail: detail.into() }
}

fn counted(count: Count) -> String {
    format!("{} of {}", count.count, count.of)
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
        correct_tile(view.answers(cells.iter())),
    ];
    tiles.into_iter().flatten().collect()
}

fn correct_tile(answers: Answers) -> Option<Tile> {
    let cut = (answers.cut_short > 0).then(|| format!("{} not judged: cut at the token cap", answers.cut_short));
    Some(tile("Correct", counted(answers.correct?), cut.unwrap_or_default()))
}
