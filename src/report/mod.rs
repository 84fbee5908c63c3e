//! Renderings of runs and of published files. The same inputs always give the same bytes.
//!
//! A renderer decides nothing: it shows what `verdict` has decided.

mod card;
mod card_of_a_race;
mod charts;
mod claim;
mod csv;
mod digest;
pub mod embed;
mod entry;
pub(crate) mod format;
pub mod gate;
mod headline;
pub(crate) mod index;
mod input;
mod issue;
mod markdown;
mod markup;
pub mod output;
mod page;
mod presentation;
mod private_history;
pub(crate) mod ranking;
pub(crate) mod raster;
mod rendering;
mod replies;
pub(crate) mod series;
mod shield;
mod stamp;
mod subject;
mod terminal;
#[cfg(test)]
mod tests;
mod view;

pub(crate) use entry::{Entry, listing};
pub use format::Options;
pub use input::{FILE_LIMIT_MIB, is_run, run_dir};
pub(crate) use input::{Source, open};
pub(crate) use presentation::Presentation;
pub(crate) use rendering::{Report, after_run};
pub(crate) use stamp::{Stamp, UnknownStamp, VERSION};
pub(crate) use terminal::Terminal;
