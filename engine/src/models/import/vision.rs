//! The vision half of an Idefics3, as the projector file that llama.cpp reads beside the language model.
//!
//! An image is cut into square tiles. A SigLIP encoder gives a vector for each patch of a tile, and one matrix turns
//! each square of `scale_factor` by `scale_factor` patches into a token.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::config::{Config, is_unset_or};
use super::weights::{Wanted, Weights};
use super::{USE_A_GGUF, read_json};
use crate::models::gguf::{Element, Gguf};

const PREPROCESSOR: &str = "preprocessor_config.json";
const ENCODER: &str = "model.vision_model.";
const CONNECTOR: &str = "model.connector.";
/// Far above any real model. An image is scaled up to this, so a damaged file could ask for all memory.
const MAX_EDGE: u32 = 1 << 13;
/// Pillow's number for the filter that llama.cpp uses.
const LANCZOS: u32 = 1;

pub(super) struct Encoder {
    shape: Shape,
    scale_factor: u32,
    preprocessor: Preprocessor,
    /// The language model's width.
    token_width: u32,
}

#[derive(Deserialize)]
struct ConfigFile {
    vision_config: Value,
    scale_factor: Option<NonZeroU32>,
}

/// Transformers saves only what differs from its defaults.
#[derive(Deserialize)]
#[serde(default)]
struct Shape {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    image_size: u32,
    patch_size: u32,
    layer_norm_eps: f32,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            hidden_size: 1152,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 16,
            image_size: 224,
            patch_size: 32,
            layer_norm_eps: 1e-6,
        }
    }
}

#[derive(Deserialize)]
struct Preprocessor {
    image_mean: [f32; 3],
    image_std: [f32; 3],
    /// Of a whole image, once it is scaled.
    size: Edge,
    /// Of a tile.
    max_image_size: Edge,
}

#[derive(Deserialize)]
struct Edge {
    longest_edge: u32,
}

/// Whether a tensor belongs to the projector, and not to the language model.
pub(super) fn owns(tensor: &str) -> bool {
    tensor.starts_with(ENCODER) || tensor.starts_with(CONNECTOR)
}

impl Encoder {
    pub fn read(folder: &Path, language: &Config) -> Result<Self> {
        let config: ConfigFile = read_json(folder, "config.json")?.context("there is no config.json")?;
        let preprocessor: Value =
            read_json(folder, PREPROCESSOR)?.with_context(|| format!("there is no {PREPROCESSOR}: {USE_A_GGUF}"))?;
        refuse_variants(&config.vision_config, &preprocessor)?;
        let encoder = Self {
            shape: Shape::deserialize(&config.vision_config).context("cannot read the vision_config of config.json")?,
            scale_factor: config.scale_factor.map_or(2, NonZeroU32::get),
            preprocessor: Preprocessor::deserialize(&preprocessor)
                .with_context(|| format!("cannot read {PREPROCESSOR}"))?,
            token_width: language.file.hidden_size.get(),
        };
        encoder.check_sizes().map(|()| encoder)
    }

    /// llama.cpp aborts the process on some of these.
    fn check_sizes(&self) -> Result<()> {
        let Shape { hidden_size: width, num_attention_heads: heads, image_size: tile, patch_size: patch, .. } =
            self.shape;
        let scale = self.scale_factor;
        // llama.cpp takes the two matrices of such a layer for those of an old file that has them swapped.
        ensure!(self.shape.intermediate_size != width, "its vision encoder is as wide inside as outside: {USE_A_GGUF}");
        ensure!(
            width > 0
                && width.is_multiple_of(heads)
                && self.shape.intermediate_size > 0
                && self.shape.num_hidden_layers > 0,
            "config.json is inconsistent: the vision encoder has {heads} heads in a width of {width}, or an empty part"
        );
        ensure!(
            (1..=MAX_EDGE).contains(&tile) && tile.is_multiple_of(patch) && (tile / patch).is_multiple_of(scale),
            "config.json is inconsistent: a tile of {tile} pixels is not whole squares of {scale} patches of {patch}"
        );
        let Preprocessor { size, max_image_size, image_std, .. } = &self.preprocessor;
        // Transformers frames an image of one tile in another way than llama.cpp does.
        ensure!(
            max_image_size.longest_edge == tile && (tile + 1..=MAX_EDGE).contains(&size.longest_edge),
            "{PREPROCESSOR} cuts {} pixels into tiles of {}, where the encoder takes several tiles of {tile}: {USE_A_GGUF}",
            size.longest_edge,
            max_image_size.longest_edge
        );
        ensure!(image_std.iter().all(|&std| std > 0.0), "{PREPROCESSOR} needs a positive image_std");
        Ok(())
    }

    pub fn add_to(&self, gguf: &mut Gguf, mut weights: Weights) -> Result<()> {
        self.describe(gguf);
        weights.retain(owns);
        let layers = (0..self.shape.num_hidden_layers).flat_map(|number| self.layer(number));
        weights.add(gguf, self.outer().into_iter().chain(layers), "Idefics3 vision encoder")
    }

