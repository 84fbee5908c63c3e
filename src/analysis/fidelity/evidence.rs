//! What the scores say of each of two arms. Every rule treats the arms alike.

use std::collections::BTreeMap;

use super::digest::{OutputKind, ReplyPair};
use super::margins::{self, FEWEST_TOKENS, SUSPICIOUS_Z, Tally};
use super::sampling::Samples;
use super::{Finding, ROLES, UNEXPLAINED_MARGIN, UNTIMED};
use crate::analysis::weights::Weights;
use crate::model::FidelityVerdict::{Degraded, Inconclusive};
use crate::model::{Agreement, Cause, FidelityMethod, Place, ScoredPair, Scores, Slot};

/// A reference of another precision is further from both arms, so a margin must also be this many times the other
/// arm's largest.
const TIMES_THE_OTHERS: f64 = 2.0;
/// By the bits of the coarser weights: the share of tokens on which they may have a large margin.
const EXCUSED_BY_BITS: [(u32, f64); 4] = [(8, 0.03), (5, 0.08), (4, 0.15), (0, 0.35)];
const EXCUSED_BY_ANOTHER_MODEL: f64 = 0.5;
const EXCUSED_BY_ANOTHER_TEMPLATE: f64 = 0.15;
/// No quantisation explains this margin.
const WILD_MARGIN: f64 = 10.0;
/// Of sampled text. With fewer, a temperature that is off by a third could pass.
const FEWEST_SAMPLED_TOKENS: u64 = 400;

/// What is known of the two arms beside their text.
#[derive(Default)]
pub(super) struct Contenders {
    pub weights: [Weights; 2],
    /// Whether the reference is that arm's own server or file.
    pub judges: [bool; 2],
    pub same_engine: bool,
}

pub(super) struct Evidence<'a> {
    method: FidelityMethod,
    arms: &'a Contenders,
    timed: &'a [ReplyPair<'a>],
    greedy: Vec<&'a ScoredPair>,
    tally: Tally,
    samples: Samples,
    /// Of greedy replies that both arms wrote alike.
    identical_tokens: u64,
    other_prompts: bool,
    pub agreements: [Agreement; 2],
}

impl<'a> Evidence<'a> {
    /// Null if nothing was scored.
    pub fn of(shards: &'a [Scores], timed: &'a [ReplyPair], arms: &'a Contenders) -> Option<Self> {
        let has_tokens = |pair: &ScoredPair| pair.replies().iter().any(|reply| reply.tokens > 0);
        let is_scored = |shard: &&Scores| shard.pairs.iter().any(has_tokens);
        let (method, pairs) = (shards.iter().find(is_scored)?.method, margins::distinct_pairs(shards));
        let counts = pairs.iter().filter_map(|pair| pair.baseline.prompt_tokens.zip(pair.candidate.prompt_tokens));
        // Servers differ by a start token, and on a warm turn some count only what is new.
        let other_prompts = 2 * counts.filter(|(ours, theirs)| ours.abs_diff(*theirs) > 1).count() > pairs.len();
        let (sampled, greedy): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|it| it.candidate.sampled.is_some());
        let samples = Samples::of(&sampled);

