//! A Messages request as a chat completion.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::chat::{Call, Part, Turn, add_line, pick, rename, string};
use crate::loss::kind;
use crate::{Loss, Translation};

/// They concern billing and routing, and not the reply.
const ADMINISTRATIVE: [&str; 7] =
    ["metadata", "service_tier", "cache_control", "inference_geo", "speed", "user_profile_id", "workspace_id"];

pub fn translate(it: &mut Translation) -> Result<()> {
    conversation(it)?;
    tools(it)?;
    tool_choice(it)?;
    output(it)?;
    rename(&mut it.body, "stop_sequences", "stop");
    it.lose(&["container", "mcp_servers"], Loss::Feature);
    it.lose(&["context_management", "diagnostics"], Loss::Hint);
    it.body.retain(|field, _| !ADMINISTRATIVE.contains(&field.as_str()));
    Ok(())
}

fn conversation(it: &mut Translation) -> Result<()> {
    let mut turns = Vec::new();
    let system = it.take("system");
    if !system.is_null() && system != "" && system != json!([]) {
        turns.push(Turn::System(parts(&system, &mut it.lost).context("`system` is not valid")?));
    }
    let messages = it.take_list("messages")?;
    ensure!(!messages.is_empty(), "`messages` must hold at least one message");
    for (at, message) in messages.iter().enumerate() {
        add_message(message, &mut turns, &mut it.lost).with_context(|| format!("`messages[{at}]` is not valid"))?;
    }
    if let Some(Turn::Assistant { .. }) = turns.last() {
        it.lost.insert(Loss::Prefill);
    }
    // llama-server puts nothing between the blocks of a system prompt or a result, and the same prompt is read here.
    it.set("messages", turns.into_iter().map(|turn| turn.into_message("")).collect::<Value>());
    Ok(())
}

fn add_message(message: &Value, turns: &mut Vec<Turn>, lost: &mut BTreeSet<Loss>) -> Result<()> {
    let blocks = blocks(&message["content"])?;
    match message["role"].as_str() {
        Some("assistant") => turns.push(assistant(&blocks, lost)?),
        Some("system") => turns.push(Turn::System(parts(&message["content"], lost)?)),
        Some("user") => {
            let (mut own, before) = (Vec::new(), turns.len());
            for block in blocks.iter() {
                if block["type"] != "tool_result" {
                    own.extend(part(block, lost)?);
                    continue;
                }
                if block["is_error"] == true {
                    lost.insert(Loss::ErrorMark);
                }
                let result = if block["content"].is_null() { Vec::new() } else { parts(&block["content"], lost)? };
                turns.push(Turn::Tool { id: string(block, "tool_use_id")?.into(), result });
            }
            if !own.is_empty() || turns.len() == before {
                turns.push(Turn::User(own));
            }
        }
        _ => bail!("`role` must be user or assistant"),
    }
    Ok(())
}

fn assistant(blocks: &[Value], lost: &mut BTreeSet<Loss>) -> Result<Turn> {
    let (mut reasoning, mut text, mut calls) = (String::new(), String::new(), Vec::new());
    for block in blocks {
        match string(block, "type")? {
            "text" => add_line(&mut text, string(block, "text")?),
            "thinking" => reasoning += string(block, "thinking")?,
            "redacted_thinking" => drop(lost.insert(Loss::EncryptedReasoning)),
            "tool_use" => {
                ensure!(block["input"].is_object(), "the `input` of a `tool_use` must be an object");
                let (id, name) = (string(block, "id")?.into(), string(block, "name")?.into());
                calls.push(Call { id, name, arguments: block["input"].to_string() });
            }
            _ => drop(lost.insert(Loss::Content(kind(block)))),
        }
    }
    Ok(Turn::Assistant { reasoning, text, calls })
}

fn blocks(content: &Value) -> Result<std::borrow::Cow<'_, [Value]>> {
    match content {
        Value::String(text) => Ok(vec![json!({"type": "text", "text": text})].into()),
        Value::Array(blocks) => Ok(blocks.into()),
        _ => bail!("its content must be a string or a list of blocks"),
    }
}

