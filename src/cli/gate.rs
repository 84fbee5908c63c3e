//! `bench gate`, and the end of `bench run --gate`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use super::{Exit, complain, emit, note, terminal, warn_if_changed};
use crate::model::{Metric, OnInconclusive, Policy, Summary, Tolerance};
use crate::plan::typed_path;
use crate::report::gate::{Format, render};
use crate::report::{Terminal, output};
use crate::store::Run;
use crate::text;
use crate::verdict::gate::{Design, Judgement, Verdict, judge, judge_against};

const AFTER_HELP: &str = "\
Exit codes: 0 pass, 1 regressed, 2 bad usage, 3 invalid, 4 inconclusive.

Examples:
  bench gate results/my-run
  bench gate results/my-run --tolerance 3% --tolerance ttft=10% --same-output
  bench gate shard-1 shard-2 --write markdown=gate.md --write junit=gate.xml
  bench gate results/today --against results/last-week";

/// Pass or fail a run's candidates against their baseline, for CI
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A run's directory, or those of all its shards
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Compare with a stored run, in place of the run's own baseline (the weaker test). Repeat it for shards
    #[arg(long, value_name = "RUN", value_parser = typed_path())]
    against: Vec<PathBuf>,
    /// Allow a stored run from other hardware
    #[arg(long, requires = "against")]
    any_host: bool,
    /// `none` lets text through that could not be judged. To judge it by a model, use `bench score`
    #[arg(long, value_name = "none", value_parser = ["none"], hide_possible_values = true)]
    reference: Option<String>,
    #[arg(long, short, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
    /// Write to this file, in place of stdout
    #[arg(long, short, value_name = "FILE", value_parser = typed_path())]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

// What `gate` and `run --gate` share. Each overrides the plan's `[gate]` table.
#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[group(id = "gate_options")]
pub struct Options {
    /// What to test: decode, ttft, e2e, total, e2e_p95, token_gap, memory, acceptance, acceptance_length
    /// [default: decode,ttft,e2e; under load, total,ttft,e2e_p95]
    #[arg(long = "metric", alias = "metrics", value_name = "NAME,...", value_delimiter = ',', value_parser = metric)]
    metrics: Vec<Metric>,
    /// How much worse a candidate may be, on every metric or on one, which is then tested too [default: 5%]
    #[arg(long = "tolerance", value_name = "[METRIC=]N%", value_delimiter = ',', value_parser = tolerance)]
    tolerances: Vec<(Option<Metric>, Tolerance)>,
    /// Fail if a candidate's output differs from its baseline's
    #[arg(long)]
    same_output: bool,
    /// Fail if a candidate is under this on any case: decode=40
    #[arg(long, value_name = "METRIC=N", value_delimiter = ',', value_parser = limit)]
    floor: Vec<(Metric, f64)>,
    /// Fail if a candidate is over this on any case: ttft=0.5 (seconds), memory=8000 (MiB)
    #[arg(long, value_name = "METRIC=N", value_delimiter = ',', value_parser = limit)]
    ceiling: Vec<(Metric, f64)>,
    /// The most rounds that one comparison goes on to [default: 24]
    #[arg(long, value_name = "N")]
    max_rounds: Option<u32>,
    /// Whether an inconclusive verdict exits with 4 or 0 [default: fail]
    #[arg(long, value_enum, ignore_case = true)]
    inconclusive: Option<OnInconclusive>,
    /// Also write the verdict to a file: markdown, junit, json, bencher, github-bigger or github-smaller
    #[arg(long = "write", value_name = "FORMAT=FILE", value_parser = destination)]
    destinations: Vec<(Format, PathBuf)>,
}

impl Options {
    /// Lays the flags over a policy, and checks the result.
    pub fn apply(&self, policy: &mut Policy) -> Result<()> {
        if !self.metrics.is_empty() {
            policy.metrics = Some(self.metrics.clone());
            policy.tolerances.retain(|metric, _| self.metrics.contains(metric));
        }
        for &(metric, tolerance) in &self.tolerances {
            match metric {
                Some(metric) => _ = policy.tolerances.insert(metric, tolerance),
                None => policy.tolerance = tolerance,
            }
        }
        policy.same_output |= self.same_output;
        policy.floor.extend(self.floor.iter().copied());
        policy.ceiling.extend(self.ceiling.iter().copied());
        policy.max_rounds = self.max_rounds.unwrap_or(policy.max_rounds);
        policy.inconclusive = self.inconclusive.unwrap_or(policy.inconclusive);
        policy.validate()
    }

    /// The policy of a series of runs, which has no one verdict to write or to exit by.
    pub(super) fn series_policy(&self, mut policy: Policy) -> Result<Policy> {
        ensure!(
            self.destinations.is_empty() && self.inconclusive.is_none(),
            "--write and --inconclusive are about one gate's verdict\n  help: leave them out; the result is saved as JSON"
        );
        self.apply(&mut policy).map(|()| policy)
    }

    /// Refuses a file that could not be written, before any time is spent. `run` may not exist yet.
    pub(super) fn check_places(&self, run: Option<&Path>) -> Result<()> {
        self.destinations.iter().try_for_each(|(_, file)| {
            run.map_or(Ok(()), |run| output::check_outside(file, run))?;
            output::check_place(file, &[])?;
            output::check_writable(file)
        })
    }

