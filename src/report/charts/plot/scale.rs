//! From figures to places on an axis, with round ticks that never crowd.

use super::Pen;
use crate::verdict::number;

#[derive(Debug, Clone)]
pub struct Axis {
    /// With the unit.
    pub title: String,
    pub spacing: Spacing,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Spacing {
    /// Always from 0, so that lengths can be compared.
    Linear,
    Log,
    /// Logarithmic, so that half and double lie equally far from 1×, which is always shown.
    Ratio,
    /// The same, for figures that stay near this one.
    Around(f64),
    /// Logarithmic, with ticks at these nominal lengths.
    Tokens(Vec<u64>),
}

impl Axis {
    pub fn new(title: &str, spacing: Spacing) -> Self {
        let title = if spacing == Spacing::Linear { title.to_owned() } else { format!("{title}, log scale") };
        Self { title, spacing }
    }

    /// Whether a figure has a place on this axis. An imported file may hold any number.
    pub fn holds(&self, value: f64) -> bool {
        (1e-9..1e12).contains(&value) || value == 0.0 && self.spacing == Spacing::Linear
    }

    pub(super) fn horizontal(&self, values: impl Iterator<Item = f64>, left: f64, right: f64) -> Scale {
        Scale::fit(self, values, (left, right), |label| Pen::SMALL.width(label).max(24.0) + 8.0)
    }

    pub(super) fn vertical(&self, values: impl Iterator<Item = f64>, bottom: f64, top: f64) -> Scale {
        Scale::fit(self, values, (bottom, top), |_| 27.0)
    }
}

#[derive(Debug)]
pub struct Scale {
    domain: (f64, f64),
    range: (f64, f64),
    log: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    fn fit(axis: &Axis, values: impl Iterator<Item = f64>, range: (f64, f64), room: impl Fn(&str) -> f64) -> Self {
        let anchors = match &axis.spacing {
            Spacing::Ratio => vec![1.0],
            Spacing::Around(figure) => vec![*figure],
            Spacing::Tokens(lengths) => lengths.iter().map(|&length| length as f64).collect(),
            Spacing::Linear | Spacing::Log => Vec::new(),
        };
        let values = values.chain(anchors.iter().copied()).filter(|&value| axis.holds(value));
        let extremes = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = extremes.unwrap_or((1.0, 1.0));
        let log = axis.spacing != Spacing::Linear;
        // An axis that spans too little blows noise up into a difference.
        let least_span = if matches!(axis.spacing, Spacing::Ratio | Spacing::Around(_)) { 1.2 } else { 3.0 };
        let margin = (high / low).powf(0.04).max((least_span * low / high).sqrt()).max(1.02);
        let domain =
            if log { (low / margin, high * margin) } else { (0.0, if high > 0.0 { high * 1.04 } else { 1.0 }) };
        let mut scale = Self { domain, range, log, ticks: Vec::new() };

        let label = |value: f64| match axis.spacing {
            Spacing::Tokens(_) => number::context(value as u64),
            Spacing::Ratio => format!("{}×", short(value)),
            Spacing::Linear | Spacing::Log | Spacing::Around(_) => short(value),
        };
        let clear = |a: f64, b: f64| (scale.at(a) - scale.at(b)).abs() >= (room(&label(a)) + room(&label(b))) / 2.0;
        let mut ladder = if matches!(axis.spacing, Spacing::Tokens(_)) { vec![anchors] } else { scale.ladder() };
        let roomy =
            ladder.iter().position(|ticks| ticks.len() <= 9 && ticks.array_windows().all(|&[a, b]| clear(a, b)));
        let mut ticks = ladder.swap_remove(roomy.unwrap_or(ladder.len() - 1));
        // From the far end, so that the longest length keeps its tick.
        ticks.reverse();
        ticks.dedup_by(|next, kept| !clear(*kept, *next));
        ticks.reverse();
        scale.ticks = ticks.into_iter().map(|value| (value, label(value))).collect();
        scale
    }

    /// Sets of round ticks, finest first.
    fn ladder(&self) -> Vec<Vec<f64>> {
        let (low, high) = self.domain;
        let decade = |value: f64| value.log10().floor() as i32;
        let multiples = |of: &[f64], decades: std::ops::RangeInclusive<i32>| -> Vec<f64> {
            decades.flat_map(|power| of.iter().map(move |digit| digit * 10f64.powi(power))).collect()
        };
        let mut ladder: Vec<Vec<f64>> = Vec::new();
        if !self.log || high / low < 3.0 {
            for step in multiples(&[1.0, 2.0, 5.0], decade(high - low) - 1..=decade(high - low)) {
                ladder.push(((low / step) as u64..=(high / step) as u64).map(|count| count as f64 * step).collect());
            }
        } else {
            for digits in
                [&[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0][..], &[1.0, 2.0, 3.0, 5.0], &[1.0, 2.0, 5.0], &[1.0, 3.0], &[1.0]]
            {
                ladder.push(multiples(digits, decade(low)..=decade(high)));
            }
        }
        ladder.iter_mut().for_each(|ticks| ticks.retain(|tick| (low..=high).contains(tick)));
        ladder
    }

    pub fn at(&self, value: f64) -> f64 {
        let ((low, high), (from, to)) = (self.domain, self.range);
        let share = if self.log { (value / low).ln() / (high / low).ln() } else { (value - low) / (high - low) };
        from + share.clamp(0.0, 1.0) * (to - from)
    }
}

/// A round number with no trailing zeros.
fn short(value: f64) -> String {
    number::fixed(value, if value < 1.0 { 9 } else { 3 }).trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(spacing: Spacing, values: &[f64], width: f64) -> Vec<String> {
        let scale = Axis::new("", spacing).horizontal(values.iter().copied(), 0.0, width);
        scale.ticks.into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_and_thin_out_with_the_room() {
        assert_eq!(labels(Spacing::Ratio, &[1.2, 4.3], 500.0), ["1×", "1.5×", "2×", "3×", "4×"]);
        assert_eq!(labels(Spacing::Linear, &[86.0], 180.0), ["0", "20", "40", "60", "80"]);
        assert_eq!(labels(Spacing::Log, &[0.4, 7340.0], 200.0), ["1", "10", "100", "1,000", "10,000"]);
    }

    #[test]
    fn half_and_double_are_equally_far_from_one() {
        let scale = Axis::new("", Spacing::Ratio).horizontal([0.5, 2.0].into_iter(), 0.0, 100.0);
        assert!((scale.at(1.0) - 50.0).abs() < 1e-9);
    }

    #[test]
    fn absurd_figures_do_not_break_an_axis() {
        for spacing in [Spacing::Linear, Spacing::Log, Spacing::Ratio] {
            for values in [&[][..], &[0.0], &[-4.0, 1e308], &[1e-9, 9e11], &[7.0, 7.0]] {
                assert!((1..=12).contains(&labels(spacing.clone(), values, 300.0).len()), "{spacing:?} {values:?}");
            }
        }
    }
}
