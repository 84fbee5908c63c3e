//! Whether the candidate still writes the right text.

use serde_json::{Value, json};

use crate::support::{Sandbox, Script, Server};

const SOUND: &str =
    "A lock is a chamber with a gate at each end, and water lifts the boat inside it to the upper level";

/// A server that answers each prompt with `write`, a word a token. Asked for logprobs, it ranks `near` just below each
/// of its words, and `far` well below. It goes on from a closing assistant message.
pub fn writer(write: impl Fn(&str) -> String + Send + Sync + 'static) -> Server {
    server(true, write)
}

fn server(continues: bool, write: impl Fn(&str) -> String + Send + Sync + 'static) -> Server {
    Server::start(move |request, connection| {
        let Some(prompt) = request.body["messages"][0]["content"].as_str() else {
            return Script::default().answer(request, connection);
        };
        let text = write(prompt);
        let words: Vec<String> = text.split_terminator(' ').map(|word| format!(" {word}")).collect();
        if request.body["logprobs"] == true {
            let entry = |word: &String| {
                let ranked = [(&**word, -0.7), (" near", -0.8), (" far", -4.7)];
                let ranked = ranked.map(|(token, logprob)| json!({"token": token, "logprob": logprob}));
                json!({"token": word, "logprob": -0.7, "top_logprobs": ranked})
            };
            let opening = request.body["messages"][1]["content"].as_str().filter(|_| continues).unwrap_or_default();
            let content: Vec<Value> = words.iter().skip(opening.split_whitespace().count()).map(entry).collect();
            return connection.respond(200, json!({"choices": [{"logprobs": {"content": content}}]}));
        }
        connection.begin_stream()?;
        for word in &words {
            connection.event(json!({"choices": [{"delta": {"content": word}}]}))?;
        }
        let usage = json!({"prompt_tokens": prompt.len() / 4 + 9, "completion_tokens": words.len() + 1});
        connection.event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}))?;
        connection.event("[DONE]")?;
        connection.end_stream()
    })
}

fn always(text: &str) -> Server {
    let text = text.to_owned();
    writer(move |_| text.clone())
}

fn departing_with(word: &str) -> Server {
    always(&SOUND.replace("water", word))
}

fn run(sandbox: &Sandbox, baseline: &Server, candidate: &Server, flags: &str) {
    let arms = format!("--arm {} --arm {}", baseline.arm("old"), candidate.arm("new"));
    let workload = if flags.contains("--workload") { "" } else { "--workload gate" };
    let out = if flags.contains("--out") { "" } else { "--out run" };
    sandbox.bench(&format!("run {arms} {workload} --rounds 2 --warmup 0 {out} {flags}")).exits(0);
}

pub fn fidelity(sandbox: &Sandbox, run: &str) -> Value {
    sandbox.json(&format!("{run}/summary.json"))["comparisons"][0]["fidelity"].take()
}

fn judged(baseline: &Server, candidate: &Server, flags: &str) -> Value {
    let sandbox = Sandbox::new();
    run(&sandbox, baseline, candidate, flags);
    sandbox.bench("verify run").exits(0);
    fidelity(&sandbox, "run")
}

#[track_caller]
pub fn assert_verdict(fidelity: &Value, verdict: &str, method: &str) {
    assert_eq!([&fidelity["verdict"], &fidelity["method"]], [verdict, method], "{fidelity:#}");
}

#[test]
fn identical_replies_are_faithful_and_nothing_is_scored() {
    let baseline = always(SOUND);
    assert_verdict(&judged(&baseline, &always(SOUND), "--reference baseline"), "faithful", "identical");
    assert_eq!(baseline.completions().len(), 8);
}

#[test]
fn attached_servers_get_no_further_request_unless_asked() {
    for flags in ["", "--reference none"] {
        let (baseline, candidate) = (always(SOUND), departing_with("far"));
        assert_verdict(&judged(&baseline, &candidate, flags), "unchecked", "text");
        assert_eq!([baseline.completions().len(), candidate.completions().len()], [8, 8]);
    }
}

#[test]
fn plainly_broken_text_is_degraded_with_no_model() {
    let broken =
        [("", "empty"), ("    ", "blank"), (&", ".repeat(20), "cycle"), (&"q\u{fffd}z".repeat(9), "replacement")];
    for (text, reason) in broken {
        let fidelity = judged(&always(SOUND), &always(text), "");
        assert_verdict(&fidelity, "degraded", "text");
        assert!(fidelity["reason"].as_str().unwrap().contains(reason), "{fidelity}");
        assert!(fidelity["worst"][0]["expected"].as_str().unwrap().contains("A lock"), "{fidelity}");
    }
    let empty_on_one_case = writer(|prompt| if prompt.contains("canal") { String::new() } else { SOUND.into() });
    assert_verdict(&judged(&always(SOUND), &empty_on_one_case, ""), "degraded", "text");
}

