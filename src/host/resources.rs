//! What a run needs from the machine: programs, a port, file descriptors, and no sleep.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rlimit::Resource;

/// The executable that a shell would run for this name. Links stay unresolved: a virtual environment depends on it.
pub fn find_program(name_or_path: impl AsRef<Path>) -> Option<PathBuf> {
    std::path::absolute(which::which(name_or_path.as_ref()).ok()?).ok()
}

/// A loopback port that is free now. Another program may still take it: see [`super::Process::owns_port`].
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Makes room for `streams` connections at once, here and in the servers started from now on.
pub fn raise_open_file_limit(streams: u32) -> Result<()> {
    const OTHER_FILES: u64 = 48;
    let needed = u64::from(streams) + OTHER_FILES;
    // Finished connections linger in the pool while new ones open.
    let wanted = 2 * needed + 1024;
    let mut limit = rlimit::increase_nofile_limit(wanted).context("cannot raise the limit on open files")?;
    // `ulimit -n` lowers the hard limit too, which a privileged process may undo.
    if limit < needed && Resource::NOFILE.set(wanted, wanted).is_ok() {
        limit = wanted;
    }
    ensure!(
        limit >= needed,
        "a concurrency of {streams} needs {needed} open files, and the hard limit is {limit}\n  \
         help: lower --concurrency, or start from a shell whose `ulimit -Hn` is at least {needed}"
    );
    Ok(())
}

/// Keeps a Mac from sleeping until it is dropped, or bench dies. Elsewhere it does nothing.
#[must_use]
pub struct KeepAwake(Option<Child>);

impl KeepAwake {
    pub fn start() -> Self {
        let mut caffeinate = Command::new("/usr/bin/caffeinate");
        caffeinate.args(["-i", "-s", "-w", &std::process::id().to_string()]).process_group(0);
        caffeinate.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(if cfg!(target_os = "macos") { caffeinate.spawn().ok() } else { None })
    }
}

impl Drop for KeepAwake {
    fn drop(&mut self) {
        if let Some(caffeinate) = &mut self.0 {
            let _ = caffeinate.kill().and_then(|()| caffeinate.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_executable_file_is_a_program() {
        assert!(find_program("sh").is_some_and(|path| path.is_absolute() && path.ends_with("sh")));
        let text = tempfile::NamedTempFile::new().unwrap();
        for not_one in [text.path(), Path::new("/usr/bin"), Path::new(""), Path::new("no-such-program")] {
            assert_eq!(find_program(not_one), None);
        }
    }

    #[test]
    fn an_impossible_concurrency_is_refused_with_advice() {
        assert!(raise_open_file_limit(u32::MAX).unwrap_err().to_string().contains("lower --concurrency"));
    }
}
