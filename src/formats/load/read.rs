//! Anyone's `load` file, for the page, the terminal and a spreadsheet.

use serde_json::json;

use super::Load;
use crate::document::{Block, Document, Table};
use crate::formats::shape::{Appendix, Fields, arm, cell, rows_under};
use crate::lists::known;
use crate::model::{Cell, Figures, LoadFigures, Summary};
use crate::verdict::number;

pub(super) fn recast(file: &Load) -> (Summary, Appendix) {
    let cells = file.rows.iter().map(|row| {
        let (decode_tok_s, total_tok_s) = (row.decode_tokens_s_p50, row.aggregate_output_tokens_s);
        let figures = Figures { decode_tok_s, total_tok_s, ..Default::default() };
        let load = LoadFigures {
            first_output_p95_s: row.first_output_p95_s,
            first_visible_p95_s: row.first_visible_p95_s,
            decode_tok_s_p50: decode_tok_s,
            engine_running_peak: row.engine_running_peak,
            engine_waiting_peak: row.engine_waiting_peak,
            gpu_used_peak_mib: row.gpu_used_peak_mib.map(|mib| mib as f64),
            ..Default::default()
        };
        let variant = format!("{}-c{}", row.nominal_context.unwrap_or_default(), row.concurrency);
        let cell = cell(&file.arm, "load", "Load", Some(variant), figures);
        Cell { context: row.nominal_context, concurrency: row.concurrency, load, ..cell }
    });
    let summary =
        Summary { arms: vec![arm(&file.arm, &file.arm, "", "")], cells: cells.collect(), ..Default::default() };
    let facts = known([("Arm", Some(file.arm.clone())), ("Workload", file.workload.clone())]);
    (summary, Appendix { facts, limitations: file.limitations.clone(), tables: Vec::new() })
}

pub(super) fn digest(document: &mut Document, file: &Load) {
    document.push(Block::Heading(format!("{}: {}", file.arm, file.workload.as_deref().unwrap_or("load"))));
    document.table(
        Table::of(&file.rows)
            .group("Context", |row| row.nominal_context.map(number::context).unwrap_or_default())
            .figure("At once", |row| row.concurrency.to_string())
            .figure("Requests", |row| number::integer(row.requests.map(u64::from)))
            .figure("Running\npeak", |row| number::whole(row.engine_running_peak))
            .figure("Waiting\npeak", |row| number::whole(row.engine_waiting_peak))
            .figure("TTFT\np95", |row| number::seconds(row.first_output_p95_s))
            .figure("Visible\np95", |row| number::seconds(row.first_visible_p95_s))
            .figure("GPU\nMiB", |row| number::integer(row.gpu_used_peak_mib))
            .figure("Decode\ntok/s", |row| number::rate(row.decode_tokens_s_p50))
            .figure("Total\ntok/s", |row| number::rate(row.aggregate_output_tokens_s)),
    );
}

pub(super) fn rows(file: &Load) -> Vec<Fields> {
    rows_under(json!({"arm": file.arm}), &file.rows)
}
