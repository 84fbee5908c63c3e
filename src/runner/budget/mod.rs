//! Fits a plan to a budget: a pilot measures each arm's pace, and a model of the costs chooses the rounds and the cases.

mod cost;
mod pilot;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

pub use cost::{Costs, Pace};
pub use pilot::{Piloted, Unpaced, pilot};

use crate::lists::some_cases;
use crate::model::{Budget, Plan};
use crate::plan::{Allowance, Resolved};
use crate::text::{self, count};
use crate::workload::Case;

/// More would narrow an interval very little.
const MOST_ROUNDS: u32 = 24;
/// An interval needs two rounds, and a gate's test three.
const FEWEST_ROUNDS: u32 = 2;
const FEWEST_GATED_ROUNDS: u32 = 3;
/// A pilot may always take this long, so that a budget which is far too small is told what it needs.
const LEAST_PILOT_S: f64 = 40.0;

/// Cases are left out to reach the `wanted` rounds. Only with one case left do the rounds fall, to the `fewest`.
#[derive(Debug, Clone, Copy)]
pub struct RoundLimits {
    pub fewest: u32,
    pub wanted: u32,
    pub most: u32,
}

impl RoundLimits {
    pub fn of(plan: &Plan) -> Self {
        let (fewest, most) = match &plan.gate {
            Some(policy) => (FEWEST_GATED_ROUNDS, policy.max_rounds.max(plan.rounds())),
            None => (FEWEST_ROUNDS, plan.rounds.unwrap_or(MOST_ROUNDS)),
        };
        let fewest = fewest.min(plan.rounds());
        // A gate cannot pass without all its cases, so it gives up rounds first.
        Self { fewest, wanted: if plan.gate.is_some() { fewest } else { plan.rounds() }, most }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a budget of {given} is too small: {} of {cases} would take about {needed}\n  \
     help: give --budget {needed} or more, or lower --max-tokens",
    count(*rounds as usize, "round")
)]
pub struct TooSmall {
    given: Budget,
    rounds: u32,
    cases: &'static str,
    pub needed: Budget,
}

/// Two rounds take at least twice as long as the pilot, which therefore ends at a third of the budget.
pub fn pilot_limit_s(budget: Budget) -> f64 {
    (budget.seconds / 3.0).max(LEAST_PILOT_S)
}

/// The refusal of a budget whose pilot ran out of time. Nothing shows how long it would have gone on.
pub fn too_slow_to_try(budget: Budget, what: &str) -> anyhow::Error {
    let [tried, more] = [1.0, 9.0].map(|times| Budget { seconds: times * pilot_limit_s(budget) });
    anyhow!(
        "a budget of {budget} is too small: {tried} passed before {what} had started and answered two short prompts\n  \
         help: each round takes longer than that, so try --budget {more} or more"
    )
}

/// Pilots every arm of a plan, and refuses a budget that is too small even for that.
pub fn pilot_all(resolved: &Resolved, budget: Budget) -> Result<Vec<Piloted>> {
    let piloted = pilot(resolved, pilot_limit_s(budget), None)?;
    match piloted.iter().position(|arm| matches!(arm.pace, Err(Unpaced::OutOfTime))) {
        Some(late) => Err(too_slow_to_try(budget, &format!("arm `{}`", resolved.plan.arms[late].name))),
        None => Ok(piloted),
    }
}

/// The rounds that fit, and the keys of the cases that do not. `spent_s` of the budget are gone already.
pub fn choose(
    costs: &Costs,
    budget: Budget,
    spent_s: f64,
    limits: RoundLimits,
) -> Result<(u32, Vec<String>), TooSmall> {
    let order = costs.cheapest_first();
    // A request for a title, with which a recording may begin, is no work to compare by itself.
    let is_side = |&at: &usize| costs.resolved.cases[at].info.turn.as_ref().is_some_and(|turn| turn.is_side);
    let first = 1 + order.iter().position(|at| !is_side(at)).unwrap_or(0);
    let fits = |cases: usize, rounds: u32| spent_s + costs.total_s(&order[..cases], rounds, budget) <= budget.seconds;
    let Some(wanted) = (limits.fewest..=limits.wanted).rev().find(|&rounds| fits(first, rounds)) else {
        // A gate cannot pass without all its cases.
        let is_gated = costs.resolved.plan.gate.is_some();
        let (cases, order) = if is_gated { ("every case", &order[..]) } else { ("the shortest case", &order[..first]) };
        let needed = needed(costs, order, limits.fewest, spent_s);
        return Err(TooSmall { given: budget, rounds: limits.fewest, cases, needed });
    };
    let kept = Vec::from_iter(1..=order.len()).partition_point(|&cases| fits(cases, wanted));
    let rounds = (wanted..=limits.most).take_while(|&rounds| fits(kept, rounds)).last().unwrap_or(wanted);
    let mut skipped = order[kept..].to_vec();
    skipped.sort_unstable();
    Ok((rounds, skipped.into_iter().map(|at| Case::key(&costs.resolved.cases[at])).collect()))
}

