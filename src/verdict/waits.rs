//! What a replay's user waited by the clock. Conversation time differs from that by its charges, the loops that it takes
//! off, and the side requests.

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
    /// Within `turns`: what conversation time takes off for loops.
    loops: f64,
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
            let charged_s = own.charged_s.unwrap_or(0.0);
            self.turns += e2e_s;
            self.charged += charged_s.max(0.0);
            self.loops -= charged_s.min(0.0);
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

    /// The candidate's gains in the whole wait, as it was measured.
    pub(super) fn by_the_clock(&self) -> BTreeMap<u32, f64> {
        self.gains(|baseline, candidate| [baseline.whole(), candidate.whole()])
    }

    pub(super) fn measured(&self) -> Option<Estimate> {
        estimate(self.by_the_clock())
    }

    /// The gain in the whole wait that the side requests alone would make.
    fn of_sides(&self) -> Option<Estimate> {
        estimate(self.gains(|baseline, candidate| [baseline, candidate].map(|arm| baseline.turns + arm.even_sides)))
    }

    /// The gains in the whole wait that loops and side requests would make, if all else took as long as on the baseline.
    pub(super) fn uncounted(&self) -> BTreeMap<u32, f64> {
        self.gains(|baseline, candidate| {
            [baseline, candidate].map(|arm| baseline.turns - baseline.loops + arm.loops + arm.even_sides)
        })
    }

    /// Makes gains in conversation time those of the agent's wait, in which loops and side requests count.
    pub fn add_to(&self, gains: &mut BTreeMap<u32, f64>) {
        let uncounted = self.uncounted();
        gains.iter_mut().for_each(|(round, gain)| *gain += uncounted.get(round).unwrap_or(&0.0));
    }

    /// Whether the candidate loses more on loops than on side requests.
    pub(super) fn loses_most_on_loops(&self) -> bool {
        let lead = |arm: Wait| arm.loops - arm.even_sides;
        self.0.values().map(|&[baseline, candidate]| lead(candidate) - lead(baseline)).sum::<f64>() > 0.0
    }

    /// The gains by which first place is earned: at equal length or by the clock, whichever is less. So neither writing
    /// less nor writing more earns it.
    pub fn finish(&self) -> BTreeMap<u32, f64> {
        let even = self.gains(|base, own| [base, own].map(|arm| arm.turns + arm.charged + arm.even_sides));
        let clock = self.by_the_clock();
        if clock.values().sum::<f64>() < even.values().sum::<f64>() { clock } else { even }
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

    pub(super) fn loop_wait(&self, comparison: &'a Comparison) -> String {
        let names = [&comparison.baseline, &comparison.candidate].map(|arm| self.name(arm));
        format!("replies that looped {}", self.waits([comparison]).took(|wait| wait.loops, names))
    }

    /// The loops or the side requests that clearly add to the candidate's wait, as a clause.
    pub(super) fn uncounted_loss(&self, comparison: &'a Comparison) -> Option<String> {
        let waits = self.waits([comparison]);
        let clause = if waits.loses_most_on_loops() { Self::loop_wait } else { Self::side_wait };
        is_told_loss(estimate(waits.uncounted())?).then(|| clause(self, comparison))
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

fn estimate(gains: BTreeMap<u32, f64>) -> Option<Estimate> {
    Estimate::of(&gains.into_values().collect_vec())
}

pub(super) fn is_told_loss(gain: Estimate) -> bool {
    gain.mean < -LEAST_TOLD.ln() && is_clear_loss(gain)
}
