//! Real rivals, started, measured and stopped. `scripts/check-rivals` installs them and runs these tests.
//!
//! `BENCH_TEST_GGUF` is SmolLM2-135M-Instruct as an F16 GGUF, and `BENCH_TEST_MLX` the same model as a float32
//! safetensors folder. Its window is 8,192 tokens. The engines' programs are on the path.

use serde_json::{Value, json};

use crate::run::{cells, column};
use crate::support::{Finished, Sandbox};

const SEA: &str = r#"
max_tokens = 8
case = [
  { id = "bare", prompt = "Describe the sea." },
  { id = "with_system", system = "Be brief.", prompt = "Describe the sea." },
]"#;

const ON_GGUF: [&str; 3] = ["llama.cpp", "builtin", "ollama"];

fn model_for(engine: &str) -> String {
    let variable = if ON_GGUF.contains(&engine) { "BENCH_TEST_GGUF" } else { "BENCH_TEST_MLX" };
    std::env::var(variable).expect(variable)
}

/// Runs one round, with each engine as an arm of its own name.
fn run(engines: &[&str], keys: impl Fn(&str) -> String, workload: &str) -> (Sandbox, Finished) {
    let sandbox = Sandbox::new();
    sandbox.write("work.toml", workload);
    let mut command = sandbox.command("run --workload work.toml --rounds 1 --warmup 0 --rest 0 --idle 0 --out run");
    command.args(["--seed", "1", "--reference", "none"]);
    for engine in engines {
        command.args(["--arm", &format!("{engine}={engine},{}", keys(engine))]);
    }
    let finished = command.output().unwrap().into();
    (sandbox, finished)
}

fn with_model(engine: &str) -> String {
    // On Linux, `BENCH_TEST_BLAS` names a faster library for MLX's matrix products.
    let blas = std::env::var("BENCH_TEST_BLAS").ok().filter(|_| engine.contains("mlx"));
    let preload = blas.map(|library| format!(",env=LD_PRELOAD={library}")).unwrap_or_default();
    format!("model={}{preload}", model_for(engine))
}

#[test]
#[ignore = "needs the engines that scripts/check-rivals installs"]
fn seven_real_engines_write_the_same_text_and_tell_their_setup() {
    let engines = ["llama.cpp", "builtin", "ollama", "mlx-lm", "mlx-vlm", "rapid-mlx", "transformers"];
    // The context is twice the model's window, which no engine may take amiss.
    let (sandbox, finished) = run(&engines, |engine| with_model(engine) + ",context=16K,draft=none", SEA);
    println!("{}", finished.exits(0).stdout);

    let comparisons = sandbox.json("run/summary.json")["comparisons"].take();
    assert_eq!(comparisons.as_array().unwrap().len(), 6);
    for comparison in comparisons.as_array().unwrap() {
        let [bare, with_system] = [0, 1].map(|case| &comparison["rows"][case]);
        assert_eq!(with_system["identical"], true, "{comparison}");
        // Ollama's own template lacks the model's default system prompt.
        let other_template = bare["flags"].as_array().unwrap().contains(&"unequal_work".into());
        assert!(!other_template || comparison["candidate"] == "ollama", "{comparison}");
    }

    let manifest = sandbox.json("run/manifest.json");
    for (engine, arm) in engines.into_iter().zip(manifest["arms"].as_array().unwrap()) {
        let setup = &manifest["annex"]["servers"][engine]["setup"];
        println!("{engine} {}: {setup}", arm["server"]["version"]);
        assert_eq!(setup["backend"].is_string(), engine != "transformers", "{engine}");
        assert_eq!(setup["drafting"] == "none", engine != "ollama", "{engine}");
        if ON_GGUF.contains(&engine) {
            assert!(setup["vector_instructions"][0].is_string() && setup["threads"].is_u64(), "{engine}");
            assert_eq!(setup["kv_type"], "f16", "{engine}");
        }
        // These three do not tell a text model's window.
        if !["mlx-lm", "mlx-vlm", "transformers"].contains(&engine) {
            assert_eq!(arm["server"]["context_tokens"], 8192, "{engine}");
        }
    }
}

