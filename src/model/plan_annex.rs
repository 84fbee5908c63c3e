//! The keys that a plan has gained since the first release. In a plan's file they stand among the others.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Marker;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanAnnex {
    /// What judges the arms' text: a model, `baseline` or `none`. By default the best that the baseline allows.
    pub reference: Option<String>,
    /// How prompts are kept out of the servers' caches.
    pub marker: Option<Marker>,
    /// Send a workload's different prompts together, and give one result for each level of load.
    pub mix: bool,
    /// Take this many prompts of each workload file, at random.
    pub sample: Option<u32>,
    /// The column or key of a workload file that holds the prompt.
    pub prompt_column: Option<String>,
    /// Open-loop arrivals a second, in place of `rate`. Each value is a case of its own.
    pub rates: Vec<f64>,
    /// A file of arrival times and lengths to replay.
    pub trace: Option<String>,
    /// A shell command that builds an arm's `rev`, run in its checkout.
    pub build: Option<String>,
    /// The git repository that holds each `rev`. By default the current one.
    pub repo: Option<String>,
    /// Start every server anew in each round. If false, they keep running when they clearly fit in memory together.
    /// By default it is false under a gate, and true otherwise.
    pub restart: Option<bool>,
    /// By the arm's name. A plan's file gives these keys in the arm's own table.
    #[schemars(skip)]
    pub arms: BTreeMap<String, ArmAnnex>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ArmAnnex {
    /// Where prompts are sent. By default to `chat`, unless the arm's URL ends in `/completions` with no `/chat`.
    pub route: Option<Route>,
    /// Sent with every request. `${NAME}` in a value stands for an environment variable, which is never stored.
    pub headers: BTreeMap<String, String>,
    /// A PEM file with the server's own certificate, or that of an authority to trust for it.
    pub certificate: Option<String>,
    /// Ask for `model` although the server does not list it, and nothing shows that it serves it.
    pub unlisted: bool,
    /// A commit to build. `{checkout}` in `bin`, `command`, `args`, `env`, `model` or `draft` stands for its folder.
    pub rev: Option<String>,
    /// The engine's version in reports, beside what the server says. It may also be written as `labels.version`.
    pub version: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// `/v1/chat/completions`: messages, which the server puts into the model's template.
    #[default]
    Chat,
    /// `/v1/completions`: the prompt's text as it is, for base models.
    Completions,
}

impl PlanAnnex {
    /// An arm that sets none of these keys has no entry, so that a plan of the first release keeps its hash.
    pub fn set_arm(&mut self, name: &str, annex: ArmAnnex) {
        if annex != ArmAnnex::default() {
            self.arms.insert(name.to_owned(), annex);
        }
    }

    pub fn arm(&self, name: &str) -> ArmAnnex {
        self.arms.get(name).cloned().unwrap_or_default()
    }
}
