//! Speculative decoding: who guesses the next tokens, and how many of the guesses are worth checking.
//!
//! Nothing here can change a reply. The scheduler verifies every draft in one loop, whatever its source.

mod cost;
mod lookup;
mod model;
mod plan;
mod setup;

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::llama::{Batch, Head, Token};
pub use lookup::Lookup;
use model::DraftModel;
use plan::Planner;
pub use setup::{MAX_DRAFT, footprint, open, rollback, target_context};

/// Drafted tokens, each with the chance that it is right if those before it are.
#[derive(Default)]
pub struct Proposal {
    pub tokens: Vec<Token>,
    chances: Vec<f32>,
    from_network: bool,
}

/// The share of recent guesses that were right.
#[derive(Clone, Copy, Default)]
struct HitRate {
    hits: f32,
    tries: f32,
}

impl HitRate {
    fn record(&mut self, hit: bool) {
        const MEMORY: f32 = 0.99;
        self.hits = self.hits * MEMORY + f32::from(hit);
        self.tries = self.tries * MEMORY + 1.0;
    }

    fn estimate(self, prior: f32) -> f32 {
        const PRIOR_WEIGHT: f32 = 4.0;
        (self.hits + prior * PRIOR_WEIGHT) / (self.tries + PRIOR_WEIGHT)
    }
}

/// A stream that is about to take a step.
pub struct Wanted<'a> {
    pub sequence: usize,
    /// Prompt and reply, ending in the token that the step will feed.
    pub text: &'a [Token],
    pub position: usize,
    pub lookup: Option<&'a Lookup>,
    /// How many drafted tokens the reply could use.
    pub limit: usize,
    /// How many more tokens the context has room for.
    pub room: usize,
}

enum Network {
    Head(Head),
    Model(DraftModel),
}

/// How the network has done for one reply.
#[derive(Clone, Default)]
struct Record {
    /// For the first drafted token, and for those after it.
    rates: [HitRate; 2],
    /// Steps since it was last asked, and how many times in a row it was asked only to see whether it pays again.
    rested: usize,
    probes: u32,
}

impl Record {
    fn chances(&self, length: usize) -> Vec<f32> {
        let first = self.rates[0].estimate(0.7);
        (0..length).map(|index| if index == 0 { first } else { self.rates[1].estimate(first) }).collect()
    }

    fn paid(&mut self) {
        (self.rested, self.probes) = (0, 1);
    }

    /// Counts a step in which it does not pay, and returns whether to ask it all the same. An unused network yields no
    /// evidence, so it is probed in steps that are `free` of other drafts: first at once, then ever more rarely.
    fn take_probe(&mut self, free: bool) -> bool {
        let probe = free && (self.probes == 0 || self.rested >= 8 << self.probes.min(5));
        (self.rested, self.probes) = if probe { (0, self.probes + 1) } else { (self.rested + 1, self.probes) };
        probe
    }
}

pub struct Drafter {
    planner: Planner,
    uses_lookup: bool,
    /// The longest draft that the model can take back, or that the user allows.
    longest: usize,
    network: Option<Network>,
    network_length: usize,
    /// The network's recent time for one drafted token.
    network_seconds: f32,
    records: Vec<Record>,
    complaint: Once,
}

impl Drafter {
    /// What is really active: `none`, `lookup`, `mtp+lookup`...
    pub fn name(&self) -> String {
        let network = self.network.as_ref().map(|network| match network {
            Network::Head(head) => head.kind().name(),
            Network::Model(_) => "model",
        });
        let names: Vec<_> = network.into_iter().chain(self.uses_lookup.then_some("lookup")).collect();
        if names.is_empty() { "none".into() } else { names.join("+") }
    }

    /// The cost curve as it was timed at start-up: the tokens in a pass, and its seconds.
    pub fn timed_passes(&self) -> Vec<(usize, f32)> {
        self.planner.costs.timed.clone()
    }

    pub fn head(&mut self) -> Option<&mut Head> {
        match &mut self.network {
            Some(Network::Head(head)) => Some(head),
            _ => None,
        }
    }

    /// Starts a request whose prompt is cached up to `position`.
    pub fn begin(&mut self, sequence: usize, prompt: &[Token], position: usize) -> Option<Lookup> {
        self.records[sequence] = Record::default();
        if let Some(head) = self.head() {
            head.resume(sequence, position);
        }
        self.uses_lookup.then(|| Lookup::new(prompt))
    }

    /// Empties the network's memory of a sequence.
    pub fn forget(&mut self, sequence: usize) {
        match &mut self.network {
            Some(Network::Head(head)) => head.settle(sequence, 0, 0),
            Some(Network::Model(model)) => model.forget(sequence),
            None => {}
        }
    }

    /// Keeps the network level with a prefill pass, after which the sequence holds `text`.
    pub fn prefilled(&mut self, sequence: usize, batch: &Batch, text: &[Token]) -> Result<()> {
        match &mut self.network {
            Some(Network::Head(head)) => head.observe(batch),
            Some(Network::Model(model)) => model.catch_up(sequence, text),
            None => Ok(()),
        }
    }

