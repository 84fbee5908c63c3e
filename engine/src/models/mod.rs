//! From what a user calls a model to a GGUF file on this machine: paths, downloads and imports.

mod cache;
mod digest;
pub mod gguf;
mod hub;
mod import;
mod progress;
mod sizes;
mod source;
mod split;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use cache::cache_dir;
pub(crate) use cache::write_whole;
pub use hub::Hub;
use hub::{Choice, Repo};
pub(crate) use hub::{is_drafter, is_projector};
use import::Import;
pub use sizes::{bytes_a_token, tensor_type};
use source::{RepoName, Source};

/// A model that is ready to load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocalModel {
    /// The GGUF file, or the first part of a split one.
    pub path: PathBuf,
    /// SHA-256 of the file, or of the parts joined in order.
    pub sha256: String,
    /// A short name to show, free of local paths.
    pub name: String,
}

/// Finds, downloads or imports the model called `name`, with the settings of the environment. Blocks.
///
/// `name` is a GGUF file, a safetensors folder or `owner/repo[@revision]`. The last two take a `:TAG`, which means
/// the same as `quant`.
pub fn resolve(name: &str, quant: Option<&str>) -> Result<LocalModel> {
    Store::from_env()?.resolve(name, quant)
}

/// Finds, downloads or imports the vision projector of the model that [`resolve`] gives for the same arguments. Blocks.
///
/// A model that reads no images has none. Nor has a GGUF file: nothing ties a projector in its folder to it.
pub fn resolve_projector(name: &str, quant: Option<&str>) -> Result<Option<LocalModel>> {
    Store::from_env()?.resolve_projector(name, quant)
}

/// Whether `name` is a file or folder that exists, or has the form of a repository's name.
pub fn could_be_model(name: &str) -> bool {
    source::parse(name).is_ok()
}

/// SHA-256 of a file, or of all parts if it is the first of a split GGUF. Remembered until the file changes.
pub fn sha256_of(path: &Path) -> Result<String> {
    digest::sha256(&split::parts(path), cache_dir().ok().as_deref())
}

/// The form in which a model's name gives its weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A file, or a repository of such files.
    Gguf,
    SafetensorsFolder,
    SafetensorsRepository,
}

/// Where models come from and where they are kept.
pub struct Store {
    /// Holds imported models, remembered hashes and repository listings.
    pub cache: PathBuf,
    pub hub: Hub,
}

impl Store {
    pub fn from_env() -> Result<Self> {
        Ok(Self { cache: cache_dir()?, hub: Hub::from_env()? })
    }

    /// See [`resolve`].
    pub fn resolve(&self, name: &str, quant: Option<&str>) -> Result<LocalModel> {
        let (source, tag) = parse(name, quant)?;
        match source {
            Source::File(path) => {
                if let Some(tag) = tag {
                    bail!("{} is a GGUF file, so its quantisation is fixed: leave out {tag}", path.display());
                }
                self.describe_gguf(path)
            }
            Source::Folder(folder) => {
                let quant = import::quantisation(tag)?;
                let name = file_name(&folder.canonicalize()?);
                let path = Import::prepare(&folder).and_then(|import| import.run(&name, quant, &self.cache));
                self.describe(
                    path.with_context(|| format!("cannot import {}", folder.display()))?,
                    format!("{name}:{quant}"),
                )
            }
            Source::Repo(repo) => self.pull(&repo, tag).with_context(|| format!("cannot get the model {name}")),
        }
    }

