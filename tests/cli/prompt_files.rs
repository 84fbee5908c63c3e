//! The prompt files that people have.

use serde_json::{Value, json};

use crate::run::cells;
use crate::support::{Sandbox, Script, Server};
use crate::sweeps::quick;

const QUESTIONS: &str =
    r#"{"question_id": 1, "category": "travel", "turns": ["Plan a walk.", "Shorten it.", "Again."]}"#;

fn with_messages(server: &Server, count: usize) -> Vec<Value> {
    let messages = server.completions().into_iter().map(|body| body["messages"].clone());
    messages.filter(|messages| messages.as_array().unwrap().len() == count).collect()
}

#[test]
fn every_arm_and_round_follows_one_recorded_reply() {
    let (sandbox, a, b) = (Sandbox::new(), quick().start(), Script { diverge_at: Some(1), ..quick() }.start());
    sandbox.write("questions.jsonl", QUESTIONS);
    let flags = "--workload questions.jsonl --rounds 2 --warmup 0 --out run";
    sandbox
        .bench(&format!("run --arm {} --arm {} {flags}", a.arm("a"), b.arm("b")))
        .exits(0)
        .says("questions: 3 cases from 1 row; prompts in `turns`");

    let replies = &sandbox.json("run/manifest.json")["annex"]["workloads"]["questions"]["replies"];
    assert!(replies["1"].as_str().is_some_and(|reply| !reply.is_empty() && !reply.contains("OTHER")));
    let last_turns = with_messages(&b, 5);
    assert_eq!((last_turns.len(), &last_turns), (2, &with_messages(&a, 5)));
    assert!(last_turns.iter().all(|it| it[1]["content"] == replies["1"] && it[3]["content"] == replies["1_turn2"]));
    // The two recordings are no measurements.
    assert_eq!((a.completions().len(), b.completions().len()), (8, 6));
    assert_eq!(cells(&sandbox, "requests"), json!([2, 2, 2, 2, 2, 2]));
}

#[test]
fn a_resumed_run_keeps_its_recorded_reply_and_its_sample() {
    let (sandbox, server) = (Sandbox::new(), quick().start());
    sandbox.write("questions.jsonl", [QUESTIONS; 30].join("\n"));
    let flags = "--workload questions.jsonl --sample 1 --rounds 2 --warmup 0 --out run";
    sandbox.bench(&format!("run --arm {} {flags}", server.arm("a"))).exits(0);
    let first_round: Vec<String> =
        sandbox.read("run/records.jsonl").lines().take(3).map(|it| format!("{it}\n")).collect();
    sandbox.write("run/records.jsonl", first_round.concat());
    // As a crash leaves it.
    for seal in ["SHA256SUMS", "summary.json"] {
        std::fs::remove_file(sandbox.path("run").join(seal)).unwrap();
    }

    sandbox.bench("run --resume run").exits(0);
    let sent = server.completions();
    assert_eq!(sent.len(), 2 + 6 + 3);
    assert_eq!(sent[10]["messages"][3], sent[4]["messages"][3]);
}

#[test]
fn the_template_that_a_refusal_offers_is_sent_and_kept_for_a_resumed_run() {
    let (sandbox, server) = (Sandbox::new(), quick().start());
    sandbox.write("cases.csv", "scenario,question,answer\nThe ferry ran until the bridge opened.,Why?,Cars\n");
    let run = format!("run --arm {} --workload cases.csv --rounds 2 --warmup 0 --out run", server.arm("a"));
    let flag = r"--prompt-template '{scenario}\n\n{question}'";
    sandbox.bench(&run).exits(2).says(flag);
    sandbox.bench(&format!("{run} {flag}")).exits(0);
    let first_round = sandbox.read("run/records.jsonl").lines().next().unwrap().to_owned();
    sandbox.write("run/records.jsonl", first_round + "\n");
    for seal in ["SHA256SUMS", "summary.json"] {
        std::fs::remove_file(sandbox.path("run").join(seal)).unwrap();
    }

    sandbox.bench("run --resume run").exits(0);
    let sent = with_messages(&server, 1);
    assert_eq!(sent.len(), 3);
    assert!(sent.iter().all(|it| it[0]["content"].as_str().unwrap().ends_with("the bridge opened.\n\nWhy?")));
}

#[test]
fn a_plan_holds_a_template_and_a_flag_takes_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("cases.csv", "setup,ask\nA ferry.,Why?\n");
    let keys = "workload = 'cases.csv'\nprompt_template = '{setup} {ask}'";
    sandbox.write("plan.toml", format!("{keys}\n[[arm]]\nname = 'a'\ntarget = '127.0.0.1:1'\n"));
    sandbox.bench("run plan.toml --dry-run").exits(0).says("prompts from the template; sending `ask`, `setup`");
    sandbox.bench("run plan.toml --dry-run --prompt-column ask").exits(0).says("prompts in `ask`; ignoring `setup`");
}

#[test]
fn raw_prompts_are_never_sent_as_chat() {
    let sandbox = Sandbox::new();
    let line = json!({"custom_id": "r", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Once upon"}});
    sandbox.write("batch.jsonl", line.to_string());
    let run = |keys: &str| sandbox.bench(&format!("run --dry-run --workload batch.jsonl --arm a=127.0.0.1:8080{keys}"));
    run("").exits(2).says("add route=completions");
    run(",route=completions").exits(0).says("a batch of raw prompts");
}

#[test]
fn a_cap_that_a_server_refuses_is_halved_once_for_the_whole_run() {
    let server = Server::start(|request, connection| match request.body["max_tokens"].as_u64() {
        Some(300..) => connection.respond(400, json!({"error": {"message": "the maximum context length is 320"}})),
        _ => quick().answer(request, connection),
    });
    let sandbox = Sandbox::new();
    sandbox.write("two.csv", "prompt,max_tokens\nName a river.,\nName a hill.,1000\n");
    let line = format!("run --arm {} --workload two.csv --rounds 2 --warmup 0 --out run", server.arm("a"));
    sandbox.bench(&line).exits(0).prints("all arms got a lower one");
    let caps: Value = server.completions().iter().map(|body| body["max_tokens"].clone()).collect();
    assert_eq!((caps, cells(&sandbox, "requests")), (json!([1024, 512, 256, 1000, 500, 250, 256, 250]), json!([2, 2])));
}
