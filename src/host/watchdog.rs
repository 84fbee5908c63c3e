//! Stops a started server, and removes its cache, when bench dies without the chance to.
//!
//! Each server has a second copy of bench beside it, which waits on a pipe. However bench ends, the kernel closes
//! that pipe.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use tempfile::TempDir;

use super::tree::{Tag, Tree};

const ARGUMENT: &str = "--internal-watchdog";
const SCRATCH_PREFIX: &str = "bench-cache-";

/// Short, because whoever killed bench wants the machine back.
const GRACE: Duration = Duration::from_secs(2);

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Call first thing in `main`. In a watchdog it does the watching and exits; otherwise it lets this program start them.
pub fn enable_watchdog() {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [argument, value, since, scratch @ ..] = &arguments[..]
        && argument == ARGUMENT
        && let Ok(since) = since.to_string_lossy().parse()
    {
        watch(Tag { value: value.to_string_lossy().into(), since });
        for dir in scratch.iter().map(Path::new).filter(|dir| is_scratch(dir)) {
            let _ = std::fs::remove_dir_all(dir);
        }
        std::process::exit(0);
    }
    // This link outlives a rebuild that replaces the file.
    let program = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
    if let Ok(program) = program {
        let _ = PROGRAM.set(program);
    }
}

/// A new, empty directory for a server's cache. A watchdog removes only such a one, or a draft.
pub(crate) fn scratch_dir() -> io::Result<TempDir> {
    TempDir::with_prefix(SCRATCH_PREFIX)
}

fn is_scratch(dir: &Path) -> bool {
    dir.file_name().is_some_and(|name| {
        let name = name.to_string_lossy();
        name.starts_with(SCRATCH_PREFIX) || crate::file::is_draft(&name)
    })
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
    pub(super) fn start(tag: &Tag, scratch: Option<&Path>) -> io::Result<Option<Self>> {
        let Some(program) = PROGRAM.get() else { return Ok(None) };
        let mut command = Command::new(program);
        // In a group of its own, a kill aimed at bench's group misses it.
        command.arg0("bench").args([ARGUMENT, &tag.value, &tag.since.to_string()]).args(scratch).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Some(Self(command.spawn()?)))
    }

    /// Guards a draft, or a cache that has no server for the moment.
    pub fn of_scratch(dir: &Path) -> io::Result<Option<Self>> {
        Self::start(&Tag::new(), Some(dir))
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
