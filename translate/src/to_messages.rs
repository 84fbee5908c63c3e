//! A chat completion as a Messages request.

use serde_json::{Value, json};

use crate::chat::{Call, Part, Turn, joined, pick, rename, set_within, text_of};
use crate::{Loss, Object, Translation};

/// The least `budget_tokens` that the protocol allows.
const LEAST_BUDGET: u64 = 1024;

pub fn prompt(turns: Vec<Turn>, functions: Vec<&Value>, it: &mut Translation) {
    let (mut system, mut messages) = (Vec::new(), Vec::<Value>::new());
    for (at, turn) in turns.into_iter().enumerate() {
        if at > 0 && matches!(turn, Turn::System(_)) {
            it.lost.insert(Loss::SystemMessages);
        }
        match turn {
            Turn::System(parts) if messages.is_empty() => system.push(text_of(parts, &mut it.lost)),
            Turn::System(parts) | Turn::User(parts) => {
                messages.push(json!({"role": "user", "content": content(parts)}))
            }
            Turn::Assistant { reasoning, text, calls } => {
                messages.push(json!({"role": "assistant", "content": reply(reasoning, text, calls, it)}));
            }
            Turn::Tool { id, result } => {
                let block = json!({"type": "tool_result", "tool_use_id": id, "content": content(result)});
                // The results of one turn's calls go in one message.
                let last = messages.last_mut().and_then(|last| last["content"].as_array_mut());
                match last.filter(|blocks| blocks.first().is_some_and(|first| first["type"] == "tool_result")) {
                    Some(blocks) => blocks.push(block),
                    None => messages.push(json!({"role": "user", "content": [block]})),
                }
            }
        }
    }
    if !system.is_empty() {
        it.set("system", system.join("\n\n"));
    }
    it.set("messages", messages);
    it.set_tools(functions.into_iter().map(tool).collect());
}

fn tool(function: &Value) -> Value {
    let names =
        [("name", "name"), ("description", "description"), ("parameters", "input_schema"), ("strict", "strict")];
    let mut tool = pick(function, &names);
    tool.entry("input_schema").or_insert(json!({"type": "object", "properties": {}}));
    tool.into()
}

fn content(parts: Vec<Part>) -> Value {
    let block = |part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(url) => match url.strip_prefix("data:").and_then(|data| data.split_once(";base64,")) {
            Some((kind, data)) => {
                json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
            }
            None => json!({"type": "image", "source": {"type": "url", "url": url}}),
        },
    };
    joined(&parts, "\n").map_or_else(|| parts.into_iter().map(block).collect(), Value::from)
}

fn reply(reasoning: String, text: String, calls: Vec<Call>, it: &mut Translation) -> Value {
    if reasoning.is_empty() && calls.is_empty() {
        return text.into();
    }
    let mut blocks = Vec::new();
    if !reasoning.is_empty() {
        blocks.push(json!({"type": "thinking", "thinking": reasoning, "signature": ""}));
    }
    if !text.is_empty() {
        blocks.push(json!({"type": "text", "text": text}));
    }
    for Call { id, name, arguments } in calls {
        let input = serde_json::from_str::<Object>(&arguments);
        if input.is_err() && !arguments.trim().is_empty() {
            it.lost.insert(Loss::MalformedArguments);
        }
        blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": input.unwrap_or_default()}));
    }
    blocks.into()
}

pub fn respell(body: &mut Object) {
    rename(body, "max_completion_tokens", "max_tokens");
    if let Some(stop) = body.shift_remove("stop") {
        body.entry("stop_sequences").or_insert(if stop.is_string() { json!([stop]) } else { stop });
    }
    if let Some(choice) = body.get_mut("tool_choice") {
        match (choice.as_str(), choice["function"]["name"].as_str()) {
            (Some("required"), _) => *choice = json!({"type": "any"}),
            (Some(word), _) => *choice = json!({"type": word}),
            (_, Some(name)) => *choice = json!({"type": "tool", "name": name}),
            _ => {}
        }
    }
    if body.shift_remove("parallel_tool_calls").is_some_and(|parallel| parallel == false) {
        set_within(body, "tool_choice", "type", "auto".into());
        set_within(body, "tool_choice", "disable_parallel_tool_use", true.into());
    }
    if let Some(effort) = body.shift_remove("reasoning_effort") {
        // Chat has no budget, so this one is never reached.
        let budget = body.get("max_tokens").and_then(Value::as_u64).unwrap_or(0).saturating_sub(1).max(LEAST_BUDGET);
        let on = json!({"type": "enabled", "budget_tokens": budget});
        body.entry("thinking").or_insert(if effort == "none" { json!({"type": "disabled"}) } else { on });
        if effort != "none" && effort != "medium" {
            set_within(body, "output_config", "effort", effort);
        }
    }
    if let Some(format) = body.shift_remove("response_format").filter(|format| format["type"] != "text") {
        let stated = [&format["json_schema"]["schema"], &format["schema"]].into_iter().find(|it| it.is_object());
        let schema = stated.cloned().unwrap_or(json!({"type": "object"}));
        set_within(body, "output_config", "format", json!({"type": "json_schema", "schema": schema}));
    }
}
