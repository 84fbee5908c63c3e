//! An Idefics3 folder becomes a model and a projector that together compute the same thing.

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::checkpoint::Checkpoint;
use crate::client::{CHAT, Served};
use crate::idefics3::{self, BLANK_LINE, FIRST_TILE, FRAME, GLOBAL, Pixels, TILE};
use crate::import::offline_store;
use crate::tiny::{Tiny, bitmap_of};

/// Transformers' layout: the tiles row by row, each after its place, and then the whole image at the size of a tile.
fn prompt(whole: &Checkpoint, language: &Checkpoint, image: &Pixels) -> Vec<Vec<f64>> {
    let mut states = language.embed(&[b'Q'.into()]);
    for at in 0..4 {
        let tile = image[at / 2 * TILE..][..TILE].iter().map(|row| row[at % 2 * TILE..][..TILE].to_vec()).collect();
        states.extend(language.embed(&[FRAME, FIRST_TILE + at as i32]));
        states.extend(idefics3::encode(whole, &tile));
        if at == 1 {
            states.extend(language.embed(&[b'\n'.into()]));
        }
    }
    states.extend(language.embed(&[BLANK_LINE, FRAME, GLOBAL]));
    states.extend(idefics3::encode(whole, &idefics3::halved(image)));
    states.extend(language.embed(&[FRAME, b'A'.into()]));
    states
}

#[test]
fn an_image_gives_the_probabilities_of_an_independent_forward_pass() {
    let dir = tempfile::tempdir().unwrap();
    let (whole, store) = (idefics3::checkpoint(), offline_store(dir.path()));
    let folder = whole.save(&dir.path().join("tiny"));
    let files =
        [store.resolve(&folder, Some("F32")).unwrap(), store.resolve_projector(&folder, None).unwrap().unwrap()];
    let [model, projector] = files.each_ref().map(|file| file.path.to_str().unwrap());
    let served = Served::try_start(model, &["--mmproj", projector, "--kv-type", "f32", "--flash-attn", "off"]).unwrap();

    let mut random = ChaCha8Rng::seed_from_u64(3);
    let image: Pixels = (0..2 * TILE).map(|_| (0..2 * TILE).map(|_| random.random()).collect()).collect();
    let url = format!("data:image/bmp;base64,{}", BASE64_STANDARD.encode(bitmap_of(&image)));
    let messages = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]);
    let reply =
        served.call(CHAT, &json!({"messages": messages, "max_tokens": 1, "logprobs": true, "top_logprobs": 20}));

    let language = idefics3::language_model();
    let states = prompt(&whole, &language, &image);
    assert_eq!(reply["usage"]["prompt_tokens"], states.len());
    let mut logits = language.forward_from(states);
    logits.sort_by(|a, b| b.total_cmp(a));
    let total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
    let best = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"].as_array().unwrap();
    let errors = best.iter().zip(logits).map(|(got, logit)| (got["logprob"].as_f64().unwrap() - (logit - total)).abs());
    let worst = errors.max_by(f64::total_cmp).unwrap();
    assert!(best.len() == 20 && worst < 0.01, "off by {worst}");
}

#[test]
fn a_text_model_has_no_projector() {
    let dir = tempfile::tempdir().unwrap();
    let folder = idefics3::language_model().save(&dir.path().join("tiny"));
    assert_eq!(offline_store(dir.path()).resolve_projector(&folder, None).unwrap(), None);
    let error = Served::try_start(&Tiny::Llama.path(), &["--mmproj", "auto"]).err().unwrap();
    assert!(error.contains("comes with no vision projector; give --mmproj FILE"), "{error}");
}

fn refusal(change: impl FnOnce(&mut Checkpoint)) -> String {
    let dir = tempfile::tempdir().unwrap();
    let mut checkpoint = idefics3::checkpoint();
    change(&mut checkpoint);
    let folder = checkpoint.save(&dir.path().join("tiny"));
    let error = format!("{:#}", offline_store(dir.path()).resolve_projector(&folder, None).unwrap_err());
    assert_eq!(crate::files_under(&dir.path().join("bench"), "gguf"), [""; 0], "{error}");
    error
}

#[test]
fn a_vision_half_that_cannot_be_imported_exactly_names_the_cause() {
    let encoder = |key: &str, value| refusal(|checkpoint| checkpoint.config["vision_config"][key] = value);
    let preprocessor = |key: &str, value| refusal(|checkpoint| checkpoint.others[0].1[key] = value);
    let matrix = "model.vision_model.encoder.layers.1.mlp.fc2.weight";
    for (error, cause) in [
        (encoder("hidden_act", json!("quick_gelu")), "hidden_act"),
        (encoder("num_hidden_layers", json!(1)), "layers.1.layer_norm1.bias\" is no part"),
        (encoder("num_hidden_layers", json!(u32::MAX)), "no tensor model.vision_model.encoder.layers.2."),
        (encoder("num_attention_heads", json!(0)), "0 heads"),
        (encoder("patch_size", json!(0)), "not whole squares"),
        (encoder("intermediate_size", json!(32)), "as wide inside as outside"),
        (refusal(|checkpoint| checkpoint.config["scale_factor"] = 3.into()), "not whole squares"),
        (preprocessor("do_image_splitting", json!(false)), "do_image_splitting"),
        (preprocessor("size", json!({"longest_edge": 1 << 30})), "into tiles of 16"),
        (preprocessor("image_std", json!([0.5, 0.0, 0.5])), "positive image_std"),
        (refusal(|checkpoint| checkpoint.others.clear()), "no preprocessor_config.json"),
        (refusal(|checkpoint| checkpoint.tensors.get_mut(matrix).unwrap().1[7] = half::bf16::MAX), matrix),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}
