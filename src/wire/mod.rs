//! One streaming client for every arm: HTTP, the SSE decoder and the servers' dialects.

mod account;
mod body;
mod calls;
mod client;
mod endpoint;
mod fault;
mod filler;
mod head;
mod headers;
mod http;
mod identify;
mod pages;
mod prometheus;
pub mod protocol;
mod proxy;
mod refusals;
mod reply;
pub mod sse;
mod stream;
mod tls;

pub use body::BodyOptions;
pub use client::{Client, is_ready};
pub use endpoint::Endpoint;
pub(crate) use fault::Fault;
pub(crate) use headers::{check_header, header_value};
pub(crate) use http::{Exchange, within};
pub(crate) use pages::Page;
pub(crate) use proxy::{Passed, Proxy};
pub use reply::ReplyReader;
