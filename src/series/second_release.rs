//! How the second release took a search's gains from a run. Only `bench verify` follows it.

use std::collections::BTreeMap;

use crate::analysis::{Pair, stats};
use crate::model::{Cell, Flag, Metric};

/// Each round's plain mean over the cases. A case counted with a figure in half its rounds, even if it had no ratio.
pub(super) fn gains(pairs: &[Pair], metric: Metric, rounds: u32) -> BTreeMap<u32, f64> {
    let is_enough = |figures: usize| figures > 0 && 2 * figures >= rounds as usize;
    let (mut by_round, mut kept, mut lost) = (BTreeMap::<u32, Vec<f64>>::new(), 0, 0);
    for pair in pairs {
        let baseline: BTreeMap<u32, f64> = pair.baseline.paired(metric).collect();
        if !is_enough(baseline.len())
            || metric.of(&pair.baseline.figures).is_none()
            || pair.baseline.flags.contains(&Flag::TruncatedPrompt)
        {
            continue;
        }
        let gain = |(round, figure): (u32, f64)| Some((round, metric.sign() * (figure / baseline.get(&round)?).ln()));
        let gains: Vec<(u32, f64)> = pair.candidate.paired(metric).filter_map(gain).collect();
        if !is_enough(gains.len()) || is_unlike_work(pair, metric) {
            lost += 1;
            continue;
        }
        kept += 1;
        gains.into_iter().for_each(|(round, gain)| by_round.entry(round).or_default().push(gain));
    }
    if 4 * lost >= lost + kept {
        return BTreeMap::new();
    }
    by_round.into_iter().filter_map(|(round, gains)| Some((round, stats::mean(&gains)?))).collect()
}

fn is_unlike_work(&Pair { row, baseline, candidate }: &Pair, metric: Metric) -> bool {
    let thinks = |cell: &Cell| cell.flags.contains(&Flag::Thinking);
    let is_other_work = Metric::ALL.iter().all(|&any| row.ratios[any].is_none())
        && (row.flags.contains(&Flag::TruncatedPrompt) || thinks(baseline) != thinks(candidate));
    let cells = [baseline, candidate];
    let is_unflagged = cells.iter().all(|cell| metric.comparable(&cell.figures, &cell.flags).is_some());
    let is_withheld = matches!(metric, Metric::Decode | Metric::Ttft | Metric::E2e | Metric::Total)
        && row.ratios[metric].is_none()
        && cells.iter().all(|cell| cell.is_measured() && metric.of(&cell.figures).is_some())
        && (is_unflagged || row.flags.contains(&Flag::UnequalWork));
    is_other_work || is_withheld
}
