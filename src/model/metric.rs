//! The figures that two arms are compared on, each defined once.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Cell, Figures, Ratios};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Decode,
    Ttft,
    E2e,
    Total,
    Memory,
    Acceptance,
    AcceptanceLength,
    TokenGap,
    E2eP95,
    Conversation,
}

#[derive(Debug, Clone, Copy)]
pub struct Definition {
    /// In flags and plans.
    pub key: &'static str,
    /// In a cell of `summary.json`.
    pub field: &'static str,
    pub figure: fn(&mut Figures) -> &mut Option<f64>,
    pub unit: MetricUnit,
    pub better: Better,
    pub phase: Phase,
    /// In a sentence, and over a column or in a legend.
    pub title: &'static str,
    pub heading: &'static str,
    /// `ours decodes 1.5× as fast as base`.
    pub verb: &'static str,
    /// For the better and for the worse: `ours decodes faster than base`.
    pub comparatives: [&'static str; 2],
    /// The same, as a caveat to another metric's verdict.
    pub clauses: [&'static str; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Better {
    Higher,
    Lower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricUnit {
    TokensASecond,
    Seconds,
    Mib,
    ShareOfDrafts,
    TokensAStep,
}

/// The part of the work that a metric times. It decides which flags take its ratio away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    FirstToken,
    Decoding,
    WholeReply,
    WholeBatch,
    /// All the turns of a conversation, whose last cell has the figure.
    Conversation,
    /// It is counted or sampled, and a cell has its sum or its peak.
    Untimed,
}

impl Metric {
    pub const ALL: [Self; 10] = [
        Self::Decode,
        Self::Ttft,
        Self::E2e,
        Self::Total,
        Self::Memory,
        Self::Acceptance,
        Self::AcceptanceLength,
        Self::TokenGap,
        Self::E2eP95,
        Self::Conversation,
    ];

    pub fn definition(self) -> Definition {
        match self {
            Self::Decode => Definition {
                key: "decode",
                field: "decode_tok_s",
                figure: |figures| &mut figures.decode_tok_s,
                unit: MetricUnit::TokensASecond,
                better: Better::Higher,
                phase: Phase::Decoding,
                title: "decode rate",
                heading: "Decode",
                verb: "decodes",
                comparatives: ["decodes faster", "decodes more slowly"],
                clauses: ["each stream decodes faster", "each stream decodes more slowly"],
            },
            Self::Ttft => Definition {
                key: "ttft",
                field: "ttft_s",
                figure: |figures| &mut figures.ttft_s,
                unit: MetricUnit::Seconds,
                better: Better::Lower,
                phase: Phase::FirstToken,
                title: "TTFT",
                heading: "First token",
                verb: "starts replying",
                comparatives: ["gives its first token sooner", "gives its first token later"],
                clauses: ["its first token comes sooner", "its first token comes later"],
            },
            Self::E2e => Definition {
                key: "e2e",
                field: "e2e_s",
                figure: |figures| &mut figures.e2e_s,
                unit: MetricUnit::Seconds,
                better: Better::Lower,
                phase: Phase::WholeReply,
                title: "end-to-end time",
                heading: "End to end",
                verb: "replies",
                comparatives: ["finishes its replies sooner", "finishes its replies later"],
                clauses: ["it finishes sooner", "it finishes later"],
            },
            Self::Total => Definition {
                key: "total",
                field: "total_tok_s",
                figure: |figures| &mut figures.total_tok_s,
                unit: MetricUnit::TokensASecond,
                better: Better::Higher,
                phase: Phase::WholeBatch,
                title: "total rate",
                heading: "Total rate",
                verb: "serves tokens",
                comparatives: ["has a higher total rate", "has a lower total rate"],
                clauses: ["its total rate is higher", "its total rate is lower"],
            },
            Self::Memory => Definition {
                key: "memory",
                field: "peak_memory_mib",
                figure: |figures| &mut figures.peak_memory_mib,
                unit: MetricUnit::Mib,
                better: Better::Lower,
                phase: Phase::Untimed,
                title: "peak memory",
                heading: "Memory",
                verb: "uses memory",
                comparatives: ["needs less memory", "needs more memory"],
                clauses: ["it needs less memory", "it needs more memory"],
            },
            Self::Acceptance => Definition {
                key: "acceptance",
                field: "acceptance_rate",
                figure: |figures| &mut figures.acceptance_rate,
                unit: MetricUnit::ShareOfDrafts,
                better: Better::Higher,
                phase: Phase::Untimed,
                title: "acceptance rate",
                heading: "Accepted",
                verb: "accepts drafts",
                comparatives: ["accepts more of its drafts", "accepts fewer of its drafts"],
                clauses: ["it accepts more of its drafts", "it accepts fewer of its drafts"],
            },
            Self::AcceptanceLength => Definition {
                key: "acceptance_length",
                field: "acceptance_length",
                figure: |figures| &mut figures.acceptance_length,
                unit: MetricUnit::TokensAStep,
                better: Better::Higher,
                phase: Phase::Untimed,
                title: "acceptance length",
                heading: "Tokens a step",
                verb: "gains tokens",
                comparatives: ["gains more tokens a step", "gains fewer tokens a step"],
                clauses: ["it gains more tokens a step", "it gains fewer tokens a step"],
            },
            Self::TokenGap => Definition {
                key: "token_gap",
                field: "token_gap_p95_s",
                figure: |figures| &mut figures.token_gap_p95_s,
                unit: MetricUnit::Seconds,
                better: Better::Lower,
                phase: Phase::Decoding,
                title: "p95 token gap",
                heading: "Token gap",
                verb: "streams",
                comparatives: ["pauses less between tokens", "pauses longer between tokens"],
                clauses: ["it pauses less between tokens", "it pauses longer between tokens"],
            },
            Self::E2eP95 => Definition {
                key: "e2e_p95",
                field: "e2e_p95_s",
                figure: |figures| &mut figures.e2e_p95_s,
                unit: MetricUnit::Seconds,
                better: Better::Lower,
                phase: Phase::WholeReply,
                title: "p95 end-to-end time",
                heading: "Slow requests",
                verb: "finishes slow requests",
                comparatives: ["finishes its slow requests sooner", "finishes its slow requests later"],
                clauses: ["its slow requests finish sooner", "its slow requests finish later"],
            },
            Self::Conversation => Definition {
                key: "conversation",
                field: "conversation_s",
                figure: |figures| &mut figures.conversation_s,
                unit: MetricUnit::Seconds,
                better: Better::Lower,
                phase: Phase::Conversation,
                title: "conversation time",
                heading: "Conversation",
                verb: "gets through a conversation",
                comparatives: ["finishes a conversation sooner", "finishes a conversation later"],
                clauses: ["it finishes a conversation sooner", "it finishes a conversation later"],
            },
        }
    }

    pub fn of(self, figures: &Figures) -> Option<f64> {
        *(self.definition().figure)(&mut { *figures })
    }

    /// Whether a cell is due a figure of it.
    pub fn applies_to(self, cell: &Cell) -> bool {
        self != Self::Conversation || cell.turn.is_some() && cell.turn == cell.turns
    }

    /// What each of its ratios is of.
    pub fn subject(self) -> &'static str {
        if self == Self::Conversation { "conversation" } else { "case" }
    }

    /// The sign of a change for the better.
    pub fn sign(self) -> f64 {
        match self.definition().better {
            Better::Higher => 1.0,
            Better::Lower => -1.0,
        }
    }
}

impl MetricUnit {
    pub const fn name(self) -> &'static str {
        match self {
            Self::TokensASecond => "tok/s",
            Self::Seconds => "s",
            Self::Mib => "MiB",
            Self::ShareOfDrafts => "accepted/drafted",
            Self::TokensAStep => "tok/step",
        }
    }
}

