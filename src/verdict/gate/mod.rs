//! Whether a candidate may pass against its baseline. `docs/gate.md` gives the method.

mod checks;
mod judgement;
#[cfg(test)]
mod simulation;
mod stored;
#[cfg(test)]
mod tests;
mod text;
mod trial;
mod waits;

pub use judgement::{Finding, FindingKind, Judgement, Test, Verdict};
pub use stored::judge_against;
pub use trial::LARGE;

use super::Results;
use crate::model::{Policy, Summary};
use crate::store::Run;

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
    pub fn of(run: &Run) -> Self {
        let plan = &run.manifest.plan;
        // A shard cannot judge the whole, so it never adds rounds.
        let is_whole = run.parts.iter().all(|part| part.manifest.shard.is_none());
        let looks = match &plan.gate {
            Some(policy) if is_whole => policy.looks(plan.rounds()),
            _ => 1,
        };
        Self { rounds: run.manifest.rounds, stored_rounds: None, looks }
    }

    fn baseline_rounds(self) -> u32 {
        self.stored_rounds.unwrap_or(self.rounds)
    }
}

/// Judges every candidate of a summary against its baseline.
pub fn judge(summary: &Summary, policy: &Policy, design: Design) -> Judgement {
    let results = Results::new(summary);
    let mut findings = Vec::new();
    let broken = checks::of_data(&results, design);
    let (tests, unmeasured) = trial::run(&results, policy, design);
    // Broken data is the cause of whatever could not be measured.
    if broken.is_empty() {
        findings.extend(checks::unlike_work(&results));
        findings.extend(unmeasured);
    }
    findings.extend(broken);
    findings.extend(checks::beyond_budget(summary));
    findings.extend(checks::exact(&results, policy));
    findings.extend(trial::tolerated_losses(&results, &tests));
    findings.extend(waits::check(&results, &tests, design));
    let commits = summary.arms.iter().filter_map(|arm| Some((arm.name.clone(), arm.identity.commit.clone()?)));
    let on_speed = Judgement::new(design, tests, findings);
    // Empty replies degrade the text too, but the run is then invalid, and must not become merely regressed.
    let (fidelity, on_text) = text::check(&results);
    Judgement {
        verdict: on_text.iter().filter_map(|finding| finding.verdict).fold(on_speed.verdict, Verdict::max),
        findings: [on_speed.findings, on_text].concat(),
        warnings: summary.warnings.clone(),
        fidelity,
        commits: commits.collect(),
        ..on_speed
    }
}

/// The rounds at which to look next, for a run that began with `first_rounds`. `None` once the verdict is decided, or
/// at the maximum.
pub fn next_rounds(policy: &Policy, first_rounds: u32, summary: &Summary) -> Option<u32> {
    let rounds = summary.run.rounds;
    let next = policy.look_after(rounds)?;
    let design = Design { rounds, stored_rounds: None, looks: policy.looks(first_rounds) };
    // The text is scored after the last round, and more rounds would not help it.
    (judge(summary, policy, design).waiving_unjudged_text().verdict == Verdict::Inconclusive).then_some(next)
}
