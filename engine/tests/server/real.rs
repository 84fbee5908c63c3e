//! SmolLM2-135M-Instruct, imported as F16, against what llama-server (build 9222) answered with the same weights,
//! and as Q8_0 against itself; and a tool call by Granite 4.0 350M.
//! These download 1 GB once: `cargo test --workspace --test server -- --ignored real`.

use serde_json::{Value, json};

use crate::client::{CHAT, Served};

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

#[test]
#[ignore = "downloads a real model"]
fn real_granite_calls_the_right_tool_and_reads_its_result() {
    let server = Served::try_start("ibm-granite/granite-4.0-350m", &["--parallel", "1"]).unwrap();
    let tool = |name: &str, description: &str, key: &str| {
        let parameters = json!({"type": "object", "properties": {key: {"type": "string"}}, "required": [key]});
        json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
    };
    let mut request = json!({
        "messages": [{"role": "user", "content": "What is the weather in Lisbon?"}],
        "tools": [
            tool("get_stock_price", "Get the price of a share", "ticker"),
            tool("get_weather", "Get the current weather in a city", "city"),
        ],
        "temperature": 0, "max_tokens": 64,
    });
    for stream in [true, false] {
        request["stream"] = stream.into();
        let reply = server.chat(&request);
        assert_eq!((reply.text.trim(), &*reply.finish, reply.calls.len()), ("", "tool_calls", 1), "{reply:?}");
        let (name, arguments) = &reply.calls[0];
        assert_eq!(
            (&**name, serde_json::from_str::<Value>(arguments).unwrap()),
            ("get_weather", json!({"city": "Lisbon"}))
        );
    }
    let call = server.call(CHAT, &request)["choices"][0]["message"].take();
    let result = json!({"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "{\"celsius\": 23}"});
    request["messages"].as_array_mut().unwrap().extend([call, result]);
    let reply = server.chat(&request);
    assert!(reply.calls.is_empty() && reply.text.contains("23"), "{reply:?}");
}

#[test]
#[ignore = "downloads a real model"]
fn real_greedy_replies_score_as_their_own_however_they_are_chunked() {
    let prompts = [
        "Explain why the sky is blue.",
        "Write a Python function that merges two sorted lists.",
        "Translate into French, German and Japanese: Good morning, my friend!",
        "Repeat this exactly: naïve café 😊 日本語 🎉 Ωmega",
        "Make a Markdown table of three planets and their moons.",
        "Invent five names for dragons, and say what each means.",
        "Give me a JSON object that describes a book.",
        "Write a short poem about rain.",
        "What is 17 times 23? Show your steps.",
        "Fix the spelling: Teh quikc brwon fox jumsp ovre teh lazzy dog.",
        "Write an email that asks a landlord to mend a heater.",
        "Write a bash script that counts the lines of each file in a folder.",
    ];
    let model = bench_engine::models::resolve("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", None).unwrap();
    let start = |flags: &[&str]| Served::try_start(model.path.to_str().unwrap(), flags).unwrap();
    let (plain, drafting) =
        (start(&["--draft", "none"]), start(&["--draft", "lookup", "--draft-fixed", "--draft-max", "3"]));
    let mut margins = [const { Vec::new() }; 3];
    for prompt in prompts {
        let request = json!({"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 110});
        let (single, drafted) = (plain.chunks(&request), drafting.chunks(&request));
        let whole = (vec![single.0.concat()], single.1);
        let replies = [single, drafted, whole].map(|(chunks, stopped)| json!({"chunks": chunks, "stopped": stopped}));
        for (margins, tokens) in margins.iter_mut().zip(plain.score(&request, json!(replies))) {
            margins.extend(tokens);
        }
    }
    for (name, tokens) in ["plain", "drafted", "one chunk"].into_iter().zip(margins) {
        let agreement = tokens.iter().filter(|token| token.margin == 0.0).count() as f64 / tokens.len() as f64;
        let worst = tokens.iter().max_by(|a, b| a.margin.total_cmp(&b.margin)).unwrap();
        println!("{name}: {} tokens, {:.1}% first choices, worst {worst:?}", tokens.len(), 100.0 * agreement);
        assert!(agreement > 0.96 && worst.margin < 0.5, "{name}: {agreement} {worst:?}");
    }
}

#[test]
#[ignore = "downloads a real model"]
fn real_drafter_is_fetched_by_its_repositorys_name() {
    let server = serve(&["--draft", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", "--draft-fixed", "--draft-max", "3"]);
    assert_eq!(server.json("/props")["draft_path"], "SmolLM2-135M-Instruct-Q8_0.gguf");
    let request =
        json!({"messages": [{"role": "user", "content": "What is rain?"}], "temperature": 0, "max_tokens": 32});
    let reply = server.chat(&request);
    assert!(reply.accepted > reply.tokens / 2, "{reply:?}");
}
