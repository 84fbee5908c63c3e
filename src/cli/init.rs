//! `bench init`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use super::Exit;
use crate::plan::typed_path;
use crate::{file, text};

static PLANS: Dir = include_dir!("$CARGO_MANIFEST_DIR/workloads/plans");

/// Write a commented plan to start from
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  bench init\n  bench init sweep.toml --example context")]
pub struct Args {
    /// Where to write it; an existing file is never replaced
    #[arg(default_value = "bench.toml", value_parser = typed_path())]
    file: PathBuf,
    /// The plan to copy: starter, or that of a published comparison (tasks, matrix, context, load, single)
    #[arg(long, value_name = "NAME", default_value = "starter")]
    example: String,
}

pub fn run(args: Args) -> Result<Exit> {
    let plan = example(&args.example)?;
    let place = args.file.display();
    ensure!(args.file.symlink_metadata().is_err(), "{place} exists already\n  help: name another file");
    file::create(&args.file, plan.as_bytes())?;
    super::note(&format!("Wrote {place}. Edit its arms, then: bench run {place}"));
    Ok(Exit::Done)
}

pub(super) fn example(name: &str) -> Result<&'static str> {
    let names = || PLANS.files().filter_map(|file| file.path().file_stem()?.to_str());
    let text = PLANS.get_file(format!("{name}.toml")).and_then(|file| file.contents_utf8());
    text.with_context(|| format!("no example plan is named `{name}`; {}", text::suggest(name, names())))
}