    /// The form of the model called `name`, and the name's `:TAG`. It downloads no weights.
    pub fn form<'a>(&self, name: &'a str) -> Result<(Form, Option<&'a str>)> {
        let (source, tag) = source::parse(name)?;
        let form = match source {
            Source::File(_) => Form::Gguf,
            Source::Folder(_) => Form::SafetensorsFolder,
            Source::Repo(repo) => {
                let opened = Repo::open(&self.hub, &self.cache, &repo, tag);
                match opened.with_context(|| format!("cannot get the model {name}"))?.1 {
                    Choice::Gguf { .. } => Form::Gguf,
                    Choice::Safetensors { .. } => Form::SafetensorsRepository,
                }
            }
        };
        Ok((form, tag))
    }

    /// The folder of the safetensors called `name`, as they were published. It downloads them, and imports nothing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let repo = match source::parse(name)?.0 {
            Source::File(path) | Source::Folder(path) => return Ok(std::path::absolute(path)?),
            Source::Repo(repo) => repo,
        };
        let fetch = || {
            let (opened, _) = Repo::open(&self.hub, &self.cache, &repo, None)?;
            opened.fetch_safetensors()?;
            opened.record_revision();
            // Engines name a model after its folder, and some serve every folder beside it.
            let commit = file_name(&opened.folder());
            let link = self.cache.join("folders").join(commit).join(&repo.repo);
            let fresh = cache::temporary().make_in(cache::create_parent(&link)?, |path| {
                std::os::unix::fs::symlink(std::path::absolute(opened.folder())?, path)
            })?;
            fresh.persist(&link)?;
            anyhow::Ok(std::path::absolute(link)?)
        };
        fetch().with_context(|| format!("cannot get the model {name}"))
    }

    /// See [`resolve_projector`].
    pub fn resolve_projector(&self, name: &str, quant: Option<&str>) -> Result<Option<LocalModel>> {
        let found = match parse(name, quant)? {
            (Source::File(_), _) => Ok(None),
            (Source::Folder(folder), _) => {
                let name = file_name(&folder.canonicalize()?);
                Import::prepare(&folder).and_then(|import| import.projector(&name, &self.cache))
            }
            (Source::Repo(repo), tag) => self.pull_projector(&repo, tag),
        };
        let path = found.with_context(|| format!("cannot get the vision projector of {name}"))?;
        path.map(|path| self.describe_gguf(path)).transpose()
    }

    fn pull_projector(&self, name: &RepoName, tag: Option<&str>) -> Result<Option<PathBuf>> {
        let (repo, choice) = Repo::open(&self.hub, &self.cache, name, tag)?;
        match choice {
            Choice::Gguf { parts } => {
                let Some(file) = repo.projector_of(&parts[0])? else { return Ok(None) };
                repo.fetch(std::slice::from_ref(&file))?;
                Ok(Some(repo.folder().join(file)))
            }
            Choice::Safetensors { description } => repo.fetch_import(&description)?.projector(&name.repo, &self.cache),
        }
    }

    fn pull(&self, name: &RepoName, tag: Option<&str>) -> Result<LocalModel> {
        let (repo, choice) = Repo::open(&self.hub, &self.cache, name, tag)?;
        match choice {
            Choice::Gguf { parts } => {
                repo.fetch(&parts)?;
                repo.record_revision();
                self.describe_gguf(repo.folder().join(&parts[0]))
            }
            Choice::Safetensors { description } => {
                let quant = import::quantisation(tag)?;
                let import = repo.fetch_import(&description)?;
                repo.record_revision();
                let path = import.run(&name.repo, quant, &self.cache)?;
                self.describe(path, format!("{}:{quant}", name.repo))
            }
        }
    }

    fn describe_gguf(&self, path: PathBuf) -> Result<LocalModel> {
        let name = split::stem(&file_name(&path)).to_owned();
        self.describe(path, name)
    }

    fn describe(&self, path: PathBuf, name: String) -> Result<LocalModel> {
        split::ensure_first(&path)?;
        let parts = split::parts(&path);
        parts.iter().try_for_each(|part| gguf::check_magic(part))?;
        let sha256 = digest::sha256(&parts, Some(&self.cache))?;
        // Not `canonicalize`: the parts of a split model are found by name, which a link's target does not keep.
        Ok(LocalModel { path: std::path::absolute(path)?, sha256, name })
    }
}

/// The source that `name` means, and the one quantisation that `name` and `quant` ask for.
fn parse<'a>(name: &'a str, quant: Option<&'a str>) -> Result<(Source, Option<&'a str>)> {
    let (source, tag) = source::parse(name)?;
    if let (Some(tag), Some(quant)) = (tag, quant) {
        ensure!(
            tag.eq_ignore_ascii_case(quant),
            "{name} asks for {tag} but the quantisation is set to {quant}: give one"
        );
    }
    Ok((source, tag.or(quant)))
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
