//! The five published formats: written from runs, audited, and held against the published files.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::report::{copy_fixture, with_fixture};
use crate::support::*;

/// Runs `plain` and `quick`, which drafts, into the sandbox's `run`.
fn measure(flags: &str) -> Sandbox {
    measure_at(0.004, flags)
}

/// A test that needs every rate takes long steps, because a busy machine makes short ones look buffered.
fn measure_at(step: f64, flags: &str) -> Sandbox {
    let plain = Script::default().ttft(0.05).tokens(16).step(step).quirk(Quirk::LlamaCpp);
    let (dir, quick, plain) = (Sandbox::new(), plain.clone().per_step(2).start(), plain.start());
    let arms = format!("--arm {} --arm {},draft=lookup", plain.arm("plain"), quick.arm("quick"));
    dir.bench(&format!("run {arms} --rounds 2 --warmup 0 {flags} --out run")).exits(0);
    dir
}

fn flags_for(format: &str) -> &'static str {
    match format {
        "tasks" => "--workload tasks --workload agent",
        "matrix" => "--workload matrix",
        "context" => "--workload context --context 1K,2K --max-tokens 16",
        "load" => "--workload load --context 1K --concurrency 1,8 --max-tokens 16",
        _ => "--workload vision",
    }
}

/// Writes `file.json`, which must pass its audit, follow from its run, and be readable again.
fn export(dir: &Sandbox, runs: &str, flags: &str) -> Value {
    dir.bench(&format!("report {runs} {flags} -o file.json")).exits(0);
    dir.bench("verify file.json").exits(0);
    dir.bench(&format!("verify file.json {runs}")).exits(0);
    dir.bench("report file.json").exits(0).prints("imported");
    dir.json("file.json")
}

fn cell(dir: &Sandbox, case: &str, arm: &str) -> Value {
    let summary = dir.json("run/summary.json");
    summary["cells"].as_array().unwrap().iter().find(|it| it["case"] == case && it["arm"] == arm).unwrap().clone()
}

/// Alters one field at a time. The audit must name each.
fn each_alteration_fails(dir: &Sandbox, file: &Value, pointers: &[&str]) {
    for pointer in pointers {
        let mut altered = file.clone();
        let field = altered.pointer_mut(pointer).unwrap_or_else(|| panic!("no {pointer}"));
        *field = match &*field {
            Value::Bool(flag) => json!(!flag),
            Value::String(text) => json!(format!("{text}x")),
            whole if whole.is_u64() => json!(whole.as_u64().unwrap() + 1),
            figure => json!(figure.as_f64().unwrap() * 1.15),
        };
        dir.write("altered.json", altered.to_string());
        let name = pointer.rsplit('/').next().unwrap();
        let report = dir.bench("verify altered.json").exits(1).stdout;
        assert!(report.split("  checked:").next().unwrap().contains(name), "{pointer}: {report}");
    }
}

#[test]
fn tasks_holds_the_cells_the_own_clock_and_the_agents_extras() {
    let dir = measure(flags_for("tasks"));
    let file = export(&dir, "run", "--format tasks");
    let set = &file["sets"]["scripted"];
    assert_eq!((&set["tasks"], &set["plain_reps"], &set["config"]), (&json!(20), &json!(2), &json!("quick")));
    assert_eq!(set["rows"][0]["quick_tps"], cell(&dir, "code_rename", "quick")["decode_tok_s"]);
    assert_eq!(file["generate"]["scripted"]["story"]["tps"], cell(&dir, "story", "plain")["engine_decode_tok_s"]);
    let extras = &file["extras"]["quick"];
    assert_eq!(extras["agent_turn1_s"], cell(&dir, "turn_01", "quick")["ttft_s"]);
    assert_eq!(extras["concurrent4_tps"], cell(&dir, "streams", "quick")["total_tok_s"]);
    // bench cannot restart a server that it attached to.
    assert!(extras["agent_after_restart_turn1_s"].is_null() && extras["agent_turns2_10_median_s"].is_f64());
}

