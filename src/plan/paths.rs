//! Makes a plan's paths mean the same from any working directory.

use std::path::{self, Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::model::{Arm, Plan};
use crate::{home, workload};

impl Plan {
    /// Expands `~`, and makes absolute whatever names something in `dir`.
    pub fn anchor_paths(&mut self, dir: &Path) {
        for file in self.workloads.iter_mut().filter(|name| !workload::is_builtin(name)).chain(&mut self.corpus) {
            anchor(file, dir);
        }
        self.arms.iter_mut().for_each(|arm| arm.anchor_paths(dir));
        let reference = self.reference.iter_mut().filter(|name| !matches!(name.as_str(), "baseline" | "none"));
        let certificates = self.arms.iter_mut().flat_map(|arm| &mut arm.certificate);
        for file in reference.chain(&mut self.trace).chain(&mut self.repo).chain(certificates) {
            anchor(file, dir);
        }
    }
}

/// Reads a flag's path. A shell leaves the `~` of `--out=~/run` alone, which would make a folder of that name.
pub(crate) fn typed_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| match path.strip_prefix("~") {
        Ok(rest) => Path::new(&home::expand("~")).join(rest),
        Err(_) => path,
    })
}

impl Arm {
    fn anchor_paths(&mut self, dir: &Path) {
        let attached = self.is_attached();
        match &mut self.model {
            // An attached server's name for its model may look like one of our files.
            Some(model) if attached => *model = home::expand(model),
            Some(model) => anchor(model, dir),
            None => {}
        }
        if let Some(draft) = &mut self.draft {
            let mut file = draft.split_off(draft.find(':').map_or(0, |colon| colon + 1));
            anchor_argument(&mut file, dir);
            draft.push_str(&file);
        }
        let commands = [&mut self.args, &mut self.command].into_iter().chain(&mut self.generate).flatten();
        commands.chain(&mut self.bin).for_each(|argument| anchor_argument(argument, dir));
        self.env.values_mut().for_each(|value| *value = home::expand(value));
    }
}

/// A bare word such as `serve` is no path, whatever the directory holds.
fn anchor_argument(argument: &mut String, dir: &Path) {
    if argument.contains(['/', '.']) {
        anchor(argument, dir);
    }
}

fn anchor(text: &mut String, dir: &Path) {
    *text = home::expand(text);
    if let Ok(path) = path::absolute(dir.join(&text))
        && !text.is_empty()
        && path.exists()
    {
        *text = path.to_string_lossy().into_owned();
    }
}
