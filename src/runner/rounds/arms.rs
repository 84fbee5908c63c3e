//! An arm's life during the rounds: coming up, warming up and failing.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use tempfile::TempDir;

use super::{Live, Rounds};
use crate::host;
use crate::model::Start;
use crate::runner::arm::{Launcher, Ready};
use crate::runner::server::Server;
use crate::runner::{Runner, identity, rest, seed};
use crate::workload::{self, Padding};

impl Rounds<'_> {
    /// `cache` is that of the server being restarted; any other start gets an empty one.
    pub(super) async fn bring_up(&mut self, arm: usize, round: u32, cache: Option<Arc<TempDir>>) -> Result<()> {
        let live = match &self.runner.arms[arm] {
            Ready::Attached(sender) => Ok((Live { sender: sender.clone(), server: None }, None)),
            Ready::Startable(launcher) => self.start(arm, launcher, round, cache).await,
        };
        let observed = live.and_then(|(live, start)| {
            let (identity, redactor) = (&mut self.runner.manifest.arms[arm], &self.runner.resolved.redactor);
            identity::observe(identity, live.sender.client.identity(), redactor)?;
            if let Some(server) = &live.server {
                identity::observe_code(identity, server, live.sender.client.preset(), redactor)?;
            }
            identity.starts.extend(start);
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
        let idle = rest::before(name, self.plan(), &self.progress).await;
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

    /// Records an arm's trouble and stops its server. It gets a fresh one in the next round, unless given up.
    pub(super) fn fail(&mut self, arm: usize, error: Error) -> Result<()> {
        self.live.remove(&arm);
        let identity = &mut self.runner.manifest.arms[arm];
        let message = self.runner.resolved.redactor.text(&format!("{error:#}"));
        self.progress.note(&format!("error: arm `{}`: {message}", identity.name));
        identity.errors.push(message);
        self.save()
    }

    pub(super) async fn warm_up(&mut self, arm: usize, round: u32) -> Result<()> {
        let Runner { resolved, manifest, .. } = &mut *self.runner;
        let Some(live) = self.live.get_mut(&arm).filter(|_| resolved.plan.warmup > 0) else { return Ok(()) };
        let name = &resolved.plan.arms[arm].name;
        self.progress.doing(format!("round {round}, warming up {name}"));
        for case in (0..resolved.plan.warmup).flat_map(|_| workload::warmups()) {
            let prompt = case.prompt(&seed::unique_marker(), Padding { seed: seed::random(), bytes: 0 });
            if let Err(error) = live.sender.ask(&prompt, case.info.max_tokens).await {
                self.progress
                    .warn_once([resolved.redactor.text(&format!("arm `{name}`: a warm-up failed: {error:#}"))]);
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
}
