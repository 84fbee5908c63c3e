//! `config.json`: the shape of the network. A setting that would change the model's output unnoticed is refused.

use std::f64::consts::TAU;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{USE_A_GGUF, read_json};
use crate::models::gguf::Gguf;

/// Far above any real model; they keep a damaged file from asking for all memory.
const MAX_VOCABULARY: u32 = 1 << 22;
const MAX_HEAD_SIZE: u32 = 1 << 12;

/// Granite's constant factors, by their keys in `config.json` and in GGUF.
const GRANITE_SCALES: [(&str, &str); 4] = [
    ("attention_multiplier", "attention.scale"),
    ("embedding_multiplier", "embedding_scale"),
    ("residual_multiplier", "residual_scale"),
    ("logits_scaling", "logit_scale"),
];
/// llama.cpp's SmolLM3 leaves rotary positions out of every fourth layer, and has no setting for that.
const SMOLLM3_UNROTATED_EVERY: usize = 4;

/// SmolVLM is one.
const IDEFICS3: [&str; 2] = ["Idefics3ForConditionalGeneration", "idefics3"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Architecture {
    Llama,
    Qwen2,
    Qwen3,
    /// The Granite 4.0 models that have neither Mamba layers nor experts.
    Granite,
    SmolLm3,
}

pub(super) struct Config {
    pub architecture: Architecture,
    /// The language model lies inside an Idefics3, beside a vision encoder.
    pub reads_images: bool,
    pub vocab_size: u32,
    pub head_size: u32,
    pub kv_heads: u32,
    pub file: ConfigFile,
    rope_base: f64,
    scaling: Scaling,
    /// The ends of their GGUF keys, and their values.
    scales: Vec<(&'static str, f32)>,
}

#[derive(Deserialize)]
pub(super) struct ConfigFile {
    pub hidden_size: NonZeroU32,
    pub intermediate_size: NonZeroU32,
    pub num_hidden_layers: NonZeroU32,
    pub num_attention_heads: NonZeroU32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    vocab_size: NonZeroU32,
    max_position_embeddings: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    rms_norm_eps: Option<f32>,
    rope_theta: Option<f64>,
}

/// How rotary positions are stretched past the length that the model was first trained on.
enum Scaling {
    None,
    Linear { factor: f64 },
    Yarn { factor: f64, original: u32 },
    Llama3 { factor: f64, low: f64, high: f64, original: f64 },
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let json: Value = read_json(folder, "config.json")?
            .context("there is no config.json: name a folder of safetensors with one, or a .gguf file")?;
        let reads_images = IDEFICS3.contains(&architecture_name(&json));
        let json = if reads_images { language_model(&json)? } else { json };
        let architecture = architecture(&json)?;
        refuse_variants(&json)?;
        let json = match architecture {
            Architecture::Granite => granite(json)?,
            Architecture::SmolLm3 => smollm3(json)?,
            Architecture::Llama | Architecture::Qwen2 | Architecture::Qwen3 => json,
        };
        let file = ConfigFile::deserialize(&json).context("cannot read config.json")?;
        let heads = file.num_attention_heads;
        let default_head_size = if architecture == Architecture::Qwen3 { 128 } else { file.hidden_size.get() / heads };
        let head_size = file.head_dim.map_or(default_head_size, NonZeroU32::get);
        let kv_heads = file.num_key_value_heads.unwrap_or(heads).get();
        ensure!(
            head_size.is_multiple_of(2)
                && (2..=MAX_HEAD_SIZE).contains(&head_size)
                && heads.get().is_multiple_of(kv_heads),
            "config.json is inconsistent: {heads} heads of size {head_size} share {kv_heads} key-value heads"
        );
        let vocab_size = file.vocab_size.get();
        ensure!(vocab_size <= MAX_VOCABULARY, "config.json has a vocab_size over the limit of {MAX_VOCABULARY}");
        // Transformers 5 moved both rotary settings into `rope_parameters`.
        let rope = if json["rope_scaling"].is_null() { &json["rope_parameters"] } else { &json["rope_scaling"] };
        let rope_base = json["rope_parameters"]["rope_theta"].as_f64().or(file.rope_theta).unwrap_or(10_000.0);
        let scaling = Scaling::read(rope, file.max_position_embeddings.get())?;
        ensure!(
            architecture == Architecture::Llama || !matches!(scaling, Scaling::Llama3 { .. }),
            "the rope scaling llama3 can be imported only for Llama: {USE_A_GGUF}"
        );
        let scales = if architecture == Architecture::Granite { granite_scales(&json)? } else { Vec::new() };
        Ok(Self { architecture, reads_images, vocab_size, head_size, kv_heads, file, rope_base, scaling, scales })
    }

    pub fn describe(&self, gguf: &mut Gguf) {
        let name = match self.architecture {
            Architecture::Llama => "llama",
            Architecture::Qwen2 => "qwen2",
            Architecture::Qwen3 => "qwen3",
            Architecture::Granite => "granite",
            Architecture::SmolLm3 => "smollm3",
        };
        let key = |key: &str| format!("{name}.{key}");
        let file = &self.file;
        let mut context = file.max_position_embeddings.get();
        gguf.set("general.architecture", name);
        match self.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => {
                gguf.set(&key("rope.scaling.type"), "linear");
                gguf.set(&key("rope.scaling.factor"), factor as f32);
            }
            Scaling::Yarn { factor, original } => {
                gguf.set(&key("rope.scaling.type"), "yarn");
                gguf.set(&key("rope.scaling.factor"), factor as f32);
                gguf.set(&key("rope.scaling.original_context_length"), original);
                context = context.max((f64::from(original) * factor) as u32);
            }
            Scaling::Llama3 { factor, low, high, original } => {
                let divisors = (0..self.head_size).step_by(2).map(|dimension| {
                    let wavelength = TAU * self.rope_base.powf(f64::from(dimension) / f64::from(self.head_size));
                    // Short waves stay as they are, long ones slow by `factor`, and those between are blended.
                    let kept = ((original / wavelength - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 / ((1.0 - kept) / factor + kept)) as f32
                });
                gguf.tensor_f32("rope_freqs.weight", &[u64::from(self.head_size / 2)], divisors.collect());
            }
        }
        for (name, value) in [
            ("context_length", context),
            ("vocab_size", self.vocab_size),
            ("block_count", file.num_hidden_layers.get()),
            ("embedding_length", file.hidden_size.get()),
            ("feed_forward_length", file.intermediate_size.get()),
            ("attention.head_count", file.num_attention_heads.get()),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
            ("rope.dimension_count", self.head_size),
        ] {
            gguf.set(&key(name), value);
        }
        gguf.set(&key("rope.freq_base"), self.rope_base as f32);
        gguf.set(&key("attention.layer_norm_rms_epsilon"), file.rms_norm_eps.unwrap_or(1e-6));
        for &(name, scale) in &self.scales {
            gguf.set(&key(name), scale);
        }
    }
}

fn architecture_name(json: &Value) -> &str {
    json["architectures"][0].as_str().or(json["model_type"].as_str()).unwrap_or("unnamed")
}

/// An Idefics3's language model, configured as if it stood alone.
fn language_model(whole: &Value) -> Result<Value> {
    refuse_variants(whole)?;
    let mut text = whole["text_config"].as_object().context("config.json has no text_config")?.clone();
    // Transformers goes by `model_type` here. SmolVLM's `architectures` names a class that does not exist.
    text.remove("architectures");
    text.entry("model_type").or_insert("llama".into());
    // The output layer belongs to the whole model.
    text.insert("tie_word_embeddings".into(), (whole["tie_word_embeddings"] == true).into());
    Ok(text.into())
}

fn architecture(json: &Value) -> Result<Architecture> {
    match architecture_name(json) {
        "LlamaForCausalLM" | "LLaMAForCausalLM" | "llama" => Ok(Architecture::Llama),
        "Qwen2ForCausalLM" | "qwen2" => Ok(Architecture::Qwen2),
        "Qwen3ForCausalLM" | "qwen3" => Ok(Architecture::Qwen3),
        "GraniteMoeHybridForCausalLM" | "granitemoehybrid" => Ok(Architecture::Granite),
        "SmolLM3ForCausalLM" | "smollm3" => Ok(Architecture::SmolLm3),
        other => bail!(
            "its architecture is {other:?}, and only Llama, Qwen2, Qwen3, Granite 4.0, SmolLM3 and Idefics3 can be \
             imported: {USE_A_GGUF}"
        ),
    }
}

/// A Granite, configured as the plain transformer that it must be. Its class has Mamba layers and experts by default.
fn granite(mut json: Value) -> Result<Value> {
    ensure!(
        json["layer_types"].is_array() && has_only_full_attention(&json) && json["num_local_experts"] == 0,
        "it is a Granite with Mamba layers or experts, which cannot be imported: {USE_A_GGUF}"
    );
    ensure!(
        json["position_embedding_type"] == "rope",
        "it is a Granite whose position_embedding_type is not \"rope\", which cannot be imported: {USE_A_GGUF}"
    );
    // `intermediate_size` is that of an expert.
    json["intermediate_size"] = json.get("shared_intermediate_size").cloned().unwrap_or(1024.into());
    Ok(json)
}

fn granite_scales(json: &Value) -> Result<Vec<(&'static str, f32)>> {
    let mut scales = Vec::new();
    for (source, target) in GRANITE_SCALES {
        let scale = json.get(source).map_or(Some(1.0), Value::as_f64).unwrap_or(0.0) as f32;
        // llama.cpp takes 0 to mean that there is no such factor.
        ensure!(scale > 0.0 && scale.is_finite(), "in config.json, {source} must be a positive number");
        scales.push((target, scale));
    }
    Ok(scales)
}

/// A SmolLM3, with the defaults of its class where they differ from Llama's.
fn smollm3(mut json: Value) -> Result<Value> {
    let rotates_as_usual = match json["no_rope_layers"].as_array() {
        Some(rotates) => rotates
            .iter()
            .zip(1..)
            .all(|(rotates, layer): (_, usize)| *rotates == u8::from(!layer.is_multiple_of(SMOLLM3_UNROTATED_EVERY))),
        None => is_unset_or(&json["no_rope_layer_interval"], &SMOLLM3_UNROTATED_EVERY.into()),
    };
    ensure!(rotates_as_usual, "its no_rope_layers are not every fourth layer, which cannot be imported: {USE_A_GGUF}");
    ensure!(has_only_full_attention(&json), "it has sliding windows, which cannot be imported: {USE_A_GGUF}");
    for (key, default) in
        [("tie_word_embeddings", json!(true)), ("num_key_value_heads", json!(4)), ("rope_theta", json!(2e6))]
    {
        if json.get(key).is_none() {
            json[key] = default;
        }
    }
    Ok(json)
}

fn has_only_full_attention(json: &Value) -> bool {
    json["layer_types"].as_array().into_iter().flatten().all(|kind| kind == "attention" || kind == "full_attention")
}

fn refuse_variants(json: &Value) -> Result<()> {
    let quantised = !json["quantization_config"].is_null() || !json["quantization"].is_null();
    ensure!(!quantised, "its weights are already quantised for another engine: import the original, or {USE_A_GGUF}");
    for (key, usual) in [
        ("hidden_act", Value::from("silu")),
        ("use_sliding_window", false.into()),
        ("rope_interleaved", false.into()),
        ("partial_rotary_factor", 1.0.into()),
    ] {
        let value = &json[key];
        ensure!(
            is_unset_or(value, &usual),
            "config.json sets {key} to {value}, which cannot be imported: {USE_A_GGUF}"
        );
    }
    Ok(())
}

pub(super) fn is_unset_or(value: &Value, usual: &Value) -> bool {
    value.is_null() || value == usual || (value.is_number() && value.as_f64() == usual.as_f64())
}

impl Scaling {
    fn read(rope: &Value, context: u32) -> Result<Self> {
        let number = |key: &str| {
            let positive = rope[key].as_f64().filter(|&number| number > 0.0);
            positive.with_context(|| format!("the rope scaling in config.json needs a positive {key}"))
        };
        let original = number("original_max_position_embeddings").unwrap_or(context.into());
        let plain_yarn = is_unset_or(&rope["beta_fast"], &32.into())
            && is_unset_or(&rope["beta_slow"], &1.into())
            && is_unset_or(&rope["truncate"], &true.into())
            && ["attention_factor", "attn_factor", "mscale", "mscale_all_dim"].iter().all(|key| rope[key].is_null());
        let whole_head = is_unset_or(&rope["partial_rotary_factor"], &1.into());
        match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
            "default" if whole_head => Ok(Self::None),
            "linear" if whole_head => Ok(Self::Linear { factor: number("factor")? }),
            "yarn" if whole_head && plain_yarn => {
                Ok(Self::Yarn { factor: number("factor")?, original: original as u32 })
            }
            "llama3" if whole_head => {
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                ensure!(low < high, "in config.json, low_freq_factor must be below high_freq_factor");
                Ok(Self::Llama3 { factor: number("factor")?, low, high, original })
            }
            _ => bail!("the rope scaling {rope} cannot be imported: {USE_A_GGUF}"),
        }
    }
}
