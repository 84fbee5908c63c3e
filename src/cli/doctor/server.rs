//! What a server supports. Each finding comes from a reply, never from what its preset promises.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use serde_json::{Map, json};

use super::{Row, print, row};
use crate::cli::{Exit, note};
use crate::lists::known;
use crate::model::{DraftCounts, Outcome, Prompt, Reply, Route, ServerIdentity};
use crate::preset::Presets;
use crate::wire::{BodyOptions, Client, Endpoint, Fault};

/// Enough for a drafter to start copying.
const REPLY_TOKENS: u32 = 24;

pub async fn examine(endpoint: Endpoint, presets: &Presets, model: Option<&str>, silence: Duration) -> Result<Exit> {
    let title = format!("\nServer {}", endpoint.display_url());
    let mut client = Client::connect(endpoint, presets, None, model, silence).await.map_err(advise_flags)?;
    let prompt = prompt();

    let before = client.draft_counters().await;
    let first = ask(&client, &prompt, REPLY_TOKENS, false).await;
    let counted = client.draft_counters().await.zip(before).map(|(after, before)| after.since(&before));
    client.refresh_identity().await;
    print(&title, identity(client.identity()))?;
    if let Some(message) = failure(&first) {
        note(&format!("error: the server cannot complete a request: {message}"));
        return Ok(Exit::Failed);
    }

    let again = ask(&client, &prompt, 1, false).await;
    let rows = vec![
        row("usage", usage(&first)),
        row("running counts", running_counts(&first)),
        row("cache report", cache_report(&again)),
        row("cache switch", cache_switch(&client, &prompt, &again).await),
        row("tokenize", tokenize(client.count_tokens(&prompt).await, &first)),
        row("timings", timings(&first)),
        row("draft counts", draft_counts(first.server.draft, counted, client.identity())),
        row("gauges", gauges(client.gauges().await)),
        row("tools", tools(&client, prompt, &first).await),
    ];
    print("\nSupport", rows)?;
    Ok(Exit::Done)
}

/// This command takes flags where an arm takes keys.
fn advise_flags(error: Error) -> Error {
    error.downcast::<Fault>().map_or_else(|other| other, |fault| anyhow!(fault.with_flags()))
}

/// New to any cache, several cache blocks long, and easy to draft for.
fn prompt() -> Prompt {
    let lines: String = (1..=8).map(|n| format!("Crate {n} left the north dock at noon.\n")).collect();
    let content = format!("[{:08x}] Copy these lines exactly.\n{lines}", rand::random::<u32>());
    Prompt::of_user(&content)
}

async fn ask(client: &Client, prompt: &Prompt, max_tokens: u32, cache_off: bool) -> Reply {
    let body = client.body(prompt, &BodyOptions { max_tokens, cache_off, full_length: false, extra: &Map::new() });
    client.complete(body.to_string().into_bytes()).await.1
}

fn failure(reply: &Reply) -> Option<&str> {
    match &reply.outcome {
        Outcome::Complete { .. } => None,
        Outcome::Failed { message, .. } | Outcome::Skipped { reason: message } => Some(message),
    }
}

fn identity(server: &ServerIdentity) -> Vec<Row> {
    let engine = format!("{} {}", server.engine, server.version.as_deref().unwrap_or("(version not reported)"));
    known([
        ("engine", Some(engine)),
        ("preset", Some(server.preset.clone())),
        ("back end", server.backend.clone()),
        ("model", Some(server.model.clone())),
        ("quantisation", server.quantization.clone()),
        ("drafting", server.drafting.clone()),
        ("context", Some(server.context_tokens.map_or("not reported".into(), |tokens| format!("{tokens} tokens")))),
        ("slots", server.slots.map(|slots| slots.to_string())),
    ])
}

fn usage(reply: &Reply) -> String {
    match (reply.usage.prompt_tokens, reply.usage.completion_tokens) {
        (Some(prompt), Some(completion)) => format!("yes: {prompt} prompt and {completion} completion tokens"),
        (None, None) => "no: token counts will be estimated, and flagged".into(),
        _ => "in part: the missing count will be estimated, and flagged".into(),
    }
}

fn running_counts(reply: &Reply) -> &'static str {
    match &reply.reads[..] {
        [] => "unknown: the reply was empty",
        reads if reads.iter().all(|read| read.tokens.is_some()) => "yes: the decode rate is exact",
        [_] => "no, and the reply came in one piece: a buffered reply has no decode rate",
        _ => "no: the decode rate will come from the total",
    }
}

