//! `bench runs`, and `bench report --format site`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "pelican-ledger";
const WRITE: &str = "report results --format site -o site";

/// Two runs of a built-in workload, and one of the user's own.
fn with_results() -> Sandbox {
    let dir = Sandbox::new();
    let (slow, fast) = (Script { step: 0.006, ..Script::default() }.start(), Script::default().start());
    dir.write("own.jsonl", format!("{}\n", json!({"id": "one", "prompt": format!("Explain {SECRET}.")})));
    let arms = format!("--arm {} --arm {}", slow.arm("old"), fast.arm("new"));
    for (seed, (out, work)) in [("may/a", "gate"), ("june/b", "gate"), ("own", "own.jsonl")].into_iter().enumerate() {
        let flags =
            format!("--workload {work} --rounds 3 --warmup 0 --max-tokens 20 --seed {seed} --out results/{out}");
        dir.bench(&format!("run {arms} {flags}")).exits(0);
    }
    dir
}

fn listed(dir: &Sandbox, folder: &str) -> Value {
    serde_json::from_str(&dir.bench(&format!("runs {folder} --format json")).exits(0).stdout).unwrap()
}

fn withheld_folder(dir: &Sandbox) -> String {
    let figures = dir.shell("ls site/runs/*/figures.json").exits(0).stdout;
    figures.trim().strip_suffix("/figures.json").unwrap().to_owned()
}

fn leaks(dir: &Sandbox) -> bool {
    dir.shell(&format!("grep -rq {SECRET} site")).code == Some(0)
}

#[test]
fn runs_and_series_are_listed_and_a_damaged_one_is_named() {
    let dir = Sandbox::new();
    dir.bench("runs").exits(2).says("results does not exist");
    dir.copy("results/example", "results/deep/example");
    dir.copy("tests/fixtures/run-v1", "results/old");
    dir.copy("tests/fixtures/run-v1", "results/edited");
    dir.write(
        "results/edited/records.jsonl",
        dir.read("results/old/records.jsonl").replacen("\"round\":1", "\"round\":2", 1),
    );
    dir.bench("runs").exits(0).prints("results/deep/example").prints("SmolLM2").says("left out results/edited");
    let list = listed(&dir, "results");
    assert_eq!(list["left_out"][0]["path"], "results/edited");
    let old = list["runs"].as_array().unwrap().iter().find(|run| run["path"] == "results/old").unwrap();
    assert_eq!((&old["arms"], &old["comparisons"][0]["verdict"]), (&json!(["base", "ours"]), &json!("faster")));
    assert_eq!(old["date"], dir.json("results/old/manifest.json")["started"]);
}

#[test]
fn what_earlier_releases_stored_makes_a_site_that_verifies() {
    let dir = crate::releases::stored("second");
    dir.shell("cp -R tasks tasks-again").exits(0);
    dir.bench("report . --format site -o site --with-texts").exits(0).says("the same measurement as ./tasks-again");
    dir.bench("verify site").exits(0);
    let kinds: Vec<Value> =
        listed(&dir, "site")["runs"].as_array().unwrap().iter().map(|it| it["kind"].clone()).collect();
    assert!(["run", "history"].iter().all(|&kind| kinds.contains(&kind.into())), "{kinds:?}");
    dir.bench("report . --format site --private -o private").exits(0).says("cannot be shown without its prompts");
    dir.bench("verify private").exits(0).prints("records are withheld");
    assert_eq!(dir.shell("find private -name '*.jsonl' -o -name '*.log'").stdout, "");
}

#[test]
fn a_site_grows_withholds_the_users_text_and_leaves_their_files() {
    let dir = with_results();
    dir.write("site/CNAME", "example.org");
    dir.write("site/runs/notes.txt", "mine");
    dir.bench(&format!("{WRITE} --check")).exits(1);
    dir.bench(WRITE).exits(0).says("shows 3 results").says("only the figures of 1 run");
    assert!(!leaks(&dir));
    assert!(dir.read("site/index.html").contains("new against old over time"));
    dir.bench("verify site").exits(0).prints("records are withheld").prints("CNAME");
    dir.bench(&format!("verify {}", withheld_folder(&dir))).exits(0);
    dir.bench(WRITE).exits(0).says("0 files changed");
    dir.bench(&format!("{WRITE} --check")).exits(0);

    dir.bench(&format!("{WRITE} --with-texts")).exits(0);
    assert!(leaks(&dir) && !dir.bench("verify site").exits(0).stdout.contains("withheld"));
    dir.bench("report results/may --format site -o site").exits(2).says("holds prompts and replies");
    dir.bench("report site --format site -o site --private").exits(2).says("nothing was written");
    fs::remove_dir_all(dir.path("results/may")).unwrap();
    dir.bench(WRITE).exits(0).says("shows 3 results");
    assert!(!leaks(&dir));
    dir.bench("report site --format site -o site").exits(0).says("0 files changed");
    dir.bench("verify site").exits(0);
    assert_eq!([dir.read("site/CNAME"), dir.read("site/runs/notes.txt")], ["example.org", "mine"]);

    dir.write("theirs/index.html", "My own page");
    dir.bench("report results --format site -o theirs").exits(2).says("not the index of a site");
    dir.bench("report results --format site -o results/own").exits(2).says("inside the run");
}

