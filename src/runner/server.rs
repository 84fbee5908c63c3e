//! A server that bench started: from its launch to its first reply, and to its end.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::arm::Launcher;
use super::request::Sender;
use super::seed;
use crate::host::{self, Process};
use crate::plan::{Redactor, Resolved};
use crate::wire::{self, Client, Endpoint};
use crate::workload::Prompt;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const LOG_LINES_SHOWN: usize = 12;

/// Dropping it stops the whole process group.
pub struct Server {
    pub sender: Sender,
    argv: Vec<String>,
    pub load_time: Duration,
    pub process: Process,
    /// Last, so that it outlives the process. A restart hands it on.
    pub cache: Arc<TempDir>,
}

impl Server {
    pub async fn start(launcher: &Launcher, cache: Arc<TempDir>, log: &Path, resolved: &Resolved) -> Result<Self> {
        let port = host::free_port().context("cannot find a free port")?;
        let launch = launcher.launch(port, cache.path())?;
        let redactor = resolved.redactor.clone();
        let launched = Instant::now();
        let mut process = Process::spawn(&launch.argv, &launch.env, log, move |line| redactor.text(line))?;

        let patience = resolved.plan.start_timeout.unwrap_or(resolved.plan.timeout.clamp(15.0, 1800.0));
        let ready = timeout(Duration::from_secs_f64(patience), first_reply(launcher, &mut process, port, resolved)).await;
        let too_slow = |_| anyhow!("it did not answer within {patience} s\n  help: raise `start_timeout` in a plan");
        match ready.map_err(too_slow).flatten() {
            Ok(sender) => Ok(Self { sender, argv: launch.argv, load_time: launched.elapsed(), process, cache }),
            Err(error) => Err(with_log(error, &mut process)),
        }
    }

    /// The launch command, without what differs from one start to the next.
    pub fn shown_command(&self, redactor: &Redactor) -> Vec<String> {
        let cache = self.cache.path().to_string_lossy();
        self.argv.iter().map(|word| redactor.text(&word.replace(&*cache, "{cache_dir}"))).collect()
    }

    /// An error with the end of the log, if the process has ended.
    pub async fn check_alive(&mut self, after_failure: bool) -> Result<()> {
        if after_failure {
            // Its sockets close a moment before its exit can be seen.
            sleep(4 * POLL_INTERVAL).await;
        }
        match self.process.exited() {
            Some(status) => Err(with_log(anyhow!("its server died ({status})"), &mut self.process)),
            None => Ok(()),
        }
    }
}

/// A health route may answer while the model still loads, so only a real completion counts.
async fn first_reply(launcher: &Launcher, process: &mut Process, port: u16, resolved: &Resolved) -> Result<Sender> {
    let endpoint = Endpoint::parse(&format!("http://127.0.0.1:{port}"), launcher.api_key.clone())?;
    while !wire::is_ready(&endpoint, &launcher.preset).await {
        if let Some(status) = process.exited() {
            bail!("its server ended before it was ready ({status})");
        }
        sleep(POLL_INTERVAL).await;
    }
    ensure!(
        process.owns_port(port) != Some(false),
        "port {port} is held by a process that bench did not start, so it is not measured"
    );
    let silence = Duration::from_secs_f64(resolved.plan.timeout);
    let client = Client::connect(endpoint, &resolved.presets, launcher.dialect.as_deref(), None, silence).await?;
    let mut sender = Sender { client, extra: launcher.extra.clone(), shares_markers: false };
    let hello = json!({"role": "user", "content": format!("{} Hello.", seed::unique_marker())});
    sender.ask(&Prompt { messages: vec![hello], tools: Vec::new() }, 2).await.context("its first request failed")?;
    sender.client.refresh_identity().await;
    Ok(sender)
}

fn with_log(error: anyhow::Error, process: &mut Process) -> anyhow::Error {
    process.stop();
    let lines: String = process.log_tail(LOG_LINES_SHOWN).lines().map(|line| format!("\n    {line}")).collect();
    if lines.is_empty() { error } else { anyhow!("{error:#}\n  its log ends:{lines}") }
}
