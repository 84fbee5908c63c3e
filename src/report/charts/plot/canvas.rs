//! SVG marks, and text that is measured before it is placed.

use maud::{Markup, PreEscaped, html};

use super::Label;
use crate::text;

/// A series' colour, from a palette that colour-blind readers can tell apart. 0 is grey, for a baseline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Colour(pub usize);

impl Colour {
    pub const COUNT: usize = 6;

    pub fn class(self) -> &'static str {
        ["t0", "t1", "t2", "t3", "t4", "t5"][self.0 % Self::COUNT]
    }
}

/// Tells series apart where colour cannot: in print, or within one engine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Dot,
    Ring,
    Square,
    Triangle,
    Diamond,
    Cross,
}

impl Shape {
    /// The first of several is most often the baseline, and gets the quiet shape.
    pub fn nth(index: usize, of: usize) -> Self {
        if of == 1 {
            return Self::Dot;
        }
        [Self::Ring, Self::Dot, Self::Square, Self::Triangle, Self::Diamond, Self::Cross][index % 6]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

/// How a text is set. The class gives its colour.
#[derive(Debug, Clone, Copy)]
pub struct Pen {
    pub size: f64,
    pub bold: bool,
    pub class: &'static str,
    pub anchor: Anchor,
}

impl Pen {
    pub const LABEL: Self = Self { size: 12.5, bold: false, class: "ink", anchor: Anchor::Start };
    pub const SMALL: Self = Self { size: 11.5, class: "soft", ..Self::LABEL };

    pub fn bold(self, bold: bool) -> Self {
        Self { bold, ..self }
    }

    pub fn class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }

    pub fn anchor(self, anchor: Anchor) -> Self {
        Self { anchor, ..self }
    }

    pub fn line_height(self) -> f64 {
        (self.size * 1.2).ceil()
    }

    /// A little over the width in Helvetica or Arial, which the style sheet asks for.
    pub fn width(self, text: &str) -> f64 {
        text.chars().map(advance).sum::<f64>() * self.size * if self.bold { 1.1 } else { 1.03 }
    }

    pub fn label_height(self, label: &Label, width: f64, lines: usize) -> f64 {
        wrap(&label.text, self, width - notes_width(&label.notes), lines).len() as f64 * self.line_height()
    }

    pub fn label_width(self, label: &Label) -> f64 {
        self.width(&text::printable(&label.text)) + notes_width(&label.notes)
    }
}

fn advance(c: char) -> f64 {
    match c {
        'i' | 'j' | 'l' | '\'' => 0.24,
        ' ' | '.' | ',' | ':' | ';' | '!' | '|' | '/' | '\\' | '[' | ']' | 'f' | 't' | 'I' => 0.28,
        'r' | '(' | ')' | '-' | '`' | '·' | '"' | '{' | '}' => 0.35,
        'c' | 'k' | 's' | 'v' | 'x' | 'y' | 'z' | 'J' => 0.51,
        'm' | 'M' | '%' => 0.87,
        'W' | '@' | '…' => 1.0,
        'w' | '&' | 'A'..='Z' => 0.73,
        '+' | '<' | '=' | '>' | '~' | '×' => 0.59,
        '\0'..='\x7f' | '–' => 0.56,
        '\u{80}'..='\u{52f}' => 0.8,
        '\u{530}'..='\u{ffff}' => 1.05,
        _ => 1.4,
    }
}

const NOTE: Pen = Pen { size: 11.0, bold: true, ..Pen::LABEL };

fn notes_width(notes: &str) -> f64 {
    if notes.is_empty() { 0.0 } else { NOTE.width(notes) + 3.0 }
}

/// Breaks a text into at most `lines` lines of `width`, with an ellipsis if it does not fit.
pub fn wrap(text: &str, pen: Pen, width: f64, lines: usize) -> Vec<String> {
    // Backticks set a name off in a terminal, and are only noise in a picture.
    let text = text::printable(&text::shorten(text, 2000)).replace('`', "");
    let fitting = |text: &str, width: f64| {
        let mut used = 0.0;
        let overflows = |(index, c): &(usize, char)| {
            used += pen.width(c.encode_utf8(&mut [0; 4]));
            used > width + 1e-6 && *index > 0
        };
        text.char_indices().find(overflows).map_or(text.len(), |(index, _)| index)
    };
    let (mut rest, mut wrapped) = (text.trim(), Vec::new());
    loop {
        let end = fitting(rest, width);
        if end == rest.len() {
            wrapped.push(rest.to_owned());
            return wrapped;
        }
        if wrapped.len() + 1 >= lines {
            wrapped.push(format!("{}…", rest[..fitting(rest, width - pen.width("…"))].trim_end()));
            return wrapped;
        }
        let space = if rest[end..].starts_with(' ') { Some(end) } else { rest[..end].rfind(' ') };
        let space = rest[..end].rfind(" · ").or(space);
        let end = space.or_else(|| rest[..end].rfind(['-', '_', '/']).map(|index| index + 1)).unwrap_or(end);
        wrapped.push(rest[..end].trim_end_matches([' ', '·']).to_owned());
        rest = rest[end..].trim_start_matches([' ', '·']);
    }
}

/// A coordinate, short and alike on every platform.
fn px(value: f64) -> f64 {
    (value * 10.0).round() / 10.0 + 0.0
}

/// A drawing of fixed width that grows downwards.
#[derive(Debug)]
pub struct Canvas {
    pub width: f64,
    /// Where the next part starts.
    pub bottom: f64,
    marks: String,
}

impl Canvas {
    pub fn new(width: f64) -> Self {
        Self { width, bottom: 0.0, marks: String::new() }
    }

