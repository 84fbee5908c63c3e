//! Messages and Responses say what Chat says, each in its own shape.

use serde_json::{Value, json};

use crate::client::{Served, merged};
use crate::oracle::Oracle;
use crate::tiny::Tiny;

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

fn serve_with_template(name: &str) -> Served {
    let template = format!("{}/tests/server/recordings/{name}.jinja", env!("CARGO_MANIFEST_DIR"));
    Served::start(Tiny::Llama, &["--chat-template", &template, "--draft", "none"])
}

/// A request that suits both routes, with `more` fields.
fn asking(more: Value) -> Value {
    let messages = json!([{"role": "user", "content": "Go."}]);
    let request =
        json!({"messages": messages, "input": messages, "max_tokens": 8, "temperature": 0, "cache_prompt": false});
    merged(&request, more)
}

/// Each event must be named after its type.
fn stream(server: &Served, path: &str, request: &Value) -> Vec<Value> {
    let text = server.post(path).json(&merged(request, json!({"stream": true}))).send().unwrap().text().unwrap();
    let read = |event: &str| {
        let (name, data) = event.split_once("\ndata: ").unwrap_or_else(|| panic!("{text}"));
        let data: Value = serde_json::from_str(data).unwrap();
        assert_eq!(name.strip_prefix("event: "), data["type"].as_str());
        data
    };
    text.split_terminator("\n\n").map(read).collect()
}

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// The types of the events, without repeats.
fn outline(events: &[Value]) -> String {
    let mut types: Vec<_> = events.iter().map(|it| it["type"].as_str().unwrap().replace("response.", "")).collect();
    types.dedup();
    types.join(" ")
}

#[test]
fn both_routes_give_the_oracles_reply_and_its_counts() {
    let (server, case) =
        (Served::start(Tiny::Llama, &[]), Oracle::new(Tiny::Llama).case("abcdefghijklmnopqrstuvwxyz", 30));
    let request = case.request();
    let events = stream(&server, MESSAGES, &request);
    assert_eq!(joined(&events, "/delta/text"), case.answer);
    let expected =
        "message_start content_block_start content_block_delta content_block_stop message_delta message_stop";
    assert_eq!(outline(&events), expected);
    let message = server.call(MESSAGES, &request);
    assert_eq!((&message["content"][0]["text"], &message["stop_reason"]), (&json!(case.answer), &json!("max_tokens")));
    let [computed, cached] =
        ["input_tokens", "cache_read_input_tokens"].map(|it| message["usage"][it].as_u64().unwrap());
    assert!(cached > computed && (computed + cached) as usize == case.prompt_tokens, "{message}");
    let count = server.call("/v1/messages/count_tokens", &json!({"messages": request["messages"]}));
    assert_eq!(count, json!({"input_tokens": case.prompt_tokens}));
    let stop = &case.answer[9..14];
    let stopped = server.call(MESSAGES, &merged(&request, json!({"stop_sequences": ["", "never!", stop]})));
    assert_eq!((&stopped["stop_reason"], &stopped["stop_sequence"]), (&json!("stop_sequence"), &json!(stop)));

    let request = json!({"input": request["messages"], "max_output_tokens": 30, "temperature": 0});
    let (events, response) = (stream(&server, RESPONSES, &request), server.call(RESPONSES, &request));
    assert_eq!(
        (joined(&events, "/delta"), joined(&events, "/item/content/0/text")),
        (case.answer.clone(), case.answer.clone())
    );
    let expected = "created in_progress output_item.added content_part.added output_text.delta output_text.done \
                    content_part.done output_item.done incomplete";
    assert_eq!(outline(&events), expected);
    assert!(events.iter().enumerate().all(|(at, event)| event["sequence_number"] == at));
    assert_eq!(response["output"][0]["content"][0]["text"], case.answer);
    assert_eq!(
        (&response["usage"]["input_tokens"], &response["usage"]["output_tokens"]),
        (&json!(case.prompt_tokens), &json!(30))
    );
    assert_eq!(server.call("/v1/responses/input_tokens", &request)["input_tokens"], case.prompt_tokens);
}

