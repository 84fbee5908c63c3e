//! An agent's log, replayed on servers that have a prefix cache or lack one.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Sandbox, Server};

/// A server whose token is four bytes of its templated prompt, and which takes 50 µs to read one.
#[derive(Clone, Copy, Default)]
struct Engine {
    /// How many prompts its cache holds.
    slots: usize,
    /// Its template numbers the user's messages from the last, so each new one changes the first.
    rewrites: bool,
    calls_in_one_piece: bool,
    /// Of a reply, at 2 ms each.
    tokens: usize,
    context: Option<usize>,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Each round it misses on another turn.
    Flaky,
    /// It counts hits, and reads everything.
    FalseCount,
    SlowSideRequest,
    /// On the third turn it repeats one word, 300 times.
    Loop,
}

const CACHING: Engine =
    Engine { slots: 4, rewrites: false, calls_in_one_piece: false, tokens: 12, context: None, fault: None };

impl Engine {
    fn template(self, body: &Value) -> String {
        let messages = body["messages"].as_array().unwrap();
        let mut users = messages.iter().filter(|message| message["role"] == "user").count();
        let mut prompt = body["tools"].to_string();
        for message in messages {
            if self.rewrites && message["role"] == "user" {
                prompt += &users.to_string();
                users -= 1;
            }
            prompt += &message.to_string();
        }
        prompt
    }

    fn start(self) -> Server {
        let (cache, rounds) = (Mutex::new(Vec::<String>::new()), AtomicUsize::new(0));
        Server::start(move |request, connection| {
            let prompt = match request.path.as_str() {
                "/v1/models" => return connection.respond(200, json!({"data": [{"id": "m", "owned_by": "llamacpp"}]})),
                "/apply-template" => return connection.respond(200, json!({"prompt": self.template(&request.body)})),
                "/v1/chat/completions" => self.template(&request.body),
                _ => return connection.respond(404, "{}"),
            };
            if self.context.is_some_and(|context| prompt.len() / 4 > context) {
                let error = json!({"error": {"message": "the request exceeds the available context size"}});
                return connection.respond(400, error);
            }
            let mut cache = cache.lock().unwrap();
            let shared = |kept: &String| kept.bytes().zip(prompt.bytes()).take_while(|(a, b)| a == b).count();
            let (tokens, cached) = (prompt.len() / 4, cache.iter().map(shared).max().unwrap_or(0) / 4);
            let turn = request.body["messages"].as_array().unwrap().len() / 2;
            let round = rounds.fetch_add(usize::from(turn == 1), Ordering::Relaxed);
            let (cached, read) = match self.fault {
                Some(Fault::Flaky) if turn == 2 + round % 4 => (0, tokens),
                Some(Fault::FalseCount) => (cached, 4 * tokens),
                Some(Fault::SlowSideRequest) if turn == 0 => (cached, 20_000),
                _ => (cached, tokens - cached),
            };
            cache.insert(0, prompt);
            cache.truncate(self.slots);
            connection.begin_stream()?;
            std::thread::sleep(Duration::from_micros(50) * read as u32);
            let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});
            let loops = self.fault == Some(Fault::Loop) && turn == 3;
            let written = self.tokens + if loops { 300 } else { 0 };
            for word in (0..written).map(|word| word.min(self.tokens)) {
                std::thread::sleep(Duration::from_millis(2));
                if !self.calls_in_one_piece {
                    connection.event(chunk(json!({"content": format!(" w{word}.")})))?;
                }
            }
            if self.calls_in_one_piece {
                let call = json!({"index": 0, "id": "1", "function": {"name": "read", "arguments": "{}"}});
                connection.event(chunk(json!({"tool_calls": [call]})))?;
            }
            let details = json!({"cached_tokens": cached});
            let usage =
                json!({"prompt_tokens": tokens, "completion_tokens": written, "prompt_tokens_details": details});
            connection
                .event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}))?;
            connection.event("[DONE]")?;
            connection.end_stream()
        })
    }
}

fn prose(subject: &str, lines: usize) -> String {
    (0..lines).map(|line| format!("Line {line} of {subject} says {}.\n", line * line * 7919)).collect()
}

