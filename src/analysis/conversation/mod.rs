//! The figures of replayed conversations, which no single turn gives: the total wait, and the misses of the cache.

mod miss;
mod sample;
#[cfg(test)]
mod tests;
mod wait;

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

pub(super) use sample::Sample;

use super::{flag, rounds, stats};
use crate::lists::group_by;
use crate::model::{CaseInfo, Cell, Comparison, Figures, Flag, Manifest, Metric, Summary, Turn, WarmUp};
use miss::{Finding, Replay};
use sample::Pace;
use wait::{Charges, Rules};

/// On one turn these make the total that of other work: a prompt that was cut is read sooner.
const OBSTACLES: [Flag; 2] = [Flag::TruncatedPrompt, Flag::UnequalPrompts];
/// The charge for a shorter reply makes up for these, unless over a quarter of the turns have them.
const COMMON_OBSTACLES: [Flag; 4] = [Flag::EmptyReply, Flag::CutOff, Flag::OneArmReasoned, Flag::MiscountedTokens];

/// By the places of the case and the arm in the manifest, and then by round.
pub(super) type Samples = HashMap<[usize; 2], BTreeMap<u32, Sample>>;

/// The turns of one conversation that fit every arm's context.
struct Conversation<'a> {
    manifest: &'a Manifest,
    samples: &'a Samples,
    /// By arm: the best that it did on any request of the run.
    best: &'a [WarmUp],
    turns: Vec<Placed<'a>>,
}

#[derive(Clone, Copy)]
struct Placed<'a> {
    case: &'a CaseInfo,
    turn: &'a Turn,
    /// In the manifest.
    place: usize,
    /// That of the first arm, in the summary. The others follow it.
    cell: usize,
}

/// What speaks against one arm's totals.
#[derive(Default)]
struct Doubts {
    /// Why rounds have none.
    flags: Vec<Flag>,
    /// That of each round's [`Charges`].
    shares: Vec<f64>,
}

/// Fills in the cells of every turn, and the rows of every last turn.
pub(super) fn complete(manifest: &Manifest, samples: &Samples, summary: &mut Summary, comparisons: &mut [Comparison]) {
    if manifest.cases.iter().all(|case| case.turn.is_none()) {
        return;
    }
    let arms = manifest.arms.len();
    let key = |workload: &str, case: &str| [workload.to_owned(), case.to_owned()];
    let cells = summary.cells.iter().enumerate().step_by(arms);
    let cells: HashMap<_, _> = cells.map(|(at, cell)| (key(&cell.workload, &cell.case), at)).collect();
    let placed = manifest.cases.iter().enumerate().filter_map(|(place, case)| {
        let turn = case.turn.as_ref().filter(|turn| !turn.is_side)?;
        Some(Placed { case, turn, place, cell: *cells.get(&key(&case.workload, &case.id))? })
    });
    let rules = Rules {
        one_tokenizer: comparisons.iter().all(|it| !it.flags.contains(&Flag::DifferentWeights)),
        may_draft: arms > 1 && manifest.arms.iter().any(|arm| summary.may_draft(&arm.name)),
    };
    let rows_of = |it: &Comparison| it.rows.iter().map(|row| row.case.clone()).zip(0..).collect::<HashMap<_, usize>>();
    let rows = comparisons.iter().map(rows_of).collect_vec();
    let mut best = manifest.arms.iter().map(|arm| arm.serving.warm_up.unwrap_or_default()).collect_vec();
    for (&[_, arm], rounds) in samples {
        let waits = rounds.values().map(|sample| WarmUp { first_output_s: sample.reading_s, token_s: None });
        best[arm] = waits.fold(best[arm], WarmUp::best);
    }

    for (_, all) in group_by(placed, |it| (&it.case.workload, &it.turn.conversation)) {
        let turns = all.iter().copied().filter(|it| manifest.outgrown_by(it.case).is_none()).collect_vec();
        for Placed { turn, cell, .. } in all {
            for cell in &mut summary.cells[cell..cell + arms] {
                cell.conversation = Some(turn.conversation.clone());
                (cell.turn, cell.turns) = (Some(turn.number), Some(turns.len() as u32));
            }
        }
        let Some(&last) = turns.last() else { continue };
        let conversation = Conversation { manifest, samples, best: &best, turns };
        let doubts = (0..arms).map(|arm| conversation.fill(arm, rules, &mut summary.cells)).collect_vec();
        let closing = &mut summary.cells[last.cell..last.cell + arms];
        let stayed = closing.iter_mut().zip(&manifest.arms).filter(|(_, arm)| arm.dropped_after.is_none());
        let (mut stored, mut own): (Vec<_>, Vec<_>) = stayed.map(|(cell, _)| cell).partition(|cell| cell.is_stored);
        rounds::pair_on(&mut stored, Metric::Conversation);
        rounds::pair_on(&mut own, Metric::Conversation);
        for cell in closing.iter_mut() {
            let all = cell.rounds.iter().filter_map(|round| round.figures.conversation_s).collect_vec();
            cell.figures.conversation_s = cell.level(Metric::Conversation).or(stats::geomean(&all));
        }
        let of_workload = comparisons.iter_mut().zip(&rows).filter(|(it, _)| it.workload == last.case.workload);
        of_workload.for_each(|(comparison, rows)| conversation.compare(comparison, rows, closing, &doubts));
    }
}

