//! `bench record`: a proxy in front of the user's engine, which keeps an agent's requests for replay.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, note};
use crate::interrupt;
use crate::jobs::record::Recorder;
use crate::store::Recording;
use crate::text::count;
use crate::wire::{Endpoint, Page, Proxy};

/// Record what an agent asks of your engine, to replay it as a workload
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The engine's address
    url: String,
    /// The recording. One that exists is added to
    #[arg(short, long, value_name = "FILE", default_value = "work.jsonl")]
    out: PathBuf,
    /// The port on 127.0.0.1 for the agent; 0 picks a free one [default: 8090 if that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

const EXAMPLES: &str = "\
Examples:
  bench record http://127.0.0.1:8080 --out work.jsonl
  bench record localhost:11434 --out work.jsonl --port 9000";

const USUAL_PORT: u16 = 8090;
const PATIENCE: Duration = Duration::from_secs(2);

pub fn run(args: &Args) -> Result<Exit> {
    ensure!(
        Endpoint::looks_like(&args.url),
        "bench record takes the address of a running engine\n  help: start the engine, and write it like http://127.0.0.1:8080"
    );
    let endpoint = Endpoint::parse(&args.url, None)?;
    interrupt::watch()?;
    interrupt::block_on(async {
        // A limit on the size of files is then a write error, and the agent keeps its engine.
        let _kept = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let listener = listen(args.port, &endpoint).await?;
        let recorder = Arc::new(Recorder::new(Recording::open(&args.out)?, &args.url));
        let (address, model) = (format!("http://{}", listener.local_addr()?), only_model(&endpoint).await);
        let out = quote(&args.out.to_string_lossy());
        note(&format!(
            "recording at {address} to {out}. Start your agent like this, and press Ctrl-C when it is done:"
        ));
        note(&directions(&address, &model));

        let keeper = Arc::clone(&recorder);
        let proxy = Proxy { endpoint, on_completion: Box::new(move |passed| keeper.keep(&passed)) };
        interrupt::unless_asked(proxy.serve(listener)).await.unwrap_or(Ok(()))?;
        let tally = recorder.tally();
        note(&format!("recorded {}", count(tally.recorded, "turn")));
        note(&match tally.recorded {
            0 => "  help: a turn is a POST to /v1/chat/completions, /v1/responses or /v1/messages".to_owned(),
            _ => format!("  replay: bench run --workload {out} --arm a=... --arm b=..."),
        });
        Ok(if tally.lost > 0 { Exit::Failed } else { Exit::Done })
    })
}

async fn listen(port: Option<u16>, engine: &Endpoint) -> Result<TcpListener> {
    let bind = async |port: u16| {
        ensure!(engine.origin() != format!("127.0.0.1:{port}"), "that is the engine's own port");
        Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?)
    };
    match (bind(port.unwrap_or(USUAL_PORT)).await, port) {
        (Err(_), None) => bind(0).await,
        (Err(error), Some(port)) => bail!("cannot listen on port {port}: {error}\n  help: give another --port"),
        (bound, _) => bound,
    }
}

/// The engine's model if it lists one alone, and otherwise a word to replace.
async fn only_model(engine: &Endpoint) -> String {
    let listing = Page::fetch(engine, "/v1/models", None, PATIENCE).await;
    if listing.is_err() {
        note(&format!("warning: {} does not answer; until it does, the agent gets status 502", engine.display_url()));
    }
    let models = listing.map(|page| page.json["data"].clone()).unwrap_or_default();
    let only = models[0]["id"].as_str().filter(|id| models[1].is_null() && id.len() < 200);
    only.filter(|id| !id.contains(char::is_control)).unwrap_or("MODEL").to_owned()
}

fn quote(word: &str) -> String {
    // A word in single quotes stays readable, where shlex would mix both kinds.
    match shlex::try_quote(word) {
        Ok(quoted) if quoted == word => word.to_owned(),
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn directions(address: &str, model: &str) -> String {
    let base = format!("{address}/v1");
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": base}, "models": {model: {}}});
    let opencode = quote(&json!({"provider": {"bench": provider}}).to_string());
    let codex = quote(&format!("model_providers.bench={{name=\"bench\",base_url=\"{base}\"}}"));
    let [model, in_opencode, in_aider] = ["", "bench/", "openai/"].map(|prefix| quote(&format!("{prefix}{model}")));
    format!(
        "
  OpenCode     OPENCODE_CONFIG_CONTENT={opencode} opencode -m {in_opencode}
  Codex        codex -m {model} -c model_provider=bench -c {codex}
  Claude Code  ANTHROPIC_BASE_URL={address} ANTHROPIC_AUTH_TOKEN=none claude --model {model}
  aider        aider --openai-api-base {base} --openai-api-key none --model {in_aider}
  Others       OPENAI_BASE_URL={base}
"
    )
}
