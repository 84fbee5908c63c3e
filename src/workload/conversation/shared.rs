//! Prompts that share their messages. Each request of an agent repeats all that came before it, so a recording grows
//! with the square of its turns, and what it says does not.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::hash;
use crate::model::{Native, Prompt, Route, spoken};
use crate::workload::estimate;

/// A message, or a list of tools.
#[derive(Debug, Serialize)]
pub struct Part {
    sha256: String,
    #[serde(skip)]
    pub value: Value,
    #[serde(skip)]
    pub bytes: usize,
    /// Equal for messages that say the same, whatever reasoning or hints for a cache they carry.
    #[serde(skip)]
    pub gist: u64,
    /// Equal for messages that begin alike, because a client may append a reminder to the latest one alone.
    #[serde(skip)]
    pub opening: u64,
    #[serde(skip)]
    tokens: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct SharedPrompt {
    pub messages: Vec<Arc<Part>>,
    pub tools: Option<Arc<Part>>,
    /// As [`Prompt::native`].
    native: Option<(Route, Vec<(String, Field)>)>,
}

#[derive(Debug, Clone, Serialize)]
enum Field {
    Whole(Arc<Part>),
    List(Vec<Arc<Part>>),
}

#[derive(Default)]
pub struct Pool {
    parts: HashMap<String, Arc<Part>>,
    /// About what the prompts take in memory.
    pub bytes: usize,
}

impl Pool {
    pub fn share(&mut self, prompt: Prompt) -> SharedPrompt {
        self.bytes += size_of::<Arc<Part>>() * prompt.messages.len();
        SharedPrompt {
            tools: (!prompt.tools.is_empty()).then(|| self.part(prompt.tools.into(), estimate::tool_tokens)),
            messages: prompt.messages.into_iter().map(|it| self.part(it, estimate::message_tokens)).collect(),
            native: prompt.native.map(|Native { route, fields }| {
                (route, fields.into_iter().map(|(key, value)| (key, self.field(value))).collect())
            }),
        }
    }

    fn field(&mut self, value: Value) -> Field {
        match value {
            Value::Array(items) => {
                self.bytes += size_of::<Arc<Part>>() * items.len();
                Field::List(items.into_iter().map(|item| self.part(item, estimate::message_tokens)).collect())
            }
            other => Field::Whole(self.part(other, estimate::message_tokens)),
        }
    }

    fn part(&mut self, value: Value, tokens: fn(&Value) -> u64) -> Arc<Part> {
        let json = value.to_string();
        let part = self.parts.entry(hash::of_bytes(&json)).or_insert_with_key(|sha256| {
            self.bytes += json.len();
            let (text, role) = (spoken(&value), value["role"].as_str());
            Arc::new(Part {
                sha256: sha256.clone(),
                bytes: json.len(),
                gist: digest((role, if role.is_some() { &text } else { &json })),
                opening: digest((role, value["tool_call_id"].as_str(), text.trim_start().lines().next())),
                tokens: tokens(&value),
                value,
            })
        });
        part.clone()
    }
}

impl SharedPrompt {
    pub fn whole(&self) -> Prompt {
        let field = |(key, field): &(String, Field)| match field {
            Field::Whole(part) => (key.clone(), part.value.clone()),
            Field::List(parts) => (key.clone(), parts.iter().map(|part| part.value.clone()).collect()),
        };
        let native =
            |(route, fields): &(Route, Vec<_>)| Native { route: *route, fields: fields.iter().map(field).collect() };
        Prompt {
            native: self.native.as_ref().map(native),
            messages: self.messages.iter().map(|message| message.value.clone()).collect(),
            tools: self.tools.iter().filter_map(|tools| tools.value.as_array()).flatten().cloned().collect(),
        }
    }

    pub fn estimated_tokens(&self) -> u64 {
        estimate::PER_PROMPT + self.parts().map(|part| part.tokens).sum::<u64>()
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.messages.iter().chain(&self.tools)
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