/// Five turns, with a request for a title after the second. The user speaks again in the fourth.
fn log(clock: impl Fn(usize) -> usize) -> String {
    let said = |role: &str, text: String| json!({"role": role, "content": text});
    let tools = json!([{"type": "function", "function": {"name": "read", "description": prose("the tool", 30)}}]);
    let (mut history, mut rows) = (vec![said("user", prose("my secret task", 100))], Vec::new());
    for turn in 1..=5 {
        let system = said("system", format!("My secret hour is {}.\n{}", clock(turn), prose("the rules", 60)));
        let messages = [&[system], &history[..]].concat();
        rows.push(json!({"model": "m", "max_tokens": 32000, "tools": tools, "messages": messages}));
        if turn == 2 {
            rows.push(json!({"model": "m", "messages": [said("user", "Give a secret title.".to_owned())]}));
        }
        history.push(said("assistant", format!("Step {turn}.")));
        history.push(said(if turn == 3 { "user" } else { "tool" }, prose(&format!("secret file {turn}"), 20)));
    }
    rows.iter().map(|row| format!("{row}\n")).collect()
}

struct Replayed {
    sandbox: Sandbox,
    servers: [Server; 2],
    /// On one line.
    report: String,
}

fn replay(log: &str, engines: [Engine; 2], flags: &str) -> Replayed {
    let (sandbox, servers) = (Sandbox::new(), engines.map(Engine::start));
    sandbox.write("work.jsonl", log);
    let arms = format!("--arm {} --arm {}", servers[0].arm("a"), servers[1].arm("b"));
    let run = sandbox.bench(&format!("run {arms} --workload work.jsonl --warmup 0 --out run {flags}")).exits(0);
    let run = run.says("work: 6 Chat requests; 1 conversation of 5 turns, and 1 side request.");
    sandbox.bench("verify run").exits(0);
    Replayed { sandbox, servers, report: run.stdout.split_whitespace().collect::<Vec<_>>().join(" ") }
}

impl Replayed {
    fn cells(&self, arm: &str) -> Vec<Value> {
        let cells = self.sandbox.json("run/summary.json")["cells"].take();
        cells.as_array().unwrap().iter().filter(|cell| cell["arm"] == arm).cloned().collect()
    }

    fn misses(&self, arm: &str) -> Vec<String> {
        let miss = |cell: &Value| Some(format!("{} {}", cell["turn"], cell["cache_miss"].as_str()?));
        self.cells(arm).iter().filter_map(miss).collect()
    }

    fn ratio(&self) -> f64 {
        self.sandbox.json("run/summary.json")["comparisons"][0]["conversation"]["geomean"].as_f64().unwrap()
    }
}

#[test]
fn the_engine_with_a_cache_wins_although_its_calls_come_in_one_piece() {
    let caching = Engine { calls_in_one_piece: true, ..CACHING };
    let run = replay(&log(|_| 9), [Engine { slots: 0, ..caching }, caching], "--rounds 4");
    assert!(run.ratio() > 1.3 && run.report.contains("on conversation time"), "{}", run.report);
    assert_eq!(run.misses("a"), ["2 engine", "3 engine", "4 engine", "5 engine"]);
    assert!(run.misses("b").is_empty() && run.report.contains("b had no cache miss."));
    assert!(run.report.contains("tokens again on turns 2 to 5, which cost"), "{}", run.report);

    let cells = run.cells("b");
    for round in cells[0]["rounds"].as_array().unwrap() {
        assert!(round["cached_tokens"].as_u64().unwrap() < 20, "the tools were still warm: {round}");
    }
    assert_eq!(cells[1]["reusable_tokens"], cells[0]["prompt_tokens"]);
    let waits =
        cells.iter().filter(|cell| cell["turn"].is_u64()).map(|cell| cell["rounds"][0]["e2e_s"].as_f64().unwrap());
    assert!((waits.sum::<f64>() - cells[5]["rounds"][0]["conversation_s"].as_f64().unwrap()).abs() < 1e-9);
    let lengths: Vec<usize> =
        run.servers[1].completions().iter().map(|it| it["messages"].as_array().unwrap().len()).collect();
    assert_eq!(lengths[..7], [2, 4, 1, 6, 8, 10, 2]);
}

