//! Whether a candidate still writes the right text. `docs/fidelity.md` gives the methods and their error rates.

#[cfg(test)]
mod calibration;
mod margins;
#[cfg(test)]
mod tests;
mod text;

use std::collections::HashMap;

use super::CellIndex;
use crate::model::{
    Comparison, Fidelity, FidelityMethod, FidelityVerdict, Flag, Manifest, Marker, Record, Scores, Summary,
};
use text::Defects;
pub(crate) use text::{before_second_turn, has_reasoning};

/// The value of `reference` that turns scoring off.
pub(crate) const NO_REFERENCE: &str = "none";
/// How many untimed prompts give a verdict enough text. Logprobs give only one margin a reply.
pub(crate) const UNTIMED_FOR_REFERENCE: usize = 16;
pub(crate) const UNTIMED_FOR_LOGPROBS: usize = 24;
const WORST_PLACES: usize = 5;

/// Reads each reply once, and remembers only the cells in which something is amiss.
pub(super) struct Inspector {
    marker: Marker,
    scoring_is_off: bool,
    /// By workload, case and arm.
    amiss: HashMap<[String; 3], Amiss>,
}

#[derive(Default)]
struct Amiss {
    echoed: bool,
    defects: Defects,
}

impl Inspector {
    pub fn new(manifest: &Manifest) -> Self {
        let scoring_is_off = manifest.plan.reference.as_deref() == Some(NO_REFERENCE);
        Self { marker: manifest.marker, scoring_is_off, amiss: HashMap::new() }
    }

    pub fn add(&mut self, record: &Record) {
        if !record.reply.is_complete() {
            return;
        }
        let output = super::comparable_output(&record.reply);
        let echoed = self.marker.is_echoed(record.request.asked().opening(), &output);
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
        let verdicts: Vec<Fidelity> =
            summary.comparisons.iter().map(|it| self.judge(summary, it, &cells, scores)).collect();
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

    fn judge(&self, summary: &Summary, comparison: &Comparison, cells: &CellIndex, scores: &[Scores]) -> Fidelity {
        let Comparison { workload, baseline, candidate, identical, compared, .. } = comparison;
        let is_ours = |it: &&Scores| [&it.workload, &it.baseline, &it.candidate] == [workload, baseline, candidate];
        let shards: Vec<&Scores> = scores.iter().filter(is_ours).collect();
        let mut fidelity = if *compared == 0 {
            unchecked("the arms answered no prompt in common")
        } else if identical == compared {
            Fidelity { verdict: FidelityVerdict::Faithful, method: FidelityMethod::Identical, ..Default::default() }
        } else if !shards.is_empty() {
            margins::judge(&shards, summary.arm(baseline).and_then(|arm| arm.identity.server.model_sha256.as_deref()))
        } else if self.scoring_is_off {
            unchecked("the replies differ, and scoring was turned off")
        } else {
            unchecked("the replies differ, and no reference scored them")
        };
        if fidelity.verdict != FidelityVerdict::Degraded {
            let defects = |case: &str, arm: &str| self.of(workload, case, arm).map(|it| &it.defects);
            if let Some((reason, worst)) = text::judge(comparison, cells, defects) {
                let (verdict, left_out) = (FidelityVerdict::Degraded, fidelity.left_out);
                fidelity = Fidelity { verdict, reason: Some(reason), worst, left_out, ..Default::default() };
            }
        }
        fidelity
    }
}

fn unchecked(reason: &str) -> Fidelity {
    Fidelity { reason: Some(reason.to_owned()), ..Default::default() }
}
