//! An OpenAI-compatible server with no model behind it and a known clock.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};

use super::http::{COMPLETIONS, Connection, Request, Server};

const WORDS: [&str; 16] =
    ["the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "with", "was", "on", "be", "by", "at"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Quirk {
    /// Sends a role-only chunk at once, long before the first token.
    RoleFirst,
    /// Sends comments and empty deltas while the prompt is being read.
    Keepalive,
    /// Ends lines with CRLF and puts no space after `data:`.
    Crlf,
    /// Emits multi-byte text and cuts every event inside a character.
    Split,
    /// Emits the first half of the tokens as `reasoning_content`.
    Reasoning,
    /// Holds everything back and sends it as one chunk at the end.
    Buffered,
    /// Never reports token counts.
    NoUsage,
    /// Sends the finish and usage chunks 0.3 s after the last token.
    LateUsage,
    /// Reports nine tenths of each prompt as served from a prefix cache.
    Cached,
    /// Silently reads only the first 2,048 prompt tokens.
    Truncate,
    /// Sends an error object halfway, under status 200.
    ErrorMid,
    /// Closes the connection halfway, with no finish reason.
    Cut,
    /// Stops sending halfway and keeps the connection open.
    Stall,
    /// Has llama-server's routes, running counts and timings.
    LlamaCpp,
}

/// Streams words on a schedule. A prompt has one token for every four bytes of its messages as JSON.
#[derive(Debug, Clone, Parser)]
pub struct Script {
    /// 0 picks a free one.
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// Seconds to the first token.
    #[arg(long, default_value_t = 0.02)]
    pub ttft: f64,
    /// Seconds between chunks.
    #[arg(long, default_value_t = 0.002)]
    pub step: f64,
    /// Tokens a chunk, as under speculation.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    pub per_step: u64,
    /// Tokens a reply, unless the request's cap is lower.
    #[arg(long, default_value_t = 24)]
    pub tokens: u64,
    /// The index of a token to replace with another word.
    #[arg(long)]
    pub diverge_at: Option<u64>,
    /// Repeat the first so many words for ever.
    #[arg(long)]
    pub cycle: Option<std::num::NonZeroU64>,
    /// Take 0.4 s longer over a request that holds this text.
    #[arg(long)]
    pub slow_on: Option<String>,
    /// Refuse a prompt of more tokens than this.
    #[arg(long)]
    pub context: Option<u64>,
    /// The model that it lists.
    #[arg(long, default_value = "scripted")]
    pub model: String,
    #[arg(long = "quirk")]
    pub quirks: Vec<Quirk>,
    /// Require this bearer token.
    #[arg(long)]
    pub api_key: Option<String>,
    /// Append each finished reply's true timing to this file.
    #[arg(long)]
    pub log: Option<PathBuf>,
}

impl Default for Script {
    fn default() -> Self {
        Self::parse_from(["scripted_server"])
    }
}

impl Script {
    pub fn ttft(self, ttft: f64) -> Self {
        Self { ttft, ..self }
    }

