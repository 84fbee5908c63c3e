//! What the terminal and Markdown reports say: the figures that a person wants at a glance, and every doubt about them.

mod cases;
mod imported;
mod notes;
mod verdict;

use super::document::{Block, Document, Field, Table, Tone};
use super::{Input, machine, number};
use crate::analysis::stats;
use crate::lists::{distinct, join};
use crate::model::{ArmSummary, Cell, Comparison, Metric, Row, Summary};
use crate::text::{count, shorten};
use notes::Marks;

/// Names are cut here, so that one long name cannot push the figures off the screen.
const NAME_WIDTH: usize = 32;

pub(super) fn of(inputs: &[Input]) -> Document {
    let blocks = inputs.iter().flat_map(|input| match input {
        Input::Run { summary, .. } => of_run(summary).blocks,
        Input::Imported { name, file, .. } => imported::digest(name, file).blocks,
    });
    Document { blocks: blocks.collect() }
}

pub(super) fn of_run(summary: &Summary) -> Document {
    let mut document = Document::default();
    let run = &summary.run;
    let day = run.started.split('T').next().unwrap_or_default();
    let machine = machine::of_arms(&run.host, &summary.arms, str::to_owned);
    let facts = [run.name.clone(), Some(count(run.rounds as usize, "round")), machine];
    document.push(Block::Title(join(facts.iter().flatten().map(String::as_str).chain([day]), " · ")));
    document.table(arms(summary));

    let marks = Marks::of(summary);
    for name in distinct(summary.cells.iter().map(|cell| &cell.workload)) {
        let workload = Workload::of(summary, name);
        document.push(Block::Heading(format!("{name}: {}", count(workload.cases.len(), "case"))));
        cases::add(&mut document, &workload, &marks);
        verdict::add(&mut document, &workload);
    }
    notes::add(&mut document, summary, &marks);
    document
}

fn arms(summary: &Summary) -> Table<'_, ArmSummary> {
    let peak = |arm: &ArmSummary| {
        let cells = summary.cells.iter().filter(|cell| cell.arm == arm.name);
        stats::max(&cells.filter_map(|cell| cell.figures.peak_memory_mib).collect::<Vec<_>>())
    };
    let model = |arm: &ArmSummary| match &arm.weights {
        Some(weights) if !arm.label.contains(weights) => format!("{} {}", name(&arm.label), name(weights)),
        _ => name(&arm.label),
    };
    let engine = |arm: &ArmSummary| {
        name(&join([&arm.engine_and_version()].into_iter().chain(&arm.identity.server.backend), " "))
    };
    Table::of(&summary.arms)
        .text("Arm", |arm| name(&arm.name))
        .text("Engine", engine)
        .text("Model", model)
        .text("Drafting", |arm| name(arm.drafting.as_deref().unwrap_or_default()))
        .figure("Load", |arm| number::seconds(arm.load_s))
        .figure("Peak memory", |arm| number::memory(peak(arm)))
}

/// One workload's cells, arranged for tables.
struct Workload<'a> {
    summary: &'a Summary,
    kind: Kind,
    arms: Vec<&'a str>,
    /// For each case, a line for each arm.
    cases: Vec<Vec<Line<'a>>>,
    comparisons: Vec<&'a Comparison>,
}

/// A cell, with its comparison to the baseline if it is a candidate's.
#[derive(Clone, Copy)]
struct Line<'a> {
    cell: &'a Cell,
    row: Option<&'a Row>,
}

/// Decides which figures matter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Tasks,
    Sweep,
    Load,
    Agent,
    Vision,
}

impl<'a> Workload<'a> {
    fn of(summary: &'a Summary, name: &str) -> Self {
        let cells: Vec<&Cell> = summary.cells.iter().filter(|cell| cell.workload == name).collect();
        let comparisons: Vec<&Comparison> = summary.comparisons.iter().filter(|it| it.workload == name).collect();
        let rows = comparisons.iter().flat_map(|it| it.rows.iter().map(|row| ((&row.case, &it.candidate), row)));
        let rows: std::collections::HashMap<_, _> = rows.collect();
        let line = |&cell: &&'a Cell| Line { cell, row: rows.get(&(&cell.case, &cell.arm)).copied() };
        let kind = match name {
            "agent" if cells.iter().any(|cell| cell.task == "turn_01") => Kind::Agent,
            _ if cells.iter().any(|cell| cell.concurrency > 1 || cell.rate.is_some()) => Kind::Load,
            _ if cells.iter().any(|cell| cell.context.is_some()) => Kind::Sweep,
            "vision" => Kind::Vision,
            _ => Kind::Tasks,
        };
        Self {
            summary,
            kind,
            arms: distinct(cells.iter().map(|cell| cell.arm.as_str())),
            cases: cells.chunk_by(|a, b| a.case == b.case).map(|case| case.iter().map(line).collect()).collect(),
            comparisons,
        }
    }

    /// The ratio that the workload is about, or end-to-end time where no case has that.
    fn metric(&self) -> Metric {
        let wanted = match self.kind {
            Kind::Load => Metric::Total,
            Kind::Agent => Metric::Ttft,
            Kind::Tasks | Kind::Sweep | Kind::Vision => Metric::Decode,
        };
        let has = |metric: &Metric| self.comparisons.iter().any(|comparison| comparison.ratios(*metric).n > 0);
        [wanted, Metric::E2e].into_iter().find(has).unwrap_or(wanted)
    }

    fn cells_of(&self, arm: &str) -> impl Iterator<Item = &'a Cell> {
        self.cases.iter().flatten().map(|line| line.cell).filter(move |cell| cell.arm == arm)
    }

    /// `ours 14/16`: the arm's right answers, of those that have a check.
    fn correct(&self, arm: &str) -> Option<String> {
        let checks: Vec<bool> = self.cells_of(arm).filter_map(|cell| cell.correct).collect();
        let right = share(checks.iter().filter(|&&correct| correct).count(), checks.len());
        let cut = match self.cells_of(arm).filter(|cell| cell.was_cut_short()).count() {
            0 => String::new(),
            cut => format!(" ({cut} cut at the token cap)"),
        };
        (!checks.is_empty()).then(|| format!("{} {right}{cut}", name(arm)))
    }
}

fn name(text: &str) -> String {
    shorten(text, NAME_WIDTH)
}

fn share(part: usize, whole: usize) -> String {
    if whole == 0 { number::MISSING.to_owned() } else { format!("{part}/{whole}") }
}

/// Good or bad only when the whole interval lies on one side of 1.
fn tone(low: Option<f64>, high: Option<f64>) -> Tone {
    match low.zip(high) {
        Some((low, _)) if low > 1.0 => Tone::Good,
        Some((_, high)) if high < 1.0 => Tone::Bad,
        _ => Tone::Plain,
    }
}

/// A column for each key, for tables whose columns are data.
fn spread<'a, T, K, F: Into<Field>>(
    table: Table<'a, T>,
    keys: &[K],
    title: impl Fn(&K) -> String,
    field: impl Fn(&'a T, &K) -> F,
) -> Table<'a, T> {
    keys.iter().fold(table, |table, key| table.figure(&title(key), |item| field(item, key)))
}
