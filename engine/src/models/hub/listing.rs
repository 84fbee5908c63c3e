//! The files of one commit. Everything here that becomes part of a path is checked first.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use reqwest::blocking::Response;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::http::Client;
use crate::models::digest::{self, is_hex};
use crate::models::source::{RepoName, stays_inside};

const MAX_PAGES: usize = 100;
const MAX_PAGE_BYTES: u64 = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listing {
    pub commit: String,
    files: Vec<RemoteFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    #[serde(rename = "type")]
    kind: String,
    /// Git's SHA-1.
    oid: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Lfs {
    /// SHA-256.
    oid: String,
}

impl RemoteFile {
    /// The hash that names the file among the cache's blobs.
    pub fn id(&self) -> Option<&str> {
        match &self.lfs {
            Some(lfs) => Some(&*lfs.oid).filter(|id| is_hex(id, 64)),
            None => self.oid.as_deref().filter(|id| is_hex(id, 40)),
        }
    }

    /// Whether `path` holds exactly this file; by size alone where no hash is known.
    pub fn is_at(&self, path: &Path, cache: &Path) -> bool {
        let hash = || match self.lfs {
            Some(_) => digest::sha256(&[path.to_owned()], Some(cache)),
            None => digest::git_blob_id(path),
        };
        path.metadata().is_ok_and(|file| file.len() == self.size)
            && self.id().is_none_or(|id| hash().is_ok_and(|hash| hash == id))
    }
}

impl Listing {
    pub fn fetch(client: &Client, name: &RepoName) -> Result<Self> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let api = |call| client.hub.url(["api", "models", &name.owner, &name.repo, call, &name.revision]);
        let commit = json::<Revision>(client.get(&api("revision")?, 0)?)?.sha;
        ensure!(is_hex(&commit, 40), "the hub names the commit {commit:?}, which is not a Git hash");
        // Not by commit, which some mirrors cannot list. If the branch moves just now, a download fails its hash.
        let mut url = api("tree")?;
        url.set_query(Some("recursive=true"));
        let mut files = Vec::new();
        for _ in 0..MAX_PAGES {
            let response = client.get(&url, 0)?;
            let next = next_page(&response);
            files.extend(json::<Vec<RemoteFile>>(response)?);
            // Mirrors pass on links to the hub that they copy, so only the cursor is taken.
            let Some(next) = next else { return Ok(Self::checked(commit, files)) };
            url.set_query(next.query());
        }
        bail!("the repository's list of files is longer than {MAX_PAGES} pages")
    }

    /// A listing saved earlier; a damaged or masked one is as good as none.
    pub fn read(path: &Path) -> Option<Self> {
        let saved: Self = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let saved = Self::checked(saved.commit, saved.files);
        (is_hex(&saved.commit, 40) && !saved.is_masked()).then_some(saved)
    }

    /// Whether hashes are withheld, as the hub does for a gated model until it gets a token with access.
    pub fn is_masked(&self) -> bool {
        self.files.iter().any(|file| file.id().is_none())
    }

    /// What other tools have downloaded into the repository's folder of the cache.
    pub fn of_snapshot(root: &Path, revision: &str) -> Option<Self> {
        let named = fs::read_to_string(root.join("refs").join(revision));
        let commit = Some(named.as_deref().map_or(revision, str::trim)).filter(|commit| is_hex(commit, 40))?;
        let snapshot = root.join("snapshots").join(commit);
        let (mut folders, mut files) = (vec![snapshot.clone()], Vec::new());
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().ok()?.flatten() {
                let path = entry.path();
                if entry.file_type().ok()?.is_dir() {
                    folders.push(path);
                } else if let Ok(file) = path.metadata() {
                    let path = path.strip_prefix(&snapshot).ok()?.to_string_lossy().into_owned();
                    files.push(RemoteFile { path, size: file.len(), kind: "file".into(), oid: None, lfs: None });
                }
            }
        }
        Some(Self::checked(commit.to_owned(), files))
    }

    pub fn paths(&self) -> Vec<&str> {
        self.files.iter().map(|file| &*file.path).collect()
    }

    pub fn file(&self, path: &str) -> Option<&RemoteFile> {
        self.files.iter().find(|file| file.path == path)
    }

    fn checked(commit: String, mut files: Vec<RemoteFile>) -> Self {
        files.retain(|file| file.kind == "file" && stays_inside(&file.path));
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Self { commit, files }
    }
}

fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let mut body = Vec::new();
    response.take(MAX_PAGE_BYTES).read_to_end(&mut body).context("the hub's answer was cut off")?;
    serde_json::from_slice(&body).context("the answer is not what a Hugging Face hub sends: check HF_ENDPOINT")
}

/// The target of `Link: <...>; rel="next"`.
fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get("link")?.to_str().ok()?;
    let (target, _) = links.split('<').find(|link| link.contains("rel=\"next\""))?.split_once('>')?;
    response.url().join(target).ok()
}
