//! `bench verify` on runs, and on reports given their run.

use std::{fs, os};

use bench::internal::{hash_of_bytes, hash_of_file};
use serde_json::{Value, json};

use crate::report::{TEXT_FORMATS, with_fixture};
use crate::support::*;

const FILES: [&str; 5] = ["manifest.json", "records.jsonl", "summary.json", "logs/base.log", "SHA256SUMS"];

pub fn make_hashes_fit(dir: &Sandbox, run: &str) {
    let line = |line: &str| format!("{}  {}\n", hash_of_file(&dir.path(run).join(&line[66..])).unwrap(), &line[66..]);
    let sums = format!("{run}/SHA256SUMS");
    dir.write(&sums, dir.read(&sums).lines().map(line).collect::<String>());
}

fn edited(file: &str, edit: impl FnOnce(&mut Value)) -> Sandbox {
    let dir = with_fixture();
    let mut value = dir.json(file);
    edit(&mut value);
    dir.write(file, value.to_string());
    make_hashes_fit(&dir, "run");
    dir
}

fn scale(figure: &mut Value, factor: f64) {
    *figure = json!(figure.as_f64().unwrap() * factor);
}

/// If this fails after a change to the definitions, the change belongs in a new `model::Definitions`.
#[test]
fn a_run_of_format_1_always_opens_and_verifies_wherever_it_is_moved() {
    let dir = with_fixture();
    assert_eq!(dir.json("run/manifest.json")["format"], 1);
    dir.write("run/.DS_Store", "the Finder's");
    dir.bench("verify run").exits(0).prints("ok: run: 5 files match their hashes");
    dir.bench("report run").exits(0).prints("greet");
}

/// Published reports are checked with later releases too, so only a corrected result may change their bytes.
#[test]
fn reports_of_the_first_release_still_verify() {
    let dir = with_fixture();
    dir.copy("tests/fixtures/reports-v1", "reports");
    let verified = dir.shell("bench verify run reports/*").exits(0).stdout;
    assert_eq!(verified.matches("follows from the run").count(), 6);
}

#[test]
fn a_changed_byte_or_a_missing_file_is_named() {
    for name in FILES {
        let (dir, file) = (with_fixture(), format!("run/{name}"));
        let original = fs::read(dir.path(&file)).unwrap();
        for at in [0, original.len() / 2, original.len() - 1] {
            let mut bytes = original.clone();
            bytes[at] ^= 1;
            dir.write(&file, bytes);
            dir.bench("verify run").exits(1).prints(name);
        }
        fs::remove_file(dir.path(&file)).unwrap();
        dir.bench("verify run").exits(1).prints(&format!("{name} is missing"));
    }
}

#[test]
fn a_file_that_is_not_listed_fails() {
    let dir = with_fixture();
    dir.write("run/logs/extra.log", "");
    let sums = dir.read("run/SHA256SUMS");
    dir.write(
        "run/SHA256SUMS",
        sums.split_inclusive('\n').filter(|line| !line.contains("records")).collect::<String>(),
    );
    dir.bench("verify run").exits(1).prints("logs/extra.log is not listed").prints("records.jsonl is not listed");
}

#[test]
fn an_edited_figure_fails_although_the_hashes_fit() {
    let geomean =
        |factor| edited("run/summary.json", |it| scale(&mut it["comparisons"][0]["decode"]["geomean"], factor));
    geomean(1.000001).bench("verify run").exits(1).prints("summary.json: comparisons[0].decode.geomean is");
    // As on a platform whose `exp` differs in the last bits.
    geomean(1.0 + 1e-13).bench("verify run").exits(0);

    let dir = edited("run/summary.json", |summary| summary["cells"][1]["flags"] = json!([]));
    dir.bench("verify run").exits(1).prints("cells[1].flags[0] is missing");
}

#[test]
fn neither_an_invented_derivation_nor_a_repeated_key_hides_an_edit() {
    let dir = edited("run/summary.json", |summary| {
        summary["derivation_sha256"] = hash_of_bytes("older").into();
        scale(&mut summary["cells"][0]["ttft_s"], 2.0);
    });
    dir.bench("verify run").exits(1).prints("derivation_sha256 is").prints("cells[0].ttft_s is");

    let dir = with_fixture();
    dir.write(
        "run/summary.json",
        dir.read("run/summary.json").replacen("\"geomean\":", "\"geomean\": 9, \"geomean\":", 1),
    );
    make_hashes_fit(&dir, "run");
    dir.bench("verify run").exits(1).prints("repeats a key");
}

#[test]
fn a_dropped_record_fails_although_the_hashes_fit() {
    let dir = with_fixture();
    dir.write("run/records.jsonl", dir.read("run/records.jsonl").split_once('\n').unwrap().1);
    make_hashes_fit(&dir, "run");
    dir.bench("verify run").exits(1).prints("sources[0].sha256 is").prints(".requests is");
}

#[test]
fn no_path_or_link_leads_outside_the_run() {
    let dir = with_fixture();
    let (outside, sums) = (dir.write("outside", "text"), dir.read("run/SHA256SUMS"));
    for name in ["../outside", outside.to_str().unwrap()] {
        dir.write("run/SHA256SUMS", format!("{sums}{}  {name}\n", hash_of_bytes("text")));
        dir.bench("verify run").exits(1).prints("leads outside the run");
    }
    for name in ["records.jsonl", "logs"] {
        let dir = with_fixture();
        fs::rename(dir.path("run").join(name), dir.path(name)).unwrap();
        os::unix::fs::symlink(dir.path(name), dir.path("run").join(name)).unwrap();
        dir.bench("verify run").exits(1).prints("is reached by a symbolic link");
    }
}

