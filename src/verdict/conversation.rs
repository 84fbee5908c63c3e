//! Where a conversation's wait went, in sentences.

use itertools::Itertools;

use super::{Conclusion, Results, number};
use crate::analysis::stats;
use crate::lists::{distinct, first_few, group_by, join};
use crate::model::{CacheMiss, Cell, Figures, Metric};
use crate::text::count;

/// A charge is told when it is over this share of the wait.
const LEAST_CHARGE: f64 = 0.02;
const MOST_TURNS: usize = 6;
const NO_MISS: &str = "had no cache miss.";

/// A figure summed over turns. Null if none has it.
pub fn total(turns: &[&Cell], figure: fn(&Figures) -> Option<f64>) -> Option<f64> {
    turns.iter().filter_map(|cell| figure(&cell.figures)).sum1()
}

/// The same from each turn's mean over the rounds, in which a miss that moves between turns is not lost.
pub fn mean_total(turns: &[&Cell], figure: fn(&Figures) -> Option<f64>) -> Option<f64> {
    let mean = |cell: &&Cell| stats::mean(&cell.rounds.iter().filter_map(|it| figure(&it.figures)).collect_vec());
    turns.iter().filter_map(mean).sum1()
}

pub fn missed(cell: &Cell) -> bool {
    cell.figures.reread_tokens > Some(0)
}

