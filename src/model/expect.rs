//! Answer checks. They forgive a code fence and surrounding whitespace, and nothing of substance.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::{ReasoningMarkers, ToolCall};

/// How an answer is checked. Every condition that is given must hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// The answer is valid JSON.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json: bool,
    /// The answer is this text, but for spaces at line ends. A JSON object or list is compared by value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equals: Option<String>,
    /// The reply holds each of these, letter for letter.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub contains: Vec<String>,
    /// The reply holds each of these, in any letter case.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub mentions: Vec<String>,
    /// The reply holds none of these.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub lacks: Vec<String>,
    /// The answer is a JSON object with at least these fields and values.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub fields: Map<String, Value>,
    /// The reply calls this tool, with a JSON object for arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<String>,
    /// That call has at least these arguments and values.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub arguments: Map<String, Value>,
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Texts::deserialize(deserializer).map(Texts::into_vec)
}

impl Expect {
    /// Some servers leave the reasoning in the text, and what a model only considered is not its answer.
    pub fn holds(&self, text: &str, tool_calls: &[ToolCall]) -> bool {
        self.holds_of_answer(ReasoningMarkers::THINK.split(text).map_or(text, |(_, answer)| answer), tool_calls)
    }

    /// The same for a text that holds no reasoning.
    pub(crate) fn holds_of_answer(&self, answer: &str, tool_calls: &[ToolCall]) -> bool {
        let text = answer.trim();
        let lower = text.to_lowercase();
        let said = !text.is_empty() || !tool_calls.is_empty();
        said && self.contains.iter().all(|part| text.contains(part))
            && self.mentions.iter().all(|part| lower.contains(&part.to_lowercase()))
            && !self.forbids(text)
            && [Some(text), only_fenced_block(text)].into_iter().flatten().any(|answer| self.accepts(answer))
            && self.calls.as_ref().is_none_or(|name| {
                tool_calls.iter().any(|call| call.name == *name && has_fields(arguments_of(call), &self.arguments))
            })
    }

    /// Whether the answer is wrong however it goes on.
    pub(crate) fn forbids(&self, answer: &str) -> bool {
        self.lacks.iter().any(|part| answer.contains(part))
    }

    /// The conditions on the answer as a whole.
    fn accepts(&self, answer: &str) -> bool {
        (!self.json || parse(answer).is_some())
            && (self.fields.is_empty() || has_fields(answer, &self.fields))
            && self.equals.as_deref().is_none_or(|reference| equal(answer, reference))
    }
}

/// Servers send no text at all for a call that takes no arguments.
fn arguments_of(call: &ToolCall) -> &str {
    if call.arguments.trim().is_empty() { "{}" } else { &call.arguments }
}

/// The inside of the reply's code fence. With several there is no telling which is the answer.
fn only_fenced_block(text: &str) -> Option<&str> {
    let starts_line = |&at: &usize| text[..at].trim_end_matches([' ', '\t']).bytes().last().is_none_or(|b| b == b'\n');
    let fences: Vec<usize> = text.match_indices("```").map(|(at, _)| at).filter(starts_line).collect();
    let [open, close] = fences[..] else { return None };
    text[open..close].split_once('\n').map(|(_language, inside)| inside)
}