#[test]
fn a_call_comes_back_as_the_kind_of_tool_that_was_offered() {
    let server = serve_with_template("short-tools");
    // The model is made to prefer "@", with which this template opens a call.
    let bias = json!({"64": 99, "257": 100, "9": -9, "10": -9, "32": -9});
    let calling = |tools: Value, choice: Value| {
        let fields = json!({"tools": tools, "tool_choice": choice, "parallel_tool_calls": false, "logit_bias": bias});
        merged(&asking(fields), json!({"max_tokens": 200}))
    };
    let schema = json!({"type": "object", "properties": {"day": {"const": 1}}, "required": ["day"]});
    let request = calling(json!([{"name": "tide", "input_schema": schema}]), json!({"type": "any"}));
    let (message, events) = (server.call(MESSAGES, &request), stream(&server, MESSAGES, &request));
    let call = &message["content"][0];
    assert_eq!(
        (&call["name"], &call["input"], &message["stop_reason"]),
        (&json!("tide"), &json!({"day": 1}), &json!("tool_use"))
    );
    assert_eq!(serde_json::from_str::<Value>(&joined(&events, "/delta/partial_json")).unwrap(), call["input"]);

    let group = json!({"type": "namespace", "name": "sea", "tools": [{"type": "function", "name": "tide", "parameters": schema}]});
    let request = calling(json!([group, {"type": "web_search"}]), json!("required"));
    let answer = server.post(RESPONSES).json(&request).send().unwrap();
    assert_eq!(answer.headers()["x-bench-ignored"], "the tool of type `web_search`");
    let response: Value = answer.json().unwrap();
    let call = &response["output"][0];
    assert_eq!(
        (&call["namespace"], &call["name"], &response["tools"]),
        (&json!("sea"), &json!("tide"), &json!([group]))
    );
    assert_eq!(joined(&stream(&server, RESPONSES, &request), "/delta"), call["arguments"]);

    let stopped = server.call(RESPONSES, &merged(&request, json!({"stop": ["1"]})));
    assert_eq!((&call["status"], &stopped["output"][0]["status"]), (&json!("completed"), &json!("incomplete")));

    let request = calling(json!([{"type": "custom", "name": "patch"}]), json!({"type": "custom", "name": "patch"}));
    let events = stream(&server, RESPONSES, &request);
    assert!(outline(&events).contains("added custom_tool_call_input.delta custom_tool_call_input.done"), "{events:?}");
    assert_eq!(events.last().unwrap()["response"]["output"][0]["type"], "custom_tool_call");
}

#[test]
fn a_tools_examples_are_named_as_left_out() {
    let tools = json!([{"name": "tide", "input_schema": {"type": "object"}, "input_examples": [{}]}]);
    let server = serve_with_template("short-tools");
    let answer = server.post(MESSAGES).json(&asking(json!({"tools": tools}))).send().unwrap();
    assert_eq!(answer.headers()["x-bench-ignored"], "`input_examples`");
}

/// The prompt of a turn that called `first` and then `second`, whose results came in the order of `ids`.
fn prompt_after_calls(server: &Served, arguments: &str, ids: [&str; 2]) -> String {
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": id, "arguments": arguments}});
    let result = |id: &str| json!({"role": "tool", "tool_call_id": id, "content": format!("of {id}")});
    let turn = json!({"role": "assistant", "tool_calls": [call("first"), call("second")]});
    let messages = json!([{"role": "user", "content": "Go."}, turn, result(ids[0]), result(ids[1])]);
    server.call("/apply-template", &json!({"messages": messages}))["prompt"].as_str().unwrap().to_owned()
}

#[test]
fn each_result_stands_in_the_place_of_its_call() {
    let server = serve_with_template("tools");
    for ids in [["first", "second"], ["second", "first"]] {
        let prompt = prompt_after_calls(&server, "{}", ids);
        let [calls, results] = ["\"", "of "].map(|lead| ids.map(|id| prompt.find(&format!("{lead}{id}")).unwrap()));
        assert!(calls.is_sorted() && results.is_sorted(), "{prompt}");
    }
}

#[test]
fn a_call_that_a_cap_cut_can_be_sent_back() {
    let prompt = prompt_after_calls(&serve_with_template("tools"), "{\"city\": \"Par", ["first", "second"]);
    assert_eq!(prompt.matches("Par").count(), 2, "{prompt}");
}

#[test]
fn a_forbidden_call_never_begins_and_a_required_one_begins_where_the_reply_would_end() {
    // This template opens a call with "@", which is token 64. Token 257 ends a turn.
    let server = serve_with_template("short-tools");
    let tools = json!([{"name": "tide", "input_schema": {"type": "object", "properties": {}}}]);
    let first_block = |choice: &str, bias: Value| {
        let fields = json!({"tools": tools, "tool_choice": {"type": choice}, "logit_bias": bias, "max_tokens": 200});
        server.call(MESSAGES, &asking(fields))["content"][0].clone()
    };
    assert!(!first_block("none", json!({"64": 100, "257": -100}))["text"].as_str().unwrap().contains('@'));
    assert_eq!(first_block("any", json!({"257": 100, "9": -9, "10": -9, "32": -9}))["name"], "tide");
}

