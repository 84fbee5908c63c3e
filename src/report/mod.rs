//! Renderings of runs and of published files. The same inputs always give the same bytes.

pub mod badge;
pub mod chart;
pub mod claims;
mod csv;
mod digest;
mod document;
pub mod embed;
mod export;
mod format;
pub mod gate;
pub mod html;
mod input;
mod machine;
mod markdown;
mod markup;
pub mod number;
pub mod output;
pub mod published;
pub mod table;
mod view;

pub use export::{Selection, caveats};
pub use format::{Format, Options, render, shown};
pub use input::{FILE_LIMIT_MIB, Input, load, run_dir};
