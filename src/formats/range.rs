//! The values that a rounded, positive figure may stand for.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Range {
    low: f64,
    high: f64,
}

impl Range {
    pub fn exactly(value: f64) -> Self {
        Self { low: value, high: value }
    }

    pub fn of(rounded: f64, decimals: i32) -> Self {
        // A tie may have gone either way, and is not exact in binary.
        let half = 0.5 * 10f64.powi(-decimals) * (1.0 + 1e-6);
        Self { low: (rounded - half).max(0.0), high: rounded + half }
    }

    pub fn over(self, divisor: Self) -> Self {
        Self { low: self.low / divisor.high, high: self.high / divisor.low }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { low: self.low * factor, high: self.high * factor }
    }

    pub fn plus(self, term: f64) -> Self {
        Self { low: self.low + term, high: self.high + term }
    }

    /// Allows a relative difference, taken from either side.
    pub fn widened(self, share: f64) -> Self {
        Self { low: self.low * (1.0 - share), high: self.high / (1.0 - share) }
    }

    pub fn meets(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }

    pub fn show(self, decimals: i32) -> String {
        let [low, high] = [self.low, self.high].map(|value| format!("{value:.*}", decimals as usize));
        if low == high { low } else { format!("from {low} to {high}") }
    }
}

/// `top / bottom`, where both are known.
pub(super) fn quotient(top: Option<Range>, bottom: Option<Range>) -> Option<Range> {
    Some(top?.over(bottom?))
}

pub(super) fn rounded(value: Option<f64>, decimals: i32) -> Option<Range> {
    value.map(|value| Range::of(value, decimals))
}

pub(super) fn tokens(count: Option<u64>) -> Option<Range> {
    count.map(|count| Range::exactly(count as f64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::verdict::number::round;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_honest_rounding_always_passes(count in 1u64..300_000, exponent in -4.0..4.0f64) {
            let seconds = 10f64.powf(exponent);
            let due = quotient(tokens(Some(count)), rounded(Some(round(seconds, 3)), 3)).unwrap();
            prop_assert!(due.meets(Range::of(round(count as f64 / seconds, 1), 1)));
        }
    }

    #[test]
    fn a_rate_just_outside_the_rounding_fails() {
        // 106 tokens in 0.1245 to 0.1255 s.
        let due = Range::exactly(106.0).over(Range::of(0.125, 3));
        assert_eq!([844.5, 844.6, 851.4, 851.5].map(|rate| due.meets(Range::of(rate, 1))), [false, true, true, false]);
    }
}