#[test]
#[ignore = "needs Chromium"]
fn real_browser_finds_no_fault_in_an_index_with_a_trend() {
    let dir = with_results();
    dir.bench(WRITE).exits(0);
    let script = in_repository("scripts/check_pages.py");
    dir.shell(&format!("'{}' --site site site/index.html --text 'over time'", script.display())).exits(0);
}

#[test]
fn no_earlier_or_poorer_copy_replaces_what_a_site_holds() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    let arms = format!("--arm {} --arm {}", server.arm("old"), server.arm("new"));
    dir.bench(&format!("run {arms} --workload gate --rounds 1 --warmup 0 --max-tokens 20 --out run")).exits(0);
    dir.shell("cp -R run earlier").exits(0);
    let mut manifest = dir.json("earlier/manifest.json");
    manifest["ended"] = "2020-01-01T00:00:00Z".into();
    dir.write("earlier/manifest.json", manifest.to_string());
    dir.shell("cd earlier && files=$(cut -c67- SHA256SUMS) && shasum -a 256 $files > SHA256SUMS").exits(0);
    dir.bench("report run --format site --private -o figures").exits(0);

    dir.bench("report run earlier figures --format site -o site").exits(0).says("the same measurement as run");
    dir.bench("report earlier --format site -o site").exits(0).says("a later state of it").says("0 files changed");
    dir.bench("report figures --format site -o site").exits(0).says("with its records").says("0 files changed");
    dir.bench("report figures --format site --private -o site").exits(2).says("nothing was written");

    // The user's runs may lie where the site keeps its copies.
    dir.shell("mkdir -p pages/runs && cp -R run pages/runs/mine").exits(0);
    dir.bench("report pages/runs --format site -o pages").exits(0).says("shows 1 result");
    dir.shell("rm run/SHA256SUMS").exits(0);
    dir.bench("runs run").says("it has no SHA256SUMS");
}

#[test]
fn a_trend_joins_no_runs_whose_arms_were_set_up_otherwise() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    for (seed, draft) in ["none", "lookup"].into_iter().enumerate() {
        let arms = format!("--arm {},draft=none --arm {},draft={draft}", server.arm("old"), server.arm("new"));
        let flags =
            format!("--workload gate --rounds 2 --warmup 0 --max-tokens 20 --seed {seed} --out results/{draft}");
        dir.bench(&format!("run {arms} {flags}")).exits(0);
    }
    dir.bench(WRITE).exits(0);
    let index = dir.read("site/index.html");
    let body = index.split_once("<body>").unwrap().1;
    assert!(!body.contains("over time") && body.contains("· new drafts (lookup)"), "{body}");
}

/// One round of one case, with the arms `old` and `new`.
fn run_briefly(dir: &Sandbox, [old, new]: [String; 2], flags: &str) -> Finished {
    dir.bench(&format!("run --arm {old} --arm {new} --workload gate --only prose --warmup 0 --max-tokens 20 {flags}"))
}

#[test]
fn a_trend_keeps_to_one_engine_and_names_it() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    for (seed, engine) in ["Acme", "Acme", "Brisk"].into_iter().enumerate() {
        let arms = ["old", "new"].map(|name| format!("{},labels.engine={engine}", server.arm(name)));
        run_briefly(&dir, arms, &format!("--rounds 2 --seed {seed} --out results/{seed}")).exits(0);
    }
    dir.bench(&format!("{WRITE} --name older=X")).exits(0).says("did nothing for `older`");
    let index = dir.read("site/index.html");
    assert!(index.contains("<br>Acme · gate workload"), "{index}");
    assert_eq!(index.matches("<tr>").count(), 1 + 2, "a heading, and Acme's runs");
}

#[test]
fn a_failed_gate_is_told_wherever_its_run_is() {
    let dir = Sandbox::new();
    let (old, new) = (Script::default().start(), Script { diverge_at: Some(5), ..Script::default() }.start());
    let flags = "--gate --same-output --rounds 3 --max-rounds 3 --reference none --out results/gated";
    run_briefly(&dir, [old.arm("old"), new.arm("new")], flags).exits(1);
    dir.bench("runs").exits(0).prints("Gate: regressed.");
    let run = &listed(&dir, "results")["runs"][0];
    assert_eq!(run["gate"], "regressed");
    assert!(run["verdict"].as_str().unwrap().contains("0 of 1 outputs identical"), "{run}");
    dir.bench(WRITE).exits(0);
    assert!(dir.read("site/index.html").contains("Gate: regressed."));
    dir.shell("grep -q 'Gate: REGRESSED after 3 rounds' site/runs/*.html").exits(0);
    dir.bench("report results/gated --private --format html").exits(0).prints("Gate: regressed.");
}

