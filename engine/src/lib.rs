//! The inference engine built into `bench`: an OpenAI-compatible server on llama.cpp's kernels.
//!
//! A request goes from `http` through `request` and `prompt` to the `scheduler`, which consults `cache`, `draft`,
//! `sampling` and `score`. Only `llama` calls llama.cpp.

/// Writes one line to stderr. A closed stderr is no reason to stop.
macro_rules! note {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*).replace(char::is_control, " ") + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

mod cache;
mod draft;
mod engine;
mod fit;
mod http;
mod llama;
mod load;
mod logprobs;
pub mod measure;
mod metrics;
pub mod models;
mod prompt;
mod request;
mod sampling;
mod scheduler;
mod schema;
mod score;
mod settings;
mod text;
mod transcript;

pub use http::{Crashed, Server, serve};
pub use llama::{Backend, LLAMA_CPP_COMMIT, backends, check_cpu, cpu_level};
pub use settings::{Draft, FlashAttention, KvType, Settings};