#[test]
fn a_defect_that_the_baseline_has_is_not_the_candidates() {
    let filler = |word: &str| always(&format!("{word} ").repeat(20));
    assert_verdict(&judged(&filler("tok"), &filler("word"), ""), "unchecked", "text");
}

#[test]
fn a_broken_baseline_does_not_win() {
    let sandbox = Sandbox::new();
    run(&sandbox, &always(&", ".repeat(21)), &always(SOUND), "");
    assert_eq!(fidelity(&sandbox, "run")["baseline_degraded"], true);
    sandbox.bench("report run --format headline").exits(0).prints("Degraded baseline text");
}

#[test]
fn the_other_arm_as_the_baseline_keeps_the_verdict() {
    let sandbox = Sandbox::new();
    run(&sandbox, &always(SOUND), &departing_with("far"), "--reference baseline");
    sandbox.bench("report run --baseline new --format headline").exits(0).prints("Degraded baseline text");
}

#[test]
fn text_after_a_near_tie_is_judged_or_the_verdict_says_that_it_was_not() {
    let junk_late = always(
        &SOUND
            .replace("lock", "near")
            .replace("and water lifts the boat inside it", "zork quux blarg fnord plugh grault thud"),
    );
    assert_verdict(&judged(&always(SOUND), &junk_late, "--reference baseline"), "degraded", "logprobs");
    let fidelity = judged(&server(false, |_| SOUND.into()), &junk_late, "--reference baseline");
    assert_verdict(&fidelity, "inconclusive", "logprobs");
    assert!(fidelity["coverage"].as_f64() < Some(0.9) && fidelity["left_out"]["no_continuation"] == 4, "{fidelity}");
}

#[test]
fn one_wild_token_is_confirmed_by_asking_again() {
    let candidate = writer(|prompt| SOUND.replace("water", if prompt.contains("RingBuffer") { "far" } else { "near" }));
    let sandbox = Sandbox::new();
    let baseline = always(SOUND);
    let arms = format!("--arm {} --arm {}", baseline.arm("old"), candidate.arm("new"));
    sandbox.bench(&format!("run {arms} --workload gate --rounds 1 --reference baseline --out run")).exits(0);
    assert_verdict(&fidelity(&sandbox, "run"), "degraded", "logprobs");
}

#[test]
fn a_gate_does_not_pass_text_that_it_could_not_judge() {
    let (sandbox, baseline, candidate) = (Sandbox::new(), always(SOUND), departing_with("near"));
    run(&sandbox, &baseline, &candidate, "");
    let findings = |flags: &str| sandbox.bench(&format!("gate run --format json {flags}")).stdout;
    assert!(findings("").contains("unjudged_text") && !findings("--reference none").contains("unjudged_text"));
}

#[test]
fn a_gate_asks_attached_arms_and_says_what_it_tried() {
    let recalling = |drops_the_middle: bool| {
        writer(move |prompt| {
            let Some((text, question)) = prompt.split_once("what is the code of the ") else { return SOUND.into() };
            let read = if drops_the_middle {
                text[..text.len() / 5].to_owned() + &text[text.len() / 5 * 4..]
            } else {
                text.into()
            };
            let fact = read.lines().find(|line| line.contains(question.trim_end_matches('?')));
            fact.unwrap_or("No such locker is named.").to_owned()
        })
    };
    let (sandbox, baseline, candidate) = (Sandbox::new(), recalling(false), recalling(true));
    let arms = format!("--arm {} --arm {}", baseline.arm("old"), candidate.arm("new"));
    sandbox.bench(&format!("run {arms} --gate --workload gate --rounds 2 --max-rounds 2 --out run"));
    assert_eq!(fidelity(&sandbox, "run")["verdict"], "degraded");
    sandbox
        .bench("gate run --format markdown")
        .prints("planted facts, 2 of 5 passed (the baseline 5)")
        .prints("two streams at once, 4 of 4 passed")
        .prints("tool calls untested");
}

#[test]
fn the_baselines_logprobs_tell_a_near_tie_from_a_wrong_token() {
    assert_verdict(&judged(&always(SOUND), &departing_with("near"), "--reference baseline"), "faithful", "logprobs");
    let fidelity = judged(&always(SOUND), &departing_with("far"), "--reference baseline");
    assert_verdict(&fidelity, "degraded", "logprobs");
    let worst = &fidelity["worst"][0];
    assert_eq!(
        [&worst["wrote"], &worst["expected"], &worst["margin"]],
        [&json!(" far"), &json!(" water"), &json!(4.0)]
    );
    assert!(worst["before"].as_str().unwrap().ends_with("each end, and"));
    // Four cases, whose second rounds repeat the first, and 16 untimed prompts.
    assert_eq!(fidelity["candidate"]["replies"], 20);
}

#[test]
fn a_baseline_with_no_logprobs_leaves_the_text_unchecked() {
    let fidelity = judged(&Script::default().start(), &always(SOUND), "--reference baseline");
    assert_verdict(&fidelity, "unchecked", "logprobs");
    assert!(fidelity["reason"].as_str().unwrap().contains("no logprobs"));
}

