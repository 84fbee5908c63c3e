//! A Responses request as a chat completion.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::chat::{Call, Part, Turn, add_line, list, pick, rename, string, text_of};
use crate::loss::kind;
use crate::{Loss, Origin, Translation};

/// They concern billing and routing, and not the reply.
const ADMINISTRATIVE: [&str; 8] = [
    "metadata",
    "client_metadata",
    "user",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];

pub fn translate(it: &mut Translation) -> Result<()> {
    tools(it)?;
    conversation(it)?;
    tool_choice(it)?;
    output(it)?;
    rename(&mut it.body, "max_output_tokens", "max_tokens");
    let features = ["previous_response_id", "conversation", "prompt", "background", "moderation", "top_logprobs"];
    it.lose(&features, Loss::Feature);
    it.lose(&["store", "truncation", "max_tool_calls", "context_management"], Loss::Hint);
    it.body.retain(|field, _| !ADMINISTRATIVE.contains(&field.as_str()));
    Ok(())
}

fn tools(it: &mut Translation) -> Result<()> {
    let listed = it.take_list("tools")?;
    let members = |tool| if is_namespace(tool) { list(&tool["tools"]) } else { std::slice::from_ref(tool) };
    let mut uses = HashMap::<_, usize>::new();
    listed.iter().flat_map(members).for_each(|tool| *uses.entry(tool["name"].as_str()).or_default() += 1);
    let mut tools = Vec::new();
    for (at, outer) in listed.iter().enumerate() {
        let namespace = outer["name"].as_str().filter(|_| is_namespace(outer));
        // A namespace's description opens that of its first tool.
        let mut introduction = namespace.and(outer["description"].as_str());
        for tool in members(outer) {
            let is_custom = tool["type"] == "custom";
            if !is_custom && tool["type"] != "function" {
                ensure!(tool["type"].is_string(), "`tools[{at}]` has no `type`");
                it.lost.insert(Loss::HostedTool(kind(tool)));
                continue;
            }
            let name = string(tool, "name").with_context(|| format!("`tools[{at}]` is not valid"))?;
            let flat_name = match namespace {
                Some(namespace) if uses[&Some(name)] > 1 => format!("{namespace}__{name}"),
                _ => name.to_owned(),
            };
            let mut description = introduction.take().unwrap_or_default().to_owned();
            add_line(&mut description, tool["description"].as_str().unwrap_or_default());
            tools.push(function(tool, &flat_name, description, it));
            it.origins.insert(flat_name, Origin { namespace: namespace.map(Into::into), name: name.into(), is_custom });
        }
    }
    it.set_tools(tools);
    Ok(())
}

fn is_namespace(tool: &Value) -> bool {
    tool["type"] == "namespace"
}

fn function(tool: &Value, name: &str, mut description: String, it: &mut Translation) -> Value {
    if let Some(grammar) = tool["format"]["definition"].as_str() {
        add_line(&mut description, &format!("Its input follows this grammar:\n{grammar}"));
        it.lost.insert(Loss::ToolGrammar);
    }
    let description = Some(description).filter(|text| !text.is_empty());
    let parameters = match tool["type"] == "custom" {
        true => json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}),
        false => tool["parameters"].clone(),
    };
    let all = json!({"name": name, "description": description, "parameters": parameters, "strict": tool["strict"]});
    let function = pick(&all, &["name", "description", "parameters", "strict"].map(|field| (field, field)));
    json!({"type": "function", "function": function})
}

/// The name of the function that stands for the tool which a call or a choice names.
fn flat_name(naming: &Value, it: &Translation) -> Result<String> {
    let name = string(naming, "name")?;
    let qualified = naming["namespace"].as_str().map(|namespace| format!("{namespace}__{name}"));
    Ok(qualified.filter(|qualified| it.origins.contains_key(qualified)).unwrap_or_else(|| name.to_owned()))
}

fn conversation(it: &mut Translation) -> Result<()> {
    let mut turns = Vec::new();
    match it.take("instructions") {
        Value::String(text) if !text.is_empty() => turns.push(Turn::System(vec![Part::Text(text)])),
        Value::String(_) | Value::Null => {}
        _ => bail!("`instructions` must be a string"),
    }
    match it.take("input") {
        Value::String(text) => turns.push(Turn::User(vec![Part::Text(text)])),
        Value::Array(items) if !items.is_empty() => {
            for (at, item) in items.iter().enumerate() {
                add_item(item, &mut turns, it).with_context(|| format!("`input[{at}]` is not valid"))?;
            }
        }
        _ => bail!("`input` must be a string, or a list of at least one item"),
    }
    it.set("messages", turns.into_iter().map(|turn| turn.into_message("\n")).collect::<Value>());
    Ok(())
}

