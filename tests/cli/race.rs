//! `bench race`, among stand-ins that the user's presets name.
#![cfg(feature = "engine")]

use serde_json::json;

use crate::run::column;
use crate::support::Sandbox;

const QUICK: &str = "--rounds 3 --warmup 0 --rest 0 --max-tokens 12 --only story --reference none";

/// A preset of the scripted server. `extra` are its flags.
fn install(sandbox: &Sandbox, name: &str, loads: &str, extra: &[&str]) {
    let args = json!([&["--model", "m", "--port", "{port}"], extra].concat());
    let preset = format!("bin = {}\nloads = [{loads}]\nlaunch.args = {args}\n", json!(Sandbox::scripted_server()));
    sandbox.write(&format!("config/presets/{name}.toml"), preset);
}

/// The file is too short for the built-in engine to load.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", b"GGUF\x03\0\0\0");
    install(&sandbox, "steady", "'gguf'", &["--step", "0.008"]);
    install(&sandbox, "swift", "'gguf'", &["--step", "0.002"]);
    install(&sandbox, "tardy", "'gguf'", &["--step", "0.03"]);
    install(&sandbox, "tensors", "'folder'", &[]);
    install(&sandbox, "catalogue", "", &[]);
    sandbox.write("config/presets/absent.toml", "bin = 'no-such-program'\nloads = ['gguf']\n");
    sandbox
}

#[test]
fn a_race_ranks_the_engines_that_load_the_model_and_says_why_the_others_are_out() {
    let sandbox = sandbox();
    let engines = "builtin,steady,tardy,swift,tensors,catalogue,absent";
    let raced = sandbox.bench(&format!("race m.gguf --engines {engines} {QUICK} --out run")).exits(0);
    let raced = raced
        .prints("builtin: it failed on this model")
        .prints("tensors: it loads no GGUF file")
        .prints("catalogue: it names models in its own way")
        .prints("absent: not installed")
        .prints("Same text");
    let rows = raced.stdout.lines().filter(|line| line.contains('×')).filter_map(|line| line.split(' ').next());
    assert_eq!(rows.collect::<Vec<_>>(), ["swift", "steady", "tardy"], "{}", raced.stdout);

    sandbox.bench("verify run").exits(0);
    let manifest = sandbox.json("run/manifest.json");
    assert_eq!(column(manifest["arms"].as_array().unwrap(), "name"), json!(["steady", "tardy", "swift"]));
    let full_run = &raced.stdout[raced.stdout.find("bench run \\").unwrap()..];
    sandbox.shell(&format!("{} --dry-run", full_run.trim_end())).exits(0).prints("swift").prints("agent_step_8k");
}

#[test]
fn a_race_finds_the_installed_engines_by_itself() {
    let sandbox = sandbox();
    let printed = sandbox.bench("race m.gguf --dry-run").exits(0).stdout;
    let entered = printed.split("Left out").next().unwrap();
    assert!(entered.starts_with("Would race\n  builtin\n"), "{printed}");
    assert!(entered.contains("swift") && !entered.contains("absent") && !entered.contains("tensors"), "{printed}");
    assert!(!sandbox.path("results").exists());
}

#[test]
fn weights_that_cannot_be_imported_still_race_where_they_load_as_they_are() {
    let sandbox = sandbox();
    sandbox.write("novel/config.json", r#"{"model_type": "novel"}"#);
    sandbox.write("novel/model.safetensors", "no weights");
    let race = |model: &str| sandbox.bench(&format!("race {model} --engines swift,tensors --dry-run"));
    race("./novel").exits(0).prints("Would race\n  tensors\n").prints("swift: cannot import");
    race("./novel:Q4_0").exits(3).prints("tensors: it cannot load the same Q4_0 weights");
}

#[test]
fn a_race_with_a_bad_model_engine_or_case_is_refused_before_anything_starts() {
    let sandbox = sandbox();
    sandbox.bench("race missing.gguf").exits(2).says("does not exist");
    sandbox.bench("race m.gguf --engines swfit").exits(2).says("swift");
    let refused = sandbox.bench("race m.gguf --engines swift --only stroy").exits(2).says("story");
    assert!(!refused.stderr.contains("Trying") && !sandbox.path("results").exists());
}
