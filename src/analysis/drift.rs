//! A trend in the speed of all arms across rounds.

use std::collections::BTreeMap;

use super::stats::{self, Estimate};
use crate::model::{Cell, Metric, Summary};

/// A smaller change from the first round to the last is not worth a warning.
const SMALLEST: f64 = 0.04;
/// Each side's share of the runs in which noise alone may raise it.
const TAIL: f64 = 0.01;

/// The relative change in speed from the first round to the last, where it is both large and significant.
pub(super) fn of(summary: &Summary) -> Option<f64> {
    let speeds = |metric| -> Vec<BTreeMap<u32, f64>> {
        let arms = summary.arms.iter().map(|arm| log_speeds(summary, &arm.name, metric));
        arms.filter(|rounds| rounds.len() > 1).collect()
    };
    let arms = [Metric::Decode, Metric::Total].into_iter().map(speeds).find(|arms| !arms.is_empty())?;
    let rounds = || arms.iter().flat_map(BTreeMap::keys);
    let slope = common_slope(&arms)?;
    let change = stats::finite((slope.mean * f64::from(rounds().max()? - rounds().min()?)).exp_m1())?;
    (change.abs() >= SMALLEST && slope.mean.abs() > slope.margin(TAIL)?).then_some(change)
}

/// An arm's mean log speed in each round, over the cases that have a figure in the most rounds.
fn log_speeds(summary: &Summary, arm: &str, metric: Metric) -> BTreeMap<u32, f64> {
    let logs = |cell: &Cell| -> BTreeMap<u32, f64> {
        cell.rounds.iter().filter_map(|round| Some((round.round, metric.of(&round.figures)?.ln()))).collect()
    };
    let mut cases: Vec<_> = summary.cells.iter().filter(|cell| cell.arm == arm).map(logs).collect();
    let most = cases.iter().map(BTreeMap::len).max();
    cases.retain(|case| Some(case.len()) == most);
    // A round that lacks a case would differ from the others by that case's own level.
    let mean =
        |round: &u32| stats::mean(&cases.iter().map(|case| case.get(round).copied()).collect::<Option<Vec<_>>>()?);
    cases.first().into_iter().flat_map(BTreeMap::keys).filter_map(|round| Some((*round, mean(round)?))).collect()
}

/// Least squares, with one slope for all arms and a level for each.
fn common_slope(arms: &[BTreeMap<u32, f64>]) -> Option<Estimate> {
    let mut points = Vec::new();
    for arm in arms {
        let (rounds, speeds): (Vec<f64>, Vec<f64>) = arm.iter().map(|(&x, &y)| (f64::from(x), y)).unzip();
        let (middle, level) = (stats::mean(&rounds)?, stats::mean(&speeds)?);
        points.extend(rounds.iter().zip(&speeds).map(|(round, speed)| (round - middle, speed - level)));
    }
    let spread: f64 = points.iter().map(|(x, _)| x * x).sum();
    let slope = points.iter().map(|(x, y)| x * y).sum::<f64>() / spread;
    let unexplained: f64 = points.iter().map(|(x, y)| (y - slope * x).powi(2)).sum();
    let degrees_of_freedom = stats::positive(points.len() as f64 - arms.len() as f64 - 1.0)?;
    Some(Estimate {
        mean: slope,
        standard_error: (unexplained / degrees_of_freedom / spread).sqrt(),
        degrees_of_freedom,
    })
}
