//! The measuring loop: rounds of blocks of batches.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tempfile::TempDir;

use super::arm::{self, Launcher, Ready};
use super::batch::{self, Load, Pending};
use super::fit::{self, Sizer};
use super::progress::Progress;
use super::request::Sender;
use super::server::Server;
use super::{Runner, generate, seed};
use crate::analysis::gate;
use crate::host::{self, Sampler};
use crate::plan::{Block, Plan, Unit};
use crate::store::{Batch, Outcome, Record, Reply, Run, Start};
use crate::workload::{self, Case, Padding};

/// Dropping it stops every server.
pub struct Rounds<'a> {
    runner: &'a mut Runner,
    /// By arm.
    live: BTreeMap<usize, Live>,
    /// Arms that could not start, and are not tried again.
    given_up: HashSet<usize>,
    /// Each distinct failure is shown once.
    shown: HashSet<String>,
    sizer: Sizer,
    sampler: Sampler,
    progress: Progress,
}

struct Live {
    sender: Sender,
    server: Option<Server>,
}

impl<'a> Rounds<'a> {
    pub fn new(runner: &'a mut Runner) -> Self {
        let (live, given_up, shown, sizer) = Default::default();
        Self { runner, live, given_up, shown, sizer, sampler: Sampler::start(), progress: Progress::start() }
    }

    /// An error here is the run directory's. An arm's trouble is recorded, and the others go on.
    pub async fn run(mut self) -> Result<()> {
        let mut first = 1;
        loop {
            let rounds = first..=self.runner.manifest.rounds;
            self.progress
                .expect(rounds.clone().flat_map(|round| self.blocks(round)).map(|block| self.work(&block.steps)).sum());
            for round in rounds {
                for block in self.blocks(round) {
                    self.run_block(block).await?;
                }
            }
            first = self.runner.manifest.rounds + 1;
            let Some(rounds) = self.next_look()? else { break };
            self.progress.note(&format!("Inconclusive after {} rounds; going on to {rounds}.", first - 1));
            self.runner.manifest.rounds = rounds;
            self.save()?;
        }
        self.live.clear();
        self.generate().await;
        Ok(())
    }

    fn plan(&self) -> &Plan {
        &self.runner.resolved.plan
    }

    fn save(&self) -> Result<()> {
        self.runner.writer.save(&self.runner.manifest)
    }

    /// A round's blocks, less what an earlier attempt finished.
    fn blocks(&self, round: u32) -> Vec<Block> {
        let mut blocks = self.runner.schedule.round(round);
        for block in &mut blocks {
            block.steps.retain(|(arm, unit)| !self.runner.ledger.is_finished(round, *arm, unit));
            block.arms.retain(|arm| block.steps.iter().any(|(stepping, _)| stepping == arm));
        }
        blocks
    }

    /// In decoded tokens, of which one costs about as much as eight of the prompt.
    fn work(&self, steps: &[(usize, Unit)]) -> u64 {
        let cases = steps.iter().flat_map(|(_, unit)| &self.runner.resolved.cases[unit.clone()]);
        cases
            .map(|case| {
                (case.estimated_prompt_tokens() / 8 + u64::from(case.info.max_tokens)) * u64::from(case.info.requests)
            })
            .sum()
    }

    /// A shard sees too little of the plan to decide.
    fn next_look(&self) -> Result<Option<u32>> {
        let Some(policy) = self.plan().gate.as_ref().filter(|_| self.runner.manifest.shard.is_none()) else {
            return Ok(None);
        };
        let summary = Run::open(self.runner.writer.dir())?.summarize()?;
        Ok(gate::next_rounds(policy, self.plan().rounds(), &summary)
            .filter(|&rounds| rounds > self.runner.manifest.rounds))
    }

    async fn run_block(&mut self, block: Block) -> Result<()> {
        for &arm in &block.arms {
            if !self.live.contains_key(&arm) && !self.given_up.contains(&arm) {
                self.bring_up(arm, block.round, None).await?;
            }
        }
        self.size(&block).await?;
        for &arm in &block.arms {
            self.warm_up(arm, block.round).await?;
        }
        for step @ (arm, unit) in &block.steps {
            let attempt = self.runner.ledger.attempt(block.round, unit);
            for position in unit.clone() {
                let case = self.runner.resolved.cases[position].clone();
                self.run_case(*arm, &case, block.round, attempt).await?;
            }
            self.progress.advance(self.work(std::slice::from_ref(step)));
        }
        if !self.runner.schedule.case_by_case {
            self.live.clear();
        }
        Ok(())
    }

