//! What each release stored still opens, verifies and resumes. `tests/fixtures/*-release/make` lists it.

use serde_json::json;

use crate::support::*;

const RUNS: &str = "tasks load rate context matrix agent vision named failures interrupted shard-1 shard-2";

const SECOND_RUNS: &str =
    "tasks load context matrix agent vision turns failures gated scored planned interrupted shard-1 shard-2";

fn stored(release: &str) -> Sandbox {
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
