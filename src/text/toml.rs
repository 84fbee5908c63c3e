//! TOML errors that name their line and their true cause.

use anyhow::{Error, Result, anyhow};

use super::{line_at, with_suggestion};

/// Parses TOML. An error names `place`, the line and, for an unknown key or value, the nearest valid one.
pub fn parse_toml<T: serde::de::DeserializeOwned>(text: &str, place: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| toml_error(&error, text, place))
}

pub(crate) fn toml_error(error: &toml::de::Error, text: &str, place: &str) -> Error {
    let number = line_at(text, error.span().map_or(0, |span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let is_syntax = toml::de::DeTable::parse(text).is_err();
    match hidden_cause(line) {
        Some((cause, fix)) if is_syntax => anyhow!("{place}, line {number}: {cause}\n  help: {fix}"),
        _ => anyhow!("{place}, line {number}: {}", with_suggestion(error.message().trim())),
    }
}

/// What a word processor, a web page or Windows puts into a line, and the parser reports as something else.
fn hidden_cause(line: &str) -> Option<(String, &'static str)> {
    let (before_text, from_text) = line.split_at(line.find(['"', '\'', '#']).unwrap_or(line.len()));
    let after_text = from_text.rsplit_once(['"', '\'']).map_or("", |(_, after)| after);
    let mut outside = before_text.chars().chain(after_text.chars().take_while(|&c| c != '#'));
    let is_curly = |c: char| matches!(c, '\u{2018}'..='\u{201f}' | '«' | '»');
    let is_invisible = |c: char| {
        !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
    };
    match outside.find(|&c| is_curly(c) || is_invisible(c)) {
        Some(quote) if is_curly(quote) => Some((format!("{quote} is a curly quote"), "type straight quotes: \"...\"")),
        Some(blank) => Some((
            format!("it holds U+{:04X}, a no-break space or another invisible character", u32::from(blank)),
            "type the line again with ordinary spaces",
        )),
        None if has_windows_path(from_text) => Some((
            "a backslash between double quotes starts an escape".to_owned(),
            "put a Windows path between single quotes, or write it with forward slashes",
        )),
        None => None,
    }
}

/// Whether the text is wrong only in its backslashes.
fn has_windows_path(text: &str) -> bool {
    let Some(inside) = text.strip_prefix('"').and_then(|rest| rest.rsplit_once('"')).map(|(inside, _)| inside) else {
        return false;
    };
    let parses = |inside: &str| toml::de::DeValue::parse(&format!("[\"{inside}\"]")).is_ok();
    !parses(inside) && parses(&inside.replace('\\', "/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_looks_right_is_named() {
        for (text, words) in [
            ("a = 1\nb = “hi”\n", "line 2: “ is a curly quote"),
            ("max_tokens\u{a0}= 5\n", "U+00A0, a no-break space"),
            ("a = \"x\"\u{200b}\n", "U+200B"),
            ("corpus = \"C:\\Users\\me\\b.txt\"\n", "Windows path between single quotes"),
            ("a = \"hi”\nb = 1\n", "” is a curly quote"),
        ] {
            let message = parse_toml::<toml::Table>(text, "p.toml").unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
