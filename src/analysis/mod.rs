//! Metrics, statistics and comparisons: pure functions of a run's manifest and records.
//!
//! A record becomes a `request::Observed`; those of one batch a [`RoundFigures`]; the rounds a [`Cell`]; and two cells
//! a [`Row`]. `docs/metrics.md` defines every figure.

mod arms;
mod asked;
mod cell;
mod compare;
mod conversation;
mod definitions;
pub mod divergence;
mod drafts;
mod drift;
mod estimate;
pub(crate) mod fidelity;
mod flag;
mod handicaps;
mod lookup;
mod memory;
mod output;
mod request;
mod rounds;
pub mod stats;
mod stream;
mod summarizer;
mod token_bounds;
mod token_gaps;

#[cfg(test)]
pub mod tests;
mod warnings;
pub mod weights;
mod withheld;
mod work;

pub use definitions::Definitions;
pub use estimate::{Gains, TAIL};
pub use lookup::{CellIndex, Pair};
pub use memory::highest_peak_mib;
pub use output::{Difference, Said};
pub use stream::token_timeline;
pub use summarizer::Summarizer;
pub use withheld::is_drafted_from_memory;
