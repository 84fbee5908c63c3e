//! `bench history`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Exit, emit, gate, note, series, terminal};
use crate::model::Commit;
use crate::plan::typed_path;
use crate::report;

use crate::series::Series;
use crate::series::history;

const AFTER_HELP: &str = "\
Examples:
  bench history v1..main --build make --arm 'a=llama.cpp,bin={checkout}/srv,model=m.gguf' --out h
  bench history v1.0..main plan.toml --tags --out results/releases
  bench history 0.30.0.. --arm a=mlx-lm,model=mlx-community/Qwen3-4B-4bit --out results/mlx
  bench report results/history -o history.html

Exit codes: 0 done, 2 bad input, 3 the first commit or every other one does not build or run, 130 interrupted.";

/// Measure an engine's commits against the first, and find its steps and its creep
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The commit that the others are measured against, and the last one; or two versions of a Python engine
    #[arg(value_name = "FROM..TO")]
    range: String,
    /// The engine, as for `bench run`; {checkout} stands for the folder of the commit under test
    #[arg(long, value_name = "NAME=TARGET")]
    arm: Option<String>,
    /// The directory for the runs and history.json. A later call adds only the commits that it lacks
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: PathBuf,
    /// Measure every Nth commit, and the last
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Measure the commits that have a tag, and the last
    #[arg(long, conflicts_with = "every")]
    tags: bool,
    #[command(flatten)]
    flags: series::Flags,
    #[command(flatten, next_help_heading = "What counts as a change")]
    gate_options: gate::Options,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (template, range, repository) =
        args.flags.template_for_range(args.arm.as_deref(), &args.range, &args.gate_options)?;
    let tags = || repository.context("--tags needs a range of commits\n  help: leave it out for releases")?.tagged();
    let tagged = args.tags.then(tags).transpose()?;
    series::conduct(template, |template, _| {
        let is_wanted = |at: usize, commit: &Commit| match &tagged {
            Some(tagged) => tagged.contains(&commit.hash),
            None => at % args.every == 0,
        };
        let follow = |series: &mut Series| history::run(series, &range, is_wanted);
        let history = Series::conduct(&args.out, history::JOB, template, history::ROUNDS_A_BATCH, follow)?;
        emit(&terminal().draw(&report::series::history(&history)), None)?;
        let place = shlex::try_quote(&args.out.to_string_lossy())?.into_owned();
        note(&format!("\nSaved in {place}. For a chart: bench report {place} -o history.html"));
        Ok(if history.commits[1..].iter().all(|point| point.skipped.is_some()) { Exit::Failed } else { Exit::Done })
    })
}
