//! The formats of `bench report`, and the one way into all of them.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::export::{self, Selection};
use super::{Input, badge, chart, claims, csv, digest, html, markdown, table};
use crate::model::Summary;
use crate::{store, text};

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
    /// One self-contained page, with charts
    Html,
    /// One chart
    Svg,
    /// The headline as an SVG badge
    Badge,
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
            _ => return None,
        })
    }

    pub fn is_published(self) -> bool {
        matches!(self, Self::Tasks | Self::Matrix | Self::Context | Self::Load | Self::Single)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

pub fn render(inputs: &[Input], format: Format, options: &Options) -> Result<String> {
    let inputs = &*shown(inputs, options.private);
    Ok(match format {
        Format::Table => table::draw(&digest::of(inputs), options.colour),
        Format::Json => match summaries(inputs, format)?[..] {
            [summary] => store::summary_json(summary),
            ref several => text::json(&several),
        },
        Format::Csv => csv::render(inputs)?,
        Format::Markdown => markdown::draw(&digest::of(inputs)),
        Format::Html => html::page(inputs, options.private)?,
        Format::Svg => chart::svg(inputs, options.chart.as_deref())?,
        Format::Badge => badge::svg(inputs),
        Format::Claims => claims::json(inputs)?,
        Format::Sentences => claims::sentences(inputs),
        Format::Tasks | Format::Matrix | Format::Context | Format::Load | Format::Single => {
            summaries(inputs, format)?;
            text::json(&export::file(inputs, format, options)?.to_value()?)
        }
    })
}

/// The inputs as a report may show them.
pub fn shown(inputs: &[Input], private: bool) -> Cow<'_, [Input]> {
    if private { inputs.iter().cloned().map(Input::made_private).collect() } else { inputs.into() }
}

fn summaries(inputs: &[Input], format: Format) -> Result<Vec<&Summary>> {
    let summaries = inputs.iter().map(|input| match input {
        Input::Run { summary, .. } => Ok(summary),
        Input::Imported { name, .. } => bail!(
            "--format {format} is written from runs, and {name} is a file of figures\n  \
             help: show it with --format table, markdown, csv or html"
        ),
    });
    summaries.collect()
}
