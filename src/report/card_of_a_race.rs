//! The card of a race: its winner, and then every arm.

use super::card::{COLUMN, TEXT_WIDTH, frame, lines, pen};
use super::charts::plot::{Anchor, Canvas};
use super::ranking;
use super::view::View;
use crate::analysis::stats;
use crate::lists::{distinct, join};
use crate::text::count;
use crate::verdict::race::Race;
use crate::verdict::{as_sentence, number};

const TOP: f64 = 172.0;
const BOTTOM: f64 = 536.0;
/// Where the bars lie, and the right edge of each column of figures.
const BARS: (f64, f64) = (290.0, 490.0);
const FIGURES: [(&str, f64); 4] = [("Wait", 580.0), ("Loss", 666.0), ("Same choice", 780.0), ("Memory", 900.0)];
const REMARKS: f64 = 918.0;
/// A longer wait than this many times the median would squeeze the other bars, so its own is broken off.
const LONGEST_BAR: f64 = 3.0;

/// Nothing unless the run is a race with a winner.
pub fn svg(view: &View) -> Option<String> {
    let race = view.won_race()?;
    let (winner, mut canvas) = (race.winner()?, Canvas::new(COLUMN));
    let title = view.presentation.title.clone().or(view.winner_in_words(&race))?;
    let size = if pen(44.0, true, "t1").width(&title) <= TEXT_WIDTH { 44.0 } else { 32.0 };
    lines(&mut canvas, 54.0, pen(size, true, "t1"), &title, 1);
    let caveats = ranking::caveats(view, &race);
    // What does not fit is cut from the end, so the doubts come first.
    lines(&mut canvas, 112.0, pen(18.0, false, "ink"), &join([as_sentence(caveats), view.margin(&race)], " "), 2);
    rows(&mut canvas, view, &race);

    canvas.line("grid", &[(0.0, BOTTOM + 8.0), (COLUMN, BOTTOM + 8.0)]);
    let arms = &view.summary.arms;
    let cases = view.summary.cells.iter().filter(|cell| cell.workload == race.workload && cell.arm == winner.arm.name);
    let work = format!(
        "{} of {}, {}",
        count(cases.count(), "case"),
        race.workload,
        count(view.summary.run.rounds as usize, "round")
    );
    let small_print = [
        join([view.model(&winner.arm.name), view.machine(arms), work, view.date()], " · "),
        join(distinct(arms.iter().map(|arm| view.version(&arm.name))), " · "),
        join([format!("Wait is for {}.", race.awaited), race.basis_of_loss().unwrap_or_default()], " "),
    ];
    for (line, y) in small_print.iter().zip([564.0, 586.0, 608.0]) {
        lines(&mut canvas, y, pen(15.0, false, "soft"), line, 1);
    }
    Some(frame(canvas, &ranking::pick(view, &race, race.picks[0].place), "t1"))
}

fn rows(canvas: &mut Canvas, view: &View, race: &Race) {
    let pitch = ((BOTTOM - TOP) / race.entrants.len() as f64).min(56.0);
    let size = (0.68 * pitch).min(20.0);
    let waits: Vec<f64> = race.entrants.iter().filter_map(|it| it.wait_s).collect();
    let longest =
        stats::max(&waits).zip(stats::median(&waits)).map_or(1.0, |(most, median)| most.min(LONGEST_BAR * median));
    let has_losses = race.basis_of_loss().is_some();
    let shown = |heading: &str| has_losses || ["Wait", "Memory"].contains(&heading);
    for (heading, right) in FIGURES.into_iter().filter(|(heading, _)| shown(heading)) {
        canvas.text((right, TOP - 14.0), pen(15.0, false, "soft").anchor(Anchor::End), heading);
    }
    for (place, entrant) in race.entrants.iter().enumerate() {
        let (y, titles) = (TOP + pitch * (place as f64 + 0.5), race.titles(place));
        let ink = pen(size, !titles.is_empty(), if entrant.fault.is_some() { "soft" } else { "ink" });
        let class = match (place == race.picks[0].place, titles.is_empty()) {
            (true, _) => "t1",
            (_, false) => "t3",
            _ => "t0",
        };
        canvas.fitted((0.0, y), ink, &view.name(&entrant.arm.name), BARS.0 - 16.0);
        if let Some(wait_s) = entrant.wait_s {
            let (width, height) = ((BARS.1 - BARS.0) * (wait_s / longest).min(1.0), 0.56 * pitch.min(40.0));
            canvas.rect(class, (BARS.0, y - height / 2.0), (width, height));
            if wait_s > longest {
                canvas.rect("paper", (BARS.1 - 26.0, y - pitch / 2.0), (7.0, pitch));
            }
        }
        let figures =
            [number::seconds(entrant.wait_s), entrant.loss(), entrant.agreement(), number::memory(entrant.memory_mib)];
        for (figure, (_, right)) in figures.iter().zip(FIGURES).filter(|(_, (heading, _))| shown(heading)) {
            canvas.text((right, y), ink.anchor(Anchor::End), figure);
        }
        let (remark, class) = entrant.fault.map_or((titles.as_str(), class), |fault| (fault.name(), "t2"));
        let mut remark_pen = pen(size.min(17.0), true, class);
        remark_pen.size *= ((COLUMN + 40.0 - REMARKS) / remark_pen.width(remark)).min(1.0);
        if !remark.is_empty() {
            canvas.text((REMARKS, y), remark_pen, remark);
        }
    }
}