fn needed(costs: &Costs, cases: &[usize], rounds: u32, spent_s: f64) -> Budget {
    // The time that is kept for scoring grows with the budget, and the next pilot will not take the same time.
    let least = |budget| Budget { seconds: 1.15 * (spent_s + costs.total_s(cases, rounds, budget)) };
    least(least(least(least(Budget { seconds: 0.0 }))))
}

/// Says which cases a budget leaves out, of those that the plan had.
pub fn tell_skipped(skipped: &[String], of: usize) {
    if !skipped.is_empty() {
        let names = some_cases(skipped);
        text::note(&format!("To fit, it leaves out the {} longest of {}: {names}.", skipped.len(), count(of, "case")));
    }
}

/// Gives the plan its rounds, its cases and its allowance. `piloted` has one for each arm.
pub fn fit(
    resolved: &mut Resolved,
    piloted: &[Piloted],
    budget: Budget,
    spent_s: f64,
    limits: RoundLimits,
) -> Result<(), TooSmall> {
    // An arm that failed its pilot fails at once in the run too, which reports it.
    let paces: Vec<Pace> = piloted.iter().map(|arm| arm.pace.as_ref().copied().unwrap_or_default()).collect();
    let needed_mib = piloted.iter().map(|arm| arm.resident_mib).sum();
    let is_resident = resolved.schedule(None).is_ok_and(|schedule| schedule.case_by_case)
        || super::residence::fit_together(resolved, needed_mib, &crate::host::facts());
    let costs = Costs::new(resolved, &paces, is_resident);
    let (rounds, skipped) = choose(&costs, budget, spent_s, limits)?;
    text::note(&format!("A budget of {budget} has room for about {}.", count(rounds as usize, "round")));
    tell_skipped(&skipped, resolved.cases.len());
    if !skipped.is_empty() {
        let whole = needed(&costs, &costs.cheapest_first(), limits.wanted, spent_s);
        text::note(&format!("All of them would fit --budget {whole}."));
    }
    resolved.skip(skipped);

    let deadline = Instant::now() + Duration::from_secs_f64(budget.seconds - spent_s);
    let closing = Costs::new(resolved, &paces, is_resident).closing_of_all(rounds, budget);
    resolved.allowance = Some(Allowance { deadline, rounds: limits.fewest..=limits.most, closing });
    (resolved.plan.budget, resolved.plan.rounds) = (Some(budget), Some(rounds));
    // A gate then looks once, at the end, and spends none of its error rates on earlier looks.
    resolved.plan.gate.iter_mut().for_each(|policy| policy.max_rounds = rounds);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Origin;

    const PACE: Pace = Pace { start_s: 2.0, warm_up_s: 1.0, prefill_s: 0.002, decode_s: 0.02 };

    fn plan(workload: &str) -> Resolved {
        let arms = ["a=builtin,model=m", "b=builtin,model=m"].map(|flag| flag.parse().unwrap()).into();
        let plan = Plan { arms, workloads: vec![workload.to_owned()], ..Plan::default() };
        Resolved::new(plan, Origin::default()).unwrap()
    }

    fn chosen(resolved: &Resolved, budget: Budget) -> Result<(u32, Vec<String>), TooSmall> {
        choose(&Costs::new(resolved, &[PACE; 2], false), budget, 5.0, RoundLimits::of(&resolved.plan))
    }

    #[test]
    fn more_time_buys_cases_first_and_then_rounds() {
        let resolved = plan("tasks");
        let [small, middle, large] = ["3m", "20m", "10h"].map(|time| chosen(&resolved, time.parse().unwrap()).unwrap());
        assert!(small.1.len() > middle.1.len() && middle.1.iter().all(|case| small.1.contains(case)));
        assert_eq!((small.0, middle.0, large), (4, 4, (MOST_ROUNDS, Vec::new())));
    }

    #[test]
    fn the_budget_that_a_refusal_names_is_enough() {
        let resolved = plan("tasks");
        let refusal = chosen(&resolved, "10s".parse().unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("2 rounds of the shortest case"));
        assert_eq!(chosen(&resolved, refusal.needed).unwrap().0, 2);
    }

    #[test]
    fn a_conversation_loses_only_its_last_turns() {
        let resolved = plan("agent");
        let mut cut = 0;
        for (_, skipped) in (1..200).filter_map(|n| chosen(&resolved, Budget { seconds: f64::from(n) * 20.0 }).ok()) {
            let mut fitted = plan("agent");
            fitted.skip(skipped.clone());
            assert_eq!(fitted.cases.len() + skipped.len(), resolved.cases.len());
            cut += usize::from(!skipped.is_empty());
        }
        assert!(cut > 0);
    }
}
