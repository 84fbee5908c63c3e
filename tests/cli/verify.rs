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

#[test]
fn the_figures_of_the_first_release_still_verify_and_its_words_are_not_vouched_for() {
    let dir = with_fixture();
    dir.copy("tests/fixtures/reports-v1", "reports");
    let verified = dir.bench("verify run reports/report.csv reports/tasks.json").exits(0).stdout;
    assert_eq!(verified.matches("follows from the run").count(), 2);
    for file in ["claims.json", "report.html", "report.md", "report.svg"] {
        follow_the_advice(&dir, &format!("reports/{file}"), "run");
    }
}

/// A report whose words cannot be checked exits 2, and names a command after which it verifies.
pub fn follow_the_advice(dir: &Sandbox, file: &str, run: &str) {
    let line = format!("verify {file} {run}");
    let said = dir.bench(&line).exits(2).prints(&format!("not checked: {file}")).prints("support today").stdout;
    for command in said.lines().filter_map(|line| line.split_once("to write it again: ")).map(|(_, command)| command) {
        dir.shell(&format!("{command} --check")).exits(1).says("is stale");
        dir.shell(command).exits(0);
    }
    dir.bench(&line).exits(0);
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
    let summary: Value = serde_json::from_str(&dir.bench("report run --format json").exits(0).stdout).unwrap();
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
fn no_edit_of_a_stamps_version_gets_a_report_past() {
    let dir = with_fixture();
    let ours = format!("bench:stamp {} ", env!("CARGO_PKG_VERSION"));
    for format in ["table", "markdown", "html", "svg", "badge", "card", "headline", "claims", "sentences", "tasks"] {
        let words = if format == "tasks" { "" } else { "--name 'ours=Acme Pro' --baseline base --private" };
        dir.bench(&format!("report run --format {format} {words} -o report")).exits(0);
        let report = dir.read("report");
        for version in ["0.1.1", "banana"] {
            dir.write("report", report.replace(&ours, &format!("bench:stamp {version} ")));
            follow_the_advice(&dir, "report", "run");
            assert_eq!(dir.read("report"), report, "{format}");
        }
    }
    // Figures that claim to be of the second release are held to its definitions.
    let second = dir.read("report").replace(&ours, "bench:stamp 0.1.1 ").replace("definitions=3", "definitions=2");
    dir.write("report", second);
    dir.bench("verify report run").exits(1).prints("but the run gives");
}

#[test]
fn a_stamp_excuses_neither_another_run_nor_older_definitions() {
    let dir = with_fixture();
    let report = dir.bench("report run --format markdown").exits(0).stdout;
    for (from, to, exit, complaint) in [
        ("sources=", "sources=0", 1, "other runs"),
        ("definitions=3", "definitions=2", 1, "definitions=2"),
        ("definitions=3", "definitions=9", 1, "upgrade"),
        (concat!(env!("CARGO_PKG_VERSION"), " markdown definitions=3"), "9.0.0 markdown definitions=9", 2, "upgrade"),
        ("bench:stamp", "no stamp", 2, "it has no stamp"),
    ] {
        dir.write("report.md", report.replace(from, to));
        dir.bench("verify report.md run").exits(exit).prints(complaint);
    }
}

#[test]
fn an_authors_words_are_named_and_no_arm_takes_anothers_name() {
    let dir = with_fixture();
    dir.bench("report run --name ours=Acme --title '9× faster' -o report.md").exits(0);
    let said = dir.bench("verify report.md run").exits(0).prints("the author chose these words");
    said.prints("the title: 9× faster").prints("the name of arm `ours`: Acme");
    for names in ["--name ours=base --name base=ours", "--name 'ours=Base!' --name base=old"] {
        dir.bench(&format!("report run {names}")).exits(2).says("cannot be called");
    }
    dir.write("report.md", dir.read("report.md").replace("name=ours=Acme", "name=ours=base name=base=ours"));
    dir.bench("verify report.md run").exits(1).prints("cannot be called");
}

#[test]
fn a_picture_holds_nothing_but_its_drawing_and_its_pixels() {
    let dir = with_fixture();
    dir.bench("report run --format badge -o badge.png").exits(0);
    let original = fs::read(dir.path("badge.png")).unwrap();
    let mut reader = png::Decoder::new(&original[..]).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size()];
    reader.next_frame(&mut pixels).unwrap();
    let encode = |chunk: Option<([u8; 4], &[u8])>, pixels: &[u8]| {
        let mut file = Vec::new();
        let mut writer = png::Encoder::with_info(&mut file, reader.info().clone()).unwrap().write_header().unwrap();
        if let Some((kind, content)) = chunk {
            writer.write_chunk(png::chunk::ChunkType(kind), content).unwrap();
        }
        writer.write_image_data(pixels).and_then(|()| writer.finish()).unwrap();
        file
    };
    let inverted: Vec<u8> = pixels.iter().map(|byte| !byte).collect();
    for (file, complaint) in [
        (encode(Some((*b"gAMA", &[0, 0, 0, 1])), &pixels), "a chunk `gAMA`"),
        (encode(Some((*b"eXIf", b"MM\0*")), &pixels), "a chunk `eXIf`"),
        ([&original[..], &original].concat(), "bytes after its end"),
        (encode(None, &inverted), "its pixels are not"),
    ] {
        dir.write("badge.png", file);
        dir.bench("verify badge.png run").exits(1).prints(complaint);
        dir.bench("report run --format badge -o badge.png --check").exits(1).says(complaint);
    }
    dir.write("badge.png", encode(None, &pixels));
    dir.bench("verify badge.png run").exits(0);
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
