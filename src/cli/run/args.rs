//! The flags of `bench run`, and the plan that they make.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cli::{gate, init};
use crate::model::{Length, Manifest, Marker, Plan, PlanAnnex, Shard};
use crate::plan::{self, Origin, typed_path};
use crate::store::Run;
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bench run
  bench run --arm base=http://127.0.0.1:8080 --arm ours=builtin,model=model.gguf,draft=lookup
  bench run --gate --arm old=builtin,bin=old/bench,model=m.gguf --arm new=builtin,model=m.gguf
  bench run plan.toml --workload context --context 1K,8K,32K --dry-run
  bench run --resume results/my-run

Exit codes: 0 done, 1 regressed, 2 bad input, 3 requests or an engine failed, 4 inconclusive, 130 interrupted.";

/// Measure engines on the same work; with no arms, take a short tour of the built-in engine
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A plan, as `bench init` writes; flags override it
    #[arg(value_name = "PLAN.toml", value_parser = typed_path())]
    plan: Option<PathBuf>,
    /// An engine to measure; the first is the baseline
    ///
    /// TARGET is the URL of a running server, `builtin`, a preset (see `bench list`) or `command`. Keys: model, draft,
    /// api_key_env, headers.NAME, certificate, route, unlisted, request, dialect, context, baseline, labels.NAME, and
    /// for a started arm bin, args, env, parallel, command and generate.
    #[arg(long = "arm", value_name = "NAME=TARGET[,key=value]...")]
    arms: Vec<String>,
    /// The arm that the others are compared with
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// A built-in workload, or a file of prompts: TOML, JSON, JSON Lines, CSV or text, gzipped or not [default: tasks]
    #[arg(long = "workload", value_name = "NAME|FILE")]
    workloads: Vec<String>,
    /// Run these cases alone
    #[arg(long, value_name = "CASE,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Passes of every arm over every case [default: 4]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Warm-ups for every arm in every round [default: 1]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    /// Lower every token cap to this
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// Requests at once; each value is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    concurrency: Vec<u32>,
    /// Prompt lengths in tokens, such as 1K,8K,32768; each is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    context: Vec<Length>,
    /// Send this many requests a second, as seeded Poisson arrivals; each value is a case of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    rate: Vec<f64>,
    /// Send a workload's different prompts together, and give one result for each level of load
    #[arg(long)]
    mix: bool,
    /// Replay the arrival times and lengths in this file
    #[arg(long, value_name = "FILE")]
    trace: Option<String>,
    /// Take this many rows of each workload at random, or the first of a trace
    #[arg(long, value_name = "N")]
    sample: Option<u32>,
    /// The column or key of a workload file that holds the prompt
    #[arg(long, value_name = "NAME")]
    prompt_column: Option<String>,
    /// What judges the arms' text: a model, `baseline` or `none` [default: the best that the baseline allows]
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,
    /// How prompts are kept out of the servers' caches
    #[arg(long, value_enum, ignore_case = true)]
    marker: Option<Marker>,
    /// Report the share of requests whose first token came within this time of when they were due
    #[arg(long, value_name = "SECONDS")]
    limit_ttft: Option<f64>,
    /// Report the share of requests that decoded at least this fast
    #[arg(long, value_name = "TOK/S")]
    limit_decode: Option<f64>,
    /// Pad prompts with this text file
    #[arg(long, value_name = "FILE")]
    corpus: Option<String>,
    /// Fix the prompts' markers and padding [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Fail a request after this long a silence [default: 10800]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Rest before each server start; 0 also skips the wait for an idle machine [default: 0.5]
    #[arg(long, value_name = "SECONDS")]
    rest: Option<f64>,
    /// Then wait until the machine has been idle this long [default: 0.5]
    #[arg(long, value_name = "SECONDS")]
    idle: Option<f64>,
    /// Keep started servers running together, and alternate case by case
    #[arg(long)]
    resident: bool,
    /// The run directory [default: results/<UTC time>-<name>]
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    pub out: Option<PathBuf>,
    /// Complete an interrupted run
    #[arg(long, value_name = "DIR", value_parser = typed_path())]
    pub resume: Option<PathBuf>,
    /// With --resume, also measure again whatever failed; the failures stay on record
    #[arg(long, requires = "resume")]
    pub retry_failed: bool,
    /// Run part I of N of the cases; `report` and `gate` take the parts together
    #[arg(long, value_name = "I/N", conflicts_with = "gate")]
    pub shard: Option<Shard>,
    /// Print the cases, their order and the number of requests, and contact nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Judge each candidate as `bench gate` does, adding rounds while the verdict is inconclusive
    #[arg(long)]
    gate: bool,
    #[command(flatten, next_help_heading = "With --gate")]
    pub gate_options: gate::Options,
}

