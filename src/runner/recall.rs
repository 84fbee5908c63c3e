//! Whether a server is faster on a task that it has had before, as one with a pool of drafts or a cache of replies is.
//!
//! Rounds repeat their prompts, and users do not. A slow first round may also be noise or a cold start, and a pool that
//! an earlier run filled shows no step at all. So the rounds only raise the question, and fresh prompts, each sent
//! twice, decide it.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::request::Sender;
use super::seed;
use crate::analysis::{is_drafted_from_memory, stats};
use crate::model::{Marker, Prompt, Record, Reply};
use crate::workload::Case;

/// Repeats that are this much faster than first sight, and sooner by this much, are a step.
const STEP: f64 = 1.15;
const STEP_S: f64 = 0.04;
/// A step this large is tried a second time.
const LARGE_STEP: f64 = 1.5;
const REPEATS_KEPT: usize = 16;
/// llama-server's pool needs a few dozen tokens before it matches.
const TRIAL_TOKENS: u32 = 128;

/// What one server process has been sent.
#[derive(Default)]
pub struct History {
    tasks: HashSet<[String; 2]>,
    has_repeats: bool,
    /// By case and by prompt within it: first sight, and then its repeats.
    paces: HashMap<(String, usize), Vec<Pace>>,
    has_drafted: bool,
}

/// How often an arm has been tried, over all its processes.
#[derive(Default)]
pub struct Trials {
    by_drafts: bool,
    by_time: u32,
}

#[derive(Clone, Copy)]
struct Pace {
    seconds_a_token: f64,
    tokens: f64,
}

impl Pace {
    fn of(reply: &Reply) -> Option<Self> {
        let estimate =
            || reply.reads.iter().map(|read| read.text.len() + read.reasoning.len()).sum::<usize>() as u64 / 4;
        let tokens = reply.usage.completion_tokens.unwrap_or_else(estimate).max(1) as f64;
        let seconds = reply.finish_ns.unwrap_or(reply.end_ns) as f64 / 1e9;
        reply.is_complete().then_some(Self { seconds_a_token: seconds / tokens, tokens })
    }
}

fn tasks(case: &Case) -> impl Iterator<Item = [String; 2]> {
    case.parts().iter().map(|part| [part.info.workload.clone(), part.info.task.clone()])
}

impl History {
    pub fn has_had(&self, case: &Case) -> bool {
        tasks(case).any(|task| self.tasks.contains(&task))
    }

    /// Notes a batch that is about to be sent. Returns whether it repeats a task, of an earlier batch or of its own.
    pub fn begin(&mut self, case: &Case) -> bool {
        let known = self.tasks.len();
        self.tasks.extend(tasks(case));
        let is_repeat = self.tasks.len() - known < case.info.requests as usize;
        self.has_repeats |= is_repeat;
        is_repeat
    }

    pub fn add(&mut self, case: &Case, record: &Record) {
        let counts = [Some(record.reply.server.draft), record.batch.as_ref().map(|batch| batch.draft)];
        self.has_drafted |= counts.into_iter().flatten().any(|counts| counts.accepted > Some(0));
        let paces = self.paces.entry((case.key(), record.index as usize % case.parts().len())).or_default();
        if paces.len() <= REPEATS_KEPT {
            paces.extend(Pace::of(&record.reply));
        }
    }

    /// How many times as fast as first sight the repeats have been, if that is a step.
    fn step(&self) -> Option<f64> {
        let (mut ratios, mut saved_s) = (Vec::new(), Vec::new());
        for (first, repeats) in self.paces.values().filter_map(|paces| paces.split_first()) {
            if let Some(repeat) = stats::median(&repeats.iter().map(|it| it.seconds_a_token).collect::<Vec<_>>()) {
                ratios.push(first.seconds_a_token / repeat);
                saved_s.push((first.seconds_a_token - repeat) * first.tokens);
            }
        }
        let ratio = stats::geomean(&ratios)?;
        (ratio >= STEP && stats::mean(&saved_s)? >= STEP_S).then_some(ratio)
    }
}

/// An arm, as far as the trials need to know it.
pub struct Subject<'a> {
    pub sender: &'a Sender,
    pub history: &'a History,
    pub is_attached: bool,
    /// The plan or the server says that it drafts.
    pub says_it_drafts: bool,
    pub marker: Marker,
}

impl Trials {
    /// Sends nothing unless the arm drafts or its repeats show a step, and then a few untimed requests.
    pub async fn show_memory(&mut self, subject: Subject<'_>) -> bool {
        let Subject { sender, history, .. } = subject;
        let may_have_a_pool =
            (subject.is_attached || history.has_repeats) && !sender.client.preset().quirks.drafts_within_a_request;
        if may_have_a_pool && history.has_drafted && !std::mem::replace(&mut self.by_drafts, true) {
            return accepts_more_on_repeats(sender).await;
        }
        let drafts_uncounted = may_have_a_pool && subject.says_it_drafts && !sender.client.identity().reports_drafts;
        let is_due = match self.by_time {
            0 => history.step().is_some() || drafts_uncounted && !history.has_drafted,
            1 => history.step() >= Some(LARGE_STEP),
            _ => false,
        };
        self.by_time += u32::from(is_due);
        is_due && is_faster_on_repeats(sender, subject.marker).await
    }
}

