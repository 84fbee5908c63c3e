//! The verdict that follows from stored margins.
//!
//! Rounding tips only near ties, so a *large* margin is rare in a sound engine. Even the reference does not always
//! agree with itself, so the candidate's large margins are held against the baseline's, on the same prompts.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::WORST_PLACES;
use crate::model::{
    Agreement, Fidelity, FidelityMethod, FidelityVerdict, Miss, Place, ScoredPair, ScoredReply, Scores,
};

/// In logits.
const LARGE_MARGIN: f64 = 0.5;
/// What one reply can add to its arm's lead. Tokens of a reply are not independent, and a wrong split into tokens makes
/// several false margins in a row.
const MOST_FROM_ONE_REPLY: usize = 4;
/// The candidate's further large margins must be this share of the tokens, however many were scored.
const SMALLEST_EXCESS: f64 = 0.01;
/// Three large margins against none.
const SUSPICIOUS_Z: f64 = 1.7;
/// With less text than this, finding nothing says little.
const FEWEST_TOKENS: u64 = 128;
/// A reference does not describe an arm that has large margins on more of its tokens than this.
const MISFIT_SHARE: f64 = 0.08;
const MISFIT_FEWEST: u64 = 8;
const BEFORE_CHARS: usize = 80;

/// `shards` holds at least one entry. `baseline_sha256` is the hash of the baseline's weights.
pub(super) fn judge(shards: &[&Scores], baseline_sha256: Option<&str>) -> Fidelity {
    let first = shards.iter().find(|shard| shard.failure.is_none()).unwrap_or(&shards[0]);
    // Shards may have sent the same untimed prompt.
    let pairs: Vec<&ScoredPair> = (shards.iter().flat_map(|shard| &shard.pairs))
        .unique_by(|pair| (&pair.case, &pair.baseline.text, &pair.candidate.text))
        .collect();
    let mut fidelity = Fidelity { method: first.method, reference: first.reference.clone(), ..Default::default() };
    for (cause, replies) in shards.iter().flat_map(|shard| &shard.left_out) {
        let sum = fidelity.left_out.entry(*cause).or_default();
        *sum = sum.saturating_add(*replies);
    }
    let failure = shards.iter().find_map(|shard| shard.failure.clone());
    if !pairs.iter().any(|pair| pair.round.is_some() && pair.candidate.tokens > 0) {
        let causes = fidelity.left_out.iter().map(|(cause, replies)| format!("{replies} {}", cause.words())).join(", ");
        let causes = if causes.is_empty() { causes } else { format!(" ({causes})") };
        let reason = failure.unwrap_or(format!("none of the replies that differ could be scored{causes}"));
        return Fidelity { reason: Some(reason), ..fidelity };
    }

    let identical: BTreeMap<_, _> = shards.iter().flat_map(|shard| &shard.identical).collect();
    let evidence = Evidence {
        method: first.method,
        own_weights: baseline_sha256.is_some()
            && baseline_sha256 == first.reference.as_ref().and_then(|it| it.sha256.as_deref()),
        identical_tokens: identical.into_values().fold(0, |sum, tokens| sum.saturating_add(*tokens)),
        baseline: agreement(pairs.iter().map(|pair| &pair.baseline)),
        candidate: agreement(pairs.iter().map(|pair| &pair.candidate)),
        tally: Tally::of(&pairs),
        templates_differ: pairs
            .iter()
            .any(|pair| pair.baseline.prompt_tokens.zip(pair.candidate.prompt_tokens).is_some_and(|(a, b)| a != b)),
    };
    (fidelity.verdict, fidelity.reason) = match evidence.verdict() {
        (verdict, _) if verdict != FidelityVerdict::Degraded && failure.is_some() => {
            (FidelityVerdict::Unchecked, failure)
        }
        found => found,
    };
    if fidelity.verdict != FidelityVerdict::Unchecked {
        fidelity.worst = worst_places(&pairs);
    }
    Fidelity { baseline: Some(evidence.baseline), candidate: Some(evidence.candidate), ..fidelity }
}

struct Evidence {
    method: FidelityMethod,
    /// The reference is the very file that the baseline ran.
    own_weights: bool,
    identical_tokens: u64,
    baseline: Agreement,
    candidate: Agreement,
    tally: Tally,
    templates_differ: bool,
}

