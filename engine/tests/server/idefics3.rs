//! A tiny Idefics3 checkpoint, and its vision half as Transformers defines it. It shares nothing with the importer.

use half::bf16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::checkpoint::{Checkpoint, WIDTH, add, attend};

/// A tile's side in pixels. An image of two tiles by two is cut up without being scaled.
pub const TILE: usize = 16;
const PATCH: usize = 4;
const PATCHES: usize = TILE / PATCH;
const SCALE: usize = 2;
const FEATURES: usize = 32;
const INNER: usize = 48;
const HEADS: usize = 2;
const LAYERS: usize = 2;
const EPSILON: f64 = 1e-3;
const MEAN: [f64; 3] = [0.4, 0.5, 0.6];
const DEVIATION: [f64; 3] = [0.3, 0.4, 0.5];
const ENCODER: &str = "model.vision_model";
const CONNECTOR: &str = "model.connector.modality_projection.proj";

/// The tokens that follow the language model's own, from [`FRAME`] on.
const TOKENS: [&str; 7] = [
    "<fake_token_around_image>",
    "<global-img>",
    "<row_1_col_1>",
    "<row_1_col_2>",
    "<row_2_col_1>",
    "<row_2_col_2>",
    "ĊĊ",
];
pub const FRAME: i32 = 261;
pub const GLOBAL: i32 = 262;
pub const FIRST_TILE: i32 = 263;
pub const BLANK_LINE: i32 = 267;

/// Rows of red, green and blue.
pub type Pixels = Vec<Vec<[u8; 3]>>;

/// The language model that lies inside [`checkpoint`].
pub fn language_model() -> Checkpoint {
    Checkpoint::new("Llama", json!({}))
}

pub fn checkpoint() -> Checkpoint {
    let mut whole = language_model();
    let inside = |(name, tensor): (String, _)| (name.replacen("model.", "model.text_model.", 1), tensor);
    whole.tensors = whole.tensors.into_iter().map(inside).collect();
    // As in SmolVLM, this name is no class, and the whole model's setting for tied embeddings is the one that holds.
    whole.config["architectures"] = json!(["VLlama3ForCausalLM"]);
    whole.config["tie_word_embeddings"] = true.into();
    let vision = json!({
        "hidden_size": FEATURES, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS,
        "image_size": TILE, "patch_size": PATCH, "layer_norm_eps": EPSILON,
    });
    whole.config = json!({
        "architectures": ["Idefics3ForConditionalGeneration"], "scale_factor": SCALE, "tie_word_embeddings": false,
        "text_config": whole.config, "vision_config": vision,
    });
    for (text, id) in TOKENS.into_iter().zip(FRAME..) {
        if id == BLANK_LINE {
            whole.tokenizer["model"]["vocab"][text] = id.into();
        } else {
            whole.tokenizer["added_tokens"]
                .as_array_mut()
                .unwrap()
                .push(json!({"id": id, "content": text, "special": true}));
        }
    }
    let preprocessor = json!({
        "image_mean": MEAN, "image_std": DEVIATION, "size": {"longest_edge": 2 * TILE}, "max_image_size": {"longest_edge": TILE},
    });
    let template = json!({"chat_template": "{% for message in messages %}Q{{ message.content }}{% endfor %}A"});
    whole.others = vec![("preprocessor_config.json", preprocessor), ("chat_template.json", template)];
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for (name, shape) in shapes() {
        let range = if name.contains("norm") && name.ends_with("weight") { 0.5..1.5 } else { -0.3..0.3 };
        let values = (0..shape.iter().product()).map(|_| bf16::from_f32(random.random_range(range.clone()))).collect();
        whole.tensors.insert(name, (shape, values));
    }
    whole
}

fn shapes() -> Vec<(String, Vec<usize>)> {
    let mut modules = vec![
        ("embeddings.patch_embedding".to_owned(), vec![FEATURES, 3, PATCH, PATCH]),
        ("post_layernorm".into(), vec![FEATURES]),
    ];
    for layer in 0..LAYERS {
        let mut add =
            |name: &str, shape: &[usize]| modules.push((format!("encoder.layers.{layer}.{name}"), shape.to_vec()));
        add("layer_norm1", &[FEATURES]);
        add("layer_norm2", &[FEATURES]);
        ["q", "k", "v", "out"].iter().for_each(|which| add(&format!("self_attn.{which}_proj"), &[FEATURES, FEATURES]));
        add("mlp.fc1", &[INNER, FEATURES]);
        add("mlp.fc2", &[FEATURES, INNER]);
    }
    let biased = modules.into_iter().flat_map(|(name, shape)| {
        [(format!("{ENCODER}.{name}.bias"), vec![shape[0]]), (format!("{ENCODER}.{name}.weight"), shape)]
    });
    let unbiased = [
        (format!("{ENCODER}.embeddings.position_embedding.weight"), vec![PATCHES * PATCHES, FEATURES]),
        (format!("{CONNECTOR}.weight"), vec![WIDTH, FEATURES * SCALE * SCALE]),
    ];
    biased.chain(unbiased).collect()
}

