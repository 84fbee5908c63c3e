//! JSON Lines, OpenAI batch files, and a JSON list of rows.
//!
//! The file is a stream of values rather than of lines, so that one that an editor has indented reads too. A list is
//! taken apart item by item, because it may be far larger than memory.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use regex_lite::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::row::{Row, Syntax, plain_key};
use super::window::{MAX_ROW_MIB, Window};
use super::{Visit, error_at};
use crate::text;
use crate::workload::spec::RESERVED_FIELDS;

/// A value takes a hundred bytes or more in memory, and as few as two in a file.
pub(super) const MAX_ROW_VALUES: usize = 1_000_000;

/// A value, with the line on which it starts.
struct Item {
    line: usize,
    value: Value,
}

pub(super) fn read(window: &mut Window, visit: Visit) -> Result<()> {
    let place = window.place.clone();
    each_value(window, |line, value| {
        row(line, value).and_then(&mut *visit).map_err(|cause| error_at(&place, line, &cause))
    })
}

/// `visit` takes a row's line and its value, and says whether it wants more.
pub(super) fn each_value(window: &mut Window, mut visit: impl FnMut(usize, Value) -> Result<bool>) -> Result<()> {
    let mut visit_item = |Item { line, value }| visit(line, value);
    while let Some(first) = next_char(window)? {
        let wants_more = if first == '[' { list(window, &mut visit_item)? } else { visit_item(item(window)?)? };
        if !wants_more {
            break;
        }
    }
    Ok(())
}

/// A list of rows, or else a list of messages, which is one row.
fn list(window: &mut Window, visit: &mut impl FnMut(Item) -> Result<bool>) -> Result<bool> {
    let (line, mut bytes, mut messages) = (window.line, 0, Vec::new());
    window.advance(1);
    while next_char(window)? != Some(']') {
        let item = item(window)?;
        if !messages.is_empty() || is_message(&item.value) {
            bytes += size_in_memory(&item.value);
            messages.push(item.value);
        } else if !visit(item)? {
            return Ok(false);
        }
        if bytes >> 20 >= MAX_ROW_MIB {
            return Err(window.error(anyhow!("this list of messages is longer than the limit of {MAX_ROW_MIB} MiB")));
        }
        match next_char(window)? {
            Some(',') => window.advance(1),
            Some(']') | None => {}
            Some(_) => return Err(window.error(anyhow!("this is not valid JSON: expected `,` or `]`"))),
        }
    }
    window.advance(1);
    if messages.is_empty() { Ok(true) } else { visit(Item { line, value: messages.into() }) }
}

fn is_message(value: &Value) -> bool {
    let has = |key| value.get(key).is_some();
    (has("role") && has("content") || has("from") && has("value")) && !has("prompt") && !has("messages")
}

/// Passes over white space.
fn next_char(window: &mut Window) -> Result<Option<char>> {
    loop {
        let rest = window.rest();
        window.advance(rest.len() - rest.trim_start_matches([' ', '\t', '\n']).len());
        if !window.rest().is_empty() || !window.grow()? {
            return Ok(window.rest().chars().next());
        }
    }
}

fn item(window: &mut Window) -> Result<Item> {
    let bytes = loop {
        let mut values = serde_json::Deserializer::from_str(window.rest()).into_iter::<IgnoredAny>();
        let error = match values.next() {
            Some(Ok(_)) => break values.byte_offset(),
            Some(Err(error)) if !error.is_eof() => Some(error),
            _ => None,
        };
        // The window may end in the middle of a number, which reads as a wrong one.
        let may_be_cut = error.is_none() || window.rest().ends_with(['-', '+', '.', 'e', 'E']);
        if !may_be_cut || !window.grow()? {
            return Err(invalid(window, error));
        }
    };
    let written = &window.rest()[..bytes];
    check_size(written).map_err(|cause| window.error(cause))?;
    let value = serde_json::from_str(written).or_else(|_| serde_json::from_str(&without_lone_surrogates(written)));
    let item = Item { line: window.line, value: value.map_err(|error| invalid(window, Some(error)))? };
    window.advance(bytes);
    Ok(item)
}

