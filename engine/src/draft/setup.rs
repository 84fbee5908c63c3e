//! Makes a context and a drafter that suit each other.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::choice::{Drafting, Weights};
use super::plan::Planner;
use super::{Composer, DraftHead, DraftModel, Drafter, Loaded, kept};
use crate::llama::{Context, ContextOptions, Footprint, Head, HeadKind, Model};
use crate::models::LocalModel;

/// The most drafted tokens in one pass.
pub const MAX_DRAFT: usize = 63;
/// The default on a CPU. A larger pass costs it hardly less for each token, and holds two rows of logits for each.
const CPU_DRAFT: usize = 31;
/// The most guesses of a draft model for one draft, unless the user says otherwise. Its confidence mostly stops it first.
pub(super) const MODEL_GUESSES: usize = 15;

/// Creates the model's context, and its drafter.
pub fn open(
    model: &Arc<Model>,
    file: &LocalModel,
    options: ContextOptions,
    drafting: &Drafting,
) -> Result<(Context, Drafter)> {
    let mut context = target_context(model, options)?;
    let wanted = longest_wanted(model, options, drafting);
    if wanted > 0 && context.rollback() == 0 {
        let reason = format!("the {} architecture cannot take back a rejected draft", model.architecture());
        ensure!(drafting.is_optional, "{reason}; use --draft none");
        note!("note: drafting is off, because {reason}");
    }
    let longest = wanted.min(context.rollback());
    let start = |source: Source| source.start(&context, drafting, source.length(drafting).min(longest));
    let source = if longest > 0 { Source::of(model, drafting) } else { Ok(None) };
    let network = match source.and_then(|source| source.map(start).transpose()) {
        Err(error) if drafting.is_optional => {
            note!("note: {error:#}");
            None
        }
        network => network?,
    };
    // Without drafts this is only the warm-up that pages the weights in.
    let costs = kept::costs(&mut context, &file.sha256, longest + 1, |size| size).context("the model does not run")?;
    let planner = Planner::new(costs, context.slicing(), room(options), drafting.fixed);
    let composer = Composer::new(planner, longest, options.sequences);
    Ok((context, Drafter { composer, uses_lookup: longest > 0 && drafting.lookup, network }))
}

pub fn target_context(model: &Arc<Model>, options: ContextOptions) -> Result<Context> {
    Context::new(model, options)
        .context("cannot set up the model's memory; try a smaller --context or --parallel, or another --kv-type")
}

/// What the drafter would take beside `target`, a context on an outline.
pub fn footprint(target: &Context, drafting: &Drafting) -> Result<Footprint> {
    let longest = longest_wanted(target.model(), target.options(), drafting).min(target.rollback());
    let source = if longest > 0 { Source::of(target.model(), drafting)? } else { None };
    let Some(source) = source else { return Ok(Footprint::default()) };
    Ok(match source.context(target, source.length(drafting).min(longest)) {
        Ok(context) if source.path.is_some() => context.device_footprint(),
        Ok(context) => Footprint { weights: 0, ..context.device_footprint() },
        Err(_) if drafting.is_optional => Footprint::default(),
        Err(error) => return Err(error),
    })
}

/// How many tokens a recurrent model must be able to take back. Each costs every stream one more copy of its state, so
/// it gets no more than its drafter can use. The copies may add an eighth to the weights, or 256 MiB if that is more.
pub fn rollback(outline: &Arc<Model>, options: ContextOptions, drafting: &Drafting) -> Result<usize> {
    let mut longest = longest_wanted(outline, options, drafting).min(options.batch - 2);
    if !outline.is_recurrent() || longest == 0 {
        return Ok(0);
    }
    if drafting.max.is_some() {
        return Ok(longest);
    }
    if !drafting.lookup {
        longest = Source::of(outline, drafting)?.map_or(0, |source| source.length(drafting).min(longest));
    }
    let cache_bytes = |rollback| {
        let probe = ContextOptions { tokens_per_sequence: 256, sequences: 1, batch: 32, rollback, ..options };
        target_context(outline, probe).map(|context| context.cache_bytes())
    };
    let copy_bytes = cache_bytes(1)?.saturating_sub(cache_bytes(0)?).max(1) * options.sequences as u64;
    let budget = (outline.weight_bytes() / 8).max(256 << 20);
    Ok(longest.min((budget / copy_bytes).clamp(1, 15) as usize))
}

fn room(options: ContextOptions) -> usize {
    MAX_DRAFT.min(options.batch - options.sequences).min(options.tokens_per_sequence - 1)
}

fn longest_wanted(model: &Model, options: ContextOptions, drafting: &Drafting) -> usize {
    let default = if model.on_gpu() { MAX_DRAFT } else { CPU_DRAFT };
    if drafting.is_off() { 0 } else { room(options).min(drafting.max.unwrap_or(default)) }
}

/// The weights of a drafting network.
struct Source<'a> {
    weights: Arc<Model>,
    /// `None` for a draft model.
    kind: Option<HeadKind>,
    /// `None` for the model's own MTP layers.
    path: Option<&'a Path>,
}

impl<'a> Source<'a> {
    /// If `model` is an outline, so are these weights.
    fn of(model: &Arc<Model>, drafting: &'a Drafting) -> Result<Option<Self>> {
        Ok(match &drafting.network {
            None => None,
            Some(Weights::Own) => Some(Self { weights: model.clone(), kind: Some(HeadKind::Mtp), path: None }),
            Some(Weights::File(file, stated)) => {
                let weights = drafting.load(&file.path, model)?;
                // The three kinds of block drafter share an architecture, and the file knows best which it is.
                let kind = match (HeadKind::of(&weights), *stated) {
                    (Some(found), Some(stated)) if found.drafts_blocks() && stated.drafts_blocks() => Some(found),
                    (found, stated) => stated.or(found),
                };
                Some(Self { kind, weights: Arc::new(weights), path: Some(&file.path) })
            }
        })
    }

    fn length(&self, drafting: &Drafting) -> usize {
        match self.kind.map(|kind| kind.longest_draft(&self.weights)) {
            Some(Some(block)) => drafting.max.map_or(block, |max| max.min(block)),
            Some(None) => drafting.max.unwrap_or(3),
            None => drafting.max.unwrap_or(if drafting.fixed { 7 } else { MODEL_GUESSES }),
        }
    }

    fn context(&self, target: &Context, length: usize) -> Result<Context> {
        let context = match self.kind {
            Some(kind) => Head::context(kind, &self.weights, target, length),
            None => DraftModel::context(&self.weights, target),
        };
        context.with_context(|| self.failure())
    }

    fn start(&self, target: &Context, drafting: &Drafting, length: usize) -> Result<Loaded> {
        let context = self.context(target, length)?;
        let sequences = target.options().sequences;
        let network = match self.kind {
            Some(kind) => {
                Head::new(kind, context, target, length).map(|it| Loaded::Head(DraftHead::new(it, sequences)))
            }
            None => {
                let sha256 = drafting.file().map_or("", |file| &file.sha256);
                DraftModel::new(context, sha256, target, length).map(Loaded::Model)
            }
        };
        network.with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        match self.path {
            Some(path) => format!("the drafter {} does not match the model", path.display()),
            None => "cannot use the model's MTP layers".into(),
        }
    }
}
