//! No secret reaches a run's files, and no ordinary word is taken for one.

use serde_json::json;

use crate::commits::{BRIEF, BROKEN, BUILD, ENGINE, Project};
use crate::run::with_prompts;
use crate::support::{Finished, Sandbox, Script, Server};

const WORK: &str = "--rounds 1 --warmup 0 --rest 0 --out run";

#[track_caller]
fn assert_kept_out(sandbox: &Sandbox, finished: &Finished, secret: &str) {
    assert!(!finished.stdout.contains(secret) && !finished.stderr.contains(secret), "{finished:?}");
    let found = sandbox.shell(&format!("grep -rF -e {secret} run"));
    assert_eq!(found.code, Some(1), "{}{}", found.stdout, found.stderr);
}

/// Streams back the request's headers, query and fields, three characters at a time.
fn echoing() -> Server {
    Server::start(|request, connection| {
        if !request.path.ends_with("completions") {
            return Script::default().answer(request, connection);
        }
        connection.begin_stream()?;
        for piece in format!("{:?} {} {}", request.headers, request.query, request.body).as_bytes().chunks(3) {
            connection.event(json!({"choices": [{"delta": {"content": String::from_utf8_lossy(piece)}}]}))?;
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        connection.event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}))?;
        connection.end_stream()
    })
}

#[test]
fn a_secret_in_a_started_arms_command_is_kept_out_of_the_manifest_and_the_log() {
    for secret in ["Zq7sEcReT9w1xYz", "swordfish"] {
        let sandbox = with_prompts();
        sandbox.write(
            "serve.sh",
            format!("echo \"$@ $HF_TOKEN\"; exec {} --port $1", Sandbox::scripted_server().display()),
        );
        let script = format!("cd . && HF_TOKEN={secret}a exec sh serve.sh {{port}} --api-key {secret}b {secret}c");
        let more = format!("-hft {secret}d --header \"Authorization: Bearer {secret}e\"");
        let arm = format!("a=command,command={}", json!(["sh", "-c", format!("{script} {more}")]));
        let line = format!("run --arm {} --workload two.jsonl {WORK}", shlex::try_quote(&arm).unwrap());
        let finished = sandbox.bench(&line).exits(0);
        assert_kept_out(&sandbox, &finished, secret);
        assert!(sandbox.read("run/logs/a.log").contains("--api-key [secret] [secret] -hft [secret]"));
    }
}

#[test]
fn a_secret_that_a_reply_echoes_is_masked_wherever_it_was_given() {
    let (sandbox, server) = (Sandbox::new(), echoing());
    let secret = "Zq7sEcReT9w1xYz";
    let row = json!({"prompt": format!("Is {secret}k my key?"), "request": {"api_key": format!("{secret}w")}});
    sandbox.write("w.jsonl", row.to_string());
    let keys = format!("api_key_env=MINE,headers.X-Door={secret}h,request.extra.accessToken={secret}r");
    let line = format!("run --arm 'a={}/v1?code={secret}q,{keys}' --workload w.jsonl {WORK}", server.url());
    let finished = sandbox.bench_with("MINE", format!("{secret}k"), &line).exits(0);
    assert_kept_out(&sandbox, &finished, secret);

    let record: bench::internal::Record = serde_json::from_str(&sandbox.read("run/records.jsonl")).unwrap();
    let text = record.reply.text();
    assert!(!text.contains("Zq7") && text.matches(&"*".repeat(secret.len() + 1)).count() == 6, "{text}");
    assert_eq!(server.completions()[0]["api_key"], format!("{secret}w"));

    sandbox.bench_with("MINE", format!("{secret}k"), "run --resume run").exits(2).says("held a secret");
    sandbox.bench_with("MINE", format!("{secret}k"), &format!("{line} --resume run")).exits(0);
}

#[test]
fn a_secret_in_a_users_preset_file_is_kept_out() {
    let sandbox = with_prompts();
    sandbox.write("serve.sh", format!("echo \"$@\"; exec {} --port $1", Sandbox::scripted_server().display()));
    let launch = "launch.args = ['serve.sh', '{port}', '--token', 'hunter22a']";
    sandbox.write("config/presets/mine.toml", format!("bin = 'sh'\n{launch}\nrequest.always.api_key = 'hunter22b'"));
    let finished = sandbox.bench(&format!("run --arm a=mine --workload two.jsonl {WORK}")).exits(0);
    assert_kept_out(&sandbox, &finished, "hunter22");
}

