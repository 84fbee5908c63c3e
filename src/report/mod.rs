//! Renderings of runs and of published files. The same inputs always give the same bytes.

pub mod gate;
mod input;
pub mod number;
pub mod published;

pub use input::{Input, load};
pub(crate) use input::run_dir;
