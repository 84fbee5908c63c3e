//! One request on its way through the scheduler.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender};

use crate::draft::Lookup;
use crate::llama::{Model, Token};
use crate::logprobs::TokenLogprobs;
use crate::prompt::Prompt;
use crate::sampling::Sampler;
use crate::score::{ScoredToken, Scorer};
use crate::transcript::Transcript;

pub struct Job {
    /// The scheduler appends the reply to its tokens.
    pub prompt: Prompt,
    pub task: Task,
    /// What lookup may copy besides the prompt: a call of each tool.
    pub calls: Vec<Token>,
    /// The last message is the user's, and not a tool's result.
    pub follows_the_user: bool,
    pub use_cache: bool,
    /// Dropping the receiver cancels the job.
    pub events: UnboundedSender<Event>,
    /// Its place among the requests that run or wait.
    pub place: OwnedSemaphorePermit,
}

/// What follows the reading of the prompt.
pub enum Task {
    Write(Box<Writer>),
    Score(Box<Scorer>),
}

pub struct Writer {
    pub sampler: Sampler,
    pub transcript: Transcript,
    /// Control tokens that appear in the text.
    pub visible: Vec<Token>,
    /// A grammar reads a control token as its name. Hiding one would leave text that the grammar never allowed.
    pub shows_all: bool,
    pub max_tokens: usize,
    /// `None` when no log probabilities are wanted.
    pub top_logprobs: Option<usize>,
    pub unsent_logprobs: Vec<TokenLogprobs>,
}

pub enum Event {
    /// The tokens of one step, ahead of its text.
    Logprobs(Vec<TokenLogprobs>),
    /// The text of one step, with the tally up to its last token.
    Text(String, Tally),
    Finished(Finish, Tally),
    /// The last event of a scoring job: the tokens of each reply.
    Scored(Vec<Vec<ScoredToken>>),
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    EndToken,
    /// With its place among the request's, which the template's follow.
    StopString(usize),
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

    pub fn is_scoring(&self) -> bool {
        matches!(self.job.task, Task::Score(_))
    }

    /// The position of the last token, which the model has yet to read.
    pub fn position(&self) -> usize {
        self.job.prompt.images.position(self.text().len() - 1)
    }

    pub fn tokens_left(&self) -> usize {
        match &self.job.task {
            Task::Write(writer) => writer.max_tokens - self.tally.generated,
            Task::Score(_) => 0,
        }
    }

    /// Chooses the next token and adds it to the reply, which it may finish.
    pub fn generate(&mut self, logits: &mut [f32], model: &Model) -> Result<Token> {
        let Job { prompt, task: Task::Write(writer), .. } = &mut self.job else {
            bail!("a scoring job writes nothing")
        };
        // The sampler overwrites the logits.
        let raw = writer.top_logprobs.map(|top| (logits.to_vec(), top));
        let token = writer.sampler.next(logits, &prompt.tokens)?;
        if let Some((logits, top)) = raw {
            writer.unsent_logprobs.push(TokenLogprobs::new(&logits, token, top, model));
        }
        prompt.tokens.push(token);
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
        } else if let Some(place) =
            writer.transcript.push(&model.piece(token, writer.shows_all || writer.visible.contains(&token)))
        {
            Some(Finish::StopString(place))
        } else {
            (self.tally.generated == writer.max_tokens).then_some(Finish::Length)
        };
        Ok(token)
    }

    /// Sends the text that is ready.
    pub fn flush(&mut self) {
        let Task::Write(writer) = &mut self.job.task else { return };
        if !writer.unsent_logprobs.is_empty() {
            let _ = self.job.events.send(Event::Logprobs(std::mem::take(&mut writer.unsent_logprobs)));
        }
        let transcript = &mut writer.transcript;
        let text = if self.finish.is_some() { transcript.take_rest() } else { transcript.take() };
        if !text.is_empty() {
            let _ = self.job.events.send(Event::Text(text, self.tally.up_to_last_text(self.finish)));
        }
    }
}
