//! A refusal leaves a way on, wherever the work can stay the same.

use std::sync::atomic::{AtomicUsize, Ordering};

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

#[test]
fn a_wait_that_the_server_asks_for_is_obeyed_and_told() {
    let requests = AtomicUsize::new(0);
    let server = Server::start(move |request, connection| {
        if request.method == "POST" && requests.fetch_add(1, Ordering::SeqCst).is_multiple_of(2) {
            return connection.raw("HTTP/1.1 429 Slow\r\nRetry-After: 0\r\nContent-Length: 0\r\n\r\n");
        }
        quick().answer(request, connection)
    });
    let (sandbox, finished) = run(&[server.arm("a")], "--rounds 2");
    finished.exits(0).prints("Retry-After");
    assert_eq!((cells(&sandbox, "requests"), cells(&sandbox, "failed")), (vec![2.into(); 2], vec![0.into(); 2]));
}

#[test]
fn a_spent_quota_is_not_waited_for_again_and_again() {
    let server = Server::start(|request, connection| match &*request.method {
        "POST" => connection.raw("HTTP/1.1 429 Slow\r\nRetry-After: 0\r\nContent-Length: 0\r\n\r\n"),
        _ => quick().answer(request, connection),
    });
    run(&[server.arm("a")], "--rounds 2 --warmup 0").1.exits(3).says("raise the quota");
    assert_eq!(server.completions().len(), 4 + 6);
}

/// Refuses these fields, and never says which.
fn refusing(fields: &'static [&str], script: Script) -> Server {
    Server::start(move |request, connection| match fields.iter().any(|field| request.body.pointer(field).is_some()) {
        true => refuse(connection, 400, "bad request"),
        false => script.answer(request, connection),
    })
}

#[test]
fn a_refused_field_of_benchs_own_is_named_and_left_out() {
    let server = refusing(&["/chat_template_kwargs", "/max_tokens", "/stream_options/continuous_usage_stats"], quick());
    for flags in ["--warmup 1", "--warmup 0 --concurrency 3"] {
        let (sandbox, finished) = run(&[server.arm("a") + ",dialect=vllm"], &format!("--rounds 1 {flags}"));
        finished.exits(0).prints("`chat_template_kwargs`");
        let refused = &sandbox.json("run/manifest.json")["annex"]["servers"]["a"]["refused_fields"];
        assert_eq!(*refused, json!(["chat_template_kwargs", "max_tokens", "stream_options.continuous_usage_stats"]));
        let body = server.completions().pop().unwrap();
        assert!(body["max_completion_tokens"] == 1024 && body["stream_options"]["include_usage"] == true, "{body}");
        assert!(body["temperature"] == 0 && body["cache_salt"].is_string(), "{body}");
    }
}

#[test]
fn a_refused_field_that_decides_the_work_is_named_and_kept() {
    for (field, server) in [
        ("temperature", refusing(&["/temperature"], quick())),
        ("chat_template_kwargs", refusing(&["/chat_template_kwargs"], quick().quirk(Quirk::Reasoning))),
    ] {
        let (_sandbox, finished) = run(&[server.arm("a") + ",dialect=vllm"], "--rounds 1 --warmup 0");
        finished.exits(3).says(&format!("request.{field}=null"));
    }
}

#[test]
fn a_named_model_works_when_only_the_list_is_forbidden() {
    let server = Server::start(|request, connection| match &*request.path {
        "/v1/models" => refuse(connection, 403, "this key may not list models"),
        _ => quick().answer(request, connection),
    });
    run(&[server.arm("a") + ",model=scripted"], "--rounds 1").1.exits(0);
    run(&[server.arm("a")], "--rounds 1").1.exits(2).says("model=NAME");
}

#[test]
fn a_cap_beyond_one_arms_window_is_lowered_for_all() {
    let (roomy, small) = (quick().start(), Script { context: Some(2048), ..quick().quirk(Quirk::LlamaCpp) }.start());
    let sandbox = Sandbox::new();
    sandbox.write("agent.jsonl", r#"{"prompt": "Fix the build.", "max_tokens": 32000}"#);
    let line =
        format!("run --arm {} --arm {} --workload agent.jsonl --warmup 0 --out run", roomy.arm("a"), small.arm("b"));
    sandbox.bench(&line).exits(0).prints("all arms got a lower one");
    let records = sandbox.json_lines("run/records.jsonl");
    let caps: Vec<u64> = records.iter().map(|it| it["request"]["body"]["max_tokens"].as_u64().unwrap()).collect();
    assert!(caps == [caps[0]; 8] && (1950..2048).contains(&caps[0]), "{caps:?}");
}