#[test]
fn several_runs_become_several_sets_and_an_altered_ratio_fails() {
    let files = Sandbox::new();
    let cases = files.write("cases.jsonl", json!({"id": "greet", "prompt": "Say hello."}).to_string());
    let dir = measure(&format!("--workload '{}'", cases.display()));
    copy_fixture(&dir, "other");
    let file = export(&dir, "other run", "--format tasks");
    assert_eq!(file["sets"].as_object().unwrap().keys().collect::<Vec<_>>(), ["scripted", "scripted_quick"]);
    let fields = ["rows/0/decode_x", "rows/1/e2e_x", "decode/geomean", "e2e/median", "decode/n", "identical", "best"];
    let pointers = fields.map(|field| format!("/sets/scripted/{field}"));
    each_alteration_fails(&dir, &file, &pointers.each_ref().map(String::as_str));
    each_alteration_fails(
        &dir,
        &file,
        &["/claims/headline_x", "/claims/median_x", "/sets/scripted/best_vs_generate_x"],
    );
}

#[test]
fn a_withheld_ratio_is_declared_and_an_undeclared_one_fails() {
    let (dir, whole, cutting) =
        (Sandbox::new(), Script::default().start(), Script::default().quirk(Quirk::Truncate).start());
    let arms = format!("--arm {} --arm {}", whole.arm("a"), cutting.arm("b"));
    dir.bench(&format!("run {arms} --workload tasks --only agent_step_8k,story --rounds 1 --out run")).exits(0);
    let mut file = export(&dir, "run", "--format tasks");
    dir.bench("verify file.json").prints("rows[0].e2e_x: withheld");
    file["provenance"]["exceptions"] = json!({});
    dir.write("file.json", file.to_string());
    dir.bench("verify file.json").exits(1).prints("rows[0].e2e_x is null");
}

#[test]
fn matrix_has_a_row_for_each_arm_task_and_context() {
    let dir = measure(flags_for("matrix"));
    let file = export(&dir, "run", "--format matrix");
    let column = |name: &str| file.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap()).collect();
    let [drafting, contexts]: [BTreeSet<&str>; 2] = ["drafting", "context"].map(column);
    assert_eq!(file.as_array().unwrap().len(), 18);
    assert_eq!((drafting, contexts), (["None", "lookup"].into(), ["short", "8K", "32K"].into()));
}

#[test]
fn arms_that_are_described_alike_stay_apart_and_an_altered_prefill_fails() {
    let dir = with_fixture();
    copy_fixture(&dir, "again");
    let file = export(&dir, "run again", "--format matrix");
    assert_eq!(file[0]["engine"], "llama.cpp (base, run 1)");
    each_alteration_fails(&dir, &file, &["/0/prefill_tok_s", "/7/ttft_s"]);
}

#[test]
fn context_pairs_the_arms_and_adds_their_own_clocks_on_request() {
    let dir = measure_at(0.04, flags_for("context"));
    let file = export(&dir, "run", "--format context");
    assert_eq!((file["series"].as_array().unwrap().len(), &file["rows"][1]["isl_short"]), (2, &json!("2K")));
    assert_eq!(
        (&file["rows"][0]["plain_accept"]["mean"], &file["rows"][0]["quick_accept"]["derived"]),
        (&json!(1.0), &json!(true))
    );
    each_alteration_fails(&dir, &file, &["/rows/0/ttft_ratio", "/series/1/points/0/prefill", "/series/0/label"]);

    let own = &export(&dir, "run", "--format context --own-clock")["series"][1];
    assert_eq!((&own["arm"], &own["points"][0]["decode"]), (&json!("no spec, Engine"), &json!(25.0)));
    assert_eq!((&own["points"][0]["ttft"], &own["points"][0]["step_ms"]), (&json!(0.05), &json!(40.0)));
}

