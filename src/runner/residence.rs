//! Whether a gate's servers keep running together although the plan did not ask for it.
//!
//! That saves the starts, and pairs the arms case by case, so the gate needs fewer rounds. But a wrong guess would
//! measure swapping, so every doubt means no.

use super::arm::{self, Ready};
use crate::model::HostFacts;
use crate::plan::Resolved;

/// These take the memory that their model and context need. Others claim a share of whatever there is.
const FRUGAL_PRESETS: [&str; 2] = ["builtin", "llama.cpp"];
/// A cache for this many tokens is smaller than the weights.
const MOST_CACHED_TOKENS: u64 = 8192;
const OVERHEAD_MIB: u64 = 512;

pub fn is_wanted(resolved: &Resolved, arms: &[Ready], host: &HostFacts) -> bool {
    let restarts = resolved.plan.restart.unwrap_or(resolved.plan.gate.is_none());
    // The size of a graphics card's own memory is not known here.
    let has_one_memory = host.gpus.iter().all(|gpu| host.chip.as_deref().is_some_and(|chip| gpu.starts_with(chip)));
    !restarts
        && has_one_memory
        && needed_mib(resolved, arms).zip(host.memory_mib).is_some_and(|(needed, all)| 2 * needed <= all)
}

/// A generous estimate for all arms together, if each is of a kind that allows one.
fn needed_mib(resolved: &Resolved, arms: &[Ready]) -> Option<u64> {
    let (context, slots) = arm::room(resolved);
    let mut needed = 0;
    for (arm, ready) in resolved.plan.arms.iter().zip(arms) {
        let Ready::Startable(launcher) = ready else { return None };
        let tokens =
            arm.context.map_or(context, |length| length.0).saturating_mul(arm.parallel.unwrap_or(slots).into());
        let sets_size = |word: &String| {
            ["-c", "--ctx-size", "--context", "-md", "--model-draft", "--draft"]
                .iter()
                .any(|flag| word.split('=').next() == Some(flag))
        };
        let has_drafter = arm.draft.as_deref().is_some_and(|draft| !["none", "lookup"].contains(&draft));
        let is_frugal = FRUGAL_PRESETS.iter().any(|preset| arm.target.eq_ignore_ascii_case(preset));
        if !is_frugal || tokens > MOST_CACHED_TOKENS || has_drafter || arm.args.iter().any(sets_size) {
            return None;
        }
        // The file of a split model is only its first part.
        let model = launcher.model().filter(|file| !file.contains("-00001-of-"))?;
        needed += 2 * (std::fs::metadata(model).ok()?.len() >> 20) + OVERHEAD_MIB;
    }
    Some(needed)
}
