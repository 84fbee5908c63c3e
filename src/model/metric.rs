//! The figures that two arms are compared on, each defined once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Comparison, Figures, Ratios, Row};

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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Definition {
    /// In flags and plans.
    pub key: &'static str,
    /// In a cell of `summary.json`.
    pub field: &'static str,
    /// In a sentence.
    pub title: &'static str,
    pub unit: &'static str,
    pub better: Better,
}

impl Metric {
    pub const ALL: [Self; 7] =
        [Self::Decode, Self::Ttft, Self::E2e, Self::Total, Self::Memory, Self::Acceptance, Self::AcceptanceLength];

    pub const fn definition(self) -> Definition {
        use Better::{Higher, Lower};
        let (key, field, title, unit, better) = match self {
            Self::Decode => ("decode", "decode_tok_s", "decode rate", "tok/s", Higher),
            Self::Ttft => ("ttft", "ttft_s", "TTFT", "s", Lower),
            Self::E2e => ("e2e", "e2e_s", "end-to-end time", "s", Lower),
            Self::Total => ("total", "total_tok_s", "total rate", "tok/s", Higher),
            Self::Memory => ("memory", "peak_memory_mib", "peak memory", "MiB", Lower),
            Self::Acceptance => ("acceptance", "acceptance_rate", "acceptance rate", "accepted/drafted", Higher),
            Self::AcceptanceLength => {
                ("acceptance_length", "acceptance_length", "acceptance length", "tok/step", Higher)
            }
        };
        Definition { key, field, title, unit, better }
    }

    pub fn of(self, figures: &Figures) -> Option<f64> {
        match self {
            Self::Decode => figures.decode_tok_s,
            Self::Ttft => figures.ttft_s,
            Self::E2e => figures.e2e_s,
            Self::Total => figures.total_tok_s,
            Self::Memory => figures.peak_memory_mib,
            Self::Acceptance => figures.acceptance_rate,
            Self::AcceptanceLength => figures.acceptance_length,
        }
    }
}

impl Row {
    /// Rows hold no ratio of memory or acceptance.
    pub fn ratio(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Decode => self.decode_x,
            Metric::Ttft => self.ttft_x,
            Metric::E2e => self.e2e_x,
            Metric::Total => self.total_x,
            Metric::Memory | Metric::Acceptance | Metric::AcceptanceLength => None,
        }
    }
}

impl Comparison {
    /// Empty for memory and acceptance.
    pub fn ratios(&self, metric: Metric) -> Ratios {
        match metric {
            Metric::Decode => self.decode,
            Metric::Ttft => self.ttft,
            Metric::E2e => self.e2e,
            Metric::Total => self.total,
            Metric::Memory | Metric::Acceptance | Metric::AcceptanceLength => Ratios::default(),
        }
    }
}
