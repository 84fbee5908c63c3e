//! `bench race`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;

use super::run::{PlanFlags, claim_default_dir, command_line, exit_without_a_gate};
use super::{Exit, complain, emit, note, terminal};
use crate::document::{Block, Document, Tone};
use crate::interrupt::Interrupted;
use crate::jobs::compare::{self, BrokeOff, Start};
use crate::jobs::race::{Lineup, better_baseline, serve_commands};
use crate::lists::{group_by, join};
use crate::model::{Arm, Budget, Plan, Summary, Warning};
use crate::plan::{Origin, Redactor, Resolved, typed_path};
use crate::preset::{Preset, Presets};
use crate::report::{self, Options, Presentation, Report, Source, format::Format};
use crate::store::Writer;
use crate::verdict::{Results, each_once};
use crate::{analysis, commits, runner};

const AFTER_HELP: &str = "\
Examples:
  bench race HuggingFaceTB/SmolLM2-1.7B-Instruct --quants F16,Q8_0,Q4_K_M
  bench race Qwen/Qwen3-4B-GGUF mlx-community/Qwen3-4B-4bit --quants Q8_0,Q4_K_M --budget 20m
  bench race model.gguf --engines llama.cpp,ollama --workload prompts.jsonl

Exit codes: 0 done, 2 bad input, 3 no arm can be picked or requests failed, 130 interrupted.";

/// Tasks with short prompts and replies that outlast the cap, so that a race takes minutes. The last gives a drafter
/// something to copy.
const TASKS: [&str; 4] = ["write_email", "story", "long_answer", "proofread_doc"];
const MAX_TOKENS: u32 = 64;

/// Find what to run on this machine: race engines, quantisations and drafting on speed, memory and loss
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, mut_arg("plan", |plan| plan.long("plan").hide(true)))]
pub struct Args {
    /// One model in one or more formats: a Hugging Face repository (owner/repo, owner/repo:Q4_K_M), a folder of
    /// safetensors or MLX weights, or a GGUF file. A plan's .toml file may follow
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,

