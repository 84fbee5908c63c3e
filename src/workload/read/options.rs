//! The options of a multiple-choice question, in the many ways that data sets write them.

use std::fmt;

use itertools::Itertools;
use serde_json::Value;

use super::media;
use super::row::{Row, letters};

/// Columns that hold all the options, in their [`letters`].
const LISTS: [&str; 11] = [
    "choices",
    "options",
    "endings",
    "alternatives",
    "answerchoices",
    "answeroptions",
    "choicelist",
    "optionlist",
    "multiplechoicetargets",
    "mc1targets",
    "targetscores",
];
/// What stands before the letter or number of a column that holds one option: `A`, `opa`, `choice_A`, `ending0`.
const STEMS: [&str; 7] = ["", "op", "opt", "option", "choice", "ending", "sol"];
/// The same for columns that may as well be reference answers, or that are options only together with the reference.
const DOUBTFUL_STEMS: [&str; 5] = ["answer", "ans", "distractor", "incorrectanswer", "wronganswer"];
const DOUBTFUL_LISTS: [&str; 2] = ["candidates", "distractors"];

pub(super) struct Options {
    pub columns: Vec<String>,
    pub texts: Vec<String>,
    /// Whether the file gives each option a name, to which other options and the question may refer.
    lettered: bool,
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.lettered && self.texts.len() <= 26 {
            let given = self.texts.iter().zip('A'..).filter(|(text, _)| !text.is_empty());
            given.map(|(text, letter)| format!("{letter}. {}", text.trim())).join("\n").fmt(f)
        } else {
            self.texts.join("\n").fmt(f)
        }
    }
}

pub(super) fn of(row: &Row) -> Option<Options> {
    if let Some(options) = row.fields.iter().find_map(|(key, value)| in_list(key, value)) {
        return Some(options);
    }
    // A table of JSON need not keep its columns in order. `option10` follows `option9`.
    let order = |key: &String| (key.len(), letters(key));
    let given = in_series(row, &STEMS).into_iter().sorted_by_key(|(key, _)| order(key));
    let blank = row.fields.iter().filter(|(key, value)| !is_given(value) && is_in_series(key, &STEMS)).collect_vec();
    let (mut columns, mut texts) = (Vec::new(), Vec::new());
    for (key, value) in given {
        // An empty column keeps its letter, since an option may say "both A and C".
        let place = columns.len() + blank.iter().filter(|(other, _)| order(other) < order(key)).count();
        texts.resize(place, String::new());
        texts.push(option(value)?);
        columns.push(key.clone());
    }
    // `a` and `b` alone may as well be the numbers of a sum.
    (!texts.is_empty() && columns != ["a", "b"]).then_some(Options { columns, texts, lettered: true })
}

/// The options in a column that holds them all. Whatever marks the right one stays behind.
pub(super) fn in_list(key: &str, value: &Value) -> Option<Options> {
    if !is_list(key) {
        return None;
    }
    let each = |items: &[Value]| items.iter().map(option).collect::<Option<Vec<_>>>();
    let (texts, lettered) = match value {
        Value::String(_) => (vec![option(value)?], false),
        // A log of completions has its answers under `choices`.
        Value::Array(_) if value[0].get("finish_reason").is_some() => return None,
        Value::Array(items) => (each(items)?, value[0].is_object()),
        Value::Object(fields) => match fields.get("text").or(fields.get("choices")) {
            Some(items) => (each(items.as_array()?)?, true),
            // Each option is a key, and its value says whether it is right.
            None if letters(key).contains("target") && fields.values().all(Value::is_number) => {
                (fields.keys().cloned().collect(), false)
            }
            None if fields.keys().all(|name| is_in_series(name, &STEMS)) => {
                (fields.values().map(option).collect::<Option<_>>()?, true)
            }
            None => return None,
        },
        _ => return None,
    };
    (!texts.is_empty()).then(|| Options { columns: vec![key.to_owned()], texts, lettered })
}

fn option(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !media::is_embedded_or_file(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Object(fields) => ["text", "value", "content"].iter().find_map(|key| option(fields.get(*key)?)),
        _ => None,
    }
}

pub(super) fn is_list(key: &str) -> bool {
    LISTS.contains(&letters(key).as_str())
}

/// Whether the name is that of a column with options, or with what may be one.
pub(super) fn may_hold_options(key: &str) -> bool {
    is_list(key) || is_in_series(key, &STEMS) || is_in_series(key, &DOUBTFUL_STEMS)
}

/// The columns of a row that hold some of its options, or may.
pub(super) fn possible_columns(row: &Row) -> impl Iterator<Item = &(String, Value)> {
    let is_lettered = |value: &Value| {
        value.as_object().is_some_and(|it| it.len() > 1 && it.keys().all(|name| is_in_series(name, &STEMS)))
    };
    let lists = row.fields.iter().filter(move |(key, value)| {
        DOUBTFUL_LISTS.contains(&letters(key).as_str()) || letters(key) == "answers" && is_lettered(value)
    });
    in_series(row, &STEMS).into_iter().chain(in_series(row, &DOUBTFUL_STEMS)).chain(lists)
}

fn is_given(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// One column called `b` is no series of options.
fn in_series<'a>(row: &'a Row, stems: &[&str]) -> Vec<&'a (String, Value)> {
    let columns = row.fields.iter().filter(|(key, value)| is_given(value) && is_in_series(key, stems)).collect_vec();
    if columns.len() > 1 { columns } else { Vec::new() }
}

fn is_in_series(key: &str, stems: &[&str]) -> bool {
    let key = letters(key);
    let is_index = |rest: &str| matches!(rest.as_bytes(), [b'a'..=b'j' | b'0'..=b'9'] | [b'1', b'0'..=b'9']);
    stems.iter().any(|stem| key.strip_prefix(stem).is_some_and(is_index))
}
