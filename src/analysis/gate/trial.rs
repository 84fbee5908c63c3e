//! The statistical tests: Student's t on log ratios, with Bonferroni's correction.

use std::collections::BTreeSet;

use super::series::{Lacking, LogRatio, Series};
use super::{Compared, Design, Finding, FindingKind, Policy, Test, Tolerance, Verdict};
use crate::analysis::stats::{self, Estimate};
use crate::analysis::{Pair, flag};
use crate::model::{Better, Comparison, Flag, Metric};
use crate::text::count;

/// The most that all tests of geomeans together, over all looks, may cry wolf, however noisy the machine.
const FALSE_ALARMS: f64 = 0.02;
/// The same for all tests of single cases.
const FALSE_ALARMS_OF_CASES: f64 = 0.01;
/// The most that a change of just the tolerance may pass. Every test must pass, so this needs no share for each.
const FALSE_PASSES: f64 = 0.05;
/// A change counts as detectable if it is missed no more often than this.
const MISSES: f64 = 0.2;
/// A single case fails the run only beyond this many tolerances.
const LARGE: f64 = 2.0;
/// Two rounds can agree by chance, which would look like certainty.
const FEWEST_ROUNDS: u32 = 3;

pub(super) fn pass_tail(design: Design) -> f64 {
    FALSE_PASSES / f64::from(design.looks)
}

/// One metric of one comparison.
struct Subject<'a> {
    comparison: &'a Comparison,
    metric: Metric,
    tolerance: Tolerance,
    cases: Vec<Series<'a>>,
    left_out: Vec<(Pair<'a>, Lacking)>,
    /// The flags that may be why cases were left out.
    obstacles: Vec<Flag>,
}

/// The tests, and findings about what could not be tested.
pub(super) fn run(compared: &[Compared], policy: &Policy, design: Design) -> (Vec<Test>, Vec<Finding>) {
    let subjects = compared.iter().flat_map(|it| policy.tested().map(move |tested| Subject::of(it, tested, design)));
    let subjects: Vec<Subject> = subjects.collect();
    let measured: Vec<&Subject> = subjects.iter().filter(|subject| !subject.cases.is_empty()).collect();

    let share = |rate: f64, tests: usize| rate / (tests as f64 * f64::from(design.looks));
    let geomean_tail = share(FALSE_ALARMS, measured.len());
    let case_tail = share(FALSE_ALARMS_OF_CASES, measured.iter().map(|subject| subject.cases.len()).sum());
    let tests = measured.iter().map(|subject| subject.test(design, geomean_tail, case_tail)).collect();

    let mut settled: BTreeSet<_> = measured.iter().map(|it| (&it.comparison.candidate, it.metric)).collect();
    // One workload may lack a figure that another has; a candidate that has it nowhere is reported once.
    let findings = subjects.iter().filter_map(|it| it.gaps(settled.insert((&it.comparison.candidate, it.metric))));
    (tests, findings.collect())
}

impl<'a> Subject<'a> {
    fn of(compared: &Compared<'a>, (metric, tolerance): (Metric, Tolerance), design: Design) -> Self {
        let (mut cases, mut left_out) = (Vec::new(), Vec::new());
        for &pair in &compared.pairs {
            match Series::of(pair, metric, design) {
                Ok(series) => cases.push(series),
                Err(lacking) => left_out.push((pair, lacking)),
            }
        }
        let flags = left_out.iter().flat_map(|(pair, _)| pair.row.flags.iter().copied());
        let obstacles = flag::distinct(flags.filter(|flag| flag.obstructs(metric)));
        Self { comparison: compared.comparison, metric, tolerance, cases, left_out, obstacles }
    }

    fn test(&self, design: Design, geomean_tail: f64, case_tail: f64) -> Test {
        let of_case = |series: &Series| {
            let cases = std::slice::from_ref(series);
            let ratio = LogRatio::over(cases, design);
            let regressed = self
                .loss(ratio)
                .is_some_and(|loss| loss.mean > LARGE * self.limit() && exceeds(loss, self.limit(), case_tail));
            Test {
                case: Some(series.pair.row.case.clone()),
                verdict: regressed.then_some(Verdict::Regressed),
                ..self.describe(cases, ratio, design)
            }
        };
        let ratio = LogRatio::over(&self.cases, design);
        let loss = self.loss(ratio);
        let verdict = match loss {
            Some(loss) if loss.mean > self.limit() && exceeds(loss, 0.0, geomean_tail) => Verdict::Regressed,
            Some(loss) if loss.margin(pass_tail(design)).is_some_and(|it| loss.mean + it <= self.limit()) => {
                Verdict::Pass
            }
            _ => Verdict::Inconclusive,
        };
        let power = ratio.estimate.map(|estimate| Power::of(estimate, ratio.rounds, geomean_tail));
        let detectable = power.and_then(|power| power.detectable(ratio.rounds));
        Test {
            verdict: Some(verdict),
            detectable: detectable.and_then(|loss| stats::finite((self.worse() * loss).exp_m1().abs())),
            rounds_needed: power.and_then(|power| power.rounds_to_detect(self.limit())),
            cases: self.cases.iter().map(of_case).collect(),
            ..self.describe(&self.cases, ratio, design)
        }
    }