/// The embeddings that stand for one tile in the prompt.
pub fn encode(model: &Checkpoint, tile: &Pixels) -> Vec<Vec<f64>> {
    let positions = model.values(&format!("{ENCODER}.embeddings.position_embedding.weight")).unwrap();
    let embed = |(patch, position): (usize, &[f64])| {
        let (top, left) = (patch / PATCHES * PATCH, patch % PATCHES * PATCH);
        let value = |at: usize| {
            let (colour, y, x) = (at / (PATCH * PATCH), at / PATCH % PATCH, at % PATCH);
            (f64::from(tile[top + y][left + x][colour]) / 255.0 - MEAN[colour]) / DEVIATION[colour]
        };
        let values: Vec<f64> = (0..3 * PATCH * PATCH).map(value).collect();
        let mut state = model.linear(&format!("{ENCODER}.embeddings.patch_embedding"), &values);
        add(&mut state, position);
        state
    };
    let mut states: Vec<Vec<f64>> = positions.chunks(FEATURES).enumerate().map(embed).collect();
    (0..LAYERS).for_each(|number| layer(model, number, &mut states));
    let token = |square: usize| {
        let (top, left) = (square / (PATCHES / SCALE) * SCALE, square % (PATCHES / SCALE) * SCALE);
        let patches = (0..SCALE * SCALE).map(|at| &states[(top + at / SCALE) * PATCHES + left + at % SCALE]);
        let joined: Vec<f64> =
            patches.flat_map(|state| norm(model, &format!("{ENCODER}.post_layernorm"), state)).collect();
        model.linear(CONNECTOR, &joined)
    };
    (0..(PATCHES / SCALE).pow(2)).map(token).collect()
}

fn layer(model: &Checkpoint, number: usize, states: &mut [Vec<f64>]) {
    let name = |part: &str| format!("{ENCODER}.encoder.layers.{number}.{part}");
    let [queries, keys, values] = ["q", "k", "v"].map(|which| {
        let heads = |state: &Vec<f64>| {
            let projected =
                model.linear(&name(&format!("self_attn.{which}_proj")), &norm(model, &name("layer_norm1"), state));
            projected.chunks(FEATURES / HEADS).map(<[f64]>::to_vec).collect::<Vec<_>>()
        };
        states.iter().map(heads).collect::<Vec<_>>()
    });
    for (state, queries) in states.iter_mut().zip(queries) {
        let mixed: Vec<f64> = (0..HEADS).flat_map(|head| attend(&queries[head], &keys, &values, head)).collect();
        add(state, &model.linear(&name("self_attn.out_proj"), &mixed));
        let inner = model.linear(&name("mlp.fc1"), &norm(model, &name("layer_norm2"), state));
        let gelu = |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        add(state, &model.linear(&name("mlp.fc2"), &inner.into_iter().map(gelu).collect::<Vec<_>>()));
    }
}

fn norm(model: &Checkpoint, module: &str, input: &[f64]) -> Vec<f64> {
    let [weights, biases] = ["weight", "bias"].map(|part| model.values(&format!("{module}.{part}")).unwrap());
    let mean = input.iter().sum::<f64>() / input.len() as f64;
    let variance = input.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / input.len() as f64;
    (0..input.len()).map(|at| (input[at] - mean) / (variance + EPSILON).sqrt() * weights[at] + biases[at]).collect()
}

/// The image at half its size, by Lanczos's filter with three lobes: across, and then down.
pub fn halved(image: &Pixels) -> Pixels {
    let halve_and_turn = |image: &Pixels| -> Pixels {
        (0..image[0].len() / 2).map(|x| image.iter().map(|row| filtered(row, 2.0 * x as f64 + 1.0)).collect()).collect()
    };
    halve_and_turn(&halve_and_turn(image))
}

fn filtered(row: &[[u8; 3]], centre: f64) -> [u8; 3] {
    let sinc = |x: f64| (std::f64::consts::PI * x).sin() / (std::f64::consts::PI * x);
    let weight = |distance: f64| if distance.abs() < 3.0 { sinc(distance) * sinc(distance / 3.0) } else { 0.0 };
    let weights: Vec<f64> = (0..row.len()).map(|x| weight((x as f64 + 0.5 - centre) / 2.0)).collect();
    std::array::from_fn(|colour| {
        let sum: f64 = row.iter().zip(&weights).map(|(pixel, weight)| f64::from(pixel[colour]) * weight).sum();
        (sum / weights.iter().sum::<f64>()).round() as u8
    })
}
