//! Finding the first bad commit of a range whose commits are numbered from 0, which is good.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;
use itertools::Itertools;

use super::{differs, estimate};
use crate::analysis::stats;
use crate::model::Metric;

/// A commit is placed once chance would put it this rarely so far to one side of half the loss.
const SEARCH_TAIL: f64 = 0.02;
/// The same for a culprit against its parent.
const CONFIRM_TAIL: f64 = 0.01;

/// Why a commit fails the gate.
#[derive(Debug, Clone, Default)]
pub struct Symptom {
    pub sentence: String,
    /// `None` for a check that needs no statistics, such as that of the text.
    pub slowdown: Option<Slowdown>,
}

#[derive(Debug, Clone)]
pub struct Slowdown {
    pub workload: String,
    /// `None` for the geomean of all cases.
    pub case: Option<String>,
    pub metric: Metric,
    /// It is negative.
    pub gain: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Probe {
    pub baseline: usize,
    pub candidate: usize,
    /// It may share no round with the search.
    pub is_confirmation: bool,
    pub batch: u32,
}

pub enum Reading {
    Gains(Vec<f64>),
    /// Whether the candidate fails the check; `None` if the batch cannot tell.
    Fails(Option<bool>),
    /// The candidate does not build, start or answer.
    Unusable,
}

pub trait Lab {
    /// Gates a commit against commit 0.
    fn gate(&mut self, commit: usize) -> Result<Option<Symptom>>;

    fn measure(&mut self, probe: Probe, symptom: &Symptom) -> Result<Reading>;
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// Each was confirmed against its parent. The oldest is first.
    pub culprits: Vec<usize>,
    /// A regression that is older than every culprit, and could not be laid on one commit.
    pub unresolved: Option<Unresolved>,
}

#[derive(Debug)]
pub struct Unresolved {
    pub symptom: Symptom,
    pub suspects: RangeInclusive<usize>,
    /// The search ended at this commit, and fresh rounds did not bear it out. Otherwise skipped commits hide the cause.
    pub unconfirmed: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Side {
    Good,
    Bad,
    /// The rounds ran out, with the estimate on the bad side.
    LikelyBad,
    Unusable,
}

/// No commit gets more than `batches` batches against one baseline.
pub fn search(lab: &mut impl Lab, last: usize, batches: u32) -> Result<Outcome> {
    let (mut outcome, mut skipped, mut end) = (Outcome::default(), BTreeSet::new(), last);
    // A culprit's parent may be bad for another reason, so it is gated in its turn.
    while end > 0
        && let Some(symptom) = lab.gate(end)?
    {
        let (mut good, mut bad) = (0, end);
        while let Some(candidate) = next_commit(good, bad, &skipped) {
            let probe = Probe { baseline: 0, candidate, is_confirmation: false, batch: 1 };
            match side(lab, probe, &symptom, batches)? {
                Side::Good => good = candidate,
                Side::Bad | Side::LikelyBad => bad = candidate,
                Side::Unusable => _ = skipped.insert(candidate),
            }
        }
        if bad > good + 1 {
            outcome.unresolved = Some(Unresolved { symptom, suspects: good + 1..=bad, unconfirmed: None });
            break;
        }
        let probe = Probe { baseline: good, candidate: bad, is_confirmation: true, batch: 1 };
        if side(lab, probe, &symptom, batches)? != Side::Bad {
            outcome.unresolved = Some(Unresolved { symptom, suspects: 1..=end, unconfirmed: Some(bad) });
            break;
        }
        outcome.culprits.insert(0, bad);
        end = good;
    }
    Ok(outcome)
}

/// The middle of the longest untried stretch. A broken commit's neighbours are often broken too.
fn next_commit(good: usize, bad: usize, skipped: &BTreeSet<usize>) -> Option<usize> {
    let tried = [good].into_iter().chain(skipped.range(good..bad).copied()).chain([bad]);
    let (from, to) = tried.tuple_windows().max_by_key(|(from, to)| to - from)?;
    (to - from > 1).then_some(from.midpoint(to))
}

/// A commit is bad if it has more than half the loss. Batches are added until that is clear.
fn side(lab: &mut impl Lab, probe: Probe, symptom: &Symptom, batches: u32) -> Result<Side> {
    let half = symptom.slowdown.as_ref().map_or(0.0, |slowdown| slowdown.gain / 2.0);
    let tail = if probe.is_confirmation { CONFIRM_TAIL } else { SEARCH_TAIL };
    let mut gains = Vec::new();
    for batch in 1..=batches {
        match lab.measure(Probe { batch, ..probe }, symptom)? {
            Reading::Unusable => return Ok(Side::Unusable),
            Reading::Fails(Some(fails)) => return Ok(if fails { Side::Bad } else { Side::Good }),
            Reading::Fails(None) => continue,
            Reading::Gains(more) => gains.extend(more),
        }
        let Some(estimate) = estimate(&gains) else { continue };
        if estimate.mean >= half && differs(estimate, half, tail) {
            return Ok(Side::Good);
        }
        // The gate stops when a loss looks large, so its figure errs high. A culprit need only be clear of a quarter.
        if estimate.mean < half && differs(estimate, if probe.is_confirmation { half / 2.0 } else { half }, tail) {
            return Ok(Side::Bad);
        }
    }
    Ok(if stats::mean(&gains).is_some_and(|mean| mean < half) { Side::LikelyBad } else { Side::Good })
}