/// Counts of drafts hold no noise of the machine's, so the best of three prompts decides.
async fn accepts_more_on_repeats(sender: &Sender) -> bool {
    // Sampled replies differ, and so would their drafts.
    let mut sender = sender.clone();
    sender.extra.retain(|field, value| field != "temperature" || value.is_null());
    let accepted_share = async |prompt: &Prompt| {
        let before = sender.client.draft_counters().await;
        let reply = sender.ask(prompt, TRIAL_TOKENS).await.ok()?;
        let counted =
            sender.client.draft_counters().await.zip(before).and_then(|(now, then)| now.since(&then).accepted);
        Some(reply.server.draft.accepted.or(counted).unwrap_or(0) as f64 / Pace::of(&reply)?.tokens)
    };
    let (mut hits, mut misses) = (0, 0);
    while hits < 2 && misses < 2 {
        let prompt = fresh_prompt(hits + misses);
        match (accepted_share(&prompt).await, accepted_share(&prompt).await) {
            (Some(first), Some(repeat)) if is_drafted_from_memory(first, repeat) => hits += 1,
            _ => misses += 1,
        }
    }
    hits == 2
}

/// Times are noisy, so every one of five prompts must show the step. An honest server seldom gets past the first.
async fn is_faster_on_repeats(sender: &Sender, marker: Marker) -> bool {
    let pace = async |prompt: &Prompt| {
        let mut prompt = prompt.clone();
        prompt.mark(marker, &seed::unique_marker());
        Pace::of(&sender.ask(&prompt, TRIAL_TOKENS).await.ok()?)
    };
    for trial in 0..5 {
        let prompt = fresh_prompt(trial);
        match (pace(&prompt).await, pace(&prompt).await) {
            (Some(first), Some(repeat)) if first.seconds_a_token >= STEP * repeat.seconds_a_token => {}
            _ => return false,
        }
    }
    true
}

/// A prompt that no server has had, whose reply is long and new too: it must keep using names that are made up here.
fn fresh_prompt(trial: usize) -> Prompt {
    const SUBJECTS: [&str; 5] = [
        "runs a ferry. Tell the story of a difficult crossing to the island of",
        "mends clocks. Describe a whole working day in the town of",
        "keeps bees. Write a long letter about this year's harvest to a cousin called",
        "draws maps. Give a full account of a walk up the mountain called",
        "bakes bread. Tell at length how a quarrel was settled with the miller",
    ];
    let name = || {
        let letter = |letters: &[u8]| char::from(letters[rand::random_range(0..letters.len())]);
        let syllables = [b"BDFGKLMNPRSTV", b"bdfgklmnprstv", b"bdfgklmnprstv", b"bdfgklmnprstv"];
        syllables.iter().flat_map(|consonants| [letter(*consonants), letter(b"aeiou")]).collect::<String>()
    };
    let content = format!("{} {} {}.", name(), SUBJECTS[trial % SUBJECTS.len()], name());
    // The marker goes into the greeting, so that a cache which goes by the last message alone is met too.
    let turns = [("user", "Hello."), ("assistant", "Hello. What shall I write?"), ("user", &content)];
    Prompt { messages: turns.map(|(role, text)| json!({"role": role, "content": text})).into(), ..Prompt::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each case, the seconds of its replies of 100 tokens.
    fn step(cases: &[&[f64]]) -> Option<f64> {
        let paces =
            |seconds: &&[f64]| seconds.iter().map(|s| Pace { seconds_a_token: s / 100.0, tokens: 100.0 }).collect();
        let keys = (0..).map(|at| (String::new(), at));
        History { paces: keys.zip(cases.iter().map(paces)).collect(), ..History::default() }.step()
    }

    #[test]
    fn a_step_is_a_large_gain_of_repeats_over_the_cases_together() {
        assert!(step(&[&[3.0, 1.0, 1.0], &[3.0, 1.0, 1.0]]).is_some_and(|ratio| (ratio - 3.0).abs() < 1e-9));
        let one_slow_request: [&[f64]; 4] = [&[1.5, 1.0], &[1.0, 1.0], &[1.0, 1.0], &[1.0, 1.0]];
        assert_eq!([step(&one_slow_request), step(&[&[0.03, 0.01]]), step(&[&[1.0, 3.0]]), step(&[&[1.0]])], [None; 4]);
    }
}
