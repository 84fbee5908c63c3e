//! Every figure, unrounded, for a spreadsheet or a data frame: a row for each cell, or for each row of a file.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Input;
use super::published::Published;
use crate::lists::distinct;
use crate::model::{Cell, Row, Summary};
use crate::text::printable;

type Fields = Map<String, Value>;

/// Several inputs share one header, and a `source` column tells them apart.
pub(super) fn render(inputs: &[Input]) -> Result<String> {
    let mut rows = Vec::new();
    for (number, input) in (1..).zip(inputs) {
        let (source, own) = match input {
            Input::Run { summary, .. } => (format!("run {number}, {}", summary.run.started), of_run(summary)),
            Input::Imported { name, file, .. } => (name.clone(), of_file(file)),
        };
        let source = if inputs.len() > 1 { json!({"source": source}) } else { json!({}) };
        rows.extend(own.into_iter().map(|row| fields(&source).into_iter().chain(row).collect::<Fields>()));
    }
    let header = distinct(rows.iter().flat_map(Fields::keys));
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(&header)?;
    for row in &rows {
        sheet.write_record(header.iter().map(|&column| row.get(column).map(cell).unwrap_or_default()))?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}

fn of_run(summary: &Summary) -> Vec<Fields> {
    let comparisons = summary.comparisons.iter();
    let rows =
        comparisons.flat_map(|it| it.rows.iter().map(move |row| ([&it.workload, &row.case, &it.candidate], (it, row))));
    let rows: HashMap<_, _> = rows.collect();
    let line = |cell: &Cell| {
        let (comparison, row) = rows.get(&[&cell.workload, &cell.case, &cell.arm]).copied().unzip();
        let row = row.cloned().unwrap_or_default();
        let Row { decode_x, decode_low, decode_high, e2e_x, ttft_x, total_x, identical, first_diff_char, .. } = row;
        let arm = summary.arm(&cell.arm);
        let mut line = fields(cell);
        line.retain(|column, _| !["load", "rounds"].contains(&column.as_str()));
        line.extend(fields(&cell.load));
        line.extend(fields(&json!({
            "baseline": comparison.map(|comparison| &comparison.baseline),
            "decode_x": decode_x, "decode_low": decode_low, "decode_high": decode_high,
            "e2e_x": e2e_x, "ttft_x": ttft_x, "total_x": total_x,
            "identical": identical, "first_diff_char": first_diff_char, "comparison_flags": row.flags,
            "engine": arm.map(|arm| &arm.engine), "model": arm.map(|arm| &arm.label),
            "weights": arm.map(|arm| &arm.weights), "drafting": arm.map(|arm| &arm.drafting),
        })));
        line
    };
    summary.cells.iter().map(line).collect()
}

fn of_file(file: &Published) -> Vec<Fields> {
    fn under<T: Serialize>(shared: Value, rows: &[T]) -> Vec<Fields> {
        rows.iter().map(|row| fields(&shared).into_iter().chain(flat(fields(row))).collect()).collect()
    }
    match file {
        Published::Tasks(file) => {
            let sets = file.sets.iter();
            sets.flat_map(|(key, set)| under(json!({"set": key, "label": set.label, "config": set.config}), &set.rows))
                .collect()
        }
        Published::Matrix(file) => under(json!({}), &file.rows),
        Published::Context(file) => {
            let series = file.series.iter();
            series
                .flat_map(|it| {
                    under(json!({"key": it.key, "engine": it.engine, "model": it.model, "arm": it.arm}), &it.points)
                })
                .collect()
        }
        Published::Load(file) => under(json!({"arm": file.arm}), &file.rows),
        Published::Single(file) => under(json!({"model": file.model_path}), &file.runs),
    }
}

fn fields(value: &impl Serialize) -> Fields {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => Fields::new(),
    }
}

/// `baseline: {tps}` becomes `baseline_tps`.
fn flat(row: Fields) -> impl Iterator<Item = (String, Value)> {
    row.into_iter().flat_map(|(column, value)| match value {
        Value::Object(inner) => inner.into_iter().map(|(name, value)| (format!("{column}_{name}"), value)).collect(),
        value => vec![(column, value)],
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(" | "),
        Value::Object(inner) => inner.values().map(cell).collect::<Vec<_>>().join(" "),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// An apostrophe keeps a spreadsheet from reading text as a formula. Where a comma is the decimal mark, spreadsheets
/// start a new cell at a semicolon, so one is needed there too.
fn inert(text: &str) -> String {
    let opens_formula = |part: &str| part.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = |part: &str| if opens_formula(part) { format!("'{part}") } else { part.to_owned() };
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_stays_text_and_a_number_a_number() {
        let cells = [json!("=1+1"), json!(" @SUM(A1)"), json!("a;-2"), json!("\t=1"), json!(-2.5), json!(null)];
        assert_eq!(cells.map(|value| cell(&value)), ["'=1+1", "' @SUM(A1)", "a;'-2", "\\t=1", "-2.5", ""]);
    }
}
