//! Servers that bench starts: always fresh, always stopped, and never somebody else's.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::run::{cells, column, with_prompts};
use crate::support::{Sandbox, Script};

/// The server is a grandchild of bench, behind a shell that logs what it was given.
fn arm(sandbox: &Sandbox, name: &str, flags: &str) -> String {
    let server = Sandbox::scripted_server();
    let script = format!(
        "echo \"context $2 slots $3 cache [$(ls $4)]\"; touch $4/kept\n{} --port $1 {flags} &\nwait\n",
        server.display()
    );
    sandbox.write(&format!("{name}.sh"), script);
    format!("--arm '{name}=command,command=sh {name}.sh {{port}} {{context}} {{parallel}} {{cache_dir}}'")
}

fn ports(sandbox: &Sandbox, arm: &str) -> Vec<u16> {
    let log = std::fs::read_to_string(sandbox.path(&format!("run/logs/{arm}.log"))).unwrap_or_default();
    log.lines().filter_map(|line| line.parse().ok()).collect()
}

fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

#[track_caller]
pub fn wait_until(done: impl Fn() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn each_round_gets_a_fresh_server_with_room_for_the_largest_case() {
    let sandbox = with_prompts();
    let arms = format!("{} {}", arm(&sandbox, "a", ""), arm(&sandbox, "b", ""));
    sandbox
        .bench(&format!("run {arms} --workload two.jsonl --only one --concurrency 3 --rounds 2 --rest 0 --out run"))
        .exits(0);

    let mut order = column(&sandbox.json_lines("run/records.jsonl"), "arm").as_array().unwrap().clone();
    order.dedup();
    assert_eq!(order, ["a", "b", "a"]);
    assert_eq!(sandbox.read("run/logs/b.log").matches("context 4096 slots 3 cache []").count(), 2);
    let summary = sandbox.json("run/summary.json");
    assert!(
        summary["arms"][0]["load_s"].as_f64() > Some(0.0)
            && summary["cells"][0]["peak_memory_mib"].as_f64() > Some(1.0)
    );
}

#[test]
fn resident_servers_start_once() {
    let sandbox = with_prompts();
    let arms = format!("{} {}", arm(&sandbox, "a", ""), arm(&sandbox, "b", ""));
    sandbox.bench(&format!("run {arms} --workload two.jsonl --resident --rounds 2 --rest 0 --out run")).exits(0);
    assert_eq!((ports(&sandbox, "a").len(), ports(&sandbox, "b").len()), (1, 1));
}

#[test]
fn a_restart_keeps_the_cache_directory() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {} --workload agent --context 3K --rounds 1 --rest 0 --out run", arm(&sandbox, "a", "")))
        .exits(0);
    let log = sandbox.read("run/logs/a.log");
    assert_eq!((log.matches("cache []").count(), log.matches("cache [kept]").count()), (1, 1));
    let records = sandbox.json_lines("run/records.jsonl");
    let prompt =
        |case: &str| &records.iter().find(|record| record["case"] == case).unwrap()["request"]["prompt_sha256"];
    assert_eq!(prompt("restart"), prompt("turn_01"));
}

#[test]
fn a_server_that_dies_shows_its_log_and_the_other_arms_go_on() {
    let sandbox = with_prompts();
    sandbox.write("bad.sh", "echo cannot allocate the KV cache >&2; exit 7");
    let arms = format!("--arm 'bad=command,command=sh bad.sh {{port}}' {}", arm(&sandbox, "good", ""));
    let run = sandbox.bench(&format!("run {arms} --workload two.jsonl --only one --rounds 2 --rest 0 --out run"));
    run.exits(3).says("exit status: 7").says("cannot allocate the KV cache");
    assert_eq!(cells(&sandbox, "requests"), json!([0, 2]));
}

#[test]
fn a_stranger_on_the_port_is_left_alone_and_another_port_is_tried() {
    let sandbox = with_prompts();
    let serve = format!("exec {} --port $1", Sandbox::scripted_server().display());
    sandbox.write("idle.sh", format!("test -e tried && {serve}\ntouch tried; echo $1; exec sleep 60"));
    let line = "run --arm 'a=command,command=sh idle.sh {port}' --workload two.jsonl --rest 0 --out run";
    std::thread::scope(|scope| {
        let run = scope.spawn(|| sandbox.bench(line));
        wait_until(|| !ports(&sandbox, "a").is_empty());
        let stranger = Script { port: ports(&sandbox, "a")[0], ..Default::default() }.start();
        run.join().unwrap().exits(0);
        assert!(stranger.completions().is_empty() && listens(stranger.port));
    });
}

