//! The verdict on stored margins under the second definitions. Only `bench verify` needs it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::margins::{FEWEST_TOKENS, SUSPICIOUS_Z, Tally, agreement, clear_z, distinct_pairs, misfit, worst_places};
use super::{CANDIDATE, left_out};
use crate::model::FidelityVerdict::{Degraded, Faithful, Inconclusive, Unchecked};
use crate::model::{Fidelity, LeftOut, Scores};

/// `shards` holds at least one entry. `baseline_sha256` is the hash of the baseline's weights.
pub(super) fn judge(shards: &[Scores], baseline_sha256: Option<&str>) -> Fidelity {
    let first = shards.iter().find(|shard| shard.failure.is_none()).unwrap_or(&shards[0]);
    let (method, reference, pairs) = (first.method, first.reference.clone(), distinct_pairs(shards));
    let fidelity = Fidelity { method, reference, left_out: left_out(shards), ..Default::default() };
    let failure = shards.iter().find_map(|shard| shard.failure.clone());
    if !pairs.iter().any(|pair| pair.round.is_some() && pair.candidate.tokens > 0) {
        let words = |cause: LeftOut| if cause == LeftOut::Sampled { "sampled on request" } else { cause.words() };
        let causes = fidelity.left_out.iter().map(|(cause, replies)| format!("{replies} {}", words(*cause))).join(", ");
        let causes = if causes.is_empty() { causes } else { format!(" ({causes})") };
        let reason = failure.unwrap_or(format!("none of the replies that differ could be scored{causes}"));
        return Fidelity { reason: Some(reason), ..fidelity };
    }

    let [mut baseline, candidate] = [0, 1].map(|side| agreement(pairs.iter().map(|pair| pair.replies()[side])));
    let percent = 100.0 * *baseline.agreement.get_or_insert(0.0);
    let identical: BTreeMap<_, _> = shards.iter().flat_map(|shard| &shard.identical).collect();
    let tokens = identical.into_values().fold(candidate.tokens, |sum, tokens| sum.saturating_add(*tokens));
    let own_weights =
        baseline_sha256.is_some() && baseline_sha256 == first.reference.as_ref().and_then(|it| it.sha256.as_deref());
    let tally = Tally::of(&pairs, true);
    let (z, has_excess) = (tally.z(CANDIDATE), tally.has_excess(CANDIDATE));
    let mut counts = format!(
        "{} of its tokens lie further from the reference's choice than rounding explains, against {} of the baseline's",
        candidate.large_margins, baseline.large_margins
    );
    if pairs.iter().any(|it| it.baseline.prompt_tokens.zip(it.candidate.prompt_tokens).is_some_and(|(a, b)| a != b)) {
        counts += "; the arms count different prompt tokens, so their chat templates may differ";
    }
    let (verdict, reason) = if misfit(&baseline) && (!own_weights || misfit(&candidate)) {
        let cause = if own_weights { "has other settings or a fault" } else { "seems to run another model" };
        let reason = format!("the baseline agrees with the reference on only {percent:.0}% of tokens, so it {cause}");
        (Unchecked, failure.or(Some(reason)))
    } else if tally.ruined[1] > tally.ruined[0] || (z >= clear_z(method) && has_excess) {
        (Degraded, Some(counts))
    } else if failure.is_some() {
        (Unchecked, failure)
    } else if z >= SUSPICIOUS_Z && has_excess {
        (Inconclusive, Some(format!("too few to decide, {counts}")))
    } else if misfit(&baseline) || z <= -clear_z(method) {
        (Faithful, Some("the candidate is closer to the reference than the baseline is".to_owned()))
    } else if tokens < FEWEST_TOKENS {
        (Inconclusive, Some(format!("only {tokens} tokens could be compared")))
    } else {
        (Faithful, None)
    };
    let worst = if verdict == Unchecked { Vec::new() } else { worst_places(&pairs, CANDIDATE) };
    Fidelity { verdict, reason, worst, baseline: Some(baseline), candidate: Some(candidate), ..fidelity }
}
