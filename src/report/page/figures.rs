//! Tables: of a chart's data, and of every cell.

use maud::{Markup, html};

use crate::document::{MISSING, Sheet};
use crate::lists::distinct;
use crate::model::Cell;
use crate::report::view::View;
use crate::text;
use crate::verdict::figures::{ON_THE_PAGE, TOTAL};
use crate::verdict::{case_title, flag_names, number};

pub fn table(sheet: &Sheet) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for column in &sheet.columns { th.w[!column.is_figure()] scope="col" { (column.title) } } } }
                tbody {
                    @for row in sheet.rows() {
                        tr { @for (field, column) in row { td.w[!column.is_figure()] { (text::shorten(&field.text, 200)) } } }
                    }
                }
            }
        }
        @if sheet.rows_cut > 0 {
            p.soft {
                "The first " (sheet.height()) " of " (sheet.height() + sheet.rows_cut) " rows are shown. "
                code { "bench report --format csv" } " has every cell."
            }
        }
    }
}

pub fn section(view: &View) -> Markup {
    let cells = &view.summary.cells;
    let titles = ON_THE_PAGE.iter().map(|figure| figure.title.replace('\n', " "));
    let (names, remarks) =
        (["Arm", "Workload", "Case"].map(str::to_owned), ["Correct", "Failed", "Flags"].map(str::to_owned));
    let head: Vec<String> = names.into_iter().chain(titles).chain(remarks).collect();
    let several_workloads = distinct(cells.iter().map(|cell| &cell.workload)).len() > 1;
    let loaded = cells.iter().any(|cell| cell.concurrency > 1 || cell.rate.is_some());
    let line = |cell: &Cell| {
        let workload = if several_workloads { cell.workload.clone() } else { String::new() };
        // With one request at a time, the total rate only repeats the end-to-end time.
        let figures =
            ON_THE_PAGE.map(|it| if loaded || it.title != TOTAL.title { it.shown(cell) } else { MISSING.to_owned() });
        let remarks = [
            number::yes_or_no(cell.correct).to_owned(),
            if cell.failed > 0 { format!("{} of {}", cell.failed, cell.requests) } else { String::new() },
            if cell.skipped.is_some() { "skipped".to_owned() } else { flag_names(&cell.flags.clone()) },
        ];
        [view.full_name(&cell.arm), workload, case_title(cell)].into_iter().chain(figures).chain(remarks).collect()
    };
    html! {
        section {
            h2 { "Figures" }
            @for (title, extra) in view.appendix.tables.iter().filter(|(_, sheet)| sheet.height() > 0) {
                h3 { (title) }
                (table(extra))
            }
            details.data open[cells.len() <= 10] {
                summary { "Every arm on every case" }
                (table(&Sheet::of_rows(&head, cells.iter().map(line))))
            }
        }
    }
}
