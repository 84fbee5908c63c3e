//! A conversation as a bar a turn: where its wait went, and where its prompts parted.

use itertools::Itertools;

use super::Chart;
use super::notes::{Notes, failures};
use super::plot::stacks::{Panel, Stack, Stacks};
use super::plot::{Axis, Colour, Plot, Spacing};
use crate::document::Sheet;
use crate::lists::{distinct, group_by};
use crate::model::{CacheMiss, Cell, Figures};
use crate::report::view::View;
use crate::verdict::conversation::{mean_total, missed, which};
use crate::verdict::figures::{CACHED_TOKENS, END_TO_END, LOST, OUTPUT_TOKENS, PROMPT_TOKENS, REUSABLE_TOKENS};
use crate::verdict::{case_title, number, short};

const MOST_CHARTS: usize = 8;
/// Of each arm and cause. Further places get one note together.
const MOST_PLACES: usize = 3;
const LAYERS: [(&str, &str); 5] = [
    ("Waiting for new tokens", "t1"),
    ("Waiting for tokens that were read before", "t2"),
    ("Writing", "h3"),
    ("Waiting and writing, in one piece", "t0"),
    ("Side request", "axis"),
];

pub fn charts(view: &View) -> Vec<Chart> {
    let cases = view.summary.cells.chunk_by(|a, b| (&a.workload, &a.case) == (&b.workload, &b.case)).collect_vec();
    let turns = cases.iter().enumerate().filter(|(_, cells)| cells[0].turn.is_some());
    let replayed = turns.filter(|(_, cells)| cells.iter().any(Cell::is_measured));
    let conversations = group_by(replayed, |(_, cells)| (&cells[0].workload, &cells[0].conversation));
    let mut charts = Vec::new();
    for ((_, name), turns) in conversations.iter().take(MOST_CHARTS) {
        let between = cases[turns[0].0..=turns[turns.len() - 1].0].iter().copied();
        let columns = between.filter(|cells| cells[0].turn.is_none() || cells[0].conversation == **name).collect_vec();
        charts.push(chart(view, &columns, conversations.len() > 1));
    }
    if let Some(last) = charts.last_mut().filter(|_| conversations.len() > MOST_CHARTS) {
        last.notes.say(format!("The first {MOST_CHARTS} of {} conversations are drawn.", conversations.len()));
    }
    charts
}

/// `columns` are the conversation's turns and the side requests between them, each with a cell for every arm.
fn chart(view: &View, columns: &[&[Cell]], is_one_of_several: bool) -> Chart {
    let mut notes = Notes::default();
    let mut arms = (0..columns[0].len()).collect_vec();
    notes.cut(&mut arms, Colour::COUNT, "arms");
    let panels = arms.iter().map(|&arm| panel(view, &columns.iter().map(|it| &it[arm]).collect_vec(), &mut notes));
    let plot = Plot::Stacks(Stacks {
        axis: Axis::new("Seconds", Spacing::Linear),
        layers: LAYERS.into(),
        columns: columns.iter().map(|cells| cells[0].turn.map_or("side".to_owned(), |it| it.to_string())).collect(),
        columns_title: "Turn".to_owned(),
        panels: panels.collect(),
    });
    notes.say("Every arm gets the recorded history, so the new tokens of a turn include the reply before it.");

    let first = &columns[0][0];
    let name = first.conversation.as_deref().filter(|_| is_one_of_several).map(short);
    let title =
        name.map_or("Where the wait went".to_owned(), |name| format!("Where the wait went in conversation {name}"));
    let subtitle = format!("The {} workload, with a bar for each request. Shorter is better.", first.workload);
    let figures = [PROMPT_TOKENS, REUSABLE_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, END_TO_END, LOST];
    let titles = figures.map(|figure| figure.title.replace('\n', " "));
    let head = ["Arm", "Request"].map(str::to_owned).into_iter().chain(titles).chain(["Miss".to_owned()]).collect_vec();
    let line = |cell: &Cell| {
        let cause = cell.figures.cache_miss.map_or("", CacheMiss::name).to_owned();
        let names = [view.full_name(&cell.arm), case_title(cell)].into_iter();
        names.chain(figures.map(|figure| figure.shown(cell))).chain([cause]).collect()
    };
    let lines = arms.iter().flat_map(|&arm| columns.iter().map(move |cells| &cells[arm])).map(line).collect_vec();
    Chart::new("conversation", [title, subtitle], plot, notes, Sheet::of_rows(&head, lines))
}

