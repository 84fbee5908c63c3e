//! What `bench bisect`, `bench history` and `bench tune` share.

use anyhow::{Result, ensure};

use super::run::{PlanFlags, command_line};
use super::{Exit, complain, gate, note};
use crate::commits::{self, DiskFull, Package, Repository, Unbuilt};
use crate::interrupt::{self, Interrupted};
use crate::jobs::compare::BrokeOff;
use crate::model::{Arm, Commit};
use crate::plan::{Origin, Redactor};
use crate::preset::Presets;
use crate::series::{BrokenEnd, Template};

#[derive(Debug, clap::Args)]
#[group(id = "series_flags")]
pub struct Flags {
    #[command(flatten)]
    pub plan: PlanFlags,
    /// Try again what did not build, start or answer when this command last ran
    #[arg(long)]
    retry_failed: bool,
}

impl Flags {
    /// The plan's file with the flags on top. Any `arms` replace the file's.
    pub fn template(&self, arms: Vec<Arm>, default_workload: &str) -> Result<Template> {
        let (mut plan, origin) = self.plan.file.as_deref().map(Origin::read).transpose()?.unwrap_or_default();
        self.plan.apply(arms, &mut plan);
        let has_default_workload = plan.workloads.is_empty() && plan.trace.is_none();
        if has_default_workload {
            plan.workloads = vec![default_workload.to_owned()];
        }
        plan.baseline = None;
        plan.anchor_paths(".".as_ref());
        let policy = plan.gate.take().unwrap_or_default();
        let redactor = Redactor::new(&plan);
        let (command, retry_failed) = (command_line(), self.retry_failed);
        Ok(Template { plan, origin, policy, command, has_default_workload, retry_failed, redactor })
    }

    /// [`Self::template`], for one arm that is to be built at the commits of `range`. An arm that takes nothing from a
    /// checkout, and whose engine is a Python package, follows its releases and has no repository.
    pub fn template_for_range(
        &self,
        arm: Option<&str>,
        range: &str,
        options: &gate::Options,
    ) -> Result<(Template, Vec<Commit>, Option<Repository>)> {
        let mut template =
            self.template(arm.map(str::parse).into_iter().collect::<Result<_>>()?, crate::workload::REGRESSION)?;
        template.policy = options.series_policy(template.policy)?;
        ensure!(
            template.plan.arms.len() == 1,
            "this takes one arm, which it builds at each commit\n  help: for example, \
             --arm 'ours=llama.cpp,bin={{checkout}}/build/bin/llama-server,model=m.gguf'"
        );
        ensure!(template.plan.budget.is_none(), "a search of a range takes no budget\n  help: remove it from the plan");
        // As under a gate, two arms stay running if they fit.
        template.plan.restart.get_or_insert(false);
        let (plan, arm) = (&template.plan, &template.plan.arms[0]);
        ensure!(arm.rev.is_none(), "the range gives the commits\n  help: remove `rev` from the arm");
        ensure!(arm.release.is_none(), "the range gives the releases\n  help: remove `release` from the arm");
        if !arm.names_checkout()
            && plan.build.is_none()
            && plan.repo.is_none()
            && let Ok(package) = Package::of(arm, &Presets::load(&toml::Table::try_from(&plan.preset)?)?)
        {
            let releases = package.range(range)?;
            return Ok((template, releases, None));
        }
        commits::check_names_checkout(arm)?;
        let repository = Repository::open(plan.repo.as_deref())?;
        Ok((template, repository.range(range)?, Some(repository)))
    }
}

/// Runs a job, and gives each way in which it can stop its exit code.
pub fn conduct(template: Template, job: impl FnOnce(Template, &Redactor) -> Result<Exit>) -> Result<Exit> {
    let redactor = template.redactor.clone();
    interrupt::watch()?;
    job(template, &redactor).or_else(|error| {
        // A terminal's Ctrl-C also reaches git, whose failure is then no news.
        if error.is::<Interrupted>() || interrupt::check().is_err() {
            note("Interrupted. What was measured is saved, and the same command goes on from there.");
            return Ok(Exit::Interrupted);
        }
        if error.is::<BrokenEnd>() || error.is::<Unbuilt>() || error.is::<DiskFull>() || error.is::<BrokeOff>() {
            complain(&error);
            return Ok(Exit::Failed);
        }
        Err(error)
    })
}
