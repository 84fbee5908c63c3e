//! What `summary.json` has gained since the first release.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Doubt, Fidelity, Kind, Setup};

/// The `drafting` of an arm that is known to make one token a step.
pub const NO_DRAFTING: &str = "none";

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SummaryAnnex {
    /// By workload.
    pub kinds: BTreeMap<String, Kind>,
    /// By workload: how many cases it has, run or not.
    pub cases_offered: BTreeMap<String, usize>,
    /// The plan's cap on replies, where it overrides the workloads' own.
    pub max_tokens: Option<u32>,
    pub requests: RequestsSent,
    /// By the arm's name: how it ran, as far as its engine and the plan say.
    pub setups: BTreeMap<String, Setup>,
    /// By the arm's name: its `labels.version`.
    pub versions: BTreeMap<String, String>,
    /// One for each of the summary's cells, in their order.
    #[serde(skip)]
    pub cells: Vec<CellAnnex>,
    /// One for each of the summary's comparisons, in their order.
    #[serde(skip)]
    pub comparisons: Vec<ComparisonAnnex>,
}

/// How the measured requests asked for their text, counted from their records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestsSent {
    pub count: u64,
    /// With a temperature of 0, or a `top_k` of 1.
    pub greedy: u64,
    /// The distinct temperatures of the others: the lowest eight, in order.
    pub temperatures: Vec<f64>,
    /// Not greedy, and with no temperature, so the server chose one.
    pub default_sampling: u64,
    pub thinking_off: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CellAnnex {
    /// The time between two tokens of a reply. Null unless the server sends a token a chunk.
    pub token_gap_p50_s: Option<f64>,
    pub token_gap_p95_s: Option<f64>,
    /// The token cap cut a checked answer before it was right, so that answer is not judged.
    pub cut_short: bool,
    /// The file lists these among the cell's `flags`.
    #[serde(skip)]
    pub doubts: Vec<Doubt>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ComparisonAnnex {
    pub fidelity: Fidelity,
    /// For each row in order, both cells' doubts and those of the pair. The file lists them among the row's `flags`.
    #[serde(skip)]
    pub row_doubts: Vec<Vec<Doubt>>,
}
