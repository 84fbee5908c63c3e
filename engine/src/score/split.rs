//! A reply's text, and a guess at the tokens that it was written in.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};

use super::Vocabulary;
use crate::llama::Token;
pub struct Split {
    pub text: String,
    /// Where each chunk starts, and where the last one ends.
    boundaries: Vec<usize>,
    pub pieces: Vec<Piece>,
    /// For each piece, the tokens whose probabilities are wanted in its place. Empty unless it was given as ids.
    pub listed: Vec<Vec<Token>>,
}

#[derive(Clone)]
pub struct Piece {
    pub token: Token,
    /// Its place in the text. Only the end token's is empty.
    pub bytes: Range<usize>,
}

impl Split {
    pub fn guess(chunks: &[String], stopped: bool, vocabulary: &Vocabulary) -> Result<Self> {
        let (mut at, mut boundaries, mut pieces) = (0, vec![0], Vec::new());
        for (index, chunk) in chunks.iter().enumerate() {
            for (token, length) in vocabulary.spell(chunk).with_context(|| format!("`chunks[{index}]`"))? {
                pieces.push(Piece { token, bytes: at..at + length });
                at += length;
            }
            boundaries.push(at);
        }
        if stopped {
            let &token = vocabulary.end_tokens.first().context("it is `stopped`, but the model has no end token")?;
            pieces.push(Piece { token, bytes: at..at });
        }
        Ok(Self { text: chunks.concat(), boundaries, pieces, listed: Vec::new() })
    }

    /// A turn as a chat template writes it, with its control tokens, up to its first end token.
    pub fn of_turn(turn: &str, vocabulary: &Vocabulary) -> Result<Self> {
        let (mut bytes, mut pieces) = (Vec::new(), Vec::new());
        for token in vocabulary.model.tokenize(turn, true) {
            let start = bytes.len();
            bytes.extend(vocabulary.model.spelling(token));
            pieces.push(Piece { token, bytes: start..bytes.len() });
            if vocabulary.end_tokens.contains(&token) {
                break;
            }
        }
        let text = String::from_utf8(bytes).context("its tokens do not spell it")?;
        Ok(Self { boundaries: vec![0, text.len()], text, pieces, listed: Vec::new() })
    }

    pub fn of_ids(ids: &[Token], listed: &[Vec<Token>], vocabulary: &Vocabulary) -> Result<Self> {
        ensure!(listed.len() == ids.len(), "`listed` must hold a list for each of `ids`");
        vocabulary.check(ids.iter().chain(listed.iter().flatten()))?;
        let (mut bytes, mut pieces) = (Vec::new(), Vec::new());
        for &token in ids {
            let start = bytes.len();
            bytes.extend(vocabulary.model.spelling(token));
            pieces.push(Piece { token, bytes: start..bytes.len() });
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(Self { boundaries: vec![0, text.len()], text, pieces, listed: listed.to_vec() })
    }

    /// The text from `at` that one token could cover: the rest of its chunk. A server holds half a character back, so
    /// that token may also have had the first bytes of the next chunk's first character.
    pub fn upcoming(&self, at: usize) -> &[u8] {
        let Some(&end) = self.boundaries.get(self.boundaries.partition_point(|&boundary| boundary <= at)) else {
            return &[];
        };
        let held_back = self.text[end..].chars().next().map_or(0, |next| next.len_utf8() - 1);
        &self.text.as_bytes()[at..end + held_back]
    }

    pub fn is_whole_chunk(&self, piece: &Piece) -> bool {
        [piece.bytes.start, piece.bytes.end].iter().all(|edge| self.boundaries.binary_search(edge).is_ok())
    }

    /// How many pieces lie before `at`, if one of them ends there.
    pub fn pieces_before(&self, at: usize) -> Option<usize> {
        let last = self.pieces.partition_point(|piece| piece.bytes.end < at);
        self.pieces.get(last).is_some_and(|piece| piece.bytes.end == at).then_some(last + 1)
    }

    pub fn tokens(&self, range: Range<usize>) -> Vec<Token> {
        self.pieces[range].iter().map(|piece| piece.token).collect()
    }
}