#[test]
fn reasoning_has_blocks_of_its_own_and_messages_reasons_only_when_asked() {
    let server = serve_with_template("thinking");
    assert_eq!(server.call(MESSAGES, &asking(json!({})))["content"][0]["type"], "text");
    let request = asking(json!({"thinking": {"type": "adaptive"}}));
    let thought = joined(&stream(&server, MESSAGES, &request), "/delta/thinking");
    assert!(!thought.is_empty() && server.call(MESSAGES, &request)["content"][0]["thinking"] == thought);

    let response = server.call(RESPONSES, &asking(json!({"reasoning": {"effort": "low"}})));
    assert_eq!(response["output"][0]["content"], json!([{"type": "reasoning_text", "text": thought}]));
    assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], 8);
    assert_eq!(
        server.call(RESPONSES, &asking(json!({"reasoning": {"effort": "none"}})))["output"][0]["type"],
        "message"
    );
}

#[test]
fn a_template_with_room_for_one_system_message_gets_them_all() {
    let server = serve_with_template("thinking");
    let count = |turns: &[(&str, &str)]| {
        let input: Value = turns.iter().map(|(role, text)| json!({"role": role, "content": text})).collect();
        server.call("/v1/responses/input_tokens", &json!({"input": input}))
    };
    assert_eq!(
        count(&[("developer", "A"), ("developer", "B"), ("user", "C"), ("developer", "D")]),
        count(&[("system", "A\n\nB"), ("user", "C"), ("user", "D")])
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_in_the_routes_own_shape() {
    let server = Served::start(Tiny::Llama, &[]);
    let holding = |part: Value| json!([{"role": "user", "content": [part]}]);
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}});
    for (path, fields, named) in [
        (MESSAGES, json!({"max_tokens": null}), "`max_tokens`"),
        (MESSAGES, json!({"messages": holding(json!({"type": "document"}))}), "`document`"),
        (MESSAGES, json!({"messages": holding(image)}), "an image cannot be read"),
        (MESSAGES, json!({"messages": [{"role": "tool", "content": ""}]}), "`messages[0]`"),
        (MESSAGES, json!({"messages": [{"role": "assistant", "content": "{"}]}), "closing assistant message"),
        (MESSAGES, json!({"tools": [{"type": "web_search_20250305"}]}), "`web_search_20250305`"),
        (MESSAGES, json!({"tools": [{"name": "f", "input_schema": {}}]}), "leaves `tools` out"),
        (MESSAGES, json!({"mcp_servers": [{}]}), "`mcp_servers`"),
        (MESSAGES, json!({"stop_sequences": [1]}), "`stop_sequences`"),
        (MESSAGES, json!({"system": "x".repeat(2000)}), "prompt is too long"),
        (RESPONSES, json!({"input": null}), "`input`"),
        (RESPONSES, json!({"previous_response_id": "resp_1"}), "`previous_response_id`"),
        (RESPONSES, json!({"background": true}), "`background`"),
        (RESPONSES, json!({"input": holding(json!({"type": "input_file"}))}), "`input_file`"),
        (RESPONSES, json!({"input": [{"type": "item_reference"}]}), "`item_reference`"),
        (RESPONSES, json!({"tool_choice": {"type": "web_search"}}), "`tool_choice`"),
        (RESPONSES, json!({"max_tokens": 0}), "`max_output_tokens`"),
        (RESPONSES, json!({"text": {"format": {"type": "yaml"}}}), "`text.format`"),
        (RESPONSES, json!({"include": ["message.output_text.logprobs"]}), "logprobs"),
    ] {
        let response = server.post(path).json(&asking(fields)).send().unwrap();
        assert_eq!(response.status(), 400, "{named}");
        let body: Value = response.json().unwrap();
        assert!(body["error"]["message"].as_str().unwrap().contains(named), "{named}: {body}");
        assert_eq!(
            (&body["error"]["type"], body["type"] == "error"),
            (&json!("invalid_request_error"), path == MESSAGES)
        );
    }
    let missing: Value = server.get("/v1/messages/batches").send().unwrap().json().unwrap();
    assert_eq!((&missing["type"], &missing["error"]["type"]), (&json!("error"), &json!("not_found_error")));
}
