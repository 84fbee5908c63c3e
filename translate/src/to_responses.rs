//! A chat completion as a Responses request.

use serde_json::{Value, json};

use crate::chat::{Call, Part, Turn, joined, rename, set_within, text_of};
use crate::{Object, Translation};

pub fn prompt(turns: Vec<Turn>, functions: Vec<&Value>, it: &mut Translation) {
    let mut items = Vec::new();
    let message = |role: &str, content: Value| json!({"type": "message", "role": role, "content": content});
    let is_alone = turns.len() == 1;
    for (at, turn) in turns.into_iter().enumerate() {
        match turn {
            Turn::System(parts) if at == 0 && !is_alone => {
                let text = text_of(parts, &mut it.lost);
                it.set("instructions", text);
            }
            Turn::System(parts) => items.push(message("system", content(parts))),
            Turn::User(parts) => items.push(message("user", content(parts))),
            Turn::Tool { id, result } => {
                items.push(json!({"type": "function_call_output", "call_id": id, "output": content(result)}));
            }
            Turn::Assistant { reasoning, text, calls } => {
                if !reasoning.is_empty() {
                    let content = json!([{"type": "reasoning_text", "text": reasoning}]);
                    items.push(json!({"type": "reasoning", "summary": [], "content": content}));
                }
                if !text.is_empty() || calls.is_empty() {
                    items.push(message("assistant", json!([{"type": "output_text", "text": text}])));
                }
                for Call { id, name, arguments } in calls {
                    items.push(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}));
                }
            }
        }
    }
    it.set("input", items);
    it.set_tools(functions.into_iter().map(|function| typed("function", function)).collect());
}

/// The fields that Chat puts under the name of their type, beside that type.
fn typed(kind: &str, fields: &Value) -> Value {
    let mut flat = Object::from_iter([("type".to_owned(), kind.into())]);
    flat.extend(fields.as_object().cloned().unwrap_or_default());
    flat.into()
}

fn content(parts: Vec<Part>) -> Value {
    let spell = |part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Image(url) => json!({"type": "input_image", "image_url": url, "detail": "auto"}),
    };
    joined(&parts, "\n").map_or_else(|| parts.into_iter().map(spell).collect(), Value::from)
}

pub fn respell(body: &mut Object) {
    rename(body, "max_completion_tokens", "max_output_tokens");
    rename(body, "max_tokens", "max_output_tokens");
    if let Some(choice) = body.get_mut("tool_choice").filter(|choice| choice["function"].is_object()) {
        *choice = typed("function", &choice["function"]);
    }
    if let Some(effort) = body.shift_remove("reasoning_effort") {
        set_within(body, "reasoning", "effort", effort);
    }
    if let Some(format) = body.shift_remove("response_format") {
        let flat = if format["type"] == "json_schema" { typed("json_schema", &format["json_schema"]) } else { format };
        set_within(body, "text", "format", flat);
    }
}
