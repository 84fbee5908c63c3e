//! SmolLM2-135M-Instruct, imported as F16, against what llama-server (build 9222) answered with the same weights.
//! These download 270 MB once: `cargo test --workspace --test server -- --ignored real`.

use serde_json::{Value, json};

use crate::client::Served;

const TOOLS_TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/recordings/tools.jinja");

fn serve(flags: &[&str]) -> Served {
    let model = bench_engine::models::resolve("HuggingFaceTB/SmolLM2-135M-Instruct:F16", None).unwrap();
    Served::try_start(model.path.to_str().unwrap(), flags).unwrap()
}

/// Streamed as recorded, and then whole.
fn assert_as_recorded(server: &Served, name: &str) {
    let recordings: Value = serde_json::from_str(include_str!("recordings/llama-server.json")).unwrap();
    let mut request = recordings[name]["request"].clone();
    for stream in [true, false] {
        request["stream"] = stream.into();
        let reply = server.chat(&request);
        let calls: Vec<_> =
            reply.calls.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments})).collect();
        let got = json!({
            "text": reply.text, "reasoning": reply.reasoning, "tool_calls": calls, "finish_reason": reply.finish,
            "prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens,
        });
        assert_eq!(got, recordings[name]["reply"], "{name}, stream: {stream}");
    }
}

#[test]
#[ignore = "downloads a real model"]
fn real_greedy_text_and_token_counts_match_llama_server() {
    let server = serve(&["--draft", "none"]);
    for name in ["greedy_1", "greedy_2", "greedy_3"] {
        assert_as_recorded(&server, name);
    }
}

#[test]
#[ignore = "downloads a real model"]
fn real_tool_calls_and_reasoning_match_llama_server() {
    for draft in ["none", "lookup"] {
        let server = serve(&["--chat-template", TOOLS_TEMPLATE, "--draft", draft, "--draft-fixed", "--draft-max", "4"]);
        assert_as_recorded(&server, "tool_call");
        assert_as_recorded(&server, "reasoning");
    }
}
