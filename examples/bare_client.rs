//! The least that a streaming client can do, as a yardstick for scripts/accuracy.py: it times each read and parses
//! each event, but checks and stores nothing. Prints one line of JSON a reply.
//!
//!     cargo run --release --example bare_client -- URL STREAMS REQUESTS_EACH TOKENS

use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [url, streams, requests, tokens] = &args[..] else {
        bail!("usage: bare_client URL STREAMS REQUESTS_EACH TOKENS")
    };
    let (streams, requests, tokens): (u32, u32, u32) = (streams.parse()?, requests.parse()?, tokens.parse()?);
    let messages = json!([{"role": "user", "content": "Say something."}]);
    let body = json!({"model": "scripted", "messages": messages, "max_tokens": tokens, "stream": true});
    let client = reqwest::Client::builder().no_proxy().build()?;

    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..streams {
        let request = client.post(format!("{url}/v1/chat/completions")).json(&body);
        tasks.spawn(async move {
            let mut replies = Vec::new();
            for _ in 0..requests {
                replies.push(time(request.try_clone().context("the body is in memory")?).await?);
            }
            anyhow::Ok(replies)
        });
    }
    for replies in tasks.join_all().await {
        replies?.iter().for_each(|reply| println!("{reply}"));
    }
    Ok(())
}

async fn time(request: reqwest::RequestBuilder) -> Result<Value> {
    let sent = Instant::now();
    let mut response = request.send().await?.error_for_status()?;
    let mut arrivals = Vec::new();
    while let Some(bytes) = response.chunk().await? {
        let at = sent.elapsed().as_secs_f64();
        let events = bytes.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "));
        let chunks = events.filter_map(|event| serde_json::from_slice::<Value>(event).ok());
        arrivals.extend(chunks.filter(|chunk| chunk["choices"][0]["delta"]["content"].is_string()).map(|_| at));
    }
    let [first, .., last] = arrivals[..] else { bail!("the reply had fewer than two tokens") };
    Ok(json!({"ttft_s": first, "decode_tok_s": (arrivals.len() - 1) as f64 / (last - first)}))
}
