//! `--arm NAME=TARGET[,key=value]...`, read into the same table as a plan's `[[arm]]`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value, json};

use crate::model::Arm;
use crate::text;

/// Labels that need no `labels.` in front. `model` does, being an arm's own key too.
const LABELS: [&str; 7] = ["engine", "weights", "drafting", "label", "set", "key", "featured"];

impl FromStr for Arm {
    type Err = anyhow::Error;

    /// No message quotes a value, which may hold a secret.
    fn from_str(flag: &str) -> Result<Self> {
        let mut pairs = pairs(flag).into_iter();
        let Some((name, target)) = pairs.next() else {
            bail!("--arm needs NAME=TARGET\n  help: for example, --arm base=http://127.0.0.1:8080");
        };
        let mut arm = json!({"name": name, "target": target});
        for (key, value) in pairs {
            let key = if key == "labels.version" { "version" } else { key };
            set(&mut arm, key, value).with_context(|| format!("--arm {name}, key `{key}`"))?;
        }
        let explain = |error: serde_json::Error| anyhow!("--arm {name}: {}", text::with_suggestion(&error.to_string()));
        serde_json::from_value(arm).map_err(explain)
    }
}

/// Splits at each comma that stands before a `key=`, outside brackets and double quotes.
fn pairs(flag: &str) -> Vec<(&str, &str)> {
    let (mut depth, mut quoted, mut escaped, mut start) = (0, false, false, 0);
    let mut pieces = Vec::new();
    for (at, c) in flag.char_indices() {
        match c {
            '"' if !escaped => quoted = !quoted,
            '{' | '[' if !quoted => depth += 1,
            '}' | ']' if !quoted => depth -= 1,
            ',' if !quoted && depth <= 0 && pair(&flag[at + 1..]).is_some() => {
                pieces.push(&flag[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        escaped = c == '\\' && !escaped;
    }
    pieces.push(&flag[start..]);
    pieces.into_iter().map_while(pair).collect()
}

fn pair(piece: &str) -> Option<(&str, &str)> {
    let (key, value) = piece.split_once('=')?;
    let key = key.trim();
    let is_key =
        key.starts_with(char::is_alphanumeric) && key.chars().all(|c| c.is_alphanumeric() || "_.-+".contains(c));
    is_key.then_some((key, value.trim()))
}

fn set(table: &mut Value, key: &str, text: &str) -> Result<()> {
    let mut path: Vec<&str> = key.split('.').collect();
    if LABELS.contains(&key) {
        path.insert(0, "labels");
    }
    let value = match path[..] {
        ["args" | "command" | "generate"] => words(text)?.into(),
        ["env"] if !text.starts_with('{') => variables(text)?.into(),
        ["request" | "env" | "labels"] => {
            let help = "expected a JSON object, such as {\"top_k\":1}; or set one field, as in request.top_k=1";
            serde_json::from_str::<Map<String, Value>>(text).context(help)?.into()
        }
        ["headers"] => {
            let help = "expected a JSON object; or set one header, as in headers.X-Tenant=blue";
            serde_json::from_str::<BTreeMap<String, String>>(text).ok().context(help)?.into_iter().collect()
        }
        ["request", ..] | ["parallel" | "unlisted"] | ["labels", "featured"] => {
            serde_json::from_str(text).unwrap_or(text.into())
        }
        _ => text.into(),
    };
    let mut slot = table;
    for part in path {
        if !(slot.is_object() || slot.is_null()) {
            bail!("it has no field `{part}`");
        }
        slot = &mut slot[part];
    }
    match (slot, value) {
        (Value::Array(list), Value::Array(more)) => list.extend(more),
        (Value::Object(fields), Value::Object(more)) => fields.extend(more),
        (slot @ Value::Null, value) => *slot = value,
        _ => bail!("it is given twice"),
    }
    Ok(())
}

/// A JSON array, or words quoted as in a shell. No shell is run.
fn words(text: &str) -> Result<Vec<String>> {
    if text.starts_with('[') {
        return serde_json::from_str(text).ok().context("expected a JSON array of strings");
    }
    shlex::split(text).context("a quote is not closed")
}

fn variables(text: &str) -> Result<Map<String, Value>> {
    let variable = |word: &String| word.split_once('=').map(|(name, value)| (name.to_owned(), value.into()));
    words(text)?.iter().map(variable).collect::<Option<_>>().context("expected NAME=VALUE, as in env=OMP_NUM_THREADS=4")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(flag: &str) -> String {
        format!("{:#}", flag.parse::<Arm>().unwrap_err())
    }

    #[test]
    fn commas_inside_values_do_not_split() {
        let flag =
            r#"a=llama.cpp,args=--spec-type a,b -t '1 2',request={"stop":["x,y=z"],"n":1},request.top_k=1,set=s"#;
        let arm: Arm = flag.parse().unwrap();
        assert_eq!(arm.args, ["--spec-type", "a,b", "-t", "1 2"]);
        assert_eq!(Value::from(arm.request), json!({"stop": ["x,y=z"], "n": 1, "top_k": 1}));
        assert_eq!(arm.labels.set.as_deref(), Some("s"));
    }

    #[test]
    fn env_is_given_in_any_of_three_ways() {
        let arm: Arm = r#"a=ollama,env=A=1 B=2,env.C=3,env={"D":"4"}"#.parse().unwrap();
        assert_eq!(arm.env.into_values().collect::<Vec<_>>(), ["1", "2", "3", "4"]);
    }

    #[test]
    fn mistakes_are_named() {
        assert!(error("a=builtin,modle=m.gguf").contains("did you mean `model`?"));
        assert!(error("a=builtin,model=x,model=y").contains("given twice"));
        assert!(error("a=builtin,model=x,model.y=1").contains("no field `y`"));
        let nameless = error("http://user:hunter2@localhost/v1?key=1");
        assert!(nameless.contains("NAME=TARGET") && !nameless.contains("hunter2"));
    }
}
