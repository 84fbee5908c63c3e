//! Gauges and counters, in Prometheus's text format.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Number(AtomicU64);

impl Number {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Relaxed);
    }
}

#[derive(Default)]
pub struct Metrics {
    pub running: Number,
    pub waiting: Number,
    pub refused: Number,
    pub prompt_tokens: Number,
    pub cached_tokens: Number,
    pub generated_tokens: Number,
    pub drafted_tokens: Number,
    pub accepted_tokens: Number,
    pub decode_steps: Number,
}

impl Metrics {
    pub fn render(&self) -> String {
        [
            ("requests_running", &self.running, "Requests that hold a stream."),
            ("requests_waiting", &self.waiting, "Requests queued for a stream."),
            ("requests_refused_total", &self.refused, "Requests turned away by a full queue."),
            ("prompt_tokens_total", &self.prompt_tokens, "Prompt tokens computed."),
            ("cached_tokens_total", &self.cached_tokens, "Prompt tokens taken from the prefix cache."),
            ("generated_tokens_total", &self.generated_tokens, "Tokens generated."),
            ("draft_tokens_total", &self.drafted_tokens, "Drafted tokens sent for verification."),
            ("draft_accepted_tokens_total", &self.accepted_tokens, "Drafted tokens accepted."),
            ("decode_steps_total", &self.decode_steps, "Steps after a reply's first token, summed over replies."),
        ]
        .map(|(name, number, help)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            format!("# HELP bench_{name} {help}\n# TYPE bench_{name} {kind}\nbench_{name} {}\n", number.0.load(Relaxed))
        })
        .concat()
    }
}
