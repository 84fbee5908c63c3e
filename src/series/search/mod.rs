//! Deciding what to measure next, and what the measurements show. A caller does the measuring, so each search also
//! runs on simulated engines.
//!
//! A *gain* is the logarithm of a paired ratio in one round, turned so that better is positive. A *batch* is a few
//! rounds of the same arms.

pub mod bisect;
pub mod history;
#[cfg(test)]
mod simulation;
pub mod tune;

use std::collections::BTreeMap;

use crate::analysis::stats::Estimate;
use crate::model::{Metric, MetricRatios, Ratio};

/// Each metric's gains, one a round.
pub type Gains = BTreeMap<Metric, Vec<f64>>;

/// Each metric's geometric mean over the rounds, with Student's 95% interval.
pub fn ratios(gains: &Gains) -> MetricRatios {
    MetricRatios(gains.iter().filter_map(|(&metric, gains)| Some((metric, Ratio::of(gains)?))).collect())
}

/// A gain as the gate states a change: the new figure over the old, less 1.
pub fn change(metric: Metric, gain: f64) -> f64 {
    (metric.sign() * gain).exp_m1()
}

/// Two rounds can agree by chance, which would look like certainty.
fn estimate(gains: &[f64]) -> Option<Estimate> {
    Estimate::of(gains).filter(|_| gains.len() >= 3)
}

/// Whether the mean is too far from `value` for chance, which gives such a distance with probability `tail`.
fn differs(estimate: Estimate, value: f64, tail: f64) -> bool {
    estimate.margin(tail).is_some_and(|margin| (estimate.mean - value).abs() > margin)
}
