//! The page, the charts, the badge and the claims, from runs whose every time is given.

use std::path::{Path, PathBuf};
use std::process::Command;

use bench::internal::{CaseInfo, Expect};
use serde_json::{Value, json};

use crate::given::*;
use crate::support::{Sandbox, in_repository};

const HOSTILE: &str = "</pre></text><script>alert(1)</script><img src=x onerror=alert(1)>&amp;\"]]>";

#[test]
fn a_claim_rounds_down_and_never_gives_the_best_alone() {
    let dir = Fixture::of([case("slow", 1.209), case("middle", 1.579), case("quick", 3.999)]).saved();
    let figures = &claim(&dir, "decode")["figures"];
    let ratios = ["/median_x", "/geomean_x", "/best/x", "/worst/x"]
        .map(|field| figures.pointer(field).unwrap().as_f64().unwrap());
    assert_eq!(ratios, [1.57, 1.96, 3.99, 1.2]);
    let sentence = "ours decodes faster than base: 1.96× the speed (95% interval 1.96–1.98×), as the geomean of 3 \
                    cases of the tasks workload; median 1.57×, best 3.99× (quick), worst 1.20× (slow).";
    holds(&report(&dir, "sentences"), &[sentence, "identical in 3 of 3", "2026-01-02"]);
    holds(&report(&dir, "badge"), &[">1.96× (1.96–1.98×) · same text</text>"]);
    holds(&report(&dir, "html"), &["<h1>ours decodes faster than base</h1>", "95% interval 1.96–1.98×", "98.5 tok/s"]);
}

#[test]
fn a_slower_candidate_is_called_slower_and_rounded_down_too() {
    let dir = Fixture::of([case("only", 0.809)]).saved();
    assert_eq!(claim(&dir, "decode")["verdict"], "slower");
    holds(&report(&dir, "sentences"), &["ours decodes more slowly than base: 0.80×"]);
    holds(&report(&dir, "badge"), &[">slower: 0.80× (0.80–0.82×)"]);
}

#[test]
fn a_gain_that_the_median_lacks_is_qualified() {
    let dir = Fixture::of([case("a", 0.95), case("b", 0.97), case("c", 4.0)]).saved();
    holds(&report(&dir, "html"), &["<h1>ours decodes faster than base on average, but not at the median</h1>"]);
}

#[test]
fn a_claim_without_a_clear_interval_is_withheld_everywhere_and_says_why() {
    let doubtful = [
        (1.2, vec![0.8, 1.0, 1.2], "includes_one"),
        (1.007, vec![0.999, 1.0, 1.001], "includes_one"),
        (3.0, vec![1.0], "no_interval"),
    ];
    for (speed, rounds, why) in doubtful {
        let dir = Fixture { rounds, ..Fixture::of([case("only", speed)]) }.saved();
        let claim = claim(&dir, "decode");
        assert_eq!(
            [&claim["verdict"], &claim["withheld"], &claim["figures"]],
            [&json!("withheld"), &json!(why), &Value::Null]
        );
        holds(&report(&dir, "html"), &["No claim is made: "]);
        for format in ["sentences", "badge", "html"] {
            assert!(!report(&dir, format).contains("decodes faster"), "{format} claims {speed}");
        }
    }
}

#[test]
fn a_looping_reply_is_left_out_unless_neither_arm_can_be_drafting() {
    let looping = "again and again and on ".repeat(60);
    let cases = [case("plain", 1.5), Case { outputs: [looping.clone(), looping], ..case("loop", 3.0) }];
    let dir = Fixture { draft: Some("lookup".to_owned()), ..Fixture::of(cases.clone()) }.saved();
    holds(&report(&dir, "markdown"), &["geomean 1.50×", "Left out: 1 case (a reply looped, which flatters drafting)"]);
    let drafting = claim(&dir, "decode");
    assert_eq!([&drafting["figures"]["best"]["case"], &drafting["left_out"][0]["case"]], ["plain", "loop"]);
    let dir = Fixture::of(cases).saved();
    holds(&report(&dir, "markdown"), &["Left out: 1 case"]);
    let mut manifest = dir.json("run/manifest.json");
    (0..2).for_each(|arm| manifest["arms"][arm]["server"]["reports_drafts"] = true.into());
    dir.write("run/manifest.json", manifest.to_string());
    assert!(!report(&dir, "markdown").contains("Left out"));
    let plain = claim(&dir, "decode");
    assert_eq!(plain["figures"]["n"], 2);
    holds(plain["sentence"].as_str().unwrap(), &["(looped, in 1 counted case)"]);
}

