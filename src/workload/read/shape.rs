//! Which of the known shapes a row has, and the prompt that it holds.

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::dialogue::{self, Turn};
use super::known_shapes::{Holds, SHAPES, Shape};
use super::row::{Row, Syntax, letters, plain_key};
use crate::text;

impl<'a> Shape<'a> {
    pub fn of(row: &Row) -> Result<Self> {
        // In bench's own shape `conversation` is a name, and a case with `from` needs no prompt.
        let is_list = |value: &Value| value.is_array() || value.as_str().is_some_and(|json| json.starts_with('['));
        let fits = |shape: &Shape| match shape.column {
            "messages" => row.get("messages").is_some() || row.has("messages") && !row.has("prompt"),
            "prompt" => row.has("prompt") || row.get("from").is_some(),
            "conversation" => row.get("conversation").is_some_and(is_list),
            column => row.has(column),
        };
        if let Some(shape) = SHAPES.into_iter().find(fits) {
            return Ok(shape);
        }
        let slip = row.keys().find_map(|key| Some((key, text::mistyped(key, ["prompt", "messages"])?)));
        match slip {
            Some((key, meant)) => {
                bail!("unknown field `{key}`; did you mean `{meant}`? Or name it with --prompt-column")
            }
            None if row.has("input_length") => bail!("this looks like a trace; give it as --trace"),
            None => bail!(
                "the row has no `prompt`, `messages` or other known key, but [{}]; name one with --prompt-column",
                row.keys().take(20).join(", ")
            ),
        }
    }

    /// The column that the user has named, alone.
    pub fn named(column: &'a str, row: &mut Row) -> Result<Self> {
        let Some((key, _)) = row.fields.iter_mut().find(|(key, _)| is_named(key, column)) else {
            bail!("the row has no `{column}`; {}", text::suggest(column, row.keys()));
        };
        column.clone_into(key);
        let holds = SHAPES.iter().find(|shape| is_named(shape.column, column)).map_or(Holds::Text, |shape| shape.holds);
        Ok(Self { column, known_as: None, holds, joins: &[] })
    }

    /// A row of bench's own shape is held to its rules. Another tool's file is taken as it comes.
    pub fn is_own(&self) -> bool {
        matches!(self.column, "prompt" | "messages")
    }

    /// Takes the prompt out of the row. Gives no turn where another tool's row asks nothing.
    pub fn take_turns(&self, row: &mut Row) -> Result<Vec<Turn>> {
        let column = self.column;
        let mut value = row.take(column).unwrap_or_default();
        if let Some(json) = value.as_str().filter(|_| self.holds != Holds::Text) {
            value = serde_json::from_str(json).with_context(|| format!("`{column}` is not a JSON list"))?;
        }
        // A file for preference tuning holds the whole request in its `input`.
        if let Some(messages) = value.get_mut("messages").map(Value::take) {
            row.fields.extend(value.get("tools").map(|tools| ("tools".to_owned(), tools.clone())));
            value = messages;
        }
        match value {
            Value::Null if self.is_own() => Ok(vec![Turn::default()]),
            Value::String(text) if self.is_own() => Ok(vec![Turn::of_text(text)]),
            Value::Null => Ok(self.joined("", row)),
            Value::String(text) => Ok(self.joined(&text, row)),
            Value::Array(items) if self.holds != Holds::Turns && items.iter().all(|it| it.get("role").is_some()) => {
                Ok(vec![one_request(items, row)])
            }
            Value::Array(items) => dialogue::turns(items).with_context(|| format!("`{column}`")),
            other => bail!("`{column}`: invalid type: expected a text or a list of messages, not {other}"),
        }
    }

    fn joined(&self, text: &str, row: &mut Row) -> Vec<Turn> {
        let mut parts = vec![text.to_owned()];
        for key in self.joins {
            let part = match row.get(key) {
                Some(Value::String(text)) => text.clone(),
                Some(Value::Array(items)) if items.iter().all(Value::is_string) => {
                    items.iter().filter_map(Value::as_str).join("\n")
                }
                _ => continue,
            };
            row.take(key);
            parts.push(part);
        }
        let prompt = parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).join("\n\n");
        if prompt.is_empty() { Vec::new() } else { vec![Turn::of_text(prompt)] }
    }
}

pub(super) fn is_named(key: &str, column: &str) -> bool {
    letters(key) == letters(&plain_key(column))
}

/// A file for fine-tuning closes with the answer to learn, which is no part of the prompt.
fn one_request(mut messages: Vec<Value>, row: &mut Row) -> Turn {
    // Chat data sets repeat their first question as `prompt`.
    let repeated = row.get("prompt").and_then(Value::as_str).map(str::trim);
    if repeated.is_some() && messages.iter().any(|message| message["content"].as_str().map(str::trim) == repeated) {
        row.take("prompt");
    }
    // A batch is sent as it stands, and some servers are asked in these ways to go on with an answer.
    let is_prefill = row.syntax == Syntax::ChatBatch
        || row.get("request").is_some_and(|request| request.to_string().contains("continue_final_message"))
        || messages.last().is_some_and(|message| message["prefix"] == true);
    let asked = messages.iter().rposition(|message| message["role"] != "assistant").map_or(0, |last| last + 1);
    let had_answer = !is_prefill && (1..messages.len()).contains(&asked);
    if had_answer {
        messages.truncate(asked);
        messages.iter_mut().filter_map(Value::as_object_mut).for_each(|message| drop(message.shift_remove("weight")));
    }
    Turn { messages: Some(messages), had_answer, ..Turn::default() }
}
