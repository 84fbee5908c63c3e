//! What to run: arms, workloads and the order of work.

mod arm_flag;
mod order;
mod origin;
mod paths;
mod resolve;
mod secrets;
mod spec;

pub use order::{Block, Schedule, Shard, Unit};
pub use origin::Origin;
pub use resolve::{Resolved, Target};
pub use secrets::{Redactor, api_key};
pub use spec::{Arm, Labels, Length, Limits, Plan};
