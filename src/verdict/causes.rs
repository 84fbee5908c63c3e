//! Why two arms differ in speed, as far as the run shows it, and how much of the workload the verdict rests on.

use serde::Serialize;

use super::conversation::total;
use super::{Conclusion, Results, number, short};
use crate::analysis::{Pair, stats};
use crate::lists::join;
use crate::model::{Cell, Comparison, Flag, Metric, NO_DRAFTING, Setup};
use crate::text::count;

/// Two factors whose product is the decode ratio. Above 1 when the candidate is better.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct DecodeCauses {
    pub tokens_a_step_x: f64,
    pub step_time_x: f64,
}

impl<'a> Results<'a> {
    /// `ours drafts (lookup) and base does not`. A setting that either arm does not state is left out.
    pub fn differences(&self, comparison: &Comparison) -> Vec<String> {
        let arms = [&comparison.candidate, &comparison.baseline];
        let [ours, theirs] = arms.map(|arm| self.name(arm));
        let differing = |setting: &dyn Fn(&Setup) -> Option<String>| {
            let [a, b] = arms.map(|arm| setting(self.summary.setups.get(arm)?).map(|value| short(&value)));
            a.zip(b).filter(|(a, b)| !a.eq_ignore_ascii_case(b))
        };
        let drafting = arms.map(|arm| self.summary.setups.get(arm).and_then(|setup| setup.drafting.as_deref()));
        let only = |drafter: &str, kind: &str, other: &str, is_known: bool| {
            let other = format!("{other} {}", if is_known { "does not" } else { "is not known to" });
            Some(format!("{drafter} drafts ({}) and {other}", short(kind)))
        };
        let of_drafting = match drafting.map(|kind| kind.filter(|&kind| kind != NO_DRAFTING)) {
            [Some(kind), None] => only(&ours, kind, &theirs, drafting[1].is_some()),
            [None, Some(kind)] => only(&theirs, kind, &ours, drafting[0].is_some()),
            _ => differing(&|setup| setup.drafting.clone()).map(|(a, b)| format!("drafting by {a} against {b}")),
        };
        let [our_weights, their_weights] =
            arms.map(|arm| self.summary.setups.get(arm).and(self.arm(arm))?.weights.as_deref().map(short));
        let weights = our_weights
            .zip(their_weights)
            .filter(|(a, b)| a != b && comparison.flags.contains(&Flag::DifferentWeights));
        let split = |arm: &String| {
            let share = self.arm(arm)?.identity.serving.share_off_the_gpu()?;
            Some(format!("{} had {:.0}% of its model on the CPU", self.name(arm), 100.0 * share))
        };
        let [our_route, their_route] = arms.map(|arm| Some(self.arm(arm)?.identity.serving.route.protocol().path()));
        let all = [
            of_drafting,
            our_route.zip(their_route).filter(|(a, b)| a != b).map(|(a, b)| format!("{a} against {b}")),
            differing(&|setup| setup.backend.clone()).map(|(a, b)| format!("{a} against {b}")),
            split(arms[0]),
            split(arms[1]),
            weights.map(|(a, b)| format!("{a} weights against {b}")),
            differing(&|setup| setup.threads.map(|threads| count(threads as usize, "thread")))
                .map(|(a, b)| format!("{a} against {b}")),
            differing(&|setup| setup.kv_type.clone()).map(|(a, b)| format!("a KV cache in {a} against {b}")),
        ];
        all.into_iter().flatten().collect()
    }

    /// Null unless an arm drafts, and both arms' steps are known on every case that counts.
    pub fn decode_causes(&self, conclusion: &Conclusion) -> Option<DecodeCauses> {
        if conclusion.metric != Metric::Decode || !conclusion.verdict.is_of_same_work() {
            return None;
        }
        let (mut decode_x, mut tokens_x) = (Vec::new(), Vec::new());
        for pair in &conclusion.counted {
            let [theirs, ours] = [pair.baseline, pair.candidate].map(|cell| self.tokens_a_step(cell));
            tokens_x.push(ours? / theirs?);
            decode_x.push(pair.row.ratios[Metric::Decode]?);
        }
        let tokens_a_step_x = stats::geomean(&tokens_x).filter(|_| self.summary.drafts(conclusion.comparison))?;
        let step_time_x = stats::geomean(&decode_x)? / tokens_a_step_x;
        Some(DecodeCauses {
            tokens_a_step_x: number::round(tokens_a_step_x, 2),
            step_time_x: number::round(step_time_x, 2),
        })
    }

