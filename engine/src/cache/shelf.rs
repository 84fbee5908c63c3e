//! Conversations that other requests have displaced from their streams, kept in memory until they go on.

use super::{Prefix, Snapshot};
use crate::llama::{Context, Token};

/// Requests that never go on would otherwise fill the whole budget, where the context is far longer than they are.
const MOST_CONVERSATIONS: usize = 4;

pub struct Shelf {
    /// The one that was put here longest ago is first.
    snapshots: Vec<Snapshot>,
    limit_bytes: u64,
    needs_checkpoints: bool,
}

impl Shelf {
    /// By default it has room for one conversation that fills its context, within an eighth of the device's memory.
    pub fn new(context: &Context, limit_bytes: Option<u64>) -> Self {
        let (model, stream) = (context.model(), context.cache_bytes() / context.options().sequences as u64);
        // A snapshot has a few bytes of its own for each token.
        let usual = (stream + stream / 8).min(model.device_memory().map_or(u64::MAX, |memory| memory / 8));
        Self {
            snapshots: Vec::new(),
            limit_bytes: limit_bytes.unwrap_or(usual),
            needs_checkpoints: model.needs_checkpoints(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.limit_bytes > 0
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &Prefix> {
        self.snapshots.iter().map(|snapshot| &snapshot.prefix)
    }

    /// How many tokens of `prompt` the best snapshot stands for, and its place.
    fn best(&self, prompt: &[Token]) -> Option<(usize, usize)> {
        self.prefixes().map(|prefix| prefix.reusable(prompt, self.needs_checkpoints)).zip(0..).max()
    }

    pub fn reusable(&self, prompt: &[Token]) -> usize {
        self.best(prompt).map_or(0, |(tokens, _)| tokens)
    }

    pub fn take(&mut self, prompt: &[Token]) -> Option<Snapshot> {
        self.best(prompt).map(|(_, place)| self.snapshots.remove(place))
    }

    /// What makes room is the cheapest to read again, weighed by its age, so side requests do not push out the long
    /// conversation that they belong to.
    pub fn put(&mut self, snapshot: Snapshot) {
        self.snapshots.push(snapshot);
        let bytes = |snapshot: &Snapshot| (snapshot.state.len() + snapshot.head_state.len()) as u64;
        while self.snapshots.len() > MOST_CONVERSATIONS
            || self.snapshots.iter().map(bytes).sum::<u64>() > self.limit_bytes
        {
            let count = self.snapshots.len();
            let worth = |&place: &usize| self.snapshots[place].prefix.tokens.len() / (count - place);
            self.snapshots.remove((0..count).min_by_key(worth).expect("an empty shelf is within its limits"));
        }
    }
}
