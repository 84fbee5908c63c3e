//! A refusal leaves a way on, wherever the work can stay the same.

use serde_json::{Value, json};

use crate::support::*;

const TWO_PROMPTS: &str = r#"{"id": "plain", "prompt": "Name a river."}
{"id": "tool", "prompt": "When is high water?", "tools": [{"type": "function", "function": {"name": "tides"}}]}
"#;

fn quick() -> Script {
    Script::default().ttft(0.0).step(0.0)
}

fn refuse(connection: &mut Connection, status: u16, message: &str) -> std::io::Result<()> {
    connection.respond(status, json!({"error": {"message": message}}))
}

fn run(arms: &[String], flags: &str) -> (Sandbox, Finished) {
    let sandbox = Sandbox::new();
    sandbox.write("own.jsonl", TWO_PROMPTS);
    let line = format!("run --arm {} --workload own.jsonl --out run {flags}", arms.join(" --arm "));
    let finished = sandbox.bench(&line);
    (sandbox, finished)
}

fn cells(sandbox: &Sandbox, field: &str) -> Vec<Value> {
    sandbox.json("run/summary.json")["cells"].as_array().unwrap().iter().map(|cell| cell[field].clone()).collect()
}

#[test]
fn a_case_whose_tools_are_refused_is_skipped_alone_or_in_a_mix() {
    let server = Server::start(|request, connection| match request.body.get("tools") {
        Some(_) => refuse(connection, 400, "the template drops tools (tools_unsupported)"),
        None => quick().answer(request, connection),
    });
    for (flags, requests) in [("", vec![1, 0]), ("--mix --concurrency 2", vec![0])] {
        let (sandbox, _) = run(&[server.arm("a")], &format!("--rounds 1 {flags}"));
        assert_eq!(cells(&sandbox, "requests"), requests);
        let reason = cells(&sandbox, "skipped").pop().unwrap();
        assert!(reason.as_str().unwrap().contains("takes no tools: HTTP 400: the template drops"), "{reason}");
    }
}

#[test]
fn thinking_is_asked_for_in_each_servers_dialect() {
    let server = quick().start();
    for (dialect, thinking, field, value) in [
        ("generic", "on", "/chat_template_kwargs/enable_thinking", json!(true)),
        ("generic", "off", "/chat_template_kwargs/enable_thinking", json!(false)),
        ("ollama", "on", "/reasoning_effort", json!("medium")),
    ] {
        let arm = format!("{},dialect={dialect}", server.arm("a"));
        let (sandbox, finished) = run(&[arm], &format!("--rounds 1 --thinking {thinking}"));
        finished.exits(0);
        assert_eq!(server.completions().last().unwrap().pointer(field), Some(&value));
        assert_eq!(sandbox.json("run/summary.json")["requests"][format!("thinking_{thinking}")], 2);
    }
}