    /// The types of GGUF to race, picked from a GGUF repository or else imported from safetensors
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',')]
    quants: Vec<String>,

    /// Race these presets alone; the first is the baseline
    #[arg(long, value_name = "PRESET,...", value_delimiter = ',')]
    engines: Vec<String>,

    /// One more arm, as for `bench run`: a running server, a release, or an engine with settings of your own
    #[arg(long = "arm", value_name = "NAME=TARGET")]
    arms: Vec<String>,

    /// Choose the rounds and the cases that fit this time. Downloads do not count [default: at most 10m]
    #[arg(long, value_name = "TIME")]
    budget: Option<Budget>,

    /// The run directory [default: results/<UTC time>-race]
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    out: Option<PathBuf>,

    /// Get the models and say which arms would race, but start none
    #[arg(long)]
    dry_run: bool,

    #[command(flatten, next_help_heading = "As for `bench run`")]
    flags: PlanFlags,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (files, models): (Vec<String>, Vec<String>) =
        args.models.iter().cloned().partition(|name| name.ends_with(".toml"));
    let files: Vec<PathBuf> = files.iter().map(PathBuf::from).chain(args.flags.file.clone()).collect();
    ensure!(!models.is_empty() && files.len() < 2, "a race takes one model or more, and at most one plan");
    let (mut plan, origin) = files.first().map(|file| Origin::read(file)).transpose()?.unwrap_or_default();
    args.flags.apply(Vec::new(), &mut plan);
    if plan.workloads.is_empty() && plan.trace.is_none() {
        plan.workloads = vec!["tasks".to_owned()];
        if plan.only.is_empty() {
            plan.only = TASKS.map(str::to_owned).into();
        }
        plan.max_tokens.get_or_insert(MAX_TOKENS);
    }
    plan.arms = args.arms.iter().map(|flag| flag.parse()).collect::<Result<_>>()?;
    plan.arms.iter_mut().for_each(|arm: &mut Arm| arm.baseline = None);
    (plan.gate, plan.baseline, plan.budget) = (None, None, args.budget.or(plan.budget));
    plan.name.get_or_insert_with(|| "race".to_owned());
    plan.restart.get_or_insert(false);
    let redactor = Redactor::new(&plan);
    race(args, &models, plan, origin).or_else(|error| {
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

fn race(args: &Args, models: &[String], mut plan: Plan, origin: Origin) -> Result<Exit> {
    args.out.as_deref().map(Writer::check_free).transpose()?;
    let presets = Presets::load(&toml::Table::try_from(&plan.preset)?)?;
    let quants: Vec<String> =
        args.quants.iter().map(|it| it.trim().to_uppercase()).filter(|it| !it.is_empty()).unique().collect();
    let mut lineup = Lineup::choose(models, &quants, &candidates(&presets, &args.engines)?)?;
    lineup.arms.append(&mut plan.arms);
    if lineup.arms.is_empty() {
        return nothing_races(&lineup);
    }
    plan.arms.clone_from(&lineup.arms);
    plan.anchor_paths(Path::new("."));
    // A fault in the flags should not wait for the engines.
    let mut resolved = Resolved::new(plan, origin)?;
    resolved.command = command_line();
    resolved.schedule(None)?;
    commits::pin(&mut resolved)?;
    runner::check_launches(&resolved)?;
    let names: Vec<String> = lineup.arms.iter().map(|arm| arm.name.clone()).collect();
    if args.dry_run {
        let mut document = Document::default();
        document.section("Would race", names);
        return emit(&terminal().draw(&with_left_out(document, &lineup)), None).map(|()| Exit::Done);
    }

    note(&format!("Trying {}.", names.join(", ")));
    let _builds = lineup.qualify(&mut resolved)?;
    if lineup.arms.is_empty() {
        return nothing_races(&lineup);
    }
    let commands = lineup.arms.iter().map(|arm| Ok((arm.name.clone(), serve_commands(arm, &resolved)?)));
    let commands = commands.collect::<Result<_>>()?;
    let dir = args.out.clone().map_or_else(|| claim_default_dir(&resolved.plan), Ok)?;
    let place = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
    let measured = compare::run(resolved, &dir, Start::New(None))?;
    if measured.was_interrupted() {
        note(&format!("Interrupted. To complete the run: bench run --resume {place}"));
        return Ok(Exit::Interrupted);
    }
    let (baseline, rebased) = better_baseline(&measured)?.unzip();
    let summary = rebased.as_ref().unwrap_or(&measured.summary);
    emit(&outcome(summary, &lineup, &commands), None)?;
    let mut report = format!("bench report {place}");
    if let Some(name) = &baseline {
        note(&format!(
            "\nThe ratios are against {name}, because {} cannot serve as the baseline.",
            lineup.arms[0].name
        ));
        report += &format!(" --baseline {}", shlex::try_quote(name)?);
    }
    note(&format!("\nSaved in {place}. For a card: {report} -o card.png"));
    // The run is saved whatever becomes of its chart.
    match save_chart(&dir, Source::Run(measured.run.clone()), baseline) {
        Ok(Some(file)) => note(&format!("The chart of wait against loss is {}.", file.display())),
        Ok(None) => {}
        Err(error) => note(&format!("warning: no chart was written: {error:#}")),
    }
    if Results::new(summary).won_race().is_none() {
        note("error: no arm can be picked; the column Text says why");
        return Ok(Exit::Failed);
    }
    Ok(exit_without_a_gate(&measured))
}

fn nothing_races(lineup: &Lineup) -> Result<Exit> {
    emit(&terminal().draw(&with_left_out(Document::default(), lineup)), None)?;
    note("error: no installed engine can load this model");
    Ok(Exit::Failed)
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
    let alike = group_by(&lineup.left_out, |it| &it.reason).into_iter();
    let items = alike.map(|(reason, all)| {
        format!("{}: {}", join(all.iter().map(|it| &it.name), ", "), reason.split_whitespace().join(" "))
    });
    document.section("Left out", items.collect());
    document
}

/// The ranking, and last the picks. Each command has a line of its own, which nothing folds, so that it can be pasted.
fn outcome(summary: &Summary, lineup: &Lineup, commands: &BTreeMap<String, Vec<String>>) -> String {
    let results = Results::new(summary);
    let mut document = report::ranking::of(&results);
    document.section("Warnings", each_once(&summary.warnings, Warning::with_quote));
    let mut outcome = terminal().draw(&with_left_out(document, lineup));
    if let Some(race) = &results.won_race() {
        for pick in &race.picks {
            let sentence = Block::Verdict(Tone::Good.on(report::ranking::pick(&results, race, pick.place)));
            outcome += &format!("\n{}", terminal().draw(&Document { blocks: vec![sentence] }));
            outcome.extend(commands[&race.entrants[pick.place].arm.name].iter().map(|line| format!("  {line}\n")));
        }
    }
    outcome
}

/// Beside the run, whose hashes cover every file inside it. A file of that name is left as it is.
fn save_chart(dir: &Path, source: Source, baseline: Option<String>) -> Result<Option<PathBuf>> {
    let sources = [source];
    let report = Report::new(
        &sources,
        analysis::Definitions::TODAY,
        false,
        Presentation { baseline, ..Presentation::default() },
    )?;
    if report.charts()?.iter().all(|chart| chart.name != "front") {
        return Ok(None);
    }
    let mut file =
        if dir.file_name().is_some() { dir.components().collect() } else { dir.canonicalize()? }.into_os_string();
    file.push("-front.svg");
    let file = PathBuf::from(file);
    ensure!(file.symlink_metadata().is_err(), "{} exists already", file.display());
    let svg = report.render(Format::Svg, &Options { chart: Some("front".to_owned()), ..Options::default() })?;
    report::output::write(&file, svg.as_bytes()).map(|()| Some(file))
}
