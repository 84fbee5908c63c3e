//! Combines rounds into cells, so that the quotient of two cells is the geomean of their paired rounds' ratios.

use std::borrow::Cow;

use super::stats;
use crate::model::{ArmIdentity, Cell, Figures, Flag, Metric, Phase, RoundFigures};

/// An acceptance of nothing has no logarithm, and must still count as a fall.
const LEAST_ACCEPTANCE: f64 = 0.01;

impl Metric {
    /// The figure, unless one of its flags keeps it out of ratios.
    pub fn comparable(self, figures: &Figures, flags: &[Flag]) -> Option<f64> {
        let forbids = |flag: &Flag| match flag {
            Flag::TruncatedPrompt => true,
            Flag::Buffered | Flag::Cached | Flag::MaybeCached | Flag::HeldOutput => {
                self.definition().phase == Phase::FirstToken
            }
            _ => false,
        };
        if flags.iter().any(forbids) {
            return None;
        }
        if self == Self::Acceptance {
            return figures.drafted_tokens.map(|_| figures.acceptance_rate.unwrap_or(0.0).max(LEAST_ACCEPTANCE));
        }
        self.of(figures).and_then(stats::positive)
    }

    /// Above 1 when the candidate is better.
    pub fn ratio(self, baseline: Option<f64>, candidate: Option<f64>) -> Option<f64> {
        if self.sign() > 0.0 { stats::quotient(candidate, baseline) } else { stats::quotient(baseline, candidate) }
    }
}

impl Cell {
    /// The rounds that ratios of `metric` rest on, each with its figure.
    pub fn paired(&self, metric: Metric) -> impl Iterator<Item = (u32, f64)> {
        let rounds = self.rounds.iter().filter(move |round| !round.unpaired.contains(&metric));
        rounds.filter_map(move |round| Some((round.round, metric.comparable(&round.figures, &round.flags)?)))
    }

    /// Their geometric mean.
    pub fn level(&self, metric: Metric) -> Option<f64> {
        stats::geomean(&self.paired(metric).map(|(_, figure)| figure).collect::<Vec<_>>())
    }
}

/// Marks the rounds that not all of one case's cells share. An arm that has a figure in no more than half the rounds
/// gets no ratio of it, and takes no round from the others.
pub(super) fn pair(cells: &mut [&mut Cell]) {
    Metric::ALL.into_iter().for_each(|metric| pair_on(cells, metric));
}

pub(super) fn pair_on(cells: &mut [&mut Cell], metric: Metric) {
    let rounds = cells.iter().map(|cell| cell.rounds.len()).max().unwrap_or(0);
    let own: Vec<Vec<u32>> = cells.iter().map(|cell| cell.paired(metric).map(|(round, _)| round).collect()).collect();
    let takes_part = |own: &&Vec<u32>| 2 * own.len() > rounds;
    let is_shared = |round: u32| own.iter().filter(takes_part).all(|own| own.binary_search(&round).is_ok());
    for (cell, own) in cells.iter_mut().zip(&own) {
        for round in &mut cell.rounds {
            let has_figure = metric.of(&round.figures).is_some() || own.binary_search(&round.round).is_ok();
            if has_figure && !(takes_part(&own) && is_shared(round.round)) {
                round.unpaired.push(metric);
            }
        }
    }
}

/// Two arms' cells, to be compared. If one arm dropped out of a race, they are paired anew on its rounds alone, so that
/// it takes no round from the others.
pub(super) fn shared<'a>(sides: [(&'a Cell, &ArmIdentity); 2]) -> [Cow<'a, Cell>; 2] {
    let Some(last) = sides.iter().filter_map(|(_, arm)| arm.dropped_after).min() else {
        return sides.map(|(cell, _)| Cow::Borrowed(cell));
    };
    let mut cells = sides.map(|(cell, _)| cell.clone());
    cells.iter_mut().for_each(|cell| cell.rounds.retain(|round| round.round <= last));
    pair(&mut cells.each_mut());
    cells.map(Cow::Owned)
}

/// Fills in a cell's times and rates from its paired rounds, or from all its rounds if none is paired.
pub(super) fn combine(cell: &mut Cell, average: fn(&[f64]) -> Option<f64>) {
    let over = |metric: Metric, figure: &dyn Fn(&Figures) -> Option<f64>| {
        let is_paired = |round: &&RoundFigures| !round.unpaired.contains(&metric);
        let paired: Vec<f64> =
            cell.rounds.iter().filter(is_paired).filter_map(|round| figure(&round.figures)).collect();
        average(&paired)
            .or_else(|| average(&cell.rounds.iter().filter_map(|it| figure(&it.figures)).collect::<Vec<_>>()))
    };
    let mut figures = Figures {
        first_visible_s: over(Metric::Ttft, &|round| round.first_visible_s),
        prefill_tok_s: over(Metric::Ttft, &|round| round.prefill_tok_s),
        engine_prefill_s: over(Metric::Ttft, &|round| round.engine_prefill_s),
        engine_decode_tok_s: over(Metric::Decode, &|round| round.engine_decode_tok_s),
        token_gap_p50_s: over(Metric::TokenGap, &|round| round.token_gap_p50_s),
        energy_j_per_token: over(Metric::Total, &|round| round.energy_j_per_token),
        ..cell.figures
    };
    for metric in Metric::ALL.into_iter().filter(|metric| metric.definition().phase != Phase::Untimed) {
        *(metric.definition().figure)(&mut figures) = over(metric, &|round| metric.of(round));
    }
    cell.figures = Figures { step_ms: step_ms(&figures), ..figures };
}

pub(super) fn step_ms(figures: &Figures) -> Option<f64> {
    stats::quotient(figures.acceptance_length.map(|tokens| 1000.0 * tokens), figures.decode_tok_s)
}