#[test]
fn a_placeholder_key_spoils_no_name_and_no_reply() {
    let server = Script { model: "llama-latest".into(), ..Script::default() }.start();
    for key in ["lm-studio", "test", "latest", "the", "llama-latest"] {
        let (sandbox, arm) =
            (with_prompts(), format!("{},dialect=lm-studio,api_key_env=MY_KEY", server.arm("lm-studio")));
        sandbox.bench_with("MY_KEY", key, &format!("run --arm {arm} --workload two.jsonl {WORK}")).exits(0);
        assert_eq!(sandbox.json("run/manifest.json")["command"][3], arm);
        assert_eq!(sandbox.json_lines("run/records.jsonl")[0]["request"]["body"]["model"], "llama-latest");
        let stored = sandbox.read("run/manifest.json") + &sandbox.read("run/records.jsonl");
        assert!(["[secret]", "[hidden]", "**"].iter().all(|mark| !stored.contains(mark)), "{key}: {stored}");
    }
}

#[test]
fn a_tuning_neither_stores_nor_prints_a_key_from_a_header_or_a_varied_one() {
    let program = Sandbox::scripted_server();
    let server = format!("command=sh -c \"exec {} --port {{port}}\"", program.display());
    let arm = format!("a=command,{server},args=--api-key {{k}},headers.Authorization=Bearer Zq7sEcReT9w1xYz");
    let sandbox = with_prompts();
    let finished = sandbox
        .bench(&format!("tune --arm '{arm}' --vary k=swordfish,marmalade,gooseberry --workload two.jsonl {WORK}"));
    assert!(sandbox.path("run/tune.json").exists(), "{finished:?}");
    for secret in ["Zq7sEcReT9w1xYz", "swordfish", "marmalade", "gooseberry"] {
        assert_kept_out(&sandbox, &finished, secret);
    }
}

#[test]
fn a_key_in_a_commits_subject_or_a_repositorys_address_is_kept_out() {
    let project = Project::new(&["--step 0.001"]);
    let subject = "Fetch from https://me:open-sesame@hub.example/m with hf_abcDEFghiJKLmnoPQRstuVWX or Zq7sEcReT9w1xYz";
    let commit =
        format!("git -C repo -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m '{subject}'");
    project.sandbox.shell(&commit).exits(0);
    let history = format!("history main~1..main --build '{BUILD}' --arm 'e={ENGINE}' {BRIEF} --max-rounds 4 --out run");
    let run = |repo: &str| {
        project.sandbox.shell(&format!("MY_TOKEN=Zq7sEcReT9w1xYz BENCH_CACHE_DIR=cache bench {history} --repo {repo}"))
    };
    let refused = run("https://me:open-sesame@git.example/o/r").exits(2).says("clone the repository");
    let finished = run("repo").exits(0);
    assert_kept_out(&project.sandbox, &refused, "open-sesame");
    for secret in ["open-sesame", "hf_abcDEF", "Zq7sEcReT9w1xYz"] {
        assert_kept_out(&project.sandbox, &finished, secret);
    }
    project.bench("verify run").exits(0);
}

#[test]
fn a_home_behind_a_link_is_stored_as_a_tilde() {
    let (sandbox, server) = (with_prompts(), echoing());
    sandbox.shell("mkdir -p var/alice; ln -s var people; cp two.jsonl var/alice").exits(0);
    let line = format!("bench run --arm {} --workload two.jsonl {WORK}", server.arm("a"));
    sandbox.shell(&format!("export HOME=$PWD/people/alice; cd && {line}")).exits(0);
    sandbox.shell("grep -r alice var/alice/run").exits(1);
}

#[test]
fn a_private_history_shows_its_changes_without_subjects_or_logs() {
    let project = Project::new(&["--step 0.015", BROKEN, "--step 0.075"]);
    let flags = format!("--repo repo --build '{BUILD}' --arm 'e={ENGINE}' {BRIEF} --metric decode --tolerance 45%");
    project.bench(&format!("history main~2..main {flags} --out h")).exits(0);
    project.bench("report h --format json").exits(0).prints("no such header").prints("change 2");
    for format in ["table", "markdown", "html", "json"] {
        let report = project.bench(&format!("report h --private --format {format}")).exits(0).prints("fell by").stdout;
        assert!(!report.contains("no such header") && !report.contains("@all"), "{report}");
    }
}
