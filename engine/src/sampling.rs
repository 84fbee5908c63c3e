//! Chooses the next token from the logits.
//!
//! A draft plays no part in the choice: it is accepted only where it equals the token chosen here. So drafting keeps
//! the distribution, and a seed gives the same text with and without it.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::llama::{Grammar, Token};

#[derive(Clone, Debug)]
pub struct Sampling {
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub seed: Option<u64>,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub repeat_penalty: f32,
    /// How many of the last tokens, of prompt and reply, `repeat_penalty` looks at.
    pub repeat_window: usize,
    pub bias: Vec<(Token, f32)>,
}

pub struct Sampler {
    settings: Sampling,
    grammar: Option<Grammar>,
    random: ChaCha8Rng,
    /// How often each token has occurred in the reply; kept only for the penalties that need it.
    counts: HashMap<Token, f32>,
    /// Tokens to give in place of the model's choices, when a reference answer is replayed.
    script: std::vec::IntoIter<Token>,
}

impl Sampler {
    pub fn new(settings: Sampling, grammar: Option<Grammar>) -> Self {
        let random = ChaCha8Rng::seed_from_u64(settings.seed.unwrap_or_else(rand::random));
        Self { settings, grammar, random, counts: HashMap::new(), script: Default::default() }
    }

    pub fn replay(&mut self, tokens: Vec<Token>) {
        self.script = tokens.into_iter();
    }

    /// Chooses the token that follows `history`, overwriting `logits` on the way.
    pub fn next(&mut self, logits: &mut [f32], history: &[Token]) -> Result<Token> {
        self.adjust(logits, history);
        let mut token = self.choose(logits)?;
        // Masking the vocabulary is slow, and the model's first choice nearly always fits.
        if let Some(grammar) = &mut self.grammar
            && !grammar.allows(token)
        {
            token = match grammar.instead_of(token) {
                Some(opener) => opener,
                None => {
                    grammar.mask(logits);
                    self.choose(logits)?
                }
            };
        }
        if let Some(scripted) = self.script.next() {
            return Ok(scripted);
        }
        if let Some(grammar) = &mut self.grammar {
            grammar.accept(token)?;
        }
        if self.settings.presence_penalty != 0.0 || self.settings.frequency_penalty != 0.0 {
            *self.counts.entry(token).or_default() += 1.0;
        }
        Ok(token)
    }

    fn adjust(&self, logits: &mut [f32], history: &[Token]) {
        let settings = &self.settings;
        for &(token, bias) in &settings.bias {
            logits[token as usize] += bias;
        }
        if settings.repeat_penalty != 1.0 {
            let mut recent = history[history.len().saturating_sub(settings.repeat_window)..].to_vec();
            recent.sort_unstable();
            recent.dedup();
            for token in recent.into_iter().filter(|&token| token >= 0) {
                let logit = &mut logits[token as usize];
                *logit *= if *logit > 0.0 { settings.repeat_penalty.recip() } else { settings.repeat_penalty };
            }
        }
        for (&token, count) in &self.counts {
            logits[token as usize] -= settings.presence_penalty + settings.frequency_penalty * count;
        }
    }

    fn choose(&mut self, logits: &[f32]) -> Result<Token> {
        let best = most_likely(logits)
            .context("no token can come next: all are ruled out, or the weights are damaged or overflow their type")?;
        if self.settings.temperature < 1e-4 || self.settings.top_k == 1 {
            return Ok(best);
        }
        let candidates = self.settings.candidates(logits, logits[best as usize]);
        let mut point = self.random.random::<f64>() * total(&candidates);
        let drawn = candidates.iter().find(|(_, weight)| {
            point -= f64::from(*weight);
            point < 0.0
        });
        Ok(drawn.map_or(best, |(token, _)| *token))
    }
}

impl Sampling {
    /// How far the log probability of a token with this logit lies above the mean of a right draw, and the variance
    /// of such a draw. A token that the filters cut keeps its own, since rounding moves their edge.
    pub fn deviation(&self, logits: &[f32], best: f32, logit: f32) -> (f64, f64) {
        let candidates = self.candidates(logits, best);
        let (mut mean, mut square, total) = (0.0, 0.0, total(&candidates));
        for (_, weight) in candidates {
            let (share, log) = (f64::from(weight) / total, f64::from(weight).ln());
            mean += share * log;
            square += share * log * log;
        }
        (f64::from((logit - best) / self.temperature) - mean, (square - mean * mean).max(0.0))
    }

