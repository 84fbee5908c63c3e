//! The statistical tests: each conclusion's gains against its tolerance, with Bonferroni's correction.

use std::collections::BTreeSet;

use super::{Design, Finding, FindingKind, Test, Verdict};
use crate::analysis::stats::{self, Estimate};
use crate::analysis::{Gains, Pair};
use crate::model::{Comparison, Flag, Metric, Phase, Policy, Tolerance};
use crate::text::count;
use crate::verdict::{self, Conclusion, LeftOut, Results};

/// The most that all tests of geomeans together, over all looks, may cry wolf, however noisy the machine.
const FALSE_ALARMS: f64 = 0.02;
/// The same for all tests of single cases.
const FALSE_ALARMS_OF_CASES: f64 = 0.01;
/// The most that a change of just the tolerance may pass. Every test must pass, so this needs no share for each.
const FALSE_PASSES: f64 = 0.05;
/// A change counts as detectable if it is missed no more often than this.
const MISSES: f64 = 0.2;
/// A single case fails the run only beyond this many tolerances.
pub const LARGE: f64 = 2.0;
/// Two rounds can agree by chance, which would look like certainty.
pub(super) const FEWEST_ROUNDS: u32 = 3;

pub(super) fn pass_tail(design: Design) -> f64 {
    FALSE_PASSES / f64::from(design.looks)
}

/// One metric of one comparison.
struct Subject<'a> {
    results: &'a Results<'a>,
    conclusion: Conclusion<'a>,
    tolerance: Tolerance,
    design: Design,
    /// Without figures of it, the verdict is invalid.
    is_required: bool,
}

/// The tests, and findings about what could not be tested.
pub(super) fn run<'a>(results: &'a Results<'a>, policy: &Policy, design: Design) -> (Vec<Test>, Vec<Finding>) {
    let mut subjects = Vec::new();
    for comparison in &results.summary.comparisons {
        let by_default = results.gated(comparison);
        for (metric, tolerance) in policy.tested(&by_default) {
            // Correct engines part at near ties and write replies of other lengths, which have no end-to-end ratio.
            let is_named = policy.metrics.is_some() || policy.tolerances.contains_key(&metric);
            let is_required = is_named || metric == by_default[0] || metric.definition().phase != Phase::WholeReply;
            subjects.push(Subject {
                results,
                conclusion: results.conclusion(comparison, metric),
                tolerance,
                design,
                is_required,
            });
        }
    }
    let measured: Vec<&Subject> = subjects.iter().filter(|subject| !subject.conclusion.counted.is_empty()).collect();
    let share = |rate: f64, tests: usize| rate / (tests as f64 * f64::from(design.looks));
    let geomean_tail = share(FALSE_ALARMS, measured.len());
    let case_tail = share(FALSE_ALARMS_OF_CASES, measured.iter().map(|subject| subject.conclusion.counted.len()).sum());
    let tests = measured.iter().map(|subject| subject.test(geomean_tail, case_tail)).collect();

    let key = |subject: &Subject<'a>| (&subject.conclusion.comparison.candidate, subject.conclusion.metric);
    let mut settled: BTreeSet<_> = measured.iter().map(|subject| key(subject)).collect();
    // One workload may lack a figure that another has; a candidate that has it nowhere is reported once.
    let findings = subjects.iter().filter_map(|subject| subject.gaps(settled.insert(key(subject))));
    (tests, findings.collect())
}

/// The losses that a report would name, and that no test fails for.
pub(super) fn tolerated_losses(results: &Results, tests: &[Test]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for comparison @ Comparison { workload, baseline, candidate, .. } in &results.summary.comparisons {
        for loss in results.differences_in_speed(comparison).into_iter().filter(|it| it.is_loss()) {
            let test =
                tests.iter().find(|it| (&it.workload, &it.candidate, it.metric) == (workload, candidate, loss.metric));
            let why = match test.and_then(|test| test.verdict) {
                Some(Verdict::Regressed) => continue,
                Some(Verdict::Pass) => "That is within the tolerance",
                Some(_) => "That may be beyond the tolerance",
                None => "The gate does not test that",
            };
            let predicate = format!("loses to `{baseline}` on `{workload}`: {}. {why}.", loss.clause());
            let finding = Finding::of_arm(FindingKind::Loss, candidate, &predicate);
            findings.push(Finding { workload: Some(workload.clone()), ..finding });
        }
    }
    findings
}

