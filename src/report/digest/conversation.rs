//! A replayed workload turn by turn, and the totals of its conversations.

use itertools::Itertools;

use super::notes::Marks;
use super::workload::{Line, Workload};
use crate::document::{Block, Document, Table, Tone, name};
use crate::lists::group_by;
use crate::model::{CacheMiss, Cell, Metric};
use crate::text::count;
use crate::verdict::conversation::{mean_total, missed, total};
use crate::verdict::figures::{CACHED_TOKENS, END_TO_END, LOST, OUTPUT_TOKENS, PROMPT_TOKENS, TTFT};
use crate::verdict::number;

/// With more requests than this, only those that took longest are listed.
const MOST_REQUESTS: usize = 30;
const SLOWEST: usize = 10;
const MOST_CONVERSATIONS: usize = 20;

pub fn add(document: &mut Document, workload: &Workload, marks: &Marks) {
    let mut cases = workload.cases.iter().enumerate().collect_vec();
    if cases.len() > MOST_REQUESTS {
        let longest = |lines: &[Line]| lines.iter().filter_map(|it| it.cell.figures.e2e_s).fold(0.0, f64::max);
        cases.sort_by(|a, b| longest(b.1).total_cmp(&longest(a.1)));
        cases.truncate(SLOWEST);
        cases.sort_by_key(|(place, _)| *place);
        let all = count(workload.cases.len(), "request");
        document.push(Block::Text(format!("The {SLOWEST} that took longest; --format csv has all {all}.")));
    }
    let lines = cases.into_iter().flat_map(|(_, lines)| lines).copied().collect_vec();
    let has_arms = workload.arms.len() > 1;
    let counts = [PROMPT_TOKENS, CACHED_TOKENS.titled("Cached"), OUTPUT_TOKENS.titled("Reply")];
    let cause =
        |cell: &Cell| cell.figures.cache_miss.map_or(if missed(cell) { "unknown" } else { "" }, CacheMiss::name);
    document.table(
        Table::of(&lines)
            .group("Case", |line| name(&line.cell.case))
            .when(has_arms, |table| table.text("Arm", |line| name(&line.cell.arm)))
            .spread(&counts, |figure| figure.title.to_owned(), |line, figure| figure.shown(line.cell))
            .figure(TTFT.title, |line| TTFT.shown(line.cell))
            .figure(END_TO_END.title, |line| super::cases::or_absence(END_TO_END, line.cell))
            .figure(LOST.title, |line| if missed(line.cell) { LOST.shown(line.cell) } else { String::new() })
            .text("Miss", |line| Tone::Bad.on(cause(line.cell)))
            .marks(|&line| marks.on(&[line])),
    );
    totals(document, workload);
    let sentences = workload.view.cache_sentences(workload.name);
    document.blocks.extend(sentences.into_iter().map(Block::Text));
}

fn totals(document: &mut Document, workload: &Workload) {
    let turns =
        workload.cases.iter().flatten().filter(|line| line.cell.turn.is_some() && line.cell.turn <= line.cell.turns);
    let mut rows = group_by(turns.copied(), |line| (&line.cell.conversation, &line.cell.arm));
    let is_cut = rows.len() > MOST_CONVERSATIONS * workload.arms.len();
    rows.truncate(MOST_CONVERSATIONS * workload.arms.len());
    let rows =
        rows.into_iter().map(|(_, lines)| (lines[lines.len() - 1], lines.iter().map(|it| it.cell).collect_vec()));
    let rows = rows.collect_vec();
    let signed = |time: f64| format!("{}{}", if time < 0.0 { "-" } else { "" }, number::seconds(time.abs()));
    document.table(
        Table::of(&rows)
            .group("Conversation", |(last, _)| name(last.cell.conversation.as_deref().unwrap_or_default()))
            .when(workload.arms.len() > 1, |table| table.text("Arm", |(last, _)| name(&last.cell.arm)))
            .figure("Turns", |(_, cells)| cells.len().to_string())
            .figure("Waited", |(_, cells)| number::seconds(mean_total(cells, |it| it.e2e_s)))
            .figure("Of that,\nlost", |(_, cells)| {
                number::seconds(mean_total(cells, |it| it.lost_s).filter(|&it| it > 0.0))
            })
            .figure("Charged for\nlength", |(_, cells)| {
                total(cells, |it| it.charged_s).filter(|&it| it != 0.0).map_or(String::new(), signed)
            })
            .figure("Conversation\ntime", |(last, _)| number::seconds(last.cell.figures.conversation_s))
            .figure("Ratio", |&(last, _)| super::cases::ratio(workload, last, Metric::Conversation)),
    );
    if is_cut {
        document.push(Block::Text(format!("These are the first {MOST_CONVERSATIONS} conversations.")));
    }
}
