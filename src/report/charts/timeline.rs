//! The tokens of one reply as they arrived, for both arms.

use std::collections::BTreeMap;

use anyhow::Result;

use super::notes::Notes;
use super::plot::lines::{Lines, Panel, Point, Series};
use super::plot::{Axis, Plot, Shape, Spacing};
use super::{Chart, colour};
use crate::analysis::token_timeline;
use crate::document::Sheet;
use crate::model::{Comparison, Flag, Metric, Row};
use crate::report::subject::Origin;
use crate::report::view::View;
use crate::verdict::number;

/// About one for every two pixels.
const POINTS: usize = 300;

/// Seconds since the send, and tokens so far.
type Arrivals = Vec<(f64, f64)>;

pub fn chart(view: &View) -> Result<Option<Chart>> {
    let Origin::Run(run) = view.origin else { return Ok(None) };
    let Some((comparison, row)) = view.comparisons().into_iter().find_map(|one| Some((one, typical_row(view, one)?)))
    else {
        return Ok(None);
    };
    let arms = [&comparison.baseline, &comparison.candidate];
    let mut rounds: BTreeMap<u32, [Arrivals; 2]> = BTreeMap::new();
    run.each_record(|record| {
        let wanted = record.case == row.case && record.workload == comparison.workload && record.index == 0;
        if let Some(side) =
            arms.iter().position(|&arm| *arm == record.arm).filter(|_| wanted && record.reply.is_complete())
        {
            rounds.entry(record.round).or_default()[side] = thinned(token_timeline(&record), POINTS);
        }
    })?;
    let Some((round, sides)) = rounds.into_iter().find(|(_, sides)| sides.iter().all(|side| !side.is_empty())) else {
        return Ok(None);
    };

    let mut notes = Notes::default();
    let (mut series, mut lines) = (Vec::new(), Vec::new());
    for (arm, arrivals) in arms.into_iter().zip(sides) {
        let cell = Vec::from_iter(view.cell(&comparison.workload, &row.case, arm));
        let label = notes.label_cells(view, view.name(arm), &cell, false);
        let corners = [(0.0, 0.0), (arrivals[0].0, 0.0)].into_iter().chain(arrivals.iter().copied());
        series.push(Series {
            label,
            colour: colour(view, arm),
            shape: Shape::default(),
            points: corners.map(|(x, y)| Point { x, y, tag: None }).collect(),
        });
        let line = |(at, tokens): (f64, f64)| vec![view.name(arm), number::seconds(at), number::fixed(tokens, 0)];
        lines.extend(thinned(arrivals, 11).into_iter().map(line));
    }
    if row.flags.contains(&Flag::UnequalWork) {
        notes.say(Flag::UnequalWork.explain());
    }
    notes.say("The flat start is the wait for the first token; the slope is the decode rate.");
    let (x, y) =
        (Axis::new("Seconds since the request", Spacing::Linear), Axis::new("Tokens received", Spacing::Linear));
    let plot = Plot::Lines(Lines { x, y, panels: vec![Panel { title: String::new(), series }], dense: true });
    let subtitle =
        format!("{}, in round {round}: the case with the middle decode ratio.", view.row_title(comparison, &row.case));
    let table = Sheet::of_rows(&["Arm", "Time", "Tokens so far"], lines);
    Ok(Some(Chart::new("timeline", ["Tokens arriving over time".to_owned(), subtitle], plot, notes, table)))
}

/// The counted row of median ratio, or the lower of the middle two: the best one would flatter.
fn typical_row<'a>(view: &View<'a>, comparison: &'a Comparison) -> Option<&'a Row> {
    let counted = view
        .conclusion(comparison, Metric::Decode)
        .counted
        .into_iter()
        .map(|pair| pair.row)
        .filter(|row| row.concurrency == 1);
    let mut rows: Vec<(f64, &Row)> = counted.filter_map(|row| Some((row.ratios[Metric::Decode]?, row))).collect();
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows.get(rows.len().checked_sub(1)? / 2).map(|&(_, row)| row)
}

/// An even sample with both ends.
fn thinned(arrivals: Arrivals, limit: usize) -> Arrivals {
    if arrivals.len() <= limit {
        return arrivals;
    }
    (0..limit).map(|index| arrivals[index * (arrivals.len() - 1) / (limit - 1)]).collect()
}
