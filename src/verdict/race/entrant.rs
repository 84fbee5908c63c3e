//! One arm of a race: its wait, and whether it can be picked.

use itertools::Itertools;

use crate::analysis::{Gains, highest_peak_mib, stats};
use crate::lists::distinct;
use crate::model::{ArmSummary, Cell, Comparison, Flag, Metric};
use crate::verdict::{Conclusion, Results, Verdict, is_clear_loss, number};

pub struct Entrant<'a> {
    pub arm: &'a ArmSummary,
    /// On the wait. Null for the baseline.
    pub lead: Option<Conclusion<'a>>,
    /// The baseline's typical time over this arm's ratio, so that all arms' are of the same work. Null with a fault.
    pub wait_s: Option<f64>,
    pub memory_mib: Option<f64>,
    pub fault: Option<Fault>,
    /// Over the baseline, on the wait.
    pub(super) gains: Gains,
    /// The same by the clock, for a replay.
    clock: Gains,
}

/// Why an arm cannot be picked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    WorkUndone,
    DegradedText,
    /// Most of its replies loop, and few of another arm's.
    Loops,
    NoFigure,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::WorkUndone => "work undone",
            Self::DegradedText => "degraded text",
            Self::Loops => "replies loop",
            Self::NoFigure => "no figure",
        }
    }
}

impl<'a> Results<'a> {
    pub(super) fn entrant(&self, workload: &str, arm: &'a ArmSummary, wait: Metric) -> Entrant<'a> {
        let comparison = self.summary.comparison(workload, &arm.name);
        let baseline = comparison.map_or(&arm.name, |it| &it.baseline);
        let (mut gains, mut clock) = (Gains::default(), Gains::default());
        let mut wait_s = self.typical(workload, baseline, wait);
        match comparison {
            None => gains.by_round.extend((1..=self.summary.run.rounds).map(|round| (round, 0.0))),
            Some(comparison) => gains = Gains::of(&self.pairs(comparison), wait),
        }
        if wait == Metric::Conversation && gains.rounds() > 0 {
            wait_s = self.by_the_clock(workload, baseline);
            match comparison.map(|it| self.waits([it])) {
                None => clock = gains.clone(),
                Some(waits) => (gains.by_round, clock.by_round) = (waits.finish(), waits.by_the_clock()),
            }
        }
        let wait_s = wait_s.and_then(|whole| match gains.mean() {
            Some(gain) => Some(whole / gain.exp()),
            None => self.wait_in_parts(comparison.filter(|_| wait == Metric::E2e)?, whole),
        });

        let lead = comparison.map(|it| self.conclusion(it, wait));
        let fault = self.fault(workload, arm, lead.as_ref()).or(wait_s.is_none().then_some(Fault::NoFigure));
        let wait_s = wait_s.filter(|_| fault.is_none());
        let memory_mib = highest_peak_mib(self.cells_of(workload, &arm.name));
        Entrant { arm, lead, wait_s, memory_mib, fault, gains, clock }
    }

    /// The time that a conversation took on average, with its loops and side requests.
    fn by_the_clock(&self, workload: &str, arm: &str) -> Option<f64> {
        let conversations = distinct(self.cells_of(workload, arm).filter_map(|cell| cell.conversation.as_ref()));
        let all_s: f64 = self.cells_of(workload, arm).filter_map(|cell| cell.figures.e2e_s).sum();
        stats::positive(all_s / conversations.len() as f64)
    }

    /// Replies of other lengths have no end-to-end ratio. Their first token and their rate still have one.
    fn wait_in_parts(&self, comparison: &Comparison, baselines_s: f64) -> Option<f64> {
        let x = |metric| comparison.ratios[metric].geomean;
        let first_s = self.typical(&comparison.workload, &comparison.baseline, Metric::Ttft)?;
        Some(first_s / x(Metric::Ttft)? + (baselines_s - first_s).max(0.0) / x(Metric::Decode)?)
    }

    fn fault(&self, workload: &str, arm: &ArmSummary, lead: Option<&Conclusion>) -> Option<Fault> {
        let is_degraded = match lead {
            None => self.is_a_degraded_baseline(&arm.name),
            Some(Conclusion { comparison, .. }) => self.text_verdict(comparison).is_some_and(|text| {
                text.forbids_a_win || text.is_the_same() && self.is_a_degraded_baseline(&comparison.baseline)
            }),
        };
        let has_failed = |cell: &Cell| 2 * cell.failed > cell.requests || self.share_of_rounds_lost(cell) > 0.0;
        let looped = |arm: &ArmSummary| self.share_looped(workload, &arm.name);
        if lead.is_some_and(|lead| lead.verdict == Verdict::Incomplete)
            || self.cells_of(workload, &arm.name).any(has_failed)
        {
            Some(Fault::WorkUndone)
        } else if is_degraded {
            Some(Fault::DegradedText)
        } else {
            let loops = looped(arm) > Some(0.5) && self.summary.arms.iter().filter_map(looped).any(|it| it < 0.25);
            loops.then_some(Fault::Loops)
        }
    }

    fn is_a_degraded_baseline(&self, arm: &str) -> bool {
        let mut judged = self.summary.comparisons.iter().filter(|it| it.baseline == arm);
        judged.any(|it| self.text_verdict(it).is_some_and(|text| text.forbids_a_loss))
    }

    fn share_looped(&self, workload: &str, arm: &str) -> Option<f64> {
        let rounds = self.cells_of(workload, arm).flat_map(Cell::measured_rounds);
        stats::mean(&rounds.map(|round| f64::from(round.flags.contains(&Flag::Looped))).collect_vec())
    }

    pub(super) fn cells_of(&self, workload: &str, arm: &str) -> impl Iterator<Item = &'a Cell> {
        self.summary.cells.iter().filter(move |cell| cell.workload == workload && cell.arm == arm)
    }