#[test]
fn a_newer_format_asks_for_an_upgrade_and_other_input_is_explained() {
    let dir = edited("run/manifest.json", |manifest| manifest["format"] = 2.into());
    dir.bench("verify run").exits(2).says("has format version 2").says("upgrade bench");
    dir.bench("verify run/logs").exits(2).says("is not a run");
    dir.write("report.md", "# A report");
    dir.bench("verify report.md").exits(2).says("give its run");
}

/// The fixture's lead ratio as `format` writes it, and the same a little better.
fn result_in(dir: &Sandbox, format: &str) -> [String; 2] {
    let summary = dir.json("run/summary.json");
    let (comparison, cell) = (&summary["comparisons"][0], &summary["cells"][1]);
    let (figure, show): (&Value, fn(f64) -> String) = match format {
        "json" | "csv" | "tasks" => (&comparison["rows"][0]["decode_x"], |ratio| ratio.to_string()),
        "single" => (&cell["rounds"][0]["decode_tok_s"], |rate| rate.to_string()),
        "matrix" => (&cell["decode_tok_s"], |rate| format!("{rate:.1}")),
        _ => (&comparison["decode"]["geomean"], |ratio| format!("{:.2}×", (100.0 * ratio).floor() / 100.0)),
    };
    [1.0, 1.1].map(|factor| show(factor * figure.as_f64().unwrap()))
}

#[test]
fn every_report_follows_from_its_run_until_a_result_changes() {
    let dir = with_fixture();
    for format in TEXT_FORMATS.iter().chain(&["tasks", "matrix", "single"]) {
        let private = dir.bench(&format!("report run --format {format} --private")).exits(0).stdout;
        dir.write("private", private);
        let report = dir.bench(&format!("report run --format {format}")).exits(0).stdout;
        dir.write("report", format!("\u{feff}{}", report.replace('\n', "\r\n")));
        dir.bench("verify report private --run run").exits(0).prints(&format!("this {format} report follows"));

        let [result, better] = result_in(&dir, format);
        assert!(report.contains(&result), "{format} lacks {result}");
        dir.write("report", report.replacen(&result, &better, 1));
        dir.bench("verify run report").exits(1).prints("mismatch: report");
    }
}

#[test]
fn another_version_may_word_a_report_otherwise_but_not_change_a_figure_or_a_verdict() {
    let dir = with_fixture();
    let stamp = |version| format!("bench:stamp {version} ");
    for format in ["table", "markdown", "html", "svg", "badge", "claims", "sentences"] {
        let ours = dir.bench(&format!("report run --format {format}")).exits(0).stdout;
        let reworded = ours.replace("95% interval", "95% range").replace("font-size", "font-weight");
        assert_ne!(reworded, ours, "{format}");
        dir.write("report", &reworded);
        dir.bench("verify run report").exits(1);

        let theirs = reworded.replace(&stamp(env!("CARGO_PKG_VERSION")), &stamp("0.9.0"));
        dir.write("report", &theirs);
        dir.bench("verify run report").exits(0).prints("its wording and drawings were not compared");
        dir.bench(&format!("report run --format {format} -o report --check")).exits(0);

        let [result, better] = result_in(&dir, format);
        for (from, to) in [(&*result, &*better), ("faster", "slower")] {
            assert!(theirs.contains(from), "{format} lacks {from}");
            dir.write("report", theirs.replacen(from, to, 1));
            dir.bench("verify run report").exits(1).prints("mismatch: report");
            dir.bench(&format!("report run --format {format} -o report --check")).exits(1);
        }
    }
}

#[test]
fn a_stamp_excuses_neither_another_run_nor_older_definitions() {
    let dir = with_fixture();
    let report = dir.bench("report run --format markdown").exits(0).stdout;
    for (from, to, complaint) in [
        ("sources=", "sources=0", "other runs"),
        ("definitions=2", "definitions=1", "older definitions"),
        ("definitions=2", "definitions=9", "upgrade"),
        ("bench:stamp", "no stamp", "mismatch"),
    ] {
        dir.write("report.md", report.replace(from, to));
        dir.bench("verify report.md run").exits(1).prints(complaint);
    }
}

#[test]
fn report_and_gate_warn_of_a_run_that_was_changed() {
    let dir = with_fixture();
    assert!(!dir.bench("report run").exits(0).stderr.contains("warning"));
    dir.write("run/logs/base.log", "rewritten");
    dir.bench("report run").exits(0).says("is not as it was measured");
    dir.bench("gate run").says("is not as it was measured");
}

#[test]
fn each_chart_and_each_report_between_markers_is_checked() {
    let dir = with_fixture();
    dir.bench("report run --format svg -o charts/").exits(0);
    let charts = fs::read_dir(dir.path("charts")).unwrap().map(|file| file.unwrap().path().display().to_string());
    dir.bench(&format!("verify {} run", charts.collect::<Vec<_>>().join(" "))).exits(0);

    dir.write(
        "README.md",
        "<!-- bench:start -->\n<!-- bench:end -->\n<!-- bench:start claim -->\n<!-- bench:end -->\n",
    );
    dir.bench("report run --update README.md").exits(0);
    dir.bench("report run --update README.md --marker claim --format sentences").exits(0);
    dir.bench("verify README.md run").exits(0).prints("2 reports between markers");
    dir.write("README.md", dir.read("README.md").replacen("is faster", "is far faster", 1));
    dir.bench("verify README.md run").exits(1).prints("is far faster");
}

#[test]
fn a_report_is_not_confirmed_by_a_run_that_fails() {
    let dir = with_fixture();
    dir.bench("report run -o report.md").exits(0);
    dir.write("run/logs/base.log", "rewritten");
    dir.bench("verify report.md run").exits(1).prints("not checked: report.md");
}
