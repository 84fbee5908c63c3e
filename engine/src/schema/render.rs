//! Renders a conversation, and checks that the template's grammar holds what the request asks of the reply.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::enforceable;
use crate::llama::{Chat, Rendered, Templates, ToolChoice};

const RELAX: &str = "set the function's `strict` to false to make its schema a hint";
/// Tells whether the template puts the reply's schema in the prompt, which few do.
const MARK: &str = "rewritten-for-the-grammar";

/// The prompt shows the request's own schemas, and the grammar comes from their enforceable forms.
pub fn render_constrained(templates: &Templates, chat: &Chat) -> Result<Rendered> {
    let render = |chat: &Chat| templates.render(chat).context("the chat template refused the request");
    let must_call = chat.tool_choice == ToolChoice::Required;
    let is_strict = |&index: &usize| chat.tools[index]["function"]["strict"].as_bool().unwrap_or(must_call);
    let may_call = chat.tool_choice != ToolChoice::None;
    let strict_tools: Vec<_> = (0..chat.tools.len()).filter(|index| may_call && is_strict(index)).collect();
    if chat.json_schema.is_none() && !must_call && strict_tools.is_empty() {
        return render(chat);
    }

    let mut enforced = chat.clone();
    if let Some(schema) = &mut enforced.json_schema {
        ensure!(!must_call, "`response_format` leaves no room for the call that `tool_choice` requires; drop one");
        *schema = enforceable(schema, 0).context("the schema of `response_format` is refused")?;
        schema["$comment"] = MARK.into();
    }
    for &index in &strict_tools {
        let function = &mut enforced.tools[index]["function"];
        let failed = format!("the `parameters` of the tool {} are refused ({RELAX})", function["name"]);
        function["parameters"] = enforceable_parameters(&function["parameters"], 1 + index).context(failed)?;
    }
    let mut rendered = render(&enforced)?;
    if chat.json_schema.is_some() {
        ensure!(
            rendered.always_constrains(),
            "the chat template cannot enforce `response_format`; try --chat-template"
        );
    } else {
        let fix = "the chat template has no tool calls that can be enforced; pass one that has with --chat-template";
        ensure!(!must_call || rendered.always_constrains(), "`tool_choice` requires a call, but {fix}");
        ensure!(!rendered.grammar().is_empty(), "a tool is `strict`, but {fix}");
        // Some templates write string arguments bare, and leave them free. Such a grammar ignores a looser schema.
        if let Some(name) = loosen_a_string(&mut enforced.tools, &strict_tools) {
            let is_held = render(&enforced)?.grammar() != rendered.grammar();
            ensure!(is_held, "the chat template cannot constrain the string parameter {name:?}; {RELAX}");
        }
    }
    // llama.cpp warns of the original schemas if it builds a grammar from them, so it gets them only to show them.
    let shows_schema = rendered.spans.iter().any(|span| span.text.contains(MARK));
    if shows_schema || !strict_tools.is_empty() {
        let json_schema = if shows_schema { chat.json_schema.clone() } else { enforced.json_schema };
        rendered.spans = render(&Chat { tool_choice: ToolChoice::None, json_schema, ..chat.clone() })?.spans;
    }
    Ok(rendered)
}

fn enforceable_parameters(parameters: &Value, label: usize) -> Result<Value> {
    let says_nothing = parameters.is_null() || *parameters == json!({});
    let any_object = json!({"type": "object"});
    let rewritten = enforceable(if says_nothing { &any_object } else { parameters }, label)?;
    ensure!(rewritten["type"] == "object", "they must be one schema of the `type` object");
    Ok(rewritten)
}

/// Frees the first parameter that may be a constrained string, and returns its name.
fn loosen_a_string(tools: &mut [Value], strict: &[usize]) -> Option<String> {
    strict.iter().find_map(|&index| {
        let parameters = &mut tools[index]["function"]["parameters"];
        let mut properties = parameters["properties"].as_object()?.iter();
        let name = properties.find(|(_, schema)| constrains_a_string(parameters, schema, 0))?.0.clone();
        parameters["properties"][&name] = json!({"type": "string"});
        Some(name)
    })
}

/// `schema` is a part of `root`, which is in enforceable form.
fn constrains_a_string(root: &Value, schema: &Value, references: usize) -> bool {
    let items = |key: &str| schema[key].as_array().into_iter().flatten();
    let target = schema["$ref"].as_str().and_then(|reference| root.pointer(&reference[1..]));
    ["pattern", "minLength"].iter().any(|key| schema.get(key).is_some())
        || items("enum").any(Value::is_string)
        || items("anyOf").any(|branch| constrains_a_string(root, branch, references))
        || target.is_some_and(|target| references < 2 && constrains_a_string(root, target, references + 1))
}
