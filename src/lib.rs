//! The `bench` command. It has no Rust API: its commands, flags and files are its interface.

mod address;
mod analysis;
mod cli;
mod commits;
mod document;
mod file;
mod formats;
mod hash;
mod home;
mod host;
mod interrupt;
mod jobs;
mod lists;
mod model;
mod placeholder;
mod plan;
mod preset;
mod report;
mod runner;
mod series;
mod site;
mod store;
mod text;
mod verdict;
mod verify;
mod wire;
mod workload;

pub fn main() -> std::process::ExitCode {
    host::enable_watchdog();
    cli::main()
}

/// What this repository's own tests, examples and fuzzer reach. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::analysis::{Definitions, Summarizer};
    pub use crate::cli::Cli;
    pub use crate::formats::Published;
    pub use crate::hash::{of_bytes as hash_of_bytes, of_file as hash_of_file};
    pub use crate::host::{Process, Sampler, enable_watchdog, facts as host_facts};
    pub use crate::model::*;
    pub use crate::preset::Presets;
    pub use crate::store::Run;
    pub use crate::wire::protocol::Chat;
    pub use crate::wire::{Client, Endpoint, ReplyReader, is_ready};
    pub use crate::workload::{Padding, WorkloadFile, load as load_workload};
}
