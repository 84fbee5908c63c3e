//! What a gate is asked to hold.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Better, Metric};

/// The rounds before the first look, and between looks.
const ROUNDS_A_LOOK: u32 = 6;

/// A plan's `[gate]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The figures to test. By default those that suit each workload: what its report leads with, the TTFT and the
    /// end-to-end time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Vec<Metric>>,
    /// How much worse than its baseline a candidate may be.
    pub tolerance: Tolerance,
    /// Tolerances of single metrics. A metric named here is tested too.
    pub tolerances: BTreeMap<Metric, Tolerance>,
    /// Fail if a candidate's output differs from its baseline's.
    pub same_output: bool,
    /// The least that a candidate must reach on every case, in the metric's unit.
    pub floor: BTreeMap<Metric, f64>,
    /// The most that a candidate may take on any case, in the metric's unit.
    pub ceiling: BTreeMap<Metric, f64>,
    /// Rounds are added up to this while the verdict is inconclusive.
    pub max_rounds: u32,
    pub inconclusive: OnInconclusive,
}

/// Whether an inconclusive verdict fails the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnInconclusive {
    Fail,
    Pass,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            metrics: None,
            tolerance: Tolerance { percent: 5.0 },
            tolerances: BTreeMap::new(),
            same_output: false,
            floor: BTreeMap::new(),
            ceiling: BTreeMap::new(),
            max_rounds: 24,
            inconclusive: OnInconclusive::Fail,
        }
    }
}

impl Policy {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.tested(&Metric::ALL).next().is_some(),
            "the gate has no metric to test\n  help: name one, such as `decode`"
        );
        ensure!(self.max_rounds > 0, "the gate's `max_rounds` must be at least 1");
        let limits =
            [("floor", &self.floor, Better::Higher, "ceiling"), ("ceiling", &self.ceiling, Better::Lower, "floor")];
        for (name, limits, better, opposite) in limits {
            for (metric, &value) in limits {
                let definition = metric.definition();
                let key = definition.key;
                ensure!(
                    definition.better == better,
                    "a {name} on `{key}` would fail an improvement\n  help: set a {opposite}"
                );
                ensure!(value.is_finite() && value > 0.0, "the {name} on `{key}` must be above 0, not {value}");
            }
        }
        Ok(())
    }

    /// Each metric to test, once, with its tolerance. `by_default` stand in where the policy names none.
    pub fn tested(&self, by_default: &[Metric]) -> impl Iterator<Item = (Metric, Tolerance)> {
        Metric::ALL.into_iter().filter_map(move |metric| {
            let general = self.metrics.as_deref().unwrap_or(by_default).contains(&metric).then_some(self.tolerance);
            Some((metric, self.tolerances.get(&metric).copied().or(general)?))
        })
    }

    /// The policy as stored hashes cover it. Its default metrics were once written out.
    pub fn as_hashed(&self) -> Self {
        Self { metrics: self.metrics.clone().or(Some(vec![Metric::Decode, Metric::Ttft])), ..self.clone() }
    }

    /// The rounds before the first look, unless the plan names its own.
    pub fn first_rounds(&self) -> u32 {
        ROUNDS_A_LOOK.min(self.max_rounds)
    }

    pub(crate) fn look_after(&self, rounds: u32) -> Option<u32> {
        (rounds < self.max_rounds).then(|| rounds.saturating_add(ROUNDS_A_LOOK).min(self.max_rounds))
    }

    /// How many looks a run that starts with `first_rounds` can have.
    pub(crate) fn looks(&self, first_rounds: u32) -> u32 {
        1 + self.max_rounds.saturating_sub(first_rounds).div_ceil(ROUNDS_A_LOOK)
    }
}

/// A share of the baseline's figure, written `5%`.
#[derive(Debug, Clone, Copy, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub struct Tolerance {
    percent: f64,
}

impl Tolerance {
    /// The size of the worst gain that it allows on `metric`.
    pub fn as_loss(self, metric: Metric) -> f64 {
        (-metric.sign() * self.percent / 100.0).ln_1p().abs()
    }
}

impl FromStr for Tolerance {
    type Err = anyhow::Error;

    /// The sign is required: `0.5` could mean half, or half a percent.
    fn from_str(text: &str) -> Result<Self> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let percent =
            percent.ok_or_else(|| anyhow!("`{text}` is not a percentage; write it with its sign, as in 5%"))?;
        ensure!(0.0 < percent && percent < 100.0, "a tolerance must be above 0% and below 100%, not {text}");
        Ok(Self { percent })
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}%", self.percent)
    }
}

impl Serialize for Tolerance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Tolerance {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quoted = |_| D::Error::custom("a tolerance is a percentage in quotes, such as \"5%\"");
        String::deserialize(deserializer).map_err(quoted)?.parse().map_err(D::Error::custom)
    }
}
