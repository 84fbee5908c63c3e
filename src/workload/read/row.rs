//! One line of JSON Lines or one row of CSV, and the keys of it that bench knows.
//!
//! Such files are mostly exported from somewhere else, so unlike TOML they may hold keys that mean nothing to bench.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::{json, known_shapes, tools};
use crate::text;
use crate::workload::spec::CaseSpec;

pub(super) const CASE_KEYS: [&str; 17] = [
    "id",
    "title",
    "from",
    "system",
    "messages",
    "prompt",
    "images",
    "tools",
    "max_tokens",
    "full_length",
    "expect",
    "request",
    "pad",
    "conversation",
    "cache",
    "restart",
    "generate",
];
/// Fields of a request's body that a row may hold directly.
const BODY_KEYS: [&str; 9] = [
    "temperature",
    "top_p",
    "top_k",
    "stop",
    "seed",
    "tool_choice",
    "response_format",
    "frequency_penalty",
    "presence_penalty",
];
/// Keys that mean something else in other tools' files.
const OWN_KEYS: [&str; 6] = ["from", "conversation", "cache", "restart", "prompt", "messages"];
/// Other tools' names for the cap, in their [`letters`].
const CAP_KEYS: [&str; 8] = [
    "maxnewtokens",
    "maxoutputtokens",
    "outputtokens",
    "outputlength",
    "outputlen",
    "expectedoutputlen",
    "outputtokenscount",
    "npredict",
];
/// How much of a key is searched for words.
const MAX_KEY_CHARS: usize = 200;

pub struct Row {
    /// In a Parquet file, its number.
    pub line: usize,
    pub syntax: Syntax,
    /// The keys are in their plain spelling.
    pub fields: Vec<(String, Value)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    /// Every value is text.
    Csv,
    Text,
    ChatBatch,
    CompletionsBatch,
}

/// A key or a heading in its plain spelling: ` Max Tokens` and `maxTokens` are `max_tokens`.
pub(super) fn plain_key(written: &str) -> String {
    let wanted = letters(written);
    let known = match wanted.as_str() {
        "customid" => Some("id"),
        "image" => Some("images"),
        "systemprompt" | "systemmessage" | "systeminstruction" => Some("system"),
        "maxcompletiontokens" => Some("max_tokens"),
        _ => known_keys()
            .chain(known_shapes::columns())
            .find(|key| key.bytes().filter(|&byte| byte != b'_').eq(wanted.bytes())),
    };
    known.unwrap_or(written.trim()).to_owned()
}

/// What all spellings of a key have in common.
pub fn letters(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
}

pub(super) fn is_named(key: &str, column: &str) -> bool {
    letters(key) == letters(&plain_key(column))
}

/// The words of a key, in lower case and in the singular: `refAnswers_2` has `ref` and `answer`.
pub(super) fn words(key: &str) -> Vec<String> {
    let chars: Vec<char> = key.chars().take(MAX_KEY_CHARS).collect();
    let runs = chars.chunk_by(|a, b| a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase()));
    let singular = |run: &[char]| {
        let word = String::from_iter(run).to_lowercase();
        match word.strip_suffix('s') {
            Some(stem) if !stem.ends_with(['s', 'i']) => stem.to_owned(),
            _ => word,
        }
    };
    runs.filter(|run| run[0].is_alphabetic()).map(singular).collect()
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    CASE_KEYS.into_iter().chain(BODY_KEYS)
}

pub(super) fn is_known(key: &str) -> bool {
    known_keys().any(|known| known == key)
}

impl Row {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(key, _)| key.as_str())
    }

    /// Whether it has the key, even with no value.
    pub(super) fn has(&self, key: &str) -> bool {
        self.keys().any(|own| own == key)
    }

    /// The key's value, unless it is null.
    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.place(key).map(|place| &self.fields[place].1)
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Value> {
        self.place(key).map(|place| self.fields.remove(place).1)
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.fields.iter().position(|(own, value)| own == key && !value.is_null())
    }

    pub(super) fn check_given_once(&self, key: &str) -> Result<()> {
        let mut given = self.fields.iter().filter(|(own, value)| own == key && !value.is_null());
        ensure!(given.nth(1).is_none(), "`{key}` is given twice");
        Ok(())
    }

    /// Makes the first of `keys` the id of a row that has none, and says whether it did.
    pub(super) fn adopt_id(&mut self, keys: &[&str]) -> bool {
        let is_id = |key: &str, value: &Value| {
            (value.is_string() || value.is_number()) && keys.iter().any(|id| letters(id) == letters(key))
        };
        self.adopt("id", is_id)
    }

    fn adopt(&mut self, missing: &str, stands_for_it: impl Fn(&str, &Value) -> bool) -> bool {
        if self.get(missing).is_some() {
            return false;
        }
        let found = self.fields.iter_mut().find(|(key, value)| stands_for_it(key, value));
        found.map(|(key, _)| missing.clone_into(key)).is_some()
    }

    /// What the row says beside its prompt. `ignore` hears of each key that means nothing.
    pub(super) fn into_spec(mut self, is_own_shape: bool, mut ignore: impl FnMut(String)) -> Result<CaseSpec> {
        self.adopt("max_tokens", |key, value| {
            CAP_KEYS.contains(&letters(key).as_str()) && token_count(key, value).is_ok_and(|cap| cap > 0)
        });
        let (mut case, mut body) = (Map::new(), Map::new());
        for (key, mut value) in self.fields.into_iter().filter(|(_, value)| !value.is_null()) {
            let means_something_else = OWN_KEYS.contains(&key.as_str()) && (!is_own_shape || value.is_array());
            // Images that can be sent have been taken out.
            if means_something_else || !is_known(&key) || key == "images" {
                ignore(key);
                continue;
            }
            if let Some(cell) = value.as_str().filter(|_| self.syntax == Syntax::Csv) {
                value = cell_value(&key, cell)?;
            }
            if !is_own_shape && key == "tools" {
                value = tools::wrapped(value);
            }
            if !is_own_shape && value == "" {
                continue;
            }
            let fields = if CASE_KEYS.contains(&key.as_str()) { &mut case } else { &mut body };
            ensure!(!fields.contains_key(&key), "`{key}` is given twice");
            let value = tidy(&key, value)?;
            fields.insert(key, value);
        }
        let mut spec = parse_case(case)?;
        spec.request.extend(body);
        Ok(spec)
    }
}

