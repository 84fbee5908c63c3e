//! `bench race`, among stand-ins that the user's presets name.

#![cfg(feature = "engine")]

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::run::column;
use crate::support::Sandbox;
use crate::versions;

const QUICK: &str = "--rounds 3 --warmup 0 --rest 0 --max-tokens 12 --only story --reference none";

/// A preset of the scripted server. `extra` are its flags, and `keys` further lines of the preset.
fn install(sandbox: &Sandbox, name: &str, loads: &str, extra: &[&str], keys: &str) {
    let args = json!([&["--model", "m", "--port", "{port}"], extra].concat());
    let preset =
        format!("bin = {}\nloads = [{loads}]\nlaunch.args = {args}\n{keys}", json!(Sandbox::scripted_server()));
    sandbox.write(&format!("config/presets/{name}.toml"), preset);
}

/// The file is too short for the built-in engine to load.
fn sandbox() -> Sandbox {
    let sandbox = versions::sandbox();
    sandbox.write("m.gguf", b"GGUF\x03\0\0\0");
    install(&sandbox, "steady", "'gguf'", &["--step", "0.03"], "");
    install(&sandbox, "swift", "'gguf'", &["--step", "0.01"], "");
    install(&sandbox, "tardy", "'gguf'", &["--step", "0.12"], "");
    install(&sandbox, "tensors", "'folder'", &[], "");
    install(&sandbox, "catalogue", "", &[], "");
    sandbox.write("config/presets/absent.toml", "bin = 'no-such-program'\nloads = ['gguf']\n");
    sandbox
}

#[test]
fn a_race_ranks_the_engines_that_load_the_model_and_says_why_the_others_are_out() {
    let sandbox = sandbox();
    let engines = "builtin,steady,tardy,swift,tensors,catalogue,absent";
    let raced = sandbox
        .bench_with("COLUMNS", "200", &format!("race m.gguf --engines {engines} {QUICK} --out run"))
        .exits(0)
        .prints("builtin: it failed on this model")
        .prints("tensors: it loads no GGUF file")
        .prints("catalogue: it names models in its own way")
        .prints("absent: not installed")
        .prints(": swift (wait ")
        .prints("scripted_server --model m --port 8080 --step 0.01\n");
    let rows = raced.stdout.lines().filter(|line| line.contains("×  ")).filter_map(|line| line.split(' ').next());
    assert_eq!(rows.collect::<Vec<_>>(), ["swift", "steady", "tardy"], "{}", raced.stdout);

    // The loser keeps its figures, and costs the others none of their rounds.
    let summary = sandbox.json("run/summary.json");
    assert_eq!(column(summary["arms"].as_array().unwrap(), "name"), json!(["steady", "tardy", "swift"]));
    let last = summary["arms"][1]["identity"]["dropped_after"].as_u64().unwrap();
    let rounds = |arm: usize| summary["cells"][arm]["rounds"].as_array().unwrap();
    assert!(last < 3 && rounds(1).len() as u64 == last && rounds(2).len() == 3);
    assert!(rounds(2).iter().all(|round| !round["unpaired"].as_array().unwrap().contains(&json!("e2e"))));
    assert!(summary["comparisons"][0]["e2e"]["geomean"].as_f64().unwrap() < 0.5);
    assert!(!summary["warnings"].to_string().contains("incomplete"));
    sandbox.bench("run --resume run").exits(0).says("complete already");

    sandbox.bench("verify run-front.svg run").exits(0);
    sandbox.bench("report run --format headline").exits(0).prints("Quickest here: swift, by the wait for a reply");
    let card = sandbox.bench("report run --format card").exits(0).prints("Quickest here: swift").stdout;
    assert!([">steady<", ">tardy<"].iter().all(|arm| card.contains(arm)), "{card}");
    sandbox.bench("report run --format badge").exits(0).prints(">quickest of 3 arms<").prints(">swift, ");
    let page = sandbox.bench("report run --format html").exits(0).prints("<h1>Quickest here: swift</h1>").stdout;
    assert!(page.split("</header>").next().unwrap().contains(">tardy<"));
    sandbox.bench("runs .").exits(0).prints("Quickest here: swift");
    sandbox.bench("report run").exits(0).prints(&format!("tardy: Dropped out after round {last}."));
}

#[test]
fn each_engine_runs_each_set_of_weights_with_and_without_its_drafting() {
    let sandbox = sandbox();
    sandbox.write("m-Q4_0.gguf", b"GGUF\x03\0\0\0");
    sandbox.write("m-Q8_0.gguf", b"GGUF\x03\0\0\0 and more");
    install(
        &sandbox,
        "guesser",
        "'gguf'",
        &["--step", "0.03"],
        "draft.none = {}\ndraft.lookup.args = ['--per-step', '4']",
    );
    sandbox.write("plan.toml", "name = 'mine'");
    let line = format!("race m-Q4_0.gguf m-Q8_0.gguf plan.toml --engines guesser {QUICK} --out run");
    sandbox.bench(&line).exits(0).prints("Drafting helps guesser-Q8_0 (").prints("--per-step 4");
    let manifest = sandbox.json("run/manifest.json");
    let names = ["guesser-Q8_0", "guesser-Q8_0+draft", "guesser-Q4_0", "guesser-Q4_0+draft"];
    assert_eq!(
        (column(manifest["arms"].as_array().unwrap(), "name"), &manifest["plan"]["name"]),
        (json!(names), &json!("mine"))
    );
}

