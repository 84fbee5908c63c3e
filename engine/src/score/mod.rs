//! Scores replies that some engine wrote: how far each token was from this model's first choice.
//!
//! The replies come as text, and a model does not always write the tokens that its tokeniser would choose. So the
//! tokens are first guessed. Where the model prefers another token that also fits the text, its own way through the
//! text is tried as a *detour*. The detour replaces the guess only if its margins add up to less, because the shorter
//! of two nearly tied tokens can lead to a place where the rest of the word is absurd.

mod reader;
mod split;
mod vocabulary;

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::llama::Token;
use crate::logprobs::{IMPOSSIBLE, likeliest, log_sum_exp};
use crate::sampling::{Sampling, most_likely};
pub use reader::Reader;
use split::Piece;
pub use split::Split;
pub use vocabulary::Vocabulary;

/// Rounding alone gives margins up to about this. It explains a chunk that is one token better than a detour does.
const NEAR_TIE: f32 = 0.25;
/// The margin of a token that the model rules out, since JSON has no infinity.
const MAX_MARGIN: f32 = 9999.0;

/// So that one token which was recovered wrongly cannot outweigh a reply.
const LOWEST_DEVIATION: f64 = -20.0;

#[derive(Serialize)]
pub struct ScoredToken {
    /// Its offset in the reply's text, in bytes.
    at: usize,
    text: String,
    /// The first choice's logit less this token's.
    margin: f32,
    best: String,
    /// An ignored end token would have been the first choice.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    could_end: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    deviation: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    variance: Option<f64>,
    #[serde(flatten)]
    distribution: Option<Distribution>,
}

/// The model's distribution at one place, as far as it was asked for. Two models' give their divergence.
#[derive(Serialize)]
struct Distribution {
    id: Token,
    best_id: Option<Token>,
    logprobs: Vec<(Token, f32)>,
}

impl Distribution {
    fn new(id: Token, logits: &[f32], listed: &[Token]) -> Self {
        let total = log_sum_exp(logits);
        let logprobs = listed.iter().map(|&token| (token, (logits[token as usize] - total).max(IMPOSSIBLE)));
        Self { id, best_id: most_likely(logits), logprobs: logprobs.collect() }
    }
}

pub struct Scorer {
    judge: Judge,
    /// The most tokens that the context has room for in one reply.
    room: usize,
    waiting: VecDeque<Split>,
    /// The tokens so far of the first waiting reply: one for each of its leading pieces.
    scored: Vec<ScoredToken>,
    finished: Vec<Vec<ScoredToken>>,
}

impl Scorer {
    pub fn new(judge: Judge, replies: Vec<Split>, room: usize) -> Self {
        Self { judge, room, waiting: replies.into(), scored: Vec::new(), finished: Vec::new() }
    }

    /// Scores a few more tokens. Returns the tokens of every reply once there are no more.
    pub fn advance(&mut self, reader: &mut Reader) -> Result<Option<Vec<Vec<ScoredToken>>>> {
        let Some(mut split) = self.waiting.pop_front() else { return Ok(Some(std::mem::take(&mut self.finished))) };
        if self.scored.len() < split.pieces.len() {
            self.score_pass(&mut split, reader)?;
            self.waiting.push_front(split);
        } else {
            self.finished.push(std::mem::take(&mut self.scored));
        }
        Ok(None)
    }

    /// Scores the pieces of one pass, or those up to the first place where a detour is worth trying.
    fn score_pass(&mut self, split: &mut Split, reader: &mut Reader) -> Result<()> {
        let first = self.scored.len();
        let end = split.pieces.len().min(first + reader.max_rows());
        reader.read_ahead(&split.tokens(0..first), &split.tokens(first..end - 1))?;
        for index in first..end {
            let (guess, logits) = (&split.pieces[index], reader.context.logits(index - first));
            let scored = self.judge.score(guess, logits)?;
            // Models can be held against each other only on the same tokens, so no detour is tried.
            if self.judge.top > 0 || !split.listed.is_empty() {
                let listed = split.listed.get(index).cloned().unwrap_or_else(|| likeliest(logits, self.judge.top));
                let distribution = Some(Distribution::new(guess.token, logits, &listed));
                self.scored.push(ScoredToken { distribution, ..scored });
                continue;
            }
            let budget = match split.is_whole_chunk(guess) {
                // A sampled token need not be the likeliest that fits.
                true if self.judge.sampling.is_some() => 0.0,
                true => scored.margin - NEAR_TIE,
                false => scored.margin,
            };
            if budget > 0.0
                && let Some((piece, step)) = self.judge.best_fit(split, guess.bytes.start, logits)?
                && step.margin < budget
                && piece.token != guess.token
            {
                let detour = self.take_detour(split, (piece, step), budget, reader)?;
                self.scored.extend(detour.unwrap_or(vec![scored]));
                break;
            }
            self.scored.push(scored);
        }
        Ok(())
    }

