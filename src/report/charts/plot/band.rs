//! One line with its interval as a band, over named stops at equal distances.

use maud::{Markup, html};

use super::{Anchor, Axis, Canvas, Colour, Pen, Shape, Spacing};

const LINE: Colour = Colour(1);
const BAD: Colour = Colour(2);
const GOOD: Colour = Colour(3);
/// Marks' labels take turns on this many rows above the plot.
const LABEL_ROWS: usize = 2;
/// Markers that stand closer than this would hide the line.
const LEAST_SPACING: f64 = 9.0;

pub struct Band {
    /// The figure that the line is held against. Null if the line is one of ratios.
    pub level: Option<f64>,
    pub stops: Vec<Stop>,
    pub marks: Vec<Mark>,
}

pub struct Stop {
    pub label: String,
    pub value: Option<f64>,
    pub bounds: Option<[f64; 2]>,
    pub is_flagged: bool,
}

/// A stretch between two stops.
pub struct Mark {
    pub from: usize,
    pub to: usize,
    pub label: String,
    pub is_bad: bool,
}

impl Band {
    /// For a page that gives the same figures as a table.
    pub fn inline(&self, width: f64, class: &str, title: &str) -> Markup {
        let mut canvas = Canvas::new(width);
        self.draw(&mut canvas);
        html! {
            svg class={ "bench-chart " (class) } viewBox={ "0 0 " (width) " " (canvas.bottom.ceil()) } role="img"
                aria-label={ (title) ". The figures follow as a table." } { (canvas.finish()) }
        }
    }

    fn draw(&self, canvas: &mut Canvas) {
        let (left, right) = (46.0, canvas.width - 32.0);
        let top = canvas.bottom + 8.0 + self.marks.len().min(LABEL_ROWS) as f64 * Pen::SMALL.line_height();
        let bottom = top + 200.0;
        let spacing = (right - left) / (self.stops.len().max(2) - 1) as f64;
        let x = |at: usize| left + spacing * at as f64;
        let values = self.stops.iter().flat_map(|stop| stop.value.into_iter().chain(stop.bounds.into_iter().flatten()));
        let y = Axis::new("", self.level.map_or(Spacing::Ratio, Spacing::Around)).vertical(values, bottom, top);
        let level = y.at(self.level.unwrap_or(1.0));

        for (value, label) in &y.ticks {
            canvas.line("grid", &[(left, y.at(*value)), (right, y.at(*value))]);
            canvas.fitted((left - 8.0, y.at(*value)), Pen::SMALL.anchor(Anchor::End), label, left - 8.0);
        }
        canvas.line("leader axis", &[(left, level), (right, level)]);
        canvas.line("axis", &[(left, bottom), (right, bottom)]);
        let label_width = self.stops.iter().map(|stop| Pen::SMALL.width(&stop.label)).fold(0.0, f64::max);
        // A wide label at the edge is moved inwards.
        let label_width = label_width + 12.0 + (label_width / 2.0 - 32.0).max(0.0);
        // From the far end, so that the newest stop has a label.
        for (at, stop) in self.stops.iter().enumerate().rev().step_by((label_width / spacing).ceil() as usize) {
            canvas.line("axis", &[(x(at), bottom), (x(at), bottom + 4.0)]);
            let half = Pen::SMALL.width(&stop.label) / 2.0;
            canvas.text(
                (x(at).min(canvas.width - half).max(half), bottom + 16.0),
                Pen::SMALL.anchor(Anchor::Middle),
                &stop.label,
            );
        }
        self.draw_marks(canvas, x, (top, bottom));

        let stops = || self.stops.iter().enumerate();
        let edge = |side: usize| stops().filter_map(move |(at, stop)| Some((x(at), stop.bounds?[side])));
        let outline: Vec<(f64, f64)> = edge(1).chain(edge(0).rev()).map(|(x, bound)| (x, y.at(bound))).collect();
        canvas.line(&format!("band {}", LINE.class()), &outline);
        let line: Vec<(f64, f64)> = stops().filter_map(|(at, stop)| Some((x(at), y.at(stop.value?)))).collect();
        canvas.line(&format!("series {}", LINE.class()), &line);
        for (at, stop) in stops() {
            match stop.value {
                None => canvas.marker((x(at), bottom), Colour(0), Shape::Cross),
                Some(value) if stop.is_flagged => canvas.marker((x(at), y.at(value)), BAD, Shape::Diamond),
                Some(value) if stop.bounds.is_none() => canvas.marker((x(at), y.at(value)), LINE, Shape::Ring),
                Some(value) if spacing >= LEAST_SPACING => canvas.marker((x(at), y.at(value)), LINE, Shape::Dot),
                Some(_) => {}
            }
        }
        canvas.bottom = bottom + 28.0;
    }

    /// A label that has no room on any row is left out.
    fn draw_marks(&self, canvas: &mut Canvas, x: impl Fn(usize) -> f64, (top, bottom): (f64, f64)) {
        let mut row_ends = [f64::NEG_INFINITY; LABEL_ROWS];
        for mark in &self.marks {
            let class = if mark.is_bad { BAD } else { GOOD }.class();
            canvas.rect(&format!("span {class}"), (x(mark.from), top), (x(mark.to) - x(mark.from), bottom - top));
            let (middle, half) = (x(mark.from).midpoint(x(mark.to)), Pen::SMALL.width(&mark.label) / 2.0 + 3.0);
            if let Some(row) = row_ends.iter().position(|&end| end <= middle - half) {
                row_ends[row] = middle + half;
                let y = top - 9.0 - row as f64 * Pen::SMALL.line_height();
                canvas.text((middle, y), Pen::SMALL.class(class).anchor(Anchor::Middle), &mark.label);
            }
        }
    }
}
