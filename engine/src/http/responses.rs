//! A reply in the shape of OpenAI's Responses.

use std::collections::HashMap;
use std::time::SystemTime;

use bench_translate::Origin;
use serde_json::{Map, Value, json};

use super::blocks::{Block, Ending, Kind, Shape};
use crate::scheduler::{Finish, Tally};

pub struct Responses {
    /// The random part of the ids of the response and its items.
    serial: String,
    /// The response before it has any output.
    envelope: Value,
    origins: HashMap<String, Origin>,
}

impl Responses {
    pub fn new(model: &str, echo: Map<String, Value>, origins: HashMap<String, Origin>) -> Self {
        let serial = format!("{:032x}", rand::random::<u128>());
        let mut envelope = json!({
            "id": format!("resp_{serial}"),
            "object": "response",
            "created_at": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            "model": model,
            "status": "in_progress", "error": null, "incomplete_details": null, "output": [], "usage": null,
            "store": false, "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
        });
        echo.into_iter().for_each(|(field, value)| envelope[field] = value);
        // It lists the tools that the model was shown.
        if let Some(tools) = envelope["tools"].as_array_mut() {
            tools.retain(|tool| ["function", "custom", "namespace"].iter().any(|kind| tool["type"] == *kind));
        }
        Self { serial, envelope, origins }
    }

    fn is_custom(&self, kind: &Kind) -> bool {
        matches!(kind, Kind::Call { name, .. } if self.origins.get(name).is_some_and(|origin| origin.is_custom))
    }

    /// `text` is `None` for an item that has only been opened.
    fn item(&self, index: usize, kind: &Kind, text: Option<&str>, is_cut: bool) -> Value {
        let content = Vec::from_iter(text.and_then(|text| part(kind, text)));
        let mut item = match kind {
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Text => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call { id, name } => self.call(id, name, text.unwrap_or_default()),
        };
        item["id"] = self.item_id(index, kind).into();
        item["status"] = match text {
            None => "in_progress",
            Some(_) if is_cut => "incomplete",
            // A stop string ended the arguments.
            Some(text) if matches!(kind, Kind::Call { .. }) && serde_json::from_str::<Value>(text).is_err() => {
                "incomplete"
            }
            Some(_) => "completed",
        }
        .into();
        item
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> Value {
        let unlisted = Origin { name: name.into(), ..Origin::default() };
        let Origin { namespace, name, is_custom } = self.origins.get(name).unwrap_or(&unlisted);
        let mut call = if *is_custom {
            let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
            let input = parsed["input"].as_str().unwrap_or(arguments);
            json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
        } else {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        };
        if let Some(namespace) = namespace {
            call["namespace"] = namespace.as_str().into();
        }
        call
    }

    fn item_id(&self, index: usize, kind: &Kind) -> String {
        let prefix = match kind {
            Kind::Reasoning => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index}", self.serial)
    }

    /// An event within an item, whose `field` holds `value`.
    fn event(&self, name: &str, index: usize, kind: &Kind, field: &str, value: Value) -> Value {
        let item_id = self.item_id(index, kind);
        let mut event =
            json!({"type": format!("response.{name}"), "item_id": item_id, "output_index": index, field: value});
        if !matches!(kind, Kind::Call { .. }) {
            event["content_index"] = 0.into();
        }
        if name.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        event
    }
}

fn part(kind: &Kind, text: &str) -> Option<Value> {
    match kind {
        Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": text})),
        Kind::Text => Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})),
        Kind::Call { .. } => None,
    }
}

/// How the names of the events about a block's text begin, and the field that holds all of that text.
fn names(kind: &Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Reasoning => ("reasoning_text", "text"),
        Kind::Text => ("output_text", "text"),
        Kind::Call { .. } => ("function_call_arguments", "arguments"),
    }
}

impl Shape for Responses {
    fn begin(&self, _: &Tally) -> Vec<Value> {
        ["response.created", "response.in_progress"].map(|name| json!({"type": name, "response": self.envelope})).into()
    }

    fn open(&self, index: usize, kind: &Kind) -> Vec<Value> {
        let item = self.item(index, kind, None, false);
        let mut events = vec![json!({"type": "response.output_item.added", "output_index": index, "item": item})];
        events.extend(part(kind, "").map(|part| self.event("content_part.added", index, kind, "part", part)));
        events
    }

    fn grow(&self, index: usize, kind: &Kind, more: &str) -> Option<Value> {
        // A custom tool's text lies inside JSON until the call is whole.
        let name = format!("{}.delta", names(kind).0);
        (!self.is_custom(kind)).then(|| self.event(&name, index, kind, "delta", more.into()))
    }

    fn close(&self, index: usize, Block { kind, text }: &Block, is_cut: bool) -> Vec<Value> {
        let (item, (name, field)) = (self.item(index, kind, Some(text), is_cut), names(kind));
        let mut events = if self.is_custom(kind) {
            let event = |name, field| self.event(name, index, kind, field, item["input"].clone());
            vec![event("custom_tool_call_input.delta", "delta"), event("custom_tool_call_input.done", "input")]
        } else {
            vec![self.event(&format!("{name}.done"), index, kind, field, text.as_str().into())]
        };
        events.extend(part(kind, text).map(|part| self.event("content_part.done", index, kind, "part", part)));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
        events
    }

    fn whole(&self, blocks: &[Block], Ending { finish, tally, reasoning_tokens }: &Ending) -> Value {
        let (mut response, is_cut) = (self.envelope.clone(), *finish == Finish::Length);
        let item = |(index, it): (usize, &Block)| {
            self.item(index, &it.kind, Some(&it.text), is_cut && index + 1 == blocks.len())
        };
        response["output"] = blocks.iter().enumerate().map(item).collect();
        response["status"] = if is_cut { "incomplete" } else { "completed" }.into();
        response["incomplete_details"] = is_cut.then(|| json!({"reason": "max_output_tokens"})).into();
        response["usage"] = json!({
            "input_tokens": tally.prompt_tokens,
            "input_tokens_details": {"cached_tokens": tally.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": tally.generated,
            "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
            "total_tokens": tally.prompt_tokens + tally.generated,
        });
        response
    }

    fn end(&self, whole: Value) -> Vec<Value> {
        let name = format!("response.{}", whole["status"].as_str().unwrap_or_default());
        vec![json!({"type": name, "response": whole})]
    }

    fn fail(&self, message: &str) -> Value {
        let mut response = self.envelope.clone();
        (response["status"], response["error"]) =
            ("failed".into(), json!({"code": "server_error", "message": message}));
        json!({"type": "response.failed", "response": response})
    }

    fn number(&self, mut event: Value, count: usize) -> Value {
        event["sequence_number"] = count.into();
        event
    }
}