impl Evidence {
    fn verdict(&self) -> (FidelityVerdict, Option<String>) {
        use FidelityVerdict::{Degraded, Faithful, Inconclusive, Unchecked};
        let Self { baseline, candidate, tally, .. } = self;
        let misfit = |arm: &Agreement| {
            arm.large_margins >= MISFIT_FEWEST && arm.large_margins as f64 > MISFIT_SHARE * arm.tokens as f64
        };
        if misfit(baseline) && (!self.own_weights || misfit(candidate)) {
            let cause = if self.own_weights { "has other settings or a fault" } else { "seems to run another model" };
            let percent = 100.0 * baseline.agreement;
            let reason =
                format!("the baseline agrees with the reference on only {percent:.0}% of tokens, so it {cause}");
            return (Unchecked, Some(reason));
        }

        // Logprobs give one margin a reply, so theirs come in no clusters and need less room.
        let clear_z = if self.method == FidelityMethod::Logprobs { 2.33 } else { 3.0 };
        let z = tally.z();
        let counts = format!(
            "{} of its tokens lie further from the reference's choice than rounding explains, against {} of the baseline's",
            candidate.large_margins, baseline.large_margins
        );
        let hint = "; the arms count different prompt tokens, so their chat templates may differ";
        let counts = if self.templates_differ { counts + hint } else { counts };
        let tokens = candidate.tokens.saturating_add(self.identical_tokens);
        if tally.ruined[1] > tally.ruined[0] || (z >= clear_z && tally.has_excess()) {
            (Degraded, Some(counts))
        } else if z >= SUSPICIOUS_Z && tally.has_excess() {
            (Inconclusive, Some(format!("too few to decide, {counts}")))
        } else if misfit(baseline) || z <= -clear_z {
            (Faithful, Some("the candidate is closer to the reference than the baseline is".to_owned()))
        } else if tokens < FEWEST_TOKENS {
            (Inconclusive, Some(format!("only {tokens} tokens could be compared")))
        } else {
            (Faithful, None)
        }
    }
}

/// Large margins after the replies part, over equally many tokens of each. The baseline's figure comes first.
#[derive(Default)]
struct Tally {
    tokens: u64,
    large: [usize; 2],
    /// Without what any one reply has over its partner beyond [`MOST_FROM_ONE_REPLY`].
    capped: [usize; 2],
    /// Replies that are wrong all over, where the partner is not. A fault may strike only one case, such as the longest.
    ruined: [usize; 2],
}

impl Tally {
    fn of(pairs: &[&ScoredPair]) -> Self {
        const RUINED_FEWEST: usize = 12;
        let mut tally = Self::default();
        let mut seen = HashSet::new();
        for pair in pairs {
            let replies = [&pair.baseline, &pair.candidate];
            let [ours, theirs] = replies.map(|reply| reply.tokens.saturating_sub(reply.shared_tokens));
            let tokens = ours.min(theirs);
            tally.tokens += u64::from(tokens);
            let large = [0, 1].map(|arm| {
                let ScoredReply { shared_tokens, misses, .. } = replies[arm];
                let window = *shared_tokens..shared_tokens + tokens;
                let large = misses.iter().filter(|miss| is_large(miss) && window.contains(&miss.token));
                // Rounds of one case repeat their slips, and a slip is evidence only once.
                large.filter(|miss| seen.insert((arm, &pair.case, &miss.wrote, &miss.expected))).count()
            });
            for (arm, own, other) in [(0, large[0], large[1]), (1, large[1], large[0])] {
                tally.large[arm] += own;
                tally.capped[arm] += own.min(other + MOST_FROM_ONE_REPLY);
                tally.ruined[arm] += usize::from(own >= RUINED_FEWEST.max(tokens as usize / 4).max(4 * other));
            }
        }
        tally
    }

    /// McNemar's statistic: if rounding alone is at work, each large margin is as likely to be either arm's.
    fn z(&self) -> f64 {
        let [baseline, candidate] = self.capped.map(|count| count as f64);
        (candidate - baseline) / (candidate + baseline).max(1.0).sqrt()
    }

    fn has_excess(&self) -> bool {
        self.large[1].saturating_sub(self.large[0]) as f64 >= SMALLEST_EXCESS * self.tokens as f64
    }
}

fn is_large(miss: &Miss) -> bool {
    miss.margin >= LARGE_MARGIN
}

fn agreement<'a>(replies: impl Iterator<Item = &'a ScoredReply>) -> Agreement {
    let (mut sum, mut misses) = (Agreement::default(), 0);
    for reply in replies.filter(|reply| reply.tokens > 0) {
        sum.replies += 1;
        sum.tokens += u64::from(reply.tokens);
        sum.large_margins += reply.misses.iter().filter(|miss| is_large(miss)).count() as u64;
        misses += reply.misses.len() as u64;
    }
    Agreement { agreement: sum.tokens.saturating_sub(misses) as f64 / sum.tokens.max(1) as f64, ..sum }
}

/// The largest margin that the candidate alone has in each case.
fn worst_places(pairs: &[&ScoredPair]) -> Vec<Place> {
    let mut misses: Vec<(&ScoredPair, &Miss)> = Vec::new();
    for pair in pairs {
        let own = pair.candidate.misses.iter().filter(|miss| miss.token >= pair.candidate.shared_tokens);
        misses.extend(own.map(|miss| (*pair, miss)));
    }
    misses.sort_by(|(_, a), (_, b)| b.margin.total_cmp(&a.margin));
    let place = |(pair, miss): (&ScoredPair, &Miss)| {
        let before = pair.candidate.text.get(..miss.at).unwrap_or_default();
        let start = before.char_indices().nth_back(BEFORE_CHARS - 1).map_or(0, |(at, _)| at);
        Place {
            case: pair.case.clone(),
            before: format!("{}{}", if start > 0 { "…" } else { "" }, &before[start..]),
            wrote: miss.wrote.clone(),
            expected: miss.expected.clone(),
            margin: Some(miss.margin),
        }
    };
    misses.into_iter().unique_by(|(pair, _)| &pair.case).take(WORST_PLACES).map(place).collect()
}
