//! `bench run`.

mod args;
mod flags;
mod preview;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use args::Args;
pub(super) use flags::PlanFlags;

use super::{Exit, complain, emit, gate, note, terminal};
use crate::commits::{self, DiskFull, Unbuilt};
use crate::jobs::compare::{self, BrokeOff, Measured, Start};
use crate::model::Plan;
use crate::plan::{Redactor, Resolved};
use crate::report;
use crate::runner::{self, Unfinished};
use crate::store::{Run, ownership};

const AFTER_THE_TOUR: &str = "\
The second arm drafts: it guesses the next tokens from its prompt, and checks them all in one step.
That pays where a reply copies its prompt, and not in prose. bench measured both, and checked the text.

That model is a toy. To rank the engines that you have installed, on a model of real size:
  bench race HuggingFaceTB/SmolLM2-1.7B-Instruct";

pub fn run(args: Args) -> Result<Exit> {
    let resumed = args.resume.as_deref().map(Run::open).transpose()?;
    let (plan, origin) = args.plan(resumed.as_ref())?;
    // What is wrong with the plan must be said without its secrets.
    Redactor::new(&plan);
    let withheld = resumed.as_ref().map(|run| args.withheld(&plan, run)).transpose()?.unwrap_or_default();
    let mut resolved = Resolved::new(plan, origin)?;
    resolved.command = command_line();
    if withheld.is_empty() {
        commits::pin(&mut resolved)?;
    }
    runner::check_launches(&resolved)?;
    if args.dry_run {
        return emit(&preview::render(&resolved, args.shard)?, None).map(|()| Exit::Done);
    }
    if let Some(dir) = &args.resume
        && !withheld.is_empty()
        && !matches!(Unfinished::open(&resolved, dir, args.retry_failed), Ok(None))
    {
        let help = "if you trust all of that, give the plan or its flags again, with --resume";
        return Err(ownership::refusal(dir, &withheld, help));
    }
    let exit = measure(resolved, &args)?;
    if let Some(run) = &resumed
        && withheld.is_empty()
    {
        ownership::remember(&run.manifest);
    }
    Ok(exit)
}

pub(super) fn command_line() -> Vec<String> {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    ["bench".to_owned()].into_iter().chain(words).collect()
}

fn measure(resolved: Resolved, args: &Args) -> Result<Exit> {
    let named = args.resume.clone().or(args.out.clone());
    args.gate_options.check_places(named.as_deref())?;
    let dir = named.clone().map_or_else(|| claim_default_dir(&resolved.plan), Ok)?;
    let place = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
    let resume = format!("The finished requests are saved. To complete the run: bench run --resume {place}");
    let start = match args.resume {
        Some(_) if args.retry_failed => Start::RetryFailed,
        Some(_) => Start::Resume,
        None => Start::New(args.shard),
    };
    let measured = match compare::run(resolved, &dir, start) {
        Ok(measured) => measured,
        Err(error) if error.is::<BrokeOff>() => {
            complain(&error);
            note(&resume);
            return Ok(Exit::Failed);
        }
        Err(error) => {
            // Only an empty directory can be removed, so this takes back what was claimed and nothing else.
            if named.is_none() {
                _ = dir.ancestors().take(2).try_for_each(std::fs::remove_dir);
            }
            if error.is::<Unbuilt>() || error.is::<DiskFull>() {
                complain(&error);
                return Ok(Exit::Failed);
            }
            return Err(error);
        }
    };
    if measured.was_complete {
        note("This run is complete already.");
    }
    let manifest = &measured.run.manifest;
    let is_gated = manifest.plan.gate.is_some() && manifest.shard.is_none() && !measured.was_interrupted();
    emit(&report::after_run(measured.summary.clone(), is_gated, terminal()), None)?;
    if measured.was_interrupted() {
        note(&format!("Interrupted. {resume}"));
        return Ok(Exit::Interrupted);
    }
    let exit = if is_gated {
        emit("\n", None)?;
        gate::conclude(&measured.run, &measured.summary, &args.gate_options)?
    } else {
        exit_without_a_gate(&measured)
    };
    note(&format!("\nSaved in {place}. For a page with charts: bench report {place} -o report.html"));
    if manifest.arms.iter().filter(|arm| arm.release.is_some()).count() > 1 {
        note(&format!("For a bug report to paste: bench report {place} --format issue"));
    }
    if measured.has_failed_requests() {
        note(&format!("To measure what failed again: bench run --resume {place} --retry-failed"));
    }
    if args.is_tour() && exit == Exit::Done {
        emit(&format!("\n{AFTER_THE_TOUR}\n"), None)?;
    }
    Ok(exit)
}

pub(super) fn exit_without_a_gate(measured: &Measured) -> Exit {
    if measured.has_failed_requests() || measured.has_failed_engines() {
        Exit::Failed
    } else if measured.is_empty() {
        note("error: nothing was measured: every case was skipped, or every reply was empty or had its times withheld");
        Exit::Failed
    } else {
        Exit::Done
    }
}

/// Makes the directory, so that runs which start together each get their own.
pub(super) fn claim_default_dir(plan: &Plan) -> Result<PathBuf> {
    let workload = || Path::new(plan.workloads.first()?).file_stem()?.to_str();
    let name = plan.name.as_deref().or_else(workload).unwrap_or("run");
    let name: String = name.chars().take(48).map(|c| if c.is_alphanumeric() || c == '_' { c } else { '-' }).collect();
    let stem = format!("results/{}-{name}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let cannot = || format!("cannot create {stem}\n  help: name another place with --out");
    std::fs::create_dir_all("results").with_context(cannot)?;
    let mut dir = PathBuf::from(&stem);
    for number in 2.. {
        match std::fs::create_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => dir = format!("{stem}-{number}").into(),
            made => return made.with_context(cannot).map(|()| dir),
        }
    }
    unreachable!("some number is free")
}
