//! Metrics, statistics, comparisons and verdicts: pure functions of a run's manifest and records.
//!
//! A record becomes a `request::Observed`; those of one batch a [`RoundFigures`]; the rounds a [`Cell`]; and two cells
//! a [`Row`]. `docs/metrics.md` defines every figure.

mod arms;
mod asked;
mod cell;
mod compare;
mod derivation;
mod drafts;
mod drift;
pub(crate) mod fidelity;
mod flag;
pub mod gate;
mod handicaps;
mod lookup;
mod memory;
mod metric;
mod output;
mod request;
pub mod stats;
mod stream;
mod summarizer;
mod token_bounds;
mod token_gaps;

#[cfg(test)]
mod tests;
mod warnings;
mod weights;
mod work;

pub use compare::ratios_over;
pub(crate) use compare::{paired_ratio, ratios};
pub(crate) use derivation::Derivation;
pub use lookup::{CellIndex, Pair};
pub use output::comparable_output;
pub use stream::token_timeline;
pub use summarizer::Summarizer;

use crate::model::Definitions;
pub use crate::model::{
    ArmSummary, Better, Cell, Comparison, Definition, Figures, Flag, LoadFigures, Metric, Ratios, RoundFigures, Row,
    RunFacts, SCHEMA, Summary, Warning, WarningKind,
};

/// Names today's metric definitions. The options that shape a summary (baselines, limits) are part of the plan.
pub fn derivation_sha256() -> String {
    Definitions::TODAY.sha256()
}
