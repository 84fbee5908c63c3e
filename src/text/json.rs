//! JSON that is safe to print. The standard escapes only the first 32 control characters, and a terminal obeys others.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;

use super::steers;

/// Indented JSON, with a line end.
pub(crate) fn json(value: &impl Serialize) -> String {
    escaped(serde_json::to_string_pretty(value).expect("our types have string keys")) + "\n"
}

/// Compact JSON, with a line end.
pub(crate) fn json_line(value: &impl Serialize) -> String {
    escaped(serde_json::to_string(value).expect("our types have string keys")) + "\n"
}

/// [`json`], written piece by piece.
pub(crate) fn write_json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    // Searching a buffer at a time is far quicker than searching each of serde's tiny writes.
    let mut out = BufWriter::new(Escaping(out));
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Such characters occur only inside strings, where an escape means the same.
fn escaped(json: String) -> String {
    if !may_steer(json.as_bytes()) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if steers(c) && c != '\n' { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    safe
}

/// Each character that JSON leaves raw and a terminal obeys starts with one of these bytes.
fn may_steer(bytes: &[u8]) -> bool {
    memchr::memchr3(0x7f, 0xc2, 0xe2, bytes).is_some()
}

/// Neither serde_json nor a `BufWriter` parts a character between two writes.
struct Escaping<'a>(&'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if may_steer(bytes) {
            self.0.write_all(escaped(String::from_utf8_lossy(bytes).into_owned()).as_bytes())?;
        } else {
            self.0.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_character_is_escaped_and_reads_back() {
        let text = "a\u{7f}\u{9b}\u{202e}\u{2066}\x1b\n§…語";
        let mut written = Vec::new();
        write_json(&mut written, &text).unwrap();
        for json in [json(&text), json_line(&text), String::from_utf8(written).unwrap()] {
            assert_eq!(json, "\"a\\u007f\\u009b\\u202e\\u2066\\u001b\\n§…語\"\n");
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