/// JSON that stands in a text, such as a cell of CSV.
pub(in crate::workload) fn parse(json: &str) -> Result<Value> {
    check_size(json)?;
    Ok(serde_json::from_str(json)?)
}

/// Counts the values before any is built.
fn check_size(json: &str) -> Result<()> {
    if json.len() <= MAX_ROW_VALUES {
        return Ok(());
    }
    let (mut values, mut in_text, mut escaped) = (0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_text = !in_text,
            b',' | b'[' | b'{' if !in_text => values += 1,
            _ => {}
        }
    }
    ensure!(values <= MAX_ROW_VALUES, "this row has more than the limit of {MAX_ROW_VALUES} values; drop a long list");
    Ok(())
}

pub(super) fn size_in_memory(value: &Value) -> usize {
    let inner = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_in_memory).sum(),
        Value::Object(fields) => fields.iter().map(|(key, value)| key.len() + size_in_memory(value)).sum(),
        _ => 0,
    };
    size_of::<Value>() + inner
}

fn invalid(window: &Window, error: Option<serde_json::Error>) -> anyhow::Error {
    let Some(error) = error else {
        return window.error(anyhow!("this is not valid JSON: the file ends too soon, as if it was cut short"));
    };
    // The parser counts lines from the start of the value.
    let (message, line) = (error.to_string(), window.line + error.line().saturating_sub(1));
    let cause = message.split(" at line ").next().unwrap_or_default();
    let written = window.rest().lines().nth(line - window.line).unwrap_or_default();
    let found = text::shorten(&written[written.floor_char_boundary(error.column().saturating_sub(1))..], 20);
    // What is invisible, such as the byte-order mark of a second file, is spelt out.
    window.error(anyhow!("this is not valid JSON: {cause} on line {line}, at {found:?}"))
}

/// Scraped chats hold halves of emoji, which JSON allows and no text can hold.
fn without_lone_surrogates(json: &str) -> String {
    const ESCAPE: &str = r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)";
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(ESCAPE).expect("the pattern is tested"));
    let mend = |found: &Captures| if found.get(1).is_some() { "\u{fffd}".to_owned() } else { found[0].to_owned() };
    ESCAPES.replace_all(json, mend).into_owned()
}

pub(super) fn row(line: usize, value: Value) -> Result<Row> {
    let mut row = Row { line, syntax: Syntax::Json, fields: Vec::new() };
    match value {
        Value::String(_) => row.fields.push(("prompt".to_owned(), value)),
        Value::Array(_) => row.fields.push(("messages".to_owned(), value)),
        Value::Object(mut fields) => {
            if fields.get("body").is_some_and(Value::is_object) {
                take_batch_request(&mut fields, &mut row)?;
            }
            row.fields.extend(fields.into_iter().map(|(key, value)| (plain_key(&key), value)));
        }
        _ => bail!(r#"a row must be an object, such as {{"id": "greet", "prompt": "Say hello."}}"#),
    }
    Ok(row)
}

/// The arm names the model, and bench decides how the reply is sent.
fn take_batch_request(fields: &mut Map<String, Value>, row: &mut Row) -> Result<()> {
    let Some(Value::Object(body)) = fields.shift_remove("body") else { return Ok(()) };
    fields.shift_remove("method");
    row.syntax = Syntax::ChatBatch;
    if let Some(Value::String(url)) = fields.shift_remove("url") {
        ensure!(url.ends_with("/completions"), "this request is for {url}, and bench measures completions");
        if !url.ends_with("chat/completions") && !body.contains_key("messages") {
            ensure!(body.get("prompt").is_some_and(Value::is_string), "`prompt` must be one text");
            row.syntax = Syntax::CompletionsBatch;
        }
    }
    let mut request = Map::new();
    for (key, value) in body {
        match key.as_str() {
            "messages" | "prompt" | "tools" | "max_tokens" | "max_completion_tokens" => {
                row.fields.push((plain_key(&key), value))
            }
            _ if RESERVED_FIELDS.contains(&key.as_str()) || value.is_null() => {}
            _ => drop(request.insert(key, value)),
        }
    }
    row.fields.push(("request".to_owned(), request.into()));
    Ok(())
}
