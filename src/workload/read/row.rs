//! One line of JSON Lines or one row of CSV, as a case.
//!
//! Such files are mostly exported from somewhere else, so unlike TOML they may hold keys that mean nothing to bench.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};
use toml::Spanned;

use super::MAX_CASES;
use crate::text;
use crate::workload::spec::CaseSpec;

const CASE_KEYS: [&str; 17] = [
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

/// A key or a heading in its plain spelling: ` Max Tokens` and `maxTokens` are `max_tokens`.
pub(super) fn plain_key(written: &str) -> String {
    let letters = |key: &str| key.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    let wanted = letters(written);
    let known = match wanted.as_str() {
        "customid" => Some("id"),
        "image" => Some("images"),
        "systemprompt" => Some("system"),
        "maxcompletiontokens" => Some("max_tokens"),
        _ => known_keys().find(|key| key.bytes().filter(|&byte| byte != b'_').eq(wanted.bytes())),
    };
    known.unwrap_or(written.trim()).to_owned()
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    CASE_KEYS.into_iter().chain(BODY_KEYS)
}

pub(super) fn is_known(key: &str) -> bool {
    known_keys().any(|known| known == key)
}

#[derive(Default)]
pub(super) struct Rows {
    pub cases: Vec<Spanned<CaseSpec>>,
    ignored: BTreeSet<String>,
}

impl Rows {
    /// Adds the row that starts at byte `offset`. Its keys are in their plain spelling.
    pub fn push(&mut self, offset: usize, row: Vec<(String, Value)>) -> Result<()> {
        ensure!(self.cases.len() < MAX_CASES, "the file has more than the limit of {MAX_CASES} cases");
        let (mut case, mut body, mut unknown) = (Map::new(), Map::new(), Vec::new());
        for (key, value) in row.into_iter().filter(|(_, value)| !value.is_null()) {
            if !is_known(&key) {
                unknown.push(key);
                continue;
            }
            let fields = if CASE_KEYS.contains(&key.as_str()) { &mut case } else { &mut body };
            ensure!(!fields.contains_key(&key), "`{key}` is given twice");
            let value = tidy(&key, value)?;
            fields.insert(key, value);
        }
        for key in unknown {
            if let Some(meant) = CASE_KEYS.iter().find(|known| !case.contains_key(**known) && is_slip(&key, known)) {
                bail!("unknown field `{key}`; did you mean `{meant}`?");
            }
            self.ignored.insert(key);
        }
        let mut spec = parse_case(case)?;
        spec.request.extend(body);
        self.cases.push(Spanned::new(offset..offset, spec));
        Ok(())
    }

    /// The first few keys that meant nothing, for a warning.
    pub fn ignored(&self) -> Option<String> {
        let keys: Vec<String> = self.ignored.iter().map(|key| format!("`{key}`")).collect();
        (!keys.is_empty()).then(|| text::printable(&text::shorten(&keys.join(", "), 200)))
    }
}

/// Whether `written` is a slip of the pen for `known`. To ignore it would change the work without a word.
fn is_slip(written: &str, known: &str) -> bool {
    let allowed = if known.len() < 6 { 1 } else { 2 };
    written.len() <= known.len() + allowed && strsim::damerau_levenshtein(&written.to_lowercase(), known) <= allowed
}

/// Undoes what exporters do to types: numbers written as text, and texts as numbers.
fn tidy(key: &str, value: Value) -> Result<Value> {
    Ok(match (key, value) {
        ("max_tokens", value) => {
            let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let wrong = || format!("`max_tokens` must be a whole number such as 256, not `{written}`");
            whole_number(written.trim()).with_context(wrong)?.into()
        }
        ("id" | "title" | "expect", Value::Number(number)) => number.to_string().into(),
        (_, value) => value,
    })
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

fn parse_case(case: Map<String, Value>) -> Result<CaseSpec> {
    let parse = |fields: &Value| <CaseSpec as serde::Deserialize>::deserialize(fields);
    let case = Value::Object(case);
    parse(&case).map_err(|error| {
        // serde does not say which key held the wrong value, so each is tried alone.
        let mut fields = case.as_object().into_iter().flatten();
        let wrong = fields.find(|(key, value)| parse(&serde_json::json!({*key: value})).is_err());
        anyhow!("`{}`: {}", wrong.map_or("", |(key, _)| key), text::with_suggestion(&error.to_string()))
    })
}

#[cfg(test)]
mod tests {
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
