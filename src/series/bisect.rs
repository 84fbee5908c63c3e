//! Finding the commit at which an engine first fails the gate.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, bail};

use super::search::bisect::{self, Lab, Probe, Reading, Slowdown, Symptom, Unresolved};
use super::search::{change, ratios};
use super::{BrokenEnd, Rounds, Series};
use crate::model::{BisectStep, Bisection, Commit, Culprit, FidelityVerdict};
use crate::report::gate::{headline, sentence};
use crate::text::count;
use crate::verdict::gate::{Design, Test, Verdict, judge};
use crate::verdict::number;

pub const ROUNDS_A_BATCH: u32 = 4;

/// `commits` run from the good one to the bad one.
pub fn run(series: &mut Series, commits: &[Commit]) -> Result<Bisection> {
    // The result of another range must not be taken for this one's.
    _ = fs::remove_file(series.result_file());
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
            count(unresolved.suspects.clone().count(), "commit")
        ),
    }
}

const CONFIRM: &str = "confirm";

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
        let judgement = judge(&measured.summary, policy, Design::of(&measured.run));
        let regressed = judgement.all_tests().filter(|test| test.verdict == Some(Verdict::Regressed));
        let slowdowns = regressed.filter_map(|test| Some((test, slowdown(test)?)));
        // The steadiest sign is the cheapest to follow: the one with the narrowest bounds for its size.
        let clearest = slowdowns.max_by(|a, b| certain_loss(a.0).total_cmp(&certain_loss(b.0)));
        let symptom = match measured.failed_check(policy) {
            Some(sentence) => Some(Symptom { sentence, slowdown: None }),
            None => clearest.map(|(test, slowdown)| Symptom { sentence: sentence(test), slowdown: Some(slowdown) }),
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
            let failure = measured.failed_check(&self.series.record.policy);
            let (verdict, text) = measured.text(measured.candidate());
            let is_clear = failure.is_some() || verdict != FidelityVerdict::Inconclusive;
            let reading = Reading::Fails(is_clear.then_some(failure.is_some()));
            self.add_to_step(rounds, failure.unwrap_or(text));
            return Ok(reading);
        };
        let gains = measured.gains(measured.candidate(), *metric, |cell| {
            cell.workload == *workload && case.as_ref().is_none_or(|case| cell.case == *case)
        });
        let title = metric.definition().title;
        self.gains.extend(gains.values());
        let so_far = ratios(&[(*metric, self.gains.clone())].into());
        let Some(x) = so_far.x(*metric).filter(|_| !gains.is_empty()) else {
            return Ok(self.skip(probe.candidate, &format!("it has no {title} that can be compared")));
        };
        let bounds = so_far.bounds(*metric).map(|bounds| {
            let [a, b] = bounds.map(|x| change(*metric, x.ln()));
            format!(" ({})", number::change_bounds(a.min(b), a.max(b)))
        });
        let change = number::change(*metric, change(*metric, x.ln()));
        self.add_to_step(rounds, format!("The {title} changed by {change}{}.", bounds.unwrap_or_default()));
        Ok(Reading::Gains(gains.into_values().collect()))
    }
}

fn slowdown(test: &Test) -> Option<Slowdown> {
    let gain = -test.change?.ln_1p().abs();
    Some(Slowdown { workload: test.workload.clone(), case: test.case.clone(), metric: test.metric, gain })
}

/// The nearer bound of a regression, as a share of its estimate.
fn certain_loss(test: &Test) -> f64 {
    let size = |change: Option<f64>| change.map_or(0.0, |change| change.ln_1p().abs());
    size(test.low).min(size(test.high)) / size(test.change)
}
