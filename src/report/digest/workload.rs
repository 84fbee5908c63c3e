//! One workload's cells, arranged for tables.

use std::collections::HashMap;

use crate::formats::Extras;
use crate::lists::distinct;
use crate::model::{Cell, Comparison, Metric, Row};
use crate::report::view::View;
use crate::verdict::Layout;

pub struct Workload<'a> {
    pub view: &'a View<'a>,
    pub name: &'a str,
    pub layout: Layout,
    /// The ratio that the tables show.
    pub metric: Metric,
    pub arms: Vec<&'a str>,
    /// For each case, a line for each arm.
    pub cases: Vec<Vec<Line<'a>>>,
    pub comparisons: Vec<&'a Comparison>,
}

/// A cell, with its comparison to the baseline if it is a candidate's.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub cell: &'a Cell,
    pub compared: Option<(&'a Comparison, &'a Row)>,
}

impl<'a> Line<'a> {
    pub fn row(self) -> Option<&'a Row> {
        self.compared.map(|(_, row)| row)
    }
}

impl<'a> Workload<'a> {
    pub fn of(view: &'a View<'a>, name: &'a str, layout: Layout, metric: Metric) -> Self {
        let cells: Vec<&Cell> = view.summary.cells.iter().filter(|cell| cell.workload == name).collect();
        let comparisons: Vec<&Comparison> = view.summary.comparisons.iter().filter(|it| it.workload == name).collect();
        let rows =
            comparisons.iter().flat_map(|&it| it.rows.iter().map(move |row| ((&row.case, &it.candidate), (it, row))));
        let rows: HashMap<_, _> = rows.collect();
        let line = |&cell: &&'a Cell| Line { cell, compared: rows.get(&(&cell.case, &cell.arm)).copied() };
        let arms = distinct(cells.iter().map(|cell| cell.arm.as_str()));
        let cases = cells.chunk_by(|a, b| a.case == b.case).map(|case| case.iter().map(line).collect()).collect();
        Self { view, name, layout, metric, arms, cases, comparisons }
    }

    pub fn cells_of(&self, arm: &str) -> impl Iterator<Item = &'a Cell> + Clone {
        self.cases.iter().flatten().map(|line| line.cell).filter(move |cell| cell.arm == arm)
    }

    pub fn extras(&self, arm: &str) -> Extras {
        Extras::of(&self.cells_of(arm).collect::<Vec<_>>())
    }
}
