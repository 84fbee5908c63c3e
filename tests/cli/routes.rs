//! Arms on `/v1/messages` and `/v1/responses`.

use serde_json::{Value, json};

use crate::support::*;

/// Says the same three words on each route, in that route's protocol.
fn server() -> Server {
    Server::start(|request, connection| {
        let words = ["One", " two", " three"];
        let (opening, growing, closing): (Value, fn(&str) -> Value, Value) = match request.path.as_str() {
            "/v1/messages" => (
                json!({"type": "message_start", "message": {"usage": {"input_tokens": 30, "cache_read_input_tokens": 10}}}),
                |text| json!({"type": "content_block_delta", "index": 0, "delta": {"text": text}}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 4}}),
            ),
            "/v1/responses" => (
                json!({"type": "response.created", "response": {}}),
                |text| json!({"type": "response.output_text.delta", "delta": text}),
                json!({"type": "response.completed", "response": {"usage": {
                    "input_tokens": 40, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 4,
                }}}),
            ),
            "/v1/chat/completions" => (
                json!({"choices": []}),
                |text| json!({"choices": [{"delta": {"content": text}}]}),
                json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 40, "completion_tokens": 4}}),
            ),
            _ => return Script::default().answer(request, connection),
        };
        connection.begin_stream()?;
        [opening]
            .into_iter()
            .chain(words.map(growing))
            .chain([closing])
            .try_for_each(|event| connection.event(event))?;
        connection.end_stream()
    })
}

/// The body that each arm was sent first.
fn run<const N: usize>(sandbox: &Sandbox, server: &Server, arms: [&str; N], flags: &str) -> [Value; N] {
    let _ = std::fs::remove_dir_all(sandbox.path("run"));
    let named: String =
        arms.iter().enumerate().map(|(at, arm)| format!(" --arm a{at}={}{arm}", server.url())).collect();
    let line = format!("run{named} --workload work.jsonl --rounds 1 --warmup 0 --out run {flags}");
    sandbox.bench_with("KEY", "Zq81kfLw02Mx7Rt5", &line).exits(0);
    sandbox.bench("verify run").exits(0);
    let records = sandbox.json_lines("run/records.jsonl");
    std::array::from_fn(|at| {
        records.iter().find(|it| it["arm"] == format!("a{at}")).unwrap()["request"]["body"].clone()
    })
}

#[test]
fn any_workload_is_measured_alike_on_every_route() {
    let (sandbox, server) = (Sandbox::new(), server());
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count."}]);
    sandbox.write("work.jsonl", json!({"messages": messages, "max_tokens": 9}).to_string());
    let arms = ["", ",route=messages,api_key_env=KEY", "/v1/responses,request.reasoning_effort=low"];
    let [chat, messages, responses] = run(&sandbox, &server, arms, "");
    let system = &chat["messages"][0]["content"];
    let expected = json!({
        "model": "scripted", "system": system, "messages": [chat["messages"][1]], "max_tokens": 9, "stream": true,
        "temperature": 0,
    });
    assert_eq!(messages, expected);
    assert_eq!((&responses["instructions"], &responses["max_output_tokens"]), (system, &json!(9)));
    assert_eq!((&responses["reasoning"]["effort"], &responses["store"]), (&json!("low"), &json!(false)));
    let asked = server.requests().into_iter().find(|request| request.path == "/v1/messages").unwrap();
    assert!(asked.headers["x-api-key"] == "Zq81kfLw02Mx7Rt5" && asked.headers.contains_key("anthropic-version"));

    let summary = sandbox.json("run/summary.json");
    for cell in summary["cells"].as_array().unwrap() {
        assert_eq!([&cell["prompt_tokens"], &cell["output_tokens"]].map(Value::as_f64), [Some(40.0), Some(4.0)]);
    }
    assert!(summary["comparisons"].as_array().unwrap().iter().all(|it| it["identical"] == 1), "{summary}");
    let page = sandbox.bench("report run --format html").exits(0);
    page.prints("/v1/messages against /v1/chat/completions").prints("Requests went to /v1/chat/completions and");
}