    /// Follows the model's choices among the tokens that fit, until they meet the guess again, and puts them in its
    /// place. Gives up when their margins reach `budget`.
    fn take_detour(
        &self,
        split: &mut Split,
        first: (Piece, ScoredToken),
        mut budget: f32,
        reader: &mut Reader,
    ) -> Result<Option<Vec<ScoredToken>>> {
        let start = self.scored.len();
        let (mut reply, mut pieces, mut scored) = (split.tokens(0..start), Vec::new(), Vec::new());
        let mut next = Some(first);
        while let Some((piece, step)) = next {
            let at = piece.bytes.end;
            budget -= step.margin;
            reply.push(piece.token);
            pieces.push(piece);
            scored.push(step);
            let rejoins = split.pieces_before(at);
            let length = reply.len() + rejoins.map_or(1, |before| split.pieces.len() - before);
            if budget <= 0.0 || length > self.room {
                break;
            }
            if let Some(before) = rejoins {
                split.pieces.splice(start..before, pieces);
                return Ok(Some(scored));
            }
            next = self.judge.best_fit(split, at, reader.logits_after(&reply)?)?;
        }
        Ok(None)
    }
}

/// Reads margins off a row of logits.
pub struct Judge {
    pub vocabulary: Arc<Vocabulary>,
    pub ignore_eos: bool,
    pub sampling: Option<Sampling>,
    /// How many of the likeliest tokens to list at each place.
    pub top: usize,
}

impl Judge {
    fn score(&self, piece: &Piece, logits: &mut [f32]) -> Result<ScoredToken> {
        let Vocabulary { model, end_tokens, .. } = &*self.vocabulary;
        let written = if piece.bytes.is_empty() { &end_tokens[..] } else { &[piece.token] };
        let logit = written.iter().map(|&token| logits[token as usize]).fold(f32::NEG_INFINITY, f32::max);
        let could_end = self.ignore_eos && most_likely(logits).is_some_and(|best| end_tokens.contains(&best));
        if self.ignore_eos {
            end_tokens.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        }
        let best = most_likely(logits).context("the logits are not numbers; the weights are damaged")?;
        let text = |token| String::from_utf8_lossy(&model.spelling(token)).into();
        let margin = logits[best as usize] - logit;
        let margin = if margin < MAX_MARGIN { margin.max(0.0) } else { MAX_MARGIN };
        let drawn = self.sampling.as_ref().map(|sampling| sampling.deviation(logits, logits[best as usize], logit));
        let (deviation, variance) =
            drawn.map(|(deviation, variance)| (deviation.max(LOWEST_DEVIATION), variance)).unzip();
        let (at, text, best) = (piece.bytes.start, text(piece.token), text(best));
        Ok(ScoredToken { at, text, margin, best, could_end, deviation, variance, distribution: None })
    }

    /// The likeliest of the tokens that the text could continue with at `at`.
    fn best_fit(&self, split: &Split, at: usize, logits: &mut [f32]) -> Result<Option<(Piece, ScoredToken)>> {
        let fits = self.vocabulary.beginnings(split.upcoming(at));
        let Some((token, length)) = fits.max_by(|a, b| logits[a.0 as usize].total_cmp(&logits[b.0 as usize])) else {
            return Ok(None);
        };
        let piece = Piece { token, bytes: at..at + length };
        self.score(&piece, logits).map(|scored| Some((piece, scored)))
    }
}
