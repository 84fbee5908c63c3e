//! What went wrong with a request, in words that say what to do.

use std::fmt;

use serde_json::Value;

use crate::model::{Failure, Outcome};

/// How the servers word a prompt that does not fit. A shared pool that fills mid-answer is another fault.
const OVERFLOW: [&str; 14] = [
    "exceed_context_size",
    "exceeds the available context",
    "context_length_exceeded",
    "context length",
    "context window",
    "maximum model length",
    "max_model_len",
    "max-model-len",
    "max-kv-size",
    "max_kv_size",
    "prompt too long",
    "prompt is too long",
    "input is too long",
    "exceeds the maximum allowed length",
];

/// Some servers speak only of the cap, when that is what does not fit.
const CAP_NAMES: [&str; 4] = ["max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens"];
const TOO_LARGE: [&str; 6] = ["too large", "must be <=", "less than or equal", "at most", "maximum allowed", "exceed"];

/// How the built-in engine, Ollama, llama-server, vLLM and OpenRouter say that they take no tools.
const NO_TOOLS: [&str; 5] = [
    "tools_unsupported",
    "does not support tools",
    "tools param requires",
    "tool choice requires",
    "that support tool use",
];

/// A cause and, where one is known, its fix. It becomes text only when it is shown or stored.
#[derive(Debug, Clone)]
pub struct Fault {
    kind: Failure,
    http_status: Option<u16>,
    cause: String,
    fix: Option<Fix>,
}

#[derive(Debug, Clone, Copy)]
enum Fix {
    Advice(&'static str),
    /// Advice that ends in a setting, which an arm takes as a key and `bench doctor` as a flag.
    Setting {
        advice: &'static str,
        key: &'static str,
        value: &'static str,
    },
}

impl Fault {
    pub(super) fn new(kind: Failure, cause: impl Into<String>) -> Self {
        Self { kind, http_status: None, cause: cause.into(), fix: None }
    }

    pub(super) fn advising(self, advice: &'static str) -> Self {
        Self { fix: Some(Fix::Advice(advice)), ..self }
    }

    pub(super) fn mended_by(self, advice: &'static str, key: &'static str, value: &'static str) -> Self {
        Self { fix: Some(Fix::Setting { advice, key, value }), ..self }
    }

    pub(super) fn map_cause(self, change: impl FnOnce(&str) -> String) -> Self {
        Self { cause: change(&self.cause), ..self }
    }

    /// The message for a command that takes an arm's keys as flags.
    pub fn with_flags(&self) -> String {
        self.words(|key, value| match key.starts_with("request.") {
            true => format!("in a run's arm: {key}={value}"),
            false => format!("with --{} {value}", key.replace('_', "-")),
        })
    }

    fn words(&self, setting: impl Fn(&str, &str) -> String) -> String {
        let cause = &self.cause;
        match self.fix {
            None => cause.clone(),
            Some(Fix::Advice(advice)) => format!("{cause}\n  help: {advice}"),
            Some(Fix::Setting { advice, key, value }) => format!("{cause}\n  help: {advice} {}", setting(key, value)),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.words(|key, value| format!("in the arm: {key}={value}")))
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        Self::Failed { kind: fault.kind, http_status: fault.http_status, message: fault.to_string() }
    }
}

/// An error event under status 200.
pub fn in_stream(data: &[u8]) -> Fault {
    Fault::new(if says(data, &OVERFLOW) { Failure::ContextOverflow } else { Failure::StreamError }, message_in(data))
}

/// An answer with a status other than success.
pub fn refusal(status: u16, body: &[u8]) -> Fault {
    let said = message_in(body);
    let cause = if said.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {said}") };
    let fault = Fault { http_status: Some(status), ..Fault::new(Failure::Http, cause) };
    // A rate limit, or a crash for want of memory, may speak of the context too.
    let may_be_overflow = matches!(status, 400 | 404 | 413 | 422) || (status == 500 && says(body, &["exceed"]));
    let is_of_the_cap = says(body, &CAP_NAMES) && says(body, &TOO_LARGE);
    match status {
        400 | 404 | 422 | 500 if says(body, &NO_TOOLS) => Fault { kind: Failure::ToolsUnsupported, ..fault },
        _ if may_be_overflow && (says(body, &OVERFLOW) || is_of_the_cap) => {
            Fault { kind: Failure::ContextOverflow, ..fault }
                .advising("give the server a larger context, or choose shorter cases")
        }
        400 if says(body, &["'temperature'"]) => fault.mended_by(
            "this model cannot be greedy while it reasons; turn that off with request.reasoning_effort=none, \
             or let it sample",
            "request.temperature",
            "null",
        ),
        400 if says(body, &["'reasoning_effort'", "reasoning is mandatory"]) => fault.mended_by(
            "this model refuses the switch for reasoning; leave it out",
            "request.reasoning_effort",
            "null",
        ),
        300..=399 => fault.advising("bench follows no redirect, which would be timed too; give the arm the final URL"),
        401 | 403 => {
            fault.mended_by("put a valid API key in an environment variable, and name it", "api_key_env", "VARIABLE")
        }
        404 => fault.advising(
            "check the URL's path and the model's name; the server must offer /v1/chat/completions, \
             or the route that the arm names",
        ),
        429 => fault.advising(
            "the server is rate limiting; raise the quota, or ask less of it with --concurrency, --rate or --only",
        ),
        503 => fault.advising("the server is loading or overloaded; wait until it is ready, or lower --concurrency"),
        _ => fault,
    }
}

fn says(body: &[u8], phrases: &[&str]) -> bool {
    let body = String::from_utf8_lossy(body).to_lowercase();
    phrases.iter().any(|phrase| body.contains(phrase))
}

/// The server's own words, wherever its dialect puts them, on one line.
pub fn message_in(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let places =
        ["/error/message", "/error", "/message", "/detail/error/message", "/detail", "/response/error/message"];
    let words = places.iter().find_map(|place| json.pointer(place)?.as_str());
    words.unwrap_or(&String::from_utf8_lossy(body)).split_whitespace().collect::<Vec<_>>().join(" ")
}
