//! Quantising a GGUF file with llama.cpp's own recipes, so that a type means what it means elsewhere.

use std::path::Path;

use anyhow::{Context, Result};
use llama_cpp_4::quantize::{LlamaFtype, QuantizeParams};

/// Tensors are converted in slabs of this size, whatever the size of the model.
const BUFFER_BYTES: usize = 64 << 20;

/// Writes the model in `from` to `to` as `kind`: `F16`, `Q4_K_M` and so on.
pub(crate) fn quantize(from: &Path, to: &Path, kind: &str) -> Result<()> {
    let text =
        |path: &Path| path.to_str().map(str::to_owned).with_context(|| format!("{} is not UTF-8", path.display()));
    let ftype = LlamaFtype::from_name(kind).with_context(|| format!("llama.cpp has no type {kind}"))?;
    let params = QuantizeParams::new(ftype).with_max_buf_size(BUFFER_BYTES);
    let (from, to) = (text(from)?, text(to)?);
    super::check_cpu()?;
    super::init();
    super::explained(|| llama_cpp_4::model_quantize(&from, &to, &params).ok())
        .with_context(|| format!("cannot convert it to {kind}"))
}