#[test]
fn a_cache_is_not_taken_to_be_off_on_a_route_that_drops_the_switch() {
    let (sandbox, server) = (Sandbox::new(), server());
    sandbox.write("work.jsonl", r#"{"prompt": "Count."}"#);
    let [body] = run(&sandbox, &server, [",dialect=llama.cpp,route=responses"], "");
    assert_eq!((&body["cache_prompt"], &body["input"][0]["content"]), (&json!(false), &json!("Count.")));
    let [body] = run(&sandbox, &server, [",dialect=llama.cpp,route=messages,request.seed=1"], "");
    assert!(body["cache_prompt"].is_null() && body["messages"][0]["content"] != "Count.", "{body}");
    assert_eq!(sandbox.json("run/summary.json")["arms"][0]["identity"]["server"]["reports_drafts"], false);
    sandbox.bench("report run").exits(0).prints("`seed`");
}

#[test]
fn a_count_that_an_engine_only_fills_in_is_no_count() {
    let (sandbox, server) = (Sandbox::new(), server());
    sandbox.write("work.jsonl", r#"{"prompt": "Count."}"#);
    for (dialect, cached) in [("llama.cpp", json!(0)), ("ollama", Value::Null)] {
        run(&sandbox, &server, [&format!(",dialect={dialect},route=responses")], "");
        assert_eq!(sandbox.json_lines("run/records.jsonl")[0]["reply"]["usage"]["cached_tokens"], cached);
    }
}

/// Two turns as Codex sends them, with a hosted tool and a namespace.
fn write_responses_log(sandbox: &Sandbox) -> Value {
    let group = json!({"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "open"}]});
    let said = |role: &str, text: &str| json!({"type": "message", "id": "m", "role": role, "content": [{"type": "input_text", "text": text}]});
    let input = [
        said("developer", "Be brief."),
        said("user", "Count."),
        json!({"type": "function_call", "call_id": "a", "namespace": "files", "name": "open", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "a", "output": "3"}),
    ];
    let row = |items: usize| json!({"model": "m", "input": input[..items], "tools": [group, {"type": "web_search"}]});
    sandbox.write("work.jsonl", format!("{}\n{}\n", row(2), row(4)));
    json!(input)
}

fn translation_warning(sandbox: &Sandbox) -> String {
    let summary = sandbox.json("run/summary.json");
    let warning = summary["warnings"].as_array().unwrap().iter().find(|warning| warning["kind"] == "translated");
    warning.unwrap()["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_recording_stays_in_its_own_protocol_if_every_arm_speaks_it() {
    let (sandbox, server) = (Sandbox::new(), server());
    let input = write_responses_log(&sandbox);
    let bodies = run(&sandbox, &server, [",dialect=llama.cpp", ",route=responses"], "--marker off");
    for body in bodies {
        assert_eq!(body["tools"], json!([{"type": "function", "name": "open"}]));
    }
    let sent = sandbox.json_lines("run/records.jsonl");
    assert_eq!(sent.iter().filter(|record| record["request"]["body"]["input"] == input).count(), 2);
    assert!(server.completions().is_empty());
    let expected = "`work` was sent to /v1/responses. Its requests went without the tool of type `web_search`.";
    assert_eq!(translation_warning(&sandbox), expected);
}

#[test]
fn all_arms_get_the_same_translation_if_one_does_not_speak_the_recordings_protocol() {
    let (sandbox, server) = (Sandbox::new(), server());
    write_responses_log(&sandbox);
    let [speaking, generic] = run(&sandbox, &server, [",dialect=llama.cpp", ""], "");
    assert_eq!((&speaking["messages"], &speaking["tools"]), (&generic["messages"], &generic["tools"]));
    assert_eq!(
        (&generic["messages"][0]["role"], &generic["tools"][0]["function"]["name"]),
        (&json!("system"), &json!("open"))
    );
    let warning = translation_warning(&sandbox);
    let words = ["recorded for /v1/responses", "translation, on /v1/chat/completions", "`web_search`"];
    assert!(words.iter().all(|it| warning.contains(it)), "{warning}");
    sandbox.bench("report run --format markdown").exits(0).prints("web_search");

    let [responses, chat] = run(&sandbox, &server, [",route=responses", ",dialect=llama.cpp,route=chat"], "");
    assert_eq!(responses["instructions"], chat["messages"][0]["content"]);
}
