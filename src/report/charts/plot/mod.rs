//! The kinds of plot. They know shapes and labels, and nothing of benchmarks.

pub mod band;
pub mod bars;
mod canvas;
pub mod dots;
pub mod front;
pub mod heat;
pub mod lines;
mod scale;
pub mod stacks;

pub use canvas::{Anchor, Canvas, Colour, Pen, Shape, wrap};
pub use scale::{Axis, Spacing};

#[derive(Debug)]
pub enum Plot {
    Bars(Vec<bars::Bar>),
    Dots(dots::Dots),
    Lines(lines::Lines),
    Heat(heat::Heat),
    Stacks(stacks::Stacks),
    Front(front::Front),
}

impl Plot {
    /// Lays the plot out for the canvas's width, below what is already on it.
    pub fn draw(&self, canvas: &mut Canvas) {
        match self {
            Self::Bars(bars) => bars::draw(bars, canvas),
            Self::Dots(plot) => plot.draw(canvas),
            Self::Lines(plot) => plot.draw(canvas),
            Self::Heat(plot) => plot.draw(canvas),
            Self::Stacks(plot) => plot.draw(canvas),
            Self::Front(plot) => plot.draw(canvas),
        }
    }
}

/// A name, with the letters of the footnotes that apply to it.
#[derive(Debug, Clone, Default)]
pub struct Label {
    pub text: String,
    pub notes: String,
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), notes: String::new() }
    }
}