#[test]
fn an_answer_that_the_token_cap_cut_is_not_called_wrong() {
    let mut cut = case("only", 2.0);
    cut.info.expect = Some(Expect { contains: vec!["w99".to_owned()], ..Default::default() });
    let dir = Fixture::of([cut]).saved();
    holds(&report(&dir, "markdown"), &["ours (1 not judged: cut at the token cap)"]);
    assert!(
        report(&dir, "html").contains("The token cap cut 1 answer") && !report(&dir, "html").contains("wrong answer")
    );

    dir.write("run/records.jsonl", dir.read("run/records.jsonl").replace(r#""length""#, r#""stop""#));
    holds(&report(&dir, "markdown"), &["ours 0/1."]);
    holds(&report(&dir, "html"), &["wrong answer"]);
}

#[test]
fn the_clients_machine_is_not_passed_off_as_a_remote_servers() {
    let dir = Fixture::of([case("only", 2.0)]).saved();
    let mut manifest = dir.json("run/manifest.json");
    manifest["host"]["chip"] = "Laptop".into();
    manifest["arms"][1]["url"] = "https://api.example.com/v1".into();
    dir.write("run/manifest.json", manifest.to_string());
    for format in ["table", "markdown", "html", "svg", "sentences"] {
        holds(&report(&dir, format), &["client on Laptop; unknown for ours"]);
    }
    for (format, field) in [("tasks", "/machine_short"), ("tasks", "/machine_inline"), ("single", "/system/chip")] {
        assert_eq!(serde_json::from_str::<Value>(&report(&dir, format)).unwrap().pointer(field), Some(&Value::Null));
    }
    for chip in [json!("Laptop ".repeat(40)), Value::Null] {
        manifest["host"]["chip"] = chip;
        dir.write("run/manifest.json", manifest.to_string());
        for format in ["table", "markdown", "html", "sentences"] {
            holds(&report(&dir, format), &["unknown for ours"]);
        }
    }
}

#[test]
fn a_shorter_reply_cannot_win_end_to_end() {
    let dir = Fixture::of([case("even", 1.5), Case { outputs: [words(80), words(20)], ..case("cut", 1.5) }]).saved();
    assert_eq!(claim(&dir, "e2e")["left_out"], json!([{"case": "cut", "reason": "unequal work"}]));
    assert_eq!(claim(&dir, "e2e")["figures"]["n"], 1);
    assert_eq!(claim(&dir, "decode")["figures"]["n"], 2);
}

#[test]
fn failures_and_warnings_travel_with_the_claim_the_badge_and_the_chart() {
    let cases = [case("fine", 2.0), Case { fails: true, ..case("broken", 2.0) }];
    let dir = Fixture { on_battery: true, ..Fixture::of(cases) }.saved();
    for format in ["sentences", "html", "svg", "badge"] {
        holds(&report(&dir, format), &["battery", "failed"]);
    }
    holds(&report(&dir, "badge"), &["no claim: work undone", "2 warnings"]);
}

#[test]
fn the_first_difference_is_marked_and_private_leaves_all_text_out() {
    let outputs = ["left", "right"].map(|word| format!("{}é{word} {}", words(30), words(10)));
    let dir = Fixture::of([Case { outputs, ..case("only", 2.0) }]).saved();
    let texts = ["<mark>left</mark>", "<mark>right</mark>", "a private prompt", "w29 "];
    holds(&report(&dir, "html"), &texts);
    let private = report(&dir, "html --private");
    assert!(texts.iter().all(|text| !private.contains(text)));
    holds(&private, &["Prompts and outputs are left out", "differs"]);
}

/// Every kind of chart, under names and texts that try to be markup or to burst a layout.
fn hostile_run() -> Sandbox {
    let text = format!("{HOSTILE}\u{0}\u{1b}\u{ffff}\u{202e} {}", "W".repeat(300));
    let outputs = ["left", "right"].map(|word| format!("{text} {word} {}", words(30)));
    let mut cases = vec![case("漢字の題名 🙂", 0.4), Case { fails: true, ..case("broken", 1.0) }];
    cases.push(Case { prompt: text.clone(), outputs, ..case(&text, 30.0) });
    for (workload, context, concurrency) in
        [("context", 1024, 1), ("context", 225_280, 1), ("load", 8192, 1), ("load", 8192, 4), ("matrix", 8192, 1)]
    {
        let mut case = case(HOSTILE, 1.3);
        let (workload, id) = (workload.to_owned(), format!("task@{context}-c{concurrency}"));
        case.info = CaseInfo { workload, id, context: Some(context), concurrency, requests: concurrency, ..case.info };
        cases.push(case);
    }
    Fixture { names: ["<b>base\u{7}", HOSTILE], draft: Some(HOSTILE.to_owned()), ..Fixture::of(cases) }.saved()
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn hostile_text_stays_text_in_the_page_the_badge_and_every_chart() {
    let dir = hostile_run();
    dir.bench("report run --format svg -o charts/").exits(0);
    let charts = files_in(&dir.path("charts"));
    for name in [
        "ratio",
        "overview",
        "decode",
        "acceptance",
        "context-acceptance",
        "context-ttft",
        "load",
        "matrix-decode",
        "timeline",
    ] {
        assert!(charts.contains(&dir.path("charts").join(format!("{name}.svg"))), "no {name} in {charts:?}");
    }
    let charts = charts.iter().map(|file| std::fs::read_to_string(file).unwrap());
    for document in charts.chain([report(&dir, "html"), report(&dir, "badge")]) {
        holds(&document, &["&lt;/pre&gt;"]);
        assert!(!["<script", "<img", "<b>base", "]]>", "NaN"].iter().any(|markup| document.contains(markup)));
        assert!(!document.contains(['\u{0}', '\u{7}', '\u{1b}', '\u{ffff}', '\u{202e}']));
    }
}

#[test]
fn a_run_gives_the_same_bytes_wherever_it_lies() {
    let dir = hostile_run();
    let formats = ["html", "svg", "badge", "claims"];
    let before = formats.map(|format| report(&dir, format));
    std::fs::rename(dir.path("run"), dir.path("moved")).unwrap();
    assert!(before == formats.map(|format| dir.bench(&format!("report moved --format {format}")).exits(0).stdout));
}

#[test]
fn runs_are_drawn_together_only_on_the_same_work() {
    let dir = Fixture::of([case("only", 2.0)]).saved();
    let manifest = dir.read("run/manifest.json");
    dir.write("other/records.jsonl", dir.read("run/records.jsonl"));
    for (manifest, together) in [(manifest.replace(r#""sha256":"""#, r#""sha256":"edited""#), false), (manifest, true)]
    {
        dir.write("other/manifest.json", manifest);
        let page = dir.bench("report run other --format html").exits(0).prints("2 benchmark results").stdout;
        assert_eq!(page.contains("ours (run 2, 2026-01-02)"), together);
    }
}

#[test]
fn an_unknown_chart_names_the_nearest() {
    let dir = Fixture::of([case("only", 2.0)]).saved();
    dir.bench("report run --format svg --chart timelin").exits(2).says("did you mean `timeline`?");
}

#[test]
fn huge_texts_and_many_cases_stay_under_two_megabytes_and_the_page_says_what_it_cut() {
    let outputs = ["a", "b"].map(|word| format!("{}{word}", "\"<&>".repeat(500).repeat(10) + " ").repeat(4));
    let huge =
        |index| Case { prompt: "<p> ".repeat(20_000), outputs: outputs.clone(), ..case(&format!("huge{index}"), 2.0) };
    let small = |index| Case { outputs: [words(9), words(9)], ..case(&format!("small{index}"), 2.0) };
    for (cases, cut) in
        [((0..20).map(huge).collect::<Vec<_>>(), "characters cut"), ((0..1500).map(small).collect(), "120 of 1500")]
    {
        let page = report(&Fixture { rounds: vec![1.0], ..Fixture::of(cases) }.saved(), "html");
        assert!(page.len() < 2_000_000 && page.contains(cut), "{} bytes", page.len());
    }
}

#[test]
fn an_imported_file_is_marked_and_gets_no_interval_or_claim() {
    let dir = Fixture::of([case("a", 1.5), case("b", 2.5)]).saved();
    dir.bench("report run --format tasks -o theirs.json").exits(0);
    let page = dir.bench("report theirs.json --format html").exits(0).prints("imported, not measured by bench").stdout;
    assert!(!page.contains("class=\"interval") && !page.contains("decodes faster"));
    dir.bench("report theirs.json --format sentences").exits(0).prints("No claim").prints("imported file");
    dir.bench("report theirs.json --format svg").exits(0).prints("Imported from theirs.json");
}

/// Writes the page, the badge and every chart of `inputs`, and has the browser check them.
fn check_in_browser(dir: &Sandbox, inputs: &str, text: &str) {
    dir.bench(&format!("report {inputs} --format svg -o out/")).exits(0);
    dir.bench(&format!("report {inputs} --format html -o out/page.html")).exits(0);
    dir.bench(&format!("report {inputs} --format badge -o out/badge.svg")).exits(0);
    let checked = check_pages(&files_in(&dir.path("out")), text);
    assert!(checked.0, "{}", checked.1);
}

fn check_pages(files: &[PathBuf], text: &str) -> (bool, String) {
    let script = in_repository("scripts/check_pages.py");
    let output = Command::new(script).args(files).args(["--text", text]).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
#[ignore = "needs Chromium"]
fn real_browser_shows_hostile_text_as_text_in_a_sound_layout() {
    check_in_browser(&hostile_run(), "run", HOSTILE);
}

#[test]
#[ignore = "needs Chromium"]
fn real_browser_check_finds_each_kind_of_fault() {
    let page = "<!DOCTYPE html><img src=beside.png><p style='width:900px'>wide</p><svg width=99 height=99>\
                <text y=20>one</text><text y=22>two</text><text x=90 y=60 font-size=7>small and outside</text></svg>";
    let dir = Sandbox::new();
    let (passed, said) = check_pages(&[dir.write("faulty.html", page)], "absent");
    assert!(!passed);
    let faults = [
        "<img> element",
        "a request for",
        "scrolls sideways",
        "overlaps",
        "is clipped",
        "is 7.0 px",
        "dark theme",
        "not shown",
    ];
    holds(&said, &faults);
}

#[test]
#[ignore = "needs Chromium and BENCH_SHARED_DIR"]
fn shared_published_files_look_sound_in_a_browser() {
    let folder = PathBuf::from(std::env::var_os("BENCH_SHARED_DIR").expect("BENCH_SHARED_DIR")).join("formats");
    let dir = Sandbox::new();
    let names = ["tasks.json", "matrix.json", "context.json", "load.json", "single.json"];
    names.iter().for_each(|name| drop(dir.write(name, std::fs::read(folder.join(name)).unwrap())));
    check_in_browser(&dir, &names.join(" "), "imported, not measured by bench");
    // The file's own `decode.median` and best ratio for its headline model, rounded down.
    dir.bench("report tasks.json --format html").exits(0).prints("The median is 1.50×, the best 4.27×");
}
