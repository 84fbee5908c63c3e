//! The `cmake` crate, with bench's settings for llama.cpp.
//!
//! `llama-cpp-sys-4` takes those settings only from the environment, and `cargo install --git` does not read
//! `.cargo/config.toml`, which sets them in a checkout. It does obey `[patch]`, which puts this crate inside that build
//! script.

use std::env;
use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::Path;

/// The same as in `.cargo/config.toml`, which gives the reasons.
const SETTINGS: [(&str, &str); 2] = [
    ("CMAKE_TOOLCHAIN_FILE", concat!(env!("CARGO_MANIFEST_DIR"), "/../../engine/llama.cmake")),
    ("MACOSX_DEPLOYMENT_TARGET", "13.3"),
];

pub struct Config(upstream::Config);

impl Config {
    pub fn new(source: impl AsRef<Path>) -> Self {
        // Other crates call CMake too.
        if env::var("CARGO_PKG_NAME").is_ok_and(|name| name == "llama-cpp-sys-4") {
            for (name, value) in SETTINGS {
                if env::var_os(name).is_none() {
                    // SAFETY: the build script has one thread here. It goes on to compile C++ without CMake, which only
                    // the environment reaches.
                    unsafe { env::set_var(name, value) };
                }
            }
        }
        Self(upstream::Config::new(source))
    }

    // `aws-lc-sys` returns the results of these two as a `Config`, so `Deref` cannot supply them.
    pub fn define(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.0.define(name, value);
        self
    }

    pub fn cflag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.0.cflag(flag);
        self
    }
}

impl Deref for Config {
    type Target = upstream::Config;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Config {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
