//! Builds a request and the description of it that its record keeps.

use serde_json::{Map, Value, json};

use crate::hash;
use crate::model::{Cache, Failure, Outcome, Prompt, Reply, Request};
use crate::plan::Redactor;
use crate::wire::{BodyOptions, Client};
use crate::workload::Case;

const LONGEST_KEPT_STRING: usize = 64 << 10;
const KEPT_AT_EACH_END: usize = 4 << 10;

/// A connected arm.
#[derive(Clone)]
pub struct Sender {
    pub client: Client,
    /// The plan's and the arm's extra body fields.
    pub extra: Map<String, Value>,
    /// Its server may have seen this run's markers: from another arm, or from an earlier run with the same seed.
    pub shares_markers: bool,
    /// Why its server cannot be sent tools.
    pub no_tools: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    message: String,
    kind: Failure,
    pub http_status: Option<u16>,
}

impl Sender {
    pub fn build(&self, case: &Case, prompt: &Prompt, redactor: &Redactor) -> (Vec<u8>, Request) {
        let mut extra = case.request().clone();
        extra.extend(self.extra.clone());
        let options = BodyOptions {
            max_tokens: case.info.max_tokens,
            cache_off: case.info.cache == Cache::Cold,
            full_length: case.info.full_length,
            extra: &extra,
        };
        let mut body = self.client.body(prompt, &options);
        let bytes = body.to_string().into_bytes();
        let protocol = self.client.protocol();
        let thinking_off = protocol.is_templated() && self.client.asks_no_thinking(&body);
        let marker_seen = self.shares_markers && !self.client.cache_is_off(&body);
        // With no template the model reads another prompt, so its output is not to be compared with a chat's.
        let prompt_sha256 = protocol.asked(&body).raw.map_or_else(|| hash::of_json(prompt), |raw| hash::of_json(&raw));
        for (name, field) in body.as_object_mut().into_iter().flatten() {
            if protocol.prompt_fields().contains(&name.as_str()) {
                abridge(field, redactor);
            } else {
                redactor.field(name, field);
            }
        }
        let request = Request {
            sha256: hash::of_bytes(&bytes),
            prompt_sha256,
            body,
            text_bytes: prompt.text_bytes(),
            tool_bytes: prompt.tool_bytes(),
            thinking_off,
            marker_seen,
            reuse: None,
        };
        (bytes, request)
    }

    /// The text that the server's chat template makes of a case's prompt, if the server shows it.
    pub async fn render(&self, case: &Case, prompt: &Prompt) -> Option<String> {
        let extra = case.request().clone().into_iter().chain(self.extra.clone()).collect();
        self.client.render(prompt, &extra).await
    }

    /// Why the arm's route or server cannot take a prompt.
    pub fn cannot_send(&self, prompt: impl Fn() -> Prompt) -> Option<String> {
        match (self.client.protocol().cannot_send(&prompt), &self.no_tools) {
            (Some(reason), _) => Some(reason.to_owned()),
            (None, Some(reason)) if !prompt().tools.is_empty() => Some(reason.clone()),
            _ => None,
        }
    }

    /// Asks the server, with a short prompt, whether it takes tools at all.
    pub async fn try_tools(&mut self) {
        let function =
            json!({"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}});
        let prompt =
            Prompt { tools: vec![json!({"type": "function", "function": function})], ..Prompt::of_user("Hello.") };
        if let Err(Refused { message, kind: Failure::ToolsUnsupported, .. }) = self.ask(&prompt, 1).await {
            self.no_tools = Some(takes_no_tools(&message));
        }
    }

    /// A request that is not measured: a readiness check, a warm-up or a sizing probe.
    pub async fn ask(&self, prompt: &Prompt, max_tokens: u32) -> Result<Reply, Refused> {
        let mut reply = self.client.complete_patiently(&self.untimed_body(prompt, max_tokens)).await;
        if self.client.negotiate(&reply.outcome, &self.extra).await {
            reply = self.client.complete_patiently(&self.untimed_body(prompt, max_tokens)).await;
        }
        self.accepted(reply)
    }

    pub fn untimed_body(&self, prompt: &Prompt, max_tokens: u32) -> Value {
        let max_tokens = max_tokens.max(self.client.preset().quirks.smallest_cap);
        self.client.body(prompt, &BodyOptions { max_tokens, cache_off: true, full_length: false, extra: &self.extra })
    }

    pub fn accepted(&self, mut reply: Reply) -> Result<Reply, Refused> {
        self.client.explain(&mut reply.outcome);
        match reply.outcome {
            Outcome::Failed { message, http_status, kind } => Err(Refused { message, kind, http_status }),
            _ => Ok(reply),
        }
    }
}

/// The reason for skipping a case, from the server's refusal of its tools.
pub fn takes_no_tools(refusal: &str) -> String {
    format!("the server takes no tools: {refusal}")
}

/// Makes a prompt fit to store. Padding and images would make each record megabytes long; the request's hash still
/// covers them.
fn abridge(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => {
            *text = redactor.prompt(text);
            if text.len() > LONGEST_KEPT_STRING {
                let middle =
                    text.floor_char_boundary(KEPT_AT_EACH_END)..text.floor_char_boundary(text.len() - KEPT_AT_EACH_END);
                let notice = format!("\n[… {} bytes left out …]\n", middle.len());
                text.replace_range(middle, &notice);
                text.shrink_to_fit();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| abridge(item, redactor)),
        Value::Object(fields) => fields.values_mut().for_each(|field| abridge(field, redactor)),
        _ => {}
    }
}
