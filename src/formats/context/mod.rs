//! `context`: engines side by side as the prompt grows.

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
pub(crate) use write::write;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub schema: u32,
    #[serde(default)]
    pub rows: Vec<Row>,
    pub series: Vec<Series>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
}

/// A candidate at one length, beside the baseline on the same model where there is one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub model: String,
    pub isl_target: u64,
    #[serde(default)]
    pub isl_short: String,
    /// The candidate's count.
    pub isl: Option<u64>,
    pub candidate: Side,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Side>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ratio: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub key: String,
    pub decode: Option<f64>,
    pub prefill: Option<f64>,
    pub ttft: Option<f64>,
    pub accept: Option<Accept>,
    /// The drafting, as in [`Series::arm`].
    #[serde(default)]
    pub arm: String,
    /// Of the candidate only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_ms: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Accept {
    /// `AL`: the mean is an acceptance length.
    pub unit: String,
    pub mean: Option<f64>,
    pub derived: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub key: String,
    pub engine: String,
    pub model: String,
    /// The configuration in a few words: `MTP k=2`, `no spec`.
    pub arm: String,
    pub label: String,
    #[serde(default)]
    pub featured: bool,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub isl_target: u64,
    #[serde(default)]
    pub isl_short: String,
    pub isl: Option<u64>,
    pub decode: Option<f64>,
    pub prefill: Option<f64>,
    pub ttft: Option<f64>,
    pub step_ms: Option<f64>,
    /// Acceptance length.
    pub al: Option<f64>,
    /// Accepted over drafted: a fraction, despite its name.
    pub accept_pct: Option<f64>,
    #[serde(default)]
    pub derived: bool,
}

const SIDE: [&str; 6] = ["decode", "prefill", "ttft", "accept", "arm", "step_ms"];

pub(super) fn gather(mut file: Value) -> Result<Value> {
    let rows = keyed::children(file.get_mut("rows"));
    let mut evidence = BTreeMap::new();
    for row in &rows {
        for arm in keyed::names(row, "_decode") {
            *evidence.entry(arm.clone()).or_insert(0) += i32::from(acts_as_candidate(row, &arm));
        }
    }
    for (index, row) in rows.into_iter().enumerate() {
        let mut arms = keyed::names(row, "_decode");
        if !matches!(arms.len(), 1 | 2) {
            bail!("rows[{index}] needs one or two `<arm>_decode` keys");
        }
        arms.sort_by_key(|arm| (!row.contains_key(&format!("{arm}_step_ms")), -evidence[arm]));
        for (role, arm) in ["candidate", "baseline"].into_iter().zip(&arms) {
            keyed::gather(row, role, arm, &SIDE);
        }
    }
    Ok(file)
}

/// No key says which arm is the candidate. It alone has a step time, or stands alone, or is the ratio's numerator.
fn acts_as_candidate(row: &Object, arm: &str) -> bool {
    let decode = |arm: &str| row.get(&format!("{arm}_decode"))?.as_f64();
    let Some(other) = keyed::names(row, "_decode").into_iter().find(|other| other != arm) else { return true };
    match (decode(arm), decode(&other), row.get("ratio").and_then(Value::as_f64)) {
        (Some(own), Some(other), Some(ratio)) => (own > other) == (ratio > 1.0),
        _ => false,
    }
}

pub(super) fn spread(mut file: Value) -> Value {
    keyed::children(file.get_mut("rows")).into_iter().for_each(keyed::spread);
    file
}

impl Shape for Context {
    fn recast(&self) -> (Summary, Appendix) {
        (read::summary(self), Appendix::default())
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
