//! An arm as the reference. It writes its reply again, and says at each token what else it considered. That judges the
//! place where two replies part. To judge later places, it is asked to go on from each reply's own words.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::excerpt::{Reading, Side, Token, shared_bytes};
use super::pairs::{Pair, Selection};
use crate::model::{LeftOut, Prompt, ScoredPair};
use crate::runner::progress::Progress;
use crate::runner::request::Sender;
use crate::runner::seed;
use crate::wire::{BodyOptions, Page};

/// mlx-lm refuses more than 11.
const ALTERNATIVES: u32 = 10;
/// How far back two splits of one text into tokens are taken to reach.
const SPLIT_TOKENS: usize = 2;
/// After the parting, a timed reply is judged at a random place in each of this many stretches, for this many tokens.
const LATER_PLACES: usize = 3;
const TOKENS_AT_A_PLACE: u64 = 8;

/// A token that the server considered.
#[derive(Debug, Clone, PartialEq)]
struct Choice {
    bytes: Vec<u8>,
    logprob: f64,
}

impl Choice {
    /// Servers leave an end token empty, or spell it as `<|im_end|>`, `<turn|>`, `</s>` and the like.
    fn may_be_the_end(&self) -> bool {
        self.bytes.is_empty() || self.bytes.len() > 2 && self.bytes.starts_with(b"<") && self.bytes.ends_with(b">")
    }
}

/// What the server considered at one place, the best first.
type Step = Vec<Choice>;

pub struct Judge<'a> {
    sender: &'a Sender,
    patience: Duration,
    seed: u64,
    /// Whether it goes on from a closing assistant message. Unknown until a reply has been long enough to try.
    continues: Option<bool>,
}

