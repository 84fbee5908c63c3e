//! What to run: arms, workloads and the order of work.

mod allowance;
mod arm_flag;
mod cases;
mod file;
mod order;
mod origin;
mod paths;
mod resolve;
mod secrets;

pub use allowance::{Allowance, Closing};
pub use order::{Block, Schedule};
pub use origin::Origin;
pub(crate) use paths::typed_path;
pub use resolve::{Resolved, Target};
pub use secrets::{Redactor, api_key};
