//! The verdict on a candidate's text, in plain words, and what it means for a claim of speed.

use super::{Results, number};
use crate::model::{Comparison, Fidelity, FidelityMethod, FidelityVerdict, Flag};

pub struct TextVerdict<'a> {
    pub fidelity: &'a Fidelity,
    /// The text is degraded, and other weights do not explain it.
    pub forbids_a_win: bool,
    /// `Same text up to rounding`.
    pub label: &'static str,
    /// The label with its evidence.
    pub sentence: String,
}

impl TextVerdict<'_> {
    pub fn is_degraded(&self) -> bool {
        self.fidelity.verdict == FidelityVerdict::Degraded
    }
}

impl<'a> Results<'a> {
    /// An arm that is degraded on one workload is degraded on all. Null where no text is known, as in an imported file.
    pub fn text_verdict(&self, comparison: &Comparison) -> Option<TextVerdict<'a>> {
        let own = self.summary.comparison(&comparison.workload, &comparison.candidate)?.fidelity.as_ref()?;
        let others = self.summary.comparisons.iter().filter(|other| other.candidate == comparison.candidate);
        let mut all = [own].into_iter().chain(others.filter_map(|other| other.fidelity.as_ref()));
        let fidelity = all.find(|fidelity| fidelity.verdict == FidelityVerdict::Degraded).unwrap_or(own);

        // Other weights may choose other words. They do not excuse text that is plainly broken.
        let is_a_cost = comparison.flags.contains(&Flag::DifferentWeights) && fidelity.method != FidelityMethod::Text;
        let label = match (fidelity.verdict, fidelity.method) {
            (FidelityVerdict::Faithful, FidelityMethod::Identical) => "Same text",
            // The candidate is closer to the reference than its baseline is.
            (FidelityVerdict::Faithful, _) if fidelity.reason.is_some() => "Faithful text",
            (FidelityVerdict::Faithful, _) => "Same text up to rounding",
            (FidelityVerdict::Degraded, _) if is_a_cost => "Degraded text, at the cost of other weights",
            (FidelityVerdict::Degraded, _) => "Degraded text",
            (FidelityVerdict::Inconclusive, _) => "Text check inconclusive",
            (FidelityVerdict::Unchecked, _) => "Text unchecked",
        };
        Some(TextVerdict {
            fidelity,
            forbids_a_win: fidelity.verdict == FidelityVerdict::Degraded && !is_a_cost,
            label,
            sentence: format!("{label}: {}.", self.evidence(comparison, fidelity)),
        })
    }

    fn evidence(&self, comparison: &Comparison, fidelity: &Fidelity) -> String {
        let scored = fidelity.candidate.as_ref().zip(fidelity.baseline.as_ref());
        let agreement = scored.filter(|_| fidelity.method == FidelityMethod::Reference).map(|(ours, theirs)| {
            let [ours, theirs] = [ours, theirs].map(|arm| number::percent(arm.agreement));
            let [candidate, baseline] = [&comparison.candidate, &comparison.baseline].map(|arm| self.name(arm));
            if ours == theirs {
                format!("both agree with the reference on {ours} of tokens")
            } else {
                format!("{candidate} agrees with the reference on {ours} of tokens, and {baseline} on {theirs}")
            }
        });
        match (agreement, &fidelity.reason, fidelity.method) {
            (Some(agreement), Some(reason), _) => format!("{agreement}; {reason}"),
            (Some(agreement), None, _) => agreement,
            (None, Some(reason), _) => reason.clone(),
            (None, None, FidelityMethod::Identical) => "every output is identical".to_owned(),
            (None, None, FidelityMethod::Logprobs) => "where the replies part, the baseline had a near tie".to_owned(),
            (None, None, _) => "no reference scored it".to_owned(),
        }
    }
}
