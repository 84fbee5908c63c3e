//! Drafts with a smaller model that shares the vocabulary.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::cache::common_prefix;
use crate::llama::{Batch, Context, ContextOptions, Extent, Model, Token};
use crate::sampling::most_likely;

pub struct DraftModel {
    context: Context,
    /// What each sequence's memory holds.
    known: Vec<Vec<Token>>,
    /// Tokens below this mean the same to both models.
    shared_tokens: usize,
}

impl DraftModel {
    /// The memory of a draft model for `target`.
    pub fn context(model: &Arc<Model>, target: &Context) -> Result<Context> {
        ensure!(model.is_autoregressive(), "it is not a model that writes text");
        model.check_vocabulary(target.model())?;
        Context::new(model, ContextOptions { rollback: 0, outputs: 1, ..target.options() })
    }

    pub fn new(context: Context, target: &Context) -> Self {
        let shared_tokens = context.model().vocabulary_size().min(target.model().vocabulary_size());
        Self { known: vec![Vec::new(); context.options().sequences], context, shared_tokens }
    }

    pub fn forget(&mut self, sequence: usize) {
        self.context.clear(sequence);
        self.known[sequence].clear();
    }

    /// Reads as much of `text` as it has not yet seen. Images are left out, which only makes its guesses worse.
    pub fn catch_up(&mut self, sequence: usize, text: &[Token]) -> Result<()> {
        let text: Vec<_> = text.iter().copied().filter(|&token| (token as usize) < self.shared_tokens).collect();
        let mut known = std::mem::take(&mut self.known[sequence]);
        let kept = common_prefix(&known, &text);
        let forgets = kept < known.len() && self.context.model().needs_checkpoints();
        known.truncate(kept);
        if forgets || self.context.truncate(sequence, kept).is_err() {
            self.context.clear(sequence);
            known.clear();
        }
        for chunk in text[known.len()..].chunks(self.context.options().batch) {
            self.context.decode(&Batch::of(sequence, known.len(), chunk, 0))?;
            known.extend(chunk);
        }
        self.known[sequence] = known;
        Ok(())
    }

    /// The model's greedy continuation of what it has caught up with, followed by `last`.
    pub fn draft(&mut self, sequence: usize, last: Token, length: usize) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        let mut checkpoint = None;
        let start = self.known[sequence].len();
        if last as usize >= self.shared_tokens {
            return Ok(tokens);
        }
        for offset in 0..length {
            self.context.decode(&Batch::of(sequence, start + offset, &[*tokens.last().unwrap_or(&last)], 1))?;
            if offset == 0 {
                self.known[sequence].push(last);
                let must_return = length > 1 && self.context.model().is_recurrent();
                checkpoint = must_return.then(|| self.context.save(sequence, Extent::Checkpoint));
            }
            let Some(token) = most_likely(&self.context.logits(0)[..self.shared_tokens]) else { break };
            tokens.push(token);
        }
        if let Some(state) = checkpoint {
            self.context.restore(sequence, Extent::Checkpoint, &state)?;
        }
        self.context.truncate(sequence, self.known[sequence].len())?;
        Ok(tokens)
    }
}
