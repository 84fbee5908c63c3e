//! How a stored text or JSON value differs from the one derived again.

use serde_json::Value;

use crate::text::shorten;
use crate::verdict::number::is_near;

/// Platforms differ in the last bits of `ln` and `exp`.
const TOLERANCE: f64 = 1e-9;
const EXCERPT: usize = 60;

#[derive(Debug)]
pub(super) struct Difference {
    /// `cells[3].ttft_s`.
    pub field: String,
    pub stated: String,
    pub derived: String,
}

impl Difference {
    /// `source` is a subject with its verb: `the records give`.
    pub fn against(&self, source: &str) -> String {
        format!("{} is {}, but {source} {}", self.field, self.stated, self.derived)
    }
}

pub(super) fn between(stated: &Value, derived: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk("", Some(stated), Some(derived), &mut found);
    found
}

fn walk(field: &str, stated: Option<&Value>, derived: Option<&Value>, found: &mut Vec<Difference>) {
    match (stated, derived) {
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            for key in ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key))) {
                let inner = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
                walk(&inner, ours.get(key), theirs.get(key), found);
            }
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) => {
            for index in 0..ours.len().max(theirs.len()) {
                walk(&format!("{field}[{index}]"), ours.get(index), theirs.get(index), found);
            }
        }
        // Counts and seeds are exact.
        (Some(Value::Number(ours)), Some(Value::Number(theirs)))
            if theirs.is_f64() && ours.as_f64().zip(theirs.as_f64()).is_some_and(|(a, b)| is_near(a, b, TOLERANCE)) => {
        }
        _ if stated == derived => {}
        _ => {
            let show =
                |value: Option<&Value>, absent: &str| value.map_or(absent.into(), |it| shorten(&it.to_string(), 80));
            let field = if field.is_empty() { "the whole" } else { field }.to_owned();
            found.push(Difference { field, stated: show(stated, "missing"), derived: show(derived, "nothing") });
        }
    }
}

/// A parser keeps the last of a repeated key and a reader sees the first, so a repeat could hide an edit.
pub(super) fn repeats_a_key(json: &str, parsed: &Value) -> bool {
    fn keys(value: &Value) -> usize {
        match value {
            Value::Object(fields) => fields.len() + fields.values().map(keys).sum::<usize>(),
            Value::Array(items) => items.iter().map(keys).sum(),
            _ => 0,
        }
    }
    let (mut colons, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b':' if !in_string => colons += 1,
            _ => {}
        }
    }
    colons != keys(parsed)
}

/// The first line at which a report differs from the one that bench writes, whatever its line ends.
pub fn first_difference(stated: &str, derived: &str, lines_before: usize) -> Option<String> {
    let (mut ours, mut theirs) = (stated.trim_end().lines(), derived.trim_end().lines());
    for line in lines_before + 1.. {
        match (ours.next(), theirs.next()) {
            (None, None) => break,
            (Some(ours), Some(theirs)) if reads_alike(ours, theirs) => {}
            (ours, theirs) => {
                let (ours, theirs) = (ours.unwrap_or_default(), theirs.unwrap_or_default());
                let shared = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
                let excerpt = |text: &str| {
                    let skipped = shared.saturating_sub(EXCERPT / 2);
                    let rest = shorten(&text.chars().skip(skipped).collect::<String>(), EXCERPT);
                    if text.is_empty() {
                        "nothing".into()
                    } else {
                        format!("`{}{rest}`", if skipped > 0 { "…" } else { "" })
                    }
                };
                return Some(format!("line {line} has {}, where the figures give {}", excerpt(ours), excerpt(theirs)));
            }
        }
    }
    None
}

/// Equal, but for the last digits of unrounded figures.
fn reads_alike(ours: &str, theirs: &str) -> bool {
    fn words(line: &str) -> Vec<&[u8]> {
        let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        line.as_bytes().chunk_by(|a, b| is_numeric(a) == is_numeric(b)).collect()
    }
    let figure = |word: &[u8]| str::from_utf8(word).ok().filter(|word| word.contains('.'))?.parse::<f64>().ok();
    let alike = |(a, b): (&&[u8], &&[u8])| {
        a == b || a.len().max(b.len()) > 12 && figure(a).zip(figure(b)).is_some_and(|(a, b)| is_near(a, b, TOLERANCE))
    };
    ours == theirs || {
        let (ours, theirs) = (words(ours), words(theirs));
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(alike)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_platforms_last_bits_pass_and_an_edit_does_not() {
        let derived = json!({"cells": [{"ttft_s": 0.3, "seed": 9007199254740993u64}]});
        let stated = |ttft_s: f64, seed: u64| json!({"cells": [{"ttft_s": ttft_s, "seed": seed}]});
        assert!(between(&stated(0.1 + 0.2, 9007199254740993), &derived).is_empty());
        let fields: Vec<_> =
            between(&stated(0.300000001, 9007199254740992), &derived).into_iter().map(|it| it.field).collect();
        assert_eq!(fields, ["cells[0].ttft_s", "cells[0].seed"]);

        assert_eq!(first_difference("a,0.30000000000000004\r\n", "a,0.3\n", 0), None);
        assert!(first_difference("a\nb,1.58×", "a\nb,1.57×", 4).unwrap().starts_with("line 6 has `b,1.58×`"));
        assert!(first_difference("sha 1234567890123457", "sha 1234567890123456", 0).is_some());
        assert!(first_difference("a\n\nmore", "a", 0).is_some());
    }

    #[test]
    fn a_repeated_key_is_seen() {
        for (json, repeats) in [(r#"{"a": 9, "a": 1}"#, true), (r#"{"a": "x\": y", "b": [{"a": 1}]}"#, false)] {
            assert_eq!(repeats_a_key(json, &serde_json::from_str(json).unwrap()), repeats);
        }
    }
}
