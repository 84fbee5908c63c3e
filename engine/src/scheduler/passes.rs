//! The two kinds of forward pass: a chunk of a prompt, and a step of every reply.

use std::time::Instant;

use anyhow::{Context as _, Result};

use super::{Scheduler, Stream};
use crate::draft::{Proposal, Wanted};
use crate::llama::{Batch, Extent};

/// How long a chunk of a prompt may keep other streams from their next token.
const PREFILL_TURN_SECONDS: f32 = 0.25;
/// Smaller chunks would spend their time fetching weights.
const SMALLEST_CHUNK: usize = 32;

impl Scheduler {
    /// Reads one chunk of one prompt: the oldest, unless another would be done within this turn.
    pub(super) fn prefill(&mut self) {
        let batch = self.context.options().batch;
        let shared = self.slots.iter().any(|slot| slot.stream.as_ref().is_some_and(Stream::is_generating));
        let in_a_turn = (self.prefill_tokens_per_second * PREFILL_TURN_SECONDS) as usize;
        let chunk =
            if shared { (in_a_turn / SMALLEST_CHUNK * SMALLEST_CHUNK).clamp(SMALLEST_CHUNK, batch) } else { batch };
        let unread = self.slots.iter().enumerate().filter_map(|(sequence, slot)| {
            let stream = slot.stream.as_ref().filter(|stream| !stream.is_generating())?;
            let is_long = stream.is_scoring() || stream.text().len() - slot.prefix.tokens.len() > chunk;
            Some((is_long, stream.started, sequence))
        });
        let Some((_, _, sequence)) = unread.min() else { return };
        match self.read_chunk(sequence, chunk) {
            Ok(()) => self.deliver(sequence),
            Err(error) => self.fail(sequence, &error),
        }
    }

    fn read_chunk(&mut self, sequence: usize, chunk: usize) -> Result<()> {
        let (stream, prefix) = self.slots[sequence].busy();
        let (prompt, start) = (&stream.job.prompt, prefix.tokens.len());
        // Scoring reads the prompt's last token again with each reply, for its logits.
        let to_read = prompt.tokens.len() - usize::from(stream.is_scoring());
        if start >= to_read {
            return self.score(sequence);
        }
        let position = prompt.images.position(start);
        let next_image = prompt.images.next(start);
        if let Some((_, image)) = next_image.filter(|&(at, _)| at == start) {
            let projector = self.projector.as_ref().context("no projector is loaded")?;
            projector.evaluate(image, &mut self.context, sequence, position)?;
            prefix.tokens.extend(&prompt.tokens[start..start + image.tokens()]);
            self.metrics.prompt_tokens.add(image.tokens());
            if let Some(head) = self.drafter.head() {
                head.resume(sequence, 0);
            }
            return Ok(());
        }

        let checkpoint = stream.checkpoint_places.iter().copied().find(|&place| place > start);
        let breaks = next_image.map(|(at, _)| at).into_iter().chain(checkpoint);
        let end = breaks.fold(to_read.min(start + chunk), usize::min);
        let is_last = end == prompt.tokens.len();
        let batch = Batch::of(sequence, position, &prompt.tokens[start..end], is_last.into());
        let started = Instant::now();
        self.context.decode(&batch)?;
        if batch.len() >= SMALLEST_CHUNK {
            self.prefill_tokens_per_second = batch.len() as f32 / started.elapsed().as_secs_f32();
        }
        prefix.tokens.extend(&prompt.tokens[start..end]);
        self.metrics.prompt_tokens.add(batch.len());
        if checkpoint == Some(end) {
            prefix.checkpoint(self.context.save(sequence, Extent::Checkpoint));
        }
        // A head needs this pass's hidden states. A draft model reads the prompt later, if it is worth asking.
        if let Some(head) = self.drafter.head().filter(|_| !stream.is_scoring()) {
            head.observe(&batch)?;
        }
        if is_last {
            stream.generate(self.context.logits(batch.len() - 1), &self.model)?;
            self.metrics.generated_tokens.add(1);
        }
        Ok(())
    }