impl Conversation<'_> {
    fn rounds(&self, turn: &Placed, arm: usize) -> Option<&BTreeMap<u32, Sample>> {
        self.samples.get(&[turn.place, arm])
    }

    /// All arms' replies to a turn. A stored run's rounds pair with none, so where it lacks one, its last stands in.
    fn replies(&self, turn: &Placed, round: u32) -> Vec<&Sample> {
        let has_stored = self.manifest.arms.iter().any(|arm| arm.is_stored);
        let of_arm = |arm| {
            let rounds = self.rounds(turn, arm)?;
            rounds.get(&round).or(rounds.values().next_back().filter(|_| has_stored))
        };
        (0..self.manifest.arms.len()).filter_map(of_arm).collect()
    }

    /// Fills in an arm's cells, but for the mean of the totals.
    fn fill(&self, arm: usize, rules: Rules, cells: &mut [Cell]) -> Doubts {
        let WarmUp { first_output_s: shortest_wait_s, token_s } = self.best[arm];
        let all = || self.turns.iter().filter_map(|turn| self.rounds(turn, arm)).flatten();
        let replies = all().map(|(_, sample)| sample);
        let usual_pace = Pace::measured(replies.clone()).unwrap_or_else(|| Pace::bounded(replies, token_s));
        let (mut findings, mut doubts) = (vec![Vec::new(); self.turns.len()], Doubts::default());
        for round in all().map(|(&round, _)| round).sorted().dedup() {
            let own = self.turns.iter().map(|turn| self.rounds(turn, arm)?.get(&round)).collect_vec();
            let pace = Pace::measured(own.iter().flatten().copied()).unwrap_or(usual_pace);
            let follows = self.turns.iter().enumerate().map(|(at, Placed { turn, .. })| {
                turn.follows.and_then(|number| (number as usize).checked_sub(1)).filter(|&earlier| earlier < at)
            });
            let replay = Replay { turns: own.iter().copied().zip(follows).collect(), pace, shortest_wait_s };
            for ((turn, finding), findings) in self.turns.iter().zip(replay.findings()).zip(&mut findings) {
                if let Some((finding, figures)) = finding.zip(figures_of(&mut cells[turn.cell + arm], round)) {
                    finding.fill(figures);
                    findings.push(finding);
                }
            }

            let Some(own) = own.into_iter().collect::<Option<Vec<&Sample>>>() else { continue };
            let turns = self.turns.iter().zip(&own).map(|(turn, &own)| (own, self.replies(turn, round))).collect_vec();
            match wait::charges(&turns, pace, rules) {
                _ if own[0].was_cached => doubts.flags.push(Flag::Cached),
                None => doubts.flags.push(Flag::UnequalWork),
                Some(Charges { by_turn, total_s, doubt }) => {
                    doubts.shares.push(doubt);
                    for (at, (turn, charged_s)) in self.turns.iter().zip(by_turn).enumerate() {
                        if let Some(figures) = figures_of(&mut cells[turn.cell + arm], round) {
                            figures.charged_s = Some(charged_s);
                            figures.conversation_s = stats::positive(total_s).filter(|_| at + 1 == own.len());
                        }
                    }
                }
            }
        }
        self.turns.iter().zip(findings).for_each(|(turn, findings)| combine(&mut cells[turn.cell + arm], &findings));
        doubts
    }

    /// `closing` and `doubts` have one for each arm.
    fn compare(&self, comparison: &mut Comparison, rows: &HashMap<String, usize>, closing: &[Cell], doubts: &[Doubts]) {
        let places = self.turns.iter().map(|turn| rows[&turn.case.id]).collect_vec();
        let turns_with = |flag: &Flag| places.iter().filter(|&&at| comparison.rows[at].flags.contains(flag)).count();
        let mut obstacles = OBSTACLES.into_iter().filter(|flag| turns_with(flag) > 0).collect_vec();
        obstacles.extend(COMMON_OBSTACLES.into_iter().filter(|flag| 4 * turns_with(flag) > places.len()));
        let [Some(baseline), Some(candidate)] =
            [&comparison.baseline, &comparison.candidate].map(|arm| closing.iter().position(|cell| cell.arm == *arm))
        else {
            return;
        };
        let cells = rounds::shared([baseline, candidate].map(|arm| (&closing[arm], &self.manifest.arms[arm])));
        let [theirs, ours] = cells.map(|cell| cell.level(Metric::Conversation));
        let row = &mut comparison.rows[places[places.len() - 1]];
        let (ratio, doubts) = (Metric::Conversation.ratio(theirs, ours), [&doubts[baseline], &doubts[candidate]]);
        let doubt = doubts.iter().filter_map(|it| stats::mean(&it.shares)).sum();
        obstacles.extend(ratio.filter(|&ratio| !wait::stands_out(ratio, doubt)).map(|_| Flag::UnequalWork));
        row.ratios[Metric::Conversation] = ratio.filter(|_| obstacles.is_empty());
        if row.ratios[Metric::Conversation].is_none() {
            let causes = obstacles.iter().chain(doubts.iter().flat_map(|it| &it.flags));
            row.flags = flag::distinct(row.flags.iter().chain(causes).copied());
        }
    }
}

