//! One definition of an engine's memory, whether it copies its weights or maps them from their file.

use crate::model::{ArmSummary, Cell};

/// A Mac's footprint counts copied weights and not mapped ones, so a figure from the samples alone would favour
/// llama.cpp over MLX by a whole model.
pub(super) fn count_mapped_weights(arm: &mut ArmSummary, cells: &mut [Cell]) {
    let Some(mapped_mib) = arm.identity.mapped_weights_mib else { return };
    let add = |memory_mib: &mut Option<f64>| *memory_mib = memory_mib.map(|mib| mib + mapped_mib.max(0.0));
    add(&mut arm.memory_after_load_mib);
    for cell in cells.iter_mut().filter(|cell| cell.arm == arm.name) {
        add(&mut cell.figures.peak_memory_mib);
        cell.rounds.iter_mut().for_each(|round| add(&mut round.figures.peak_memory_mib));
    }
}
