//! Scoring: the margins of replies that arrive as text.

use serde_json::{Value, json};

use crate::client::{ROOMY, SCORE, Scored, Served, error, merged};
use crate::oracle::Oracle;
use crate::tiny::Tiny;

/// Rounding moves the tiny models' margins by less than this.
const ROUNDING: f64 = 0.05;

fn ask(topic: &str) -> Value {
    json!({"messages": [{"role": "user", "content": topic}], "temperature": 0, "max_tokens": 90})
}

fn texts(tokens: &[Scored]) -> Vec<&str> {
    tokens.iter().map(|token| &*token.text).collect()
}

#[test]
fn a_distribution_is_the_oracles_and_is_given_again_for_the_same_ids() {
    let (server, mut oracle) = (Served::start(Tiny::Llama, &["--batch", "32"]), Oracle::new(Tiny::Llama));
    let (case, text) = (oracle.case("lists", 70), "thequickbrownfoxjumpsoverthelazydogs");
    let first = server.call(SCORE, &merged(&case.request(), json!({"top": 3, "replies": [{"chunks": [text]}]})));
    let tokens = first["replies"][0]["tokens"].as_array().unwrap();
    assert_eq!(tokens.len(), text.len());
    for (token, odds) in tokens.iter().zip(oracle.probabilities(&case, text, 1.0)) {
        let (best, listed) = (odds.iter().copied().fold(0.0, f64::max), &token["logprobs"]);
        assert!(listed[0][0] == token["best_id"] && listed[2][1].as_f64() <= listed[1][1].as_f64(), "{token}");
        assert!((listed[0][1].as_f64().unwrap() - best.ln()).abs() < ROUNDING, "{token}");
    }

    let ids: Vec<&Value> = tokens.iter().map(|token| &token["id"]).collect();
    let listed: Vec<Value> = tokens.iter().map(|token| json!([token["logprobs"][2][0]])).collect();
    let mut again = merged(
        &ask("another"),
        json!({"prompt_ids": first["prompt_ids"], "replies": [{"ids": ids, "listed": listed}]}),
    );
    let second = server.call(SCORE, &again);
    for (at, token) in tokens.iter().enumerate() {
        assert_eq!(second["replies"][0]["tokens"][at]["logprobs"], json!([token["logprobs"][2]]));
    }
    for (pointer, wrong) in [("/replies/0/listed/0/0", -1), ("/prompt_ids/0", 1 << 30)] {
        let before = std::mem::replace(again.pointer_mut(pointer).unwrap(), wrong.into());
        assert_eq!(server.post(SCORE).json(&again).send().unwrap().status(), 400);
        *again.pointer_mut(pointer).unwrap() = before;
    }
}

#[test]
fn margins_are_the_oracles_for_every_reply_of_a_request() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let (server, mut oracle) = (Served::start(model, &["--batch", "32"]), Oracle::new(model));
        let case = oracle.case("scores", 70);
        let wrong = "thequickbrownfoxjumpsoverthelazydog".repeat(3);
        let replies = json!([{"chunks": [wrong]}, {"chunks": []}, {"chunks": [case.answer, ""]}, {"chunks": [wrong]}]);
        let scores = server.score(&case.request(), replies);
        assert!(scores[1].is_empty() && scores[0] == scores[3]);
        assert_eq!(texts(&scores[2]).concat(), case.answer);
        assert!(scores[2].iter().all(|token| token.margin == 0.0 && token.best == token.text), "{:?}", scores[2]);
        assert_eq!(texts(&scores[0]).concat(), wrong);
        for (at, (token, odds)) in scores[0].iter().zip(oracle.probabilities(&case, &wrong, 1.0)).enumerate() {
            let margin =
                |text: &str| (odds.iter().copied().fold(0.0, f64::max) / odds[text.as_bytes()[0] as usize]).ln();
            assert_eq!(token.at, at);
            assert!(
                (token.margin - margin(&token.text)).abs() < ROUNDING && margin(&token.best) < ROUNDING,
                "{token:?}"
            );
        }
        // The prompt was read once, and its last token with each reply.
        assert_eq!(server.metric("prompt_tokens_total"), case.prompt_tokens - 1);
        server.answers(&case);
    }
}

