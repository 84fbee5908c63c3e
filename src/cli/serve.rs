//! `bench serve`: the built-in engine as a server.

use anyhow::Result;

use super::{Exit, complain};

/// Serve a model with the built-in engine, over OpenAI's and Anthropic's APIs
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    settings: bench_engine::Settings,
}

const EXAMPLES: &str = "\
Examples:
  bench serve HuggingFaceTB/SmolLM2-135M-Instruct
  bench serve model.gguf --port 8081 --context 32768 --parallel 1 --cache-dir kv-cache
  bench serve HuggingFaceTB/SmolLM2-1.7B-Instruct --draft HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn run(args: Args) -> Result<Exit> {
    match bench_engine::serve(args.settings) {
        Err(error) if error.is::<bench_engine::Crashed>() => {
            complain(&error);
            Ok(Exit::Failed)
        }
        result => result.map(|()| Exit::Done),
    }
}
