//! What follows the figures: the meaning of their marks, and what was skipped, failed or doubtful.

use std::collections::{BTreeMap, BTreeSet};

use super::Reader;
use super::workload::Line;
use crate::document::{Document, Field, Tone, name};
use crate::lists::{distinct, first_few, group_by, join};
use crate::model::{Cell, Flag, Metric, Summary, Warning};
use crate::report::view::View;
use crate::text::{count, shorten};
use crate::verdict::each_once;

const MOST_ITEMS: usize = 8;
const MOST_NAMES: usize = 4;
const MESSAGE_WIDTH: usize = 240;

/// A letter for each flag that the run raised on a case, with the arms whose cells have it.
pub struct Marks<'a> {
    arms: BTreeMap<Flag, Vec<&'a str>>,
}

impl<'a> Marks<'a> {
    pub fn of(view: &'a View<'a>) -> Self {
        let mut arms = BTreeMap::new();
        for comparison in &view.summary.comparisons {
            // A flag of the whole comparison is spelt out under its verdict.
            // Replies of other lengths are charged for in a conversation's total.
            let is_charged = |flag: &Flag| *flag == Flag::UnequalWork && comparison.ratios[Metric::Conversation].n > 0;
            let is_own = |flag: &Flag| !comparison.flags.contains(flag) && !is_charged(flag);
            let of_rows = comparison.rows.iter().flat_map(|row| row.flags.clone());
            arms.extend(of_rows.filter(is_own).map(|flag| (flag, Vec::new())));
        }
        for cell in &view.summary.cells {
            cell.flags.clone().into_iter().for_each(|flag| arms.entry(flag).or_default().push(cell.arm.as_str()));
        }
        Self { arms }
    }

    /// The marks of one row of a table, and how many of its requests failed beside those that it shows.
    pub fn on(&self, lines: &[Line]) -> Field {
        let of_rows = lines.iter().filter_map(|line| line.compared).flat_map(|(_, row)| row.flags.clone());
        let flags: BTreeSet<Flag> = lines.iter().flat_map(|line| line.cell.flags.clone()).chain(of_rows).collect();
        let letters = self.arms.keys().zip('a'..).filter(|(flag, _)| flags.contains(flag));
        let mut marks: Vec<String> = letters.map(|(_, letter)| letter.to_string()).collect();
        let partly_failed = lines.iter().map(|line| line.cell).filter(|cell| cell.is_measured());
        match partly_failed.map(|cell| cell.failed).sum() {
            0u32 => {}
            failed => marks.push(format!("{failed} failed")),
        }
        Tone::Doubt.on(marks.join(" "))
    }

    fn footnotes(&self) -> Vec<String> {
        let footnote = |((flag, arms), letter): ((&Flag, &Vec<&str>), char)| {
            let arms = if arms.is_empty() { String::new() } else { format!(" ({})", some(distinct(arms.clone()))) };
            format!("[{letter}] {}{arms}: {}", flag.name(), flag.explain())
        };
        self.arms.iter().zip('a'..).map(footnote).collect()
    }
}

pub fn add(document: &mut Document, view: &View, marks: &Marks, reader: Reader) {
    let summary = view.summary;
    document.section("Notes", marks.footnotes());
    let quotes = reader != Reader::Public;
    document.section("Skipped", by_message(summary, quotes, |cell| cell.skipped.as_slice()));
    document.section("Failed", by_message(summary, quotes, |cell| &cell.errors));
    document.section(
        "Warnings",
        each_once(&summary.warnings, if quotes { Warning::with_quote } else { Warning::to_string }),
    );
}

/// `arm on case, case: message`, once for each arm and message.
fn by_message(summary: &Summary, quotes: bool, messages: impl Fn(&Cell) -> &[String]) -> Vec<String> {
    let all = summary.cells.iter().flat_map(|cell| messages(cell).iter().map(move |message| (cell, message)));
    let groups = group_by(all, |&(cell, message)| (&cell.arm, quotes.then_some(message)));
    let mut items = Vec::new();
    for ((arm, message), cells) in groups.iter().take(MOST_ITEMS) {
        let place = format!("{} on {}", name(arm), some(distinct(cells.iter().map(|(cell, _)| cell.case.as_str()))));
        let message = join(message.iter().flat_map(|message| message.lines()).map(str::trim), "; ");
        items.push(join([place, shorten(&message, MESSAGE_WIDTH)], ": "));
    }
    if groups.len() > MOST_ITEMS {
        items.push(format!("{}: see --format csv.", count(groups.len() - MOST_ITEMS, "more message")));
    }
    items
}

fn some(names: Vec<&str>) -> String {
    first_few(&names.into_iter().map(name).collect::<Vec<_>>(), MOST_NAMES)
}
