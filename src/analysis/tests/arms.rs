//! Labels, baselines and weights.

use super::fixture::*;
use crate::model::{Flag, Summary};

/// Each arm as its model, hash and stated quantisation; empty where unknown.
fn two_arms(arms: [[&str; 3]; 2]) -> Summary {
    let mut manifest = manifest(&["a", "b"], &["x"], 1);
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    for (at, [model, sha256, quantization]) in arms.into_iter().enumerate() {
        manifest.plan.arms[at].model = known(model);
        let server = &mut manifest.arms[at].server;
        (server.model, server.model_sha256, server.quantization) = (model.into(), known(sha256), known(quantization));
    }
    summarize(&manifest, [])
}

fn differ(ours: [&str; 3], theirs: [&str; 3]) -> bool {
    two_arms([ours, theirs]).comparisons[0].flags == [Flag::DifferentWeights]
}

#[test]
fn weights_differ_when_hashes_quantisations_or_models_show_it() {
    assert!(differ(["old/m.gguf", "1", ""], ["new/m.gguf", "2", ""]));
    assert!(differ(["m", "", "Q4_K_M"], ["m", "", "Q8_0"]));
    assert!(differ(["Qwen3-4B-Q4_K_M.gguf", "1", ""], ["mlx-community/Qwen3-4B-4bit", "", ""]));
    assert!(differ(["Qwen3-4B", "", ""], ["qwen3:8b", "", ""]));
    assert!(differ(["Qwen3-4B", "", ""], ["Qwen3.5-4B", "", ""]));
    assert!(differ(["Qwen3-8B", "", ""], ["Llama-3.1-8B", "", ""]));
}

#[test]
fn spellings_aliases_and_imports_are_not_known_to_differ() {
    assert!(!differ(["a-Q8_0.gguf", "1", ""], ["b-f16.gguf", "1", ""]));
    assert!(!differ(["HuggingFaceTB/SmolLM2-135M-Instruct", "1", "F16"], ["smol-f16.gguf", "2", ""]));
    assert!(!differ(["meta-llama/Meta-Llama-3.1-8B-Instruct", "", ""], ["llama3.1:8b", "", ""]));
    assert!(!differ(["smol", "", "Q4_K - Medium"], ["default", "", "q4_K_M"]));
    assert!(!differ(["m", "", "float16"], ["m", "", "FP16"]));
    assert!(!differ(["m", "", "unknown"], ["m", "", "Q8_0"]));
}

#[test]
fn two_spellings_of_a_model_share_its_key_and_keep_their_labels() {
    let arms = two_arms([["/models/Qwen3-4B-Q8_0.gguf", "", "Q8_0"], ["qwen3:4b", "", ""]]).arms;
    assert_eq!([&arms[0].model, &arms[1].model, &arms[1].label], ["Qwen3-4B-Q8_0", "Qwen3-4B-Q8_0", "qwen3:4b"]);
    assert_eq!((&*arms[0].key, arms[0].weights.as_deref(), &arms[0].drafting), ("a", Some("Q8_0"), &None));
}

#[test]
fn an_arms_own_baseline_overrides_the_plans() {
    let mut manifest = manifest(&["a", "b", "c", "d"], &["x"], 1);
    manifest.plan.baseline = Some("b".into());
    manifest.plan.arms[2].baseline = Some("c".into());
    manifest.plan.arms[3].baseline = Some("c".into());
    let summary = summarize(&manifest, []);
    let pairs: Vec<_> = summary.comparisons.iter().map(|it| [&*it.baseline, &it.candidate]).collect();
    assert_eq!(pairs, [["b", "a"], ["c", "d"]]);
    assert_eq!(summary.cell("w", "x", "d").map(|cell| cell.requests), Some(0));
}

#[test]
fn flags_are_named_as_the_summary_spells_them() {
    for name in schemars::schema_for!(Flag).as_value()["enum"].as_array().unwrap() {
        assert_eq!(*name, serde_json::from_value::<Flag>(name.clone()).unwrap().name());
    }
}
