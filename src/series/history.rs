//! Measuring commits against the first of them, and finding where the engine changed.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::evidence::Scope;
use super::search::history::{Observed, Sample, Shift, Subject, Tracker};
use super::search::{change, ratios};
use super::{NotMeasured, Rounds, Series};
use crate::jobs::compare::Measured;
use crate::lists::distinct;
use crate::model::{
    Change, ChangeKind, Commit, FidelityVerdict, History, HistoryPoint, Metric, MetricRatios, Ratio, Tolerance, Trace,
    WarningKind,
};
use crate::verdict::gate::{Judgement, Verdict};
use crate::verdict::{machine, number};

pub const JOB: &str = "history";
pub const ROUNDS_A_BATCH: u32 = 6;

/// Measures the commits of `range` that are wanted, and keeps those of an earlier call. The ends are always wanted.
pub fn run(series: &mut Series, range: &[Commit], is_wanted: impl Fn(usize, &Commit) -> bool) -> Result<History> {
    let known = &series.record.commits;
    if let Some(first) = known.first() {
        ensure!(
            first.hash == range[0].hash,
            "{} measures every commit against {}\n  help: start the range there, or choose another --out",
            series.dir.display(),
            first.title()
        );
    }
    let is_kept = |&(at, commit): &(usize, &Commit)| {
        at == 0 || at + 1 == range.len() || is_wanted(at, commit) || known.iter().any(|it| it.hash == commit.hash)
    };
    series.record.commits = range.iter().enumerate().filter(is_kept).map(|(_, commit)| commit.clone()).collect();
    series.begin()?;
    follow(series)
}

/// Takes the record's commits in order. A series that is only read stops at the first that was not measured.
pub(super) fn follow(series: &mut Series) -> Result<History> {
    let commits = series.record.commits.clone();
    let mut tracker = Tracker::new(series.batches());
    let first = HistoryPoint { commit: commits[0].clone(), fidelity: FidelityVerdict::Faithful, ..Default::default() };
    let mut log = Log {
        history: History {
            arm: series.record.arm.clone(),
            tolerances: series.record.policy.tested(&[]).collect(),
            commits: vec![first],
            pending: commits.len() - 1,
            ..History::default()
        },
        warned: Vec::new(),
    };
    series.save_result(&log.history)?;
    for at in 1..commits.len() {
        match measure(series, &mut tracker, &commits, at) {
            Ok(visit) => log.add(visit),
            Err(error) if error.is::<NotMeasured>() => break,
            Err(error) => return Err(error),
        }
        series.save_result(&log.history)?;
    }
    Ok(log.history)
}

/// What one commit's batches showed.
#[derive(Default)]
struct Visit {
    point: HistoryPoint,
    shifts: Vec<Shift>,
    /// The metrics that the gate tests on its workloads.
    tolerances: BTreeMap<Metric, Tolerance>,
    first_run: Option<Measured>,
    tested: BTreeMap<Subject, Observed>,
}

fn measure(series: &mut Series, tracker: &mut Tracker, commits: &[Commit], at: usize) -> Result<Visit> {
    let mut visit = Visit::default();
    visit.point.commit = commits[at].clone();
    series.steps_ahead = commits.len() - 1 - at;
    let (rounds, runs_before) = (series.record.rounds, series.runs.len());
    // Today's rules may want more batches than an earlier release measured. Its history is shown from what it has.
    let is_of_earlier_rules = series.record.definitions()? < series.definitions;
    let batch = |batch: u32| {
        let checks_text = batch == 1 || visit.point.fidelity == FidelityVerdict::Inconclusive;
        let pair = [&commits[0], &commits[at]];
        match series.compare_commits(&batch.to_string(), pair, Rounds::Exactly(rounds), checks_text) {
            Ok(Ok(measured)) => Ok(Some(visit.add_batch(series, measured, checks_text))),
            Ok(Err(reason)) => {
                visit.point.skipped = Some(reason);
                Ok(None)
            }
            Err(error) if error.is::<NotMeasured>() && batch > 1 && is_of_earlier_rules => Ok(Some(Sample::default())),
            Err(error) => Err(error),
        }
    };
    let (sample, shifts) = tracker.add(at, batch)?.unwrap_or_default();
    visit.shifts = shifts;
    visit.point.runs = series.runs[runs_before..].to_vec();
    visit.point.ratios = ratios(&sample.gains);
    visit.tested = sample.tested;
    if !series.follows_the_gate() && visit.point.rounds < 3 {
        visit.point.ratios.0.values_mut().for_each(|ratio| ratio.bounds = None);
    }
    Ok(visit)
}

