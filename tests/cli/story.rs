//! Every output tells the same story: one lead, one set of figures and one verdict.

use serde_json::{Value, json};

use crate::given::*;
use crate::support::*;

const WORDED: [&str; 7] = ["table", "markdown", "html", "svg", "badge", "claims", "sentences"];
const BRIEF: [&str; 2] = ["headline", "card"];

fn lead(dir: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&report(dir, "claims")).unwrap()["claims"][0].clone()
}

/// Eight requests, sent at `rate` a second, each of which takes the baseline about a second.
fn arriving(rate: f64) -> Case {
    let mut case = case(&format!("at{rate}"), 2.0);
    (case.info.rate, case.info.requests) = (Some(rate), 8);
    case
}

/// What a reader of a page or a drawing sees, an element a line, and a hash that stands for the rest.
fn words_of(markup: &str) -> String {
    let tags = regex_lite::Regex::new("(?s)<style>.*?</style>|<[^>]*>").unwrap();
    let lines: Vec<&str> = tags.split(markup).map(str::trim).filter(|text| !text.is_empty()).collect();
    format!("{}\n\nsha256 {}", lines.join("\n"), bench::internal::hash_of_bytes(markup))
}

#[test]
fn the_reports_of_a_known_run_read_as_they_should() {
    let looping = "again and again and on ".repeat(60);
    let looped = Case { outputs: [looping.clone(), looping], ..case("loop", 3.0) };
    let cases = [case("slow", 1.209), case("middle", 1.579), case("quick", 3.999), looped];
    let dir = Fixture { draft: Some("lookup".to_owned()), ..Fixture::of(cases) }.saved();
    // A change to these bytes needs a new version, which the stamps show.
    for format in ["table", "markdown", "sentences", "headline", "badge", "svg", "card", "html"] {
        let report = report(&dir, format);
        let is_markup = ["svg", "card", "html"].contains(&format);
        insta::assert_snapshot!(format, if is_markup { words_of(&report) } else { report });
    }
    // The looped case counts nowhere, and the figure that leads has the interval.
    let figures = &lead(&dir)["figures"];
    assert_eq!([&figures["geomean_x"], &figures["median_x"], &figures["n"]], [&json!(1.96), &json!(1.57), &json!(3)]);
    for format in WORDED {
        holds(&report(&dir, format), &["1.96×", "1.57×"]);
    }
    holds(&report(&dir, "tasks"), &[r#""median_x": 1.5"#]);
}

#[test]
fn latency_leads_below_saturation_and_the_total_rate_above_it() {
    let dir = Fixture::of([arriving(0.5)]).saved();
    assert_eq!([&lead(&dir)["metric"], &lead(&dir)["verdict"]], ["e2e", "faster"]);
    holds(&report(&dir, "markdown"), &["ours is faster than base on end-to-end time"]);
    holds(&report(&dir, "html"), &["<h1>ours finishes its replies sooner than base</h1>"]);
    holds(&report(&dir, "badge"), &["end-to-end time, ours vs base"]);

    let dir = Fixture::of([arriving(50.0)]).saved();
    assert_eq!(lead(&dir)["metric"], "total");
    holds(&report(&dir, "markdown"), &["ours is faster than base on total rate"]);
}

#[test]
fn the_highest_rate_that_met_the_limits_is_named() {
    let mut cases = [1.0, 2.0, 4.0, 8.0].map(arriving);
    cases[2].speed = 0.5;
    let dir = Fixture::of(cases).saved();
    edit_manifest(&dir, |manifest| manifest["plan"]["limits"]["decode_tok_s"] = 60.into());
    for format in ["markdown", "html"] {
        holds(
            &report(&dir, format),
            &["At no rate did base meet", "which ours met the limits on 95% of requests is 2 requests/s."],
        );
    }
}

#[test]
fn a_workloads_kind_decides_its_lead_and_its_files_name_does_not() {
    let (dir, [server, other]) = (Sandbox::new(), [(); 2].map(|()| Script::default().tokens(16).step(0.04).start()));
    let prompt = r#"{"id": "turn_01", "prompt": "Say something."}"#;
    let declared = "kind = 'agent'\n[[case]]\nprompt = 'Say something.'";
    for (file, content, metric) in
        [("agent.jsonl", prompt, "decode"), ("load.jsonl", prompt, "decode"), ("mine.toml", declared, "ttft")]
    {
        dir.write(file, content);
        dir.shell("rm -rf run").exits(0);
        let arms = format!("--arm {} --arm {}", server.arm("a"), other.arm("b"));
        dir.bench(&format!("run {arms} --workload {file} --rounds 1 --warmup 0 --out run")).exits(0);
        assert_eq!(lead(&dir)["metric"], metric, "{file}");
    }
}

#[test]
fn the_method_is_stated_from_the_records() {
    let dir = Fixture::of([case("a", 2.0), case("b", 2.0)]).saved();
    edit_records(&dir, |record| record["request"]["body"]["temperature"] = 1.into());
    let page = report(&dir, "html");
    holds(&page, &["All requests sampled at temperature 1. All requests left thinking to the server."]);
    assert!(!page.contains("greedy decoding"));

    edit_records(&dir, |record| {
        if record["case"] == "a" {
            (record["request"]["body"]["temperature"], record["request"]["thinking_off"]) = (0.into(), true.into());
        }
    });
    holds(
        &report(&dir, "html"),
        &["6 of 12 requests asked for greedy decoding.", "6 of 12 requests asked for thinking to be off."],
    );
}

#[test]
fn an_interval_that_says_nothing_is_called_too_few_rounds() {
    let dir = Fixture { rounds: vec![0.4, 2.5], ..Fixture::of([case("only", 1.2)]) }.saved();
    for output in WORDED.map(|format| report(&dir, format)).into_iter().chain([dir.bench("gate run").stdout]) {
        assert!(output.to_lowercase().contains("too few rounds") && !output.contains("0.00–"), "{output}");
    }
}

#[test]
fn the_report_and_the_gate_give_one_estimate() {
    // Each case has its own wild round, which no median shows and every round's mean holds.
    let dir = Fixture { rounds: vec![1.0; 4], ..Fixture::of(["1", "2", "3", "4"].map(|id| case(id, 0.9))) }.saved();
    edit_records(&dir, |record| {
        if record["arm"] == "base" && record["case"].as_str() == Some(&record["round"].to_string()) {
            for read in record["reply"]["reads"].as_array_mut().unwrap() {
                read["at_ns"] = (3 * read["at_ns"].as_u64().unwrap()).into();
            }
        }
    });
    // 0.9 times the fourth root of 3.
    holds(&report(&dir, "markdown"), &["geomean 1.18×"]);
    holds(&dir.bench("gate run --metric decode --format markdown").exits(0).stdout, &["+18.4%"]);
}

#[test]
fn a_warning_about_several_arms_is_given_once() {
    let dir = Fixture::of([case("only", 2.0)]).saved();
    let start = json!({"round": 1, "load_s": 1.0, "memory_mib": null, "idle": false});
    edit_manifest(&dir, |manifest| {
        manifest["arms"][0]["starts"] = json!([start]);
        manifest["arms"][1]["starts"] = json!([start, start]);
    });
    for output in [report(&dir, "markdown"), report(&dir, "svg"), dir.bench("gate run --format markdown").stdout] {
        assert_eq!(output.matches("had not become idle").count(), 1, "{output}");
        holds(&output, &["each was started"]);
    }
}

#[test]
fn tables_fit_the_terminal_and_lose_nothing() {
    let mut sweep = case("a_case_with_a_name_that_goes_on_and_on", 2.0);
    (sweep.info.workload, sweep.info.context) = ("sweep".to_owned(), Some(8192));
    let mut load = arriving(50.0);
    load.info.workload = "arrivals".to_owned();
    let cases = [case("漢字の題名 and a long name besides", 2.0), sweep, load];
    let dir = Fixture { draft: Some("lookup".to_owned()), ..Fixture::of(cases) }.saved();
    edit_manifest(&dir, |manifest| {
        manifest["arms"][1]["server"] =
            json!({"engine": "bench", "version": "0.1.0 (llama.cpp 785322d17f)", "backend": "Metal"});
    });
    for width in [60, 80, 200] {
        for command in ["report run", "gate run"] {
            let table = dir.shell(&format!("COLUMNS={width} bench {command}")).stdout;
            let widest =
                table.lines().filter(|line| !line.starts_with("bench:stamp")).map(|line| line.chars().count()).max();
            assert!(widest <= Some(width) && table.contains("100.0"), "{table}");
        }
    }
    holds(&report(&dir, "table"), &["Metal", "Accepted", "Identical", "Prefill"]);
    dir.shell("COLUMNS=60 bench report run >narrow.txt").exits(0);
    dir.bench("report run -o plain.txt").exits(0);
    assert_ne!(dir.read("narrow.txt"), dir.read("plain.txt"));
}

#[test]
fn a_degraded_arm_is_faster_nowhere_and_fails_the_gate() {
    let prose = "A lock keeper closes the lower gates, opens two paddles, and waits while water lifts your boat to \
                 the level of the upper reach.";
    let broken = |id| Case { outputs: [prose.to_owned(), ", ".repeat(24)], ..case(id, 2.0) };
    let dir = Fixture { rounds: vec![1.0; 6], ..Fixture::of(["a", "b", "c", "d"].map(broken)) }.saved();
    for format in WORDED.iter().chain(&BRIEF).chain(&["tasks"]) {
        let output = report(&dir, format).to_lowercase();
        assert!(output.contains("degraded") && !output.contains("faster"), "{output}");
    }
    holds(&report(&dir, "html"), &["The worst places", "A lock keeper"]);
    assert!(
        ["html", "json"].iter().all(|format| !report(&dir, &format!("{format} --private")).contains("lock keeper"))
    );

    dir.bench("gate run --write markdown=md --write junit=xml --write json=json").exits(1).prints("REGRESSED");
    holds(&dir.read("md"), &["Degraded text", ", , ,"]);
    holds(&dir.read("xml"), &["<failure", "Degraded text"]);
    assert_eq!(dir.json("json")["fidelity"][0]["verdict"], "degraded");
}

#[test]
fn every_verdict_on_speed_comes_with_the_verdict_on_the_text() {
    let dir = Fixture { rounds: vec![1.0; 6], ..Fixture::of([case("only", 2.0)]) }.saved();
    let of_gate = ["table", "markdown", "junit", "json"]
        .map(|format| dir.bench(&format!("gate run -f {format}")).exits(0).stdout);
    for output in WORDED.map(|format| report(&dir, format)).iter().chain(&of_gate) {
        holds(output, &["Same text: every output is identical."]);
    }
}

#[test]
fn a_private_report_shows_no_argument() {
    let dir = Fixture::of([case("only", 2.0)]).saved();
    edit_manifest(&dir, |manifest| {
        manifest["command"] = json!(["bench", "run", "--arm", "a=x,env=UNHEARD_OF=hunter2"]);
        manifest["arms"][0]["command"] = json!(["serve", "--unheard-of", "hunter2"]);
    });
    holds(&report(&dir, "html"), &["hunter2"]);
    for format in WORDED.iter().chain(&["json", "csv", "tasks", "matrix", "single"]) {
        assert!(!report(&dir, &format!("{format} --private")).contains("hunter2"), "{format}");
    }
}

#[test]
fn many_arms_are_ranked_against_any_baseline() {
    let (dir, servers) =
        (Sandbox::new(), [0.02, 0.04, 0.01].map(|step| Script::default().tokens(10).step(step).start()));
    let arms: String =
        ["mid", "slow", "quick"].iter().zip(&servers).map(|(name, it)| format!(" --arm {}", it.arm(name))).collect();
    dir.bench(&format!("run {arms} --workload gate --only prose --rounds 1 --warmup 0 --out run")).exits(0);
    for (flag, first, second) in
        [("", "quick vs mid", "slow vs mid"), ("--baseline slow", "quick vs slow", "mid vs slow")]
    {
        let table = report(&dir, &format!("markdown {flag}"));
        assert!(table.find(first).unwrap() < table.find(second).unwrap(), "{table}");
    }
    for file in ["a.md", "a.csv", "a.json"] {
        dir.bench(&format!("report run --baseline slow -o {file}")).exits(0);
        dir.bench(&format!("verify {file} run")).exits(0);
        dir.bench(&format!("report run -o {file} --check")).exits(1);
    }
    dir.bench("report run --baseline slw").exits(2).says("did you mean `slow`?");
}
