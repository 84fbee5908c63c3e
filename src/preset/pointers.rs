//! Where a server puts its own figures in a reply.

use serde::Deserialize;

/// JSON pointers into the events that close a stream.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplyPointers {
    pub prefill_ms: Option<String>,
    pub prefill_s: Option<String>,
    pub decode_ms: Option<String>,
    pub decode_s: Option<String>,
    pub drafted: Option<String>,
    pub accepted: Option<String>,
    pub steps: Option<String>,
}