    /// `cache` is that of the server being restarted; any other start gets an empty one.
    async fn bring_up(&mut self, arm: usize, round: u32, cache: Option<Arc<TempDir>>) -> Result<()> {
        let live = match &self.runner.arms[arm] {
            Ready::Attached(sender) => Ok((Live { sender: sender.clone(), server: None }, None)),
            Ready::Startable(launcher) => self.start(arm, launcher, round, cache).await,
        };
        let observed = live.and_then(|(live, start)| {
            let (identity, redactor) = (&mut self.runner.manifest.arms[arm], &self.runner.resolved.redactor);
            arm::observe(identity, live.sender.client.identity(), redactor)?;
            identity.starts.extend(start);
            identity.command = live.server.as_ref().map(|server| server.shown_command(redactor)).unwrap_or_default();
            Ok(live)
        });
        match observed {
            Ok(live) => {
                self.live.insert(arm, live);
                self.save()
            }
            Err(error) => {
                self.given_up.insert(arm);
                self.fail(arm, error)
            }
        }
    }

    async fn start(
        &self,
        arm: usize,
        launcher: &Launcher,
        round: u32,
        cache: Option<Arc<TempDir>>,
    ) -> Result<(Live, Option<Start>)> {
        let name = &self.plan().arms[arm].name;
        let idle = self.rest(name).await;
        self.progress.doing(format!("starting {name}"));
        let cache = match cache {
            Some(cache) => cache,
            None => Arc::new(TempDir::with_prefix("bench-cache-").context("cannot create its cache directory")?),
        };
        let (server, sender, load_time) =
            Server::start(launcher, cache, &self.runner.writer.log(name), &self.runner.resolved).await?;
        let start =
            Start { round, load_s: load_time.as_secs_f64(), memory_mib: server.pid().and_then(host::memory_mib), idle };
        Ok((Live { sender, server: Some(server) }, Some(start)))
    }

    /// Returns whether the machine became idle, if the plan asks to wait for that.
    async fn rest(&self, name: &str) -> Option<bool> {
        /// Ends the wait if the run is interrupted.
        struct StopOnDrop(Arc<AtomicBool>);
        impl Drop for StopOnDrop {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }

        self.progress.doing(format!("resting before {name}"));
        tokio::time::sleep(Duration::from_secs_f64(self.plan().rest)).await;
        let idle = Some(Duration::from_secs_f64(self.plan().idle)).filter(|idle| !idle.is_zero())?;
        self.progress.doing(format!("waiting for an idle machine before {name}"));
        let guard = StopOnDrop(Arc::default());
        let stop = Arc::clone(&guard.0);
        tokio::task::spawn_blocking(move || host::wait_until_idle(idle, 6 * idle, &stop)).await.ok()
    }

    /// Records an arm's trouble and stops its server. It gets a fresh one in the next round, unless given up.
    fn fail(&mut self, arm: usize, error: Error) -> Result<()> {
        self.live.remove(&arm);
        let identity = &mut self.runner.manifest.arms[arm];
        let message = self.runner.resolved.redactor.text(&format!("{error:#}"));
        self.progress.note(&format!("error: arm `{}`: {message}", identity.name));
        identity.errors.push(message);
        self.save()
    }

    /// Finds the padding of every case that has none yet, by preference on an arm that can count tokens.
    async fn size(&mut self, block: &Block) -> Result<()> {
        for (arm, unit) in &block.steps {
            let Runner { resolved, manifest, .. } = &mut *self.runner;
            let case = &resolved.cases[unit.start];
            let model = fit::model_key(&resolved.plan.arms[*arm]);
            let holds = |live: &Live| fit::exceeds_by_name(case, context(&resolved.plan, *arm, live)).is_none();
            let settled = fit::padding(manifest, model, case).is_some() || self.sizer.refusal(case, model).is_some();
            if settled || !self.live.get(arm).is_some_and(holds) {
                continue;
            }
            self.progress.doing(format!("sizing {}", case.info.id));
            let peers = self.live.iter().filter(|(peer, _)| fit::model_key(&resolved.plan.arms[**peer]) == model);
            let senders: Vec<&Sender> = peers.map(|(_, live)| &live.sender).collect();
            match self.sizer.size(case, model, manifest.seed, &senders).await {
                Ok(None) => {}
                Ok(Some(bytes)) => {
                    manifest.padding.entry(model.to_owned()).or_default().insert(case.sizing_key(), bytes);
                    self.save()?;
                }
                Err(error) => {
                    let error = error.context(format!("cannot size `{}`", case.info.id));
                    self.fail(*arm, error)?;
                }
            }
        }
        Ok(())
    }

    async fn warm_up(&mut self, arm: usize, round: u32) -> Result<()> {
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let Some(live) = self.live.get_mut(&arm).filter(|_| resolved.plan.warmup > 0) else { return Ok(()) };
        let name = &resolved.plan.arms[arm].name;
        self.progress.doing(format!("round {round}, warming up {name}"));
        for case in (0..resolved.plan.warmup).flat_map(|_| workload::warmups()) {
            let prompt = case.prompt(&seed::unique_marker(), Padding { seed: seed::random(), bytes: 0 });
            if let Err(error) = live.sender.ask(&prompt, case.info.max_tokens).await {
                let message = resolved.redactor.text(&format!("warning: arm `{name}`: a warm-up failed: {error:#}"));
                if self.shown.insert(message.clone()) {
                    self.progress.note(&message);
                }
                break;
            }
        }
        // Some servers know their context only once a request has loaded the model.
        if live.sender.client.identity().context_tokens.is_none() && round == 1 {
            live.sender.client.refresh_identity().await;
            manifest.arms[arm].server.context_tokens = live.sender.client.identity().context_tokens;
        }
        Ok(())
    }

