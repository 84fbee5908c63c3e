//! Which of the known shapes a row has, and the prompt that it holds.

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::{Value, json};

use super::dialogue::{self, Turn};
use super::known_shapes::{Holds, SHAPES, Shape};
use super::row::{Row, Syntax, is_named, plain_key};
use super::{json, options};
use crate::text;

/// What a row asks.
#[derive(Default)]
pub(super) struct Question {
    /// Empty where another tool's row asks nothing.
    pub turns: Vec<Turn>,
    /// The columns beside the prompt's own that went into it.
    pub joined: Vec<String>,
}

impl<'a> Shape<'a> {
    pub fn of(row: &Row) -> Result<Self> {
        if let Some(shape) = SHAPES.iter().find(|shape| shape.fits(row)) {
            return Ok(*shape);
        }
        match row.keys().find_map(|key| Some((key, text::mistyped(key, ["prompt", "messages"])?))) {
            Some((key, meant)) => bail!("unknown field `{key}`; did you mean `{meant}`?"),
            None => bail!(
                "the row has no `prompt`, `messages` or other known key, but [{}]",
                text::shorten(&row.keys().take(20).join(", "), 200)
            ),
        }
    }

    /// The shape of a row that holds other rows.
    pub fn of_outer(row: &Row) -> Option<Self> {
        SHAPES.iter().find(|shape| shape.holds_rows() && shape.fits(row)).copied()
    }

    /// The column that the user has named, alone.
    pub fn named(column: &'a str, row: &mut Row) -> Result<Self> {
        let known = SHAPES.iter().find(|shape| is_named(shape.column, column) && shape.fits(row));
        let Some((key, value)) = row.fields.iter_mut().find(|(key, _)| is_named(key, column)) else {
            bail!("the row has no `{column}`; {}", text::suggest(column, row.keys()));
        };
        column.clone_into(key);
        let lists_rows = value[0].is_object() && !dialogue::is_turn(&value[0]);
        let holds = known.map_or(if lists_rows { Holds::Rows } else { Holds::Text }, |shape| shape.holds);
        Ok(Self::new(column, holds))
    }

    fn fits(&self, row: &Row) -> bool {
        let value = row.get(self.column).unwrap_or(&Value::Null);
        let opens_with = |json: &str| value.as_str().is_some_and(|text| text.starts_with(json));
        match (self.column, self.holds) {
            ("messages", _) => !value.is_null() || row.has("messages") && !row.has("prompt"),
            // In bench's own shape a case with `from` needs no prompt, and `conversation` is a name.
            ("prompt", _) => row.has("prompt") || row.get("from").is_some(),
            ("conversation" | "history", _) => value.is_array() || opens_with("["),
            (_, Holds::MessageLists) => value[0].is_array() || opens_with("[[{\""),
            (_, Holds::Rows) => value[0].is_object() || value.as_array().is_some_and(Vec::is_empty),
            (_, Holds::Questions) => value[0].is_object() || value[0].is_string(),
            (column, _) => row.has(column),
        }
    }

    /// A row of bench's own shape is held to its rules. Another tool's file is taken as it comes.
    pub fn is_own(&self) -> bool {
        matches!(self.column, "prompt" | "messages")
    }

