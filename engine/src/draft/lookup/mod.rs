//! Drafts by copying: finds where the text's ending occurred before, and proposes what followed it there. Where the
//! reply has changed that passage's next words before, it proposes the same change.
//!
//! Each guess falls in a class, by the length and the kind of its match. Every generated token shows whether the guess
//! for it was right, drafted or not, so each class's hit rate is learnt at no cost.

mod edit;

use std::collections::HashMap;

use super::HitRate;
use crate::llama::Token;
use edit::{Edit, Passage};

/// A match this long means that a passage is being copied.
const COPYING: usize = 8;
/// After an edit, the copy is expected to go on within this many tokens of where it broke off.
const RESUME_WINDOW: usize = 48;
/// A reply that has written this much else has left its passage.
const LONGEST_DETOUR: usize = 32;
/// What being in the window is worth, in matched tokens.
const RESUME_BONUS: usize = 5;
/// A match this long in the window means that the copy has gone on.
const RESUMED: usize = 3;
/// The shortest match of each class, and its hit rate before any evidence.
const LENGTHS: [(usize, f32); 7] = [(1, 0.25), (2, 0.4), (3, 0.48), (4, 0.6), (6, 0.72), (10, 0.85), (20, 0.97)];
/// The chance, before any evidence, that a known edit goes on as before once it has begun.
const EDIT_GOES_ON: f32 = 0.9;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Plain,
    /// Another match, as long, goes on differently.
    Contested,
    /// Close behind the place where a copy broke off.
    Resumed,
    /// The rest of an edit that has begun.
    Editing,
    /// Within a call that the template and a tool's schema spell out.
    Framing,
}

/// The rank of a match's length in `LENGTHS`, and its kind.
type Class = (usize, Kind);

/// `length` tokens before `next` equal the ending of the text, but for known edits.
#[derive(Clone, Copy)]
struct Match {
    next: usize,
    length: usize,
}

/// A token that may come next, and the chance that it does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suggestion {
    pub token: Token,
    pub chance: f32,
}

/// Where the text's ending stands against the text. A clone can go on through a draft, and leave the lookup as it was.
#[derive(Clone, Default)]
pub struct Cursor {
    /// Every earlier occurrence of the last token, in order.
    matches: Vec<Match>,
    best: Option<(Match, Kind)>,
    passage: Option<Passage>,
}

#[derive(Default)]
pub struct Lookup {
    /// The tools' likely calls, the prompt, and the reply.
    text: Vec<Token>,
    calls_end: usize,
    places: HashMap<Token, Vec<usize>>,
    cursor: Cursor,
    edits: Vec<Edit>,
    rates: HashMap<Class, HitRate>,
}

impl Lookup {
    pub fn new(calls: &[Token], prompt: &[Token]) -> Self {
        let mut lookup = Self { calls_end: calls.len(), ..Self::default() };
        let (head, tail) = prompt.split_at(prompt.len().saturating_sub(32));
        calls.iter().chain(head).for_each(|&token| lookup.index(token));
        tail.iter().for_each(|&token| lookup.append(token));
        lookup.cursor.passage = None;
        lookup
    }

    /// Adds a generated token.
    pub fn push(&mut self, token: Token) {
        self.learn_rates(token);
        self.learn_edit(token);
        self.append(token);
    }

    /// The cursor at the end of the text.
    pub fn cursor(&self) -> Cursor {
        self.cursor.clone()
    }

    pub fn suggest(&self, cursor: &Cursor) -> Option<Suggestion> {
        let copy = cursor.best.map(|(found, kind)| {
            let (class, prior) = class(found.length, kind);
            Suggestion { token: self.text[found.next], chance: self.rate(class, prior) }
        });
        let suggestion = match (self.edit_ahead(cursor), copy) {
            (Some(edit), Some(copy)) if edit.token != copy.token && edit.chance < 0.5 => {
                Some(Suggestion { chance: copy.chance * (1.0 - edit.chance), ..copy })
            }
            (Some(edit), Some(copy)) if edit.token == copy.token && edit.chance < copy.chance => Some(copy),
            (edit, copy) => edit.or(copy),
        };
        // An image's tokens are negative.
        suggestion.filter(|suggestion| suggestion.token >= 0)
    }

