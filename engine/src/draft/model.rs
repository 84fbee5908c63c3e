//! Drafts with a smaller model that shares the vocabulary.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::compose::{Network, Price, Wanted};
use super::cost::{Costs, SIZES};
use crate::cache::common_prefix;
use crate::llama::{Batch, Context, ContextOptions, Extent, Guess, Model, Token};

/// What one sequence's memory holds.
#[derive(Clone, Default)]
struct Known {
    tokens: Vec<Token>,
    /// For a recurrent model, its state after the last text that was no draft, and the length of that text.
    checkpoint: Option<(usize, Vec<u8>)>,
    /// Guesses since the stream's last step.
    guesses: usize,
}

pub struct DraftModel {
    context: Context,
    costs: Costs,
    known: Vec<Known>,
    /// Tokens below this mean the same to both models.
    shared_tokens: usize,
    /// The most guesses for one draft.
    length: usize,
}

impl DraftModel {
    /// The memory of a draft model for `target`.
    pub fn context(model: &Arc<Model>, target: &Context) -> Result<Context> {
        ensure!(model.is_autoregressive(), "it is not a model that writes text");
        model.check_vocabulary(target.model())?;
        Context::beside(target, model, ContextOptions { rollback: 0, outputs: 1, ..target.options() })
    }

    pub fn new(mut context: Context, sha256: &str, target: &Context, length: usize) -> Result<Self> {
        let shared_tokens = context.model().vocabulary_size().min(target.model().vocabulary_size());
        let costs = super::kept::costs(&mut context, sha256, 8, |_| 1)?;
        Ok(Self { known: vec![Known::default(); context.options().sequences], context, costs, shared_tokens, length })
    }

    pub fn forget(&mut self, sequence: usize) {
        self.context.clear(sequence);
        self.known[sequence] = Known::default();
    }

    pub fn settle(&mut self, sequence: usize) {
        if std::mem::take(&mut self.known[sequence].guesses) == 0 {
            self.costs.rest();
        }
    }

    /// Images are left out, which only makes its guesses worse.
    fn readable(&self, text: &[Token], draft: &[Token]) -> Vec<Token> {
        text.iter().chain(draft).copied().filter(|&token| (token as usize) < self.shared_tokens).collect()
    }

    /// Makes the sequence hold `text`, and returns the row that has the logits of its last token.
    fn read(&mut self, sequence: usize, text: &[Token]) -> Result<usize> {
        self.rewind(sequence, common_prefix(&self.known[sequence].tokens, &text[..text.len().saturating_sub(1)]));
        let known = &mut self.known[sequence].tokens;
        let mut row = 0;
        for chunk in text[known.len()..].chunks(self.context.options().batch) {
            let is_last = known.len() + chunk.len() == text.len();
            let started = Instant::now();
            self.context.decode(&Batch::of(sequence, known.len(), chunk, is_last.into()))?;
            // A long reading says little of the passes that guess.
            if chunk.len() <= SIZES[SIZES.len() - 1] {
                self.costs.record(chunk.len(), started.elapsed());
            }
            known.extend(chunk);
            row = chunk.len() - 1;
        }
        Ok(row)
    }

    /// Keeps at most `length` tokens: fewer if the model cannot go back to just that place.
    fn rewind(&mut self, sequence: usize, length: usize) {
        let known = &mut self.known[sequence];
        if length >= known.tokens.len() {
            return;
        }
        let model = self.context.model();
        // A sliding window keeps a batch more than it needs, which covers any draft.
        let reach = if model.needs_checkpoints() { self.context.options().batch } else { usize::MAX };
        let kept = match &known.checkpoint {
            Some((at, state)) if *at <= length => {
                self.context.restore(sequence, Extent::Checkpoint, state).ok().map(|()| *at)
            }
            _ => (!model.is_recurrent() && known.tokens.len() - length <= reach).then_some(length),
        };
        match kept {
            Some(kept) if self.context.truncate(sequence, kept).is_ok() => known.tokens.truncate(kept),
            _ => self.forget(sequence),
        }
    }
}

impl Network for DraftModel {
    fn price(&self, stream: &Wanted, draft: &[Token]) -> Price {
        let known = &self.known[stream.sequence];
        let text = self.readable(stream.text, draft);
        let unread = text.len() - common_prefix(&known.tokens, &text);
        reading_price(&self.costs, unread, draft.len(), self.length - known.guesses)
    }

    fn guess(&mut self, stream: &Wanted, draft: &[Token], rival: Option<Token>) -> Result<Option<Guess>> {
        let (sequence, text) = (stream.sequence, self.readable(stream.text, draft));
        if text.is_empty() {
            return Ok(None);
        }
        let mut row = None;
        if self.context.model().is_recurrent() && self.known[sequence].guesses == 0 {
            let settled = self.readable(stream.text, &[]);
            let last_row = self.read(sequence, &settled)?;
            row = (settled.len() == text.len()).then_some(last_row);
            self.known[sequence].checkpoint = Some((settled.len(), self.context.save(sequence, Extent::Checkpoint)));
        }
        let row = row.map_or_else(|| self.read(sequence, &text), Ok)?;
        self.known[sequence].guesses += 1;
        Ok(Guess::from_logits(&self.context.logits(row)[..self.shared_tokens], rival))
    }
}

/// The price of a draft model that must first read `unread` tokens, of which the last `drafted` at most are a draft.
pub fn reading_price(costs: &Costs, unread: usize, drafted: usize, guesses: usize) -> Price {
    let first = costs.seconds(unread.clamp(1, drafted + 2));
    Price { backlog: (costs.seconds(unread) - first).max(0.0), first, each_further: costs.seconds(1), guesses }
}
