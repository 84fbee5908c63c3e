//! Where a plan came from, so that an error can name the file and line.

use std::path::Path;

use anyhow::{Error, Result, anyhow, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::model::Plan;
use crate::text;

const LIMIT_MIB: u64 = 4;

/// A plan's file; empty for a plan made of flags.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    file: String,
    text: String,
}

impl Origin {
    pub fn read(file: &Path) -> Result<(Plan, Self)> {
        let place = file.display().to_string();
        ensure!(!file.is_dir(), "{place} is a directory, not a plan\n  help: to complete a run, give it to --resume");
        let text = text::read_file(file, LIMIT_MIB).map_err(|error| misplaced(file, "", error))?;
        let mut plan = super::file::parse(&text, &place).map_err(|error| misplaced(file, &text, error))?;
        plan.name = plan.name.or(file.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
        plan.anchor_paths(file.parent().unwrap_or(Path::new(".")));
        Ok((plan, Self { file: place, text }))
    }

    /// Adds the line that gives `key` this value, unless the value came from a flag.
    pub fn blame(&self, key: &str, value: &str, error: Error) -> Error {
        let Ok(table) = DeTable::parse(&self.text) else { return error };
        let mut places = Vec::new();
        for (name, given) in table.get_ref() {
            find(value, name.get_ref(), given, &mut places);
        }
        // A key has other spellings, such as `url` for `target`, and only a text is rare enough to be found by itself.
        let under_key = places.iter().find(|place| place.key.starts_with(key));
        match under_key.or(places.iter().find(|place| place.is_text)) {
            Some(place) => error.context(format!("{}, line {}", self.file, text::line_at(&self.text, place.offset))),
            None => error,
        }
    }
}

/// Where a value stands in a plan's text.
struct Place<'a> {
    key: &'a str,
    offset: usize,
    is_text: bool,
}

/// Adds each place inside `given`, which stands under `key`, that holds the value `wanted`.
fn find<'a>(wanted: &str, key: &'a str, given: &'a Spanned<DeValue>, places: &mut Vec<Place<'a>>) {
    let is_number = |number: &str| number.parse::<f64>().is_ok_and(|number| number.to_string() == wanted);
    let holds = match given.get_ref() {
        DeValue::Table(table) => {
            return table.iter().for_each(|(key, inner)| find(wanted, key.get_ref(), inner, places));
        }
        DeValue::Array(items) => return items.iter().for_each(|item| find(wanted, key, item, places)),
        // A path has been made absolute since.
        DeValue::String(text) => {
            let relative = text.trim_start_matches("./").trim_start_matches("~/");
            text == wanted || (wanted.starts_with('/') && !relative.is_empty() && Path::new(wanted).ends_with(relative))
        }
        DeValue::Integer(number) => is_number(number.as_str()),
        DeValue::Float(number) => is_number(number.as_str()),
        DeValue::Boolean(_) | DeValue::Datetime(_) => false,
    };
    if holds {
        places.push(Place { key, offset: given.span().start, is_text: given.get_ref().is_str() });
    }
}

/// A file of prompts in the place of a plan fails for reasons that would mislead.
fn misplaced(file: &Path, text: &str, error: Error) -> Error {
    const PROMPT_FILES: [&str; 7] = ["csv", "tsv", "json", "jsonl", "ndjson", "txt", "gz"];
    let by_ending =
        file.extension().is_some_and(|end| PROMPT_FILES.iter().any(|known| end.eq_ignore_ascii_case(known)));
    let has_cases = DeTable::parse(text).is_ok_and(|table| table.get_ref().contains_key("case"));
    if !(by_ending && file.exists() || has_cases) {
        return error;
    }
    let place = file.display();
    anyhow!("{place} looks like a file of prompts, not a plan\n  help: give it as --workload {place}")
}
