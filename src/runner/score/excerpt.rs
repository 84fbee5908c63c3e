//! The part of a reply that is scored, and what is kept of its margins.

use serde::{Deserialize, Serialize};

use super::pairs::Exchange;
use crate::analysis::fidelity::before_second_turn;
use crate::model::{Miss, Outcome, ScoredReply};

/// A server may give the lowest number there is for a token that it has ruled out, and JSON cannot hold infinity.
const LARGEST_MARGIN: f64 = 10_000.0;
/// How far past the place where two replies part they are scored: about 128 tokens.
const BYTES_AFTER_PARTING: usize = 512;

/// The start of a reply, as the built-in engine's score route takes it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Excerpt {
    /// As they arrived, because their edges are edges of tokens.
    pub chunks: Vec<String>,
    /// The model ended the reply here.
    pub stopped: bool,
}

/// A token of an excerpt beside the reference's first choice. The end token is the empty text.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Token {
    pub at: usize,
    pub text: String,
    pub margin: f64,
    pub best: String,
}

/// One reply of a pair.
pub struct Side {
    pub excerpt: Excerpt,
    /// The bytes that both replies begin with.
    pub shared_bytes: usize,
    /// The excerpt may end inside a token.
    is_cut: bool,
    prompt_tokens: Option<u64>,
}

impl Side {
    pub fn both(exchanges: &[Exchange; 2]) -> [Self; 2] {
        let mut chunks = exchanges.each_ref().map(|exchange| {
            let texts = exchange.reply.reads.iter().map(|read| read.text.clone());
            texts.filter(|text| !text.is_empty()).collect::<Vec<_>>()
        });
        restore_indent(&mut chunks);
        let texts = chunks.each_ref().map(|chunks| chunks.concat());
        let shared = texts[0].chars().zip(texts[1].chars()).take_while(|(ours, theirs)| ours == theirs);
        let shared_bytes = shared.map(|(c, _)| c.len_utf8()).sum();
        [0, 1].map(|arm| {
            let (Exchange { body, reply }, text) = (&exchanges[arm], &texts[arm]);
            let after = &text[shared_bytes..text.floor_char_boundary(shared_bytes + BYTES_AFTER_PARTING)];
            let end = shared_bytes + before_second_turn(after);
            let is_cut = end < text.len();
            // A stop sequence also gives this reason, with no end token.
            let ended = matches!(&reply.outcome, Outcome::Complete { finish_reason } if finish_reason == "stop");
            let stopped = ended && !is_cut && body["stop"].is_null();
            let excerpt = Excerpt { chunks: first_bytes(&chunks[arm], end), stopped };
            Self { excerpt, shared_bytes, is_cut, prompt_tokens: reply.usage.prompt_tokens }
        })
    }

    pub fn scored(&self, mut tokens: &[Token]) -> ScoredReply {
        let text = self.excerpt.chunks.concat();
        if let [whole @ .., last] = tokens
            && self.is_cut
            && last.at + last.text.len() >= text.len()
        {
            tokens = whole;
        }
        let is_shared = |token: &&Token| !token.text.is_empty() && token.at + token.text.len() <= self.shared_bytes;
        let mut misses = Vec::new();
        for (token, Token { at, text: wrote, margin, best }) in (0..).zip(tokens.iter().cloned()) {
            // A server may have trimmed the space that came before the end.
            let was_trimmed = wrote.is_empty() && !text.is_empty() && best.trim().is_empty();
            if margin > 0.0 && !was_trimmed {
                misses.push(Miss {
                    token,
                    at,
                    wrote,
                    expected: best,
                    margin: (margin.min(LARGEST_MARGIN) * 1000.0).round() / 1000.0,
                });
            }
        }
        let shared_tokens = tokens.iter().take_while(is_shared).count() as u32;
        ScoredReply { prompt_tokens: self.prompt_tokens, text, tokens: tokens.len() as u32, shared_tokens, misses }
    }
}

/// Some servers drop the space that opens a reply. Where only one arm's begins with one, the other gets it back.
fn restore_indent(chunks: &mut [Vec<String>; 2]) {
    let texts = chunks.each_ref().map(|chunks| chunks.concat());
    for (arm, other) in [(0, 1), (1, 0)] {
        let word = texts[other].trim_start();
        let indent = &texts[other][..texts[other].len() - word.len()];
        if !word.is_empty() && texts[arm].chars().next() == word.chars().next() {
            chunks[arm][0].insert_str(0, indent);
        }
    }
}

fn first_bytes(chunks: &[String], mut bytes: usize) -> Vec<String> {
    let mut kept = Vec::new();
    for chunk in chunks {
        if bytes == 0 {
            break;
        }
        let length = chunk.len().min(bytes);
        kept.push(chunk[..length].to_owned());
        bytes -= length;
    }
    kept
}
