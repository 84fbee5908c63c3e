//! What each release stored still opens, verifies and resumes. `tests/fixtures/*-release/make` lists it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;
use crate::verify::follow_the_advice;

const RUNS: &str = "tasks load rate context matrix agent vision named failures interrupted shard-1 shard-2";

const SECOND_RUNS: &str =
    "tasks load context matrix agent vision turns failures gated scored planned interrupted shard-1 shard-2";

pub fn stored(release: &str) -> Sandbox {
    let dir = Sandbox::new();
    dir.copy(&format!("tests/fixtures/{release}-release/stored.tar.gz"), "stored.tar.gz");
    dir.shell("tar -xzf stored.tar.gz").exits(0);
    dir
}

#[test]
fn every_run_verifies_and_what_today_corrects_is_listed() {
    let dir = stored("first");
    assert_eq!(dir.bench(&format!("verify {RUNS}")).exits(0).stdout.matches("reproduce summary.json").count(), 12);
    dir.bench("verify named").exits(0).prints("corrected since").prints("correct is false, but today's is null");
}

#[test]
fn a_figure_that_today_corrects_may_not_be_edited_either() {
    let dir = stored("first");
    dir.write(
        "named/summary.json",
        dir.read("named/summary.json").replacen(r#""correct": false"#, r#""correct": true"#, 1),
    );
    crate::verify::make_hashes_fit(&dir, "named");
    dir.bench("verify named").exits(1).prints("correct is true, but the records give false");
}

#[test]
fn an_interrupted_run_is_completed_with_its_own_markers() {
    let (dir, server) = (stored("first"), Script::default().quirk(Quirk::LlamaCpp).start());
    let other = Script::default().start();
    let mut manifest = dir.json("interrupted/manifest.json");
    for (arm, server) in [&server, &other].into_iter().enumerate() {
        manifest["plan"]["arm"][arm]["target"] = json!(format!("http://127.0.0.1:{}", server.port));
    }
    // A run resumes only on the kind of machine that began it.
    manifest["host"] = json!(bench::internal::host_facts());
    // As if it had been killed, since the servers' ports have changed.
    dir.shell("rm interrupted/SHA256SUMS interrupted/summary.json && mkdir home && cp two.jsonl home/").exits(0);
    dir.write("interrupted/manifest.json", manifest.to_string());
    let finished = dir.read("interrupted/records.jsonl");

    dir.bench("run --resume interrupted").exits(0);
    assert!(!finished.is_empty() && dir.read("interrupted/records.jsonl").starts_with(&finished));
    let records = dir.json_lines("interrupted/records.jsonl");
    assert_eq!(records.len(), 8);
    assert!(
        records
            .iter()
            .all(|record| record["request"]["body"]["messages"][0]["content"].as_str().unwrap().starts_with('['))
    );
    dir.bench("verify interrupted").exits(0);
}

#[test]
fn every_run_of_the_second_release_verifies() {
    let said = stored("second").bench(&format!("verify {SECOND_RUNS}")).exits(0).stdout;
    assert_eq!(said.matches("reproduce summary.json").count(), 14);
}

#[test]
fn every_stored_file_of_figures_verifies_and_no_stored_words_do() {
    const FIGURES: [&str; 7] = ["json", "csv", "tasks", "matrix", "context", "load", "single"];
    for release in ["first", "second"] {
        let (dir, mut groups) = (stored(release), BTreeMap::<(String, bool), Vec<String>>::new());
        for line in dir.read("reports.txt").lines() {
            let [file, inputs, _] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let is_figures = FIGURES.contains(&file.rsplit('.').next().unwrap());
            groups.entry((inputs.replace(' ', " --run "), is_figures)).or_default().push(file.to_owned());
        }
        assert!(groups.len() > 20);
        for ((inputs, is_figures), files) in groups {
            let (exit, opening) = if is_figures { (0, "ok") } else { (2, "not checked") };
            let said = dir.bench(&format!("verify {} --run {inputs}", files.join(" "))).exits(exit).stdout;
            assert!(files.iter().all(|file| said.contains(&format!("{opening}: {file}:"))), "{said}");
        }
    }
}

#[test]
fn stored_words_can_be_written_again_as_verify_says() {
    let dir = stored("second");
    for (file, run) in [("README.md", "tasks"), ("reports/card.png", "tasks"), ("reports/history.html", "history")] {
        follow_the_advice(&dir, file, run);
    }
    dir.bench("verify reports/card.png tasks").prints("the name of arm `ours`: Acme");
}

#[test]
fn no_figure_or_doubt_of_a_stored_file_may_be_edited_or_dropped() {
    let dir = stored("second");
    dir.bench("verify reports/tasks.tasks tasks").exits(0).prints("corrected since").prints("geomean is");
    let edits: [(&str, &str, Value); 13] = [
        ("reports/failures.tasks", "/claims/headline_x", json!(9)),
        ("reports/failures.tasks", "/claims/median_x", json!(9.0)),
        ("reports/failures.tasks", "/provenance/sets/scripted/left_out_of_claims", json!(["short"])),
        ("reports/failures.tasks", "/machine", json!("A slower one")),
        ("reports/failures.json", "/warnings", json!([])),
        ("reports/failures.json", "/cells/0/ttft_s", json!(0.001)),
        ("history/history.json", "/changes", json!([])),
        ("history/history.json", "/commits/2/decode_x", json!(0.99)),
        ("bisect/bisect.json", "/first_bad", json!("55355544765c5bc1ca5b5c796a9dbf99c9d51386")),
        ("bisect/bisect.json", "/culprits", json!([])),
        ("bisect/bisect.json", "/steps/3/rounds", json!(24)),
        ("tune/tune.json", "/best/step", json!("0.08")),
        ("tune/tune.json", "/ranking/0/decode_x", json!(9.0)),
    ];
    for (file, pointer, value) in edits {
        let (original, mut edited) = (dir.read(file), dir.json(file));
        *edited.pointer_mut(pointer).unwrap() = value;
        dir.write(file, edited.to_string());
        let (folder, _) = file.split_once('/').unwrap();
        let line = if folder == "reports" { format!("verify {file} failures") } else { format!("verify {folder}") };
        assert_eq!(dir.bench(&line).code, Some(1), "{file} {pointer}");
        dir.write(file, original);
    }
    dir.write("short.csv", dir.read("reports/tasks.csv").trim_end().rsplit_once('\n').unwrap().0);
    dir.bench("verify short.csv tasks").exits(1).prints("[5] is missing");
}

#[test]
fn a_stored_history_bisection_and_tuning_verify_and_go_on() {
    let dir = stored("second");
    for job in ["history", "bisect", "tune"] {
        dir.bench(&format!("verify {job}")).exits(0).prints(&format!("they reproduce {job}.json"));
    }
    dir.bench("report history").exits(0).prints("the decode rate fell by 80.").prints("in 3 commits");

    let programs = Sandbox::scripted_server().with_file_name("");
    let go_on = |line: &str| {
        let setup = format!("export HOME=$PWD BENCH_CACHE_DIR=$PWD/cache PATH={}:$PATH", programs.display());
        dir.shell(&format!("{setup}; . ./series.sh; {line}")).exits(0)
    };
    let stored_runs = || dir.shell("cat history/runs/3da52aa6*/SHA256SUMS bisect/runs/*-speed-1/SHA256SUMS").stdout;
    let before = stored_runs();
    go_on("follow history main~5..main").prints("Better: the decode rate rose").says("Measuring runs/c397a82e");
    go_on("follow bisect main~5..main~1").prints("First bad commit: 3da52aa6");
    assert_eq!(stored_runs(), before);
    // This build of the engine is not the one that was tuned.
    go_on("tune").says("the engine's program has changed").prints("Best: step=0.01");
    for job in ["history", "bisect", "tune"] {
        dir.bench(&format!("verify {job}")).exits(0);
        assert_eq!(dir.json(&format!("{job}/series.json"))["definitions"], 3);
    }
    dir.shell("grep -L '\"workload\": \"gate\"' history/runs/*/manifest.json | wc -l | grep -x ' *0'").exits(0);
}

#[test]
fn a_stored_manifest_keeps_its_keys_and_its_plans_hash() {
    for (release, runs) in [("first", RUNS), ("second", SECOND_RUNS)] {
        let dir = stored(release);
        for file in runs.split(' ').map(|run| format!("{run}/manifest.json")) {
            let manifest = bench::internal::Manifest::parse(&dir.read(&file)).unwrap();
            assert_eq!(manifest.plan.sha256(&manifest.workloads), manifest.plan_sha256, "{release} {file}");
            if release == "second" {
                assert_eq!(json!(manifest.stored()), dir.json(&file), "{file}");
            }
        }
    }
}
