//! Drafts with a head. A head makes its whole draft in one call, so its guesses after the first are free.

use std::sync::Once;
use std::time::Instant;

use anyhow::Result;

use super::compose::{Network, Price, Wanted};
use crate::llama::{Guess, Head, Token};

pub struct DraftHead {
    pub head: Head,
    /// Each sequence's draft for the step in hand.
    drafts: Vec<Option<Vec<Guess>>>,
    /// The recent time of a call.
    seconds: f32,
    /// Falls while the head is not used, so that one slow call does not rule it out for good.
    doubt: f32,
    complaint: Once,
}

impl DraftHead {
    pub fn new(head: Head, sequences: usize) -> Self {
        Self { head, drafts: vec![None; sequences], seconds: 0.0, doubt: 1.0, complaint: Once::new() }
    }

    pub fn forget(&mut self, sequence: usize) {
        self.settle(sequence, 0, 0);
    }

    pub fn settle(&mut self, sequence: usize, accepted: usize, position: usize) {
        self.doubt = if self.drafts[sequence].take().is_some() { 1.0 } else { 0.99 * self.doubt };
        self.head.settle(sequence, accepted, position);
    }

    fn draft(&mut self, stream: &Wanted) -> Vec<Guess> {
        let started = Instant::now();
        let draft = self.head.draft(stream.sequence, stream.position, stream.text[stream.text.len() - 1]);
        let seconds = started.elapsed().as_secs_f32();
        // A slow call is usually an interruption, or the first of its shape; a fast one is never an accident.
        let is_slower = self.seconds > 0.0 && seconds > self.seconds;
        self.seconds = if is_slower { 0.8 * self.seconds + 0.2 * seconds } else { seconds };
        draft.unwrap_or_else(|error| {
            self.complaint.call_once(|| note!("note: the drafting head made no draft: {error:#}"));
            Vec::new()
        })
    }
}

/// The head's guesses after `draft`. It has none once the draft has parted from its own.
fn after<'a>(own: &'a [Guess], draft: &[Token]) -> &'a [Guess] {
    match own.split_at_checked(draft.len()) {
        Some((before, rest)) if before.iter().map(|guess| guess.token).eq(draft.iter().copied()) => rest,
        _ => &[],
    }
}

impl Network for DraftHead {
    fn price(&self, stream: &Wanted, draft: &[Token]) -> Price {
        let length = self.head.length();
        let (first, guesses) = match &self.drafts[stream.sequence] {
            Some(own) => (0.0, after(own, draft).len()),
            None if stream.room > length => (self.seconds * self.doubt, length.saturating_sub(draft.len())),
            None => (0.0, 0),
        };
        Price { backlog: 0.0, first, each_further: 0.0, guesses }
    }

    fn guess(&mut self, stream: &Wanted, draft: &[Token], _: Option<Token>) -> Result<Option<Guess>> {
        let own = self.drafts[stream.sequence].take().unwrap_or_else(|| self.draft(stream));
        Ok(after(self.drafts[stream.sequence].insert(own), draft).first().copied())
    }
}
