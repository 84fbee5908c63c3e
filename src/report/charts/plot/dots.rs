//! Labelled rows with marks along one axis.

use super::scale::Scale;
use super::{Anchor, Axis, Canvas, Colour, Label, Pen, Shape, Spacing, wrap};

#[derive(Debug)]
pub struct Dots {
    pub axis: Axis,
    pub keys: Vec<Key>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Key {
    pub name: String,
    pub colour: Colour,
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
    pub interval: Option<[f64; 2]>,
    /// Its interval is too wide to draw. A bare dot would look the most exact of all.
    pub is_noisy: bool,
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
}

impl Dots {
    pub fn draw(&self, canvas: &mut Canvas) {
        self.legend(canvas);
        let columns = self.columns(canvas);
        let (left, right) = columns.track;
        let marks = self.rows.iter().flat_map(|row| &row.marks);
        // Two rounds can give an interval of 0.01× to 100×, which would squeeze every dot into one place.
        let values = marks.filter_map(|mark| Some((mark.value?, mark.interval))).flat_map(|(value, interval)| {
            interval.into_iter().flatten().map(move |end| end.max(value / 2.0).min(value * 2.0)).chain([value])
        });
        let scale = self.axis.horizontal(values, left, right);

        // A long plot has its ticks at both ends.
        if self.rows.len() > 8 {
            tick_labels(canvas, &scale, canvas.bottom + 8.0);
            canvas.bottom += 18.0;
        }
        for (index, row) in self.rows.iter().enumerate() {
            if row.summary && index > 0 && !self.rows[index - 1].summary {
                canvas.line("axis", &[(0.0, canvas.bottom + 4.0), (canvas.width, canvas.bottom + 4.0)]);
                canvas.bottom += 8.0;
            }
            self.row(canvas, row, &columns, &scale);
        }
        tick_labels(canvas, &scale, canvas.bottom + 11.0);
        let middle = ((left + right) / 2.0, canvas.bottom + 30.0);
        canvas.fitted(middle, Pen::SMALL.anchor(Anchor::Middle), &self.axis.title, right - left);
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
            canvas.marker((x + 5.0, canvas.bottom + 9.0), key.colour, key.shape);
            canvas.text((x + 15.0, canvas.bottom + 9.0), Pen::LABEL.class(key.colour.class()), &name);
            x += width + 14.0;
        }
        canvas.bottom += 26.0;
    }

    fn columns(&self, canvas: &Canvas) -> Columns {
        let widest = |width: &dyn Fn(&Row) -> f64| self.rows.iter().map(width).fold(0.0, f64::max);
        let figure =
            |row: &Row| row.marks.iter().map(|mark| Pen::LABEL.bold(true).width(&mark.text)).fold(0.0, f64::max);
        let pitch = widest(&figure).min(80.0) + 10.0;
        let count = if self.keys.len() <= WRITTEN_KEYS { self.keys.len() } else { 0 };
        let figures = (0..count).rev().map(|index| canvas.width - pitch * index as f64).collect();
        let rest = canvas.width - pitch * count as f64;
        if canvas.is_narrow() {
            return Columns { label_width: rest, track: (12.0, canvas.width - 16.0), figures };
        }
        let label_width = widest(&|row| Pen::LABEL.bold(row.summary).label_width(&row.label)).clamp(60.0, 270.0);
        Columns { label_width, track: (label_width + 20.0, rest - 16.0), figures }
    }

    fn row(&self, canvas: &mut Canvas, row: &Row, columns: &Columns, scale: &Scale) {
        let pen = Pen::LABEL.bold(row.summary).class(if row.faint { "soft" } else { "ink" });
        let (top, text_height) = (canvas.bottom, pen.label_height(&row.label, columns.label_width, 2) + 8.0);
        let text_y = top + text_height / 2.0;
        let (y, reach) = if canvas.is_narrow() { (top + text_height + 3.0, 6.0) } else { (text_y, text_height / 2.0) };
        canvas.bottom = y + reach + if canvas.is_narrow() { 5.0 } else { 0.0 };
        canvas.label((0.0, text_y), pen, &row.label, columns.label_width, 2);

        let origin = match self.axis.spacing {
            Spacing::Ratio => Some(1.0),
            Spacing::Linear => Some(0.0),
            _ => None,
        };
        canvas.line("grid", &[(columns.track.0, y), (columns.track.1, y)]);
        for (class, value) in scale.ticks.iter().map(|tick| ("grid", tick.0)).chain(origin.map(|value| ("axis", value)))
        {
            canvas.line(class, &[(scale.at(value), y - reach), (scale.at(value), y + reach)]);
        }
        let colour = |key: &Key| if row.faint { Colour(0) } else { key.colour };
        for ((mark, key), &right) in row.marks.iter().zip(&self.keys).zip(&columns.figures) {
            canvas.fitted((right, text_y), pen.anchor(Anchor::End).class(colour(key).class()), &mark.text, 84.0);
        }
        // Two intervals on one line would hide each other.
        let step = if row.marks.iter().filter(|mark| mark.interval.is_some()).count() > 1 { 6.0 } else { 0.0 };
        let level = |index: usize| y + step * (index as f64 - (row.marks.len() - 1) as f64 / 2.0);
        // Backwards, so that the first key lies on top.
        let marks =
            row.marks.iter().zip(&self.keys).enumerate().map(|(index, (mark, key))| (mark, key, level(index))).rev();
        for (ends, key, y) in marks.clone().filter_map(|(mark, key, y)| Some((mark.interval?, key, y))) {
            canvas.line(&format!("interval {}", colour(key).class()), &ends.map(|end| (scale.at(end), y)));
        }
        for (mark, key, y) in marks {
            if mark.is_noisy {
                canvas.line(
                    &format!("interval noisy {}", colour(key).class()),
                    &[(columns.track.0, y), (columns.track.1, y)],
                );
            }
            if let Some(value) = mark.value.filter(|&value| self.axis.holds(value)) {
                canvas.marker((scale.at(value), y), colour(key), key.shape);
            }
        }
    }
}

fn tick_labels(canvas: &mut Canvas, scale: &Scale, y: f64) {
    for (value, label) in &scale.ticks {
        let half = Pen::SMALL.width(label) / 2.0;
        canvas.text((scale.at(*value).clamp(half, canvas.width - half), y), Pen::SMALL.anchor(Anchor::Middle), label);
    }
}
