//! What the first release stored still opens, verifies and resumes. `tests/fixtures/first-release/make` lists it.

use serde_json::json;

use crate::support::*;

const RUNS: &str = "tasks load rate context matrix agent vision named failures interrupted shard-1 shard-2";

fn stored() -> Sandbox {
    let dir = Sandbox::new();
    dir.copy("tests/fixtures/first-release/stored.tar.gz", "stored.tar.gz");
    dir.shell("tar -xzf stored.tar.gz").exits(0);
    dir
}

/// Each report's file, inputs and flags.
fn reports(dir: &Sandbox) -> Vec<[String; 3]> {
    let fields = |line: &str| line.split('|').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
    dir.read("reports.txt").lines().map(fields).collect()
}

#[test]
fn every_run_verifies_and_what_today_corrects_is_listed() {
    let dir = stored();
    assert_eq!(dir.bench(&format!("verify {RUNS}")).exits(0).stdout.matches("reproduce summary.json").count(), 12);
    dir.bench("verify named").exits(0).prints("corrected since").prints("correct is false, but today's is null");
}

#[test]
fn a_figure_that_today_corrects_may_not_be_edited_either() {
    let dir = stored();
    dir.write(
        "named/summary.json",
        dir.read("named/summary.json").replacen(r#""correct": false"#, r#""correct": true"#, 1),
    );
    crate::verify::make_hashes_fit(&dir, "named");
    dir.bench("verify named").exits(1).prints("correct is true, but the records give false");
}

#[test]
fn every_report_in_every_format_passes_its_check() {
    let dir = stored();
    let reports = reports(&dir);
    let mut formats: Vec<&str> = reports.iter().filter_map(|[.., flags]| flags.split(' ').nth(1)).collect();
    formats.sort_unstable();
    formats.dedup();
    assert_eq!(formats.len(), 14);
    for [file, inputs, flags] in &reports {
        dir.bench(&format!("report {inputs} {flags} -o {file} --check")).exits(0);
    }
    for host in ["README.md", "page.html"] {
        for format in ["markdown", "sentences", "table", "badge"] {
            dir.bench(&format!("report tasks --update {host} --marker {format} --format {format} --check")).exits(0);
        }
    }
}

#[test]
fn verify_finds_the_format_of_a_report_that_has_no_stamp() {
    let dir = stored();
    for inputs in ["failures", "shard-1 shard-2", "vision", "reports/load.load"] {
        let files: Vec<String> =
            reports(&dir).into_iter().filter(|it| it[1] == inputs).map(|[file, ..]| file).collect();
        let sources: String = inputs.split(' ').map(|input| format!(" --run {input}")).collect();
        let said = dir.bench(&format!("verify {}{sources}", files.join(" "))).exits(0).stdout;
        assert_eq!(said.matches("report follows from the run").count(), files.len());
    }
    dir.bench("verify README.md page.html tasks").exits(0).prints("4 reports between markers");
}

#[test]
fn an_edited_report_of_the_first_release_fails() {
    let dir = stored();
    dir.write(
        "edited.md",
        dir.read("reports/tasks.markdown").replacen("| 16 |", "| 17 |", 1).replacen("0/3", "3/3", 1),
    );
    dir.bench("verify edited.md tasks").exits(1).prints("3/3");
    dir.bench("report tasks -o edited.md --check").exits(1).says("is stale");
}

#[test]
fn an_interrupted_run_is_completed_with_its_own_markers() {
    let (dir, server) = (stored(), Script::default().quirk(Quirk::LlamaCpp).start());
    let other = Script::default().start();
    let mut manifest = dir.json("interrupted/manifest.json");
    for (arm, server) in [&server, &other].into_iter().enumerate() {
        manifest["plan"]["arm"][arm]["target"] = json!(format!("http://127.0.0.1:{}", server.port));
    }
    // A run resumes only on the kind of machine that began it.
    manifest["host"] = json!(bench::host::facts());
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