impl Subject<'_> {
    fn test(&self, geomean_tail: f64, case_tail: f64) -> Test {
        let Conclusion { metric, counted, verdict: reported, .. } = &self.conclusion;
        let limit = self.tolerance.as_loss(*metric);
        let of_case = |pair: &Pair| {
            let gains = Gains::of(&[*pair], *metric);
            let regressed =
                loss(&gains).is_some_and(|loss| loss.mean > LARGE * limit && exceeds(loss, limit, case_tail));
            Test {
                case: Some(pair.row.case.clone()),
                ..self.describe(&[*pair], &gains, regressed.then_some(Verdict::Regressed))
            }
        };
        let gains = Gains::of(counted, *metric);
        let bound = |loss: Estimate| Some(loss.mean + loss.margin(pass_tail(self.design))?);
        let worst = loss(&gains).and_then(bound);
        let verdict = match loss(&gains) {
            Some(loss) if loss.mean > limit && exceeds(loss, 0.0, geomean_tail) => Verdict::Regressed,
            _ if worst.is_some_and(|worst| worst <= limit) => Verdict::Pass,
            _ => Verdict::Inconclusive,
        };
        let power = gains.estimate().map(|estimate| Power::of(estimate, gains.rounds(), geomean_tail));
        let detectable = power.and_then(|power| power.detectable(gains.rounds()));
        Test {
            detectable: detectable.and_then(|loss| stats::finite((-metric.sign() * loss).exp_m1().abs())),
            rounds_needed: power.and_then(|power| power.rounds_to_detect(limit)),
            is_gain: *reported == verdict::Verdict::Faster && worst.is_some_and(|worst| worst < 0.0),
            cases: counted.iter().map(of_case).collect(),
            ..self.describe(counted, &gains, Some(verdict))
        }
    }

    fn describe(&self, pairs: &[Pair], gains: &Gains, verdict: Option<Verdict>) -> Test {
        let Conclusion { comparison, metric, .. } = self.conclusion;
        let margin = gains.estimate().and_then(|estimate| estimate.margin(pass_tail(self.design)));
        let change = |offset: Option<f64>| stats::finite((metric.sign() * gains.mean()? + offset?).exp_m1());
        let [baseline_value, candidate_value] = [0, 1].map(|side| {
            let levels = pairs.iter().filter_map(|pair| [pair.baseline, pair.candidate][side].level(metric));
            stats::geomean(&levels.collect::<Vec<_>>())
        });
        let is_regressed = verdict == Some(Verdict::Regressed);
        Test {
            workload: comparison.workload.clone(),
            case: None,
            baseline: comparison.baseline.clone(),
            candidate: comparison.candidate.clone(),
            metric,
            tolerance: self.tolerance,
            verdict,
            rounds: gains.rounds(),
            baseline_value,
            candidate_value,
            change: change(Some(0.0)),
            low: change(margin.map(|margin| -margin)),
            high: change(margin),
            detectable: None,
            rounds_needed: None,
            flags: Vec::from_iter(pairs.iter().flat_map(|pair| &pair.row.flags).copied().collect::<BTreeSet<_>>()),
            is_gain: false,
            changed_with: if is_regressed { self.results.what_moved(comparison, pairs) } else { Vec::new() },
            cases: Vec::new(),
        }
    }

    /// A candidate that loses a figure on a quarter of the cases must not pass on the rest.
    fn gaps(&self, nowhere_measured: bool) -> Option<Finding> {
        let Conclusion { comparison, metric, counted, left_out, .. } = &self.conclusion;
        let (workload, title) = (&comparison.workload, metric.definition().title);
        // A loop is the model's doing, and a figure that the baseline lacks is no loss of the candidate's.
        let is_lost = |case: &&LeftOut| {
            let baseline = case.pair.baseline;
            case.flag != Some(Flag::Looped)
                && baseline.level(*metric).is_some()
                && !baseline.flags.contains(&Flag::TruncatedPrompt)
        };
        let lost = left_out.iter().filter(is_lost).count();
        let (kind, predicate) = if self.is_required && lost > 0 && 4 * lost >= lost + counted.len() {
            let cases = count(lost, metric.subject());
            (
                FindingKind::Unmeasured,
                format!("has no {title} that can be compared with its baseline's on {cases} of `{workload}`"),
            )
        } else if self.is_required && nowhere_measured {
            (FindingKind::Unmeasured, format!("has no {title} to compare on any case"))
        } else if left_out.is_empty() {
            return None;
        } else {
            let (left, all) = (left_out.len(), left_out.len() + counted.len());
            let noun = metric.subject();
            (FindingKind::LeftOut, format!("has no {title} to compare on {left} of the {all} {noun}s of `{workload}`"))
        };
        let finding = Finding::of_arm(kind, &comparison.candidate, &format!("{predicate}{}.", self.causes()));
        Some(Finding { workload: Some(workload.clone()), ..finding })
    }

    fn causes(&self) -> String {
        let left_out = &self.conclusion.left_out;
        let flags: BTreeSet<Flag> = left_out.iter().filter_map(|case| case.flag).collect();
        let mut causes: Vec<&str> = flags.iter().map(|flag| flag.name()).collect();
        if left_out.iter().any(|case| case.pair.candidate.skipped.is_some()) {
            causes.push("skipped");
        }
        let causes = causes.join(", ");
        match self.conclusion.metric {
            _ if flags.contains(&Flag::Looped) => format!(" ({causes}; loops count if both arms have draft=none)"),
            _ if !causes.is_empty() => format!(" ({causes})"),
            Metric::Memory => " (only an engine that bench starts has one)".to_owned(),
            Metric::Acceptance | Metric::AcceptanceLength => " (both arms must draft, and report it)".to_owned(),
            Metric::TokenGap => " (both servers must send a token a chunk)".to_owned(),
            _ => String::new(),
        }
    }
}

