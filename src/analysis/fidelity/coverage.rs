//! How much of the timed output was read, and how much the scores can speak for.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::digest::{OutputKind, ReplyPair};
use crate::model::{FidelityMethod, ScoredPair, Scores, Slot};

/// The share of the output that must be identical, judged, or stood for by a random sample.
pub(crate) const ENOUGH_COVERAGE: f64 = 0.9;
/// Calls are short and few, so they could all hide in the rest.
const ENOUGH_OF_CALLS: f64 = 0.5;

pub(super) struct Coverage {
    /// Of the bytes of both arms' timed output, those that were identical or judged.
    pub share: f64,
    pub is_enough: bool,
}

impl Coverage {
    pub fn of(pairs: &[ReplyPair], shards: &[Scores]) -> Self {
        let drawn: HashSet<&Slot> = shards.iter().flat_map(|shard| &shard.drawn).collect();
        let mut scored = HashMap::new();
        for shard in shards {
            for pair in &shard.pairs {
                scored
                    .extend(pair.round.map(|round| (Slot(pair.case.clone(), round, pair.index), (shard.method, pair))));
            }
        }
        let read = |pair: &ReplyPair| match scored.get(&pair.slot()) {
            _ if !pair.differs() => 1.0,
            Some((method, scored)) => share_read(pair, *method, scored),
            None => 0.0,
        };
        let examined = |pair: &ReplyPair| match scored.get(&pair.slot()) {
            Some((_, scored)) if scored.throughout => 1.0,
            _ => read(pair),
        };
        let all = pairs.iter().collect_vec();
        let calls = pairs.iter().filter(|pair| pair.kind() == OutputKind::ToolCall).collect_vec();
        // A few long replies must not outweigh many short ones, nor the reverse.
        let is_enough = [bytes, requests].into_iter().all(|weight| {
            let sample = pairs.iter().filter(|pair| drawn.contains(&pair.slot())).into_group_map_by(|pair| pair.kind());
            let of_kind: HashMap<_, _> =
                sample.iter().map(|(kind, pairs)| (*kind, mean(pairs, weight, examined))).collect();
            let vouched = |pair: &ReplyPair| match of_kind.get(&pair.kind()) {
                Some(share) if pair.differs() => *share,
                _ => read(pair),
            };
            mean(&all, weight, vouched) >= ENOUGH_COVERAGE && mean(&calls, weight, vouched) >= ENOUGH_OF_CALLS
        });
        Self { share: mean(&all, bytes, read), is_enough }
    }
}

/// Scores that state no coverage reach as far as their text or, under `logprobs`, to where the replies part.
fn share_read(pair: &ReplyPair, method: FidelityMethod, scored: &ScoredPair) -> f64 {
    let [ours, theirs] = scored.replies().map(|reply| reply.text.as_bytes());
    let judged = match method {
        FidelityMethod::Logprobs => 2 * ours.iter().zip(theirs).take_while(|(a, b)| a == b).count(),
        _ => ours.len() + theirs.len(),
    };
    let whole = (pair.sides[0].bytes + pair.sides[1].bytes).max(1);
    scored.coverage.unwrap_or(judged as f64 / whole as f64).clamp(0.0, 1.0)
}

fn bytes(pair: &ReplyPair) -> f64 {
    requests(pair) * (pair.sides[0].bytes + pair.sides[1].bytes).max(1) as f64
}

fn requests(pair: &ReplyPair) -> f64 {
    pair.requests.into()
}

/// 1 for no pairs, since nothing of them is unread.
fn mean(pairs: &[&ReplyPair], weight: fn(&ReplyPair) -> f64, share: impl Fn(&ReplyPair) -> f64) -> f64 {
    if pairs.is_empty() {
        return 1.0;
    }
    pairs.iter().map(|pair| weight(pair) * share(pair)).sum::<f64>()
        / pairs.iter().map(|pair| weight(pair)).sum::<f64>()
}
