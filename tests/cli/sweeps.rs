//! Context and concurrency sweeps at their full lengths.

use serde_json::json;

use crate::run::{cells, prompts, with_prompts};
use crate::support::{Quirk, Sandbox, Script};

pub fn quick() -> Script {
    Script::default().ttft(0.0).step(0.0)
}

#[test]
fn prompts_land_on_their_length_with_or_without_a_tokenize_route() {
    for (script, tolerance) in [(quick().quirk(Quirk::LlamaCpp), 0.01), (quick(), 0.03)] {
        let (sandbox, a, b) = (Sandbox::new(), script.clone().start(), script.start());
        sandbox
            .bench(&format!(
                "run --arm {} --arm {} --workload context --rounds 1 --warmup 0 --out run",
                a.arm("a"),
                b.arm("b")
            ))
            .exits(0);
        let summary = sandbox.json("run/summary.json");
        assert_eq!(summary["cells"].as_array().unwrap().len(), 10);
        for cell in summary["cells"].as_array().unwrap() {
            let share = cell["prompt_tokens"].as_f64().unwrap() / cell["context"].as_f64().unwrap();
            assert!((share - 1.0).abs() <= tolerance, "{} landed at {share}", cell["case"]);
        }
        assert_eq!(summary["comparisons"][0]["compared"], 5, "both arms must get the same text");
        assert!(sandbox.read("run/records.jsonl").len() < 1 << 20);
    }
}

#[test]
fn a_length_that_an_arm_cannot_hold_is_skipped_whether_it_says_so_or_refuses() {
    for script in [quick().quirk(Quirk::LlamaCpp), quick()] {
        let (sandbox, server) = (Sandbox::new(), Script { context: Some(4096), ..script }.start());
        let line = format!("run --arm {} --workload context --context 1K,8K --rounds 2 --out run", server.arm("a"));
        sandbox.bench(&line).exits(0).prints("context");
        assert_eq!((cells(&sandbox, "requests"), cells(&sandbox, "failed")), (json!([2, 0]), json!([0, 0])));
        assert!(cells(&sandbox, "skipped")[1].is_string());
    }
}

#[test]
fn concurrency_has_no_hidden_cap_and_no_two_requests_share_a_prompt() {
    const STREAMS: usize = 128;
    // Nobody is answered until all have arrived.
    let all_here = std::sync::Barrier::new(STREAMS);
    let server = crate::support::Server::start(move |request, connection| {
        if request.path.ends_with("completions") {
            all_here.wait();
        }
        quick().answer(request, connection)
    });
    let sandbox = with_prompts();
    let flags = format!("--only one --concurrency {STREAMS} --rounds 1 --warmup 0 --timeout 60");
    sandbox.bench(&format!("run --arm {} --workload two.jsonl {flags} --out run", server.arm("a"))).exits(0);
    assert_eq!(cells(&sandbox, "load")[0]["concurrency_reached"], STREAMS);
    assert!(crate::run::all_differ(&prompts(&server)));
}

#[test]
fn open_loop_arrivals_are_the_same_for_all_arms_and_never_early() {
    let (sandbox, a, b) = (with_prompts(), quick().start(), quick().start());
    let flags = "--workload two.jsonl --only one --rate 200 --limit-ttft 60 --rounds 1 --out run";
    sandbox.bench(&format!("run --arm {} --arm {} {flags}", a.arm("a"), b.arm("b"))).exits(0);
    let records = sandbox.json_lines("run/records.jsonl");
    let due = |arm: &str| {
        let of_arm = records.iter().filter(|record| record["arm"] == arm);
        of_arm.map(|record| record["due_ns"].as_u64()).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(due("a").len() >= 4 && due("a") == due("b"));
    assert!(records.iter().all(|record| record["sent_ns"].as_u64() >= record["due_ns"].as_u64()));
    assert_eq!(cells(&sandbox, "load")[0]["within_limits"], 1.0);
}

#[test]
fn the_manifest_is_not_written_again_for_each_case_that_is_sized() {
    let sandbox = Sandbox::new();
    sandbox.write("three.txt", "One.\nTwo.\nThree.\n");
    let manifest = sandbox.path("run/manifest.json");
    let (seen, stored) = std::sync::mpsc::channel();
    let server = crate::support::Server::start(move |request, connection| {
        if request.path.ends_with("completions") {
            let manifest: serde_json::Value = serde_json::from_slice(&std::fs::read(&manifest)?)?;
            seen.send(manifest["padding"][""].as_object().map_or(0, |sized| sized.len())).unwrap();
        }
        quick().answer(request, connection)
    });
    let flags = "--workload three.txt --context 256 --rounds 1 --warmup 0 --out run";
    sandbox.bench(&format!("run --arm {} {flags}", server.arm("a"))).exits(0);
    assert_eq!(itertools::Itertools::dedup(stored.try_iter()).collect::<Vec<_>>(), [0, 3]);
}
