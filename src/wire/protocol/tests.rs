use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::model::{Marker, Outcome, Reply, Route};
use crate::preset::ReplyPointers;
use crate::wire::ReplyReader;

#[test]
fn every_protocol_reads_back_what_it_asked() {
    for protocol in ALL {
        let body = protocol.body("m", &Prompt::of_user("Name a wader."), Some((protocol.cap_fields()[0], 9)));
        let body = Value::from(body);
        let outline = protocol.outline(body.to_string().as_bytes());
        assert_eq!((outline.model, outline.cap), (Some("m".into()), Some(9)));
        let request = Request { body, ..Request::default() };
        let asked = request.asked();
        assert_eq!((asked.opening(), asked.cap), ("Name a wader.", Some(9)));
        assert_eq!(asked.last_message().unwrap(), "Name a wader.");
        assert_eq!(asked.raw.is_none(), protocol.is_templated());
    }
}

/// Event `n` arrives at `n` ns, and the cap is 50.
fn read(protocol: &'static dyn Protocol, events: &[Value]) -> Reply {
    let mut reader = ReplyReader::new(protocol, Some(50));
    for (at, event) in (0..).zip(events) {
        reader.push(at, format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()).as_bytes());
    }
    reader.finish(99, None, &ReplyPointers::default())
}

fn calls(reply: &Reply) -> Vec<String> {
    reply.tool_calls().into_iter().map(|call| call.name + &call.arguments).collect()
}

fn finished(reason: &str) -> Outcome {
    Outcome::Complete { finish_reason: reason.to_owned() }
}

#[test]
fn a_messages_stream_is_timed_from_its_first_output_and_counts_cached_tokens_in() {
    let start =
        |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let grow = |index: u32, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stop = |index: u32| json!({"type": "content_block_stop", "index": index});
    let usage =
        json!({"input_tokens": 5, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 90, "output_tokens": 1});
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "ping"}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        grow(0, json!({"type": "thinking_delta", "thinking": "Hm."})),
        grow(0, json!({"type": "signature_delta", "signature": "x"})),
        stop(0),
        start(1, json!({"type": "text", "text": ""})),
        grow(1, json!({"type": "text_delta", "text": "Looking."})),
        stop(1),
        start(2, json!({"type": "tool_use", "id": "a", "name": "tide", "input": {}})),
        grow(2, json!({"type": "input_json_delta", "partial_json": "{\"day\":1}"})),
        stop(2),
        start(3, json!({"type": "tool_use", "id": "b", "name": "now", "input": {}})),
        stop(3),
    ];
    assert!(!read(&Messages, &events).is_complete());
    for closing in [json!({}), json!({"input_tokens": 5}), json!({"input_tokens": 0, "cache_read_input_tokens": 0})] {
        let mut last = json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": closing});
        last["usage"]["output_tokens"] = 30.into();
        let reply = read(&Messages, &[&events[..], &[last, json!({"type": "message_stop"})]].concat());
        assert_eq!((reply.reads[0].at_ns, reply.finish_ns, &reply.outcome), (3, Some(14), &finished("tool_calls")));
        assert_eq!((&*reply.reasoning(), &*reply.text()), ("Hm.", "Looking."));
        assert_eq!(calls(&reply), ["tide{\"day\":1}", "now{}"]);
        let Usage { prompt_tokens, cached_tokens, completion_tokens, .. } = reply.usage;
        assert_eq!([prompt_tokens, cached_tokens, completion_tokens], [95, 90, 30].map(Some));
    }
    events.push(json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}));
    assert!(matches!(read(&Messages, &events).outcome, Outcome::Failed { message, .. } if message == "Overloaded"));
}

fn completed(tokens: u64) -> Value {
    let usage = json!({"input_tokens": 95, "input_tokens_details": {"cached_tokens": 90}, "output_tokens": tokens});
    json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}})
}

