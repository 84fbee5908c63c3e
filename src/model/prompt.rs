//! The part of a request that is alike for all arms.

use serde::Serialize;
use serde_json::{Value, json};

/// The part of a request that is alike for all arms, in OpenAI's chat shape.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Prompt {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
}

impl Prompt {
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

/// Opens a message's content with `text`, be the content a string, a list of parts or nothing.
pub(crate) fn prepend(content: &mut Value, text: &str) {
    match content {
        Value::String(own) => own.insert_str(0, text),
        Value::Array(parts) => match parts.first_mut().and_then(|part| part.get_mut("text")) {
            Some(own) => prepend(own, text),
            None => parts.insert(0, json!({"type": "text", "text": text})),
        },
        _ => *content = text.trim_end().into(),
    }
}
