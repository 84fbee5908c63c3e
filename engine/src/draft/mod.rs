//! Speculative decoding: who guesses the next tokens, and how many of the guesses are worth checking.
//!
//! Nothing here can change a reply. The scheduler verifies every draft in one loop, whatever its source.

mod choice;
mod compose;
mod confidence;
mod cost;
mod framing;
mod head;
mod kept;
mod lookup;
mod model;
mod plan;
mod setup;
#[cfg(test)]
mod simulate;

use std::time::Duration;

use anyhow::Result;

use crate::llama::{Head, Token};
pub use choice::Drafting;
use compose::Composer;
pub use compose::{Proposal, Wanted};
pub use framing::Framing;
use head::DraftHead;
pub use lookup::Lookup;
use model::DraftModel;
pub use setup::{MAX_DRAFT, footprint, open, rollback, target_context};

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
        const PRIOR_WEIGHT: f32 = 8.0;
        (self.hits + prior * PRIOR_WEIGHT) / (self.tries + PRIOR_WEIGHT)
    }
}

enum Loaded {
    Head(DraftHead),
    Model(DraftModel),
}

pub struct Drafter {
    composer: Composer,
    uses_lookup: bool,
    network: Option<Loaded>,
}

impl Drafter {
    /// What is really active: `none`, `lookup`, `mtp+lookup`...
    pub fn name(&self) -> String {
        let network = self.network.as_ref().map(|network| match network {
            Loaded::Head(head) => head.head.kind().name(),
            Loaded::Model(_) => "model",
        });
        let names: Vec<_> = network.into_iter().chain(self.uses_lookup.then_some("lookup")).collect();
        if names.is_empty() { "none".into() } else { names.join("+") }
    }

    pub fn has_network(&self) -> bool {
        self.network.is_some()
    }

    /// The cost curve as it was timed at start-up: the tokens in a pass, and its seconds.
    pub fn timed_passes(&self) -> Vec<(usize, f32)> {
        self.composer.planner.costs.timed.clone()
    }

    pub fn head(&mut self) -> Option<&mut Head> {
        match &mut self.network {
            Some(Loaded::Head(head)) => Some(&mut head.head),
            _ => None,
        }
    }

    /// Starts a request whose prompt is cached up to `position`. `calls` are those of [`Framing::calls`].
    pub fn begin(&mut self, sequence: usize, calls: &[Token], prompt: &[Token], position: usize) -> Option<Lookup> {
        self.composer.begin(sequence);
        if let Some(head) = self.head() {
            head.resume(sequence, position);
        }
        self.uses_lookup.then(|| Lookup::new(calls, prompt))
    }

    /// Empties the network's memory of a sequence.
    pub fn forget(&mut self, sequence: usize) {
        match &mut self.network {
            Some(Loaded::Head(head)) => head.forget(sequence),
            Some(Loaded::Model(model)) => model.forget(sequence),
            None => {}
        }
    }

    /// One draft for each stream, empty where drafting would not pay.
    pub fn propose(&mut self, streams: &[Wanted]) -> Result<Vec<Proposal>> {
        match &mut self.network {
            // A head learns which rows of a shared pass were rejected only when the draft was its own.
            Some(Loaded::Head(head)) if streams.len() > 1 => {
                let streams: Vec<_> = streams.iter().map(|stream| Wanted { lookup: None, ..*stream }).collect();
                self.composer.propose(&streams, Some(head), false)
            }
            Some(Loaded::Head(head)) => self.composer.propose(streams, Some(head), true),
            Some(Loaded::Model(model)) => self.composer.propose(streams, Some(model), true),
            None => self.composer.propose(streams, None, true),
        }
    }

    /// Learns from the time that a pass over these proposals took.
    pub fn timed(&mut self, proposals: &[Proposal], took: Duration) {
        let lengths: Vec<_> = proposals.iter().map(|proposal| proposal.tokens.len()).collect();
        let planner = &mut self.composer.planner;
        if let [tokens] = planner.slices(&lengths)[..] {
            planner.costs.record(tokens, took);
        }
    }

    /// Ends a stream's step, in which the model generated these tokens and reached `position`.
    pub fn settle(&mut self, sequence: usize, proposal: &Proposal, generated: &[Token], position: usize) {
        self.composer.settle(sequence, proposal, generated);
        match &mut self.network {
            Some(Loaded::Head(head)) => head.settle(sequence, generated.len() - 1, position),
            Some(Loaded::Model(model)) => model.settle(sequence),
            None => {}
        }
    }
}
