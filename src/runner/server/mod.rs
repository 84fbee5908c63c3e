//! A server that bench started: from its launch to its first reply, and to its end.

mod home;
mod setup;
mod start_log;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use super::arm::Launcher;
use super::identity::Code;
use super::request::Sender;
use super::seed;
use crate::host::{self, Process};
use crate::model::Prompt;
use crate::plan::{Redactor, Resolved};
use crate::preset::{Launch, Preset, Procedure};
use crate::text;
use crate::wire::{self, Client};
use home::SavedFiles;
use start_log::{StartLog, Trouble};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const LOG_LINES_SHOWN: usize = 12;

/// Dropping it stops the whole process group. The fields are dropped in their order.
pub struct Server {
    procedure: Procedure,
    process: Process,
    _saved: SavedFiles,
    /// A restart hands it on.
    pub cache: Arc<TempDir>,
    /// Its output up to its first reply.
    start_log: String,
    /// The model's context window, if the context had to be lowered to it.
    pub window: Option<u64>,
}

/// The server ended, or refused its first request. That is most often the model's doing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct LoadFailed(String);

#[derive(Debug, thiserror::Error)]
#[error("port {0} is held by a process that bench did not start, so it is not measured")]
struct PortTaken(u16);

impl Server {
    /// Returns once it has completed a request, with the time that this took.
    pub async fn start(
        launcher: &Launcher,
        cache: Arc<TempDir>,
        log: &Path,
        resolved: &Resolved,
    ) -> Result<(Self, Sender, Duration)> {
        let mut spare_ports = 2;
        // The context is lowered only once, so this ends.
        loop {
            if let Some(started) =
                Self::try_start(launcher, Arc::clone(&cache), log, resolved, &mut spare_ports).await?
            {
                return Ok(started);
            }
        }
    }

    /// `None` if the context turned out to exceed the model's window, and has been lowered for the next try; or if
    /// another program took the port between bench's choice of it and the server's start.
    async fn try_start(
        launcher: &Launcher,
        cache: Arc<TempDir>,
        log: &Path,
        resolved: &Resolved,
        spare_ports: &mut u32,
    ) -> Result<Option<(Self, Sender, Duration)>> {
        let port = host::free_port().context("cannot find a free port")?;
        let procedure = launcher.procedure(port, cache.path())?;
        let patience = resolved.plan.start_timeout.unwrap_or(resolved.plan.timeout.clamp(15.0, 1800.0));
        if launcher.uses_preset_command() {
            refuse_if_busy(&launcher.preset, &procedure.launch, Duration::from_secs_f64(patience)).await?;
        }
        let saved = SavedFiles::save(&procedure.restore)?;
        let env = home::environment(&procedure, cache.path())?;
        let (mut start_log, copy) = StartLog::new(launcher, procedure.window.clone(), resolved.redactor.clone());
        let launched = Instant::now();
        let process = Process::spawn_with_scratch(&procedure.launch.argv, &env, Some(cache.path()), log, copy)?;
        let window = launcher.window();
        let mut server = Self { procedure, process, _saved: saved, cache, start_log: String::new(), window };

        let first_reply = wire::within(Duration::from_secs_f64(patience), server.first_reply(launcher, port, resolved));
        let ready = tokio::select! {
            ready = first_reply => ready,
            () = start_log.until_trouble() => None,
        };
        let load_time = launched.elapsed();
        if let Some(Err(error)) = &ready {
            start_log.look_for_window(&error.to_string());
            // The reason may still be on its way to the log.
            sleep(4 * POLL_INTERVAL).await;
            server.process.log_tail(0);
        }
        let (text, trouble) = start_log.finish();
        server.start_log = text;
        let error = match (trouble, ready) {
            (Some(Trouble::ContextLowered), _) => return Ok(None),
            (_, Some(Ok((sender, import_time)))) => return Ok(Some((server, sender, load_time - import_time))),
            (Some(Trouble::Failed(cause)), _) => LoadFailed(format!("its model did not load: {cause}")).into(),
            (None, Some(Err(error))) => error,
            (None, None) => anyhow!("it did not answer within {patience} s\n  help: raise `start_timeout` in a plan"),
        };
        if *spare_ports > 0 && (error.is::<PortTaken>() || server.could_not_bind(port)) {
            *spare_ports -= 1;
            return Ok(None);
        }
        let help = &launcher.preset.startup.help;
        let has_help = error.is::<LoadFailed>() && !help.is_empty();
        Err(server.with_log(if has_help { anyhow!("{error}\n  help: {help}") } else { error }))
    }

    fn could_not_bind(&self, port: u16) -> bool {
        let log = self.start_log.to_lowercase();
        let says_so = ["address already in use", "couldn't bind", "eaddrinuse"].iter().any(|words| log.contains(words));
        self.death().is_some() && (says_so || TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err())
    }

    /// The root of the processes that hold the model; unknown if the launcher handed over to a daemon.
    pub fn pid(&self) -> Option<u32> {
        self.procedure.launch.stop.is_empty().then(|| self.process.pid())
    }

