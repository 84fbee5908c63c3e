//! A gate's verdict: the judgement on speed, and the verdict on each candidate's text.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Results, each_once};
use crate::analysis::gate::{Finding, FindingKind, Judgement, Verdict};
use crate::model::{Commit, Fidelity, Place, Summary};
use crate::text::shorten;

/// `bench gate --format json` prints it as it is.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Ruling {
    #[serde(flatten)]
    pub judgement: Judgement,
    /// One for each workload and candidate.
    pub fidelity: Vec<TextCheck>,
    /// By the arm's name, for each arm that has a `rev`.
    pub commits: BTreeMap<String, Commit>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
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
    pub(crate) fn new(mut judgement: Judgement, summary: &Summary) -> Self {
        let results = Results::new(summary);
        let mut fidelity = Vec::new();
        for comparison in &summary.comparisons {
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
        let commits = summary.arms.iter().filter_map(|arm| Some((arm.name.clone(), arm.identity.commit.clone()?)));
        Self { fidelity, commits: commits.collect(), ..judgement.into() }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        each_once(&self.judgement.warnings.iter().collect::<Vec<_>>())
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
