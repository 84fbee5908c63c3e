//! Gives a new request the slot, and the cached state, that spare it the most prefill.

use std::time::Instant;

use anyhow::Result;

use super::{Job, Scheduler, Slot, Stream, Tally};
use crate::cache::{Prefix, Snapshot, checkpoint_places, common_prefix};
use crate::llama::{Extent, Token};
use crate::prompt::Prompt;

/// Fewer tokens than this are computed faster than a whole state is copied.
const WORTH_COPYING: usize = 64;

impl Scheduler {
    /// Starts a job in a free slot, of which there must be one.
    pub(super) fn admit(&mut self, job: Job) {
        let started = Instant::now();
        let prompt = &job.prompt;
        let wanted = if job.use_cache { &prompt.tokens[..] } else { &[] };
        let cached = self.slots.iter().map(|slot| &slot.prefix).chain(self.shelf.prefixes());
        let parted = cached.map(|prefix| common_prefix(&prefix.tokens, wanted)).max().unwrap_or(0);
        let sequence = self.choose_slot(wanted);
        if self.slots[sequence].prefix.tokens.len() >= self.reusable(sequence, wanted) + WORTH_COPYING {
            self.save(sequence);
        }
        let reused = self.fetch(sequence, wanted).and_then(|()| self.rewind(sequence, prompt, wanted));
        let cached_tokens = reused.unwrap_or_else(|error| {
            note!("note: a cached prompt could not be restored: {error:#}");
            self.forget(sequence);
            0
        });
        self.metrics.cached_tokens.add(cached_tokens);

        let places =
            || checkpoint_places(wanted, prompt.images.round_down(parted), |token| self.model.ends_turn(token));
        let checkpoint_places = if self.model.needs_checkpoints() { places() } else { Vec::new() };
        let slot = &mut self.slots[sequence];
        if job.follows_the_user {
            slot.prefix.anchor = checkpoint_places.last().copied();
        }
        slot.unsaved = false;
        slot.stream = Some(Stream {
            lookup: self.drafter.begin(sequence, &job.calls, &prompt.tokens, prompt.images.position(cached_tokens)),
            checkpoint_places,
            tally: Tally { prompt_tokens: prompt.tokens.len(), cached_tokens, ..Tally::default() },
            finish: None,
            started,
            job,
        });
    }

    fn reusable(&self, sequence: usize, prompt: &[Token]) -> usize {
        let Slot { prefix, stream, .. } = &self.slots[sequence];
        let is_private = stream.as_ref().is_some_and(|stream| !stream.job.use_cache);
        if is_private { 0 } else { prefix.reusable(prompt, self.model.needs_checkpoints()) }
    }

    /// Whether `prefix` is a conversation that may go on, and of which the prompt would overwrite much. The prompt is
    /// another conversation's if it parts before the end of the second turn: the first is the system's, with the tools.
    fn would_displace(&self, prefix: &Prefix, prompt: &[Token]) -> bool {
        let (held, shared) = (prefix.tokens.len(), common_prefix(&prefix.tokens, prompt));
        let shared_turns = prefix.tokens[..shared].iter().filter(|&&token| self.model.ends_turn(token)).take(2).count();
        held >= shared + WORTH_COPYING && (shared_turns < 2 || held > 2 * shared)
    }

    /// The free slot that the prompt continues; failing that an empty one, or the one unused for longest.
    fn choose_slot(&self, prompt: &[Token]) -> usize {
        let free = (0..self.slots.len()).filter(|&sequence| self.slots[sequence].stream.is_none());
        let preference = |&sequence: &usize| {
            let (slot, reusable) = (&self.slots[sequence], self.reusable(sequence, prompt));
            let held = slot.prefix.tokens.len();
            let continued = 2 * reusable >= held && !self.would_displace(&slot.prefix, prompt)
                || 2 * reusable > prompt.len() && reusable < WORTH_COPYING;
            (std::cmp::Reverse(if continued { reusable } else { 0 }), slot.last_used.filter(|_| held > 0))
        };
        free.min_by_key(preference).expect("a job is admitted only to a free slot")
    }

    /// Copies in the state of another slot, of the shelf or of a file, if that covers clearly more of the prompt. A
    /// conversation that the prompt displaces goes on the shelf.
    fn fetch(&mut self, sequence: usize, prompt: &[Token]) -> Result<()> {
        let (in_a_slot, source) =
            (0..self.slots.len()).map(|s| (self.reusable(s, prompt), s)).max().unwrap_or_default();
        let (own, on_the_shelf) = (self.reusable(sequence, prompt), self.shelf.reusable(prompt));
        let in_memory = in_a_slot.max(on_the_shelf);
        let from_disk = self.disk.as_mut().filter(|disk| disk.reusable(prompt) >= in_memory + WORTH_COPYING);
        let (fetched, was_shelved) = match from_disk.and_then(|disk| disk.load(prompt)) {
            Some(snapshot) => (Some(snapshot), false),
            None if in_memory < own + WORTH_COPYING => (None, false),
            None if on_the_shelf > in_a_slot => (self.shelf.take(prompt), true),
            None => (Some(self.snapshot(source)), false),
        };
        // A request that is off the cache is being timed cold, and must not pay for a copy.
        if !prompt.is_empty() && self.shelf.is_open() && self.would_displace(&self.slots[sequence].prefix, prompt) {
            let displaced = self.snapshot(sequence);
            self.shelf.put(displaced);
        }
        let Some(snapshot) = fetched else { return Ok(()) };
        self.forget(sequence);
        self.context.restore(sequence, Extent::Whole, &snapshot.state)?;
        if let Some(head) = self.drafter.head() {
            head.restore(sequence, &snapshot.head_state);
        }
        self.slots[sequence].prefix = snapshot.prefix.clone();
        if was_shelved && self.would_displace(&snapshot.prefix, prompt) {
            self.shelf.put(snapshot);
        }
        Ok(())
    }

    /// Cuts the slot back to what it shares with `wanted`, and returns that length.
    fn rewind(&mut self, sequence: usize, prompt: &Prompt, wanted: &[Token]) -> Result<usize> {
        let length = prompt.images.round_down(self.reusable(sequence, wanted));
        if length == 0 {
            self.forget(sequence);
        } else {
            self.slots[sequence].prefix.cut_back(&mut self.context, sequence, length, &prompt.images)?;
        }
        Ok(length)
    }

    fn snapshot(&mut self, sequence: usize) -> Snapshot {
        Snapshot {
            prefix: self.slots[sequence].prefix.clone(),
            state: self.context.save(sequence, Extent::Whole),
            head_state: self.drafter.head().map(|head| head.save(sequence)).unwrap_or_default(),
        }
    }

    /// Writes a slot to the cache folder, unless the folder has nearly all of it.
    pub(super) fn save(&mut self, sequence: usize) {
        let slot = &mut self.slots[sequence];
        let tokens = &slot.prefix.tokens;
        let is_new = self.disk.as_ref().is_some_and(|disk| disk.holds(tokens) + WORTH_COPYING <= tokens.len());
        if std::mem::take(&mut slot.unsaved) && is_new {
            let snapshot = self.snapshot(sequence);
            self.disk.as_mut().expect("`is_new` saw it").store(snapshot);
        }
    }
}
