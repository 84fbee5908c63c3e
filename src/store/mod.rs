//! The run directory and its hashes.

mod manifest;
mod record;
mod run;
mod writer;

pub use manifest::*;
pub use record::*;
pub(crate) use run::not_a_run;
pub use run::{Part, Run, Source};
pub use writer::{Writer, summary_json};

pub const MANIFEST: &str = "manifest.json";
pub const RECORDS: &str = "records.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const SUMS: &str = "SHA256SUMS";
pub const LOGS: &str = "logs";
