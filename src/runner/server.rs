//! A server that bench started: from its launch to its first reply, and to its end.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use super::arm::Launcher;
use super::request::Sender;
use super::seed;
use crate::host::{self, Process};
use crate::model::Prompt;
use crate::plan::{Redactor, Resolved};
use crate::preset::Launch;
use crate::wire::{self, Client};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const LOG_LINES_SHOWN: usize = 12;

/// Dropping it stops the whole process group.
pub struct Server {
    launch: Launch,
    process: Process,
    /// After `process`, so that it outlives it. A restart hands it on.
    pub cache: Arc<TempDir>,
}

impl Server {
    /// Returns once it has completed a request, with the time that this took.
    pub async fn start(
        launcher: &Launcher,
        cache: Arc<TempDir>,
        log: &Path,
        resolved: &Resolved,
    ) -> Result<(Self, Sender, Duration)> {
        let port = host::free_port().context("cannot find a free port")?;
        let launch = launcher.launch(port, cache.path())?;
        let redactor = resolved.redactor.clone();
        let launched = Instant::now();
        let process = Process::spawn_with_scratch(&launch.argv, &launch.env, Some(cache.path()), log, move |line| {
            redactor.text(line)
        })?;
        let server = Self { launch, process, cache };

        let patience = resolved.plan.start_timeout.unwrap_or(resolved.plan.timeout.clamp(15.0, 1800.0));
        let ready = wire::within(Duration::from_secs_f64(patience), server.first_reply(launcher, port, resolved)).await;
        let too_slow = || anyhow!("it did not answer within {patience} s\n  help: raise `start_timeout` in a plan");
        match ready.ok_or_else(too_slow).flatten() {
            Ok((sender, import_time)) => Ok((server, sender, launched.elapsed() - import_time)),
            Err(error) => Err(server.with_log(error)),
        }
    }

    /// The root of the processes that hold the model; unknown if the launcher handed over to a daemon.
    pub fn pid(&self) -> Option<u32> {
        self.launch.stop.is_empty().then(|| self.process.pid())
    }

    /// The program's file, after links.
    pub fn program(&self) -> Option<PathBuf> {
        host::find_program(self.launch.argv.first()?)?.canonicalize().ok()
    }

    /// The loaded libraries whose file names begin in one of these ways.
    pub fn libraries(&self, starts: &[String]) -> Vec<PathBuf> {
        let is_wanted = |file: &PathBuf| {
            file.file_name().is_some_and(|name| starts.iter().any(|start| name.to_string_lossy().starts_with(start)))
        };
        if starts.is_empty() { Vec::new() } else { self.process.mapped_files().into_iter().filter(is_wanted).collect() }
    }

    /// The launch command, without the directory that differs from one start to the next.
    pub fn shown_command(&self, redactor: &Redactor) -> Vec<String> {
        let cache = self.cache.path().to_string_lossy();
        redactor.list(&self.launch.argv.iter().map(|word| word.replace(&*cache, "{cache_dir}")).collect::<Vec<_>>())
    }

    /// An error with the end of the log, if it has died.
    pub async fn check_alive(&self, after_failure: bool) -> Result<()> {
        if after_failure {
            // Its sockets close a moment before its exit can be seen.
            sleep(4 * POLL_INTERVAL).await;
        }
        self.death().map_or(Ok(()), |status| Err(self.with_log(anyhow!("its server died ({status})"))))
    }

    fn death(&self) -> Option<ExitStatus> {
        self.process.exited().filter(|status| self.pid().is_some() || !status.success())
    }

    /// A health route may answer while the model still loads, so only a real completion counts. Also returns the
    /// time spent importing the model, which is no part of loading it.
    async fn first_reply(&self, launcher: &Launcher, port: u16, resolved: &Resolved) -> Result<(Sender, Duration)> {
        let endpoint = launcher.endpoint(port, resolved)?;
        loop {
            let ready = wire::is_ready(&endpoint, &launcher.preset).await;
            if let Some(status) = self.death() {
                bail!("its server ended before it was ready ({status})");
            } else if ready {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        ensure!(
            self.pid().is_none() || self.process.owns_port(port) != Some(false),
            "port {port} is held by a process that bench did not start, so it is not measured"
        );
        let importing = Instant::now();
        self.launch.set_up().await?;
        let import_time = self.pid().map(|_| importing.elapsed()).unwrap_or_default();

        let (dialect, model) = (launcher.dialect.as_deref(), self.launch.model.as_deref());
        let silence = Duration::from_secs_f64(resolved.plan.timeout);
        let client = Client::connect(endpoint, &resolved.presets, dialect, model, silence).await?;
        let mut sender = Sender { client, extra: launcher.extra.clone(), shares_markers: false };
        let hello = json!({"role": "user", "content": format!("{} Hello.", seed::unique_marker())});
        let hello = Prompt { messages: vec![hello], tools: Vec::new() };
        while let Err(refused) = sender.ask(&hello, 2).await {
            let is_loading = refused.http_status == Some(503) && self.death().is_none();
            ensure!(is_loading, "its first request failed: {refused}");
            sleep(POLL_INTERVAL).await;
        }
        sender.client.refresh_identity().await;
        Ok((sender, import_time))
    }

    fn with_log(&self, error: Error) -> Error {
        let lines: String =
            self.process.log_tail(LOG_LINES_SHOWN).lines().map(|line| format!("\n    {line}")).collect();
        if lines.is_empty() { error } else { anyhow!("{error:#}\n  its log ends:{lines}") }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((program, arguments)) = self.launch.stop.split_first() {
            let mut stop = Command::new(program);
            let _ = stop.args(arguments).envs(&self.launch.env).stdin(Stdio::null()).output();
        }
    }
}