fn add_item(item: &Value, turns: &mut Vec<Turn>, it: &mut Translation) -> Result<()> {
    let (mut thought, mut said, mut called) = (String::new(), String::new(), None);
    match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
        ("message", Some("assistant")) => said = text_of(parts(&item["content"], it)?, &mut it.lost),
        ("message", Some("system" | "developer")) => turns.push(Turn::System(parts(&item["content"], it)?)),
        ("message", Some("user")) => turns.push(Turn::User(parts(&item["content"], it)?)),
        ("message", _) => bail!("`role` must be system, developer, user or assistant"),
        ("function_call", _) => called = Some(string(item, "arguments")?.to_owned()),
        ("custom_tool_call", _) => called = Some(json!({"input": string(item, "input")?}).to_string()),
        ("function_call_output" | "custom_tool_call_output", _) => {
            turns.push(Turn::Tool { id: string(item, "call_id")?.into(), result: parts(&item["output"], it)? });
        }
        ("reasoning", _) => {
            let own = list(&item["content"]);
            for part in if own.is_empty() { list(&item["summary"]) } else { own } {
                add_line(&mut thought, string(part, "text")?);
            }
            if own.is_empty() && item["encrypted_content"].as_str().is_some_and(|text| !text.is_empty()) {
                it.lost.insert(Loss::EncryptedReasoning);
            }
        }
        _ => drop(it.lost.insert(Loss::Content(kind(item)))),
    }
    if thought.is_empty() && called.is_none() && item["role"] != "assistant" {
        return Ok(());
    }
    // The items of one reply make one message.
    if !matches!(turns.last(), Some(Turn::Assistant { .. })) {
        turns.push(Turn::Assistant { reasoning: String::new(), text: String::new(), calls: Vec::new() });
    }
    if let Some(Turn::Assistant { reasoning, text, calls }) = turns.last_mut() {
        add_line(reasoning, &thought);
        add_line(text, &said);
        if let Some(arguments) = called {
            calls.push(Call { id: string(item, "call_id")?.into(), name: flat_name(item, it)?, arguments });
        }
    }
    Ok(())
}

fn parts(content: &Value, it: &mut Translation) -> Result<Vec<Part>> {
    ensure!(content.is_string() || content.is_array(), "its content must be a string or a list of parts");
    let mut parts = Vec::from_iter(content.as_str().map(|text| Part::Text(text.into())));
    for part in list(content) {
        match (string(part, "type")?, part["image_url"].as_str()) {
            ("input_text" | "output_text" | "text", _) => parts.push(Part::Text(string(part, "text")?.into())),
            ("refusal", _) => parts.push(Part::Text(string(part, "refusal")?.into())),
            ("input_image", Some(url)) => parts.push(Part::Image(url.into())),
            _ => drop(it.lost.insert(Loss::Content(kind(part)))),
        }
    }
    Ok(parts)
}

fn tool_choice(it: &mut Translation) -> Result<()> {
    let choice = it.take("tool_choice");
    match choice["type"].as_str() {
        _ if choice.is_null() => {}
        Some("function" | "custom") => {
            let name = flat_name(&choice, it).context("`tool_choice` is not valid")?;
            it.set("tool_choice", json!({"type": "function", "function": {"name": name}}));
        }
        Some(_) => drop(it.lost.insert(Loss::Feature("tool_choice"))),
        None => it.set("tool_choice", choice),
    }
    Ok(())
}

/// Reasoning, the reply's schema, and what else it is to include.
fn output(it: &mut Translation) -> Result<()> {
    let (reasoning, text) = (it.take_object("reasoning")?, it.take_object("text")?);
    it.body.extend(pick(&reasoning, &[("effort", "reasoning_effort")]));
    let format = &text["format"];
    if format["type"] == "json_schema" {
        let schema = pick(format, &["name", "description", "schema", "strict"].map(|field| (field, field)));
        it.set("response_format", json!({"type": "json_schema", "json_schema": schema}));
    } else if !format.is_null() && format["type"] != "text" {
        it.set("response_format", format.clone());
    }
    if !text["verbosity"].is_null() {
        it.lost.insert(Loss::Hint("text.verbosity"));
    }
    // The rest of the list concerns hosted tools, and reasoning that is hidden.
    if it.take_list("include")?.iter().any(|wanted| wanted == "message.output_text.logprobs") {
        it.lost.insert(Loss::Feature("include: message.output_text.logprobs"));
    }
    Ok(())
}
