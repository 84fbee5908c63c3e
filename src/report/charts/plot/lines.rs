//! Small multiples of lines on shared axes, each line labelled at its end.

use super::scale::Scale;
use super::{Anchor, Axis, Canvas, Colour, Label, Pen, Shape};

/// More lines than this tangle, and their labels no longer fit beside them.
pub const SERIES_PER_PANEL: usize = 5;

#[derive(Debug)]
pub struct Lines {
    pub x: Axis,
    pub y: Axis,
    pub panels: Vec<Panel>,
    /// The points are too many to mark one by one.
    pub dense: bool,
}

#[derive(Debug)]
pub struct Panel {
    pub title: String,
    pub series: Vec<Series>,
}

#[derive(Debug, Clone)]
pub struct Series {
    pub label: Label,
    pub colour: Colour,
    pub shape: Shape,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// Written beside the point, where there is room.
    pub tag: Option<String>,
}

const GUTTER: f64 = 28.0;
const LABEL_LINES: usize = 3;
const LEADER: f64 = 26.0;

/// The edges of a panel's plotting area, or of a text.
#[derive(Debug, Clone, Copy)]
struct Frame {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Frame {
    fn around((x, y): (f64, f64), width: f64, height: f64) -> Self {
        Self { left: x - width / 2.0, right: x + width / 2.0, top: y - height / 2.0, bottom: y + height / 2.0 }
    }

    fn meets(&self, other: &Self) -> bool {
        self.left < other.right && other.left < self.right && self.top < other.bottom && other.top < self.bottom
    }
}

impl Lines {
    pub fn draw(&self, canvas: &mut Canvas) {
        let columns = if canvas.is_narrow() || self.panels.len() == 1 { 1 } else { 2 };
        let width = (canvas.width - GUTTER * (columns - 1) as f64) / columns as f64;
        let large = width > 500.0;
        let ticks = self.y.vertical(self.points().map(|point| point.y), 1000.0, 0.0).ticks;
        let tick_width = ticks.iter().map(|(_, label)| Pen::SMALL.width(label)).fold(0.0, f64::max).min(90.0) + 7.0;
        let label_width = self.series().map(|series| Pen::SMALL.label_width(&series.label)).fold(0.0, f64::max);
        let label_width = label_width.min(if large {
            170.0
        } else if columns > 1 {
            112.0
        } else {
            88.0
        });

        for (row, panels) in self.panels.chunks(columns).enumerate() {
            let titled = panels.iter().any(|panel| !panel.title.is_empty());
            let start = canvas.bottom + if row > 0 { 20.0 } else { 0.0 };
            let top = start + if titled { 46.0 } else { 26.0 };
            let stacked = |panel: &Panel| panel.series.iter().map(|one| label_height(one, label_width)).sum();
            let bottom = top
                + panels.iter().map(stacked).fold(
                    if large {
                        250.0
                    } else if self.panels.len() <= 2 {
                        210.0
                    } else {
                        160.0
                    },
                    f64::max,
                );
            for (column, panel) in panels.iter().enumerate() {
                let edge = column as f64 * (width + GUTTER);
                if titled {
                    canvas.fitted((edge, start + 9.0), Pen::LABEL.bold(true), &panel.title, width);
                }
                canvas.fitted((edge, top - 18.0), Pen::SMALL, &self.y.title, width);
                let frame = Frame { left: edge + tick_width, right: edge + width - label_width - LEADER, top, bottom };
                self.panel(canvas, panel, frame, label_width);
                let middle = (frame.left + frame.right) / 2.0;
                let pen = Pen::SMALL.anchor(Anchor::Middle);
                canvas.fitted((middle, bottom + 30.0), pen, &self.x.title, 2.0 * (middle - edge));
            }
            canvas.bottom = bottom + 40.0;
        }
    }

    fn series(&self) -> impl Iterator<Item = &Series> {
        self.panels.iter().flat_map(|panel| &panel.series)
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.series().flat_map(|series| &series.points)
    }

