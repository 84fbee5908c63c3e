//! Folds `allOf`, and the neighbours of a `$ref` or an `anyOf`, into one schema. llama.cpp would drop them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::{MAX_DEPTH, applies_to};

pub type Keywords = Map<String, Value>;

/// The keywords of a schema that constrain a value. All others are annotations.
pub fn keywords(schema: &Value) -> Result<Keywords> {
    match schema {
        Value::Bool(true) => Ok(Keywords::new()),
        Value::Object(all) => {
            Ok(all.iter().filter(|(key, _)| applies_to(key).is_some()).map(|(k, v)| (k.clone(), v.clone())).collect())
        }
        _ => bail!("a schema must be an object or true, not {schema}"),
    }
}

pub fn target<'a>(root: &'a Value, reference: &Value) -> Result<&'a Value> {
    let found = reference.as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    found.with_context(|| format!("`$ref` {reference} names no part of this schema; point into it, as in #/$defs/name"))
}

/// The same constraints with no `$ref` or `allOf` at the top.
pub fn flatten(root: &Value, schema: Keywords) -> Result<Keywords> {
    let (mut flat, mut parts) = (Keywords::new(), vec![schema]);
    for _ in 0..MAX_DEPTH {
        let Some(mut part) = parts.pop() else { return Ok(flat) };
        if let Some(reference) = part.remove("$ref") {
            parts.push(keywords(target(root, &reference)?)?);
        }
        if let Some(all) = part.remove("allOf") {
            for schema in all.as_array().context("`allOf` must be a list")?.iter().rev() {
                parts.push(keywords(schema)?);
            }
        }
        merge(&mut flat, part)?;
    }
    bail!("`$ref` and `allOf` go round in a circle, or join more than {MAX_DEPTH} schemas")
}

pub fn merge(into: &mut Keywords, more: Keywords) -> Result<()> {
    // These keywords cover only what their own schema does not list, so another schema's list would loosen them.
    for (rest, listed) in [("additionalProperties", "properties"), ("items", "prefixItems")] {
        let loosens = |a: &Keywords, b: &Keywords| {
            a.get(rest).is_some_and(|rest| rest != true)
                && b.get(listed).is_some_and(|list| a.get(listed) != Some(list))
        };
        ensure!(!loosens(into, &more) && !loosens(&more, into), "`{rest}` cannot be joined with other `{listed}`");
    }
    for (key, value) in more {
        match (&*key, into.get_mut(&key), value) {
            (_, None, value) => _ = into.insert(key, value),
            (_, Some(held), value) if *held == value => {}
            ("required", Some(Value::Array(held)), Value::Array(names)) => held.extend(names),
            ("properties", Some(Value::Object(held)), Value::Object(properties)) => {
                for (name, schema) in properties {
                    let both = held.get(&name).map(|earlier| serde_json::json!({"allOf": [earlier, schema]}));
                    held.insert(name, both.unwrap_or(schema));
                }
            }
            _ => bail!("`{key}` has two values in schemas that must both hold; write them as one schema"),
        }
    }
    Ok(())
}

/// Whether it is plain that no value fits both flat schemas: by type, by listed values, or by a required property.
pub fn exclusive(root: &Value, a: &Keywords, b: &Keywords) -> bool {
    let differs_in = |name: &Value| {
        let property = |schema: &Keywords| {
            let is_object = schema.get("type").is_some_and(|kind| kind == "object");
            let property = schema.get("properties").filter(|_| is_object)?.get(name.as_str()?)?;
            flatten(root, keywords(property).ok()?).ok()
        };
        let required = list(b, "required").is_some_and(|names| names.contains(name));
        required && property(a).zip(property(b)).is_some_and(|(a, b)| differ(&a, &b))
    };
    differ(a, b) || list(a, "required").unwrap_or_default().iter().any(differs_in)
}

fn differ(a: &Keywords, b: &Keywords) -> bool {
    let values = |schema: &Keywords| schema.get("const").map(|value| vec![value.clone()]).or(list(schema, "enum"));
    let types = |schema: &Keywords| {
        let types = list(schema, "type")?.into_iter();
        Some(types.map(|kind| if kind == "integer" { "number".into() } else { kind }).collect::<Vec<_>>())
    };
    let apart = |a: Option<Vec<Value>>, b: Option<Vec<Value>>| {
        a.zip(b).is_some_and(|(a, b)| a.iter().all(|value| !b.contains(value)))
    };
    apart(types(a), types(b)) || apart(values(a), values(b))
}

/// A keyword's list, or its one value as a list.
pub fn list(schema: &Keywords, key: &str) -> Option<Vec<Value>> {
    schema.get(key).map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]))
}
