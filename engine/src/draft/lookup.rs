//! Drafts by copying: finds where the text's ending occurred before, and proposes what followed it there.
//!
//! Each guess falls in a class, by the length and the kind of its match. Every generated token shows whether the guess
//! for it was right, drafted or not, so each class's hit rate is learnt at no cost.

use std::collections::{HashMap, HashSet};

use super::{HitRate, Proposal};
use crate::llama::Token;

/// A match this long means that a passage is being copied.
const COPYING: usize = 8;
/// After an edit, the copy is expected to go on within this many tokens of where it broke off.
const RESUME_WINDOW: usize = 48;
/// What being in that window is worth, in matched tokens.
const RESUME_BONUS: usize = 5;
/// The shortest match of each class, and its hit rate before any evidence.
const LENGTHS: [(usize, f32); 7] = [(1, 0.15), (2, 0.3), (3, 0.45), (4, 0.6), (6, 0.72), (10, 0.85), (20, 0.95)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Plain,
    /// Another match, as long, goes on differently.
    Contested,
    /// Close behind the place where a copy broke off.
    Resumed,
    /// The reply has refused to copy this pair of tokens before, as it does with a name that it is replacing.
    Refused,
}

/// `length` tokens before `next` equal the ending of the text.
#[derive(Clone, Copy)]
struct Match {
    next: usize,
    length: usize,
}

#[derive(Default)]
pub struct Lookup {
    text: Vec<Token>,
    places: HashMap<Token, Vec<usize>>,
    /// Every earlier occurrence of the last token, in order.
    matches: Vec<Match>,
    best: Option<(Match, Kind)>,
    copied_up_to: Option<usize>,
    refused: HashSet<(Token, Token)>,
    rates: HashMap<(usize, Kind), HitRate>,
}

impl Lookup {
    pub fn new(prompt: &[Token]) -> Self {
        let mut lookup = Self::default();
        let (head, tail) = prompt.split_at(prompt.len().saturating_sub(32));
        head.iter().for_each(|&token| lookup.index(token));
        tail.iter().for_each(|&token| lookup.extend_matches(token));
        lookup
    }

    /// Adds a generated token.
    pub fn push(&mut self, token: Token) {
        if let Some((found, kind)) = self.best {
            let hit = self.text[found.next] == token;
            let (class, _) = self.class(found.length, kind, self.pair_at(found.next));
            self.rates.entry(class).or_default().record(hit);
            if hit && (found.length >= COPYING || kind == Kind::Resumed && found.length >= 3) {
                self.copied_up_to = Some(found.next + 1);
            } else if !hit && found.length >= COPYING {
                self.refused.insert(self.pair_at(found.next));
            }
        }
        self.extend_matches(token);
    }

    pub fn propose(&self, limit: usize) -> Proposal {
        let mut proposal = Proposal::default();
        let Some((found, first_kind)) = self.best else { return proposal };
        // A match that runs into the end of the text is a loop, and goes round again.
        for (offset, at) in (found.next..self.text.len()).cycle().take(limit).enumerate() {
            if self.text[at] < 0 {
                break;
            }
            let kind = if offset > 0 && first_kind == Kind::Contested { Kind::Plain } else { first_kind };
            let (class, prior) = self.class(found.length + offset, kind, self.pair_at(at));
            proposal.tokens.push(self.text[at]);
            proposal.chances.push(self.rates.get(&class).copied().unwrap_or_default().estimate(prior));
        }
        proposal
    }

    fn index(&mut self, token: Token) {
        self.places.entry(token).or_default().push(self.text.len());
        self.text.push(token);
    }

    fn extend_matches(&mut self, token: Token) {
        let mut shorter = std::mem::take(&mut self.matches).into_iter().peekable();
        for &at in self.places.get(&token).into_iter().flatten() {
            while shorter.next_if(|earlier| earlier.next < at).is_some() {}
            let before = shorter.next_if(|earlier| earlier.next == at).map_or(0, |earlier| earlier.length);
            self.matches.push(Match { next: at + 1, length: before + 1 });
        }
        self.index(token);
        self.best = self.choose();
    }

