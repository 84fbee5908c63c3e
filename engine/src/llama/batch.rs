//! The tokens of one forward pass.

use super::{Token, sys};

#[derive(Default)]
pub struct Batch {
    tokens: Vec<Token>,
    positions: Vec<i32>,
    sequences: Vec<i32>,
    wants_logits: Vec<i8>,
}

impl Batch {
    /// Appends a run of one sequence, with logits for its last `outputs` tokens.
    pub fn push(&mut self, sequence: usize, position: usize, tokens: &[Token], outputs: usize) {
        for (offset, &token) in tokens.iter().enumerate() {
            self.tokens.push(token);
            self.positions.push((position + offset) as i32);
            self.sequences.push(sequence as i32);
            self.wants_logits.push((offset + outputs >= tokens.len()).into());
        }
    }

    pub fn of(sequence: usize, position: usize, tokens: &[Token], outputs: usize) -> Self {
        let mut batch = Self::default();
        batch.push(sequence, position, tokens, outputs);
        batch
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn truncate(&mut self, rows: usize) {
        self.tokens.truncate(rows);
        self.positions.truncate(rows);
        self.sequences.truncate(rows);
        self.wants_logits.truncate(rows);
    }

    pub(super) fn sequences(&self) -> impl Iterator<Item = usize> {
        self.sequences.chunk_by(|a, b| a == b).map(|run| run[0] as usize)
    }

    /// Lends the batch in llama.cpp's layout. The pointers are mutable by declaration only.
    pub(super) fn with_raw<T>(&self, call: impl FnOnce(sys::llama_batch) -> T) -> T {
        let mut counts = vec![1; self.len()];
        let mut sequences: Vec<_> = self.sequences.iter().map(|id| std::ptr::from_ref(id).cast_mut()).collect();
        call(sys::llama_batch {
            n_tokens: self.len() as i32,
            token: self.tokens.as_ptr().cast_mut(),
            embd: std::ptr::null_mut(),
            pos: self.positions.as_ptr().cast_mut(),
            n_seq_id: counts.as_mut_ptr(),
            seq_id: sequences.as_mut_ptr(),
            logits: self.wants_logits.as_ptr().cast_mut(),
        })
    }
}
