//! CSV as spreadsheets save it: any common separator, a title above the headings, empty rows and columns.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::json::MAX_ROW_VALUES;
use super::row::{Row, Syntax, is_known, letters, plain_key};
use super::unsent::is_remark;
use super::window::Window;
use super::{Columns, Visit, error_at};
use crate::text;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the headings may stand.
const MAX_TITLE_ROWS: usize = 20;
const QUOTING: &str = r#"put the whole text in quotes and double those inside it, as in """Hi"" in French?""#;

struct Headings {
    separator: u8,
    /// The byte after them.
    end: usize,
    /// In their plain spelling.
    keys: Vec<String>,
    /// The columns whose heading an earlier one has too.
    repeated: HashSet<usize>,
}

/// Returns the first line at which a text in quotes may have swallowed other rows.
pub(super) fn read(window: &mut Window, columns: &Columns, visit: Visit) -> Result<Option<usize>> {
    window.grow()?;
    let Some(headings) = find_headings(window.rest(), columns) else {
        return Err(window.error((columns.missing)(&likely_headings(window.rest()))));
    };
    window.advance(headings.end);
    let mut doubtful_line = None;
    loop {
        check_width(window.rest(), headings.separator).map_err(|cause| window.error(cause))?;
        let (rest, mut line, mut passed) = (window.rest(), window.line, 0);
        for (end, record) in records(rest, headings.separator) {
            // The window's last record may go on beyond it.
            if end == rest.len() && !window.has_ended() {
                break;
            }
            let written = rest[passed..end].trim_start_matches('\n');
            line += end - passed - written.len();
            if !headings.passes_over(&record) {
                let row = headings.fields(&record, written);
                let row = row.map(|fields| Row { line, syntax: Syntax::Csv, fields });
                if !row.and_then(&mut *visit).map_err(|cause| error_at(&window.place, line, &cause))? {
                    return Ok(doubtful_line);
                }
                if headings.reads_as_several_rows(written) {
                    doubtful_line.get_or_insert(line);
                }
            }
            line += written.matches('\n').count();
            passed = end;
        }
        window.advance(passed);
        if !window.grow()? {
            return Ok(doubtful_line);
        }
    }
}

/// The parser holds eight bytes for each cell of a row, so they are counted first.
fn check_width(text: &str, separator: u8) -> Result<()> {
    if text.len() <= MAX_ROW_VALUES {
        return Ok(());
    }
    let mut cells = 0;
    for unquoted in text.split('"').step_by(2).flat_map(|piece| piece.split_inclusive('\n')) {
        cells += memchr::memchr_iter(separator, unquoted.as_bytes()).count();
        ensure!(cells <= MAX_ROW_VALUES, "a row has more than the limit of {MAX_ROW_VALUES} values");
        if unquoted.ends_with('\n') {
            cells = 0;
        }
    }
    Ok(())
}

/// Each record with the byte after it.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut reader =
        ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        // Valid UTF-8 in memory, read with any number of fields, cannot fail.
        reader.read_record(&mut record).ok()?.then(|| (reader.position().byte() as usize, record))
    })
}

fn find_headings(text: &str, columns: &Columns) -> Option<Headings> {
    let with = |separator| {
        records(text, separator).take(MAX_TITLE_ROWS).find_map(|(end, record)| {
            let keys: Vec<String> = record.iter().map(plain_key).collect();
            let mut seen = HashSet::new();
            let repeated = (0..keys.len()).filter(|&at| !keys[at].is_empty() && !seen.insert(&keys[at])).collect();
            keys.iter().any(|key| (columns.is_wanted)(key)).then_some(Headings { separator, end, keys, repeated })
        })
    };
    // The first of equals wins, so a file of one column is read as separated by commas.
    let known = |headings: &Headings| headings.keys.iter().filter(|key| is_known(key)).count();
    SEPARATORS.into_iter().filter_map(with).min_by_key(|headings| (headings.end, Reverse(known(headings))))
}

