//! Which marker a run's prompts carry, and the prompt of one request.

use anyhow::Result;

use super::arm::Ready;
use super::{Runner, seed};
use crate::model::{Marker, Prompt};
use crate::plan::Resolved;
use crate::workload::{Case, Padding};

pub fn choose(resolved: &Resolved, _: &[Ready]) -> Result<Marker> {
    Ok(resolved.annex.marker.unwrap_or_default())
}

/// One request of a case.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub round: u32,
    pub index: u32,
    pub attempt: u32,
}

/// The prompt that every arm gets for this request.
pub fn prompt(runner: &Runner, case: &Case, slot: Slot, padding: Padding) -> Prompt {
    case.prompt(&seed::marker(runner.manifest.seed, slot.round, &case.info, slot.index, slot.attempt), padding)
}