impl Visit {
    fn add_batch(&mut self, series: &Series, measured: Measured, checks_text: bool) -> Sample {
        let (point, policy) = (&mut self.point, &series.record.policy);
        point.rounds += series.record.rounds;
        if checks_text {
            point.fidelity = measured.text(measured.candidate()).0;
            point.fails = point.fails.take().or(measured.failed_check(policy));
        }
        let mut sample = Sample::default();
        for metric in Metric::ALL {
            sample.gains.insert(metric, gains(&measured, metric, Scope::default()));
        }
        if series.follows_the_gate() {
            let judgement = measured.judgement(policy);
            self.tolerances.extend(judgement.tests.iter().map(|test| (test.metric, test.tolerance)));
            sample.tested = tested_by(&judgement, &measured);
            if self.first_run.is_none() {
                let undone = measured.candidates_work_undone();
                let invalid = judgement.findings.into_iter().find(|it| it.verdict == Some(Verdict::Invalid));
                point.leaves_work_undone = undone.is_some();
                point.incomplete = undone.or(invalid.map(|finding| finding.message));
            }
        } else {
            for (metric, tolerance) in policy.tested(&[]) {
                let (limit, geomean) = (tolerance.as_loss(metric), sample.gains[&metric].clone());
                sample
                    .tested
                    .insert(Subject { workload: None, metric }, Observed { limit, geomean, ..Default::default() });
            }
        }
        if point.leaves_work_undone && point.fidelity == FidelityVerdict::Faithful {
            point.fidelity = FidelityVerdict::Unchecked;
        }
        sample.is_of_other_work = point.leaves_work_undone || point.fidelity == FidelityVerdict::Degraded;
        self.first_run.get_or_insert(measured);
        sample
    }
}

fn gains(measured: &Measured, metric: Metric, scope: Scope) -> Vec<f64> {
    measured.gains(measured.candidate(), metric, scope).into_values().collect()
}

/// The gains behind each of the gate's tests, and behind each case that counts in it.
fn tested_by(judgement: &Judgement, measured: &Measured) -> BTreeMap<Subject, Observed> {
    let mut tested = BTreeMap::new();
    for test in &judgement.tests {
        let over = |case| gains(measured, test.metric, Scope { workload: Some(&test.workload), case });
        let cases = test.cases.iter().filter_map(|of_case| of_case.case.as_deref());
        let observed = Observed {
            limit: test.tolerance.as_loss(test.metric),
            geomean: over(None),
            cases: cases.map(|case| (case.to_owned(), over(Some(case)))).collect(),
        };
        tested.insert(Subject { workload: Some(test.workload.clone()), metric: test.metric }, observed);
    }
    tested
}

struct Log {
    history: History,
    warned: Vec<WarningKind>,
}

impl Log {
    fn add(&mut self, Visit { point, shifts, tolerances, first_run, tested }: Visit) {
        let run = first_run.filter(|_| point.skipped.is_none());
        if let Some(run) = &run {
            self.add_conditions(&point.commit, run);
            self.extend_traces(&tested, run);
        }
        self.history.tolerances.extend(tolerances);
        let History { commits, changes, pending, .. } = &mut self.history;
        let MetricRatios(of_first) = &mut commits[0].ratios;
        of_first.extend(point.ratios.0.keys().map(|&metric| (metric, Ratio { x: 1.0, bounds: Some([1.0, 1.0]) })));
        changes.extend(change_of_work(commits, &point));
        changes.extend(change_of_checks(commits, &point));
        commits.push(point);
        if let Some(run) = &run {
            changes.extend(shifts.iter().map(|shift| change_of_speed(commits, shift, run)));
        }
        *pending -= 1;
    }

    /// With the commit that is about to be added.
    fn extend_traces(&mut self, tested: &BTreeMap<Subject, Observed>, run: &Measured) {
        let History { commits, traces, .. } = &mut self.history;
        for (Subject { workload, metric }, observed) in tested {
            let Some(workload) = workload else { continue };
            let cases = observed.cases.iter().map(|(case, gains)| (Some(case.as_str()), gains));
            for (case, gains) in [(None, &observed.geomean)].into_iter().chain(cases) {
                let is_own = |it: &Trace| (it.metric, &it.workload, it.case.as_deref()) == (*metric, workload, case);
                if !traces.iter().any(is_own)
                    && let Some(first) = run.baselines_figure(*metric, Scope { workload: Some(workload), case })
                {
                    let (workload, case) = (workload.clone(), case.map(str::to_owned));
                    let ratios = BTreeMap::from([(0, Ratio { x: 1.0, bounds: Some([1.0, 1.0]) })]);
                    traces.push(Trace { metric: *metric, workload, case, first, ratios });
                }
                if let Some((trace, ratio)) = traces.iter_mut().find(|it| is_own(it)).zip(Ratio::of(gains)) {
                    trace.ratios.insert(commits.len(), ratio);
                }
            }
        }
    }

