//! `bench gate` on runs with fixed figures, and `bench run --gate` against scripted servers.

use bench::internal::Arm;
use bench::internal::CaseInfo;
use bench::internal::{ArmIdentity, Batch, FORMAT, Failure, Manifest, Outcome, Read, Record, WorkloadIdentity};
use serde_json::{Value, json};

use crate::support::*;

fn manifest(arms: &[&str], rounds: u32) -> Manifest {
    let case = |id: &str| CaseInfo { workload: "w".into(), id: id.into(), concurrency: 1, ..Default::default() };
    let mut manifest = Manifest {
        format: FORMAT,
        rounds,
        arms: arms.iter().map(|&name| ArmIdentity { name: name.into(), ..Default::default() }).collect(),
        workloads: vec![WorkloadIdentity { name: "w".into(), sha256: "1".into() }],
        cases: vec![case("prose"), case("code")],
        ..Default::default()
    };
    manifest.plan.arms = arms.iter().map(|&name| Arm { name: name.into(), ..Default::default() }).collect();
    manifest.arms.iter_mut().for_each(|arm| arm.server.model = "model".into());
    manifest
}

/// Eleven tokens, the first after 100 ms.
fn reply(tok_s: f64) -> Record {
    let mut record = Record { batch: Some(Batch::default()), ..Default::default() };
    let read =
        |at| Read { at_ns: (1e8 + 1e9 * f64::from(at) / tok_s) as u64, text: format!(" {at}"), ..Default::default() };
    record.reply.reads = (0..11).map(read).collect();
    record.reply.finish_ns = Some(record.reply.reads[10].at_ns);
    record.reply.outcome = Outcome::Complete { finish_reason: "length".into() };
    (record.reply.usage.prompt_tokens, record.reply.usage.completion_tokens) = (Some(50), Some(11));
    record
}

/// The arm `base` decodes 100 tokens a second, and every other gives what `candidate` makes of the round.
fn store(dir: &Sandbox, name: &str, manifest: &Manifest, candidate: impl Fn(u32) -> Record) {
    let cases = manifest.shard.map_or(manifest.cases.iter().collect(), |shard| shard.cases(&manifest.cases));
    let mut lines = String::new();
    for round in 1..=manifest.rounds {
        for (arm, case) in manifest.arms.iter().flat_map(|arm| cases.iter().map(move |case| (arm, case))) {
            let record = if arm.name == "base" { reply(100.0) } else { candidate(round) };
            let record = Record { workload: "w".into(), case: case.id.clone(), arm: arm.name.clone(), round, ..record };
            lines += &(serde_json::to_string(&record).unwrap() + "\n");
        }
    }
    dir.write(&format!("{name}/manifest.json"), serde_json::to_string(manifest).unwrap());
    dir.write(&format!("{name}/records.jsonl"), lines);
}

fn run_with(candidate: impl Fn(u32) -> Record) -> Sandbox {
    let dir = Sandbox::new();
    store(&dir, "run", &manifest(&["base", "new"], 6), candidate);
    dir
}

fn failure(message: &str) -> Record {
    let mut record = reply(100.0);
    record.reply.outcome = Outcome::Failed { kind: Failure::Http, http_status: Some(500), message: message.into() };
    record
}

#[test]
fn each_verdict_has_its_exit_code() {
    run_with(|_| reply(99.0)).bench("gate run").exits(0).prints("PASS after 6 rounds");
    run_with(|_| reply(80.0)).bench("gate run").exits(1).prints("REGRESSED").prints("-20.0%");
    run_with(|_| failure("out of memory")).bench("gate run --inconclusive pass").exits(3).prints("out of memory");
    let noisy = run_with(|round| reply(if round % 2 == 0 { 90.0 } else { 110.0 }));
    noisy.bench("gate run").exits(4).prints("INCONCLUSIVE").prints("rounds would resolve the tolerance");
    noisy.bench("gate run --inconclusive pass").exits(0).prints("INCONCLUSIVE");
    store(&noisy, "brief", &manifest(&["base", "new"], 2), |_| reply(150.0));
    noisy.bench("gate brief").exits(4).prints("Two rounds can agree by chance");
}

