//! A gate's judgement, for people and for CI services.

mod comment;
mod export;
mod junit;
mod prose;

pub(crate) use prose::{headline, sentence};

use super::Terminal;
use crate::model::{Better, Summary};
use crate::text::json;
use crate::verdict::gate::Judgement;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// For a pull request, or GITHUB_STEP_SUMMARY
    #[value(alias = "md")]
    Markdown,
    /// JUnit XML
    Junit,
    Json,
    /// Bencher Metric Format
    #[value(alias = "bmf")]
    Bencher,
    /// Rates, for github-action-benchmark's customBiggerIsBetter
    GithubBigger,
    /// Times and memory, for its customSmallerIsBetter
    GithubSmaller,
}

/// `summary` is of the run that was judged.
pub fn render(
    format: Format,
    judgement: &Judgement,
    summary: &Summary,
    inconclusive_fails: bool,
    terminal: Terminal,
) -> String {
    match format {
        Format::Table => {
            // In a log each sentence keeps to one line, so that a search finds it.
            let prose_width = terminal.stated_width().map_or(usize::MAX, |_| terminal.prose_width);
            Terminal { prose_width, ..terminal }.draw(&prose::document(judgement))
        }
        Format::Markdown => comment::render(judgement, summary),
        Format::Junit => junit::render(judgement, inconclusive_fails),
        Format::Json => json(judgement),
        Format::Bencher => json(&export::bencher(judgement, summary)),
        Format::GithubBigger => json(&export::github(judgement, summary, Better::Higher)),
        Format::GithubSmaller => json(&export::github(judgement, summary, Better::Lower)),
    }
}
