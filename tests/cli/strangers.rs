//! A run or a series from someone else is data: nothing in it is run, fetched or followed out of its folder.

use serde_json::{Value, json};

use crate::commits::{BRIEF, BUILD, ENGINE, Project};
use crate::run::with_prompts;
use crate::support::{Finished, Sandbox, Script, Server};

const WORK: &str = "--workload two.jsonl --rounds 2 --warmup 0 --rest 0";

/// As another user would run it.
fn as_stranger(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.shell(&format!("BENCH_CONFIG_DIR=theirs BENCH_CACHE_DIR=their-cache bench {line}"))
}

/// Leaves `run` as `kill -9` would have before its last request.
fn cut_short(sandbox: &Sandbox) {
    sandbox
        .shell("cd run && rm SHA256SUMS summary.json && sed '$d' records.jsonl > cut && mv cut records.jsonl")
        .exits(0);
}

fn edit_manifest(sandbox: &Sandbox, edit: impl FnOnce(&mut Value)) {
    let mut manifest = sandbox.json("run/manifest.json");
    edit(&mut manifest);
    sandbox.write("run/manifest.json", manifest.to_string());
}

#[test]
fn a_stored_command_runs_only_for_its_maker_or_once_it_is_given_again() {
    let project = Project::new(&["--step 0.001", "--step 0.001 --quirk split"]);
    let (sandbox, builds) = (&project.sandbox, || project.sandbox.read("home/builds").len());
    let arms = format!("--arm 'a={ENGINE},rev=main~1' --arm 'b={ENGINE},rev=main'");
    let plan = format!("{arms} --repo repo --build '{BUILD}'");
    as_stranger(sandbox, &format!("run {plan} --workload gate {BRIEF} --reference none --out run")).exits(0);

    project.bench("run --resume run").exits(0).says("complete already");
    project.bench("score run --reference baseline").exits(2).says("install -m 755");
    cut_short(sandbox);
    project.bench("run --resume run").exits(2).says("ran nothing").says("install -m 755").says("{checkout}/server");
    project.bench(&format!("run --resume run {arms} --repo repo")).exits(2).says("build with");
    assert_eq!(builds(), 2);

    project.bench(&format!("run --resume run {plan}")).exits(0);
    sandbox.shell("rm -rf cache").exits(0);
    project.bench("score run --reference baseline").exits(0);
    assert!(builds() == 6 && !sandbox.read("run-scored/scores.json").contains("could not be started"));
    cut_short(sandbox);
    as_stranger(sandbox, "run --resume run").exits(0);

    cut_short(sandbox);
    edit_manifest(sandbox, |manifest| manifest["annex"]["plan"]["build"] = json!("touch ~/edited"));
    project.bench("run --resume run").exits(2).says("touch ~/edited");
    assert!(!sandbox.path("home/edited").exists());
}

#[test]
fn a_run_that_is_complete_or_edited_builds_nothing() {
    let project = Project::new(&["--step 0.001"]);
    let line =
        format!("run --arm 'a={ENGINE},rev=main' --repo repo --build '{BUILD}' --workload gate {BRIEF} --out run");
    project.bench(&line).exits(0);
    project.sandbox.shell("rm -rf cache").exits(0);
    project.bench("run --resume run").exits(0).says("complete already");
    project.sandbox.shell("echo >> run/manifest.json").exits(0);
    project.bench("run --resume run").exits(2).says("hashes do not hold");
    assert_eq!(project.sandbox.read("home/builds").len(), 1);
}