#[test]
#[ignore = "needs the engines that scripts/check-rivals installs"]
fn real_mlx_weights_judge_the_text() {
    let sandbox = Sandbox::new();
    sandbox.write("work.toml", SEA.replace("max_tokens = 8", "max_tokens = 32"));
    let (mlx, ours) = (with_model("mlx-lm"), with_model("builtin"));
    let arms = format!(
        "--arm a=mlx-lm,{mlx} --arm b=builtin,{ours} --arm c=builtin,{ours},request.temperature=0,request.presence_penalty=2"
    );
    sandbox.bench(&format!("run {arms} --workload work.toml --rounds 1 --warmup 0 --rest 0 --out run")).exits(0);
    let summary = sandbox.json("run/summary.json");
    let [plain, penalised] = [0, 1].map(|at| &summary["comparisons"][at]["fidelity"]);
    assert_eq!([&plain["verdict"], &penalised["verdict"]], ["faithful", "degraded"]);
    assert_eq!(penalised["method"], "reference");
}

#[test]
#[ignore = "needs the engines that scripts/check-rivals installs"]
fn real_engines_with_a_cache_on_disk_find_it_after_a_restart() {
    let conversation = r#"
max_tokens = 4
[[case]]
id = "first"
conversation = "harbour"
prompt = "A ferry leaves the harbour every hour from six to ten, unless the wind is above force seven. Who decides?"
[[case]]
id = "again"
conversation = "harbour"
from = "first"
restart = true
"#;
    let (sandbox, finished) = run(&["mlx-lm", "rapid-mlx", "mlx-vlm"], with_model, conversation);
    println!("{}", finished.exits(0).stdout);
    let records = sandbox.json_lines("run/records.jsonl");
    let is_warm = |record: &Value| record["reply"]["usage"]["cached_tokens"].as_u64() > Some(40);
    let warm: Vec<Value> = records.into_iter().filter(is_warm).collect();
    assert_eq!(column(&warm, "arm"), json!(["rapid-mlx", "mlx-vlm"]));
    assert_eq!(column(&warm, "case"), json!(["again", "again"]));
    assert!(!sandbox.path("home/.cache/rapid-mlx/prefix_cache").exists());
}

#[test]
#[ignore = "needs the engines that scripts/check-rivals installs"]
fn real_engines_answer_a_burst_of_requests() {
    let burst = "concurrency = [12]\ncase = [{ id = 'hi', system = '.', prompt = 'Hi', max_tokens = 2 }]";
    let (sandbox, finished) = run(&["mlx-lm", "transformers"], with_model, burst);
    finished.exits(0);
    assert_eq!(cells(&sandbox, "failed"), json!([0, 0]));
}

#[test]
#[ignore = "needs the engines that scripts/check-rivals installs"]
fn real_engines_that_cannot_load_a_model_fail_with_a_fix() {
    let files = Sandbox::new();
    files.write("novel/config.json", r#"{"model_type": "novel"}"#);
    files.write("novel/model.safetensors", "no weights");
    files.write("novel.gguf", b"GGUF\x03\0\0\0");
    let engines = ["llama.cpp", "ollama", "mlx-lm", "mlx-vlm", "rapid-mlx", "transformers"];
    let broken = |engine: &str| files.path(if ON_GGUF.contains(&engine) { "novel.gguf" } else { "novel" });
    let (sandbox, finished) = run(&engines, |engine| format!("model={}", broken(engine).display()), SEA);
    finished.exits(3);
    for arm in sandbox.json("run/manifest.json")["arms"].as_array().unwrap() {
        let error = arm["errors"][0].as_str().unwrap();
        println!("{}: {error}", arm["name"]);
        assert!(error.contains("in memory") && !error.contains("start_timeout"), "{error}");
    }
}