impl<'a> Judge<'a> {
    /// Null if the server gives no logprobs.
    pub async fn new(sender: &'a Sender, patience: Duration, seed: u64) -> Option<Self> {
        let judge = Self { sender, patience, seed, continues: None };
        let prompt = Prompt::of_user("Hello.");
        let options = BodyOptions { max_tokens: 2, cache_off: true, full_length: false, extra: &sender.extra };
        let page = judge.post(sender.client.body(&prompt, &options)).await.ok()?;
        page.json["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1].is_object().then_some(judge)
    }

    /// Gives the selections their scores. If the server fails, what it has answered so far is kept.
    pub async fn score(&mut self, selections: &mut [Selection], progress: &Progress) -> Result<()> {
        let mut done = Ok(());
        progress.expect(selections.iter().map(|selection| selection.pairs.len() as u64).sum());
        for selection in selections {
            for at in 0..selection.pairs.len() {
                let pair = &selection.pairs[at];
                progress.doing(format!("scoring {}", pair.case));
                progress.advance(1);
                if pair.is_alike {
                    continue;
                }
                let mut scored = Err(LeftOut::ReferenceFailed);
                if done.is_ok() {
                    done = self.score_pair(pair).await.map(|outcome| scored = outcome);
                }
                if pair.round.is_some() && scored.as_ref().is_ok_and(|scored| !scored.throughout) {
                    selection.leave_out(LeftOut::NoContinuation);
                }
                selection.settle(at, scored);
            }
        }
        done
    }

    async fn score_pair(&mut self, pair: &Pair) -> Result<Result<ScoredPair, LeftOut>> {
        let sides = match plain_sides(pair) {
            Ok(sides) => sides,
            Err(cause) => return Ok(Err(cause)),
        };
        let texts = sides.each_ref().map(|side| side.chunks.concat());
        let shared = shared_bytes(&texts[0], &texts[1]);
        if self.continues.is_none() {
            self.continues = self.try_to_continue(pair, &sides[0]).await?;
        }
        let continues = self.continues == Some(true);

        // Starting just before the parting spares writing the shared words again, and perhaps otherwise.
        let start = edges(&sides[0]).into_iter().rfind(|edge| continues && *edge < shared).unwrap_or(0);
        let steps = self.steps(pair, &texts[0][..start], tokens_for(pair, shared - start)).await?;
        let mut tokens = [0, 1].map(|arm| follow(&steps, &texts[arm], start, sides[arm].stopped));
        let is_past_the_parting = |token: &Token| token.text.is_empty() || token.at + token.text.len() > shared;
        // A candidate that the cap ended has nothing past the parting.
        let is_a_prefix = texts[1].len() == shared && !sides[1].stopped;
        if !is_a_prefix && !tokens[1].last().is_some_and(is_past_the_parting) {
            return Ok(Err(LeftOut::Unlisted));
        }

        let (mut read_bytes, mut throughout) = (0, true);
        for (arm, tokens) in tokens.iter_mut().enumerate() {
            let end = |tokens: &[Token]| tokens.last().map_or(0, |last| last.at + last.text.len()).max(shared);
            let later = edges(&sides[arm]).into_iter().filter(|edge| *edge >= end(tokens)).collect_vec();
            read_bytes += end(tokens);
            // The judge's own text is as it would write it. It is tried all the same, to count false margins alike.
            if !continues || pair.round.is_none() {
                throughout &= arm == 0 || later.is_empty();
                continue;
            }
            for stretch in later.chunks(later.len().div_ceil(LATER_PLACES).max(1)) {
                let draw = seed::rank(self.seed, &format!("{}/{}/{}", pair.case, pair.index, stretch[0]));
                let place = stretch[draw as usize % stretch.len()];
                if place >= end(tokens) {
                    let steps = self.steps(pair, &texts[arm][..place], TOKENS_AT_A_PLACE).await?;
                    let followed = follow(&steps, &texts[arm], place, sides[arm].stopped);
                    throughout &= arm == 0 || !followed.is_empty();
                    read_bytes += followed.iter().map(|token| token.text.len()).sum::<usize>();
                    tokens.extend(followed);
                }
            }
        }

        let mut replies = Vec::new();
        for ((side, text), tokens) in sides.iter().zip(&texts).zip(tokens) {
            let tokens = side.chosen(&Reading { text: text.clone(), tokens }).unwrap_or_default();
            replies.push(side.scored(text, &tokens, shared, false));
        }
        let all_bytes = texts.iter().map(String::len).sum::<usize>() + sides[0].looped_bytes + sides[1].looped_bytes;
        let coverage = Some((read_bytes as f64 / all_bytes.max(1) as f64).min(1.0));
        let replies = replies.try_into().expect("a pair has two sides");
        Ok(Ok(ScoredPair { coverage, throughout, ..pair.scored(replies) }))
    }

    /// Gives the server the start of its own reply. One that opens a new turn will not write the words that followed.
    async fn try_to_continue(&self, pair: &Pair, own: &Side) -> Result<Option<bool>> {
        const TRIES: usize = 2;
        const TOKENS_THAT_SHOW_IT: usize = 3;
        let (text, edges) = (own.chunks.concat(), edges(own));
        if edges.len() < (TRIES + 1) * TOKENS_THAT_SHOW_IT {
            return Ok(None);
        }
        for place in (1..=TRIES).map(|third| edges[third * edges.len() / (TRIES + 1)]) {
            let steps = self.steps(pair, &text[..place], TOKENS_AT_A_PLACE).await?;
            if follow(&steps, &text, place, false).len() >= TOKENS_THAT_SHOW_IT {
                return Ok(Some(true));
            }
        }
        Ok(Some(false))
    }

    /// What the server considers after `opening`. An error quotes nothing that it said, which may hold the prompt.
    async fn steps(&self, pair: &Pair, opening: &str, max_tokens: u64) -> Result<Vec<Step>> {
        let mut prompt = pair.prompt.clone();
        if !opening.is_empty() {
            prompt.messages.push(json!({"role": "assistant", "content": opening}));
        }
        // With the cache on, the places of one reply share its prompt.
        let mut body = pair.body(0, self.sender, &prompt, Some(max_tokens), false);
        if !opening.is_empty() {
            let fields = &self.sender.client.preset().request.continuation;
            fields.iter().for_each(|(field, value)| body[field] = value.clone());
        }
        let page = self.post(body).await?;
        let may_be_refused = !opening.is_empty() || matches!(page.status, 400 | 413 | 422);
        ensure!(
            page.is_success() || may_be_refused,
            "the baseline failed when asked for logprobs (status {})",
            page.status
        );
        Ok(steps(&page.json["choices"][0], opening))
    }

    /// Not streamed, because mlx-lm gives logprobs only then.
    async fn post(&self, mut body: Value) -> Result<Page> {
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|field, _| !field.starts_with("stream"));
            fields.extend([("logprobs".to_owned(), true.into()), ("top_logprobs".to_owned(), ALTERNATIVES.into())]);
        }
        let page = Page::fetch(self.sender.client.endpoint(), "/v1/chat/completions", Some(&body), self.patience).await;
        page.map_err(|_| anyhow!("the baseline stopped answering when asked for logprobs"))
    }
}

