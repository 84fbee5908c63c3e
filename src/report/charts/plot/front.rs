//! Marks along one axis, in bands from the best of a second figure to its worst. A line joins those that no other beats on
//! both.

use super::{Anchor, Axis, Canvas, Colour, Pen, Shape};

const PITCH: f64 = 22.0;
const BAND_WIDTH: f64 = 150.0;
const BAR_WIDTH: f64 = 70.0;
/// Beyond the axis, so that most labels stand to the right of their marks, clear of the line.
const LABEL_ROOM: f64 = 130.0;

#[derive(Debug)]
pub struct Front {
    pub axis: Axis,
    /// Of the bands, and of the bars.
    pub headings: [&'static str; 2],
    pub bands: Vec<Band>,
}

#[derive(Debug)]
pub struct Band {
    pub title: String,
    pub details: Vec<String>,
    pub marks: Vec<Mark>,
}

#[derive(Debug)]
pub struct Mark {
    pub label: String,
    pub value: f64,
    pub colour: Colour,
    pub shape: Shape,
    pub is_on_the_front: bool,
    pub is_bold: bool,
    /// A third figure, with its text.
    pub bar: Option<(f64, String)>,
}

impl Front {
    pub fn draw(&self, canvas: &mut Canvas) {
        let (is_narrow, marks) = (canvas.is_narrow(), || self.bands.iter().flat_map(|band| &band.marks));
        let (left, right) =
            if is_narrow { (8.0, canvas.width - 8.0) } else { (BAND_WIDTH + 10.0, canvas.width - BAR_WIDTH - 90.0) };
        let scale = self.axis.horizontal(
            marks().map(|mark| mark.value),
            left,
            right - if is_narrow { 0.0 } else { LABEL_ROOM },
        );
        let longest = marks().filter_map(|mark| Some(mark.bar.as_ref()?.0)).fold(0.0, f64::max);
        canvas.text((0.0, canvas.bottom + 8.0), Pen::SMALL, self.headings[0]);
        canvas.text((canvas.width, canvas.bottom + 8.0), Pen::SMALL.anchor(Anchor::End), self.headings[1]);
        canvas.bottom += 20.0;

        // Lines are drawn first, so that they lie under the marks.
        let mut rows = Vec::new();
        for band in &self.bands {
            let top = canvas.bottom;
            canvas.line("axis", &[(0.0, top), (canvas.width, top)]);
            let mut height = 0.0;
            if is_narrow {
                let heading = [std::slice::from_ref(&band.title), &band.details].concat().join(" · ");
                canvas.fitted((0.0, top + 14.0), Pen::LABEL.bold(true), &heading, canvas.width);
                canvas.bottom += PITCH;
            } else {
                canvas.fitted((0.0, top + 16.0), Pen::LABEL.bold(true), &band.title, BAND_WIDTH);
                for (line, detail) in (1..).zip(&band.details) {
                    canvas.fitted((0.0, top + 16.0 + 15.0 * f64::from(line)), Pen::SMALL, detail, BAND_WIDTH);
                }
                height = 32.0 + 15.0 * band.details.len() as f64;
            }
            let (first, pitch) = (canvas.bottom, if is_narrow { 1.6 * PITCH } else { PITCH });
            for (index, mark) in band.marks.iter().enumerate() {
                rows.push((mark, (scale.at(mark.value), first + 5.0 + pitch * (index as f64 + 1.0) - PITCH / 2.0)));
            }
            canvas.bottom = (first + 10.0 + pitch * band.marks.len() as f64).max(top + height);
            for (tick, _) in scale.ticks.iter().filter(|_| !is_narrow) {
                canvas.line("grid", &[(scale.at(*tick), first + 1.0), (scale.at(*tick), canvas.bottom)]);
            }
        }
        let front: Vec<(f64, f64)> =
            rows.iter().filter(|(mark, _)| mark.is_on_the_front).map(|(_, place)| *place).collect();
        if front.len() > 1 && !is_narrow {
            // In steps, because a slanting line would strike through the labels.
            let step = |&[(from, _), (x, y)]: &[(f64, f64); 2]| [(from, y - PITCH / 2.0), (x, y - PITCH / 2.0), (x, y)];
            let steps: Vec<_> = [front[0]].into_iter().chain(front.array_windows().flat_map(step)).collect();
            canvas.line("leader series soft", &steps);
        }
        for (mark, (x, y)) in rows {
            let pen = Pen::LABEL.bold(mark.is_bold).class(mark.colour.class());
            let text_y = if is_narrow { y - 14.0 } else { y };
            if is_narrow {
                canvas.line("grid", &[(left, y), (right, y)]);
                canvas.fitted((0.0, text_y), pen, &mark.label, canvas.width - 70.0);
            } else if x + 10.0 + pen.width(&mark.label) <= right + 16.0 || x - left < right - x {
                canvas.fitted((x + 10.0, y), pen, &mark.label, right + 6.0 - x);
            } else {
                canvas.fitted((x - 10.0, y), pen.anchor(Anchor::End), &mark.label, x - 10.0 - left);
            }
            canvas.marker((x, y), mark.colour, mark.shape);
            if let Some((size, text)) = &mark.bar {
                canvas.text((canvas.width, text_y), Pen::LABEL.anchor(Anchor::End), text);
                if !is_narrow {
                    canvas.rect("h3", (right + 20.0, y - 5.0), (BAR_WIDTH * size / longest, 10.0));
                }
            }
        }

        canvas.line("axis", &[(0.0, canvas.bottom), (canvas.width, canvas.bottom)]);
        for (tick, label) in &scale.ticks {
            canvas.text((scale.at(*tick), canvas.bottom + 11.0), Pen::SMALL.anchor(Anchor::Middle), label);
        }
        let middle = ((left + right) / 2.0, canvas.bottom + 30.0);
        canvas.fitted(middle, Pen::SMALL.anchor(Anchor::Middle), &self.axis.title, right - left);
        canvas.bottom += 40.0;
    }
}
