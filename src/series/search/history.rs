//! Finding steps and creep among commits that are each measured against the first.
//!
//! Commits are taken in order and nothing looks ahead, so new commits never change what was found of the old.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Gains, differs, estimate};
use crate::analysis::stats::{self, Estimate};
use crate::model::{ChangeKind, Metric};
use crate::verdict::gate::LARGE;

/// A hundred commits give over a thousand chances of a false change: three metrics, two directions, and several looks.
/// The single cases of a metric share as much again.
const TAIL: f64 = 3e-5;
/// A commit gets more rounds while it seems to have moved by this share of the tolerance.
const SUSPICIOUS: f64 = 0.6;

pub struct Tracker {
    tracks: BTreeMap<Subject, Track>,
    batches: u32,
}

/// What one of the gate's tests is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    /// `None` for all workloads together.
    pub workload: Option<String>,
    pub metric: Metric,
}

/// A subject's gains, one a round.
#[derive(Debug, Default)]
pub struct Observed {
    /// The tolerance, as a gain.
    pub limit: f64,
    pub geomean: Vec<f64>,
    pub cases: BTreeMap<String, Vec<f64>>,
}

/// What a commit's batches gave.
#[derive(Debug, Default)]
pub struct Sample {
    /// Of every metric, over all cases.
    pub gains: Gains,
    pub tested: BTreeMap<Subject, Observed>,
    /// A gain with degraded text, or with work left undone, is no gain.
    pub is_of_other_work: bool,
}

#[derive(Debug, PartialEq)]
pub struct Shift {
    pub subject: Subject,
    /// `None` for the geomean of all cases.
    pub case: Option<String>,
    pub kind: ChangeKind,
    /// The last commit before it began.
    pub since: usize,
    /// The commit of a step, or the one at which creep passed the tolerance.
    pub at: usize,
    pub gain: f64,
}

#[derive(Default)]
struct Track {
    geomean: Line,
    cases: BTreeMap<String, Line>,
}

struct Line {
    /// Where the last change left it. `None` is the first commit's level, which is 0 exactly.
    level: Option<Estimate>,
    /// The commit of the last change, and those since.
    points: Vec<Point>,
}

struct Point {
    commit: usize,
    /// From the level.
    offset: f64,
    rounds: f64,
}

/// How far a commit lies from a line's level.
struct Distance {
    offset: f64,
    rounds: usize,
    is_suspicious: bool,
    has_moved: bool,
}

impl Tracker {
    pub fn new(batches: u32) -> Self {
        Self { tracks: BTreeMap::new(), batches }
    }

    /// Measures the next commit, batch by batch. `None`, from `measure` and from this, means that it is unusable.
    pub fn add(
        &mut self,
        commit: usize,
        mut measure: impl FnMut(u32) -> Result<Option<Sample>>,
    ) -> Result<Option<(Sample, Vec<Shift>)>> {
        let mut sample = Sample::default();
        for batch in 1..=self.batches {
            let Some(more) = measure(batch)? else { return Ok(None) };
            sample.extend(more);
            let mut is_open = false;
            for (subject, observed) in &sample.tested {
                let track = self.tracks.entry(subject.clone()).or_default();
                let (of_geomean, of_cases) = track.distances(observed, sample.is_of_other_work);
                // A change always gets a second batch, with servers that were started anew.
                let mut distances = of_geomean.iter().chain(of_cases.values());
                is_open |= distances.any(|it| it.is_suspicious && (batch == 1 || !it.has_moved));
            }
            if !is_open {
                break;
            }
        }
        let mut shifts = Vec::new();
        for (subject, observed) in &sample.tested {
            let track = self.tracks.entry(subject.clone()).or_default();
            shifts.extend(track.add(commit, subject, observed, sample.is_of_other_work));
        }
        Ok(Some((sample, shifts)))
    }
}

impl Sample {
    fn extend(&mut self, more: Self) {
        self.is_of_other_work |= more.is_of_other_work;
        for (metric, gains) in more.gains {
            self.gains.entry(metric).or_default().extend(gains);
        }
        for (subject, Observed { limit, geomean, cases }) in more.tested {
            let observed = self.tested.entry(subject).or_insert(Observed { limit, ..Observed::default() });
            observed.geomean.extend(geomean);
            for (case, gains) in cases {
                observed.cases.entry(case).or_default().extend(gains);
            }
        }
    }
}

impl Track {
    fn level_of_case(&self, case: &str) -> Option<Estimate> {
        self.cases.get(case)?.level
    }

    /// The mean level of the cases that count at this commit, so that a case which drops out moves nothing.
    fn level_of_geomean(&self, observed: &Observed) -> Option<Estimate> {
        let level = self.geomean.level?;
        let of_case = |case: &String| self.level_of_case(case).map_or(0.0, |level| level.mean);
        let mean = stats::mean(&observed.cases.keys().map(of_case).collect::<Vec<_>>());
        Some(Estimate { mean: mean.unwrap_or(level.mean), ..level })
    }

