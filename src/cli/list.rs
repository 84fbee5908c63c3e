//! `bench list`: the engines and the workloads that can be named.

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};

use super::{Exit, emit};
use crate::preset::{Preset, Presets};
use crate::text::printable;
use crate::workload;

/// Show the engine presets and the built-in workloads
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  bench list")]
pub struct Args {}

const LEGEND: &str = "\
A preset that was not tried follows its engine's source or documentation, and has never met the real server.
None has run on a Mac or a GPU.
Start one with --arm NAME=PRESET,model=MODEL. Add or change one in ~/.config/bench/presets/PRESET.toml.";

pub fn run(_: &Args) -> Result<Exit> {
    let presets = Presets::load(&toml::Table::new())?;
    let mut presets: Vec<&Preset> = presets.iter().collect();
    presets.sort_by_key(|preset| (preset.tried.is_none(), !preset.can_start()));
    let engines = table(["Preset", "Installed", "Tried against", "draft="], presets.into_iter().map(row));
    let workloads = table(["Workload", "What it measures"], workload::builtins().into_iter().map(<[String; 2]>::from));
    emit(&format!("{engines}\n\n{LEGEND}\n\n{workloads}\n"), None)?;
    Ok(Exit::Done)
}

fn row(preset: &Preset) -> [String; 4] {
    let installed = match (preset.can_start(), preset.is_installed()) {
        (false, _) => "attach only",
        (true, true) => "yes",
        (true, false) => "no",
    };
    let tried = preset.tried.as_deref().unwrap_or("not tried");
    [&preset.name, installed, tried, &preset.draft_kinds().collect::<Vec<_>>().join(" ")].map(str::to_owned)
}

fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
