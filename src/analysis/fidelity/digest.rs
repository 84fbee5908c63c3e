//! The little that is kept of every timed reply, and which replies stand side by side.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::calls::Checker;
use crate::model::{CallCounts, Record, Slot};

/// Each kind of output can go wrong by itself, so each gets a sample of its own. The later outranks the earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum OutputKind {
    Text,
    Reasoning,
    ToolCall,
    Sampled,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Digest {
    pub round: u32,
    pub index: u32,
    /// The record's place in the run.
    pub line: usize,
    prompt: u64,
    pub prompt_bytes: u64,
    output: u64,
    pub bytes: u64,
    pub tokens: u64,
    pub kind: OutputKind,
    pub calls: CallCounts,
}

/// The two arms' replies to one request. Requests of a case that got the same two replies are one pair.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReplyPair<'a> {
    pub case: &'a str,
    /// Of the first such request.
    pub sides: [&'a Digest; 2],
    pub requests: u32,
}

impl ReplyPair<'_> {
    pub fn differs(&self) -> bool {
        self.sides[0].output != self.sides[1].output
    }

    pub fn kind(&self) -> OutputKind {
        self.sides[0].kind.max(self.sides[1].kind)
    }

    pub fn slot(&self) -> Slot {
        Slot(self.case.to_owned(), self.sides[0].round, self.sides[0].index)
    }
}

#[derive(Default)]
pub(crate) struct Digests {
    /// By workload, case and arm, in the order of round and index.
    cells: HashMap<[String; 3], Vec<Digest>>,
    lines: usize,
    checker: Checker,
}

impl Digests {
    /// Takes every record of a run, in order. A later record of a request replaces the earlier.
    pub fn add(&mut self, record: &Record) {
        let Record { round, index, request, reply, .. } = record;
        self.lines += 1;
        if !reply.is_complete() {
            return;
        }
        let (output, calls) = (record.comparable_output(), self.checker.count(record));
        let kind = if !request.asked().is_greedy {
            OutputKind::Sampled
        } else if calls.attempted > 0 || !reply.tool_calls().is_empty() {
            OutputKind::ToolCall
        } else if !record.said().reasoning.is_empty() {
            OutputKind::Reasoning
        } else {
            OutputKind::Text
        };
        let digest = Digest {
            round: *round,
            index: *index,
            line: self.lines - 1,
            prompt: fingerprint(&request.prompt_sha256),
            prompt_bytes: request.text_bytes.saturating_add(request.tool_bytes),
            // Some servers trim a reply, which is no choice of the model's.
            output: fingerprint(output.trim()),
            bytes: output.len() as u64,
            tokens: reply.usage.completion_tokens.unwrap_or(reply.reads.len() as u64).min(u32::MAX.into()),
            kind,
            calls,
        };
        let key = [&record.workload, &record.case, &record.arm].map(String::clone);
        let cell = self.cells.entry(key).or_insert_with(|| Vec::with_capacity(1));
        match cell.binary_search_by_key(&(*round, *index), |known| (known.round, known.index)) {
            Ok(at) => cell[at] = digest,
            Err(at) => cell.insert(at, digest),
        }
    }

    /// The replies of two arms to the same prompts.
    pub fn pairs<'a>(
        &'a self,
        workload: &str,
        cases: impl IntoIterator<Item = &'a str>,
        arms: [&str; 2],
    ) -> Vec<ReplyPair<'a>> {
        let mut pairs: Vec<ReplyPair> = Vec::new();
        for case in cases {
            let cells = arms.map(|arm| self.cells.get(&[workload, case, arm].map(str::to_owned)));
            let [Some(baseline), Some(candidate)] = cells else { continue };
            let mut places = HashMap::new();
            for ours in baseline {
                let found = candidate.binary_search_by_key(&(ours.round, ours.index), |it| (it.round, it.index));
                let Some(theirs) = found.ok().map(|at| &candidate[at]).filter(|it| it.prompt == ours.prompt) else {
                    continue;
                };
                let at = *places.entry([ours.output, theirs.output]).or_insert_with(|| {
                    pairs.push(ReplyPair { case, sides: [ours, theirs], requests: 0 });
                    pairs.len() - 1
                });
                pairs[at].requests += 1;
            }
        }
        pairs
    }
}

fn fingerprint(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
