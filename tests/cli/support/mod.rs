//! What the tests share: a scripted server, and the real binary in a folder of its own.
#![allow(dead_code, unused_imports, reason = "a kit, of which each test takes a part")]

mod http;
mod sandbox;
mod scripted;

pub use http::{Connection, Request, Server};
pub use sandbox::{Finished, Sandbox};
pub use scripted::{Quirk, Script};
