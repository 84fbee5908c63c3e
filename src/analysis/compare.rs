//! Two arms side by side: a row for each case, and ratios across the rows.

use std::collections::BTreeMap;

use super::Definitions;
use super::output::Difference;
use super::request::TEMPLATE_TOKENS;
use super::stats::{self, Estimate};
use super::work::{Work, WorkTally, differ};
use super::{CellIndex, Pair, flag};
use crate::model::{Cell, Comparison, Flag, Metric, Ratios, RoundFigures, Row};

/// Each side of a 95% interval.
const TAIL: f64 = 0.025;

/// One complete reply, kept until the other arms have theirs.
#[derive(Debug)]
pub(super) struct Output {
    pub index: u32,
    pub prompt_sha256: String,
    pub text: Box<str>,
    /// Null under the first definitions, which compared the cells' medians alone.
    pub work: Option<Work>,
}

/// How two arms' outputs on one case agree so far.
#[derive(Debug, Clone, Default)]
pub(super) struct Agreement {
    compared: bool,
    first_difference: Option<(u32, Difference)>,
    work: WorkTally,
}

impl Agreement {
    /// Both sides are in the order of their index.
    pub fn add(&mut self, round: u32, baseline: &[Output], candidate: &[Output], different_weights: bool) {
        for ours in baseline {
            let Ok(at) = candidate.binary_search_by_key(&ours.index, |output| output.index) else { continue };
            let theirs = &candidate[at];
            // A stored run had other markers, and still had the same work to do.
            if let (Some(our_work), Some(their_work)) = (&ours.work, &theirs.work) {
                self.work.add([(our_work, &ours.text), (their_work, &theirs.text)], different_weights);
            }
            if theirs.prompt_sha256 != ours.prompt_sha256 {
                continue;
            }
            self.compared = true;
            if self.first_difference.as_ref().is_none_or(|(known, _)| round < *known)
                && let Some(difference) = Difference::between(&ours.text, &theirs.text)
            {
                self.first_difference = Some((round, difference));
            }
        }
    }
}

/// What a prompt's count, beside the other arm's, shows to be missing from it.
pub(super) fn missing_from_prompt(cell: &Cell, other: &Cell, tool_bytes: u64) -> Vec<Flag> {
    let counted =
        |round: &RoundFigures| round.figures.prompt_tokens.filter(|_| !round.flags.contains(&Flag::EstimatedTokens));
    let shortfalls = same_rounds(cell, other).filter_map(|(ours, theirs)| {
        let (ours, theirs) = (counted(ours)?, counted(theirs)?);
        let missing = theirs.checked_sub(ours)?;
        // Templates spell tools at between 2 and 6 bytes of their JSON a token, and add instructions.
        let tools = TEMPLATE_TOKENS.max(tool_bytes / 6)..=tool_bytes / 2 + 2 * TEMPLATE_TOKENS;
        Some(flag::raised([
            (Flag::TruncatedPrompt, missing >= TEMPLATE_TOKENS && (ours as f64) < 0.8 * theirs as f64),
            (Flag::ToolsIgnored, tool_bytes > 0 && tools.contains(&missing)),
        ]))
    });
    flag::distinct(shortfalls.flatten())
}

/// `pair_flags` are those that the two arms raise together.
pub(super) fn row(
    [baseline, candidate]: [&Cell; 2],
    agreement: Agreement,
    pair_flags: &[Flag],
    definitions: Definitions,
) -> Row {
    let identical = agreement.compared.then_some(agreement.first_difference.is_none());
    let flags: Vec<Flag> = if agreement.work.is_empty() {
        flag::raised([(Flag::UnequalWork, medians_differ(baseline, candidate, identical))]).collect()
    } else {
        agreement.work.obstacles(baseline.figures.output_tokens.zip(candidate.figures.output_tokens))
    };
    let of_cells = baseline.flags.iter().chain(&candidate.flags).chain(pair_flags).copied();
    let (first_diff_round, difference) = agreement.first_difference.unzip();
    let mut row = Row {
        case: baseline.case.clone(),
        concurrency: baseline.concurrency,
        identical,
        first_diff_char: difference.as_ref().map(|difference| difference.at_char),
        first_diff_round,
        first_diff: difference.map(|difference| difference.excerpts),
        flags: flag::distinct(of_cells.chain(flags.iter().copied())),
        ..Row::default()
    };
    let pair = Pair { row: &row, baseline, candidate };
    // Only an arm that was asked not to reason is flagged for it, though the other may reason too.
    let comparable = pair.is_comparable() || agreement.work.both_reasoned() && !pair.is_truncated();
    let [decode_x, e2e_x, ttft_x, total_x] = [Metric::Decode, Metric::E2e, Metric::Ttft, Metric::Total].map(|metric| {
        let obstructed = definitions > Definitions::First && flags.iter().any(|flag| flag.obstructs(metric));
        let figure = |cell: &Cell| metric.comparable(&cell.figures, &cell.flags);
        metric.ratio(figure(baseline), figure(candidate)).filter(|_| comparable && !obstructed)
    });
    (row.decode_low, row.decode_high) = interval(decode_x, &[pair], Metric::Decode).unzip();
    Row { decode_x, e2e_x, ttft_x, total_x, ..row }
}

/// For arms whose requests cannot be set side by side.
fn medians_differ(baseline: &Cell, candidate: &Cell, identical: Option<bool>) -> bool {
    let differ = |a: Option<u64>, b: Option<u64>| a.zip(b).is_some_and(|(a, b)| differ(a, b));
    let (ours, theirs) = (&baseline.figures, &candidate.figures);
    // An estimate can miss a true count by more than a tenth.
    let estimated = [baseline, candidate].iter().any(|cell| cell.flags.contains(&Flag::EstimatedTokens));
    differ(ours.prompt_tokens, theirs.prompt_tokens) && !estimated
        || differ(ours.output_tokens, theirs.output_tokens) && !(estimated && identical == Some(true))
}

