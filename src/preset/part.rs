//! A piece of a launch, and the conditions under which it is used.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;

use super::template::Placeholders;
use super::{Launch, LaunchValues, Pattern};

/// Something that a plan asks of every engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    /// No case reuses a prompt.
    Cold,
    /// Some case reuses a prompt.
    Warm,
    /// Some case restarts the server and expects its cache back.
    Restart,
    /// Requests overlap.
    Concurrency,
    /// The plan does not ask for thinking.
    NoThinking,
    Tools,
    /// Some case has an image, and the model has a projector.
    Projector,
}

/// What a launch depends on beyond [`LaunchValues`], which cannot grow.
#[derive(Debug, Clone, Default)]
pub(crate) struct Occasion {
    pub needs: BTreeSet<Need>,
    pub projector: Option<String>,
}

/// A [`Launch`], which cannot grow, with all else that goes with it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Procedure {
    pub launch: Launch,
    /// Commands that run before `stop`.
    pub cleanup: Vec<Vec<String>>,
    /// Files that are put back as they were, relative to the home folder.
    pub restore: Vec<String>,
    /// A folder, relative to the home folder, that the engine finds empty and that is removed with its cache.
    pub isolate: Option<String>,
    /// Each completes a sentence that begins with the arm's name.
    pub caveats: Vec<String>,
    /// Why cases with tools must be skipped.
    pub no_tools: Option<String>,
    /// Its first match in the log, or in the refusal of the first request, is the model's context window.
    pub window: Option<Pattern>,
}

/// Its texts may hold placeholders.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Part {
    /// Flags and variables. If the user sets one, the part is left out.
    pub unless: Vec<String>,
    /// The part applies only to a model whose name ends so.
    model_suffix: Option<String>,
    unless_model_suffix: Option<String>,
    pub when: Option<Need>,
    /// The part applies only with fewer slots than this.
    parallel_below: Option<u32>,

    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    setup: Vec<Vec<String>>,
    cleanup: Vec<Vec<String>>,
    stop: Vec<String>,
    restore: Vec<String>,
    isolate: Option<String>,
    served_model: Option<String>,
    window: Option<Pattern>,
    caveat: Option<String>,
    no_tools: Option<String>,
}

impl LaunchValues {
    /// What the user gave for one of these flags or variables; empty for a bare flag.
    pub(super) fn setting(&self, names: &[String]) -> Option<&str> {
        let flag = self.args.iter().enumerate().rev().find_map(|(at, arg)| {
            let (name, value) = arg.split_once('=').unwrap_or((arg, self.args.get(at + 1).map_or("", String::as_str)));
            // llama.cpp and vLLM read `--max_model_len` as `--max-model-len`.
            names.contains(&name.replace('_', "-")).then_some(value)
        });
        flag.or_else(|| names.iter().find_map(|name| self.env.get(name)).map(String::as_str))
    }
}

impl Part {
    pub fn applies(&self, values: &LaunchValues, occasion: &Occasion) -> bool {
        let model = values.model.as_deref().unwrap_or_default().to_lowercase();
        values.setting(&self.unless).is_none()
            && self.model_suffix.as_ref().is_none_or(|end| model.ends_with(end))
            && self.unless_model_suffix.as_ref().is_none_or(|end| !model.ends_with(end))
            && self.when.is_none_or(|need| occasion.needs.contains(&need))
            && self.parallel_below.is_none_or(|limit| values.parallel < limit)
    }

    #[cfg(feature = "engine")]
    pub fn names_the_model(&self) -> bool {
        self.args.iter().chain(self.setup.iter().flatten()).any(|word| word.contains("{model"))
    }

    /// Adds all but its arguments, which it returns.
    pub fn add_to(&self, procedure: &mut Procedure, placeholders: &Placeholders) -> Result<Vec<String>> {
        let launch = &mut procedure.launch;
        launch.stop.extend(placeholders.fill_all(&self.stop)?);
        for (name, value) in &self.env {
            launch.env.insert(name.clone(), placeholders.fill(value)?);
        }
        for (path, content) in &self.files {
            launch.files.insert(placeholders.fill(path)?, placeholders.fill(content)?);
        }
        for command in &self.setup {
            launch.setup.push(placeholders.fill_all(command)?);
        }
        if let Some(name) = &self.served_model {
            launch.model = Some(placeholders.fill(name)?);
        }
        for command in &self.cleanup {
            procedure.cleanup.push(placeholders.fill_all(command)?);
        }
        procedure.restore.extend(self.restore.iter().cloned());
        procedure.caveats.extend(self.caveat.clone());
        procedure.isolate = self.isolate.clone().or(procedure.isolate.take());
        procedure.no_tools = self.no_tools.clone().or(procedure.no_tools.take());
        procedure.window = self.window.clone().or(procedure.window.take());
        placeholders.fill_all(&self.args)
    }
}
