//! Renderings of runs and of published files. The same inputs always give the same bytes.

mod input;
pub mod number;
pub mod published;

pub use input::{Input, load};
