//! The prefix cache. Each stream keeps the state of its last request, and a shelf and a folder keep more.

mod disk;
mod file;
mod shelf;

use std::sync::Arc;

use anyhow::{Context as _, Result};

use crate::llama::{Context, Extent, Token};
use crate::prompt::Images;
pub use disk::Disk;
pub use shelf::Shelf;

/// A checkpoint of a large hybrid model is over 100 MB.
const MAX_CHECKPOINTS: usize = 4;

/// The tokens that a sequence's memory holds.
#[derive(Clone, Default)]
pub struct Prefix {
    pub tokens: Vec<Token>,
    /// In order. Only models that cannot cut their memory back have any.
    pub checkpoints: Vec<Checkpoint>,
    /// The place of the checkpoint after the user's last message. Many templates drop the reasoning from there on when
    /// the user speaks again, however many tool calls came between.
    pub anchor: Option<usize>,
}

/// The state that cannot be cut back, as it was after `length` tokens.
#[derive(Clone)]
pub struct Checkpoint {
    pub length: usize,
    pub state: Arc<Vec<u8>>,
}

/// A sequence's memory, outside the model.
pub struct Snapshot {
    pub prefix: Prefix,
    pub state: Vec<u8>,
    /// The drafting head's memory; empty without one.
    pub head_state: Vec<u8>,
}

impl Prefix {
    /// How many leading tokens of `prompt` this memory can stand for. The last is always computed, for its logits.
    pub fn reusable(&self, prompt: &[Token], needs_checkpoints: bool) -> usize {
        let shared = common_prefix(&self.tokens, &prompt[..prompt.len().saturating_sub(1)]);
        if !needs_checkpoints || shared == self.tokens.len() {
            return shared;
        }
        self.checkpoints.iter().map(|checkpoint| checkpoint.length).rfind(|&length| length <= shared).unwrap_or(0)
    }

    /// Takes the sequence's memory back to `length` tokens, a length that `reusable` gave.
    pub fn cut_back(&mut self, context: &mut Context, sequence: usize, length: usize, images: &Images) -> Result<()> {
        if length == self.tokens.len() {
            return Ok(());
        }
        self.tokens.truncate(length);
        self.checkpoints.retain(|checkpoint| checkpoint.length <= length);
        if length > 0 && context.model().needs_checkpoints() {
            let checkpoint = self.checkpoints.last().filter(|checkpoint| checkpoint.length == length);
            context.restore(sequence, Extent::Checkpoint, &checkpoint.context("no checkpoint")?.state)?;
        }
        context.truncate(sequence, images.position(length))
    }

    /// Adds a checkpoint at the current end. The first, which follows the system prompt, and the anchor are never dropped.
    pub fn checkpoint(&mut self, state: Vec<u8>) {
        if self.checkpoints.len() == MAX_CHECKPOINTS {
            self.checkpoints.remove(if Some(self.checkpoints[1].length) == self.anchor { 2 } else { 1 });
        }
        self.checkpoints.push(Checkpoint { length: self.tokens.len(), state: Arc::new(state) });
    }
}

/// Where later prompts are likely to part from this one: after its first turn, after its last two, and `parted`, where
/// it parted from what was cached.
pub fn checkpoint_places(prompt: &[Token], parted: usize, ends_turn: impl Fn(Token) -> bool) -> Vec<usize> {
    let ends: Vec<_> = (1..prompt.len()).filter(|&length| ends_turn(prompt[length - 1])).collect();
    let mut places: Vec<_> = ends.first().into_iter().chain(ends.iter().rev().take(2)).copied().collect();
    if ends.last().is_none_or(|last| last + 32 < prompt.len()) {
        places.push(prompt.len().saturating_sub(4));
    }
    // Each place splits the prefill into one more pass, so a near neighbour makes it not worth having.
    if parted >= 32 && places.iter().all(|place| place.abs_diff(parted) >= 32) {
        places.push(parted);
    }
    places.retain(|&place| place >= 16 && place < prompt.len());
    places.sort_unstable();
    places.dedup();
    places
}

pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recurrent_state_is_reused_only_at_its_end_or_at_a_checkpoint() {
        let mut prefix = Prefix { tokens: vec![1, 2], ..Prefix::default() };
        prefix.checkpoint(vec![]);
        prefix.tokens.extend([3, 4, 5]);
        for (prompt, plain, recurrent) in
            [(&[1, 2, 3, 4, 5, 6][..], 5, 5), (&[1, 2, 3, 4, 5], 4, 2), (&[1, 2, 3, 9, 9], 3, 2), (&[1, 9, 9], 1, 0)]
        {
            assert_eq!((prefix.reusable(prompt, false), prefix.reusable(prompt, true)), (plain, recurrent));
        }
    }

    #[test]
    fn checkpoints_follow_the_first_turn_and_the_last_two() {
        let prompt: Vec<_> = (1..=505).collect();
        assert_eq!(checkpoint_places(&prompt, 250, |token| token % 100 == 0), [100, 250, 400, 500]);
        assert_eq!(checkpoint_places(&prompt, 0, |_| false), [501]);
    }
}
