//! Tools as data sets write them, put into OpenAI's shape.

use serde_json::{Value, json};

use super::json;
use super::row::Row;

/// Some data sets list bare functions as their tools, and give a row with none an empty text.
pub(super) fn wrapped(tools: Value) -> Value {
    let tools = match tools.as_str() {
        Some("") => json!([]),
        Some(text) => json::parse(text).unwrap_or(tools),
        None => tools,
    };
    let Value::Array(tools) = tools else { return tools };
    let wrap =
        |tool: Value| if tool["name"].is_string() { json!({"type": "function", "function": tool}) } else { tool };
    tools.into_iter().map(wrap).collect()
}

/// Makes the `function` of BFCL, or the `functions` of OpenAI's older requests, the tools of a row that has none.
pub(super) fn adopt_functions(row: &mut Row) {
    if row.get("tools").is_some() {
        return;
    }
    for (key, value) in &mut row.fields {
        if key != "function" && key != "functions" {
            continue;
        }
        let listed = if value.is_object() { json!([value]) } else { value.clone() };
        let Value::Array(mut tools) = wrapped(listed) else { continue };
        if !tools.iter().all(|tool| tool["function"]["name"].is_string()) {
            continue;
        }
        for function in tools.iter_mut().map(|tool| &mut tool["function"]) {
            // OpenAI's API allows no dot in a name.
            function["name"] = function["name"].as_str().unwrap_or_default().replace('.', "_").into();
            function.get_mut("parameters").into_iter().for_each(use_json_types);
        }
        (*key, *value) = ("tools".to_owned(), tools.into());
        return;
    }
}

/// BFCL names the types of Python, Java and JavaScript, from which a server cannot build a grammar.
fn use_json_types(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::String(name)) = schema.get_mut("type") {
        let json_type = match name.to_lowercase().as_str() {
            "object" | "dict" | "hashmap" | "hashtable" | "map" => "object",
            "array" | "list" | "tuple" | "arraylist" | "set" | "queue" | "stack" => "array",
            "integer" | "int" | "long" | "short" | "byte" | "bigint" => "integer",
            "number" | "float" | "double" => "number",
            "boolean" | "bool" => "boolean",
            "null" => "null",
            _ => "string",
        };
        json_type.clone_into(name);
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(use_json_types),
            ("items" | "anyOf" | "oneOf", Value::Array(schemas)) => schemas.iter_mut().for_each(use_json_types),
            ("items" | "additionalProperties", inner) => use_json_types(inner),
            _ => {}
        }
    }
}
