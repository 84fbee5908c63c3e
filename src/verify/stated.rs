//! A report as someone states it, and how it differs from one that bench writes.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::difference::{self, first_difference};
use crate::formats::Published;
use crate::formats::series::Selection;
use crate::report::embed::Host;
use crate::report::format::Format;
use crate::report::{Options, Report, Stamp};

/// Where a report stands.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    File,
    /// Between markers, the first of which is on this line.
    Slot(&'a Host<'a>, usize),
}

pub struct Stated<'a> {
    pub text: &'a str,
    place: Place<'a>,
    pub json: Option<Value>,
    pub published: Option<Published>,
}

/// What held, or each mismatch.
pub type Match = Result<Checked, Vec<String>>;

pub struct Checked {
    pub format: Format,
    /// What was not compared.
    pub remarks: Vec<String>,
}

impl Checked {
    pub fn exactly(format: Format) -> Self {
        Self { format, remarks: Vec::new() }
    }
}

impl<'a> Stated<'a> {
    pub fn new(text: &'a str, place: Place<'a>) -> Self {
        let json = serde_json::from_str(text).ok().filter(|_| matches!(place, Place::File));
        Self { text, place, published: json.as_ref().and_then(|_| Published::parse(text).ok()), json }
    }

    pub fn stamp(&self) -> Option<Result<Stamp, String>> {
        self.json.as_ref().map_or_else(|| Stamp::of_text(self.text), Stamp::of_json)
    }

    /// What a published file says that it shows.
    pub fn selection(&self) -> Selection {
        let provenance = self.published.as_ref().and_then(Published::provenance);
        provenance.and_then(|it| Selection::deserialize(&it["selection"]).ok()).unwrap_or_default()
    }

    /// What `report` writes for the same place.
    pub fn derive(&self, report: &Report, format: Format, options: &Options) -> Result<String> {
        match self.place {
            Place::File => report.render(format, options),
            Place::Slot(host, _) => report.embedded(host, format, options),
        }
    }

    /// JSON is compared field by field, and other text line by line.
    pub fn differences(&self, derived: &str, format: Format) -> Vec<String> {
        let lines_before = if let Place::Slot(_, line) = self.place { line } else { 0 };
        self.json_differences(derived).unwrap_or_else(|| {
            let difference = first_difference(self.text, derived, lines_before);
            Vec::from_iter(difference.map(|difference| format!("{difference} (as --format {format})")))
        })
    }

    fn json_differences(&self, derived: &str) -> Option<Vec<String>> {
        let (stated, derived) = (self.json.as_ref()?, serde_json::from_str(derived).ok()?);
        if difference::repeats_a_key(self.text, stated) {
            return Some(vec!["it repeats a key, which can hide an edit".to_owned()]);
        }
        Some(difference::between(stated, &derived).iter().map(|it| it.against("the run gives")).collect())
    }
}
