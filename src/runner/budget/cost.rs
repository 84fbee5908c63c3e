//! How long a plan will take. It errs high: every reply is taken to run to its cap.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::analysis::fidelity::NO_REFERENCE;
use crate::lists::distinct_by;
use crate::model::{Budget, Cache, same_conversation};
use crate::plan::{Closing, Resolved};
use crate::runner::score::divergence::{PROMPT_TOKENS, TEXT_TOKENS};
use crate::verdict::race::FAR_BEHIND;
use crate::workload::Case;

/// At this length, attention has doubled the cost of a token.
const DOUBLING_TOKENS: f64 = 16_384.0;
/// A token that is scored needs all its logits, and so costs this many tokens of a prompt.
const SCORED_TOKEN: f64 = 3.0;
/// The most of a budget that is kept for judging replies.
const SCORING_SHARE: f64 = 0.2;
/// These follow the sizes in `score`: its pairs, its untimed prompts and its probes.
const SCORED_PAIRS: f64 = 36.0;
const UNTIMED_PROMPTS: f64 = 16.0;
const UNTIMED: [f64; 2] = [80.0, 48.0];
const GATE_PROBES: [f64; 2] = [1300.0, 400.0];
const FACT_TOKENS: f64 = 120.0;
const LONG_PROMPT_TOKENS: f64 = 2000.0;

/// Seconds that an arm takes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    /// To start and to stop.
    pub start_s: f64,
    pub warm_up_s: f64,
    /// For a token of a prompt, as bench estimates its length, and for one of a reply.
    pub prefill_s: f64,
    pub decode_s: f64,
}

impl Pace {
    /// Where nothing was measured, and only shares matter: a decoded token costs about as much as eight of a prompt.
    pub const NOMINAL: Self = Self { start_s: 0.0, warm_up_s: 0.0, prefill_s: 0.125, decode_s: 1.0 };

    fn reply_s(self, [prompt, reply]: [f64; 2]) -> f64 {
        prompt * self.prefill_s + reply * self.decode_s
    }

    fn scoring_s(self, prompt: f64, replies: f64) -> f64 {
        (prompt + SCORED_TOKEN * replies) * self.prefill_s
    }
}

/// What one batch of a case asks of an arm.
#[derive(Clone, Copy)]
struct Demand {
    /// One request's prompt and reply.
    tokens: [f64; 2],
    /// The whole batch, in the tokens of a short request that take as long.
    work: [f64; 2],
    requests: f64,
    /// Until its last request is due.
    least_s: f64,
    restarts: bool,
}

impl Demand {
    fn of(case: &Case, previous: Option<&Case>) -> Self {
        let (info, parts) = (&case.info, case.parts());
        let mean = |of: fn(&Case) -> u64| parts.iter().map(of).sum::<u64>() as f64 / parts.len() as f64;
        let (prompt, reply) = (mean(Case::estimated_prompt_tokens), mean(|part| part.info.max_tokens.into()));
        let is_warm = |previous: &&Case| info.cache == Cache::Warm && same_conversation(&previous.info, info);
        let cached = previous.filter(is_warm).map_or(0.0, |previous| previous.estimated_prompt_tokens() as f64);
        let (requests, cached) = (f64::from(info.requests), cached.min(prompt));
        // Streams share their steps, though never perfectly.
        let decoded = reply * (1.0 + prompt / DOUBLING_TOKENS) / f64::from(info.concurrency.max(1)).sqrt();
        let read = (prompt - cached) * (1.0 + (prompt + cached) / DOUBLING_TOKENS / 2.0);
        let last_due = case.arrivals().and_then(<[_]>::last).map(|due| due.as_secs_f64());
        Self {
            tokens: [prompt, reply],
            work: [read * requests, decoded * requests],
            requests,
            least_s: last_due.or(info.rate.map(|rate| requests / rate)).unwrap_or(0.0),
            restarts: info.restart,
        }
    }

    fn seconds(self, pace: Pace) -> f64 {
        pace.reply_s(self.work).max(self.least_s) + if self.restarts { pace.start_s } else { 0.0 }
    }
}

/// Cases are given by their places in the plan.
pub struct Costs<'a> {
    pub(super) resolved: &'a Resolved,
    /// One for each arm.
    paces: &'a [Pace],
    /// Servers are started once, and not in every round.
    is_resident: bool,
    demands: Vec<Demand>,
}

impl<'a> Costs<'a> {
    pub fn new(resolved: &'a Resolved, paces: &'a [Pace], is_resident: bool) -> Self {
        let cases = &resolved.cases;
        let (mut demands, mut turns) = (Vec::new(), HashMap::new());
        for (at, case) in cases.iter().enumerate() {
            let previous = match &case.info.turn {
                Some(turn) => {
                    turns.insert((&case.info.workload, &turn.conversation, turn.number), case);
                    turn.follows
                        .and_then(|number| turns.get(&(&case.info.workload, &turn.conversation, number)).copied())
                }
                None => cases[..at].last(),
            };
            demands.push(Demand::of(case, previous));
        }
        Self { resolved, paces, is_resident, demands }
    }

    pub fn case_s(&self, case: usize, pace: Pace) -> f64 {
        self.demands[case].seconds(pace)
    }

    #[cfg(feature = "engine")]
    pub fn cases_s(&self, pace: Pace) -> f64 {
        self.demands.iter().map(|demand| demand.seconds(pace)).sum()
    }