fn cache_report(again: &Reply) -> String {
    match (failure(again), again.usage.cached_tokens) {
        (Some(message), _) => format!("unknown: the request failed: {message}"),
        (None, Some(0)) => "yes, and none of a short repeated prompt was cached".into(),
        (None, Some(cached)) => format!("yes: {cached} tokens of a repeated prompt were cached"),
        (None, None) => "no: a cached prompt would go unnoticed".into(),
    }
}

async fn cache_switch(client: &Client, prompt: &Prompt, again: &Reply) -> String {
    if client.preset().request.cache_off.is_empty() || !client.preset().on(client.endpoint().route()).reads_request {
        return "no: only each prompt's marker keeps it cold".into();
    }
    let off = ask(client, prompt, 1, true).await;
    match (failure(&off), again.usage.cached_tokens, off.usage.cached_tokens) {
        (Some(message), ..) => format!("no: the request failed: {message}"),
        (None, _, Some(cached @ 1..)) => format!("no: {cached} tokens were cached although it was switched off"),
        (None, Some(1..), _) => "yes: with it, nothing was cached".into(),
        (None, ..) => "unknown: it is accepted, but no cache hit was seen for it to prevent".into(),
    }
}

fn tokenize(count: Option<u64>, reply: &Reply) -> String {
    match (count, reply.usage.prompt_tokens) {
        (None, _) => "no: prompts will be sized with extra requests".into(),
        (Some(count), Some(used)) if count != used => format!("in part: it counts {count} tokens, and usage {used}"),
        (Some(count), _) => format!("yes: {count} tokens"),
    }
}

fn timings(reply: &Reply) -> String {
    let parts = [("prefill", reply.server.prefill_s), ("decode", reply.server.decode_s)];
    let given = parts.map(|(name, seconds)| seconds.map(|seconds| format!("{name} {:.0} ms", seconds * 1e3)));
    listed(given, "no: there will be only the client's clock")
}

fn draft_counts(in_reply: DraftCounts, counted: Option<DraftCounts>, server: &ServerIdentity) -> String {
    let sources = [(Some(in_reply), "in the reply"), (counted, "from its counters")];
    let described = sources.into_iter().find_map(|(counts, place)| {
        let DraftCounts { drafted, accepted, steps } = counts?;
        let parts = [(drafted, "drafted"), (accepted, "accepted"), (steps, "steps")];
        let given = parts.map(|(count, name)| count.map(|count| format!("{count} {name}")));
        (drafted.or(accepted).or(steps)).map(|_| format!("{}, {place}", listed(given, "")))
    });
    let none = if server.reports_drafts { "unknown: it drafted nothing" } else { "no, or it drafted nothing" };
    described.unwrap_or(none.into())
}

fn gauges(gauges: Option<(Option<f64>, Option<f64>)>) -> String {
    let (running, waiting) = gauges.unwrap_or_default();
    let given = [(running, "running"), (waiting, "waiting")].map(|(n, name)| n.map(|n| format!("{n} {name}")));
    listed(given, "no: its queue cannot be seen")
}

fn listed<const N: usize>(parts: [Option<String>; N], if_none: &str) -> String {
    let given: Vec<String> = parts.into_iter().flatten().collect();
    if given.is_empty() { if_none.into() } else { format!("yes: {}", given.join(", ")) }
}

/// Whether a model calls a tool is up to the model. The count shows whether it was told of it.
async fn tools(client: &Client, mut prompt: Prompt, without: &Reply) -> String {
    if client.endpoint().route() == Route::Completions {
        return "no: /v1/completions takes none".into();
    }
    let parameters = json!({"type": "object", "properties": {"crate": {"type": "integer"}}, "required": ["crate"]});
    let function = json!({"name": "find_crate", "description": "Says where a crate is.", "parameters": parameters});
    prompt.tools.push(json!({"type": "function", "function": function}));
    let with = ask(client, &prompt, 1, false).await;
    let added = with.usage.prompt_tokens.zip(without.usage.prompt_tokens).map(|(with, bare)| with.saturating_sub(bare));
    match (failure(&with), added) {
        (Some(message), _) => format!("no: the request failed: {message}"),
        (None, Some(0)) => "no: they are accepted, but the model's template drops them".into(),
        (None, Some(added)) => format!("yes: one tool adds {added} tokens to the prompt"),
        (None, None) => "unknown: they are accepted, but without usage nothing shows that the model saw them".into(),
    }
}
