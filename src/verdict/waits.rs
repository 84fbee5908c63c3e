//! What a replay's user waited by the clock. Conversation time differs from that by its charges and the side requests.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Layout, Results, Verdict, is_clear_loss, number};
use crate::analysis::stats::{self, Estimate};
use crate::model::{Comparison, Figures, Metric};

/// A difference in the whole wait is told only beyond this factor.
const LEAST_TOLD: f64 = 1.05;

/// One arm's seconds in one round, on the requests that both arms completed.
#[derive(Debug, Clone, Copy, Default)]
struct Wait {
    turns: f64,
    /// For writing less. Nothing is taken off for a loop.
    charged: f64,
    sides: f64,
    /// Had no reply been longer than the other arm's.
    even_sides: f64,
}

/// By round: the baseline's, then the candidate's.
#[derive(Debug, Default)]
pub struct Waits(BTreeMap<u32, [Wait; 2]>);

impl Wait {
    fn add(&mut self, own: &Figures, other: &Figures, is_side: bool) {
        let e2e_s = own.e2e_s.unwrap_or(0.0);
        if is_side {
            let more = own.output_tokens.zip(other.output_tokens).map(|(own, other)| own.saturating_sub(other) as f64);
            let more_s = stats::quotient(more, own.decode_tok_s).unwrap_or(0.0);
            self.sides += e2e_s;
            self.even_sides += (e2e_s - more_s).max(own.ttft_s.unwrap_or(0.0));
        } else {
            self.turns += e2e_s;
            self.charged += own.charged_s.unwrap_or(0.0).max(0.0);
        }
    }

    fn whole(self) -> f64 {
        self.turns + self.sides
    }
}

impl Waits {
    fn gains(&self, times: impl Fn(Wait, Wait) -> [f64; 2]) -> BTreeMap<u32, f64> {
        let gain = |(&round, &[baseline, candidate]): (&u32, &[Wait; 2])| {
            let [theirs, ours] = times(baseline, candidate);
            Some((round, stats::positive(theirs / ours)?.ln()))
        };
        self.0.iter().filter_map(gain).collect()
    }

    fn estimate(&self, times: impl Fn(Wait, Wait) -> [f64; 2]) -> Option<Estimate> {
        Estimate::of(&self.gains(times).into_values().collect_vec())
    }

    /// The candidate's gain in the whole wait, as it was measured.
    pub(super) fn measured(&self) -> Option<Estimate> {
        self.estimate(|baseline, candidate| [baseline.whole(), candidate.whole()])
    }

    /// The gain in the whole wait that the side requests alone would make.
    pub(super) fn of_sides(&self) -> Option<Estimate> {
        self.estimate(|baseline, candidate| [baseline, candidate].map(|arm| baseline.turns + arm.even_sides))
    }

    /// The gains by which first place is earned. Neither writing less, a loop nor a side request is free in them.
    pub fn finish(&self) -> BTreeMap<u32, f64> {
        self.gains(|baseline, candidate| [baseline, candidate].map(|arm| arm.turns + arm.charged + arm.even_sides))
    }

    pub(super) fn rounds(&self) -> u32 {
        self.0.len() as u32
    }

    /// `took 6.6 s on new and 4.0 s on old`, as means over the rounds.
    fn took(&self, part: fn(Wait) -> f64, [baseline, candidate]: [String; 2]) -> String {
        let mean = |side: usize| stats::mean(&self.0.values().map(|arms| part(arms[side])).collect_vec());
        format!("took {} on {candidate} and {} on {baseline}", number::seconds(mean(1)), number::seconds(mean(0)))
    }
}

impl<'a> Results<'a> {
    /// Over those of the comparisons that replay conversations.
    pub fn waits(&self, comparisons: impl IntoIterator<Item = &'a Comparison>) -> Waits {
        let mut waits = Waits::default();
        let replays = comparisons.into_iter().filter(|it| self.layout(&it.workload) == Layout::Conversation);
        for pair in replays.flat_map(|comparison| self.pairs(comparison)) {
            for (theirs, ours) in pair.baseline.beside(pair.candidate) {
                if theirs.figures.e2e_s.is_some() && ours.figures.e2e_s.is_some() {
                    let ([baseline, candidate], is_side) =
                        (waits.0.entry(ours.round).or_default(), pair.candidate.turn.is_none());
                    baseline.add(&theirs.figures, &ours.figures, is_side);
                    candidate.add(&ours.figures, &theirs.figures, is_side);
                }
            }
        }
        waits
    }

    /// Whether the arm that a gain in conversation time favours was no sooner by the clock.
    pub(super) fn is_against_the_clock(&self, comparison: &'a Comparison, gain: f64) -> bool {
        self.waits([comparison]).measured().is_some_and(|measured| measured.mean * gain <= 0.0)
    }

    pub(super) fn whole_wait(&self, comparison: &'a Comparison) -> String {
        let names = [&comparison.baseline, &comparison.candidate].map(|arm| self.name(arm));
        format!("by the clock the replay {}", self.waits([comparison]).took(Wait::whole, names))
    }

    pub(super) fn side_wait(&self, comparison: &'a Comparison) -> String {
        let names = [&comparison.baseline, &comparison.candidate].map(|arm| self.name(arm));
        format!("side requests {}", self.waits([comparison]).took(|wait| wait.sides, names))
    }

    /// The measured waits that the verdict on conversation time would hide, as clauses.
    pub(super) fn hidden_waits(&self, comparison: &'a Comparison) -> Vec<String> {
        let waits = self.waits([comparison]);
        if waits.0.is_empty() {
            return Vec::new();
        }
        let verdict = self.verdict(comparison, Metric::Conversation);
        let is_hidden = |gain: Estimate| match verdict {
            Verdict::Faster => is_told_loss(gain),
            Verdict::Slower => is_told_loss(Estimate { mean: -gain.mean, ..gain }),
            _ => verdict.is_of_same_work() && is_told_loss(Estimate { mean: -gain.mean.abs(), ..gain }),
        };
        let whole = verdict == Verdict::AgainstTheClock || waits.measured().is_some_and(is_hidden);
        let sides = waits.of_sides().is_some_and(is_hidden);
        let clauses = [whole.then(|| self.whole_wait(comparison)), sides.then(|| self.side_wait(comparison))];
        clauses.into_iter().flatten().collect()
    }
}

pub(super) fn is_told_loss(gain: Estimate) -> bool {
    gain.mean < -LEAST_TOLD.ln() && is_clear_loss(gain)
}
