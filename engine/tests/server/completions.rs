//! Text completions: a raw prompt, with no template.

use serde_json::{Value, json};

use crate::client::{Served, TEXT, error, events, merged};
use crate::oracle::Oracle;
use crate::tiny::Tiny;

#[test]
fn a_model_with_no_template_continues_the_prompt_as_it_is() {
    let server = Served::start(Tiny::Base, &["--draft", "lookup", "--draft-fixed", "--draft-max", "3"]);
    let case = Oracle::new(Tiny::Base).case("abcdefghijklmnopqrstuvwxyz", 40);
    let request = json!({"prompt": case.raw_prompt(), "temperature": 0, "max_tokens": 40});
    let whole = server.call(TEXT, &request);
    assert_eq!(whole["object"], "text_completion");
    assert_eq!(
        whole["choices"],
        json!([{"index": 0, "text": case.answer, "logprobs": null, "finish_reason": "length"}])
    );
    assert_eq!([&whole["usage"]["prompt_tokens"], &whole["usage"]["completion_tokens"]], [case.prompt_tokens, 40]);
    assert_ne!(whole["timings"]["draft_n_accepted"], 0);

    let streamed = merged(&request, json!({"stream": true, "stream_options": {"include_usage": true}}));
    let mut chunks: Vec<Value> = events(server.post(TEXT).json(&streamed).send().unwrap()).collect();
    let last = chunks.pop().unwrap();
    assert_eq!(last["usage"]["prompt_tokens_details"]["cached_tokens"], case.prompt_tokens - 1);
    assert_eq!(last["timings"]["predicted_n"], 40);
    assert_eq!(
        chunks.iter().map(|chunk| chunk["choices"][0]["text"].as_str().unwrap()).collect::<String>(),
        case.answer
    );
    assert_eq!(chunks.last().unwrap()["choices"][0]["finish_reason"], "length");

    assert_eq!(server.call("/v1/chat/completions/input_tokens", &request)["input_tokens"], case.prompt_tokens);
    let scored = server.score(&request, json!([{"chunks": [case.answer]}])).remove(0);
    assert!(scored.len() == 40 && scored.iter().all(|token| token.margin == 0.0), "{scored:?}");
}

#[test]
fn its_log_probabilities_have_the_shape_of_a_text_completion() {
    let server = Served::start(Tiny::Base, &[]);
    let body = server.call(TEXT, &json!({"prompt": "abc", "temperature": 0, "max_tokens": 3, "logprobs": 2}));
    let (text, logprobs) = (body["choices"][0]["text"].as_str().unwrap(), &body["choices"][0]["logprobs"]);
    assert_eq!(logprobs["text_offset"], json!([0, 1, 2]));
    for index in 0..3 {
        let (token, top) = (&text[index..=index], logprobs["top_logprobs"][index].as_object().unwrap());
        assert_eq!(logprobs["tokens"][index], token);
        assert_eq!((top.len(), &top[token]), (2, &logprobs["token_logprobs"][index]));
    }
}

#[test]
fn what_a_raw_prompt_cannot_do_is_refused_by_name() {
    let server = Served::start(Tiny::Base, &[]);
    for (field, value) in [
        ("prompt", Value::Null),
        ("prompt", json!("")),
        ("prompt", json!(["one", "two"])),
        ("echo", json!(true)),
        ("suffix", json!("end")),
        ("best_of", json!(2)),
        ("response_format", json!({"type": "json_object"})),
        ("tools", json!([{"function": {"name": "f"}}])),
    ] {
        let request = merged(&json!({"prompt": "abc", "max_tokens": 1}), json!({field: value}));
        let (status, message) = error(server.post(TEXT).json(&request).send().unwrap());
        assert!(status == 400 && message.contains(&format!("`{field}`")), "{status} {message}");
    }
}
