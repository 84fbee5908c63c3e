//! An arm's rate with no server: a command that generates, and prints how fast.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::arm::Ready;
use super::progress::Progress;
use super::{Runner, rest, seed};
use crate::host::Process;
use crate::model::{Arm, Generated};
use crate::plan::Resolved;
use crate::preset::{self, LaunchValues};
use crate::workload::{Case, Padding};

/// Runs an arm's command on the cases that ask for it. A failure leaves the figure out; it is no fault of the server.
pub async fn add_rates(runner: &mut Runner, arm: usize, progress: &Progress) {
    let Runner { resolved, schedule, arms, manifest, writer, .. } = runner;
    let name = &resolved.plan.arms[arm].name;
    let Some(generator) = Generator::of(&resolved.plan.arms[arm], &arms[arm]) else { return };
    for case in schedule.units.iter().flat_map(|unit| &resolved.cases[unit.clone()]) {
        if !case.info.generate || manifest.arms[arm].generated.iter().any(|earlier| earlier.case == case.info.id) {
            continue;
        }
        rest::before(name, &resolved.plan, progress).await;
        progress.doing(format!("{name}, {} with no server", case.info.id));
        match generator.run(&case.with_replies(manifest), &writer.log(name), resolved).await {
            Ok(rate) => manifest.arms[arm].generated.push(rate),
            Err(error) => {
                progress.note(&format!("warning: arm `{name}`: its `generate` command gave no rate: {error:#}"))
            }
        }
    }
}

struct Generator<'a> {
    template: Vec<String>,
    model: Option<&'a str>,
    env: &'a BTreeMap<String, String>,
}

impl<'a> Generator<'a> {
    /// The arm's own command, or else its preset's.
    fn of(arm: &'a Arm, ready: &'a Ready) -> Option<Self> {
        let (presets, model) = match ready {
            Ready::Startable(launcher) => (launcher.generate_command(), launcher.model()),
            Ready::Attached(_) => (None, arm.model.as_deref()),
        };
        let template = arm.generate.clone().or(presets).filter(|template| !template.is_empty())?;
        Some(Self { template, model, env: &arm.env })
    }

    async fn run(&self, case: &Case, log: &Path, resolved: &Resolved) -> Result<Generated> {
        let prompt = case.prompt(&seed::unique_marker(), Padding { seed: 0, bytes: 0 });
        let texts: Vec<&str> = prompt.messages.iter().filter_map(|message| message["content"].as_str()).collect();
        let values = LaunchValues { model: self.model.map(str::to_owned), ..Default::default() };
        let argv = preset::expand_generate(&self.template, &values, &texts.join("\n\n"), case.info.max_tokens)?;
        let redactor = resolved.redactor.clone();
        let mut process = Process::spawn(&argv, self.env, log, move |line| redactor.text(line))?;
        let started = Instant::now();
        let status = loop {
            if let Some(status) = process.exited() {
                break status;
            }
            ensure!(started.elapsed().as_secs_f64() < resolved.plan.timeout, "it ran past the timeout");
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        process.stop();
        ensure!(status.success(), "it ended with {status}: {}", process.log_tail(3));
        let (tokens, tok_s) = preset::read_generated(&process.log_tail(20))
            .context("it printed no line such as `Generation: 256 tokens, 50.1 tokens-per-sec`")?;
        Ok(Generated { case: case.info.id.clone(), tokens, tok_s })
    }
}
