//! Reading a repository through the `git` program. Nothing here writes to the user's repository.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::model::Commit;
use crate::text::{printable, shorten};

/// A hook sets these, and they would lead every command in our own checkout back to the user's.
pub(super) const PLACE_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
const SUBJECT_CHARS: usize = 200;
const DEEPEN: &str =
    "help: this is a shallow clone; run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`";

pub struct Repository {
    pub dir: PathBuf,
    /// The folder that holds its objects, which all its worktrees share.
    common_dir: PathBuf,
}

impl Repository {
    /// With no `dir`, the repository around the current directory.
    pub fn open(dir: Option<&str>) -> Result<Self> {
        let dir = path::absolute(dir.unwrap_or("."))?;
        ensure!(which::which("git").is_ok(), "cannot find the program `git`\n  help: install it");
        let common_dir = git(&dir, &["rev-parse", "--git-common-dir"]).map_err(|error| {
            anyhow!("{} is not a git repository: {error}\n  help: name the engine's with --repo", dir.display())
        })?;
        Ok(Self { common_dir: dir.join(common_dir), dir })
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

    /// Makes `dir` a new repository that borrows this one's objects. `git worktree` would leave a record in the user's.
    pub(super) fn check_out(&self, commit: &Commit, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        let format = if commit.hash.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        git(dir, &["init", "--quiet", format])?;
        let objects = self.common_dir.join("objects");
        fs::create_dir_all(dir.join(".git/objects/info"))?;
        fs::write(dir.join(".git/objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        if self.is_shallow() {
            fs::copy(self.common_dir.join("shallow"), dir.join(".git/shallow"))?;
        }
        // Many builds take their version from `git describe`.
        let tags = git(&self.dir, &["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])?;
        let tags: String = tags.lines().flat_map(|line| [line, "\n"]).collect();
        fs::write(dir.join(".git/packed-refs"), tags)?;
        git(dir, &["-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--detach", &commit.hash])?;
        // Git only complains of a file whose content a partial clone has not fetched.
        let lacking = git(dir, &["ls-files", "--deleted"])?;
        ensure!(lacking.is_empty(), "some files are missing\n  help: use a clone that was made without --filter");
        Ok(())
    }

    fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }

    /// Commits with their parents' hashes.
    fn log(&self, selection: &[&str]) -> Result<Vec<(Commit, Vec<String>)>> {
        let options = ["log", "--no-show-signature", "--encoding=UTF-8", "--format=%H%x00%P%x00%cI%x00%s"];
        let mut commits = Vec::new();
        for line in git(&self.dir, &[&options, selection, &["--"]].concat())?.lines() {
            let [hash, parents, date, subject] = line.splitn(4, '\0').collect::<Vec<_>>()[..] else { continue };
            let parents: Vec<String> = parents.split_whitespace().map(str::to_owned).collect();
            let subject = printable(&shorten(subject, SUBJECT_CHARS));
            commits
                .push((Commit { hash: hash.into(), subject, date: date.into(), is_merge: parents.len() > 1 }, parents));
        }
        Ok(commits)
    }
}

/// What the command printed. The error is git's own last line.
fn git(dir: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.arg("-C").arg(dir).args(arguments).stdin(Stdio::null());
    for variable in PLACE_VARIABLES {
        command.env_remove(variable);
    }
    let output = command.output().context("cannot run git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.lines().next_back().unwrap_or("git failed"));
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
