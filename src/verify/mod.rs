//! Checks for a sceptic: of a run against its hashes and records, of a report against its run, and of anyone's
//! published file against its own arithmetic.

mod audit;
mod difference;
mod report;
mod run;
mod series;
mod signature;
mod stated;

use std::fmt;

pub use audit::audit;
pub use difference::first_difference;
pub use report::report;
pub use run::run;
pub(crate) use series::{series, series_report};
pub(crate) use signature::signature;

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
    /// What holds if there is no mismatch.
    pub confirmed: String,
    /// What was not or cannot be checked, under headings.
    pub remarks: Vec<(String, Vec<String>)>,
}

impl Findings {
    fn about(path: &std::path::Path) -> Self {
        Self { subject: path.display().to_string(), ..Self::default() }
    }

    pub fn hold(&self) -> bool {
        self.mismatches.is_empty()
    }

    fn note(&mut self, remark: &str) {
        self.remarks.push((remark.to_owned(), Vec::new()));
    }

    fn remark(&mut self, heading: &str, lines: impl IntoIterator<Item = impl Into<String>>) {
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
        match self.mismatches.len() {
            0 => writeln!(out, "ok: {subject}: {}", printable(&self.confirmed))?,
            found => writeln!(out, "mismatch: {subject}: {}", count(found, "problem"))?,
        }
        list(out, &self.mismatches, "  ")?;
        self.remarks.iter().try_for_each(|(heading, lines)| {
            writeln!(out, "  {}", printable(heading))?;
            list(out, lines, "    ")
        })
    }
}
