//! Checks for a sceptic: of a run against its hashes and records, of a report against its run, and of anyone's
//! published file against its own arithmetic.

mod audit;
mod bisection;
mod data;
mod difference;
mod earlier;
mod report;
mod run;
mod series;
mod signature;
mod withheld;

use std::fmt;

pub use audit::audit;
pub use difference::first_difference;
pub use report::{Inputs, report};
pub use run::run;
pub(crate) use series::{series, series_report};
pub(crate) use signature::signature;
pub(crate) use withheld::withheld;

use crate::text::{count, printable};

/// More than this many lines of one kind are counted, not listed.
const LISTED: usize = 20;

/// What one check found.
#[derive(Debug, Default)]
pub struct Findings {
    /// The run or file.
    pub subject: String,
    /// Each names a file or field. One is enough to fail.
    pub mismatches: Vec<String>,
    /// Why it cannot be vouched for, although no mismatch was found.
    pub unchecked: Option<String>,
    /// What holds if there is no mismatch, and all could be checked.
    pub confirmed: String,
    /// What was not or cannot be checked, under headings.
    pub remarks: Vec<(String, Vec<String>)>,
}

impl Findings {
    pub(crate) fn about(path: &std::path::Path) -> Self {
        Self { subject: path.display().to_string(), ..Self::default() }
    }

    pub fn hold(&self) -> bool {
        self.mismatches.is_empty()
    }

    /// Says what the evidence supports today, and how to write the report again.
    fn cannot_check(&mut self, why: String, today: Vec<String>, command: &[String]) {
        self.unchecked.get_or_insert(why);
        if !self.remarks.iter().any(|(_, lines)| *lines == today) {
            self.remark("what the records support today:", today);
        }
        let command = shlex::try_join(command.iter().map(String::as_str)).unwrap_or_else(|_| command.join(" "));
        self.note(&format!("to write it again: bench report {command}"));
    }

    pub(crate) fn note(&mut self, remark: &str) {
        self.remarks.push((remark.to_owned(), Vec::new()));
    }

    pub(crate) fn remark(&mut self, heading: &str, lines: impl IntoIterator<Item = impl Into<String>>) {
        self.remarks.push((heading.to_owned(), lines.into_iter().map(Into::into).collect()));
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list = |out: &mut fmt::Formatter, lines: &[String], indent: &str| {
            lines.iter().take(LISTED).try_for_each(|line| writeln!(out, "{indent}{}", printable(line)))?;
            if lines.len() > LISTED { writeln!(out, "{indent}and {} more", lines.len() - LISTED) } else { Ok(()) }
        };
        let subject = printable(&self.subject);
        match (self.mismatches.len(), &self.unchecked) {
            (0, None) => writeln!(out, "ok: {subject}: {}", printable(&self.confirmed))?,
            (0, Some(why)) => writeln!(out, "not checked: {subject}: {}", printable(why))?,
            (found, _) => writeln!(out, "mismatch: {subject}: {}", count(found, "problem"))?,
        }
        list(out, &self.mismatches, "  ")?;
        self.remarks.iter().try_for_each(|(heading, lines)| {
            writeln!(out, "  {}", printable(heading))?;
            list(out, lines, "    ")
        })
    }
}
