//! `bench verify`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Exit, emit};
use crate::plan::typed_path;
use crate::store::series::is_series;
use crate::store::withheld::is_withheld;
use crate::verify::{self, Findings, Inputs};
use crate::{report, site};

/// Check a run against its records, a report against its run, or the arithmetic of a published file
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Runs, a series or a site, and reports to check against them. With no run, files in a published format to audit
    #[arg(required = true, value_name = "RUN|FILE")]
    paths: Vec<PathBuf>,
    /// What the reports were written from, in the same order: runs, shards or imported files
    #[arg(long = "run", value_name = "RUN", num_args = 1)]
    runs: Vec<PathBuf>,
    /// Require each run or series to be signed by a key in this file, which is in OpenSSH's format of allowed signers
    #[arg(long, value_name = "FILE", alias = "allowed-signers", value_parser = typed_path())]
    signers: Option<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  bench verify results/my-run
  bench verify report.html results/my-run
  bench verify history.html results/my-history
  bench verify site
  bench verify results/my-run --signers allowed_signers
  bench verify someone-elses-tasks.json

Exit codes: 0 all holds, 1 a mismatch, 2 the input could not be checked";

pub fn run(args: Args) -> Result<Exit> {
    for path in args.paths.iter().chain(&args.runs) {
        ensure!(path.exists(), "{} does not exist\n  help: name a run's directory, or a file", path.display());
    }
    let (mut tally, signers) = (Tally::default(), args.signers.as_deref());
    let all = || args.paths.iter().chain(&args.runs);
    if let Some(dir) = all().find(|path| site::is_or_was_site(path) || is_withheld(path)) {
        ensure!(all().count() == 1, "{} is checked whole\n  help: give it alone", dir.display());
        let findings =
            if is_withheld(dir) { signed(verify::withheld(dir)?, dir, signers) } else { site::check(dir, signers) };
        return tally.tell(findings?).map(|()| tally.exit());
    }
    if let Some(dir) = all().find(|path| is_series(path)) {
        let reports: Vec<&PathBuf> = all().filter(|path| *path != dir).collect();
        for file in &reports {
            ensure!(file.is_file(), "{} is not a report\n  help: verify one directory at a time", file.display());
        }
        tally.tell(signed(verify::series(dir)?, dir, signers)?)?;
        let holds = !tally.has_mismatch;
        for file in reports {
            if holds { tally.tell(verify::series_report(file, dir)?)? } else { pass_over(file)? }
        }
        return Ok(tally.exit());
    }
    let (runs, files): (Vec<PathBuf>, Vec<PathBuf>) =
        args.paths.into_iter().partition(|it| report::run_dir(it).is_some());
    let paths: Vec<PathBuf> = runs.into_iter().chain(args.runs).collect();
    let has_run = paths.iter().any(|path| report::run_dir(path).is_some());
    ensure!(signers.is_none() || has_run, "only a run has a signature\n  help: name the run too");
    for path in &paths {
        match report::run_dir(path) {
            Some(dir) => tally.tell(signed(verify::run(&dir)?, &dir, signers)?)?,
            None => tally.tell(verify::audit(path)?)?,
        }
    }
    if paths.is_empty() {
        files.iter().try_for_each(|file| tally.tell(verify::audit(file)?))?;
    } else if tally.has_mismatch {
        files.iter().try_for_each(|file| pass_over(file))?;
    } else if !files.is_empty() {
        let inputs = Inputs { sources: report::open(&paths)?, paths };
        files.iter().try_for_each(|file| tally.tell(verify::report(file, &inputs)?))?;
    }
    Ok(tally.exit())
}

#[derive(Default)]
struct Tally {
    has_mismatch: bool,
    has_unchecked: bool,
}

impl Tally {
    fn tell(&mut self, findings: Findings) -> Result<()> {
        self.has_mismatch |= !findings.hold();
        self.has_unchecked |= findings.unchecked.is_some();
        emit(&findings.to_string(), None)
    }

    fn exit(&self) -> Exit {
        match self {
            Self { has_mismatch: true, .. } => Exit::Rejected,
            Self { has_unchecked: true, .. } => Exit::BadInput,
            _ => Exit::Done,
        }
    }
}

fn signed(mut findings: Findings, dir: &Path, signers: Option<&Path>) -> Result<Findings> {
    verify::signature(dir, signers, &mut findings).map(|()| findings)
}

fn pass_over(file: &Path) -> Result<()> {
    emit(&format!("not checked: {}, because its run does not verify\n", name(file)), None)
}

fn name(file: &Path) -> String {
    crate::text::printable(&file.to_string_lossy())
}
