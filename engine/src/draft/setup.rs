//! From `--draft` to a context and a drafter that suit each other.

use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::{Context as _, Result, bail, ensure};

use super::cost::Costs;
use super::{DraftModel, Drafter, Network, Planner, Record};
use crate::llama::{Batch, Context, ContextOptions, Extent, Head, HeadKind, Model};
use crate::settings::{Draft, Settings};

/// The most drafted tokens in one pass.
pub const MAX_DRAFT: usize = 63;

/// Creates the model's context, with room to take drafts back, and the drafter that the settings ask for.
pub fn open(model: &Arc<Model>, mut options: ContextOptions, settings: &Settings) -> Result<(Context, Drafter)> {
    let room = MAX_DRAFT.min(options.batch - options.sequences).min(options.tokens_per_sequence - 1);
    let mut longest = if settings.draft == Draft::None { 0 } else { room.min(settings.draft_max.unwrap_or(room)) };
    if model.is_recurrent() && longest > 0 {
        let affordable = settings.draft_max.map_or_else(|| affordable_rollback(model, options), Ok)?;
        options.rollback = longest.min(affordable).min(options.batch - 2);
    }
    let mut context = Context::new(model, options)
        .context("cannot set up the model's memory; try a smaller --context or --parallel, or another --kv-type")?;
    if longest > 0 && context.rollback() == 0 {
        let reason = format!("the {} architecture cannot take back a rejected draft", model.architecture());
        ensure!(settings.draft == Draft::Auto, "{reason}; use --draft none");
        note!("note: drafting is off, because {reason}");
    }
    longest = longest.min(context.rollback());

    let length = |default: usize| settings.draft_max.unwrap_or(default).min(longest);
    let network = if longest > 0 { network(&context, settings, length)? } else { None };
    // Without drafts this is only the warm-up that pages the weights in.
    let costs = Costs::measure(&mut context, longest + 1).context("the model does not run")?;
    let drafter = Drafter {
        planner: Planner { costs, mixes_lengths: context.mixes_lengths(), room, fixed: settings.draft_fixed },
        uses_lookup: longest > 0 && matches!(settings.draft, Draft::Auto | Draft::Lookup),
        longest,
        network_length: if let Some(Network::Head(head)) = &network { head.length() } else { length(7) },
        network,
        network_seconds: 0.0,
        records: vec![Record::default(); options.sequences],
        complaint: Once::new(),
    };
    Ok((context, drafter))
}

/// Each token that a recurrent model can take back costs every stream one more copy of its state. The copies may add
/// an eighth to the weights, or 256 MiB if that is more.
fn affordable_rollback(model: &Arc<Model>, options: ContextOptions) -> Result<usize> {
    let mut probe =
        Context::new(model, ContextOptions { tokens_per_sequence: 256, sequences: 1, batch: 32, ..options })?;
    probe.decode(&Batch::of(0, 0, &[0], 1))?;
    let state_bytes = probe.save(0, Extent::Checkpoint).len().max(1) * options.sequences;
    let budget = (model.weight_bytes() as usize / 8).max(256 << 20);
    Ok((budget / state_bytes).clamp(1, 15))
}

fn network(context: &Context, settings: &Settings, length: impl Fn(usize) -> usize) -> Result<Option<Network>> {
    let head = |kind, weights: &Arc<Model>| {
        Head::new(kind, weights, context, length(if kind == HeadKind::DFlash { 15 } else { 3 })).map(Network::Head)
    };
    let from_file = |path: &Path, kind: Option<HeadKind>| {
        let weights = Model::load(path, settings.gpu_layers, false)
            .map(Arc::new)
            .with_context(|| format!("cannot load the drafter {}", path.display()))?;
        let network = match kind.or(HeadKind::of(&weights)) {
            Some(kind) => head(kind, &weights),
            None => DraftModel::new(&weights, context).map(Network::Model),
        };
        network.map(Some).with_context(|| format!("the drafter {} does not match the model", path.display()))
    };
    let model = context.model();
    match &settings.draft {
        Draft::Auto if model.has_mtp() => Ok(head(HeadKind::Mtp, model)
            .inspect_err(|error| note!("note: the model's MTP layers are not used: {error:#}"))
            .ok()),
        Draft::Auto | Draft::None | Draft::Lookup => Ok(None),
        Draft::Mtp if !model.has_mtp() => {
            bail!("the model has no MTP layers that can be run; use --draft auto or --draft lookup")
        }
        Draft::Mtp => head(HeadKind::Mtp, model).map(Some).context("cannot use the model's MTP layers"),
        Draft::File(path) => from_file(path, None),
        Draft::DFlash(path) => from_file(path, Some(HeadKind::DFlash)),
        Draft::Eagle3(path) => from_file(path, Some(HeadKind::Eagle3)),
    }
}
