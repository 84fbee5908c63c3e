//! `bench tune`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Exit, emit, gate, note, series, terminal};
use crate::model::{Budget, Kind, Metric};
use crate::plan::{Resolved, typed_path};
use crate::series::Series;
use crate::series::tune::{self, Variable};
use crate::{commits, report, text};

const AFTER_HELP: &str = "\
Example:
  bench tune --arm 'a=llama.cpp,model=m.gguf,args=-t {threads}' --vary threads=8,4,6 --out tuned

Exit codes: 0 done, 2 bad input, 3 no setting works, 130 interrupted.";

/// Find an engine's fastest settings that still write the right text
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The engine, as for `bench run`, with {NAME} wherever a varied value goes
    #[arg(long, value_name = "NAME=TARGET")]
    arm: String,
    /// The values to try. Put the one that you trust first: the others' speed and text are held against it
    #[arg(long = "vary", value_name = "NAME=a,b,c", required = true)]
    variables: Vec<Variable>,
    /// What to rank by: decode, ttft, e2e, conversation, total, e2e_p95, token_gap, memory, acceptance or
    /// acceptance_length [default: decode, or conversation for a recording]
    #[arg(long, value_name = "NAME", value_parser = gate::metric)]
    metric: Option<Metric>,
    /// The most rounds that a setting gets in the race [default: --rounds, or else 24]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_rounds: Option<u32>,
    /// Choose the cases that fit this time, such as 10m, and end the race when it is spent
    #[arg(long, value_name = "TIME")]
    budget: Option<Budget>,

    /// The directory for the runs and tune.json
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: PathBuf,
    #[command(flatten)]
    flags: series::Flags,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut settings = tune::settings(&args.arm, &args.variables)?;
    let mut template = args.flags.template(settings.iter().map(|it| it.arm.clone()).collect(), "gate")?;
    template.plan.budget = args.budget.or(template.plan.budget);
    template.policy.max_rounds = args.max_rounds.or(template.plan.rounds).unwrap_or(template.policy.max_rounds);
    series::conduct(template, |mut template, redactor| {
        // Every heat must get the same commit, and paths that mean the same from any directory.
        let mut resolved = Resolved::new(template.plan.clone(), template.origin.clone())?;
        commits::pin(&mut resolved)?;
        let replays = resolved.profiles.values().all(|profile| profile.kind == Kind::Conversation);
        let metric = args.metric.unwrap_or(if replays { Metric::Conversation } else { Metric::Decode });
        template.policy.metrics = Some(vec![metric]);
        template.plan = resolved.plan;
        for (setting, arm) in settings.iter_mut().zip(&template.plan.arms) {
            setting.arm = arm.clone();
        }
        ensure!(
            metric != Metric::Memory || template.plan.arms.iter().all(|arm| !arm.is_attached()),
            "only an engine that bench starts has a peak memory\n  help: choose another --metric"
        );

        let tuning =
            Series::conduct(&args.out, tune::JOB, template, 0, |series| tune::run(series, &settings, redactor))?;
        emit(&terminal().draw(&report::series::tuning(&tuning)), None)?;
        if let Some(arm) = &tuning.arm {
            // On a line of its own, which nothing folds, so that it can be pasted.
            emit(&format!("\n--arm {}\n", shlex::try_quote(&text::printable(arm))?), None)?;
        }
        note(&format!("\nSaved in {}.", args.out.join("tune.json").display()));
        Ok(if tuning.best.is_some() { Exit::Done } else { Exit::Failed })
    })
}
