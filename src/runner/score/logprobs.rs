//! The baseline as the reference. It writes its reply again, and says at each token what else it considered.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::excerpt::{Excerpt, Token};
use super::{Answer, Question};
use crate::model::{LeftOut, Prompt};
use crate::runner::request::Sender;
use crate::wire::{BodyOptions, Page};

/// mlx-lm refuses more than 11.
const ALTERNATIVES: u32 = 10;
/// How far back two splits of one text into tokens are taken to reach.
const SPLIT_TOKENS: usize = 2;
pub const NOT_OFFERED: &str = "the replies differ, and the baseline gives no logprobs to judge them by";

/// A token that the baseline considered. The end token is empty.
#[derive(Debug, Clone, PartialEq)]
struct Choice {
    bytes: Vec<u8>,
    logprob: f64,
}

/// What the baseline considered at one place, the best first.
type Step = Vec<Choice>;

pub struct Baseline<'a> {
    pub sender: &'a Sender,
    pub patience: Duration,
}

impl Baseline<'_> {
    pub async fn offers_logprobs(&self) -> bool {
        let prompt = Prompt { messages: vec![json!({"role": "user", "content": "Hello."})], tools: Vec::new() };
        let options = BodyOptions { max_tokens: 2, cache_off: true, full_length: false, extra: &self.sender.extra };
        let page = self.ask(&self.sender.client.body(&prompt, &options), options.max_tokens.into()).await;
        page.is_ok_and(|page| !steps(&page.json["choices"][0]).is_empty())
    }

    /// An error quotes nothing that the server said, which may hold the prompt.
    pub async fn answer(&self, question: &Question) -> Result<Answer> {
        let page = self.ask(&question.body, question.reply_tokens).await?;
        if matches!(page.status, 400 | 413 | 422) {
            return Ok(Err(LeftOut::Refused));
        }
        ensure!(page.is_success(), "the baseline failed when asked for logprobs (status {})", page.status);
        let steps = steps(&page.json["choices"][0]);
        Ok(Ok(question.excerpts.iter().map(|excerpt| follow(&steps, excerpt)).collect()))
    }

    /// Not streamed, because mlx-lm gives logprobs only then.
    async fn ask(&self, sent: &Value, max_tokens: u64) -> Result<Page> {
        let Sender { client, extra, .. } = self.sender;
        let mut body = sent.as_object().cloned().unwrap_or_default();
        // A record holds neither secrets nor the home directory.
        body.insert("model".to_owned(), client.identity().model.clone().into());
        body.extend(extra.clone().into_iter().filter(|(_, value)| value.is_string()));
        body.retain(|field, _| !field.starts_with("stream"));
        for field in ["max_tokens", "max_completion_tokens"] {
            if let Some(cap) = body.get_mut(field) {
                *cap = cap.as_u64().unwrap_or(max_tokens).min(max_tokens).into();
            }
        }
        body.extend([("logprobs".to_owned(), true.into()), ("top_logprobs".to_owned(), ALTERNATIVES.into())]);
        let page = Page::fetch(client.endpoint(), "/v1/chat/completions", Some(&body.into()), self.patience).await;
        page.map_err(|_| anyhow!("the baseline stopped answering when asked for logprobs"))
    }
}

/// Reads a completion's logprobs, up to the first token that has no alternatives, as a drafted one may not.
fn steps(completion: &Value) -> Vec<Step> {
    let entries = completion["logprobs"]["content"].as_array().into_iter().flatten();
    let lists: Vec<&Vec<Value>> = entries.map_while(|entry| entry["top_logprobs"].as_array()).collect();
    let spelling = Spelling::of(lists.iter().copied().flatten().filter_map(|choice| choice["token"].as_str()));
    let choice = |choice: &Value| {
        let token = choice["token"].as_str()?;
        let is_end = token.starts_with('<') && token.ends_with('>') && END_WORDS.iter().any(|it| token.contains(it));
        let stated = serde_json::from_value(choice["bytes"].clone()).ok();
        let bytes = if is_end { Vec::new() } else { stated.unwrap_or_else(|| spelling.bytes(token)) };
        Some(Choice { bytes, logprob: choice["logprob"].as_f64()? })
    };
    let step = |list: &Vec<Value>| {
        let mut step: Step = list.iter().filter_map(choice).collect();
        step.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        (step.len() > 1).then_some(step)
    };
    lists.into_iter().map_while(step).collect()
}

/// Servers that do not leave an end token empty spell it as `<|im_end|>`, `<eos>`, `</s>` and the like.
const END_WORDS: [&str; 5] = ["end", "eos", "eot", "</s>", "return"];

/// How a server writes tokens. mlx-lm gives the vocabulary's own entries.
enum Spelling {
    Plain,
    /// GPT-2's, in which a printable character stands for each byte: `Ġthe`.
    ByteLevel(HashMap<char, u8>),
    /// `▁the`, and `<0x0A>` for a byte.
    SentencePiece,
}

