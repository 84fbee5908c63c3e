//! The changes that a reply makes to a passage that it copies, such as a new name for a variable.

use crate::llama::Token;

/// A longer change is a rewrite, which is unlikely to come again.
const LONGEST: usize = 16;

/// A passage that the reply is copying, or was until lately.
#[derive(Clone)]
pub struct Passage {
    /// The place in the text of the first token that has not been copied.
    pub next: usize,
    /// The length of the match that ended there.
    pub matched: usize,
    /// What the reply has written since it left the passage.
    pub detour: Vec<Token>,
}

pub struct Edit {
    /// For an insertion or a deletion, the token that it follows. Any other edit is known by what it replaces.
    after: Option<Token>,
    original: Vec<Token>,
    replacement: Vec<Token>,
    /// At how many places since the reply could have begun this edit, and at how many it did.
    places: u32,
    begun: u32,
}

/// An edit at one place in a passage.
pub struct Application<'a> {
    /// What the reply has yet to write there.
    pub rest: &'a [Token],
    /// Where the copy goes on after that.
    pub next: usize,
}

impl Edit {
    /// The edit that the detour made, given that the reply has taken up the passage again and copied `text[resumed]`.
    pub fn made_in(text: &[Token], passage: &Passage, resumed: usize) -> Option<Self> {
        let (mut original, mut replacement) = (text.get(passage.next..resumed)?, &passage.detour[..]);
        while let ([rest @ .., last], [rest_of_new @ .., new_last]) = (original, replacement)
            && last == new_last
        {
            (original, replacement) = (rest, rest_of_new);
        }
        if original.len().max(replacement.len()) > LONGEST || original == replacement {
            return None;
        }
        let after = (original.is_empty() || replacement.is_empty()).then(|| text[passage.next - 1]);
        Some(Self { after, original: original.to_vec(), replacement: replacement.to_vec(), places: 0, begun: 0 })
    }

    /// `None` unless the passage has come to a place for this edit, and the reply has written nothing else there.
    pub fn apply<'a>(&'a self, text: &'a [Token], passage: &Passage) -> Option<Application<'a>> {
        let (before, ahead) = text.split_at(passage.next);
        if !ahead.starts_with(&self.original) || self.after.is_some_and(|token| before.last() != Some(&token)) {
            return None;
        }
        let next = passage.next + self.original.len();
        // A deletion shows only in the token that follows it.
        let (whole, next) = match &self.replacement[..] {
            [] => (text.get(next..=next)?, next + 1),
            replacement => (replacement, next),
        };
        Some(Application { rest: whole.strip_prefix(&passage.detour[..])?, next })
    }

    /// The chance that the reply begins this edit at its next place. A first edit counts as two and a half of three.
    pub fn chance(&self) -> f32 {
        (self.begun as f32 + 2.5) / (self.places as f32 + 3.0)
    }

    /// Learns from the token that the reply wrote in a passage that it has copied up to here.
    pub fn record(&mut self, text: &[Token], passage: &Passage, written: Token) {
        if let Some(has_begun) = self.apply(text, passage).map(|edit| edit.rest.first() == Some(&written)) {
            self.places += 1;
            self.begun += u32::from(has_begun);
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.after, &self.original, &self.replacement) == (other.after, &other.original, &other.replacement)
    }
}
