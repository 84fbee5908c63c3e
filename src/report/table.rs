//! The report for a terminal, which also ends every `bench run`.

use comfy_table::{Cell, CellAlignment, Color, LineStyle, Table, TableStyle};

use super::digest;
use super::document::{self, Block, Column, Document, Field, Tone};
use crate::model::Summary;
use crate::text::{printable, printable_lines};

const TEXT_WIDTH: usize = 100;
const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('─'));

pub fn render(summary: &Summary, colour: bool) -> String {
    draw(&digest::of_run(summary), colour)
}

pub(super) fn draw(document: &Document, colour: bool) -> String {
    let paint = |text: String, code: &str| if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text };
    let mut page = String::new();
    let mut follows_heading = true;
    for block in &document.blocks {
        page += if follows_heading { "" } else { "\n" };
        follows_heading = matches!(block, Block::Heading(_));
        page += &match block {
            Block::Title(text) | Block::Heading(text) => paint(wrap(text, ""), "1"),
            Block::Text(text) => wrap(text, ""),
            Block::Verdict(Field { text, tone }) => paint(wrap(text, ""), bold(*tone)),
            Block::List(items) => items.iter().map(|item| wrap(item, "  ")).collect::<Vec<_>>().join("\n"),
            Block::Table(columns) => grid(columns, colour),
        };
        page.push('\n');
    }
    page
}

fn bold(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "1",
        Tone::Bad => "1;31",
        Tone::Good => "1;32",
        Tone::Doubt => "1;33",
    }
}

fn grid(columns: &[Column], colour: bool) -> String {
    let cell = |field: &Field| {
        let cell = Cell::new(printable(&field.text));
        match field.tone {
            Tone::Plain => cell,
            Tone::Good => cell.fg(Color::DarkGreen),
            Tone::Bad => cell.fg(Color::DarkRed),
            Tone::Doubt => cell.fg(Color::DarkYellow),
        }
    };
    let mut table = Table::new();
    table.load_style(STYLE).force_no_tty().style_text_only();
    if colour {
        table.enforce_styling();
    }
    table.set_header(columns.iter().map(|column| printable_lines(&column.title)));
    table.add_rows(document::rows(columns).map(|row| row.map(cell).collect::<Vec<_>>()));
    for (index, (drawn, column)) in table.column_iter_mut().zip(columns).enumerate() {
        drawn.set_padding((if index == 0 { 0 } else { 2 }, 0));
        drawn.set_cell_alignment(if column.is_figure { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

/// Folds text at spaces. Later lines are indented twice as far as the first.
fn wrap(text: &str, indent: &str) -> String {
    let mut lines = indent.to_owned();
    let mut width = 0;
    for word in printable(text).split(' ') {
        let length = word.chars().count();
        if width > 0 && 2 * indent.len() + width + length >= TEXT_WIDTH {
            lines += &format!("\n{indent}{indent}");
            width = 0;
        } else if width > 0 {
            lines.push(' ');
            width += 1;
        }
        lines += word;
        width += length;
    }
    lines
}
