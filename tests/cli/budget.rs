//! `--budget`. These check what was chosen and stored; `scripts/budget-trials` measures how well the time is kept.

use crate::support::Sandbox;

/// Three cases. At 10 ms a token, the last alone would take ten minutes a round.
fn sandbox() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let case = |id: &str, cap: u32| format!("[[case]]\nid = '{id}'\nprompt = 'Tell me of {id}.'\nmax_tokens = {cap}\n");
    sandbox.write("w.toml", [case("epic", 60_000), case("one", 8), case("two", 12)].concat());
    let command = format!("command,command={} --port {{port}} --step", Sandbox::scripted_server().display());
    (sandbox, command)
}

const FLAGS: &str = "--workload w.toml --warmup 0 --rest 0";

#[test]
fn a_budget_leaves_out_what_does_not_fit_and_says_so() {
    let (sandbox, server) = sandbox();
    let line = format!("run --arm 'a={server} 0.01' --arm 'b={server} 0.01' {FLAGS} --rounds 3 --budget 2m");
    sandbox.bench(&format!("{line} --out run")).exits(0).says("leaves out the 1 longest of 3 cases: w/epic.");
    let (manifest, summary) = (sandbox.json("run/manifest.json"), sandbox.json("run/summary.json"));
    assert_eq!((&manifest["plan"]["budget"], &manifest["rounds"]), (&"2m".into(), &3.into()));
    assert_eq!((summary["cells"].as_array().unwrap().len(), &summary["cases_offered"]["w"]), (4, &3.into()));
    sandbox.bench("verify run").exits(0);
    sandbox.bench("run --resume run").exits(0).says("complete already");
    sandbox.bench(&format!("{line} --resume run")).exits(0).says("complete already");
}

#[test]
fn a_budget_that_is_too_small_or_no_time_is_refused() {
    let (sandbox, server) = sandbox();
    let run = |flags: &str| sandbox.bench(&format!("run --arm 'a={server} 0.01' {FLAGS} {flags}")).exits(2);
    run("--only epic --budget 1m").says("a budget of 1m is too small: 2 rounds").says("help: give --budget");
    run("--only epic --budget 1s").says("2 rounds of the shortest case would take about");
    run(&format!("--arm 'b={server} 0.01' --gate --budget 1s")).says("3 rounds of every case would take about 1h");
    run("--budget 10").says("with its unit");
    run("--budget 1m --shard 1/2").says("take no budget");
    assert!(!sandbox.path("results").exists());
}

#[test]
fn a_gate_with_a_budget_does_not_stop_at_an_early_verdict() {
    let (sandbox, server) = sandbox();
    let arms = format!("--arm 'a={server} 0.005' --arm 'b={server} 0.02' --metric decode --reference none");
    sandbox.bench(&format!("run --gate {arms} {FLAGS} --max-rounds 8 --budget 3m --out run")).exits(1);
    let judgement = sandbox.bench("gate run --format json").exits(1).stdout;
    let judgement: serde_json::Value = serde_json::from_str(&judgement).unwrap();
    assert_eq!((&judgement["rounds"], &judgement["looks"]), (&8.into(), &1.into()));
}

#[test]
fn a_gate_does_not_pass_without_the_cases_that_its_budget_left_out() {
    let (sandbox, server) = sandbox();
    let arms = format!("--arm 'a={server} 0.02' --arm 'b={server} 0.005' --metric decode --reference none");
    let gate = sandbox.bench(&format!("run --gate {arms} {FLAGS} --max-rounds 6 --budget 3m --out run"));
    gate.exits(4).prints("The budget left 1 case untested: w/epic.");
}

/// The replies end long before their cap, so the pilot expects 12 s of a round that takes a moment. A setting with no
/// decode rate would get a second heat.
#[test]
fn a_tuning_that_its_budget_ends_keeps_its_cases_and_verifies() {
    let (sandbox, server) = sandbox();
    sandbox.write("w.toml", sandbox.read("w.toml").replace("= 12", "= 1000"));
    let flags = format!("{FLAGS} --only epic,two --reference none --budget 150s --out out");
    let line = format!("tune --arm 'e={server} 0.012 {{more}}' --vary 'more=,--quirk buffered' {flags}");
    let first = sandbox.bench(&line).exits(0).says("w/epic").says("step 1 of about").prints("Best: more=");
    let first = first.says("The budget ends the race after 2 rounds.").prints("The budget left out the longest cases");
    sandbox.bench("verify out").exits(0).prints("they reproduce tune.json");
    let again = sandbox.bench(&line).exits(0);
    assert!(again.stdout == first.stdout && !again.stderr.contains("Measuring"));
}
