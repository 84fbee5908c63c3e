//! Feeds the model a reply that may change its mind about tokens already read.

use anyhow::Result;

use crate::cache::Prefix;
use crate::llama::{Batch, Context, Extent, Token};
use crate::prompt::Prompt;

/// The most rows of logits that are held at once. A detour wastes the rest of its pass, so more would gain little.
const MAX_ROWS: usize = 32;

/// A sequence that holds at least the prompt without its last token.
pub struct Reader<'a> {
    pub context: &'a mut Context,
    pub sequence: usize,
    pub prefix: &'a mut Prefix,
    pub prompt: &'a Prompt,
}

impl Reader<'_> {
    pub fn max_rows(&self) -> usize {
        let options = self.context.options();
        MAX_ROWS.min(options.outputs).min(options.batch)
    }

    /// Runs a pass whose row 0 predicts what follows `settled`, and whose other rows follow each token of `guessed`.
    /// Later calls can cheaply go back as far as the end of `settled`.
    pub fn read_ahead(&mut self, settled: &[Token], guessed: &[Token]) -> Result<()> {
        let last = self.stop_before_last(settled)?;
        let length = self.prefix.tokens.len();
        let is_saved = self.prefix.checkpoints.last().map_or(0, |checkpoint| checkpoint.length) == length;
        if self.context.model().needs_checkpoints() && !is_saved {
            self.prefix.checkpoint(self.context.save(self.sequence, Extent::Checkpoint));
        }
        self.feed(&[&[last], guessed].concat(), 1 + guessed.len())
    }

    /// The logits of the token that follows `reply`.
    pub fn logits_after(&mut self, reply: &[Token]) -> Result<&mut [f32]> {
        let last = self.stop_before_last(reply)?;
        self.feed(&[last], 1)?;
        Ok(self.context.logits(0))
    }

    /// Makes the memory hold the prompt and `reply` but for their last token, which it returns.
    fn stop_before_last(&mut self, reply: &[Token]) -> Result<Token> {
        let text = [&self.prompt.tokens, reply].concat();
        let kept = self.prefix.reusable(&text, self.context.model().needs_checkpoints());
        self.prefix.cut_back(self.context, self.sequence, kept, &self.prompt.images)?;
        for chunk in text[kept..text.len() - 1].chunks(self.context.options().batch) {
            self.feed(chunk, 0)?;
        }
        Ok(text[text.len() - 1])
    }

    fn feed(&mut self, tokens: &[Token], outputs: usize) -> Result<()> {
        let position = self.prompt.images.position(self.prefix.tokens.len());
        self.context.decode(&Batch::of(self.sequence, position, tokens, outputs))?;
        self.prefix.tokens.extend(tokens);
        Ok(())
    }
}
