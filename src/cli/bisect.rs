//! `bench bisect`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Exit, emit, gate, note, series, terminal};
use crate::model::Commit;
use crate::plan::typed_path;
use crate::report;
use crate::series::bisect;
use crate::series::{Series, Template};

const AFTER_HELP: &str = "\
Examples:
  bench bisect v1..main --build make --arm 'ours=llama.cpp,bin={checkout}/server,model=m.gguf'
  bench bisect 0.30.0..0.32.2 --arm a=mlx-lm,model=mlx-community/Qwen3-4B-4bit
  bench bisect HEAD~40..HEAD plan.toml --metric ttft --out results/slow-start

Exit codes: 0 found, 2 bad input, 3 an end does not build or run, 4 it cannot tell, 130 interrupted.";

/// Find the commit or release that made an engine slower, or its text worse
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A commit that is good, and a later one that fails the gate against it; or two versions of a Python engine
    #[arg(value_name = "GOOD..BAD")]
    range: String,
    /// The engine, as for `bench run`; {checkout} stands for the folder of the commit under test
    #[arg(long, value_name = "NAME=TARGET")]
    arm: Option<String>,
    /// The directory for the runs and bisect.json [default: results/bisect-<good>-<bad>-<hash of the settings>]
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: Option<PathBuf>,
    #[command(flatten)]
    flags: series::Flags,
    #[command(flatten, next_help_heading = "What counts as bad")]
    gate_options: gate::Options,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (template, commits, _) = args.flags.template_for_range(args.arm.as_deref(), &args.range, &args.gate_options)?;
    series::conduct(template, |template, _| {
        let dir = args.out.clone().map_or_else(|| default_dir(&commits, &template), Ok)?;
        let search = |series: &mut Series| bisect::run(series, &commits);
        let bisection = Series::conduct(&dir, bisect::JOB, template, bisect::ROUNDS_A_BATCH, search)?;
        emit(&terminal().draw(&report::series::bisection(&bisection)), None)?;
        note(&format!("\nSaved in {}.", dir.join("bisect.json").display()));
        Ok(if bisection.first_bad.is_some() { Exit::Done } else { Exit::Inconclusive })
    })
}

/// The name holds no time, so that the same command finds the same directory. One that was begun on an earlier default
/// workload has another hash in its name.
fn default_dir(commits: &[Commit], template: &Template) -> Result<PathBuf> {
    let start = format!("bisect-{}-{}-", commits[0].short(), commits[commits.len() - 1].short());
    for entry in Path::new("results").read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&start) && Series::was_begun_with(&entry.path(), template) {
            return Ok(entry.path());
        }
    }
    Ok(format!("results/{start}{}", &template.settings_sha256()?[..6]).into())
}
