//! A commit's own checkout: a new repository that borrows the user's objects. `git worktree` would leave a record in
//! the user's repository.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::git::{Repository, git, git_with_input};
use crate::file;

/// The user's settings that decide what a checkout's files hold, or where their content comes from.
const INHERITED: &str = r"^(filter\.lfs\..*|remote\.origin\.(promisor|partialclonefilter)|submodule\..*\.update)$";
/// No hook runs. LFS takes the objects that the user has fetched, and for want of a server leaves pointers for the rest.
const OFFLINE: [&str; 6] =
    ["-c", "core.hooksPath=/dev/null", "-c", "lfs.url=file:///dev/null", "-c", "lfs.skipdownloaderrors=true"];

/// A commit names a submodule that cannot be had.
#[derive(Debug, thiserror::Error)]
#[error("its submodule {0} cannot be fetched")]
pub(super) struct NoSubmodule(pub String);

impl Repository {
    pub(super) fn check_out(&self, hash: &str, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        let format = if hash.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        git(dir, &["init", "--quiet", format])?;
        let objects = self.common_dir.join("objects");
        fs::create_dir_all(dir.join(".git/objects/info"))?;
        file::write(&dir.join(".git/objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        if self.is_shallow() {
            file::write(&dir.join(".git/shallow"), fs::read(self.common_dir.join("shallow"))?)?;
        }
        git(dir, &["config", "remote.origin.url", &self.origin()])?;
        git(dir, &["config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"])?;
        for (key, value) in settings(self.query(&["config", "--null", "--local", "--get-regexp", INHERITED])) {
            git(dir, &["config", &key, &value])?;
        }
        // Many builds take their version from `git describe`.
        let tags = self.query(&["for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags"])?;
        let tags: String = tags.lines().flat_map(|line| [line, "\n"]).collect();
        git_with_input(dir, &[&OFFLINE[..], &["update-ref", "--stdin"]].concat(), &tags)?;
        git(dir, &[&OFFLINE[..], &["checkout", "--quiet", "--no-recurse-submodules", "--detach", hash]].concat())?;
        // Git only complains of a file whose content a partial clone has not fetched.
        let lacking = git(dir, &["ls-files", "--deleted"])?;
        ensure!(lacking.is_empty(), "some files are missing\n  help: use a clone that was made without --filter");
        self.check_out_submodules(dir)
    }

    /// Each is borrowed from the user's own copy if that has the commit, and is fetched otherwise.
    fn check_out_submodules(&self, dir: &Path) -> Result<()> {
        let paths = git(dir, &["config", "--null", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"]);
        for (key, path) in settings(paths) {
            let name = &key["submodule.".len()..key.len() - ".path".len()];
            let entry = git(dir, &["--literal-pathspecs", "ls-tree", "HEAD", "--", &path])?;
            let ["160000", _, hash, ..] = entry.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            let submodule = |action: &[&str]| {
                git(dir, &[&OFFLINE[..], &["submodule", "--quiet"], action, &["--", &path]].concat())
                    .with_context(|| NoSubmodule(name.to_owned()))
            };
            submodule(&["init"])?;
            if git(dir, &["config", &format!("submodule.{name}.update")]).is_ok_and(|update| update == "none") {
                continue;
            }
            let copies = [self.common_dir.join("modules").join(name), self.dir.join(&path).join(".git")];
            let mut copies = copies.into_iter().map(|common_dir| Self { dir: self.dir.join(&path), common_dir });
            match copies.find(|copy| copy.common_dir.is_dir() && copy.query(&["cat-file", "-e", hash]).is_ok()) {
                Some(copy) => copy.check_out(hash, &dir.join(&path))?,
                None => drop(submodule(&["update", "--init", "--checkout", "--recursive"])?),
            }
        }
        Ok(())
    }

    /// What a submodule's relative address starts from. As in git, a repository with no origin is its own.
    fn origin(&self) -> String {
        let top = git(&self.dir, &["rev-parse", "--show-toplevel"]).map_or_else(|_| self.dir.clone(), Into::into);
        match self.query(&["config", "remote.origin.url"]) {
            Ok(address) if address.contains(':') => without_secrets(&address),
            Ok(path) => top.join(path).to_string_lossy().into_owned(),
            Err(_) => top.to_string_lossy().into_owned(),
        }
    }

    /// Asks the repository by its own folder, since a submodule may have no working tree.
    fn query(&self, arguments: &[&str]) -> Result<String> {
        git(&self.common_dir, &[&["--git-dir=.", "--work-tree=."], arguments].concat())
    }
}

/// The keys and values that `git config --null --get-regexp` found. It fails if there are none.
fn settings(listing: Result<String>) -> Vec<(String, String)> {
    let listing = listing.unwrap_or_default();
    let pairs = listing.split('\0').filter_map(|setting| setting.split_once('\n'));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Over HTTP the user's name may be a token too. SSH needs it.
fn without_secrets(address: &str) -> String {
    let Ok(mut url) = reqwest::Url::parse(address) else { return address.to_owned() };
    if !url.has_host() {
        return address.to_owned();
    }
    let _ = url.set_password(None);
    if !url.scheme().contains("ssh") {
        let _ = url.set_username("");
    }
    url.set_query(None);
    url.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_keeps_its_place_and_loses_its_secrets() {
        for (given, kept) in [
            ("https://me:pw@git.example/o/r.git?token=t", "https://git.example/o/r.git"),
            ("https://t0ken@git.example/o/r", "https://git.example/o/r"),
            ("ssh://git:pw@git.example:2222/o/r", "ssh://git@git.example:2222/o/r"),
            ("git@git.example:o/r.git", "git@git.example:o/r.git"),
            ("box:o/r.git", "box:o/r.git"),
        ] {
            assert_eq!(without_secrets(given), kept);
        }
    }
}
