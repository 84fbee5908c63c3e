//! The cache of built commits. An entry is a folder that holds the checkout, the build's log and a mark of success.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::git::{PLACE_VARIABLES, Repository};
use super::{Unbuilt, interrupt};
use crate::hash;
use crate::host::Process;
use crate::model::Commit;
use crate::plan::Redactor;
use crate::text::note;

const LIMIT_VARIABLE: &str = "BENCH_BUILD_CACHE_GIB";
const DEFAULT_LIMIT_GIB: f64 = 20.0;
const CHECKOUT: &str = "checkout";
const LOG: &str = "build.log";
/// It is written last. It holds the checkout's size in bytes, and its time is that of the last use.
const BUILT: &str = "built";
const LOG_LINES_SHOWN: usize = 12;

pub(super) struct Cache {
    dir: PathBuf,
    limit_bytes: u64,
}

/// A built commit. It stays in the cache for as long as this is held.
pub struct Build {
    pub checkout: PathBuf,
    _in_use: File,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let home = std::env::home_dir();
        let path = |name| {
            let value = variable(name)?;
            Some(
                value
                    .strip_prefix("~/")
                    .zip(home.as_ref())
                    .map_or(value.clone().into(), |(rest, home)| home.join(rest)),
            )
        };
        let usual = if cfg!(target_os = "macos") { "Library/Caches/bench" } else { ".cache/bench" };
        let root = path("BENCH_CACHE_DIR")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("bench")))
            .or_else(|| Some(home.as_ref()?.join(usual)))
            .context("there is no home directory to keep builds in\n  help: set BENCH_CACHE_DIR")?;
        let limit_gib = match variable(LIMIT_VARIABLE) {
            Some(text) => text.trim().parse().ok().filter(|gib| *gib >= 0.0).with_context(|| {
                format!("{LIMIT_VARIABLE} is `{text}`\n  help: give a plain number of GiB, such as 50")
            })?,
            None => DEFAULT_LIMIT_GIB,
        };
        Ok(Self {
            dir: std::path::absolute(root.join("builds"))?,
            limit_bytes: (limit_gib * f64::from(1 << 30)) as u64,
        })
    }

    /// Builds the commit, unless the same command has built it before. A failure is not remembered.
    pub fn get(&self, repository: &Repository, commit: &Commit, command: &str, redactor: &Redactor) -> Result<Build> {
        // A stored plan has `~` for the home directory, and must find the same build.
        let key = hash::of_json(&(&commit.hash, redactor.without_home(command)));
        let entry = self.dir.join(format!("{}-{}", commit.short(), &key[..8]));
        let cannot = || format!("cannot write in {}\n  help: name another place with BENCH_CACHE_DIR", entry.display());
        fs::create_dir_all(&entry).with_context(cannot)?;
        let in_use = File::open(&entry).with_context(cannot)?;
        in_use.lock_shared().with_context(cannot)?;
        let building = File::create(entry.join("lock")).with_context(cannot)?;
        building.lock().with_context(cannot)?;

        let checkout = entry.join(CHECKOUT);
        if entry.join(BUILT).exists() && checkout.exists() {
            File::open(entry.join(BUILT))?.set_modified(SystemTime::now()).with_context(cannot)?;
        } else {
            clear(&entry).with_context(cannot)?;
            repository.check_out(commit, &checkout).with_context(|| format!("cannot check out {}", commit.short()))?;
            if !command.is_empty() {
                note(&format!("Building {}.", commit.title()));
                build(&entry, commit, command, redactor).inspect_err(|_| drop(fs::remove_dir_all(&checkout)))?;
            }
            fs::write(entry.join(BUILT), size(&checkout).to_string()).with_context(cannot)?;
        }
        Ok(Build { checkout, _in_use: in_use })
    }

    /// Removes the builds that have been unused for longest, until the rest fit. One that is in use stays.
    pub fn trim(&self) {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let mark = entry.join(BUILT);
            // A build that was killed has no mark, and so goes first.
            let last_used = mark.metadata().and_then(|mark| mark.modified()).ok();
            let stated = fs::read_to_string(mark).ok().and_then(|bytes| bytes.parse().ok());
            entries.push((last_used, stated.unwrap_or_else(|| size(&entry.join(CHECKOUT))), entry));
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, entry) in entries {
            if total > self.limit_bytes
                && bytes > 0
                && let Ok(unused) = File::open(&entry)
                && unused.try_lock().is_ok()
                && clear(&entry).is_ok()
            {
                total -= bytes;
            }
        }
    }
}

/// The folder itself stays, because another bench may be waiting for its lock.
fn clear(entry: &Path) -> std::io::Result<()> {
    for file in [BUILT, LOG].map(|name| entry.join(name)).iter().filter(|file| file.exists()) {
        fs::remove_file(file)?;
    }
    if entry.join(CHECKOUT).exists() { fs::remove_dir_all(entry.join(CHECKOUT)) } else { Ok(()) }
}

/// Whatever the build leaves running is stopped, so that it takes no time from a measurement.
fn build(entry: &Path, commit: &Commit, command: &str, redactor: &Redactor) -> Result<()> {
    let checkout = entry.join(CHECKOUT).to_string_lossy().into_owned();
    let enter = format!("unset {}; cd \"$1\" && exec sh -c \"$2\"", PLACE_VARIABLES.join(" "));
    let argv =
        ["sh", "-c", &enter, "sh", &checkout, &command.replace(super::PLACEHOLDER, &checkout)].map(str::to_owned);
    let (log, of_lines) = (entry.join(LOG), redactor.clone());
    let mut process = Process::spawn(&argv, &Default::default(), &log, move |line| of_lines.text(line))?;
    let status = loop {
        interrupt::check()?;
        match process.exited() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    process.stop();
    if status.success() {
        return Ok(());
    }
    let lines: String = process.log_tail(LOG_LINES_SHOWN).lines().map(|line| format!("\n    {line}")).collect();
    let log = redactor.without_home(&log.to_string_lossy());
    let ending = if lines.is_empty() { String::new() } else { format!("\n  its log ({log}) ends:{lines}") };
    Err(Unbuilt { commit: commit.clone(), reason: format!("its build failed ({status}){ending}") }.into())
}

/// Links are not followed.
fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|it| size(&it.path())).sum()
        }
        Ok(found) => found.len(),
        Err(_) => 0,
    }
}
