//! The part of a request that is alike for all arms.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// `/v1/chat/completions`: messages, which the server puts into the model's template.
    #[default]
    Chat,
    /// `/v1/completions`: the prompt's text as it is, for base models.
    Completions,
    /// `/v1/responses`: OpenAI's Responses API.
    Responses,
    /// `/v1/messages`: Anthropic's Messages API.
    Messages,
}

/// The part of a request that is alike for all arms, in OpenAI's chat shape.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Prompt {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
    /// The same prompt as it was recorded, if that was in another protocol.
    #[serde(skip)]
    pub native: Option<Native>,
}

/// A prompt in Messages or Responses.
#[derive(Debug, Clone, PartialEq)]
pub struct Native {
    pub route: Route,
    /// The fields of the body that hold the prompt.
    pub fields: Map<String, Value>,
}

impl Native {
    /// Opens the first message, and the description of the first tool, with these texts.
    pub(super) fn prepend(&mut self, to_message: &str, to_tool: &str) {
        let is_set =
            |field: &&str| self.fields.get(*field).is_some_and(|it| !it.is_null() && it != "" && *it != json!([]));
        let first = ["system", "instructions", "messages", "input"].into_iter().find(is_set);
        let content = first.and_then(|field| match (field, self.fields.get_mut(field)?) {
            ("messages" | "input", Value::Array(items)) => items.first_mut()?.get_mut("content"),
            (_, content) => Some(content),
        });
        if let Some(content) = content {
            prepend(content, to_message);
            let part = content.pointer_mut("/0/type").filter(|kind| self.route == Route::Responses && **kind == "text");
            part.into_iter().for_each(|kind| *kind = "input_text".into());
        }
        if let Some(tool) = self.fields.get_mut("tools").and_then(|tools| tools.get_mut(0)?.as_object_mut()) {
            prepend(tool.entry("description").or_insert(Value::Null), to_tool);
        }
    }
}

impl Prompt {
    /// One message of the user's.
    pub fn of_user(content: &str) -> Self {
        Self { messages: vec![json!({"role": "user", "content": content})], ..Self::default() }
    }

    /// Bytes of message text, without images or tools.
    pub fn text_bytes(&self) -> u64 {
        self.texts().map(|text| text.len() as u64).sum()
    }

    /// Bytes of the tool definitions as compact JSON; 0 with no tools.
    pub fn tool_bytes(&self) -> u64 {
        if self.tools.is_empty() { 0 } else { json!(self.tools).to_string().len() as u64 }
    }

    /// Each message's text, or each of its text parts.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().flat_map(|message| {
            let parts = message["content"].as_array().into_iter().flatten();
            message["content"].as_str().into_iter().chain(parts.filter_map(|part| part["text"].as_str()))
        })
    }
}

/// Claude Code opens its system prompt with fields that change in every request. Some engines know them and set them
/// aside, but only at the very start, so nothing may come before them.
fn billing_header(text: &str) -> &str {
    let Some(mut rest) = text.strip_prefix("x-anthropic-billing-header:") else { return "" };
    while let Some((field, after)) = rest.split_once(';')
        && field.contains('=')
        && !field.trim_start_matches(' ').contains(char::is_whitespace)
    {
        rest = after;
    }
    &text[..text.len() - rest.len()]
}

/// Opens a message's content with `text`, be the content a string, a list of parts or nothing.
pub(crate) fn prepend(content: &mut Value, text: &str) {
    match content {
        Value::String(own) => own.insert_str(billing_header(own).len(), text),
        Value::Array(parts)
            if parts.len() > 1 && !billing_header(parts[0]["text"].as_str().unwrap_or("")).is_empty() =>
        {
            parts[1].get_mut("text").into_iter().for_each(|own| prepend(own, text))
        }
        Value::Array(parts) => match parts.first_mut().and_then(|part| part.get_mut("text")) {
            Some(own) => prepend(own, text),
            None => parts.insert(0, json!({"type": "text", "text": text})),
        },
        _ => *content = text.trim_end().into(),
    }
}
