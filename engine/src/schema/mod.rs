//! JSON schemas: every constraint holds, or the request is refused.
//!
//! llama.cpp turns a schema into a grammar, and silently drops whatever it does not understand. So a schema is first
//! rewritten in the few forms that it enforces. Each step takes out the keywords that it has dealt with, and any that is
//! left over is an error. The result may be stricter than the original, as a grammar is anyway.

mod combine;
mod pattern;
mod render;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use combine::{Keywords, exclusive, flatten, keywords, list, merge, target};
pub use render::render_constrained;

/// llama.cpp reads a larger bound as none.
const MAX_REPEATS: u64 = 2000;
const MAX_DEPTH: usize = 64;
/// Folding copies parts of a schema, which could grow without end.
const MAX_NODES: usize = 20_000;

/// The keywords that constrain, by the type of value that they apply to.
const KEYWORDS: [(&str, &str); 5] = [
    ("any", "type enum const $ref $dynamicRef $recursiveRef allOf anyOf oneOf not if"),
    (
        "object",
        "properties required additionalProperties patternProperties propertyNames minProperties maxProperties \
         dependencies dependentRequired dependentSchemas unevaluatedProperties",
    ),
    ("array", "items prefixItems minItems maxItems uniqueItems contains unevaluatedItems"),
    ("string", "pattern format minLength maxLength"),
    ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
];

const DATE: &str = r"([1-9]\d{3}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8]))|([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)";
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const HOST: &str = r"([a-z0-9]([a-z0-9-]{0,40}[a-z0-9])?\.){1,4}[a-z]{2,12}";

fn applies_to(keyword: &str) -> Option<&'static str> {
    KEYWORDS.iter().find(|(_, names)| names.split(' ').any(|name| name == keyword)).map(|(kind, _)| *kind)
}

/// A schema that llama.cpp enforces whole, and that allows nothing that `schema` forbids. `label` keeps its
/// definitions apart from those of other schemas in the same grammar.
fn enforceable(schema: &Value, label: usize) -> Result<Value> {
    let mut rewriter = Rewriter { root: schema, label, references: Vec::new(), nodes: 0 };
    let mut rewritten = rewriter.rewrite(flatten(schema, keywords(schema)?)?, "#", 0)?;
    let mut definitions = Map::new();
    while let Some(reference) = rewriter.references.get(definitions.len()).cloned() {
        let flat = flatten(schema, keywords(target(schema, &reference)?)?)?;
        let definition = rewriter.rewrite(flat, reference.as_str().unwrap_or_default(), 0)?;
        definitions.insert(rewriter.name(definitions.len()), definition);
    }
    // This also keeps the schema from being empty, which llama.cpp takes for no schema at all.
    rewritten["$defs"] = definitions.into();
    Ok(rewritten)
}

struct Rewriter<'a> {
    root: &'a Value,
    label: usize,
    /// Each `$ref` met so far. Its index names its definition.
    references: Vec<Value>,
    nodes: usize,
}

/// An error that already says where in the schema it is.
#[derive(Debug, thiserror::Error)]
#[error("at {place}: {cause:#}")]
struct Placed {
    place: String,
    cause: anyhow::Error,
}

fn placed(place: &str) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |cause| if cause.is::<Placed>() { cause } else { anyhow!(Placed { place: place.into(), cause }) }
}

