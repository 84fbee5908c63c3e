//! `bench verify` on runs, and on reports given their run.

use std::{fs, os};

use bench::hash;
use serde_json::{Value, json};

use crate::report::{TEXT_FORMATS, with_fixture};
use crate::support::*;

const FILES: [&str; 5] = ["manifest.json", "records.jsonl", "summary.json", "logs/base.log", "SHA256SUMS"];

fn make_hashes_fit(dir: &Sandbox) {
    let line =
        |line: &str| format!("{}  {}\n", hash::of_file(&dir.path("run").join(&line[66..])).unwrap(), &line[66..]);
    dir.write("run/SHA256SUMS", dir.read("run/SHA256SUMS").lines().map(line).collect::<String>());
}

fn edited(file: &str, edit: impl FnOnce(&mut Value)) -> Sandbox {
    let dir = with_fixture();
    let mut value = dir.json(file);
    edit(&mut value);
    dir.write(file, value.to_string());
    make_hashes_fit(&dir);
    dir
}

fn scale(figure: &mut Value, factor: f64) {
    *figure = json!(figure.as_f64().unwrap() * factor);
}

/// If this fails after a change to the definitions, add the fixture's `derivation_sha256` to `verify::run::RELEASED`.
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
        summary["derivation_sha256"] = hash::of_bytes("older").into();
        scale(&mut summary["cells"][0]["ttft_s"], 2.0);
    });
    dir.bench("verify run").exits(1).prints("derivation_sha256 is").prints("cells[0].ttft_s is");

    let dir = with_fixture();
    dir.write(
        "run/summary.json",
        dir.read("run/summary.json").replacen("\"geomean\":", "\"geomean\": 9, \"geomean\":", 1),
    );
    make_hashes_fit(&dir);
    dir.bench("verify run").exits(1).prints("repeats a key");
}

#[test]
fn a_dropped_record_fails_although_the_hashes_fit() {
    let dir = with_fixture();
    dir.write("run/records.jsonl", dir.read("run/records.jsonl").split_once('\n').unwrap().1);
    make_hashes_fit(&dir);
    dir.bench("verify run").exits(1).prints("sources[0].sha256 is").prints(".requests is");
}

#[test]
fn no_path_or_link_leads_outside_the_run() {
    let dir = with_fixture();
    let (outside, sums) = (dir.write("outside", "text"), dir.read("run/SHA256SUMS"));
    for name in ["../outside", outside.to_str().unwrap()] {
        dir.write("run/SHA256SUMS", format!("{sums}{}  {name}\n", hash::of_bytes("text")));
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

#[test]
fn every_report_follows_from_its_run_until_a_digit_changes() {
    let dir = with_fixture();
    for format in TEXT_FORMATS.iter().chain(&["tasks", "matrix", "single"]) {
        let private = dir.bench(&format!("report run --format {format} --private")).exits(0).stdout;
        dir.write("private", private);
        let report = dir.bench(&format!("report run --format {format}")).exits(0).stdout;
        dir.write("report", format!("\u{feff}{}", report.replace('\n', "\r\n")));
        dir.bench("verify report private --run run").exits(0).prints(&format!("this {format} report follows"));

        let mut bytes = report.into_bytes();
        let is_figure = |it: &[u8]| it[0].is_ascii_digit() && it[1] == b'.' && it[2].is_ascii_digit();
        let at = bytes.windows(3).rposition(is_figure).unwrap();
        bytes[at + 2] ^= 1;
        dir.write("report", bytes);
        dir.bench("verify run report").exits(1).prints("mismatch: report");
    }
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
