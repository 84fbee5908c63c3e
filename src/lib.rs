//! Compare LLM inference engines on the same work.
//!
//! A [`plan`] drives the [`runner`], which appends records to the [`store`]. Every figure is then a pure function of
//! those records ([`analysis`]), so a [`report`] can be recomputed on another machine.

mod address;
pub mod analysis;
pub mod cli;
mod commits;
mod document;
mod file;
mod findings;
mod formats;
pub mod hash;
pub mod host;
pub mod jobs;
mod lists;
pub mod model;
pub mod plan;
pub mod preset;
pub mod report;
pub mod runner;
mod search;
pub mod store;
pub mod text;
pub mod verify;
pub mod wire;
pub mod workload;
