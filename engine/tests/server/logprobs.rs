//! Log probabilities are the model's own, whatever the sampler, the drafter and the neighbours do.

use serde_json::{Value, json};

use crate::client::{CHAT, Served, events, merged};
use crate::oracle::{Case, Oracle};
use crate::tiny::Tiny;

/// The entries of a whole reply or of every event of a stream, and the text beside them.
fn entries(server: &Served, request: &Value) -> (Vec<Value>, String) {
    let streamed = request["stream"] == true;
    let bodies = if streamed { events(server.ask(request)).collect() } else { vec![server.call(CHAT, request)] };
    let (mut entries, mut text) = (Vec::new(), String::new());
    for choice in bodies.iter().map(|body| &body["choices"][0]) {
        entries.extend(choice["logprobs"]["content"].as_array().unwrap().iter().cloned());
        text += choice[if streamed { "delta" } else { "message" }]["content"].as_str().unwrap_or_default();
    }
    (entries, text)
}

fn assert_as_the_oracle(oracle: &mut Oracle, case: &Case, entries: &[Value], text: &str, top: usize) {
    assert_eq!(entries.iter().map(|entry| entry["token"].as_str().unwrap()).collect::<String>(), text);
    for (entry, odds) in entries.iter().zip(oracle.probabilities(case, text, 1.0)) {
        let logprob = |candidate: &Value| candidate["logprob"].as_f64().unwrap();
        let alternatives = entry["top_logprobs"].as_array().unwrap();
        for candidate in alternatives.iter().chain([entry]) {
            let token = candidate["bytes"][0].as_u64().unwrap() as usize;
            assert!((logprob(candidate) - odds[token].ln()).abs() < 0.05, "{candidate} against {}", odds[token].ln());
        }
        let mut ranked = odds.clone();
        ranked.sort_by(|a, b| b.total_cmp(a));
        assert_eq!(alternatives.len(), top);
        assert!(alternatives.iter().zip(ranked).all(|(got, wanted)| (logprob(got) - wanted.ln()).abs() < 0.05));
    }
}

#[test]
fn they_come_from_the_raw_logits_under_drafting_and_batching() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let server = Served::start(model, &["--draft", &Tiny::Draft.path(), "--draft-fixed", "--draft-max", "3"]);
        let mut oracle = Oracle::new(model);
        let case = oracle.case("odds", 40);
        let requests = [
            json!({"top_logprobs": 20}),
            json!({"top_logprobs": 3, "stream": true}),
            json!({"top_logprobs": 0, "temperature": 2, "seed": 1, "repeat_penalty": 1.5, "logit_bias": {"101": 2}}),
        ]
        .map(|more| merged(&case.with(more), json!({"logprobs": true})));
        let replies = std::thread::scope(|scope| {
            requests.each_ref().map(|request| scope.spawn(|| entries(&server, request))).map(|t| t.join().unwrap())
        });
        for ((entries, text), top) in replies.iter().zip([20, 3, 0]) {
            assert_eq!(entries.len(), 40);
            assert_as_the_oracle(&mut oracle, &case, entries, text, top);
        }
        assert!(server.metric("draft_accepted_tokens_total") > 0);
        assert!(server.call(CHAT, &case.request())["choices"][0].get("logprobs").is_none());
    }
}

#[test]
fn tokens_that_show_no_text_still_have_their_entries() {
    let server = Served::start(Tiny::Llama, &[]);
    let case = Oracle::new(Tiny::Llama).case("odds", 10);
    for stream in [false, true] {
        let ask = |more| entries(&server, &merged(&case.with(more), json!({"logprobs": true, "stream": stream})));
        let (ended, _) = ask(json!({"logit_bias": {"257": 100}}));
        assert_eq!((ended.len(), &ended[0]["token"], &ended[0]["bytes"]), (1, &json!(""), &json!([])));
        let (stopped, text) = ask(json!({"stop": &case.answer[..3]}));
        assert_eq!((stopped.len(), &*text), (3, ""));
        let (halved, text) = ask(json!({"logit_bias": {"230": 100}, "max_tokens": 1}));
        assert_eq!((&halved[0]["bytes"], &*text), (&json!([230]), ""));
    }
}