    async fn run_case(&mut self, arm: usize, case: &Case, round: u32, attempt: u32) -> Result<()> {
        let info = &case.info;
        let name = self.plan().arms[arm].name.clone();
        let blank = Record {
            workload: info.workload.clone(),
            case: info.id.clone(),
            arm: name,
            round,
            attempt,
            ..Default::default()
        };
        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let Runner { resolved, manifest, .. } = &*self.runner;
        let model = fit::model_key(&resolved.plan.arms[arm]);
        let bytes = fit::padding(manifest, model, case);
        let (run_seed, padding) = (manifest.seed, Padding { seed: manifest.seed, bytes: bytes.unwrap_or(0) });
        let prompt = |index| case.prompt(&seed::marker(run_seed, round, info, index, attempt), padding);

        let obstacle = match &live.server {
            None if info.restart => Some("bench restarts only servers that it started".to_owned()),
            _ if let Some(reason) = self.sizer.refusal(case, model) => Some(reason.clone()),
            _ => fit::exceeds(case, || prompt(0), &live.sender.client, context(&resolved.plan, arm, live)).await,
        };
        if let Some(reason) = obstacle {
            let reply = Reply { outcome: Outcome::Skipped { reason }, ..Default::default() };
            let batch_started_ms = jiff::Timestamp::now().as_millisecond();
            return self.runner.writer.append(&Record {
                batch_started_ms,
                reply,
                batch: Some(Batch::default()),
                ..blank
            });
        }
        if info.restart {
            let cache = self.live.remove(&arm).and_then(|live| live.server).map(|server| Arc::clone(&server.cache));
            self.bring_up(arm, round, cache).await?;
        }

        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let request = |index| {
            let (body, request) = live.sender.build(case, &prompt(index), &self.runner.resolved.redactor);
            Pending { body, record: Record { index, request, ..blank.clone() } }
        };
        let requests = (0..info.requests).map(request).collect();
        let load = seed::arrivals(run_seed, round, info).map_or(Load::Closed(info.concurrency as usize), Load::Open);
        self.progress.doing(format!("round {round} of {}, {}, {}", self.runner.manifest.rounds, blank.arm, info.id));
        self.measure(arm, requests, &load).await
    }

    async fn measure(&mut self, arm: usize, requests: Vec<Pending>, load: &Load) -> Result<()> {
        let Some(live) = self.live.get(&arm) else { return Ok(()) };
        let Runner { resolved, writer, .. } = &mut *self.runner;
        let mut failures = Vec::new();
        let save = |mut record: Record| {
            if let Outcome::Failed { message, .. } = &mut record.reply.outcome {
                *message = resolved.redactor.text(message);
                failures.push(format!("warning: arm `{}` failed on `{}`: {message}", record.arm, record.case));
            }
            writer.append(&record)
        };
        let engine = live.server.as_ref().and_then(Server::pid);
        batch::run(&live.sender.client, requests, load, (&self.sampler, engine), save).await?;

        let failed = !failures.is_empty();
        if let Some(message) = failures.into_iter().find(|message| self.shown.insert(message.clone())) {
            self.progress.note(&message);
        }
        if let Some(server) = &live.server
            && let Err(error) = server.check_alive(failed).await
        {
            self.fail(arm, error)?;
        }
        Ok(())
    }

    /// A failure leaves the figure out; it is no fault of the server that was measured.
    async fn generate(&mut self) {
        for arm in (0..self.runner.arms.len()).filter(|arm| !self.given_up.contains(arm)) {
            let Runner { resolved, schedule, arms, manifest, writer, .. } = &*self.runner;
            let spec = &resolved.plan.arms[arm];
            let Some(generator) = generate::Generator::of(spec, &arms[arm]) else { continue };
            let mut generated = manifest.arms[arm].generated.clone();
            let cases = schedule.units.iter().flat_map(|unit| &resolved.cases[unit.clone()]);
            for case in cases.filter(|case| case.info.generate) {
                if generated.iter().any(|earlier| earlier.case == case.info.id) {
                    continue;
                }
                self.rest(&spec.name).await;
                self.progress.doing(format!("{}, {} with no server", spec.name, case.info.id));
                match generator.run(case, &writer.log(&spec.name), resolved).await {
                    Ok(rate) => generated.push(rate),
                    Err(error) => self
                        .progress
                        .note(&format!("warning: arm `{}`: its `generate` command gave no rate: {error:#}", spec.name)),
                }
            }
            self.runner.manifest.arms[arm].generated = generated;
        }
    }
}

/// What the server says that it holds, or else what the plan says.
fn context(plan: &Plan, arm: usize, live: &Live) -> Option<u64> {
    live.sender.client.identity().context_tokens.or(plan.arms[arm].context.map(|length| length.0))
}
