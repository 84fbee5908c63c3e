//! Finding the commit at which an engine first fails the gate.

use anyhow::{Result, bail};
use std::collections::BTreeSet;

use super::evidence::Scope;
use super::search::bisect::{self, Lab, Probe, Reading, Slowdown, Symptom, Unresolved};
use super::search::{change, ratios};
use super::{BrokenEnd, Rounds, Series};
use crate::analysis::Definitions;
use crate::analysis::stats::{self, Estimate};
use crate::jobs::compare::Measured;
use crate::model::{BisectStep, Bisection, Commit, Culprit, FidelityVerdict, Metric, Policy};
use crate::report::gate::{headline, sentence};
use crate::store::Run;
use crate::text::count;
use crate::verdict::gate::{Judgement, Test, Verdict};
use crate::verdict::{is_clear_loss, number};

pub const JOB: &str = "bisect";
pub const ROUNDS_A_BATCH: u32 = 4;
pub const CONFIRM: &str = "confirm";

/// `commits` run from the good one to the bad one.
pub fn run(series: &mut Series, commits: &[Commit]) -> Result<Bisection> {
    series.record.commits = commits.to_vec();
    series.begin()?;
    follow(series)
}

/// Searches the record's commits.
pub(super) fn follow(series: &mut Series) -> Result<Bisection> {
    let commits = &series.record.commits.clone();
    let (last, batches) = (commits.len() - 1, series.batches());
    let mut lab = Engines { series, commits, steps: Vec::new(), gains: Vec::new(), skipped: BTreeSet::new() };
    let outcome = bisect::search(&mut lab, last, batches)?;

    let culprit = |&at: &usize| {
        let confirmation = lab.steps.iter().rfind(|step| step.purpose == CONFIRM && step.commit == commits[at]);
        let evidence = confirmation.map(|step| step.result.clone()).unwrap_or_default();
        Culprit { commit: commits[at].clone(), parent: commits[at - 1].hash.clone(), evidence }
    };
    let culprits: Vec<Culprit> = outcome.culprits.iter().map(culprit).collect();
    let (undecided, remaining) = match &outcome.unresolved {
        Some(unresolved) => (Some(explain(unresolved, commits)), &commits[unresolved.suspects.clone()]),
        None if culprits.is_empty() => {
            (Some(format!("The ends were not shown to differ. {}", lab.steps[0].result)), &commits[1..])
        }
        None => (None, &[][..]),
    };
    let needed: BTreeSet<&str> = lab.steps.iter().flat_map(|step| [&*step.commit.hash, &step.baseline.hash]).collect();
    let bisection = Bisection {
        first_bad: culprits.first().map(|culprit| culprit.commit.hash.clone()),
        good: commits[0].clone(),
        bad: commits[last].clone(),
        culprits,
        undecided,
        remaining: remaining.iter().map(|commit| commit.hash.clone()).collect(),
        skipped: lab.skipped.iter().map(|&at| commits[at].hash.clone()).collect(),
        builds: needed.len(),
        steps: lab.steps,
        runs: series.runs.clone(),
    };
    series.save_result(&bisection).map(|()| bisection)
}

fn explain(unresolved: &Unresolved, commits: &[Commit]) -> String {
    let symptom = &unresolved.symptom.sentence;
    match unresolved.unconfirmed {
        Some(at) => format!(
            "{symptom} The search ended at {}, but fresh rounds did not show it to be that much worse than its parent. \
             The loss may be spread over many commits, which `bench history` shows, or need a higher --max-rounds.",
            commits[at].short()
        ),
        None => format!(
            "{symptom} It came with one of {}, and only the last of those could be measured.",
            count(unresolved.suspects.clone().count(), commits[0].noun())
        ),
    }
}

/// Whether the runs of one commit against another show it to fail a check, or to be clearly worse in one of the
/// gate's tests.
pub fn shows_a_loss(runs: Vec<Run>, policy: &Policy, definitions: Definitions) -> Result<bool> {
    let mut batches = Vec::new();
    for run in runs.into_iter().filter(|run| run.manifest.arms.len() == 2) {
        batches.push(Measured { summary: run.derive(definitions)?, run, was_complete: true });
    }
    let is_loss = |test: &Test| {
        let scope = Scope { workload: Some(&test.workload), case: test.case.as_deref() };
        let gains = batches.iter().flat_map(|batch| batch.gains(batch.candidate(), test.metric, scope).into_values());
        Estimate::of(&gains.collect::<Vec<_>>()).is_some_and(is_clear_loss)
    };
    Ok(batches
        .iter()
        .any(|batch| batch.failed_check(policy).is_some() || batch.judgement(policy).all_tests().any(is_loss)))
}

struct Engines<'a> {
    series: &'a mut Series,
    commits: &'a [Commit],
    steps: Vec<BisectStep>,
    /// Those of the last step so far.
    gains: Vec<f64>,
    skipped: BTreeSet<usize>,
}

impl Engines<'_> {
    fn begin_step(&mut self, purpose: &'static str, baseline: usize, candidate: usize) {
        let [baseline, commit] = [baseline, candidate].map(|at| self.commits[at].clone());
        self.steps.push(BisectStep { purpose, commit, baseline, rounds: 0, result: String::new() });
        self.gains.clear();
        // The first gate, a step for each halving, the confirmation and the parent's gate.
        let expected = 3 + (self.commits.len() - 1).next_power_of_two().ilog2() as usize;
        self.series.steps_ahead = expected.saturating_sub(self.steps.len());
    }

    fn add_to_step(&mut self, rounds: u32, result: String) {
        if let Some(step) = self.steps.last_mut() {
            (step.rounds, step.result) = (step.rounds + rounds, result);
        }
    }

    fn skip(&mut self, commit: usize, reason: &str) -> Reading {
        self.skipped.insert(commit);
        self.add_to_step(0, format!("Skipped: {reason}"));
        Reading::Unusable
    }
}

