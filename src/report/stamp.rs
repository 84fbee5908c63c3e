//! The line by which a report says what it is, so that `bench verify` can write it again.
//!
//! `bench:stamp 0.2.0 svg definitions=3 chart=ratio private sources=5f0c9a1e22b7`

use std::fmt;

use clap::ValueEnum;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::Presentation;
use super::format::Format;
use crate::analysis::Definitions;

/// Raise it in `Cargo.toml` with any change to a report's bytes: the version that wrote a report compares its bytes.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, PartialEq)]
pub struct Stamp {
    pub version: String,
    pub format: Format,
    pub definitions: Definitions,
    pub presentation: Presentation,
    pub chart: Option<String>,
    /// The columns that a table was fitted to.
    pub width: Option<usize>,
    pub private: bool,
    /// The start of a hash of all the files that the report was derived from.
    pub sources: String,
}

/// A stamp that this version cannot read.
#[derive(Debug, thiserror::Error)]
#[error("its stamp names no {what} that this bench knows; if a newer one wrote it, upgrade")]
pub struct UnknownStamp {
    pub version: String,
    what: &'static str,
}

impl Stamp {
    pub const OPENING: &str = "bench:stamp ";

    /// The stamp on a report's last line, which no quoted prompt can reach.
    pub fn of_text(report: &str) -> Option<Result<Self, UnknownStamp>> {
        let (_, rest) = report.trim_end().lines().last()?.rsplit_once(Self::OPENING)?;
        Some(Self::parse(rest.split(" -->").next()?))
    }

    pub fn of_json(report: &Value) -> Option<Result<Self, UnknownStamp>> {
        let stamp = report.get("stamp").or(report.pointer("/provenance/stamp"))?;
        Some(Self::parse(stamp.as_str().and_then(|stamp| stamp.strip_prefix(Self::OPENING)).unwrap_or_default()))
    }

    fn parse(text: &str) -> Result<Self, UnknownStamp> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let values = |key: &'static str| words.iter().filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='));
        let value = |key| values(key).next();
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let names = values("name").filter_map(|pair| pair.split_once('='));
        let version = words.first().copied().unwrap_or_default();
        let unknown = |what| UnknownStamp { version: version.to_owned(), what };
        let named = |it: &&Definitions| value("definitions") == Some(&(**it as u32).to_string());
        Ok(Self {
            version: version.to_owned(),
            format: words
                .get(1)
                .and_then(|name| Format::from_str(name, false).ok())
                .ok_or_else(|| unknown("format"))?,
            definitions: *Definitions::ALL.iter().find(named).ok_or_else(|| unknown("definitions"))?,
            presentation: Presentation {
                baseline: value("baseline").map(decode),
                names: names.map(|(arm, name)| (decode(arm), decode(name))).collect(),
                title: value("title").map(decode),
                is_narrow: words.contains(&"narrow"),
                card_url: value("card").map(decode),
            },
            chart: value("chart").map(str::to_owned),
            width: value("width").and_then(|width| width.parse().ok()),
            private: words.contains(&"private"),
            sources: value("sources").unwrap_or_default().to_owned(),
        })
    }

    /// The flags of `bench report` that give such a report.
    pub fn flags(&self) -> Vec<String> {
        let Presentation { baseline, names, title, is_narrow, card_url } = &self.presentation;
        let mut flags = vec!["--format".to_owned(), self.format.to_string()];
        let values = [("baseline", baseline), ("title", title), ("card-url", card_url), ("chart", &self.chart)];
        flags.extend(values.iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))));
        flags.extend(names.iter().map(|(arm, name)| format!("--name={arm}={name}")));
        let switches = [("--narrow", *is_narrow), ("--private", self.private)];
        flags.extend(switches.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag.to_owned()));
        flags
    }

    pub fn comment(&self) -> String {
        format!("<!-- {self} -->")
    }

    /// Puts the stamp on a report's last line, where a reader sees it only if the format has no comments.
    pub fn put_on(&self, mut report: String) -> String {
        match (self.format, report.rfind("</")) {
            (Format::Html | Format::Site | Format::Svg | Format::Badge | Format::Card, Some(last_tag)) => {
                report.insert_str(last_tag, &self.comment())
            }
            (Format::Markdown | Format::Issue, _) => report += &format!("\n{}\n", self.comment()),
            _ => report += &format!("\n{self}\n"),
        }
        report
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{} {} definitions={}", Self::OPENING, self.version, self.format, self.definitions as u32)?;
        // A name may hold `--`, which would end a comment.
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let Presentation { baseline, names, title, is_narrow, card_url } = &self.presentation;
        for (key, text) in [("baseline", baseline), ("title", title), ("card", card_url)] {
            text.iter().try_for_each(|text| write!(out, " {key}={}", encode(text)))?;
        }
        names.iter().try_for_each(|(arm, name)| write!(out, " name={}={}", encode(arm), encode(name)))?;
        out.write_str(if *is_narrow { " narrow" } else { "" })?;
        self.chart.iter().try_for_each(|chart| write!(out, " chart={chart}"))?;
        self.width.iter().try_for_each(|width| write!(out, " width={width}"))?;
        write!(out, "{} sources={}", if self.private { " private" } else { "" }, self.sources)
    }
}