/// The likeliest headings, where none is known: the first row that has several cells.
fn likely_headings(text: &str) -> Vec<String> {
    let rows = SEPARATORS.into_iter().flat_map(|separator| records(text, separator).take(MAX_TITLE_ROWS).enumerate());
    let cells = |record: StringRecord| record.iter().map(plain_key).filter(|key| !key.is_empty()).collect::<Vec<_>>();
    let rows = rows.map(|(index, (_, record))| (index, cells(record)));
    rows.min_by_key(|(index, keys)| (keys.len() < 2, *index, Reverse(keys.len()))).unwrap_or_default().1
}

impl Headings {
    /// An empty row, or the headings again, as in files that were joined.
    fn passes_over(&self, record: &StringRecord) -> bool {
        let is_heading = |cell: &str, key: &str| {
            let cell = plain_key(cell);
            cell == key || self.keys.len() > 1 && !key.is_empty() && letters(&cell) == letters(key)
        };
        record.iter().all(|cell| cell.trim().is_empty())
            || record.iter().zip(&self.keys).all(|(cell, key)| is_heading(cell, key))
    }

    /// An empty cell is null.
    fn fields(&self, record: &StringRecord, written: &str) -> Result<Vec<(String, Value)>> {
        check_quotes(record, written, self.separator)?;
        let mut row = Vec::new();
        for column in 0..record.len().max(self.keys.len()) {
            let cell = record.get(column).filter(|cell| !cell.trim().is_empty());
            match self.keys.get(column) {
                Some(key) if cell.is_some() && self.repeated.contains(&column) && self.repeats(column, record) => {
                    bail!(
                        "two columns have the heading `{}`, and only one could be sent; give each its own",
                        text::printable(key)
                    )
                }
                Some(key) if !key.is_empty() => row.push((key.clone(), cell.into())),
                // The first column may hold the row numbers that pandas and R write.
                _ if cell.is_none() || column == 0 => {}
                _ => bail!(
                    "column {} has a value but no heading; put a text that holds the separator in quotes",
                    column + 1
                ),
            }
        }
        Ok(row)
    }

    /// Whether an earlier column has this one's heading and another value, unless both are only remarks.
    fn repeats(&self, column: usize, record: &StringRecord) -> bool {
        let (key, cell) = (&self.keys[column], &record[column]);
        let mut earlier = self.keys.iter().zip(record).take(column);
        earlier.any(|(other, value)| other == key && value != cell && !value.trim().is_empty()) && !is_remark(key)
    }

    /// Whether each line of a record has all the columns, as when two stray quotes have joined rows.
    fn reads_as_several_rows(&self, written: &str) -> bool {
        let is_whole = |line: &str| line.split(char::from(self.separator)).count() == self.keys.len();
        self.keys.len() > 1 && written.lines().count() > 1 && written.lines().all(is_whole)
    }
}

/// The parser forgives any misplaced quote, and so changes the text. This holds its cells against what was written.
fn check_quotes(record: &StringRecord, written: &str, separator: u8) -> Result<()> {
    let mut rest = written;
    for (cell, column) in record.iter().zip(1..) {
        if let Some(inside) = rest.strip_prefix('"') {
            let escaped = cell.trim_end_matches(' ').replace('"', "\"\"");
            let after = inside.strip_prefix(&escaped).map(|after| after.trim_start_matches(' '));
            ensure!(after != Some(""), "a quote opens in this row and never closes");
            let closed = after.and_then(|after| after.strip_prefix('"'));
            rest = closed.with_context(|| format!("a quote opens column {column} but does not end it; {QUOTING}"))?;
            rest = rest.trim_start_matches(' ');
        } else {
            let text = cell.trim();
            let was_meant_to_quote =
                text.starts_with('"') && (text.ends_with('"') || text.matches('"').count() % 2 == 1);
            ensure!(!was_meant_to_quote, "a space stands before the quote that opens column {column}; remove it");
            rest = rest.get(cell.len()..).unwrap_or_default();
        }
        rest = rest.strip_prefix(char::from(separator)).unwrap_or(rest);
    }
    Ok(())
}
