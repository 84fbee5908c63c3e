//! What `summary.json` has gained since the first release.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Doubt, Fidelity, Kind};

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SummaryAnnex {
    /// By workload.
    pub kinds: BTreeMap<String, Kind>,
    /// One for each of the summary's cells, in their order.
    #[serde(skip)]
    pub cells: Vec<CellAnnex>,
    /// One for each of the summary's comparisons, in their order.
    #[serde(skip)]
    pub comparisons: Vec<ComparisonAnnex>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CellAnnex {
    /// The time between two tokens of a reply. Null unless the server sends a token a chunk.
    pub token_gap_p50_s: Option<f64>,
    pub token_gap_p95_s: Option<f64>,
    /// The token cap cut a checked answer before it was right, so `correct` leaves that answer out.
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
