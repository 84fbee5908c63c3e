//! Hugging Face repositories, kept in the cache layout that its own tools use.

mod choice;
mod download;
mod http;
mod listing;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

pub(super) use choice::Choice;
pub(crate) use choice::{is_drafter, is_projector};
use http::Client;
use listing::{Listing, RemoteFile};

use super::cache::{self, env, env_path};
use super::import::{self, Import};
use super::source::RepoName;

const OFFLINE: &str = "HF_HUB_OFFLINE (or TRANSFORMERS_OFFLINE) is set";
/// Hugging Face's own client fetches no larger file by plain HTTP, which is the only way that bench has.
const PLAIN_HTTP_BYTES: u64 = 50_000_000_000;

/// How to reach the hub. Not `Debug`, because it holds a secret.
pub struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
    /// Use only what is already downloaded.
    pub offline: bool,
    /// Ask for the latest commit even if the model is already downloaded.
    pub update: bool,
    /// The `hub` folder of the Hugging Face cache.
    pub cache: PathBuf,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        let home = env_path("HF_HOME")
            .or_else(|| Some(env_path("XDG_CACHE_HOME")?.join("huggingface")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")))
            .map_or_else(|| cache::cache_dir().map(|cache| cache.join("huggingface")), Ok)?;
        let saved_token = || {
            let text = fs::read_to_string(env_path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok()?;
            Some(text.trim().to_owned()).filter(|token| !token.is_empty())
        };
        // The second name of each setting is the older one, which Hugging Face's own tools still obey.
        let offline = env("HF_HUB_OFFLINE").or_else(|| env("TRANSFORMERS_OFFLINE"));
        let cache = env_path("HF_HUB_CACHE").or_else(|| env_path("HUGGINGFACE_HUB_CACHE"));
        let token = env("HF_TOKEN").or_else(|| env("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        Ok(Self {
            endpoint: env("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: if is_on(env("HF_HUB_DISABLE_IMPLICIT_TOKEN")) { None } else { token },
            offline: is_on(offline),
            update: false,
            cache: cache.unwrap_or_else(|| home.join("hub")),
        })
    }

    fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Result<Url> {
        let url = Url::parse(&self.endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.context("HF_ENDPOINT is not an http:// or https:// address")?;
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(segments);
        Ok(url)
    }
}

/// One commit of a repository.
pub(super) struct Repo<'a> {
    hub: &'a Hub,
    name: &'a RepoName,
    /// Our own cache directory, for remembered hashes.
    cache: &'a Path,
    listing: Listing,
    /// The hub has just named this commit, so no other tool knows a newer one.
    is_latest: bool,
}

impl<'a> Repo<'a> {
    /// Finds the files that `tag` means. The commit seen first is kept, unless it has no such files.
    pub fn open(hub: &'a Hub, cache: &'a Path, name: &'a RepoName, tag: Option<&str>) -> Result<(Self, Choice)> {
        ensure!(!(hub.offline && hub.update), "{OFFLINE}: unset it to look for a newer commit");
        let choose = |listing: Listing| -> Result<(Self, Choice)> {
            let choice = Choice::among(&listing.paths(), tag)?;
            Ok((Self { hub, name, cache, listing, is_latest: false }, choice))
        };
        let root = hub.cache.join(folder_name(name));
        let from_other_tools = || {
            let snapshot = Listing::of_snapshot(&root, &name.revision).filter(|_| !hub.update)?;
            choose(snapshot).ok().filter(|(repo, choice)| repo.holds(choice))
        };
        // The whole listing is kept, so that what a name means does not depend on which files happen to be here.
        let saved_path = cache.join("listings").join(folder_name(name)).join(format!("{}.json", name.revision));
        match Listing::read(&saved_path).filter(|_| !hub.update).map(choose) {
            Some(Ok((repo, choice))) if !hub.offline || repo.holds(&choice) => return Ok((repo, choice)),
            saved if hub.offline => return from_other_tools().map(Ok).or(saved).context(not_downloaded(hub))?,
            _ => {}
        }
        let (mut repo, choice) = match Client::new(hub).and_then(|client| Listing::fetch(&client, name)) {
            Ok(listing) => choose(listing)?,
            Err(error) => {
                let Some(found) = from_other_tools() else { return Err(error) };
                note!("using the downloaded copy of {name}, because {error:#}");
                return Ok(found);
            }
        };
        repo.is_latest = true;
        if !repo.listing.is_masked() {
            cache::write_whole(&saved_path, &serde_json::to_vec(&repo.listing)?)?;
        }
        let drafters: Vec<_> = repo.listing.paths().into_iter().filter(|file| is_drafter(file)).collect();
        if !drafters.is_empty() {
            let drafters = drafters.join(", ");
            note!("note: {name} has drafters ({drafters}); use one as --draft {name}:FILE");
        }
        Ok((repo, choice))
    }

    /// Where the fetched files appear, under their own names.
    pub fn folder(&self) -> PathBuf {
        self.root().join("snapshots").join(&self.listing.commit)
    }

    /// The vision projector beside the GGUF file `model`, if there is one.
    pub fn projector_of(&self, model: &str) -> Result<Option<String>> {
        choice::projector(&self.listing.paths(), model)
    }

    /// Puts each of `paths` in [`Self::folder`], whole and checked against the hub's hash.
    pub fn fetch(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            let file = self.listing.file(path).with_context(|| format!("the repository has no file {path:?}"))?;
            if !file.is_at(&self.folder().join(path), self.cache) {
                self.fetch_file(file).with_context(|| format!("cannot download {path}"))?;
            }
        }
        Ok(())
    }

    /// Fetches the small files first, so that a model that cannot be imported is refused before gigabytes are.
    pub fn fetch_import(&self, description: &[String]) -> Result<Import> {
        self.fetch(description)?;
        let import = Import::prepare(&self.folder())?;
        self.fetch(import.weight_files())?;
        Ok(import)
    }

    /// Fetches the weights, and the small files beside them that an engine reads.
    pub fn fetch_safetensors(&self) -> Result<()> {
        const ENDINGS: [&str; 5] = [".json", ".jinja", ".txt", ".model", ".tiktoken"];
        let paths = self.listing.paths();
        let is_small = |path: &&&str| !path.contains('/') && ENDINGS.iter().any(|ending| path.ends_with(ending));
        self.fetch(&paths.iter().filter(is_small).map(|&path| path.to_owned()).collect::<Vec<_>>())?;
        self.fetch(&self.safetensors())
    }

    /// Some repositories hold the same weights again under other names.
    fn safetensors(&self) -> Vec<String> {
        let is_weights =
            |path: &&str| path.starts_with("model") && path.ends_with(".safetensors") && !path.contains('/');
        self.listing.paths().into_iter().filter(is_weights).map(Into::into).collect()
    }

    pub fn weight_bytes(&self, choice: &Choice) -> u64 {
        let files = match choice {
            Choice::Gguf { parts } => parts.clone(),
            Choice::Safetensors { .. } => self.safetensors(),
        };
        files.iter().filter_map(|path| self.listing.file(path)).fold(0, |sum, file| sum.saturating_add(file.size))
    }

    fn fetch_file(&self, file: &RemoteFile) -> Result<()> {
        let Some(id) = file.id() else {
            bail!(
                "the hub withholds its hash, as for a gated model: accept the model's terms and set a valid HF_TOKEN"
            );
        };
        let lock = self.hub.cache.join(".locks").join(folder_name(self.name)).join(format!("{id}.lock"));
        let _lock = cache::lock(&lock, &file.path)?;
        let blob = self.root().join("blobs").join(id);
        let link = self.folder().join(&file.path);
        for path in [&link, &blob] {
            // The cache is shared, and people edit the templates and configurations in it.
            ensure!(
                !path.exists() || file.is_at(path, self.cache),
                "{} is not the hub's file, so it was edited or damaged\n  \
                 help: remove it to download it again, or give the model by its path to use it as it is",
                path.canonicalize()?.display()
            );
        }
        if !blob.exists() {
            ensure!(!self.hub.offline, not_downloaded(self.hub));
            let folder = [&*self.name.owner, &self.name.repo, "resolve", &self.listing.commit];
            let url = self.hub.url(folder.into_iter().chain(file.path.split('/')))?;
            match download::download(&Client::new(self.hub)?, &url, file, &blob, self.cache) {
                Err(error) if file.size > PLAIN_HTTP_BYTES => bail!(
                    "{error:#}\n  help: the hub may not send a file of over 50 GB by plain HTTP; \
                     bench will use the copy from `hf download {} {}`",
                    self.name,
                    file.path
                ),
                downloaded => downloaded?,
            }
        }
        let target = format!("{}blobs/{id}", "../".repeat(file.path.split('/').count() + 1));
        let fresh = cache::temporary()
            .make_in(cache::create_parent(&link)?, |path| std::os::unix::fs::symlink(&target, path))?;
        fresh.persist(&link).with_context(|| format!("cannot link {}", link.display()))
    }

    /// Points the revision's file under `refs` at this commit. Other tools load offline whatever that file names, so
    /// call this only once the model is whole.
    pub fn record_revision(&self) {
        let (path, commit) = (self.root().join("refs").join(&self.name.revision), &self.listing.commit);
        let is_due = fs::read_to_string(&path).map_or(true, |named| self.is_latest && named != *commit);
        if is_due && *commit != self.name.revision {
            // The model is usable even if the shared cache is read-only.
            let _ = cache::write_whole(&path, commit.as_bytes());
        }
    }

    fn holds(&self, choice: &Choice) -> bool {
        let here = |path: &String| self.folder().join(path).is_file();
        match choice {
            Choice::Gguf { parts } => parts.iter().all(here),
            Choice::Safetensors { description } => {
                description.iter().all(here)
                    && import::weight_files(&self.folder()).is_ok_and(|weights| weights.iter().all(here))
            }
        }
    }

    fn root(&self) -> PathBuf {
        self.hub.cache.join(folder_name(self.name))
    }
}

fn is_on(setting: Option<String>) -> bool {
    setting.is_some_and(|word| ["1", "true", "yes", "on"].contains(&&*word.to_lowercase()))
}

fn folder_name(name: &RepoName) -> String {
    format!("models--{}--{}", name.owner, name.repo)
}

fn not_downloaded(hub: &Hub) -> String {
    format!("there is no whole copy in {} and {OFFLINE}: unset it to download one", hub.cache.display())
}