impl Args {
    /// Nothing says what to measure.
    pub fn is_tour(&self) -> bool {
        self.plan.is_none() && self.arms.is_empty() && self.resume.is_none()
    }

    /// The plan file, the resumed run's plan or the tour, with the flags on top.
    pub fn plan(&self) -> Result<(Plan, PlanAnnex, Origin)> {
        let resumed = self.resume.as_deref().map(Run::open).transpose()?;
        let (mut plan, origin) = match (&self.plan, &resumed) {
            (Some(file), _) => Origin::read(file)?,
            (None, Some(run)) => (run.manifest.plan.clone(), Origin::default()),
            (None, None) if self.is_tour() => {
                (text::parse_toml(init::example("tour")?, "the tour")?, Origin::default())
            }
            (None, None) => Default::default(),
        };
        ensure!(!(self.gate && self.is_tour()), "--gate needs two arms\n  help: name them with --arm, or in a plan");
        let mut annex = match (&self.plan, &resumed) {
            (None, Some(run)) => run.annex()?.plan,
            _ => origin.annex().clone(),
        };
        self.apply(&mut plan, &mut annex)?;
        plan.anchor_paths(Path::new("."));
        annex.anchor_paths(Path::new("."));
        if let Some(run) = &resumed {
            self.check_resumable(&plan, &annex, &run.manifest)?;
        }
        Ok((plan, annex, origin))
    }

    fn apply(&self, plan: &mut Plan, annex: &mut PlanAnnex) -> Result<()> {
        fn replace<T: Clone>(list: &mut Vec<T>, given: &[T]) {
            if !given.is_empty() {
                *list = given.to_vec();
            }
        }

        if !self.arms.is_empty() {
            (plan.arms, annex.arms) = Default::default();
        }
        for flag in &self.arms {
            let (arm, of_arm) = plan::parse_arm(flag)?;
            annex.set_arm(&arm.name, of_arm);
            plan.arms.push(arm);
        }
        replace(&mut plan.workloads, &self.workloads);
        replace(&mut plan.only, &self.only);
        replace(&mut plan.concurrency, &self.concurrency);
        replace(&mut plan.context, &self.context);
        plan.baseline = self.baseline.clone().or(plan.baseline.take());
        plan.corpus = self.corpus.clone().or(plan.corpus.take());
        plan.rounds = self.rounds.or(plan.rounds);
        plan.max_tokens = self.max_tokens.or(plan.max_tokens);
        match self.rate[..] {
            [] => {}
            [rate] => (plan.rate, annex.rates) = (Some(rate), Vec::new()),
            _ => (plan.rate, annex.rates) = (None, self.rate.clone()),
        }
        annex.mix |= self.mix;
        annex.trace = self.trace.clone().or(annex.trace.take());
        annex.sample = self.sample.or(annex.sample);
        annex.prompt_column = self.prompt_column.clone().or(annex.prompt_column.take());
        annex.reference = self.reference.clone().or(annex.reference.take());
        annex.marker = self.marker.or(annex.marker);
        plan.seed = self.seed.or(plan.seed);
        plan.limits.ttft_s = self.limit_ttft.or(plan.limits.ttft_s);
        plan.limits.decode_tok_s = self.limit_decode.or(plan.limits.decode_tok_s);
        plan.warmup = self.warmup.unwrap_or(plan.warmup);
        plan.timeout = self.timeout.unwrap_or(plan.timeout);
        plan.rest = self.rest.unwrap_or(plan.rest);
        plan.idle = self.idle.or(self.rest.filter(|&rest| rest == 0.0)).unwrap_or(plan.idle);
        plan.resident |= self.resident;

        if self.gate {
            plan.gate.get_or_insert_default();
        }
        match &mut plan.gate {
            Some(policy) => self.gate_options.apply(policy)?,
            None => ensure!(self.gate_options == Default::default(), "the gate's options need --gate"),
        }
        // The tour's own selection would hide most tasks from --only, and a trace needs none.
        if self.is_tour() && self.workloads.is_empty() && (!self.only.is_empty() || annex.trace.is_some()) {
            plan.workloads.clear();
        }
        if plan.workloads.is_empty() && annex.trace.is_none() {
            plan.workloads = vec![if plan.gate.is_some() { "gate" } else { "tasks" }.to_owned()];
        }
        Ok(())
    }

    fn check_resumable(&self, plan: &Plan, annex: &PlanAnnex, manifest: &Manifest) -> Result<()> {
        ensure!(
            self.out.is_none() || self.out == self.resume,
            "--resume writes to its own directory\n  help: leave out --out"
        );
        ensure!(
            self.shard.is_none() || self.shard == manifest.shard,
            "the run was another shard\n  help: leave out --shard"
        );
        ensure!(
            !plan.lacks_secrets() && !annex.lacks_secrets(),
            "this run's plan held a secret, which was not stored\n  help: give its plan and flags again, with --resume"
        );
        Ok(())
    }
}
