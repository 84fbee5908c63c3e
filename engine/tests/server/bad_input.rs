//! Bad files are refused at the start, and bad requests without harm to other streams.

use serde_json::{Value, json};

use crate::client::{CHAT, ROOMY, Served, error};
use crate::oracle::Oracle;
use crate::tiny::Tiny;

#[track_caller]
fn assert_refused(model: &str, flags: &[&str], causes: &[&str]) {
    let error = Served::try_start(model, flags).err().unwrap_or_else(|| panic!("{model} {flags:?} started"));
    assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
}

#[test]
fn a_damaged_or_foreign_model_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let whole = std::fs::read(Tiny::Llama.path()).unwrap();
    let replaced = |old: &[u8], new: &[u8]| {
        let at = whole.windows(old.len()).position(|window| window == old).unwrap();
        [&whole[..at], new, &whole[at + old.len()..]].concat()
    };
    for (name, bytes, cause) in [
        ("empty.gguf", Vec::new(), "not a GGUF"),
        ("page.gguf", b"<!doctype html>".to_vec(), "not a GGUF"),
        ("pointer.gguf", b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        ("header.gguf", whole[..200].to_vec(), "whole GGUF"),
        ("half.gguf", whole[..whole.len() / 2].to_vec(), "whole GGUF"),
        ("future.gguf", replaced(b"llama", b"zebra"), "zebra"),
        ("holed.gguf", replaced(b"blk.1.ffn_up", b"blk.1.ffn_xx"), "ffn_up"),
        ("part-00001-of-00002.gguf", whole.clone(), "part-00002-of-00002.gguf does not exist"),
    ] {
        let path = dir.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        assert_refused(path.to_str().unwrap(), &[], &[&name[..4], cause]);
    }
    for companion in [Tiny::Projector, Tiny::Dflash, Tiny::Eagle3, Tiny::Mtp] {
        assert_refused(&companion.path(), &[], &[&companion.path()]);
    }
}

#[test]
fn a_drafter_or_projector_of_another_model_is_refused_by_name() {
    assert_refused(&Tiny::Llama.path(), &["--draft", "mtp"], &["no MTP"]);
    let whole_model = format!("mtp:{}", Tiny::Hybrid.path()).parse::<bench_engine::Draft>();
    assert!(whole_model.unwrap_err().contains("MTP layers alone"));
    for (model, flag, kind, file) in [
        (Tiny::Llama, "--draft", "", Tiny::Foreign),
        (Tiny::Llama, "--draft", "", Tiny::Projector),
        (Tiny::Llama, "--draft", "dflash:", Tiny::Eagle3),
        (Tiny::Llama, "--draft", "eagle3:", Tiny::Draft),
        (Tiny::Llama, "--draft", "mtp:", Tiny::Mtp),
        (Tiny::Wide, "--draft", "", Tiny::Dflash),
        (Tiny::Wide, "--draft", "", Tiny::Eagle3),
        (Tiny::Wide, "--draft", "", Tiny::Dflash2),
        (Tiny::Wide, "--draft", "", Tiny::Dspark),
        (Tiny::Llama, "--draft", "dspark:", Tiny::Draft),
        // Too shallow for the layers that these read.
        (Tiny::Draft, "--draft", "", Tiny::Dflash),
        (Tiny::Draft, "--draft", "", Tiny::Eagle3),
        (Tiny::Foreign, "--draft", "", Tiny::Dflash),
        (Tiny::Wide, "--mmproj", "", Tiny::Projector),
        (Tiny::Llama, "--mmproj", "", Tiny::Draft),
    ] {
        assert_refused(&model.path(), &[flag, &format!("{kind}{}", file.path())], &[&file.path()]);
    }
}

