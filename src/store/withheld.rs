//! The folder that stands for a run whose records are not published: its private summary, and the hash of that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::run::MANIFEST_LIMIT_MIB;
use super::{SIGNATURE, SUMS, folder};
use crate::model::Summary;
use crate::{hash, text};

pub const FIGURES: &str = "figures.json";

pub fn is_withheld(dir: &Path) -> bool {
    dir.join(FIGURES).is_file() && dir.join(SUMS).is_file()
}

/// The names and contents of the folder's files.
pub fn files(summary: &Summary) -> [(PathBuf, String); 2] {
    let json = text::json(summary);
    let sums = format!("{}  {FIGURES}\n", hash::of_bytes(&json));
    [(FIGURES.into(), json), (SUMS.into(), sums)]
}

pub fn read_json(dir: &Path) -> Result<String> {
    folder::check_ordinary(dir, &[FIGURES, SUMS, SIGNATURE])?;
    text::read_file(&dir.join(FIGURES), MANIFEST_LIMIT_MIB)
}

pub fn read(dir: &Path) -> Result<Summary> {
    serde_json::from_str(&read_json(dir)?).with_context(|| format!("{} is damaged", dir.join(FIGURES).display()))
}
