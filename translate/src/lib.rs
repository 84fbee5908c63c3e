//! Requests for Anthropic's Messages and OpenAI's Responses as chat completions, and back.
//!
//! The harness and the built-in engine both work on Chat's shapes, so they share this one translation. Whatever the
//! other protocol has no place for is listed as a [`Loss`]. Fields that no protocol defines pass through.

mod chat;
mod from_messages;
mod from_responses;
mod loss;
#[cfg(test)]
mod tests;
mod to_messages;
mod to_responses;

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde_json::{Map, Value};

pub use loss::Loss;

pub type Object = Map<String, Value>;

/// A protocol other than Chat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Messages,
    Responses,
}

#[derive(Debug, Default)]
pub struct Translation {
    pub body: Object,
    pub lost: BTreeSet<Loss>,
    /// What the request had in the place of each of Chat's functions, by the function's name. Only Responses fills it.
    pub origins: HashMap<String, Origin>,
}

/// A tool as a Responses client knows it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Origin {
    pub namespace: Option<String>,
    pub name: String,
    /// It takes free text, which its function has as the argument `input`.
    pub is_custom: bool,
}

impl Api {
    /// The protocol that a body's shape shows. `None` for Chat, and for a body that means the same in Chat.
    pub fn of(body: &Object) -> Option<Self> {
        let has = |field: &str| body.get(field).is_some_and(|value| !value.is_null());
        if !has("messages") {
            return has("input").then_some(Self::Responses);
        }
        let list = |field: &str| body.get(field).map_or(&[][..], chat::list).iter();
        let is_chat = has("stream_options") && body["stream_options"]["include_usage"] == true
            || list("tools").any(|tool| tool["function"].is_object())
            || list("messages").any(|message| message["role"] == "tool" || message["tool_calls"].is_array());
        let mut blocks = list("messages").flat_map(|message| chat::list(&message["content"]));
        let is_messages = ["system", "stop_sequences", "output_config"].into_iter().any(has)
            || has("thinking") && body["thinking"]["type"].is_string()
            || list("tools").any(|tool| tool["name"].is_string())
            || blocks
                .any(|block| ["tool_use_id", "input", "source", "signature"].iter().any(|it| block.get(it).is_some()));
        (is_messages && !is_chat).then_some(Self::Messages)
    }

    /// The fields of a body that hold the prompt.
    pub fn prompt_fields(self) -> &'static [&'static str] {
        match self {
            Self::Messages => &["system", "messages", "tools"],
            Self::Responses => &["instructions", "input", "tools"],
        }
    }

    /// A whole body as Chat's. An error names the field that is malformed.
    pub fn to_chat(self, mut body: Object) -> Result<Translation> {
        body.retain(|_, value| !value.is_null());
        let mut translation = Translation { body, ..Translation::default() };
        match self {
            Self::Messages => from_messages::translate(&mut translation)?,
            Self::Responses => from_responses::translate(&mut translation)?,
        }
        Ok(translation)
    }

    /// The fields that hold a prompt, given Chat's messages and tools.
    pub fn prompt(self, messages: &[Value], tools: &[Value]) -> Translation {
        let mut translation = Translation::default();
        let turns = chat::turns(messages, &mut translation.lost);
        let functions = chat::functions(tools, &mut translation.lost);
        match self {
            Self::Messages => to_messages::prompt(turns, functions, &mut translation),
            Self::Responses => to_responses::prompt(turns, functions, &mut translation),
        }
        translation
    }

    /// Gives Chat's settings in `body` this protocol's spelling. A setting that it already has that way stands.
    pub fn respell(self, body: &mut Object) {
        match self {
            Self::Messages => to_messages::respell(body),
            Self::Responses => to_responses::respell(body),
        }
    }

    /// Whether it has no way to say a setting of Chat's that shapes the reply. Some servers read it there all the same.
    pub fn lacks(self, setting: &str) -> bool {
        const IN_NEITHER: [&str; 8] = [
            "seed",
            "min_p",
            "logit_bias",
            "ignore_eos",
            "presence_penalty",
            "frequency_penalty",
            "repeat_penalty",
            "repetition_penalty",
        ];
        IN_NEITHER.contains(&setting) || self == Self::Responses && ["stop", "top_k"].contains(&setting)
    }
}