    pub fn step(self, step: f64) -> Self {
        Self { step, ..self }
    }

    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens, ..self }
    }

    pub fn per_step(self, per_step: u64) -> Self {
        Self { per_step, ..self }
    }

    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    pub fn start(self) -> Server {
        let running = AtomicUsize::new(0);
        let started = Server::start_on(self.port, move |request, connection| {
            if request.path == "/metrics" && self.has(Quirk::LlamaCpp) {
                let running = running.load(Ordering::SeqCst);
                return connection
                    .respond(200, format!("llamacpp:requests_processing {running}\nllamacpp:requests_deferred 0\n"));
            }
            running.fetch_add(1, Ordering::SeqCst);
            let answered = self.answer(request, connection);
            running.fetch_sub(1, Ordering::SeqCst);
            answered
        });
        started.unwrap_or_else(|error| panic!("cannot listen: {error}"))
    }

    /// Answers one request. A test's own [`Server::start`] can hand over the requests that it has no plan for.
    pub fn answer(&self, request: &Request, connection: &mut Connection) -> io::Result<()> {
        let error = |message: &str| json!({"error": {"message": message}});
        let sent_key = request.headers.get("authorization").map_or("", |value| value.trim_start_matches("Bearer "));
        if self.api_key.as_ref().is_some_and(|key| key != sent_key) {
            return connection.respond(401, error(&format!("invalid API key: {sent_key}")));
        }
        let llama = self.has(Quirk::LlamaCpp);
        let prompt_tokens = (request.body["messages"].to_string().len() as u64 / 4).max(1);
        let page = match request.path.as_str() {
            COMPLETIONS if self.context.is_some_and(|context| prompt_tokens > context) => {
                return connection.respond(400, error("the request exceeds the available context size"));
            }
            COMPLETIONS => return Stream::new(self, request, prompt_tokens, connection).run(),
            "/health" => json!({"status": "ok"}),
            "/v1/models" => json!({"data": [{"id": self.model, "owned_by": if llama { "llamacpp" } else { "tests" }}]}),
            "/v1/chat/completions/input_tokens" if llama => json!({"input_tokens": prompt_tokens}),
            "/props" if llama => json!({
                "build_info": "b1-scripted", "model_path": format!("/models/{}.gguf", self.model), "total_slots": 4,
                "default_generation_settings": {"n_ctx": self.context},
            }),
            _ => return connection.respond(404, error("no such route")),
        };
        connection.respond(200, page)
    }

    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn word(&self, index: u64) -> String {
        let scrambled = (self.cycle.map_or(index, |cycle| index % cycle) + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_pow(3)
            >> 60;
        match self.diverge_at {
            Some(at) if at == index => " OTHER".to_owned(),
            _ if self.has(Quirk::Split) => " 語".to_owned(),
            _ => format!(" {}", WORDS[scrambled as usize]),
        }
    }
}

/// One streamed completion.
struct Stream<'a> {
    script: &'a Script,
    request: &'a Request,
    connection: &'a mut Connection,
    prompt_tokens: u64,
    tokens: u64,
    stops_by_itself: bool,
    sent: Vec<Instant>,
}

