//! One definition of an engine's memory, whether it copies its weights or maps them from their file.

use crate::model::ArmIdentity;

/// A Mac's footprint counts copied weights and not mapped ones, so a figure from the samples alone would favour
/// llama.cpp over MLX by a whole model.
pub(super) fn with_mapped_weights(sampled_mib: Option<f64>, arm: &ArmIdentity) -> Option<f64> {
    Some(sampled_mib? + arm.mapped_weights_mib.unwrap_or(0.0).max(0.0))
}