fn panel(view: &View, cells: &[&Cell], notes: &mut Notes) -> Panel {
    let name = view.full_name(&cells[0].arm);
    let title = notes.label(view, name.clone(), [], &failures(cells.iter().copied()));
    let mut stacks = cells.iter().map(|cell| Stack { heights: heights(cell), notes: String::new() }).collect_vec();
    let misses = cells.iter().copied().enumerate().filter(|(_, cell)| missed(cell)).collect_vec();
    for (cause, alike) in group_by(misses, |(_, cell)| cell.figures.cache_miss) {
        let place = |cell: &Cell| cell.parted.as_ref().map(|parted| parted.place.clone());
        let places = distinct(alike.iter().map(|(_, cell)| place(cell)));
        let rank = |cell: &Cell| places.iter().position(|it| *it == place(cell)).unwrap_or(0).min(MOST_PLACES);
        for (_, group) in group_by(alike.iter().copied(), |(_, cell)| rank(cell)) {
            let mut remark = remark(cause, &group.iter().map(|(_, cell)| *cell).collect_vec());
            if cause == Some(CacheMiss::Engine) && group.iter().all(|&(at, _)| at > 0 && cells[at - 1].turn.is_none()) {
                remark += " A side request came just before, and may have taken its place in the cache.";
            }
            let letter = notes.label(view, String::new(), [], &[remark]).notes;
            group.iter().for_each(|&(at, _)| stacks[at].notes.clone_from(&letter));
        }
    }
    let turns = cells.iter().copied().filter(|cell| cell.turn.is_some()).collect_vec();
    let lost = mean_total(&turns, |it| it.lost_s).filter(|&lost| lost > 0.0);
    let lost = lost.map(|lost| format!(", of which {} lost", number::seconds(lost))).unwrap_or_default();
    Panel { title, total: number::seconds(mean_total(&turns, |it| it.e2e_s)) + &lost, stacks }
}

/// In the order of [`LAYERS`].
fn heights(cell: &Cell) -> Vec<f64> {
    let Figures { e2e_s: Some(e2e_s), writing_s, lost_s, .. } = cell.figures else { return Vec::new() };
    let writing = writing_s.unwrap_or(0.0).min(e2e_s);
    let lost = lost_s.unwrap_or(0.0).min(e2e_s - writing);
    match (cell.turn, writing_s) {
        (None, _) => vec![0.0, 0.0, 0.0, 0.0, e2e_s],
        (_, None) => vec![0.0, lost, 0.0, e2e_s - lost],
        _ => vec![e2e_s - writing - lost, lost, writing],
    }
}

/// Arms that missed alike share a note, so it names no arm.
fn remark(cause: Option<CacheMiss>, cells: &[&Cell]) -> String {
    let (turns, parted) = (which(cells, true), cells[0].parted.as_ref());
    let first = if cells.len() > 1 { ", the first time" } else { "" };
    let change = match parted.and_then(|parted| parted.excerpts.as_ref()) {
        Some([before, after]) => format!("{first} from “{before}” to “{after}”"),
        None => String::new(),
    };
    let place = parted.map(|parted| short(&parted.place)).unwrap_or_default();
    let several =
        if cells.iter().map(|cell| Some(&cell.parted.as_ref()?.place)).all_equal() { "" } else { " or later" };
    crate::text::printable(&match cause {
        Some(CacheMiss::Client) => format!("On {turns} the client changed {place}{several}{change}."),
        Some(CacheMiss::Template) => {
            format!("On {turns} the chat template changed the prompt at {place}{several}{change}.")
        }
        Some(CacheMiss::Engine) => format!("On {turns} the prompt began as before, and the engine read it again."),
        None => format!("On {turns} the request only appended. The engine or its chat template may be the cause."),
    })
}