#[test]
fn git_keeps_a_sites_logs_and_a_lost_one_fails_the_write() {
    let dir = Sandbox::new();
    dir.copy("results/example", "results/example");
    dir.write(".gitignore", "*.log\nlogs/\n");
    dir.write("site/runs/mine/own.log", "mine");
    dir.bench(WRITE).exits(0);
    dir.shell("git init -q && git add site && git checkout-index -a --prefix=clone/").exits(0);
    dir.bench("verify clone/site").exits(0);
    assert!(!dir.path("clone/site/runs/mine").exists());

    dir.shell("rm site/runs/2*/logs/llama.log").exits(0);
    dir.bench("report site --format site -o site").exits(1).says("own copy of a run is damaged");
    dir.bench("report site --format site -o site --check").exits(1);
    dir.bench(WRITE).exits(0).says("shows 1 result");
}

#[test]
fn what_was_withheld_or_taken_out_does_not_come_back() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    let own = format!("'{},request={{\"system\":\"Mind the {SECRET}.\"}}'", server.arm("new"));
    run_briefly(&dir, [server.arm("old"), own], "--rounds 1 --out results/own").exits(0);
    dir.bench(WRITE).exits(0);
    assert!(!leaks(&dir));
    dir.bench(&format!("report {} --case prose", withheld_folder(&dir))).exits(2).says("records were withheld");

    dir.bench(&format!("{WRITE} --with-texts")).exits(0);
    dir.shell("rm -r results/own site/runs/2*/").exits(0);
    dir.copy("results/example", "results/example");
    dir.bench(&format!("{WRITE} --private")).exits(0).says("shows 1 result");
    dir.bench(WRITE).exits(0).says("stays so").says("0 files changed");
    assert_eq!(dir.shell("find site/runs -name '*.html' -o -name '*.jsonl'").stdout.lines().count(), 1);
    dir.bench("verify site").exits(0);

    dir.shell("rm results/example/SHA256SUMS").exits(0);
    dir.bench("report results --format site -o empty").exits(2).says("no run here can be published");
}

#[test]
fn no_edit_of_a_site_verifies() {
    let dir = with_results();
    dir.bench(WRITE).exits(0);
    let withheld = withheld_folder(&dir);
    let edited = |file: &str, from: &str, to: &str, code: i32| {
        let original = dir.read(file);
        assert!(original.contains(from), "{file} lacks {from}");
        dir.write(file, original.replacen(from, to, 1));
        dir.bench("verify site").exits(code);
        dir.write(file, original);
    };
    edited("site/index.html", "3 runs", "30 runs", 1);
    edited("site/index.html", "bench:stamp 0.", "bench:stamp 9.", 2);
    edited("site/index.html", "bench:stamp", "no stamp", 1);
    edited(&format!("{withheld}.html"), "The author withheld", "The author checked", 1);
    edited(&format!("{withheld}.svg"), "3 rounds", "9 rounds", 1);

    let mut figures = dir.json(&format!("{withheld}/figures.json"));
    figures["comparisons"][0]["decode"]["geomean"] = json!(9.0);
    (figures["run"]["rounds"], figures["cells"][0]["requests"]) = (json!(40), json!(40));
    figures["cells"][0]["peak_memory_mib"] = json!(100.0);
    dir.write(&format!("{withheld}/figures.json"), figures.to_string());
    dir.shell(&format!("cd {withheld} && shasum -a 256 figures.json > SHA256SUMS")).exits(0);
    dir.bench(&format!("verify {withheld}"))
        .exits(1)
        .prints("comparisons[0].decode.geomean")
        .prints("run.rounds is 40")
        .prints("the peak memory of `old`")
        .prints("not those of its rounds");
    fs::remove_dir_all(dir.path(&withheld)).unwrap();
    dir.bench("verify site").exits(1).prints("index.html");
}

#[test]
fn a_case_shows_where_the_replies_part() {
    let dir = Sandbox::new();
    let (base, other) = (Script::default().start(), Script { diverge_at: Some(5), ..Script::default() }.start());
    let arms = format!("--arm {} --arm {} --arm {}", base.arm("a"), other.arm("b"), base.arm("c"));
    dir.write("own.jsonl", "{\"id\": \"one\", \"prompt\": \"Speak.\"}\n");
    dir.bench(&format!("run {arms} --workload own.jsonl --rounds 1 --warmup 0 --out run")).exits(0);
    let at = &dir.json("run/summary.json")["comparisons"][0]["rows"][0]["first_diff_char"];
    let shown = dir.bench("report run --case one").exits(0).prints(&format!("the replies part at character {at}."));
    shown.prints("a went on:").prints("b went on:").prints("a and c wrote:");
    dir.bench("report run --format csv -o own.jsonl").exits(2).says("holds this run's prompts");
    dir.write("README.md", "Mine\n<!-- bench:start -->\n<!-- bench:end -->\nMore\n");
    dir.bench("report run -o README.md").exits(2).says("use --update");
    dir.shell("cp -R run twin").exits(0);
    dir.bench("report run twin --case one").exits(0).prints("In run:").prints("In twin:");
    dir.bench("report run --case onne").exits(2).says("did you mean `one`?");
    dir.bench("report run --case one --private").exits(2);
}
