//! From bytes to the tokens that spell them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use crate::llama::{Model, Token};

pub struct Vocabulary {
    pub model: Arc<Model>,
    pub end_tokens: Vec<Token>,
    /// Control tokens are left out, so text that spells one stays text. Several tokens may have the same bytes.
    by_bytes: HashMap<Vec<u8>, Vec<Token>>,
    longest: usize,
}

impl Vocabulary {
    pub fn new(model: &Arc<Model>, end_tokens: &[Token]) -> Self {
        let mut by_bytes: HashMap<_, Vec<_>> = HashMap::new();
        for token in (0..model.vocabulary_size() as Token).filter(|token| !end_tokens.contains(token)) {
            by_bytes.entry(model.piece(token, false)).or_default().push(token);
        }
        by_bytes.remove(&[][..]);
        let longest = by_bytes.keys().map(Vec::len).max().unwrap_or(0);
        Self { model: model.clone(), end_tokens: end_tokens.to_vec(), by_bytes, longest }
    }

    pub fn check<'a>(&self, ids: impl IntoIterator<Item = &'a Token>) -> Result<()> {
        let size = self.model.vocabulary_size() as Token;
        ensure!(ids.into_iter().all(|id| (0..size).contains(id)), "token ids must be from 0 to {}", size - 1);
        Ok(())
    }

    /// Every token that `bytes` begins with, and its length, from the shortest to the longest.
    pub fn beginnings(&self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = (Token, usize)> {
        (1..=bytes.len().min(self.longest)).flat_map(move |length| {
            self.by_bytes.get(&bytes[..length]).into_iter().flatten().map(move |&token| (token, length))
        })
    }

    /// Tokens that spell exactly `text`, with their lengths: one if one does, and otherwise the tokeniser's.
    pub fn spell(&self, text: &str) -> Result<Vec<(Token, usize)>> {
        if let Some(&token) = self.by_bytes.get(text.as_bytes()).and_then(|tokens| tokens.last()) {
            return Ok(vec![(token, text.len())]);
        }
        // SentencePiece puts a space before a text. After a line break, that space falls outside the text.
        let tokenized = self.tokenize_after("", text).or_else(|| self.tokenize_after("\n", text));
        tokenized.map_or_else(|| self.longest_first(text.as_bytes()), Ok)
    }

    /// The last tokens of `lead` and `text` together, if they spell exactly `text`.
    fn tokenize_after(&self, lead: &str, text: &str) -> Option<Vec<(Token, usize)>> {
        let mut tokens = self.model.tokenize(&[lead, text].concat(), false);
        let (mut rest, mut spelt) = (text.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let token = tokens.pop().filter(|token| !self.end_tokens.contains(token))?;
            let piece = Some(self.model.piece(token, false)).filter(|piece| !piece.is_empty())?;
            rest = rest.strip_suffix(&piece[..])?;
            spelt.push((token, piece.len()));
        }
        spelt.reverse();
        Some(spelt)
    }

    /// For text that the tokeniser would change, as by normalising it.
    fn longest_first(&self, mut bytes: &[u8]) -> Result<Vec<(Token, usize)>> {
        let mut spelt = Vec::new();
        while let Some(byte) = bytes.first() {
            let longest = self.beginnings(bytes).next_back();
            let (token, length) =
                longest.with_context(|| format!("the model has no token for the byte {byte:#04x}"))?;
            spelt.push((token, length));
            bytes = &bytes[length..];
        }
        Ok(spelt)
    }
}