    /// The geomean over the cases that the arm has a figure of.
    pub fn typical(&self, workload: &str, arm: &str, metric: Metric) -> Option<f64> {
        stats::geomean(&self.cells_of(workload, arm).filter_map(|cell| metric.of(&cell.figures)).collect_vec())
    }
}

impl Entrant<'_> {
    pub fn kl(&self) -> Option<f64> {
        Some(self.arm.loss.as_ref()?.kl)
    }

    pub fn loss(&self) -> String {
        if self.arm.loss.as_ref().is_some_and(|loss| loss.is_reference) {
            "0".to_owned()
        } else {
            number::divergence(self.kl())
        }
    }

    pub fn agreement(&self) -> String {
        self.arm
            .loss
            .as_ref()
            .map_or(number::MISSING.to_owned(), |loss| format!("{:.1}%", (loss.agreement * 1e3).floor() / 10.0))
    }

    /// What tells one set of weights from another: the hash of a file, or else their name.
    pub fn weights_key(&self) -> &str {
        let server = &self.arm.identity.server;
        server.model_sha256.as_ref().or(server.weights.as_ref()).unwrap_or(&self.arm.name)
    }

    /// Over the baseline, on the wait. Null unless it is of the same work.
    pub fn gain(&self) -> Option<&Gains> {
        self.lead.as_ref().is_none_or(|lead| lead.shown_figures().is_some()).then_some(&self.gains)
    }

    /// Whether a replay took clearly less time on this arm, whatever the lengths of the replies.
    pub(super) fn was_sooner_than(&self, other: &Self) -> bool {
        other.clock.over(&self.clock).estimate().is_some_and(is_clear_loss)
    }

    pub(super) fn is_ahead_of(&self, other: &Self) -> bool {
        other.gains.over(&self.gains).estimate().is_some_and(is_clear_loss)
    }

    pub(super) fn has_weights_of(&self, other: &Self) -> bool {
        self.weights_key() == other.weights_key()
    }
}