#[test]
fn a_models_own_reply_has_no_false_margin_however_it_is_chunked() {
    for model in [Tiny::Merged, Tiny::MergedHybrid] {
        let server = Served::start(model, &["--draft", "none"]);
        let mut seen = String::new();
        for topic in ["one", "two", "three", "four", "five", "six"] {
            // Half of a character by itself reaches the client as a replacement character, which no model wrote.
            let mut chunks = server.chunks(&ask(topic)).0;
            chunks.truncate(chunks.iter().position(|chunk| chunk.contains('\u{fffd}')).unwrap_or(chunks.len()));
            // A last space may be the start of a token that was cut off.
            chunks.pop_if(|chunk| chunk == " ");
            let pairs: Vec<_> = chunks.chunks(2).map(<[String]>::concat).collect();
            let replies = json!([{"chunks": chunks}, {"chunks": pairs}, {"chunks": [chunks.concat()]}]);
            let scores = server.score(&ask(topic), replies);
            for tokens in &scores {
                assert!(tokens.iter().all(|token| token.margin < ROUNDING), "{model:?}, {chunks:?}: {tokens:?}");
                assert_eq!(texts(tokens), texts(&scores[0]));
            }
            seen += &chunks.concat();
        }
        assert!(["ab", "efg", "pZ", " 日"].iter().all(|hard| seen.contains(hard)), "{model:?}: {seen}");
    }
}

#[test]
fn a_first_choice_that_only_begins_the_written_token_is_not_followed() {
    for model in [Tiny::Merged, Tiny::MergedHybrid] {
        let server = Served::start(model, &["--draft", "none"]);
        // The prompt's last letter makes "p" the first choice.
        let request = ["jklmno", "klmno", "lmno", "mno", "no"]
            .map(|prompt| json!({"prompt": prompt}))
            .into_iter()
            .find(|request| server.score(request, json!([{"chunks": ["p"]}]))[0][0].margin == 0.0);
        let replies = json!([{"chunks": ["pZrs"]}, {"chunks": ["pZ", "r", "s"]}, {"chunks": ["p", "Z", "rs"]}]);
        let scores = server.score(&request.unwrap(), replies);
        assert_eq!((texts(&scores[0]), &*scores[0][0].best), (vec!["pZ", "r", "s"], "p"));
        assert!(scores[0].iter().zip(&scores[1]).all(|(a, b)| (a.margin - b.margin).abs() < ROUNDING), "{scores:?}");
        // A boundary is believed, whatever it costs.
        assert!(texts(&scores[2]) == ["p", "Z", "r", "s"] && scores[2][1].margin > 10.0, "{scores:?}");
    }
}

#[test]
fn the_end_is_scored_when_the_reply_stopped_and_its_name_is_only_text() {
    let server = Served::start(Tiny::Llama, &[]);
    let replies = json!([{"chunks": ["é"], "stopped": true}, {"chunks": ["<|im_end|>"], "stopped": false}]);
    let scores = server.score(&ask("end"), replies);
    let end = &scores[0][2];
    assert!((scores[0].len(), end.at, &*end.text) == (3, 2, "") && end.margin > 10.0, "{scores:?}");
    assert_eq!(scores[1].len(), "<|im_end|>".len());
}

#[test]
fn a_message_is_scored_as_the_template_writes_it_with_its_reasoning() {
    let server = Served::start(Tiny::Llama, &[]);
    let message =
        |reasoning| json!({"message": {"role": "assistant", "content": "yes", "reasoning_content": reasoning}});
    let replies = json!([message(""), {"chunks": ["yes"], "stopped": true}, message("maybe")]);
    let answer = server.call(SCORE, &merged(&ask("turn"), json!({"replies": replies})));
    assert_eq!(answer["replies"][0], answer["replies"][1]);
    let reasoned = answer["replies"][2]["text"].as_str().unwrap();
    assert!(reasoned.contains("maybe") && reasoned.ends_with("yes"), "{reasoned}");
}

