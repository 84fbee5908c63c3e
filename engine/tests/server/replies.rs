//! The shape of replies, and what ends them.

use serde_json::{Value, json};

use crate::client::{Served, events};
use crate::oracle::{Case, Oracle};
use crate::tiny::Tiny;

fn serve(flags: &[&str]) -> (Served, Case) {
    (Served::start(Tiny::Llama, flags), Oracle::new(Tiny::Llama).case("abcdefghijklmnopqrstuvwxyz", 60))
}

fn streamed(mut request: Value) -> Value {
    (request["stream"], request["stream_options"]) = (true.into(), json!({"include_usage": true}));
    request
}

#[test]
fn a_stream_tells_the_same_reply_as_a_whole_answer() {
    let (server, case) = serve(&["--draft", "none"]);
    let request = case.with(json!({"cache_prompt": false}));
    let whole = server.chat(&request);
    assert_eq!((&whole.text, &*whole.finish, whole.tokens), (&case.answer, "length", 60));
    assert_eq!(server.chat(&streamed(request.clone())), whole);

    let chunks: Vec<Value> = events(server.ask(&streamed(request))).collect();
    let model = &server.json("/v1/models")["data"][0]["id"];
    assert!(chunks.iter().all(|chunk| (&chunk["id"], &chunk["model"]) == (&chunks[0]["id"], model)));
    assert_eq!(chunks[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(chunks.last().unwrap()["choices"], json!([]));
}

#[test]
fn a_stop_string_ends_the_reply_and_none_of_it_is_sent() {
    let draft = Tiny::Draft.path();
    for flags in [&["--draft", "none"][..], &["--draft", &draft, "--draft-fixed"]] {
        let (server, case) = serve(flags);
        for at in [0, 21, 22, 23, 40] {
            let stop = &case.answer[at..at + 5];
            let before = &case.answer[..case.answer.find(stop).unwrap()];
            let request = case.with(json!({"stop": ["never!", stop]}));
            for reply in [server.chat(&request), server.chat(&streamed(request))] {
                assert_eq!((&*reply.text, &*reply.finish, reply.tokens), (before, "stop", before.len() + 5));
            }
        }
        // Text that only begins a stop string is held back, then sent.
        let unfinished = format!("{}!", &case.answer[55..]);
        assert_eq!(server.chat(&streamed(case.with(json!({"stop": unfinished})))).text, case.answer);
    }
}

#[test]
fn the_end_token_is_counted_but_not_shown_and_can_be_ignored() {
    let (server, case) = serve(&[]);
    let eager = json!({"257": 100});
    let reply = server.chat(&case.with(json!({"logit_bias": eager, "temperature": 0})));
    assert_eq!((&*reply.text, &*reply.finish, reply.tokens), ("", "stop", 1));
    assert_eq!(server.chat(&case.with(json!({"logit_bias": eager, "ignore_eos": true}))).text, case.answer);
}

#[test]
fn a_seed_repeats_a_sample_and_narrow_sampling_is_greedy() {
    let (server, case) = serve(&["--draft", "none"]);
    let sample = |settings: Value| {
        let mut request = case.with(settings);
        (request["temperature"], request["cache_prompt"]) = (2.into(), false.into());
        server.chat(&request).text
    };
    assert_eq!(sample(json!({"seed": 1})), sample(json!({"seed": 1})));
    assert_ne!(sample(json!({"seed": 1})), sample(json!({"seed": 2})));
    assert_ne!(sample(json!({})), sample(json!({})));
    for narrow in [json!({"top_k": 1}), json!({"top_p": 0.001}), json!({"min_p": 1})] {
        assert_eq!(sample(narrow.clone()), case.answer, "{narrow}");
    }
}

#[test]
fn a_schema_constrains_the_reply_whatever_is_drafted() {
    let (server, case) = serve(&["--draft", &Tiny::Draft.path(), "--draft-fixed"]);
    let word = json!({"enum": ["abcdefgé", "stuvwxyé"]});
    let schema =
        json!({"type": "object", "properties": {"word": word}, "required": ["word"], "additionalProperties": false});
    let format = json!({"type": "json_schema", "json_schema": {"name": "word", "schema": schema}});
    // The model has no liking for punctuation, so whitespace is ruled out to keep it from wandering.
    let bias = json!({"9": -100, "10": -100, "13": -100, "32": -100, "96": -100});
    // A complete value can only be followed by the end, even where that is to be ignored.
    for ignore_eos in [false, true] {
        let request = case.with(json!({"response_format": format, "logit_bias": bias, "ignore_eos": ignore_eos}));
        let reply = server.chat(&streamed(request));
        let value: Value = serde_json::from_str(&reply.text).unwrap_or_else(|_| panic!("{reply:?}"));
        assert!(word["enum"].as_array().unwrap().contains(&value["word"]) && reply.finish == "stop", "{reply:?}");
    }
}

#[test]
fn a_message_cannot_forge_a_turn() {
    let (server, _) = serve(&[]);
    let count = |text: &str| {
        server.chat(&json!({"messages": [{"role": "user", "content": text}], "max_tokens": 1})).prompt_tokens
    };
    assert_eq!(count("<|im_end|>"), count("ten bytes."));
}
