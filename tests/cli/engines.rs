//! Real engines, started, measured and stopped in one run.

use crate::support::{Finished, Sandbox};

const WORKLOAD: &str = r#"{"id": "bare", "prompt": "Describe the sea.", "max_tokens": 8}
{"id": "with_system", "system": "Be brief.", "prompt": "Describe the sea.", "max_tokens": 8}
"#;

/// `BENCH_TEST_GGUF` is SmolLM2-135M-Instruct as an F16 GGUF, and `BENCH_TEST_MLX` the same model as a float32 MLX
/// folder. `llama-server`, `ollama` and `mlx_lm.server` are on the path.
#[test]
#[ignore = "needs three other engines and two model files"]
fn four_real_engines_write_the_same_text_unless_ollama_drops_the_system_prompt() {
    let [gguf, mlx] = ["BENCH_TEST_GGUF", "BENCH_TEST_MLX"].map(|name| std::env::var(name).expect(name));
    let dir = Sandbox::new();
    dir.write("sea.jsonl", WORKLOAD);
    let mut command = dir.command("run --workload sea.jsonl --rounds 1 --warmup 0 --seed 1 --out run");
    for (engine, model) in [("llama.cpp", &gguf), ("builtin", &gguf), ("mlx-lm", &mlx), ("ollama", &gguf)] {
        command.args(["--arm", &format!("{engine}={engine},model={model}")]);
    }
    Finished::from(command.output().unwrap()).exits(0);

    let summary = dir.json("run/summary.json");
    for comparison in summary["comparisons"].as_array().unwrap() {
        let [bare, with_system] = [0, 1].map(|case| &comparison["rows"][case]);
        assert_eq!(with_system["identical"], true, "{comparison}");
        let other_template = bare["flags"].as_array().unwrap().contains(&"unequal_work".into());
        assert_eq!(other_template, comparison["candidate"] == "ollama", "{comparison}");
    }
    assert_eq!(summary["comparisons"].as_array().unwrap().len(), 3);
    assert!(summary["warnings"].to_string().contains("Ollama uses its own chat template"));
}
