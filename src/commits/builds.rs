//! The cache of built commits. An entry is a folder that holds the checkout, the build's log and a mark of success.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::checkout::NoSubmodule;
use super::git::Repository;
use super::{DiskFull, Unbuilt, checkout_value};
use crate::host::{self, Process};
use crate::model::Commit;
use crate::plan::Redactor;
use crate::text::note;
use crate::{file, hash, home, interrupt, placeholder};

const LIMIT_VARIABLE: &str = "BENCH_BUILD_CACHE_GIB";
const DEFAULT_LIMIT_GIB: f64 = 20.0;
const CHECKOUT: &str = "checkout";
const LOG: &str = "build.log";
/// An empty file, made first and never removed. Whoever builds or checks the entry holds it.
const LOCK: &str = "lock";
/// It is written last. It holds the checkout's size in bytes, and its time is that of the last use.
const BUILT: &str = "built";
const LOG_LINES_SHOWN: usize = 12;
/// How the C library and Node.js word a lack of space, in lower case.
const NO_ROOM: [&str; 4] = ["no space left on device", "disk quota exceeded", "disc quota exceeded", "enospc:"];
/// With less than this free, a failure is put down to the disk in whatever language it was worded.
const LEAST_FREE_BYTES: u64 = 1 << 20;

pub(super) struct Cache {
    dir: PathBuf,
    limit_bytes: u64,
}

/// What is to be built.
pub(super) struct Recipe<'a> {
    /// A release has none, and its command starts in an empty folder.
    pub repository: Option<&'a Repository>,
    pub commit: &'a Commit,
    /// Empty for an engine that needs no build.
    pub command: &'a str,
    /// The programs that the build must leave, each starting with `{checkout}`.
    pub programs: Vec<&'a str>,
    pub redactor: &'a Redactor,
}