    pub fn code(&self, preset: &Preset) -> Code {
        let starts = &preset.libraries;
        let is_wanted = |file: &PathBuf| {
            file.file_name().is_some_and(|name| starts.iter().any(|start| name.to_string_lossy().starts_with(start)))
        };
        let mapped = if starts.is_empty() { Default::default() } else { self.process.mapped_files() };
        let program = self.procedure.launch.argv.first().and_then(host::find_program);
        Code {
            program: program.and_then(|program| program.canonicalize().ok()),
            libraries: mapped.into_iter().filter(is_wanted).collect(),
        }
    }

    pub fn shown_command(&self, redactor: &Redactor) -> Vec<String> {
        redactor.list(&self.procedure.launch.argv.iter().map(|word| self.without_cache(word)).collect::<Vec<_>>())
    }

    pub fn shown_variables(&self, redactor: &Redactor) -> BTreeMap<String, String> {
        let variables = self.procedure.launch.env.iter();
        variables.map(|(name, value)| (name.clone(), redactor.setting(name, &self.without_cache(value)))).collect()
    }

    /// Takes out the directory that differs from one start to the next.
    fn without_cache(&self, word: &str) -> String {
        word.replace(&*self.cache.path().to_string_lossy(), "{cache_dir}")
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
    /// time spent on what is no part of loading the model: importing it, and finding the fields that the server refuses.
    async fn first_reply(&self, launcher: &Launcher, port: u16, resolved: &Resolved) -> Result<(Sender, Duration)> {
        let (endpoint, launch) = (launcher.endpoint(port, resolved)?, &self.procedure.launch);
        loop {
            let ready = wire::is_ready(&endpoint, &launcher.preset).await;
            if let Some(status) = self.death() {
                bail!(LoadFailed(format!("its server ended before it was ready ({status})")));
            } else if ready {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        ensure!(self.pid().is_none() || self.process.owns_port(port) != Some(false), PortTaken(port));
        let importing = Instant::now();
        launch.set_up().await.map_err(|error| LoadFailed(format!("{error:#}")))?;
        let mut import_time = self.pid().map(|_| importing.elapsed()).unwrap_or_default();

        let (dialect, model) = (launcher.dialect.as_deref(), launch.model.as_deref());
        let silence = Duration::from_secs_f64(resolved.plan.timeout);
        let client = Client::connect(endpoint, &resolved.presets, dialect, model, silence).await?;
        let client = client.with_thinking(resolved.plan.thinking);
        check_loaded_model(launcher, &client).await?;
        let no_tools = self.procedure.no_tools.clone();
        let mut sender = Sender { client, extra: launcher.extra.clone(), shares_markers: false, no_tools };
        let hello = json!({"role": "user", "content": format!("{} Hello.", seed::unique_marker())});
        let hello = Prompt { messages: vec![hello], ..Prompt::default() };
        loop {
            let (_, reply) = sender.client.complete(sender.untimed_body(&hello, 2).to_string().into_bytes()).await;
            let negotiating = Instant::now();
            if sender.client.negotiate(&reply.outcome, &sender.extra).await {
                import_time += negotiating.elapsed();
                continue;
            }
            let Err(refused) = sender.accepted(reply) else { break };
            let cause = format!("its first request failed: {refused}");
            match refused.http_status {
                Some(503) if self.death().is_none() => sleep(POLL_INTERVAL).await,
                // A server that loads its model on demand fails now, often inside a stream.
                Some(500) | None => bail!(LoadFailed(cause)),
                _ => bail!(cause),
            }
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
        let Procedure { launch, cleanup, .. } = &self.procedure;
        for (program, arguments) in cleanup.iter().chain([&launch.stop]).filter_map(|command| command.split_first()) {
            let _ = Command::new(program).args(arguments).envs(&launch.env).stdin(Stdio::null()).output();
        }
    }
}

/// Starting an engine that has only one server would move the user's own, and stopping it would end it.
async fn refuse_if_busy(preset: &Preset, launch: &Launch, patience: Duration) -> Result<()> {
    let (Some(busy), Some(program)) = (&preset.startup.busy, launch.argv.first()) else { return Ok(()) };
    let mut command = tokio::process::Command::new(program);
    command.args(&busy.args).envs(&launch.env).stdin(Stdio::null()).kill_on_drop(true);
    let asked = || format!("`{program} {}` gave no answer", busy.args.join(" "));
    let output = wire::within(patience, command.output()).await.with_context(asked)?.with_context(asked)?;
    ensure!(
        String::from_utf8_lossy(&output.stdout).lines().all(|line| busy.prints.find(line).is_none()),
        "{} has one server, and it is running already\n  help: give the arm its URL, or stop it first",
        preset.engine
    );
    Ok(())
}

async fn check_loaded_model(launcher: &Launcher, client: &Client) -> Result<()> {
    let (Some(probe), Some(wanted)) = (&launcher.preset.startup.loaded_model, launcher.model()) else { return Ok(()) };
    match client.probe(probe).await {
        // `name@q4_k_m` is one variant of `name`.
        Some(loaded) if ![wanted, wanted.split('@').next().unwrap_or(wanted)].contains(&loaded.as_str()) => {
            let loaded = text::printable(&loaded);
            bail!("it loaded `{loaded}` in place of `{wanted}`\n  help: give the model's exact name")
        }
        _ => Ok(()),
    }
}
