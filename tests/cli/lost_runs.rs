//! A run is neither lost nor laundered, whatever happens to its server, its process or its files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::run::{all_differ, cells, prompts, with_prompts};
use crate::started::wait_until;
use crate::support::{Sandbox, Script, Server};

const WORK: &str = "--workload two.jsonl --rounds 2 --warmup 0 --rest 0";

/// A sandbox with a finished run in `run`.
fn with_run(server: &Server) -> Sandbox {
    let sandbox = with_prompts();
    sandbox.bench(&format!("run --arm {} {WORK} --out run", server.arm("a"))).exits(0);
    sandbox
}

#[test]
fn a_failure_is_measured_again_only_on_request_and_stays_on_record() {
    let (sandbox, mended) = (with_prompts(), Arc::new(AtomicBool::new(false)));
    let is_mended = Arc::clone(&mended);
    let server = Server::start(move |request, connection| {
        if request.body.to_string().contains("Second") && !is_mended.load(Ordering::SeqCst) {
            return connection.respond(500, "out of order");
        }
        Script::default().answer(request, connection)
    });
    sandbox.bench(&format!("run --arm {} {WORK} --out run", server.arm("a"))).exits(3);
    mended.store(true, Ordering::SeqCst);
    sandbox.bench("run --resume run").exits(3);
    assert_eq!(server.completions().len(), 4);

    sandbox.bench("run --resume run --retry-failed").exits(0);
    assert_eq!((cells(&sandbox, "requests"), cells(&sandbox, "failed")), (json!([2, 2]), json!([0, 0])));
    assert!(server.completions().len() == 6 && all_differ(&prompts(&server)));
    assert_eq!(sandbox.read("run/logs/failed.jsonl").matches("out of order").count(), 2);
    assert!(sandbox.json("run/summary.json")["warnings"].to_string().contains("2 requests, since sent again"));
    sandbox.bench("verify run").exits(0);
}

#[test]
fn resuming_keeps_the_record_of_a_server_that_died() {
    let sandbox = with_prompts();
    let serve = format!("exec {} --port $1", Sandbox::scripted_server().display());
    sandbox.write("serve.sh", format!("[ -e mended ] || exit 7\n{serve}"));
    sandbox.bench(&format!("run --arm 'a=command,command=sh serve.sh {{port}}' {WORK} --out run")).exits(3);
    sandbox.write("mended", "");
    sandbox.bench("run --resume run").exits(0);
    assert_eq!(cells(&sandbox, "requests"), json!([2, 2]));
    assert!(sandbox.json("run/summary.json")["warnings"].to_string().contains("exit status: 7"));
}

#[test]
fn an_edited_run_is_not_resumed_and_so_not_sealed_again() {
    let server = Script::default().start();
    let sandbox = with_run(&server);
    let records = sandbox.read("run/records.jsonl");
    let cut_short = &records[..=records.find('\n').unwrap()];
    sandbox.write("run/records.jsonl", cut_short);
    sandbox.bench("run --resume run").exits(2).says("records.jsonl has changed");
    sandbox.bench("verify run").exits(1);
    std::fs::remove_file(sandbox.path("run/SHA256SUMS")).unwrap();
    sandbox.bench("run --resume run").exits(2).says("records.jsonl has changed");
    assert_eq!((&*sandbox.read("run/records.jsonl"), server.completions().len()), (cut_short, 4));

    sandbox.write("run/records.jsonl", records);
    sandbox.write("run/report.html", "A report beside the run is no edit.");
    sandbox.bench("run --resume run").exits(0);
}

#[test]
fn a_copy_fails_for_its_line_ends_by_name_and_never_for_litter() {
    let sandbox = with_run(&Script::default().start());
    for litter in ["._manifest.json", "logs/.DS_Store", "Thumbs.db", "__MACOSX/run/._logs"] {
        sandbox.write(&format!("run/{litter}"), "litter");
    }
    sandbox.bench("verify run").exits(0);
    sandbox.write("run/manifest.json", sandbox.read("run/manifest.json").replace('\n', "\r\n"));
    sandbox.bench("verify run").exits(1).prints("manifest.json has changed only in its line ends");
}

