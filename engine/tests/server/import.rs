//! Safetensors folders become GGUF files that compute the same thing.

use std::path::Path;

use bench_engine::models::{Hub, LocalModel, Store};
use serde_json::{Value, json};

use crate::bare::Bare;
use crate::checkpoint::Checkpoint;

/// A store under `dir` that never uses the network.
pub fn offline_store(dir: &Path) -> Store {
    let hub = Hub { endpoint: String::new(), token: None, offline: true, update: false, cache: dir.join("hub") };
    Store { cache: dir.join("bench"), hub }
}

fn import(dir: &Path, checkpoint: &Checkpoint, quant: Option<&str>) -> anyhow::Result<LocalModel> {
    offline_store(dir).resolve(&checkpoint.save(&dir.join("tiny")), quant)
}

/// The largest error in the imported model's logits, as a share of the largest logit.
fn error(checkpoint: &Checkpoint, quant: &str) -> f64 {
    let dir = tempfile::tempdir().unwrap();
    let model = import(dir.path(), checkpoint, Some(quant)).unwrap();
    let tokens: Vec<i32> = (0..12).map(|at| at * 37 % 256).collect();
    let (got, wanted) = (Bare::load(model.path.to_str().unwrap()).start(&tokens), checkpoint.forward(&tokens));
    assert_eq!(got.len(), wanted.len());
    let worst = got.iter().zip(&wanted).map(|(&got, wanted)| (f64::from(got) - wanted).abs()).max_by(f64::total_cmp);
    worst.unwrap() / wanted.iter().copied().map(f64::abs).fold(0.0, f64::max)
}

#[test]
fn each_architecture_gives_the_logits_of_an_independent_forward_pass() {
    let llama3 = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64});
    let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128});
    for (family, settings) in [
        ("Llama", json!({})),
        ("Llama", json!({"rope_scaling": llama3, "tie_word_embeddings": true})),
        (
            "Llama",
            json!({"rope_scaling": {"rope_type": "linear", "factor": 2.0}, "attention_bias": true, "mlp_bias": true, "head_dim": 32}),
        ),
        ("Qwen2", json!({})),
        ("Qwen2", json!({"rope_scaling": yarn, "tie_word_embeddings": true})),
        ("Qwen3", json!({"head_dim": 32, "rope_parameters": {"rope_type": "default", "rope_theta": 90.0}})),
    ] {
        let error = error(&Checkpoint::new(family, settings.clone()), "F32");
        assert!(error < 1e-3, "{family} {settings}: off by {error}");
    }
}

#[test]
fn granite_and_smollm3_give_the_logits_of_an_independent_forward_pass() {
    for checkpoint in [Checkpoint::granite(), Checkpoint::smollm3()] {
        let error = error(&checkpoint, "F32");
        assert!(error < 1e-3, "{}: off by {error}", checkpoint.config);
    }
}

#[test]
fn granite_at_f16_survives_activations_that_f16_cannot_hold() {
    let mut checkpoint = Checkpoint::granite();
    for weight in &mut checkpoint.tensors.get_mut("model.layers.1.shared_mlp.input_linear.weight").unwrap().1 {
        *weight *= half::bf16::from_f32(512.0);
    }
    let error = error(&checkpoint, "F16");
    assert!(error < 0.02, "off by {error}");
}

