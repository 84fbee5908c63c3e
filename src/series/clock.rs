//! A tuning's budget. It chooses the cases once, and ends the race between two heats.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Series;
use super::search::tune::{FRESH_ROUNDS, SHORT_HEAT};
use crate::commits;
use crate::model::{Budget, Plan};
use crate::plan::{Allowance, Resolved};
use crate::runner::budget::{self, Costs, Pace, RoundLimits};

/// The pilot tries this many settings, and takes the others to be like them.
const MOST_PILOTED: usize = 4;

/// What the pilot found. It is stored, so that a tuning goes on with the same cases.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Fitted {
    pace: Pace,
    pub(super) skip: Vec<String>,
}

pub(super) struct Clock {
    budget: Budget,
    deadline: Instant,
    pace: Pace,
    /// One setting's time for one round: by the pilot, and then by the latest heat.
    pub round_s: f64,
}

/// The next heat would leave no time for the fresh rounds.
#[derive(Debug, thiserror::Error)]
#[error("the budget is spent")]
pub(super) struct OutOfTime;

impl Series {
    /// Starts the clock if the plan has a budget, and takes the cases that do not fit out of every step.
    pub(super) fn start_clock(&mut self) -> Result<()> {
        let Some((template, _)) = &mut self.writer else { return Ok(()) };
        let Some(budget) = template.plan.budget.take() else { return Ok(()) };
        let (settings, mut spent_s) = (template.plan.arms.len(), 0.0);
        if self.record.fitted.is_none() {
            let sample = template.plan.arms.iter().step_by(settings.div_ceil(MOST_PILOTED)).cloned().collect();
            let mut resolved = template.resolve(Plan { arms: sample, ..template.plan.clone() })?;
            let _builds = commits::prepare(&mut resolved)?;
            let piloted = budget::pilot_all(&resolved, budget)?;
            spent_s = piloted.iter().map(|arm| arm.took_s).sum();
            let paces: Vec<Pace> = piloted.into_iter().filter_map(|arm| arm.pace.ok()).collect();
            let mean = |of: fn(&Pace) -> f64| paces.iter().map(of).sum::<f64>() / paces.len().max(1) as f64;
            let pace = Pace {
                start_s: mean(|it| it.start_s),
                warm_up_s: mean(|it| it.warm_up_s),
                prefill_s: mean(|it| it.prefill_s),
                decode_s: mean(|it| it.decode_s),
            };

            // In rounds of all settings: at least one heat and two fresh rounds, and if possible two heats and all six.
            let with_fresh = |heats: u32, fresh: u32| heats * SHORT_HEAT + (2 * fresh).div_ceil(settings as u32);
            let (fewest, wanted) = (with_fresh(1, SHORT_HEAT), with_fresh(2, FRESH_ROUNDS));
            let (limits, paces) = (RoundLimits { fewest, wanted, most: wanted }, vec![pace; settings]);
            resolved.plan.arms.clone_from(&template.plan.arms);
            let (_, skip) =
                budget::choose(&Costs::new(&resolved, &paces, resolved.plan.resident), budget, spent_s, limits)?;
            budget::tell_skipped(&skip, resolved.cases.len());
            self.record.fitted = Some(Fitted { pace, skip });
        }
        let Some(Fitted { pace, skip }) = self.record.fitted.clone() else { return Ok(()) };
        template.plan.skip.extend(skip);
        let round_s = Costs::new(&template.resolve(template.plan.clone())?, &[pace], false).rounds_of_all_s(1);
        let deadline = Instant::now() + Duration::from_secs_f64(budget.seconds - spent_s);
        self.clock = Some(Clock { budget, deadline, pace, round_s });
        Ok(())
    }
}

impl Clock {
    fn fresh_rounds_s(&self) -> f64 {
        2.0 * f64::from(FRESH_ROUNDS) * self.round_s
    }

    pub fn has_time_for(&self, settings: usize, rounds: u32) -> bool {
        let heat_s = settings as f64 * f64::from(rounds) * self.round_s;
        Instant::now() + Duration::from_secs_f64(heat_s + self.fresh_rounds_s()) <= self.deadline
    }

    /// A heat keeps its rounds, which the race counts on, and only its scoring is bounded. Fresh rounds give way.
    pub fn allowance(&self, step: &Resolved, is_last: bool) -> Allowance {
        let (rounds, paces) = (step.plan.rounds(), vec![self.pace; step.plan.arms.len()]);
        let costs = Costs::new(step, &paces, false);
        // Two steps judge their text, so each gets half of what is kept for that.
        let closing = costs.closing_of_all(rounds, Budget { seconds: self.budget.seconds / 2.0 });
        if is_last {
            return Allowance { deadline: self.deadline, rounds: SHORT_HEAT.min(rounds)..=rounds, closing };
        }
        let own_s = costs.rounds_of_all_s(rounds) + closing.fixed_s + closing.scoring_s;
        let deadline = self.deadline.min(Instant::now() + Duration::from_secs_f64(own_s));
        Allowance { deadline, rounds: rounds..=rounds, closing }
    }
}
