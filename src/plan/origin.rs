//! Where a plan came from, so that an error can name the file and line.

use std::path::Path;

use anyhow::{Error, Result};

use crate::model::{Plan, PlanAnnex};
use crate::text;

const LIMIT_MIB: u64 = 4;

/// A plan's file; empty for a plan made of flags.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    file: String,
    text: String,
    annex: PlanAnnex,
}

impl Origin {
    pub fn read(file: &Path) -> Result<(Plan, Self)> {
        let (place, text) = (file.display().to_string(), text::read_file(file, LIMIT_MIB)?);
        let (mut plan, annex) = super::file::parse(&text, &place)?;
        plan.name = plan.name.or(file.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
        plan.anchor_paths(file.parent().unwrap_or(Path::new(".")));
        Ok((plan, Self { file: place, text, annex }))
    }

    /// The file's keys that a [`Plan`] has no field for.
    pub fn annex(&self) -> &PlanAnnex {
        &self.annex
    }

    /// Adds the line that gives `key` this value, unless the value came from a flag.
    pub fn blame(&self, key: &str, value: &str, error: Error) -> Error {
        let lines = || self.text.lines().map(str::trim_start).zip(1..).filter(|(line, _)| !line.starts_with('#'));
        let quoted = |line: &str| line.contains(&format!("\"{value}\"")) || line.contains(&format!("'{value}'"));
        let found = lines()
            .find(|(line, _)| line.starts_with(key) && quoted(line))
            .or_else(|| lines().find(|(line, _)| quoted(line)))
            .or_else(|| lines().find(|(line, _)| line.starts_with(key) && line.contains(value)));
        match found {
            Some((_, number)) => error.context(format!("{}, line {number}", self.file)),
            None => error,
        }
    }
}