/// The gains, turned so that worse is positive. `None` with too few rounds.
fn loss(gains: &Gains) -> Option<Estimate> {
    let estimate = gains.estimate()?;
    (gains.rounds() >= FEWEST_ROUNDS).then_some(Estimate { mean: -estimate.mean, ..estimate })
}

/// Whether the loss is significantly above `bound`.
fn exceeds(loss: Estimate, bound: f64, tail: f64) -> bool {
    loss.margin(tail).is_some_and(|margin| loss.mean - margin > bound)
}

/// What a run as noisy as this one can detect.
#[derive(Debug, Clone, Copy)]
struct Power {
    /// Of one round.
    deviation: f64,
    /// The degrees of freedom that each further round adds.
    degrees_of_freedom: f64,
    tail: f64,
}

impl Power {
    fn of(estimate: Estimate, rounds: u32, tail: f64) -> Self {
        let rounds = f64::from(rounds);
        Self {
            deviation: estimate.standard_error * rounds.sqrt(),
            degrees_of_freedom: estimate.degrees_of_freedom / (rounds - 1.0),
            tail,
        }
    }

    /// The usual approximation with two central t values, in place of the non-central distribution.
    fn detectable(self, rounds: u32) -> Option<f64> {
        let rounds = f64::from(rounds);
        let critical = |tail| stats::t_critical(tail, self.degrees_of_freedom * (rounds - 1.0));
        Some((critical(self.tail)? + critical(MISSES)?) * self.deviation / rounds.sqrt())
    }

    /// `None` beyond any run that someone would make.
    fn rounds_to_detect(self, loss: f64) -> Option<u32> {
        const MOST: u32 = 1 << 14;
        let enough = |rounds| self.detectable(rounds).is_some_and(|detectable| detectable <= loss);
        let (mut too_few, mut plenty) = (FEWEST_ROUNDS - 1, FEWEST_ROUNDS);
        while !enough(plenty) {
            (too_few, plenty) = (plenty, Some(2 * plenty).filter(|&rounds| rounds <= MOST)?);
        }
        while plenty - too_few > 1 {
            let middle = too_few.midpoint(plenty);
            if enough(middle) { plenty = middle } else { too_few = middle }
        }
        Some(plenty)
    }
}