    fn choose(&self) -> Option<(Match, Kind)> {
        let distance = |found: &Match| found.next.checked_sub(self.copied_up_to?).filter(|&gap| gap < RESUME_WINDOW);
        // Ties go to the match nearest the broken copy, or else to the latest.
        let best = *self.matches.iter().max_by_key(|found| match distance(found) {
            Some(gap) => (found.length + RESUME_BONUS, RESUME_WINDOW - gap),
            None => (found.length, 0),
        })?;
        let disagrees = |other: &Match| other.length >= best.length && self.text[other.next] != self.text[best.next];
        let kind = match distance(&best) {
            Some(_) => Kind::Resumed,
            None if self.matches.iter().any(disagrees) => Kind::Contested,
            None => Kind::Plain,
        };
        Some((best, kind))
    }

    fn pair_at(&self, at: usize) -> (Token, Token) {
        (self.text[at], self.text.get(at + 1).copied().unwrap_or(-1))
    }

    /// The class of a guess, and that class's hit rate before any evidence.
    fn class(&self, length: usize, kind: Kind, pair: (Token, Token)) -> ((usize, Kind), f32) {
        let rank = LENGTHS.iter().rposition(|&(least, _)| length >= least).unwrap_or(0);
        let prior = LENGTHS[rank].1;
        match kind {
            _ if length >= 3 && self.refused.contains(&pair) => ((0, Kind::Refused), 0.5),
            Kind::Resumed if rank + 1 < LENGTHS.len() => ((rank, kind), prior.sqrt()),
            Kind::Contested => ((rank, kind), prior * 0.7),
            _ => ((rank, Kind::Plain), prior),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(prompt: &[Token], reply: impl IntoIterator<Item = Token>) -> Lookup {
        let mut lookup = Lookup::new(prompt);
        reply.into_iter().for_each(|token| lookup.push(token));
        lookup
    }

    #[test]
    fn the_longest_match_is_continued() {
        assert_eq!(after(&[1, 2, 3, 4, 5, 9, 3, 7, 7], [2, 3]).propose(2).tokens, [4, 5]);
        assert!(after(&[1, 2, 3], [4]).propose(8).tokens.is_empty());
    }

    #[test]
    fn a_loop_goes_round_and_an_image_is_never_proposed() {
        assert_eq!(after(&[0], [1, 2, 1]).propose(5).tokens, [2, 1, 2, 1, 2]);
        assert_eq!(after(&[1, 2, -7, -8, 3], [1]).propose(5).tokens, [2]);
    }

    #[test]
    fn after_an_edit_the_passage_is_picked_up_where_it_broke_off() {
        // Token 121 also occurs later, behind the very token that the edit puts in.
        let prompt: Vec<_> = (100..200).chain([7, 121, 8, 9]).collect();
        assert_eq!(after(&prompt, (100..120).chain([7, 121])).propose(3).tokens, [122, 123, 124]);
    }

    #[test]
    fn a_name_that_was_replaced_once_is_doubted_the_next_time() {
        let prompt: Vec<_> = (100..130).chain([1, 2]).chain(130..160).chain([1, 2, 160]).collect();
        let proposal = after(&prompt, (100..130).chain([3]).chain(130..158)).propose(3);
        assert_eq!(proposal.tokens, [158, 159, 1]);
        assert!(proposal.chances[1] > 0.9 && proposal.chances[2] <= 0.5, "{:?}", proposal.chances);
    }

    #[test]
    fn guesses_that_keep_missing_lose_their_chance() {
        let misleading = after(&[0], (1..40).flat_map(|fresh| [0, fresh]).chain([0]));
        assert!(misleading.propose(1).chances[0] < 0.05);
    }
}