    /// One draft for each stream, empty where drafting would not pay.
    pub fn propose(&mut self, streams: &[Wanted]) -> Result<Vec<Proposal>> {
        self.planner.sequences = streams.iter().map(|stream| stream.sequence).collect();
        // A head learns which rows of a shared pass were rejected only when the draft was its own.
        let may_look_up = streams.len() == 1 || self.head().is_none();
        let looked_up = |stream: &Wanted| match stream.lookup {
            Some(lookup) if may_look_up => lookup.propose(stream.limit.min(self.longest)),
            _ => Proposal::default(),
        };
        let mut proposals: Vec<_> = streams.iter().map(looked_up).collect();
        let mut probing = false;
        if let Some((lengths, probe)) = self.network_lengths(streams, &proposals) {
            probing = probe;
            for ((stream, length), proposal) in streams.iter().zip(lengths).zip(&mut proposals) {
                *proposal = self.ask_network(stream, length)?;
            }
        }
        let mut lengths = self.planner.plan(&chances(&proposals), 0.0).lengths;
        if probing {
            self.planner.add_probes(&mut lengths);
        }
        for (proposal, length) in proposals.iter_mut().zip(lengths) {
            proposal.tokens.truncate(length);
        }
        Ok(proposals)
    }

    /// How many tokens to ask the network for, if it beats `alternatives` after its own cost or is due for a probe.
    fn network_lengths(&mut self, streams: &[Wanted], alternatives: &[Proposal]) -> Option<(Vec<usize>, bool)> {
        // A head makes its whole draft, however little of it is wanted.
        let whole = matches!(self.network.as_ref()?, Network::Head(_)) || self.planner.fixed;
        let shortest = if whole { self.network_length } else { 1 };
        let plans = (shortest..=self.network_length).map(|length| {
            let chances: Vec<_> =
                streams.iter().map(|s| self.records[s.sequence].chances(length.min(s.limit))).collect();
            let overhead = self.network_seconds * (length * streams.len()) as f32;
            self.planner.plan(&chances.iter().map(Vec::as_slice).collect::<Vec<_>>(), overhead)
        });
        let best = plans.max_by(|a, b| a.tokens_per_second.total_cmp(&b.tokens_per_second))?;
        let alternative = self.planner.plan(&chances(alternatives), 0.0);
        let faster = best.tokens_per_second > alternative.tokens_per_second;
        let record = &mut self.records[streams[0].sequence];
        if best.drafts() && if self.planner.fixed { !alternative.drafts() } else { faster } {
            record.paid();
            return Some((best.lengths, false));
        }
        record.take_probe(!alternative.drafts()).then(|| (vec![1; streams.len()], true))
    }

    fn ask_network(&mut self, stream: &Wanted, length: usize) -> Result<Proposal> {
        let (&last, earlier) = stream.text.split_last().expect("a prompt is never empty");
        let length = length.min(stream.limit);
        let started;
        let mut tokens = match &mut self.network {
            Some(Network::Head(head)) if length > 0 && stream.room > head.length() => {
                started = Instant::now();
                head.draft(stream.sequence, stream.position, last).unwrap_or_else(|error| {
                    self.complaint.call_once(|| note!("note: the drafting head made no draft: {error:#}"));
                    Vec::new()
                })
            }
            Some(Network::Model(model)) if length > 0 => {
                model.catch_up(stream.sequence, earlier)?;
                started = Instant::now();
                model.draft(stream.sequence, last, length)?
            }
            _ => return Ok(Proposal::default()),
        };
        let seconds = started.elapsed().as_secs_f32() / tokens.len().max(1) as f32;
        // A slow call is usually an interruption, or the first of its shape; a fast one is never an accident.
        let slower = self.network_seconds > 0.0 && seconds > self.network_seconds;
        self.network_seconds = if slower { 0.8 * self.network_seconds + 0.2 * seconds } else { seconds };
        tokens.truncate(stream.limit);
        Ok(Proposal { chances: self.records[stream.sequence].chances(tokens.len()), tokens, from_network: true })
    }

    /// Learns from the time that a pass over these proposals took.
    pub fn timed(&mut self, proposals: &[Proposal], took: Duration) {
        let lengths: Vec<_> = proposals.iter().map(|proposal| proposal.tokens.len()).collect();
        if let [tokens] = self.planner.slices(&lengths)[..] {
            self.planner.costs.record(tokens, took);
        }
    }

    /// Ends a stream's step, in which `accepted` tokens of its proposal held and the model reached `position`.
    pub fn settle(&mut self, sequence: usize, proposal: &Proposal, accepted: usize, position: usize) {
        if proposal.from_network {
            for index in 0..proposal.tokens.len().min(accepted + 1) {
                self.records[sequence].rates[index.min(1)].record(index < accepted);
            }
        }
        if let Some(head) = self.head() {
            head.settle(sequence, if proposal.from_network { accepted } else { 0 }, position);
        }
    }
}

fn chances(proposals: &[Proposal]) -> Vec<&[f32]> {
    proposals.iter().map(|proposal| &proposal.chances[..]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_that_does_not_pay_is_probed_ever_more_rarely() {
        let mut record = Record::default();
        assert!(!record.take_probe(false));
        let probed: Vec<_> = (0..120).filter(|_| record.take_probe(true)).collect();
        assert_eq!(probed, [0, 17, 50, 115]);
        record.paid();
        assert_eq!((0..120).find(|_| record.take_probe(true)), Some(16));
    }
}
