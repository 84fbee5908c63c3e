//! What real servers sent, replayed byte for byte through the client.

use std::path::{Path, PathBuf};

use bench::internal::Client;
use bench::internal::Prompt;
use bench::internal::{Failure, Outcome, Reply};
use serde_json::{Map, Value, json};

use crate::support::{Server, connect, in_repository};

fn copies() -> PathBuf {
    in_repository("tests/cli/recordings")
}

/// Answers each route with its recording and hangs up.
fn replay(routes: Vec<(&'static str, PathBuf)>) -> Server {
    Server::start(move |request, connection| {
        let Some((_, file)) = routes.iter().find(|(route, _)| *route == request.path) else {
            return connection.respond(404, "");
        };
        connection.raw(std::fs::read(file)?)?;
        connection.close()
    })
}

async fn client_of(
    name: &str,
    routes: &[(&'static str, &str)],
    model: Option<&str>,
) -> (Server, anyhow::Result<Client>) {
    let server =
        replay(routes.iter().map(|&(route, file)| (route, copies().join(format!("{name}/{file}.http")))).collect());
    let client = connect(&server.url(), None, model).await;
    (server, client)
}

/// A reply in the terms of `expected.json`.
fn reading(reply: &Reply) -> Value {
    let (outcome, finish_reason) = match &reply.outcome {
        Outcome::Complete { finish_reason } => ("complete", Some(finish_reason)),
        Outcome::Failed { http_status: Some(status), .. } => return json!({"outcome": "http_error", "status": status}),
        Outcome::Failed { kind: Failure::StreamError, .. } => ("stream_error", None),
        Outcome::Failed { kind: Failure::Truncated, .. } => ("truncated", None),
        other => panic!("{other:?}"),
    };
    let calls = reply.tool_calls().into_iter().map(|call| json!({"name": call.name, "arguments": call.arguments}));
    json!({
        "outcome": outcome, "finish_reason": finish_reason, "text": reply.text(), "reasoning": reply.reasoning(),
        "tool_calls": calls.collect::<Vec<_>>(), "output_events": reply.reads.iter().map(|read| read.events).sum::<u32>(),
        "prompt_tokens": reply.usage.prompt_tokens, "completion_tokens": reply.usage.completion_tokens,
        "cached_tokens": reply.usage.cached_tokens,
        "draft_n": reply.server.draft.drafted, "draft_n_accepted": reply.server.draft.accepted,
    })
}

async fn check_all(folder: &Path) -> usize {
    let expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (case, expected) in &expected {
        let server = replay(vec![("/v1/chat/completions", folder.join(format!("{case}.http")))]);
        let client = connect(&server.url(), case.split('/').next(), Some("smol")).await.unwrap();
        let (_, reply) = client.complete(b"{}".to_vec()).await;
        for (field, value) in reading(&reply).as_object().unwrap() {
            assert_eq!(value, &expected[field], "{field} of {case}");
        }
        if let (Outcome::Failed { kind, message, .. }, Some(error)) = (&reply.outcome, expected["error"].as_str()) {
            assert!(message.contains(error), "{case}: {message}");
            assert_eq!(*kind == Failure::ContextOverflow, case.ends_with("context_overflow"), "{case}");
        }
        assert_eq!(reply.server.decode_s.is_some(), expected["timings_predicted_n"].is_number(), "{case}");
    }
    expected.len()
}

#[tokio::test]
async fn the_copied_recordings_read_as_expected() {
    assert_eq!(check_all(&copies()).await, 13);
}

#[tokio::test]
#[ignore = "reads the full set of recordings from BENCH_SHARED_DIR"]
async fn every_shared_recording_reads_as_expected() {
    let shared = std::env::var("BENCH_SHARED_DIR").expect("BENCH_SHARED_DIR is set");
    assert!(check_all(&Path::new(&shared).join("recordings")).await >= 89);
}

const LLAMA_SERVER: [(&str, &str); 5] = [
    ("/v1/models", "models"),
    ("/props", "props"),
    ("/metrics", "metrics"),
    ("/apply-template", "apply_template"),
    ("/tokenize", "tokenize"),
];

#[tokio::test]
async fn llama_server_is_recognised_and_read_without_a_completion() {
    let (server, client) = client_of("llama-server", &LLAMA_SERVER, None).await;
    let client = client.unwrap();
    let found = client.identity();
    assert_eq!((&*found.preset, &*found.model, found.version.as_deref()), ("llama.cpp", "smol", Some("b1-3c585b3")));
    assert_eq!((found.weights.as_deref(), found.context_tokens, found.slots), (Some("smol-f16"), Some(512), Some(1)));
    assert_eq!(client.gauges().await, Some((Some(0.0), Some(0.0))));

    // This build has no route that counts a chat, so the prompt is templated first.
    assert!(client.count_tokens(&Prompt::default()).await.is_some());
    let counted = server.requests().pop().unwrap();
    assert!(counted.path == "/tokenize" && counted.body["content"].as_str().unwrap().starts_with("<|im_start|>"));
    assert!(server.completions().is_empty());
}

#[tokio::test]
async fn llama_server_would_serve_any_name_so_a_wrong_one_is_refused() {
    let error = client_of("llama-server", &LLAMA_SERVER, Some("smoll")).await.1.unwrap_err();
    assert!(format!("{error:#}").contains("no model `smoll`; did you mean `smol`?"), "{error:#}");
    let by_file = client_of("llama-server", &LLAMA_SERVER, Some("models/smol-f16.gguf")).await.1.unwrap();
    assert_eq!(by_file.identity().model, "smol");
}

#[tokio::test]
async fn ollama_is_recognised_and_needs_one_of_its_models_named() {
    let routes =
        [("/v1/models", "models"), ("/", "root_before_load"), ("/api/version", "api_version"), ("/api/ps", "api_ps")];
    let error = format!("{:#}", client_of("ollama", &routes, None).await.1.unwrap_err());
    assert!(error.contains("lists 3 models") && error.contains("smol-tools:latest"), "{error}");

    let client = client_of("ollama", &routes, Some("smol")).await.1.unwrap();
    let found = client.identity();
    assert_eq!((&*found.preset, &*found.model, found.version.as_deref()), ("ollama", "smol:latest", Some("0.24.0")));
    assert_eq!(found.context_tokens, Some(512));
}

#[tokio::test]
async fn mlx_lm_is_recognised_and_tells_its_version_in_a_reply() {
    let (_server, client) =
        client_of("mlx-lm", &[("/v1/models", "models"), ("/v1/chat/completions", "multibyte")], None).await;
    let mut client = client.unwrap();
    // By its listed name the model would be loaded again, without its adapter.
    assert_eq!((&*client.identity().preset, &*client.identity().model), ("mlx-lm", "default_model"));
    client.complete(b"{}".to_vec()).await;
    client.refresh_identity().await;
    assert_eq!(client.identity().version.as_deref(), Some("0.32.2"));
}
