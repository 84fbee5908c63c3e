//! Committed files that the code generates stay current. `BENCH_BLESS=1` rewrites them.

use bench::internal::{Plan, Summary, WorkloadFile};
use schemars::schema_for;
use serde_json::json;

use crate::support::{Finished, Sandbox, in_repository};

fn blessing() -> bool {
    std::env::var_os("BENCH_BLESS").is_some()
}

#[track_caller]
fn assert_current(name: &str, content: &str) {
    let file = in_repository(name);
    if blessing() {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, content).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == content, "{name} is stale; run the tests with BENCH_BLESS=1");
}

#[test]
fn the_schemas_are_current() {
    let mut plan = schema_for!(Plan).to_value();
    plan["$defs"]["Labels"]["properties"]["version"] = plan["$defs"]["Arm"]["properties"]["version"].clone();
    plan["properties"]["rate"]["type"] = json!(["number", "array", "null"]);

    let mut summary = schema_for!(Summary).to_value();
    summary["$defs"]["Flag"] =
        json!({"description": "A doubt about a figure. A later release may add more.", "type": "string"});

    let workload = schema_for!(WorkloadFile).to_value();
    for (name, schema) in [("plan", plan), ("workload", workload), ("summary", summary)] {
        assert_current(&format!("schemas/{name}.json"), &(serde_json::to_string_pretty(&schema).unwrap() + "\n"));
    }
}

#[test]
fn the_examples_verify_and_their_reports_are_current() {
    let (sandbox, root) = (Sandbox::new(), in_repository(""));
    let bench = |line: &str| Finished::from(sandbox.command(line).current_dir(&root).output().unwrap()).exits(0);
    bench("verify results/agent");
    bench("verify results/example");
    let check = if blessing() { "" } else { "--check" };
    for report in [
        "results/agent --format headline --update README.md",
        "results/agent --format card -o reports/agent.svg",
        "results/agent -o reports/agent.md",
        "results/example -o reports/example.md",
        "results/example -o reports/example.csv",
        "results/example --format tasks -o reports/tasks.json",
        "results/example --format claims -o reports/claims.json",
        "results/example --format badge -o reports/badge.svg",
        "results/example --format svg -o reports/charts/",
        "results/example --format card -o reports/card.svg",
        "results/agent results/example --format site -o reports/site --title Examples --name \"portable=builtin on llama.cpp's kernels\"",
    ] {
        bench(&format!("report {report} {check}"));
    }
    bench("verify reports/site");
}
