//! A gate's judgement, for people and for CI services.

mod export;
mod junit;
mod prose;

use crate::analysis::gate::Judgement;
use crate::model::{Better, Summary};
use crate::text::json;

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
pub fn render(format: Format, judgement: &Judgement, summary: &Summary, inconclusive_fails: bool) -> String {
    match format {
        Format::Table => prose::table(judgement),
        Format::Markdown => prose::markdown(judgement),
        Format::Junit => junit::render(judgement, inconclusive_fails),
        Format::Json => json(judgement),
        Format::Bencher => json(&export::bencher(judgement, summary)),
        Format::GithubBigger => json(&export::github(judgement, summary, Better::Higher)),
        Format::GithubSmaller => json(&export::github(judgement, summary, Better::Lower)),
    }
}