#[test]
fn malformed_and_oversized_requests_are_refused_while_a_stream_goes_on() {
    let server = Served::start(Tiny::Llama, &[&ROOMY[..], &["--parallel", "2", "--queue", "0"]].concat());
    let case = Oracle::new(Tiny::Llama).case("fine", 20);
    let _neighbour = server.occupy();
    let raw =
        |body: Vec<u8>| error(server.post(CHAT).header("content-type", "application/json").body(body).send().unwrap());
    for body in [&b""[..], b"{", b"[]", b"\xff\xfe", b"{\"messages\": \"\\ud800\"}", &b"[".repeat(100_000)] {
        assert_eq!(raw(body.to_vec()).0, 400);
    }
    for (field, value) in [
        ("messages", json!([])),
        ("messages", json!([{"role": "wizard", "content": "Hi"}])),
        ("max_tokens", json!("many")),
        ("temperature", json!(-1)),
        ("logit_bias", json!({"259": 1})),
        ("stop", json!(vec!["x"; 1000])),
    ] {
        let (status, message) = server.refusal(&case.with(json!({field: value})));
        assert!(status == 400 && message.contains(field), "{status} {message}");
    }
    let broken_schema = json!({"type": "json_schema", "json_schema": {"schema": {"$ref": "#/nowhere"}}});
    assert_eq!(server.refusal(&case.with(json!({"response_format": broken_schema}))).0, 400);
    assert_eq!(server.refusal(&json!({"messages": [{"role": "user", "content": 7}]})).0, 400);
    assert_eq!(server.refusal(&json!({"messages": [{"role": "user", "content": "x".repeat(3 << 20)}]})).0, 413);
    assert_eq!(raw(vec![b' '; (32 << 20) + 1]).0, 413);
    assert_eq!(error(server.get("/v1/nothing").send().unwrap()).0, 404);
    assert_eq!(error(server.get(CHAT).send().unwrap()).0, 405);

    // With no queue, this also shows that no refusal kept its place.
    server.answers(&case);
    assert_eq!(server.metric("requests_running"), 1);
}

#[test]
fn a_prompt_over_the_context_is_a_400_with_both_numbers() {
    let server = Served::start(Tiny::Llama, &["--context", "100"]);
    let template_tokens = 19;
    let ask = |tokens: usize, stream| json!({"messages": [{"role": "user", "content": "x".repeat(tokens - template_tokens)}], "stream": stream});
    for (tokens, stream) in [(100, false), (345, false), (345, true)] {
        let (status, message) = server.refusal(&ask(tokens, stream));
        assert!(status == 400 && message.contains(&tokens.to_string()) && message.contains("100"), "{message}");
    }
    let refusal = &server.ask(&ask(345, false)).json::<Value>().unwrap()["error"];
    assert_eq!(refusal["type"], "exceed_context_size_error");
    assert_eq!([&refusal["n_prompt_tokens"], &refusal["n_ctx"]], [345, 100]);
    let reply = server.chat(&ask(99, false));
    assert_eq!((reply.prompt_tokens, reply.tokens, &*reply.finish), (99, 1, "length"));
}

#[test]
fn an_api_key_guards_everything_but_health() {
    // A variable that is always set, because setting one is unsafe while other tests run.
    let key = std::env::var("PATH").unwrap();
    let server = Served::start(Tiny::Llama, &["--api-key-env", "PATH"]);
    let request = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "content": "Hi"});
    for path in [CHAT, "/tokenize", "/v1/models", "/props", "/metrics"] {
        let call =
            || if [CHAT, "/tokenize"].contains(&path) { server.post(path).json(&request) } else { server.get(path) };
        for refused in [call(), call().bearer_auth(""), call().bearer_auth(format!("{key}x"))] {
            let (status, message) = error(refused.send().unwrap());
            assert!(status == 401 && !message.contains(&key), "{path}: {status}");
        }
        assert_eq!(call().bearer_auth(&key).send().unwrap().status(), 200, "{path}");
    }
    assert_eq!(server.json("/health")["status"], "ok");
    assert_refused(&Tiny::Llama.path(), &["--api-key-env", "BENCH_TEST_UNSET"], &["BENCH_TEST_UNSET"]);
}
