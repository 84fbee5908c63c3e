//! From `--draft` to a context and a drafter that suit each other.

use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::{Context as _, Result, bail, ensure};

use super::cost::Costs;
use super::{DraftModel, Drafter, Network, Planner, Record};
use crate::llama::{Context, ContextOptions, Footprint, Head, HeadKind, Model, holds_only_mtp};
use crate::settings::{Draft, Settings};

/// The most drafted tokens in one pass.
pub const MAX_DRAFT: usize = 63;

/// Creates the model's context, and the drafter that the settings ask for.
pub fn open(model: &Arc<Model>, options: ContextOptions, settings: &Settings) -> Result<(Context, Drafter)> {
    let mut context = target_context(model, options)?;
    let wanted = longest_wanted(options, settings);
    if wanted > 0 && context.rollback() == 0 {
        let reason = format!("the {} architecture cannot take back a rejected draft", model.architecture());
        ensure!(settings.draft == Draft::Auto, "{reason}; use --draft none");
        note!("note: drafting is off, because {reason}");
    }
    let longest = wanted.min(context.rollback());
    let source = if longest > 0 { Source::of(model, settings)? } else { None };
    let network_length = source.as_ref().map_or(0, |source| source.length(settings).min(longest));
    let network = match source.map(|source| source.start(&context, network_length)).transpose() {
        Err(error) if settings.draft == Draft::Auto => {
            note!("note: {error:#}");
            None
        }
        network => network?,
    };
    // Without drafts this is only the warm-up that pages the weights in.
    let costs = Costs::measure(&mut context, longest + 1).context("the model does not run")?;
    let drafter = Drafter {
        planner: Planner::new(costs, context.slicing(), room(options), settings.draft_fixed),
        uses_lookup: longest > 0 && uses_lookup(settings),
        longest,
        network_length,
        network,
        network_seconds: 0.0,
        records: vec![Record::default(); options.sequences],
        complaint: Once::new(),
    };
    Ok((context, drafter))
}

pub fn target_context(model: &Arc<Model>, options: ContextOptions) -> Result<Context> {
    Context::new(model, options)
        .context("cannot set up the model's memory; try a smaller --context or --parallel, or another --kv-type")
}

/// What the drafter would take beside `target`, a context on an outline.
pub fn footprint(target: &Context, settings: &Settings) -> Result<Footprint> {
    let longest = longest_wanted(target.options(), settings).min(target.rollback());
    let source = if longest > 0 { Source::of(target.model(), settings)? } else { None };
    let Some(source) = source else { return Ok(Footprint::default()) };
    Ok(match source.context(target, source.length(settings).min(longest)) {
        Ok(context) if source.path.is_some() => context.device_footprint(),
        Ok(context) => Footprint { weights: 0, ..context.device_footprint() },
        Err(_) if settings.draft == Draft::Auto => Footprint::default(),
        Err(error) => return Err(error),
    })
}

/// How many tokens a recurrent model must be able to take back. Each costs every stream one more copy of its state, so
/// it gets no more than its drafter can use. The copies may add an eighth to the weights, or 256 MiB if that is more.
pub fn rollback(outline: &Arc<Model>, options: ContextOptions, settings: &Settings) -> Result<usize> {
    let mut longest = longest_wanted(options, settings).min(options.batch - 2);
    if !outline.is_recurrent() || longest == 0 {
        return Ok(0);
    }
    if settings.draft_max.is_some() {
        return Ok(longest);
    }
    if !uses_lookup(settings) {
        longest = Source::of(outline, settings)?.map_or(0, |source| source.length(settings).min(longest));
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

fn longest_wanted(options: ContextOptions, settings: &Settings) -> usize {
    if settings.draft == Draft::None { 0 } else { room(options).min(settings.draft_max.unwrap_or(MAX_DRAFT)) }
}

fn uses_lookup(settings: &Settings) -> bool {
    matches!(settings.draft, Draft::Auto | Draft::Lookup)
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
    fn of(model: &Arc<Model>, settings: &'a Settings) -> Result<Option<Self>> {
        let (path, kind) = match &settings.draft {
            Draft::Auto | Draft::Mtp if model.has_mtp() => {
                return Ok(Some(Self { weights: model.clone(), kind: Some(HeadKind::Mtp), path: None }));
            }
            Draft::Auto | Draft::None | Draft::Lookup => return Ok(None),
            Draft::Mtp => bail!("the model has no MTP layers that can be run; use --draft mtp:FILE, auto or lookup"),
            Draft::File(path) => (path, None),
            Draft::DFlash(path) => (path, Some(HeadKind::DFlash)),
            Draft::Eagle3(path) => (path, Some(HeadKind::Eagle3)),
        };
        let load = if model.is_outline() { Model::outline } else { Model::load };
        let weights = load(path, settings.gpu_layers, holds_only_mtp(path))
            .with_context(|| format!("cannot load the drafter {}", path.display()))?;
        Ok(Some(Self { kind: kind.or(HeadKind::of(&weights)), weights: Arc::new(weights), path: Some(path) }))
    }

    fn length(&self, settings: &Settings) -> usize {
        settings.draft_max.unwrap_or(match self.kind {
            Some(HeadKind::DFlash) => 15,
            Some(HeadKind::Mtp | HeadKind::Eagle3) => 3,
            None => 7,
        })
    }

    fn context(&self, target: &Context, length: usize) -> Result<Context> {
        let context = match self.kind {
            Some(kind) => Head::context(kind, &self.weights, target, length),
            None => DraftModel::context(&self.weights, target),
        };
        context.with_context(|| self.failure())
    }

    fn start(&self, target: &Context, length: usize) -> Result<Network> {
        let context = self.context(target, length)?;
        let network = match self.kind {
            Some(kind) => Head::new(kind, context, target, length).map(Network::Head),
            None => Ok(Network::Model(DraftModel::new(context, target))),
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
