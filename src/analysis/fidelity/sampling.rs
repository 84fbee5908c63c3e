//! Whether sampled text follows the distribution that was asked for.
//!
//! At each place the log probability of a rightly drawn token has a known mean and variance. The sum of the deviations
//! from those means, over the root of the summed variances, is a standard normal z.

use super::{Finding, ROLES};
use crate::model::{FidelityVerdict, Likelihood, ScoredPair};

/// How far an arm must lie from the distribution, and from the other arm, in standard deviations.
const CLEAR_Z: [f64; 2] = [4.0, 3.3];
const SUSPICIOUS_Z: [f64; 2] = [3.3, 2.8];
/// About the relative error of the temperature. Enough text would show any engine's rounding as a smaller one.
const SMALLEST_SHIFT: f64 = 0.05;

/// The most that an engine's own default filters, or their order, are taken to explain.
const SHIFT_OF_A_FILTER: f64 = 0.5;

pub(super) struct Samples {
    sums: [Likelihood; 2],
    pub tokens_of: [u64; 2],
    open_filters: bool,
}

impl Samples {
    pub fn of(pairs: &[&ScoredPair]) -> Self {
        let (mut sums, mut tokens) = ([Likelihood::default(); 2], [0; 2]);
        for pair in pairs {
            for (side, reply) in pair.replies().into_iter().enumerate() {
                let Some(Likelihood { deviation, variance }) = reply.sampled else { continue };
                sums[side].deviation += deviation;
                sums[side].variance += variance;
                tokens[side] += u64::from(reply.tokens);
            }
        }
        Self { sums, tokens_of: tokens, open_filters: pairs.iter().any(|pair| pair.open_filters) }
    }

    pub fn z(&self, side: usize) -> Option<f64> {
        (self.tokens_of[side] > 0).then(|| self.sums[side].deviation / self.variance(side).sqrt())
    }

    /// Text with hardly a choice in it must not turn one rounded tie into a large z.
    fn variance(&self, side: usize) -> f64 {
        self.sums[side].variance.max(1.0)
    }

    /// The mean deviation, in units of the variance.
    pub fn shift(&self, side: usize) -> f64 {
        self.sums[side].deviation / self.variance(side)
    }

    /// What speaks against the arm on `side`. What both arms do alike is no fault of either.
    pub fn judge(&self, side: usize, same_engine: bool) -> Option<Finding> {
        let (own, other) = (self.z(side)?, self.z(1 - side)?);
        let gap = (self.shift(side) - self.shift(1 - side)).abs();
        let apart = gap / (1.0 / self.variance(0) + 1.0 / self.variance(1)).sqrt();
        let reaches = |least: [f64; 2]| own.abs() >= least[0] && apart >= least[1];
        if gap < SMALLEST_SHIFT || self.shift(side).abs() < self.shift(1 - side).abs() || !reaches(SUSPICIOUS_Z) {
            return None;
        }
        let mut reason = format!(
            "the {}'s sampled text is {} than was asked for (z = {own:.1}, against {other:.1})",
            ROLES[side],
            if own > 0.0 { "more predictable" } else { "less likely" },
        );
        let may_be_a_default = self.open_filters && !same_engine && gap < SHIFT_OF_A_FILTER;
        if may_be_a_default {
            reason += "; engines have filters of their own, so set `top_k`, `top_p = 1` and `min_p = 0` in `request`";
        }
        let is_clear = reaches(CLEAR_Z) && !may_be_a_default;
        let verdict = if is_clear { FidelityVerdict::Degraded } else { FidelityVerdict::Inconclusive };
        Some(Finding { verdict, reason, cause: None })
    }
}
