//! The assistant's message as it grows, and the deltas that take a client from one state of it to the next.

use serde_json::{Map, Value, json};

use crate::llama::{Message, ToolCall};

/// What the client has been told so far.
#[derive(Default)]
pub struct Told {
    content: String,
    reasoning: String,
    calls: Vec<ToolCall>,
}

impl Told {
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.content.is_empty() && self.reasoning.is_empty() && self.calls.is_empty()
    }

    /// Adds text that needs no parsing, and returns its delta.
    pub fn append(&mut self, text: &str) -> Map<String, Value> {
        self.content += text;
        Map::from_iter([("content".into(), text.into())])
    }

    /// Catches up with a newer parse of the reply, and returns the delta, which may be empty.
    pub fn advance(&mut self, message: Message) -> Map<String, Value> {
        let mut delta = Map::new();
        if let Some(more) = grow(&mut self.reasoning, &message.reasoning_content) {
            delta.insert("reasoning_content".into(), more.into());
        }
        if let Some(more) = grow(&mut self.content, &message.content.unwrap_or_default()) {
            delta.insert("content".into(), more.into());
        }
        let mut calls = Vec::new();
        for (index, mut call) in message.tool_calls.into_iter().enumerate() {
            if let Some(told) = self.calls.get_mut(index) {
                let more = grow(&mut told.function.arguments, &call.function.arguments);
                calls.extend(more.map(|more| json!({"index": index, "function": {"arguments": more}})));
                continue;
            }
            // Until its arguments begin, the name may still be growing.
            if call.function.name.is_empty() || call.function.arguments.is_empty() {
                break;
            }
            if call.id.is_empty() {
                call.id = format!("call_{:016x}", rand::random::<u64>());
            }
            let mut opening = call_json(&call);
            opening["index"] = index.into();
            calls.push(opening);
            self.calls.push(call);
        }
        if !calls.is_empty() {
            delta.insert("tool_calls".into(), calls.into());
        }
        delta
    }

    pub fn whole(&self) -> Value {
        let content = (!self.content.is_empty() || self.calls.is_empty()).then_some(&self.content);
        let mut message = json!({"role": "assistant", "content": content});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        if self.has_calls() {
            message["tool_calls"] = self.calls.iter().map(call_json).collect();
        }
        message
    }
}

fn call_json(call: &ToolCall) -> Value {
    let function = json!({"name": call.function.name, "arguments": call.function.arguments});
    json!({"id": call.id, "type": "function", "function": function})
}

/// What `now` adds to `told`. Text that was sent cannot be taken back, so a parse that shrinks adds nothing.
fn grow<'a>(told: &mut String, now: &'a str) -> Option<&'a str> {
    now.strip_prefix(&**told).filter(|more| !more.is_empty()).inspect(|more| told.push_str(more))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_call_opens_once_and_then_only_its_arguments_grow() {
        let mut told = Told::default();
        let mut advance = |name: &str, arguments: &str| {
            let call = json!({"id": "a", "function": {"name": name, "arguments": arguments}});
            let message = json!({"content": null, "reasoning_content": "Hm.", "tool_calls": [call]});
            Value::from(told.advance(serde_json::from_value(message).unwrap()))
        };
        assert_eq!(advance("get_", ""), json!({"reasoning_content": "Hm."}));
        assert_eq!(
            advance("get_time", "{")["tool_calls"][0]["function"],
            json!({"name": "get_time", "arguments": "{"})
        );
        assert_eq!(advance("get_time", "{"), json!({}));
        assert_eq!(advance("get_time", "{}"), json!({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}));
        assert_eq!(told.whole()["tool_calls"][0]["function"]["arguments"], "{}");
    }
}
