//! `bench report`: the table, CSV and Markdown, and where they are written.

use std::{fs, os};

use serde_json::json;

use crate::support::*;

pub const TEXT_FORMATS: [&str; 9] = ["table", "json", "csv", "markdown", "html", "svg", "badge", "claims", "sentences"];

pub fn copy_fixture(dir: &Sandbox, name: &str) {
    dir.copy("tests/fixtures/run-v1", name);
}

/// A sandbox in which `run` is a copy of the fixture: `ours` against `base` on `greet` and `count`.
pub fn with_fixture() -> Sandbox {
    let dir = Sandbox::new();
    copy_fixture(&dir, "run");
    dir
}

fn cases(dir: &Sandbox, ids: impl IntoIterator<Item = impl Into<String>>) {
    let line = |id: String| format!("{}\n", json!({"id": id, "prompt": "Say something."}));
    dir.write("cases.jsonl", ids.into_iter().map(|id| line(id.into())).collect::<String>());
}

fn line_of<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().find(|line| line.starts_with(start)).expect("the line").split_whitespace().collect()
}

#[test]
fn the_table_shows_the_summarys_figures_within_100_columns() {
    let dir = with_fixture();
    let table = dir.bench("report run").exits(0).prints("ours is faster than base on decode rate: geomean").stdout;
    let summary: serde_json::Value = serde_json::from_str(&dir.bench("report run -f json").exits(0).stdout).unwrap();
    let comparison = &summary["comparisons"][0];
    let ratio = |value: &serde_json::Value| format!("{:.2}×", (100.0 * value.as_f64().unwrap()).floor() / 100.0);
    assert!(line_of(&table, "greet").contains(&&*ratio(&comparison["rows"][0]["decode_x"])), "{table}");
    assert_eq!(line_of(&table, "decode rate")[2], ratio(&comparison["decode"]["geomean"]));
    assert!(table.contains("[a] derived (ours): The acceptance length is inferred"), "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 100) && !table.contains('\x1b'), "{table}");
}

#[test]
fn json_is_the_summary_and_any_file_of_a_run_stands_for_it() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    cases(&dir, ["one"]);
    dir.bench(&format!("run --arm {} --workload cases.jsonl --rounds 1 --out run", server.arm("a"))).exits(0);
    for input in ["run", "run/summary.json", "run/manifest.json", "run/records.jsonl"] {
        assert_eq!(dir.bench(&format!("report {input} --format json")).exits(0).stdout, dir.read("run/summary.json"));
    }
    dir.write("copy.json", dir.read("run/summary.json"));
    dir.bench("report copy.json").exits(2).says("a summary without its run");
    dir.bench("report .").exits(2).says("the latest is ./run");
    dir.bench("report nowhere").exits(2).says("nowhere does not exist");
}

#[test]
fn one_round_names_no_winner_and_failures_and_skips_give_their_reasons() {
    let dir = Sandbox::new();
    dir.write("cases.jsonl", format!("{}\n", json!({"id": "long", "prompt": "word ".repeat(400)})));
    let (good, broken) = (Script::default().start(), Script::default().quirk(Quirk::ErrorMid).start());
    let small = Script { context: Some(100), ..Script::default() }.start();
    let run =
        |arms: String, out| dir.bench(&format!("run {arms} --workload cases.jsonl --rounds 1 --warmup 0 --out {out}"));
    run(format!("--arm {} --arm {}", good.arm("a"), good.arm("b")), "even").exits(0).prints("No winner can be named");
    run(format!("--arm {} --arm {} --arm {}", good.arm("a"), broken.arm("b"), small.arm("c")), "uneven")
        .exits(3)
        .prints("b on long: engine out of memory")
        .prints("c on long: too long for the context");
}

#[test]
fn the_table_of_many_cases_stays_short_and_the_csv_holds_them_all() {
    let (dir, server) = (Sandbox::new(), Script::default().ttft(0.0).step(0.0).start());
    cases(&dir, (0..200).map(|number| format!("case{number}")));
    let arms = format!("--arm {} --arm {}", server.arm("a"), server.arm("b"));
    let table = dir.bench(&format!("run {arms} --workload cases.jsonl --rounds 1 --out run")).exits(0).stdout;
    assert!(table.lines().count() < 60 && table.contains("csv has all 200 cases"), "{table}");
    assert_eq!(dir.bench("report run --format csv").exits(0).stdout.lines().count(), 401);
}

#[test]
fn names_stay_text_in_a_spreadsheet_in_markdown_and_between_markers() {
    let (dir, server) = (Sandbox::new(), Script { model: "=A1|<b>\x1b[2J".into(), ..Script::default() }.start());
    cases(&dir, ["one"]);
    let table = dir
        .bench(&format!("run --arm {} --workload cases.jsonl --rounds 1 --out run", server.arm("a")))
        .exits(0)
        .stdout;
    assert!(!table.contains('\x1b'));
    dir.bench("report run --format csv").exits(0).prints(",'=A1|<b>\\u{1b}[2J,");
    dir.bench("report run --format markdown").exits(0).prints(r"| \=A1\|&lt;b&gt;");
    dir.write("page.html", "<!-- bench:start -->\n<!-- bench:end -->\n");
    dir.bench("report run --update page.html").exits(0);
    assert!(dir.read("page.html").contains("<td>=A1|&lt;b&gt;"));
}

