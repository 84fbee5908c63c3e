//! What to run: arms, workloads and the order of work.

mod spec;

pub use spec::{Arm, Labels, Limits, Plan, Shard};
