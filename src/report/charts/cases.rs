//! Each arm's own figures, case by case.

use super::measure::{ACCEPTANCE, DECODE, Measure, TTFT};
use super::notes::Notes;
use super::plot::dots::{Dots, Key, Mark, Row};
use super::plot::{Colour, Plot, Shape};
use super::{Chart, colour};
use crate::lists::{distinct, group_by};
use crate::model::Cell;
use crate::report::view::View;
use crate::verdict::case_title;

const ROWS: usize = 40;

pub fn charts(view: &View, cells: &[&Cell]) -> Vec<Chart> {
    // Several models in one chart would compare the models. The ratio charts have their figures.
    if view.is_imported && view.has_several_models {
        return Vec::new();
    }
    [DECODE, TTFT, ACCEPTANCE].iter().filter_map(|measure| chart(view, cells, measure)).collect()
}

pub fn acceptance(view: &View, cells: &[&Cell]) -> Option<Chart> {
    chart(view, cells, &ACCEPTANCE)
}

fn chart(view: &View, cells: &[&Cell], measure: &Measure) -> Option<Chart> {
    if !measure.applies(cells) {
        return None;
    }
    let mut notes = Notes::default();
    let by_arm = group_by(cells.iter().copied(), |cell| cell.arm.as_str());
    let mut arms: Vec<&str> = by_arm.iter().filter(|(_, cells)| measure.applies(cells)).map(|(arm, _)| *arm).collect();
    notes.cut(&mut arms, Colour::COUNT, "arms");
    let mut cases = distinct(cells.iter().map(|cell| cell.case.as_str()));
    notes.cut(&mut cases, ROWS, "cases");

    let workload = &cells[0].workload;
    let row = |case: &str| {
        let cells: Vec<Option<&Cell>> = arms.iter().map(|arm| view.cell(workload, case, arm)).collect();
        let values = cells.iter().map(|cell| cell.and_then(|cell| measure.figure.of(cell)));
        let marks = values.map(|value| Mark { value, text: (measure.figure.show)(value), ..Mark::default() }).collect();
        let cells: Vec<&Cell> = cells.into_iter().flatten().collect();
        Some(Row {
            label: notes.label_cells(view, case_title(cells.first()?), &cells, measure.is_acceptance()),
            marks,
            ..Default::default()
        })
    };
    let rows = cases.into_iter().filter_map(row).collect();
    let key = |(index, arm): (usize, &&str)| Key {
        name: view.full_name(arm),
        colour: colour(view, arm),
        shape: Shape::nth(index, arms.len()),
    };
    let plot = Plot::Dots(Dots { axis: measure.axis(), keys: arms.iter().enumerate().map(key).collect(), rows });
    let words = [format!("{} by case", measure.title), format!("The {workload} workload. {}", measure.reading)];
    Some(Chart::new(measure.key, words, plot, notes, measure.table(view, cells)))
}
