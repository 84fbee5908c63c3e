//! From `--draft` to the file that drafts: one that is named, or one that `auto` finds beside the model.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use super::setup;
use crate::fit;
use crate::llama::{ContextOptions, HeadKind, Model, holds_only_mtp};
use crate::models::{self, LocalModel};
use crate::settings::{Draft, Settings};

/// `auto` takes a draft model only if the model has this many times its parameters. A larger one seldom pays.
const SIZE_RATIO: u64 = 8;

/// What `--draft` and its companions come to for one model.
#[derive(Clone)]
pub struct Drafting {
    pub network: Option<Weights>,
    pub lookup: bool,
    /// `auto` chose the network, so the engine starts without it if it fails.
    pub is_optional: bool,
    pub max: Option<usize>,
    pub fixed: bool,
    gpu_layers: Option<u32>,
}

/// Where a drafting network's weights are.
#[derive(Clone)]
pub enum Weights {
    /// The model's own MTP layers.
    Own,
    /// The kind is the one that the user stated, if any.
    File(LocalModel, Option<HeadKind>),
}

impl Drafting {
    /// Finds or downloads the drafter. `outline` is that of the model in the file `model`.
    pub fn choose(settings: &Settings, model: &Path, outline: &Arc<Model>, options: ContextOptions) -> Result<Self> {
        let named = |name: &Path, kind| {
            let file = models::resolve(&name.to_string_lossy(), None);
            file.map(|file| Some(Weights::File(file, kind))).context("cannot get the drafter")
        };
        let network = match &settings.draft {
            Draft::Auto | Draft::Mtp if outline.has_mtp() => Some(Weights::Own),
            Draft::Auto | Draft::None | Draft::Lookup => None,
            Draft::Mtp => bail!("the model has no MTP layers that can be run; use --draft mtp:FILE, auto or lookup"),
            Draft::File(name) => named(name, None)?,
            Draft::DFlash(name) => named(name, Some(HeadKind::DFlash))?,
            Draft::Eagle3(name) => named(name, Some(HeadKind::Eagle3))?,
        };
        let is_optional = settings.draft == Draft::Auto;
        // Fixed drafts measure the acceptance of the drafter that was named, which lookup would blur.
        let measures_network = settings.draft_fixed && network.is_some() && !is_optional;
        let drafting = Self {
            network,
            lookup: settings.draft != Draft::None && !settings.no_lookup && !measures_network,
            is_optional,
            max: settings.draft_max,
            fixed: settings.draft_fixed,
            gpu_layers: settings.gpu_layers,
        };
        if is_optional && drafting.network.is_none() {
            return Ok(drafting.with_neighbour(model, outline, options, settings).unwrap_or(drafting));
        }
        Ok(drafting)
    }

    pub fn is_off(&self) -> bool {
        self.network.is_none() && !self.lookup
    }

    pub fn file(&self) -> Option<&LocalModel> {
        match &self.network {
            Some(Weights::File(file, _)) => Some(file),
            _ => None,
        }
    }

    /// Loads a drafter's file: its outline, if the model is one.
    pub(super) fn load(&self, path: &Path, model: &Model) -> Result<Model> {
        model
            .load_drafter(path, self.gpu_layers, holds_only_mtp(path))
            .with_context(|| format!("cannot load the drafter {}", path.display()))
    }

    /// The same with the first file in the model's folder that suits the model and fits the memory beside it.
    fn with_neighbour(
        &self,
        model: &Path,
        outline: &Arc<Model>,
        options: ContextOptions,
        settings: &Settings,
    ) -> Option<Self> {
        neighbours(model, outline.weight_bytes()).into_iter().find_map(|path| {
            let weights = self.load(&path, outline).ok()?;
            let is_small = SIZE_RATIO * weights.parameters() <= outline.parameters();
            if HeadKind::of(&weights).is_none() && !(is_small && weights.check_vocabulary(outline).is_ok()) {
                return None;
            }
            let file = models::resolve(path.to_str()?, None).ok()?;
            let found = Self { network: Some(Weights::File(file, None)), ..self.clone() };
            let strict = Self { is_optional: false, ..found.clone() };
            let rollback = setup::rollback(outline, options, &strict).ok()?;
            let problem = match fit::check(outline, ContextOptions { rollback, ..options }, settings, &strict) {
                Ok(None) => return Some(found),
                Ok(Some(warning)) => warning,
                Err(error) => format!("{error:#}"),
            };
            note!("note: --draft auto leaves out {}: {problem}", path.display());
            None
        })
    }
}

/// The files beside `model` that could draft for it, the likeliest first: heads before draft models, then the name most
/// like the model's, then the smallest.
fn neighbours(model: &Path, model_bytes: u64) -> Vec<PathBuf> {
    let name_of = |path: &Path| models::file_name(path).to_lowercase();
    let model_name = name_of(model);
    let mut found = Vec::new();
    for entry in model.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), name_of(&entry.path()));
        let Ok(bytes) = path.metadata().map(|file| file.len()) else { continue };
        let is_head = models::is_drafter(&name);
        // A draft model may be stored less tightly than the model.
        let may_be_small = name.ends_with(".gguf") && !models::is_projector(&name) && 2 * bytes <= model_bytes;
        if name != model_name && (is_head || may_be_small) {
            let own_name = if is_head { name.split_once('-').unwrap_or_default().1 } else { &name };
            let likeness = own_name.split('-').zip(model_name.split('-')).take_while(|(a, b)| a == b).count();
            found.push((Reverse((is_head, likeness)), bytes, path));
        }
    }
    found.sort();
    found.into_iter().map(|(_, _, path)| path).collect()
}
