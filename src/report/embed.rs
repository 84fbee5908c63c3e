//! A report between markers in someone's README or page.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::format::Format;
use super::{FILE_LIMIT_MIB, markdown, output};
use crate::text;

/// A file that holds reports, read so that it can be written back as it was saved.
#[derive(Debug)]
pub struct Host<'a> {
    path: &'a Path,
    text: String,
    encoding: Option<&'static encoding_rs::Encoding>,
}

/// The lines between a pair of markers.
#[derive(Debug, Clone)]
pub struct Slot {
    /// Empty if the markers have none.
    pub name: String,
    /// Of the opening marker.
    pub line: usize,
    bytes: Range<usize>,
    line_end: &'static str,
}

impl<'a> Host<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = text::read_file(path, FILE_LIMIT_MIB)?;
        let mut start = Vec::new();
        if path.is_file() {
            std::fs::File::open(path)?.take(3).read_to_end(&mut start)?;
        }
        Ok(Self { path, text, encoding: encoding_rs::Encoding::for_bom(&start).map(|(encoding, _)| encoding) })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Markers stand alone on their lines. In a fenced block of code they are only an example.
    pub fn slots(&self) -> Result<Vec<Slot>> {
        let place = self.path.display();
        let (mut slots, mut open, mut fence, mut offset) = (Vec::new(), None::<Slot>, None::<&str>, 0);
        for (line, text) in (1..).zip(self.text.split_inclusive('\n')) {
            let bytes = offset..offset + text.len();
            offset = bytes.end;
            fence = fence_after(text, fence).filter(|_| !self.is_html());
            match (marker(text).filter(|_| fence.is_none()), open.take()) {
                (Some(("start", name)), None) => {
                    let line_end = if text.ends_with("\r\n") { "\r\n" } else { "\n" };
                    open = Some(Slot { name: name.to_owned(), line, bytes: bytes.end..bytes.end, line_end });
                }
                (Some(("end", name)), Some(slot)) if name.is_empty() || name == slot.name => {
                    slots.push(Slot { bytes: slot.bytes.start..bytes.start, ..slot });
                }
                (Some(_), Some(slot)) => bail!("{place}, line {line}: the marker on line {} has not ended", slot.line),
                (Some(_), None) => bail!("{place}, line {line}: no <!-- bench:start --> comes before this marker"),
                (None, still_open) => open = still_open,
            }
        }
        if let Some(slot) = open {
            bail!("{place}, line {}: no <!-- bench:end --> follows this marker", slot.line);
        }
        Ok(slots)
    }

    /// The one slot with this name.
    pub fn slot(&self, name: &str) -> Result<Slot> {
        let (place, slots) = (self.path.display(), self.slots()?);
        let mut named = slots.iter().filter(|slot| slot.name == name);
        let start = ["<!-- bench:start", name, "-->"].join(" ").replace("  ", " ");
        match (named.next(), named.next()) {
            (Some(slot), None) => Ok(slot.clone()),
            (Some(first), Some(second)) => bail!(
                "{place} has {start} twice, on lines {} and {}\n  \
                 help: name each, as in <!-- bench:start chart -->, and choose one with --marker",
                first.line,
                second.line
            ),
            (None, _) if slots.iter().any(|slot| !slot.name.is_empty()) => {
                let names = slots.iter().map(|slot| &slot.name).filter(|name| !name.is_empty());
                bail!("{place} has no {start}\n  help: for --marker, {}", text::suggest(name, names))
            }
            (None, _) => bail!(
                "{place} has no markers\n  help: put {start} and <!-- bench:end --> around the report's place, \
                 each on a line of its own"
            ),
        }
    }

    /// With plain line ends.
    pub fn content(&self, slot: &Slot) -> String {
        self.text[slot.bytes.clone()].replace("\r\n", "\n")
    }

    /// A report in the form that keeps it text in this kind of file.
    pub(super) fn fit(&self, report: &str, format: Format) -> Result<String> {
        ensure!(
            format != Format::Html,
            "a whole page cannot stand between markers\n  help: leave out --format, or use -o"
        );

        let paragraphs = || report.lines().filter(|line| !line.trim().is_empty());
        Ok(match format {
            Format::Markdown => format!("\n{report}\n"),
            _ if format.is_drawing() => format!("{}\n", report.trim_end()),
            Format::Sentences | Format::Headline if self.is_html() => {
                paragraphs().map(|line| maud::html! { p { (line) } }.into_string() + "\n").collect()
            }
            Format::Sentences | Format::Headline => {
                paragraphs().map(|line| format!("\n{}\n", markdown::escape(line))).collect::<String>() + "\n"
            }
            _ if self.is_html() => maud::html! { pre { (report) } }.into_string() + "\n",
            _ => {
                let longest = report.split(|c| c != '`').map(str::len).max().unwrap_or(0);
                let fence = "`".repeat(longest.max(2) + 1);
                format!("{fence}text\n{report}{fence}\n")
            }
        })
    }

    pub fn replace(mut self, slot: &Slot, report: &str) -> Result<()> {
        self.text.replace_range(slot.bytes.clone(), &report.replace('\n', slot.line_end));
        ensure!(self.slots().is_ok(), "the report holds a marker of its own, so {} is left alone", self.path.display());
        let text = if self.encoding.is_some() { format!("\u{feff}{}", self.text) } else { self.text };
        let bytes = match self.encoding {
            Some(encoding) if encoding == encoding_rs::UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Some(encoding) if encoding == encoding_rs::UTF_16BE => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            _ => text.into_bytes(),
        };
        output::write(self.path, &bytes)
    }

    pub(crate) fn is_html(&self) -> bool {
        self.path
            .extension()
            .is_some_and(|it| ["html", "htm", "xhtml"].iter().any(|html| it.eq_ignore_ascii_case(html)))
    }
}

/// `("start", "name")` for `<!-- bench:start name -->`.
fn marker(line: &str) -> Option<(&'static str, &str)> {
    let comment = line.trim().strip_prefix("<!--")?.strip_suffix("-->")?.trim();
    let (word, name) = comment.split_once(char::is_whitespace).unwrap_or((comment, ""));
    let kind = ["start", "end"].into_iter().find(|kind| word.eq_ignore_ascii_case(&format!("bench:{kind}")))?;
    Some((kind, name.trim())).filter(|_| !name.contains("-->"))
}

/// The fence of the block of code that is open after this line.
fn fence_after<'t>(line: &'t str, open: Option<&'t str>) -> Option<&'t str> {
    let line = line.trim();
    let rest = line.trim_start_matches(if line.starts_with('~') { '~' } else { '`' });
    let fence = &line[..line.len() - rest.len()];
    match open {
        Some(open) => Some(open).filter(|open| !(fence.starts_with(open) && rest.is_empty())),
        None => Some(fence).filter(|fence| fence.len() >= 3 && !rest.contains('`')),
    }
}