impl Rewriter<'_> {
    fn name(&self, index: usize) -> String {
        format!("s{}d{index}x", self.label)
    }

    fn child(&mut self, schema: &Value, place: &str, depth: usize) -> Result<Value> {
        self.rewrite(keywords(schema).map_err(placed(place))?, place, depth + 1)
    }

    fn rewrite(&mut self, schema: Keywords, place: &str, depth: usize) -> Result<Value> {
        self.nodes += 1;
        ensure!(depth <= MAX_DEPTH && self.nodes <= MAX_NODES, "the schema is too large or too deep; simplify it");
        self.any_type(schema, place, depth).map_err(placed(place))
    }

    fn any_type(&mut self, schema: Keywords, place: &str, depth: usize) -> Result<Value> {
        // A reference by itself stays one, since it may lead back here.
        match (schema.len(), schema.get("$ref"), list(&schema, "allOf").as_deref()) {
            (1, Some(reference), _) => return self.reference(reference),
            (1, _, Some([only])) => return self.child(only, place, depth),
            _ => {}
        }
        let mut schema = flatten(self.root, schema)?;
        if let Some(key) = ["anyOf", "oneOf"].into_iter().find(|key| schema.contains_key(*key)) {
            return self.alternatives(schema, key, place, depth);
        }
        let implied = || schema.keys().filter_map(|key| applies_to(key)).find(|&kind| kind != "any");
        let types = list(&schema, "type").or_else(|| implied().map(|kind| vec![kind.into()]));
        schema.remove("type");
        if let Some(values) = schema.remove("const").map(|value| json!([value])).or_else(|| schema.remove("enum")) {
            let fits = |value: &&Value| types.as_ref().is_none_or(|types| types.iter().any(|kind| is_a(value, kind)));
            let values: Vec<_> = values.as_array().context("`enum` must be a list")?.iter().filter(fits).collect();
            ensure!(!values.is_empty(), "no value of `enum` or `const` has the `type`");
            nothing_left(&schema, "beside `enum` or `const`")?;
            return Ok(json!({"enum": values}));
        }
        let Some(types) = types else { return nothing_left(&schema, "by a grammar").map(|()| json!({})) };
        let mut typed =
            types.iter().map(|kind| self.of_type(kind, &schema, place, depth)).collect::<Result<Vec<_>>>()?;
        ensure!(!typed.is_empty(), "`type` is an empty list");
        Ok(if typed.len() == 1 { typed.remove(0) } else { json!({"anyOf": typed}) })
    }

    fn reference(&mut self, reference: &Value) -> Result<Value> {
        target(self.root, reference)?;
        let index = self.references.iter().position(|known| known == reference).unwrap_or_else(|| {
            self.references.push(reference.clone());
            self.references.len() - 1
        });
        Ok(json!({"$ref": format!("#/$defs/{}", self.name(index))}))
    }

    fn alternatives(&mut self, mut shared: Keywords, key: &str, place: &str, depth: usize) -> Result<Value> {
        let branches = shared.remove(key).unwrap_or_default();
        let branches = branches.as_array().filter(|branches| !branches.is_empty());
        let (mut rewritten, mut earlier) = (Vec::new(), Vec::new());
        for (index, branch) in branches.with_context(|| format!("`{key}` must list schemas"))?.iter().enumerate() {
            let mut whole = shared.clone();
            merge(&mut whole, keywords(branch)?)?;
            if key == "oneOf" {
                let flat = flatten(self.root, whole.clone())?;
                let is_apart = earlier.iter().all(|other| exclusive(self.root, other, &flat));
                ensure!(
                    is_apart,
                    "a value might fit two schemas of `oneOf`, which a grammar cannot forbid; use `anyOf`"
                );
                earlier.push(flat);
            }
            rewritten.push(self.rewrite(whole, &format!("{place}/{key}/{index}"), depth + 1)?);
        }
        Ok(json!({"anyOf": rewritten}))
    }

    fn of_type(&mut self, kind: &Value, schema: &Keywords, place: &str, depth: usize) -> Result<Value> {
        let family = if kind == "integer" { "number" } else { kind.as_str().unwrap_or_default() };
        let mut schema = schema.clone();
        schema.retain(|key, _| applies_to(key).is_some_and(|applies| applies == "any" || applies == family));
        let mut rewritten = match kind.as_str().unwrap_or_default() {
            "object" => self.object(&mut schema, place, depth)?,
            "array" => self.array(&mut schema, place, depth)?,
            "string" => string(&mut schema)?,
            "integer" => integer(&mut schema)?,
            "number" | "boolean" | "null" => json!({}),
            _ => bail!("`type` is {kind}, which is no JSON type"),
        };
        nothing_left(&schema, &format!("on this {kind}"))?;
        rewritten["type"] = kind.clone();
        Ok(rewritten)
    }

    fn object(&mut self, schema: &mut Keywords, place: &str, depth: usize) -> Result<Value> {
        let (listed, others) = (schema.remove("properties"), schema.remove("additionalProperties"));
        let required = schema.remove("required").unwrap_or(json!([]));
        let names: Vec<String> = serde_json::from_value(required).ok().context("`required` must list names")?;
        let is_map = names.is_empty() && listed.as_ref().is_none_or(|listed| *listed == json!({}) && others.is_some());
        let others = others.unwrap_or(true.into());
        let mut properties = Map::new();
        for (name, property) in listed.unwrap_or(json!({})).as_object().context("`properties` must be an object")? {
            properties.insert(name.clone(), self.child(property, &format!("{place}/properties/{name}"), depth)?);
        }
        let is_closed = others == false;
        let others =
            if is_closed { others } else { self.child(&others, &format!("{place}/additionalProperties"), depth)? };
        for name in &names {
            if !properties.contains_key(name) {
                ensure!(!is_closed, "`required` names {name:?}, which `properties` lacks; add it there");
                properties.insert(name.clone(), others.clone());
            }
        }
        // llama.cpp's rule for a name that is not listed lets through text that is not JSON.
        let others = if is_map { others } else { false.into() };
        Ok(json!({"properties": properties, "required": names, "additionalProperties": others}))
    }

    fn array(&mut self, schema: &mut Keywords, place: &str, depth: usize) -> Result<Value> {
        schema.retain(|key, value| key != "uniqueItems" || value != false);
        let (least, most) = counts(schema, "minItems", "maxItems")?;
        let (items, leading) = (schema.remove("items").unwrap_or(json!(true)), schema.remove("prefixItems"));
        if let Some(leading) = leading.as_ref().unwrap_or(&items).as_array() {
            let fits = (least..=most.unwrap_or(u64::MAX)).contains(&(leading.len() as u64));
            ensure!(fits, "a grammar writes exactly the `prefixItems`, which `minItems` or `maxItems` forbids");
            let item = |(index, item)| self.child(item, &format!("{place}/prefixItems/{index}"), depth);
            return Ok(json!({"prefixItems": leading.iter().enumerate().map(item).collect::<Result<Vec<_>>>()?}));
        }
        let mut rewritten = json!({"items": self.child(&items, &format!("{place}/items"), depth)?, "minItems": least});
        if let Some(most) = most {
            rewritten["maxItems"] = most.into();
        }
        Ok(rewritten)
    }
}

