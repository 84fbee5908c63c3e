//! The flags of `bench run`, and the plan that they make.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::PlanFlags;
use crate::cli::{gate, init};
use crate::model::{Budget, Manifest, Plan, Shard};
use crate::plan::{Origin, typed_path};
use crate::store::{Run, ownership};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bench run
  bench run --arm base=http://127.0.0.1:8080 --arm ours=builtin,model=model.gguf,draft=lookup
  bench run --gate --arm old=builtin,bin=old/bench,model=m.gguf --arm new=builtin,model=m.gguf
  bench run --build make --arm 'new=llama.cpp,rev=HEAD,bin={checkout}/server,model=m.gguf'
  bench run plan.toml --workload context --context 1K,8K,32K --dry-run
  bench run --resume results/my-run

Exit codes: 0 done, 1 regressed, 2 bad input, 3 requests or an engine failed, 4 inconclusive, 130 interrupted.";

/// Measure engines on the same work; with no arms, take a short tour of the built-in engine
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An engine to measure, with any ,key=value after it; the first is the baseline
    ///
    /// TARGET is the URL of a running server, `builtin`, a preset (see `bench list`) or `command`. Keys: model, draft,
    /// api_key_env, headers.NAME, certificate, route, unlisted, request, dialect, context, baseline, labels.NAME, and
    /// for a started arm bin, args, env, parallel, command, generate, rev and release. With rev=COMMIT, {checkout}
    /// stands for the folder in which bench has built that commit. release=VERSION installs a Python engine with uv.
    #[arg(long = "arm", value_name = "NAME=TARGET")]
    arms: Vec<String>,
    /// The arm that the others are compared with
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    #[command(flatten)]
    flags: PlanFlags,
    /// Fit the rounds and cases to this time: 10m
    ///
    /// Downloads and builds do not count.
    #[arg(long, value_name = "TIME")]
    budget: Option<Budget>,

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
        self.flags.file.is_none() && self.arms.is_empty() && self.resume.is_none()
    }

    /// The plan file, the resumed run's plan or the tour, with the flags on top.
    pub fn plan(&self, resumed: Option<&Run>) -> Result<(Plan, Origin)> {
        let (mut plan, origin) = match (&self.flags.file, &resumed) {
            (Some(file), _) => Origin::read(file)?,
            (None, Some(run)) => (run.manifest.plan.clone(), Origin::default()),
            (None, None) if self.is_tour() => {
                (text::parse_toml(init::example("tour")?, "the tour")?, Origin::default())
            }
            (None, None) => Default::default(),
        };
        ensure!(!(self.gate && self.is_tour()), "--gate needs two arms\n  help: name them with --arm, or in a plan");
        self.apply(&mut plan)?;
        plan.anchor_paths(Path::new("."));
        if let Some(run) = &resumed {
            // A run goes on with the metrics that were the default when it began.
            if let Some((gate, stored)) = plan.gate.as_mut().zip(run.manifest.plan.gate.as_ref()) {
                gate.metrics = gate.metrics.take().or(stored.metrics.clone());
            }
            // It also keeps what its budget chose.
            let stored = &run.manifest.plan;
            if stored.budget.is_some() {
                (plan.budget, plan.rounds, plan.skip) = (stored.budget, stored.rounds, stored.skip.clone());
                plan.gate.iter_mut().for_each(|policy| policy.max_rounds = stored.rounds());
            }
            self.check_resumable(&plan, &run.manifest)?;
        }
        Ok((plan, origin))
    }

    /// What `plan` would do only on the word of a resumed run that is not the user's own.
    pub fn withheld(&self, plan: &Plan, resumed: &Run) -> Result<Vec<String>> {
        if self.flags.file.is_some() || ownership::is_own(&resumed.manifest) {
            return Ok(Vec::new());
        }
        ownership::check_inputs(plan)?;
        let mut given = Plan::default();
        self.flags.apply(self.arms.iter().map(|flag| flag.parse()).collect::<Result<_>>()?, &mut given);
        if given.arms.iter().any(|arm| arm.rev.is_some()) {
            given.repo.get_or_insert_with(|| ".".to_owned());
        }
        given.anchor_paths(Path::new("."));
        let (mut actions, granted) = (ownership::actions(plan), ownership::actions(&given));
        actions.retain(|action| !granted.contains(action));
        Ok(actions)
    }

    fn apply(&self, plan: &mut Plan) -> Result<()> {
        self.flags.apply(self.arms.iter().map(|flag| flag.parse()).collect::<Result<_>>()?, plan);
        plan.baseline = self.baseline.clone().or(plan.baseline.take());
        plan.budget = self.budget.or(plan.budget);
        ensure!(
            plan.budget.is_none() || self.shard.is_none(),
            "the shards of a run must have the same rounds and cases, so they take no budget\n  help: leave one out"
        );
        if self.gate {
            plan.gate.get_or_insert_default();
        }
        match &mut plan.gate {
            Some(policy) => self.gate_options.apply(policy)?,
            None => ensure!(self.gate_options == Default::default(), "the gate's options need --gate"),
        }
        // The tour's own selection would hide most tasks from --only, and a trace needs none.
        if self.is_tour() && self.flags.workloads.is_empty() && (!self.flags.only.is_empty() || plan.trace.is_some()) {
            plan.workloads.clear();
        }
        if plan.workloads.is_empty() && plan.trace.is_none() {
            plan.workloads = vec![if plan.gate.is_some() { crate::workload::REGRESSION } else { "tasks" }.to_owned()];
        }
        Ok(())
    }

    fn check_resumable(&self, plan: &Plan, manifest: &Manifest) -> Result<()> {
        ensure!(
            self.out.is_none() || self.out == self.resume,
            "--resume writes to its own directory\n  help: leave out --out"
        );
        ensure!(
            self.shard.is_none() || self.shard == manifest.shard,
            "the run was another shard\n  help: leave out --shard"
        );
        ensure!(
            !plan.lacks_secrets(),
            "this run's plan held a secret, which was not stored\n  help: give its plan and flags again, with --resume"
        );
        Ok(())
    }
}
