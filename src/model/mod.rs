//! Every stored type: the plan, the manifest, the records and the summary. It imports no other part of bench.
//!
//! A released struct cannot gain a field, because callers build it and take it apart. What one has gained since stands
//! in its *annex*, which may grow freely and is written into the same file.

mod case;
mod commit;
mod doubt;
mod expect;
mod fidelity;
mod flag;
mod full_summary;
mod length;
mod manifest;
mod manifest_annex;
mod marker;
mod metric;
mod plan;
mod plan_annex;
mod policy;
mod prompt;
mod record;
mod series;
mod server_annex;
mod shard;
mod summary;
mod summary_annex;
mod virtual_mac;
mod workload;

pub use case::*;
pub use commit::*;
pub use doubt::*;
pub use expect::*;
pub use fidelity::*;
pub use flag::*;
pub use full_summary::*;
pub use length::*;
pub use manifest::*;
pub use manifest_annex::*;
pub use marker::*;
pub use metric::*;
pub use plan::*;
pub use plan_annex::*;
pub use policy::*;
pub use prompt::*;
pub use record::*;
pub(crate) use series::*;
pub use server_annex::*;
pub use shard::*;
pub use summary::*;
pub use summary_annex::*;
pub use workload::*;