#[test]
fn a_miss_is_blamed_on_the_client_the_template_or_the_engine() {
    let engines = [Engine { slots: 1, ..CACHING }, Engine { rewrites: true, ..CACHING }];
    let run = replay(&log(|turn| turn / 5), engines, "--rounds 1");
    assert_eq!([run.misses("a"), run.misses("b")], [["3 engine", "5 client"], ["4 template", "5 client"]]);
    assert!(run.report.contains("On turn 5 the client changed the system prompt."), "{}", run.report);
    run.sandbox.bench("report run --format html").exits(0).prints("Where the wait went").prints("My secret hour is 1.");
    for format in ["html", "svg", "markdown", "json", "csv", "table", "claims"] {
        let private = run.sandbox.bench(&format!("report run --private --format {format}")).exits(0);
        assert!(!private.stdout.contains("secret"), "{format}");
    }
}

#[test]
fn an_arm_cannot_win_by_writing_less() {
    let run = replay(&log(|_| 9), [Engine { tokens: 100, ..CACHING }, CACHING], "--rounds 2");
    let last = &run.cells("b")[5];
    assert!(last["charged_s"].as_f64() > Some(0.15) && run.ratio() < 2.0, "{}", run.report);
    assert!(run.report.contains("for writing less"), "{}", run.report);
}

#[test]
fn a_turn_that_one_arm_cannot_hold_ends_the_conversation_for_both() {
    let run = replay(&log(|_| 9), [CACHING, Engine { context: Some(2500), ..CACHING }], "--rounds 2");
    for arm in ["a", "b"] {
        let cells = run.cells(arm);
        let skipped: Vec<bool> = cells.iter().map(|cell| cell["skipped"].is_string()).collect();
        assert_eq!(skipped, [false, false, false, false, true, true], "{}", run.report);
        assert!(cells[3]["conversation_s"].is_f64() && cells[4]["e2e_s"].is_null());
    }
    assert!(run.report.contains("conversation 1 ends before turn 4 for all arms: `b` refused about"), "{}", run.report);
}

#[test]
fn a_refused_turn_is_held_against_an_arm_only_if_the_other_can_serve_it() {
    let small = Engine { context: Some(2500), ..CACHING };
    for (engines, name) in [([CACHING, small], "b"), ([small, CACHING], "a")] {
        let run = replay(&log(|_| 9), engines, "--rounds 2");
        let headline = run.sandbox.bench("report run --format headline").exits(0);
        headline.prints("No claim of speed").prints(&format!("{name} skipped 2 of 6 cases"));
        run.sandbox.bench("gate run").exits(3).prints(&format!("`{name}` was skipped"));
    }
    let run = replay(&log(|_| 9), [small, small], "--rounds 2");
    let headline = run.sandbox.bench("report run --format headline").exits(0).prints("both skipped 2 of 6 cases");
    assert!(!headline.stdout.contains("No claim of speed"), "{}", headline.stdout);
}

#[test]
fn a_tuning_rejects_a_setting_that_refuses_turns() {
    let sandbox = Sandbox::new();
    let engines = [Engine { slots: 0, ..CACHING }, Engine { context: Some(2500), ..CACHING }];
    let [slow, small] = engines.map(Engine::start);
    sandbox.write("work.jsonl", log(|_| 9));
    let settings = format!("--arm 'a=http://127.0.0.1:{{at}}' --vary at={},{}", slow.port, small.port);
    let tuning = sandbox.bench(&format!("tune {settings} --workload work.jsonl --rounds 3 --out tuned")).exits(0);
    tuning.prints(&format!("Best: at={}.", slow.port)).prints("did not do the same work");
}

#[test]
fn an_arm_that_keeps_its_user_waiting_longer_is_not_called_sooner() {
    let engines = [Engine { slots: 0, ..CACHING }, Engine { tokens: 120, ..CACHING }];
    let run = replay(&log(|_| 9), engines, "--rounds 3");
    assert!(run.ratio() > 1.0, "{}", run.report);
    for baseline in ["a", "b"] {
        let headline = run.sandbox.bench(&format!("report run --format headline --baseline {baseline}")).exits(0);
        let headline = headline.prints("by the clock the replay took");
        assert!(!headline.stdout.contains("as fast as"), "{}", headline.stdout);
    }
}