    /// Reads the prompt, and unless it is wanted `alone`, the columns that belong to it.
    pub fn question(&self, row: &mut Row, alone: bool) -> Result<Question> {
        let column = self.column;
        let mut value = row.get(column).cloned().unwrap_or_default();
        if let Some(text) = value.as_str()
            && self.holds != Holds::Text
        {
            value = json::parse(text).with_context(|| format!("`{column}` is not a JSON list"))?;
        }
        // A file for preference tuning holds the whole request in its `input`, and ARC's `question` holds its options.
        if let Some(inner) =
            value.as_object_mut().and_then(|it| it.shift_remove("messages").or(it.shift_remove("stem")))
        {
            let lifted = ["tools", "choices"].into_iter().filter_map(|key| Some((key.into(), value.get(key)?.clone())));
            row.fields.extend(lifted);
            value = inner;
        }
        // A lone turn that is a list of messages is one request, whoever speaks in it.
        if value.as_array().is_some_and(|turns| turns.len() == 1) && value[0][0].is_object() {
            value = value[0].take();
        }
        let is_conversation = matches!(self.holds, Holds::Turns | Holds::Dialogue);
        let turns = match value {
            Value::Null if self.is_own() => vec![Turn::default()],
            Value::Null => return self.joined(String::new(), row, alone),
            Value::String(text) => return self.joined(text, row, alone),
            Value::Array(items) if !is_conversation && items.iter().all(|item| item.get("role").is_some()) => {
                vec![one_request(items, row)]
            }
            Value::Array(items) => {
                dialogue::turns(items, self.holds == Holds::Dialogue).with_context(|| format!("`{column}`"))?
            }
            other => bail!(
                "`{column}`: invalid type: expected a text or a list of messages, not {}",
                text::shorten(&other.to_string(), 80)
            ),
        };
        Ok(Question { turns, joined: Vec::new() })
    }

    /// The text with its passages, its options and the conversation that led to it.
    fn joined(&self, text: String, row: &Row, alone: bool) -> Result<Question> {
        let (mut joined, is_blank) = (Vec::new(), text.trim().is_empty());
        let mut passage = |key: &&str| {
            let passage = lines(row.get(key)?)?;
            joined.push(key.to_string());
            Some(passage)
        };
        let mut parts: Vec<String> = self.before.iter().filter_map(&mut passage).collect();
        parts.push(text);
        parts.extend(self.after.iter().filter_map(&mut passage));
        if !alone && let Some(options) = options::of(row) {
            if is_blank && !self.is_own() {
                return Ok(Question::default());
            }
            // A finished `prompt` often has its options beside it as well as in it.
            if !self.is_own() || !is_blank && !options.texts.iter().all(|option| parts[0].contains(option)) {
                parts.push(options.to_string());
            }
            joined.extend(options.columns);
        }
        let prompt = if self.is_own() {
            parts.join("\n\n")
        } else {
            parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).join("\n\n")
        };
        if prompt.is_empty() && !self.is_own() {
            return Ok(Question::default());
        }
        let turn = match row.get("history") {
            Some(Value::Array(history)) if !alone && !history.is_empty() => {
                joined.push("history".to_owned());
                let mut messages = dialogue::messages(history.clone()).context("`history`")?;
                messages.push(json!({"role": "user", "content": prompt}));
                Turn { messages: Some(messages), ..Turn::default() }
            }
            _ => Turn::of_text(prompt),
        };
        Ok(Question { turns: vec![turn], joined })
    }

    /// The rows that `outer` holds. Each gets those of its other keys that `is_shared`, such as a document.
    pub fn inner_rows(&self, mut outer: Row, is_shared: impl Fn(&str) -> bool) -> impl Iterator<Item = Result<Row>> {
        let Some(Value::Array(items)) = outer.take(self.column) else { unreachable!("the shape fits the row") };
        outer.fields.retain(|(key, _)| is_shared(key));
        let count = items.len();
        items.into_iter().enumerate().map(move |(index, item)| {
            let fields = match item {
                Value::Object(fields) => fields.into_iter().map(|(key, value)| (plain_key(&key), value)).collect(),
                Value::String(_) => vec![("question".to_owned(), item)],
                _ => bail!("a row must be an object or a text"),
            };
            let mut row = Row { line: outer.line, syntax: Syntax::Json, fields };
            for (key, value) in &outer.fields {
                // RACE has a list of options for each of its questions.
                let is_parallel = value[0].is_array() && value.as_array().is_some_and(|lists| lists.len() == count);
                if !row.has(key) {
                    let own = if is_parallel && options::is_list(key) { &value[index] } else { value };
                    row.fields.push((key.clone(), own.clone()));
                }
            }
            Ok(row)
        })
    }
}

/// A text, or a list of texts with one on each line.
fn lines(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(items) if !items.iter().any(Value::is_number) => {
            Some(items.iter().map(lines).collect::<Option<Vec<_>>>()?.join("\n"))
        }
        _ => None,
    }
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