    /// Advances every stream that is writing, by one token and as much of its draft as holds.
    pub(super) fn decode(&mut self) {
        let sequences = self.sequences(Stream::is_generating);
        if sequences.is_empty() {
            return;
        }
        match self.step(&sequences) {
            Ok(()) => sequences.into_iter().for_each(|sequence| self.deliver(sequence)),
            Err(error) => sequences.into_iter().for_each(|sequence| self.fail(sequence, &error)),
        }
    }

    fn step(&mut self, sequences: &[usize]) -> Result<()> {
        let (mut batch, proposals) = self.draft(sequences)?;
        let started = Instant::now();
        self.context.decode(&batch)?;
        self.drafter.timed(&proposals, started.elapsed());

        let mut row = 0;
        let mut verdicts = Vec::new();
        for (&sequence, proposal) in sequences.iter().zip(&proposals) {
            verdicts.push(self.verify(sequence, row, proposal));
            row += 1 + proposal.tokens.len();
        }
        if let Some(head) = self.drafter.head() {
            if let [Ok(accepted)] = verdicts[..] {
                batch.truncate(1 + accepted);
            }
            head.observe(&batch)?;
        }
        for ((&sequence, proposal), verdict) in sequences.iter().zip(&proposals).zip(verdicts) {
            match verdict {
                Ok(accepted) => {
                    let stream = self.slots[sequence].busy().0;
                    let generated = &stream.text()[stream.text().len() - accepted - 1..];
                    self.drafter.settle(sequence, proposal, generated, stream.position());
                }
                Err(error) => self.fail(sequence, &error),
            }
        }
        Ok(())
    }

    /// A batch with each stream's last token and its draft.
    fn draft(&mut self, sequences: &[usize]) -> Result<(Batch, Vec<Proposal>)> {
        let capacity = self.context.options().tokens_per_sequence;
        let wanted = |&sequence: &usize| {
            let stream = self.slots[sequence].stream.as_ref()?;
            let (text, position, lookup) = (stream.text(), stream.position(), stream.lookup.as_ref());
            Some(Wanted {
                sequence,
                text,
                position,
                lookup,
                limit: stream.tokens_left() - 1,
                room: capacity - text.len(),
            })
        };
        let streams: Vec<_> = sequences.iter().filter_map(wanted).collect();
        let proposals = self.drafter.propose(&streams)?;
        let mut batch = Batch::default();
        for (stream, proposal) in streams.iter().zip(&proposals) {
            let run = [&stream.text[stream.text.len() - 1..], &proposal.tokens].concat();
            batch.push(stream.sequence, stream.position, &run, run.len());
        }
        Ok((batch, proposals))
    }

    /// The verification loop of every drafter: generates from each row in turn, for as long as the token generated is
    /// the one that the next row was computed from. Takes the other rows back, and returns how many drafts held.
    fn verify(&mut self, sequence: usize, first_row: usize, proposal: &Proposal) -> Result<usize> {
        let (stream, prefix) = self.slots[sequence].busy();
        let mut accepted = 0;
        loop {
            let token = stream.generate(self.context.logits(first_row + accepted), &self.model)?;
            if stream.finish.is_some() || proposal.tokens.get(accepted) != Some(&token) {
                break;
            }
            accepted += 1;
        }
        if accepted < proposal.tokens.len() {
            self.context.truncate(sequence, stream.position())?;
        }
        let text = stream.text();
        prefix.tokens.extend(&text[prefix.tokens.len()..text.len() - 1]);

        stream.tally.steps += 1;
        stream.tally.drafted += proposal.tokens.len();
        stream.tally.accepted += accepted;
        self.metrics.decode_steps.add(1);
        self.metrics.drafted_tokens.add(proposal.tokens.len());
        self.metrics.accepted_tokens.add(accepted);
        self.metrics.generated_tokens.add(1 + accepted);
        Ok(accepted)
    }
}
