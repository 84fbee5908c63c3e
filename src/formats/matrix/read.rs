//! Anyone's `matrix` file, for the page, the terminal and a spreadsheet.

use serde_json::json;

use super::{Matrix, Row};
use crate::document::{Block, Document, Table, name};
use crate::formats::shape::{Fields, arm, cell, rows_under};
use crate::lists::{distinct, join};
use crate::model::{Cell, Figures, Summary};
use crate::verdict::number;

pub(super) fn summary(file: &Matrix) -> Summary {
    let mut summary = Summary::default();
    for row in &file.rows {
        let drafting = if row.drafting == "None" { "no drafting" } else { &row.drafting };
        let name = join([&row.engine, &row.weights, drafting], " · ");
        let thousands = row.context.strip_suffix('K').and_then(|count| count.parse::<u64>().ok()?.checked_mul(1024));
        let context = thousands.or(row.context.parse().ok());
        let (prompt_tokens, ttft_s, prefill_tok_s, decode_tok_s) =
            (row.prompt_tokens, row.ttft_s, row.prefill_tok_s, row.decode_tok_s);
        let figures = Figures { prompt_tokens, ttft_s, prefill_tok_s, decode_tok_s, ..Default::default() };
        summary.cells.push(Cell { context, ..cell(&name, &row.task, &row.task, Some(row.context.clone()), figures) });
        summary.arms.push(arm(&name, &name, &row.engine, ""));
    }
    summary
}

pub(super) fn digest(document: &mut Document, file: &Matrix) {
    let arm = |row: &Row| [&row.engine, &row.weights, &row.drafting].map(String::clone);
    let arms = distinct(file.rows.iter().map(arm));
    let contexts = distinct(file.rows.iter().map(|row| &row.context));
    let mut add = |heading: &str, figure: fn(&Row) -> String| {
        document.push(Block::Heading(heading.to_owned()));
        let mut table = Table::of(&arms)
            .text("Engine", |[engine, ..]| name(engine))
            .text("Weights", |[_, weights, _]| name(weights))
            .text("Drafting", |[.., drafting]| name(drafting));
        for task in distinct(file.rows.iter().map(|row| &row.task)) {
            let rows: Vec<&Row> = file.rows.iter().filter(|row| &row.task == task).collect();
            let title = |context: &&String| format!("{}\n{}", name(task), name(context));
            table = table.spread(&contexts, title, |wanted, &context| {
                let row = rows.iter().find(|row| &row.context == context && arm(row) == *wanted);
                row.map_or(number::MISSING.to_owned(), |row| figure(row))
            });
        }
        document.table(table);
    };
    add("Decode, tok/s", |row| number::rate(row.decode_tok_s));
    add("TTFT", |row| number::seconds(row.ttft_s));
    add("Prefill, tok/s", |row| number::rate(row.prefill_tok_s));
}

pub(super) fn rows(file: &Matrix) -> Vec<Fields> {
    rows_under(json!({}), &file.rows)
}