impl<'a> Results<'a> {
    /// An arm's turns that have a reply, without the side requests.
    pub fn turns(&self, workload: &str, arm: &str) -> Vec<&'a Cell> {
        let cells = self.summary.cells.iter().filter(|cell| cell.turn.is_some() && cell.is_measured());
        cells.filter(|cell| cell.workload == workload && cell.arm == arm).collect()
    }

    /// For each arm that replayed a conversation, what became of its cache.
    pub fn cache_sentences(&self, workload: &str) -> Vec<String> {
        let arms = || self.summary.arms.iter().map(|arm| arm.name.as_str());
        let sentences = arms().filter_map(|arm| self.cache_sentence(workload, arm)).collect_vec();
        let none_missed = sentences.iter().cloned().eq(arms().map(|arm| format!("{} {NO_MISS}", self.name(arm))));
        if none_missed && sentences.len() > 1 { vec!["No arm had a cache miss.".to_owned()] } else { sentences }
    }

    /// `ours read 41,000 tokens again on turns 3 and 7, which cost 96 of its 140 seconds.`, and why.
    pub fn cache_sentence(&self, workload: &str, arm: &str) -> Option<String> {
        let (turns, name) = (self.turns(workload, arm), self.name(arm));
        let later = turns.iter().copied().filter(|cell| cell.turn > Some(1)).collect_vec();
        let is_alone = turns.iter().map(|cell| &cell.conversation).all_equal();
        let (misses, others): (Vec<&Cell>, Vec<&Cell>) = later.iter().partition(|cell| missed(cell));
        let unknown = others.iter().copied().filter(|cell| cell.figures.reread_tokens.is_none()).collect_vec();
        let (belied, unknown): (Vec<&Cell>, Vec<&Cell>) = unknown.into_iter().partition(|it| is_belied(&it.figures));
        let by_clock = later.iter().all(|cell| cell.figures.cached_tokens.is_none());
        let by_clock = if by_clock { "Going by the clock, " } else { "" };

        let mut sentences = Vec::new();
        if !misses.is_empty() {
            let tokens = total(&misses, |it| Some(it.reread_tokens? as f64))?;
            let [lost, all] = seconds_of(total(&misses, |it| it.lost_s)?, &turns)?;
            sentences.push(format!(
                "{by_clock}{name} read {} tokens again on {}, which cost {lost} of its {all} seconds.",
                roughly(tokens),
                which(&misses, is_alone)
            ));
            let causes = group_by(misses.iter().copied(), |cell| cell.figures.cache_miss);
            for (cause, cells) in &causes {
                let opening =
                    if causes.len() > 1 { format!("On {} the", which(cells, is_alone)) } else { "The".into() };
                sentences.push(format!("{opening} {}.", blame(*cause, cells)));
            }
        }
        let with = |test: fn(&Figures) -> bool| {
            others.iter().copied().filter(|cell| cell.rounds.iter().any(|it| test(&it.figures))).collect_vec()
        };
        let strays = with(|it| it.reread_tokens > Some(0));
        if let Some(tokens) = mean_total(&strays, |it| Some(it.reread_tokens? as f64)) {
            let [lost, all] = seconds_of(mean_total(&strays, |it| it.lost_s)?, &turns)?;
            sentences.push(format!(
                "{by_clock}{name} missed its cache in some rounds on {}. On average it read {} tokens again there, \
                 which cost {lost} of its {all} seconds.",
                which(&strays, is_alone),
                roughly(tokens)
            ));
        }
        // One slow turn is noise. As many as over half the rounds are not, on whichever turns they fall.
        let slow = others.iter().flat_map(|cell| &cell.rounds).filter(|it| is_belied(&it.figures)).count();
        if !belied.is_empty() || others.iter().map(|cell| cell.rounds.len()).max().is_some_and(|most| 2 * slow > most) {
            let turns = which(&with(is_belied), is_alone);
            sentences.push(format!("{name} reports cache hits on {turns}, but they took as long as misses."));
        }
        if sentences.is_empty() && unknown.is_empty() && !later.is_empty() {
            sentences.push(format!("{by_clock}{name} {NO_MISS}"));
        }
        if !unknown.is_empty() {
            let turns = which(&unknown, is_alone);
            sentences.push(format!("Neither a count nor the clock shows whether the cache of {name} held on {turns}."));
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// For a conclusion on the total wait: each arm whose figure is not the time that it took, as a clause.
    pub(super) fn charges(&self, conclusion: &Conclusion) -> Vec<String> {
        let comparison = conclusion.comparison;
        let clause = |arm: &String| {
            let turns = self.turns(&comparison.workload, arm);
            let (charged_s, waited_s) = (total(&turns, |it| it.charged_s)?, total(&turns, |it| it.e2e_s)?);
            let (name, time) = (self.name(arm), number::seconds(charged_s.abs()));
            (charged_s.abs() > LEAST_CHARGE * waited_s).then(|| match charged_s > 0.0 {
                true => format!("{name} is charged {time} for writing less"),
                false => format!("{time} of loops are taken off {name}"),
            })
        };
        let arms = [&comparison.candidate, &comparison.baseline].into_iter();
        arms.filter(|_| conclusion.metric == Metric::Conversation).filter_map(clause).collect()
    }
}

/// Whether the server counted a hit, and the clock showed a miss.
fn is_belied(figures: &Figures) -> bool {
    figures.reread_tokens.is_none() && figures.cached_tokens > Some(0) && figures.reusable_tokens > Some(0)
}

/// A part of the turns' wait, and the whole.
fn seconds_of(part_s: f64, turns: &[&Cell]) -> Option<[String; 2]> {
    let all_s = mean_total(turns, |it| it.e2e_s)?;
    let decimals = usize::from(all_s < 30.0) + usize::from(all_s < 3.0);
    Some([part_s.min(all_s), all_s].map(|it| number::fixed(it, decimals)))
}

fn blame(cause: Option<CacheMiss>, cells: &[&Cell]) -> String {
    match cause {
        Some(CacheMiss::Client) => {
            let places = distinct(cells.iter().filter_map(|cell| Some(cell.parted.as_ref()?.place.as_str())));
            format!("client changed {}", first_few(&places, 2))
        }
        Some(CacheMiss::Template) => "chat template rewrote earlier text".to_owned(),
        Some(CacheMiss::Engine) => "engine did not reuse an unchanged prefix".to_owned(),
        None => "engine or its chat template may be the cause".to_owned(),
    }
}

/// `turns 3 and 7`, `turns 2 to 9`, or `12 turns`.
pub fn which(cells: &[&Cell], is_one_conversation: bool) -> String {
    let numbers = cells.iter().filter_map(|cell| cell.turn).collect_vec();
    let conversations = distinct(cells.iter().filter_map(|cell| cell.conversation.as_deref()));
    let turns = match &numbers[..] {
        _ if conversations.len() > 1 => {
            return format!("{} in {}", count(numbers.len(), "turn"), count(conversations.len(), "conversation"));
        }
        [only] => format!("turn {only}"),
        [first, _, .., last] if (last - first + 1) as usize == numbers.len() => format!("turns {first} to {last}"),
        [before @ .., last] if numbers.len() <= MOST_TURNS => format!("turns {} and {last}", before.iter().join(", ")),
        _ => count(numbers.len(), "turn"),
    };
    if is_one_conversation { turns } else { join([turns, conversations.concat()], " of conversation ") }
}

/// To two significant digits, because places in a prompt are estimated from bytes.
fn roughly(tokens: f64) -> String {
    let step = 10f64.powi((tokens.max(10.0).log10() as i32) - 1);
    number::fixed((tokens / step).round() * step, 0)
}
