//! What `manifest.json` has gained since the first release. Each default describes a run of that release.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Commit, Marker, PlanAnnex, ServerAnnex, WorkloadAnnex};

/// It stands under the manifest's key `annex`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ManifestAnnex {
    pub plan: PlanAnnex,
    /// The marker that the run's prompts carry.
    pub marker: Marker,
    /// By name.
    pub workloads: BTreeMap<String, WorkloadAnnex>,
    /// By the arm's name.
    pub servers: BTreeMap<String, ServerAnnex>,
    /// By the arm's name, for each arm that has a `rev`.
    pub commits: BTreeMap<String, Commit>,
    /// The servers kept running together because they fitted, although the plan did not ask for it.
    pub kept_resident: bool,
    /// How many cases the plan's `only` left out, by workload.
    pub unselected: BTreeMap<String, usize>,
    /// By the arm's name: the most that it had mapped from data files at any start, where the samples of memory leave
    /// that out. They do on macOS.
    pub mapped_weights_mib: BTreeMap<String, f64>,
}
