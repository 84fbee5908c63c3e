//! One request on its way through the scheduler.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender};

use crate::draft::Lookup;
use crate::llama::{Model, Token};
use crate::prompt::Prompt;
use crate::sampling::Sampler;
use crate::transcript::Transcript;

pub struct Job {
    /// The scheduler appends the reply to its tokens.
    pub prompt: Prompt,
    pub sampler: Sampler,
    pub transcript: Transcript,
    /// Control tokens that appear in the text.
    pub visible: Vec<Token>,
    pub max_tokens: usize,
    pub use_cache: bool,
    /// Dropping the receiver cancels the job.
    pub events: UnboundedSender<Event>,
    /// Its place among the requests that run or wait.
    pub place: OwnedSemaphorePermit,
}

pub enum Event {
    /// The text of one step, with the tally up to its last token.
    Text(String, Tally),
    Finished(Finish, Tally),
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    EndToken,
    StopString,
    Length,
}

/// What a reply has taken so far, by the engine's own count and clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    /// Always 1 + `steps` + `accepted`, an end token included.
    pub generated: usize,
    pub drafted: usize,
    pub accepted: usize,
    /// Forward passes after the first token.
    pub steps: usize,
    /// From leaving the queue to the first token.
    pub prefill: Duration,
    /// From the first token to the last.
    pub decode: Duration,
}

impl Tally {
    /// As it stood at the last token that has text, which an end token has not.
    pub(crate) fn up_to_last_text(self, finish: Option<Finish>) -> Self {
        Self { generated: self.generated - usize::from(finish == Some(Finish::EndToken)), ..self }
    }

    pub fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.generated,
            "total_tokens": self.prompt_tokens + self.generated,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        })
    }

    /// Under llama.cpp's names, which clients already read.
    pub fn timings(&self) -> Value {
        json!({
            "cache_n": self.cached_tokens,
            "prompt_n": self.prompt_tokens - self.cached_tokens,
            "prompt_ms": self.prefill.as_secs_f64() * 1e3,
            "predicted_n": self.generated,
            "predicted_ms": self.decode.as_secs_f64() * 1e3,
            "draft_n": self.drafted,
            "draft_n_accepted": self.accepted,
            "decode_steps": self.steps,
        })
    }
}

pub struct Stream {
    pub job: Job,
    pub lookup: Option<Lookup>,
    pub checkpoint_places: Vec<usize>,
    pub started: Instant,
    pub tally: Tally,
    pub finish: Option<Finish>,
}

impl Stream {
    pub fn text(&self) -> &[Token] {
        &self.job.prompt.tokens
    }

    pub fn is_generating(&self) -> bool {
        self.tally.generated > 0
    }

    /// The position of the last token, which the model has yet to read.
    pub fn position(&self) -> usize {
        self.job.prompt.images.position(self.text().len() - 1)
    }

    pub fn tokens_left(&self) -> usize {
        self.job.max_tokens - self.tally.generated
    }

    /// Chooses the next token and adds it to the reply, which it may finish.
    pub fn generate(&mut self, logits: &mut [f32], model: &Model) -> Result<Token> {
        let job = &mut self.job;
        let token = job.sampler.next(logits, &job.prompt.tokens)?;
        job.prompt.tokens.push(token);
        if let Some(lookup) = &mut self.lookup {
            lookup.push(token);
        }
        if self.tally.generated == 0 {
            self.tally.prefill = self.started.elapsed();
        } else {
            self.tally.decode = self.started.elapsed() - self.tally.prefill;
        }
        self.tally.generated += 1;
        self.finish = if model.ends_turn(token) {
            Some(Finish::EndToken)
        } else if job.transcript.push(&model.piece(token, job.visible.contains(&token))) {
            Some(Finish::StopString)
        } else {
            (self.tally.generated == job.max_tokens).then_some(Finish::Length)
        };
        Ok(token)
    }

    /// Sends the text that is ready.
    pub fn flush(&mut self) {
        let transcript = &mut self.job.transcript;
        let text = if self.finish.is_some() { transcript.take_rest() } else { transcript.take() };
        if !text.is_empty() {
            let _ = self.job.events.send(Event::Text(text, self.tally.up_to_last_text(self.finish)));
        }
    }
}