    fn tokens_a_step(&self, cell: &Cell) -> Option<f64> {
        let is_plain = self.summary.setups.get(&cell.arm)?.drafting.as_deref() == Some(NO_DRAFTING);
        cell.figures.acceptance_length.or(is_plain.then_some(1.0))
    }

    /// What else moved on these cases by over a tenth, and may explain a change in speed: `cached tokens fell from 812
    /// to 0`.
    pub fn what_moved(&self, comparison: &'a Comparison, pairs: &[Pair]) -> Vec<String> {
        use super::figures::{ACCEPTANCE_LENGTH, CACHED_TOKENS, OUTPUT_TOKENS, PEAK_MEMORY, PROMPT_TOKENS};
        let mut moved = Vec::new();
        for figure in [CACHED_TOKENS, ACCEPTANCE_LENGTH, PROMPT_TOKENS, OUTPUT_TOKENS, PEAK_MEMORY] {
            let both = pairs.iter().filter_map(|pair| figure.of(pair.baseline).zip(figure.of(pair.candidate)));
            let (before, after): (Vec<f64>, Vec<f64>) = both.unzip();
            if let Some((before, after)) = stats::mean(&before).zip(stats::mean(&after))
                && !number::is_near(before, after, 0.1)
            {
                let (name, verb) =
                    (figure.title.replace('\n', " ").to_lowercase(), if after < before { "fell" } else { "rose" });
                moved.push(format!(
                    "{name} {verb} from {} to {}",
                    (figure.show)(Some(before)),
                    (figure.show)(Some(after))
                ));
            }
        }
        if pairs.iter().any(|pair| pair.candidate.turn.is_some()) {
            let [before, after] = [&comparison.baseline, &comparison.candidate]
                .map(|arm| total(&self.turns(&comparison.workload, arm), |it| Some(it.reread_tokens? as f64)));
            if let Some((before, after)) = before.zip(after).filter(|&(a, b)| b > a && !number::is_near(a, b, 0.1)) {
                let [before, after] = [before, after].map(|tokens| number::fixed(tokens, 0));
                moved.push(format!("the tokens that were read again rose from {before} to {after}"));
            }
            moved.extend(self.uncounted_loss(comparison));
        }
        moved.extend(self.differences(comparison));
        moved
    }

    /// `2 of the workload's 20 cases, replies capped at 64 tokens`. Null if all of it was run as it is.
    pub fn share_of_workload(&self, comparison: &Comparison) -> Option<String> {
        let offered = self.summary.cases_offered.get(&comparison.workload).filter(|&&all| all > comparison.rows.len());
        let cases = offered.map(|all| format!("{} of the workload's {all} cases", comparison.rows.len()));
        let cap = self.summary.max_tokens.map(|cap| format!("replies capped at {}", count(cap as usize, "token")));
        Some(join([cases, cap].into_iter().flatten(), ", ")).filter(|share| !share.is_empty())
    }

    /// The causes, the differences and the share of the workload, as whole sentences.
    pub fn explanation(&self, conclusion: &Conclusion) -> String {
        let causes = self.decode_causes(conclusion).map(|causes| {
            let [tokens, time] = [causes.tokens_a_step_x, causes.step_time_x].map(number::ratio);
            format!("The ratio is {tokens} from tokens a step, and {time} from step time.")
        });
        let differences = self.differences(conclusion.comparison);
        let differences = (!differences.is_empty()).then(|| format!("What differs: {}.", differences.join("; ")));
        let share = self.share_of_workload(conclusion.comparison).map(|share| format!("Scope: {share}."));
        let charges = self.charges(conclusion);
        let charges =
            (!charges.is_empty()).then(|| format!("For replies of equal length, {}.", charges.join(", and ")));
        join([causes, charges, differences, share].into_iter().flatten(), " ")
    }
}
