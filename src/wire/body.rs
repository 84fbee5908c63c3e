//! The request body: the prompt, then the dialect's fields, then the user's.

use serde_json::{Map, Value, json};

use super::protocol::{Chat, Protocol, thinking_switches};
use crate::model::{Prompt, Thinking};
use crate::preset::RequestFields;

/// In a preset's field, stands for a value that no earlier request had.
const RANDOM: &str = "{random}";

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

pub fn build(
    fields: &RequestFields,
    protocol: &dyn Protocol,
    model: &str,
    prompt: &Prompt,
    options: &BodyOptions,
) -> Value {
    let caps = protocol.cap_fields();
    let is_chat = protocol.is_templated() && protocol.api().is_none();
    let cap_field = if is_chat { &fields.cap_field } else { caps[0] };
    // Some servers refuse two caps in one request.
    let is_set = |field: &&str| options.extra.get(*field).is_some_and(|cap| !cap.is_null());
    let user_caps = caps.iter().chain(Chat.cap_fields()).any(is_set);
    let mut body = protocol.body(model, prompt, (!user_caps).then_some((cap_field, options.max_tokens)));

    // The dialect's own switch would contradict a user who sets another the opposite way.
    let asks_to_think = thinking_switches(&fields.no_thinking.clone().into()).any(|on| on);
    let user_decides = thinking_switches(&options.extra.clone().into()).any(|on| on != asks_to_think);
    let layers = [
        (true, &fields.always),
        (protocol.is_templated() && !user_decides, &fields.no_thinking),
        (options.cache_off, &fields.cache_off),
        (options.full_length, &fields.full_length),
        (options.extra.get("temperature").and_then(Value::as_f64) > Some(0.0), &fields.sampling),
        (true, options.extra),
    ];
    for (_, layer) in layers.into_iter().filter(|(wanted, _)| *wanted) {
        merge(&mut body, layer);
    }
    if let Some(api) = protocol.api() {
        api.respell(&mut body);
        // A null may name the field in either spelling.
        body.retain(|field, _| options.extra.get(field).is_none_or(|value| !value.is_null()));
    }
    body.into()
}

pub fn asks_no_thinking(fields: &RequestFields, body: &Value) -> bool {
    let switches: Vec<bool> = thinking_switches(body).collect();
    !switches.contains(&true) && (!switches.is_empty() || holds(body, &fields.no_thinking))
}

/// The fields that ask for `thinking`, given those with which a dialect turns it off. A dialect with no switch that
/// bench knows gets the one that most servers pass to the chat template.
pub fn thinking_fields(off: &Map<String, Value>, thinking: Thinking) -> Map<String, Value> {
    let mut fields = off.clone();
    if thinking == Thinking::On {
        fields.values_mut().for_each(turn_on);
    }
    if fields.is_empty() || thinking == Thinking::On && !thinking_switches(&fields.clone().into()).any(|on| on) {
        let switch = json!({"enable_thinking": thinking == Thinking::On});
        return Map::from_iter([("chat_template_kwargs".to_owned(), switch)]);
    }
    fields
}

fn turn_on(switch: &mut Value) {
    match switch {
        Value::Object(inner) => inner.values_mut().for_each(turn_on),
        Value::Bool(false) => *switch = true.into(),
        _ if *switch == "none" => *switch = "medium".into(),
        _ => {}
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::preset::Presets;

    fn body_for(preset: &str, extra: Value) -> (RequestFields, Value) {
        let fields = Presets::load_from(None, &toml::Table::new()).unwrap().get(preset).unwrap().request.clone();
        let options =
            BodyOptions { max_tokens: 9, cache_off: true, full_length: true, extra: extra.as_object().unwrap() };
        let body = build(&fields, &Chat, "m", &Prompt::default(), &options);
        (fields, body)
    }

    #[test]
    fn an_unknown_server_gets_only_standard_fields() {
        let (fields, body) = body_for("generic", json!({}));
        let expected = json!({
            "model": "m", "messages": [], "max_tokens": 9, "stream": true, "stream_options": {"include_usage": true},
            "temperature": 0, "presence_penalty": 0, "frequency_penalty": 0,
        });
        assert_eq!(body, expected);
        assert!(!asks_no_thinking(&fields, &body) && !holds(&body, &fields.cache_off));
    }

    #[test]
    fn every_dialect_is_greedy_capped_and_unseeded() {
        for preset in Presets::load_from(None, &toml::Table::new()).unwrap().iter() {
            let (_, body) = body_for(&preset.name, json!({}));
            let (name, cap_field) = (&preset.name, Chat.cap_fields()[usize::from(preset.name == "openai")]);
            assert!(body["temperature"] == 0 && body["seed"].is_null() && body[cap_field] == 9, "{name}");
            assert_eq!(body["stream_options"]["include_usage"], true, "{name}");
        }
    }

    #[test]
    fn the_users_fields_come_last_and_null_removes_one() {
        let extra = json!({"temperature": null, "cache_prompt": true, "chat_template_kwargs": {"style": "x"}});
        let (fields, body) = body_for("llama.cpp", extra);
        assert_eq!(body.get("temperature"), None);
        assert_eq!(body["chat_template_kwargs"], json!({"enable_thinking": false, "style": "x"}));
        assert!(asks_no_thinking(&fields, &body) && !holds(&body, &fields.cache_off));
    }

    #[test]
    fn asking_for_thinking_by_any_switch_drops_the_dialects_own() {
        let (fields, body) = body_for("llama.cpp", json!({"reasoning_effort": "high"}));
        assert!(body.get("chat_template_kwargs").is_none() && !asks_no_thinking(&fields, &body));
    }

    #[test]
    fn every_dialect_can_be_asked_to_think_or_not_to() {
        for preset in Presets::load_from(None, &toml::Table::new()).unwrap().iter() {
            for thinking in [Thinking::On, Thinking::Off] {
                let fields = thinking_fields(&preset.request.no_thinking, thinking).into();
                let switches: Vec<bool> = thinking_switches(&fields).collect();
                let is_right = !switches.is_empty() && switches.iter().all(|&on| on == (thinking == Thinking::On));
                assert!(is_right, "{}: {fields}", preset.name);
            }
        }
    }

    #[test]
    fn a_cache_salt_counts_only_if_it_is_fresh() {
        let ((fields, first), (_, second)) = (body_for("vllm", json!({})), body_for("vllm", json!({})));
        assert!(first["cache_salt"] != second["cache_salt"] && holds(&first, &fields.cache_off));
        assert!(!holds(&body_for("vllm", json!({"cache_salt": "fixed"})).1, &fields.cache_off));
    }
}
