//! Whether two arms write the right text. `docs/fidelity.md` gives the methods.

mod calls;
mod coverage;
mod digest;
mod evidence;
mod margins;
mod probes;
mod sampling;
mod second;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use std::collections::{BTreeMap, HashMap};

use super::weights::Weights;
use super::{CellIndex, Definitions};
use crate::model::FidelityVerdict::{Degraded, Faithful};
use crate::model::{
    Cause, Comparison, Fidelity, FidelityMethod, FidelityVerdict, Flag, LeftOut, Manifest, Place, Record, Scores,
    Summary,
};
pub(crate) use calls::makes_a_valid_call;
pub(crate) use coverage::ENOUGH_COVERAGE;
pub(crate) use digest::{Digests, OutputKind, ReplyPair};
use evidence::Contenders;
use text::Defects;
pub(crate) use text::{before_second_turn, is_plainly_broken};

/// The value of `reference` that turns scoring off.
pub(crate) const NO_REFERENCE: &str = "none";
/// What the name of an untimed prompt begins with.
pub(crate) const UNTIMED: &str = "untimed/";
/// In logits. One margin of this size forbids `faithful`.
pub(crate) const UNEXPLAINED_MARGIN: f64 = 3.0;
const WORST_PLACES: usize = 5;
/// The preset of a server that no other recognises.
const UNKNOWN_ENGINE: &str = "generic";
/// The two sides of a comparison.
const BASELINE: usize = 0;
const CANDIDATE: usize = 1;
const ROLES: [&str; 2] = ["baseline", "candidate"];

/// What speaks against one arm: `degraded`, or `inconclusive`.
struct Finding {
    verdict: FidelityVerdict,
    reason: String,
    cause: Option<Cause>,
}

/// Reads each reply once, and keeps a digest of it.
pub(super) struct Inspector<'a> {
    manifest: &'a Manifest,
    definitions: Definitions,
    digests: Digests,
    /// By workload, case and arm.
    amiss: HashMap<[String; 3], Amiss>,
}

#[derive(Default)]
struct Amiss {
    echoed: bool,
    defects: Defects,
}

impl<'a> Inspector<'a> {
    pub fn new(manifest: &'a Manifest, definitions: Definitions) -> Self {
        Self { manifest, definitions, digests: Digests::default(), amiss: HashMap::new() }
    }

    pub fn add(&mut self, record: &Record) {
        if !record.reply.is_complete() {
            return;
        }
        if self.manifest.arms.len() > 1 {
            self.digests.add(record);
        }
        let output = self.definitions.comparable_output(record);
        let echoed = self.manifest.marker.is_echoed(record.request.asked().opening(), &output);
        let defect = text::defect(&record.reply, &output);
        if echoed || defect.is_some() {
            let key = [&record.workload, &record.case, &record.arm].map(String::clone);
            let amiss = self.amiss.entry(key).or_default();
            amiss.echoed |= echoed;
            if let Some(defect) = defect {
                amiss.defects.add(defect, &output);
            }
        }
    }

    pub fn finish(self, summary: &mut Summary, scores: &[Scores]) {
        let echoed = |workload: &str, case: &str, arm: &str| self.of(workload, case, arm).is_some_and(|it| it.echoed);
        for cell in &mut summary.cells {
            if echoed(&cell.workload, &cell.case, &cell.arm) {
                cell.flags.push(Flag::MarkerEchoed);
            }
        }
        let cells = CellIndex::of(&summary.cells);
        let judge = if self.definitions.vouches_only_for_what_was_read() {
            Self::judge
        } else {
            Self::judge_the_candidate_alone
        };
        let verdicts: Vec<Fidelity> = summary.comparisons.iter().map(|it| judge(&self, it, &cells, scores)).collect();
        for (comparison, verdict) in summary.comparisons.iter_mut().zip(verdicts) {
            let Comparison { workload, baseline, candidate, rows, fidelity, .. } = comparison;
            *fidelity = Some(verdict);
            for row in rows {
                if echoed(workload, &row.case, baseline) || echoed(workload, &row.case, candidate) {
                    row.flags.push(Flag::MarkerEchoed);
                }
            }
        }
    }

    fn of(&self, workload: &str, case: &str, arm: &str) -> Option<&Amiss> {
        if self.amiss.is_empty() { None } else { self.amiss.get(&[workload, case, arm].map(str::to_owned)) }
    }

    fn judge(&self, comparison: &Comparison, cells: &CellIndex, scores: &[Scores]) -> Fidelity {
        let mut fidelity = self.by_scores(comparison, scores);
        let defects = [BASELINE, CANDIDATE].map(|side| self.defects(comparison, cells, side));
        let is_broken = defects.each_ref().map(Option::is_some);
        for (side, defect) in defects.into_iter().enumerate() {
            let Some((reason, worst)) = defect else { continue };
            // Scores say more than a defect does, unless they excuse it.
            if [fidelity.baseline_degraded, fidelity.verdict == Degraded][side] && fidelity.cause.is_none() {
                continue;
            }
            // Logprobs accuse whichever arm did not give them, however broken the one that did.
            let Fidelity { left_out, coverage, waived, tool_calls, probes, .. } = fidelity;
            fidelity = Fidelity {
                reason: Some(reason),
                worst,
                left_out,
                coverage,
                waived,
                tool_calls,
                probes,
                ..Fidelity::default()
            };
            fidelity.baseline_degraded = is_broken[BASELINE];
            fidelity.accuse(side);
        }
        fidelity
    }