/// A built commit. It stays in the cache for as long as this is held.
pub struct Build {
    pub checkout: PathBuf,
    _in_use: File,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root =
            home::cache_dir().context("there is no home directory to keep builds in\n  help: set BENCH_CACHE_DIR")?;
        let limit_gib = match std::env::var(LIMIT_VARIABLE) {
            Ok(text) if !text.trim().is_empty() => {
                text.trim().parse().ok().filter(|gib| *gib >= 0.0).with_context(|| {
                    format!("{LIMIT_VARIABLE} is `{text}`\n  help: give a plain number of GiB, such as 50")
                })?
            }
            _ => DEFAULT_LIMIT_GIB,
        };
        Ok(Self {
            dir: std::path::absolute(root.join("builds"))?,
            limit_bytes: (limit_gib * f64::from(1 << 30)) as u64,
        })
    }

    /// Builds the commit, unless the same command has built it before. A failure is not remembered.
    pub fn get(&self, recipe: &Recipe) -> Result<Build> {
        // A stored plan has `~` for the home directory, and must find the same build.
        let key = hash::of_json(&(&recipe.commit.hash, recipe.redactor.without_home(recipe.command)));
        let start = if recipe.commit.is_release() { &key[8..16] } else { recipe.commit.short() };
        let entry = self.dir.join(format!("{start}-{}", &key[..8]));
        recipe.get(&entry).map_err(|error| {
            if error.is::<Unbuilt>() || error.is::<DiskFull>() || !says_no_room(&format!("{error:#}")) {
                return error;
            }
            DiskFull { commit: recipe.commit.clone(), reason: format!("{error:#}") }.into()
        })
    }

    /// Removes the builds that have been unused for longest, until the rest fit. One that is in use stays.
    pub fn trim(&self) {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !is_ours(&entry) {
                continue;
            }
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

impl Recipe<'_> {
    fn get(&self, entry: &Path) -> Result<Build> {
        let cannot = || format!("cannot write in {}\n  help: name another place with BENCH_CACHE_DIR", entry.display());
        fs::create_dir_all(entry).with_context(cannot)?;
        let is_new = entry.read_dir().with_context(cannot)?.next().is_none();
        ensure!(is_new || is_ours(entry), "bench did not make {}\n  help: move it away", entry.display());
        let building = File::options().create(true).append(true).open(entry.join(LOCK)).with_context(cannot)?;
        self.wait_for(|| building.try_lock())?;
        let in_use = File::open(entry).with_context(cannot)?;
        self.wait_for(|| in_use.try_lock_shared())?;

        let checkout = entry.join(CHECKOUT);
        if entry.join(BUILT).exists() && checkout.exists() {
            let Some(fault) = self.missing_program(&checkout)? else {
                File::open(entry.join(BUILT))?.set_modified(SystemTime::now()).with_context(cannot)?;
                return Ok(Build { checkout, _in_use: in_use });
            };
            // Another bench is measuring some other program of this build.
            ensure!(in_use.try_lock().is_ok(), Unbuilt { commit: self.commit.clone(), reason: fault });
            in_use.lock_shared().with_context(cannot)?;
        }
        clear(entry).with_context(cannot)?;
        self.make(entry).inspect_err(|_| drop(file::remove_tree(&checkout)))?;
        file::write(&entry.join(BUILT), size(&checkout).to_string())?;
        Ok(Build { checkout, _in_use: in_use })
    }

    fn wait_for(&self, lock: impl Fn() -> Result<(), TryLockError>) -> Result<()> {
        let mut has_told = false;
        interrupt::wait_for(|| match lock() {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => {
                if !std::mem::replace(&mut has_told, true) {
                    note(&format!("Waiting for another bench, which is building {}.", self.commit.title()));
                }
                Ok(None)
            }
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the cache of builds"),
        })
    }

    fn make(&self, entry: &Path) -> Result<()> {
        let (checkout, commit) = (entry.join(CHECKOUT), self.commit.clone());
        let script = placeholder::fill_script(self.command, &checkout_value(&checkout.to_string_lossy()))?;
        let filled = match self.repository {
            Some(repository) => repository.check_out(&commit.hash, &checkout),
            None => fs::create_dir(&checkout).map_err(Into::into),
        };
        if let Err(error) = filled {
            interrupt::check()?;
            let reason = self.redactor.text(&format!("{error:#}"));
            match error.downcast_ref() {
                Some(NoSubmodule(name)) if !says_no_room(&reason) => {
                    let help = format!("fetch it in the repository, or run `git config submodule.{name}.update none`");
                    bail!(Unbuilt { commit, reason: format!("{reason}\n  help: {help}") })
                }
                _ => bail!("cannot check out {}: {reason}", commit.short()),
            }
        }
        let lacked_room = Arc::new(AtomicBool::new(false));
        let failure = if script.is_empty() { None } else { self.build(&script, entry, lacked_room.clone())? };
        let Some(reason) = failure.or(self.missing_program(&checkout)?) else { return Ok(()) };
        let is_full = rustix::fs::statvfs(entry)
            .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE_BYTES);
        ensure!(!is_full && !lacked_room.load(Ordering::Relaxed), DiskFull { commit, reason });
        bail!(Unbuilt { commit, reason })
    }

    /// Says how the build failed, if it did. What it leaves running is stopped, lest it take time from a measurement.
    fn build(&self, script: &str, entry: &Path, lacked_room: Arc<AtomicBool>) -> Result<Option<String>> {
        let (doing, work) = if self.commit.is_release() { ("Installing", "install") } else { ("Building", "build") };
        note(&format!("{doing} {}.", self.commit.title()));
        let (log, redactor) = (entry.join(LOG), self.redactor.clone());
        let (status, process) = Process::run_script(script, &entry.join(CHECKOUT), &log, move |line| {
            lacked_room.fetch_or(says_no_room(line), Ordering::Relaxed);
            redactor.text(line)
        })?;
        if status.success() {
            return Ok(None);
        }
        let lines: String = process.log_tail(LOG_LINES_SHOWN).lines().map(|line| format!("\n    {line}")).collect();
        let log = self.redactor.without_home(&log.to_string_lossy());
        let ending = if lines.is_empty() { String::new() } else { format!("\n  its log ({log}) ends:{lines}") };
        Ok(Some(format!("its {work} failed ({status}){ending}")))
    }

    fn missing_program(&self, checkout: &Path) -> Result<Option<String>> {
        for program in &self.programs {
            if host::find_program(placeholder::fill(program, &checkout_value(&checkout.to_string_lossy()))?).is_none() {
                let help = if self.commit.is_release() {
                    "choose a release that has it"
                } else {
                    "check that --build makes that file"
                };
                return Ok(Some(format!("it has no program {program}\n  help: {help}")));
            }
        }
        Ok(None)
    }
}

fn says_no_room(text: &str) -> bool {
    let text = text.to_lowercase();
    NO_ROOM.iter().any(|words| text.contains(words))
}

/// `BENCH_CACHE_DIR` may name a folder that has a `builds` of the user's own. An entry is no link, is named by two
/// short hashes, and holds the empty lock.
fn is_ours(entry: &Path) -> bool {
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = entry.file_name().unwrap_or_default().to_string_lossy();
    name.split_once('-').is_some_and(|(commit, key)| is_hash(commit) && is_hash(key))
        && !entry.is_symlink()
        && entry.join(LOCK).symlink_metadata().is_ok_and(|lock| lock.is_file() && lock.len() == 0)
}

/// The folder itself stays, because another bench may be waiting for its lock.
fn clear(entry: &Path) -> std::io::Result<()> {
    [BUILT, LOG, CHECKOUT].iter().try_for_each(|name| file::remove_tree(&entry.join(name)))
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
