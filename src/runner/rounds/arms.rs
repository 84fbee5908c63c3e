//! An arm's life during the rounds: coming up, warming up, staying the same and failing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use tempfile::TempDir;

use super::{Live, Rounds};
use crate::host;
use crate::model::{Record, Reply, Start, WarmUp};
use crate::runner::arm::{Launcher, Ready};
use crate::runner::identity::Changed;
use crate::runner::recall::History;
use crate::runner::recording::{BatchName, Recording};
use crate::runner::server::Server;
use crate::runner::{Runner, identity, rest, seed};
use crate::store::Aside;
use crate::workload::{self, Padding};

impl Rounds<'_> {
    /// `cache` is that of the server being restarted; any other start gets an empty one.
    pub(super) async fn bring_up(&mut self, arm: usize, round: u32, cache: Option<Arc<TempDir>>) -> Result<()> {
        let live = match &self.runner.arms[arm] {
            Ready::Attached(sender) => {
                self.live.insert(arm, Live::new(sender.clone(), None));
                return match self.confirm(arm).await? {
                    Ok(_) => Ok(()),
                    Err(change) => self.sit_out(arm, &change),
                };
            }
            Ready::Startable(launcher) => {
                let began = Instant::now();
                let started = self.start(arm, launcher, round, cache).await;
                self.progress.foresee(|it| (it.started, it.starting) = (it.started + 1, it.starting + began.elapsed()));
                self.starting_s += began.elapsed().as_secs_f64();
                started
            }
        };
        let observed = match live {
            Ok((live, start)) => self.observe(arm, &live, start).await.map(|()| live),
            Err(error) => Err(error),
        };
        match observed {
            Ok(live) => {
                self.histories[arm] = History::default();
                self.live.insert(arm, live);
                self.save()
            }
            Err(error) => {
                self.given_up.insert(arm);
                self.fail(arm, error)
            }
        }
    }

    /// Notes what a server that has just started is, and how it says that it runs.
    async fn observe(&mut self, arm: usize, live: &Live, start: Start) -> Result<()> {
        let Runner { resolved, arms, manifest, .. } = &mut *self.runner;
        let (Some(server), Ready::Startable(launcher)) = (&live.server, &arms[arm]) else { return Ok(()) };
        let (identity, client, redactor) = (&mut manifest.arms[arm], &live.sender.client, &resolved.redactor);
        identity::observe(identity, client.identity(), redactor)?;
        // Only now is a repository sure to have been downloaded.
        identity.server.quantization = identity.server.quantization.take().or_else(|| launcher.precision());
        identity::observe_code(identity, server.code(client.preset()), redactor)?;
        identity::observe_projector(&mut identity.serving, launcher.projector_sha256.as_deref())?;
        identity.command = server.shown_command(redactor);
        identity.starts.push(start);
        identity.serving.variables = server.shown_variables(redactor);
        identity.serving.partial_draft_counts = client.preset().quirks.partial_draft_counts;
        server.describe(&mut identity.serving, launcher, client, redactor).await;
        if let Some(mib) = server.pid().and_then(host::mapped_weights_mib) {
            let most = identity.mapped_weights_mib.get_or_insert_default();
            *most = most.max(mib);
        }
        Ok(())
    }

    async fn start(
        &self,
        arm: usize,
        launcher: &Launcher,
        round: u32,
        cache: Option<Arc<TempDir>>,
    ) -> Result<(Live, Start)> {
        let name = &self.plan().arms[arm].name;
        let guard = cache.as_ref().map(|cache| host::Watchdog::of_scratch(cache.path()));
        let idle = rest::before(name, self.plan(), &self.progress).await;
        drop(guard);
        self.progress.doing(format!("starting {name}"));
        let cache = match cache {
            Some(cache) => cache,
            None => Arc::new(host::scratch_dir().context("cannot create its cache directory")?),
        };
        let (server, sender, load_time) =
            Server::start(launcher, cache, &self.runner.writer.log(name), &self.runner.resolved).await?;
        let start =
            Start { round, load_s: load_time.as_secs_f64(), memory_mib: server.pid().and_then(host::memory_mib), idle };
        Ok((Live::new(sender, Some(server)), start))
    }

    /// Lets a batch count, if the server that answered it is still the arm's own.
    pub(super) async fn close_batch(&mut self, arm: usize, recording: Recording) -> Result<()> {
        let Recording { closing: Some(closing), failures } = recording else { return Ok(()) };
        let name = BatchName::of(&closing);
        match self.confirm(arm).await? {
            Ok(true) => self.runner.unconfirmed.retain(|batch| batch.0 != name.0),
            Ok(false) => drop(self.runner.unconfirmed.insert(name)),
            Err(change) => {
                self.runner.unconfirmed.insert(name);
                self.runner.writer.append(&Record { batch: None, ..closing })?;
                return self.sit_out(arm, &change);
            }
        }
        self.runner.writer.append(&closing)?;

        let failed = !failures.is_empty();
        self.progress.warn_once(failures);
        if let Some(server) = self.live.get(&arm).and_then(|live| live.server.as_ref())
            && let Err(error) = server.check_alive(failed).await
        {
            self.fail(arm, error)?;
        }
        Ok(())
    }

    /// Whether the arm is known to be what it was. A started server is one process throughout, and is not asked.
    async fn confirm(&mut self, arm: usize) -> Result<Result<bool, Changed>> {
        let Some(Live { sender, server: None, .. }) = self.live.get(&arm) else { return Ok(Ok(true)) };
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let known = &mut manifest.arms[arm].serving.facts;
        let known_before = known.len();
        let confirmed = identity::confirm(&sender.client, known, &resolved.redactor).await;
        if known.len() > known_before {
            self.save()?;
        }
        Ok(confirmed)
    }

    /// Takes out every batch since the arm's server was last confirmed. It is asked again in the next round.
    fn sit_out(&mut self, arm: usize, change: &Changed) -> Result<()> {
        let Runner { manifest, writer, unconfirmed, .. } = &mut *self.runner;
        let identity = &manifest.arms[arm];
        let doubtful: HashSet<BatchName> = unconfirmed.extract_if(|batch| batch.0 == identity.name).collect();
        if !doubtful.is_empty() {
            writer.set_aside(Aside::Swapped, |record| doubtful.contains(&BatchName::of(record)))?;
        }
        let message = format!(
            "{}, so the rounds since then are left out\n  help: restore it, and complete the run with --resume",
            change.cause()
        );
        if identity.errors.last() == Some(&message) {
            self.live.remove(&arm);
            return Ok(());
        }
        self.fail(arm, Error::msg(message))
    }

    /// Records an arm's trouble and stops its server. It gets a fresh one in the next round, unless given up.
    pub(super) fn fail(&mut self, arm: usize, error: Error) -> Result<()> {
        self.live.remove(&arm);
        let identity = &mut self.runner.manifest.arms[arm];
        let message = self.runner.resolved.redactor.text(&format!("{error:#}"));
        self.progress.note(&format!("error: arm `{}`: {message}", identity.name));
        identity.errors.push(message);
        self.save()
    }

    /// Returns whether the server answered.
    pub(super) async fn warm_up(&mut self, arm: usize, round: u32, times: u32) -> bool {
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let Some(live) = self.live.get_mut(&arm).filter(|_| times > 0) else { return false };
        let name = &resolved.plan.arms[arm].name;
        self.progress.doing(format!("round {round}, warming up {name}"));
        let has_turns = resolved.cases.iter().any(|case| case.info.turn.is_some());
        for case in (0..times).flat_map(|_| workload::warmups()) {
            let prompt = case.prompt(&seed::unique_marker(), Padding { seed: seed::random(), bytes: 0 });
            match live.sender.ask(&prompt, case.info.max_tokens).await {
                Ok(reply) if has_turns => {
                    let best = manifest.arms[arm].serving.warm_up.get_or_insert_default();
                    *best = best.best(pace_of(&reply));
                }
                Ok(_) => {}
                Err(error) => {
                    self.progress
                        .warn_once([resolved.redactor.text(&format!("arm `{name}`: a warm-up failed: {error:#}"))]);
                    return false;
                }
            }
        }
        // Some servers know their context only once a request has loaded the model.
        if live.sender.client.identity().context_tokens.is_none() && round == 1 {
            live.sender.client.refresh_identity().await;
            manifest.arms[arm].server.context_tokens = live.sender.client.identity().context_tokens;
        }
        true
    }
}

fn pace_of(reply: &Reply) -> WarmUp {
    const FEWEST_READS: usize = 4;
    let times: Vec<f64> = reply.reads.iter().map(|read| read.at_ns as f64 / 1e9).collect();
    let tokens = reply.usage.completion_tokens.unwrap_or(0).max(times.len() as u64);
    let token_s = (times.len() >= FEWEST_READS).then(|| (times[times.len() - 1] - times[0]) / (tokens - 1) as f64);
    WarmUp { first_output_s: times.first().copied(), token_s }
}
