//! Keeps a started engine from changing the user's home folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::preset::Procedure;
use crate::{file, text};

/// It must exist before it can be shared. Otherwise a model would be downloaded again for every start.
const DOWNLOADS: &str = ".cache/huggingface";

/// Files with what they held, or `None` if they did not exist. Dropping it puts them back.
pub struct SavedFiles(Vec<(PathBuf, Option<Vec<u8>>)>);

impl SavedFiles {
    pub fn save(names: &[String]) -> Result<Self> {
        let save = |name: &String| {
            let path = home()?.join(inside_home(name)?);
            let content = read_if_present(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((path, content))
        };
        names.iter().map(save).collect::<Result<_>>().map(Self)
    }
}

impl Drop for SavedFiles {
    fn drop(&mut self) {
        for (path, before) in &self.0 {
            let restored = match (read_if_present(path), before) {
                (Ok(now), _) if now == *before => Ok(()),
                (_, Some(content)) => file::write(&path.canonicalize().unwrap_or_else(|_| path.clone()), content),
                (_, None) => fs::remove_file(path).map_err(Into::into),
            };
            if let Err(error) = restored {
                text::note(&format!("warning: cannot put {} back as it was: {error:#}", path.display()));
            }
        }
    }
}

/// The launch's variables. If a folder is to be isolated, `HOME` leads to a likeness of the home folder without it.
pub fn environment(procedure: &Procedure, cache: &Path) -> Result<BTreeMap<String, String>> {
    let mut env = procedure.launch.env.clone();
    let Some(hidden) = procedure.isolate.as_ref().filter(|_| !env.contains_key("HOME")) else { return Ok(env) };
    let (real, hidden, likeness) = (home()?, inside_home(hidden)?, cache.join("home"));
    // After a restart it is there already.
    if !likeness.exists() {
        let _ = fs::create_dir_all(real.join(DOWNLOADS));
        link_all_but(hidden, &real, &likeness).context("cannot give it a home folder of its own")?;
    }
    env.insert("HOME".to_owned(), likeness.to_string_lossy().into_owned());
    Ok(env)
}

/// Links each entry of `real` into `likeness`. The folders on the way to `hidden` are made anew, and it stays empty.
fn link_all_but(hidden: &Path, real: &Path, likeness: &Path) -> io::Result<()> {
    fs::create_dir(likeness)?;
    let mut steps = hidden.iter();
    let Some(next) = steps.next() else { return Ok(()) };
    for entry in fs::read_dir(real).into_iter().flatten() {
        let name = entry?.file_name();
        if name != next {
            std::os::unix::fs::symlink(real.join(&name), likeness.join(&name))?;
        }
    }
    link_all_but(steps.as_path(), &real.join(next), &likeness.join(next))
}

fn home() -> Result<PathBuf> {
    std::env::home_dir().context("cannot find the home folder\n  help: set HOME")
}

fn inside_home(name: &str) -> Result<&Path> {
    let path = Path::new(name);
    ensure!(
        !name.is_empty() && path.components().all(|step| matches!(step, Component::Normal(_))),
        "its preset names `{name}`, which is not inside the home folder\n  help: write a path such as `.cache/engine`"
    );
    Ok(path)
}

fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}
