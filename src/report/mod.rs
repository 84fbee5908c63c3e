//! Renderings of runs and of published files. The same inputs always give the same bytes.

pub mod badge;
pub mod chart;
pub mod claims;
pub mod gate;
pub mod html;
mod input;
mod markup;
pub mod number;
pub mod published;
mod view;

pub use input::{Input, load};
pub(crate) use input::run_dir;
