//! Reading a repository through the `git` program. Nothing here writes to the user's repository.

use std::collections::{HashMap, HashSet};
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::model::Commit;
use crate::text::{printable, secrets, shorten};
use crate::{home, interrupt};

/// What git sets for a hook or an alias, to tie its commands to one repository.
const PLACE_VARIABLES: [&str; 15] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
const SUBJECT_CHARS: usize = 200;
const DEEPEN: &str =
    "help: this is a shallow clone; run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`";

/// Takes a hook's variables out of bench's own environment, so that no child inherits them. With them, a build's or a
/// server's `git clean` would act on the user's repository.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn leave_hook_environment() {
    for variable in PLACE_VARIABLES {
        // SAFETY: the caller has no other thread that could be reading the environment.
        unsafe { std::env::remove_var(variable) };
    }
}

pub struct Repository {
    pub dir: PathBuf,
    /// The folder that holds its objects, which all its worktrees share.
    pub(super) common_dir: PathBuf,
}

impl Repository {
    /// With no `dir`, the repository around the current directory.
    pub fn open(dir: Option<&str>) -> Result<Self> {
        let dir = dir.unwrap_or(".");
        let is_address = dir.contains(':') && !Path::new(dir).exists();
        ensure!(!is_address, "--repo takes a folder, and not an address\n  help: clone the repository first");
        let dir = path::absolute(dir)?;
        ensure!(which::which("git").is_ok(), "cannot find the program `git`\n  help: install it");
        match git(&dir, &["rev-parse", "--git-common-dir"]) {
            Ok(common_dir) => Ok(Self { common_dir: dir.join(common_dir), dir }),
            Err(error) => {
                bail!("git cannot open {}: {error}\n  help: --repo names the engine's repository", dir.display())
            }
        }
    }

    pub fn commit(&self, revision: &str) -> Result<Commit> {
        let peel = |name: &str| git(&self.dir, &["rev-parse", "--verify", "--quiet", "--end-of-options", name]);
        // In two steps, because a search such as `:/fix` would take the suffix as part of its pattern.
        let Ok(hash) = peel(revision).and_then(|object| peel(&format!("{object}^{{commit}}"))) else {
            let help = if self.is_shallow() { DEEPEN } else { "help: check the spelling, or `git fetch` it" };
            bail!("unknown revision `{}` in {}\n  {help}", printable(revision), self.dir.display());
        };
        let (commit, _) = self.log(&["-1", &hash])?.pop().with_context(|| format!("`{revision}` names no commit"))?;
        Ok(commit)
    }

    /// The commits of `OLD..NEW` with both ends, oldest first. Each is a parent of the next: the first parent, wherever
    /// that leads to `OLD`.
    pub fn range(&self, range: &str) -> Result<Vec<Commit>> {
        let ends = range.split_once("..").filter(|(old, new)| !old.is_empty() && !new.starts_with('.'));
        let Some((old, new)) = ends else {
            bail!("`{}` is not a range\n  help: write OLD..NEW with two dots, as in v1.0..main", printable(range));
        };
        let new = if new.is_empty() { "HEAD" } else { new };
        let (first, last) = (self.commit(old)?, self.commit(new)?);
        ensure!(first != last, "the range `{range}` is empty: both ends are one commit\n  help: start at an older one");

        let between = self.log(&["--ancestry-path", &format!("{}..{}", first.hash, last.hash)])?;
        let mut between: HashMap<_, _> = between.into_iter().map(|entry| (entry.0.hash.clone(), entry)).collect();
        if between.is_empty() {
            let is_backwards = git(&self.dir, &["merge-base", "--is-ancestor", &last.hash, &first.hash]).is_ok();
            ensure!(!is_backwards, "the range `{range}` runs backwards\n  help: put the older end first: {new}..{old}");
            let fork = format!("help: start where they part, at `git merge-base {old} {new}`");
            bail!("`{old}` is not an ancestor of `{new}`\n  {}", if self.is_shallow() { DEEPEN } else { &fork });
        }
        let (mut path, mut next) = (Vec::new(), Some(last.hash));
        while let Some((commit, parents)) = next.and_then(|hash| between.remove(&hash)) {
            next = parents.into_iter().find(|parent| *parent == first.hash || between.contains_key(parent));
            path.push(commit);
        }
        path.push(first);
        path.reverse();
        Ok(path)
    }

    /// The hashes of the commits that have a tag.
    pub fn tagged(&self) -> Result<HashSet<String>> {
        Ok(git(&self.dir, &["rev-list", "--no-walk", "--tags"])?.lines().map(str::to_owned).collect())
    }

    pub(super) fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }

    /// Commits with their parents' hashes.
    fn log(&self, selection: &[&str]) -> Result<Vec<(Commit, Vec<String>)>> {
        let options = ["log", "--no-show-signature", "--encoding=UTF-8", "--format=%H%x00%P%x00%cI%x00%s"];
        let (mut commits, home) = (Vec::new(), home::Spellings::current());
        for line in git(&self.dir, &[&options, selection, &["--"]].concat())?.lines() {
            let [hash, parents, date, subject] = line.splitn(4, '\0').collect::<Vec<_>>()[..] else { continue };
            let parents: Vec<String> = parents.split_whitespace().map(str::to_owned).collect();
            let subject = printable(&shorten(&home.shorten(&secrets::quoted(subject)), SUBJECT_CHARS));
            commits
                .push((Commit { hash: hash.into(), subject, date: date.into(), is_merge: parents.len() > 1 }, parents));
        }
        Ok(commits)
    }
}

/// What the command printed. The error is git's own complaint.
pub(super) fn git(dir: &Path, arguments: &[&str]) -> Result<String> {
    git_with_input(dir, arguments, "")
}

pub(super) fn git_with_input(dir: &Path, arguments: &[&str], input: &str) -> Result<String> {
    let output = interrupt::block_on(async {
        let mut command = Command::new("git");
        command.arg("-C").arg(dir).args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot run git")?;
        let mut pipe = child.stdin.take().context("cannot write to git")?;
        // If git stops reading, its own complaint says why.
        let feed = async move { drop(pipe.write_all(input.as_bytes()).await) };
        Ok(interrupt::unless_asked(async { tokio::join!(feed, child.wait_with_output()).1 }).await??)
    })?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = complaint.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        ensure!(!lines.is_empty(), "git failed ({})", output.status);
        bail!("{}", shorten(&lines.join("\n    "), 2000));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