#[test]
fn a_folder_whose_first_write_failed_can_be_used_again() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    let line = format!("run --arm {} {WORK} --out run", server.arm("a"));
    sandbox.shell(&format!("ulimit -f 1; bench {line}")).exits(2).says("cannot write run/manifest.json");
    sandbox.bench(&line).exits(0);
    sandbox.bench("verify run").exits(0);
}

#[test]
fn a_pause_of_bench_is_not_blamed_on_the_server() {
    let (sandbox, paused) = (with_prompts(), Arc::new(AtomicBool::new(false)));
    let is_paused = Arc::clone(&paused);
    let server = Server::start(move |request, connection| {
        wait_until(|| !request.path.ends_with("completions") || is_paused.load(Ordering::SeqCst));
        Script::default().answer(request, connection)
    });
    let work = "--workload two.jsonl --only one --rounds 1 --warmup 0 --timeout 2";
    let mut bench = sandbox.spawn(&format!("run --arm {} {work} --out run", server.arm("a")));
    wait_until(|| !server.completions().is_empty());
    kill_process(Pid::from_child(&bench), Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_millis(100));
    paused.store(true, Ordering::SeqCst);
    std::thread::sleep(Duration::from_millis(2500));
    kill_process(Pid::from_child(&bench), Signal::CONT).unwrap();
    assert_eq!(bench.wait().unwrap().code(), Some(0));
    assert!(cells(&sandbox, "flags").to_string().contains("client_behind"));
}

#[test]
fn a_killed_bench_leaves_no_cache_behind() {
    let sandbox = with_prompts();
    sandbox.write("serve.sh", "touch $2/kept; echo $2 >cache.part; mv cache.part cache; exec sleep 60");
    let mut bench = sandbox.spawn(&format!("run --arm 'a=command,command=sh serve.sh {{port}} {{cache_dir}}' {WORK}"));
    wait_until(|| sandbox.path("cache").exists());
    let cache = std::path::PathBuf::from(sandbox.read("cache").trim());
    assert!(cache.join("kept").exists());
    bench.kill().and_then(|()| bench.wait()).unwrap();
    wait_until(|| !cache.exists());
}

#[test]
fn a_tilde_that_the_shell_left_alone_means_the_home_directory() {
    let (sandbox, server) = (with_prompts(), Script::default().start());
    sandbox.bench(&format!("run --arm {} {WORK} --out=~/run", server.arm("a"))).exits(0);
    assert!(sandbox.path("home/run/manifest.json").exists() && !sandbox.path("~").exists());
}

#[test]
fn a_servers_words_steer_neither_a_terminal_nor_a_ci_runner() {
    let server = Script { model: "m\u{9b}\u{202e}\n::error::x".into(), ..Script::default() }.start();
    let sandbox = with_run(&server);
    for file in ["manifest.json", "records.jsonl", "summary.json"] {
        let json = sandbox.read(&format!("run/{file}"));
        assert!(json.contains("m\\u009b\\u202e") && !json.contains(['\u{9b}', '\u{202e}']), "{file}");
    }
    let doctor = sandbox.bench(&format!("doctor {}", server.url())).prints("::error::x");
    assert!(doctor.stdout.lines().all(|line| !line.trim_start().starts_with("::")), "{}", doctor.stdout);
}

#[test]
fn the_lowest_logprob_there_is_leaves_a_run_that_can_be_read() {
    let writing = |word: &'static str| {
        Server::start(move |request, connection| {
            if request.body["logprobs"] == true {
                let top = json!([{"token": "one", "logprob": -0.1}, {"token": "x", "logprob": f64::MIN}]);
                return connection
                    .respond(200, json!({"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}));
            } else if !request.path.ends_with("completions") {
                return Script::default().answer(request, connection);
            }
            connection.begin_stream()?;
            connection.event(json!({"choices": [{"delta": {"content": word}, "finish_reason": "length"}]}))?;
            connection.end_stream()
        })
    };
    let (sandbox, a, b) = (with_prompts(), writing("one"), writing("two"));
    let arms = format!("--arm {} --arm {}", a.arm("a"), b.arm("b"));
    sandbox
        .bench(&format!("run {arms} --workload two.jsonl --rounds 1 --rest 0 --reference baseline --out run"))
        .exits(0);
    assert_eq!(sandbox.json("run/scores.json")[0]["pairs"][0]["candidate"]["misses"][0]["margin"], 10_000.0);
    sandbox.bench("verify run").exits(0);
}
