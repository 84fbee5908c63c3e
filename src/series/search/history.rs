//! Finding steps and creep among commits that are each measured against the first.
//!
//! Commits are taken in order and nothing looks ahead, so new commits never change what was found of the old.

use anyhow::Result;

use super::{Gains, differs, estimate};
use crate::analysis::stats::{self, Estimate};
use crate::model::{ChangeKind, Metric, Policy, Tolerance};

/// A hundred commits give over a thousand chances of a false change: two metrics, two directions, and several looks.
const TAIL: f64 = 3e-5;
/// A commit gets more rounds while it seems to have moved by this share of the tolerance.
const SUSPICIOUS: f64 = 0.6;

pub struct Tracker {
    tracks: Vec<Track>,
    batches: u32,
}

/// What a commit's batches gave.
#[derive(Debug, Default)]
pub struct Sample {
    pub gains: Gains,
    /// A gain with degraded text is no gain.
    pub is_degraded: bool,
}

#[derive(Debug, PartialEq)]
pub struct Shift {
    pub metric: Metric,
    pub kind: ChangeKind,
    /// The last commit before it began.
    pub since: usize,
    /// The commit of a step, or the one at which creep passed the tolerance.
    pub at: usize,
    pub gain: f64,
}

struct Track {
    metric: Metric,
    /// The tolerance, as a gain.
    limit: f64,
    /// Where the last change left the metric. `None` is the first commit's level, which is 0 exactly.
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

impl Tracker {
    pub fn new(policy: &Policy, batches: u32) -> Self {
        let track = |(metric, tolerance): (Metric, Tolerance)| {
            let points = vec![Point { commit: 0, offset: 0.0, rounds: 0.0 }];
            Track { metric, limit: tolerance.as_loss(metric), level: None, points }
        };
        Self { tracks: policy.tested(&crate::verdict::ONE_AT_A_TIME).map(track).collect(), batches }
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
            sample.is_degraded |= more.is_degraded;
            for (metric, gains) in more.gains {
                sample.gains.entry(metric).or_default().extend(gains);
            }
            // A change always gets a second batch, with servers that were started anew.
            let is_open = |track: &Track| track.is_suspicious(&sample) && (batch == 1 || !track.has_moved(&sample));
            if !self.tracks.iter().any(is_open) {
                break;
            }
        }
        let shifts = self.tracks.iter_mut().filter_map(|track| track.add(commit, &sample)).collect();
        Ok(Some((sample, shifts)))
    }
}

impl Track {
    fn offset(&self, sample: &Sample) -> Option<f64> {
        let offset = stats::mean(sample.gains.get(&self.metric)?)? - self.level.map_or(0.0, |level| level.mean);
        (!sample.is_degraded || offset < 0.0).then_some(offset)
    }

    fn is_suspicious(&self, sample: &Sample) -> bool {
        self.offset(sample).is_some_and(|offset| offset.abs() > SUSPICIOUS * self.limit)
    }

    fn has_moved(&self, sample: &Sample) -> bool {
        self.offset(sample).is_some_and(|offset| offset.abs() > self.limit)
            && estimate(&sample.gains[&self.metric])
                .is_some_and(|own| differs(self.level.map_or(own, |level| own.minus(level)), 0.0, TAIL))
    }

    fn add(&mut self, commit: usize, sample: &Sample) -> Option<Shift> {
        let (offset, gains) = (self.offset(sample)?, &sample.gains[&self.metric]);
        self.points.push(Point { commit, offset, rounds: gains.len() as f64 });
        if !self.has_moved(sample) {
            return None;
        }
        let (kind, start) = shape(&self.points);
        let at = if kind == ChangeKind::Step { self.points[start + 1].commit } else { commit };
        let shift = Shift { metric: self.metric, kind, since: self.points[start].commit, at, gain: offset };
        self.level = estimate(gains);
        self.points = vec![Point { commit, offset: 0.0, rounds: 0.0 }];
        Some(shift)
    }
}

/// Whether a step or a ramp fits the points better, by weighted least squares, and the last point before it.
fn shape(points: &[Point]) -> (ChangeKind, usize) {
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
        if start + 1 < last && fit(|at| at as f64) > best.0 {
            best = (fit(|at| at as f64), ChangeKind::Creep, start);
        }
    }
    (best.1, best.2)
}
