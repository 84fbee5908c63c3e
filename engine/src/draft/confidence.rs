//! How far a network's guesses can be trusted, learnt during each reply.
//!
//! A network's own probability is not the chance that the model agrees with it, and lookup may know better. A logistic
//! regression turns both opinions into that chance, and takes a step after each guess whose fate is known.

use super::lookup::Suggestion;
use crate::llama::{Guess, Token};

const FEATURES: usize = 5;
/// In the order of `Candidate::new`. They suit SmolLM2-135M drafting for SmolLM2-1.7B.
const FIRST_WEIGHTS: [f32; FEATURES] = [0.3, 0.95, 0.4, -0.3, 0.0];
const LEARNING_RATES: [f32; FEATURES] = [0.08, 0.01, 0.02, 0.02, 0.04];
/// Stands in for the probability of a head that gives none.
const UNRATED: f32 = 0.6;
/// The share of lookup's doubt that the network is taken to remove before any evidence, in each `band`.
const FIRST_HELP: [f32; 2] = [0.7, 0.25];

/// A token that the network or lookup has put forward.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub token: Token,
    features: [f32; FEATURES],
}

impl Candidate {
    /// The network's token, and lookup's if that is another. `place` counts from the start of the draft.
    pub fn all(guess: Guess, looked_up: Option<Suggestion>, place: usize) -> Vec<Self> {
        let own = guess.probability.unwrap_or(UNRATED);
        let candidate = |token, probability| Self::new(token, probability, looked_up, place);
        let Some(Suggestion { token, chance }) = looked_up else { return vec![candidate(guess.token, own)] };
        let stated = guess.rival.filter(|rival| rival.0 == token).map(|rival| rival.1);
        // A head does not say what it thinks of lookup's token, so the two count as independent witnesses.
        let not_both = (1.0 - own * chance).max(f32::EPSILON);
        match (stated, token == guess.token) {
            (Some(_), true) => vec![candidate(token, own)],
            (Some(stated), false) => vec![candidate(guess.token, own), candidate(token, stated)],
            (None, true) => vec![candidate(token, 1.0 - (1.0 - own) * (1.0 - chance))],
            (None, false) => vec![
                candidate(guess.token, own * (1.0 - chance) / not_both),
                candidate(token, chance * (1.0 - own) / not_both),
            ],
        }
    }

    fn new(token: Token, probability: f32, looked_up: Option<Suggestion>, place: usize) -> Self {
        let probability = probability.clamp(0.002, 0.998);
        let log_odds = (probability / (1.0 - probability)).ln();
        let evidence = looked_up.map_or(0.0, |other| -(1.0 - other.chance.min(0.998)).ln());
        let is_lookups = looked_up.is_some_and(|other| other.token == token);
        let (in_favour, against) = if is_lookups { (evidence, 0.0) } else { (0.0, evidence) };
        Self { token, features: [1.0, log_odds, in_favour, against, f32::from(place > 0)] }
    }
}

/// How much of lookup's doubt asking the network has removed.
#[derive(Clone, Copy, Default)]
struct Help {
    removed: f32,
    doubt: f32,
}

impl Help {
    /// `prior` counts as much as `weight` guesses for which lookup had nothing.
    fn share(self, prior: f32, weight: f32) -> f32 {
        (self.removed + prior * weight) / (self.doubt + weight)
    }
}

#[derive(Clone)]
pub struct Confidence {
    weights: [f32; FEATURES],
    lessons: f32,
    /// For each `band`, in the whole reply and in its last steps.
    overall: [Help; 2],
    recent: [Help; 2],
}

impl Default for Confidence {
    fn default() -> Self {
        Self { weights: FIRST_WEIGHTS, lessons: 0.0, overall: Default::default(), recent: Default::default() }
    }
}

impl Confidence {
    pub fn chance(&self, candidate: &Candidate) -> f32 {
        let score: f32 = self.weights.iter().zip(candidate.features).map(|(weight, feature)| weight * feature).sum();
        1.0 / (1.0 + (-score).exp())
    }

    pub fn learn(&mut self, candidate: &Candidate, was_right: bool) {
        let error = f32::from(was_right) - self.chance(candidate);
        // The first steps are the largest, so that a network that does not suit this reply is soon found out.
        let haste = 1.0 + 16.0 / (4.0 + self.lessons);
        self.lessons += 1.0;
        for ((weight, feature), rate) in self.weights.iter_mut().zip(candidate.features).zip(LEARNING_RATES) {
            *weight += haste * rate * error * feature;
        }
    }

    /// The chance to expect at a place once the network has been asked, if lookup's is `chance`.
    pub fn forecast(&self, chance: f32) -> f32 {
        let band = band(chance);
        let share = self.recent[band].share(self.overall[band].share(FIRST_HELP[band], 20.0), 3.0);
        chance + (1.0 - chance) * share.max(0.0)
    }

    /// Notes that asking the network took a place's chance from `before` to `after`.
    pub fn record_help(&mut self, before: f32, after: f32) {
        for help in [&mut self.overall[band(before)], &mut self.recent[band(before)]] {
            help.removed += after - before;
            help.doubt += 1.0 - before;
        }
    }

    /// Lets one step pass. Recent evidence fades, so a network that stopped paying in one stretch is tried again.
    pub fn age(&mut self) {
        const MEMORY: f32 = 0.95;
        for help in &mut self.recent {
            *help = Help { removed: MEMORY * help.removed, doubt: MEMORY * help.doubt };
        }
    }
}

/// 0 where lookup has little to offer, and 1 where it is likely right.
fn band(chance: f32) -> usize {
    usize::from(chance >= 0.6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agreement_raises_a_chance_and_a_long_match_overrules_a_head() {
        let chances = |looked_up| {
            let all = Candidate::all(Guess::unrated(1), looked_up, 0);
            all.iter().map(|candidate| Confidence::default().chance(candidate)).collect::<Vec<_>>()
        };
        let (alone, agreed) = (chances(None), chances(Some(Suggestion { token: 1, chance: 0.6 })));
        assert!(agreed[0] > alone[0] + 0.05, "{agreed:?} {alone:?}");
        let overruled = chances(Some(Suggestion { token: 2, chance: 0.97 }));
        assert!(overruled[1] > 0.6 && overruled[0] < 0.4, "{overruled:?}");
    }

    #[test]
    fn an_overconfident_network_is_found_out() {
        let guess = Guess { token: 1, probability: Some(0.9), rival: None };
        let (mut confidence, candidate) = (Confidence::default(), Candidate::all(guess, None, 0)[0]);
        (0..149).for_each(|turn| confidence.learn(&candidate, turn % 3 == 0));
        assert!((confidence.chance(&candidate) - 1.0 / 3.0).abs() < 0.05, "{}", confidence.chance(&candidate));
    }
}
