//! A drafting network's choice of the next token, and how sure of it the network is.

use super::Token;
use crate::sampling::most_likely;

/// A logit this far below the best adds nothing to a softmax that is only an estimate.
const NEGLIGIBLE: f32 = 12.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub token: Token,
    /// The network's probability for `token`. llama.cpp hands none over for MTP and EAGLE-3.
    pub probability: Option<f32>,
    /// Another drafter's token for the same place, and the network's probability for that.
    pub rival: Option<(Token, f32)>,
}

impl Guess {
    pub fn unrated(token: Token) -> Self {
        Self { token, probability: None, rival: None }
    }

    /// `None` when no logit is a number.
    pub fn from_logits(logits: &[f32], rival: Option<Token>) -> Option<Self> {
        let token = most_likely(logits)?;
        let best = logits[token as usize];
        let total: f32 =
            logits.iter().filter(|&&logit| logit > best - NEGLIGIBLE).map(|logit| (logit - best).exp()).sum();
        let rival = rival.and_then(|rival| Some((rival, (logits.get(rival as usize)? - best).exp() / total)));
        let rival = rival.filter(|(_, probability)| probability.is_finite());
        Some(Self { token, probability: Some(1.0 / total).filter(|probability| probability.is_finite()), rival })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_are_those_of_the_softmax() {
        let guess = Guess::from_logits(&[0.0, 3f32.ln(), f32::NEG_INFINITY], Some(0)).unwrap();
        assert_eq!(guess.token, 1);
        assert!((guess.probability.unwrap() - 0.75).abs() < 1e-6 && (guess.rival.unwrap().1 - 0.25).abs() < 1e-6);
        assert_eq!(Guess::from_logits(&[f32::INFINITY, 0.0], Some(9)), Some(Guess::unrated(0)));
    }
}