#[test]
fn logprobs_leave_sampled_and_reasoned_replies_out_and_count_them() {
    let sandbox = Sandbox::new();
    sandbox.write("hot.toml", "request.temperature = 0.8");
    run(&sandbox, &always(SOUND), &departing_with("far"), "hot.toml --reference baseline");
    let sampled = fidelity(&sandbox, "run");
    assert_eq!([&sampled["verdict"], &sampled["left_out"]], [&json!("unchecked"), &json!({"sampled": 4})]);

    let reasoned = judged(&always(SOUND), &always("<think>Hm.</think> A lock"), "--reference baseline");
    assert_eq!(reasoned["left_out"], json!({"reasoning": 4}));
}

#[test]
fn a_missing_or_damaged_reference_is_refused_before_any_request() {
    let (sandbox, server) = (Sandbox::new(), always(SOUND));
    sandbox.write("notes.gguf", "not a model");
    sandbox.write("cut.gguf", b"GGUF\x03\0\0\0\x09");
    for file in &["absent.gguf", "notes.gguf", "cut.gguf"][..if cfg!(feature = "engine") { 3 } else { 2 }] {
        let line = format!("run --arm {} --arm {} --reference {file} --out run", server.arm("a"), server.arm("b"));
        sandbox.bench(&line).exits(2).says("cannot use the reference").says(file);
    }
    assert!(server.completions().is_empty() && !sandbox.path("run").exists());
}

#[test]
fn a_changed_margin_fails_verification() {
    let sandbox = Sandbox::new();
    run(&sandbox, &always(SOUND), &departing_with("far"), "--reference baseline");
    sandbox.write("run/scores.json", sandbox.read("run/scores.json").replace("\"margin\": 4.0", "\"margin\": 0.1"));
    sandbox.bench("verify run").exits(1);
    sandbox.bench("score run --reference baseline").exits(2).says("scores.json");
}

#[test]
fn shards_are_judged_together() {
    let (sandbox, baseline, candidate) = (Sandbox::new(), always(SOUND), departing_with("far"));
    for shard in [1, 2] {
        run(
            &sandbox,
            &baseline,
            &candidate,
            &format!("--reference baseline --seed 1 --shard {shard}/2 --out s{shard}"),
        );
    }
    let summary: Value = serde_json::from_str(&sandbox.bench("report s1 s2 --format json").exits(0).stdout).unwrap();
    assert_verdict(&summary["comparisons"][0]["fidelity"], "degraded", "logprobs");
    assert_eq!(summary["comparisons"][0]["fidelity"]["candidate"]["replies"], 20);
    assert!(summary["sources"].to_string().contains("shard-2/scores.json"));
}

#[test]
fn a_finished_run_is_scored_into_a_copy_with_its_long_prompts_rebuilt() {
    let (sandbox, baseline, candidate) = (Sandbox::new(), always(SOUND), departing_with("far"));
    let long = "One more line of a long report. ".repeat(3000);
    let cases = [json!({"id": "long", "prompt": long}), json!({"id": "short", "prompt": "Why?"})];
    sandbox.write("cases.jsonl", format!("{}\n{}\n", cases[0], cases[1]));
    run(&sandbox, &baseline, &candidate, "--workload cases.jsonl");
    let files = || sandbox.shell("find run -type f | sort | xargs cksum").stdout;
    let before = files();

    sandbox.bench("score run").exits(2).says("--reference MODEL");
    sandbox.bench("score run --reference baseline --out run/copy").exits(2).says("inside the run");
    sandbox.bench("score run/ --reference baseline").exits(0).says("run-scored");
    sandbox.bench("score run --reference baseline").exits(2).says("already holds a run");
    assert_eq!(files(), before);
    sandbox.bench("verify run-scored").exits(0);
    assert_verdict(&fidelity(&sandbox, "run-scored"), "degraded", "logprobs");
    let asked_again = |body: &&Value| body["logprobs"] == true && body["messages"].to_string().contains(long.trim());
    assert!(baseline.completions().iter().any(|body| asked_again(&body)));

    sandbox.write("cases.jsonl", format!("{}\n{}\n", json!({"id": "long", "prompt": "Changed."}), cases[1]));
    sandbox.bench("score run --reference baseline --out later").exits(0);
    assert_eq!(fidelity(&sandbox, "later")["left_out"], json!({"prompt_lost": 1}));
}

#[test]
#[cfg(not(feature = "engine"))]
fn a_build_with_no_engine_says_why_it_scored_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("model.gguf", "GGUF");
    run(&sandbox, &always(SOUND), &departing_with("far"), "--reference model.gguf");
    assert_verdict(&fidelity(&sandbox, "run"), "unchecked", "reference");
    assert!(fidelity(&sandbox, "run")["reason"].as_str().unwrap().contains("without the engine"));
}
