//! What a reply's text shows with no model at hand.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{BASELINE, ROLES, WORST_PLACES};
use crate::analysis::CellIndex;
use crate::analysis::output::Parts;
use crate::model::{Cell, Comparison, Outcome, Place, Record, Reply};
use crate::text;

/// A small model often ends a long reply in a loop, so only a reply's opening is searched for a cycle.
const OPENING_BYTES: usize = 256;
const LONGEST_SHORT_CYCLE: usize = 16;
const EXCERPT_CHARS: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Defect {
    Blank,
    Garbled,
    Cycle,
    /// No defect in a candidate. In a baseline it shows that the prompt invites a cycle.
    NearCycle,
}

impl Defect {
    /// The share of all replies that makes a candidate degraded, and the words for them. Rounding can tip a small
    /// model into a cycle, so those need to be more common.
    const RULES: [(Self, f64, &str); 3] = [
        (Self::Blank, 0.01, "empty or blank"),
        (Self::Garbled, 0.01, "full of replacement characters"),
        (Self::Cycle, 0.1, "one short cycle"),
    ];
}

/// The defects of one arm's replies on one case: how many have each, and how the first began.
#[derive(Debug, Default)]
pub(super) struct Defects(Vec<(Defect, u32, Box<str>)>);

impl Defects {
    pub fn add(&mut self, defect: Defect, output: &str) {
        match self.0.iter_mut().find(|(known, ..)| *known == defect) {
            Some((_, replies, _)) => *replies += 1,
            None => {
                self.0.reserve_exact(1);
                self.0.push((defect, 1, text::shorten(output, EXCERPT_CHARS).into()));
            }
        }
    }

    fn get(&self, defect: Defect) -> Option<(u32, &str)> {
        self.0.iter().find(|(known, ..)| *known == defect).map(|(_, replies, excerpt)| (*replies, &**excerpt))
    }

    fn excuses(&self, defect: Defect) -> bool {
        self.get(defect).is_some() || (defect == Defect::Cycle && self.get(Defect::NearCycle).is_some())
    }
}

pub(super) fn defect(reply: &Reply, output: &str) -> Option<Defect> {
    if output.trim().is_empty() {
        // A tiny cap, or hidden reasoning, can end a sound reply before its first word.
        let capped = matches!(&reply.outcome, Outcome::Complete { finish_reason } if finish_reason == "length");
        let had_no_room = capped && matches!(reply.usage.completion_tokens, Some(1..=2));
        return (!had_no_room && !has_reasoning(reply)).then_some(Defect::Blank);
    }
    let is_junk = |c: &char| *c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace());
    let junk = output.chars().filter(is_junk).count();
    // A cap can cut one character, of up to four bytes.
    if junk >= 4 && 12 * junk >= output.chars().count() {
        return Some(Defect::Garbled);
    }
    let opening = &output[..output.floor_char_boundary(OPENING_BYTES)];
    if repetition(opening, 2 * LONGEST_SHORT_CYCLE) < 0.65 {
        return None;
    }
    Some(if repetition(opening, LONGEST_SHORT_CYCLE) >= 0.8 { Defect::Cycle } else { Defect::NearCycle })
}

pub(crate) fn is_plainly_broken(record: &Record) -> bool {
    defect(&record.reply, &record.comparable_output()).is_some_and(|it| it != Defect::NearCycle)
}

/// The share of a text that repeats what stood one period earlier, at the period that gives the most. A broken engine
/// also writes uneven rows of commas and line ends, so the share of its two commonest characters counts too. Prose has
/// about 0.3.
fn repetition(text: &str, longest_period: usize) -> f64 {
    const FEWEST_BYTES: usize = 16;
    const FEWEST_TURNS: usize = 4;
    let bytes = text.as_bytes();
    if bytes.len() < FEWEST_BYTES {
        return 0.0;
    }
    let share = |period: usize| {
        let repeated = bytes.iter().zip(&bytes[period..]).filter(|(earlier, later)| earlier == later).count();
        repeated as f64 / (bytes.len() - period) as f64
    };
    let mut counts = [0u32; 128];
    bytes.iter().filter(|byte| byte.is_ascii()).for_each(|&byte| counts[usize::from(byte)] += 1);
    let commonest = f64::from(counts.into_iter().k_largest(2).sum::<u32>()) / bytes.len() as f64;
    (1..=longest_period.min(bytes.len() / FEWEST_TURNS)).map(share).fold(commonest, f64::max)
}