#[test]
fn flags_override_the_policy_that_the_run_stored() {
    let dir = Sandbox::new();
    let mut manifest = manifest(&["base", "new"], 6);
    manifest.plan.gate = Some(serde_json::from_value(json!({"tolerance": "25%"})).unwrap());
    store(&dir, "run", &manifest, |_| reply(80.0));
    dir.bench("gate run").exits(0).prints("spread over 4 looks");
    dir.bench("gate run --tolerance decode=10%").exits(1);
    dir.bench("gate run --tolerance 10% --metric ttft").exits(0);
    dir.bench("gate run --floor decode=90").exits(1).prints("under the floor of 90 tok/s");
}

#[test]
fn bad_usage_is_refused_with_the_fix() {
    let dir = run_with(|_| reply(100.0));
    dir.bench("gate run --tolerance 5").exits(2).says("as in 5%");
    dir.bench("gate run --metric decod").exits(2).says("did you mean `decode`?");
    dir.bench("gate run --floor ttft=1").exits(2).says("set a ceiling");
    dir.bench("gate run --write gate.md").exits(2).says("markdown=gate.md");
    dir.bench("gate run run").exits(2).says("--against");
    dir.bench("gate nowhere").exits(2).says("does not exist");
}

#[test]
fn every_output_is_written_and_the_exit_code_still_tells() {
    let dir = run_with(|_| reply(80.0));
    let writes =
        ["markdown", "junit", "bencher", "github-bigger", "github-smaller"].map(|it| format!("--write {it}=out/{it}"));
    let printed = dir.bench(&format!("gate run --format json {}", writes.join(" "))).exits(1).says("regressed");
    let judgement: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!([&judgement["verdict"], &judgement["tests"][1]["verdict"]], ["regressed", "pass"]);
    assert!(dir.read("out/markdown").contains("| decode rate, 2 cases | regressed | -20.0% |"));
    let table = dir.bench("gate run").stdout;
    assert!(
        table.lines().any(|line| line.contains("regressed") && line.contains("-20.0%") && line.len() <= 80),
        "{table}"
    );
    // The decode rate and the end-to-end time fail on the geomean and on both cases. The TTFT passes.
    assert!(dir.read("out/junit").contains(r#"tests="7" failures="6" errors="0""#));
    let measure = json!({"value": 80.0, "lower_value": 80.0, "upper_value": 80.0});
    assert_eq!(dir.json("out/bencher")["w/code/new"]["decode_tok_s"], measure);
    for (file, unit, figures) in [("out/github-bigger", "tok/s", 4), ("out/github-smaller", "s", 8)] {
        let entries = dir.json(file);
        assert_eq!(
            entries.as_array().unwrap().iter().map(|entry| &entry["unit"]).collect::<Vec<_>>(),
            vec![unit; figures]
        );
    }
}

#[test]
fn a_comment_opens_with_the_verdict_and_calls_a_gain_a_gain() {
    let comment = |tok_s: f64| run_with(|_| reply(tok_s)).bench("gate run --format markdown").stdout;
    let slower = comment(80.0);
    assert_eq!(slower.lines().next(), Some("**bench gate: regressed.** Decode rate -20.0%, from base to new."));
    let (shown, folded) = slower.split_once("<details>").unwrap();
    assert!(shown.contains("| decode rate | 100.0 tok/s | 80.0 tok/s | -20.0% (") && shown.contains("Model: model"));
    assert!(folded.contains("Detectable") && !shown.contains("Detectable"));
    assert!(comment(125.0).starts_with("**bench gate: pass.** A gain: decode rate +25.0%, from base to new."));
    assert!(!comment(100.0).contains(" gain"));
}

#[test]
fn exports_leave_out_what_was_not_measured() {
    let dir = run_with(|_| failure("no"));
    dir.bench("gate run --format github-bigger -o rates.json --write bencher=bmf.json").exits(3);
    assert_eq!(dir.json("rates.json").as_array().unwrap().len(), 2);
    assert!(!dir.read("bmf.json").contains("new"));
}

#[test]
fn a_servers_words_stay_text() {
    let dir = run_with(|_| failure("<b>|[x](y) @all \u{1b}[2J\u{ffff}"));
    let printed = dir.bench("gate run --write markdown=md --write junit=xml").exits(3);
    for output in [printed.stdout, dir.read("md"), dir.read("xml")] {
        assert!(!output.contains('\u{1b}'), "{output}");
    }
    assert!(["<b>", "[x]", "@all"].iter().all(|markup| !dir.read("md").contains(markup)));
    assert!(["<b>", "\u{ffff}"].iter().all(|markup| !dir.read("xml").contains(markup)));
}

#[test]
fn shards_are_judged_together_or_not_at_all() {
    let dir = Sandbox::new();
    for (name, shard, tok_s) in [("one", "1/2", 100.0), ("two", "2/2", 70.0)] {
        let manifest = Manifest { shard: Some(shard.parse().unwrap()), ..manifest(&["base", "new"], 6) };
        store(&dir, name, &manifest, |_| reply(tok_s));
    }
    dir.bench("gate two one").exits(1).prints("decode rate, 2 cases");
    dir.bench("gate one").exits(2).says("shard 2/2");
    dir.bench("gate one two one").exits(2).says("twice");
}

#[test]
fn a_stored_run_is_the_weaker_test() {
    let dir = Sandbox::new();
    store(&dir, "old", &manifest(&["engine"], 8), |_| reply(100.0));
    store(&dir, "same", &manifest(&["engine"], 4), |_| reply(99.0));
    store(&dir, "slow", &manifest(&["renamed"], 4), |_| reply(80.0));
    dir.bench("gate same").exits(3).prints("no candidate");
    dir.bench("gate same --against old --same-output").exits(0).prints("weaker test");
    dir.bench("gate slow --against old").exits(1).prints("renamed against stored:engine");

    let mut other_prompts = reply(100.0);
    other_prompts.request.prompt_sha256 = "other".into();
    store(&dir, "reseeded", &Manifest { seed: 7, ..manifest(&["engine"], 4) }, |_| other_prompts.clone());
    dir.bench("gate reseeded --against old").exits(4).says("--seed 0");
    dir.bench("gate reseeded --against old --reference none").exits(0);
    dir.bench("gate reseeded --against old --same-output").exits(3).prints("no output to compare");
}

#[test]
fn a_stored_run_of_other_work_or_hardware_is_refused() {
    let dir = Sandbox::new();
    store(&dir, "old", &manifest(&["engine"], 4), |_| reply(100.0));
    let changed = |change: fn(&mut Manifest)| {
        let mut manifest = manifest(&["engine"], 4);
        change(&mut manifest);
        store(&dir, "new", &manifest, |_| reply(100.0));
        dir.bench("gate new --against old").exits(3)
    };
    changed(|it| it.arms[0].server.model = "other".into()).prints("other weights");
    changed(|it| it.workloads[0].sha256 = "2".into()).prints("workloads differ");
    changed(|it| it.cases[0].max_tokens = 8).prints("workloads differ");
    changed(|it| it.host.chip = Some("Apple M4".into())).prints("hosts differ");
    dir.bench("gate new --against old --any-host").exits(0);
}

#[test]
fn a_gated_run_fails_on_a_slower_server_and_is_judged_alike_later() {
    let [fast, slow] = [0.01, 0.04].map(|step| Script::default().tokens(12).step(step).start());
    let dir = Sandbox::new();
    let arms = format!("--arm {} --arm {}", fast.arm("old"), slow.arm("new"));
    let ran = dir
        .bench(&format!("run {arms} --gate --only prose --metric decode --warmup 0 --out run --write json=then.json"));
    ran.exits(1).prints("new against old, on regression");
    dir.bench("gate run --format json -o now.json").exits(1);
    assert_eq!(dir.read("now.json"), dir.read("then.json"));
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_any_request() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    let run = format!("run --arm {} --arm {} --gate --out run", server.arm("old"), server.arm("new"));
    dir.bench(&format!("{run} --write markdown=run/gate.md")).exits(2).says("inside the run");
    dir.bench(&format!("{run} --write junit=reports/")).exits(2).says("is a directory");
    assert!(server.completions().is_empty() && !dir.path("run").exists());
}

#[test]
fn a_place_that_cannot_be_written_is_refused_and_runs_that_start_together_get_a_folder_each() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    let arms = format!("--arm {} --arm {}", server.arm("old"), server.arm("new"));
    dir.write("file", "");
    dir.bench(&format!("run {arms} --gate --write junit=file/gate.xml")).exits(2).says("is not a directory");
    assert!(server.completions().is_empty() && !dir.path("results").exists());

    let line = format!("run {arms} --workload gate --only prose --rounds 1 --warmup 0");
    for mut run in [(); 5].map(|()| dir.spawn(&line)) {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(dir.path("results").read_dir().unwrap().count(), 5);
}

#[test]
fn a_run_that_measured_nothing_fails() {
    let (dir, server) = (Sandbox::new(), Script { context: Some(1), ..Script::default() }.start());
    dir.bench(&format!("run --arm {} --workload gate --rounds 1 --warmup 0", server.arm("a")))
        .exits(3)
        .says("nothing was measured");
}
