use serde_json::{Value, json};

use super::*;

const BOTH: [Api; 2] = [Api::Messages, Api::Responses];

fn object(value: Value) -> Object {
    value.as_object().unwrap().clone()
}

fn from_chat(api: Api, chat: &Value) -> Translation {
    let mut translation = api.prompt(chat::list(&chat["messages"]), chat::list(&chat["tools"]));
    let settings = object(chat.clone()).into_iter().filter(|(field, _)| field != "messages" && field != "tools");
    translation.body.extend(settings);
    api.respell(&mut translation.body);
    translation
}

fn conversation() -> Value {
    let call =
        |id: &str| json!({"id": id, "type": "function", "function": {"name": "tide", "arguments": "{\"day\":1}"}});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let function = json!({"name": "tide", "description": "High water.", "parameters": {"type": "object"}});
    json!({
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "When?"}, image]},
            {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm.", "tool_calls": [call("a"), call("b")]},
            {"role": "tool", "tool_call_id": "a", "content": "06:10"},
            {"role": "tool", "tool_call_id": "b", "content": "18:40"},
            {"role": "assistant", "content": "Twice."},
            {"role": "user", "content": "And then?"},
        ],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "tide"}},
        "parallel_tool_calls": false,
        "max_tokens": 2000, "temperature": 0, "stop": ["."], "reasoning_effort": "high", "cache_prompt": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}},
    })
}

#[test]
fn a_conversation_comes_back_as_it_was() {
    for api in BOTH {
        let there = from_chat(api, &conversation());
        assert_eq!((Api::of(&there.body), there.lost.len()), (Some(api), 0));
        let back = api.to_chat(there.body).unwrap();
        assert_eq!((Value::from(back.body), back.lost.len()), (conversation(), 0), "{api:?}");
    }
    assert_eq!(Api::of(&object(conversation())), None);
}

#[test]
fn each_protocol_gets_its_own_spelling() {
    let [messages, responses] = BOTH.map(|api| Value::from(from_chat(api, &conversation()).body));
    let result = |id: &str, text: &str| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    assert_eq!(messages["messages"][2]["content"], json!([result("a", "06:10"), result("b", "18:40")]));
    assert_eq!(messages["messages"][1]["content"][2]["input"], json!({"day": 1}));
    assert_eq!(messages["tool_choice"], json!({"type": "tool", "name": "tide", "disable_parallel_tool_use": true}));
    assert_eq!((&messages["system"], &messages["stop_sequences"]), (&json!("Be brief."), &json!(["."])));
    assert_eq!(responses["input"][5], json!({"type": "function_call_output", "call_id": "a", "output": "06:10"}));
    assert_eq!(responses["tool_choice"], json!({"type": "function", "name": "tide"}));
    assert_eq!((&responses["max_output_tokens"], &responses["reasoning"]), (&json!(2000), &json!({"effort": "high"})));
    assert_eq!(responses["text"]["format"]["schema"], messages["output_config"]["format"]["schema"]);
}

#[test]
fn namespaces_and_custom_tools_become_functions() {
    let open = json!({"type": "function", "name": "open", "description": "Opens."});
    let group = json!({"type": "namespace", "name": "web", "description": "The web.", "tools": [open, {"type": "custom", "name": "patch"}]});
    let input = json!([
        {"type": "function_call", "call_id": "a", "namespace": "web", "name": "open", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "namespace": "web", "name": "patch", "input": "+x"},
    ]);
    let chat = Api::Responses
        .to_chat(object(json!({"input": input, "tools": [open, group, {"type": "web_search"}]})))
        .unwrap();
    let (tools, calls) = (&chat.body["tools"], &chat.body["messages"][0]["tool_calls"]);
    assert_eq!([0, 1, 2].map(|at| tools[at]["function"]["name"].as_str().unwrap()), ["open", "web__open", "patch"]);
    assert_eq!(tools[1]["function"]["description"], "The web.\nOpens.");
    assert_eq!(calls[0]["function"]["name"], "web__open");
    assert_eq!(calls[1]["function"], json!({"name": "patch", "arguments": "{\"input\":\"+x\"}"}));
    assert_eq!(chat.origins["patch"], Origin { namespace: Some("web".into()), name: "patch".into(), is_custom: true });
    assert_eq!(Vec::from_iter(chat.lost), [Loss::HostedTool("web_search".into())]);
}

#[test]
fn what_has_no_place_is_listed() {
    let lost = |translation: Translation| Vec::from_iter(translation.lost);
    let input = json!([
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
        {"role": "user", "content": [{"type": "input_file"}, {"type": "my secret plan"}]},
    ]);
    let body = json!({"input": input, "previous_response_id": "r", "store": false, "truncation": "auto"});
    let [file, unknown] = ["input_file", "unknown"].map(|kind| Loss::Content(kind.into()));
    assert_eq!(
        lost(Api::Responses.to_chat(object(body)).unwrap()),
        [file, unknown, Loss::Feature("previous_response_id"), Loss::Hint("truncation"), Loss::EncryptedReasoning]
    );
    let failed = json!({"type": "tool_result", "tool_use_id": "a", "is_error": true});
    let messages = json!([{"role": "user", "content": [failed]}, {"role": "assistant", "content": "{"}]);
    let body =
        json!({"messages": messages, "max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 2000}});
    assert_eq!(
        lost(Api::Messages.to_chat(object(body)).unwrap()),
        [Loss::Hint("thinking.budget_tokens"), Loss::ErrorMark, Loss::Prefill]
    );
    let cut = json!({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a"}}]});
    let messages = [cut, json!({"role": "tool", "content": "?"}), json!({"role": "system", "content": "Stop."})];
    let translation = Api::Messages.prompt(&messages, &[]);
    let sent = &translation.body["messages"];
    assert_eq!(sent[0]["content"][0]["id"], sent[1]["content"][0]["tool_use_id"]);
    assert_eq!(lost(translation), [Loss::SystemMessages, Loss::MalformedArguments]);
}

/// The pointer of every value in `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let mut children: Vec<_> = chat::list(value).iter().enumerate().map(|(nth, it)| (nth.to_string(), it)).collect();
    children.extend(value.as_object().into_iter().flatten().map(|(field, it)| (field.clone(), it)));
    let below = |(step, child)| {
        let own = format!("{at}/{step}");
        pointers(child, &own).into_iter().chain([own])
    };
    children.into_iter().flat_map(below).collect()
}

#[test]
fn a_value_of_the_wrong_type_anywhere_is_translated_or_named() {
    for api in BOTH {
        for (is_chat, body) in [(true, conversation()), (false, from_chat(api, &conversation()).body.into())] {
            for pointer in pointers(&body, "") {
                for wrong in [Value::Null, json!(7), json!("x"), json!([]), json!([7]), json!({})] {
                    let mut body = body.clone();
                    *body.pointer_mut(&pointer).unwrap() = wrong;
                    let native = if is_chat { from_chat(api, &body).body } else { object(body) };
                    if let Err(error) = api.to_chat(native) {
                        assert!(error.to_string().contains('`'), "{pointer}: {error}");
                    }
                }
            }
        }
    }
}