/// A value for each metric, written under the metric's key: `decode` for [`Ratios`], and `decode_x` for one ratio.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ByMetric<T>([T; Metric::ALL.len()]);

pub trait KeySuffix {
    const SUFFIX: &str;
}

impl KeySuffix for Ratios {
    const SUFFIX: &str = "";
}

impl KeySuffix for Option<f64> {
    const SUFFIX: &str = "_x";
}

impl<T> ByMetric<T> {
    pub fn from_fn(value: impl FnMut(Metric) -> T) -> Self {
        Self(Metric::ALL.map(value))
    }
}

impl<T: Default, const N: usize> From<[(Metric, T); N]> for ByMetric<T> {
    fn from(values: [(Metric, T); N]) -> Self {
        let mut all = Self::default();
        values.into_iter().for_each(|(metric, value)| all[metric] = value);
        all
    }
}

impl<T> Index<Metric> for ByMetric<T> {
    type Output = T;

    fn index(&self, metric: Metric) -> &T {
        &self.0[metric as usize]
    }
}

impl<T> IndexMut<Metric> for ByMetric<T> {
    fn index_mut(&mut self, metric: Metric) -> &mut T {
        &mut self.0[metric as usize]
    }
}

impl<T: KeySuffix> ByMetric<T> {
    fn key(metric: Metric) -> String {
        [metric.definition().key, T::SUFFIX].concat()
    }
}

impl<T: KeySuffix + Serialize> Serialize for ByMetric<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Metric::ALL.map(|metric| (Self::key(metric), &self[metric])))
    }
}

/// A metric that is newer than the file has no value.
impl<'de, T: KeySuffix + Default + DeserializeOwned> Deserialize<'de> for ByMetric<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (fields, mut all) = (serde_json::Map::deserialize(deserializer)?, Self::default());
        for metric in Metric::ALL {
            if let Some(value) = fields.get(&Self::key(metric)) {
                all[metric] = T::deserialize(value).map_err(D::Error::custom)?;
            }
        }
        Ok(all)
    }
}

impl<T: KeySuffix + JsonSchema> JsonSchema for ByMetric<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("ByMetric_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let properties = Metric::ALL.map(|metric| (Self::key(metric), generator.subschema_for::<T>().to_value()));
        json_schema!({"type": "object", "properties": serde_json::Map::from_iter(properties)})
    }
}