    fn panel(&self, canvas: &mut Canvas, panel: &Panel, frame: Frame, label_width: f64) {
        let x = self.x.horizontal(self.points().map(|point| point.x), frame.left, frame.right);
        let y = self.y.vertical(self.points().map(|point| point.y), frame.bottom, frame.top);
        axes(canvas, frame, &x, &y);

        let (mut ends, mut tags, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        for series in &panel.series {
            let points = || series.points.iter().filter(|point| self.x.holds(point.x) && self.y.holds(point.y));
            let places: Vec<(f64, f64)> = points().map(|point| (x.at(point.x), y.at(point.y))).collect();
            let Some(&end) = places.last() else { continue };
            canvas.line(&format!("series {}", series.colour.class()), &places);
            for &place in places.iter().filter(|_| !self.dense) {
                canvas.marker(place, series.colour, series.shape);
                taken.push(Frame::around(place, 8.0, 8.0));
            }
            taken.extend(places.array_windows().flat_map(trace));
            tags.extend(
                points().zip(&places).filter_map(|(point, &place)| Some((place, point.tag.as_ref()?, series.colour))),
            );
            ends.push((end, series));
        }
        for ((x, y), tag, colour) in tags {
            let width = Pen::SMALL.width(tag);
            let aside = width / 2.0 + 7.0;
            let spots =
                [(x, y - 12.0), (x - aside, y - 4.0), (x + aside, y + 4.0), (x, y + 13.0), (x + aside, y - 4.0)];
            let is_free = |&spot: &(f64, f64)| {
                let room = Frame::around(spot, width + 2.0, 13.0);
                let inside =
                    room.bottom < frame.bottom && frame.left - 3.0 < room.left && room.right < frame.right + 8.0;
                inside && !taken.iter().any(|other| other.meets(&room))
            };
            if let Some(spot) = spots.into_iter().find(is_free) {
                canvas.text(spot, Pen::SMALL.anchor(Anchor::Middle).class(colour.class()), tag);
                taken.push(Frame::around(spot, width + 2.0, 13.0));
            }
        }
        end_labels(canvas, ends, frame, label_width);
    }
}

/// Small boxes along a line, for tags to keep clear of.
fn trace(&[from, to]: &[(f64, f64); 2]) -> impl Iterator<Item = Frame> + use<> {
    let steps = ((to.0 - from.0).hypot(to.1 - from.1) / 5.0).ceil();
    (1..steps as u32).map(move |step| {
        let share = f64::from(step) / steps;
        Frame::around((from.0 + (to.0 - from.0) * share, from.1 + (to.1 - from.1) * share), 1.0, 1.0)
    })
}

fn axes(canvas: &mut Canvas, frame: Frame, x: &Scale, y: &Scale) {
    for (value, label) in &y.ticks {
        canvas.line("grid", &[(frame.left, y.at(*value)), (frame.right, y.at(*value))]);
        canvas.fitted((frame.left - 6.0, y.at(*value)), Pen::SMALL.anchor(Anchor::End), label, 90.0);
    }
    canvas.line("axis", &[(frame.left, frame.bottom), (frame.right, frame.bottom)]);
    for (value, label) in &x.ticks {
        canvas.line("axis", &[(x.at(*value), frame.bottom), (x.at(*value), frame.bottom + 4.0)]);
        canvas.text((x.at(*value), frame.bottom + 14.0), Pen::SMALL.anchor(Anchor::Middle), label);
    }
}

fn label_height(series: &Series, width: f64) -> f64 {
    Pen::SMALL.label_height(&series.label, width, LABEL_LINES) + 6.0
}

fn end_labels(canvas: &mut Canvas, mut ends: Vec<((f64, f64), &Series)>, frame: Frame, width: f64) {
    ends.sort_by(|a, b| a.0.1.total_cmp(&b.0.1));
    let wanted: Vec<(f64, f64)> = ends.iter().map(|(end, series)| (end.1, label_height(series, width))).collect();
    // Lines of one colour need their markers beside their names.
    let keyed =
        ends.iter().enumerate().any(|(index, one)| ends[..index].iter().any(|other| other.1.colour == one.1.colour));
    for ((end, series), y) in ends.into_iter().zip(spread(&wanted, frame.top - 6.0, frame.bottom + 6.0)) {
        let class = series.colour.class();
        let start = frame.right + LEADER - if keyed { 16.0 } else { 3.0 };
        canvas.line("leader axis", &[(end.0 + 5.0, end.1), ((end.0 + 5.0).max(frame.right - 4.0), end.1), (start, y)]);
        if keyed {
            canvas.marker((frame.right + LEADER - 8.0, y), series.colour, series.shape);
        }
        canvas.label((frame.right + LEADER, y), Pen::SMALL.class(class), &series.label, width, LABEL_LINES);
    }
}

/// Centres for sorted `(centre, height)` boxes that keep them apart, within bounds, and as near as can be.
fn spread(wanted: &[(f64, f64)], top: f64, bottom: f64) -> Vec<f64> {
    // Boxes that touch move as one block, placed at the mean of where its members want its top.
    struct Block {
        members: usize,
        top_sum: f64,
        height: f64,
    }
    let place = |block: &Block| (block.top_sum / block.members as f64).min(bottom - block.height).max(top);
    let mut blocks: Vec<Block> = Vec::new();
    for &(centre, height) in wanted {
        let mut block = Block { members: 1, top_sum: centre - height / 2.0, height };
        while let Some(above) = blocks.pop_if(|above| place(above) + above.height > place(&block)) {
            block.top_sum += above.top_sum - above.height * block.members as f64;
            block.members += above.members;
            block.height += above.height;
        }
        blocks.push(block);
    }
    let mut centres = Vec::new();
    for block in &blocks {
        let mut y = place(block);
        for &(_, height) in &wanted[centres.len()..][..block.members] {
            centres.push(y + height / 2.0);
            y += height;
        }
    }
    centres
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_that_collide_part_evenly_and_stay_inside() {
        assert_eq!(spread(&[(50.0, 10.0), (50.0, 10.0), (80.0, 10.0)], 0.0, 100.0), [45.0, 55.0, 80.0]);
        assert_eq!(spread(&[(82.0, 10.0), (99.0, 10.0), (100.0, 10.0)], 0.0, 100.0), [75.0, 85.0, 95.0]);
    }
}
