//! `bench score`.

use std::path::PathBuf;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, emit, note, terminal};
use crate::jobs::score;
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
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit> {
    let out = args.out.map_or_else(|| score::default_out(&args.run), Ok)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Dropping the job stops its server and removes the unfinished copy.
        let (_, full) = tokio::select! {
            _ = interrupt.recv() => return Ok(Exit::Interrupted),
            _ = terminate.recv() => return Ok(Exit::Interrupted),
            scored = score::score(&args.run, args.reference.as_deref(), &out) => scored?,
        };
        emit(&report::after_run(full, false, terminal()), None)?;
        note(&format!("\nThe scored copy is in {}.", out.display()));
        Ok(Exit::Done)
    })
}
