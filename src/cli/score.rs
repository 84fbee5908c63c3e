//! `bench score`.

use anyhow::{Result, bail};

use super::Exit;

/// Judge the text of a finished run, and write a scored copy of it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  bench score")]
pub struct Args {}

pub fn run(_: Args) -> Result<Exit> {
    bail!("scoring is not built yet")
}
