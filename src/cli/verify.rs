//! `bench verify`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Exit, emit};
use crate::plan::typed_path;
use crate::report;
use crate::series::Series;
use crate::verify::{self, Findings};

/// Check a run against its records, a report against its run, or the arithmetic of a published file
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Runs, and reports to check against them. With no run, files in a published format to audit
    #[arg(required = true, value_name = "RUN|FILE")]
    paths: Vec<PathBuf>,
    /// What the reports were written from, in the same order: runs, shards or imported files
    #[arg(long = "run", value_name = "RUN", num_args = 1)]
    runs: Vec<PathBuf>,
    /// Require each run to be signed by a key in this file, which is in OpenSSH's format of allowed signers
    #[arg(long, value_name = "FILE", alias = "allowed-signers", value_parser = typed_path())]
    signers: Option<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  bench verify results/my-run
  bench verify report.html results/my-run
  bench verify history.html results/my-history
  bench verify results/my-run --signers allowed_signers
  bench verify someone-elses-tasks.json

Exit codes: 0 all holds, 1 a mismatch, 2 the input could not be checked";

pub fn run(args: Args) -> Result<Exit> {
    for path in args.paths.iter().chain(&args.runs) {
        ensure!(path.exists(), "{} does not exist\n  help: name a run's directory, or a file", path.display());
    }
    if let Some(dir) = args.paths.iter().chain(&args.runs).find(|path| Series::is_in(path)) {
        ensure!(args.signers.is_none(), "only a run has a signature\n  help: name one in {}/runs", dir.display());
        return verify_series(dir, args.paths.iter().chain(&args.runs).filter(|path| *path != dir));
    }
    let (runs, files): (Vec<PathBuf>, Vec<PathBuf>) =
        args.paths.into_iter().partition(|it| report::run_dir(it).is_some());
    let sources: Vec<PathBuf> = runs.into_iter().chain(args.runs).collect();
    let has_run = sources.iter().any(|source| report::run_dir(source).is_some());
    ensure!(args.signers.is_none() || has_run, "only a run has a signature\n  help: name the run too");
    let check_run = |dir: PathBuf| {
        let mut findings = verify::run(&dir)?;
        verify::signature(&dir, args.signers.as_deref(), &mut findings).map(|()| findings)
    };
    let mut all_hold = true;
    let mut tell = |findings: Findings| -> Result<bool> {
        all_hold &= findings.hold();
        emit(&findings.to_string(), None).map(|()| all_hold)
    };

    let mut sources_hold = true;
    for source in &sources {
        sources_hold = tell(report::run_dir(source).map_or_else(|| verify::audit(source), check_run)?)?;
    }
    if sources.is_empty() {
        files.iter().try_for_each(|file| tell(verify::audit(file)?).map(drop))?;
    } else if !sources_hold {
        files.iter().try_for_each(|file| {
            emit(&format!("not checked: {}, because its run does not verify\n", name(file)), None)
        })?;
    } else if !files.is_empty() {
        let sources = report::open(&sources)?;
        files.iter().try_for_each(|file| tell(verify::report(file, &sources)?).map(drop))?;
    }
    Ok(if all_hold { Exit::Done } else { Exit::Rejected })
}

fn verify_series<'a>(dir: &Path, reports: impl Iterator<Item = &'a PathBuf>) -> Result<Exit> {
    let mut all = vec![verify::series(dir)?];
    for file in reports {
        ensure!(file.is_file(), "{} is not a report\n  help: verify one directory at a time", file.display());
        if all[0].hold() {
            all.push(verify::series_report(file, dir)?);
        }
    }
    all.iter().try_for_each(|findings| emit(&findings.to_string(), None))?;
    Ok(if all.iter().all(Findings::hold) { Exit::Done } else { Exit::Rejected })
}

fn name(file: &Path) -> String {
    crate::text::printable(&file.to_string_lossy())
}
