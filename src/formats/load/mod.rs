//! `load`: one arm under concurrency.

mod audit;
mod read;
mod write;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::audit::{Audit, Unchecked};
use super::shape::{Appendix, Fields, Shape};
use crate::document::Document;
use crate::model::Source;
use crate::model::Summary;
pub(crate) use write::write;

/// With fewer requests than this, the 95th percentile by nearest rank is the maximum.
pub const FEW_REQUESTS: u32 = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub arm: String,
    pub workload: Option<String>,
    pub plan_path: Option<String>,
    pub plan_sha256: Option<String>,
    pub derivation_sha256: Option<String>,
    #[serde(default)]
    pub limitations: Vec<String>,
    pub rows: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub nominal_context: Option<u64>,
    pub concurrency: u32,
    /// In one repetition.
    pub requests: Option<u32>,
    pub repetitions: Option<u32>,
    pub actual_prompt_min: Option<u64>,
    pub actual_prompt_max: Option<u64>,
    pub first_output_p95_s: Option<f64>,
    pub first_visible_p95_s: Option<f64>,
    pub decode_tokens_s_p50: Option<f64>,
    pub aggregate_output_tokens_s: Option<f64>,
    pub engine_running_peak: Option<f64>,
    pub engine_waiting_peak: Option<f64>,
    pub gpu_used_peak_mib: Option<u64>,
    pub gpu_free_min_mib: Option<u64>,
    #[serde(default)]
    pub sources: Vec<Source>,
}

impl Row {
    /// The requests that the format calls for in one repetition.
    pub fn due_requests(&self) -> u32 {
        self.concurrency.max(4)
    }
}

impl Shape for Load {
    fn recast(&self) -> (Summary, Appendix) {
        read::recast(self)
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
