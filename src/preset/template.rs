//! The placeholders of a launch, and their values.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::LaunchValues;
use crate::{placeholder, text};

/// Each placeholder, with its value if the arm gives one.
pub(super) struct Placeholders(Vec<(&'static str, Option<String>)>);

impl Placeholders {
    pub(super) fn new(values: &LaunchValues) -> Self {
        let model = values.model.as_deref().map(Path::new);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let stem = model.and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
        Self(vec![
            ("bin", values.bin.clone()),
            ("model", values.model.clone()),
            ("model_path", model.map(|path| text(&absolute(path)))),
            ("model_parent", model.and_then(|path| absolute(path).parent().map(text))),
            ("model_name", model.and_then(Path::file_name).map(|name| text(name.as_ref()))),
            ("model_slug", stem.map(|stem| slug(&stem))),
            ("draft", values.draft.clone()),
            ("draft_json", values.draft.as_deref().map(|draft| serde_json::Value::from(draft).to_string())),
            ("port", Some(values.port.to_string())),
            ("context", Some(values.context.to_string())),
            ("parallel", Some(values.parallel.to_string())),
            ("total_context", Some(values.context.saturating_mul(values.parallel.into()).to_string())),
            ("cache_dir", Some(text(&absolute(&values.cache_dir)))),
        ])
    }

    pub(super) fn with_projector(mut self, projector: Option<String>) -> Self {
        self.0.extend(projector.map(|file| ("projector", Some(file))));
        self
    }

    pub(super) fn fill(&self, template: &str) -> Result<String> {
        placeholder::fill(template, &|name: &str| self.value(name))
    }

    pub(super) fn fill_all(&self, command: &[String]) -> Result<Vec<String>> {
        placeholder::fill_command(command, &|name: &str| self.value(name))
    }

    fn value(&self, name: &str) -> Result<Option<String>> {
        if let Some((_, value)) = self.0.iter().find(|(known, _)| *known == name) {
            let key = name.split('_').next().unwrap_or(name);
            let missing = || format!("the command needs a {key}\n  help: add {key}=... to the arm");
            return value.clone().map(Some).with_context(missing);
        }
        match text::mistyped(name, self.0.iter().map(|(known, _)| known)) {
            Some(nearest) => bail!("unknown placeholder `{{{name}}}`; did you mean `{{{nearest}}}`?"),
            None => Ok(None),
        }
    }
}

/// A name that any server accepts for a model.
fn slug(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' || c == '-' { c } else { '_' };
    let slug: String = name.chars().skip_while(|c| !c.is_ascii_alphanumeric()).take(64).map(plain).collect();
    if slug.is_empty() { "model".to_owned() } else { slug }
}

/// Fills `{port}`, `{model}`, `{context}`, `{parallel}`, `{cache_dir}` and the like into a user's `command`.
pub fn expand(template: &[String], values: &LaunchValues) -> Result<Vec<String>> {
    Placeholders::new(values).fill_all(template)
}

/// [`expand`] for a `generate` command, which also takes `{prompt}` and `{max_tokens}`.
pub fn expand_generate(
    template: &[String],
    values: &LaunchValues,
    prompt: &str,
    max_tokens: u32,
) -> Result<Vec<String>> {
    let mut placeholders = Placeholders::new(values);
    placeholders.0.extend([("prompt", Some(prompt.to_owned())), ("max_tokens", Some(max_tokens.to_string()))]);
    placeholders.fill_all(template)
}
