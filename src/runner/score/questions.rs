//! Gathers the replies to each prompt, so that a reference reads the prompt once and each distinct reply once.

use anyhow::Result;
use serde_json::Value;

use super::excerpt::{Excerpt, Side, Token};
use super::pairs::{Exchange, Selection};
use crate::model::{LeftOut, ScoredPair};
use crate::runner::progress::Progress;

/// One prompt, with the replies to score.
#[derive(Default)]
pub struct Question {
    case: String,
    pub body: Value,
    pub excerpts: Vec<Excerpt>,
    /// Tokens that hold the prompt and any one of the excerpts.
    context: u64,
    /// Tokens that take a new reply past every place at which two of the excerpts part.
    pub reply_tokens: u64,
}

/// The tokens of each excerpt, or why the prompt cannot be scored.
pub type Answer = Result<Vec<Vec<Token>>, LeftOut>;

#[derive(Default)]
pub struct Questions {
    questions: Vec<Question>,
    /// For each pair of each selection, in order.
    places: Vec<[Place; 2]>,
}

/// Where the answer for one reply will be.
struct Place {
    side: Side,
    question: usize,
    excerpt: usize,
}

impl Questions {
    /// `body` gives the request under which one side of a pair is scored.
    pub fn of(selections: &[Selection], body: impl Fn(&[Exchange; 2], usize) -> Value) -> Self {
        let mut all = Self::default();
        for pair in selections.iter().flat_map(|selection| &selection.pairs) {
            let [baseline, candidate] = Side::both(&pair.sides);
            let places = [(0, baseline), (1, candidate)]
                .map(|(arm, side)| all.add(&pair.case, body(&pair.sides, arm), &pair.sides[arm], side));
            all.places.push(places);
        }
        all
    }

    fn add(&mut self, case: &str, body: Value, exchange: &Exchange, side: Side) -> Place {
        let at = self.questions.iter().position(|question| question.body == body).unwrap_or_else(|| {
            self.questions.push(Question { case: case.to_owned(), body, ..Default::default() });
            self.questions.len() - 1
        });
        let question = &mut self.questions[at];
        let excerpt = question.excerpts.iter().position(|known| *known == side.excerpt).unwrap_or_else(|| {
            question.excerpts.push(side.excerpt.clone());
            question.excerpts.len() - 1
        });
        question.context = question.context.max(context(exchange, &side.excerpt));
        question.reply_tokens = question.reply_tokens.max(tokens_to_parting(exchange, side.shared_bytes));
        Place { side, question: at, excerpt }
    }

    pub fn context(&self) -> u64 {
        self.questions.iter().map(|question| question.context).max().unwrap_or_default()
    }

    /// Gives the selections their scores, once every question has an answer.
    pub async fn ask(
        self,
        selections: &mut [Selection],
        progress: &Progress,
        answer: impl AsyncFn(&Question) -> Result<Answer>,
    ) -> Result<()> {
        progress.expect(self.questions.len() as u64);
        let mut answers = Vec::new();
        for question in &self.questions {
            progress.doing(format!("scoring {}", question.case));
            answers.push(answer(question).await?);
            progress.advance(1);
        }
        let scored = |Place { side, question, excerpt }: &Place| {
            answers[*question].as_ref().map(|replies| side.scored(&replies[*excerpt]))
        };
        let mut places = self.places.iter();
        for selection in selections {
            for (pair, places) in std::mem::take(&mut selection.pairs).into_iter().zip(places.by_ref()) {
                match places.each_ref().map(scored) {
                    [Ok(baseline), Ok(candidate)] => {
                        selection.scores.pairs.push(ScoredPair {
                            case: pair.case,
                            round: pair.round,
                            index: pair.index,
                            baseline,
                            candidate,
                        });
                    }
                    [Err(cause), _] | [_, Err(cause)] => selection.leave_out(*cause),
                }
            }
        }
        Ok(())
    }
}

/// Errs high, since the reference's template and tokenizer may not be the arm's. No token is shorter than a byte.
fn context(Exchange { body, reply }: &Exchange, excerpt: &Excerpt) -> u64 {
    const TEMPLATE_TOKENS: u64 = 512;
    let body_bytes = body.to_string().len() as u64;
    // A server that cuts a prompt, or counts wrongly, must not decide how much room it gets.
    let prompt = reply.usage.prompt_tokens.unwrap_or(body_bytes / 2).clamp(body_bytes / 8, body_bytes);
    let excerpt_bytes: usize = excerpt.chunks.iter().map(String::len).sum();
    (prompt + prompt / 8 + excerpt_bytes as u64 + TEMPLATE_TOKENS).next_multiple_of(256)
}

/// Errs high, since tokens are not evenly spread over a text.
fn tokens_to_parting(Exchange { reply, .. }: &Exchange, shared_bytes: usize) -> u64 {
    const SPARE_TOKENS: u64 = 8;
    let bytes = reply.text().len().max(1) as f64;
    let tokens_per_byte = reply.usage.completion_tokens.map_or(1.0, |tokens| (1.5 * tokens as f64 / bytes).min(1.0));
    (shared_bytes as f64 * tokens_per_byte) as u64 + SPARE_TOKENS
}
