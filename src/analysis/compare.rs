//! Two arms side by side: a row for each case, and ratios across the rows.

use super::output::Difference;
use super::request::TEMPLATE_TOKENS;
use super::work::{Work, WorkTally, differ};
use super::{CellIndex, Definitions, Pair, definitions, flag};
use crate::model::{ByMetric, Cell, Comparison, Flag, Metric, Ratios, RoundFigures, Row};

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
    pub fn add(&mut self, round: u32, outputs: [&[Output]; 2], different_weights: bool, definitions: Definitions) {
        let [baseline, candidate] = outputs;
        for ours in baseline {
            let Ok(at) = candidate.binary_search_by_key(&ours.index, |output| output.index) else { continue };
            let theirs = &candidate[at];
            let mut texts = [&*ours.text, &*theirs.text];
            // A stored run had other markers, and still had the same work to do.
            if let (Some(mut our_work), Some(mut their_work)) = (ours.work, theirs.work) {
                let only_reasoned = |work: &Work, other: &Work| work.reasoned && work.unanswered && !other.reasoned;
                if definitions.compares_reasoning()
                    && (only_reasoned(&our_work, &their_work) || only_reasoned(&their_work, &our_work))
                {
                    // Where the template opens the reasoning and the cap ends it, only a server's parser marks it.
                    let trimmed = texts.map(str::trim);
                    if begin_alike(trimmed) {
                        (our_work.reasoned, their_work.reasoned, texts) = (true, true, trimmed);
                    }
                }
                let sides = [(&our_work, texts[0]), (&their_work, texts[1])];
                self.work.add(sides, different_weights);
                if definitions.compares_reasoning() && !different_weights {
                    self.work.add_markers(sides);
                }
            }
            if theirs.prompt_sha256 != ours.prompt_sha256 {
                continue;
            }
            self.compared = true;
            if self.first_difference.as_ref().is_none_or(|(known, _)| round < *known)
                && let Some(difference) = Difference::between(texts[0], texts[1])
            {
                self.first_difference = Some((round, difference));
            }
        }
    }
}

/// Two correct engines may part at a near tie, but reasoning and a direct answer part within a few words.
fn begin_alike([ours, theirs]: [&str; 2]) -> bool {
    const BYTES: usize = 40;
    !ours.is_empty() && ours.bytes().take(BYTES).eq(theirs.bytes().take(BYTES))
}

/// What a prompt's count, beside the other arm's, shows to be missing from it.
pub(super) fn missing_from_prompt(cell: &Cell, other: &Cell, tool_bytes: u64) -> Vec<Flag> {
    let counted =
        |round: &RoundFigures| round.figures.prompt_tokens.filter(|_| !round.flags.contains(&Flag::EstimatedTokens));
    let shortfalls = cell.beside(other).filter_map(|(ours, theirs)| {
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
    let obstacles: Vec<Flag> = if agreement.work.is_empty() {
        flag::raised([(Flag::UnequalWork, medians_differ(baseline, candidate, identical))]).collect()
    } else {
        agreement.work.obstacles(baseline.figures.output_tokens.zip(candidate.figures.output_tokens))
    };
    let of_cells = baseline.flags.iter().chain(&candidate.flags).chain(pair_flags).copied();
    let (first_diff_round, difference) = agreement.first_difference.unzip();
    let flags = flag::distinct(of_cells.chain(obstacles.iter().copied()));
    // Only an arm that was asked not to reason is flagged for it, though the other may reason too.
    let reason_alike = agreement.work.both_reasoned()
        || baseline.flags.contains(&Flag::Thinking) == candidate.flags.contains(&Flag::Thinking);
    let is_same_work = reason_alike && !flags.contains(&Flag::TruncatedPrompt);
    let ratio = |metric: Metric| {
        if !is_same_work || definitions.checks_counts() && obstacles.iter().any(|flag| flag.obstructs(metric)) {
            None
        } else if definitions.pairs_rounds() {
            metric.ratio(baseline.level(metric), candidate.level(metric))
        } else {
            definitions::ratio_of_medians([baseline, candidate], metric)
        }
    };
    Row {
        case: baseline.case.clone(),
        concurrency: baseline.concurrency,
        ratios: ByMetric::from_fn(ratio),
        identical,
        first_diff_char: difference.as_ref().map(|difference| difference.at_char),
        first_diff_round,
        first_diff: difference.map(|difference| difference.excerpts),
        flags,
        ..Row::default()
    }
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

/// Fills in all that follows from a comparison's rows. `may_draft` says whether either arm may.
pub(super) fn complete(comparison: &mut Comparison, cells: &CellIndex, may_draft: bool, definitions: Definitions) {
    let over = if definitions.pairs_rounds() { Ratios::over } else { definitions::ratios_of_medians };
    for row in &mut comparison.rows {
        if definitions.pairs_rounds() && may_draft && row.flags.contains(&Flag::Looped) {
            // A conversation's total leaves its loops out by itself.
            row.ratios = [(Metric::Conversation, row.ratios[Metric::Conversation])].into();
        }
        let [baseline, candidate] =
            [&comparison.baseline, &comparison.candidate].map(|arm| cells.get(&comparison.workload, &row.case, arm));
        if let Some((baseline, candidate)) = baseline.zip(candidate) {
            let decode = over(&[Pair { row, baseline, candidate }], Metric::Decode);
            (row.decode_low, row.decode_high) = (decode.low, decode.high);
        }
    }
    let pairs = cells.pairs(comparison);
    comparison.ratios = ByMetric::from_fn(|metric| over(&pairs, metric));
    comparison.identical = comparison.rows.iter().filter(|row| row.identical == Some(true)).count() as u32;
    comparison.compared = comparison.rows.iter().filter(|row| row.identical.is_some()).count() as u32;
}
