//! `matrix`: a row for every arm, task and context.

mod audit;
mod read;
mod write;

use serde::{Deserialize, Serialize};

use super::audit::{Audit, Unchecked};
use super::shape::{Appendix, Fields, Shape};
use crate::document::Document;
use crate::model::Summary;
pub(crate) use write::write;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Matrix {
    pub rows: Vec<Row>,
}

/// An arm is its engine, weights and drafting together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub engine: String,
    pub weights: String,
    /// `None`, spelt out, for no drafting.
    pub drafting: String,
    pub task: String,
    /// `short`, or the padding: `8K`.
    pub context: String,
    pub prompt_tokens: Option<u64>,
    pub ttft_s: Option<f64>,
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
}

impl Shape for Matrix {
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
