//! Figures against the prompt's length, and total rate against latency as the load grows.

use super::measure::{ACCEPTANCE, DECODE, Measure, PREFILL, TTFT};
use super::notes::Notes;
use super::plot::lines::{Lines, Panel, Point, SERIES_PER_PANEL, Series};
use super::plot::{Axis, Plot, Shape, Spacing};
use super::{Chart, colour};
use crate::document::Sheet;
use crate::lists::{distinct, group_by, join};
use crate::model::Cell;
use crate::report::view::View;
use crate::verdict::{case_title, flag_names, number};

const PANELS: usize = 12;

/// None where the workload varies neither.
pub fn charts(view: &View, cells: &[&Cell]) -> Vec<Chart> {
    let tasks = group_by(cells.iter().copied(), |cell| &cell.task);
    let varies = |level: fn(&Cell) -> Option<f64>| {
        tasks.iter().any(|(_, cells)| cells.iter().any(|cell| level(cell).is_some() && level(cell) != level(cells[0])))
    };
    if varies(|cell| Some(load_level(cell))) {
        load(view, cells).into_iter().collect()
    } else if varies(|cell| cell.context.map(|tokens| tokens as f64)) {
        let measures = [DECODE, PREFILL, TTFT, ACCEPTANCE];
        measures.iter().filter(|measure| measure.applies(cells)).map(|measure| context(view, cells, measure)).collect()
    } else {
        Vec::new()
    }
}

fn load_level(cell: &Cell) -> f64 {
    cell.rate.unwrap_or(cell.concurrency.into())
}

/// A panel for each model, task and `facet`, with a line for each arm.
fn panels(
    view: &View,
    cells: &[&Cell],
    facet: fn(&Cell) -> String,
    mut line: impl FnMut(&[&Cell]) -> Series,
) -> Vec<Panel> {
    let several_tasks = cells.iter().any(|cell| cell.task != cells[0].task);
    let several_models = view.has_several_models;
    // A candidate stays beside its baseline, whatever it calls its model.
    let model = |arm: &str| {
        let comparison = view.summary.comparisons.iter().find(|comparison| comparison.candidate == arm);
        let pair = comparison.map_or(arm, |comparison| &comparison.baseline);
        let rivals = view.summary.comparisons.iter().filter(|comparison| comparison.baseline == pair);
        let models =
            distinct([pair].into_iter().chain(rivals.map(|one| one.candidate.as_str())).map(|arm| view.model(arm)));
        if several_models { models.join(", ") } else { String::new() }
    };
    let lines = group_by(cells.iter().copied(), |cell| (&cell.arm, &cell.task, facet(cell)));
    let title = |((arm, _, facet), cells): &((&String, &String, String), Vec<&Cell>)| {
        join([model(arm).as_str(), if several_tasks { &cells[0].title } else { "" }, facet], " · ")
    };
    let mut panels = Vec::new();
    for (title, lines) in group_by(lines, title) {
        // Numbered before any is dropped, so that an arm has one shape in every chart.
        let series = lines
            .iter()
            .enumerate()
            .map(|(index, (_, cells))| Series { shape: Shape::nth(index, lines.len()), ..line(cells) });
        let series: Vec<Series> = series.filter(|series| !series.points.is_empty()).collect();
        let size = series.len().div_ceil(series.len().div_ceil(SERIES_PER_PANEL).max(1)).max(1);
        panels.extend(series.chunks(size).map(|series| Panel { title: title.clone(), series: series.to_vec() }));
    }
    panels
}