    /// The tokens that survive temperature, `min_p`, `top_k` and `top_p`, with weights relative to the best.
    fn candidates(&self, logits: &[f32], best: f32) -> Vec<(Token, f32)> {
        let Sampling { temperature, top_k, top_p, min_p, .. } = *self;
        // Below this, a whole vocabulary together weighs under a millionth.
        const NEGLIGIBLE: f32 = 1e-12;
        let floor = best + temperature * min_p.max(NEGLIGIBLE).ln();
        let mut kept: Vec<_> = (0..)
            .zip(logits)
            .filter(|(_, logit)| **logit >= floor)
            .map(|(token, logit)| (token, ((logit - best) / temperature).exp()))
            .collect();
        let heaviest_first = |a: &(Token, f32), b: &(Token, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if (1..kept.len()).contains(&top_k) {
            kept.select_nth_unstable_by(top_k, heaviest_first);
            kept.truncate(top_k);
            kept.sort_unstable_by(heaviest_first);
        }
        if top_p < 1.0 {
            let mut wanted = f64::from(top_p) * total(&kept);
            // Tokens this light cannot reach the nucleus even together, which spares sorting most of them.
            let light = (total(&kept) - wanted) / kept.len() as f64;
            kept.retain(|(_, weight)| f64::from(*weight) >= light.min(1.0));
            kept.sort_unstable_by(heaviest_first);
            let last = kept.iter().position(|(_, weight)| {
                wanted -= f64::from(*weight);
                wanted <= 0.0
            });
            kept.truncate(last.map_or(kept.len(), |last| last + 1));
        }
        kept
    }
}

fn total(candidates: &[(Token, f32)]) -> f64 {
    candidates.iter().map(|(_, weight)| f64::from(*weight)).sum()
}

/// The first of the largest logits; `None` when none is a number above minus infinity.
pub fn most_likely(logits: &[f32]) -> Option<Token> {
    let (mut best, mut largest) = (None, f32::NEG_INFINITY);
    for (block, start) in logits.chunks(64).zip((0..).step_by(64)) {
        // This test has no early exit, so it compiles to vector code; few blocks pass it.
        if block.iter().fold(false, |any, &logit| any | (logit > largest)) {
            for (&logit, token) in block.iter().zip(start..) {
                if logit > largest {
                    (best, largest) = (Some(token), logit);
                }
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn neutral() -> Sampling {
        Sampling {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: Some(7),
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repeat_penalty: 1.0,
            repeat_window: 64,
            bias: Vec::new(),
        }
    }

    fn assert_shares(settings: Sampling, expected: [f32; 4]) {
        let mut sampler = Sampler::new(settings, None);
        let mut shares = [0.0; 4];
        for _ in 0..10_000 {
            shares[sampler.next(&mut [0.1f32, 0.4, 0.2, 0.3].map(f32::ln), &[]).unwrap() as usize] += 1e-4;
        }
        assert!(shares.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02 && (b > 0.0 || *a == 0.0)), "{shares:?}");
    }

    #[test]
    fn draws_follow_the_filtered_distribution() {
        assert_shares(neutral(), [0.1, 0.4, 0.2, 0.3]);
        assert_shares(Sampling { temperature: 0.5, ..neutral() }, [0.033, 0.533, 0.133, 0.3]);
        assert_shares(Sampling { top_k: 2, ..neutral() }, [0.0, 0.571, 0.0, 0.429]);
        assert_shares(Sampling { top_p: 0.75, ..neutral() }, [0.0, 0.444, 0.222, 0.333]);
        assert_shares(Sampling { top_p: 0.0, ..neutral() }, [0.0, 1.0, 0.0, 0.0]);
        assert_shares(Sampling { min_p: 0.6, ..neutral() }, [0.0, 0.571, 0.0, 0.429]);
    }

    #[test]
    fn deviations_of_right_draws_have_no_mean_and_the_stated_variance() {
        let (settings, logits) = (Sampling { top_k: 2, ..neutral() }, [0.1f32, 0.4, 0.2, 0.3].map(f32::ln));
        let [(likely, variance), (unlikely, _)] =
            [1, 3].map(|token| settings.deviation(&logits, logits[1], logits[token]));
        assert!((4.0 * likely + 3.0 * unlikely).abs() < 1e-6);
        assert!((variance - (4.0 * likely.powi(2) + 3.0 * unlikely.powi(2)) / 7.0).abs() < 1e-6);
    }

    #[test]
    fn penalties_turn_a_greedy_reply_away_from_its_own_tokens() {
        let mut sampler = Sampler::new(Sampling { temperature: 0.0, frequency_penalty: 0.6, ..neutral() }, None);
        let reply: Vec<_> = (0..4).map(|_| sampler.next(&mut [2.0, 1.0], &[]).unwrap()).collect();
        assert_eq!(reply, [0, 0, 1, 0]);
        let mut sampler = Sampler::new(Sampling { temperature: 0.0, repeat_penalty: 3.0, ..neutral() }, None);
        assert_eq!(sampler.next(&mut [2.0, 1.0], &[-5, 0]).unwrap(), 1);
    }

    #[test]
    fn the_first_largest_logit_wins_and_nan_never_does() {
        let mut logits = vec![0.0; 200];
        (logits[3], logits[130], logits[199]) = (f32::NAN, 2.0, 2.0);
        assert_eq!(most_likely(&logits), Some(130));
        assert_eq!(most_likely(&[f32::NAN, f32::NEG_INFINITY]), None);
    }
}
