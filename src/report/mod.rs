//! Renderings of runs and of published files. The same inputs always give the same bytes.
//!
//! A renderer decides nothing: it shows what `findings` has decided.

mod charts;
mod claim;
mod csv;
mod digest;
mod edition;
pub mod embed;
pub(crate) mod first_release;
mod format;
pub mod gate;
mod input;
mod markdown;
mod markup;
pub mod output;
mod page;
mod released;
mod rendering;
pub(crate) mod series;
mod shield;
mod stamp;
mod subject;
mod terminal;
mod view;

pub use format::{Format, Options};
pub use input::{FILE_LIMIT_MIB, Input, load, run_dir};
pub(crate) use input::{Source, open};
pub use released::{badge, caveats, chart, claims, html, published, render, shown, table};
pub(crate) use rendering::{Report, after_run};
pub(crate) use stamp::{Stamp, VERSION};
pub(crate) use terminal::Terminal;

pub use crate::findings::number;
pub use crate::formats::series::Selection;
