//! Figures as people read them. A missing figure is [`MISSING`], never 0.

use crate::model::{Metric, MetricUnit};

pub use crate::document::MISSING;

/// It keeps 1.15, which is stored a little under, from being rounded down to 1.14.
const NUDGE: f64 = 1e-9;

fn shown(value: Option<f64>, write: impl FnOnce(f64) -> String) -> String {
    value.filter(|value| value.is_finite()).map_or_else(|| MISSING.to_owned(), write)
}

/// `12,345.7`.
pub fn fixed(value: f64, decimals: usize) -> String {
    let mut text = format!("{value:.decimals$}");
    let first_digit = usize::from(text.starts_with('-'));
    let mut place = text.find('.').unwrap_or(text.len());
    while place > first_digit + 3 {
        place -= 3;
        text.insert(place, ',');
    }
    text
}

/// `22,675`.
pub fn integer(value: impl Into<Option<u64>>) -> String {
    shown(value.into().map(|value| value as f64), |value| fixed(value, 0))
}

/// A sampled count or size, to the nearest whole.
pub(crate) fn whole(value: Option<f64>) -> String {
    integer(value.map(|value| value.round() as u64))
}

pub(crate) fn yes_or_no(answer: Option<bool>) -> &'static str {
    answer.map_or(MISSING, |yes| if yes { "yes" } else { "no" })
}

/// A metric's figure. Rates come without their unit.
pub(crate) fn of_metric(metric: Metric, value: Option<f64>) -> String {
    match metric.definition().unit {
        MetricUnit::TokensASecond => rate(value),
        MetricUnit::Seconds => seconds(value),
        MetricUnit::Mib => memory(value),
        MetricUnit::ShareOfDrafts => percent(value),
        MetricUnit::TokensAStep => decimal(value),
    }
}

/// Tokens a second, without the unit: `0.42`, `71.9`, `3,861`.
pub fn rate(value: impl Into<Option<f64>>) -> String {
    shown(value.into(), |value| match value {
        ..9.995 => fixed(value, 2),
        ..999.95 => fixed(value, 1),
        _ => fixed(value, 0),
    })
}

/// A time with its unit: `4.2 ms`, `125 ms`, `1.84 s`, `65.6 s`, `7,341 s`.
pub fn seconds(value: impl Into<Option<f64>>) -> String {
    shown(value.into(), |value| match value {
        ..0.00995 => format!("{} ms", fixed(value * 1e3, 1)),
        ..0.9995 => format!("{} ms", fixed(value * 1e3, 0)),
        ..9.995 => format!("{} s", fixed(value, 2)),
        ..99.95 => format!("{} s", fixed(value, 1)),
        _ => format!("{} s", fixed(value, 0)),
    })
}

/// `1.57×` for 1.579: rounding never favours the candidate.
pub fn ratio(value: impl Into<Option<f64>>) -> String {
    shown(value.into().map(round_down), |value| format!("{}×", fixed(value, if value < 0.1 { 3 } else { 2 })))
}

/// A metric's new figure over its old, less 1, as `-13.7%`. Like a ratio, it is rounded against the candidate.
pub fn change(metric: Metric, change: impl Into<Option<f64>>) -> String {
    shown(change.into(), |change| signed_percent(change, -metric.sign()))
}

/// The bounds of such a change, rounded outwards: `-15.2% to -12.1%`.
pub fn change_bounds(low: f64, high: f64) -> String {
    format!("{} to {}", signed_percent(low, -1.0), signed_percent(high, 1.0))
}

/// To a tenth of a percent, on the side whose sign is `towards`.
fn signed_percent(fraction: f64, towards: f64) -> String {
    format!("{:+.1}%", towards * (towards * fraction * 1e3 - NUDGE).ceil() / 10.0 + 0.0)
}

/// `1.66–1.75×`, rounded outwards so that it never looks narrower than it is.
pub fn interval(low: Option<f64>, high: Option<f64>) -> String {
    match low.zip(high) {
        Some((low, high)) => format!(
            "{}–{}×",
            ratio(low).trim_end_matches('×'),
            fixed(round_up(high), if high <= 0.099 { 3 } else { 2 })
        ),
        None => MISSING.to_owned(),
    }
}