#[test]
fn any_signal_to_bench_ends_the_whole_server() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)] {
        let sandbox = with_prompts();
        let line =
            format!("run {} --workload two.jsonl --resident --rounds 5000 --rest 0 --out run", arm(&sandbox, "a", ""));
        let mut bench = sandbox.spawn(&line);
        wait_until(|| sandbox.path("run/records.jsonl").metadata().is_ok_and(|file| file.len() > 0));
        let port = ports(&sandbox, "a")[0];
        assert!(listens(port));
        kill_process(Pid::from_child(&bench), signal).unwrap();
        assert_eq!(bench.wait().unwrap().code(), code);
        wait_until(|| !listens(port));
    }
}

#[test]
fn a_generate_command_gives_the_rate_with_no_server() {
    let (sandbox, server) = (Sandbox::new(), Script::default().start());
    sandbox.write("generate.sh", "echo \"Generation: $1 tokens, 49.5 tokens-per-sec\"");
    let arm = format!("'{},generate=sh generate.sh {{max_tokens}} {{prompt}}'", server.arm("a"));
    sandbox.bench(&format!("run --arm {arm} --only long_answer,sql --rounds 1 --rest 0 --out run")).exits(0);
    let generated = &sandbox.json("run/manifest.json")["arms"][0]["generated"];
    assert_eq!(*generated, json!([{"case": "long_answer", "tokens": 1100, "tok_s": 49.5}]));
}

#[test]
fn a_program_that_is_rebuilt_during_the_run_is_not_measured_again() {
    let sandbox = with_prompts();
    let serve = format!("exec {} --port $1\n", Sandbox::scripted_server().display());
    sandbox.write("a.sh", format!("#!/bin/sh\n{serve}"));
    sandbox.write("b.sh", format!("echo '# rebuilt' >>a.sh\n{serve}"));
    let arms = "--arm 'a=command,command=./a.sh {port}' --arm 'b=command,command=sh b.sh {port}'";
    sandbox
        .shell(&format!(
            "chmod +x a.sh; bench run {arms} --workload two.jsonl --only one --rounds 2 --rest 0 --out run"
        ))
        .exits(3)
        .says("arm `a`: its program has changed during the run");
    assert_eq!(cells(&sandbox, "requests"), json!([1, 2]));
}

#[test]
fn a_win_over_the_same_program_and_settings_says_so() {
    let sandbox = with_prompts();
    // It is slow under one of its two names.
    let server = Sandbox::scripted_server().display().to_string();
    let script =
        format!("#!/bin/sh\ncase $0 in *old) step=0.02 ;; *) step=0.002 ;; esac\nexec {server} --step $step \"$@\"\n");
    sandbox.write("old", script);
    sandbox.write("config/presets/acme.toml", "bin = 'acme'\nlaunch.args = ['--port', '{port}']\n");
    sandbox.shell("chmod +x old; cp old new").exits(0);
    let headline = |out: &str, settings: &str| {
        let work = "--workload two.jsonl --only one --rounds 4 --warmup 0 --rest 0";
        let arms = format!("--arm old=acme,bin=./old --arm new=acme,bin=./new{settings}");
        sandbox.bench(&format!("run {arms} {work} --out {out}")).exits(0);
        sandbox.bench(&format!("report {out} --format headline")).exits(0).stdout
    };
    let alike = headline("alike", "");
    assert!(alike.contains("both arms ran the same program and settings"), "{alike}");
    assert!(!headline("unlike", ",env=MODE=fast").contains("same program"));
}

/// The C library stands for an engine's own. macOS keeps its C library in no file.
#[test]
#[cfg(target_os = "linux")]
fn two_programs_on_one_set_of_engine_libraries_cannot_pass_a_gate() {
    let sandbox = with_prompts();
    sandbox.write("config/presets/generic.toml", "libraries = ['libc.so']");
    let copy = sandbox.shell(&format!("cp {} old; cp old new; ln -s old link", Sandbox::scripted_server().display()));
    copy.exits(0);
    let run = |candidate: &str| {
        let arm = |name: &str| format!("--arm '{name}=command,dialect=generic,command=./{name} --port {{port}}'");
        let work = "--workload two.jsonl --only one --rounds 1 --warmup 0 --rest 0";
        sandbox.bench(&format!("run {} {} {work} --out run-{candidate}", arm("old"), arm(candidate))).exits(0);
        sandbox.bench(&format!("gate run-{candidate} --metric ttft"))
    };
    run("new").exits(3).prints("loaded the same engine libraries as `old`");
    let library = &sandbox.json("run-new/manifest.json")["arms"][1]["libraries"][0];
    assert_eq!(library["sha256"], bench::internal::hash_of_file(library["path"].as_str().unwrap().as_ref()).unwrap());
    // One program under two names compares settings, not builds.
    run("link").exits(4);
}
