//! Verdicts on a candidate against its baseline. `docs/gate.md` gives the method and its error rates.

mod checks;
mod judgement;

mod series;
#[cfg(test)]
mod simulation;
mod stored;
#[cfg(test)]
mod tests;
mod trial;

pub use judgement::{Finding, FindingKind, Judgement, Test, Verdict};
pub(crate) use series::log_gains;
pub use stored::Against;

use super::Pair;
use crate::model::{Comparison, Policy, Summary, Tolerance};

/// How a run was made, as far as the statistics must know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Design {
    /// The rounds that a candidate must have.
    pub rounds: u32,
    /// Those of a stored baseline. Its rounds are not paired with the candidate's.
    pub stored_rounds: Option<u32>,
    /// How often the run could be judged before it ended. The error rates are spread over these.
    pub looks: u32,
}

impl Design {
    fn baseline_rounds(self) -> u32 {
        self.stored_rounds.unwrap_or(self.rounds)
    }
}

/// A comparison with the cells of its rows.
struct Compared<'a> {
    comparison: &'a Comparison,
    pairs: Vec<Pair<'a>>,
}

/// Judges every candidate of a summary against its baseline.
pub fn judge(summary: &Summary, policy: &Policy, design: Design) -> Judgement {
    let index = summary.index();
    let compare = |comparison| Compared { comparison, pairs: index.pairs(comparison) };
    let compared: Vec<Compared> = summary.comparisons.iter().map(compare).collect();
    let mut findings = checks::of_data(summary, &compared, design);
    let (tests, unmeasured) = trial::run(&compared, policy, design);
    // Broken data is the cause of whatever could not be measured.
    if findings.is_empty() {
        findings.extend(checks::unlike_work(&compared));
        findings.extend(unmeasured);
    }
    findings.extend(checks::exact(&compared, policy));
    Judgement::new(design, tests, findings, summary.warnings.clone())
}

/// The rounds at which to look next, for a run that began with `first_rounds`. `None` once the verdict is decided, or
/// at the maximum.
pub fn next_rounds(policy: &Policy, first_rounds: u32, summary: &Summary) -> Option<u32> {
    let rounds = summary.run.rounds;
    let next = policy.look_after(rounds)?;
    let design = Design { rounds, stored_rounds: None, looks: policy.looks(first_rounds) };
    (judge(summary, policy, design).verdict == Verdict::Inconclusive).then_some(next)
}