impl Lab for Engines<'_> {
    fn gate(&mut self, commit: usize) -> Result<Option<Symptom>> {
        self.begin_step("gate", 0, commit);
        let ends @ [_, end] = [&self.commits[0], &self.commits[commit]];
        let measured = match self.series.compare_commits("gate", ends, Rounds::Gated, true)? {
            Ok(measured) => measured,
            Err(reason) => {
                self.series.forget_failure(end)?;
                bail!(BrokenEnd { commit: end.clone(), reason });
            }
        };
        let policy = &self.series.record.policy;
        let judgement = measured.judgement(policy);
        // A case that only the good end lacks makes the gate invalid, and hides no regression on the others.
        let of_speed = Judgement { verdict: Verdict::Regressed, ..judgement.clone() };
        let symptom = match failure(&measured, policy) {
            Some(sentence) => Some(Symptom { sentence, slowdown: None }),
            None => of_speed
                .deciding_test()
                .map(|test| Symptom { sentence: sentence(test), slowdown: Some(slowdown(test)) })
                .or_else(|| longer_wait(&measured, &judgement)),
        };
        let result = symptom.as_ref().map_or_else(|| headline(&judgement), |symptom| symptom.sentence.clone());
        self.add_to_step(judgement.rounds, result);
        Ok(symptom)
    }

    fn measure(&mut self, probe: Probe, symptom: &Symptom) -> Result<Reading> {
        let purpose = if probe.is_confirmation { CONFIRM } else { "search" };
        if probe.batch == 1 {
            self.begin_step(purpose, probe.baseline, probe.candidate);
        }
        let (rounds, checks_text) = (self.series.record.rounds, symptom.slowdown.is_none());
        let name = format!("{purpose}-{}-{}", if checks_text { "checks" } else { "speed" }, probe.batch);
        let pair = [&self.commits[probe.baseline], &self.commits[probe.candidate]];
        let measured = match self.series.compare_commits(&name, pair, Rounds::Exactly(rounds), checks_text)? {
            Ok(measured) => measured,
            Err(reason) => return Ok(self.skip(probe.candidate, &reason)),
        };
        let Some(Slowdown { workload, case, metric, .. }) = &symptom.slowdown else {
            let failure = failure(&measured, &self.series.record.policy);
            let (verdict, text) = measured.text(measured.candidate());
            let is_clear = failure.is_some() || verdict != FidelityVerdict::Inconclusive;
            let reading = Reading::Fails(is_clear.then_some(failure.is_some()));
            self.add_to_step(rounds, failure.unwrap_or(text));
            return Ok(reading);
        };
        let scope = Scope { workload: Some(workload), case: case.as_deref() };
        let gains = measured.gains(measured.candidate(), *metric, scope);
        let title = metric.definition().title;
        self.gains.extend(gains.values());
        let so_far = ratios(&[(*metric, self.gains.clone())].into());
        let Some(x) = so_far.x(*metric).filter(|_| !gains.is_empty()) else {
            let reason = measured.candidates_work_undone().unwrap_or(format!("it has no {title} that can be compared"));
            return Ok(self.skip(probe.candidate, &reason));
        };
        let bounds = so_far.bounds(*metric).map(|bounds| {
            let [a, b] = bounds.map(|x| change(*metric, x.ln()));
            format!(" ({})", number::change_bounds(a.min(b), a.max(b)))
        });
        let change = number::change(*metric, change(*metric, x.ln()));
        let place = if case.is_some() { scope.phrase() } else { String::new() };
        let mut result = format!("The {title}{place} changed by {change}{}.", bounds.unwrap_or_default());
        let changed_with = measured.changed_with(scope);
        if probe.is_confirmation && !changed_with.is_empty() {
            result += &format!(" With it, {}.", changed_with.join("; "));
        }
        self.add_to_step(rounds, result);
        Ok(Reading::Gains(gains.into_values().collect()))
    }
}

/// What makes a commit bad with no need of statistics.
fn failure(measured: &Measured, policy: &Policy) -> Option<String> {
    measured.failed_check(policy).or_else(|| measured.candidates_work_undone())
}

/// A replay's loops or side requests fail the gate, although its conversation time does not.
fn longer_wait(measured: &Measured, judgement: &Judgement) -> Option<Symptom> {
    let finding = judgement.findings.iter().find(|finding| finding.is_a_slowdown())?;
    let (workload, metric) = (finding.workload.clone()?, Metric::Conversation);
    let gains = measured.gains(measured.candidate(), metric, Scope { workload: Some(&workload), case: None });
    let gain = stats::mean(&gains.into_values().collect::<Vec<_>>()).filter(|gain| *gain < 0.0)?;
    Some(Symptom { sentence: finding.message.clone(), slowdown: Some(Slowdown { workload, case: None, metric, gain }) })
}

fn slowdown(test: &Test) -> Slowdown {
    Slowdown { workload: test.workload.clone(), case: test.case.clone(), metric: test.metric, gain: test.gain() }
}
