//! The protocols that bench speaks, one file each. No I/O and no clock.
//!
//! A protocol spells a request, reads an event of the reply, and says what a stored body asked. Everything else works
//! on [`Prompt`], [`Delta`] and [`Asked`].

mod chat;
mod completions;
mod messages;
mod openai;
mod responses;
#[cfg(test)]
mod tests;
mod translated;

use std::borrow::Cow;

use bench_translate::Api;
use serde_json::{Map, Value};

pub use chat::Chat;
pub use completions::Completions;
pub use messages::Messages;
pub use responses::Responses;
pub use translated::{Recorded, as_chat, read_body};

use crate::model::{Prompt, Request, Route, Usage};

/// The first that owns a stored body reads it.
pub const ALL: [&dyn Protocol; 4] = [&Completions, &Responses, &Messages, &Chat];

impl Route {
    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Chat => &Chat,
            Self::Completions => &Completions,
            Self::Responses => &Responses,
            Self::Messages => &Messages,
        }
    }

    /// The route that a path ends in, and what stands before that.
    pub(crate) fn ending(path: &str) -> Option<(&str, Self)> {
        [Self::Chat, Self::Completions, Self::Responses, Self::Messages].into_iter().find_map(|route| {
            Some((path.trim_end_matches('/').strip_suffix(route.protocol().path().strip_prefix("/v1")?)?, route))
        })
    }
}

/// Stands for the finish reason of a server that says only that its reply is complete, even if the cap cut it.
pub const COMPLETED: &str = "completed";

pub trait Protocol: Sync {
    /// Where requests are posted.
    fn path(&self) -> &'static str;

    /// What a chat request is translated to, if anything.
    fn api(&self) -> Option<Api> {
        None
    }

    /// The fields of a body that hold the prompt.
    fn prompt_fields(&self) -> &'static [&'static str];

    /// The fields that can cap a reply, the usual one first.
    fn cap_fields(&self) -> &'static [&'static str];

    /// Whether the server puts the prompt into the model's chat template.
    fn is_templated(&self) -> bool {
        true
    }

    /// Whether its events leave the cached tokens out of the prompt's count.
    fn counts_cached_apart(&self) -> bool {
        false
    }

    /// Why it has no way to send this prompt.
    fn cannot_send(&self, _prompt: &dyn Fn() -> Prompt) -> Option<&'static str> {
        None
    }

    /// A request for one streamed reply with its counts. `cap` is a field and its value.
    fn body(&self, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value>;

    /// Skims a serialised body, which may be megabytes long.
    fn outline(&self, body: &[u8]) -> Outline;

    /// Reads the data of one event. `is_finished`: the reply has had its finish reason.
    fn read<'a>(&self, data: &'a str, is_finished: bool) -> Event<'a>;

    /// Events that say the same as a reply which was not streamed.
    fn events_of(&self, reply: Value) -> Vec<Value> {
        vec![reply]
    }

    /// Whether a stored body is in this protocol.
    fn owns(&self, body: &Value) -> bool;

    fn asked<'a>(&self, body: &'a Value) -> Asked<'a>;
}

/// What the client needs to know of a body that it sends.
#[derive(Default)]
pub struct Outline {
    pub model: Option<Value>,
    pub cap: Option<u64>,
}

#[allow(clippy::large_enum_variant, reason = "nearly every event is a delta, and a box would cost each an allocation")]
pub enum Event<'a> {
    Delta(Delta<'a>),
    Error,
    /// The stream's own last word.
    End,
    /// It may be a part of an event, or a keep-alive. `may_hold_output`: it cannot be passed over.
    Unreadable {
        may_hold_output: bool,
    },
}

/// What one event adds to a reply.
#[derive(Default)]
pub struct Delta<'a> {
    /// `None` in an event that only closes the stream.
    pub output: Option<Output<'a>>,
    pub usage: Option<Usage>,
    /// The tokens so far, where they are counted outside `usage`.
    pub running_count: Option<u64>,
    /// The id and the model that the event names, as it spells them. Empty where it names none.
    pub source: [&'a str; 2],
    /// The model that answers, where the events that close the stream do not name it among their own fields.
    pub model: Option<String>,
    /// The protocol has no event after this one.
    pub is_last: bool,
}

#[derive(Default)]
pub struct Output<'a> {
    /// Which of several replies it belongs to.
    pub index: u32,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<CallPart>,
    pub finish_reason: Option<Cow<'a, str>>,
}

/// A fragment of a tool call.
#[derive(Default)]
pub struct CallPart {
    pub index: Option<u32>,
    /// Empty where the fragment has none.
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// It is the whole call, and adds only what the fragments before it have left out.
    pub restates: bool,
}

/// What a stored body asked for. Messages and tools have the shape of a [`Prompt`]'s.
#[derive(Debug, Default)]
pub struct Asked<'a> {
    pub messages: Cow<'a, [Value]>,
    pub tools: Cow<'a, [Value]>,
    /// The text of a prompt that went through no template. It then has no messages.
    pub raw: Option<&'a str>,
    pub cap: Option<u64>,
    /// The server was told to go on to the cap, whatever the model says.
    pub forces_length: bool,
    pub temperature: Option<f64>,
    pub is_greedy: bool,
    /// It asked for reasoning.
    pub thinks: bool,
}

impl Request {
    pub fn asked(&self) -> Asked<'_> {
        self.protocol().asked(&self.body)
    }

    /// The body in Chat's spelling.
    pub fn as_chat(&self) -> Cow<'_, Value> {
        as_chat(self.protocol().api(), &self.body)
    }

    fn protocol(&self) -> &'static dyn Protocol {
        ALL.into_iter().find(|protocol| protocol.owns(&self.body)).unwrap_or(&Chat)
    }
}

impl Asked<'_> {
    /// The text with which the prompt begins.
    pub fn opening(&self) -> &str {
        let content = self.messages.first().map(|message| &message["content"]);
        self.raw.or(content.and_then(|content| content.as_str().or(content[0]["text"].as_str()))).unwrap_or_default()
    }

    /// The last message, with `<image>` for each image.
    pub fn last_message(&self) -> Option<String> {
        let Some(last) = self.messages.last() else { return self.raw.map(str::to_owned) };
        match &last["content"] {
            Value::Array(parts) => Some(parts.iter().map(|part| part["text"].as_str().unwrap_or("<image>")).collect()),
            content => content.as_str().map(str::to_owned),
        }
    }
}

/// For each switch of reasoning that a body sets, whether it is on.
pub fn thinking_switches(body: &Value) -> impl Iterator<Item = bool> {
    const SWITCHES: [&str; 5] = [
        "/reasoning_effort",
        "/enable_thinking",
        "/think",
        "/chat_template_kwargs/enable_thinking",
        "/chat_template_kwargs/thinking",
    ];
    let set = SWITCHES.iter().filter_map(|switch| body.pointer(switch)).filter(|value| !value.is_null());
    set.map(|value| value != false && value != "none")
}

/// A count, if the number can be one. The bound keeps sums over a run from overflowing.
pub fn whole(number: Option<f64>) -> Option<u64> {
    number.filter(|number| (0.0..1e15).contains(number)).map(|number| number as u64)
}
