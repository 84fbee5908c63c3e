//! A chart's footnotes. A doubt is marked with a letter where it applies, and explained in words below.

use super::plot::Label;
use crate::model::{Cell, Flag};
use crate::verdict::{Results, flag_name};

#[derive(Debug, Default)]
pub struct Notes {
    lettered: Vec<String>,
    general: Vec<String>,
}

impl Notes {
    pub(super) fn say(&mut self, note: impl Into<String>) {
        self.general.push(note.into());
    }

    /// Says what was cut, if anything was.
    pub(super) fn cut<T>(&mut self, items: &mut Vec<T>, limit: usize, what: &str) {
        if items.len() > limit {
            self.say(format!("The first {limit} of {} {what} are shown.", items.len()));
            items.truncate(limit);
        }
    }

    /// A label marked for these doubts and further remarks.
    pub(super) fn label(
        &mut self,
        results: &Results,
        text: String,
        flags: impl IntoIterator<Item = Flag>,
        remarks: &[String],
    ) -> Label {
        let explained = flags.into_iter().map(|flag| results.flag_meaning(flag, &flag_name(flag)));
        let mut places: Vec<usize> = remarks.iter().cloned().chain(explained).map(|note| self.place(note)).collect();
        places.sort_unstable();
        places.dedup();
        Label { text, notes: places.into_iter().map(letter).collect() }
    }

    /// A label marked for every doubt about these cells.
    pub(super) fn label_cells(
        &mut self,
        results: &Results,
        text: String,
        cells: &[&Cell],
        shows_acceptance: bool,
    ) -> Label {
        let flags = cells.iter().flat_map(|cell| cell.flags.clone());
        let flags = flags.filter(|&flag| shows_acceptance || flag != Flag::Derived);
        self.label(results, text, flags, &failures(cells.iter().copied()))
    }

    fn place(&mut self, note: String) -> usize {
        self.lettered.iter().position(|known| *known == note).unwrap_or_else(|| {
            self.lettered.push(note);
            self.lettered.len() - 1
        })
    }

    /// Each note with its letter, which is empty for one about the whole chart.
    pub fn lines(&self) -> Vec<(String, String)> {
        let lettered = self.lettered.iter().enumerate().map(|(place, note)| (letter(place).to_string(), note.clone()));
        lettered.chain(self.general.iter().map(|note| (String::new(), note.clone()))).collect()
    }
}

fn letter(place: usize) -> char {
    ('a'..='z').chain('A'..='Z').nth(place).unwrap_or('*')
}

/// The remark on cells with failed requests, which no flag stands for.
pub(super) fn failures<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Vec<String> {
    let failed = cells.into_iter().any(|cell| cell.failed > 0);
    Vec::from_iter(failed.then(|| "Some requests failed, and no figure includes them.".to_owned()))
}
