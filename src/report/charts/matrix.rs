//! Every arm on every task and context, as heat maps.

use super::Chart;
use super::measure::{DECODE, Measure, PREFILL, TTFT};
use super::notes::Notes;
use super::plot::Plot;
use super::plot::heat::{self, Column, Heat, Row};
use crate::analysis::stats;
use crate::lists::{distinct, group_by, join};
use crate::model::Cell;
use crate::report::view::View;
use crate::verdict::{load_name, number};

const ARMS: usize = 48;
const CASES: usize = 27;

pub fn charts(view: &View, cells: &[&Cell]) -> Vec<Chart> {
    [DECODE, PREFILL, TTFT]
        .iter()
        .filter(|measure| measure.applies(cells))
        .map(|measure| chart(view, cells, measure))
        .collect()
}

fn chart(view: &View, cells: &[&Cell], measure: &Measure) -> Chart {
    let mut notes = Notes::default();
    let mut cases: Vec<Vec<&Cell>> =
        group_by(cells.iter().copied(), |cell| &cell.case).into_iter().map(|group| group.1).collect();
    cases.sort_by_key(|case| (case[0].context, case[0].concurrency));
    notes.cut(&mut cases, CASES, "cases");
    let speed = |cell: &Cell| {
        stats::positive(measure.figure.of(cell)?).map(|value| if measure.is_time { 1.0 / value } else { value })
    };
    let best = |case: &Vec<&Cell>| stats::max(&case.iter().filter_map(|cell| speed(cell)).collect::<Vec<_>>());
    let bests: Vec<Option<f64>> = cases.iter().map(best).collect();

    let line = |arm| {
        let own: Vec<Option<&Cell>> =
            cases.iter().map(|case| view.cell(&case[0].workload, &case[0].case, arm)).collect();
        let shares: Vec<Option<f64>> =
            own.iter().zip(&bests).map(|(cell, &best)| stats::quotient(cell.and_then(speed), best)).collect();
        let rank = stats::geomean(&shares.iter().flatten().copied().collect::<Vec<_>>()).unwrap_or_default();
        (rank, arm, own, shares)
    };
    let mut lines: Vec<_> = distinct(cells.iter().map(|cell| cell.arm.as_str())).into_iter().map(line).collect();
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    notes.cut(&mut lines, ARMS, "arms");

    let mut rows = Vec::new();
    for (_, arm, own, shares) in lines {
        let label =
            notes.label_cells(view, view.full_name(arm), &own.iter().flatten().copied().collect::<Vec<_>>(), false);
        let texts = own.iter().map(|cell| {
            cell.and_then(|cell| measure.figure.of(cell)).map_or_else(|| number::MISSING.to_owned(), compact)
        });
        rows.push(Row { label, cells: texts.zip(shares).map(|(text, share)| heat::Cell { text, share }).collect() });
    }
    let column = |case: &Vec<&Cell>| {
        let padding = case[0]
            .context
            .filter(|&tokens| tokens > 0)
            .map_or("Short".to_owned(), |tokens| format!("+{} context", number::context(tokens)));
        Column { group: join([padding].into_iter().chain(load_name(case[0])), " · "), name: case[0].task.clone() }
    };
    notes.say("Arms are ordered by the geomean of their shares. The best of each column is bold.");
    let plot = Plot::Heat(Heat { columns: cases.iter().map(column).collect(), rows });
    let words = [format!("{} of every arm, in {}", measure.title, measure.unit), measure.reading.to_owned()];
    Chart::new(&format!("matrix-{}", measure.key), words, plot, notes, measure.table(view, cells))
}

/// Five characters at most, which a cell holds on a phone.
fn compact(value: f64) -> String {
    match value {
        ..0.9995 => number::fixed(value, 3),
        ..9_999.5 => number::rate(value),
        _ => format!("{}k", number::fixed(value / 1e3, usize::from(value < 99_950.0))),
    }
}
