//! Real engines on a real model. These download SmolLM2 and Granite, and need `llama-server` on the PATH.
#![cfg(feature = "engine")]

use serde_json::{Value, json};

use crate::fidelity::{assert_verdict, fidelity};
use crate::run::cells;
use crate::support::Sandbox;

fn model(quant: &str) -> String {
    let model = bench_engine::models::resolve("HuggingFaceTB/SmolLM2-135M-Instruct", Some(quant)).unwrap();
    shlex::try_quote(model.path.to_str().unwrap()).unwrap().into_owned()
}

#[test]
#[ignore = "needs a real model and llama-server"]
fn real_engines_count_and_answer_the_tasks_alike() {
    let (sandbox, model) = (Sandbox::new(), model("F16"));
    let arms = format!("--arm llama=llama.cpp,model={model} --arm ours=builtin,model={model},draft=none");
    let work =
        "--only translate,story,regex,markdown_table --max-tokens 12 --rounds 1 --seed 1 --rest 0 --reference none";
    sandbox.bench(&format!("run {arms} {work} --out run")).exits(0).prints("Geomean");
    sandbox.bench("verify run").exits(0);

    let summary = sandbox.json("run/summary.json");
    let prompt_tokens = |arm: &str| -> Vec<&Value> {
        let cells = summary["cells"].as_array().unwrap().iter();
        cells.filter(|cell| cell["arm"] == arm).map(|cell| &cell["prompt_tokens"]).collect()
    };
    assert_eq!(prompt_tokens("llama"), prompt_tokens("ours"));
    let comparison = &summary["comparisons"][0];
    // The kernels round differently, so a near tie may part a reply.
    assert!(
        comparison["identical"].as_u64() >= Some(3) && comparison["decode"]["n"].as_u64() >= Some(3),
        "{comparison}"
    );
}

#[test]
#[ignore = "needs a real model and llama-server"]
fn real_acceptance_equals_the_counts_in_the_log_of_llama_server() {
    let sandbox = Sandbox::new();
    let line = "The ferry leaves the north pier at six and reaches the island an hour later. ";
    let case =
        json!({"id": "copy", "prompt": format!("Repeat this text exactly:\n{}", line.repeat(8)), "max_tokens": 64});
    sandbox.write("copy.jsonl", case.to_string());
    let arm = format!(
        "--arm llama=llama.cpp,model={},draft=lookup,'args=--spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8'",
        model("Q8_0")
    );
    sandbox
        .bench(&format!("run {arm} --workload copy.jsonl --rounds 1 --warmup 0 --seed 1 --rest 0 --out run"))
        .exits(0);

    let (accepted, drafted) = (&cells(&sandbox, "accepted_tokens")[0], &cells(&sandbox, "drafted_tokens")[0]);
    assert!(accepted.as_u64() > Some(0));
    let log = sandbox.read("run/logs/llama.log").split_whitespace().collect::<String>();
    assert!(log.contains(&format!("({accepted}accepted/{drafted}generated)")), "{accepted} of {drafted}: {log}");
    assert_eq!(cells(&sandbox, "acceptance_rate")[0], accepted.as_f64().unwrap() / drafted.as_f64().unwrap());
}

#[test]
#[ignore = "needs a real model"]
fn another_kernel_is_faithful_and_a_coarse_cache_is_degraded_with_no_flag() {
    let (sandbox, model) = (Sandbox::new(), model("Q8_0"));
    let arm = |name: &str, args: &str| format!("--arm {name}=builtin,model={model},draft=none,'args={args}'");
    let arms = [arm("base", "--flash-attn on"), arm("kernel", "--flash-attn off"), arm("cache", "--kv-type q4_0")];
    let work = "--workload gate --rounds 1 --warmup 0 --seed 1 --rest 0";
    sandbox.bench(&format!("run {} {work} --out run", arms.join(" "))).exits(0);
    sandbox.bench("verify run").exits(0);

    let summary = sandbox.json("run/summary.json");
    let [kernel, cache] = [0, 1].map(|at| &summary["comparisons"][at]["fidelity"]);
    assert_verdict(kernel, "faithful", "reference");
    assert_verdict(cache, "degraded", "reference");
    assert!(kernel["candidate"]["agreement"].as_f64() > Some(0.95), "{kernel}");
    assert_eq!(cache["reference"]["sha256"], summary["arms"][0]["identity"]["server"]["model_sha256"]);
}

#[test]
#[ignore = "needs a real model"]
fn a_real_tool_call_is_valid_and_other_arguments_are_degraded() {
    let model = bench_engine::models::resolve("ibm-granite/granite-4.0-350m", Some("Q8_0")).unwrap();
    let (sandbox, model) = (Sandbox::new(), shlex::try_quote(model.path.to_str().unwrap()).unwrap().into_owned());
    let parameters = json!({"type": "object", "properties": {"euros": {"type": "integer"}}, "required": ["euros"]});
    let tools =
        json!([{"type": "function", "function": {"name": "pay", "description": "Pay.", "parameters": parameters}}]);
    sandbox.write(
        "pay.jsonl",
        json!({"id": "pay", "prompt": "Pay 4816 euros.", "tools": tools, "max_tokens": 48}).to_string(),
    );
    let arms = format!("--arm old=builtin,model={model},draft=none --arm new=builtin,model={model},draft=none");
    let work = "--workload pay.jsonl --rounds 2 --warmup 0 --rest 0 --reference none";
    sandbox.bench(&format!("run {arms} {work} --out run")).exits(0);
    assert_eq!(
        fidelity(&sandbox, "run")["tool_calls"]["candidate"],
        json!({"attempted": 2, "valid": 2, "left_as_text": 0})
    );

    // As if the candidate's parser had changed a digit.
    let mut records = sandbox.json_lines("run/records.jsonl");
    for record in records.iter_mut().filter(|record| record["arm"] == "new") {
        let call = json!({"index": 0, "name": "pay", "arguments": r#"{"euros": 7816}"#});
        record["reply"]["reads"] = json!([{"at_ns": 1, "tool_calls": [call]}]);
    }
    sandbox.write("run/records.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    sandbox.shell("rm run/SHA256SUMS run/summary.json").exits(0);
    sandbox.bench("score run").exits(0);
    assert_verdict(&fidelity(&sandbox, "run-scored"), "degraded", "reference");
}

#[test]
#[ignore = "needs a real model"]
fn real_quantisations_get_their_losses_in_order() {
    let sandbox = Sandbox::new();
    let models = ["Q4_K_M", "F16", "Q8_0"].map(model).join(" ");
    let work = "--only story,write_email --max-tokens 32 --rounds 2 --warmup 0 --rest 0 --seed 1";
    sandbox.bench(&format!("race {models} --engines builtin {work} --out run")).exits(0).prints("reads its weights at");
    sandbox.bench("verify run").exits(0);

    let summary = sandbox.json("run/summary.json");
    let [f16, q8, q4] = [0, 2, 4].map(|arm| &summary["arms"][arm]["loss"]);
    let kl = |loss: &Value| loss["kl"].as_f64().unwrap();
    assert!(f16["is_reference"] == true && 0.0 < kl(q8) && 5.0 * kl(q8) < kl(q4), "{f16} {q8} {q4}");
    assert!(q8["tokens"] == q4["tokens"] && summary["comparisons"][3]["fidelity"]["candidate"]["kl"] == q4["kl"]);
}
