//! The one estimator. Every ratio's centre and bounds come from here: in reports, the gate and the searches.
//!
//! A *gain* is the logarithm of a ratio, turned so that better is positive. Each round gives one, the mean over its
//! cases, and Student's t on those gives the bounds. Both arms ran in that round, so the machine's drift cancels.

use std::collections::BTreeMap;

use super::Pair;
use super::stats::{self, Estimate};
use crate::model::{Cell, Metric, Ratio, Ratios};

/// Each side of a 95% interval.
pub const TAIL: f64 = 0.025;

/// One metric of a candidate against its baseline, over the cases that have a ratio.
#[derive(Debug, Clone, Default)]
pub struct Gains {
    pub by_round: BTreeMap<u32, f64>,
    /// The rounds of a stored baseline. They pair with none of the candidate's, which `by_round` then holds alone.
    stored: Option<Vec<f64>>,
}

impl Gains {
    pub fn of(pairs: &[Pair], metric: Metric) -> Self {
        let logs = |cell: &Cell| -> BTreeMap<u32, f64> {
            cell.paired(metric).map(|(round, figure)| (round, metric.sign() * figure.ln())).collect()
        };
        let counted = || pairs.iter().filter(|pair| pair.row.ratios[metric].is_some());
        if counted().any(|pair| pair.baseline.is_stored) {
            let stored = over_cases(counted().map(|pair| logs(pair.baseline))).into_values().collect();
            return Self { by_round: over_cases(counted().map(|pair| logs(pair.candidate))), stored: Some(stored) };
        }
        let gains = counted().map(|pair| differences(&logs(pair.candidate), &logs(pair.baseline)));
        Self { by_round: over_cases(gains), stored: None }
    }

    /// One candidate against another that has the same baseline.
    pub fn over(&self, other: &Self) -> Self {
        Self { by_round: differences(&self.by_round, &other.by_round), stored: None }
    }

    /// Those of the arm that has fewer.
    pub fn rounds(&self) -> u32 {
        self.stored.as_ref().map_or(usize::MAX, Vec::len).min(self.by_round.len()) as u32
    }

    pub fn mean(&self) -> Option<f64> {
        Some(stats::mean(&self.values())? - self.stored.as_deref().map_or(Some(0.0), stats::mean)?)
    }

    /// `None` with fewer than two rounds.
    pub fn estimate(&self) -> Option<Estimate> {
        let own = Estimate::of(&self.values())?;
        match &self.stored {
            Some(stored) => Some(own.minus(Estimate::of(stored)?)),
            None => Some(own),
        }
    }

    pub fn values(&self) -> Vec<f64> {
        self.by_round.values().copied().collect()
    }
}

fn differences(ours: &BTreeMap<u32, f64>, theirs: &BTreeMap<u32, f64>) -> BTreeMap<u32, f64> {
    ours.iter().filter_map(|(&round, value)| Some((round, value - theirs.get(&round)?))).collect()
}

/// Each round's mean over the cases.
///
/// Where a case lacks a round, a plain mean would move by that case's own level, which is not noise. So a round gets
/// the mean of the cases' levels, plus their deviations in that round, each weighted as it counts in its level. With no
/// round lacking that is the plain mean, and the rounds always average to the mean of the levels.
fn over_cases(cases: impl Iterator<Item = BTreeMap<u32, f64>>) -> BTreeMap<u32, f64> {
    let cases: Vec<_> = cases.filter(|case| !case.is_empty()).collect();
    let level = |case: &BTreeMap<u32, f64>| case.values().sum::<f64>() / case.len() as f64;
    let centre = cases.iter().map(level).sum::<f64>() / cases.len() as f64;
    let mut by_round: BTreeMap<u32, f64> =
        cases.iter().flat_map(BTreeMap::keys).map(|&round| (round, centre)).collect();
    let rounds = by_round.len() as f64;
    // A case with one round shows no noise, so the others stand for it.
    let repeated: Vec<_> = cases.iter().filter(|case| case.len() > 1).collect();
    for case in &repeated {
        let (own, level) = (case.len() as f64, level(case));
        let weight = (rounds * (rounds - 1.0) / (own * (own - 1.0))).sqrt() / repeated.len() as f64;
        for (&round, value) in *case {
            *by_round.entry(round).or_default() += weight * (value - level);
        }
    }
    by_round
}

impl Estimate {
    /// The 95% interval of the ratio whose gain this is.
    pub fn interval(self) -> Option<[f64; 2]> {
        let margin = self.margin(TAIL)?;
        Some([stats::positive((self.mean - margin).exp())?, stats::positive((self.mean + margin).exp())?])
    }
}

impl Ratio {
    /// From the gains of any number of runs, one for each round.
    pub fn of(gains: &[f64]) -> Option<Self> {
        Some(Self { x: stats::mean(gains)?.exp(), bounds: Estimate::of(gains).and_then(Estimate::interval) })
    }
}

impl Ratios {
    /// Without an interval, which needs the rounds.
    pub fn of(ratios: &[f64]) -> Self {
        Self {
            geomean: stats::geomean(ratios),
            median: stats::median(ratios),
            min: stats::min(ratios),
            max: stats::max(ratios),
            n: ratios.len() as u32,
            ..Self::default()
        }
    }

    /// Of the pairs that have a ratio.
    pub fn over(pairs: &[Pair], metric: Metric) -> Self {
        let ratios: Vec<f64> = pairs.iter().filter_map(|pair| pair.row.ratios[metric]).collect();
        Self::of(&ratios).with(Gains::of(pairs, metric).estimate())
    }

    pub(super) fn with(self, estimate: Option<Estimate>) -> Self {
        let Some((estimate, [low, high])) = estimate.zip(estimate.and_then(Estimate::interval)) else { return self };
        let (standard_error, degrees_of_freedom) = (Some(estimate.standard_error), Some(estimate.degrees_of_freedom));
        Self { low: Some(low), high: Some(high), standard_error, degrees_of_freedom, ..self }
    }

    pub fn estimate(&self) -> Option<Estimate> {
        let (standard_error, degrees_of_freedom) = self.standard_error.zip(self.degrees_of_freedom)?;
        Some(Estimate { mean: self.geomean?.ln(), standard_error, degrees_of_freedom })
    }
}
