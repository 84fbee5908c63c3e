//! CSV as spreadsheets save it: any common separator, a title above the headings, empty rows and columns.

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::Source;
use super::row::{Rows, is_known, plain_key};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the headings may stand.
const MAX_TITLE_ROWS: usize = 20;
/// Read after the file. The reader lets an open quote run to the end, and then this is no row of its own.
const LAST_ROW: &str = "\0";

pub(super) fn read(source: &Source, rows: &mut Rows) -> Result<()> {
    let Some((separator, above, headings)) = find_headings(&source.text) else {
        let cause = anyhow!("no row of headings has a `prompt` or `messages` column; begin with `id,prompt`");
        return Err(source.error_at(0, &cause));
    };
    for (offset, record) in records(&source.text, separator).skip(above + 1) {
        if record.iter().all(|cell| cell.trim().is_empty()) || record.as_slice() == LAST_ROW {
            continue;
        }
        // Files that were joined repeat their headings.
        if record.iter().zip(&headings).all(|(cell, heading)| plain_key(cell) == *heading) {
            continue;
        }
        let row = fields(&headings, &record);
        row.and_then(|row| rows.push(offset, row)).map_err(|error| source.error_at(offset, &error))?;
    }
    Ok(())
}

/// Each record with the byte at which it starts.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let input = std::io::Read::chain(std::io::Read::chain(text.as_bytes(), &b"\n"[..]), LAST_ROW.as_bytes());
    let reader = ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input);
    // Valid UTF-8 in memory, read with any number of fields, cannot fail.
    reader.into_records().map_while(Result::ok).map(|record| {
        let after_previous = record.position().map_or(0, |position| position.byte() as usize);
        let empty_lines = text.bytes().skip(after_previous).take_while(|&byte| byte == b'\n').count();
        (after_previous + empty_lines, record)
    })
}

/// The separator, the number of records above the headings, and the headings in their plain spelling.
fn find_headings(text: &str) -> Option<(u8, usize, Vec<String>)> {
    let with = |separator| {
        records(text, separator).take(MAX_TITLE_ROWS).enumerate().find_map(|(above, (_, record))| {
            let headings: Vec<String> = record.iter().map(plain_key).collect();
            headings.iter().any(|key| key == "prompt" || key == "messages").then_some((separator, above, headings))
        })
    };
    // The last of equals wins, so a file of one column is read as separated by commas.
    let known = |headings: &[String]| headings.iter().filter(|key| is_known(key)).count();
    SEPARATORS.into_iter().rev().filter_map(with).max_by_key(|(_, _, headings)| known(headings))
}

fn fields(headings: &[String], record: &StringRecord) -> Result<Vec<(String, Value)>> {
    ensure!(!record.as_slice().ends_with(LAST_ROW), "a quote opens in this row and never closes");
    let mut row = Vec::new();
    for (column, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()) {
        match headings.get(column) {
            // The row numbers that pandas and R write.
            Some(key) if key.is_empty() && column == 0 => {}
            Some(key) if !key.is_empty() => row.push((key.clone(), value(key, cell)?)),
            _ => {
                bail!("column {} has a value but no heading; put a text that holds the separator in quotes", column + 1)
            }
        }
    }
    Ok(row)
}

/// A cell is text, except where its column needs something else.
fn value(key: &str, cell: &str) -> Result<Value> {
    let trimmed = cell.trim();
    let json = || serde_json::from_str::<Value>(trimmed);
    Ok(match key {
        "prompt" | "system" | "messages" | "tools" => cell.into(),
        "request" | "response_format" => json().with_context(|| format!("`{key}` is not valid JSON"))?,
        "expect" | "stop" | "tool_choice" if trimmed.starts_with(['{', '[']) => {
            json().with_context(|| format!("`{key}` opens like JSON, but is not valid"))?
        }
        "images" => json().unwrap_or_else(|_| trimmed.split([';', '\n']).map(str::trim).collect()),
        "full_length" | "pad" | "restart" | "generate" => match trimmed.to_lowercase().as_str() {
            "true" | "yes" | "1" => true.into(),
            "false" | "no" | "0" => false.into(),
            _ => bail!("`{key}` must be true or false, not `{trimmed}`"),
        },
        "temperature" | "top_p" | "top_k" | "seed" | "frequency_penalty" | "presence_penalty" => {
            let number = trimmed.replace(',', ".").parse::<serde_json::Number>();
            number.map_err(|_| anyhow!("`{key}` must be a number, not `{trimmed}`"))?.into()
        }
        _ => trimmed.into(),
    })
}