impl Spelling {
    fn of<'a>(tokens: impl Iterator<Item = &'a str>) -> Self {
        let all: String = tokens.collect();
        if all.contains(' ') {
            Self::Plain
        } else if all.contains('▁') {
            Self::SentencePiece
        } else if all.contains(['Ġ', 'Ċ']) {
            let (printable, others): (Vec<u8>, Vec<u8>) =
                (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
            let themselves = printable.into_iter().map(|byte| (char::from(byte), byte));
            Self::ByteLevel(themselves.chain(('\u{100}'..).zip(others)).collect())
        } else {
            Self::Plain
        }
    }

    fn bytes(&self, token: &str) -> Vec<u8> {
        let decoded = match self {
            Self::Plain => None,
            Self::ByteLevel(table) => token.chars().map(|c| table.get(&c).copied()).collect(),
            Self::SentencePiece => match token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
                Some(digits) => hex::decode(digits).ok(),
                None => Some(token.replace('▁', " ").into_bytes()),
            },
        };
        decoded.unwrap_or_else(|| token.into())
    }
}

/// The tokens of an excerpt, for as long as it follows the baseline's new reply, and the one at which it departs.
fn follow(steps: &[Step], excerpt: &Excerpt) -> Vec<Token> {
    let text = excerpt.chunks.concat();
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = 0;
    for (index, step) in steps.iter().enumerate() {
        let rest = &text.as_bytes()[at..];
        if rest.is_empty() && !excerpt.stopped {
            break;
        }
        // The first token's space is dropped from the text by many servers.
        let is_trimmed = index == 0 && !text.starts_with(' ');
        let spelt = |choice: &Choice| {
            choice
                .bytes
                .strip_prefix(b" ")
                .filter(|word| is_trimmed && !word.is_empty())
                .unwrap_or(&choice.bytes)
                .to_vec()
        };
        let token = |wrote: &[u8], logprob: f64| Token {
            at,
            text: lossy(wrote),
            margin: step[0].logprob - logprob,
            best: lossy(&step[0].bytes),
        };
        let fits = |bytes: &[u8]| if bytes.is_empty() { rest.is_empty() } else { rest.starts_with(bytes) };
        let written = step.iter().find(|choice| fits(&spelt(choice)));
        if let Some(best) = written.filter(|choice| **choice == step[0] && !rest.is_empty()) {
            tokens.push(token(&spelt(best), best.logprob));
            at += spelt(best).len();
            continue;
        }
        let mut last = match written {
            Some(choice) => token(&spelt(choice), choice.logprob),
            // What is not listed is no more likely than the last that is.
            None => token(first_word(rest), step[step.len() - 1].logprob),
        };
        // The arm may have departed a little earlier, with another split of the same text: ` there` for ` the`.
        for (earlier, step) in tokens.iter().zip(steps).rev().take(SPLIT_TOKENS) {
            let fits =
                |choice: &&Choice| !choice.bytes.is_empty() && text.as_bytes()[earlier.at..].starts_with(&choice.bytes);
            if let Some(choice) = step[1..].iter().find(fits) {
                last.margin = last.margin.min(step[0].logprob - choice.logprob);
            }
        }
        tokens.push(last);
        break;
    }
    tokens
}

fn first_word(text: &[u8]) -> &[u8] {
    const LONGEST: usize = 24;
    let length = text.iter().skip(1).take(LONGEST).take_while(|byte| !byte.is_ascii_whitespace()).count();
    &text[..text.len().min(1 + length)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last token of `text` against a baseline whose alternatives lie 0.25 apart.
    fn departure(lists: &[&[&str]], text: &str, stopped: bool) -> (usize, String, f64) {
        let entry = |list: &&[&str]| {
            let choice = |(rank, token)| json!({"token": token, "logprob": -0.25 * rank as f64});
            json!({"top_logprobs": list.iter().enumerate().rev().map(choice).collect::<Vec<_>>()})
        };
        let steps = steps(&json!({"logprobs": {"content": lists.iter().map(entry).collect::<Vec<_>>()}}));
        let last = follow(&steps, &Excerpt { chunks: vec![text.to_owned()], stopped }).pop().unwrap();
        (last.at, last.text, last.margin)
    }

    #[test]
    fn the_margin_is_that_of_the_token_at_which_the_text_departs() {
        let lists: [&[&str]; 3] = [&["Go", "Run"], &[" the", " there", " a"], &[" way", " road", "<|im_end|>", "x"]];
        assert_eq!(departure(&lists, "Go the way", false), (6, " way".into(), 0.0));
        assert_eq!(departure(&lists, "Go the road on", false), (6, " road".into(), 0.25));
        assert_eq!(departure(&lists, "Go the", true), (6, String::new(), 0.5));
        assert_eq!(departure(&lists, "Go the", false), (2, " the".into(), 0.0));
        assert_eq!(departure(&lists, "Go the moon now", false), (6, " moon".into(), 0.75));
        assert_eq!(departure(&lists, "Go there", false), (6, "re".into(), 0.25));
    }

    #[test]
    fn entries_of_a_vocabulary_are_read_as_the_text_that_they_stand_for() {
        let byte_level: [&[&str]; 3] = [&["ĠcafÃ©", "a"], &["Ċ", "b"], &["c", "Ġd"]];
        assert_eq!(departure(&byte_level, " café\n d", false), (7, " d".into(), 0.25));
        let sentence_piece: [&[&str]; 3] = [&["▁café", "a"], &["<0x0A>", "b"], &["c", "▁d"]];
        assert_eq!(departure(&sentence_piece, "café\n d", false), (6, " d".into(), 0.25));
    }
}
