//! Stops a started server when bench dies without the chance to.
//!
//! Each server has a second copy of bench beside it, which waits on a pipe. However bench ends, the kernel closes
//! that pipe.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use super::tree::{Tag, Tree};

const ARGUMENT: &str = "--internal-watchdog";

/// Short, because whoever killed bench wants the machine back.
const GRACE: Duration = Duration::from_secs(2);

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Call first thing in `main`. In a watchdog it does the watching and exits; otherwise it lets this program start them.
pub fn enable_watchdog() {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    if let [argument, value, since] = &arguments[..]
        && argument == ARGUMENT
        && let Ok(since) = since.parse()
    {
        watch(Tag { value: value.clone(), since });
        std::process::exit(0);
    }
    // This link outlives a rebuild that replaces the file.
    let program = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
    if let Ok(program) = program {
        let _ = PROGRAM.set(program);
    }
}

fn watch(tag: Tag) {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut lines = io::stdin().lines().map_while(Result::ok);
    // If bench died before it could name the server, the tag still finds it.
    let mut tree = Tree::new(lines.next().and_then(|line| line.parse().ok()), Some(tag));
    lines.for_each(drop);
    tree.terminate(GRACE);
}

/// Dropping it calls the watch off.
pub struct Watchdog(Child);

impl Watchdog {
    /// `None` in a program that has not called [`enable_watchdog`].
    pub fn start(tag: &Tag) -> io::Result<Option<Self>> {
        let Some(program) = PROGRAM.get() else { return Ok(None) };
        let mut command = Command::new(program);
        // In a group of its own, a kill aimed at bench's group misses it.
        command.arg0("bench").args([ARGUMENT, &tag.value, &tag.since.to_string()]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Some(Self(command.spawn()?)))
    }

    pub fn guard(&mut self, pid: u32) {
        if let Some(pipe) = &mut self.0.stdin {
            let _ = pipe.write_all(format!("{pid}\n").as_bytes());
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
