//! Mixed prompts, sweeps of the arrival rate, and traces.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::run::{all_differ, cells, column, prompts};
use crate::support::{Quirk, Sandbox, Script};
use crate::sweeps::quick;

const ONE_ROUND: &str = "--rounds 1 --warmup 0 --out run";

fn with_six_prompts() -> Sandbox {
    let sandbox = Sandbox::new();
    let rows: Vec<String> = (1..=6).map(|n| format!("Count to {n}.,{}\n", 10 + n)).collect();
    sandbox.write("six.csv", format!("prompt,max_tokens\n{}", rows.concat()));
    sandbox
}

fn records_by_index(sandbox: &Sandbox, case: &str) -> Vec<Value> {
    let mut records = sandbox.json_lines("run/records.jsonl");
    records.retain(|record| record["case"] == case && record["arm"] == "a");
    records.sort_by_key(|record| record["index"].as_u64());
    records
}

#[test]
fn a_mix_sends_each_prompt_with_its_own_cap_and_gives_one_result_a_level() {
    let (sandbox, a, b) = (with_six_prompts(), quick().start(), quick().start());
    let arms = format!("--arm {} --arm {}", a.arm("a"), b.arm("b"));
    sandbox.bench(&format!("run {arms} --workload six.csv --mix --concurrency 2,8 {ONE_ROUND}")).exits(0);
    assert_eq!(cells(&sandbox, "case"), json!(["mix@c2", "mix@c2", "mix@c8", "mix@c8"]));
    let bodies: Vec<Value> =
        records_by_index(&sandbox, "mix@c8").iter().map(|it| it["request"]["body"].clone()).collect();
    assert_eq!(column(&bodies, "max_tokens"), json!([11, 12, 13, 14, 15, 16, 11, 12]));
    assert!(bodies[7]["messages"].to_string().contains("Count to 2."));
    assert!(all_differ(&prompts(&a)));
    assert_eq!(BTreeSet::from_iter(prompts(&a)), BTreeSet::from_iter(prompts(&b)));
    sandbox.bench("verify run").exits(0);
}

#[test]
fn a_mix_takes_a_selection_lengths_and_rates() {
    let (sandbox, server) = (Sandbox::new(), quick().quirk(Quirk::LlamaCpp).start());
    sandbox
        .write("w.toml", "requests = 3\n[[case]]\nprompt = 'A'\n[[case]]\nprompt = 'B'\n[[case]]\nprompt = 'Left out'");
    let flags = "--workload w.toml --mix --only case_1,case_2 --context 512 --rate 200,400 --limit-ttft 60";
    sandbox.bench(&format!("run --arm {} {flags} {ONE_ROUND}", server.arm("a"))).exits(0);
    assert_eq!(
        (cells(&sandbox, "case"), cells(&sandbox, "rate")),
        (json!(["mix@r200", "mix@r400"]), json!([200.0, 400.0]))
    );
    assert!(
        prompts(&server).iter().all(|prompt| (prompt.len() / 4).abs_diff(512) <= 5 && !prompt.contains("Left out"))
    );
    assert_eq!(cells(&sandbox, "load")[1]["within_limits"], 1.0);
}

#[test]
fn a_trace_is_replayed_at_its_times_and_lengths() {
    let trace = "timestamp,input_length,output_length\n100,3000,5\n100,700,9\n160,2,7\n";
    for script in [quick().quirk(Quirk::LlamaCpp), quick()] {
        let (sandbox, server) = (Sandbox::new(), script.start());
        sandbox.write("day.csv", trace);
        sandbox
            .bench(&format!("run --arm {} --trace day.csv {ONE_ROUND}", server.arm("a")))
            .exits(0)
            .says("3 requests over 0.06 s");
        let records = records_by_index(&sandbox, "trace");
        assert_eq!((column(&records, "due_ns"), cells(&sandbox, "requests")), (json!([0, 0, 60_000_000]), json!([3])));
        let count = |index: usize, field: &str| records[index]["reply"]["usage"][field].as_u64().unwrap();
        assert_eq!([0, 1, 2].map(|index| count(index, "completion_tokens")), [5, 9, 7]);
        let [long, short, bare] = [0, 1, 2].map(|index| count(index, "prompt_tokens"));
        assert!(long.abs_diff(3000) <= 90 && short.abs_diff(700) <= 21 && bare < 40, "{long} {short} {bare}");
    }
}

#[test]
fn a_request_that_does_not_fit_never_drops_out_of_a_mix_unnoticed() {
    let run = |script: Script| {
        let (sandbox, server) = (Sandbox::new(), Script { context: Some(1000), ..script }.start());
        sandbox.write("two.txt", format!("Short.\n{}", "Long. ".repeat(1000)));
        sandbox.bench(&format!("run --arm {} --workload two.txt --mix {ONE_ROUND}", server.arm("a")));
        sandbox
    };
    assert_eq!(cells(&run(quick()), "failed"), json!([1]));
    let skipped = cells(&run(quick().quirk(Quirk::LlamaCpp)), "skipped");
    assert!(skipped[0].as_str().unwrap().starts_with("its request `case_2`"), "{skipped}");
}
