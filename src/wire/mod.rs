//! One streaming client for every arm: HTTP, the SSE decoder and the servers' dialects.

mod body;
mod client;
mod endpoint;
mod fault;
mod http;
mod identify;
mod pages;
mod prometheus;
mod reply;
pub mod sse;

pub use body::BodyOptions;
pub use client::{Client, Counters, is_ready};
pub use endpoint::Endpoint;
pub(crate) use pages::Page;
pub use reply::ReplyReader;
