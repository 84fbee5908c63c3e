//! `tasks`: two engines on the same tasks, for one or more models and configurations.

mod audit;
mod read;
mod write;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::audit::{Audit, Unchecked};
use super::keyed::{self, Object};
use super::shape::{Appendix, Fields, Shape};
use crate::document::Document;
use crate::model::Summary;
pub(crate) use read::extras_columns;
pub(crate) use write::{is_of_agent, write};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    pub claims: Option<Claims>,
    pub date: Option<String>,
    pub measured: Option<String>,
    pub machine: Option<String>,
    pub machine_inline: Option<String>,
    pub machine_short: Option<String>,
    /// By arm: the file's `<arm>_version` keys.
    pub versions: BTreeMap<String, Option<String>>,
    pub source: Option<String>,
    pub task_count: Option<u64>,
    pub sets: BTreeMap<String, Set>,
    /// The baseline with no server, by model and then by task.
    pub generate: BTreeMap<String, BTreeMap<String, Generate>>,
    /// By arm.
    pub extras: BTreeMap<String, Extras>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub headline_model: String,
    /// The best ratio, rounded down to a whole number.
    pub headline_x: Option<serde_json::Number>,
    pub median_x: Option<f64>,
    /// What a page must show beside those. The published format has no such key, so it is there only when needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
}

/// One model and candidate configuration against the baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Set {
    #[serde(default)]
    pub model: String,
    #[serde(default)]
    pub label: String,
    /// The candidate arm.
    #[serde(default)]
    pub config: String,
    /// The candidate's rounds.
    pub reps: Option<u32>,
    pub baseline: Rounds,
    pub tasks: Option<u64>,
    pub identical: Option<u64>,
    pub decode: Spread,
    pub e2e: Spread,
    pub best: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate_tps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_vs_generate_x: Option<f64>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rounds {
    pub key: String,
    pub reps: Option<u32>,
}

/// Of the ratios that are not null.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub geomean: Option<f64>,
    pub median: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub n: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    /// The title.
    #[serde(default)]
    pub task: String,
    pub baseline: Side,
    pub candidate: Side,
    pub decode_x: Option<f64>,
    pub e2e_x: Option<f64>,
    pub identical: Option<bool>,
    pub first_diff_char: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub key: String,
    pub tps: Option<f64>,
    pub ttft_s: Option<f64>,
    pub e2e_s: Option<f64>,
    pub tokens: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Generate {
    pub tokens: Option<u64>,
    pub tps: f64,
}

/// The agent conversation, and four streams at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub agent_prompt_tokens_turn1: Option<u64>,
    pub agent_turn1_s: Option<f64>,
    pub agent_turns2_10_median_s: Option<f64>,
    pub agent_after_restart_turn1_s: Option<f64>,
    pub concurrent4_tps: Option<f64>,
    pub concurrent4_reps: Option<u32>,
}

const SIDE: [&str; 4] = ["tps", "ttft_s", "e2e_s", "tokens"];

/// The baseline is the arm that `<baseline>_reps` names; the candidate is the other.
pub(super) fn gather(mut file: Value) -> Result<Value> {
    let Some(top) = file.as_object_mut() else { return Ok(file) };
    let arms = keyed::names(top, "_version");
    let versions: Object =
        arms.into_iter().filter_map(|arm| Some((arm.clone(), top.shift_remove(&format!("{arm}_version"))?))).collect();
    top.insert("versions".to_owned(), versions.into());

    for (name, set) in top.get_mut("sets").and_then(Value::as_object_mut).into_iter().flatten() {
        let Some(set) = set.as_object_mut() else { continue };
        let [baseline] = &keyed::names(set, "_reps")[..] else {
            bail!("sets.{name} needs one `<baseline>_reps` key, which says which arm is the baseline");
        };
        keyed::gather(set, "baseline", baseline, &["reps"]);
        for (index, row) in keyed::children(set.get_mut("rows")).into_iter().enumerate() {
            let arms = keyed::names(row, "_tps");
            let Some(candidate) =
                arms.iter().find(|&arm| arm != baseline && arms.len() == 2 && arms.contains(baseline))
            else {
                bail!("sets.{name}.rows[{index}] needs `{baseline}_tps` and one other `<arm>_tps` key");
            };
            keyed::gather(row, "baseline", baseline, &SIDE);
            keyed::gather(row, "candidate", candidate, &SIDE);
        }
    }
    Ok(file)
}

pub(super) fn spread(mut file: Value) -> Value {
    for set in keyed::children(file.get_mut("sets")) {
        keyed::children(set.get_mut("rows")).into_iter().for_each(keyed::spread);
        keyed::spread(set);
    }
    let mut top = Object::new();
    for (name, value) in file.as_object_mut().map(std::mem::take).unwrap_or_default() {
        match value {
            Value::Object(versions) if name == "versions" => {
                top.extend(versions.into_iter().map(|(arm, version)| (format!("{arm}_version"), version)));
            }
            value => drop(top.insert(name, value)),
        }
    }
    top.into()
}

impl Shape for Tasks {
    fn recast(&self) -> (Summary, Appendix) {
        (read::summary(self), read::appendix(self))
    }

    fn digest(&self, document: &mut Document) {
        read::digest(document, self);
    }

    fn rows(&self) -> Vec<Fields> {
        read::rows(self)
    }

    fn audit(&self, audit: &mut Audit) -> Unchecked {
        audit::check(self, audit)
    }
}
