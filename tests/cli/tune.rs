//! `bench tune`, on scripted servers.

use serde_json::json;

use crate::support::Sandbox;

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
    sandbox.bench("verify out").exits(0);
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