#[test]
fn load_shows_one_arm_and_says_what_its_percentiles_are_worth() {
    let dir = measure(flags_for("load"));
    dir.bench("report run --format load").exits(0).says("This shows the arm `quick`");
    dir.bench("report run --format load --arm plan").exits(2).says("did you mean `plain`?");
    let file = export(&dir, "run", "--format load --arm plain");
    let row = &file["rows"][1];
    assert_eq!([&row["concurrency"], &row["requests"], &row["repetitions"]], [8, 8, 2]);
    assert_eq!(row["first_output_p95_s"], cell(&dir, "answer@c8", "plain")["load"]["first_output_p95_s"]);
    assert!(file["limitations"][0].as_str().unwrap().contains("p95 is the maximum"));
    each_alteration_fails(&dir, &file, &["/rows/0/requests", "/rows/0/sources/0/sha256"]);
}

#[test]
fn load_declares_open_loop_arrivals() {
    let (dir, server) = (Sandbox::new(), Script::default().start());
    dir.bench(&format!("run --arm {} --workload load --context 1K --rate 2 --rounds 1 --out run", server.arm("a")))
        .exits(0);
    assert!(export(&dir, "run", "--format load")["limitations"].to_string().contains("open loop"));
    dir.bench("verify file.json").prints("rows[0].requests: the plan set another number");
}

#[test]
fn single_has_a_run_for_each_round() {
    let dir = with_fixture();
    let file = export(&dir, "run", "--format single --case count");
    let round = &cell(&dir, "count", "ours")["rounds"][1];
    assert_eq!(file["runs"][1]["tokens_per_second"], round["decode_tok_s"]);
    assert_eq!(file["runs"][1]["peak_memory_mb"], round["peak_memory_mib"]);
    assert!(file["prompt"].as_str().unwrap().ends_with("Count to ten.") && file["model_load_time_seconds"].is_f64());
    each_alteration_fails(
        &dir,
        &file,
        &["/mean_tps", "/std_tps", "/mean_elapsed_seconds", "/mean_peak_memory_mb", "/num_runs"],
    );
}

#[test]
fn a_run_with_nothing_for_a_format_and_a_damaged_file_are_explained() {
    let dir = with_fixture();
    dir.bench("report run --format context").exits(2).says("bench run --workload context");
    dir.bench("report run --format load").exits(2).says("bench run --workload load");
    let mut file = export(&dir, "run", "--format matrix");
    dir.bench("report file.json --format tasks").exits(2).says("is written from runs");
    dir.bench("report file.json -o file.json").exits(2).says("is an input of this report");
    file[1]["ttft_s"] = "soon".into();
    dir.write("file.json", file.to_string());
    dir.bench("verify file.json").exits(2).says("at [1].ttft_s: invalid type");
}

/// The types at each path of a file, with the names of arms, sets and tasks taken out of the paths.
type Shape = BTreeMap<String, BTreeSet<&'static str>>;

fn shape(value: &Value, path: String, shapes: &mut Shape) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    value.as_array().into_iter().flatten().for_each(|item| shape(item, format!("{path}[]"), shapes));
    for (key, inner) in value.as_object().into_iter().flatten().filter(|(key, _)| *key != "provenance") {
        shape(inner, format!("{path}.{}", generic(&path, key)), shapes);
    }
    shapes.entry(path).or_default().insert(kind);
}

fn generic(path: &str, key: &str) -> String {
    let named: &[&str] = match path {
        ".sets" | ".extras" | ".generate" | ".generate.*" => return "*".to_owned(),
        "" | ".system" => &["_version"],
        ".sets.*" => &["_reps"],
        ".sets.*.rows[]" => &["_tps", "_ttft_s", "_e2e_s", "_tokens"],
        ".rows[]" => &["_decode", "_prefill", "_ttft", "_accept", "_arm", "_step_ms"],
        _ => &[],
    };
    named.iter().find(|suffix| key.ends_with(**suffix)).map_or(key.to_owned(), |suffix| format!("*{suffix}"))
}