/// A fraction as `66%`. Only all is `100%`, and only none is `0%`.
pub fn percent(fraction: impl Into<Option<f64>>) -> String {
    shown(fraction.into(), |fraction| match fraction * 100.0 {
        percent if 0.0 < percent && percent < 1.0 => "<1%".to_owned(),
        percent if 99.0 < percent && percent < 100.0 => ">99%".to_owned(),
        percent => format!("{percent:.0}%"),
    })
}

/// A divergence to two significant digits: `0.0021`, `0.054`.
pub fn divergence(kl: impl Into<Option<f64>>) -> String {
    shown(kl.into(), |kl| match kl {
        ..0.0001 => "<0.0001".to_owned(),
        _ => fixed(kl, (1.0 - kl.log10().floor()).clamp(1.0, 4.0) as usize),
    })
}

/// With two decimals, as for an acceptance length: `2.38`.
pub fn decimal(value: impl Into<Option<f64>>) -> String {
    shown(value.into(), |value| fixed(value, 2))
}

/// `5,184 MiB`.
pub fn memory(mib: impl Into<Option<f64>>) -> String {
    shown(mib.into(), |mib| format!("{} MiB", fixed(mib, 0)))
}

/// A nominal length: `8K` for 8,192, and `1500` where it is no multiple of 1,024.
pub fn context(tokens: u64) -> String {
    if tokens > 0 && tokens.is_multiple_of(1024) { format!("{}K", tokens / 1024) } else { tokens.to_string() }
}

/// Rounds for a format that states its decimals. A measured figure never becomes 0: it keeps more decimals instead.
pub fn round(value: f64, decimals: i32) -> f64 {
    let to = |decimals| (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals);
    (decimals..decimals + 9).map(to).find(|&rounded| rounded != 0.0).unwrap_or(value)
}

/// A ratio as it may be stated: to the hundredth below, or further for one that would vanish.
pub(crate) fn round_down(ratio: f64) -> f64 {
    let scale = if ratio < 0.1 { 1e3 } else { 1e2 };
    (ratio * scale + NUDGE).floor() / scale
}

/// The same upwards, for an interval's upper end.
pub(crate) fn round_up(ratio: f64) -> f64 {
    let scale = if ratio < 0.1 { 1e3 } else { 1e2 };
    (ratio * scale - NUDGE).ceil() / scale
}

/// [`of_metric`], with the unit that a table's heading would give.
pub(crate) fn with_unit(metric: Metric, value: impl Into<Option<f64>>) -> String {
    of_metric(metric, value.into()) + if metric.definition().unit == MetricUnit::TokensASecond { " tok/s" } else { "" }
}

/// Whether two figures agree to within a share of the larger.
pub(crate) fn is_near(a: f64, b: f64, tolerance: f64) -> bool {
    (a - b).abs() <= tolerance * a.abs().max(b.abs())
}

/// `1.10–3.15×`, from the written ends of `n` ratios.
pub(crate) fn range(n: u32, [least, most]: [String; 2]) -> String {
    if n < 2 { MISSING.to_owned() } else { format!("{}–{most}", least.trim_end_matches('×')) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_change_where_rounding_carries() {
        let times = [0.0042, 0.125, 0.9996, 9.996, 7340.73].map(seconds);
        assert_eq!(times, ["4.2 ms", "125 ms", "1.00 s", "10.0 s", "7,341 s"]);
        assert_eq!([0.416, 71.94, 999.96, 1234567.0].map(rate), ["0.42", "71.9", "1,000", "1,234,567"]);
        assert_eq!(fixed(-123456.0, 1), "-123,456.0");
    }

    #[test]
    fn missing_is_never_zero() {
        assert_eq!([rate(None), seconds(f64::NAN), ratio(None), integer(None)], [MISSING; 4]);
        assert_eq!([round(0.0004, 3), round(0.1254, 3), round(0.0, 3)], [0.0004, 0.125, 0.0]);
    }

    #[test]
    fn rounding_does_not_flatter() {
        assert_eq!(interval(Some(0.999), Some(1.1)), "0.99–1.10×");
        assert_eq!(interval(Some(1.669), Some(1.741)), "1.66–1.75×");
        assert_eq!([0.0, 0.001, 0.657, 0.999, 1.0].map(percent), ["0%", "<1%", "66%", ">99%", "100%"]);
    }
}