fn parse(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

fn equal(answer: &str, reference: &str) -> bool {
    match parse(reference).filter(|value| value.is_object() || value.is_array()) {
        Some(wanted) => parse(answer).is_some_and(|got| covers(&got, &wanted) && covers(&wanted, &got)),
        None => answer.trim().lines().map(str::trim_end).eq(reference.trim().lines().map(str::trim_end)),
    }
}

fn has_fields(json: &str, wanted: &Map<String, Value>) -> bool {
    matches!(parse(json), Some(Value::Object(got)) if covers_fields(&got, wanted))
}

fn covers_fields(got: &Map<String, Value>, wanted: &Map<String, Value>) -> bool {
    wanted.iter().all(|(key, wanted)| got.get(key).is_some_and(|got| covers(got, wanted)))
}

/// Equality, except that objects in `got` may have more keys, and that 2 is 2.0.
fn covers(got: &Value, wanted: &Value) -> bool {
    match (got, wanted) {
        (Value::Object(got), Value::Object(wanted)) => covers_fields(got, wanted),
        (Value::Array(got), Value::Array(wanted)) => {
            got.len() == wanted.len() && got.iter().zip(wanted).all(|(got, wanted)| covers(got, wanted))
        }
        (Value::Number(got), Value::Number(wanted)) if got.is_f64() || wanted.is_f64() => {
            got.as_f64() == wanted.as_f64()
        }
        _ => got == wanted,
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
pub(crate) enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }

    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expect(value: Value) -> Expect {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_fence_and_whitespace_are_forgiven_but_indentation_is_not() {
        let check = expect(json!({"equals": "if a:\n    b()\n"}));
        for reply in
            ["\nif a:  \r\n    b()", "```python\nif a:\n    b()\n```", "Here:\n```\nif a:\n    b()\n```\nDone."]
        {
            assert!(check.holds(reply, &[]), "{reply}");
        }
        for reply in ["if a:\n  b()", "if a:", "```\nif a:\n    b()", "```\nif a:\n    b()\n```\nor\n```\nc\n```"] {
            assert!(!check.holds(reply, &[]), "{reply}");
        }
    }

    #[test]
    fn json_is_compared_by_value() {
        let check = expect(json!({"equals": r#"{"a": 2, "b": [true]}"#}));
        assert!(check.holds(r#"{"b":[true],"a":2.0}"#, &[]));
        for reply in [r#"{"a":"2","b":[true]}"#, r#"{"a":2,"b":[true],"c":1}"#, r#"{"a":2,"b":[]}"#, r#"{"a":2"#] {
            assert!(!check.holds(reply, &[]), "{reply}");
        }
        assert!(!expect(json!({"json": true})).holds("{'a': 1}", &[]));
    }

    #[test]
    fn fields_may_have_company() {
        let check = expect(json!({"fields": {"buyer": {"city": "Leeds"}, "id": 9007199254740993_u64}}));
        assert!(check.holds(r#"{"id": 9007199254740993, "buyer": {"city": "Leeds", "zip": 1}, "x": 0}"#, &[]));
        assert!(!check.holds(r#"{"id": 9007199254740992, "buyer": {"city": "Leeds"}}"#, &[]));
    }

    #[test]
    fn texts_are_sought_in_the_answer_and_not_in_the_reasoning() {
        let check = expect(json!({"contains": "Paris", "mentions": ["FRANCE"], "lacks": "Lyon"}));
        assert!(check.holds("<think>Lyon?</think>Paris, France", &[]));
        for reply in ["paris, France", "Paris", "Paris or Lyon, France", "<think>Paris, France</think>No idea"] {
            assert!(!check.holds(reply, &[]), "{reply}");
        }
    }

    #[test]
    fn a_quoted_tag_ends_no_reasoning() {
        let check = expect(json!({"contains": ["tag", "</think>"]}));
        for reply in ["The tag is `</think>`.", "The tag </think> ends it.", "The tag:\n```\n</think>\n```"] {
            assert!(check.holds(reply, &[]) && check.holds(&format!("<think>Hm.</think>{reply}"), &[]), "{reply}");
        }
        assert!(!check.holds("Which tag?\n</think>\n\nNo idea.", &[]));
    }

    #[test]
    fn silence_is_never_right() {
        assert!(!expect(json!({"lacks": "sorry"})).holds(" \n", &[]));
    }

    #[test]
    fn a_call_needs_its_name_and_its_arguments() {
        let call =
            |name: &str, arguments: &str| [ToolCall { index: 0, name: name.into(), arguments: arguments.into() }];
        let check = expect(json!({"calls": "open", "arguments": {"path": "a"}}));
        assert!(check.holds("", &call("open", r#"{"path": "a", "line": 3}"#)));
        assert!(!check.holds("", &call("open", r#"{"path": "b"}"#)));
        assert!(!check.holds("", &call("close", r#"{"path": "a"}"#)));
        assert!(!check.holds(r#"open({"path": "a"})"#, &[]));
        assert!(expect(json!({"calls": "now"})).holds("", &call("now", "")));
        assert!(!expect(json!({"calls": "now"})).holds("", &call("now", r#"{"zone": "#)));
    }
}