impl Pair<'_> {
    /// Whether the two arms did work alike enough for ratios.
    pub fn is_comparable(&self) -> bool {
        let thinks = |cell: &Cell| cell.flags.contains(&Flag::Thinking);
        let has_a_ratio = Metric::ALL.into_iter().any(|metric| self.row.ratio(metric).is_some());
        has_a_ratio || !self.is_truncated() && thinks(self.baseline) == thinks(self.candidate)
    }

    fn is_truncated(&self) -> bool {
        self.row.flags.contains(&Flag::TruncatedPrompt)
    }

    /// Whether the row gives no ratio of a figure that both arms have, because the two are not of the same thing.
    pub(super) fn withholds(&self, metric: Metric) -> bool {
        let cells = [self.baseline, self.candidate];
        // A flag on one round takes away a row's TTFT ratio, and leaves the other rounds fit to compare.
        let unflagged = cells.iter().all(|cell| metric.comparable(&cell.figures, &cell.flags).is_some());
        matches!(metric, Metric::Decode | Metric::Ttft | Metric::E2e | Metric::Total)
            && self.row.ratio(metric).is_none()
            && cells.iter().all(|cell| cell.is_measured() && metric.of(&cell.figures).is_some())
            && (unflagged || self.row.flags.contains(&Flag::UnequalWork))
    }
}

/// The rounds that both cells have, side by side.
fn same_rounds<'a>(ours: &'a Cell, theirs: &'a Cell) -> impl Iterator<Item = (&'a RoundFigures, &'a RoundFigures)> {
    ours.rounds.iter().filter_map(|round| {
        let at = theirs.rounds.binary_search_by_key(&round.round, |other| other.round).ok()?;
        Some((round, &theirs.rounds[at]))
    })
}

/// Fills in all that follows from a comparison's rows.
pub(super) fn complete(comparison: &mut Comparison, cells: &CellIndex) {
    let pairs = cells.pairs(comparison);
    [comparison.decode, comparison.e2e, comparison.ttft, comparison.total] =
        [Metric::Decode, Metric::E2e, Metric::Ttft, Metric::Total].map(|metric| ratios(&pairs, metric));
    comparison.identical = comparison.rows.iter().filter(|row| row.identical == Some(true)).count() as u32;
    comparison.compared = comparison.rows.iter().filter(|row| row.identical.is_some()).count() as u32;
}

/// The ratios of the pairs that have one, with their interval.
pub(crate) fn ratios(pairs: &[Pair], metric: Metric) -> Ratios {
    let (pairs, values): (Vec<Pair>, Vec<f64>) =
        pairs.iter().filter_map(|pair| Some((*pair, pair.row.ratio(metric)?))).unzip();
    let ratios = Ratios::of(&values);
    let (low, high) = interval(ratios.geomean, &pairs, metric).unzip();
    Ratios { low, high, ..ratios }
}

impl Ratios {
    /// Without an interval, which needs the rounds.
    pub fn of(ratios: &[f64]) -> Self {
        Self {
            geomean: stats::geomean(ratios),
            median: stats::median(ratios),
            min: stats::min(ratios),
            max: stats::max(ratios),
            n: ratios.len() as u32,
            low: None,
            high: None,
        }
    }
}

fn interval(centre: Option<f64>, pairs: &[Pair], metric: Metric) -> Option<(f64, f64)> {
    let centre = centre?;
    let spread = Estimate::of(&mean_log_ratios(pairs, metric))?.margin(TAIL)?.exp();
    stats::positive(centre / spread).zip(stats::positive(centre * spread))
}

/// The geomean over cases and rounds of the pairs that have a ratio. The gate estimates a change in this way.
pub(crate) fn paired_ratio(pairs: &[Pair], metric: Metric) -> Option<f64> {
    let pairs: Vec<Pair> = pairs.iter().copied().filter(|pair| pair.row.ratio(metric).is_some()).collect();
    stats::positive(stats::mean(&mean_log_ratios(&pairs, metric))?.exp())
}

/// One for each round.
fn mean_log_ratios(pairs: &[Pair], metric: Metric) -> Vec<f64> {
    let log_ratios = pairs.iter().map(|pair| {
        same_rounds(pair.baseline, pair.candidate).filter_map(|(baseline, candidate)| {
            let ratio = metric.ratio(metric.of(&baseline.figures), metric.of(&candidate.figures))?;
            Some((baseline.round, ratio.ln()))
        })
    });
    means_by_round(log_ratios).into_values().collect()
}

/// The mean over cases, for each round in which every case has a value. A round that lacks a case would differ from
/// the others by that case's own level, which is not noise.
pub(super) fn means_by_round<Case>(cases: impl IntoIterator<Item = Case>) -> BTreeMap<u32, f64>
where
    Case: IntoIterator<Item = (u32, f64)>,
{
    let mut sums: BTreeMap<u32, (f64, usize)> = BTreeMap::new();
    let mut all = 0;
    for case in cases {
        all += 1;
        for (round, value) in case {
            let (sum, count) = sums.entry(round).or_default();
            *sum += value;
            *count += 1;
        }
    }
    sums.into_iter()
        .filter(|(_, (_, count))| *count == all)
        .map(|(round, (sum, _))| (round, sum / all as f64))
        .collect()
}
