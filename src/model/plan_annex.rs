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
    /// By the arm's name. A plan's file gives these keys in the arm's own table.
    #[schemars(skip)]
    pub arms: BTreeMap<String, ArmAnnex>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ArmAnnex {}