        let untimed: BTreeMap<_, _> =
            shards.iter().flat_map(|shard| &shard.identical).filter(|(case, _)| case.starts_with(UNTIMED)).collect();
        let alike = timed
            .iter()
            .filter(|pair| !pair.differs() && pair.kind() != OutputKind::Sampled)
            .map(|pair| pair.sides[0].tokens);
        let identical_tokens = alike.chain(untimed.into_values().copied()).fold(0, u64::saturating_add);
        let of_identical = margins::agreement(shards.iter().flat_map(|shard| &shard.alike));
        // A server that judges by its logprobs agrees with what it wrote.
        let of_identical = match method {
            FidelityMethod::Logprobs => Some(1.0),
            _ => of_identical.agreement,
        };
        let agreements = [0, 1].map(|side| {
            let mut arm = margins::agreement(greedy.iter().map(|pair| pair.replies()[side]));
            if let Some((of_identical, of_differing)) = of_identical.zip(arm.agreement) {
                let untimed = greedy.iter().filter(|pair| pair.round.is_none());
                let differing = timed.iter().filter(|pair| pair.differs()).map(|pair| pair.sides[side].tokens as f64);
                let differing: f64 = differing.chain(untimed.map(|pair| pair.replies()[side].tokens.into())).sum();
                let share = differing / (differing + identical_tokens as f64).max(1.0);
                arm.agreement = Some(share * of_differing + (1.0 - share) * of_identical);
            }
            Agreement { sampling_z: samples.z(side), sampled_tokens: samples.tokens_of[side], ..arm }
        });
        // Logprobs follow a reply only as far as it agrees, so the one with a fault is the shorter.
        let tally = Tally::of(&greedy, method != FidelityMethod::Logprobs);
        Some(Self { method, arms, timed, greedy, tally, samples, identical_tokens, other_prompts, agreements })
    }

    /// Why the reference is no measure of these arms, if it is not.
    pub fn misfit(&self) -> Option<String> {
        let percent = 100.0 * self.agreements[0].agreement?.max(self.agreements[1].agreement?);
        let cause = if self.arms.judges.contains(&true) {
            "have other settings or a fault"
        } else {
            "seem to run another model"
        };
        let reason = format!("neither arm agrees with the reference on over {percent:.0}% of tokens, so they {cause}");
        self.agreements.iter().all(margins::misfit).then_some(reason)
    }

    /// Why finding no fault says little, if it does.
    pub fn shortage(&self) -> Option<String> {
        let greedy = self.agreements[0].tokens.max(self.agreements[1].tokens).saturating_add(self.identical_tokens);
        let sampled = self.samples.tokens_of[0].min(self.samples.tokens_of[1]);
        if (1..FEWEST_SAMPLED_TOKENS).contains(&sampled) {
            Some(format!("only {sampled} sampled tokens could be compared"))
        } else if sampled == 0 && greedy < FEWEST_TOKENS {
            Some(format!("only {greedy} tokens could be compared"))
        } else {
            None
        }
    }

    pub fn worst_places(&self, side: usize) -> Vec<Place> {
        margins::worst_places(&self.greedy, side)
    }

    /// What speaks against the arm on `side`.
    pub fn judge(&self, side: usize) -> Option<Finding> {
        let findings = [self.unexplained(side), self.samples.judge(side, self.arms.same_engine), self.too_many(side)];
        let mut finding = findings.into_iter().flatten().max_by_key(|finding| finding.verdict == Degraded)?;
        let [own, other] = [&self.arms.weights[side], &self.arms.weights[1 - side]];
        let loss = self.loss(side);
        if own.known_to_differ(other) && self.weights_explain(side, loss) {
            finding.cause = Some(Cause::OtherWeights);
            if own.is_finer_than(other) && self.arms.judges[1 - side] {
                finding.verdict = Inconclusive;
                finding.reason = format!(
                    "the {} has finer weights than the reference, so name its weights with --reference",
                    ROLES[side]
                );
            }
        } else if self.other_prompts && !own.known_to_differ(other) {
            finding.cause = Some(Cause::OtherPrompts);
            finding.reason += "; the arms count different prompt tokens, so their chat templates may differ";
            if loss <= EXCUSED_BY_ANOTHER_TEMPLATE && self.tally.ruined[side] == 0 {
                finding.verdict = Inconclusive;
            }
        } else if own.known_to_differ(other) {
            finding.reason += "; that is more than its weights explain";
        }
        Some(finding)
    }

    fn too_many(&self, side: usize) -> Option<Finding> {
        let (z, has_excess) = (self.tally.z(side), self.tally.has_excess(side));
        let reason = format!(
            "{} of the {}'s tokens lie further from the reference's choice than rounding explains, against {} of the {}'s",
            self.agreements[side].large_margins,
            ROLES[side],
            self.agreements[1 - side].large_margins,
            ROLES[1 - side],
        );
        if self.tally.ruined[side] > self.tally.ruined[1 - side] || z >= margins::clear_z(self.method) && has_excess {
            Some(Finding { verdict: Degraded, reason, cause: None })
        } else if z >= SUSPICIOUS_Z && has_excess {
            Some(Finding { verdict: Inconclusive, reason: format!("too few to decide, {reason}"), cause: None })
        } else {
            None
        }
    }

    /// One margin is enough if it is far beyond rounding. It is confirmed by another reply that has one.
    fn unexplained(&self, side: usize) -> Option<Finding> {
        let least = UNEXPLAINED_MARGIN.max(TIMES_THE_OTHERS * self.largest_margin(1 - side));
        let mut replies = 0;
        for pair in self.greedy.iter().filter(|pair| !pair.steered) {
            let reply = pair.replies()[side];
            if reply.worst_miss().is_some_and(|miss| miss.margin >= least) {
                let slot = pair.round.map(|round| Slot(pair.case.clone(), round, pair.index));
                let timed = self.timed.iter().find(|timed| timed.case == pair.case && Some(timed.slot()) == slot);
                replies += timed.map_or(1, |timed| timed.requests) + u32::from(reply.repeated);
            }
        }
        let found = format!(
            "the {} wrote a token that lies {:.1} logits below the reference's choice, which no rounding explains",
            ROLES[side],
            self.largest_margin(side)
        );
        let (verdict, reason) = match replies {
            0 => return None,
            1 => (Inconclusive, format!("{found}, in one reply only")),
            _ => (Degraded, format!("{found}, and {replies} of its replies have such a token")),
        };
        Some(Finding { verdict, reason, cause: None })
    }

    fn largest_margin(&self, side: usize) -> f64 {
        let worst =
            self.greedy.iter().filter(|pair| !pair.steered).filter_map(|pair| pair.replies()[side].worst_miss());
        worst.map(|miss| miss.margin).fold(0.0, f64::max)
    }

    /// The share of an arm's tokens that have a large margin. The shift of sampled text is of about the same size.
    fn loss(&self, side: usize) -> f64 {
        let arm = &self.agreements[side];
        (arm.large_margins as f64 / arm.tokens.max(1) as f64).max(self.samples.shift(side).abs())
    }

    fn weights_explain(&self, side: usize, loss: f64) -> bool {
        let [ours, theirs] = &self.arms.weights;
        let bits = ours.bits().min(theirs.bits()).filter(|_| ours.differ_in_quantization_alone(theirs));
        match bits.and_then(|bits| EXCUSED_BY_BITS.into_iter().find(|(least, _)| bits >= *least)) {
            Some((0, share)) => loss <= share,
            Some((_, share)) => {
                loss <= share && self.tally.ruined[side] == 0 && self.largest_margin(side) < WILD_MARGIN
            }
            None => loss <= EXCUSED_BY_ANOTHER_MODEL,
        }
    }
}
