//! A document for a terminal, fitted to its width.

use comfy_table::{Cell, CellAlignment, Color, ColumnConstraint, LineStyle, Table, TableStyle, Width};
use unicode_width::UnicodeWidthStr;

use crate::document::{Block, Column, Document, Field, Role, Sheet, Tone};
use crate::text::{printable, printable_lines, without_ci_commands};

const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('─'));
/// Between two columns.
const GAP: usize = 2;
const NARROWEST: usize = 40;
/// Longer lines of prose are hard to read.
const WIDEST_PROSE: usize = 100;
/// A column of words is not folded to less than this.
const NARROWEST_TEXT: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Terminal {
    /// The columns that tables and prose may take.
    pub width: usize,
    pub prose_width: usize,
    pub colour: bool,
}

impl Default for Terminal {
    /// A file or a pipe. Whatever shows it can fold prose, but not a table.
    fn default() -> Self {
        Self { width: 80, prose_width: WIDEST_PROSE, colour: false }
    }
}

/// A column, and the width that it is given.
type Fitted<'a> = (&'a Column, usize);

impl Terminal {
    pub fn of_width(width: usize) -> Self {
        let width = width.max(NARROWEST);
        Self { width, prose_width: width.min(WIDEST_PROSE), colour: false }
    }

    /// The width that [`Self::of_width`] was given, unless it changes nothing.
    pub fn stated_width(self) -> Option<usize> {
        (Self { colour: false, ..self } != Self::default()).then_some(self.width)
    }

    pub fn draw(self, document: &Document) -> String {
        let paint = |text: String, code: &str| if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text };
        let mut page = String::new();
        let mut follows_heading = true;
        for block in &document.blocks {
            page += if follows_heading { "" } else { "\n" };
            follows_heading = matches!(block, Block::Heading(_));
            page += &match block {
                Block::Title(text) | Block::Heading(text) => paint(self.wrap(text, ""), "1"),
                Block::Text(text) => self.wrap(text, ""),
                Block::Verdict(Field { text, tone }) => paint(self.wrap(text, ""), bold(*tone)),
                Block::List(items) => items.iter().map(|item| self.wrap(item, "  ")).collect::<Vec<_>>().join("\n"),
                Block::Table(sheet) => {
                    self.parts(sheet).iter().map(|part| self.grid(part)).collect::<Vec<_>>().join("\n\n")
                }
            };
            page.push('\n');
        }
        without_ci_commands(&page)
    }

    /// A table that is too wide has its columns of words folded. If that is not enough it is split, and each part
    /// repeats the columns that name a row, and its marks.
    fn parts(self, sheet: &Sheet) -> Vec<Vec<Fitted<'_>>> {
        let width = self.width;
        let natural: Vec<Fitted> =
            sheet.columns.iter().map(|column| (column, widest(column, |line| vec![line]))).collect();
        let folded =
            fold(&natural, width, |column| widest(column, |line| line.split(' ').collect()).max(NARROWEST_TEXT));
        if span(&folded) <= width {
            return vec![folded];
        }
        // A first column that names a group of rows needs the second to name one row.
        let names_groups = |(column, _): &Fitted| column.fields.iter().any(|field| field.text.is_empty());
        let leading = if natural.len() > 1 && names_groups(&natural[0]) { 2 } else { 1 };
        let (names, rest) = natural.split_at(leading);
        let names = fold(names, width / 2, |_| 1);
        let (marks, rest): (Vec<Fitted>, Vec<Fitted>) = rest.iter().partition(|(column, _)| column.role == Role::Marks);
        let marks = fold(&marks, width / 6, |_| 1);
        let room = width - span(&[&names[..], &marks].concat()) - GAP;

        let mut parts: Vec<Vec<Fitted>> = Vec::new();
        // Neighbours under one heading are one figure of several arms, and stay together if they can.
        let heading = |sized: &Fitted<'_>| sized.0.title.lines().next().map(str::to_owned);
        for group in rest.chunk_by(|a, b| heading(a) == heading(b)) {
            for piece in group.chunks(if span(group) <= room { group.len() } else { 1 }) {
                let piece = fold(piece, room, |_| 1);
                match parts.last_mut() {
                    Some(part) if span(part) + GAP + span(&piece) <= room => part.extend(piece),
                    _ => parts.push(piece),
                }
            }
        }
        if parts.is_empty() {
            parts.push(Vec::new());
        }
        parts.into_iter().map(|part| [&names[..], &part, &marks].concat()).collect()
    }

    fn grid(self, columns: &[Fitted]) -> String {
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
        if self.colour {
            table.enforce_styling();
        }
        table.set_header(columns.iter().map(|(column, _)| printable_lines(&column.title)));
        for row in 0..columns.first().map_or(0, |(column, _)| column.fields.len()) {
            table.add_row(columns.iter().map(|(column, _)| cell(&column.fields[row])));
        }
        for (index, (drawn, &(column, width))) in table.column_iter_mut().zip(columns).enumerate() {
            let gap = if index == 0 { 0 } else { GAP };
            drawn.set_padding((gap as u16, 0));
            drawn.set_cell_alignment(if column.is_figure() { CellAlignment::Right } else { CellAlignment::Left });
            drawn
                .set_constraint(ColumnConstraint::Absolute(Width::Fixed((width + gap).try_into().unwrap_or(u16::MAX))));
        }
        table.trim_fmt()
    }

    /// Folds text at spaces. Later lines are indented twice as far as the first.
    pub(super) fn wrap(self, text: &str, indent: &str) -> String {
        let mut lines = indent.to_owned();
        let mut width = 0;
        for word in printable(text).split(' ') {
            let length = word.chars().count();
            if width > 0 && 2 * indent.len() + width + length >= self.prose_width {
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
}

/// The widest of the pieces that `split` makes of a column's lines.
fn widest(column: &Column, split: fn(&str) -> Vec<&str>) -> usize {
    let lines = column.title.lines().chain(column.fields.iter().map(|field| field.text.as_str()));
    lines.filter_map(|line| split(&printable(line)).iter().map(|piece| piece.width()).max()).max().unwrap_or(0)
}

fn span(columns: &[Fitted]) -> usize {
    columns.iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// Narrows the widest column of words, a character at a time, until all fit or each is at its `least`.
fn fold<'a>(columns: &[Fitted<'a>], room: usize, least: fn(&Column) -> usize) -> Vec<Fitted<'a>> {
    let mut columns = columns.to_vec();
    let least: Vec<usize> = columns.iter().map(|(column, _)| least(column)).collect();
    while span(&columns) > room {
        let can_fold = |&at: &usize| columns[at].1 > least[at] && (!columns[at].0.is_figure() || columns.len() == 1);
        let Some(at) = (0..columns.len()).filter(can_fold).max_by_key(|&at| columns[at].1) else { break };
        columns[at].1 -= 1;
    }
    columns
}

fn bold(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "1",
        Tone::Bad => "1;31",
        Tone::Good => "1;32",
        Tone::Doubt => "1;33",
    }
}