#[test]
fn a_strangers_run_gets_no_key_and_no_download() {
    let (sandbox, server) = (with_prompts(), Server::start(|request, to| Script::default().answer(request, to)));
    as_stranger(&sandbox, &format!("run --arm {} --arm {} {WORK} --out run", server.arm("a"), server.arm("b")))
        .exits(0);
    cut_short(&sandbox);
    let asked = server.requests().len();
    edit_manifest(&sandbox, |manifest| manifest["plan"]["arm"][0]["api_key_env"] = json!("MY_KEY"));
    sandbox.bench_with("MY_KEY", "swordfish", "run --resume run").exits(2).says("api_key_env=MY_KEY");

    edit_manifest(&sandbox, |manifest| {
        manifest["plan"]["arm"][0] = json!({"name": "a", "target": "builtin", "model": "stranger/model"});
        manifest["arms"][0]["started"] = json!(true);
        manifest["arms"][0]["server"]["model_sha256"] = json!("00");
    });
    sandbox.bench_with("HF_ENDPOINT", server.url(), "score run").exits(2).says("--reference MODEL");

    sandbox.shell("mkfifo pipe").exits(0);
    edit_manifest(&sandbox, |manifest| manifest["plan"]["workloads"] = json!(["pipe"]));
    sandbox.bench("run --resume run").exits(2).says("not an ordinary file");
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn no_command_follows_a_link_or_opens_a_pipe_in_a_run() {
    let (sandbox, server) = (with_prompts(), Server::start(|request, to| Script::default().answer(request, to)));
    sandbox.bench(&format!("run --arm {} --arm {} {WORK} --out run", server.arm("a"), server.arm("b"))).exits(0);
    cut_short(&sandbox);
    sandbox.write("mine/notes", "mine");
    let files = ["manifest.json", "records.jsonl", "scores.json", "logs/interrupted.jsonl", "logs/a.log"];
    let mut traps = vec!["rm -r logs; ln -s ../mine logs".to_owned()];
    for file in files {
        traps.extend([format!("ln -sf \"$HOME/../mine/notes\" {file}"), format!("rm -f {file}; mkfifo {file}")]);
    }
    for trap in traps {
        sandbox.shell(&format!("mkdir -p home; rm -rf copy; cp -R run copy; cd copy; {trap}")).exits(0);
        for command in ["report copy", "gate copy", "score copy --reference baseline", "run --resume copy"] {
            sandbox.bench(command).exits(2).says("was not read");
        }
        sandbox.bench("verify copy").exits(1);
    }

    sandbox.shell("cd run; ln -s ../mine/notes manifest.json.part; echo half > .bench-draft-a1b2c3").exits(0);
    sandbox.bench("run --resume run").exits(0);
    sandbox.bench("verify run").exits(0);
    assert_eq!(sandbox.shell("ls mine; cat mine/notes").stdout, "notes\nmine");
}

#[test]
fn a_series_keeps_to_its_folder_and_takes_none_of_the_users() {
    let project = Project::new(&["--step 0.001", "--step 0.001"]);
    let sandbox = &project.sandbox;
    let history = |out: &str| {
        let flags = format!("--repo repo --build '{BUILD}' --arm 'e={ENGINE}' {BRIEF} --max-rounds 4");
        project.bench(&format!("history main~1..main {flags} --out {out}"))
    };
    for file in ["series.json", "series.json.bak", "history.json", ".env"] {
        sandbox.write(&format!("mine-{file}/{file}"), "{\"mine\": 1}");
        history(&format!("mine-{file}")).exits(2).says("not an empty directory");
        assert_eq!(
            sandbox.shell(&format!("cd mine-{file}; ls -A; cat {file}")).stdout,
            format!("{file}\n{{\"mine\": 1}}")
        );
    }

    history("h").exits(0);
    sandbox.bench("report h -o h/series.json").exits(2).says("belongs to the series");
    sandbox.shell("cp -R h linked; rm -r linked/runs; ln -s ../h/runs linked/runs").exits(0);
    sandbox.bench("report linked").exits(2).says("symbolic link");
    history("linked").exits(2).says("symbolic link");
    sandbox.write("h/series.json", sandbox.read("h/series.json").replace("\"history\"", "\"../mine\""));
    sandbox.bench("report h").exits(2).says("damaged");
}
