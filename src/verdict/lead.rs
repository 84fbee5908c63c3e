//! Which metrics a workload is judged on, and which of them leads.

use super::Results;
use crate::model::Metric::{self, Conversation, Decode, E2e, E2eP95, Memory, TokenGap, Total, Ttft};
use crate::model::{Cell, Comparison, Kind};

/// Arrivals saturate a server when its replies take this share of the time in which they all arrive.
const SATURATED: f64 = 0.25;

const ONE_AT_A_TIME: [Metric; 3] = [Decode, E2e, Ttft];

/// How a workload's figures are best shown. It follows from the workload's kind, and from how the plan varied it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Tasks,
    Sweep,
    Load,
    Agent,
    Conversation,
    Vision,
}

impl Results<'_> {
    pub fn layout(&self, workload: &str) -> Layout {
        let cells = || self.summary.cells.iter().filter(|cell| cell.workload == workload);
        let under_load = cells().filter(|cell| is_under_load(cell)).count();
        match self.kind(workload) {
            _ if 2 * under_load >= cells().count() => Layout::Load,
            Kind::Load => Layout::Load,
            Kind::Agent => Layout::Agent,
            Kind::Conversation => Layout::Conversation,
            _ if cells().any(|cell| cell.context.is_some()) => Layout::Sweep,
            Kind::Vision => Layout::Vision,
            _ => Layout::Tasks,
        }
    }

    /// The metrics that get a claim and have a ratio, the lead first. With none, it is the one that would have led.
    pub fn metrics(&self, comparison: &Comparison) -> Vec<Metric> {
        let wanted = self.claimed(comparison);
        // The mean over a conversation's turns hides the few that cost most of the wait, so it never takes the lead.
        let is_shown = |&metric: &Metric| metric == Conversation || comparison.ratios[metric].n > 0;
        let measured: Vec<Metric> = wanted.into_iter().filter(is_shown).collect();
        if measured.is_empty() { vec![wanted[0]] } else { measured }
    }

    /// What the gate tests unless it is told otherwise, the lead first. Under load, the slow requests stand for the
    /// end-to-end time: an engine that queues has the better median, and the worse wait.
    pub fn gated(&self, comparison: &Comparison) -> Vec<Metric> {
        let claimed = self.claimed(comparison);
        match self.layout(&comparison.workload) {
            Layout::Load => vec![claimed[0], Ttft, E2eP95],
            // The total holds both phases, and a tool call that comes in one piece has a figure of neither.
            Layout::Conversation => vec![Conversation],
            _ => claimed.into(),
        }
    }

    /// The metrics that get no claim of their own, and whose losses a reader must still hear of.
    pub(super) fn watched(&self, comparison: &Comparison) -> Vec<Metric> {
        let mut watched = Vec::new();
        // With one request at a time, these two only repeat the end-to-end time.
        if self.cells_in(comparison).any(is_under_load) {
            watched.extend([Total, E2eP95]);
        }
        watched.extend([Decode, TokenGap, Memory]);
        let claimed = self.claimed(comparison);
        watched.retain(|metric| !claimed.contains(metric));
        watched
    }

    pub(super) fn claimed(&self, comparison: &Comparison) -> [Metric; 3] {
        let cells = || self.cells_in(comparison);
        match self.layout(&comparison.workload) {
            // Below saturation, the total rate only repeats the arrival rate.
            Layout::Load if 2 * cells().filter(|cell| keeps_up(cell)).count() > cells().count() => [E2e, Ttft, Decode],
            // An engine that queues requests and serves them one by one would win on the rate of a single stream.
            Layout::Load => [Total, E2e, Ttft],
            // A conversation is there to test the cache.
            Layout::Agent => [Ttft, E2e, Decode],
            Layout::Conversation => [Conversation, Ttft, Decode],
            Layout::Tasks | Layout::Sweep | Layout::Vision => ONE_AT_A_TIME,
        }
    }

    fn cells_in(&self, comparison: &Comparison) -> impl Iterator<Item = &Cell> {
        comparison.rows.iter().flat_map(|row| self.sides(comparison, row)).flatten()
    }
}

fn is_under_load(cell: &Cell) -> bool {
    cell.concurrency > 1 || cell.rate.is_some()
}

/// Whether requests arrived at a set rate, and the arm finished them about as fast as they came.
fn keeps_up(cell: &Cell) -> bool {
    let (Some(rate), Some(e2e_s), Some(round)) = (cell.rate, cell.figures.e2e_s, cell.rounds.first()) else {
        return false;
    };
    e2e_s < SATURATED * f64::from(round.requests) / rate
}
