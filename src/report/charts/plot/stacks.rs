//! Panels of stacked columns, one below the other on one scale.

use super::{Anchor, Axis, Canvas, Label, Pen};

#[derive(Debug)]
pub struct Stacks {
    pub axis: Axis,
    /// The name and the class of each layer, from the bottom up.
    pub layers: Vec<(&'static str, &'static str)>,
    /// The name of each column, and what they are together.
    pub columns: Vec<String>,
    pub columns_title: String,
    pub panels: Vec<Panel>,
}

#[derive(Debug)]
pub struct Panel {
    pub title: Label,
    pub total: String,
    /// One for each column.
    pub stacks: Vec<Stack>,
}

#[derive(Debug, Default)]
pub struct Stack {
    /// One for each layer.
    pub heights: Vec<f64>,
    /// The letters of its footnotes.
    pub notes: String,
}

const LEFT: f64 = 34.0;
const WIDEST_PITCH: f64 = 96.0;

impl Stacks {
    pub fn draw(&self, canvas: &mut Canvas) {
        self.legend(canvas);
        canvas.paragraph(Pen::SMALL, &self.axis.title);
        self.panels.iter().for_each(|panel| self.panel(canvas, panel));
        let middle = LEFT + self.pitch(canvas) * self.columns.len() as f64 / 2.0;
        canvas.text((middle, canvas.bottom), Pen::SMALL.anchor(Anchor::Middle), &self.columns_title);
        canvas.bottom += 12.0;
    }

    fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.panels.iter().flat_map(|panel| &panel.stacks)
    }

    fn pitch(&self, canvas: &Canvas) -> f64 {
        ((canvas.width - LEFT) / self.columns.len() as f64).min(WIDEST_PITCH)
    }

    fn legend(&self, canvas: &mut Canvas) {
        let mut x = 0.0;
        for (layer, (name, class)) in self.layers.iter().enumerate() {
            if self.stacks().all(|stack| stack.heights.get(layer).is_none_or(|&height| height <= 0.0)) {
                continue;
            }
            let width = Pen::LABEL.width(name) + 17.0;
            if x + width > canvas.width {
                (x, canvas.bottom) = (0.0, canvas.bottom + 19.0);
            }
            canvas.rect(class, (x, canvas.bottom + 3.5), (11.0, 11.0));
            canvas.text((x + 16.0, canvas.bottom + 9.0), Pen::LABEL, name);
            x += width + 14.0;
        }
        canvas.bottom += 26.0;
    }

    fn panel(&self, canvas: &mut Canvas, panel: &Panel) {
        let (y, room) = (canvas.bottom + 12.0, canvas.width - Pen::LABEL.width(&panel.total) - 12.0);
        canvas.label((0.0, y), Pen::LABEL.bold(true), &panel.title, room, 1);
        canvas.text((canvas.width, y), Pen::LABEL.anchor(Anchor::End), &panel.total);
        let (top, pitch) = (canvas.bottom + 36.0, self.pitch(canvas));
        let floor = top + if canvas.is_narrow() { 110.0 } else { 130.0 };
        let scale = self.axis.vertical(self.stacks().map(|stack| stack.heights.iter().sum()), floor, top);
        for (value, label) in &scale.ticks {
            let y = scale.at(*value);
            canvas.line(if *value == 0.0 { "axis" } else { "grid" }, &[(LEFT, y), (canvas.width, y)]);
            canvas.text((LEFT - 6.0, y), Pen::SMALL.anchor(Anchor::End), label);
        }

        let (name_pen, note_pen) = (Pen::SMALL.anchor(Anchor::Middle), Pen::SMALL.class("note").anchor(Anchor::Middle));
        // Where the last name and the last footnote ended, so that none is written over another.
        let (mut name_end, mut note_end) = (0.0, 0.0);
        for (index, (stack, name)) in panel.stacks.iter().zip(&self.columns).enumerate() {
            let (middle, width, mut level) = (LEFT + pitch * (index as f64 + 0.5), 0.72 * pitch, 0.0);
            for (&height, (_, class)) in stack.heights.iter().zip(&self.layers).filter(|(height, _)| **height > 0.0) {
                let (low, high) = (scale.at(level), scale.at(level + height));
                canvas.rect(class, (middle - width / 2.0, high), (width, (low - high).max(0.5)));
                level += height;
            }
            let texts = [
                (name, name_pen, floor + 11.0, 7.0, &mut name_end),
                (&stack.notes, note_pen, scale.at(level) - 8.0, 1.0, &mut note_end),
            ];
            for (text, pen, y, gap, end) in texts {
                let half = pen.width(text) / 2.0;
                if !text.is_empty() && middle - half >= *end + gap && middle + half <= canvas.width {
                    canvas.text((middle, y), pen, text);
                    *end = middle + half;
                }
            }
        }
        canvas.bottom = floor + 30.0;
    }
}
