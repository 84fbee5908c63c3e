//! Metrics, statistics, comparisons and verdicts: pure functions of a run's manifest and records.

pub mod gate;
mod summary;

pub use summary::*;
