//! How to read a started engine's own account of how it runs.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde::Deserialize;

use super::Probe;
use crate::lists;

/// For each fact the ways to read it, of which the first that finds anything counts.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SetupReadings {
    pub backend: Vec<Reading>,
    pub vector_instructions: Vec<Reading>,
    pub threads: Vec<Reading>,
    pub kv_type: Vec<Reading>,
    pub drafting: Vec<Reading>,
    pub config_file: Vec<Reading>,
    /// Finds anything if the engine drafts from the replies to earlier requests.
    pub remembers: Vec<Reading>,
    /// Here every reading counts.
    pub caveats: Vec<Reading>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reading {
    #[serde(default)]
    from: Origin,
    /// Without it, the whole text matches.
    #[serde(rename = "match")]
    pattern: Option<Pattern>,
    /// The value, in which `$1` stands for the first group. By default that group, or else the whole match.
    #[serde(rename = "is")]
    value: Option<String>,
}

/// A text in which an engine tells of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Origin {
    /// Its output, up to its first reply.
    #[default]
    Log,
    /// The commands that the preset made. A user's own command may hide its flags in a script, so it is not read.
    Command,
    /// The paths of the files that it has mapped, one a line.
    Libraries,
    /// The `system_fingerprint` of its replies.
    Fingerprint,
    Route(Probe),
}

/// The texts that could be had.
#[derive(Debug, Default)]
pub(crate) struct Evidence(pub BTreeMap<Origin, String>);

/// A regular expression, which is applied to one line at a time.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(Regex);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_str() {
            "log" => Ok(Self::Log),
            "command" => Ok(Self::Command),
            "libraries" => Ok(Self::Libraries),
            "fingerprint" => Ok(Self::Fingerprint),
            _ if text.starts_with('/') => text.try_into().map(Self::Route),
            _ => Err(format!("`{text}` must be log, command, libraries, fingerprint or a probe such as `/props#/a`")),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| format!("`{text}` is not a regular expression: {error}"))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Pattern {
    /// The first group of the first match, or the whole match if no group took part.
    pub fn find<'a>(&self, line: &'a str) -> Option<&'a str> {
        let groups = self.0.captures(line)?;
        groups.get(1).or(groups.get(0)).map(|found| found.as_str())
    }

    fn expand(&self, line: &str, template: &str) -> Option<String> {
        let mut value = String::new();
        self.0.captures(line)?.expand(template, &mut value);
        Some(value)
    }
}

impl SetupReadings {
    pub fn origins(&self) -> Vec<&Origin> {
        let Self { backend, vector_instructions, threads, kv_type, drafting, config_file, remembers, caveats } = self;
        let all = [backend, vector_instructions, threads, kv_type, drafting, config_file, remembers, caveats];
        lists::distinct(all.into_iter().flatten().map(|reading| &reading.from))
    }
}

impl Evidence {
    /// The different values that one reading finds, in the order of their lines.
    pub fn read(&self, reading: &Reading) -> Vec<String> {
        let Some(text) = self.0.get(&reading.from) else { return Vec::new() };
        let Some(pattern) = &reading.pattern else { return vec![reading.value.as_ref().unwrap_or(text).clone()] };
        lists::distinct(text.lines().filter_map(|line| match &reading.value {
            Some(template) => pattern.expand(line, template),
            None => pattern.find(line).map(str::to_owned),
        }))
    }

    /// The values of the first reading that finds any.
    pub fn read_any(&self, readings: &[Reading]) -> Vec<String> {
        readings.iter().map(|reading| self.read(reading)).find(|values| !values.is_empty()).unwrap_or_default()
    }
}
