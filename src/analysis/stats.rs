//! Small, pure statistics. Each gives `None` where it is undefined, never NaN or infinity.

use statrs::distribution::{ContinuousCDF, StudentsT};

pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

pub fn positive(value: f64) -> Option<f64> {
    finite(value).filter(|&value| value > 0.0)
}

/// `top / bottom`, where both are known and the result is a positive number.
pub fn quotient(top: Option<f64>, bottom: Option<f64>) -> Option<f64> {
    positive(positive(top?)? / bottom?)
}

pub fn mean(values: &[f64]) -> Option<f64> {
    finite(values.iter().sum::<f64>() / values.len() as f64)
}

/// `None` unless every value is positive.
pub fn geomean(values: &[f64]) -> Option<f64> {
    // exp(ln x) need not be x, and equal values should be their own geomean.
    let first = positive(*values.first()?)?;
    positive(first * mean(&values.iter().map(|value| (value / first).ln()).collect::<Vec<_>>())?.exp())
}

/// The middle value, or the mean of the middle two.
pub fn median(values: &[f64]) -> Option<f64> {
    let sorted = sorted(values);
    let last = sorted.len().checked_sub(1)?;
    finite(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}

/// The smallest value that at least `percent` of the values do not exceed (Hyndman and Fan, type 1).
pub fn nearest_rank(values: &[f64], percent: u32) -> Option<f64> {
    let rank = (values.len() * percent.min(100) as usize).div_ceil(100).max(1);
    finite(*sorted(values).get(rank - 1)?)
}

pub fn min(values: &[f64]) -> Option<f64> {
    finite(values.iter().copied().reduce(f64::min)?)
}

pub fn max(values: &[f64]) -> Option<f64> {
    finite(values.iter().copied().reduce(f64::max)?)
}

/// Over n.
pub fn population_deviation(values: &[f64]) -> Option<f64> {
    finite((squared_deviations(values)? / values.len() as f64).sqrt())
}

/// Over n − 1.
pub fn sample_deviation(values: &[f64]) -> Option<f64> {
    finite((squared_deviations(values)? / (values.len() - 1) as f64).sqrt())
}

fn squared_deviations(values: &[f64]) -> Option<f64> {
    let mean = mean(values)?;
    Some(values.iter().map(|value| (value - mean) * (value - mean)).sum())
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// The value that Student's t exceeds with probability `tail`.
pub fn t_critical(tail: f64, degrees_of_freedom: f64) -> Option<f64> {
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?;
    finite(-distribution.inverse_cdf(positive(tail).filter(|&tail| tail < 1.0)?))
}

/// A mean with its standard error, which follows Student's t.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: f64,
    pub degrees_of_freedom: f64,
}

impl Estimate {
    /// `None` with fewer than two values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let n = values.len() as f64;
        Some(Self {
            mean: mean(values)?,
            standard_error: sample_deviation(values)? / n.sqrt(),
            degrees_of_freedom: n - 1.0,
        })
    }

    /// The difference from an independent estimate, with the degrees of freedom of Welch and Satterthwaite.
    pub fn minus(self, other: Self) -> Self {
        let (ours, theirs) = (self.standard_error.powi(2), other.standard_error.powi(2));
        let degrees_of_freedom = (ours + theirs).powi(2)
            / (ours.powi(2) / self.degrees_of_freedom + theirs.powi(2) / other.degrees_of_freedom);
        Self {
            mean: self.mean - other.mean,
            standard_error: (ours + theirs).sqrt(),
            degrees_of_freedom: positive(degrees_of_freedom)
                .unwrap_or(self.degrees_of_freedom + other.degrees_of_freedom),
        }
    }

    /// The chance that noise alone puts the mean this far beyond `bound`, on the side of 0 that the mean is on.
    pub fn chance_beyond(self, bound: f64) -> Option<f64> {
        let t = (self.mean.abs() - bound) / self.standard_error;
        let distribution = StudentsT::new(0.0, 1.0, self.degrees_of_freedom).ok()?;
        if t.is_finite() { finite(distribution.sf(t)) } else { Some(if t > 0.0 { 0.0 } else { 1.0 }) }
    }

    /// The distance from the mean to a one-sided bound that is wrong with probability `tail`.
    pub fn margin(self, tail: f64) -> Option<f64> {
        finite(t_critical(tail, self.degrees_of_freedom)? * self.standard_error)
    }
}