    fn add_conditions(&mut self, commit: &Commit, run: &Measured) {
        let (summary, History { models, machines, warnings, .. }) = (&run.summary, &mut self.history);
        *models = distinct(models.drain(..).chain(summary.arms.iter().map(|arm| arm.label.clone())));
        *machines = distinct(machines.drain(..).chain(machine::full(&summary.run.host)));
        for warning in &summary.warnings {
            if !self.warned.contains(&warning.kind) {
                self.warned.push(warning.kind);
                warnings.push(format!("At {}: {warning}", commit.short()));
            }
        }
    }
}

/// Where a step came. Commits that were left out or skipped may lie between two that were measured.
fn place(before: &Commit, commit: &Commit) -> String {
    format!("between {} and {}", before.short(), commit.title())
}

/// `run` is the one in which the change was seen.
fn change_of_speed(points: &[HistoryPoint], shift: &Shift, run: &Measured) -> Change {
    let (since, commit) = (&points[shift.since].commit, &points[shift.at].commit);
    let Subject { workload, metric } = shift.subject.clone();
    let (title, change, is_worse) = (metric.definition().title, change(metric, shift.gain), shift.gain < 0.0);
    let verb = match (shift.kind, change < 0.0) {
        (ChangeKind::Creep, true) => "crept down",
        (ChangeKind::Creep, false) => "crept up",
        (_, true) => "fell",
        (_, false) => "rose",
    };
    let scope = Scope { workload: workload.as_deref(), case: shift.case.as_deref() };
    let is_all = scope.case.is_none() && run.summary.run.workloads.len() == 1;
    let mut sentence = format!(
        "{}: the {title}{} {verb} by {} {}.",
        if is_worse { "Worse" } else { "Better" },
        if is_all { String::new() } else { scope.phrase() },
        number::change(metric, change).trim_start_matches(['+', '-']),
        place(since, commit)
    );
    let changed_with = if is_worse { run.changed_with(scope) } else { Vec::new() };
    if !changed_with.is_empty() {
        sentence += &format!(" Since the first commit, {}.", changed_with.join("; "));
    }
    Change {
        kind: shift.kind,
        metric: Some(metric),
        workload,
        case: shift.case.clone(),
        commit: commit.hash.clone(),
        since: since.hash.clone(),
        change: Some(change),
        is_worse,
        sentence,
    }
}

/// The engine began to refuse cases or to cut its replies off, or ceased to.
fn change_of_work(earlier: &[HistoryPoint], point: &HistoryPoint) -> Option<Change> {
    let before = earlier.iter().rfind(|point| point.skipped.is_none())?;
    if point.skipped.is_some() || before.leaves_work_undone == point.leaves_work_undone {
        return None;
    }
    let is_worse = point.leaves_work_undone;
    let what = if is_worse { "Worse: it began to leave work undone" } else { "Better: it does all the work again" };
    Some(change_of_kind(ChangeKind::Check, [before, point], is_worse, what, point.incomplete.as_ref()))
}

/// A commit whose text could not be judged neither begins a fault nor ends one.
fn change_of_checks(earlier: &[HistoryPoint], point: &HistoryPoint) -> Option<Change> {
    let is_judged = |point: &&HistoryPoint| {
        let is_open = point.fidelity == FidelityVerdict::Inconclusive || point.leaves_work_undone;
        point.skipped.is_none() && (point.fails.is_some() || !is_open)
    };
    let (before, point) = earlier.iter().rfind(is_judged).zip(Some(point).filter(is_judged))?;
    let is_degraded = |point: &HistoryPoint| point.fidelity == FidelityVerdict::Degraded;
    let (kind, is_worse, what) = if is_degraded(before) != is_degraded(point) {
        let what = if is_degraded(point) { "Worse: the text became degraded" } else { "Better: the text recovered" };
        (ChangeKind::Fidelity, is_degraded(point), what)
    } else if before.fails.is_some() != point.fails.is_some() {
        let what = if point.fails.is_some() { "Worse: a check began to fail" } else { "Better: the checks pass again" };
        (ChangeKind::Check, point.fails.is_some(), what)
    } else {
        return None;
    };
    Some(change_of_kind(kind, [before, point], is_worse, what, point.fails.as_ref()))
}

fn change_of_kind(
    kind: ChangeKind,
    [before, point]: [&HistoryPoint; 2],
    is_worse: bool,
    what: &str,
    detail: Option<&String>,
) -> Change {
    let detail = detail.map(|detail| format!(" {detail}")).unwrap_or_default();
    Change {
        kind,
        metric: None,
        workload: None,
        case: None,
        commit: point.commit.hash.clone(),
        since: before.commit.hash.clone(),
        change: None,
        is_worse,
        sentence: format!("{what} {}.{detail}", place(&before.commit, &point.commit)),
    }
}
