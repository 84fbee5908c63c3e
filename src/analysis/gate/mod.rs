//! Verdicts on a candidate against its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A plan's `[gate]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {}
