//! Every figure, unrounded, for a spreadsheet or a data frame: a row for each cell, or for each row of a file.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::subject::Origin;
use super::view::View;
use crate::formats::shape::{Fields, fields};
use crate::lists::distinct;
use crate::model::{Cell, Metric, Row};
use crate::text::printable;

const LAST_OF_THE_FIRST_FIGURES: &str = "energy_j_per_token";

/// Several inputs share one header, and a `source` column tells them apart.
pub(super) fn render(views: &[View]) -> Result<String> {
    let mut rows = Vec::new();
    for (number, view) in (1..).zip(views) {
        let (source, own) = match view.origin {
            Origin::Imported { name, file, .. } => ((*name).to_owned(), file.shape().rows()),
            _ => (format!("run {number}, {}", view.summary.run.started), of_run(view)),
        };
        let source = if views.len() > 1 { json!({"source": source}) } else { json!({}) };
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

fn of_run(view: &View) -> Vec<Fields> {
    let summary = view.summary;
    let comparisons = summary.comparisons.iter();
    let rows =
        comparisons.flat_map(|it| it.rows.iter().map(move |row| ([&it.workload, &row.case, &it.candidate], (it, row))));
    let rows: HashMap<_, _> = rows.collect();
    let line = |cell: &Cell| {
        let (comparison, row) = rows.get(&[&cell.workload, &cell.case, &cell.arm]).copied().unzip();
        let Row { ratios, decode_low, decode_high, identical, first_diff_char, flags, .. } =
            row.cloned().unwrap_or_default();
        let [decode_x, e2e_x, ttft_x, total_x] =
            [Metric::Decode, Metric::E2e, Metric::Ttft, Metric::Total].map(|metric| ratios[metric]);
        let arm = summary.arm(&cell.arm);
        let mut line = fields(cell);
        line.retain(|column, _| !["load", "rounds", "parted"].contains(&column.as_str()));
        // Newer columns come last, for those who read by position.
        let newer_figures = line.keys().skip_while(|&column| column != LAST_OF_THE_FIRST_FIGURES).skip(1);
        let mut newer: Vec<String> = newer_figures.take_while(|&column| column != "correct").cloned().collect();
        newer.splice(2..2, ["cut_short", "fidelity"].map(str::to_owned));
        newer.extend(["conversation", "turn", "turns"].map(str::to_owned));
        let text = comparison.and_then(|comparison| view.text_verdict(comparison));
        line.insert("fidelity".to_owned(), json!(text.map(|text| text.fidelity.verdict)));
        let newer: Fields = newer.iter().filter_map(|column| line.shift_remove_entry(column)).collect();
        line.extend(fields(&cell.load));
        line.extend(fields(&json!({
            "baseline": comparison.map(|comparison| &comparison.baseline),
            "decode_x": decode_x, "decode_low": decode_low, "decode_high": decode_high,
            "e2e_x": e2e_x, "ttft_x": ttft_x, "total_x": total_x,
            "identical": identical, "first_diff_char": first_diff_char, "comparison_flags": flags,
            "engine": arm.map(|arm| &arm.engine), "model": arm.map(|arm| &arm.label),
            "weights": arm.map(|arm| &arm.weights), "drafting": arm.map(|arm| &arm.drafting),
        })));
        line.extend(newer);
        line.extend(fields(&ratios));
        line.extend(fields(&json!({
            "machine": view.machine(arm), "date": summary.run.started,
            "engine_version": arm.map(|arm| &arm.identity.server.version),
        })));
        line
    };
    summary.cells.iter().map(line).collect()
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
