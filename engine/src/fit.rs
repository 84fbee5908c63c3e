//! Refuses settings that do not fit the device's memory, before any of it is taken.
//!
//! Metal and the CPU hand out more memory than there is. The machine then swaps, or a pass fails much later.

use std::sync::Arc;

use anyhow::{Result, bail};
use indicatif::HumanBytes;

use crate::draft::{self, Drafting};
use crate::llama::{ContextOptions, Footprint, Model};
use crate::settings::Settings;

/// Sets everything up on the `outline` of the model, which allocates nothing, and adds up what it would take. Returns a
/// warning if it would run, but slowly.
pub fn check(
    outline: &Arc<Model>,
    options: ContextOptions,
    settings: &Settings,
    drafting: &Drafting,
) -> Result<Option<String>> {
    let context = draft::target_context(outline, options)?;
    let drafter = draft::footprint(&context, drafting)?;
    let projector = settings.mmproj.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |file| file.len());
    let Some(limit) = outline.device_memory() else { return Ok(None) };
    let needs = Needs { model: context.device_footprint(), drafter, projector };
    let shape = format!("{} x {} tokens", options.sequences, options.tokens_per_sequence);
    needs.check(limit, outline.on_gpu().then(|| outline.backend()), &shape)
}

struct Needs {
    model: Footprint,
    drafter: Footprint,
    projector: u64,
}

impl Needs {
    fn check(&self, limit: u64, gpu: Option<String>, shape: &str) -> Result<Option<String>> {
        let Self { model, drafter, projector } = *self;
        let (total, weights) =
            (model.total() + drafter.total() + projector, model.weights + drafter.weights + projector);
        if total <= limit {
            return Ok(None);
        }
        let parts = [
            ("weights", model.weights),
            (&format!("cache for {shape}"), model.cache),
            ("scratch space", model.scratch),
            ("drafter", drafter.total()),
            ("projector", projector),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter(|part| part.1 > 0)
            .map(|(name, bytes)| format!("{name} {}", HumanBytes(*bytes)))
            .collect();
        let device = gpu.as_deref().unwrap_or("this machine");
        let problem = format!(
            "the model needs {} ({}), and {device} has {}",
            HumanBytes(total),
            parts.join(", "),
            HumanBytes(limit)
        );
        // A CPU reads weights from their file as it needs them, which is slow but works.
        if gpu.is_none() && total - weights <= limit {
            return Ok(Some(format!("{problem}, so weights will be read from disk again and again")));
        }
        if gpu.is_some() && weights >= limit {
            bail!("{problem}; use a smaller quantisation, or fewer --gpu-layers");
        }
        bail!("{problem}; lower --context, --parallel or --batch, or use --kv-type q8_0");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_may_page_its_weights_but_not_its_cache() {
        let check = |weights, cache| {
            let model = Footprint { weights, cache, scratch: 1 << 30 };
            Needs { model, drafter: Footprint::default(), projector: 0 }.check(16 << 30, None, "4 x 8192 tokens")
        };
        assert!(check(20 << 30, 2 << 30).unwrap().unwrap().contains("read from disk"));
        assert_eq!(
            check(2 << 30, 20 << 30).unwrap_err().to_string(),
            "the model needs 23.00 GiB (weights 2.00 GiB, cache for 4 x 8192 tokens 20.00 GiB, scratch space 1.00 GiB), \
             and this machine has 16.00 GiB; lower --context, --parallel or --batch, or use --kv-type q8_0"
        );
    }
}
