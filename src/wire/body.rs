//! The request body: the prompt, then the dialect's fields, then the user's.

use serde_json::{Map, Value, json};

use crate::preset::RequestFields;
use crate::workload::Prompt;

/// In a preset's field, stands for a value that no earlier request had.
const RANDOM: &str = "{random}";
const CAP_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
const THINKING_SWITCHES: [&str; 5] = [
    "/reasoning_effort",
    "/enable_thinking",
    "/think",
    "/chat_template_kwargs/enable_thinking",
    "/chat_template_kwargs/thinking",
];

#[derive(Debug, Clone, Copy)]
pub struct BodyOptions<'a> {
    pub max_tokens: u32,
    /// Switch the server's prefix cache off, where a request can.
    pub cache_off: bool,
    /// Ask the server to go on to the cap, where a request can.
    pub full_length: bool,
    /// Merged last. A null removes the field.
    pub extra: &'a Map<String, Value>,
}

pub fn build(fields: &RequestFields, model: &str, prompt: &Prompt, options: &BodyOptions) -> Value {
    let mut body = Map::new();
    body.insert("model".into(), model.into());
    body.insert("messages".into(), prompt.messages.clone().into());
    if !prompt.tools.is_empty() {
        body.insert("tools".into(), prompt.tools.clone().into());
    }
    // Some servers refuse both caps in one request.
    if !CAP_FIELDS.iter().any(|&field| options.extra.get(field).is_some_and(|cap| !cap.is_null())) {
        body.insert(fields.cap_field.clone(), options.max_tokens.into());
    }
    body.insert("stream".into(), true.into());
    body.insert("stream_options".into(), json!({"include_usage": true}));

    // The dialect's own switch would overrule a user who asks for thinking by another.
    let user_decides = thinking_switches(&options.extra.clone().into()).any(|off| !off);
    let layers = [
        (true, &fields.always),
        (!user_decides, &fields.no_thinking),
        (options.cache_off, &fields.cache_off),
        (options.full_length, &fields.full_length),
        (true, options.extra),
    ];
    for (_, layer) in layers.into_iter().filter(|(wanted, _)| *wanted) {
        merge(&mut body, layer);
    }
    body.into()
}

pub fn asks_no_thinking(fields: &RequestFields, body: &Value) -> bool {
    let switches: Vec<bool> = thinking_switches(body).collect();
    !switches.contains(&false) && (!switches.is_empty() || holds(body, &fields.no_thinking))
}

/// For each switch that the body sets, whether it is off.
fn thinking_switches(body: &Value) -> impl Iterator<Item = bool> {
    let set = THINKING_SWITCHES.iter().filter_map(|switch| body.pointer(switch)).filter(|value| !value.is_null());
    set.map(|value| value == false || value == "none")
}

/// Whether there are such fields, and the body has them all.
pub fn holds(body: &Value, fields: &Map<String, Value>) -> bool {
    let has = |(key, wanted): (&String, &Value)| match wanted {
        Value::Object(inner) => holds(&body[key], inner),
        _ if wanted == RANDOM => body[key].as_str().is_some_and(|value| value.starts_with("bench-")),
        _ => body[key] == *wanted,
    };
    !fields.is_empty() && fields.iter().all(has)
}

fn merge(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (_, Value::Null) => drop(base.shift_remove(key)),
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            _ if value == RANDOM => drop(base.insert(key.clone(), format!("bench-{:x}", rand::random::<u64>()).into())),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// The token cap of a serialised body.
pub fn cap(body: &[u8]) -> Option<u64> {
    #[derive(serde::Deserialize)]
    struct Caps {
        max_tokens: Option<u64>,
        max_completion_tokens: Option<u64>,
    }
    let caps: Caps = serde_json::from_slice(body).ok()?;
    caps.max_tokens.max(caps.max_completion_tokens)
}
