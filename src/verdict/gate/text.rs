//! The gate's verdict on each candidate's text. Degraded text fails, whatever its speed and whatever its weights.

use serde::Serialize;

use super::{Finding, FindingKind};
use crate::model::{Fidelity, Place};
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

/// A check for each comparison, and a finding for each candidate that fails one.
pub(super) fn check(results: &Results) -> (Vec<TextCheck>, Vec<Finding>) {
    let (mut checks, mut findings) = (Vec::new(), Vec::<Finding>::new());
    for comparison in &results.summary.comparisons {
        let Some(text) = results.text_verdict(comparison) else { continue };
        let (workload, candidate) = (comparison.workload.clone(), comparison.candidate.clone());
        if text.is_degraded() && findings.iter().all(|known| known.arm.as_ref() != Some(&candidate)) {
            let example = text.fidelity.worst.first().map(quote).unwrap_or_default();
            let predicate = format!("fails on its text. {}{example}", text.sentence);
            let finding = Finding::of_arm(FindingKind::ChangedOutput, &candidate, &predicate);
            findings.push(Finding { workload: Some(workload.clone()), ..finding });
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
