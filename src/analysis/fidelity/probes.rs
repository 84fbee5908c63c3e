//! What the untimed probes show with no model at hand. Small models fail them by themselves, so each arm is held against
//! the other.

use itertools::Itertools;

use super::{Finding, ROLES};
use crate::analysis::weights::Weights;
use crate::model::{FidelityVerdict, ProbeCounts, Scores};

/// A near tie can cost an arm one probe.
const CLEAR_LOSS: u32 = 2;

/// Shards send the same probes, so the first that has any speaks for all.
pub(super) fn totals(shards: &[Scores]) -> Vec<ProbeCounts> {
    let Some(shard) = shards.iter().find(|shard| !shard.probes.is_empty()) else { return Vec::new() };
    let mut totals = Vec::new();
    for kind in shard.probes.iter().map(|probe| probe.kind).unique() {
        let probes = shard.probes.iter().filter(|probe| probe.kind == kind).collect_vec();
        let [baseline, candidate] = [0, 1].map(|side| probes.iter().filter(|probe| probe.passed[side]).count() as u32);
        totals.push(ProbeCounts { kind, asked: probes.len() as u32, baseline, candidate });
    }
    totals
}

/// What speaks against the arm on `side`.
pub(super) fn judge(totals: &[ProbeCounts], side: usize, weights: &[Weights; 2]) -> Option<Finding> {
    let passed = |counts: &ProbeCounts, side: usize| [counts.baseline, counts.candidate][side];
    let lost = totals.iter().find(|counts| passed(counts, side) + CLEAR_LOSS <= passed(counts, 1 - side))?;
    let reason = format!(
        "the {} passed {} of {} probes of {}, and the {} {}",
        ROLES[side],
        passed(lost, side),
        lost.asked,
        lost.kind.words(),
        ROLES[1 - side],
        passed(lost, 1 - side),
    );
    // Other weights may just be the weaker model.
    let is_excusable = weights[0].known_to_differ(&weights[1]);
    let verdict = if is_excusable { FidelityVerdict::Inconclusive } else { FidelityVerdict::Degraded };
    Some(Finding { verdict, reason, cause: None })
}
