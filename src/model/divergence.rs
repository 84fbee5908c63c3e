//! What an arm's weights lose against the finest at hand, on one text that all of them read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reference;

/// An entry of `divergence.json`: one set of weights against the reference.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    pub reference: Reference,
    /// The arms that ran these weights.
    pub arms: Vec<String>,
    /// They are the reference's own.
    pub is_reference: bool,
    pub passages: Vec<Passage>,
}

/// Sums over the tokens of one reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub case: String,
    pub tokens: u32,
    /// The places at which both sets of weights have the same first choice.
    pub agreed: u32,
    pub kl: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    /// The name of the weights that it is against.
    pub reference: String,
    /// The arm ran those very weights.
    pub is_reference: bool,
    /// The mean Kullback-Leibler divergence from the reference, in nats a token.
    pub kl: f64,
    /// The share of places at which its first choice is the reference's.
    pub agreement: f64,
    pub tokens: u64,
}
