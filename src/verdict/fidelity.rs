//! The verdict on the arms' text, in plain words, and what it means for a claim of speed.

use itertools::Itertools;

use super::{Results, number};
use crate::analysis::fidelity::ENOUGH_COVERAGE;
use crate::lists::join;
use crate::model::{Cause, Comparison, Fidelity, FidelityMethod, FidelityVerdict, ProbeCounts, ToolCalls};

pub struct TextVerdict<'a> {
    pub fidelity: &'a Fidelity,
    /// The candidate's text is degraded, and other weights do not explain it.
    pub forbids_a_win: bool,
    /// The same of the baseline's.
    pub forbids_a_loss: bool,
    /// `Same text up to rounding`.
    pub label: &'static str,
    /// The label with its evidence.
    pub sentence: String,
}

impl TextVerdict<'_> {
    pub fn is_degraded(&self) -> bool {
        self.fidelity.verdict == FidelityVerdict::Degraded
    }

    /// Both arms' text was read and found right.
    pub fn is_the_same(&self) -> bool {
        self.fidelity.verdict == FidelityVerdict::Faithful && !self.fidelity.baseline_degraded
    }

    /// For a badge.
    pub fn in_short(&self) -> &'static str {
        match self.fidelity.verdict {
            _ if self.fidelity.cause == Some(Cause::OtherPrompts) => "other prompts",
            FidelityVerdict::Degraded => "degraded text",
            _ if self.fidelity.baseline_degraded => "degraded baseline",
            FidelityVerdict::Faithful => "same text",
            FidelityVerdict::Inconclusive => "text inconclusive",
            FidelityVerdict::Unchecked => "text unchecked",
        }
    }
}

impl<'a> Results<'a> {
    /// An arm that is degraded on one workload is degraded on all. Null where no text is known, as in an imported file.
    pub fn text_verdict(&self, comparison: &Comparison) -> Option<TextVerdict<'a>> {
        let own = self.summary.comparison(&comparison.workload, &comparison.candidate)?.fidelity.as_ref()?;
        let others = self.summary.comparisons.iter().filter(|other| other.candidate == comparison.candidate);
        let all = [own].into_iter().chain(others.filter_map(|other| other.fidelity.as_ref())).collect_vec();
        let of_candidate = all.iter().find(|fidelity| fidelity.verdict == FidelityVerdict::Degraded);
        let fidelity = *of_candidate.or(all.iter().find(|fidelity| fidelity.baseline_degraded)).unwrap_or(&own);

        let is_a_cost = fidelity.cause == Some(Cause::OtherWeights);
        let is_sampled =
            fidelity.candidate.as_ref().is_some_and(|arm| arm.agreement.is_none() && arm.sampling_z.is_some());
        let label = match fidelity.verdict {
            _ if fidelity.cause == Some(Cause::OtherPrompts) => "Other text, from other prompts",
            FidelityVerdict::Degraded if is_a_cost => "Degraded text, at the cost of other weights",
            FidelityVerdict::Degraded => "Degraded text",
            _ if fidelity.baseline_degraded && is_a_cost => "Degraded baseline text, at the cost of other weights",
            _ if fidelity.baseline_degraded => "Degraded baseline text",
            FidelityVerdict::Faithful if fidelity.method == FidelityMethod::Identical => "Same text",
            FidelityVerdict::Faithful if is_sampled => "Text sampled alike",
            FidelityVerdict::Faithful if is_a_sample(fidelity) => "Same text up to rounding, in a checked sample",
            FidelityVerdict::Faithful => "Same text up to rounding",
            FidelityVerdict::Inconclusive => "Text check inconclusive",
            FidelityVerdict::Unchecked => "Text unchecked",
        };
        let calls = fidelity.tool_calls.map(|calls| self.valid_calls(comparison, calls)).unwrap_or_default();
        Some(TextVerdict {
            fidelity,
            forbids_a_win: fidelity.verdict == FidelityVerdict::Degraded && !is_a_cost,
            forbids_a_loss: fidelity.baseline_degraded && !is_a_cost,
            label,
            sentence: join([format!("{label}: {}.", self.evidence(comparison, fidelity)), calls], " "),
        })
    }

    fn evidence(&self, comparison: &Comparison, fidelity: &Fidelity) -> String {
        if fidelity.method == FidelityMethod::Identical {
            let is_whole = comparison.compared as usize == comparison.rows.len();
            return if is_whole { "every output is identical" } else { "every output that both gave is identical" }
                .to_owned();
        }
        let is_faithful = fidelity.verdict == FidelityVerdict::Faithful;
        let mut clauses = Vec::new();
        if let Some((ours, theirs)) = fidelity.candidate.as_ref().zip(fidelity.baseline.as_ref()) {
            let shares =
                ours.agreement.zip(theirs.agreement).map(|shares| <[f64; 2]>::from(shares).map(number::percent));
            let [candidate, baseline] = [&comparison.candidate, &comparison.baseline].map(|arm| self.name(arm));
            if fidelity.method == FidelityMethod::Logprobs {
                clauses.extend(fidelity.reason.is_none().then(|| "the replies part only at near ties".to_owned()));
            } else if let Some([our_share, their_share]) = shares {
                clauses.push(if our_share == their_share {
                    format!("both agree with the reference on {our_share} of tokens")
                } else {
                    format!("{candidate} agrees with the reference on {our_share} of tokens, and {baseline} on {their_share}")
                });
            }
            if let Some((our_z, their_z)) = ours.sampling_z.zip(theirs.sampling_z).filter(|_| fidelity.reason.is_none())
            {
                clauses.push(format!(
                    "against the distribution that was asked for, z is {our_z:.1} for {candidate} and {their_z:.1} for {baseline}"
                ));
            }
        }
        clauses.extend(fidelity.reason.clone());
        if let Some(coverage) = fidelity.coverage.filter(|_| is_faithful && is_a_sample(fidelity)) {
            clauses.push(format!(
                "{}% of the timed output was identical or drawn at random and judged",
                (100.0 * coverage).floor()
            ));
        }
        clauses.extend(fidelity.unread().filter(|_| is_faithful).map(|causes| format!("replies not read: {causes}")));
        clauses.join("; ")
    }

    fn valid_calls(&self, comparison: &Comparison, ToolCalls { baseline, candidate }: ToolCalls) -> String {
        let arms = [(&comparison.candidate, candidate), (&comparison.baseline, baseline)];
        let [ours, theirs] =
            arms.map(|(arm, calls)| format!("{} of {} for {}", calls.valid, calls.attempted, self.name(arm)));
        format!("Valid tool calls: {ours}, and {theirs}.")
    }
}

fn is_a_sample(fidelity: &Fidelity) -> bool {
    fidelity.coverage.is_some_and(|coverage| coverage < ENOUGH_COVERAGE)
}

impl Fidelity {
    /// What the untimed probes tried, and what came of it.
    pub fn probes_in_words(&self) -> Option<String> {
        let clause = |&ProbeCounts { kind, asked, baseline, candidate }: &ProbeCounts| match baseline + candidate {
            0 => format!("{} untested, since neither arm passed any", kind.words()),
            _ => format!("{}, {candidate} of {asked} passed (the baseline {baseline})", kind.words()),
        };
        (!self.probes.is_empty()).then(|| format!("Untimed probes: {}.", self.probes.iter().map(clause).join("; ")))
    }
}
