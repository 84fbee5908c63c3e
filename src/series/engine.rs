//! Keeps a tuning to one engine. Its heats hold only for the program and the model that they measured.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::Series;
use crate::model::Arm;
use crate::store::{Run, series as store};
use crate::text::note;
use crate::{commits, hash, interrupt, runner};

/// Moves the runs and the result of an engine that has since changed to `failed/`.
pub(super) fn start_anew_if_changed(series: &mut Series, arms: &[Arm]) -> Result<()> {
    let (runs, files) = (store::runs(&series.dir), named_files(arms));
    let mut earlier = Vec::new();
    for run in runs.iter().filter_map(|run| Run::open(&series.dir.join(run)).ok()) {
        earlier.extend(run.manifest.arms);
    }
    if let Some((template, _)) = series.writer.as_ref().filter(|_| !earlier.is_empty()) {
        let mut resolved = template.resolve(template.plan.clone())?;
        let _builds = commits::prepare(&mut resolved)?;
        let mut change =
            interrupt::block_on(async { interrupt::unless_asked(runner::engine_change(&resolved, &earlier)).await? })?;
        if series.record.engine_files.iter().any(|(file, state)| files.get(file) != Some(state)) {
            change.get_or_insert("a file that the engine's command names has changed".to_owned());
        }
        if let Some(change) = change {
            note(&format!("Tuning anew, because {change}. The earlier runs move to {}/.", store::FAILED));
            let result = Some(series.result_file()).filter(|file| file.exists());
            for path in result.into_iter().chain(runs.iter().map(|run| series.dir.join(run))) {
                series.set_aside(&path)?;
            }
        }
    }
    series.record.engine_files = files;
    Ok(())
}

/// A command may name its log too, which is no part of the engine.
pub(super) fn forget_files_that_it_wrote(series: &mut Series, arms: &[Arm]) -> Result<()> {
    let files = named_files(arms);
    series.record.engine_files.retain(|file, state| files.get(file) == Some(state));
    series.save_record()
}

/// The files among a command's arguments, such as an interpreter's script. Runs hold the hash of the program alone.
fn named_files(arms: &[Arm]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for word in arms.iter().flat_map(|arm| arm.command.iter().skip(1).chain(&arm.args)) {
        let path = word.rsplit('=').next().unwrap_or(word);
        if let Ok(file) = fs::metadata(path)
            && file.is_file()
        {
            let state = format!("{} bytes at {}.{:09}", file.len(), file.mtime(), file.mtime_nsec());
            files.insert(hash::of_bytes(path), state);
        }
    }
    files
}
