//! What the machine is, what it is doing, and the processes that bench starts on it.
//!
//! `linux` and `macos` offer the same few readings under the name `os`. Everything above them is portable.

// `apple` and `mapped` are for macOS. They call nothing, so they are tested everywhere.
#[cfg(any(target_os = "macos", test))]
mod apple;
#[cfg(feature = "engine")]
pub mod bandwidth;
mod batch;
mod facts;
mod idle;
#[cfg(target_os = "linux")]
mod linux;
mod log;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod mapped;
mod process;
mod reading;
mod resources;
mod sampler;
mod tree;
mod vectors;
mod watchdog;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;

pub use facts::facts;
pub use idle::{Load, wait_until_idle};
pub use process::Process;
pub use resources::{KeepAwake, find_program, free_port, raise_open_file_limit};
pub(crate) use sampler::mapped_weights_mib;
pub use sampler::{Sampler, memory_mib};
pub(crate) use vectors::vector_instructions;
pub use watchdog::enable_watchdog;
pub(crate) use watchdog::{Watchdog, scratch_dir};

#[cfg(test)]
mod tests;
