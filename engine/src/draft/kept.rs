//! The cost curve, kept between starts, because timing it takes longer than loading a small model.

use std::path::PathBuf;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::cost::Costs;
use crate::llama::Context;
use crate::models;

/// A single pass that is this much quicker than the kept one shows that the curve was timed on a busy machine.
const CLEARLY_QUICKER: f32 = 0.75;

/// [`Costs::measure`], unless this program has already timed the model with `sha256` in the same settings.
pub fn costs(context: &mut Context, sha256: &str, largest: usize, outputs: fn(usize) -> usize) -> Result<Costs> {
    let file = file(context, sha256, (largest, outputs(2)));
    let kept = file.as_ref().and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
    if let Some(mut costs) = kept.and_then(Costs::from_kept) {
        let (then, now) = (costs.seconds(1), Costs::warm_up(context, largest, outputs)?.as_secs_f32());
        if now > CLEARLY_QUICKER * then {
            costs.set_level(now);
            return Ok(costs);
        }
    }
    let costs = Costs::measure(context, largest, outputs)?;
    if let Some(file) = file {
        // A cache that cannot be written costs only time.
        let _ = models::write_whole(&file, &serde_json::to_vec(&costs.timed)?);
    }
    Ok(costs)
}

/// `None` for a model that is timed in no time.
fn file(context: &Context, sha256: &str, sizes: (usize, usize)) -> Option<PathBuf> {
    const SMALL_MODEL_BYTES: u64 = 16 << 20;
    let (model, options) = (context.model(), context.options());
    if model.weight_bytes() < SMALL_MODEL_BYTES {
        return None;
    }
    // Another build may have other kernels, whatever its version says.
    let program = std::env::current_exe().and_then(std::fs::metadata).ok()?;
    let settings =
        (options.threads, options.flash_attention, options.kv_type, options.rollback, model.has_own_products());
    let identity = (program.len(), program.modified().ok()?, sha256, model.backend(), model.device(), settings, sizes);
    Some(models::cache_dir().ok()?.join("costs").join(hex::encode(Sha256::digest(format!("{identity:?}")))))
}
