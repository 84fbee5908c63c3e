//! `bench runs`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use super::{Exit, emit, note, terminal};
use crate::plan::typed_path;
use crate::site::{self, LeftOut};
use crate::{report, text};

/// List the runs and series under a folder, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  bench runs\n  bench runs results/nightly --format json")]
pub struct Args {
    /// The folder to search
    #[arg(value_name = "DIR", default_value = "results", value_parser = typed_path())]
    dir: PathBuf,
    /// A table for people, or JSON for scripts
    #[arg(long, short, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (entries, left_out) = site::list(&args.dir)?;
    match args.format {
        Format::Json => emit(&text::json(&json!({"runs": entries, "left_out": left_out})), None)?,
        Format::Table if entries.is_empty() => note(&format!("There is no run under {}.", args.dir.display())),
        Format::Table => emit(&report::listing(&entries, terminal()), None)?,
    }
    tell(&left_out);
    Ok(Exit::Done)
}

pub(super) fn tell(left_out: &[LeftOut]) {
    for LeftOut { path, reason } in left_out {
        note(&format!("warning: left out {path}: {reason}"));
    }
}
