//! Writing a report to a file without harm to a run, or to what was there.

use std::fs;
use std::io::{BufWriter, Write};

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::input::is_run;
use crate::store::series;

/// Refuses a place inside a run, whose hashes cover every file, a series' own files, and any of the report's own inputs.
pub fn check_place(file: &Path, inputs: &[PathBuf]) -> Result<()> {
    let (place, real) = (file.display(), resolve(file)?);
    ensure!(!real.is_dir() && !file.to_string_lossy().ends_with('/'), "{place} is a directory\n  help: name a file");
    real.ancestors().skip(1).filter(|dir| is_run(dir)).try_for_each(|run| check_outside(file, run))?;
    for series in real.ancestors().skip(1).filter(|dir| series::is_series(dir)) {
        ensure!(
            !series::FILES.iter().any(|name| real.starts_with(series.join(name))),
            "{place} belongs to the series in {}\n  help: write the report to another file",
            series.display()
        );
    }
    let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real));
    ensure!(!is_input, "{place} is an input of this report\n  help: write the report to another file");
    Ok(())
}

pub(crate) fn check_outside(file: &Path, run: &Path) -> Result<()> {
    ensure!(
        !resolve(file)?.starts_with(resolve(run)?),
        "{} is inside the run {}, which would no longer verify\n  help: write the report beside the run",
        file.display(),
        run.display()
    );
    Ok(())
}

/// Replaces a file whole or not at all, through any link to it and with its permissions.
pub fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    write_with(file, |out| Ok(out.write_all(bytes)?))
}

pub(crate) fn write_with(file: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", file.display());
    let old = fs::metadata(file).ok();
    // A pipe or a device cannot be replaced, and /dev/stdout must not be.
    if old.as_ref().is_some_and(|old| !old.is_file()) || file.starts_with("/dev") {
        let mut out = BufWriter::new(fs::File::create(file).with_context(cannot)?);
        fill(&mut out)?;
        return out.flush().with_context(cannot);
    }
    ensure!(old.is_none_or(|old| !old.permissions().readonly()), "{}: it is read-only", cannot());
    let real = resolve(file)?;
    real.parent().map(fs::create_dir_all).transpose().with_context(cannot)?;
    crate::file::replace(&real, fill)
}

/// Refuses a file that could not be written, without making it or its folders.
pub(crate) fn check_writable(file: &Path) -> Result<()> {
    let (place, real) = (file.display(), resolve(file)?);
    let Some(nearest) = real.ancestors().find(|path| path.exists()) else { return Ok(()) };
    let help = "help: name another place";
    ensure!(
        nearest == real || nearest.is_dir(),
        "cannot write {place}: {} is not a directory\n  {help}",
        nearest.display()
    );
    let access = rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK);
    access.map_err(|error| anyhow!("cannot write {place}: {error}\n  {help}"))
}

/// Where a path leads once its links are followed, even if its last parts do not exist yet.
fn resolve(file: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in path::absolute(file).with_context(|| format!("cannot write to `{}`", file.display()))?.components() {
        match part {
            path::Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    Ok(real)
}