    /// Moves a cursor past `token`.
    pub fn advance(&self, cursor: &mut Cursor, token: Token) {
        if let Some(found) = self.copied(cursor, token) {
            cursor.passage = Some(Passage { next: found.next + 1, matched: found.length + 1, detour: Vec::new() });
        } else if let Some(passage) = &mut cursor.passage {
            passage.detour.push(token);
            cursor.passage.take_if(|passage| passage.detour.len() > LONGEST_DETOUR);
        }
        let mut shorter = std::mem::take(&mut cursor.matches).into_iter().peekable();
        for &at in self.places.get(&token).into_iter().flatten() {
            while shorter.next_if(|earlier| earlier.next < at).is_some() {}
            let before = shorter.next_if(|earlier| earlier.next == at).map_or(0, |earlier| earlier.length);
            cursor.matches.push(Match { next: at + 1, length: before + 1 });
        }
        if let Some(bridge) = self.match_across_edit(cursor) {
            cursor.matches.retain(|found| found.next != bridge.next);
            cursor.matches.insert(cursor.matches.partition_point(|found| found.next < bridge.next), bridge);
        }
        cursor.best = self.choose(cursor);
    }

    fn index(&mut self, token: Token) {
        self.places.entry(token).or_default().push(self.text.len());
        self.text.push(token);
    }

    fn append(&mut self, token: Token) {
        let mut cursor = std::mem::take(&mut self.cursor);
        self.advance(&mut cursor, token);
        self.index(token);
        // A match that ends at the new token has only now got something to propose.
        cursor.best = self.choose(&cursor);
        self.cursor = cursor;
    }

    /// The match that `token` continues, if that match amounts to copying a passage.
    fn copied(&self, cursor: &Cursor, token: Token) -> Option<Match> {
        let (found, kind) = cursor.best?;
        let is_copying = found.length >= if kind == Kind::Resumed { RESUMED } else { COPYING };
        (is_copying && self.text[found.next] == token).then_some(found)
    }

    /// The next token of the likeliest known edit that the passage has come to.
    fn edit_ahead(&self, cursor: &Cursor) -> Option<Suggestion> {
        let passage = cursor.passage.as_ref()?;
        let next_token = |edit: &Edit| {
            Some(Suggestion { token: *edit.apply(&self.text, passage)?.rest.first()?, chance: edit.chance() })
        };
        let mut likeliest = self.edits.iter().filter_map(next_token).max_by(|a, b| a.chance.total_cmp(&b.chance))?;
        if !passage.detour.is_empty() {
            likeliest.chance = self.rate((0, Kind::Editing), EDIT_GOES_ON);
        }
        Some(likeliest)
    }

    /// When a known edit is complete, the copy goes on behind it as if nothing had changed.
    fn match_across_edit(&self, cursor: &Cursor) -> Option<Match> {
        let passage = cursor.passage.as_ref()?;
        let mut applied = self.edits.iter().filter_map(|edit| edit.apply(&self.text, passage));
        let complete = applied.find(|edit| edit.rest.is_empty())?;
        Some(Match { next: complete.next, length: passage.matched + passage.detour.len() })
    }

    fn choose(&self, cursor: &Cursor) -> Option<(Match, Kind)> {
        let usable = || cursor.matches.iter().filter(|found| found.next < self.text.len());
        let distance =
            |found: &Match| found.next.checked_sub(cursor.passage.as_ref()?.next).filter(|&gap| gap < RESUME_WINDOW);
        // Ties go to the match nearest the broken copy, or else to the latest.
        let best = *usable().max_by_key(|found| match distance(found) {
            Some(gap) => (found.length + RESUME_BONUS, RESUME_WINDOW - gap),
            None => (found.length, 0),
        })?;
        let disagrees = |other: &Match| other.length >= best.length && self.text[other.next] != self.text[best.next];
        let kind = match distance(&best) {
            Some(_) => Kind::Resumed,
            None if usable().any(disagrees) => Kind::Contested,
            None if best.next < self.calls_end => Kind::Framing,
            None => Kind::Plain,
        };
        Some((best, kind))
    }

    fn rate(&self, class: Class, prior: f32) -> f32 {
        self.rates.get(&class).copied().unwrap_or_default().estimate(prior)
    }

    fn learn_rates(&mut self, token: Token) {
        let edit = self.edit_ahead(&self.cursor);
        match (edit, &self.cursor.passage) {
            (Some(_), Some(passage)) if passage.detour.is_empty() => {
                self.edits.iter_mut().for_each(|edit| edit.record(&self.text, passage, token));
            }
            (Some(edit), _) => self.rates.entry((0, Kind::Editing)).or_default().record(edit.token == token),
            _ => {}
        }
        // A miss that a known edit explains says nothing about copying.
        if let Some((found, kind)) = self.cursor.best
            && edit.is_none_or(|edit| edit.token != token)
        {
            self.rates.entry(class(found.length, kind).0).or_default().record(self.text[found.next] == token);
        }
    }