fn figures_of(cell: &mut Cell, round: u32) -> Option<&mut Figures> {
    cell.rounds.iter_mut().find(|it| it.round == round).map(|it| &mut it.figures)
}

impl Finding {
    fn fill(&self, figures: &mut Figures) {
        figures.reusable_tokens = Some(self.reusable_tokens.round() as u64);
        figures.reread_tokens = self.reread_tokens.map(|tokens| tokens.round() as u64);
        (figures.lost_s, figures.writing_s, figures.cache_miss) = (self.lost_s, self.writing_s, self.cause);
    }
}

/// A turn missed if half its rounds did by the server's count, or over half by the clock, which is noisy.
fn combine(cell: &mut Cell, rounds: &[Finding]) {
    let median = |rounds: &[&Finding], figure: fn(&Finding) -> Option<f64>| {
        stats::median(&rounds.iter().filter_map(|finding| figure(finding)).collect_vec())
    };
    let all = rounds.iter().collect_vec();
    let Some(reusable_tokens) = median(&all, |it| Some(it.reusable_tokens)) else { return };
    let (missed, others): (Vec<&Finding>, Vec<&Finding>) = all.iter().partition(|it| it.reread_tokens > Some(0.0));
    let is_miss = 2 * missed.len() >= all.len() + usize::from(missed.iter().any(|it| it.is_by_clock));
    let typical = if is_miss { &missed } else { &others };
    let agrees =
        |finding: &&&Finding| 2 * typical.iter().filter(|it| it.cause == finding.cause).count() > typical.len();
    let blamed = typical.iter().find(agrees);
    let is_known = 2 * all.iter().filter(|it| !it.is_by_clock && it.reread_tokens.is_none()).count() <= all.len();
    let finding = Finding {
        reusable_tokens,
        reread_tokens: median(typical, |it| it.reread_tokens).filter(|_| is_known),
        lost_s: median(typical, |it| it.lost_s).filter(|_| is_known),
        writing_s: median(&all, |it| it.writing_s),
        cause: blamed.and_then(|it| it.cause),
        ..Finding::default()
    };
    finding.fill(&mut cell.figures);
    cell.parted = blamed.and_then(|it| it.parted.clone());
    cell.figures.charged_s = stats::mean(&cell.rounds.iter().filter_map(|it| it.figures.charged_s).collect_vec());
}
