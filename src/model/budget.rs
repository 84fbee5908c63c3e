//! The time that a command may take.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNITS: [(&[&str], f64); 3] = [
    (&["h", "hr", "hour", "hours"], 3600.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
];
const DAYS_30: f64 = 30.0 * 86_400.0;

/// A time with its unit: `90s`, `10m` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub struct Budget {
    pub seconds: f64,
}

impl FromStr for Budget {
    type Err = anyhow::Error;

    /// The unit is required: `10` could mean seconds or minutes.
    fn from_str(text: &str) -> Result<Self> {
        let letters: Vec<char> = text.to_lowercase().chars().filter(|c| !c.is_whitespace()).collect();
        let words: Vec<String> =
            letters.chunk_by(|a, b| a.is_alphabetic() == b.is_alphabetic()).map(String::from_iter).collect();
        let term = |pair: &[String]| {
            let (_, seconds) =
                UNITS.iter().find(|(names, _)| pair.get(1).is_some_and(|unit| names.contains(&&**unit)))?;
            Some(pair[0].parse::<f64>().ok().filter(|number| *number >= 0.0)? * seconds)
        };
        let seconds = words.chunks(2).map(term).sum::<Option<f64>>().filter(|_| !words.is_empty());
        let seconds = seconds.context("write a time with its unit, as in 90s, 10m or 1h30m")?.round();
        ensure!((1.0..=DAYS_30).contains(&seconds), "a budget must be from 1 second to 30 days");
        Ok(Self { seconds })
    }
}

/// Rounded up to a second.
impl fmt::Display for Budget {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.seconds.ceil().max(1.0) as u64;
        let terms = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
        terms.iter().filter(|(number, _)| *number > 0).try_for_each(|(number, unit)| write!(out, "{number}{unit}"))
    }
}

impl Serialize for Budget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Budget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quoted = |_| D::Error::custom("a budget is a time in quotes, such as \"10m\"");
        String::deserialize(deserializer).map_err(quoted)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_unit_and_reads_back() {
        for (typed, shown) in [("90s", "1m30s"), ("10 Min", "10m"), ("1.5h", "1h30m"), ("1h 2m 3s", "1h2m3s")] {
            let budget: Budget = typed.parse().unwrap();
            assert_eq!((budget.to_string(), shown.parse().ok()), (shown.to_owned(), Some(budget)));
        }
        for typed in ["", "10", "m", "1h30", "-5m", "1h-5m", "0s", "1e9h", "5ms", "9999h", "1,5m"] {
            assert!(typed.parse::<Budget>().is_err(), "{typed}");
        }
    }
}
