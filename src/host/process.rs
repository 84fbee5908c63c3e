//! A server that bench started, with everything that it starts in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, waitid};

use super::log::Log;
use super::os;
use super::tree::{TAG_VARIABLE, Tag, Tree};
use super::watchdog::Watchdog;
use crate::interrupt;

/// Time for a server to write its cache before it is killed.
const GRACE: Duration = Duration::from_secs(10);
/// A build has nothing to save.
const SCRIPT_GRACE: Duration = Duration::from_secs(1);

pub struct Process {
    /// Not reaped until it is stopped, so that its pid, which also names its group, cannot pass to another.
    child: Child,
    tag: Tag,
    log: Log,
    watchdog: Option<Watchdog>,
    stopped: bool,
    status: Option<ExitStatus>,
}

impl Process {
    /// Runs `argv` with no shell, in a process group of its own. Each line of output goes through `redact` to `log`.
    pub fn spawn(
        argv: &[String],
        env: &BTreeMap<String, String>,
        log: &Path,
        redact: impl Fn(&str) -> String + Send + 'static,
    ) -> Result<Self> {
        Self::spawn_with_scratch(argv, env, None, log, redact)
    }

    /// Runs a shell script in `dir` to its end, and then stops whatever it has left running.
    pub fn run_script(
        script: &str,
        dir: &Path,
        log: &Path,
        redact: impl Fn(&str) -> String + Send + 'static,
    ) -> Result<(ExitStatus, Self)> {
        // The outer shell adopts the script's daemons, and pauses before it exits so that they can be found as its children.
        const OUTER: &str = r#"sh -c "$1"; status=$?; trap '' TERM; kill -STOP $$; exit $status"#;
        let mut command = Command::new("sh");
        command.args(["-c", OUTER, "sh", script]).current_dir(dir);
        os::adopt_orphans(&mut command);
        let mut process = Self::start(command, None, log, redact)?;
        let mut tree = process.tree();
        let ended = interrupt::wait_for(|| {
            // Where no process can adopt orphans, this finds a daemon while its parent still lives.
            tree.scan();
            Ok(process.peek(WaitIdOptions::EXITED | WaitIdOptions::STOPPED))
        });
        tree.terminate(SCRIPT_GRACE);
        process.stop();
        ended?;
        Ok((process.status.context("its shell cannot be stopped")?, process))
    }

    /// [`Self::spawn`] for a process that uses a [`super::scratch_dir`], which then does not outlive a killed bench.
    pub(crate) fn spawn_with_scratch(
        argv: &[String],
        env: &BTreeMap<String, String>,
        scratch: Option<&Path>,
        log: &Path,
        redact: impl Fn(&str) -> String + Send + 'static,
    ) -> Result<Self> {
        let (program, arguments) = argv.split_first().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(env);
        Self::start(command, scratch, log, redact)
    }

    fn start(
        mut command: Command,
        scratch: Option<&Path>,
        log: &Path,
        redact: impl Fn(&str) -> String + Send + 'static,
    ) -> Result<Self> {
        let tag = Tag::new();
        let mut watchdog = Watchdog::start(&tag, scratch).context("cannot start the watchdog that stops a server")?;
        let (output, input) = std::io::pipe().context("cannot open a pipe")?;
        let log = Log::start(output, log, redact).with_context(|| format!("cannot write {}", log.display()))?;
        let child = command
            .env(TAG_VARIABLE, &tag.value)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            .spawn()
            .with_context(|| format!("cannot start `{}`", command.get_program().display()))?;
        if let Some(watchdog) = &mut watchdog {
            watchdog.guard(child.id());
        }
        Ok(Self { child, tag, log, watchdog, stopped: false, status: None })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// How the process itself ended, if it has. Its children may live on until [`Self::stop`].
    pub fn exited(&self) -> Option<ExitStatus> {
        if self.status.is_some() {
            return self.status;
        }
        let status = self.peek(WaitIdOptions::EXITED)?;
        status.exit_status().map(|code| code << 8).or(status.terminating_signal()).map(ExitStatus::from_raw)
    }

    /// Whether one of these events has happened to the process, which stays unreaped.
    fn peek(&self, events: WaitIdOptions) -> Option<WaitIdStatus> {
        let options = events | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()?
    }

    /// The last lines of its output, redacted.
    pub fn log_tail(&self, lines: usize) -> String {
        // Its last words may still be in the pipe.
        let dying = !self.stopped && self.exited().is_some();
        self.log.tail(lines, if dying { Duration::from_millis(500) } else { Duration::ZERO })
    }

    /// Whether a connection to this loopback port reaches its tree. `None` if nothing listens, or the system hides it.
    pub fn owns_port(&self, port: u16) -> Option<bool> {
        os::owns_port(&self.tree().scan(), port)
    }

    /// The files that its tree has mapped, shared libraries among them.
    pub fn mapped_files(&self) -> BTreeSet<PathBuf> {
        self.tree().scan().into_iter().flat_map(os::mapped_files).collect()
    }

    /// Ends the whole tree: SIGTERM, and SIGKILL after 10 s. Returns once it is gone and the log is complete.
    pub fn stop(&mut self) {
        self.stop_within(GRACE);
    }

    pub(super) fn stop_within(&mut self, grace: Duration) {
        if self.stopped {
            return;
        }
        self.tree().terminate(grace);
        self.stopped = true;
        self.watchdog = None;
        // The log ends when the last holder of the pipe has closed it.
        self.log.tail(0, Duration::from_secs(2));
        self.status = self.child.try_wait().ok().flatten();
    }

    fn tree(&self) -> Tree {
        Tree::new((!self.stopped).then(|| self.pid()), Some(self.tag.clone()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