fn shared(format: &str) -> PathBuf {
    Path::new(&env::var_os("BENCH_SHARED_DIR").expect("BENCH_SHARED_DIR is set")).join(format!("formats/{format}.json"))
}

/// Writes a format from the runs in `BENCH_SHAPE_RUN` (paths joined by `:`), or else from a scripted run.
fn has_the_published_shape(format: &str) {
    let given = env::var_os("BENCH_SHAPE_RUN").map(|list| {
        let quoted =
            |run: PathBuf| shlex::try_quote(run.canonicalize().unwrap().to_str().unwrap()).unwrap().into_owned();
        env::split_paths(&list).map(quoted).collect::<Vec<_>>().join(" ")
    });
    let dir = if given.is_some() { Sandbox::new() } else { measure(flags_for(format)) };
    let file = export(&dir, given.as_deref().unwrap_or("run"), &format!("--format {format}"));
    let published: Value = serde_json::from_slice(&std::fs::read(shared(format)).unwrap()).unwrap();
    let [mut ours, mut theirs] = [Shape::new(), Shape::new()];
    shape(&file, String::new(), &mut ours);
    shape(&published, String::new(), &mut theirs);

    for (path, kinds) in &ours {
        let known = theirs.get(path).unwrap_or_else(|| panic!("the published file has no {path}"));
        assert!(kinds.iter().all(|kind| *kind == "null" || known.contains(kind)), "{path}: {kinds:?}, not {known:?}");
    }
    // A given run may lack the agent workload, or a baseline with a clock of its own.
    let is_unmeasured = |path: &str| {
        let is_empty = |part: &str| file[part].as_object().is_some_and(|it| it.is_empty()) && path.contains(part);
        given.is_some()
            && (is_empty("extras") || path.contains("generate") && !ours.contains_key(".sets.*.generate_tps"))
    };
    let missing: Vec<&String> =
        theirs.keys().filter(|path| !ours.contains_key(*path) && !is_unmeasured(path)).collect();
    assert!(missing.is_empty(), "ours lacks {missing:?}");
}

macro_rules! shape_tests {
    ($($name:ident: $format:literal,)*) => {$(
        #[test]
        #[ignore = "reads the published file from BENCH_SHARED_DIR"]
        fn $name() {
            has_the_published_shape($format);
        }
    )*};
}

shape_tests! {
    shared_shape_of_tasks: "tasks",
    shared_shape_of_matrix: "matrix",
    shared_shape_of_context: "context",
    shared_shape_of_load: "load",
    shared_shape_of_single: "single",
}

#[test]
#[ignore = "reads the published files from BENCH_SHARED_DIR"]
fn shared_files_are_read_whole_pass_their_audit_and_fail_when_altered() {
    let alterations: [(&str, &[&str]); 5] = [
        (
            "tasks",
            &["/sets/9b/rows/3/decode_x", "/sets/35b/decode/geomean", "/sets/9b/generate_tps", "/claims/headline_x"],
        ),
        ("matrix", &["/0/prefill_tok_s", "/206/prefill_tok_s"]),
        (
            "context",
            &[
                "/rows/0/ratio",
                "/rows/9/ttft_ratio",
                "/rows/3/llama_decode",
                "/rows/0/llama_accept/derived",
                "/series/15/points/0/step_ms",
                "/series/14/points/1/al",
            ],
        ),
        ("load", &["/rows/4/requests"]),
        ("single", &["/mean_tps", "/std_tps"]),
    ];
    let dir = Sandbox::new();
    for (format, pointers) in alterations {
        let json = std::fs::read_to_string(shared(format)).unwrap();
        let file: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(bench::internal::Published::parse(&json).unwrap().to_value().unwrap(), file, "{format}");
        dir.write("file.json", json);
        dir.bench("verify file.json").exits(0).prints("cannot be checked from the file alone");
        for view in ["table", "markdown", "csv"] {
            dir.bench(&format!("report file.json --format {view}")).exits(0);
        }
        each_alteration_fails(&dir, &file, pointers);
    }
}
