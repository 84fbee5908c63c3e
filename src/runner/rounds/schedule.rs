//! How many rounds a run has, and how much of its work is left.

use anyhow::Result;

use super::Rounds;
use crate::model::{Budget, Summary};
use crate::runner::budget::{Costs, Pace};
use crate::store::Run;
use crate::text::count;
use crate::verdict::gate;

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
        self.progress.expect_only(work + (closing.fixed_s + closing.scoring_s) as u64);
        self.progress.foresee(|outlook| {
            outlook.starts = outlook.started + starts;
            outlook.deadline = resolved.allowance.as_ref().map(|allowance| allowance.deadline);
            outlook.runs_ahead = resolved.runs_ahead;
        });
    }

    /// Changes the number of rounds after `round`, if the budget or the gate asks for that. The next round would take
    /// `round_s`.
    pub(super) fn reschedule(&mut self, round: u32, round_s: f64) -> Result<()> {
        let planned = self.runner.manifest.rounds;
        let rounds = match &self.runner.resolved.allowance {
            Some(allowance) => {
                let differs = self.so_far()?.comparisons.iter().any(|it| it.identical < it.compared);
                let closing_s = allowance.closing.fixed_s + if differs { allowance.closing.scoring_s } else { 0.0 };
                let more = ((allowance.left_s() - closing_s) / round_s) as u32;
                let rounds = round.saturating_add(more).clamp(*allowance.rounds.start(), *allowance.rounds.end());
                if rounds == round && round < self.plan().rounds() {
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
        Ok(next.inspect(|rounds| self.progress.note(&format!("Inconclusive after {done} rounds; going on to {rounds}."))))
    }

    pub(super) fn so_far(&self) -> Result<Summary> {
        Run::open(self.runner.writer.dir())?.summarize()
    }
}
