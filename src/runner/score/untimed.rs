//! Prompts that are sent after the timing, where a run's own replies are too few to judge.

use serde::Deserialize;
use serde_json::json;

use super::pairs::Exchange;
use crate::model::{Manifest, Prompt};
use crate::runner::progress::Progress;
use crate::runner::request::Sender;
use crate::runner::seed;
use crate::wire::BodyOptions;

/// The file is also a workload, so that its prompts can be measured.
#[derive(Deserialize)]
pub struct Untimed {
    max_tokens: u32,
    #[serde(rename = "case")]
    cases: Vec<UntimedCase>,
}

#[derive(Deserialize)]
struct UntimedCase {
    id: String,
    prompt: String,
}

impl Untimed {
    /// The run's seed chooses `count` of the prompts.
    pub fn draw(manifest: &Manifest, count: usize) -> Self {
        let mut all: Self = toml::from_str(include_str!("untimed.toml")).expect("the untimed prompts are tested");
        all.cases.sort_by_cached_key(|case| seed::rank(manifest.seed, &case.id));
        all.cases.truncate(count);
        all.max_tokens = all.max_tokens.min(manifest.plan.max_tokens.unwrap_or(u32::MAX));
        all
    }

    pub fn case_ids(&self) -> impl Iterator<Item = String> {
        self.cases.iter().map(|case| format!("untimed/{}", case.id))
    }

    /// One arm's replies in order, up to the first that fails.
    pub async fn send(&self, sender: &Sender, progress: &Progress) -> Vec<Exchange> {
        let options =
            BodyOptions { max_tokens: self.max_tokens, cache_off: true, full_length: false, extra: &sender.extra };
        let mut exchanges = Vec::new();
        for case in &self.cases {
            let prompt = Prompt { messages: vec![json!({"role": "user", "content": case.prompt})], tools: Vec::new() };
            let body = sender.client.body(&prompt, &options);
            let (_, reply) = sender.client.complete(body.to_string().into_bytes()).await;
            if !reply.is_complete() {
                break;
            }
            exchanges.push(Exchange { body, reply });
            progress.advance(1);
        }
        exchanges
    }
}
