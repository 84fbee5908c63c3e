//! `bench tune`, on scripted servers.

use serde_json::json;

use crate::support::{Finished, Sandbox};

#[test]
fn the_fastest_sound_setting_wins_and_is_measured_again() {
    let (sandbox, server) = (Sandbox::new(), Sandbox::scripted_server());
    let arm = format!("e=command,command={} --port {{port}} --step {{step}} {{extra}}", server.display());
    let line = format!(
        "tune --arm '{arm}' --vary step=0.08,0.015 --vary 'extra=,--quirk split --per-step 2,--no-such-flag' \
         --only prose --max-tokens 8 --warmup 0 --rest 0 --out out"
    );
    let printed = sandbox.bench(&line).exits(0).prints("Degraded text").prints("--port {port} --step 0.015 '");
    let tuning = sandbox.json("out/tune.json");
    assert_eq!(tuning["best"], json!({"step": "0.015", "extra": ""}));
    let ranking = tuning["ranking"].as_array().unwrap();
    assert!(ranking[0]["is_fresh"] == true && ranking[0]["low"].as_f64() > Some(1.0), "{tuning}");
    assert_eq!(ranking.iter().filter(|setting| setting["rejected"].is_string()).count(), 4);

    let again = sandbox.bench(&line).exits(0);
    assert!(again.stdout == printed.stdout && !again.stderr.contains("Measuring"));
    sandbox.bench("verify out").exits(0).prints("they reproduce tune.json");
    sandbox.write("out/tune.json", sandbox.read("out/tune.json").replacen("0.015", "0.08", 1));
    crate::verify::make_hashes_fit(&sandbox, "out");
    sandbox.bench("verify out").exits(1).prints("best.step is");
}

const BRIEF: &str = "--max-tokens 8 --warmup 0 --rest 0 --max-rounds 2 --out out";

fn tune_flags(sandbox: &Sandbox, values: &str, only: &str) -> Finished {
    let arm = format!("e=command,command={} --port {{port}} {{flags}}", Sandbox::scripted_server().display());
    sandbox.bench(&format!("tune --arm '{arm}' --vary 'flags={values}' --only {only} {BRIEF}")).exits(0)
}

#[test]
fn a_setting_that_refuses_a_case_does_not_win_even_as_the_reference() {
    let sandbox = Sandbox::new();
    let values = "--step 0.01 --context 200,--step 0.03,--step 0.005 --context 200";
    tune_flags(&sandbox, values, "prose,read").prints("did not do the same work").prints("it was skipped");
    assert_eq!(sandbox.json("out/tune.json")["best"], json!({"flags": "--step 0.03"}));
}

#[test]
fn a_setting_that_decodes_faster_and_finishes_later_does_not_win() {
    let sandbox = Sandbox::new();
    tune_flags(&sandbox, "--step 0.03,--step 0.01 --ttft 0.8", "prose").prints("finishes its replies later than");
    assert_eq!(sandbox.json("out/tune.json")["best"], json!({"flags": "--step 0.03"}));
}

#[test]
fn a_reference_whose_text_is_broken_does_not_win() {
    let sandbox = Sandbox::new();
    tune_flags(&sandbox, "--step 0.01 --quirk split,--step 0.03", "prose").prints("Degraded baseline text");
    assert_eq!(sandbox.json("out/tune.json")["best"], json!({"flags": "--step 0.03"}));
}

#[test]
fn an_engine_that_has_changed_is_tuned_anew() {
    let sandbox = Sandbox::new();
    let tune = |fast: &str| {
        let server = Sandbox::scripted_server();
        let script =
            format!("case $2 in {fast}) s=0.01;; *) s=0.06;; esac\nexec {} --port $1 --step $s\n", server.display());
        sandbox.write("engine.sh", script);
        sandbox.bench(&format!(
            "tune --arm 'e=command,command=sh engine.sh {{port}} {{k}}' --vary k=x,y --only prose {BRIEF}"
        ))
    };
    tune("x").exits(0).prints("Best: k=x");
    tune("y").exits(0).says("Tuning anew").prints("Best: k=y");
    sandbox.bench("verify out").exits(0).prints("failed/ holds");
}

#[test]
fn a_grid_that_makes_no_sense_is_refused() {
    let sandbox = Sandbox::new();
    let refused = |vary: &str| {
        sandbox.bench(&format!("tune --arm 'e=llama.cpp,model=m,args=-t {{t}} {{u}}' {vary} --out out")).exits(2)
    };
    refused("--vary threads=1,2").says("put {threads} in the arm");
    refused("--vary t=1").says("only one setting");
    refused("--vary t=1,1").says("a value twice");
    refused("--vary t=1,2 --vary t=3").says("given twice");
    refused("--vary 1,2").says("as in threads=2,4,8");
    let many = (0..20).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
    refused(&format!("--vary t={many} --vary u={many}")).says("the limit is 256");
    assert!(!sandbox.path("out").exists());
}
