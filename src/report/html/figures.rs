//! Tables: of a chart's data, and of every cell.

use maud::{Markup, html};

use crate::lists::distinct;
use crate::model::Cell;
use crate::report::number::{self, MISSING};
use crate::report::view::{Sheet, View, case_title, flag_names};
use crate::text;

const ROWS: usize = 300;

/// Leaves out the columns that hold nothing, and sets those of figures to the right.
pub fn table(table: &Sheet) -> Markup {
    let rows = &table.rows[..table.rows.len().min(ROWS)];
    let filled =
        |index: usize| rows.iter().map(move |row| row[index].as_str()).filter(|&cell| !matches!(cell, "" | MISSING));
    let is_figure =
        |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || c == '<' || c == '>') && cell.len() < 20;
    let columns = (0..table.head.len()).filter(|&index| filled(index).next().is_some());
    let columns: Vec<(usize, bool)> =
        columns.map(|index| (index, index == 0 || !filled(index).all(is_figure))).collect();
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for &(index, words) in &columns { th.w[words] scope="col" { (table.head[index]) } } } }
                tbody {
                    @for row in rows {
                        tr { @for &(index, words) in &columns { td.w[words] { (text::shorten(&row[index], 200)) } } }
                    }
                }
            }
        }
        @if table.rows.len() > ROWS {
            p.soft { "The first " (ROWS) " of " (table.rows.len()) " rows are shown. " code { "bench report --format csv" } " has every cell." }
        }
    }
}

pub fn section(view: &View) -> Markup {
    let cells = &view.summary.cells;
    let head = [
        "Arm",
        "Workload",
        "Case",
        "Prompt tokens",
        "Output tokens",
        "TTFT",
        "Prefill tok/s",
        "Decode tok/s",
        "Decode tok/s, own clock",
        "End to end",
        "Total tok/s",
        "Acceptance length",
        "Step, ms",
        "Peak memory",
        "Joules a token",
        "Correct",
        "Failed",
        "Flags",
    ];
    let several_workloads = distinct(cells.iter().map(|cell| &cell.workload)).len() > 1;
    let loaded = cells.iter().any(|cell| cell.concurrency > 1 || cell.rate.is_some());
    let line = |cell: &Cell| {
        let figures = &cell.figures;
        vec![
            view.full_name(&cell.arm),
            if several_workloads { cell.workload.clone() } else { String::new() },
            case_title(cell),
            number::integer(figures.prompt_tokens),
            number::integer(figures.output_tokens),
            number::seconds(figures.ttft_s),
            number::rate(figures.prefill_tok_s),
            number::rate(figures.decode_tok_s),
            number::rate(figures.engine_decode_tok_s),
            number::seconds(figures.e2e_s),
            number::rate(figures.total_tok_s.filter(|_| loaded)),
            number::decimal(figures.acceptance_length),
            number::rate(figures.step_ms),
            number::memory(figures.peak_memory_mib),
            number::decimal(figures.energy_j_per_token),
            number::yes_or_no(cell.correct).to_owned(),
            if cell.failed > 0 { format!("{} of {}", cell.failed, cell.requests) } else { String::new() },
            if cell.skipped.is_some() { "skipped".to_owned() } else { flag_names(&cell.flags) },
        ]
    };
    html! {
        section {
            h2 { "Figures" }
            @for (title, extra) in view.appendix.tables.iter().filter(|(_, table)| !table.rows.is_empty()) {
                h3 { (title) }
                (table(extra))
            }
            details.data open[cells.len() <= 10] {
                summary { "Every arm on every case" }
                (table(&Sheet::new(&head, cells.iter().map(line))))
            }
        }
    }
}
