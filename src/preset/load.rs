//! The built-in presets, with the user's files and a plan's tables merged over them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use include_dir::{Dir, include_dir};
use toml::{Table, Value};

use super::{GENERIC, Preset};
use crate::text;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/presets");

/// Keys that describe one engine, so a preset that extends it does not get them.
const NOT_INHERITED: [&str; 4] = ["aliases", "tried", "detect", "hosts"];

#[derive(Debug, Clone)]
pub struct Presets {
    all: Vec<Preset>,
    user_files: Vec<serde_json::Value>,
}

/// Presets as written, by name, before `extends` is followed.
#[derive(Default)]
struct Layers(BTreeMap<String, Table>);

impl Presets {
    /// `extra` holds a plan's `[preset.NAME]` tables.
    pub fn load(extra: &Table) -> Result<Self> {
        Self::load_from(user_directory().as_deref(), extra)
    }

    /// [`Presets::load`], with the user's files taken from `directory`.
    pub fn load_from(directory: Option<&Path>, extra: &Table) -> Result<Self> {
        let (mut layers, mut user_files) = (Layers::default(), Vec::new());
        for file in BUILT_IN.files() {
            layers.add(&stem(file.path()), file.contents_utf8().unwrap_or_default().parse()?);
        }
        for path in directory.map(toml_files).transpose()?.unwrap_or_default() {
            let (content, place) = (text::read_file(&path, 1)?, path.display().to_string());
            // Checked alone first, while its lines are still known.
            text::parse_toml::<Preset>(&content, &place)?;
            let table: Table = text::parse_toml(&content, &place)?;
            user_files.push(serde_json::json!(table));
            layers.add(&stem(&path), table);
        }
        for (name, table) in extra {
            let table = table.as_table().with_context(|| format!("preset `{name}` must be a table: [preset.NAME]"))?;
            layers.add(name, table.clone());
        }
        Ok(Self { all: layers.0.keys().map(|name| layers.preset(name)).collect::<Result<_>>()?, user_files })
    }

    /// The user's files as they were written. They may hold secrets.
    pub(crate) fn user_files(&self) -> &[serde_json::Value] {
        &self.user_files
    }

    /// By name or alias, in any letter case and with any punctuation.
    pub fn get(&self, name: &str) -> Result<&Preset> {
        let named = self.iter().find(|preset| alike(&preset.name, name));
        named.or_else(|| self.iter().find(|preset| preset.aliases.iter().any(|alias| alike(alias, name)))).with_context(
            || format!("unknown preset `{name}`; {}", text::suggest(name, self.iter().map(|preset| &preset.name))),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = &Preset> {
        self.all.iter()
    }
}

impl Layers {
    fn known(&self, name: &str) -> Option<&String> {
        self.0.keys().find(|known| alike(known, name))
    }

    fn add(&mut self, name: &str, table: Table) {
        let name = self.known(name).cloned().unwrap_or_else(|| name.to_lowercase());
        merge(self.0.entry(name).or_default(), table);
    }

    fn preset(&self, name: &str) -> Result<Preset> {
        let parsed = self.inherited(name, 0)?.try_into().map_err(|error: toml::de::Error| {
            let whole = error.to_string();
            let key = whole.lines().last().filter(|line| line.starts_with("in `")).map(|line| format!(", {line}"));
            anyhow!("preset `{name}`{}: {}", key.unwrap_or_default(), text::with_suggestion(error.message().trim()))
        });
        let preset = Preset { name: name.to_owned(), ..parsed? };
        let is_own_engine = preset.extends.is_none() && !self.0[name].contains_key("engine");
        Ok(if is_own_engine { Preset { engine: name.to_owned(), ..preset } } else { preset })
    }

    fn inherited(&self, name: &str, depth: usize) -> Result<Table> {
        ensure!(depth <= self.0.len(), "preset `{name}` extends itself\n  help: break the circle of `extends`");
        let own = self.0[name].clone();
        let parent = match own.get("extends").and_then(Value::as_str) {
            None if name == GENERIC => return Ok(own),
            parent => parent.unwrap_or(GENERIC),
        };
        let Some(parent) = self.known(parent) else {
            bail!("preset `{name}` extends unknown `{parent}`; {}", text::suggest(parent, self.0.keys()));
        };
        let mut table = self.inherited(parent, depth + 1)?;
        table.retain(|key, _| !NOT_INHERITED.contains(&key));
        merge(&mut table, own);
        Ok(table)
    }
}

/// Tables merge key by key; any other value replaces the old one.
fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn alike(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_', '.', ' '], "");
    letters(a) == letters(b)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn user_directory() -> Option<PathBuf> {
    Some(crate::home::config_dir()?.join("presets"))
}

fn toml_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", directory.display()))?,
    };
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    // Editors and macOS leave hidden files with the same extension.
    files.retain(|path| {
        path.extension().is_some_and(|e| e.eq_ignore_ascii_case("toml")) && !stem(path).starts_with('.')
    });
    files.sort();
    Ok(files)
}
