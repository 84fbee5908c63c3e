//! `bench pull`: fetch or import a model ahead of a run.

use anyhow::{Context, Result};
use bench_engine::models::Store;

use super::{Exit, emit};

const EXAMPLES: &str = "\
Examples:
  bench pull HuggingFaceTB/SmolLM2-135M-Instruct --quant F16
  bench pull Qwen/Qwen3-4B-GGUF:Q4_K_M
  bench pull HuggingFaceTB/SmolVLM-256M-Instruct --mmproj
  llama-server -m \"$(bench pull ./my-finetune)\"

Downloads honour HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE, HF_HOME and HF_HUB_CACHE.
Imported models are kept in BENCH_CACHE_DIR, or else in your cache directory.";

/// Download or import a model, and print the path of its GGUF file
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Hugging Face repository (owner/repo, owner/repo:Q4_K_M), a safetensors folder or a GGUF file
    model: String,
    /// The file to pick from a GGUF repository [default: Q4_K_M], or the type to import safetensors as [default: Q8_0]
    #[arg(long, value_name = "TYPE")]
    quant: Option<String>,
    /// Look for a newer commit even if the model is already downloaded
    #[arg(long)]
    update: bool,
    /// Get the model's vision projector, and print its path instead
    #[arg(long)]
    mmproj: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut store = Store::from_env()?;
    store.hub.update = args.update;
    let (name, quant) = (&args.model, args.quant.as_deref());
    let model = if args.mmproj {
        store.resolve_projector(name, quant)?.with_context(|| {
            format!("{name} comes with no vision projector\n  help: name a repository with an mmproj file, or an Idefics3 model")
        })?
    } else {
        store.resolve(name, quant)?
    };
    emit(&format!("{}\n", model.path.display()), None)?;
    Ok(Exit::Done)
}
