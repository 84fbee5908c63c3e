//! What Messages and Responses share. bench works on Chat's shapes, and translates at the edge.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bench_translate::{Api, Loss, Translation};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Asked, Outline, openai, whole};
use crate::model::{Native, Prompt, Route};

/// A body that a client sent.
#[derive(Debug, Default)]
pub struct Recorded {
    pub prompt: Prompt,
    /// All but the prompt, in Chat's spelling.
    pub fields: Map<String, Value>,
    /// What no arm will be sent, on any route.
    pub lost: BTreeSet<String>,
}

/// Reads a Chat, Messages or Responses body. With no `route`, its shape tells which it is.
pub fn read_body(mut body: Map<String, Value>, route: Option<Route>) -> Result<Recorded> {
    let Some(api) = route.map_or_else(|| Api::of(&body), |route| route.protocol().api()) else {
        body.get("messages").and_then(Value::as_array).context("`messages` must be a list")?;
        return Ok(Recorded { prompt: take_prompt(&mut body), fields: body, lost: BTreeSet::new() });
    };
    let own = api.prompt_fields().iter().filter_map(|&field| Some((field.to_owned(), body.get(field)?.clone())));
    let own = own.filter(|(_, value)| !value.is_null()).collect();
    let Translation { body: mut fields, lost, .. } = api.to_chat(body)?;
    let mut prompt = take_prompt(&mut fields);
    prompt.native = Some(Native { route: api.into(), fields: level(api, own, &prompt, &lost) });
    // The first two stay in the recording's own protocol. Whether a server keeps a reply is no part of the work.
    let lost = lost.iter().filter(|loss| !matches!(loss, Loss::ErrorMark | Loss::Prefill | Loss::Hint("store")));
    Ok(Recorded { prompt, fields, lost: lost.map(Loss::to_string).collect() })
}

impl From<Api> for Route {
    fn from(api: Api) -> Self {
        match api {
            Api::Messages => Self::Messages,
            Api::Responses => Self::Responses,
        }
    }
}

fn take_prompt(chat: &mut Map<String, Value>) -> Prompt {
    let mut take = |field| if let Some(Value::Array(items)) = chat.shift_remove(field) { items } else { Vec::new() };
    Prompt { messages: take("messages"), tools: take("tools"), native: None }
}

/// Each engine skips or refuses other kinds of tool and of content, and the arms would read different prompts. So a
/// part of the prompt that holds such a kind is written again from its translation.
fn level(api: Api, mut own: Map<String, Value>, prompt: &Prompt, lost: &BTreeSet<Loss>) -> Map<String, Value> {
    let items = |field: &str| own.get(field).and_then(Value::as_array).into_iter().flatten();
    let function = if api == Api::Responses { "function" } else { "custom" };
    let has_plain_tools = items("tools").all(|tool| tool["type"].as_str().is_none_or(|kind| kind == function));
    let is_plain = |item: &Value| match item["type"].as_str() {
        None => item["role"] != "assistant",
        Some("reasoning") => item["content"][0].is_object(),
        Some(kind) => ["message", "function_call", "function_call_output"].contains(&kind),
    };
    let has_plain_turns = items("input").all(is_plain)
        && !lost.iter().any(|loss| matches!(loss, Loss::Content(_) | Loss::EncryptedReasoning));
    if !has_plain_tools {
        own.shift_remove("tools");
        own.extend(api.prompt(&[], &prompt.tools).body.shift_remove_entry("tools"));
    }
    if !has_plain_turns {
        own.retain(|field, _| field == "tools");
        own.extend(api.prompt(&prompt.messages, &[]).body);
    }
    own
}

impl Prompt {
    /// The prompt that arms on these routes can all be sent, and what it lacks of this one. It stays in its own
    /// protocol only if that is every arm's.
    pub(crate) fn common_to(mut self, routes: &BTreeSet<Route>) -> (Self, BTreeSet<Loss>) {
        let mut lost = BTreeSet::new();
        match self.native.take() {
            Some(native) if routes.iter().all(|route| *route == native.route) => {
                return (Self { native: Some(native), ..self }, lost);
            }
            Some(Native { route, fields }) => {
                let translation = route.protocol().api().and_then(|api| api.to_chat(fields).ok());
                lost.extend(translation.into_iter().flat_map(|it| it.lost));
            }
            None => {}
        }
        for api in routes.iter().filter_map(|route| route.protocol().api()) {
            let there = api.prompt(&self.messages, &self.tools);
            lost.extend(there.lost);
            if let Ok(mut back) = api.to_chat(there.body) {
                self = take_prompt(&mut back.body);
            }
        }
        (self, lost)
    }
}

pub fn body(api: Api, model: &str, prompt: &Prompt, cap: Option<(&str, u32)>) -> Map<String, Value> {
    let mut body = Map::from_iter([("model".to_owned(), model.into())]);
    body.extend(match &prompt.native {
        Some(native) if native.route == api.into() => native.fields.clone(),
        _ => api.prompt(&prompt.messages, &prompt.tools).body,
    });
    body.extend(cap.map(|(field, tokens)| (field.to_owned(), tokens.into())));
    body.insert("stream".to_owned(), true.into());
    body
}

pub fn outline(body: &[u8]) -> Outline {
    #[derive(Default, Deserialize)]
    struct Skimmed {
        model: Option<Value>,
        max_tokens: Option<f64>,
        max_output_tokens: Option<f64>,
    }
    let body: Skimmed = serde_json::from_slice(body).unwrap_or_default();
    Outline { model: body.model, cap: whole(body.max_output_tokens.or(body.max_tokens)) }
}

pub fn owns(api: Api, body: &Value) -> bool {
    body.as_object().and_then(Api::of) == Some(api)
}

/// A body in Chat's spelling. One that is malformed stays as it is.
pub fn as_chat(api: Option<Api>, body: &Value) -> Cow<'_, Value> {
    let chat = api.and_then(|api| api.to_chat(body.as_object()?.clone()).ok());
    chat.map_or(Cow::Borrowed(body), |chat| Cow::Owned(chat.body.into()))
}

pub fn asked(api: Api, body: &Value) -> Asked<'static> {
    let mut chat = as_chat(Some(api), body).into_owned();
    let Prompt { messages, tools, .. } = chat.as_object_mut().map(take_prompt).unwrap_or_default();
    Asked { messages: messages.into(), tools: tools.into(), ..openai::settings(&chat) }
}
