//! Text on its way in from a user's file, or out to a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Reads a text file of at most `limit_mib` MiB: UTF-8, or whatever its byte-order mark names.
pub fn read_file(path: &Path, limit_mib: u64) -> Result<String> {
    let place = path.display();
    let limit = limit_mib << 20;
    let too_large = || format!("{place} is larger than the limit of {limit_mib} MiB");
    let file = File::open(path).with_context(|| format!("cannot read {place}"))?;
    ensure!(file.metadata()?.len() <= limit, too_large());
    let mut bytes = Vec::new();
    // A pipe or a device states no length.
    file.take(limit + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {place}"))?;
    ensure!(bytes.len() as u64 <= limit, too_large());

    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    if damaged {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        bail!("{place}, line {line}: this is not UTF-8 text\n  help: save the file as UTF-8");
    }
    Ok(text.into_owned())
}

/// The line, counted from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// One line that cannot steer a terminal: control characters are spelt out.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// [`printable`], keeping the line breaks.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Writes a diagnostic to stderr. A closed stderr is no reason to stop.
pub fn note(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable_lines(message));
}

/// At most `limit` characters, with an ellipsis where some were cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

/// `1 round`, `2 rounds`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The end of an "unknown name" message: the nearest valid name if one is near, else some of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, valid: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 24;
    let valid: Vec<S> = valid.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    match valid.iter().map(S::as_ref).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".to_owned(),
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => {
            let names: Vec<&str> = valid.iter().take(LISTED).map(S::as_ref).collect();
            format!("choose from {}{}", names.join(", "), if valid.len() > LISTED { ", …" } else { "" })
        }
    }
}

/// Indented JSON, with a line end.
pub(crate) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("our types have string keys") + "\n"
}

/// [`json`], written piece by piece.
pub(crate) fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    Ok(writeln!(out)?)
}

/// Replaces `word` wherever no character of `joins` touches it.
pub(crate) fn replace_word(text: &str, word: &str, with: &str, joins: fn(char) -> bool) -> String {
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !text[..at].ends_with(joins) && !text[end..].starts_with(joins) {
            result.extend([&text[copied..at], with]);
            copied = end;
        }
    }
    result + &text[copied..]
}

/// Parses TOML. An error names `place`, the line and, for an unknown key or value, the nearest valid one.
pub fn parse_toml<T: serde::de::DeserializeOwned>(text: &str, place: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| toml_error(&error, text, place))
}

pub(crate) fn toml_error(error: &toml::de::Error, text: &str, place: &str) -> anyhow::Error {
    let line = line_at(text, error.span().map_or(0, |span| span.start));
    anyhow::anyhow!("{place}, line {line}: {}", with_suggestion(error.message().trim()))
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name the nearest.
pub fn with_suggestion(message: &str) -> String {
    let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match (message.split_once(", expected"), names.split_first()) {
        (Some((unknown, _)), Some((wrong, valid))) if message.starts_with("unknown ") => {
            format!("{unknown}; {}", suggest(wrong, valid))
        }
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [&b"\xef\xbb\xbf\xc3\xa9"[..], b"\xff\xfe\xe9\x00", b"\xc3\xa9"] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_file(file.path(), 1).unwrap(), "é");
        }
        std::fs::write(&file, b"a\ncaf\xe9").unwrap();
        assert!(read_file(file.path(), 1).unwrap_err().to_string().contains("line 2: this is not UTF-8"));
    }

    #[test]
    fn an_endless_file_hits_the_limit() {
        assert!(read_file(Path::new("/dev/zero"), 1).unwrap_err().to_string().contains("limit of 1 MiB"));
    }

    #[test]
    fn escape_sequences_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
    }

    #[test]
    fn an_unknown_key_names_the_nearest() {
        let message = with_suggestion("unknown field `round`, expected one of `warmup`, `rounds`");
        assert_eq!(message, "unknown field `round`; did you mean `rounds`?");
    }
}
