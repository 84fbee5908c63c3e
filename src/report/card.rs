//! The first claim as a picture, in the size of a link's preview.

use anyhow::{Context, Result};
use maud::{PreEscaped, html};

use super::charts::plot::{Anchor, Canvas};
use super::charts::{Pen, STYLE, colour, wrap};
use super::markup;
use super::view::View;
use crate::lists::{distinct, join};
use crate::model::{Better, FidelityVerdict, Metric};
use crate::text;
use crate::verdict::{Conclusion, Verdict, as_sentence, number};

const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 630.0;
const MARGIN: f64 = 64.0;
pub(super) const COLUMN: f64 = WIDTH - 2.0 * MARGIN;
/// The font of a PNG is a little wider than the one that a pen measures.
pub(super) const TEXT_WIDTH: f64 = 0.95 * COLUMN;

pub(super) const fn pen(size: f64, bold: bool, class: &'static str) -> Pen {
    Pen { size, bold, class, anchor: Anchor::Start }
}

pub fn svg(views: &[View]) -> Result<String> {
    if let Some(card) = views.first().and_then(super::card_of_a_race::svg) {
        return Ok(card);
    }
    let (view, lead) = views
        .iter()
        .find_map(|view| Some((view, view.all_conclusions().next()?)))
        .context("a card shows a comparison, and these results hold none\n  help: run two arms, or use --format svg")?;
    let mut canvas = Canvas::new(COLUMN);
    let title = view.presentation.title.clone().unwrap_or_else(|| lead.title());
    let size = if pen(46.0, true, "ink").width(&title) <= TEXT_WIDTH { 46.0 } else { 32.0 };
    lines(&mut canvas, 84.0, pen(size, true, "ink"), &title, 2);
    figure(&mut canvas, &lead);
    bars(&mut canvas, view, &lead);
    verdicts(&mut canvas, view, &lead);
    canvas.line("grid", &[(0.0, 532.0), (COLUMN, 532.0)]);
    for (line, y) in small_print(view, &lead).iter().zip([561.0, 587.0]) {
        lines(&mut canvas, y, pen(18.0, false, "soft"), line, 1);
    }
    Ok(frame(canvas, &view.headline(&lead), accent(&lead)))
}

pub(super) fn frame(canvas: Canvas, title: &str, accent: &str) -> String {
    markup::finish(html! {
        svg."bench-chart" xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(HEIGHT)
            viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" {
            title { (title) }
            style { (PreEscaped(STYLE)) }
            rect.paper width=(WIDTH) height=(HEIGHT) {}
            rect class=(accent) width=(WIDTH) height="10" {}
            g transform={ "translate(" (MARGIN) " 0)" } { (canvas.finish()) }
        }
    })
}

fn accent(lead: &Conclusion) -> &'static str {
    match lead.verdict {
        Verdict::Faster => "t1",
        Verdict::Slower | Verdict::Degraded => "t2",
        _ => "t0",
    }
}

/// Text across the card, centred on `y`.
pub(super) fn lines(canvas: &mut Canvas, y: f64, pen: Pen, text: &str, most: usize) {
    let lines = wrap(text, pen, TEXT_WIDTH, most);
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
        canvas.text((0.0, y + (index as f64 - (lines.len() - 1) as f64 / 2.0) * 1.3 * pen.size), pen, line);
    }
}

/// A ratio is set large only where it names a winner, or has an interval to stand with.
fn figure(canvas: &mut Canvas, lead: &Conclusion) {
    let figures = lead.shown_figures().filter(|it| it.low.is_some());
    let Some(figures) = figures else {
        let reason = format!("No claim of speed: {}.", lead.reason().unwrap_or_default());
        return lines(canvas, 270.0, pen(38.0, false, accent(lead)), &reason, 3);
    };
    let ratio = number::ratio(figures.geomean_x);
    let size = 136.0 * (380.0 / pen(136.0, true, "ink").width(&ratio)).min(1.0);
    canvas.text((-4.0, 232.0), pen(size, true, accent(lead)), &ratio);
    let interval = format!("95% interval {}", lead.interval());
    canvas.text((0.0, 324.0), pen(24.0, false, "ink"), &interval);
    let basis = if lead.verdict.names_a_winner() { basis(lead) } else { lead.verdict.label().into() };
    canvas.text((0.0, 357.0), pen(24.0, false, "soft"), &basis);
}

/// What the ratio sums up.
pub fn basis(lead: &Conclusion) -> String {
    match &lead.counted[..] {
        [only] if lead.metric == Metric::Conversation => {
            format!("total of {}", text::count(only.candidate.turns.unwrap_or_default() as usize, "turn"))
        }
        all => format!("geomean of {}", text::count(all.len(), lead.metric.subject())),
    }
}

fn bars(canvas: &mut Canvas, view: &View, lead: &Conclusion) {
    const LEFT: f64 = 470.0;
    let has_interval = lead.shown_figures().is_some_and(|it| it.low.is_some());
    let (true, Some([theirs, ours])) = (has_interval, lead.typical_figures()) else { return };
    let (definition, track) = (lead.metric.definition(), COLUMN - LEFT);
    let arms =
        [(&lead.comparison.candidate, &lead.candidate, ours), (&lead.comparison.baseline, &lead.baseline, theirs)];
    for ((arm, name, value), y) in arms.into_iter().zip([186.0, 274.0]) {
        canvas.fitted((LEFT, y), pen(24.0, true, "ink"), name, track - 190.0);
        canvas.text((COLUMN, y), pen(24.0, false, "ink").anchor(Anchor::End), &number::with_unit(lead.metric, value));
        let class = if *arm == lead.comparison.baseline { colour(view, arm).class() } else { "t1" };
        canvas.rect(class, (LEFT, y + 21.0), (track * value / ours.max(theirs), 32.0));
    }
    let better = if definition.better == Better::Higher { "longer" } else { "shorter" };
    canvas.text((LEFT, 357.0), pen(20.0, false, "soft"), &format!("{}; {better} is better", definition.title));
}

fn verdicts<'a>(canvas: &mut Canvas, view: &View<'a>, lead: &Conclusion<'a>) {
    if let Some(text) = view.text_verdict(lead.comparison) {
        let class = match text.fidelity.verdict {
            _ if text.is_the_same() => "t3",
            FidelityVerdict::Degraded => "t2",
            _ => "soft",
        };
        let pen = pen(24.0, true, class);
        let whole = Some(text.sentence).filter(|sentence| pen.width(sentence) <= TEXT_WIDTH);
        lines(canvas, 428.0, pen, &whole.unwrap_or(format!("{}.", text.label)), 1);
    }
    // A reservation is as much the result as the ratio is, so it is not set in grey, and never cut off.
    let (class, reservations) =
        (if lead.reservations().is_empty() { "soft" } else { "ink" }, as_sentence(lead.reservations()));
    let (size, most) =
        if pen(20.0, false, class).width(&reservations) < 1.8 * TEXT_WIDTH { (20.0, 2) } else { (15.0, 4) };
    lines(canvas, 486.0, pen(size, false, class), &as_sentence(view.caveats(lead)), most);
}

fn small_print(view: &View, lead: &Conclusion) -> [String; 2] {
    let conditions = view.conditions(lead.comparison);
    let workload = format!("{} workload", lead.comparison.workload);
    let rounds = text::count(view.summary.run.rounds as usize, "round");
    let versions = join(distinct([conditions.candidate_version, conditions.baseline_version]), " against ");
    [join([conditions.model, conditions.machine, workload, rounds, conditions.date], " · "), versions]
}