fn string(schema: &mut Keywords) -> Result<Value> {
    let pattern = match schema.remove("pattern") {
        Some(pattern) => Some(pattern.as_str().context("`pattern` must be a string")?.to_owned()),
        None => schema.remove("format").map(|format| format_pattern(&format)).transpose()?,
    };
    if let Some(pattern) = pattern {
        nothing_left(schema, "beside `pattern` or `format`")?;
        let translated = pattern::translate(&pattern);
        return Ok(json!({"pattern": translated.with_context(|| format!("`pattern` {pattern} cannot be enforced"))?}));
    }
    Ok(match counts(schema, "minLength", "maxLength")? {
        (0, None) => json!({}),
        (least, None) => json!({"minLength": least}),
        (least, Some(most)) => json!({"minLength": least, "maxLength": most}),
    })
}

fn format_pattern(format: &Value) -> Result<String> {
    let pattern = match format.as_str().unwrap_or_default() {
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("{DATE}T{TIME}"),
        "uuid" => "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".into(),
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "hostname" => HOST.into(),
        "email" => format!(r"[\w+-]{{1,20}}(\.[\w+-]{{1,20}}){{0,2}}@{HOST}"),
        _ => bail!("`format` {format} cannot be enforced; give a `pattern` in its place"),
    };
    Ok(format!("^{pattern}$"))
}

fn integer(schema: &mut Keywords) -> Result<Value> {
    /// A grammar's integers have at most 16 digits.
    const LARGEST: f64 = 9_007_199_254_740_991.0;
    let mut bound = |key: &str, to_integer: fn(f64) -> f64| {
        let number = |value: Value| value.as_f64().with_context(|| format!("`{key}` must be a number"));
        schema.remove(key).map(|value| number(value).map(to_integer)).transpose()
    };
    let lower = [bound("minimum", f64::ceil)?, bound("exclusiveMinimum", |bound| bound.floor() + 1.0)?];
    let upper = [bound("maximum", f64::floor)?, bound("exclusiveMaximum", |bound| bound.ceil() - 1.0)?];
    if lower.iter().chain(&upper).all(Option::is_none) {
        return Ok(json!({}));
    }
    let least = lower.into_iter().flatten().fold(-LARGEST, f64::max);
    let most = upper.into_iter().flatten().fold(LARGEST, f64::min);
    ensure!(least <= most, "no integer of up to 16 digits lies between `minimum` and `maximum`");
    Ok(json!({"minimum": least as i64, "maximum": most as i64}))
}

fn counts(schema: &mut Keywords, lower: &str, upper: &str) -> Result<(u64, Option<u64>)> {
    let mut count = |key: &str| {
        let valid = |value: Value| value.as_u64().filter(|&count| count <= MAX_REPEATS);
        let wanted = || format!("`{key}` must be a count of at most {MAX_REPEATS}; lower it or leave it out");
        schema.remove(key).map(|value| valid(value).with_context(wanted)).transpose()
    };
    let (least, most) = (count(lower)?.unwrap_or(0), count(upper)?);
    ensure!(most.is_none_or(|most| least <= most), "`{lower}` is above `{upper}`");
    Ok((least, most))
}

fn nothing_left(schema: &Keywords, situation: &str) -> Result<()> {
    match schema.keys().next() {
        Some(key) => bail!("`{key}` cannot be enforced {situation}; leave it out, and check the reply yourself"),
        None => Ok(()),
    }
}

fn is_a(value: &Value, kind: &Value) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => {
            kind == "number" || kind == "integer" && number.as_f64().is_some_and(|n| n.fract() == 0.0)
        }
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}