#[test]
fn private_leaves_prompts_outputs_references_and_errors_out_of_every_format() {
    let dir = Sandbox::new();
    let case = |id| json!({"id": id, "prompt": format!("SECRET {id}"), "expect": {"equals": "SECRET answer"}});
    dir.write("cases.jsonl", format!("{}\n{}\n", case("answered"), case("refused")));
    let plain = Script::default().start();
    let other = Server::start(|request, connection| match request.body.to_string().contains("SECRET refused") {
        true => connection.respond(500, json!({"error": {"message": "cannot read SECRET refused"}})),
        false => Script { diverge_at: Some(3), ..Script::default() }.answer(request, connection),
    });
    dir.bench(&format!(
        "run --arm {} --arm {} --workload cases.jsonl --rounds 2 --out run",
        plain.arm("a"),
        other.arm("b")
    ))
    .exits(3);
    dir.bench("report run --format json").prints("SECRET").prints("OTHER");
    for format in TEXT_FORMATS.iter().chain(&["tasks", "matrix", "single"]) {
        let report = dir.bench(&format!("report run --format {format} --private")).exits(0);
        assert!(
            !["SECRET", "OTHER"].iter().any(|word| report.stdout.contains(word) || report.stderr.contains(word)),
            "{format}"
        );
    }
}

#[test]
fn the_extension_names_the_format() {
    let dir = with_fixture();
    for (file, format) in
        [("a.CSV", "csv"), ("new/a.md", "markdown"), ("a.html", "html"), ("a.json", "json"), ("a", "table")]
    {
        dir.bench(&format!("report run -o {file}")).exits(0);
        assert_eq!(dir.read(file), dir.bench(&format!("report run --format {format}")).stdout);
    }
    dir.bench("report run -o a.CSV --check").exits(0);
    dir.bench("report run -o a.CSV --format table --check").exits(1).says("a.CSV is stale: line 1");
    dir.bench("report run --format svg -o charts/").exits(0);
    assert!(fs::read_dir(dir.path("charts")).unwrap().count() > 1);
    dir.bench("report run --arm ours").exits(2).says("--arm does nothing in --format table");
}

#[test]
fn nothing_is_written_inside_a_run() {
    let dir = with_fixture();
    copy_fixture(&dir, "other");
    os::unix::fs::symlink("run/records.jsonl", dir.path("link.csv")).unwrap();
    for file in
        ["run/summary.json", "run/new.html", "run/logs/base.log", "other/summary.json", "link.csv", "no/../run/a"]
    {
        dir.bench(&format!("report run -o {file}")).exits(2).says("is inside the run");
    }
    dir.bench("verify run other").exits(0);
}

#[test]
fn update_keeps_the_rest_of_the_file_as_it_was_saved() {
    let dir = with_fixture();
    let before = "\u{feff}# Ours\r\n```\r\n<!-- bench:start -->\r\n```\r\nmixed\n<!-- bench:start -->\r\n";
    let after = "<!-- bench:end -->\r\nno last line end";
    dir.write("README.md", format!("{before}old\r\n{after}"));
    dir.bench("report run --update README.md --check").exits(1).says("README.md is stale: line 7");
    assert_eq!(dir.read("README.md"), format!("{before}old\r\n{after}"));

    dir.bench("report run --update README.md").exits(0);
    let report = dir.bench("report run --format markdown").stdout.replace('\n', "\r\n");
    assert_eq!(dir.read("README.md"), format!("{before}\r\n{report}\r\n{after}"));
    dir.bench("report run --update README.md --check").exits(0);
}

#[test]
fn update_keeps_utf_16_and_follows_a_link() {
    let dir = with_fixture();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    dir.write("real.md", utf16("\u{feff}<!-- bench:start -->\n<!-- bench:end -->\n"));
    os::unix::fs::symlink("real.md", dir.path("README.md")).unwrap();
    dir.bench("report run --update README.md").exits(0);
    let report = dir.bench("report run --format markdown").stdout;
    let expected = utf16(&format!("\u{feff}<!-- bench:start -->\n\n{report}\n<!-- bench:end -->\n"));
    assert!(fs::read(dir.path("real.md")).unwrap() == expected && dir.path("README.md").is_symlink());
}

#[test]
fn wrong_markers_are_named_and_change_nothing() {
    let dir = with_fixture();
    let (start, end) = ("<!-- bench:start -->\n", "<!-- bench:end -->\n");
    let files = [
        ("text\n".to_owned(), "has no markers"),
        (format!("a\n{start}b\n"), "line 2: no <!-- bench:end -->"),
        (format!("{end}{start}"), "line 1: no <!-- bench:start -->"),
        (format!("{start}{end}{start}{end}"), "twice, on lines 1 and 3"),
        (format!("<!-- bench:start chart -->\n{end}"), "choose from chart"),
    ];
    for (text, complaint) in files {
        dir.write("README.md", &text);
        dir.bench("report run --update README.md").exits(2).says(complaint);
        assert_eq!(dir.read("README.md"), text);
    }
    dir.bench("report run --update README.md --marker chart --format sentences").exits(0);
}
