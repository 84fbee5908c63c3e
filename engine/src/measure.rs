//! Entry points for the benchmarks in `examples/`: the engine without HTTP, and llama.cpp without the engine.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use serde_json::Value;

use crate::engine::{Engine, Prepared};
use crate::llama::{Batch, Context, ContextOptions, Token};
use crate::load::{Loaded, load_model};
use crate::request::{Input, Request};
use crate::sampling::most_likely;
pub use crate::scheduler::Tally;
use crate::scheduler::{Event, Task};
use crate::settings::Settings;

/// Forward passes and nothing else.
pub struct Bare {
    context: Context,
    length: usize,
}

impl Bare {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Loaded { model, options, .. } = load_model(settings)?;
        Ok(Self { context: Context::new(&model, ContextOptions { rollback: 0, ..options })?, length: 0 })
    }

    pub fn weight_bytes(&self) -> u64 {
        self.context.model().weight_bytes()
    }

    /// The size of the sequence's memory, all of which a step reads.
    pub fn state_bytes(&self) -> usize {
        self.context.save(0, crate::llama::Extent::Whole).len()
    }

    /// Starts again, with a prompt of arbitrary tokens.
    pub fn prefill(&mut self, tokens: usize) -> Result<Duration> {
        self.context.clear(0);
        self.length = 0;
        let prompt = self.filler(tokens);
        let started = Instant::now();
        for chunk in prompt.chunks(self.context.options().batch) {
            self.context.decode(&Batch::of(0, self.length, chunk, 1))?;
            self.length += chunk.len();
        }
        Ok(started.elapsed())
    }

    /// Generates greedily, a token a pass.
    pub fn decode(&mut self, tokens: usize) -> Result<Duration> {
        let started = Instant::now();
        let mut token = 0;
        for _ in 0..tokens {
            self.context.decode(&Batch::of(0, self.length, &[token], 1))?;
            token = most_likely(self.context.logits(0)).context("the logits are not numbers")?;
            self.length += 1;
        }
        Ok(started.elapsed())
    }

    /// One pass with logits for each of `tokens`, as when a draft is verified. The tokens are then taken back.
    pub fn verify(&mut self, tokens: usize) -> Result<Duration> {
        let batch = Batch::of(0, self.length, &self.filler(tokens), tokens);
        let started = Instant::now();
        self.context.decode(&batch)?;
        let took = started.elapsed();
        self.context.truncate(0, self.length)?;
        Ok(took)
    }

    fn filler(&self, tokens: usize) -> Vec<Token> {
        (0..tokens).map(|index| (index * 7919 % self.context.model().vocabulary_size()) as Token).collect()
    }
}

/// The whole engine, with a reference answer standing in for the model's choices.
///
/// Every forward pass, draft and verification is real. This shows what drafting gains on a model that would give
/// that answer, when the model at hand is too small to.
pub struct Replay(Engine);

impl Replay {
    pub fn new(settings: &Settings) -> Result<Self> {
        Engine::start(settings).map(Self)
    }

    /// `request` is the body of a chat completion.
    pub fn run(&self, request: &Value, answer: &str) -> Result<Tally> {
        let engine = &self.0;
        let mut request = Request::parse(request.to_string().as_bytes(), engine.model.vocabulary_size(), Input::chat)?;
        let mut script = engine.model.tokenize(answer, false);
        script.truncate(request.max_tokens.unwrap_or(usize::MAX));
        request.max_tokens = Some(script.len().max(1));
        let Prepared { mut job, mut events, .. } = engine.prepare(request, engine.reserve()?)?;
        if let Task::Write(writer) = &mut job.task {
            writer.sampler.replay(script);
        }
        engine.submit(job)?;
        loop {
            match events.blocking_recv().context("the engine has stopped")? {
                Event::Text(..) | Event::Logprobs(_) | Event::Scored(_) => {}
                Event::Finished(_, tally) => return Ok(tally),
                Event::Failed(message) => bail!(message),
            }
        }
    }
}
