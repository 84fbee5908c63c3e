//! Servers that remember their replies, fake their drafts, or hold one model at a time.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::run::{cells, with_prompts};
use crate::support::*;

fn llama() -> Script {
    Script::default().tokens(48).quirk(Quirk::LlamaCpp)
}

/// Drafts nothing on a new prompt, and most of the reply to one that it has had.
fn with_a_pool() -> Server {
    let pool = Mutex::new(HashSet::new());
    Server::start(move |request, connection| {
        let is_new = pool.lock().unwrap().insert((request.path.clone(), request.body["messages"].to_string()));
        llama().per_step(if is_new { 1 } else { 4 }).answer(request, connection)
    })
}

fn run(arms: &[String], flags: &str) -> Sandbox {
    let sandbox = with_prompts();
    sandbox
        .bench(&format!("run --arm {} --workload two.jsonl --rest 0 --out run {flags}", arms.join(" --arm ")))
        .exits(0);
    sandbox
}

/// Whether each round of an arm's first case has a time.
fn timed_rounds(sandbox: &Sandbox, arm: usize) -> Vec<bool> {
    cells(sandbox, "rounds")[arm].as_array().unwrap().iter().map(|round| round["e2e_s"].is_number()).collect()
}

fn warnings(sandbox: &Sandbox) -> String {
    sandbox.json("run/summary.json")["warnings"].to_string()
}

#[test]
fn an_attached_arm_that_remembers_is_measured_at_first_sight_alone() {
    let (plain, pooled, honest) = (llama().start(), with_a_pool(), llama().per_step(4).start());
    let sandbox = run(&[plain.arm("a"), pooled.arm("b"), honest.arm("c")], "");
    assert_eq!(
        (timed_rounds(&sandbox, 1), timed_rounds(&sandbox, 2)),
        (vec![true, false, false, false], vec![true; 4])
    );
    let comparisons = &sandbox.json("run/summary.json")["comparisons"];
    assert!(comparisons[0]["e2e"]["geomean"].is_null() && comparisons[1]["e2e"]["geomean"].is_number());
    assert!(warnings(&sandbox).contains("`b` is faster on a task that it has had before"));

    // Its pool is now full, so a second run has no first sight, and shows no step.
    assert_eq!(timed_rounds(&run(&[plain.arm("a"), pooled.arm("b")], "--rounds 2"), 1), [false; 2]);
}

#[test]
fn a_started_arm_that_remembers_is_restarted_although_it_is_resident() {
    let sandbox = with_prompts();
    let server = Sandbox::scripted_server();
    sandbox.write("serve.sh", format!("echo \"$2\"; exec {} --quirk llama-cpp --port $1", server.display()));
    let arm = |name: &str, kind: &str| {
        let log = format!("adding speculative implementation '{kind}'");
        format!(
            "[[arm]]\nname = '{name}'\ndialect = 'llama.cpp'\ncommand = ['sh', 'serve.sh', '{{port}}', \"{log}\"]\n"
        )
    };
    sandbox.write("plan.toml", arm("a", "ngram-simple") + &arm("b", "ngram-mod"));
    sandbox
        .bench("run plan.toml --workload two.jsonl --resident --rounds 3 --rest 0 --reference none --out run")
        .exits(0);
    let starts = |arm: usize| sandbox.json("run/manifest.json")["arms"][arm]["starts"].as_array().unwrap().len();
    assert_eq!((starts(0), starts(1), timed_rounds(&sandbox, 1)), (1, 3, vec![true; 3]));
}

#[test]
fn an_arm_that_fakes_acceptance_gives_no_figure() {
    let server = Sandbox::scripted_server();
    let arm = format!("'b=command,command={} --port {{port}},env=SGLANG_SIMULATE_ACC_LEN=4'", server.display());
    let (plain, sandbox) = (llama().start(), with_prompts());
    sandbox
        .bench(&format!("run --arm {} --arm {arm} --workload two.jsonl --rounds 2 --rest 0 --out run", plain.arm("a")));
    assert_eq!((timed_rounds(&sandbox, 0), timed_rounds(&sandbox, 1)), (vec![true; 2], vec![false; 2]));
    assert!(warnings(&sandbox).contains("`SGLANG_SIMULATE_ACC_LEN`"));
}