/// Logprobs judge only plain greedy text, since servers list the tokens of reasoning and of calls each in its own way.
fn plain_sides(pair: &Pair) -> Result<[Side; 2], LeftOut> {
    let asked = pair.sides[0].request.asked();
    if !asked.is_greedy {
        return Err(LeftOut::Sampled);
    } else if asked.raw.is_some() {
        return Err(LeftOut::RawPrompt);
    } else if pair.sides.iter().any(|record| !record.reply.tool_calls().is_empty()) {
        return Err(LeftOut::ToolCall);
    }
    let sides = Side::both(&pair.sides, false)?;
    if sides.iter().all(Side::is_plain) { Ok(sides) } else { Err(LeftOut::Reasoning) }
}

/// The places at which a reply can be cut and tokenised again as it was: before a word or, in a script with no spaces,
/// between chunks. Templates trim a closing space.
fn edges(side: &Side) -> Vec<usize> {
    let text = side.chunks.concat();
    let follows_a_word = |at: &usize| *at < text.len() && text[..*at].ends_with(|c: char| !c.is_whitespace());
    let before_a_word = |at: &usize| text[at + 1..].starts_with(|c: char| !c.is_whitespace());
    let words = text.match_indices(' ').map(|(at, _)| at).filter(before_a_word);
    let chunk_ends = side.chunks.iter().scan(0, |at, chunk| {
        *at += chunk.len();
        Some(*at)
    });
    let unspaced = chunk_ends.filter(|at| text[*at..].starts_with(|c: char| !c.is_ascii()));
    words.chain(unspaced).filter(follows_a_word).sorted().collect()
}

/// The tokens that take a new reply past so many bytes. It errs high, since tokens are not evenly spread over a text.
fn tokens_for(pair: &Pair, bytes: usize) -> u64 {
    let reply = &pair.sides[0].reply;
    let all_bytes = reply.text().len().max(1) as f64;
    let tokens_per_byte =
        reply.usage.completion_tokens.map_or(1.0, |tokens| (1.5 * tokens as f64 / all_bytes).min(1.0));
    (bytes as f64 * tokens_per_byte) as u64 + TOKENS_AT_A_PLACE
}