/// The reason and the worst places, if the arm on `side` has a defect on cases where the other has not.
pub(super) fn judge<'a>(
    comparison: &Comparison,
    cells: &CellIndex,
    side: usize,
    defects: impl Fn(&str, &str) -> Option<&'a Defects>,
) -> Option<(String, Vec<Place>)> {
    let mut pairs = cells.pairs(comparison);
    pairs.retain(|pair| pair.baseline.is_measured() && pair.candidate.is_measured());
    if side == BASELINE {
        pairs.iter_mut().for_each(|pair| std::mem::swap(&mut pair.baseline, &mut pair.candidate));
    }
    let replies: u32 = pairs.iter().map(|pair| pair.candidate.requests - pair.candidate.failed).sum();
    pairs.retain(|pair| pair.row.identical != Some(true));
    for (defect, share, words) in Defect::RULES {
        let only_in = |cell: &Cell, other: &Cell| {
            let found = defects(&cell.case, &cell.arm)?.get(defect)?;
            (!defects(&other.case, &other.arm).is_some_and(|theirs| theirs.excuses(defect))).then_some(found)
        };
        let mut found: Vec<_> =
            pairs.iter().filter_map(|pair| Some((pair.row, only_in(pair.candidate, pair.baseline)?))).collect();
        let ours: u32 = found.iter().map(|(_, (replies, _))| replies).sum();
        let theirs: u32 = pairs.iter().filter_map(|pair| Some(only_in(pair.baseline, pair.candidate)?.0)).sum();
        if ours > theirs && f64::from(ours - theirs) >= share * f64::from(replies) {
            found.sort_by_key(|(_, (replies, _))| Reverse(*replies));
            let worst = found.iter().take(WORST_PLACES).map(|(row, (_, wrote))| Place {
                case: row.case.clone(),
                wrote: (*wrote).to_owned(),
                expected: row.first_diff.as_ref().map(|texts| texts[1 - side].clone()).unwrap_or_default(),
                of_baseline: side == BASELINE,
                ..Default::default()
            });
            let (all, verb) = (text::count(replies as usize, "answer"), if ours == 1 { "is" } else { "are" });
            let reason = format!("{ours} of {all} {verb} {words}, where the {}'s are not", ROLES[1 - side]);
            return Some((reason, worst.collect()));
        }
    }
    None
}

/// Whether the model reasoned: in a field of its own, inside the text, or out of sight.
fn has_reasoning(reply: &Reply) -> bool {
    let text = reply.text();
    Parts::at_any_tag(&text).answer.len() < text.len()
        || reply.usage.reasoning_tokens > Some(0)
        || !reply.reasoning().trim().is_empty()
}

/// The bytes of a text up to the second turn of the loop that it ends in. A loop is easy to predict, so further turns
/// would only hide a fault.
pub(crate) fn before_second_turn(text: &str) -> usize {
    const FEWEST_TURNS: usize = 3;
    const FEWEST_BYTES: usize = 32;
    const LONGEST_TURN: usize = 1024;
    let bytes = text.as_bytes();
    let first_turn_ends = |period: usize| {
        let repeated = bytes.iter().rev().zip(bytes.iter().rev().skip(period)).take_while(|(a, b)| a == b).count();
        (repeated + period >= FEWEST_BYTES.max(FEWEST_TURNS * period)).then(|| bytes.len() - repeated)
    };
    // The turn's first word is kept: to begin again is the choice that may be wrong.
    let end = (1..=LONGEST_TURN.min(bytes.len() / FEWEST_TURNS)).filter_map(first_turn_ends).min();
    end.map_or(text.len(), |end| text.ceil_char_boundary(end + LONGEST_SHORT_CYCLE))
}