    /// No turn comes before those that lead to it.
    pub(super) fn cheapest_first(&self) -> Vec<usize> {
        let (cases, mut costs) = (&self.resolved.cases, Vec::<f64>::new());
        for at in 0..cases.len() {
            let own: f64 = self.paces.iter().map(|&pace| self.case_s(at, pace)).sum();
            let follows = at > 0 && same_conversation(&cases[at - 1].info, &cases[at].info);
            costs.push(if follows { own.max(costs[at - 1]) } else { own });
        }
        let mut order = self.all();
        order.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
        order
    }

    pub(super) fn total_s(&self, cases: &[usize], rounds: u32, budget: Budget) -> f64 {
        let closing = self.closing(cases, rounds, budget);
        self.rounds_s(cases, rounds) + closing.fixed_s + closing.scoring_s
    }

    pub fn rounds_of_all_s(&self, rounds: u32) -> f64 {
        self.rounds_s(&self.all(), rounds)
    }

    pub fn closing_of_all(&self, rounds: u32, budget: Budget) -> Closing {
        self.closing(&self.all(), rounds, budget)
    }

    fn all(&self) -> Vec<usize> {
        (0..self.demands.len()).collect()
    }

    fn rounds_s(&self, cases: &[usize], rounds: u32) -> f64 {
        let plan = &self.resolved.plan;
        let works: Vec<f64> =
            self.paces.iter().map(|&pace| cases.iter().map(|&case| self.case_s(case, pace)).sum()).collect();
        let (mut total, least) = (0.0, works.iter().copied().fold(f64::INFINITY, f64::min));
        for ((arm, pace), work) in plan.arms.iter().zip(self.paces).zip(works) {
            let drops_out =
                self.resolved.race.is_some() && arm.name != plan.baseline() && work > 1.25 * FAR_BEHIND * least;
            let rounds = if drops_out { 1.0 } else { f64::from(rounds) };
            let starts = if arm.is_attached() {
                0.0
            } else if self.is_resident {
                1.0
            } else {
                rounds
            };
            total += starts * (plan.rest + plan.idle + pace.start_s);
            let warm_ups = if self.is_resident && self.resolved.race.is_some() { 1.0 } else { rounds };
            total += warm_ups * f64::from(plan.warmup) * pace.warm_up_s + rounds * work;
        }
        total
    }

    fn closing(&self, cases: &[usize], rounds: u32, budget: Budget) -> Closing {
        let (plan, mut closing) = (&self.resolved.plan, Closing::default());
        let may_ask =
            self.resolved.sends_probes || plan.reference.is_some() || plan.arms.iter().any(|arm| !arm.is_attached());
        if plan.arms.len() < 2 || !may_ask || plan.reference.as_deref() == Some(NO_REFERENCE) {
            return closing;
        }
        let of_all = |seconds: &dyn Fn(Pace) -> f64| self.paces.iter().copied().map(seconds).sum::<f64>();
        let demands = || cases.iter().map(|&case| self.demands[case]);
        let (judge, arms) = (self.paces[0], self.paces.len() as f64);
        closing.restarts_s = of_all(&|pace| pace.start_s);
        let untimed = [UNTIMED[0], plan.max_tokens.map_or(UNTIMED[1], |cap| UNTIMED[1].min(cap.into()))];
        closing.untimed_prompt_s =
            of_all(&|pace| pace.reply_s(untimed)) + judge.scoring_s(untimed[0], arms * untimed[1]);

        let longest = demands().map(|demand| demand.tokens[0]).fold(0.0, f64::max);
        if self.resolved.sends_probes || longest >= LONG_PROMPT_TOKENS {
            let facts = [(0.75 * longest).max(LONG_PROMPT_TOKENS / 2.0), FACT_TOKENS];
            closing.fixed_s += closing.restarts_s + of_all(&|pace| pace.reply_s(facts));
        }
        if self.resolved.sends_probes {
            closing.fixed_s += of_all(&|pace| pace.reply_s(GATE_PROBES));
        }

        let sets =
            distinct_by(plan.arms.iter().zip(self.paces).filter(|(arm, _)| !arm.is_attached()), |(arm, _)| &arm.model);
        if sets.len() > 1 {
            // Whatever engine runs a GGUF file, the built-in one reads it, and is taken to be as quick as the quickest.
            let quickest =
                self.paces.iter().copied().min_by(|a, b| a.prefill_s.total_cmp(&b.prefill_s)).unwrap_or(judge);
            let shortest = demands().map(|demand| demand.tokens[0]).fold(f64::INFINITY, f64::min);
            let prompts = (8.0 * shortest).min(PROMPT_TOKENS as f64).max(shortest);
            for (arm, &own) in sets {
                let reader =
                    if arm.model.as_ref().is_some_and(|model| model.ends_with(".gguf")) { quickest } else { own };
                closing.fixed_s += reader.start_s + reader.scoring_s(prompts, TEXT_TOKENS as f64);
            }
        }

        let requests: f64 = demands().map(|demand| demand.requests).sum();
        let a_pair =
            demands().map(|it| judge.scoring_s(it.tokens[0], arms * it.tokens[1])).sum::<f64>() / cases.len() as f64;
        let mut scoring_s = 2.0 * judge.start_s + (requests * f64::from(rounds)).min(SCORED_PAIRS) * a_pair;
        if requests < UNTIMED_PROMPTS {
            scoring_s += closing.restarts_s + UNTIMED_PROMPTS * closing.untimed_prompt_s;
        }
        Closing { scoring_s: scoring_s.min(SCORING_SHARE * budget.seconds), ..closing }
    }
}
