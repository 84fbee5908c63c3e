//! `bench run` on attached servers: what is sent, in which order, and what is kept.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::{Quirk, Sandbox, Script, Server};

pub fn with_prompts() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write("two.jsonl", "{\"id\": \"one\", \"prompt\": \"First.\"}\n{\"id\": \"two\", \"prompt\": \"Second.\"}\n");
    sandbox
}

pub fn prompts(server: &Server) -> Vec<String> {
    server.completions().iter().map(|body| body["messages"].to_string()).collect()
}

pub fn all_differ(prompts: &[String]) -> bool {
    prompts.iter().collect::<HashSet<_>>().len() == prompts.len()
}

pub fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

pub fn cells(sandbox: &Sandbox, field: &str) -> Value {
    column(sandbox.json("run/summary.json")["cells"].as_array().unwrap(), field)
}

#[test]
fn arms_get_the_same_cold_greedy_prompts_in_balanced_order() {
    let (sandbox, a, b) = (with_prompts(), Script::default().start(), Script::default().start());
    let line = format!("run --arm {} --arm {} --workload two.jsonl --rounds 2 --warmup 0", a.arm("a"), b.arm("b"));
    sandbox.bench(&format!("{line} --out run")).exits(0);

    assert_eq!(
        column(&sandbox.json_lines("run/records.jsonl"), "arm"),
        json!(["a", "b", "b", "a", "b", "a", "a", "b"])
    );
    assert_eq!(prompts(&a), prompts(&b));
    let body = &a.completions()[0];
    assert_eq!(
        (body["temperature"].as_f64(), &body["max_tokens"], &body["seed"]),
        (Some(0.0), &json!(1024), &Value::Null)
    );
    assert_eq!(sandbox.json("run/summary.json")["comparisons"][0]["identical"], 2);

    sandbox.bench(&format!("{line} --out again")).exits(0);
    assert!(prompts(&a).len() == 8 && all_differ(&prompts(&a)), "a second run must be as cold as the first");
}

#[test]
fn every_arm_is_warmed_in_every_round_with_prompts_of_its_own() {
    let (sandbox, a, b) = (with_prompts(), Script::default().start(), Script::default().start());
    sandbox
        .bench(&format!("run --arm {} --arm {} --workload two.jsonl --rounds 2 --out run", a.arm("a"), b.arm("b")))
        .exits(0);
    for server in [a, b] {
        assert!(prompts(&server).len() == 8 && all_differ(&prompts(&server)));
    }
    assert_eq!(sandbox.json_lines("run/records.jsonl").len(), 8);
}

#[test]
fn a_seed_fixes_the_prompts() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    for out in ["run", "again"] {
        sandbox
            .bench(&format!(
                "run --arm {} --workload two.jsonl --rounds 1 --warmup 0 --seed 7 --out {out}",
                server.arm("a")
            ))
            .exits(0);
    }
    assert_eq!(prompts(&server)[..2], prompts(&server)[2..]);
}

#[test]
fn a_shared_server_is_doubted_only_if_its_cache_is_unseen_and_on() {
    for (quirk, doubted) in [(Quirk::NoUsage, true), (Quirk::LlamaCpp, false)] {
        let (sandbox, server) = (with_prompts(), Script::default().quirk(quirk).start());
        let arms = format!("--arm {} --arm b=localhost:{}/v1", server.arm("a"), server.port);
        sandbox.bench(&format!("run {arms} --workload two.jsonl --rounds 1 --out run")).exits(0);
        assert_eq!(cells(&sandbox, "flags").to_string().contains("maybe_cached"), doubted);
    }
}

#[test]
fn a_failed_request_is_recorded_once_and_the_run_goes_on() {
    let (sandbox, good, bad) =
        (with_prompts(), Script::default().start(), Script::default().quirk(Quirk::ErrorMid).start());
    let line = format!(
        "run --arm {} --arm {} --workload two.jsonl --rounds 2 --warmup 0 --out run",
        good.arm("a"),
        bad.arm("b")
    );
    sandbox.bench(&line).exits(3).prints("engine out of memory");
    assert_eq!(bad.completions().len(), 4);
    let summary = sandbox.json("run/summary.json");
    for cell in summary["cells"].as_array().unwrap() {
        let failed = cell["arm"] == "b";
        assert_eq!((&cell["requests"], cell["failed"] == 2, cell["ttft_s"].is_null()), (&json!(2), failed, failed));
    }
}

#[test]
fn a_run_is_never_overwritten() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let line = format!("run --arm {} --workload two.jsonl --rounds 1 --out run", server.arm("a"));
    sandbox.bench(&line).exits(0);
    let records = sandbox.read("run/records.jsonl");
    sandbox.bench(&line).exits(2).says("already holds a run");
    assert_eq!(sandbox.read("run/records.jsonl"), records);
}

#[test]
fn shards_are_reported_together_or_not_at_all() {
    let (sandbox, a, b) = (with_prompts(), Script::default().start(), Script::default().start());
    for shard in [1, 2] {
        let arms = format!("--arm {} --arm {}", a.arm("a"), b.arm("b"));
        sandbox.bench(&format!("run {arms} --workload two.jsonl --rounds 2 --shard {shard}/2 --out s{shard}")).exits(0);
    }
    assert_eq!(column(&sandbox.json_lines("s2/records.jsonl"), "case"), json!(["two", "two", "two", "two"]));
    let joined: Value = serde_json::from_str(&sandbox.bench("report s2 s1 --format json").exits(0).stdout).unwrap();
    assert_eq!(column(joined["cells"].as_array().unwrap(), "requests"), json!([2, 2, 2, 2]));
    sandbox.bench("report s1").exits(2).says("shard 2/2");
    sandbox.bench("report s1 s1 s2").exits(2).says("given twice");
}

#[test]
fn no_secret_and_no_home_directory_is_stored_or_shown() {
    let sandbox = with_prompts();
    let keyed = Script { api_key: Some("sk-right-key".into()), ..Default::default() }.start();
    let open = Script::default().start();
    let model = sandbox.write("home/m.gguf", "weights");
    let started = format!("{} --port {{port}} --model {{model}}", Sandbox::scripted_server().display());
    let line = format!(
        "run --arm {},api_key_env=MY_KEY --arm b=http://me:sk-password@127.0.0.1:{} \
         --arm 'c=command,command={started},model={},env=HF_TOKEN=sk-hub-token' --workload two.jsonl --rounds 1 --rest 0",
        keyed.arm("a"),
        open.port,
        model.display()
    );
    let run = |key: &str, out: &str| {
        crate::support::Finished::from(
            sandbox.command(&format!("{line} --out {out}")).env("MY_KEY", key).output().unwrap(),
        )
    };
    let (good, refused) = (run("sk-right-key", "run").exits(0), run("sk-wrong-key", "refused").exits(2).says("401"));
    let files = ["manifest.json", "records.jsonl", "summary.json", "logs/c.log"]
        .map(|name| sandbox.read(&format!("run/{name}")));
    let home = sandbox.path("home").display().to_string();
    for text in files.iter().chain([&good.stdout, &good.stderr, &refused.stderr]) {
        let leak =
            ["sk-right", "sk-wrong", "sk-password", "sk-hub", &home].into_iter().find(|secret| text.contains(secret));
        assert_eq!(leak, None, "{text}");
    }
}