/// Reads a completion's logprobs up to their first gap: a token that has no alternatives, as a drafted one may not, or
/// words of the reply that are not listed at all.
fn steps(completion: &Value, opening: &str) -> Vec<Step> {
    let entries = completion["logprobs"]["content"].as_array().into_iter().flatten();
    let lists: Vec<&Vec<Value>> = entries.map_while(|entry| entry["top_logprobs"].as_array()).collect();
    let spelling = Spelling::of(lists.iter().copied().flatten().filter_map(|choice| choice["token"].as_str()));
    let choice = |choice: &Value| {
        let stated = serde_json::from_value(choice["bytes"].clone()).ok();
        let bytes = stated.or_else(|| Some(spelling.bytes(choice["token"].as_str()?)))?;
        Some(Choice { bytes, logprob: choice["logprob"].as_f64()? })
    };
    // Some servers repeat the opening that they were given.
    let content = completion["message"]["content"].as_str().map(|text| text.strip_prefix(opening).unwrap_or(text));
    let (mut steps, mut written) = (Vec::new(), Vec::new());
    for list in lists {
        let mut step: Step = list.iter().filter_map(choice).collect();
        step.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        if step.len() < 2 {
            break;
        }
        // The end is known by its place: after all the text of a reply that stopped.
        let is_whole = content.is_some_and(|text| text.as_bytes().trim_ascii() == written.trim_ascii());
        if is_whole && completion["finish_reason"] == "stop" && step[0].may_be_the_end() {
            step[0].bytes.clear();
        }
        written.extend(&step[0].bytes);
        if content.is_some_and(|text| !text.as_bytes().trim_ascii().starts_with(written.trim_ascii())) {
            break;
        }
        steps.push(step);
    }
    steps
}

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

/// The tokens of a text from `start`, for as long as it follows the server's new reply, and the one at which it departs.
fn follow(steps: &[Step], text: &str, start: usize, stopped: bool) -> Vec<Token> {
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = start;
    for (index, step) in steps.iter().enumerate() {
        let rest = &text.as_bytes()[at..];
        if rest.is_empty() && !stopped {
            break;
        }
        // The first token's space is dropped from the text by many servers.
        let is_trimmed = index == 0 && start == 0 && !text.starts_with(' ');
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
            ..Token::default()
        };
        let fits = |choice: &&Choice| match rest {
            [] => choice.may_be_the_end(),
            _ => !choice.bytes.is_empty() && rest.starts_with(&spelt(choice)),
        };
        let written = step.iter().find(fits);
        if let Some(best) = written.filter(|choice| **choice == step[0] && !rest.is_empty()) {
            tokens.push(token(&spelt(best), best.logprob));
            at += spelt(best).len();
            continue;
        }
        let mut last = match written {
            Some(choice) if rest.is_empty() => token(rest, choice.logprob),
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
        let steps = steps(&json!({"logprobs": {"content": lists.iter().map(entry).collect::<Vec<_>>()}}), "");
        let last = follow(&steps, text, 0, stopped).pop().unwrap();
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
    fn steps_end_at_a_gap_and_the_end_is_known_by_its_place() {
        let of = |listed: &[&str], content: &str, finish_reason: &str| {
            let entry =
                |token| json!({"top_logprobs": [{"token": token, "logprob": 0}, {"token": " x", "logprob": -9}]});
            let logprobs = json!({"content": listed.iter().map(entry).collect_vec()});
            steps(&json!({"message": {"content": content}, "logprobs": logprobs, "finish_reason": finish_reason}), "")
        };
        assert_eq!(of(&["Go", " way"], "Go the way", "length").len(), 1);
        let ended = of(&["Go", "<turn|>"], "Go", "stop");
        let last = follow(&ended, "Go x", 0, false).pop().unwrap();
        assert_eq!((&*last.text, &*last.best, last.margin), (" x", "", 9.0));
    }

    #[test]
    fn entries_of_a_vocabulary_are_read_as_the_text_that_they_stand_for() {
        let byte_level: [&[&str]; 3] = [&["ĠcafÃ©", "a"], &["Ċ", "b"], &["c", "Ġd"]];
        assert_eq!(departure(&byte_level, " café\n d", false), (7, " d".into(), 0.25));
        let sentence_piece: [&[&str]; 3] = [&["▁café", "a"], &["<0x0A>", "b"], &["c", "▁d"]];
        assert_eq!(departure(&sentence_piece, "café\n d", false), (6, " d".into(), 0.25));
    }
}
