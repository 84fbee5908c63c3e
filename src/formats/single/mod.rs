//! `single`: one model on one image, run by run.

mod audit;
mod read;
mod write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::audit::{Audit, Unchecked};
use super::shape::{Appendix, Fields, Shape};
use crate::document::Document;
use crate::model::Summary;
pub(crate) use write::write;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Single {
    pub model_path: String,
    pub served_revision: Option<String>,
    pub image_path: Option<String>,
    pub prompt: Option<String>,
    pub max_tokens: Option<u64>,
    #[serde(default)]
    pub system: System,
    pub model_load_time_seconds: Option<f64>,
    pub memory_after_load_mb: Option<f64>,
    pub num_warmup: Option<u32>,
    pub num_runs: Option<u32>,
    pub mean_tps: Option<f64>,
    /// The population deviation.
    pub std_tps: Option<f64>,
    pub mean_elapsed_seconds: Option<f64>,
    pub mean_peak_memory_mb: Option<f64>,
    pub runs: Vec<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct System {
    pub platform: Option<String>,
    pub processor: Option<String>,
    pub machine: Option<String>,
    pub chip: Option<String>,
    pub total_memory_gb: Option<f64>,
    /// The other keys: `<software>_version`.
    #[serde(flatten)]
    pub versions: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub run: u32,
    pub elapsed_seconds: Option<f64>,
    pub tokens_generated: Option<u64>,
    pub tokens_generated_source: Option<String>,
    pub tokens_per_second: Option<f64>,
    pub tokens_per_second_source: Option<String>,
    pub peak_memory_mb: Option<f64>,
    pub memory_delta_mb: Option<f64>,
    pub process_peak_rss_mb: Option<f64>,
    pub prompt_tokens: Option<u64>,
    pub prompt_tokens_per_second: Option<f64>,
    pub finish_reason: Option<String>,
}

impl Shape for Single {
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
