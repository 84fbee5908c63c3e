//! Text on its way in from a user's file, or out to a terminal.

mod json;
pub mod secrets;
mod toml;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Error, Result, anyhow, ensure};

pub(crate) use self::json::{json, json_line, write_json};
pub(crate) use self::secrets::Scrubber;
pub use self::toml::parse_toml;
pub(crate) use self::toml::toml_error;

/// Reads a text file of at most `limit_mib` MiB: UTF-8, or whatever its byte-order mark names.
pub fn read_file(path: &Path, limit_mib: u64) -> Result<String> {
    let place = path.display();
    let limit = limit_mib << 20;
    let too_large = || format!("{place} is larger than the limit of {limit_mib} MiB");
    let file = File::open(path).with_context(|| format!("cannot read {place}"))?;
    ensure!(file.metadata()?.len() <= limit, too_large());
    let mut bytes = Vec::new();
    // A pipe or a device states no length.
    decoder(file).take(limit + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {place}"))?;
    ensure!(bytes.len() as u64 <= limit, too_large());
    match valid_start(&bytes) {
        (text, []) => Ok(text.to_owned()),
        (text, _) => Err(not_utf8(&place.to_string(), line_at(text, text.len()))),
    }
}

/// Turns whatever a byte-order mark names into UTF-8, and drops the mark. Other bytes pass as they are.
pub(crate) fn decoder(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Splits bytes at the first that is no text: a zero, or one that is not UTF-8.
pub(crate) fn valid_start(bytes: &[u8]) -> (&str, &[u8]) {
    let before_zero = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
    let text = match str::from_utf8(before_zero) {
        Ok(text) => text,
        Err(error) => str::from_utf8(&bytes[..error.valid_up_to()]).expect("it is valid up to there"),
    };
    (text, &bytes[text.len()..])
}

pub(crate) fn not_utf8(place: &str, line: usize) -> Error {
    anyhow!("{place}, line {line}: this is not UTF-8 text, or holds a zero byte\n  help: save the file as UTF-8")
}

/// The line, counted from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Whether a terminal takes the character as a command, or reorders the text around it.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that cannot steer a terminal: control characters are spelt out.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// [`printable`], keeping the line breaks.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Text that a CI runner will not obey. GitHub takes a line that starts with `::` as a command, even after blanks, and
/// several runners take `##[` and its like as one anywhere in a line.
pub(crate) fn without_ci_commands(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with("::") {
            inert += &line.replacen("::", "\\::", 1);
        } else {
            inert += line;
        }
    }
    ["[", "vso[", "teamcity["]
        .iter()
        .fold(inert, |text, name| text.replace(&format!("##{name}"), &format!("##\\{name}")))
}

/// Writes a diagnostic to stderr. A closed stderr is no reason to stop.
pub fn note(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", without_ci_commands(&printable_lines(&secrets::diagnostic(message))));
}

/// For a diagnostic that every step of a series would repeat.
pub fn note_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.to_owned())) {
        note(message);
    }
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

/// The valid name that `wrong` was most likely meant to be, if any is near.
pub(crate) fn nearest<S: AsRef<str>>(wrong: &str, valid: impl IntoIterator<Item = S>) -> Option<S> {
    const NEAR: f64 = 0.8;
    let wrong = wrong.to_lowercase();
    let rated = valid.into_iter().map(|name| (strsim::jaro_winkler(&wrong, &name.as_ref().to_lowercase()), name));
    rated.filter(|(likeness, _)| *likeness > NEAR).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// [`nearest`], for a place that allows names of the user's own: only one slip of the finger counts as a mistake.
pub(crate) fn mistyped<S: AsRef<str>>(written: &str, valid: impl IntoIterator<Item = S>) -> Option<S> {
    nearest(written, valid.into_iter().filter(|name| strsim::damerau_levenshtein(written, name.as_ref()) == 1))
}

/// The end of an "unknown name" message: the nearest valid name if one is near, else some of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, valid: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 24;
    let valid: Vec<S> = valid.into_iter().collect();
    if let Some(nearest) = nearest(wrong, &valid) {
        return format!("did you mean `{}`?", nearest.as_ref());
    }
    let names: Vec<&str> = valid.iter().take(LISTED).map(S::as_ref).collect();
    match valid.len() {
        0 => "there are none".to_owned(),
        1..=LISTED => format!("choose from {}", names.join(", ")),
        _ => format!("choose from {}, …", names.join(", ")),
    }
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
    fn utf_16_with_no_mark_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"i\0d\0").unwrap();
        assert!(read_file(file.path(), 1).unwrap_err().to_string().contains("line 1: this is not UTF-8"));
    }

    #[test]
    fn no_line_is_a_command_to_a_ci_runner() {
        let inert = without_ci_commands("::error::x\n  ::stop-commands::y\nstd::fs ##[error]z\n");
        assert_eq!(inert, "\\::error::x\n  \\::stop-commands::y\nstd::fs ##\\[error]z\n");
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
