//! What the tests share: a scripted server, and the real binary in a folder of its own.
#![allow(dead_code, unused_imports, reason = "a kit, of which each test takes a part")]

mod http;
mod sandbox;
mod scripted;

pub use http::{Connection, Request, Server};
pub use sandbox::{Finished, Sandbox, in_repository};
pub use scripted::{Quirk, Script};

use std::time::Duration;

use bench::internal::Presets;
use bench::internal::{Client, Endpoint};

/// The built-in presets, whatever the user's own files say.
pub fn presets() -> Presets {
    Presets::load_from(None, &toml::Table::new()).unwrap()
}

pub async fn connect(url: &str, preset: Option<&str>, model: Option<&str>) -> anyhow::Result<Client> {
    Client::connect(Endpoint::parse(url, None)?, &presets(), preset, model, Duration::from_secs(60)).await
}
