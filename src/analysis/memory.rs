//! One definition of an engine's memory, whether it copies its weights or maps them from their file.

use std::collections::BTreeMap;

use crate::model::{ArmSummary, Cell};

/// A Mac's footprint counts copied weights and not mapped ones, so a figure from the samples alone would favour
/// llama.cpp over MLX by a whole model. `mapped_mib` is by the arm's name, and empty where the samples count both.
pub(super) fn count_mapped_weights(arms: &mut [ArmSummary], cells: &mut [Cell], mapped_mib: &BTreeMap<String, f64>) {
    let add = |arm: &str, memory_mib: &mut Option<f64>| {
        if let (Some(memory_mib), Some(mapped_mib)) = (memory_mib, mapped_mib.get(arm)) {
            *memory_mib += mapped_mib.max(0.0);
        }
    };
    for arm in arms {
        add(&arm.name, &mut arm.memory_after_load_mib);
    }
    for cell in cells {
        add(&cell.arm, &mut cell.figures.peak_memory_mib);
        cell.rounds.iter_mut().for_each(|round| add(&cell.arm, &mut round.figures.peak_memory_mib));
    }
}
