//! Whether a gate's servers keep running together although the plan did not ask for it.
//!
//! That saves the starts, and pairs the arms case by case, so the gate needs fewer rounds. But a wrong guess would
//! measure swapping, so every doubt means no.

use super::arm::{self, Ready};
use crate::model::{Arm, HostFacts};
use crate::plan::Resolved;

/// These take the memory that their model and context need. Others claim a share of whatever there is.
const FRUGAL_PRESETS: [&str; 2] = ["builtin", "llama.cpp"];
/// A cache for this many tokens is smaller than the weights.
const MOST_CACHED_TOKENS: u64 = 8192;
const OVERHEAD_MIB: u64 = 512;

pub fn is_wanted(resolved: &Resolved, arms: &[Ready], host: &HostFacts) -> bool {
    let needed = resolved.plan.arms.iter().zip(arms).map(|(arm, ready)| needed_mib(resolved, arm, ready)).sum();
    fit_together(resolved, needed, host)
}

pub(super) fn fit_together(resolved: &Resolved, needed_mib: Option<u64>, host: &HostFacts) -> bool {
    let restarts = resolved.plan.restart.unwrap_or(resolved.plan.gate.is_none());
    !restarts && needed_mib.zip(host.shared_memory_mib()).is_some_and(|(needed, all)| 2 * needed <= all)
}

impl HostFacts {
    /// The memory that any engine can use. The size of a graphics card's own is not known here.
    pub(crate) fn shared_memory_mib(&self) -> Option<u64> {
        let has_one_memory = self.gpus.iter().all(|gpu| self.chip.as_deref().is_some_and(|chip| gpu.starts_with(chip)));
        self.memory_mib.filter(|_| has_one_memory)
    }
}

/// A generous estimate, if the arm is of a kind that allows one.
pub(super) fn needed_mib(resolved: &Resolved, arm: &Arm, ready: &Ready) -> Option<u64> {
    let (context, slots) = arm::room(resolved);
    let Ready::Startable(launcher) = ready else { return None };
    let tokens = arm.context.map_or(context, |length| length.0).saturating_mul(arm.parallel.unwrap_or(slots).into());
    let sets_size = |word: &String| {
        ["-c", "--ctx-size", "--context", "-md", "--model-draft", "--draft"]
            .iter()
            .any(|flag| word.split('=').next() == Some(flag))
    };
    // In a race, `auto` finds at most a head, which is small.
    let is_small = |draft: &str| ["none", "lookup"].contains(&draft) || draft == "auto" && resolved.race.is_some();
    let has_drafter = !arm.draft.as_deref().is_none_or(is_small);
    let is_frugal = FRUGAL_PRESETS.iter().any(|preset| arm.target.eq_ignore_ascii_case(preset));
    if !is_frugal || tokens > MOST_CACHED_TOKENS || has_drafter || arm.args.iter().any(sets_size) {
        return None;
    }
    // The file of a split model is only its first part.
    let model = launcher.model().filter(|file| !file.contains("-00001-of-"))?;
    Some(2 * (std::fs::metadata(model).ok()?.len() >> 20) + OVERHEAD_MIB)
}