/// Undoes what exporters do to types: numbers written as text, and texts as numbers.
fn tidy(key: &str, value: Value) -> Result<Value> {
    Ok(match (key, value) {
        ("max_tokens", value) => token_count(key, &value)?.into(),
        ("id" | "title" | "expect", Value::Number(number)) => number.to_string().into(),
        (_, value) => value,
    })
}

pub fn token_count(key: &str, value: &Value) -> Result<u32> {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    whole_number(written.trim()).with_context(|| format!("`{key}` must be a whole number such as 256, not `{written}`"))
}

/// `1024`, `1,024`, `1024.0` and `1.024E+03`. Not `1.000`, which is 1 or 1,000 depending on the country.
fn whole_number(written: &str) -> Option<u32> {
    if written.contains(['e', 'E']) {
        return written.replace(',', ".").parse::<f64>().ok()?.to_string().parse().ok();
    }
    let written = match written.rsplit_once(['.', ',']) {
        Some((_, "000")) if written.contains('.') => return None,
        Some((whole, "0" | "00")) => whole,
        _ => written,
    };
    let groups: Vec<&str> = written.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let leads = groups.len() == 1 || (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    (leads && groups[1..].iter().all(|group| group.len() == 3)).then(|| groups.concat().parse().ok())?
}

/// A cell is text, except where its column needs something else.
fn cell_value(key: &str, cell: &str) -> Result<Value> {
    let trimmed = cell.trim();
    let json = || json::parse(trimmed);
    Ok(match key {
        "prompt" | "system" | "tools" => cell.into(),
        "request" | "response_format" => json().with_context(|| format!("`{key}` is not valid JSON"))?,
        "expect" | "stop" | "tool_choice" if trimmed.starts_with(['{', '[']) => {
            json().with_context(|| format!("`{key}` opens like JSON, but is not valid"))?
        }
        "full_length" | "pad" | "restart" | "generate" => match trimmed.to_lowercase().as_str() {
            "true" | "yes" | "1" => true.into(),
            "false" | "no" | "0" => false.into(),
            _ => bail!("`{key}` must be true or false, not `{trimmed}`"),
        },
        "temperature" | "top_p" | "top_k" | "seed" | "frequency_penalty" | "presence_penalty" => {
            let number = trimmed.replace(',', ".").parse::<serde_json::Number>();
            number.map_err(|_| anyhow!("`{key}` must be a number, not `{trimmed}`"))?.into()
        }
        _ => trimmed.into(),
    })
}

fn parse_case(case: Map<String, Value>) -> Result<CaseSpec> {
    let parse = |fields: &Value| <CaseSpec as serde::Deserialize>::deserialize(fields);
    let case = Value::Object(case);
    parse(&case).map_err(|error| {
        // serde does not say which key held the wrong value, so each is tried alone.
        let mut fields = case.as_object().into_iter().flatten();
        let wrong = fields.find(|(key, value)| parse(&json!({*key: value})).is_err());
        anyhow!("`{}`: {}", wrong.map_or("", |(key, _)| key), text::with_suggestion(&error.to_string()))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_whole_number_is_read_unless_it_is_ambiguous() {
        for written in ["1024", "1,024", "1.024", "1 024", "1024.0", "1024,00", "1,024.00", "1.024E+03"] {
            assert_eq!(whole_number(written), Some(1024), "{written}");
        }
        for written in ["1.000", "64.5", "0.256", "1024.256", "-1", "", "many", "1e-1", "99999999999"] {
            assert_eq!(whole_number(written), None, "{written}");
        }
    }

    #[test]
    fn a_row_takes_every_key_that_toml_does() {
        let schema = schemars::schema_for!(CaseSpec).to_value();
        let in_toml: BTreeSet<&str> = schema["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(in_toml, BTreeSet::from(CASE_KEYS));
    }
}
