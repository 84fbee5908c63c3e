//! Counts over stored margins.
//!
//! Rounding tips only near ties, so a *large* margin is rare in a sound engine. Even the reference does not always
//! agree with itself, so each arm's large margins are held against the other's, on the same prompts.

use std::collections::HashSet;

use itertools::Itertools;

use super::{BASELINE, WORST_PLACES, lead_z};
use crate::model::{Agreement, FidelityMethod, Miss, Place, ScoredPair, ScoredReply, Scores};

/// In logits.
const LARGE_MARGIN: f64 = 0.5;
/// What one reply can add to its arm's lead. Tokens of a reply are not independent, and a wrong split into tokens makes
/// several false margins in a row.
const MOST_FROM_ONE_REPLY: usize = 4;
/// An arm's further large margins must be this share of the tokens, however many were scored.
const SMALLEST_EXCESS: f64 = 0.01;
/// Three large margins against none.
pub(super) const SUSPICIOUS_Z: f64 = 1.7;
/// With less text than this, finding nothing says little.
pub(super) const FEWEST_TOKENS: u64 = 128;
/// A reference does not describe an arm that has large margins on more of its tokens than this.
const MISFIT_SHARE: f64 = 0.08;
const MISFIT_FEWEST: u64 = 8;
const BEFORE_CHARS: usize = 80;

/// Logprobs give few margins a reply, so theirs come in no clusters and need less room.
pub(super) fn clear_z(method: FidelityMethod) -> f64 {
    if method == FidelityMethod::Logprobs { 2.33 } else { 3.0 }
}

/// Shards may have sent the same untimed prompt.
pub(super) fn distinct_pairs(shards: &[Scores]) -> Vec<&ScoredPair> {
    let pairs = shards.iter().flat_map(|shard| &shard.pairs);
    pairs.unique_by(|pair| (&pair.case, &pair.baseline.text, &pair.candidate.text)).collect()
}

pub(super) fn misfit(arm: &Agreement) -> bool {
    arm.large_margins >= MISFIT_FEWEST && arm.large_margins as f64 > MISFIT_SHARE * arm.tokens as f64
}

/// Large margins after the replies part. The baseline's figure comes first.
#[derive(Default)]
pub(super) struct Tally {
    tokens: u64,
    large: [usize; 2],
    /// Without what any one reply has over its partner beyond [`MOST_FROM_ONE_REPLY`].
    capped: [usize; 2],
    /// Replies that are wrong all over, where the partner is not. A fault may strike only one case, such as the longest.
    pub ruined: [usize; 2],
}

impl Tally {
    /// With `equal_lengths`, only as many tokens of each reply count as its partner has.
    pub fn of(pairs: &[&ScoredPair], equal_lengths: bool) -> Self {
        const RUINED_FEWEST: usize = 12;
        let mut tally = Self::default();
        let mut seen = HashSet::new();
        for pair in pairs {
            let replies = pair.replies();
            let [ours, theirs] = replies.map(|reply| reply.tokens.saturating_sub(reply.shared_tokens));
            let tokens = if equal_lengths { ours.min(theirs) } else { ours.max(theirs) };
            tally.tokens += u64::from(tokens);
            let large = [0, 1].map(|arm| {
                let ScoredReply { shared_tokens, misses, .. } = replies[arm];
                let window = *shared_tokens..shared_tokens.saturating_add(tokens);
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

    pub fn z(&self, side: usize) -> f64 {
        lead_z(self.capped[side], self.capped[1 - side])
    }

    pub fn has_excess(&self, side: usize) -> bool {
        self.large[side].saturating_sub(self.large[1 - side]) as f64 >= SMALLEST_EXCESS * self.tokens as f64
    }
}

fn is_large(miss: &Miss) -> bool {
    miss.margin >= LARGE_MARGIN
}

pub(super) fn agreement<'a>(replies: impl Iterator<Item = &'a ScoredReply>) -> Agreement {
    let (mut sum, mut misses) = (Agreement::default(), 0);
    for reply in replies.filter(|reply| reply.tokens > 0) {
        sum.replies += 1;
        sum.tokens += u64::from(reply.tokens);
        sum.large_margins += reply.misses.iter().filter(|miss| is_large(miss)).count() as u64;
        misses += reply.misses.len() as u64;
    }
    let agreement = sum.tokens.saturating_sub(misses) as f64 / sum.tokens as f64;
    Agreement { agreement: (sum.tokens > 0).then_some(agreement), ..sum }
}

/// The largest margin that the arm on `side` alone has in each case.
pub(super) fn worst_places(pairs: &[&ScoredPair], side: usize) -> Vec<Place> {
    let mut misses: Vec<(&ScoredPair, &Miss)> = Vec::new();
    for pair in pairs {
        misses.extend(pair.replies()[side].own_misses().map(|miss| (*pair, miss)));
    }
    misses.sort_by(|(_, a), (_, b)| b.margin.total_cmp(&a.margin));
    let place = |(pair, miss): (&ScoredPair, &Miss)| {
        let before = pair.replies()[side].text.get(..miss.at).unwrap_or_default();
        let start = before.char_indices().nth_back(BEFORE_CHARS - 1).map_or(0, |(at, _)| at);
        Place {
            case: pair.case.clone(),
            before: format!("{}{}", if start > 0 { "…" } else { "" }, &before[start..]),
            wrote: miss.wrote.clone(),
            expected: miss.expected.clone(),
            margin: Some(miss.margin),
            of_baseline: side == BASELINE,
        }
    };
    misses.into_iter().unique_by(|(pair, _)| &pair.case).take(WORST_PLACES).map(place).collect()
}
