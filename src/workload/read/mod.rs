//! Reads a workload file of any kind into its written shape.
//!
//! TOML is bench's own, and strict. A [`log`] holds whole requests. Any other file is a stream of [`row`]s, in which
//! [`shape`] finds the prompt and which [`prompts`] gathers into cases.

mod csv;
mod dialogue;
pub(super) mod json;
mod known_shapes;
mod log;
mod media;
mod options;
mod parquet;
mod parts;
mod prompts;
pub(super) mod row;
mod shape;
mod template;
mod tools;
mod unsent;
mod window;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::folder::{self, Folder};
use super::sample::Sampling;
use super::spec::{CaseSpec, WorkloadFile};
use super::task::Task;
use crate::model::WorkloadProfile;
use crate::text;
pub(super) use prompts::Selector;
use row::{Row, Syntax};
use window::Window;

pub(super) const MAX_CASES: usize = 200_000;
/// The TOML parser holds a few hundred bytes for each, and all at once.
const MAX_TOML_ITEMS: usize = 3_000_000;
const JSON_ENDINGS: [&str; 3] = ["jsonl", "ndjson", "json"];

/// A file that has been read.
pub(super) struct Source {
    pub name: String,
    /// The file, as errors name it.
    pub place: String,
    /// What errors count in it: lines, or the rows of a file that has none.
    pub unit: &'static str,
    pub folder: Folder,
    /// What stands at the top of a TOML file.
    pub file: WorkloadFile,
    /// Each with the line on which it starts.
    pub cases: Vec<(usize, CaseSpec)>,
    /// In their place, the requests of a log.
    pub logged: Vec<Arc<Task>>,
    pub profile: WorkloadProfile,
    pub warnings: Vec<String>,
    /// The sample that is yet to be taken. Cases of TOML may build on each other, so all are read first.
    pub sampling: Option<Sampling>,
}

impl Source {
    pub fn builtin(name: &str) -> Result<Self> {
        let text = Folder::Embedded.text(&format!("{name}.toml"))?;
        Self::empty(name.to_owned(), name.to_owned(), Folder::Embedded).with_toml(&text)
    }

    pub fn open(path: &Path, selector: &Selector, sampling: Option<Sampling>) -> Result<Self> {
        let (name, ending) = name_and_ending(path);
        let place = text::printable(&path.display().to_string());
        let mut source = Self::empty(name, place, Folder::Disk(path.parent().unwrap_or(path).to_owned()));
        if ending == "toml" {
            return Self { sampling, ..source }.with_toml(&folder::read_text(path)?);
        }
        if ending == "parquet" {
            source.unit = parquet::UNIT;
        }
        // A pipe cannot be read twice.
        let may_be_a_log =
            JSON_ENDINGS.contains(&&*ending) && matches!(selector, Selector::KnownShapes) && path.is_file();
        if may_be_a_log && log::read(path, &mut source)? {
            return Ok(Self { sampling, ..source });
        }
        prompts::read(path, selector, sampling, &mut source)?;
        Ok(source)
    }

    pub fn error_at(&self, line: usize, cause: &Error) -> Error {
        located(&self.place, self.unit, line, cause)
    }

    fn empty(name: String, place: String, folder: Folder) -> Self {
        let (file, cases, logged, profile, warnings) = Default::default();
        Self { name, place, unit: "line", folder, file, cases, logged, profile, warnings, sampling: None }
    }

    fn with_toml(mut self, text: &str) -> Result<Self> {
        let place = &self.place;
        let too_many = || format!("{place} has more than the limit of {MAX_CASES} cases");
        ensure!(text.matches("\n[[case").nth(MAX_CASES).is_none(), too_many());
        ensure!(
            text.bytes().filter(|byte| b"\n=,[".contains(byte)).nth(MAX_TOML_ITEMS).is_none(),
            "{place} has more than the limit of {MAX_TOML_ITEMS} lines, keys and list items\n  \
             help: write the cases as JSON Lines, or put long texts under `files`"
        );
        self.file = text::parse_toml(text, place)?;
        ensure!(self.file.cases.len() <= MAX_CASES, too_many());
        let (mut line, mut counted) = (1, 0);
        for spec in std::mem::take(&mut self.file.cases) {
            let start = spec.span().start.max(counted);
            line += text[counted..start].matches('\n').count();
            counted = start;
            self.cases.push((line, spec.into_inner()));
        }
        (self.profile.kind, self.profile.measure) = (self.file.kind, self.file.measure);
        Ok(self)
    }
}

/// `Chats.JSONL.gz` is named `Chats`, and ends in `jsonl`.
pub(super) fn name_and_ending(path: &Path) -> (String, String) {
    let ending = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let path = if ending(path) == "gz" { path.with_extension("") } else { path.to_owned() };
    (text::printable(&path.file_stem().unwrap_or_default().to_string_lossy()), ending(&path))
}

/// A row or a file whose prompt is in doubt.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
struct Refusal {
    cause: Error,
    help: String,
}

fn error_at(place: &str, line: usize, cause: &Error) -> Error {
    located(place, "line", line, cause)
}

/// An error that names a file and a place in it. It may quote the file, so it is made safe to print.
fn located(place: &str, unit: &str, number: usize, cause: &Error) -> Error {
    let help = cause.downcast_ref().map(|Refusal { help, .. }| format!("\n  help: {}", text::printable(help)));
    let cause = text::printable(&text::shorten(&format!("{cause:#}"), 500));
    anyhow!("{place}, {unit} {number}: {cause}{}", help.unwrap_or_default())
}

/// Takes a row, and says whether it wants more.
pub(super) type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<bool>;

/// How the headings of a CSV file are told from a title above them.
pub(super) struct Columns<'a> {
    /// The first row with such a column holds the headings.
    pub is_wanted: &'a dyn Fn(&str) -> bool,
    /// The error if no row does, given the likeliest headings.
    pub missing: &'a dyn Fn(&[String]) -> Error,
}

/// Streams the rows of a file. Returns a warning, if it has one.
pub(super) fn each_row(path: &Path, sampled: bool, columns: &Columns, visit: Visit) -> Result<Option<String>> {
    let open = || Window::open(path, sampled);
    match name_and_ending(path).1.as_str() {
        ending if JSON_ENDINGS.contains(&ending) => json::read(&mut open()?, visit).map(|()| None),
        "parquet" => parquet::read(path, sampled, visit).map(|()| None),
        "txt" => read_lines(&mut open()?, visit).map(|()| None),
        "csv" | "tsv" => {
            let mut window = open()?;
            let doubt = anyhow!("a text in quotes spans lines that look like rows; check it for a stray quote");
            Ok(csv::read(&mut window, columns, visit)?.map(|line| error_at(&window.place, line, &doubt).to_string()))
        }
        _ => bail!(
            "{}: the file must end in .jsonl, .json, .csv, .tsv or .txt, with .gz or without, or in .parquet or .toml",
            text::printable(&path.display().to_string())
        ),
    }
}

/// A prompt a line.
fn read_lines(window: &mut Window, visit: Visit) -> Result<()> {
    loop {
        let bytes = match window.rest().find('\n') {
            Some(end) => end + 1,
            None if window.grow()? => continue,
            None if window.rest().is_empty() => return Ok(()),
            None => window.rest().len(),
        };
        let prompt = window.rest()[..bytes].trim();
        if !prompt.is_empty() {
            let fields = vec![("prompt".to_owned(), prompt.into())];
            let row = Row { line: window.line, syntax: Syntax::Text, fields };
            if !visit(row).map_err(|cause| window.error(cause))? {
                return Ok(());
            }
        }
        window.advance(bytes);
    }
}
