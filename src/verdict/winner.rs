//! When a winner may be named. Every rule treats the two arms alike, so swapping them gives the mirror verdict.

use super::Results;
use crate::analysis::stats::Estimate;
use crate::analysis::{Pair, TAIL};
use crate::model::{Cell, Comparison, Flag, Metric};

/// An interval must be clear of this ratio or of its inverse, so that it still excludes 1× once it is rounded.
const NEAREST_LOSS: f64 = 0.99;
/// An interval that includes 1× and spans more than this factor shows only that the rounds were too few.
const WIDEST_USEFUL_INTERVAL: f64 = 4.0;
/// The most of a workload that may go undone. What is left of more would be the cases that suit the arm that failed.
const MOST_UNDONE: f64 = 0.25;

/// A winner, or why none is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    /// The candidate's text is wrong, so its speed is not that of the same work.
    Degraded,
    /// The same of the baseline's.
    DegradedBaseline,
    /// An arm failed, skipped or cut short too much of the work.
    Incomplete,
    NoRatio,
    Imported,
    NoInterval,
    TooFewRounds,
    IncludesOne,
    /// The interval excludes 1×, but one of this many equal candidates would often do as well.
    OneOfSeveral(usize),
    /// The arm with the better conversation time did not finish sooner: it wrote more, looped, or lost on side requests.
    AgainstTheClock,
}

impl Verdict {
    pub fn names_a_winner(self) -> bool {
        matches!(self, Self::Faster | Self::Slower)
    }

    /// Whether the ratio is of the same work, and so worth showing even with no winner.
    pub fn is_of_same_work(self) -> bool {
        !matches!(self, Self::Degraded | Self::DegradedBaseline | Self::Incomplete)
    }

    /// For a table's column, or a badge.
    pub fn label(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Degraded => "degraded",
            Self::DegradedBaseline => "no claim: degraded baseline",
            Self::Incomplete => "no claim: work undone",
            Self::NoRatio => "no claim",
            Self::Imported => "no claim: imported",
            Self::NoInterval => "no claim: no interval",
            Self::TooFewRounds => "too few rounds",
            Self::IncludesOne | Self::OneOfSeveral(_) | Self::AgainstTheClock => "no clear winner",
        }
    }
}

impl<'a> Results<'a> {
    pub fn verdict(&self, comparison: &'a Comparison, metric: Metric) -> Verdict {
        if self.share_undone(comparison) > MOST_UNDONE {
            return Verdict::Incomplete;
        }
        let text = self.text_verdict(comparison);
        let (no_win, no_loss) = text.map_or((false, false), |text| (text.forbids_a_win, text.forbids_a_loss));
        // An arm that is both broken and slower has still lost.
        match self.verdict_on_speed(comparison, metric) {
            Verdict::Slower if !no_loss => Verdict::Slower,
            _ if no_win => Verdict::Degraded,
            Verdict::Faster => Verdict::Faster,
            _ if no_loss => Verdict::DegradedBaseline,
            verdict => verdict,
        }
    }

    fn verdict_on_speed(&self, comparison: &'a Comparison, metric: Metric) -> Verdict {
        let ratios = comparison.ratios[metric];
        let Some(estimate) = ratios.estimate() else {
            return match ratios.n {
                0 => Verdict::NoRatio,
                _ if self.is_imported => Verdict::Imported,
                _ => Verdict::NoInterval,
            };
        };
        let own = chance(estimate);
        if own > TAIL {
            let is_useful = useful_interval(ratios.low, ratios.high).is_some();
            return if is_useful { Verdict::IncludesOne } else { Verdict::TooFewRounds };
        }
        // Holm's correction: the clearest of n candidates is held to 1/n of the chance, the next to 1/(n - 1), and so on.
        let rivals = self.summary.comparisons.iter().filter(|other| other.workload == comparison.workload);
        let mut chances: Vec<f64> = rivals.filter_map(|other| other.ratios[metric].estimate()).map(chance).collect();
        chances.sort_by(f64::total_cmp);
        let mut clearer = chances.iter().enumerate().take_while(|&(_, &chance)| chance <= own);
        if clearer.any(|(rank, chance)| chance * (chances.len() - rank) as f64 > TAIL) {
            return Verdict::OneOfSeveral(chances.len());
        }
        if metric == Metric::Conversation && self.is_against_the_clock(comparison, estimate.mean) {
            return Verdict::AgainstTheClock;
        }
        if estimate.mean > 0.0 { Verdict::Faster } else { Verdict::Slower }
    }

    /// An engine that dies and does not start again is sent no more requests, so none of those shows as failed.
    pub(super) fn share_of_rounds_lost(&self, cell: &Cell) -> f64 {
        let run = &self.summary.run;
        let crashed = self.arm(&cell.arm).map(|arm| &arm.identity).filter(|arm| !arm.errors.is_empty());
        match crashed.filter(|_| run.ended.is_some() && cell.skipped.is_none() && !cell.is_stored) {
            Some(arm) => (1.0 - cell.rounds.len() as f64 / f64::from(arm.dropped_after.unwrap_or(run.rounds))).max(0.0),
            None => 0.0,
        }
    }

    /// The share of the work that an arm did not do. A case that neither arm can serve is not part of it.
    fn share_undone(&self, comparison: &'a Comparison) -> f64 {
        let of_cell = |cell: &Cell| match cell.requests {
            0 => f64::from(u8::from(cell.skipped.is_some() || self.summary.run.ended.is_some())),
            requests => {
                1.0 - (1.0 - f64::from(cell.failed) / f64::from(requests)) * (1.0 - self.share_of_rounds_lost(cell))
            }
        };
        let undone =
            |pair: &Pair| if is_cut_short(pair) { 1.0 } else { of_cell(pair.baseline).max(of_cell(pair.candidate)) };
        let mut pairs = self.pairs(comparison);
        pairs.retain(Pair::is_due);
        if self.is_imported || pairs.is_empty() {
            0.0
        } else {
            pairs.iter().map(undone).sum::<f64>() / pairs.len() as f64
        }
    }
}

/// Whether an arm read only part of the prompt or wrote only part of the reply, and the case has no ratio for it.
pub(super) fn is_cut_short(pair: &Pair) -> bool {
    [Flag::EmptyReply, Flag::CutOff, Flag::TruncatedPrompt].iter().any(|flag| pair.row.flags.contains(flag))
        && Metric::ALL.iter().all(|&metric| pair.row.ratios[metric].is_none())
}

/// The chance that noise alone gives a gain or a loss as clear as this one.
fn chance(gain: Estimate) -> f64 {
    gain.chance_beyond(-NEAREST_LOSS.ln()).unwrap_or(1.0)
}

/// Whether a gain would be called slower.
pub fn is_clear_loss(gain: Estimate) -> bool {
    is_clear_loss_among(gain, 1)
}

/// The same for the clearest of so many comparisons.
pub(super) fn is_clear_loss_among(gain: Estimate, comparisons: usize) -> bool {
    gain.mean < 0.0 && chance(gain) * comparisons as f64 <= TAIL
}

/// The interval, if it is worth showing.
pub fn useful_interval(low: Option<f64>, high: Option<f64>) -> Option<[f64; 2]> {
    let (low, high) = low.zip(high)?;
    let says_nothing = (low..=high).contains(&1.0) && high > WIDEST_USEFUL_INTERVAL * low;
    (!says_nothing).then_some([low, high])
}
