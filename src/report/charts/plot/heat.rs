//! A table of figures, shaded by how near each is to the best of its column.

use super::{Anchor, Canvas, Label, Pen};

#[derive(Debug)]
pub struct Heat {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Column {
    /// Neighbours with the same group stand under one heading.
    pub group: String,
    pub name: String,
}

#[derive(Debug)]
pub struct Row {
    pub label: Label,
    pub cells: Vec<Cell>,
}

#[derive(Debug)]
pub struct Cell {
    pub text: String,
    /// 1 for the best of the column.
    pub share: Option<f64>,
}

/// The least share of each shade, with the classes of its ground and its text.
const SHADES: [(f64, &str, &str); 6] = [
    (0.0, "h0", "ink"),
    (0.3, "h1", "ink"),
    (0.45, "h2", "ink"),
    (0.6, "h3", "ink"),
    (0.75, "h4", "paper"),
    (0.9, "h5", "paper"),
];
const COLUMNS_PER_BLOCK: usize = 9;
const CELL_HEIGHT: f64 = 22.0;
const GROUP_GAP: f64 = 5.0;

impl Heat {
    pub fn draw(&self, canvas: &mut Canvas) {
        legend(canvas);
        for first in (0..self.columns.len()).step_by(COLUMNS_PER_BLOCK) {
            self.block(canvas, first, &self.columns[first..self.columns.len().min(first + COLUMNS_PER_BLOCK)]);
        }
    }

    fn block(&self, canvas: &mut Canvas, first: usize, columns: &[Column]) {
        let narrow = canvas.is_narrow();
        let widest = self.rows.iter().map(|row| Pen::LABEL.label_width(&row.label)).fold(60.0, f64::max);
        let label_width = if narrow { canvas.width } else { widest.min(320.0) };
        let mut x = if narrow { 0.0 } else { label_width + 14.0 };
        let groups: Vec<&[Column]> = columns.chunk_by(|a, b| a.group == b.group).collect();
        let pitch = ((canvas.width - x - GROUP_GAP * (groups.len() - 1) as f64) / columns.len() as f64).min(110.0);

        let centred = Pen::SMALL.anchor(Anchor::Middle);
        let mut lefts = Vec::new();
        for group in groups {
            let width = pitch * group.len() as f64;
            let heading = Label::from(group[0].group.as_str());
            canvas.label((x + width / 2.0, canvas.bottom + 18.0), centred.bold(true).class("ink"), &heading, width, 1);
            for column in group {
                canvas.label(
                    (x + pitch / 2.0, canvas.bottom + 35.0),
                    centred,
                    &column.name.as_str().into(),
                    pitch - 2.0,
                    1,
                );
                lefts.push(x);
                x += pitch;
            }
            x += GROUP_GAP;
        }
        canvas.bottom += 46.0;

        for row in &self.rows {
            canvas.label((0.0, canvas.bottom + CELL_HEIGHT / 2.0), Pen::LABEL, &row.label, label_width, 1);
            canvas.bottom += if narrow { CELL_HEIGHT - 1.0 } else { 0.0 };
            for (cell, &left) in row.cells[first..].iter().zip(&lefts) {
                let shade = cell.share.and_then(|share| SHADES.iter().rfind(|shade| share >= shade.0));
                if let Some((_, ground, _)) = shade {
                    canvas.rect(ground, (left, canvas.bottom), (pitch - 1.0, CELL_HEIGHT));
                }
                let pen = centred.class(shade.map_or("soft", |shade| shade.2)).bold(cell.share == Some(1.0));
                let middle = (left + (pitch - 1.0) / 2.0, canvas.bottom + CELL_HEIGHT / 2.0);
                canvas.fitted(middle, pen, &cell.text, pitch);
            }
            canvas.bottom += CELL_HEIGHT + if narrow { 3.0 } else { 1.0 };
        }
    }
}

fn legend(canvas: &mut Canvas) {
    const SWATCH: f64 = 34.0;
    let title = "Share of the column's best";
    canvas.text((0.0, canvas.bottom + 8.0), Pen::SMALL, title);
    let (left, top) = if canvas.is_narrow() { (0.0, 20.0) } else { (Pen::SMALL.width(title) + 8.0, 3.0) };
    for (index, (least, ground, _)) in SHADES.iter().enumerate() {
        let x = left + SWATCH * index as f64;
        canvas.rect(ground, (x, canvas.bottom + top), (SWATCH - 1.0, 10.0));
        if index > 0 {
            canvas.text(
                (x, canvas.bottom + top + 20.0),
                Pen::SMALL.anchor(Anchor::Middle),
                &format!("{:.0}%", least * 100.0),
            );
        }
    }
    canvas.bottom += top + 26.0;
}
