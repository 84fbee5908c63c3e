//! Reading a model's name: a file, a folder or a repository.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::{cache, file_name};

/// Ways to say that a name is a repository whatever is on the disk.
const HUB_PREFIXES: [&str; 4] = ["hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"];

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    File(PathBuf),
    Folder(PathBuf),
    Repo(RepoName),
}

/// Each field is safe as one component of a path or URL.
#[derive(Debug, PartialEq)]
pub(super) struct RepoName {
    pub owner: String,
    pub repo: String,
    pub revision: String,
}

impl RepoName {
    fn parse(text: &str) -> Option<Self> {
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, repo) = id.split_once('/')?;
        let plain = |part: &str| {
            let allowed = part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            (allowed && !part.is_empty() && !part.starts_with('.')).then(|| part.to_owned())
        };
        Some(Self { owner: plain(owner)?, repo: plain(repo)?, revision: plain(revision)? })
    }
}

impl fmt::Display for RepoName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.repo)
    }
}

/// The source that `name` means, and its `:TAG`. Never uses the network.
pub(super) fn parse(name: &str) -> Result<(Source, Option<&str>)> {
    ensure!(!name.trim().is_empty(), "the model's name is empty: give a GGUF file, a folder or owner/repo");
    if let Some(source) = on_disk(&cache::expand_home(name)) {
        return Ok((source, None));
    }
    if let Some(rest) = HUB_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        let (id, tag) = split_tag(rest);
        let repo = RepoName::parse(id.trim_end_matches('/'));
        return Ok((Source::Repo(repo.ok_or_else(|| not_a_name(name))?), tag));
    }
    if name.contains("://") {
        return Err(not_a_name(name));
    }
    let (base, tag) = split_tag(name);
    let path = cache::expand_home(base);
    if let Some(source) = on_disk(&path) {
        return Ok((source, tag));
    }
    let names_a_file = [".gguf", ".safetensors", ".bin"].iter().any(|end| base.to_lowercase().ends_with(end));
    let hint = nearest(&path).map(|near| format!("; did you mean {}?", near.display())).unwrap_or_default();
    match RepoName::parse(base).filter(|_| !names_a_file) {
        Some(repo) if !Path::new(&repo.owner).is_dir() => Ok((Source::Repo(repo), tag)),
        Some(_) => bail!("the model {base} does not exist{hint} (for the Hugging Face repository, write hf.co/{name})"),
        None if !hint.is_empty() => bail!("the model {} does not exist{hint}", path.display()),
        None if names_a_file || base.contains('/') => bail!(
            "the model {} does not exist\n  help: check the path, or name a Hugging Face repository, such as \
             HuggingFaceTB/SmolLM2-135M-Instruct",
            path.display()
        ),
        None => Err(not_a_name(name)),
    }
}

/// Whether a file name that someone else chose stays inside the folder it is joined to, and is safe to print.
pub(super) fn stays_inside(path: &str) -> bool {
    !path.contains(|c: char| c == '\\' || c.is_control())
        && path.split('/').all(|part| !["", ".", ".."].contains(&part))
}

fn not_a_name(name: &str) -> anyhow::Error {
    anyhow!("{name:?} is not a model: give a GGUF file, a safetensors folder, owner/repo or owner/repo:Q4_K_M")
}

fn split_tag(name: &str) -> (&str, Option<&str>) {
    name.rsplit_once(':').map_or((name, None), |(base, tag)| (base, Some(tag).filter(|tag| !tag.is_empty())))
}

fn on_disk(path: &Path) -> Option<Source> {
    let is_folder = path.metadata().ok()?.is_dir();
    Some(if is_folder { Source::Folder(path.to_owned()) } else { Source::File(path.to_owned()) })
}

/// The existing path most like a missing one, mending a misspelt folder on the way.
fn nearest(missing: &Path) -> Option<PathBuf> {
    let parent = missing.parent()?;
    let parent = if parent.as_os_str().is_empty() || parent.is_dir() { parent.to_owned() } else { nearest(parent)? };
    let wanted = file_name(missing).to_lowercase();
    Path::new(".")
        .join(&parent)
        .read_dir()
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .map(|name| (strsim::normalized_damerau_levenshtein(&wanted, &name.to_lowercase()), name))
        .filter(|(likeness, name)| *likeness >= 0.5 && !name.contains(char::is_control))
        .max_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.cmp(&a.1)))
        .map(|(_, name)| parent.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repo(revision: &str) -> Source {
        Source::Repo(RepoName { owner: "acme".into(), repo: "Tiny-1.5B".into(), revision: revision.into() })
    }

    #[test]
    fn repositories_take_a_revision_and_a_tag() {
        assert_eq!(parse("acme/Tiny-1.5B").unwrap(), (repo("main"), None));
        assert_eq!(parse("acme/Tiny-1.5B@v2:Q4_K_M").unwrap(), (repo("v2"), Some("Q4_K_M")));
        assert_eq!(parse("acme/Tiny-1.5B:sub/m.gguf").unwrap(), (repo("main"), Some("sub/m.gguf")));
        assert_eq!(parse("https://huggingface.co/acme/Tiny-1.5B/").unwrap(), (repo("main"), None));
    }

    #[test]
    fn what_looks_like_a_path_is_never_a_repository() {
        for name in ["acme/m.gguf", "acme/M.GGUF", "./acme", "../acme", "/acme/m", "a/b/c", "m.gguf", "src/none"] {
            assert!(parse(name).unwrap_err().to_string().contains("does not exist"), "{name}");
        }
        for name in ["zzzzzz", "https://example.invalid/m.gguf", "hf.co/acme/.."] {
            assert!(parse(name).unwrap_err().to_string().contains("is not a model"), "{name}");
        }
    }

    #[test]
    fn a_misspelt_path_gets_the_nearest_one() {
        let dir = tempfile::tempdir().unwrap();
        let real = dir.path().join("models/smol-q8_0.gguf");
        cache::write_whole(&real, b"").unwrap();
        let error = parse(dir.path().join("modles/Smol-q8.gguf").to_str().unwrap()).unwrap_err().to_string();
        assert!(error.ends_with(&format!("did you mean {}?", real.display())), "{error}");
    }
}