#[test]
fn a_reply_from_a_proxys_fallback_is_a_failure() {
    let proxy = Server::start(|request, connection| match &*request.method {
        "POST" => connection.raw("HTTP/1.1 200 OK\r\nx-litellm-attempted-fallbacks: 1\r\nContent-Length: 0\r\n\r\n"),
        _ => llama().answer(request, connection),
    });
    let line = format!("run --arm {} --workload two.jsonl --rounds 1", proxy.arm("a"));
    with_prompts().bench(&line).exits(3).says("a proxy answered from a fallback");
}

/// An Ollama that holds one model, with this share of it on the GPU. It notes the cap of each request that loads one.
fn ollama(gpu_share: f64) -> (Server, Arc<Mutex<Vec<Value>>>) {
    let (loaded, loads) = (Mutex::new(Value::Null), Arc::new(Mutex::new(Vec::new())));
    let noted = loads.clone();
    let server = Server::start(move |request, connection| match &*request.path {
        "/" => connection.respond(200, "Ollama is running"),
        "/v1/models" => connection.respond(200, json!({"data": [{"id": "big"}, {"id": "small"}]})),
        "/api/ps" => {
            let entry = json!({"name": *loaded.lock().unwrap(), "size": 1000, "size_vram": 1000.0 * gpu_share});
            connection.respond(200, json!({"models": [entry]}))
        }
        _ => {
            let model = &request.body["model"];
            if model.is_string() && std::mem::replace(&mut *loaded.lock().unwrap(), model.clone()) != *model {
                noted.lock().unwrap().push(request.body["max_tokens"].clone());
            }
            Script::default().answer(request, connection)
        }
    });
    (server, loads)
}

#[test]
fn two_models_on_one_server_get_whole_rounds_and_load_in_a_warm_up() {
    for dialect in ["ollama", "generic"] {
        let (server, loads) = ollama(1.0);
        let arm = |model| format!("{},model={model},dialect={dialect}", server.arm(model));
        run(&[arm("big"), arm("small")], "--rounds 2 --warmup 0");
        assert_eq!(*loads.lock().unwrap(), [8, 8, 8], "{dialect}");
    }
}

#[test]
fn a_model_that_the_server_has_unloaded_is_loaded_before_it_is_timed() {
    let (server, loads) = ollama(1.0);
    run(&[server.arm("a") + ",model=big"], "--rounds 1 --warmup 0");
    assert_eq!(*loads.lock().unwrap(), [8]);
}

#[test]
fn a_model_that_is_off_the_gpu_is_told() {
    let servers = [1.0, 0.55, 0.0].map(|share| ollama(share).0);
    let arms: Vec<String> = servers.iter().zip(["a", "b", "c"]).map(|(it, name)| it.arm(name) + ",model=big").collect();
    let warnings = warnings(&run(&arms, "--rounds 1"));
    assert!(warnings.contains("`b` had 45% of its model on the CPU"), "{warnings}");
    assert!(
        warnings.contains("`c` ran on the CPU, and `a` on a GPU") && !warnings.contains("Arm `a` had"),
        "{warnings}"
    );
}

#[tokio::test]
async fn a_routers_model_has_the_name_that_was_asked_for() {
    let router = Server::start(|request, connection| match &*request.path {
        "/props" => connection.respond(200, json!({"role": "router", "model_path": "none"})),
        _ => llama().answer(request, connection),
    });
    let client = connect(&router.url(), None, Some("scripted")).await.unwrap();
    assert_eq!(client.identity().weights.as_deref(), Some("scripted"));
}
