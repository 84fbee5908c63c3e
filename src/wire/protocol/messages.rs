//! Anthropic's Messages: a reply is a row of blocks, each opened, grown and closed by events.

use bench_translate::Api;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Asked, CallPart, Delta, Event, Outline, Output, Protocol, translated, whole};
use crate::model::{Prompt, Usage};

pub struct Messages;

impl Protocol for Messages {
    fn path(&self) -> &'static str {
        "/v1/messages"
    }

    fn api(&self) -> Option<Api> {
        Some(Api::Messages)
    }

    fn prompt_fields(&self) -> &'static [&'static str] {
        Api::Messages.prompt_fields()
    }

    fn cap_fields(&self) -> &'static [&'static str] {
        &["max_tokens"]
    }

    fn counts_cached_apart(&self) -> bool {
        true
    }

    fn body(&self, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value> {
        translated::body(Api::Messages, model, prompt, cap)
    }

    fn outline(&self, body: &[u8]) -> Outline {
        translated::outline(body)
    }

    fn read<'a>(&self, data: &'a str, _: bool) -> Event<'a> {
        match serde_json::from_str::<Chunk>(data) {
            Ok(chunk) if chunk.kind == "error" || !chunk.error.is_null() => Event::Error,
            Ok(chunk) if chunk.kind == "message_stop" => Event::End,
            Ok(chunk) => Event::Delta(chunk.into_delta()),
            Err(_) if data == "[DONE]" => Event::End,
            Err(_) => Event::Unreadable { may_hold_output: data.contains("\"content_block") },
        }
    }

    fn events_of(&self, reply: Value) -> Vec<Value> {
        let mut events = Vec::new();
        for (index, block) in reply["content"].as_array().into_iter().flatten().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta = json!({"stop_reason": reply["stop_reason"]});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": reply["usage"]}));
        events
    }

    fn owns(&self, body: &Value) -> bool {
        translated::owns(Api::Messages, body)
    }

    fn asked<'a>(&self, body: &'a Value) -> Asked<'a> {
        translated::asked(Api::Messages, body)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    #[serde(rename = "type")]
    kind: String,
    index: Option<u32>,
    message: Value,
    content_block: Value,
    delta: Value,
    usage: Value,
    timings: Value,
    error: Value,
}

impl Chunk {
    fn into_delta(self) -> Delta<'static> {
        let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let Self { index, content_block: block, delta, .. } = &self;
        let mut output = Output::default();
        let mut usage = None;
        match self.kind.as_str() {
            // Its count of output is a placeholder.
            "message_start" => usage = Some(Usage { completion_tokens: None, ..counts(&self.message["usage"]) }),
            "content_block_start" if block["type"] == "tool_use" => {
                let input = block["input"].as_object().filter(|input| !input.is_empty());
                let arguments = input.map(|_| block["input"].to_string()).unwrap_or_default();
                let (id, name) = (string(&block["id"]), string(&block["name"]));
                output.calls.push(CallPart { index: *index, id, name, arguments, restates: false });
            }
            "content_block_start" => {
                (output.text, output.reasoning) = (string(&block["text"]), string(&block["thinking"]))
            }
            "content_block_delta" if delta["partial_json"].is_string() => {
                output.calls.push(CallPart {
                    index: *index,
                    arguments: string(&delta["partial_json"]),
                    ..CallPart::default()
                });
            }
            "content_block_delta" => {
                (output.text, output.reasoning) = (string(&delta["text"]), string(&delta["thinking"]))
            }
            // A call with no arguments has had no delta.
            "content_block_stop" => {
                output.calls.push(CallPart {
                    index: *index,
                    arguments: "{}".into(),
                    restates: true,
                    ..CallPart::default()
                });
            }
            "message_delta" => {
                output.finish_reason =
                    delta["stop_reason"].as_str().map(|reason| finish_reason(reason).to_owned().into());
                usage = Some(counts(&self.usage));
            }
            _ => {}
        }
        Delta {
            output: Some(output),
            usage,
            running_count: whole(self.timings["predicted_n"].as_f64()),
            model: self.message["model"].as_str().map(str::to_owned),
            ..Delta::default()
        }
    }
}

/// In Chat's words, which all figures go by.
fn finish_reason(stop_reason: &str) -> &str {
    match stop_reason {
        "end_turn" | "stop_sequence" => "stop",
        "max_tokens" | "model_context_window_exceeded" => "length",
        "tool_use" => "tool_calls",
        "refusal" => "content_filter",
        other => other,
    }
}

/// The prompt's count is without the tokens that were read from the cache, which an earlier event may have given.
fn counts(usage: &Value) -> Usage {
    let count = |field: &str| whole(usage[field].as_f64());
    let computed = count("input_tokens").map(|tokens| tokens + count("cache_creation_input_tokens").unwrap_or(0));
    let cached_tokens = count("cache_read_input_tokens");
    // Some servers fill the closing event with zeros for the counts that the opening one gave.
    let is_stated = computed > Some(0) || cached_tokens > Some(0);
    Usage {
        prompt_tokens: computed.filter(|_| is_stated),
        completion_tokens: count("output_tokens"),
        cached_tokens: cached_tokens.filter(|_| is_stated),
        reasoning_tokens: whole(usage["output_tokens_details"]["thinking_tokens"].as_f64()),
    }
}