#[test]
fn a_miss_that_moves_and_a_hit_that_the_clock_belies_are_told() {
    let engines = [Fault::Flaky, Fault::FalseCount].map(|fault| Engine { fault: Some(fault), ..CACHING });
    let report = replay(&log(|_| 9), engines, "--rounds 4").report;
    assert!(report.contains("a missed its cache in some rounds on turns 2 to 5."), "{report}");
    assert!(report.contains("b reports cache hits on turns") && !report.contains("no cache miss"), "{report}");
}

#[test]
fn a_loss_on_side_requests_reaches_the_headline_and_fails_the_gate() {
    let run = replay(&log(|_| 9), [CACHING, Engine { fault: Some(Fault::SlowSideRequest), ..CACHING }], "--rounds 5");
    run.sandbox.bench("report run --format headline").exits(0).prints("side requests took");
    run.sandbox.bench("gate run").exits(1).prints("side requests took");
}

#[test]
fn a_loop_that_the_baseline_does_not_make_fails_the_gate() {
    let looping = Engine { fault: Some(Fault::Loop), ..CACHING };
    let run = replay(&log(|_| 9), [CACHING, looping], "--rounds 5 --reference none");
    run.sandbox.bench("gate run").exits(1).prints("replies that looped took");
}

#[test]
fn a_setting_that_keeps_its_user_waiting_longer_does_not_win_a_tuning() {
    let sandbox = Sandbox::new();
    let [terse, wordy] = [Engine { slots: 0, ..CACHING }, Engine { tokens: 120, ..CACHING }].map(Engine::start);
    sandbox.write("work.jsonl", log(|_| 9));
    let settings = format!("--arm 'a=http://127.0.0.1:{{at}}' --vary at={},{}", terse.port, wordy.port);
    let tuning = sandbox.bench(&format!("tune {settings} --workload work.jsonl --reference none --out tuned")).exits(0);
    tuning.prints(&format!("Best: at={}.", terse.port));
}

#[test]
#[cfg(feature = "engine")]
fn a_race_is_not_won_by_an_arm_that_keeps_its_user_waiting_longer() {
    let sandbox = Sandbox::new();
    let [terse, wordy] = [Engine { slots: 0, ..CACHING }, Engine { tokens: 200, ..CACHING }].map(Engine::start);
    sandbox.write("work.jsonl", log(|_| 9));
    sandbox.write("m.gguf", b"GGUF\x03\0\0\0");
    let race = |first: &str, second: &str| {
        let flags = "--engines builtin --workload work.jsonl --rounds 4 --warmup 0 --reference none";
        let printed = sandbox.bench(&format!("race m.gguf --arm {first} --arm {second} {flags}")).exits(0).stdout;
        printed.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(race(&terse.arm("terse"), &wordy.arm("wordy")).contains("Quickest: terse"));
    // Which of the two leads at equal length is a matter of noise.
    let printed = race(&wordy.arm("wordy"), &terse.arm("terse"));
    let is_doubted = printed.contains("terse wrote less, and finished sooner by the clock");
    assert!(is_doubted || printed.contains("Quickest: terse"), "{printed}");
}

#[test]
fn a_tuning_ranks_by_the_total_wait() {
    let sandbox = Sandbox::new();
    let [without, with] = [Engine { slots: 0, ..CACHING }, CACHING].map(Engine::start);
    sandbox.write("work.jsonl", log(|_| 9));
    let settings = format!("--arm 'a=http://127.0.0.1:{{at}}' --vary at={},{}", without.port, with.port);
    let tuning = sandbox.bench(&format!("tune {settings} --workload work.jsonl --rounds 3 --out tuned")).exits(0);
    tuning.prints("2 settings by conversation time").prints(&format!("Best: at={}.", with.port));
}

#[test]
fn the_gate_fails_an_engine_that_has_lost_its_cache() {
    let sandbox = Sandbox::new();
    let engine = Engine { calls_in_one_piece: true, ..CACHING };
    let [old, new] = [engine, Engine { slots: 0, ..engine }].map(Engine::start);
    let arms = format!("--arm {} --arm {}", old.arm("old"), new.arm("new"));
    sandbox.write("work.jsonl", log(|_| 9));
    let gate = sandbox.bench(&format!("run --gate {arms} --workload work.jsonl --reference none")).exits(1);
    gate.prints("conversation time").prints("read again");
}