    /// A run that was gated keeps its policy.
    fn policy_for(&self, run: &Run) -> Result<Policy> {
        let mut policy = run.manifest.plan.gate.clone().unwrap_or_default();
        self.apply(&mut policy)?;
        Ok(policy)
    }
}

pub fn run(args: &Args) -> Result<Exit> {
    let options = &args.options;
    ensure!(
        options.max_rounds.is_none(),
        "`bench gate` judges the rounds that a run has\n  help: give --max-rounds to `bench run --gate`"
    );
    args.output.iter().try_for_each(|file| output::check_place(file, &[]))?;
    options.check_places(None)?;
    let run = open(&args.runs)?;
    let policy = options.policy_for(&run)?;
    let summary = run.summarize()?;
    let judgement = if args.against.is_empty() {
        judge(&summary, &policy, Design::of(&run))
    } else {
        let stored = open(&args.against)?;
        if run.manifest.seed != stored.manifest.seed {
            let seed = stored.manifest.seed;
            note(&format!(
                "The runs' seeds differ, and so may their prompts. For the same ones, run with --seed {seed}."
            ));
        }
        judge_against(&run, &stored, &policy, args.any_host)?
    };
    let judgement = if args.reference.is_some() { judgement.waiving_unjudged_text() } else { judgement };
    Ok(announce(&judgement, &summary, &policy, (args.format, args.output.as_ref()), options))
}

/// Judges a run that has just ended, prints the table and writes the other outputs.
pub fn conclude(run: &Run, summary: &Summary, options: &Options) -> Result<Exit> {
    let policy = options.policy_for(run)?;
    Ok(announce(&judge(summary, &policy, Design::of(run)), summary, &policy, (Format::Table, None), options))
}

fn open(paths: &[PathBuf]) -> Result<Run> {
    let dirs: Vec<PathBuf> = paths.iter().map(|path| crate::report::run_dir(path).unwrap_or(path.clone())).collect();
    let [run] = Run::open_all(&dirs)?.try_into().map_err(|runs: Vec<Run>| {
        anyhow!(
            "these are {} runs, and a gate judges one\n  help: to compare two, use `bench gate NEW --against OLD`",
            runs.len()
        )
    })?;
    warn_if_changed(&run);
    Ok(run)
}

/// Writes every output that can be written. One that cannot fails a pass, and replaces no other verdict.
fn announce(
    judgement: &Judgement,
    summary: &Summary,
    policy: &Policy,
    first: (Format, Option<&PathBuf>),
    options: &Options,
) -> Exit {
    let inconclusive_fails = policy.inconclusive == OnInconclusive::Fail;
    let write = |(format, file): (Format, Option<&PathBuf>)| {
        if let Some(dir) = file.and_then(|file| file.parent()) {
            std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let terminal = if file.is_some() { Terminal::default() } else { terminal() };
        // Written in place: a CI service may hand over a file in a folder that is not ours.
        emit(&render(format, judgement, summary, inconclusive_fails, terminal), file.map(PathBuf::as_path))
    };
    let others = options.destinations.iter().map(|(format, file)| (*format, Some(file)));
    let unwritten =
        std::iter::once(first).chain(others).filter_map(|output| write(output).err()).inspect(complain).count();
    let verdict = judgement.verdict;
    if first != (Format::Table, None) {
        note(&format!("Verdict: {}.", verdict.name()));
    }
    match verdict {
        Verdict::Inconclusive if inconclusive_fails => Exit::Inconclusive,
        Verdict::Pass | Verdict::Inconclusive if unwritten > 0 => Exit::BadInput,
        Verdict::Pass | Verdict::Inconclusive => Exit::Done,
        Verdict::Regressed => Exit::Rejected,
        Verdict::Invalid => Exit::Failed,
    }
}

/// By its key, or by its field in a summary.
pub(super) fn metric(name: &str) -> Result<Metric> {
    let wanted = name.trim().to_lowercase().replace('-', "_");
    let named = |metric: &Metric| [metric.definition().key, metric.definition().field].contains(&wanted.as_str());
    let keys = Metric::ALL.map(|metric| metric.definition().key);
    Metric::ALL.into_iter().find(named).ok_or_else(|| anyhow!("unknown metric `{name}`; {}", text::suggest(name, keys)))
}

fn tolerance(text: &str) -> Result<(Option<Metric>, Tolerance)> {
    Ok(match text.split_once('=') {
        Some((name, tolerance)) => (Some(metric(name)?), tolerance.parse()?),
        None => (None, text.parse()?),
    })
}

fn limit(text: &str) -> Result<(Metric, f64)> {
    let (name, value) = text.split_once('=').context("name the metric and its limit, as in decode=40")?;
    let metric = metric(name)?;
    Ok((
        metric,
        value.trim().parse().with_context(|| format!("give a plain number, in {}", metric.definition().unit.name()))?,
    ))
}

fn destination(text: &str) -> Result<(Format, PathBuf)> {
    let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
    let (name, file) = parts.context("name the format and its file, as in markdown=gate.md")?;
    let names = Format::value_variants().iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
    let format =
        Format::from_str(name, true).map_err(|_| anyhow!("unknown format `{name}`; {}", text::suggest(name, names)))?;
    Ok((format, file.into()))
}
