//! `bench race`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::run::{PlanFlags, claim_default_dir, command_line, exit_without_a_gate};
use super::{Exit, complain, emit, note, terminal};
use crate::document::Document;
use crate::interrupt::Interrupted;
use crate::jobs::compare::{self, BrokeOff, Start};
use crate::jobs::race::Lineup;
use crate::lists::{group_by, join};
use crate::model::{Arm, Plan};
use crate::plan::{Origin, Redactor, Resolved, typed_path};
use crate::preset::{Preset, Presets};
use crate::store::Writer;
use crate::{report, text};

const AFTER_HELP: &str = "\
Examples:
  bench race HuggingFaceTB/SmolLM2-1.7B-Instruct
  bench race model.gguf --engines llama.cpp,ollama

Exit codes: 0 done, 2 bad input, 3 no engine loads the model or requests failed, 130 interrupted.";

/// Tasks with short prompts and replies that outlast the cap, so that a race takes minutes.
const TASKS: [&str; 4] = ["write_email", "story", "translate", "long_answer"];
const MAX_TOKENS: u32 = 64;

/// Rank every installed engine that can load a model, in a few minutes
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A Hugging Face repository (owner/repo, owner/repo:Q4_K_M), a safetensors folder or a GGUF file
    model: String,
    /// Race these presets alone; the first is the baseline
    #[arg(long, value_name = "PRESET,...", value_delimiter = ',')]
    engines: Vec<String>,
    /// The run directory [default: results/<UTC time>-race]
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: Option<PathBuf>,
    /// Get the model and say which engines would race, but start none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "As for `bench run`")]
    flags: PlanFlags,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (mut plan, origin) = args.flags.file.as_deref().map(Origin::read).transpose()?.unwrap_or_default();
    args.flags.apply(Vec::new(), &mut plan);
    if plan.workloads.is_empty() && plan.trace.is_none() {
        plan.workloads = vec!["tasks".to_owned()];
        if plan.only.is_empty() {
            plan.only = TASKS.map(str::to_owned).into();
        }
        plan.max_tokens.get_or_insert(MAX_TOKENS);
    }
    (plan.gate, plan.baseline) = Default::default();
    plan.name.get_or_insert_with(|| "race".to_owned());

    let redactor = Redactor::new(&plan);
    race(args, plan, origin).or_else(|error| {
        let shown = anyhow!(redactor.text(&format!("{error:#}")));
        if error.is::<Interrupted>() {
            return Ok(Exit::Interrupted);
        }
        if error.is::<BrokeOff>() {
            complain(&shown);
            return Ok(Exit::Failed);
        }
        Err(shown)
    })
}

fn race(args: &Args, mut plan: Plan, origin: Origin) -> Result<Exit> {
    args.out.as_deref().map(Writer::check_free).transpose()?;
    let presets = Presets::load(&toml::Table::try_from(&plan.preset)?)?;
    let mut lineup = Lineup::choose(&args.model, &candidates(&presets, &args.engines)?)?;
    let mut resolve = |arms: &[Arm]| {
        plan.arms = arms.to_vec();
        plan.anchor_paths(Path::new("."));
        Resolved::new(plan.clone(), origin.clone())
    };
    if !lineup.arms.is_empty() {
        // A fault in the flags should not wait for the engines.
        let checked = resolve(&lineup.arms)?;
        checked.schedule(None)?;
        if !args.dry_run {
            note(&format!("Trying {} on the model.", join(lineup.arms.iter().map(|arm| &arm.name), ", ")));
            lineup.qualify(&checked.plan)?;
        }
    }
    if lineup.arms.is_empty() {
        emit(&terminal().draw(&with_left_out(Document::default(), &lineup)), None)?;
        note("error: no installed engine can load this model");
        return Ok(Exit::Failed);
    }
    if args.dry_run {
        let mut document = Document::default();
        document.section("Would race", lineup.arms.iter().map(|arm| arm.name.clone()).collect());
        emit(&(terminal().draw(&with_left_out(document, &lineup)) + &full_run(&lineup.arms)?), None)?;
        return Ok(Exit::Done);
    }

    let mut resolved = resolve(&lineup.arms)?;
    resolved.command = command_line();
    let dir = args.out.clone().map_or_else(|| claim_default_dir(&resolved.plan), Ok)?;
    let place = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
    let measured = compare::run(resolved, &dir, Start::New(None))?;
    if measured.was_interrupted() {
        note(&format!("Interrupted. To complete the run: bench run --resume {place}"));
        return Ok(Exit::Interrupted);
    }
    let ranking = with_left_out(report::ranking::of(&measured.summary), &lineup);
    emit(&(terminal().draw(&ranking) + &full_run(&lineup.arms)?), None)?;
    note(&format!("\nSaved in {place}. For every case's figures: bench report {place}"));
    Ok(exit_without_a_gate(&measured))
}

/// The presets that were named, or else all that can be started, the built-in engine first.
fn candidates<'a>(presets: &'a Presets, named: &[String]) -> Result<Vec<&'a Preset>> {
    let mut chosen: Vec<&Preset> = named.iter().map(|name| presets.get(name)).collect::<Result<_>>()?;
    if chosen.is_empty() {
        chosen = presets.iter().filter(|preset| preset.can_start()).collect();
        chosen.sort_by_key(|preset| preset.name != "builtin");
    }
    Ok(chosen.into_iter().unique_by(|preset| &preset.name).collect())
}

fn with_left_out(mut document: Document, lineup: &Lineup) -> Document {
    let alike = group_by(&lineup.left_out, |engine| &engine.reason).into_iter();
    let items = alike.map(|(reason, engines)| {
        let reason = reason.split_whitespace().join(" ");
        format!("{}: {reason}", join(engines.iter().map(|engine| &engine.preset), ", "))
    });
    document.section("Left out", items.collect());
    document
}

/// An arm a line, which nothing folds, so that the command can be pasted.
fn full_run(arms: &[Arm]) -> Result<String> {
    let mut command = "\nFor all 20 tasks in full:\n  bench run".to_owned();
    for Arm { name, model, draft, .. } in arms {
        let keys = [("model", model), ("draft", draft)].map(|(key, value)| Some(format!(",{key}={}", value.as_ref()?)));
        let flag = format!("{name}={name}{}", keys.into_iter().flatten().join(""));
        command += &format!(" \\\n    --arm {}", shlex::try_quote(&text::printable(&flag))?);
    }
    Ok(command + "\n")
}
