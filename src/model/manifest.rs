//! `manifest.json`: what was planned, on which machine, against which engines.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CaseInfo, Commit, Marker, Outgrown, Plan, RaceFacts, Serving, Shard, WorkloadProfile};

/// The version of the run directory that this build writes.
pub const FORMAT: u32 = 1;

/// [`Self::parse`] and [`Self::stored`] give the fields that serde skips their place in the file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub bench_version: String,
    pub bench_commit: Option<String>,
    /// With every default filled in, and secrets and the home directory taken out.
    #[serde(serialize_with = "super::stored::serialize_plan")]
    pub plan: Plan,
    /// Names the work: the plan and its workloads' content, but not the seed or the shard.
    pub plan_sha256: String,
    pub seed: u64,
    pub shard: Option<Shard>,
    /// The rounds scheduled so far: the plan's, or more once a gate has asked for them.
    pub rounds: u32,
    /// The command line, without secrets.
    pub command: Vec<String>,
    pub host: HostFacts,
    /// In the plan's order.
    pub arms: Vec<ArmIdentity>,
    pub workloads: Vec<WorkloadIdentity>,
    /// Every case of the plan in order, other shards' too.
    pub cases: Vec<CaseInfo>,
    /// Bytes of padding, by model label and then by `workload/case`, so that a resumed run sends the same text.
    pub padding: BTreeMap<String, BTreeMap<String, usize>>,
    /// By `workload/case`: the token cap that all arms get, where the case's own does not fit the context of one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lowered_caps: BTreeMap<String, u32>,
    /// By `workload/conversation`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outgrown: BTreeMap<String, Outgrown>,
    /// The run is a race, in which clear losers drop out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceFacts>,
    /// RFC 3339, UTC.
    pub started: String,
    pub resumed: Vec<String>,
    /// Null until every round is done.
    pub ended: Option<String>,
    /// The marker that the run's prompts carry.
    #[serde(skip)]
    pub marker: Marker,
    /// By the workload's name.
    #[serde(skip)]
    pub profiles: BTreeMap<String, WorkloadProfile>,
    /// How many cases the plan's `only` left out, by workload.
    #[serde(skip)]
    pub unselected: BTreeMap<String, usize>,
    /// The servers kept running together because they fitted, although the plan did not ask for it.
    #[serde(skip)]
    pub kept_resident: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadIdentity {
    pub name: String,
    /// Of its content, however the file was saved.
    pub sha256: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostFacts {
    /// `Apple M4 Pro`.
    pub chip: Option<String>,
    /// `Mac16,11`.
    pub model: Option<String>,
    pub cores: Option<u32>,
    pub memory_mib: Option<u64>,
    /// `macOS 26.5.1`.
    pub os: Option<String>,
    pub arch: String,
    pub gpus: Vec<String>,
    pub on_battery: Option<bool>,
    pub low_power: Option<bool>,
    /// `nominal`, `moderate`, `heavy`, ...
    pub thermal: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ArmIdentity {
    pub name: String,
    /// bench started it, on this host. Otherwise it was attached to.
    pub started: bool,
    /// An attached arm's address, without credentials.
    pub url: Option<String>,
    /// A started arm's launch command.
    pub command: Vec<String>,
    pub binary_sha256: Option<String>,
    /// The program's file, after links. Noted only beside `libraries`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary_path: Option<String>,
    /// The shared libraries that hold the engine's own code, as its processes had loaded them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<Source>,
    /// The version that bench installed for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// The version of every package in that release's environment.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    /// The drafting that was asked for, as typed. `none` and null both mean that none was.
    pub draft: Option<String>,
    pub server: ServerIdentity,
    pub starts: Vec<Start>,
    /// Rates of the arm's `generate` command, which runs no server.
    pub generated: Vec<Generated>,
    /// Why the arm could not start, or died.
    pub errors: Vec<String>,
    /// Its last round, if it dropped out of a race.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_after: Option<u32>,
    #[serde(skip)]
    pub serving: Serving,
    /// The commit that its `rev` names.
    #[serde(skip)]
    pub commit: Option<Commit>,
    /// The most that it had mapped from data files at any start, where the samples of memory leave that out. They do
    /// on macOS.
    #[serde(skip)]
    pub mapped_weights_mib: Option<f64>,
    /// It was measured in the earlier run that `gate --against` names, so its rounds pair with no others.
    #[serde(skip)]
    pub is_stored: bool,
}

impl ArmIdentity {
    pub fn takes_part_in(&self, round: u32) -> bool {
        self.dropped_after.is_none_or(|last| round <= last)
    }
}

/// What a server is, as far as it tells.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerIdentity {
    /// The preset whose dialect it speaks.
    pub preset: String,
    /// The engine's name for people: `llama.cpp`.
    pub engine: String,
    pub version: Option<String>,
    pub backend: Option<String>,
    /// The `model` field of requests.
    pub model: String,
    /// The weights' name for people: a file's stem or a repository.
    pub weights: Option<String>,
    pub model_sha256: Option<String>,
    pub quantization: Option<String>,
    /// The drafting that it says is active.
    pub drafting: Option<String>,
    /// Tokens that one request can hold.
    pub context_tokens: Option<u64>,
    pub slots: Option<u32>,
    /// It reports draft counts whenever it drafts, so their absence means that it did not.
    pub reports_drafts: bool,
}

/// Something that makes an arm what it is: the words for it, and its value.
pub(crate) type Fact = (String, String);

impl ServerIdentity {
    /// What is known of the engine, its model and its settings.
    pub(crate) fn facts(&self) -> Vec<Fact> {
        let facts = [
            ("model", Some(self.model.clone())),
            ("model file", self.model_sha256.clone()),
            ("model's weights", self.weights.clone()),
            ("quantisation", self.quantization.clone()),
            ("version", self.version.clone()),
            ("back end", self.backend.clone()),
            ("drafting", self.drafting.clone()),
            ("context", self.context_tokens.map(|tokens| tokens.to_string())),
            ("number of slots", self.slots.map(|slots| slots.to_string())),
        ];
        let known = facts.into_iter().filter_map(|(what, value)| Some((what.to_owned(), value?)));
        known.filter(|(_, value)| !value.is_empty()).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    pub round: u32,
    /// From the launch to the first completed request.
    pub load_s: f64,
    pub memory_mib: Option<f64>,
    /// Whether the machine had become idle first; null if bench did not look.
    pub idle: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Generated {
    pub case: String,
    pub tokens: u64,
    pub tok_s: f64,
}

/// A file that figures were derived from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub path: String,
    pub sha256: String,
}