fn parts(content: &Value, lost: &mut BTreeSet<Loss>) -> Result<Vec<Part>> {
    blocks(content)?.iter().filter_map(|block| part(block, lost).transpose()).collect()
}

fn part(block: &Value, lost: &mut BTreeSet<Loss>) -> Result<Option<Part>> {
    let source = &block["source"];
    Ok(Some(match (string(block, "type")?, source["type"].as_str()) {
        ("text", _) => Part::Text(string(block, "text")?.into()),
        ("image", Some("url")) => Part::Image(string(source, "url")?.into()),
        ("image", Some("base64")) => {
            Part::Image(format!("data:{};base64,{}", string(source, "media_type")?, string(source, "data")?))
        }
        _ => {
            lost.insert(Loss::Content(kind(block)));
            return Ok(None);
        }
    }))
}

fn tools(it: &mut Translation) -> Result<()> {
    const NAMES: [(&str, &str); 4] =
        [("name", "name"), ("description", "description"), ("input_schema", "parameters"), ("strict", "strict")];
    let mut tools = Vec::new();
    for (at, tool) in it.take_list("tools")?.iter().enumerate() {
        if tool["type"].is_null() || tool["type"] == "custom" {
            let is_whole = tool["name"].is_string() && tool["input_schema"].is_object();
            ensure!(is_whole, "`tools[{at}]` needs a `name` and an `input_schema`");
            tools.push(json!({"type": "function", "function": pick(tool, &NAMES)}));
            it.lost.extend((!tool["input_examples"].is_null()).then_some(Loss::Hint("input_examples")));
        } else {
            ensure!(tool["type"] != "function", "`tools[{at}]` is in OpenAI's shape; give `name` and `input_schema`");
            it.lost.insert(Loss::HostedTool(kind(tool)));
        }
    }
    it.set_tools(tools);
    Ok(())
}

fn tool_choice(it: &mut Translation) -> Result<()> {
    let choice = it.take_object("tool_choice")?;
    match (choice["type"].as_str(), choice["name"].as_str()) {
        _ if choice.is_null() => {}
        (Some(word @ ("auto" | "none")), _) => it.set("tool_choice", word),
        (Some("any"), _) => it.set("tool_choice", "required"),
        (Some("tool"), Some(name)) => it.set("tool_choice", json!({"type": "function", "function": {"name": name}})),
        _ => bail!("`tool_choice` must have the type auto, any, none, or tool with a `name`"),
    }
    if let Some(is_single) = choice["disable_parallel_tool_use"].as_bool() {
        it.set("parallel_tool_calls", !is_single);
    }
    Ok(())
}

/// Reasoning, and the reply's schema.
fn output(it: &mut Translation) -> Result<()> {
    let (thinking, config) = (it.take_object("thinking")?, it.take_object("output_config")?);
    match (thinking["type"].as_str(), config["effort"].as_str()) {
        (Some("disabled"), _) => it.set("reasoning_effort", "none"),
        (Some("enabled" | "adaptive"), effort) => it.set("reasoning_effort", effort.unwrap_or("medium")),
        _ if !thinking.is_null() => bail!("`thinking` must have the type enabled, adaptive or disabled"),
        (_, Some(_)) => drop(it.lost.insert(Loss::Hint("output_config.effort"))),
        (_, None) => {}
    }
    let cap = it.body.get("max_tokens").and_then(Value::as_u64).unwrap_or(0);
    if thinking["budget_tokens"].as_u64().is_some_and(|budget| budget.saturating_add(1) < cap) {
        it.lost.insert(Loss::Hint("thinking.budget_tokens"));
    }
    let older = it.take_object("output_format")?;
    if let Some(format) = [&config["format"], &older].into_iter().find(|format| !format.is_null()) {
        let is_schema = format["type"] == "json_schema" && format["schema"].is_object();
        ensure!(is_schema, "`output_config.format` must have the type json_schema, and a `schema`");
        let schema = json!({"name": "reply", "schema": format["schema"]});
        it.set("response_format", json!({"type": "json_schema", "json_schema": schema}));
    }
    Ok(())
}
