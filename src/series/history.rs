//! Measuring commits against the first of them, and finding where the engine changed.

use std::path::Path;

use anyhow::{Result, ensure};

use super::search::history::{Sample, Shift, Tracker};
use super::search::{change, ratios};
use super::{NotMeasured, Rounds, Series};
use crate::jobs::compare::Measured;
use crate::lists::distinct;
use crate::model::{
    Change, ChangeKind, Commit, FidelityVerdict, History, HistoryPoint, Metric, MetricRatios, Ratio, WarningKind,
};
use crate::verdict::{ONE_AT_A_TIME, machine};

pub const JOB: &str = "history";
pub const ROUNDS_A_BATCH: u32 = 6;

/// Measures the commits of `range` that are wanted, and keeps those of an earlier call. The ends are always wanted.
pub fn run(series: &mut Series, range: &[Commit], is_wanted: impl Fn(usize, &Commit) -> bool) -> Result<History> {
    let known = std::mem::take(&mut series.record.commits);
    if let Some(first) = known.first() {
        ensure!(
            *first == range[0],
            "{} measures every commit against {}\n  help: start the range there, or choose another --out",
            series.dir.display(),
            first.title()
        );
    }
    let is_kept = |&(at, commit): &(usize, &Commit)| {
        at == 0 || at + 1 == range.len() || is_wanted(at, commit) || known.contains(commit)
    };
    series.record.commits = range.iter().enumerate().filter(is_kept).map(|(_, commit)| commit.clone()).collect();
    series.save_record()?;
    follow(series, |series, history| series.save_result(history))
}

/// The history that a directory's finished runs give. Nothing is built or measured.
pub fn replay(dir: &Path) -> Result<History> {
    let mut series = Series::read(dir)?;
    let (place, job) = (dir.display(), &series.record.job);
    ensure!(
        job == JOB,
        "{place} belongs to `bench {job}`\n  help: run that command again, or name a run in {place}/runs"
    );
    ensure!(!series.record.commits.is_empty(), "{place} holds no commit yet\n  help: run `bench history` again");
    follow(&mut series, |_, _| Ok(()))
}

fn follow(series: &mut Series, save: impl Fn(&Series, &History) -> Result<()>) -> Result<History> {
    let commits = series.record.commits.clone();
    let mut tracker = Tracker::new(&series.record.policy, series.batches());
    let first = HistoryPoint { commit: commits[0].clone(), fidelity: FidelityVerdict::Faithful, ..Default::default() };
    let mut log = Log {
        history: History {
            arm: series.record.arm.clone(),
            tolerances: series.record.policy.tested(&ONE_AT_A_TIME).collect(),
            commits: vec![first],
            pending: commits.len() - 1,
            ..History::default()
        },
        warned: Vec::new(),
    };
    save(series, &log.history)?;
    for at in 1..commits.len() {
        match measure(series, &mut tracker, &commits, at) {
            Ok((point, shifts, first_run)) => log.add(point, &shifts, first_run.as_ref()),
            Err(error) if error.is::<NotMeasured>() => break,
            Err(error) => return Err(error),
        }
        save(series, &log.history)?;
    }
    Ok(log.history)
}

/// One commit, with the changes that it shows and its first run.
fn measure(
    series: &mut Series,
    tracker: &mut Tracker,
    commits: &[Commit],
    at: usize,
) -> Result<(HistoryPoint, Vec<Shift>, Option<Measured>)> {
    let (mut point, mut first_run) = (HistoryPoint { commit: commits[at].clone(), ..Default::default() }, None);
    let (rounds, runs_before) = (series.record.rounds, series.runs.len());
    let batch = |batch: u32| {
        let checks_text = batch == 1 || point.fidelity == FidelityVerdict::Inconclusive;
        let pair = [&commits[0], &commits[at]];
        let measured = match series.compare_commits(&batch.to_string(), pair, Rounds::Exactly(rounds), checks_text)? {
            Ok(measured) => measured,
            Err(reason) => {
                point.skipped = Some(reason);
                return Ok(None);
            }
        };
        point.rounds += rounds;
        if checks_text {
            point.fidelity = measured.text(measured.candidate()).0;
            point.fails = point.fails.take().or(measured.failed_check(&series.record.policy));
        }
        let gains = |metric| (metric, measured.gains(measured.candidate(), metric, |_| true).into_values().collect());
        let sample =
            Sample { gains: Metric::ALL.map(gains).into(), is_degraded: point.fidelity == FidelityVerdict::Degraded };
        first_run.get_or_insert(measured);
        Ok(Some(sample))
    };
    let (sample, shifts) = tracker.add(at, batch)?.unwrap_or_default();
    Ok((
        HistoryPoint { ratios: ratios(&sample.gains), runs: series.runs[runs_before..].to_vec(), ..point },
        shifts,
        first_run,
    ))
}

struct Log {
    history: History,
    warned: Vec<WarningKind>,
}

impl Log {
    fn add(&mut self, point: HistoryPoint, shifts: &[Shift], run: Option<&Measured>) {
        if let Some(run) = run.filter(|_| point.skipped.is_none()) {
            self.add_conditions(&point.commit, run);
        }
        let History { commits, changes, pending, .. } = &mut self.history;
        let MetricRatios(of_first) = &mut commits[0].ratios;
        of_first.extend(point.ratios.0.keys().map(|&metric| (metric, Ratio { x: 1.0, bounds: Some([1.0, 1.0]) })));
        changes.extend(change_of_checks(commits, &point));
        commits.push(point);
        changes.extend(shifts.iter().map(|shift| change_of_speed(commits, shift)));
        *pending -= 1;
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

fn change_of_speed(points: &[HistoryPoint], shift: &Shift) -> Change {
    let (since, commit) = (&points[shift.since].commit, &points[shift.at].commit);
    let (title, change) = (shift.metric.definition().title, change(shift.metric, shift.gain));
    let verb = match (shift.kind, change < 0.0) {
        (ChangeKind::Creep, true) => "crept down",
        (ChangeKind::Creep, false) => "crept up",
        (_, true) => "fell",
        (_, false) => "rose",
    };
    let opening = if shift.gain < 0.0 { "Worse" } else { "Better" };
    Change {
        kind: shift.kind,
        metric: Some(shift.metric),
        commit: commit.hash.clone(),
        since: since.hash.clone(),
        change: Some(change),
        is_worse: shift.gain < 0.0,
        sentence: format!("{opening}: the {title} {verb} by {:.1}% {}.", 100.0 * change.abs(), place(since, commit)),
    }
}

/// A commit whose text could not be judged neither begins a fault nor ends one.
fn change_of_checks(earlier: &[HistoryPoint], point: &HistoryPoint) -> Option<Change> {
    let is_judged = |point: &&HistoryPoint| {
        point.skipped.is_none() && (point.fails.is_some() || point.fidelity != FidelityVerdict::Inconclusive)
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
    let detail = point.fails.as_ref().map(|failure| format!(" {failure}")).unwrap_or_default();
    Some(Change {
        kind,
        metric: None,
        commit: point.commit.hash.clone(),
        since: before.commit.hash.clone(),
        change: None,
        is_worse,
        sentence: format!("{what} {}.{detail}", place(&before.commit, &point.commit)),
    })
}