#[test]
fn a_sampled_token_deviates_as_the_oracle_says() {
    let (server, mut oracle) = (Served::start(Tiny::Llama, &[]), Oracle::new(Tiny::Llama));
    let (case, text) = (oracle.case("draws", 8), "fox");
    let asked = json!({"sampling": {"temperature": 2.0}, "replies": [{"chunks": [text]}]});
    let answer = server.call(SCORE, &merged(&case.request(), asked));
    for (at, odds) in oracle.probabilities(&case, text, 2.0).into_iter().enumerate().take(text.len()) {
        let mean: f64 = odds.iter().filter(|p| **p > 0.0).map(|p| p * p.ln()).sum();
        let expected = (odds[text.as_bytes()[at] as usize].ln() - mean).max(-20.0);
        let deviation = answer["replies"][0]["tokens"][at]["deviation"].as_f64().unwrap();
        assert!((deviation - expected).abs() < 4.0 * ROUNDING, "{deviation} against {expected}");
    }
}

#[test]
fn the_space_that_sentencepiece_adds_is_no_part_of_a_reply() {
    let server = Served::start(Tiny::SentencePiece, &[]);
    let tokens = server.score(&json!({"prompt": "xyz"}), json!([{"chunks": ["ab", " a b", "a!"]}])).remove(0);
    assert_eq!(texts(&tokens), ["a", "b", " a", " ", "b", "a", "!"]);
}

#[test]
fn an_ignored_end_token_is_never_the_first_choice() {
    let server = Served::start(Tiny::Curt, &[]);
    let ignoring = merged(&ask("end"), json!({"ignore_eos": true, "max_tokens": 10}));
    let replies = json!([{"chunks": [server.chat(&ignoring).text]}, {"chunks": [], "stopped": true}]);
    let scores = server.score(&ask("end"), replies.clone());
    assert!(scores[0].iter().all(|token| token.margin > 10.0 && token.best.is_empty()), "{scores:?}");
    assert_eq!(scores[1], [Scored { at: 0, text: "".into(), margin: 0.0, best: "".into() }]);
    let scores = server.score(&ignoring, replies);
    assert!(scores[0].iter().all(|token| token.margin < ROUNDING && !token.best.is_empty()), "{scores:?}");
}

#[test]
fn a_reply_may_fill_the_context_but_not_exceed_it() {
    let server = Served::start(Tiny::Llama, &["--context", "256"]);
    let request = |stopped| json!({"prompt": "a", "replies": [{"chunks": []}, {"chunks": ["x".repeat(255)], "stopped": stopped}]});
    assert_eq!(server.call(SCORE, &request(false))["prompt_tokens"], 1);
    let refusal = &server.post(SCORE).json(&request(true)).send().unwrap().json::<Value>().unwrap()["error"];
    assert_eq!(refusal["type"], "exceed_context_size_error");
    assert_eq!([&refusal["code"], &refusal["n_prompt_tokens"], &refusal["n_ctx"]], [400, 257, 256]);
}

#[test]
fn bad_replies_are_refused_by_name_and_scoring_shares_the_server() {
    let server = Served::start(Tiny::MergedHybrid, &ROOMY);
    let _neighbour = server.occupy();
    for replies in [Value::Null, json!([]), json!(["text"]), json!([{"chunks": [1]}]), json!([{"chunks": ["\u{e}"]}])] {
        let request = merged(&ask("bad"), json!({"replies": replies}));
        let (status, message) = error(server.post(SCORE).json(&request).send().unwrap());
        assert!(status == 400 && message.contains("`replies"), "{status} {message}");
    }
    let unread = json!({"stream": true, "temperature": -1, "max_tokens": 0});
    assert_eq!(server.score(&merged(&ask("good"), unread), json!([{"chunks": ["h", "ijk"]}]))[0].len(), 4);
    assert_eq!(server.metric("requests_running"), 1);
}
