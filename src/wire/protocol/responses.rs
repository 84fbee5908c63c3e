//! OpenAI's Responses: a reply is a row of items, each announced, grown and then stated whole by events.

use bench_translate::Api;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Asked, COMPLETED, CallPart, Delta, Event, Outline, Output, Protocol, translated, whole};
use crate::model::{Prompt, Usage};

pub struct Responses;

impl Protocol for Responses {
    fn path(&self) -> &'static str {
        "/v1/responses"
    }

    fn api(&self) -> Option<Api> {
        Some(Api::Responses)
    }

    fn prompt_fields(&self) -> &'static [&'static str] {
        Api::Responses.prompt_fields()
    }

    fn cap_fields(&self) -> &'static [&'static str] {
        &["max_output_tokens"]
    }

    fn body(&self, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value> {
        let mut body = translated::body(Api::Responses, model, prompt, cap);
        // By default the server would keep the prompt and the reply.
        body.insert("store".to_owned(), false.into());
        body
    }

    fn outline(&self, body: &[u8]) -> Outline {
        translated::outline(body)
    }

    fn read<'a>(&self, data: &'a str, _: bool) -> Event<'a> {
        match serde_json::from_str::<Chunk>(data) {
            Ok(chunk) if chunk.is_error() => Event::Error,
            Ok(chunk) => Event::Delta(chunk.into_delta()),
            Err(_) if data == "[DONE]" => Event::End,
            Err(_) => Event::Unreadable { may_hold_output: data.contains("\"response.") },
        }
    }

    fn events_of(&self, reply: Value) -> Vec<Value> {
        let mut events = Vec::new();
        for item in reply["output"].as_array().into_iter().flatten() {
            let kind = if item["type"] == "reasoning" { "reasoning_text" } else { "output_text" };
            let parts = ["content", "summary"].iter().filter_map(|it| item[it].as_array()).find(|it| !it.is_empty());
            let delta = |part: &Value| json!({"type": format!("response.{kind}.delta"), "delta": part["text"]});
            events.extend(parts.into_iter().flatten().map(delta));
            events.push(json!({"type": "response.output_item.done", "item": item}));
        }
        if !["queued", "in_progress"].iter().any(|status| reply["status"] == *status) {
            events.push(json!({"type": "response.completed", "response": reply}));
        }
        events
    }

    fn owns(&self, body: &Value) -> bool {
        translated::owns(Api::Responses, body)
    }

    fn asked<'a>(&self, body: &'a Value) -> Asked<'a> {
        translated::asked(Api::Responses, body)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    #[serde(rename = "type")]
    kind: String,
    output_index: Option<u32>,
    delta: Value,
    item: Value,
    response: Value,
    timings: Value,
    error: Value,
}

impl Chunk {
    fn is_error(&self) -> bool {
        ["error", "response.failed"].contains(&self.kind.as_str())
            || !self.error.is_null()
            || ["failed", "cancelled"].iter().any(|status| self.response["status"] == *status)
    }

    fn into_delta(self) -> Delta<'static> {
        let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let Self { output_index: index, item, response, .. } = &self;
        let mut output = Output::default();
        let mut usage = None;
        match self.kind.strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" | "refusal.delta" => output.text = string(&self.delta),
            "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
                output.reasoning = string(&self.delta);
            }
            "function_call_arguments.delta" => {
                output.calls.push(CallPart { index: *index, arguments: string(&self.delta), ..CallPart::default() });
            }
            stage @ ("output_item.added" | "output_item.done") if is_call(item) => {
                // Some servers send a call only whole, at the end. A custom tool's text is taken that way too.
                let restates = stage == "output_item.done";
                let arguments = match &item["input"] {
                    _ if !restates => String::new(),
                    Value::Null => string(&item["arguments"]),
                    input => json!({"input": input}).to_string(),
                };
                let (id, name) = (string(&item["call_id"]), string(&item["name"]));
                output.calls.push(CallPart { index: *index, id, name, arguments, restates });
            }
            stage @ ("completed" | "incomplete") => {
                let is_cut = stage == "incomplete" || response["status"] == "incomplete";
                output.finish_reason = Some(match response["incomplete_details"]["reason"].as_str() {
                    _ if !is_cut => COMPLETED.into(),
                    Some("max_output_tokens" | "max_tokens") | None => "length".into(),
                    Some(reason) => reason.to_owned().into(),
                });
                usage = Some(counts(&response["usage"]));
            }
            _ => {}
        }
        Delta {
            is_last: output.finish_reason.is_some(),
            output: Some(output),
            usage,
            running_count: whole(self.timings["predicted_n"].as_f64()),
            model: response["model"].as_str().map(str::to_owned),
            ..Delta::default()
        }
    }
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call" || item["type"] == "custom_tool_call"
}

fn counts(usage: &Value) -> Usage {
    let count = |pointer: &str| whole(usage.pointer(pointer).and_then(Value::as_f64));
    Usage {
        prompt_tokens: count("/input_tokens"),
        completion_tokens: count("/output_tokens"),
        cached_tokens: count("/input_tokens_details/cached_tokens"),
        reasoning_tokens: count("/output_tokens_details/reasoning_tokens"),
    }
}