impl<'a> Stream<'a> {
    fn new(script: &'a Script, request: &'a Request, prompt_tokens: u64, connection: &'a mut Connection) -> Self {
        let body = &request.body;
        let cap = body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64()).unwrap_or(script.tokens);
        let natural = if body["ignore_eos"] == true && script.has(Quirk::LlamaCpp) { cap } else { script.tokens };
        let prompt_tokens = if script.has(Quirk::Truncate) { prompt_tokens.min(2048) } else { prompt_tokens };
        let (tokens, stops_by_itself) = (cap.min(natural).max(1), cap > natural);
        Self { script, request, connection, prompt_tokens, tokens, stops_by_itself, sent: Vec::new() }
    }

    fn run(mut self) -> io::Result<()> {
        self.connection.begin_stream()?;
        self.prefill()?;
        if self.decode()? {
            self.log()?;
            self.finish()?;
        } else if self.script.has(Quirk::ErrorMid) {
            self.event(json!({"error": {"message": "engine out of memory", "type": "server_error", "code": 500}}))?;
            self.event("[DONE]")?;
        } else if self.script.has(Quirk::Stall) {
            return self.connection.stall();
        }
        self.connection.end_stream()?;
        if self.script.has(Quirk::Cut) { self.connection.close() } else { Ok(()) }
    }

    fn prefill(&mut self) -> io::Result<()> {
        if self.script.has(Quirk::RoleFirst) {
            self.event(chunk(json!({"role": "assistant", "content": ""}), None))?;
        }
        if self.script.has(Quirk::Keepalive) {
            for part in [0.1, 0.4, 0.7] {
                self.wait_until(self.script.ttft * part);
                self.connection.chunk(": keepalive\n\n")?;
                self.event(chunk(json!({"content": ""}), None))?;
            }
        }
        Ok(())
    }

    /// Sends one token from the prefill, then `per_step` at a time. False if a quirk cuts it short.
    fn decode(&mut self) -> io::Result<bool> {
        let (script, half) = (self.script, self.tokens / 2);
        let ends = (1..self.tokens).step_by(script.per_step as usize).chain([self.tokens]);
        let mut start = 0;
        for (step, end) in ends.enumerate() {
            if script.has(Quirk::Buffered) && end < self.tokens {
                continue;
            }
            if start >= half && [Quirk::ErrorMid, Quirk::Cut, Quirk::Stall].iter().any(|&quirk| script.has(quirk)) {
                return Ok(false);
            }
            let field = if script.has(Quirk::Reasoning) && start < half { "reasoning_content" } else { "content" };
            let mut event = chunk(json!({field: (start..end).map(|at| script.word(at)).collect::<String>()}), None);
            if script.has(Quirk::LlamaCpp) && self.request.body["timings_per_token"] == true {
                event["timings"] = json!({"predicted_n": end});
            }
            self.wait_until(script.ttft + script.step * step as f64);
            self.sent.push(Instant::now());
            self.event(event)?;
            start = end;
        }
        Ok(true)
    }

    fn finish(&mut self) -> io::Result<()> {
        let script = self.script;
        if script.has(Quirk::LateUsage) {
            std::thread::sleep(Duration::from_millis(300));
        }
        self.event(chunk(json!({}), Some(if self.stops_by_itself { "stop" } else { "length" })))?;
        if self.request.body["stream_options"]["include_usage"] == true && !script.has(Quirk::NoUsage) {
            // Like real servers, count the end token, which is never shown.
            let generated = self.tokens + u64::from(self.stops_by_itself);
            let cached = if script.has(Quirk::Cached) { self.prompt_tokens * 9 / 10 } else { 0 };
            let mut event = json!({"choices": [], "usage": {
                "prompt_tokens": self.prompt_tokens, "completion_tokens": generated,
                "total_tokens": self.prompt_tokens + generated, "prompt_tokens_details": {"cached_tokens": cached},
            }});
            if script.has(Quirk::LlamaCpp) {
                event["timings"] = self.timings(generated);
            }
            self.event(event)?;
        }
        self.event("[DONE]")
    }

    fn timings(&self, generated: u64) -> Value {
        let (script, steps) = (self.script, self.sent.len() as u64 - 1);
        let decode_ms = 1000.0 * script.step * (steps + u64::from(self.stops_by_itself)) as f64;
        let mut timings =
            json!({"prompt_ms": 1000.0 * script.ttft, "predicted_n": generated, "predicted_ms": decode_ms});
        if script.per_step > 1 {
            timings["draft_n"] = (steps * script.per_step).into();
            timings["draft_n_accepted"] = (self.tokens - 1 - steps).into();
        }
        timings
    }

    fn log(&self) -> io::Result<()> {
        let (Some(path), [first, .., last]) = (&self.script.log, &self.sent[..]) else { return Ok(()) };
        let truth = json!({
            "prompt_tokens": self.prompt_tokens, "tokens": self.tokens, "chunks": self.sent.len(),
            "ttft_s": (*first - self.request.received).as_secs_f64(),
            "decode_tok_s": (self.tokens - 1) as f64 / (*last - *first).as_secs_f64(),
        });
        std::fs::File::options().create(true).append(true).open(path)?.write_all(format!("{truth}\n").as_bytes())
    }

    fn event(&mut self, data: impl ToString) -> io::Result<()> {
        let data = data.to_string();
        let event =
            if self.script.has(Quirk::Crlf) { format!("data:{data}\r\n\r\n") } else { format!("data: {data}\n\n") };
        let (head, tail) = event.as_bytes().split_at(event.find('語').map_or(0, |at| at + 1));
        [head, tail].iter().filter(|part| !part.is_empty()).try_for_each(|part| self.connection.chunk(part))
    }

    fn wait_until(&self, seconds: f64) {
        let is_slow = self.script.slow_on.as_ref().is_some_and(|text| self.request.body.to_string().contains(text));
        let seconds = seconds + if is_slow { 0.4 } else { 0.0 };
        std::thread::sleep(Duration::from_secs_f64(seconds).saturating_sub(self.request.received.elapsed()));
    }
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({
        "id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    })
}
