//! Weighs what was found against each arm, and what was not read. `faithful` is what remains when both are nothing.

use itertools::Itertools;

use super::coverage::Coverage;
use super::digest::ReplyPair;
use super::evidence::{Contenders, Evidence};
use super::{BASELINE, CANDIDATE, Finding, calls, left_out, probes, unchecked};
use crate::model::FidelityVerdict::{Degraded, Faithful, Inconclusive, Unchecked};
use crate::model::{Fidelity, FidelityMethod, ScoredPair, Scores};

pub(super) const NO_COMMON_PROMPT: &str = "the arms answered no prompt in common";

pub(super) fn not_scored(scoring_is_off: bool) -> &'static str {
    if scoring_is_off {
        "the replies differ, and scoring was turned off"
    } else {
        "the replies differ, and no reference scored them"
    }
}

pub(super) fn of(pairs: &[ReplyPair], shards: &[Scores], arms: &Contenders, scoring_is_off: bool) -> Fidelity {
    let waived = scoring_is_off && shards.is_empty();
    if pairs.is_empty() {
        return Fidelity { waived, ..unchecked(NO_COMMON_PROMPT) };
    }
    let coverage = Coverage::of(pairs, shards);
    let (tool_calls, probes) = (calls::totals(pairs), probes::totals(shards));
    let identical = Fidelity {
        verdict: Faithful,
        method: FidelityMethod::Identical,
        coverage: Some(coverage.share),
        tool_calls,
        probes,
        ..Fidelity::default()
    };
    let mut fidelity =
        Fidelity { method: FidelityMethod::Text, waived, left_out: left_out(shards), ..identical.clone() };
    if let Some(first) = shards.iter().find(|shard| !shard.pairs.is_empty()).or(shards.first()) {
        (fidelity.method, fidelity.reference) = (first.method, first.reference.clone());
    }

    let evidence = Evidence::of(shards, pairs, arms);
    if let Some(evidence) = &evidence {
        [fidelity.baseline, fidelity.candidate] = evidence.agreements.clone().map(Some);
    }
    let misfit = evidence.as_ref().and_then(Evidence::misfit);
    let evidence = evidence.filter(|_| misfit.is_none());
    let mut findings: Vec<(usize, Finding)> = Vec::new();
    for side in [BASELINE, CANDIDATE] {
        let of_scores = evidence.as_ref().and_then(|evidence| evidence.judge(side));
        let found = [of_scores, calls::judge(pairs, side), probes::judge(&fidelity.probes, side, &arms.weights)];
        findings.extend(found.into_iter().flatten().map(|finding| (side, finding)));
    }

    let differs = pairs.iter().any(ReplyPair::differs);
    if !differs && findings.is_empty() {
        return identical;
    }
    let is_timed = |pair: &ScoredPair| pair.round.is_some() && pair.candidate.tokens > 0;
    let unread = fidelity.unread();
    (fidelity.verdict, fidelity.reason) = if !differs {
        (Faithful, None)
    } else if shards.is_empty() {
        (Unchecked, Some(not_scored(scoring_is_off).to_owned()))
    } else if !shards.iter().flat_map(|shard| &shard.pairs).any(is_timed) {
        let causes = unread.map(|causes| format!(" ({causes})")).unwrap_or_default();
        (Unchecked, Some(format!("none of the replies that differ could be scored{causes}")))
    } else if misfit.is_some() {
        (Unchecked, misfit)
    } else if !coverage.is_enough {
        let percent = (100.0 * coverage.share).floor();
        let unread = unread.map(|causes| format!("; replies not read: {causes}")).unwrap_or_default();
        (Inconclusive, Some(format!("only {percent}% of the timed output was identical or judged{unread}")))
    } else {
        evidence.as_ref().and_then(Evidence::shortage).map_or((Faithful, None), |reason| (Inconclusive, Some(reason)))
    };

    // The gravest comes last, and gives the reason. One that nothing explains is graver than one that something does.
    findings.sort_by_key(|(_, finding)| (finding.verdict == Degraded, finding.cause.is_none()));
    let suspect = findings.last().map_or(CANDIDATE, |(side, _)| *side);
    let is_degraded = |side| findings.iter().any(|(of, finding)| *of == side && finding.verdict == Degraded);
    let degraded = [BASELINE, CANDIDATE].map(is_degraded);
    for (side, Finding { verdict, reason, cause }) in findings {
        (fidelity.reason, fidelity.cause) = (Some(reason), cause);
        if verdict == Degraded {
            fidelity.accuse(side);
        } else if !degraded[side] {
            fidelity.verdict = Inconclusive;
        }
    }
    fidelity.worst = evidence.map(|evidence| evidence.worst_places(suspect)).unwrap_or_default();
    fidelity
}

/// The verdict on two arms, from that on each against a third.
pub(super) fn through_a_third([baseline, candidate]: [Fidelity; 2]) -> Fidelity {
    let coverage = baseline.coverage.zip(candidate.coverage).map(|(ours, theirs)| ours.min(theirs));
    let baseline_degraded = baseline.verdict == Degraded;
    let agreements = (baseline.candidate.clone(), candidate.candidate.clone());
    let verdict = match (baseline.verdict, candidate.verdict) {
        (Inconclusive, Faithful) => Inconclusive,
        (_, verdict) => verdict,
    };
    let is_the_baselines = candidate.verdict == Faithful && baseline.verdict != Faithful
        || candidate.method == FidelityMethod::Identical
        || baseline_degraded && candidate.verdict != Degraded;
    let (mut deciding, role) = if is_the_baselines { (baseline, "baseline") } else { (candidate, "candidate") };
    deciding.worst.retain(|place| !place.of_baseline);
    deciding.worst.iter_mut().for_each(|place| place.of_baseline = is_the_baselines);
    let reason = (deciding.verdict != Faithful)
        .then(|| format!("the {role} was judged against the run's own baseline, and its report gives the evidence"));
    let (baseline, candidate) = agreements;
    let cause = deciding.cause.filter(|_| reason.is_some());
    Fidelity {
        verdict,
        reason,
        cause,
        baseline,
        candidate,
        coverage,
        baseline_degraded,
        probes: Vec::new(),
        ..deciding
    }
}

impl Fidelity {
    pub(super) fn accuse(&mut self, side: usize) {
        if side == BASELINE {
            self.baseline_degraded = true;
        } else {
            self.verdict = Degraded;
        }
    }

    /// The replies that could not be scored: `3 with tool calls, 1 about an image`.
    pub fn unread(&self) -> Option<String> {
        let causes = self.left_out.iter().map(|(cause, replies)| format!("{replies} {}", cause.words())).join(", ");
        (!causes.is_empty()).then_some(causes)
    }
}
