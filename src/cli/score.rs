//! `bench score`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Exit, emit, note, terminal};
use crate::jobs::score;
use crate::plan::typed_path;
use crate::report;

/// Judge the text of a finished run, and write a scored copy of it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  bench score results/my-run --reference model.gguf")]
pub struct Args {
    /// A run directory, or one shard. It is left as it is
    run: PathBuf,
    /// A model to judge by, or `baseline` to start or call the run's arms again [default: the baseline's weights]
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,
    /// Where the scored copy goes [default: RUN-scored]
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit> {
    let out = args.out.map_or_else(|| score::default_out(&args.run), Ok)?;
    let (_, summary) = score::score(&args.run, args.reference.as_deref(), &out)?;
    emit(&report::after_run(summary, false, terminal()), None)?;
    note(&format!("\nThe scored copy is in {}.", out.display()));
    Ok(Exit::Done)
}