#[test]
fn kinds_of_granite_and_smollm3_that_would_compute_something_else_are_refused() {
    type Family = fn() -> Checkpoint;
    let cases: [(Family, _, _, _); 8] = [
        (Checkpoint::granite, "layer_types", json!(["attention", "mamba"]), "Mamba layers"),
        (Checkpoint::granite, "layer_types", json!(null), "Mamba layers"),
        (Checkpoint::granite, "num_local_experts", json!(8), "experts"),
        (Checkpoint::granite, "position_embedding_type", json!("nope"), "position_embedding_type"),
        (Checkpoint::granite, "residual_multiplier", json!(0), "residual_multiplier"),
        (Checkpoint::granite, "shared_intermediate_size", json!(32), "input_linear"),
        (Checkpoint::smollm3, "no_rope_layers", json!([1, 0, 1, 0, 1]), "no_rope_layers"),
        (Checkpoint::smollm3, "layer_types", json!(["sliding_attention"]), "sliding windows"),
    ];
    for (family, key, value, cause) in cases {
        let error = refusal(|checkpoint| {
            *checkpoint = family();
            checkpoint.config[key] = value;
        });
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn fewer_bits_cost_accuracy_but_keep_the_model() {
    let checkpoint = Checkpoint::new("Llama", json!({}));
    let [f16, q8, q4] = ["f16", "Q8_0", "Q4_K_M"].map(|quant| error(&checkpoint, quant));
    assert!(f16 < 0.01 && f16 < q8 && q8 < 0.1 && q8 < q4 && q4 < 0.7, "{f16} {q8} {q4}");
}

#[test]
fn the_same_weights_give_the_same_bytes_however_they_are_stored() {
    let [one, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut checkpoint = Checkpoint::new("Qwen2", json!({}));
    let whole = import(one.path(), &checkpoint, None).unwrap();
    checkpoint.shards = 3;
    let folder = checkpoint.save(&other.path().join("renamed"));
    std::fs::write(format!("{folder}/config.json"), format!("\u{feff}{:#}", checkpoint.config).replace('\n', "\r\n"))
        .unwrap();
    let sharded = offline_store(other.path()).resolve(&format!("{folder}:q8_0"), None).unwrap();
    assert_eq!(sharded.sha256, whole.sha256);
    assert_eq!([whole.name, sharded.name], ["tiny:Q8_0", "renamed:Q8_0"]);
}

#[test]
fn an_import_is_reused_until_its_source_changes() {
    let dir = tempfile::tempdir().unwrap();
    let mut checkpoint = Checkpoint::new("Llama", json!({}));
    let made_at = |model: &LocalModel| model.path.metadata().unwrap().modified().unwrap();
    let first = import(dir.path(), &checkpoint, None).unwrap();
    let first_made_at = made_at(&first);
    assert_eq!(made_at(&import(dir.path(), &checkpoint, None).unwrap()), first_made_at);
    checkpoint.tensors.get_mut("model.norm.weight").unwrap().1[0] = half::bf16::ZERO;
    assert_ne!(import(dir.path(), &checkpoint, None).unwrap().sha256, first.sha256);
}

#[test]
fn an_import_sweeps_up_only_what_a_killed_import_left() {
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = Checkpoint::new("Llama", json!({}));
    let first = import(dir.path(), &checkpoint, None).unwrap();
    let folders = [".bench-unfinished-a1b2c3", "incomplete"].map(|name| first.path.with_file_name(name));
    for folder in &folders {
        std::fs::create_dir(folder).unwrap();
    }
    import(dir.path(), &checkpoint, Some("F16")).unwrap();
    assert_eq!(folders.map(|folder| folder.exists()), [false, true]);
}

#[test]
fn the_tokenizer_keeps_its_merges_splits_and_special_tokens() {
    let dir = tempfile::tempdir().unwrap();
    let load =
        |checkpoint: &Checkpoint| Bare::load(import(dir.path(), checkpoint, None).unwrap().path.to_str().unwrap());
    let mut checkpoint = Checkpoint::new("Llama", json!({}));
    let qwen = load(&checkpoint);
    assert_eq!(qwen.tokenize("ab12<|im_end|>é"), [256, 49, 50, 258, 0xc3, 0xa9]);
    assert_eq!([258, 259, 260].map(|token| qwen.ends_reply(token)), [true, false, true]);

    let words = &mut checkpoint.tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"];
    *words = words.as_str().unwrap().replace(r"|\p{N}|", r"|\p{N}{1,3}|").into();
    let isolating = checkpoint.tokenizer.clone();
    let split = &mut checkpoint.tokenizer["pre_tokenizer"]["pretokenizers"][0];
    (split["behavior"], split["invert"]) = ("Removed".into(), true.into());
    assert_eq!(load(&checkpoint).tokenize("ab12 1112"), [256, 257, 32, 49, 49, 49, 50]);

    checkpoint.tokenizer = isolating;
    checkpoint.tokenizer["model"]["ignore_merges"] = true.into();
    let first_token =
        json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]});
    checkpoint.tokenizer["post_processor"] = json!({"type": "Sequence", "processors": [first_token]});
    assert_eq!(load(&checkpoint).tokenize("ab12"), [259, 256, 257]);
}

