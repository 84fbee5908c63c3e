//! JSON Lines, OpenAI batch files, and a JSON list of cases.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Source;
use super::row::{Rows, plain_key};
use crate::workload::task::RESERVED_FIELDS;

pub(super) fn read(source: &Source, rows: &mut Rows) -> Result<()> {
    let text = source.text.as_str();
    let offset_of = |part: &str| part.as_ptr() as usize - text.as_ptr() as usize;
    // A stream of values rather than of lines, so that a file that an editor has indented reads too.
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    loop {
        let start = offset_of(text[values.byte_offset()..].trim_start());
        let invalid = |error| source.error_at(start, &anyhow!("this is not valid JSON: {error}"));
        let Some(value) = values.next().transpose().map_err(invalid)? else { return Ok(()) };
        for item in serde_json::from_str(value.get()).unwrap_or_else(|_not_a_list| vec![value]) {
            let offset = offset_of(item.get());
            fields(item).and_then(|row| rows.push(offset, row)).map_err(|error| source.error_at(offset, &error))?;
        }
    }
}

fn fields(item: &RawValue) -> Result<Vec<(String, Value)>> {
    let Value::Object(mut line) = serde_json::from_str(item.get())? else {
        bail!(r#"a case must be an object, such as {{"id": "greet", "prompt": "Say hello."}}"#);
    };
    let mut row = Vec::new();
    if let Some(Value::Object(body)) = line.get_mut("body").map(Value::take) {
        line.shift_remove("method");
        if let Some(Value::String(url)) = line.shift_remove("url") {
            ensure!(url.ends_with("/completions"), "this request is for {url}, and bench measures chat completions");
        }
        row = batch_fields(body);
    }
    row.extend(line.into_iter().map(|(key, value)| (plain_key(&key), value)));
    Ok(row)
}

/// The body of a batch request. The arm names the model, and bench decides how the reply is sent.
fn batch_fields(body: Map<String, Value>) -> Vec<(String, Value)> {
    let (mut row, mut request) = (Vec::new(), Map::new());
    for (key, value) in body {
        match key.as_str() {
            "messages" | "prompt" | "tools" | "max_tokens" | "max_completion_tokens" => {
                row.push((plain_key(&key), value))
            }
            _ if RESERVED_FIELDS.contains(&key.as_str()) || value.is_null() => {}
            _ => drop(request.insert(key, value)),
        }
    }
    row.push(("request".to_owned(), request.into()));
    row
}
