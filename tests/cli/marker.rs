//! The marker that keeps prompts cold.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::fidelity::writer;
use crate::support::{Quirk, Sandbox, Script, Server};

const PROMPT: &str = "Name a river.";

/// Runs two rounds, and returns the summary.
fn run(servers: [&Server; 2], flags: &str) -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.write("cases.jsonl", json!({"id": "river", "prompt": PROMPT}).to_string());
    let arms = format!("--arm {} --arm {}", servers[0].arm("a"), servers[1].arm("b"));
    let workload = if flags.contains("--workload") { "" } else { "--workload cases.jsonl" };
    sandbox.bench(&format!("run {arms} {workload} --rounds 2 --warmup 0 --out run {flags}")).exits(0);
    let summary = sandbox.json("run/summary.json");
    (sandbox, summary)
}

/// What stood before the prompt in each request.
fn markers(server: &Server) -> Vec<String> {
    let marker = |body: &Value| body["messages"][0]["content"].as_str().unwrap().replace(PROMPT, "");
    server.completions().iter().map(marker).collect()
}

fn has_flag(cell_or_row: &Value, flag: &str) -> bool {
    cell_or_row["flags"].as_array().unwrap().contains(&flag.into())
}

fn can_switch_its_cache_off() -> Server {
    Script::default().quirk(Quirk::LlamaCpp).start()
}

#[test]
fn no_marker_is_sent_where_every_cache_is_switched_off() {
    let (a, b) = (can_switch_its_cache_off(), can_switch_its_cache_off());
    let (sandbox, summary) = run([&a, &b], "");
    assert_eq!(markers(&a), ["", ""]);
    assert_eq!(sandbox.json("run/manifest.json")["annex"]["marker"], "off");
    assert!(!has_flag(&summary["cells"][0], "maybe_cached"));
}

#[test]
fn one_arm_that_may_cache_gives_all_arms_the_same_new_marker() {
    let (a, b) = (can_switch_its_cache_off(), Script::default().start());
    run([&a, &b], "");
    let sent = markers(&a);
    assert!(sent == markers(&b) && sent[0] != sent[1], "{sent:?}");
    assert!(sent.iter().all(|it| it.split_whitespace().count() == 12 && !it.contains(char::is_alphanumeric)));
}

#[test]
fn requests_that_run_together_are_told_apart() {
    let (a, b) = (can_switch_its_cache_off(), can_switch_its_cache_off());
    run([&a, &b], "--concurrency 3");
    assert_eq!(markers(&a).into_iter().collect::<HashSet<_>>().len(), a.completions().len());
}

#[test]
fn without_a_marker_a_server_that_does_not_say_may_have_cached() {
    let [a, b] = [(); 2].map(|()| Script::default().quirk(Quirk::NoUsage).start());
    let (_, summary) = run([&a, &b], "--marker off");
    assert_eq!(markers(&a), ["", ""]);
    assert!(has_flag(&summary["cells"][0], "maybe_cached"));
}

#[test]
fn an_echo_of_either_form_is_flagged_on_its_cell_and_its_row() {
    for form in ["digits", "symbols"] {
        let (plain, echoing) = (writer(|_| "The Rhine, 2027.".into()), writer(|prompt| format!("Order {prompt}")));
        let (_, summary) = run([&plain, &echoing], &format!("--marker {form}"));
        assert_eq!(markers(&plain)[0].starts_with('['), form == "digits");
        let places = [&summary["cells"][0], &summary["cells"][1], &summary["comparisons"][0]["rows"][0]];
        assert_eq!(places.map(|place| has_flag(place, "marker_echoed")), [false, true, true], "{form}");
    }
}

#[test]
fn an_image_is_as_cold_as_the_text() {
    for (flags, distinct) in [("", 2), ("--marker off", 1), ("--marker digits", 1)] {
        let (a, b) = (can_switch_its_cache_off(), can_switch_its_cache_off());
        run([&a, &b], &format!("--workload vision {flags}"));
        let images = |server: &Server| -> Vec<String> {
            let image = |body: &Value| body["messages"][0]["content"][1]["image_url"]["url"].as_str().unwrap().into();
            server.completions().iter().map(image).collect()
        };
        assert!(images(&a) == images(&b));
        assert_eq!(images(&a).into_iter().collect::<HashSet<_>>().len(), distinct, "{flags}");
    }
}
