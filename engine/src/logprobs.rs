//! The log probabilities of a reply's tokens, from the logits as the model gave them.

use serde_json::{Map, Value, json};

use crate::llama::{Model, Token};

/// JSON has no minus infinity, and this is what OpenAI writes for it.
pub const IMPOSSIBLE: f32 = -9999.0;

pub struct TokenLogprobs {
    written: Candidate,
    /// The likeliest first.
    top: Vec<Candidate>,
}

struct Candidate {
    bytes: Vec<u8>,
    logprob: f32,
}

impl TokenLogprobs {
    pub fn new(logits: &[f32], written: Token, top: usize, model: &Model) -> Self {
        let total = log_sum_exp(logits);
        let candidate = |token: Token| Candidate {
            bytes: model.spelling(token),
            logprob: (logits[token as usize] - total).max(IMPOSSIBLE),
        };
        Self { written: candidate(written), top: likeliest(logits, top).into_iter().map(candidate).collect() }
    }
}

impl Candidate {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    fn json(&self) -> Value {
        json!({"token": self.text(), "logprob": self.logprob, "bytes": self.bytes})
    }
}

/// The `logprobs` of a chat completion's choice.
pub fn chat_shape(tokens: &[TokenLogprobs]) -> Value {
    let entry = |token: &TokenLogprobs| {
        let mut entry = token.written.json();
        entry["top_logprobs"] = token.top.iter().map(Candidate::json).collect();
        entry
    };
    json!({"content": tokens.iter().map(entry).collect::<Value>()})
}

/// The `logprobs` of a text completion's choice. `offset` counts the reply's characters, and moves past these tokens.
pub fn text_shape(tokens: &[TokenLogprobs], offset: &mut usize) -> Value {
    let (mut texts, mut logprobs, mut tops, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for TokenLogprobs { written, top } in tokens {
        let mut by_text = Map::new();
        for candidate in top {
            by_text.entry(candidate.text()).or_insert(candidate.logprob.into());
        }
        texts.push(written.text());
        logprobs.push(written.logprob);
        tops.push(by_text);
        offsets.push(*offset);
        // A character counts with the token that holds its first byte.
        *offset += written.bytes.iter().filter(|byte| !(0x80..0xc0).contains(*byte)).count();
    }
    json!({"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets})
}

pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f64 = logits.iter().filter(|logit| !logit.is_nan()).map(|logit| f64::from((logit - largest).exp())).sum();
    largest + sum.ln() as f32
}

/// The tokens with the `count` largest logits. Of equals the lower id comes first, as in greedy sampling.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<Token> {
    let mut top: Vec<Token> = Vec::with_capacity(count + 1);
    let mut floor = f32::NEG_INFINITY;
    for (token, &logit) in (0..).zip(logits) {
        if logit > floor {
            top.insert(top.partition_point(|&kept| logits[kept as usize] >= logit), token);
            if top.len() > count {
                floor = top.pop().map_or(floor, |dropped| logits[dropped as usize]);
            }
        }
    }
    top
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_come_in_order_and_impossible_tokens_never() {
        let logits = [1.0, f32::NAN, 3.0, f32::NEG_INFINITY, 2.0, 3.0];
        assert_eq!(likeliest(&logits, 3), [2, 5, 4]);
        assert_eq!(likeliest(&logits, 20), [2, 5, 4, 0]);
        assert!(likeliest(&logits, 0).is_empty());
    }

    #[test]
    fn large_logits_do_not_overflow() {
        assert!((log_sum_exp(&[1000.0, 1000.0, f32::NEG_INFINITY]) - 1000.0 - 2f32.ln()).abs() < 1e-3);
    }
}
