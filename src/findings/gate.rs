//! A gate's verdict: the judgement on speed, and the verdict on each candidate's text.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Results, Rules, Today};
use crate::analysis::gate::{Finding, FindingKind, Judgement, Verdict};
use crate::model::{Commit, Fidelity, FullSummary, Place};
use crate::text::shorten;

/// `bench gate --format json` prints it as it is.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Ruling {
    #[serde(flatten)]
    pub judgement: Judgement,
    /// One for each workload and candidate.
    pub fidelity: Vec<TextCheck>,
    /// By the arm's name, for each arm that has a `rev`.
    pub commits: BTreeMap<String, Commit>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TextCheck {
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    #[serde(flatten)]
    pub fidelity: Fidelity,
    pub sentence: String,
}

impl Ruling {
    /// Degraded text fails a gate, whatever its speed and whatever its weights.
    pub(crate) fn new(mut judgement: Judgement, full: &FullSummary) -> Self {
        let results = Results::new(full);
        let mut fidelity = Vec::new();
        for comparison in &full.summary.comparisons {
            let Some(text) = results.text_verdict(comparison) else { continue };
            let (workload, candidate) = (comparison.workload.clone(), comparison.candidate.clone());
            let message = format!("`{candidate}` fails on its text. {}", text.sentence);
            if text.is_degraded() && judgement.findings.iter().all(|known| !known.message.starts_with(&message)) {
                judgement.verdict = judgement.verdict.max(Verdict::Regressed);
                judgement.findings.insert(
                    0,
                    Finding {
                        kind: FindingKind::ChangedOutput,
                        verdict: Some(Verdict::Regressed),
                        workload: Some(workload.clone()),
                        case: None,
                        arm: Some(candidate.clone()),
                        message: message + &text.fidelity.worst.first().map(quote).unwrap_or_default(),
                    },
                );
            }
            let (baseline, sentence) = (comparison.baseline.clone(), text.sentence);
            fidelity.push(TextCheck { workload, baseline, candidate, fidelity: text.fidelity.clone(), sentence });
        }
        Self { fidelity, ..judgement.into() }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        Today.warnings(&self.judgement.warnings.iter().collect::<Vec<_>>())
    }
}

impl From<Judgement> for Ruling {
    /// With no verdict on the text.
    fn from(judgement: Judgement) -> Self {
        Self { judgement, fidelity: Vec::new(), commits: BTreeMap::new() }
    }
}

fn quote(place: &Place) -> String {
    let [wrote, expected] = [&place.wrote, &place.expected].map(|text| shorten(text, 60));
    format!(" On `{}` it wrote {wrote:?} in place of {expected:?}.", place.case)
}
