//! The gate's verdict on each candidate's text. Degraded text fails, whatever its speed and whatever its weights, and
//! text that could not be judged does not pass.

use serde::Serialize;

use super::{Finding, FindingKind};
use crate::model::{Fidelity, FidelityVerdict, Place};
use crate::text::shorten;
use crate::verdict::Results;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TextCheck {
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    #[serde(flatten)]
    pub fidelity: Fidelity,
    pub sentence: String,
}

/// A check for each comparison, and a finding for each candidate that does not pass one.
pub(super) fn check(results: &Results) -> (Vec<TextCheck>, Vec<Finding>) {
    let (mut checks, mut findings) = (Vec::new(), Vec::<Finding>::new());
    for comparison in &results.summary.comparisons {
        let Some(text) = results.text_verdict(comparison) else { continue };
        let (workload, candidate) = (comparison.workload.clone(), comparison.candidate.clone());
        let is_stored = results.summary.arm(&comparison.baseline).is_some_and(|arm| arm.identity.is_stored);
        let found = match text.fidelity.verdict {
            FidelityVerdict::Degraded => {
                let example = text.fidelity.worst.first().map(quote).unwrap_or_default();
                Some((FindingKind::ChangedOutput, format!("fails on its text. {}{example}", text.sentence)))
            }
            FidelityVerdict::Inconclusive | FidelityVerdict::Unchecked if !text.fidelity.waived => {
                let help = match is_stored {
                    true => "Against a stored run only identical text passes, which takes the same --seed. Waive",
                    false => "Name weights to judge by with --reference MODEL, or waive",
                };
                let predicate = format!("wrote text that could not be judged. {help} the check with --reference none.");
                Some((FindingKind::UnjudgedText, predicate))
            }
            _ => None,
        };
        if let Some((kind, predicate)) = found
            && findings.iter().all(|known| known.arm.as_ref() != Some(&candidate))
        {
            findings
                .push(Finding { workload: Some(workload.clone()), ..Finding::of_arm(kind, &candidate, &predicate) });
        }
        let (baseline, sentence) = (comparison.baseline.clone(), text.sentence);
        checks.push(TextCheck { workload, baseline, candidate, fidelity: text.fidelity.clone(), sentence });
    }
    (checks, findings)
}

fn quote(place: &Place) -> String {
    let [wrote, expected] = [&place.wrote, &place.expected].map(|text| shorten(text, 60));
    format!(" On `{}` it wrote {wrote:?} in place of {expected:?}.", place.case)
}
