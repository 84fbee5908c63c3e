//! How many rounds a run has, and how much of its work is left.

use anyhow::Result;

use super::Rounds;
use crate::model::{Budget, Summary};
use crate::plan::Closing;
use crate::runner::budget::{Costs, Pace};
use crate::store::Run;
use crate::text::count;
use crate::verdict::{Results, gate};

impl Rounds<'_> {
    /// Tells the progress bar of the rounds from `first` on, and of the scoring after them.
    pub(super) fn foresee(&self, first: u32) {
        let (resolved, last) = (&self.runner.resolved, self.runner.manifest.rounds);
        let (mut work, mut starts) = (0, 0);
        for block in (first..=last).flat_map(|round| self.blocks(round)) {
            work += block.steps.iter().map(|(_, unit)| self.work[unit.clone()].iter().sum::<u64>()).sum::<u64>();
            if !self.runner.schedule.case_by_case || block.round == first && self.live.is_empty() {
                starts += block.arms.iter().filter(|&&arm| !self.plan().arms[arm].is_attached()).count() as u32;
            }
        }
        let paces = vec![Pace::NOMINAL; self.plan().arms.len()];
        let closing = Costs::new(resolved, &paces, false).closing_of_all(last, Budget { seconds: f64::INFINITY });
        self.progress.expect_only(work + self.closing_s(closing) as u64);
        self.progress.foresee(|outlook| {
            outlook.starts = outlook.started + starts;
            outlook.deadline = resolved.allowance.as_ref().map(|allowance| allowance.deadline);
            outlook.runs_ahead = resolved.runs_ahead;
        });
    }

    fn closing_s(&self, closing: Closing) -> f64 {
        closing.fixed_s + if self.replies_differ { closing.scoring_s } else { 0.0 }
    }

    /// Stops the arms that have clearly lost a race. Returns the share of this round's time that the others took.
    pub(super) fn drop_losers(&mut self, round: u32) -> Result<f64> {
        if self.runner.manifest.race.is_none() {
            return Ok(1.0);
        }
        let summary = self.so_far()?;
        // A resumed race passes rounds again that it has decided on.
        if summary.cells.iter().flat_map(|cell| &cell.rounds).any(|measured| measured.round > round) {
            return Ok(1.0);
        }
        let losers = Results::new(&summary).losers(round);
        let (mut all_s, mut lost_s) = (0.0, 0.0);
        for cell in &summary.cells {
            let this_round = cell.rounds.iter().find(|measured| measured.round == round);
            let seconds = this_round.and_then(|it| Some(it.figures.e2e_s? * f64::from(it.requests))).unwrap_or(0.0);
            all_s += seconds;
            lost_s += if losers.iter().any(|(loser, _)| *loser == cell.arm) { seconds } else { 0.0 };
        }
        let most = self.runner.resolved.allowance.as_ref().map_or(self.runner.manifest.rounds, |it| *it.rounds.end());
        for (at, arm) in self.runner.manifest.arms.iter_mut().enumerate().filter(|_| round < most) {
            if let Some((_, rival)) = losers.iter().find(|(loser, _)| *loser == arm.name) {
                self.progress.note(&format!("{} drops out after round {round}, well behind {rival}.", arm.name));
                arm.dropped_after = Some(round);
                self.live.remove(&at);
            }
        }
        self.foresee(round + 1);
        self.save().map(|()| if all_s > 0.0 { 1.0 - lost_s / all_s } else { 1.0 })
    }

    /// Changes the number of rounds after `round`, if the budget or the gate asks for that. The next round would take
    /// `round_s`.
    pub(super) fn reschedule(&mut self, round: u32, round_s: f64) -> Result<()> {
        let planned = self.runner.manifest.rounds;
        if self.runner.arms.len() > 1 && (round == 1 && planned > 1 || self.runner.resolved.allowance.is_some()) {
            self.replies_differ = self.so_far()?.comparisons.iter().any(|it| it.identical < it.compared);
            self.foresee(round + 1);
        }
        let rounds = match &self.runner.resolved.allowance {
            Some(allowance) => {
                let more = ((allowance.left_s() - self.closing_s(allowance.closing)) / round_s) as u32;
                let rounds = round.saturating_add(more).clamp(*allowance.rounds.start(), *allowance.rounds.end());
                // The rounds of a tuning's heat are fixed, and later steps make up for its time.
                if more == 0 && rounds > round && self.runner.resolved.runs_ahead == 0 {
                    self.progress.note(&format!("This is slower than bench expected, and the {rounds} rounds that a result needs may exceed the budget."));
                } else if rounds == round && round < self.plan().rounds() {
                    self.progress.note(&format!("The budget ends the run after {}.", count(round as usize, "round")));
                }
                rounds
            }
            None if round == planned => self.next_look()?.unwrap_or(planned),
            None => planned,
        };
        if rounds != planned {
            self.runner.manifest.rounds = rounds;
            self.foresee(round + 1);
            self.save()?;
        }
        Ok(())
    }

    /// A shard sees too little of the plan to decide, and a gate with a budget looks only once.
    fn next_look(&self) -> Result<Option<u32>> {
        let (plan, done) = (self.plan(), self.runner.manifest.rounds);
        let Some(policy) = plan.gate.as_ref().filter(|_| self.runner.manifest.shard.is_none() && plan.budget.is_none())
        else {
            return Ok(None);
        };
        let next = gate::next_rounds(policy, plan.rounds(), &self.so_far()?).filter(|&rounds| rounds > done);
        Ok(next
            .inspect(|rounds| self.progress.note(&format!("Inconclusive after {done} rounds; going on to {rounds}."))))
    }

    pub(super) fn so_far(&self) -> Result<Summary> {
        Run::open(self.runner.writer.dir())?.summarize()
    }
}
