//! The formats of `bench report`.

use std::fmt;
use std::path::Path;

use clap::ValueEnum;

use crate::formats::series::Selection;
use crate::model::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For a terminal
    Table,
    /// The run's summary.json
    Json,
    /// A row for each arm and case, unrounded
    Csv,
    /// The table, for a README or a pull request
    #[value(alias = "md")]
    Markdown,
    /// A bug report to paste: both versions, the machine, the figures and the command, with nothing private
    Issue,
    /// One self-contained page, with charts
    Html,
    /// A static site of all the runs under a folder, in the folder that -o names
    Site,
    /// One chart
    Svg,
    /// The headline as an SVG badge
    Badge,
    /// The first claim, in at most 45 words
    Headline,
    /// The first claim as a picture of 1200×630: SVG, or PNG with -o FILE.png
    Card,
    /// What the run allows one to say, as JSON
    Claims,
    /// The claims as ready sentences
    Sentences,
    /// Published JSON: two engines on the same tasks
    Tasks,
    /// Published JSON: engines × tasks × contexts
    Matrix,
    /// Published JSON: engines as the prompt grows
    Context,
    /// Published JSON: one arm under concurrency
    Load,
    /// Published JSON: one arm on one image
    Single,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// Leave prompts and outputs out.
    pub private: bool,
    pub colour: bool,
    /// The chart that `svg` draws, if not the first.
    pub chart: Option<String>,
    pub selection: Selection,
}

impl Format {
    /// The format that a file's extension names.
    pub fn of_file(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
            "txt" => Self::Table,
            "json" => Self::Json,
            "csv" => Self::Csv,
            "md" | "markdown" => Self::Markdown,
            "html" | "htm" => Self::Html,
            "svg" => Self::Svg,
            "png" => Self::Card,
            _ => return None,
        })
    }

    pub fn is_published(self) -> bool {
        self.kind().is_some()
    }

    /// The kind of workload that a published format is made for.
    pub(super) fn kind(self) -> Option<Kind> {
        Some(match self {
            Self::Tasks => Kind::Tasks,
            Self::Matrix => Kind::Matrix,
            Self::Context => Kind::Context,
            Self::Load => Kind::Load,
            Self::Single => Kind::Vision,
            _ => return None,
        })
    }

    /// It holds figures alone, and has no wording and no place for a stamp.
    pub(crate) fn is_plain_data(self) -> bool {
        matches!(self, Self::Json | Self::Csv | Self::Matrix)
    }

    pub(crate) fn is_drawing(self) -> bool {
        matches!(self, Self::Svg | Self::Badge | Self::Card)
    }

    pub(crate) fn is_json(self) -> bool {
        self.is_published() || matches!(self, Self::Json | Self::Claims)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}
