//! Nothing is lost, doubled or served from a cache when a run is interrupted and resumed.

use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::run::{all_differ, cells, prompts, with_prompts};
use crate::started::wait_until;
use crate::support::{Sandbox, Script, Server};

/// Leaves its `nth` completion unanswered.
fn stalling_at(nth: usize) -> Server {
    let seen = AtomicUsize::new(0);
    Server::start(move |request, connection| {
        if request.path.ends_with("completions") && seen.fetch_add(1, Ordering::SeqCst) + 1 == nth {
            return connection.stall();
        }
        Script::default().answer(request, connection)
    })
}

fn run_until(sandbox: &Sandbox, flags: &str, records: usize, stalled: impl Fn() -> bool) -> Child {
    let bench = sandbox.spawn(&format!("run {flags} --workload two.jsonl --warmup 0 --out run"));
    wait_until(|| stalled() && sandbox.read("run/records.jsonl").matches('\n').count() == records);
    bench
}

fn stop(mut bench: Child, signal: Signal) -> Option<i32> {
    kill_process(Pid::from_child(&bench), signal).unwrap();
    bench.wait().unwrap().code()
}

#[test]
fn a_killed_run_with_a_torn_line_is_completed_on_cold_prompts() {
    let (sandbox, a, b) = (with_prompts(), Script::default().start(), stalling_at(2));
    let bench =
        run_until(&sandbox, &format!("--arm {} --arm {}", a.arm("a"), b.arm("b")), 2, || b.completions().len() == 2);
    sandbox.bench("run --resume run").exits(2).says("another bench is writing");
    stop(bench, Signal::KILL);
    let finished = sandbox.read("run/records.jsonl");
    sandbox.write("run/records.jsonl", format!("{finished}{{\"workload\":\"tw"));
    sandbox.bench("report run").exits(0);

    sandbox.bench("run --resume run").exits(0);
    assert!(sandbox.read("run/records.jsonl").starts_with(&finished));
    assert_eq!((sandbox.json_lines("run/records.jsonl").len(), cells(&sandbox, "requests")), (16, json!([4, 4, 4, 4])));
    assert!(all_differ(&prompts(&b)) && prompts(&a).iter().all(|prompt| prompts(&b).contains(prompt)));
    sandbox.bench("verify run").exits(0);

    let sums = sandbox.read("run/SHA256SUMS");
    sandbox.bench("run --resume run").exits(0).says("complete already");
    assert_eq!((sandbox.read("run/SHA256SUMS"), a.completions().len()), (sums, 8));
}

#[test]
fn half_a_batch_is_set_aside_and_measured_again_whole() {
    let (sandbox, server) = (with_prompts(), stalling_at(2));
    let bench = run_until(&sandbox, &format!("--arm {} --concurrency 4 --rounds 1", server.arm("a")), 3, || {
        server.completions().len() == 4
    });
    assert_eq!(stop(bench, Signal::INT), Some(130));
    sandbox.bench("verify run").exits(0);

    sandbox.bench("run --resume run").exits(0);
    assert_eq!(
        (cells(&sandbox, "requests"), sandbox.json_lines("run/logs/interrupted.jsonl").len()),
        (json!([4, 4]), 3)
    );
    assert!(all_differ(&prompts(&server)));
}

#[test]
fn a_changed_plan_or_workload_is_refused() {
    let (sandbox, server) = (with_prompts(), stalling_at(2));
    let flags = format!("--arm {}", server.arm("a"));
    stop(run_until(&sandbox, &flags, 1, || server.completions().len() == 2), Signal::TERM);
    sandbox.bench("run --resume run --max-tokens 5").exits(2).says("the plan has changed, in `max_tokens`");
    let original = sandbox.read("two.jsonl");
    sandbox.write("two.jsonl", original.replace("Second", "Other"));
    sandbox.bench("run --resume run").exits(2).says("a workload has changed");
    sandbox.write("two.jsonl", original);
    sandbox.bench(&format!("run {flags} --workload two.jsonl --warmup 0 --out run --resume run")).exits(0);
}

#[test]
fn a_write_that_fails_ends_the_run_with_its_records_intact() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let line = format!("ulimit -f 16; bench run --arm {} --workload two.jsonl --rounds 12 --out run", server.arm("a"));
    sandbox.shell(&line).exits(3).says("cannot write").says("--resume run");
    sandbox.bench("run --resume run").exits(0);
    assert_eq!(cells(&sandbox, "requests"), json!([12, 12]));
    assert!(all_differ(&prompts(&server)));
}