fn context(view: &View, cells: &[&Cell], measure: &Measure) -> Chart {
    let mut notes = Notes::default();
    let point = |cell: &&Cell| {
        Some(Point { x: cell.figures.prompt_tokens.or(cell.context)? as f64, y: measure.figure.of(cell)?, tag: None })
    };
    let line = |cells: &[&Cell]| {
        let mut points: Vec<Point> = cells.iter().filter(|_| measure.applies(cells)).filter_map(point).collect();
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        Series {
            label: notes.label_cells(view, view.name(&cells[0].arm), cells, measure.is_acceptance()),
            colour: colour(view, &cells[0].arm),
            shape: Shape::default(),
            points,
        }
    };
    let mut panels = panels(view, cells, |_| String::new(), line);
    notes.cut(&mut panels, PANELS, "panels");
    if cells.iter().any(|cell| cell.skipped.is_some()) {
        notes.say("An arm has no point at a length that it skipped.");
    }
    let mut lengths =
        distinct(cells.iter().filter(|cell| measure.figure.of(cell).is_some()).filter_map(|cell| cell.context));
    lengths.sort_unstable();
    let shared = if panels.len() > 1 { " All panels share their axes." } else { "" };
    let words = [
        format!("{} as the prompt grows", measure.title),
        format!("The {} workload. {}{shared}", cells[0].workload, measure.reading),
    ];
    let plot =
        Lines { x: Axis::new("Prompt tokens", Spacing::Tokens(lengths)), y: measure.axis(), panels, dense: false };
    Chart::new(&format!("context-{}", measure.key), words, Plot::Lines(plot), notes, measure.table(view, cells))
}

fn load(view: &View, cells: &[&Cell]) -> Option<Chart> {
    let mut notes = Notes::default();
    let line = |cells: &[&Cell]| {
        let mut cells = cells.to_vec();
        cells.sort_by(|a, b| load_level(a).total_cmp(&load_level(b)));
        let point = |cell: &&Cell| {
            Some(Point {
                x: cell.load.first_output_p95_s?,
                y: cell.figures.total_tok_s?,
                tag: Some(load_level(cell).to_string()),
            })
        };
        let points = cells.iter().filter_map(point).collect();
        Series {
            label: notes.label_cells(view, view.name(&cells[0].arm), &cells, false),
            colour: colour(view, &cells[0].arm),
            shape: Shape::default(),
            points,
        }
    };
    let facet =
        |cell: &Cell| cell.context.map(|tokens| format!("{} context", number::context(tokens))).unwrap_or_default();
    let mut panels = panels(view, cells, facet, line);
    if panels.is_empty() {
        return None;
    }
    notes.cut(&mut panels, PANELS, "panels");
    notes.say("Latency includes queueing. With under 20 requests, the 95th percentile is the slowest of them.");

    let line = |cell: &&Cell| {
        let load = &cell.load;
        let peaks = [load.engine_running_peak, load.engine_waiting_peak].map(number::whole);
        let names = [view.full_name(&cell.arm), case_title(cell)].into_iter();
        let rates = [cell.figures.total_tok_s, load.decode_tok_s_p50].map(number::rate);
        let times = [load.first_output_p95_s, load.first_visible_p95_s].map(number::seconds);
        let rest = [
            number::percent(load.within_limits),
            number::memory(load.gpu_used_peak_mib),
            flag_names(&cell.flags.clone()),
        ];
        names.chain(rates).chain(times).chain(peaks).chain(rest).collect()
    };
    let head = [
        "Arm",
        "Case",
        "Total tok/s",
        "Stream tok/s, p50",
        "First output, p95",
        "First visible, p95",
        "Running, peak",
        "Waiting, peak",
        "Within limits",
        "GPU memory",
        "Flags",
    ];
    let level = if cells.iter().any(|cell| cell.rate.is_some()) { "requests a second" } else { "streams at once" };
    let subtitle = format!(
        "All output tokens over wall time. The number at each point is the {level}. Up and to the left is better."
    );
    let (x, y) =
        (Axis::new("Seconds to first output, p95", Spacing::Log), Axis::new("Total rate, tok/s", Spacing::Linear));
    let plot = Plot::Lines(Lines { x, y, panels, dense: false });
    let words = ["Total rate against latency under load".to_owned(), subtitle];
    Some(Chart::new("load", words, plot, notes, Sheet::of_rows(&head, cells.iter().map(line))))
}
