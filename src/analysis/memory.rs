//! One definition of an engine's memory, whether it copies its weights or maps them from their file.

use super::stats;
use crate::model::{ArmIdentity, Cell};

/// What a machine must hold to run all of `cells`. A mean would water it down with the lighter cases.
pub fn highest_peak_mib<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Option<f64> {
    stats::max(&cells.into_iter().filter_map(|cell| cell.figures.peak_memory_mib).collect::<Vec<_>>())
}

/// A Mac's footprint counts copied weights and not mapped ones, so a figure from the samples alone would favour
/// llama.cpp over MLX by a whole model.
pub(super) fn with_mapped_weights(sampled_mib: Option<f64>, arm: &ArmIdentity) -> Option<f64> {
    Some(sampled_mib? + arm.mapped_weights_mib.unwrap_or(0.0).max(0.0))
}
