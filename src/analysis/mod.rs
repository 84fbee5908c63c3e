//! Metrics, statistics, comparisons and verdicts: pure functions of a run's manifest and records.
//!
//! A record becomes a `request::Observed`; those of one batch a [`RoundFigures`]; the rounds a [`Cell`]; and two cells
//! a [`Row`]. `docs/metrics.md` defines every figure.

mod arms;
mod asked;
mod cell;
mod compare;
mod definitions;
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

pub(crate) use compare::{paired_ratio, ratios};
pub use definitions::Definitions;
pub use lookup::{CellIndex, Pair};
pub use output::comparable_output;
pub use stream::token_timeline;
pub use summarizer::Summarizer;
