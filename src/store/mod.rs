//! The directories of runs and series, and their hashes.

mod derive;
pub mod folder;
pub mod ownership;
mod recording;
mod run;
pub mod series;
mod shards;
pub(crate) mod sums;
pub mod withheld;
mod writer;

pub(crate) use recording::Recording;
pub(crate) use run::not_a_run;
pub use run::{Part, Run};
pub(crate) use writer::Aside;
pub use writer::Writer;

pub const MANIFEST: &str = "manifest.json";
pub const RECORDS: &str = "records.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const SUMS: &str = "SHA256SUMS";
/// Of `SHA256SUMS`, which therefore cannot list it.
pub const SIGNATURE: &str = "SHA256SUMS.sig";
pub const LOGS: &str = "logs";
/// What a reference said of the run's text. A run in which nothing was scored has no such file.
pub const SCORES: &str = "scores.json";
/// How far each arm's weights are from the finest. Only a run whose arms' weights differ has it.
pub const DIVERGENCE: &str = "divergence.json";
/// All that bench reads or writes in a run.
const RUN_FILES: [&str; 8] = [MANIFEST, RECORDS, SCORES, DIVERGENCE, SUMMARY, SUMS, SIGNATURE, LOGS];
