//! What went wrong with a request, in words that say what to do.

use serde_json::Value;

use crate::model::{Failure, Outcome};

/// How the servers word a prompt that does not fit. A shared pool that fills mid-answer is another fault.
const OVERFLOW: [&str; 13] = [
    "exceed_context_size",
    "exceeds the available context",
    "context_length_exceeded",
    "context length",
    "context window",
    "maximum model length",
    "max_model_len",
    "max-kv-size",
    "max_kv_size",
    "prompt too long",
    "prompt is too long",
    "input is too long",
    "exceeds the maximum allowed length",
];

pub fn failed(kind: Failure, message: impl Into<String>) -> Outcome {
    Outcome::Failed { kind, http_status: None, message: message.into() }
}

/// An error event under status 200.
pub fn in_stream(data: &[u8]) -> Outcome {
    failed(if says(data, &OVERFLOW) { Failure::ContextOverflow } else { Failure::StreamError }, message_in(data))
}

/// An answer with a status other than success.
pub fn refusal(status: u16, body: &[u8]) -> Outcome {
    // A rate limit, or a crash for want of memory, may speak of the context too.
    let may_be_overflow = matches!(status, 400 | 404 | 413 | 422) || (status == 500 && says(body, &["exceed"]));
    let overflow = may_be_overflow && says(body, &OVERFLOW);
    let kind = if overflow { Failure::ContextOverflow } else { Failure::Http };
    let advice =
        if overflow { Some("give the server a larger context, or choose shorter cases") } else { advice(status) };
    let said = message_in(body);
    let mut message = if said.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {said}") };
    message.extend(advice.map(|advice| format!("{HELP}{advice}")));
    Outcome::Failed { kind, http_status: Some(status), message }
}

/// Stands between a message and its advice.
pub const HELP: &str = "\n  help: ";

fn advice(status: u16) -> Option<&'static str> {
    Some(match status {
        300..=399 => "bench follows no redirect, which would be timed too; give the arm the final URL",
        401 | 403 => "put a valid API key in an environment variable, and name it in the arm: api_key_env=VARIABLE",
        404 => "check the URL's path and the model's name; the server must offer /v1/chat/completions",
        429 => "the server is rate limiting, and bench never retries; lower --concurrency, or raise the quota",
        503 => "the server is loading or overloaded; wait until it is ready, or lower --concurrency",
        _ => return None,
    })
}

fn says(body: &[u8], phrases: &[&str]) -> bool {
    let body = String::from_utf8_lossy(body).to_lowercase();
    phrases.iter().any(|phrase| body.contains(phrase))
}

/// The server's own words, wherever its dialect puts them, on one line.
pub fn message_in(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let places = ["/error/message", "/error", "/message", "/detail/error/message", "/detail"];
    let words = places.iter().find_map(|place| json.pointer(place)?.as_str());
    words.unwrap_or(&String::from_utf8_lossy(body)).split_whitespace().collect::<Vec<_>>().join(" ")
}
