//! Labelled rows with marks along one axis.

use super::scale::Scale;
use super::{Anchor, Axis, Canvas, Label, Pen, Shape, Spacing, Tone, wrap};

#[derive(Debug)]
pub struct Dots {
    pub axis: Axis,
    pub keys: Vec<Key>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Key {
    pub name: String,
    pub tone: Tone,
    pub shape: Shape,
}

#[derive(Debug, Default)]
pub struct Row {
    pub label: Label,
    /// One for each key.
    pub marks: Vec<Mark>,
    /// It sums up the rows above it.
    pub summary: bool,
    /// It is shown, but counts for nothing.
    pub faint: bool,
}

#[derive(Debug, Default)]
pub struct Mark {
    pub value: Option<f64>,
    pub interval: Option<(f64, f64)>,
    pub text: String,
}

/// Figures are written out for this many keys; more would squeeze the plot.
const WRITTEN_KEYS: usize = 3;

/// Where the parts of every row lie.
struct Columns {
    label_width: f64,
    track: (f64, f64),
    /// The right edge of each key's figures.
    figures: Vec<f64>,
    row_height: f64,
    /// How far the label stands above the track.
    lift: f64,
}

impl Dots {
    pub fn draw(&self, canvas: &mut Canvas) {
        self.legend(canvas);
        let columns = self.columns(canvas);
        let marks = self.rows.iter().flat_map(|row| &row.marks);
        let values =
            marks.flat_map(|mark| [mark.value, mark.interval.map(|ends| ends.0), mark.interval.map(|ends| ends.1)]);
        let scale = self.axis.horizontal(values.flatten(), columns.track.0, columns.track.1);

        // A long plot has its ticks at both ends.
        if self.rows.len() > 8 {
            tick_labels(canvas, &scale, canvas.bottom + 8.0);
        }
        if columns.figures.len() > 1 {
            for (key, right) in self.keys.iter().zip(&columns.figures) {
                canvas.marker(
                    (right - 5.0, canvas.bottom + if canvas.is_narrow() { -6.0 } else { 8.0 }),
                    key.tone,
                    key.shape,
                );
            }
        }
        canvas.bottom += if self.rows.len() > 8 || !canvas.is_narrow() { 18.0 } else { 2.0 };
        if !canvas.is_narrow() {
            self.grid(canvas, &scale, canvas.bottom, canvas.bottom + columns.row_height * self.rows.len() as f64);
        }
        for row in &self.rows {
            self.row(canvas, row, &columns, &scale);
        }
        tick_labels(canvas, &scale, canvas.bottom + 11.0);
        let (left, right) = columns.track;
        let title = Label::from(self.axis.title.as_str());
        canvas.label(
            ((left + right) / 2.0, canvas.bottom + 30.0),
            Pen::SMALL.anchor(Anchor::Middle),
            &title,
            right - left,
            1,
        );
        canvas.bottom += 40.0;
    }

    fn legend(&self, canvas: &mut Canvas) {
        let mut x = 0.0;
        for key in &self.keys {
            let name = wrap(&key.name, Pen::LABEL, canvas.width - 20.0, 1).concat();
            let width = Pen::LABEL.width(&name) + 16.0;
            if x + width > canvas.width {
                (x, canvas.bottom) = (0.0, canvas.bottom + 18.0);
            }
            canvas.marker((x + 5.0, canvas.bottom + 9.0), key.tone, key.shape);
            canvas.text((x + 15.0, canvas.bottom + 9.0), Pen::LABEL, &name);
            x += width + 14.0;
        }
        canvas.bottom += if canvas.is_narrow() { 34.0 } else { 22.0 };
    }

    fn columns(&self, canvas: &Canvas) -> Columns {
        let widest = |width: &dyn Fn(&Row) -> f64| self.rows.iter().map(width).fold(0.0, f64::max);
        let figure =
            |row: &Row| row.marks.iter().map(|mark| Pen::LABEL.bold(true).width(&mark.text)).fold(0.0, f64::max);
        let pitch = widest(&figure).min(80.0) + 8.0;
        let count = if self.keys.len() <= WRITTEN_KEYS { self.keys.len() } else { 0 };
        let figures = (0..count).rev().map(|index| canvas.width - pitch * index as f64).collect();
        let rest = canvas.width - pitch * count as f64;
        if canvas.is_narrow() {
            return Columns {
                label_width: rest,
                track: (12.0, canvas.width - 16.0),
                figures,
                row_height: 36.0,
                lift: 16.0,
            };
        }
        let wanted = widest(&|row| Pen::LABEL.bold(row.summary).label_width(&row.label));
        let label_width = wanted.clamp(60.0, 290.0);
        let row_height = if wanted > label_width { 33.0 } else { 23.0 };
        Columns { label_width, track: (label_width + 20.0, rest - 16.0), figures, row_height, lift: 0.0 }
    }

    fn grid(&self, canvas: &mut Canvas, scale: &Scale, top: f64, bottom: f64) {
        let mut rule = |class, value| canvas.line(class, &[(scale.at(value), top), (scale.at(value), bottom)]);
        scale.ticks.iter().for_each(|&(value, _)| rule("grid", value));
        rule(
            "axis",
            if self.axis.spacing == Spacing::Ratio { 1.0 } else { scale.ticks.first().map_or(1.0, |tick| tick.0) },
        );
    }

    fn row(&self, canvas: &mut Canvas, row: &Row, columns: &Columns, scale: &Scale) {
        let top = canvas.bottom;
        canvas.bottom += columns.row_height;
        let y = top + (columns.row_height + columns.lift) / 2.0;
        if row.summary {
            canvas.line("axis", &[(0.0, top), (canvas.width, top)]);
        }
        if canvas.is_narrow() {
            self.grid(canvas, scale, y - 7.0, y + 7.0);
        }
        canvas.line("grid", &[(columns.track.0, y), (columns.track.1, y)]);
        let pen = Pen::LABEL.bold(row.summary).class(if row.faint { "soft" } else { "ink" });
        canvas.label(
            (0.0, y - columns.lift),
            pen,
            &row.label,
            columns.label_width,
            if canvas.is_narrow() { 1 } else { 2 },
        );
        for (mark, &right) in row.marks.iter().zip(&columns.figures) {
            canvas.label((right, y - columns.lift), pen.anchor(Anchor::End), &mark.text.as_str().into(), 84.0, 1);
        }
        // Backwards, so that the first key lies on top.
        for (mark, key) in row.marks.iter().zip(&self.keys).rev() {
            let Some(value) = mark.value.filter(|&value| self.axis.holds(value)) else { continue };
            let tone = if row.faint { Tone(0) } else { key.tone };
            if let Some((low, high)) = mark.interval {
                canvas.line(&format!("interval {}", tone.class()), &[(scale.at(low), y), (scale.at(high), y)]);
            }
            canvas.marker((scale.at(value), y), tone, key.shape);
        }
    }
}

fn tick_labels(canvas: &mut Canvas, scale: &Scale, y: f64) {
    for (value, label) in &scale.ticks {
        let half = Pen::SMALL.width(label) / 2.0;
        canvas.text((scale.at(*value).clamp(half, canvas.width - half), y), Pen::SMALL.anchor(Anchor::Middle), label);
    }
}