#[test]
fn a_call_of_a_responses_stream_counts_once_however_it_is_sent() {
    for has_index in [true, false] {
        let event = |stage: &str, nth: u32| {
            let item = json!({"type": "function_call", "call_id": nth.to_string(), "name": "f", "arguments": "{}"});
            json!({"type": format!("response.{stage}"), "output_index": has_index.then_some(nth), "item": item, "delta": "{}"})
        };
        let [added, delta, done] = ["output_item.added", "function_call_arguments.delta", "output_item.done"];
        for stages in [
            &[(added, 0), (delta, 0), (done, 0), (added, 1), (delta, 1), (done, 1)][..],
            &[(added, 0), (delta, 0), (added, 1), (delta, 1), (done, 0), (done, 1)],
            &[(added, 0), (done, 0), (added, 1), (done, 1)],
            &[(done, 0), (done, 1)],
        ] {
            let events: Vec<_> = stages.iter().map(|&(stage, nth)| event(stage, nth)).chain([completed(9)]).collect();
            let reply = read(&Responses, &events);
            assert_eq!(
                (calls(&reply), reply.outcome),
                (vec!["f{}".to_owned(); 2], finished("tool_calls")),
                "{stages:?}"
            );
        }
    }
}

#[test]
fn a_response_that_reached_its_cap_was_cut_whatever_its_status() {
    let ending = |last: Value| {
        let opening = json!({"type": "response.created", "response": {"status": "in_progress"}});
        read(&Responses, &[opening, json!({"type": "response.output_text.delta", "delta": "A"}), last])
    };
    let reply = ending(completed(49));
    assert_eq!((reply.reads[0].at_ns, reply.usage.cached_tokens, reply.outcome), (1, Some(90), finished("stop")));
    assert_eq!(ending(completed(50)).outcome, finished("length"));
    let cut =
        json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}});
    assert_eq!(ending(cut).outcome, finished("length"));
    let failed = ending(json!({"type": "response.failed", "response": {"error": {"message": "No memory"}}}));
    assert!(matches!(failed.outcome, Outcome::Failed { message, .. } if message == "No memory"));
}

#[test]
fn a_recorded_prompt_and_its_translation_carry_the_same_marker() {
    let parts = |kind: &str| json!([{"type": kind, "text": "One."}, {"type": kind, "text": "Two."}]);
    let group = json!({"type": "namespace", "name": "g", "tools": [{"type": "function", "name": "f"}]});
    let asking = json!([{"role": "user", "content": "Go."}]);
    for body in [
        json!({"input": "Go.", "instructions": ""}),
        json!({"input": asking, "instructions": "Be brief.", "tools": [{"type": "web_search"}, group]}),
        json!({"input": [{"role": "developer", "content": parts("input_text")}]}),
        json!({"messages": asking, "system": parts("text")}),
        json!({"messages": asking, "tools": [{"name": "f", "description": "F.", "input_schema": {}}]}),
    ] {
        let mut prompt = read_body(body.as_object().unwrap().clone(), None).unwrap().prompt;
        prompt.mark(Marker::Digits, "123");
        let protocol = prompt.native.as_ref().unwrap().route.protocol();
        let sent = protocol.body("m", &prompt, None).into();
        let asked = protocol.asked(&sent);
        assert!(asked.opening().starts_with("[123]"), "{sent}");
        assert_eq!((&*asked.messages, &*asked.tools), (&*prompt.messages, &*prompt.tools));
    }
}

#[test]
fn arms_on_different_routes_read_the_same_prompt() {
    let call = json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{ \"x\": 1 }"}});
    let messages = vec![
        json!({"role": "developer", "content": "One."}),
        json!({"role": "system", "content": "Two."}),
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Done."}]}),
    ];
    let routes = BTreeSet::from([Route::Chat, Route::Responses, Route::Messages]);
    let (prompt, lost) = Prompt { messages, ..Prompt::default() }.common_to(&routes);
    assert_eq!(Vec::from_iter(lost), [bench_translate::Loss::SystemMessages]);
    for route in routes {
        let request = Request { body: route.protocol().body("m", &prompt, None).into(), ..Request::default() };
        assert_eq!(request.asked().messages, prompt.messages, "{route:?}");
    }
}