    /// Two arms that were not scored against each other may both have been against a third, the run's own baseline.
    fn by_scores(&self, comparison: &Comparison, scores: &[Scores]) -> Fidelity {
        let arms = [&*comparison.baseline, &comparison.candidate];
        let direct = self.between(comparison, arms, scores);
        if direct.verdict != FidelityVerdict::Unchecked || !shards(comparison, arms, scores).is_empty() {
            return direct;
        }
        let planned = self.manifest.arms.iter().map(|arm| &*arm.name).filter(|third| !arms.contains(third));
        let scored =
            planned.filter(|third| arms.iter().any(|arm| !shards(comparison, [third, arm], scores).is_empty()));
        let mut through = scored.map(|third| arms.map(|arm| self.between(comparison, [third, arm], scores)));
        match through.find(|both| both.iter().all(|it| it.verdict != FidelityVerdict::Unchecked)) {
            Some(both) => Fidelity { tool_calls: direct.tool_calls, ..verdict::through_a_third(both) },
            None => direct,
        }
    }

    fn between(&self, comparison: &Comparison, arms: [&str; 2], scores: &[Scores]) -> Fidelity {
        let pairs = self.digests.pairs(&comparison.workload, comparison.rows.iter().map(|row| &*row.case), arms);
        let shards = shards(comparison, arms, scores);
        let servers = arms.map(|name| self.manifest.arms.iter().find(|arm| arm.name == name).map(|arm| &arm.server));
        let judges = |side: usize| {
            let sha256 = servers[side].and_then(|server| server.model_sha256.as_ref());
            shards.iter().any(|shard| match &shard.reference {
                Some(reference) if shard.method == FidelityMethod::Logprobs => reference.name == arms[side],
                Some(reference) => sha256.is_some() && reference.sha256.as_ref() == sha256,
                None => false,
            })
        };
        let presets = servers.map(|server| server.map(|server| &*server.preset));
        let contenders = Contenders {
            weights: arms.map(|arm| Weights::of_arm(self.manifest, arm)),
            judges: [BASELINE, CANDIDATE].map(judges),
            same_engine: presets[0] == presets[1] && presets[0] != Some(UNKNOWN_ENGINE),
        };
        verdict::of(&pairs, &shards, &contenders, self.scoring_is_off())
    }

    fn defects(&self, comparison: &Comparison, cells: &CellIndex, side: usize) -> Option<(String, Vec<Place>)> {
        text::judge(comparison, cells, side, |case, arm| self.of(&comparison.workload, case, arm).map(|it| &it.defects))
    }

    fn scoring_is_off(&self) -> bool {
        self.manifest.plan.reference.as_deref() == Some(NO_REFERENCE)
    }

    fn judge_the_candidate_alone(&self, comparison: &Comparison, cells: &CellIndex, scores: &[Scores]) -> Fidelity {
        let Comparison { baseline, candidate, identical, compared, .. } = comparison;
        let of_this_baseline: Vec<Scores> = scores.iter().filter(|it| it.baseline == *baseline).cloned().collect();
        let shards = shards(comparison, [baseline, candidate], &of_this_baseline);
        let fidelity = if *compared == 0 {
            unchecked(verdict::NO_COMMON_PROMPT)
        } else if identical == compared {
            Fidelity { verdict: Faithful, method: FidelityMethod::Identical, ..Default::default() }
        } else if shards.is_empty() {
            unchecked(verdict::not_scored(self.scoring_is_off()))
        } else {
            let arm = self.manifest.arms.iter().find(|arm| arm.name == *baseline);
            second::judge(&shards, arm.and_then(|arm| arm.server.model_sha256.as_deref()))
        };
        match self.defects(comparison, cells, CANDIDATE) {
            Some((reason, worst)) if fidelity.verdict != Degraded => {
                Fidelity { verdict: Degraded, worst, left_out: fidelity.left_out, ..unchecked(&reason) }
            }
            _ => fidelity,
        }
    }
}

/// The scores of two arms on a comparison's workload, with the first as the baseline, however they were stored.
fn shards(comparison: &Comparison, [baseline, candidate]: [&str; 2], scores: &[Scores]) -> Vec<Scores> {
    let mut shards = Vec::new();
    for shard in scores.iter().filter(|shard| shard.workload == comparison.workload) {
        if shard.baseline == baseline && shard.candidate == candidate {
            shards.push(shard.clone());
        } else if shard.baseline == candidate && shard.candidate == baseline {
            shards.push(shard.mirrored());
        }
    }
    shards
}

fn left_out(shards: &[Scores]) -> BTreeMap<LeftOut, u32> {
    let mut sums = BTreeMap::<LeftOut, u32>::new();
    for (cause, replies) in shards.iter().flat_map(|shard| &shard.left_out) {
        let sum = sums.entry(*cause).or_default();
        *sum = sum.saturating_add(*replies);
    }
    sums
}

/// McNemar's statistic: if chance alone is at work, each event is as likely to be either arm's.
fn lead_z(own: usize, other: usize) -> f64 {
    (own as f64 - other as f64) / ((own + other) as f64).max(1.0).sqrt()
}

fn unchecked(reason: &str) -> Fidelity {
    Fidelity { reason: Some(reason.to_owned()), ..Default::default() }
}
