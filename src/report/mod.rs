//! Renderings of runs and of published files. The same inputs always give the same bytes.
//!
//! A renderer decides nothing: it shows what `findings` has decided.

mod card;
mod charts;
mod claim;
mod csv;
mod digest;
pub mod embed;
pub(crate) mod format;
pub mod gate;
mod headline;
mod input;
mod markdown;
mod markup;
pub mod output;
mod page;
mod presentation;
mod private_history;
#[cfg(any(feature = "engine", test))]
pub(crate) mod ranking;
pub(crate) mod raster;
mod rendering;
pub(crate) mod series;
mod shield;
mod stamp;
mod subject;
mod terminal;
#[cfg(test)]
mod tests;
mod view;

pub use format::Options;
pub use input::{FILE_LIMIT_MIB, run_dir};
pub(crate) use input::{Source, open};
pub(crate) use presentation::Presentation;
pub(crate) use rendering::{Report, after_run};
pub(crate) use stamp::{Stamp, UnknownStamp, VERSION};
pub(crate) use terminal::Terminal;
