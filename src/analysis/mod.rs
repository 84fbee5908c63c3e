//! Metrics, statistics, comparisons and verdicts: pure functions of a run's manifest and records.
//!
//! A record becomes a `request::Observed`; those of one batch a [`RoundFigures`]; the rounds a [`Cell`]; and two cells
//! a [`Row`]. `docs/metrics.md` defines every figure.

mod arms;
mod cell;
mod compare;
mod drafts;
mod drift;
mod flag;
pub mod gate;
mod lookup;
mod metric;
mod output;
mod request;
pub mod stats;
mod stream;
mod summarizer;
mod summary;
#[cfg(test)]
mod tests;
mod warnings;
mod weights;

pub use compare::ratios_over;
pub use lookup::{CellIndex, Pair};
pub use metric::{Better, Definition, Metric};
pub use output::comparable_output;
pub use stream::token_timeline;
pub use summarizer::Summarizer;
pub use summary::*;

/// The shape of `summary.json`.
pub const SCHEMA: u32 = 1;

/// Raise this with any change that can alter a figure or flag derived from the same records.
const DEFINITIONS: u32 = 1;

/// Names today's metric definitions. The options that shape a summary (baselines, limits) are part of the plan.
pub fn derivation_sha256() -> String {
    crate::hash::of_bytes(format!("bench summary schema {SCHEMA}, metric definitions {DEFINITIONS}"))
}
