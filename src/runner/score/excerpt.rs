//! A reply as a reference takes it, and what is kept of its margins.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::message::{self, Message};
use crate::analysis::fidelity::before_second_turn;
use crate::model::{LeftOut, Likelihood, Miss, Outcome, Record, ScoredReply};

/// A server may give the lowest number there is for a token that it has ruled out, and JSON cannot hold infinity.
const LARGEST_MARGIN: f64 = 10_000.0;

/// A reply of the score route's request.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Excerpt {
    Text {
        /// As they arrived, because their edges are edges of tokens.
        chunks: Vec<String>,
        /// The model ended the reply here.
        stopped: bool,
    },
    Message {
        message: Value,
    },
}

/// A reply of the score route's answer.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Reading {
    pub text: String,
    pub tokens: Vec<Token>,
}

/// A token beside the reference's first choice. The end token is the empty text.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Token {
    pub at: usize,
    pub text: String,
    pub margin: f64,
    pub best: String,
    /// The first choice would have been the end, had the request not ignored it.
    #[serde(default)]
    pub could_end: bool,
    #[serde(default)]
    pub deviation: f64,
    #[serde(default)]
    pub variance: f64,
}

/// One reply of a pair.
pub struct Side {
    /// Empty for a reply with reasoning or calls.
    pub chunks: Vec<String>,
    message: Option<Message>,
    pub stopped: bool,
    /// The bytes of a closing loop that are not scored.
    pub looped_bytes: usize,
    prompt_tokens: Option<u64>,
}

impl Side {
    pub fn both(records: &[Record; 2], is_sampled: bool) -> Result<[Self; 2], LeftOut> {
        let mut sides = [Self::of(&records[0])?, Self::of(&records[1])?];
        restore_indent(&mut sides);
        let texts = sides.each_ref().map(|side| side.chunks.concat());
        let shared = shared_bytes(&texts[0], &texts[1]);
        // To cut sampled text by what follows would bias it.
        for (side, text) in sides.iter_mut().zip(&texts).filter(|_| !is_sampled) {
            let end = shared + before_second_turn(&text[shared..]);
            side.looped_bytes = text.len() - end;
            side.stopped &= side.looped_bytes == 0;
            side.chunks = first_bytes(&side.chunks, end);
        }
        Ok(sides)
    }

    fn of(record: &Record) -> Result<Self, LeftOut> {
        let (Record { request, reply, .. }, written) = (record, record.said());
        if written.reasoning.is_empty() && reply.usage.reasoning_tokens > Some(0) {
            return Err(LeftOut::Reasoning);
        }
        let reason = if let Outcome::Complete { finish_reason } = &reply.outcome { finish_reason.as_str() } else { "" };
        // A stop sequence also gives this reason, with no end token.
        let stopped = ["stop", "tool_calls"].contains(&reason) && request.as_chat()["stop"].is_null();
        let calls = reply.tool_calls();
        let mut side = Self {
            chunks: Vec::new(),
            message: None,
            stopped,
            looped_bytes: 0,
            prompt_tokens: reply.usage.prompt_tokens,
        };
        if request.asked().raw.is_some() || written.reasoning.is_empty() && calls.is_empty() {
            side.chunks = reply.reads.iter().map(|read| read.text.clone()).filter(|text| !text.is_empty()).collect();
        } else {
            side.message = Some(Message::new(written, calls, stopped)?);
        }
        Ok(side)
    }

    pub fn is_plain(&self) -> bool {
        self.message.is_none()
    }

    pub fn excerpt(&self) -> Excerpt {
        match &self.message {
            Some(message) => Excerpt::Message { message: message.to_json() },
            None => Excerpt::Text { chunks: self.chunks.clone(), stopped: self.stopped },
        }
    }

    /// The tokens that the model chose, without the framing of its reasoning and its calls.
    pub fn chosen(&self, reading: &Reading) -> Result<Vec<Token>, LeftOut> {
        let mut tokens = match &self.message {
            Some(message) => message::chosen(&message.spans(&reading.text).ok_or(LeftOut::Unrendered)?, reading),
            None => reading.tokens.clone(),
        };
        // The cut may lie inside a token.
        tokens.pop_if(|last| self.looped_bytes > 0 && last.at + last.text.len() >= reading.text.len());
        // A server may have trimmed the space that came before the end.
        if let Some(last) = tokens.last_mut().filter(|last| last.text.is_empty() && last.best.trim().is_empty())
            && !reading.text.is_empty()
            && last.margin > 0.0
        {
            *last = Token { at: last.at, ..Token::default() };
        }
        Ok(tokens)
    }

    pub fn scored(&self, text: &str, tokens: &[Token], shared_bytes: usize, is_sampled: bool) -> ScoredReply {
        let is_shared = |token: &&Token| !token.text.is_empty() && token.at + token.text.len() <= shared_bytes;
        let mut reply = ScoredReply {
            prompt_tokens: self.prompt_tokens,
            text: text.to_owned(),
            tokens: tokens.len() as u32,
            shared_tokens: tokens.iter().take_while(is_shared).count() as u32,
            ..Default::default()
        };
        if is_sampled {
            let deviation = rounded(tokens.iter().map(|token| token.deviation).sum());
            reply.sampled =
                Some(Likelihood { deviation, variance: rounded(tokens.iter().map(|token| token.variance).sum()) });
            return reply;
        }
        for (token, Token { at, text: wrote, margin, best, .. }) in (0..).zip(tokens.iter().cloned()) {
            if margin > 0.0 {
                reply.misses.push(Miss {
                    token,
                    at,
                    wrote,
                    expected: best,
                    margin: rounded(margin.min(LARGEST_MARGIN)),
                });
            }
        }
        reply
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

/// The bytes that both texts begin with.
pub fn shared_bytes(ours: &str, theirs: &str) -> usize {
    ours.chars().zip(theirs.chars()).take_while(|(ours, theirs)| ours == theirs).map(|(c, _)| c.len_utf8()).sum()
}

/// Some servers drop the space that opens a reply. Where only one arm's begins with one, the other gets it back.
fn restore_indent(sides: &mut [Side; 2]) {
    let texts = sides.each_ref().map(|side| side.chunks.concat());
    for (arm, other) in [(0, 1), (1, 0)] {
        let word = texts[other].trim_start();
        let indent = &texts[other][..texts[other].len() - word.len()];
        if !word.is_empty() && texts[arm].chars().next() == word.chars().next() {
            sides[arm].chunks[0].insert_str(0, indent);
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
