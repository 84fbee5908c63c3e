//! Reads a workload file of any kind into its written shape.

mod csv;
mod jsonl;
mod row;

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::folder::{self, Folder};
use super::spec::WorkloadFile;
use crate::text;

pub(super) const MAX_CASES: usize = 200_000;

/// A file that has been read, with what an error needs to point into it.
pub(super) struct Source {
    pub name: String,
    /// The file, as errors name it.
    pub place: String,
    pub folder: Folder,
    pub file: WorkloadFile,
    pub warnings: Vec<String>,
    text: String,
}

impl Source {
    pub fn builtin(name: &str) -> Result<Self> {
        let text = Folder::Embedded.text(&format!("{name}.toml"))?;
        let file = text::parse_toml(&text, name)?;
        let name = name.to_owned();
        Ok(Self { place: name.clone(), name, folder: Folder::Embedded, file, warnings: Vec::new(), text })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let mut source = Self {
            name: text::printable(&path.file_stem().unwrap_or_default().to_string_lossy()),
            place: text::printable(&path.display().to_string()),
            folder: Folder::Disk(path.parent().unwrap_or(path).to_owned()),
            file: WorkloadFile::default(),
            warnings: Vec::new(),
            text: String::new(),
        };
        let read_rows = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "toml" => None,
            "jsonl" | "ndjson" | "json" => Some(jsonl::read as fn(&Self, &mut row::Rows) -> Result<()>),
            "csv" | "tsv" => Some(csv::read as _),
            _ => bail!("{}: a workload file must end in .toml, .jsonl or .csv", source.place),
        };
        source.text = folder::read_text(path)?;
        match read_rows {
            None => source.file = text::parse_toml(&source.text, &source.place)?,
            Some(read) => {
                let mut rows = row::Rows::default();
                read(&source, &mut rows)?;
                source.warnings.extend(rows.ignored().map(|keys| format!("{}: ignoring {keys}", source.place)));
                source.file.cases = rows.cases;
            }
        }
        ensure!(source.file.cases.len() <= MAX_CASES, "{} has more than the limit of {MAX_CASES} cases", source.place);
        Ok(source)
    }

    pub fn line(&self, offset: usize) -> usize {
        text::line_at(&self.text, offset)
    }

    /// An error that names the file and the line of a byte offset. It may quote the file, so it is made safe to print.
    pub fn error_at(&self, offset: usize, cause: &anyhow::Error) -> anyhow::Error {
        let cause = text::printable(&text::shorten(&format!("{cause:#}"), 500));
        anyhow!("{}, line {}: {cause}", self.place, self.line(offset))
    }
}