    /// The sign of a change for the worse.
    fn worse(&self) -> f64 {
        match self.metric.definition().better {
            Better::Higher => -1.0,
            Better::Lower => 1.0,
        }
    }

    /// The log ratio, turned so that worse is positive. `None` with too few rounds.
    fn loss(&self, ratio: LogRatio) -> Option<Estimate> {
        let estimate = ratio.estimate.filter(|_| ratio.rounds >= FEWEST_ROUNDS)?;
        Some(Estimate { mean: self.worse() * estimate.mean, ..estimate })
    }

    /// The tolerance as a loss.
    fn limit(&self) -> f64 {
        (self.worse() * self.tolerance.fraction()).ln_1p().abs()
    }

    fn describe(&self, cases: &[Series], ratio: LogRatio, design: Design) -> Test {
        let margin = ratio.estimate.and_then(|estimate| estimate.margin(pass_tail(design)));
        let change = |log: f64| stats::finite(log.exp_m1());
        Test {
            workload: self.comparison.workload.clone(),
            case: None,
            baseline: self.comparison.baseline.clone(),
            candidate: self.comparison.candidate.clone(),
            metric: self.metric,
            tolerance: self.tolerance,
            verdict: None,
            rounds: ratio.rounds,
            baseline_value: stats::finite(ratio.level.exp()),
            candidate_value: stats::finite((ratio.level + ratio.mean).exp()),
            change: change(ratio.mean),
            low: margin.and_then(|margin| change(ratio.mean - margin)),
            high: margin.and_then(|margin| change(ratio.mean + margin)),
            detectable: None,
            rounds_needed: None,
            flags: flag::distinct(cases.iter().flat_map(|case| &case.pair.row.flags).copied()),
            cases: Vec::new(),
        }
    }

    /// A candidate that loses a figure on a quarter of the cases must not pass on the rest.
    fn gaps(&self, nowhere_measured: bool) -> Option<Finding> {
        let Comparison { workload, candidate, .. } = self.comparison;
        let title = self.metric.definition().title;
        let lacking = |what| self.left_out.iter().filter(|(_, lacking)| *lacking == what).count();
        let lost = lacking(Lacking::Candidate) + lacking(Lacking::Ratio);
        let (kind, predicate) = if lost > 0 && 4 * lost >= lost + self.cases.len() {
            let cases = count(lost, "case");
            let predicate = match lacking(Lacking::Ratio) {
                0 => format!("has no {title} on {cases} of `{workload}` where its baseline has one"),
                _ => format!("has no {title} that can be compared with its baseline's on {cases} of `{workload}`"),
            };
            (FindingKind::Unmeasured, predicate)
        } else if nowhere_measured {
            (FindingKind::Unmeasured, format!("has no {title} to compare on any case"))
        } else if self.left_out.is_empty() {
            return None;
        } else {
            let (left, all) = (self.left_out.len(), self.left_out.len() + self.cases.len());
            (FindingKind::LeftOut, format!("has no {title} to compare on {left} of the {all} cases of `{workload}`"))
        };
        let finding = Finding::of_arm(kind, candidate, &format!("{predicate}{}.", self.causes()));
        Some(Finding { workload: Some(workload.clone()), ..finding })
    }

    fn causes(&self) -> String {
        let mut causes: Vec<&str> = self.obstacles.iter().map(|flag| flag.name()).collect();
        if self.left_out.iter().any(|(pair, _)| pair.candidate.skipped.is_some()) {
            causes.push("skipped");
        }
        match self.metric {
            _ if !causes.is_empty() => format!(" ({})", causes.join(", ")),
            Metric::Memory => " (only an engine that bench starts has one)".to_owned(),
            Metric::Acceptance | Metric::AcceptanceLength => " (both arms must draft, and report it)".to_owned(),
            _ => String::new(),
        }
    }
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
    freedom: f64,
    tail: f64,
}

impl Power {
    fn of(estimate: Estimate, rounds: u32, tail: f64) -> Self {
        let rounds = f64::from(rounds);
        Self { deviation: estimate.standard_error * rounds.sqrt(), freedom: estimate.freedom / (rounds - 1.0), tail }
    }

    /// The usual approximation with two central t values, in place of the non-central distribution.
    fn detectable(self, rounds: u32) -> Option<f64> {
        let rounds = f64::from(rounds);
        let critical = |tail| stats::t_critical(tail, self.freedom * (rounds - 1.0));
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
