//! Labelled bars that start at zero.

use super::{Anchor, Canvas, Colour, Label, Pen};

#[derive(Debug)]
pub struct Bar {
    pub label: Label,
    pub colour: Colour,
    pub value: f64,
    pub text: String,
}

pub fn draw(bars: &[Bar], canvas: &mut Canvas) {
    const THICKNESS: f64 = 22.0;
    let pen = Pen { size: 14.0, ..Pen::LABEL };
    let longest = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
    for bar in bars {
        let y = canvas.bottom + pen.line_height() / 2.0;
        canvas.label((0.0, y), pen.bold(true), &bar.label, canvas.width - pen.width(&bar.text) - 16.0, 1);
        canvas.text((canvas.width, y), pen.anchor(Anchor::End), &bar.text);
        canvas.bottom += pen.line_height() + 4.0;
        canvas.rect(bar.colour.class(), (0.0, canvas.bottom), (canvas.width * bar.value / longest, THICKNESS));
        canvas.bottom += THICKNESS + 14.0;
    }
}
