//! Tiny checkpoints as Transformers saves them, and a forward pass that follows Transformers' definitions. It shares
//! nothing with the importer or with llama.cpp.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::path::Path;

use half::bf16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};

use crate::tiny::spelling;

pub const WIDTH: usize = 64;
const INNER: usize = 96;
const LAYERS: usize = 2;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
/// Padded past the last token, as Qwen's are.
const TOKENS: usize = 272;
const EPSILON: f64 = 1e-5;
const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub struct Checkpoint {
    pub config: Value,
    pub tokenizer: Value,
    /// Any other JSON files, by name.
    pub others: Vec<(&'static str, Value)>,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<bf16>)>,
    pub shards: usize,
}

impl Checkpoint {
    /// `family` is `Llama`, `Qwen2`, `Qwen3`, `GraniteMoeHybrid` or `SmolLM3`; `settings` are added to its configuration.
    pub fn new(family: &str, settings: Value) -> Self {
        let mut config = json!({
            "architectures": [format!("{family}ForCausalLM")], "hidden_size": WIDTH, "intermediate_size": INNER,
            "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
            "vocab_size": TOKENS, "max_position_embeddings": 2048, "rms_norm_eps": EPSILON, "rope_theta": 500.0,
            "eos_token_id": [258, 260],
        });
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let mut checkpoint =
            Self { config, tokenizer: tokenizer(), others: Vec::new(), tensors: BTreeMap::new(), shards: 1 };
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for (name, shape) in checkpoint.shapes(family) {
            let range = if name.ends_with("norm.weight") { 0.5..1.5 } else { -0.3..0.3 };
            let values =
                (0..shape.iter().product()).map(|_| bf16::from_f32(random.random_range(range.clone()))).collect();
            checkpoint.tensors.insert(name, (shape, values));
        }
        checkpoint
    }

    /// As Granite 4.0 is published, but for its size.
    pub fn granite() -> Self {
        let settings = json!({
            "layer_types": ["attention", "attention"], "num_local_experts": 0, "position_embedding_type": "rope",
            "intermediate_size": 8, "shared_intermediate_size": INNER, "tie_word_embeddings": true,
            "attention_multiplier": 0.1, "embedding_multiplier": 3, "residual_multiplier": 0.3, "logits_scaling": 4,
        });
        Self::new("GraniteMoeHybrid", settings)
    }

    pub fn smollm3() -> Self {
        let settings = json!({"num_hidden_layers": 5, "no_rope_layers": [1, 1, 1, 0, 1], "tie_word_embeddings": true});
        Self::new("SmolLM3", settings)
    }

    fn layers(&self) -> usize {
        self.config["num_hidden_layers"].as_u64().unwrap() as usize
    }

    /// One of Granite's factors.
    fn scale(&self, key: &str) -> f64 {
        self.config[key].as_f64().unwrap_or(1.0)
    }

    fn head(&self) -> usize {
        self.config["head_dim"].as_u64().map_or(WIDTH / HEADS, |size| size as usize)
    }

    fn shapes(&self, family: &str) -> Vec<(String, Vec<usize>)> {
        let (queries, keys) = (HEADS * self.head(), KV_HEADS * self.head());
        let mut modules =
            vec![("model.embed_tokens".to_owned(), vec![TOKENS, WIDTH]), ("model.norm".into(), vec![WIDTH])];
        if self.config["tie_word_embeddings"] != true {
            modules.push(("lm_head".into(), vec![TOKENS, WIDTH]));
        }
        for layer in 0..self.layers() {
            let mut add =
                |name: &str, shape: &[usize]| modules.push((format!("model.layers.{layer}.{name}"), shape.to_vec()));
            add("input_layernorm", &[WIDTH]);
            add("post_attention_layernorm", &[WIDTH]);
            add("self_attn.q_proj", &[queries, WIDTH]);
            add("self_attn.k_proj", &[keys, WIDTH]);
            add("self_attn.v_proj", &[keys, WIDTH]);
            add("self_attn.o_proj", &[WIDTH, queries]);
            if family == "GraniteMoeHybrid" {
                add("shared_mlp.input_linear", &[2 * INNER, WIDTH]);
                add("shared_mlp.output_linear", &[WIDTH, INNER]);
            } else {
                add("mlp.gate_proj", &[INNER, WIDTH]);
                add("mlp.up_proj", &[INNER, WIDTH]);
                add("mlp.down_proj", &[WIDTH, INNER]);
            }
            if family == "Qwen3" {
                add("self_attn.q_norm", &[self.head()]);
                add("self_attn.k_norm", &[self.head()]);
            }
        }
        let biased = |name: &str| match name.rsplit('.').next().unwrap() {
            "q_proj" | "k_proj" | "v_proj" => family == "Qwen2" || self.config["attention_bias"] == true,
            "o_proj" => self.config["attention_bias"] == true,
            "gate_proj" | "up_proj" | "down_proj" => self.config["mlp_bias"] == true,
            _ => false,
        };
        let biases = modules
            .iter()
            .filter(|(name, _)| biased(name))
            .map(|(name, shape)| (format!("{name}.bias"), vec![shape[0]]));
        modules.iter().map(|(name, shape)| (format!("{name}.weight"), shape.clone())).chain(biases).collect()
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let settings = json!({"eos_token": "<|im_end|>", "bos_token": {"content": "<s>"}, "chat_template": "{{ messages[0].content }}"});
        let mut files = vec![
            ("config.json", self.config.clone()),
            ("tokenizer.json", self.tokenizer.clone()),
            ("tokenizer_config.json", settings),
        ];
        files.extend(self.others.clone());
        let shard = |number: usize| match self.shards {
            1 => "model.safetensors".to_owned(),
            count => format!("model-{:05}-of-{count:05}.safetensors", number % count + 1),
        };
        let bytes = |values: &[bf16]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
        let placed: Vec<_> = self
            .tensors
            .iter()
            .enumerate()
            .map(|(at, (name, (shape, values)))| (shard(at), name, shape, bytes(values)))
            .collect();
        if self.shards > 1 {
            let map: BTreeMap<_, _> = placed.iter().map(|(file, name, ..)| (name, file)).collect();
            files.push(("model.safetensors.index.json", json!({"weight_map": map})));
        }
        let weights = (0..self.shards).map(shard).map(|file| {
            let views = placed.iter().filter(|tensor| tensor.0 == file);
            let views =
                views.map(|(_, name, shape, data)| (name, TensorView::new(Dtype::BF16, shape.to_vec(), data).unwrap()));
            let data = safetensors::serialize(views, None).unwrap();
            (file, data)
        });
        files.into_iter().map(|(name, json)| (name.to_owned(), json.to_string().into_bytes())).chain(weights).collect()
    }

    pub fn save(&self, folder: &Path) -> String {
        std::fs::create_dir_all(folder).unwrap();
        for (name, bytes) in self.files() {
            std::fs::write(folder.join(name), bytes).unwrap();
        }
        folder.to_str().unwrap().to_owned()
    }

    /// The logits after the last of `tokens`.
    pub fn forward(&self, tokens: &[i32]) -> Vec<f64> {
        self.forward_from(self.embed(tokens))
    }

    pub fn embed(&self, tokens: &[i32]) -> Vec<Vec<f64>> {
        let embedding = self.values("model.embed_tokens.weight").unwrap();
        let row = |token: i32| &embedding[token as usize * WIDTH..][..WIDTH];
        tokens.iter().map(|&token| times(row(token), self.scale("embedding_multiplier"))).collect()
    }

    /// The same from embeddings.
    pub fn forward_from(&self, mut states: Vec<Vec<f64>>) -> Vec<f64> {
        for layer in 0..self.layers() {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let is_rotated = self.config["no_rope_layers"][layer] != 0;
            let (mut keys, mut values) = (Vec::new(), Vec::new());
            for (position, state) in states.iter_mut().enumerate() {
                let input = self.norm(&name("input_layernorm"), state);
                let heads = |which: &str| -> Vec<Vec<f64>> {
                    let projected = self.linear(&name(&format!("self_attn.{which}_proj")), &input);
                    let normed = projected
                        .chunks(self.head())
                        .map(|head| self.norm(&name(&format!("self_attn.{which}_norm")), head));
                    normed
                        .map(|head| if which == "v" || !is_rotated { head } else { self.rotate(&head, position) })
                        .collect()
                };
                keys.push(heads("k"));
                values.push(heads("v"));
                // `attend` divides by the root of the head's size, where Granite has a factor of its own.
                let gain =
                    self.config["attention_multiplier"].as_f64().map_or(1.0, |own| own * (self.head() as f64).sqrt());
                let queries = heads("q").into_iter().map(|query| times(&query, gain)).enumerate();
                let mixed: Vec<f64> = queries
                    .flat_map(|(head, query)| attend(&query, &keys, &values, head / (HEADS / KV_HEADS)))
                    .collect();
                add(state, &times(&self.linear(&name("self_attn.o_proj"), &mixed), self.scale("residual_multiplier")));

                let input = self.norm(&name("post_attention_layernorm"), state);
                let (both, down) = if self.tensors.contains_key(&name("shared_mlp.input_linear.weight")) {
                    (self.linear(&name("shared_mlp.input_linear"), &input), "shared_mlp.output_linear")
                } else {
                    let both = ["mlp.gate_proj", "mlp.up_proj"].map(|module| self.linear(&name(module), &input));
                    (both.concat(), "mlp.down_proj")
                };
                let (gate, up) = both.split_at(INNER);
                let inner: Vec<f64> = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
                add(state, &times(&self.linear(&name(down), &inner), self.scale("residual_multiplier")));
            }
        }
        let output = if self.config["tie_word_embeddings"] == true { "model.embed_tokens" } else { "lm_head" };
        times(
            &self.linear(output, &self.norm("model.norm", states.last().unwrap())),
            1.0 / self.scale("logits_scaling"),
        )
    }

    pub fn values(&self, name: &str) -> Option<Vec<f64>> {
        Some(self.tensors.get(name)?.1.iter().map(|value| value.to_f64()).collect())
    }

    pub fn linear(&self, module: &str, input: &[f64]) -> Vec<f64> {
        let weights = self.values(&format!("{module}.weight")).unwrap();
        let mut output: Vec<f64> = weights.chunks(input.len()).map(|row| dot(row, input)).collect();
        add(&mut output, &self.values(&format!("{module}.bias")).unwrap_or_default());
        output
    }

    /// No change if the architecture has no such module.
    fn norm(&self, module: &str, input: &[f64]) -> Vec<f64> {
        let Some(weights) = self.values(&format!("{module}.weight")) else { return input.to_vec() };
        let size = (dot(input, input) / input.len() as f64 + EPSILON).sqrt();
        input.iter().zip(weights).map(|(value, weight)| value / size * weight).collect()
    }

    fn rotate(&self, head: &[f64], position: usize) -> Vec<f64> {
        let half = head.len() / 2;
        let turned = (0..head.len()).map(|at| {
            let (frequency, gain) = self.frequency(at % half);
            let (sin, cos) = (position as f64 * frequency).sin_cos();
            gain * (head[at] * cos + sin * if at < half { -head[at + half] } else { head[at - half] })
        });
        turned.collect()
    }

    /// Of one rotated pair, with the factor on its length.
    fn frequency(&self, pair: usize) -> (f64, f64) {
        let rope = self.config.get("rope_parameters").unwrap_or(&self.config["rope_scaling"]);
        let number = |key: &str| rope[key].as_f64().unwrap();
        let base = rope.get("rope_theta").unwrap_or(&self.config["rope_theta"]).as_f64().unwrap();
        let size = self.head() as f64;
        let plain = base.powf(-2.0 * pair as f64 / size);
        let blend = |kept: f64| plain * kept + plain / number("factor") * (1.0 - kept);
        match rope["rope_type"].as_str() {
            None | Some("default") => (plain, 1.0),
            Some("linear") => (blend(0.0), 1.0),
            Some("llama3") => {
                let (original, low, high) =
                    (number("original_max_position_embeddings"), number("low_freq_factor"), number("high_freq_factor"));
                match TAU / plain {
                    wavelength if wavelength < original / high => (plain, 1.0),
                    wavelength if wavelength > original / low => (blend(0.0), 1.0),
                    wavelength => (blend((original / wavelength - low) / (high - low)), 1.0),
                }
            }
            Some(_yarn) => {
                let pair_of = |turns: f64| {
                    size * (number("original_max_position_embeddings") / (turns * TAU)).ln() / (2.0 * base.ln())
                };
                let (low, high) = (pair_of(32.0).floor().max(0.0), pair_of(1.0).ceil().min(size - 1.0));
                (blend(1.0 - ((pair as f64 - low) / (high - low)).clamp(0.0, 1.0)), 0.1 * number("factor").ln() + 1.0)
            }
        }
    }
}

/// `keys` and `values` are by position, then head.
pub fn attend(query: &[f64], keys: &[Vec<Vec<f64>>], values: &[Vec<Vec<f64>>], head: usize) -> Vec<f64> {
    let weights: Vec<f64> =
        keys.iter().map(|key| (dot(query, &key[head]) / (query.len() as f64).sqrt()).exp()).collect();
    let total: f64 = weights.iter().sum();
    (0..query.len())
        .map(|at| weights.iter().zip(values).map(|(weight, value)| weight * value[head][at]).sum::<f64>() / total)
        .collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn times(values: &[f64], factor: f64) -> Vec<f64> {
    values.iter().map(|value| value * factor).collect()
}

pub fn add(to: &mut [f64], values: &[f64]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += value);
}

/// The bytes, then `ab` (256), `12` (257), `<|im_end|>` (258), `<s>` (259) and `<stop>` (260).
fn tokenizer() -> Value {
    let vocab: BTreeMap<String, usize> = (0..=255).map(spelling).chain(["ab".into(), "12".into()]).zip(0..).collect();
    let added = ["<|im_end|>", "<s>", "<stop>"].into_iter().zip(258..);
    json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": [["a", "b"], ["1", "2"]]},
        "added_tokens": added.map(|(text, id)| json!({"id": id, "content": text, "special": true})).collect::<Vec<_>>(),
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated", "invert": false},
            {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
        ]},
    })
}