#[test]
fn an_arm_that_writes_junk_or_does_not_install_is_no_pick() {
    let sandbox = sandbox();
    install(&sandbox, "junk", "'gguf'", &["--step", "0.001", "--quirk", "split"], "");
    let arms = "--arm new=acme,release=1.2.0 --arm none=acme,release=9.9";
    versions::bench(&sandbox, &format!("race m.gguf --engines steady,junk {arms} {QUICK}"))
        .exits(0)
        .prints("new: release 1.2.0: its install failed")
        .prints("acme has no release 9.9")
        .prints("degraded text")
        .prints("Quickest: steady");
}

#[test]
fn a_baseline_that_writes_junk_gives_way_and_so_does_an_arm_with_the_same_text() {
    let sandbox = sandbox();
    for name in ["junk", "copy"] {
        install(&sandbox, name, "'gguf'", &["--step", "0.02", "--quirk", "split"], "");
    }
    let quick = QUICK.replace("12", "24");
    let raced = sandbox.bench(&format!("race m.gguf --engines junk,copy,steady {quick} --out run")).exits(0);
    raced
        .prints("Quickest: steady")
        .says("against steady, because junk cannot")
        .says("run --baseline steady -o card.png");
    sandbox.bench("report run --baseline steady --format card").exits(0).prints("Quickest here: steady");
}

#[test]
fn an_engine_that_loops_or_stops_starting_is_no_pick() {
    let sandbox = sandbox();
    install(&sandbox, "loops", "'gguf'", &["--step", "0.002", "--tokens", "64", "--cycle", "7"], "");
    install(&sandbox, "sound", "'gguf'", &["--step", "0.004", "--tokens", "64"], "");
    let quick = QUICK.replace("12", "64");
    sandbox
        .bench(&format!("race m.gguf --engines loops,sound {quick}"))
        .exits(0)
        .prints("Quickest: sound")
        .prints("replies loop");

    // Its trial and its first two rounds start.
    let server = Sandbox::scripted_server();
    let script =
        format!("#!/bin/sh\necho >> $0.starts\n[ $(wc -l < $0.starts) -le 3 ] && exec {} \"$@\"", server.display());
    let frail = sandbox.write("frail", script);
    std::fs::set_permissions(&frail, std::fs::Permissions::from_mode(0o755)).unwrap();
    let preset =
        format!("bin = {}\nloads = ['gguf']\nlaunch.args = ['--model', 'm', '--port', '{{port}}']", json!(frail));
    sandbox.write("config/presets/frail.toml", preset);
    sandbox
        .bench(&format!("race m.gguf --engines frail,steady {QUICK} --restart --out run"))
        .exits(3)
        .prints("Quickest: steady");
    sandbox.bench("report run --format claims").exits(0).prints("frail failed on 1 of 1 case");
}

#[test]
fn a_race_finds_the_installed_engines_by_itself() {
    let sandbox = sandbox();
    let printed = sandbox.bench("race m.gguf --dry-run").exits(0).stdout;
    let entered = printed.split("Left out").next().unwrap();
    assert!(entered.starts_with("Would race\n  builtin\n  builtin+draft\n"), "{printed}");
    assert!(entered.contains("swift") && !entered.contains("absent") && !entered.contains("tensors"), "{printed}");
    assert!(!sandbox.path("results").exists());
}

#[test]
fn each_engine_gets_the_format_that_it_loads() {
    let sandbox = sandbox();
    sandbox.write("novel/config.json", r#"{"model_type": "novel", "quantization": {"bits": 4}}"#);
    sandbox.write("novel/model.safetensors", "no weights");
    let race = |models: &str| sandbox.bench(&format!("race {models} --engines swift,tensors,shelf --dry-run"));
    let shelf = sandbox.write("shelf", "#!/bin/sh\necho '[{\"id\": \"k\", \"at\": \"acme/x/M.gguf\"}]'");
    std::fs::set_permissions(&shelf, std::fs::Permissions::from_mode(0o755)).unwrap();
    let preset = format!("bin = {}\nlibrary = {{ args = [], name = 'id', path = 'at' }}", json!(shelf));
    sandbox.write("config/presets/shelf.toml", preset);

    race("m.gguf ./novel").exits(0).prints("Would race\n  swift-m\n  tensors-4bit\n  shelf-m\n");
    race("./novel")
        .exits(0)
        .prints("race\n  tensors\n")
        .prints("./novel:F16: cannot import")
        .prints("its library lacks");
    race("./novel:Q4_0").exits(3).prints("tensors: it loads no GGUF file");
}

#[test]
fn weights_that_cannot_fit_are_left_out_unread() {
    let sandbox = sandbox();
    std::fs::File::create(sandbox.path("huge.gguf")).unwrap().set_len(8 << 40).unwrap();
    let raced = sandbox.bench("race huge.gguf m.gguf --engines swift --dry-run").exits(0).prints("race\n  swift");
    let has_a_card = !bench::internal::host_facts().gpus.is_empty() && cfg!(target_os = "linux");
    assert!(has_a_card || raced.stdout.contains("weights of 8,388,608 MiB do not fit"), "{}", raced.stdout);
}

#[test]
fn a_race_with_a_bad_model_engine_or_case_is_refused_before_anything_starts() {
    let sandbox = sandbox();
    sandbox.bench("race m.gguf missing.gguf").exits(2).says("does not exist");
    sandbox.bench("race m.gguf --quants Q4_0").exits(2).says("--quants needs a repository or a folder");
    sandbox.bench("race m.gguf --engines swfit").exits(2).says("swift");
    let refused = sandbox.bench("race m.gguf --engines swift --only stroy").exits(2).says("story");
    assert!(!refused.stderr.contains("Trying") && !sandbox.path("results").exists());
}