    /// The geomean's and each case's. As in the gate, a single case must move further.
    fn distances<'a>(
        &self,
        observed: &'a Observed,
        is_of_other_work: bool,
    ) -> (Option<Distance>, BTreeMap<&'a String, Distance>) {
        let counts = |distance: &Distance| !is_of_other_work || distance.offset < 0.0;
        let of_geomean = Distance::of(&observed.geomean, self.level_of_geomean(observed), observed.limit, TAIL);
        let mut of_cases = BTreeMap::new();
        if observed.cases.len() > 1 || of_geomean.is_none() {
            let (limit, tail) = (LARGE * observed.limit, TAIL / observed.cases.len() as f64);
            for (case, gains) in &observed.cases {
                let distance = Distance::of(gains, self.level_of_case(case), limit, tail);
                // Single cases are many and noisy, so one gets more rounds only once it is beyond its limit.
                let distance = distance.map(|it| Distance { is_suspicious: it.offset.abs() > limit, ..it });
                of_cases.extend(distance.filter(counts).map(|distance| (case, distance)));
            }
        }
        (of_geomean.filter(counts), of_cases)
    }

    fn add(&mut self, commit: usize, subject: &Subject, observed: &Observed, is_of_other_work: bool) -> Vec<Shift> {
        let (of_geomean, of_cases) = self.distances(observed, is_of_other_work);
        if let Some(distance) = &of_geomean {
            self.geomean.push(commit, distance);
        }
        for (&case, distance) in &of_cases {
            self.cases.entry(case.clone()).or_default().push(commit, distance);
        }
        let moved: Vec<(&String, f64)> =
            of_cases.iter().filter(|(_, it)| it.has_moved).map(|(&case, it)| (case, it.offset)).collect();
        let others: Vec<f64> = of_cases.values().filter(|it| !it.has_moved).map(|it| it.offset).collect();
        // A few cases can carry the geomean with them, and the change is then theirs.
        let is_confined = (1..=others.len()).contains(&moved.len())
            && stats::mean(&others).is_some_and(|offset| offset.abs() <= observed.limit);
        let of_all = of_geomean.filter(|distance| distance.has_moved && !is_confined).map(|distance| distance.offset);

        let mut shifts = Vec::from_iter(of_all.map(|_| self.geomean.shift(subject, None)));
        for (case, offset) in moved {
            // Beside the geomean, a case is told only if it went the other way or twice as far.
            if of_all.is_none_or(|of_all| !(0.0..=LARGE).contains(&(offset / of_all))) {
                shifts.push(self.cases[case].shift(subject, Some(case)));
                self.settle_case(commit, case, observed);
            }
        }
        if of_all.is_some() {
            self.geomean = Line::at(commit, &observed.geomean);
            for (case, gains) in &observed.cases {
                self.cases.insert(case.clone(), Line::at(commit, gains));
            }
        }
        shifts
    }

    /// Gives a case its new level, and takes its share out of the geomean, which would else tell of it again as creep.
    fn settle_case(&mut self, commit: usize, case: &str, observed: &Observed) {
        let (line, share) = (Line::at(commit, &observed.cases[case]), 1.0 / observed.cases.len() as f64);
        if let Some(own) = line.level {
            // Only its error counts here: the mean is taken from the cases' levels.
            let own = Estimate { mean: 0.0, standard_error: share * own.standard_error, ..own };
            self.geomean.level = Some(self.geomean.level.map_or(own, |level| level.minus(own)));
        }
        for own in self.cases.insert(case.to_owned(), line).into_iter().flat_map(|line| line.points) {
            if let Some(point) = self.geomean.points.iter_mut().skip(1).find(|point| point.commit == own.commit) {
                point.offset -= share * own.offset;
            }
        }
    }
}

impl Distance {
    fn of(gains: &[f64], level: Option<Estimate>, limit: f64, tail: f64) -> Option<Self> {
        let offset = stats::mean(gains)? - level.map_or(0.0, |level| level.mean);
        let is_clear = |own: Estimate| differs(level.map_or(own, |level| own.minus(level)), 0.0, tail);
        Some(Self {
            offset,
            rounds: gains.len(),
            is_suspicious: offset.abs() > SUSPICIOUS * limit,
            has_moved: offset.abs() > limit && estimate(gains).is_some_and(is_clear),
        })
    }
}

impl Default for Line {
    fn default() -> Self {
        Self::at(0, &[])
    }
}

impl Line {
    fn at(commit: usize, gains: &[f64]) -> Self {
        Self { level: Estimate::of(gains), points: vec![Point { commit, offset: 0.0, rounds: 0.0 }] }
    }

    fn push(&mut self, commit: usize, distance: &Distance) {
        self.points.push(Point { commit, offset: distance.offset, rounds: distance.rounds as f64 });
    }

    /// The change that its last point shows.
    fn shift(&self, subject: &Subject, case: Option<&String>) -> Shift {
        // A single case is noisy enough for the commit before a step to look like the foot of a ramp.
        let (kind, start) = shape(&self.points, if case.is_some() { 3 } else { 2 });
        let last = &self.points[self.points.len() - 1];
        let at = if kind == ChangeKind::Step { self.points[start + 1].commit } else { last.commit };
        let since = self.points[start].commit;
        Shift { subject: subject.clone(), case: case.cloned(), kind, since, at, gain: last.offset }
    }
}

/// Whether a step or a ramp fits the points better, by weighted least squares, and the last point before it.
fn shape(points: &[Point], shortest_ramp: usize) -> (ChangeKind, usize) {
    let last = points.len() - 1;
    let mut best = (0.0, ChangeKind::Creep, 0);
    for start in 0..last {
        // The sum of squares that a shape accounts for, at its best height.
        let fit = |height: fn(usize) -> f64| {
            let after = || points[start..].iter().enumerate().skip(1);
            let product: f64 = after().map(|(at, point)| point.rounds * height(at) * point.offset).sum();
            product.powi(2) / after().map(|(at, point)| point.rounds * height(at).powi(2)).sum::<f64>()
        };
        let jump = (points[start + 1].offset - points[start].offset) / points[last].offset;
        if jump > 0.6 && fit(|_| 1.0) > best.0 {
            best = (fit(|_| 1.0), ChangeKind::Step, start);
        }
        if start + shortest_ramp <= last && fit(|at| at as f64) > best.0 {
            best = (fit(|at| at as f64), ChangeKind::Creep, start);
        }
    }
    (best.1, best.2)
}