    fn describe(&self, gguf: &mut Gguf) {
        let shape = &self.shape;
        gguf.set("general.architecture", "clip");
        gguf.set("clip.projector_type", "idefics3");
        gguf.set("clip.has_vision_encoder", true);
        gguf.set("clip.use_gelu", true);
        for (key, value) in [
            ("image_size", shape.image_size),
            ("patch_size", shape.patch_size),
            ("preproc_image_size", self.preprocessor.size.longest_edge),
            ("block_count", shape.num_hidden_layers),
            ("embedding_length", shape.hidden_size),
            ("feed_forward_length", shape.intermediate_size),
            ("attention.head_count", shape.num_attention_heads),
            ("projection_dim", self.token_width),
            ("projector.scale_factor", self.scale_factor),
        ] {
            gguf.set(&format!("clip.vision.{key}"), value);
        }
        gguf.set("clip.vision.attention.layer_norm_epsilon", shape.layer_norm_eps);
        gguf.set("clip.vision.image_mean", self.preprocessor.image_mean.to_vec());
        gguf.set("clip.vision.image_std", self.preprocessor.image_std.to_vec());
    }

    /// The tensors outside the layers.
    fn outer(&self) -> Vec<Wanted> {
        let [width, tile, patch, scale] =
            [self.shape.hidden_size, self.shape.image_size, self.shape.patch_size, self.scale_factor].map(u64::from);
        let positions = (tile / patch).pow(2);
        let connector = format!("{CONNECTOR}modality_projection.proj.weight");
        let embedding = |part: &str| format!("{ENCODER}embeddings.{part}");
        let mut tensors = vec![
            tensor(embedding("patch_embedding.weight"), "v.patch_embd.weight", &[width, 3, patch, patch], Element::F32),
            tensor(embedding("patch_embedding.bias"), "v.patch_embd.bias", &[width], Element::F32),
            tensor(embedding("position_embedding.weight"), "v.position_embd.weight", &[positions, width], Element::F32),
            tensor(connector, "mm.model.fc.weight", &[self.token_width.into(), width * scale * scale], Element::F16),
        ];
        tensors.extend(module("post_layernorm", "v.post_ln", &[width]));
        tensors
    }

    fn layer(&self, number: u32) -> Vec<Wanted> {
        let [width, inner] = [self.shape.hidden_size, self.shape.intermediate_size].map(u64::from);
        let modules: [(&str, &str, &[u64]); 8] = [
            ("layer_norm1", "ln1", &[width]),
            ("self_attn.q_proj", "attn_q", &[width, width]),
            ("self_attn.k_proj", "attn_k", &[width, width]),
            ("self_attn.v_proj", "attn_v", &[width, width]),
            ("self_attn.out_proj", "attn_out", &[width, width]),
            ("layer_norm2", "ln2", &[width]),
            ("mlp.fc1", "ffn_up", &[inner, width]),
            ("mlp.fc2", "ffn_down", &[width, inner]),
        ];
        let tensors = modules.into_iter().flat_map(|(source, target, shape)| {
            module(&format!("encoder.layers.{number}.{source}"), &format!("v.blk.{number}.{target}"), shape)
        });
        tensors.collect()
    }
}

/// A weight and its bias. F16, because not every back end has kernels for BF16.
fn module(source: &str, target: &str, shape: &[u64]) -> [Wanted; 2] {
    [("weight", shape), ("bias", &shape[..1])].map(|(part, shape)| {
        tensor(format!("{ENCODER}{source}.{part}"), &format!("{target}.{part}"), shape, Element::F16)
    })
}

fn tensor(source: String, target: &str, shape: &[u64], element: Element) -> Wanted {
    Wanted { source, target: target.to_owned(), shape: shape.to_vec(), element: Some(element), head_rows: None }
}

/// Settings that llama.cpp has no key for, and would ignore.
fn refuse_variants(encoder: &Value, preprocessor: &Value) -> Result<()> {
    let (encoder, preprocessor) = (("config.json", encoder), (PREPROCESSOR, preprocessor));
    for ((file, settings), key, usual) in [
        (encoder, "hidden_act", Value::from("gelu_pytorch_tanh")),
        (encoder, "num_channels", 3.into()),
        (preprocessor, "do_resize", true.into()),
        (preprocessor, "do_image_splitting", true.into()),
        (preprocessor, "do_rescale", true.into()),
        (preprocessor, "do_normalize", true.into()),
        (preprocessor, "rescale_factor", (1.0 / 255.0).into()),
        (preprocessor, "resample", LANCZOS.into()),
    ] {
        let value = &settings[key];
        ensure!(
            is_unset_or(value, &usual),
            "{file} sets {key} to {value} for images, which cannot be imported: {USE_A_GGUF}"
        );
    }
    Ok(())
}
