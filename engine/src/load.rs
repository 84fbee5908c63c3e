//! From the settings to the files that they name, loaded and checked against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use crate::cache::Disk;
use crate::draft::{self, Drafting, MAX_DRAFT};
use crate::llama::{self, ContextOptions, HeadKind, LLAMA_CPP_COMMIT, Model, Templates};
use crate::models::{self, LocalModel};
use crate::settings::{Draft, Settings};
use crate::{fit, text};

const DEFAULT_CONTEXT: usize = 8192;

#[derive(Clone)]
pub struct Loaded {
    pub file: LocalModel,
    pub model: Arc<Model>,
    pub options: ContextOptions,
    pub drafting: Drafting,
}

/// The projector's file, which `--mmproj auto` leaves to the model's name.
pub fn find_projector(settings: &Settings) -> Result<Option<PathBuf>> {
    if settings.mmproj.as_deref() != Some(Path::new("auto")) {
        return Ok(settings.mmproj.clone());
    }
    let found = models::resolve_projector(&settings.model, settings.quant.as_deref())?;
    let missing =
        || format!("{} comes with no vision projector; give --mmproj FILE, or leave the flag out", settings.model);
    Ok(Some(found.with_context(missing)?.path))
}

/// Loads the weights only once an outline of the model has shown that the settings can work.
pub fn load_model(settings: &Settings) -> Result<Loaded> {
    llama::check_cpu()?;
    if settings.verbose {
        llama::show_log();
    }
    let file = models::resolve(&settings.model, settings.quant.as_deref())?;
    let read_outline = |with_mtp| Model::outline(&file.path, settings.gpu_layers, with_mtp);
    let failed = || format!("cannot load the model {}; is it a whole GGUF file of a chat model?", file.path.display());
    let outline = match settings.draft {
        // A file may declare MTP layers that it was saved without.
        Draft::Auto | Draft::Mtp => read_outline(true).or_else(|_| read_outline(false)),
        _ => read_outline(false),
    };
    let outline = Arc::new(outline.with_context(failed)?);
    ensure!(!outline.is_mtp_only(), "{} holds only MTP layers; give it as --draft mtp:FILE", file.path.display());
    let architecture = outline.architecture();
    let writes_text = outline.is_autoregressive() && HeadKind::of(&outline).is_none();
    ensure!(writes_text, "{} is a {architecture:?} model, which cannot chat by itself", file.path.display());
    if settings.gpu_layers.is_some_and(|layers| layers > 0) && !outline.on_gpu() {
        note!("note: --gpu-layers has no effect, because this build found no GPU");
    }
    let mut options = context_options(settings, &outline);
    let drafting = Drafting::choose(settings, &file.path, &outline, options)?;
    options.rollback = draft::rollback(&outline, options, &drafting)?;
    if let Some(warning) = fit::check(&outline, options, settings, &drafting)? {
        note!("warning: {warning}");
    }
    let model = outline.fill_in(&file.path, !settings.no_own_products).with_context(failed)?;
    Ok(Loaded { file, model: Arc::new(model), options, drafting })
}

fn context_options(settings: &Settings, model: &Model) -> ContextOptions {
    let trained = model.trained_context().max(16);
    if let Some(asked) = settings.context.filter(|&asked| asked > trained) {
        note!("note: the context is {trained} tokens, not {asked}: the model was trained on no more");
    }
    let tokens_per_sequence = settings.context.unwrap_or(DEFAULT_CONTEXT).min(trained);
    ContextOptions {
        tokens_per_sequence,
        sequences: settings.parallel,
        // llama.cpp would lower a batch larger than the context by itself, and abort on meeting one.
        batch: settings.batch.min(tokens_per_sequence.next_multiple_of(256)).max(2 * settings.parallel),
        outputs: settings.parallel + MAX_DRAFT,
        rollback: 0,
        threads: settings.thread_count(),
        flash_attention: settings.flash_attn,
        kv_type: settings.kv_type,
    }
}

pub fn load_templates(path: Option<&Path>, model: &Model) -> Result<Templates> {
    let Some(path) = path else {
        return Templates::new(model, None)
            .context("the model's chat template is not valid; pass --chat-template FILE");
    };
    let read = || {
        let source = text::read(path)?;
        ensure!(!source.trim().is_empty(), "the file is empty");
        Templates::new(model, Some(&source))
    };
    read().with_context(|| format!("cannot use the chat template {}", path.display()))
}

/// `drafter` is the name of what drafts, and `drafter_file` its file.
pub fn open_disk(
    settings: &Settings,
    loaded: &Loaded,
    drafter: &str,
    drafter_file: Option<&LocalModel>,
) -> Result<Option<Disk>> {
    let Some(folder) = &settings.cache_dir else { return Ok(None) };
    let (model, model_sha256) = (&loaded.model, &loaded.file.sha256);
    let head = drafter_file.map(|file| file.sha256.as_str()).or(drafter.starts_with("mtp").then_some("mtp"));
    let projector = settings.mmproj.as_deref().map(models::sha256_of).transpose()?;
    let layout = (settings.kv_type, settings.flash_attn, settings.parallel, model.backend());
    let identity = format!("2 {LLAMA_CPP_COMMIT} {model_sha256} {layout:?} {head:?} {projector:?}");
    Disk::open(folder, settings.cache_limit, &identity, model.needs_checkpoints()).map(Some)
}