    fn learn_edit(&mut self, token: Token) {
        if let Some(found) = self.copied(&self.cursor, token)
            && let Some(passage) = &self.cursor.passage
            && let Some(edit) = Edit::made_in(&self.text, passage, found.next)
            && !self.edits.iter().any(|known| known.is_same_as(&edit))
        {
            self.edits.push(edit);
        }
    }
}

/// The class of a match, and that class's hit rate before any evidence.
fn class(length: usize, kind: Kind) -> (Class, f32) {
    let rank = LENGTHS.iter().rposition(|&(least, _)| length >= least).unwrap_or(0);
    let prior = LENGTHS[rank].1;
    match kind {
        Kind::Resumed if rank + 1 < LENGTHS.len() => ((rank, kind), prior.powf(0.6)),
        Kind::Framing => ((rank, kind), prior.powf(0.25)),
        Kind::Contested => ((rank, kind), prior * 0.5),
        _ => ((rank, Kind::Plain), prior),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What lookup would draft, at most `length` tokens, once it has seen `reply`.
    fn suggestions(prompt: &[Token], reply: impl IntoIterator<Item = Token>, length: usize) -> Vec<Suggestion> {
        let mut lookup = Lookup::new(&[], prompt);
        reply.into_iter().for_each(|token| lookup.push(token));
        let mut cursor = lookup.cursor();
        let next = || lookup.suggest(&cursor).inspect(|next| lookup.advance(&mut cursor, next.token));
        std::iter::from_fn(next).take(length).collect()
    }

    fn draft(prompt: &[Token], reply: impl IntoIterator<Item = Token>, length: usize) -> Vec<Token> {
        suggestions(prompt, reply, length).iter().map(|suggestion| suggestion.token).collect()
    }

    /// Three stretches of unique tokens, with `name` after the first two.
    fn file(name: &[Token]) -> Vec<Token> {
        [(100..130).collect(), name.to_vec(), (130..160).collect(), name.to_vec(), (160..190).collect()].concat()
    }

    #[test]
    fn the_longest_match_is_continued() {
        assert_eq!(draft(&[1, 2, 3, 4, 5, 9, 3, 7, 7], [2, 3], 2), [4, 5]);
        assert!(draft(&[1, 2, 3], [4], 8).is_empty());
    }

    #[test]
    fn a_loop_goes_round_and_an_image_is_never_proposed() {
        assert_eq!(draft(&[0], [1, 2, 1], 5), [2, 1, 2, 1, 2]);
        assert_eq!(draft(&[0], [1, 1], 3), [1, 1, 1]);
        assert_eq!(draft(&[1, 2, -7, -8, 3], [1], 5), [2]);
    }

    #[test]
    fn after_an_edit_the_passage_is_picked_up_where_it_broke_off() {
        // Token 121 also occurs later, behind the very token that the edit puts in.
        let prompt: Vec<_> = (100..200).chain([7, 121, 8, 9]).collect();
        assert_eq!(draft(&prompt, (100..120).chain([7, 121]), 3), [122, 123, 124]);
    }

    #[test]
    fn a_name_that_was_replaced_once_is_replaced_in_the_draft() {
        let renamings: [(&[Token], &[Token]); 3] = [(&[1, 2], &[3, 4, 5]), (&[1], &[1, 4, 5]), (&[1, 2, 3], &[1])];
        for (old, new) in renamings {
            let edited = file(new);
            let (written, rest) = edited.split_at(55 + new.len());
            assert_eq!(draft(&file(old), written.to_vec(), 20), rest[..20], "{old:?} to {new:?}");
        }
    }

    #[test]
    fn an_edit_that_the_reply_does_not_repeat_is_given_up() {
        let stretch = |index: Token| (100 * index..100 * index + 20).chain([1]);
        let prompt: Vec<_> = (1..10).flat_map(stretch).collect();
        let mut reply = prompt[..6 * 21 - 1].to_vec();
        reply[20] = 2;
        assert_eq!(draft(&prompt, reply[..41].to_vec(), 1), [2]);
        assert_eq!(draft(&prompt, reply, 1), [1]);
    }

    #[test]
    fn guesses_that_keep_missing_lose_their_chance() {
        assert!(suggestions(&[0], (1..60).flat_map(|fresh| [0, fresh]).chain([0]), 1)[0].chance < 0.05);
    }
}
