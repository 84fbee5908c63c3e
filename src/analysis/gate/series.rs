//! One metric of one case, round by round, as logarithms.

use std::collections::BTreeMap;

use super::Design;
use crate::analysis::Pair;
use crate::analysis::stats::{self, Estimate};
use crate::model::{Better, Cell, Flag, Metric, RoundFigures};

/// An acceptance of nothing has no logarithm, and must still count as a fall.
const LEAST_ACCEPTANCE: f64 = 0.01;

type Logs = BTreeMap<u32, f64>;

#[derive(Debug)]
pub(super) struct Series<'a> {
    pub pair: Pair<'a>,
    /// The mean log of the baseline's figure. Both sides are relative to it, so that a round which lacks this case is
    /// not moved by its level.
    level: f64,
    baseline: Logs,
    candidate: Logs,
}

/// Why a case has no series.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lacking {
    Baseline,
    /// The baseline has the figure, so the candidate lost it.
    Candidate,
    /// Both have it, but not for the same work.
    Ratio,
}

impl<'a> Series<'a> {
    /// A case counts if it has the figure in at least half the rounds.
    pub fn of(pair: Pair<'a>, metric: Metric, design: Design) -> Result<Self, Lacking> {
        let enough = |logs: &Logs, rounds: u32| !logs.is_empty() && 2 * logs.len() >= rounds as usize;
        let (mut baseline, mut candidate) = (logs(pair.baseline, metric), logs(pair.candidate, metric));
        if !enough(&baseline, design.baseline_rounds()) || metric.of(&pair.baseline.figures).is_none() {
            return Err(Lacking::Baseline);
        }
        if design.stored_rounds.is_none() {
            baseline.retain(|round, _| candidate.contains_key(round));
            candidate.retain(|round, _| baseline.contains_key(round));
        }
        if !enough(&candidate, design.rounds) || !pair.is_comparable() {
            let cut = pair.baseline.flags.contains(&Flag::TruncatedPrompt);
            return Err(if cut { Lacking::Baseline } else { Lacking::Candidate });
        }
        if pair.withholds(metric) {
            return Err(Lacking::Ratio);
        }
        let level = baseline.values().sum::<f64>() / baseline.len() as f64;
        baseline.values_mut().chain(candidate.values_mut()).for_each(|log| *log -= level);
        Ok(Self { pair, level, baseline, candidate })
    }
}

fn logs(cell: &Cell, metric: Metric) -> Logs {
    let figure = |round: &RoundFigures| match (metric, metric.comparable(&round.figures, &round.flags)) {
        (Metric::Acceptance, rate) => round.figures.drafted_tokens.map(|_| rate.unwrap_or(0.0).max(LEAST_ACCEPTANCE)),
        (_, figure) => figure.and_then(stats::positive),
    };
    cell.rounds.iter().filter_map(|round| Some((round.round, figure(round)?.ln()))).collect()
}

/// The log of the candidate's figure over the baseline's, with the round as the unit.
#[derive(Debug, Clone, Copy)]
pub(super) struct LogRatio {
    /// The log of the baseline's figure.
    pub level: f64,
    pub mean: f64,
    /// Of the side that has fewer.
    pub rounds: u32,
    /// `None` with one round.
    pub estimate: Option<Estimate>,
}

impl LogRatio {
    /// `cases` is not empty.
    pub fn over(cases: &[Series], design: Design) -> Self {
        let baseline = round_means(cases.iter().map(|case| &case.baseline));
        let candidate = round_means(cases.iter().map(|case| &case.candidate));
        let estimate = match design.stored_rounds {
            None => Estimate::of(&candidate.iter().zip(&baseline).map(|(new, old)| new - old).collect::<Vec<_>>()),
            Some(_) => Estimate::of(&candidate).zip(Estimate::of(&baseline)).map(|(new, old)| new.minus(old)),
        };
        let mean = |values: &[f64]| stats::mean(values).unwrap_or_default();
        Self {
            level: cases.iter().map(|case| case.level).sum::<f64>() / cases.len() as f64,
            mean: mean(&candidate) - mean(&baseline),
            rounds: baseline.len().min(candidate.len()) as u32,
            estimate,
        }
    }
}

/// Each round's mean log ratio over the cases, turned so that better is positive. It is empty where the gate would
/// not judge the metric: if the candidate lacks it on a quarter of the cases.
pub(crate) fn log_gains(pairs: &[Pair], metric: Metric, rounds: u32) -> BTreeMap<u32, f64> {
    let design = Design { rounds, stored_rounds: None, looks: 1 };
    let sign = if metric.definition().better == Better::Higher { 1.0 } else { -1.0 };
    let (mut gains, mut kept, mut lost) = (BTreeMap::<u32, Vec<f64>>::new(), 0, 0);
    for &pair in pairs {
        match Series::of(pair, metric, design) {
            Ok(Series { baseline, candidate, .. }) => {
                kept += 1;
                for (round, log) in candidate {
                    gains.entry(round).or_default().push(sign * (log - baseline[&round]));
                }
            }
            Err(Lacking::Baseline) => {}
            Err(Lacking::Candidate | Lacking::Ratio) => lost += 1,
        }
    }
    if 4 * lost >= lost + kept {
        return BTreeMap::new();
    }
    gains.into_iter().filter_map(|(round, gains)| Some((round, stats::mean(&gains)?))).collect()
}

fn round_means<'a>(cases: impl Iterator<Item = &'a Logs>) -> Vec<f64> {
    let mut rounds: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (&round, &log) in cases.flatten() {
        rounds.entry(round).or_default().push(log);
    }
    rounds.values().filter_map(|logs| stats::mean(logs)).collect()
}