    /// On a phone, labels stand above their rows and panels below each other.
    pub fn is_narrow(&self) -> bool {
        self.width < 500.0
    }

    pub fn finish(self) -> Markup {
        PreEscaped(self.marks)
    }

    fn add(&mut self, mark: Markup) {
        self.marks += &mark.into_string();
    }

    /// One line, centred on `y`.
    pub fn text(&mut self, (x, y): (f64, f64), pen: Pen, text: &str) {
        self.noted_text((x, y), pen, text, "");
    }

    /// One line, cut short if it is wider than `width`.
    pub fn fitted(&mut self, place: (f64, f64), pen: Pen, text: &str, width: f64) {
        self.text(place, pen, &wrap(text, pen, width, 1).concat());
    }

    fn noted_text(&mut self, (x, y): (f64, f64), pen: Pen, text: &str, notes: &str) {
        let anchor = match pen.anchor {
            Anchor::Start => None,
            Anchor::Middle => Some("middle"),
            Anchor::End => Some("end"),
        };
        self.add(html! {
            text class=(pen.class) x=(px(x)) y=(px(y + pen.size * 0.35)) font-size=(pen.size)
                font-weight=[pen.bold.then_some(600)] text-anchor=[anchor] {
                (text)
                @if !notes.is_empty() { tspan.note dx="3" font-size=(NOTE.size) { (notes) } }
            }
        });
    }

    /// A label of up to `lines` lines, centred on `y`.
    pub fn label(&mut self, (x, y): (f64, f64), pen: Pen, label: &Label, width: f64, lines: usize) {
        let wrapped = wrap(&label.text, pen, width - notes_width(&label.notes), lines);
        for (index, line) in wrapped.iter().enumerate() {
            let offset = (index as f64 - (wrapped.len() - 1) as f64 / 2.0) * pen.line_height();
            self.noted_text((x, y + offset), pen, line, if index + 1 == wrapped.len() { &label.notes } else { "" });
        }
    }

    /// Text across the whole width, below the rest.
    pub fn paragraph(&mut self, pen: Pen, text: &str) {
        let leading = pen.line_height() + 3.0;
        for line in wrap(text, pen, self.width, if self.is_narrow() { 20 } else { 8 }) {
            self.text((0.0, self.bottom + leading / 2.0), pen, &line);
            self.bottom += leading;
        }
    }

    pub fn line(&mut self, class: &str, points: &[(f64, f64)]) {
        let points: Vec<String> = points.iter().map(|&(x, y)| format!("{},{}", px(x), px(y))).collect();
        self.add(html! { polyline class=(class) points=(points.join(" ")) {} });
    }

    pub fn rect(&mut self, class: &str, (x, y): (f64, f64), (width, height): (f64, f64)) {
        self.add(html! { rect class=(class) x=(px(x)) y=(px(y)) width=(px(width)) height=(px(height)) rx="2" {} });
    }

    pub fn marker(&mut self, (x, y): (f64, f64), colour: Colour, shape: Shape) {
        let (style, outline) = match shape {
            Shape::Dot => ("solid", "m-3.8 0a3.8 3.8 0 1 0 7.6 0a3.8 3.8 0 1 0-7.6 0"),
            Shape::Ring => ("hollow", "m-3.3 0a3.3 3.3 0 1 0 6.6 0a3.3 3.3 0 1 0-6.6 0"),
            Shape::Square => ("solid", "m-3.2-3.2h6.4v6.4h-6.4z"),
            Shape::Triangle => ("solid", "m0-4.6l4.4 7.8h-8.8z"),
            Shape::Diamond => ("hollow", "m0-4l4 4-4 4-4-4z"),
            Shape::Cross => ("hollow", "m-3.2-3.2l6.4 6.4m0-6.4l-6.4 6.4"),
        };
        self.add(html! { path class={ (style) " " (colour.class()) } d={ "M" (px(x)) " " (px(y)) (outline) } {} });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_lines_fit_and_a_cut_is_shown() {
        let pen = Pen::LABEL;
        assert_eq!(wrap("SnowLLM · no spec", pen, 75.0, 2), ["SnowLLM", "no spec"]);
        for text in ["word ".repeat(40), "W".repeat(90), "漢".repeat(90)] {
            let lines = wrap(&text, pen, 100.0, 2);
            assert!(lines.len() == 2 && lines[1].ends_with('…'), "{lines:?}");
            assert!(lines.iter().all(|line| pen.width(line) <= 100.1), "{lines:?}");
        }
    }
}
