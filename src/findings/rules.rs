//! Which metric leads, and when a winner may be named.

use super::number::round_down;
use super::{Results, Verdict};
use crate::analysis::{Pair, paired_ratio};
use crate::model::{Cell, Comparison, Kind, Metric, Ratios};

/// An interval that includes 1× and spans more than this factor shows only that the rounds were too few.
const WIDEST_USEFUL_INTERVAL: f64 = 4.0;
/// Arrivals saturate a server when its replies take this share of the time in which they all arrive.
const SATURATED: f64 = 0.25;

/// How a workload's figures are best shown. It follows from the workload's kind, and from how the plan varied it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Tasks,
    Sweep,
    Load,
    Agent,
    Vision,
}

impl Results<'_> {
    pub fn layout(&self, workload: &str) -> Layout {
        let cells = || self.summary.cells.iter().filter(|cell| cell.workload == workload);
        let under_load = cells().filter(|cell| cell.concurrency > 1 || cell.rate.is_some()).count();
        match self.kind(workload) {
            _ if 2 * under_load >= cells().count() => Layout::Load,
            Kind::Load => Layout::Load,
            Kind::Agent => Layout::Agent,
            _ if cells().any(|cell| cell.context.is_some()) => Layout::Sweep,
            Kind::Vision => Layout::Vision,
            _ => Layout::Tasks,
        }
    }

    /// The metrics that have a ratio, the lead first. With none, it is the one that would have led.
    pub fn metrics(&self, comparison: &Comparison) -> Vec<Metric> {
        let wanted = self.wanted_metrics(comparison);
        let has_ratio = |metric: &Metric| comparison.rows.iter().any(|row| row.ratio(*metric).is_some());
        let measured: Vec<Metric> = wanted.into_iter().filter(has_ratio).collect();
        if measured.is_empty() { vec![wanted[0]] } else { measured }
    }

    fn wanted_metrics(&self, comparison: &Comparison) -> [Metric; 3] {
        let results = self;
        let sides = || comparison.rows.iter().flat_map(|row| results.sides(comparison, row)).flatten();
        match results.layout(&comparison.workload) {
            // Below saturation, the total rate only repeats the arrival rate.
            Layout::Load if 2 * sides().filter(|cell| keeps_up(cell)).count() > sides().count() => {
                [Metric::E2e, Metric::Ttft, Metric::Decode]
            }
            // An engine that queues requests and serves them one by one would win on the rate of a single stream.
            Layout::Load => [Metric::Total, Metric::E2e, Metric::Ttft],
            // A conversation is there to test the cache.
            Layout::Agent => [Metric::Ttft, Metric::E2e, Metric::Decode],
            Layout::Tasks | Layout::Sweep | Layout::Vision => [Metric::Decode, Metric::E2e, Metric::Ttft],
        }
    }

    pub(super) fn verdict(&self, comparison: &Comparison, metric: Metric, pairs: &[Pair], ratios: Ratios) -> Verdict {
        let results = self;
        // The gate's estimator. One wild round moves it, and not the medians that the interval is centred on.
        let mean = paired_ratio(pairs, metric);
        match verdict_by_interval(results, ratios) {
            Verdict::Slower if mean < Some(1.0) => Verdict::Slower,
            _ if results.text_verdict(comparison).is_some_and(|text| text.forbids_a_win) => Verdict::Degraded,
            Verdict::Faster if mean > Some(1.0) => Verdict::Faster,
            Verdict::Faster | Verdict::Slower => Verdict::RoundsDisagree,
            Verdict::IncludesOne if useful_interval(ratios.low, ratios.high).is_none() => Verdict::TooFewRounds,
            withheld => withheld,
        }
    }
}

/// The interval, if it is worth showing.
pub fn useful_interval(low: Option<f64>, high: Option<f64>) -> Option<[f64; 2]> {
    let (low, high) = low.zip(high)?;
    let says_nothing = (low..=high).contains(&1.0) && high > WIDEST_USEFUL_INTERVAL * low;
    (!says_nothing).then_some([low, high])
}

/// Whether requests arrived at a set rate, and the arm finished them about as fast as they came.
fn keeps_up(cell: &Cell) -> bool {
    let (Some(rate), Some(e2e_s), Some(round)) = (cell.rate, cell.figures.e2e_s, cell.rounds.first()) else {
        return false;
    };
    e2e_s < SATURATED * f64::from(round.requests) / rate
}

pub fn verdict_by_interval(results: &Results, ratios: Ratios) -> Verdict {
    match ratios.low.zip(ratios.high) {
        _ if ratios.n == 0 => Verdict::NoRatio,
        _ if results.is_imported => Verdict::Imported,
        None => Verdict::NoInterval,
        // A gain must survive its own rounding; a loss gets no such mercy.
        Some((low, _)) if round_down(low) > 1.0 => Verdict::Faster,
        Some((_, high)) if high < 1.0 => Verdict::Slower,
        Some(_) => Verdict::IncludesOne,
    }
}
