//! `bench run`.

mod args;
mod preview;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

pub use args::Args;

use super::{Exit, complain, emit, gate, note};
use crate::model::Plan;
use crate::plan::{Redactor, Resolved};
use crate::runner::{self, Finished, Runner};
use crate::store::Run;

const AFTER_THE_TOUR: &str = "\
Drafting can change an output: checking several tokens at once rounds differently, which tips a near tie.
That model is a toy. To compare engines on all 20 tasks, with a model of real size:
  bench run --arm llama=llama.cpp,model=Qwen/Qwen3-4B-GGUF:Q4_K_M --arm builtin=builtin,model=Qwen/Qwen3-4B-GGUF:Q4_K_M";

pub fn run(args: Args) -> Result<Exit> {
    let (plan, annex, origin) = args.plan()?;
    let redactor = Redactor::new(&plan);
    let attempt = || {
        let mut resolved = Resolved::with_annex(plan, annex, origin)?;
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        resolved.command = ["bench".to_owned()].into_iter().chain(words).collect();
        runner::check_launches(&resolved)?;
        if args.dry_run {
            return emit(&preview::render(&resolved, args.shard)?, None).map(|()| Exit::Done);
        }
        // One thread: a second would take a core from the engine, and add its hand-overs to every time.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(measure(resolved, &args))
    };
    attempt().map_err(|error| anyhow!(redactor.text(&format!("{error:#}"))))
}

async fn measure(resolved: Resolved, args: &Args) -> Result<Exit> {
    let dir = args.resume.clone().or(args.out.clone()).unwrap_or_else(|| default_dir(&resolved.plan));
    args.gate_options.check_places(Some(&dir))?;
    let place = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
    let runner = match &args.resume {
        Some(_) => Runner::resume(resolved, &dir).await?,
        None => Some(Runner::create(resolved, &dir, args.shard).await?),
    };
    let finished = match runner {
        Some(runner) => runner.run().await,
        None => already_finished(&dir),
    };
    let resume = format!("The finished requests are saved. To complete the run: bench run --resume {place}");
    let finished = match finished {
        Ok(finished) => finished,
        Err(error) => {
            complain(&error);
            note(&resume);
            return Ok(Exit::Failed);
        }
    };

    emit(&crate::report::table::render(&finished.summary, super::report::has_colour()), None)?;
    if finished.interrupted {
        note(&format!("Interrupted. {resume}"));
        return Ok(Exit::Interrupted);
    }
    let exit = verdict(&finished, args)?;
    note(&format!("\nSaved in {place}. For a page with charts: bench report {place} -o report.html"));
    if args.is_tour() && exit == Exit::Done {
        emit(&format!("\n{AFTER_THE_TOUR}\n"), None)?;
    }
    Ok(exit)
}

fn already_finished(dir: &Path) -> Result<Finished> {
    note("This run is complete already.");
    let run = Run::open(dir)?;
    Ok(Finished { summary: run.summarize()?, run, interrupted: false })
}

fn verdict(Finished { run, summary, .. }: &Finished, args: &Args) -> Result<Exit> {
    let manifest = &run.manifest;
    if manifest.plan.gate.is_some() && manifest.shard.is_none() {
        emit("\n", None)?;
        return gate::conclude(run, summary, &args.gate_options);
    }
    let failed =
        summary.cells.iter().any(|cell| cell.failed > 0) || manifest.arms.iter().any(|arm| !arm.errors.is_empty());
    Ok(if failed { Exit::Failed } else { Exit::Done })
}

fn default_dir(plan: &Plan) -> PathBuf {
    let workload = || Path::new(plan.workloads.first()?).file_stem()?.to_str();
    let name = plan.name.as_deref().or_else(workload).unwrap_or("run");
    let name: String = name.chars().take(48).map(|c| if c.is_alphanumeric() || c == '_' { c } else { '-' }).collect();
    let stem = format!("results/{}-{name}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let numbered = (2..).map(|number| PathBuf::from(format!("{stem}-{number}")));
    [PathBuf::from(&stem)].into_iter().chain(numbered).find(|dir| !dir.exists()).unwrap_or_default()
}
