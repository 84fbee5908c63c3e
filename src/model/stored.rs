//! The shape of `manifest.json`, and of the plan that its hash covers.
//!
//! The file keeps some keys under `annex`, where the second release put them. Scripts read them there, and the hashes
//! of stored runs and series cover that layout. A new key goes beside the others, and is left out at its default.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{Arm, Commit, Kind, Manifest, Marker, Measure, Plan, Serving, WorkloadIdentity, WorkloadProfile};

const PLAN_KEYS_IN_ANNEX: [&str; 10] =
    ["reference", "marker", "mix", "sample", "prompt_column", "rates", "trace", "build", "repo", "restart"];
const ARM_KEYS_IN_ANNEX: [&str; 6] = ["route", "headers", "certificate", "unlisted", "rev", "version"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Annex {
    plan: Map<String, Value>,
    marker: Marker,
    workloads: BTreeMap<String, WorkloadProfile>,
    servers: BTreeMap<String, Serving>,
    commits: BTreeMap<String, Commit>,
    kept_resident: bool,
    unselected: BTreeMap<String, usize>,
    mapped_weights_mib: BTreeMap<String, f64>,
}

impl Manifest {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Rest {
            annex: Option<Annex>,
        }
        let mut manifest: Self = serde_json::from_str(json)?;
        let mut annex = serde_json::from_str::<Rest>(json)?.annex.unwrap_or_else(|| upgrade_first_release(&manifest));
        manifest.plan = join_plan(&manifest.plan, annex.plan)?;
        for arm in &mut manifest.arms {
            arm.serving = annex.servers.remove(&arm.name).unwrap_or_default();
            arm.commit = annex.commits.remove(&arm.name);
            arm.mapped_weights_mib = annex.mapped_weights_mib.remove(&arm.name);
        }
        let Annex { marker, workloads: profiles, kept_resident, unselected, .. } = annex;
        Ok(Self { marker, profiles, kept_resident, unselected, ..manifest })
    }

    /// What `manifest.json` holds.
    pub fn stored(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct File<'a> {
            #[serde(flatten)]
            manifest: &'a Manifest,
            annex: Annex,
        }
        let mut annex = Annex {
            plan: split_plan(&self.plan).1,
            marker: self.marker,
            workloads: self.profiles.clone(),
            kept_resident: self.kept_resident,
            unselected: self.unselected.clone(),
            ..Annex::default()
        };
        for arm in &self.arms {
            annex.servers.insert(arm.name.clone(), arm.serving.clone());
            annex.commits.extend(arm.commit.clone().map(|commit| (arm.name.clone(), commit)));
            annex.mapped_weights_mib.extend(arm.mapped_weights_mib.map(|mib| (arm.name.clone(), mib)));
        }
        File { manifest: self, annex }
    }
}

impl Plan {
    /// A manifest's `plan_sha256`. It names the work, so the seed is no part of it.
    pub fn sha256(&self, workloads: &[WorkloadIdentity]) -> String {
        let (plan, annex) = split_plan(&Self { seed: None, ..self.clone() });
        if annex == split_plan(&Self::default()).1 {
            return crate::hash::of_json(&(plan, workloads));
        }
        crate::hash::of_json(&((plan, workloads), annex))
    }
}

pub(super) fn serialize_plan<S: Serializer>(plan: &Plan, serializer: S) -> Result<S::Ok, S::Error> {
    split_plan(plan).0.serialize(serializer)
}

/// The manifest's `plan` and `annex.plan`. An arm that sets none of the annex's keys has no entry there.
fn split_plan(plan: &Plan) -> (Value, Map<String, Value>) {
    let mut stored = json!(plan);
    let mut annex = take_keys(&mut stored, &PLAN_KEYS_IN_ANNEX);
    let unset = take_keys(&mut json!(Arm::default()), &ARM_KEYS_IN_ANNEX);
    let mut arms = BTreeMap::new();
    for (at, arm) in plan.arms.iter().enumerate() {
        let keys = take_keys(&mut stored["arm"][at], &ARM_KEYS_IN_ANNEX);
        if keys != unset {
            arms.insert(&arm.name, keys);
        }
    }
    annex.insert("arms".to_owned(), json!(arms));
    (stored, annex)
}

fn take_keys(object: &mut Value, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|&key| object.as_object_mut()?.shift_remove_entry(key)).collect()
}

fn join_plan(stored: &Plan, mut annex: Map<String, Value>) -> serde_json::Result<Plan> {
    let mut arms: BTreeMap<String, Map<String, Value>> =
        serde_json::from_value(annex.remove("arms").unwrap_or(json!({})))?;
    let mut plan = json!(stored);
    for (at, arm) in stored.arms.iter().enumerate() {
        for (key, value) in arms.remove(&arm.name).unwrap_or_default() {
            plan["arm"][at][key] = value;
        }
    }
    annex.into_iter().for_each(|(key, value)| plan[key] = value);
    serde_json::from_value(plan)
}

/// The first release marked prompts with digits, and stored no kinds. Its plans name a built-in workload by its bare
/// name, and a file by its path.
fn upgrade_first_release(manifest: &Manifest) -> Annex {
    let mut annex = Annex { marker: Marker::Digits, ..Annex::default() };
    for workload in &manifest.workloads {
        let is_its_file =
            |source: &String| *source != workload.name && Path::new(source).file_stem() == Some(workload.name.as_ref());
        let (kind, measure) = match workload.name.as_str() {
            _ if manifest.plan.workloads.iter().any(is_its_file) => (Kind::Prompts, Measure::Prompt),
            "tasks" => (Kind::Tasks, Measure::Prompt),
            "context" => (Kind::Context, Measure::Prompt),
            "matrix" => (Kind::Matrix, Measure::Padding),
            "load" => (Kind::Load, Measure::Prompt),
            "agent" => (Kind::Agent, Measure::Prompt),
            "vision" => (Kind::Vision, Measure::Prompt),
            _ => (Kind::Prompts, Measure::Prompt),
        };
        annex.workloads.insert(workload.name.clone(), WorkloadProfile { kind, measure, ..Default::default() });
    }
    annex
}