fn refusal(change: impl FnOnce(&mut Checkpoint)) -> String {
    let dir = tempfile::tempdir().unwrap();
    let mut checkpoint = Checkpoint::new("Llama", json!({}));
    change(&mut checkpoint);
    let error = format!("{:#}", import(dir.path(), &checkpoint, None).unwrap_err());
    assert_eq!(crate::files_under(&dir.path().join("bench"), "gguf"), [""; 0], "{error}");
    error
}

#[test]
fn what_cannot_be_imported_exactly_points_to_a_gguf() {
    let set = |key: &str, value: Value| refusal(|checkpoint| checkpoint.config[key] = value);
    let retokenize = |key: &str, value: Value| refusal(|checkpoint| checkpoint.tokenizer[key] = value);
    for (error, cause) in [
        (set("architectures", json!(["Gemma3ForCausalLM"])), "Gemma3ForCausalLM"),
        (set("rope_scaling", json!({"rope_type": "dynamic", "factor": 2})), "dynamic"),
        (set("hidden_act", json!("gelu")), "hidden_act"),
        (set("use_sliding_window", json!(true)), "use_sliding_window"),
        (set("quantization", json!({"bits": 4})), "already quantised"),
        (set("num_hidden_layers", json!(1)), "model.layers.1."),
        (retokenize("pre_tokenizer", json!({"type": "Metaspace"})), "tokenizer"),
        (retokenize("normalizer", json!({"type": "Lowercase"})), "tokenizer"),
    ] {
        assert!(error.contains(cause) && error.contains("use a GGUF"), "{error}");
    }
}

#[test]
fn a_damaged_checkpoint_names_the_damage() {
    for (error, cause) in [
        (refusal(|checkpoint| drop(checkpoint.tensors.remove("lm_head.weight"))), "no tensor lm_head.weight"),
        (
            refusal(|checkpoint| checkpoint.config["intermediate_size"] = 32.into()),
            "gate_proj.weight has the shape [96, 64]",
        ),
        (refusal(|checkpoint| checkpoint.config["num_attention_heads"] = 0.into()), "config.json"),
        (refusal(|checkpoint| checkpoint.config["num_hidden_layers"] = u32::MAX.into()), "no tensor model.layers.2."),
        (refusal(|checkpoint| checkpoint.config["vocab_size"] = 100.into()), "100 tokens"),
        (
            refusal(|checkpoint| checkpoint.tensors.get_mut("lm_head.weight").unwrap().1[5] = half::bf16::NAN),
            "output.weight",
        ),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_cut_file_or_a_shard_outside_the_folder_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let folder = Checkpoint::new("Llama", json!({})).save(&dir.path().join("tiny"));
    let error = || format!("{:#}", offline_store(dir.path()).resolve(&folder, None).unwrap_err());
    let weights = format!("{folder}/model.safetensors");
    std::fs::File::options().write(true).open(&weights).unwrap().set_len(50_000).unwrap();
    assert!(error().contains("it has 50000 bytes where its header says"), "{}", error());

    std::fs::remove_file(weights).unwrap();
    std::fs::write(format!("{folder}/model.safetensors.index.json"), r#"{"weight_map": {"a": "../other"}}"#).unwrap();
    assert!(error().contains("outside the model's folder"), "{}", error());
}
