//! Figures for the services that chart them over time. A missing figure is left out.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::analysis::stats;
use crate::model::{Better, Cell, Metric, Summary};
use crate::verdict::gate::Judgement;

/// A cell's figure, between its lowest and highest round.
#[derive(Debug, Serialize)]
pub struct Measure {
    value: f64,
    lower_value: f64,
    upper_value: f64,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    name: String,
    unit: &'static str,
    value: f64,
    range: String,
    /// Shown beside the point.
    #[serde(skip_serializing_if = "String::is_empty")]
    extra: String,
}

pub fn bencher(judgement: &Judgement, summary: &Summary) -> BTreeMap<String, BTreeMap<&'static str, Measure>> {
    let mut benchmarks: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (cell, metric, measure) in measures(judgement, summary) {
        benchmarks.entry(name(cell)).or_default().insert(metric.definition().field, measure);
    }
    benchmarks
}

/// The action takes one direction for a whole file.
pub fn github(judgement: &Judgement, summary: &Summary, better: Better) -> Vec<Entry> {
    let entry = |(cell, metric, measure): (&Cell, Metric, Measure)| Entry {
        name: format!("{} {}", name(cell), metric.definition().key),
        unit: metric.definition().unit.name(),
        value: measure.value,
        range: format!("± {:.4}", (measure.upper_value - measure.lower_value) / 2.0),
        extra: cell.flags.iter().map(|flag| flag.name()).collect::<Vec<_>>().join(", "),
    };
    measures(judgement, summary).filter(|(_, metric, _)| metric.definition().better == better).map(entry).collect()
}

fn name(cell: &Cell) -> String {
    format!("{}/{}/{}", cell.workload, cell.case, cell.arm)
}

/// Every tested metric of every cell. A chart compares its points, so what is kept out of ratios is kept out of it.
fn measures<'a>(judgement: &Judgement, summary: &'a Summary) -> impl Iterator<Item = (&'a Cell, Metric, Measure)> {
    let tested = judgement.tests.iter().map(|test| test.metric);
    let metrics: BTreeSet<Metric> = tested.chain([Metric::Decode, Metric::Ttft]).collect();
    summary.cells.iter().flat_map(move |cell| {
        metrics.clone().into_iter().filter_map(move |metric| {
            let value = metric.of(&cell.figures)?;
            let rounds: Vec<f64> = cell
                .paired(metric)
                .filter_map(|(number, _)| metric.of(&cell.rounds.iter().find(|round| round.round == number)?.figures))
                .collect();
            Some((
                cell,
                metric,
                Measure { value, lower_value: stats::min(&rounds)?, upper_value: stats::max(&rounds)? },
            ))
        })
    })
}
