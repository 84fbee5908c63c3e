//! Chat's messages and tools: reading them for a translation, and writing them from one.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::loss::kind;
use crate::{Loss, Object, Translation};

pub enum Part {
    Text(String),
    /// Its URL, which may hold the data.
    Image(String),
}

pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

pub enum Turn {
    System(Vec<Part>),
    User(Vec<Part>),
    Assistant { reasoning: String, text: String, calls: Vec<Call> },
    Tool { id: String, result: Vec<Part> },
}

/// The items of a list. Anything else has none.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn string<'a>(object: &'a Value, field: &str) -> Result<&'a str> {
    object[field].as_str().with_context(|| format!("`{field}` must be a string"))
}

/// Those of the fields that are set, each under the second of its two names.
pub fn pick(from: &Value, names: &[(&str, &str)]) -> Object {
    let set = names.iter().filter(|(old, _)| !from[old].is_null());
    set.map(|(old, new)| ((*new).to_owned(), from[old].clone())).collect()
}

/// Sets `body[outer][inner]`, unless it is set.
pub fn set_within(body: &mut Object, outer: &str, inner: &str, value: Value) {
    if let Some(fields) = body.entry(outer).or_insert(json!({})).as_object_mut() {
        fields.entry(inner).or_insert(value);
    }
}

/// Moves a field to a new name, unless that is set.
pub fn rename(body: &mut Object, old: &str, new: &str) {
    if let Some(value) = body.shift_remove(old) {
        body.entry(new).or_insert(value);
    }
}

/// The text of all parts, unless one is an image.
pub fn joined(parts: &[Part], separator: &str) -> Option<String> {
    let texts = parts.iter().map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
    Some(texts.collect::<Option<Vec<_>>>()?.join(separator))
}

/// A message's `content`: one string where that can hold it, since every server reads that.
pub fn content(parts: Vec<Part>, separator: &str) -> Value {
    let spell = |part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(url) => json!({"type": "image_url", "image_url": {"url": url}}),
    };
    joined(&parts, separator).map_or_else(|| parts.into_iter().map(spell).collect(), Value::from)
}

impl Turn {
    /// `separator` stands between the parts of a system message or a tool's result.
    pub fn into_message(self, separator: &str) -> Value {
        match self {
            Self::System(parts) => json!({"role": "system", "content": content(parts, separator)}),
            Self::User(parts) => json!({"role": "user", "content": content(parts, "\n")}),
            Self::Tool { id, result } => {
                json!({"role": "tool", "tool_call_id": id, "content": content(result, separator)})
            }
            Self::Assistant { reasoning, text, calls } => {
                let mut message = json!({"role": "assistant", "content": text});
                if !reasoning.is_empty() {
                    message["reasoning_content"] = reasoning.into();
                }
                if !calls.is_empty() {
                    let spell = |Call { id, name, arguments }| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                    message["tool_calls"] = calls.into_iter().map(spell).collect();
                }
                message
            }
        }
    }
}

/// Adds a line to a text that may be empty.
pub fn add_line(text: &mut String, line: &str) {
    text.extend([if text.is_empty() || line.is_empty() { "" } else { "\n" }, line]);
}

pub fn turns(messages: &[Value], lost: &mut BTreeSet<Loss>) -> Vec<Turn> {
    // Chat's servers do without the ids that tie results to calls. The other protocols need them.
    let mut unanswered = VecDeque::new();
    let mut turns = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        let (role, parts) = (message["role"].as_str().unwrap_or_default(), parts(&message["content"], lost));
        if role != "tool" && message["name"].is_string() {
            lost.insert(Loss::SpeakerNames);
        }
        turns.push(match role {
            "system" | "developer" => Turn::System(parts),
            "tool" => {
                let next = unanswered.pop_front().unwrap_or_else(|| format!("call_{at}"));
                Turn::Tool { id: message["tool_call_id"].as_str().map_or(next, str::to_owned), result: parts }
            }
            "assistant" => {
                let numbered = list(&message["tool_calls"]).iter().enumerate();
                let calls: Vec<_> = numbered.map(|(nth, it)| call(it, format!("call_{at}_{nth}"))).collect();
                unanswered = calls.iter().map(|call| call.id.clone()).collect();
                let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
                Turn::Assistant { reasoning: reasoning.unwrap_or_default().into(), text: text_of(parts, lost), calls }
            }
            _ => Turn::User(parts),
        });
    }
    turns
}

/// For a place that holds no images.
pub fn text_of(parts: Vec<Part>, lost: &mut BTreeSet<Loss>) -> String {
    let mut all = String::new();
    for part in parts {
        match part {
            Part::Text(text) => add_line(&mut all, &text),
            Part::Image(_) => drop(lost.insert(Loss::Content("image".into()))),
        }
    }
    all
}

fn parts(content: &Value, lost: &mut BTreeSet<Loss>) -> Vec<Part> {
    let mut parts = Vec::from_iter(content.as_str().map(|text| Part::Text(text.into())));
    for part in list(content) {
        match (part["text"].as_str(), part["image_url"]["url"].as_str().or(part["image_url"].as_str())) {
            (Some(text), _) => parts.push(Part::Text(text.into())),
            (_, Some(url)) => parts.push(Part::Image(url.into())),
            _ => drop(lost.insert(Loss::Content(kind(part)))),
        }
    }
    parts
}

fn call(call: &Value, spare_id: String) -> Call {
    let arguments = match &call["function"]["arguments"] {
        Value::String(text) => text.clone(),
        Value::Null => "{}".to_owned(),
        object => object.to_string(),
    };
    let name = call["function"]["name"].as_str().unwrap_or_default().to_owned();
    Call { id: call["id"].as_str().map_or(spare_id, str::to_owned), name, arguments }
}

pub fn functions<'a>(tools: &'a [Value], lost: &mut BTreeSet<Loss>) -> Vec<&'a Value> {
    let (functions, others): (Vec<_>, Vec<_>) = tools.iter().partition(|tool| tool["function"].is_object());
    lost.extend(others.into_iter().map(|tool| Loss::HostedTool(kind(tool))));
    functions.into_iter().map(|tool| &tool["function"]).collect()
}

impl Translation {
    /// Takes a field out of the body. Null if it is absent.
    pub(crate) fn take(&mut self, field: &str) -> Value {
        self.body.shift_remove(field).unwrap_or_default()
    }

    pub(crate) fn take_list(&mut self, field: &str) -> Result<Vec<Value>> {
        match self.take(field) {
            Value::Array(items) => Ok(items),
            Value::Null => Ok(Vec::new()),
            _ => bail!("`{field}` must be a list"),
        }
    }

    /// Null if it is absent.
    pub(crate) fn take_object(&mut self, field: &str) -> Result<Value> {
        Some(self.take(field))
            .filter(|value| value.is_object() || value.is_null())
            .with_context(|| format!("`{field}` must be an object"))
    }

    /// Takes out fields that Chat has no place for. Those that ask for something are lost.
    pub(crate) fn lose(&mut self, fields: &[&'static str], loss: fn(&'static str) -> Loss) {
        for field in fields {
            let defaults = [Value::Null, json!(false), json!(0), json!(""), json!([]), json!("disabled")];
            if !defaults.contains(&self.take(field)) {
                self.lost.insert(loss(field));
            }
        }
    }

    pub(crate) fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.body.insert(field.to_owned(), value.into());
    }

    pub(crate) fn set_tools(&mut self, tools: Vec<Value>) {
        if !tools.is_empty() {
            self.set("tools", tools);
        }
    }
}
