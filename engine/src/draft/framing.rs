//! The parts of a tool call that the template and the schema fix: its framing, its name and its keys.
//!
//! Lookup gets each tool's call as if it had been written before, so even a conversation's first call is drafted.

use serde_json::{Value, json};

use crate::llama::{Chat, Templates, Token, ToolChoice};

/// Stands for an argument's value, and parts two calls. Lookup proposes no negative token.
const UNKNOWN: Token = -1;
/// The name, the keys and the values of a sample call, in the order in which they are written.
const SAMPLE: [&str; 5] = ["zq_tool", "zq_first", "zq_one", "zq_second", "zq_two"];
/// A tool with more arguments than this seldom gets them all.
const MOST_KEYS: usize = 12;

/// What a template writes round the parts of a call.
#[derive(Debug, PartialEq)]
pub struct Framing {
    before_name: String,
    before_first_key: String,
    before_value: String,
    before_further_key: String,
    after_last_value: String,
}

impl Framing {
    /// From a sample call, rendered with `chat`'s variables.
    pub fn learn(templates: &Templates, chat: &Chat) -> Option<Self> {
        let [name, first, one, second, two] = SAMPLE;
        let parameters =
            json!({"type": "object", "properties": {first: {"type": "string"}, second: {"type": "string"}}});
        let sample = Chat {
            messages: vec![json!({"role": "user", "content": "Begin."})],
            tools: vec![
                json!({"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}),
            ],
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: false,
            json_schema: None,
            variables: chat.variables.clone(),
        };
        let function = json!({"name": name, "arguments": json!({first: one, second: two}).to_string()});
        let call = json!({"id": "call00001", "type": "function", "function": function});
        let message = json!({"role": "assistant", "content": "", "tool_calls": [call]});
        Self::of_sample(&templates.render_turn(&sample, message.as_object()?).ok()?)
    }

    fn of_sample(mut turn: &str) -> Option<Self> {
        let mut before = Vec::new();
        for part in SAMPLE {
            let (framing, rest) = turn.split_once(part)?;
            before.push(framing.to_owned());
            turn = rest;
        }
        let [before_name, before_first_key, before_value, before_further_key, _] = before.try_into().ok()?;
        Some(Self {
            before_name,
            before_first_key,
            before_value,
            before_further_key,
            after_last_value: turn.to_owned(),
        })
    }

    /// A call of each tool, with its required keys or else with all.
    pub fn calls(&self, tools: &[Value], tokenize: impl Fn(&str) -> Vec<Token>) -> Vec<Token> {
        let mut tokens = Vec::new();
        let mut write = |pieces: &[&str]| tokens.extend(tokenize(&pieces.concat()).into_iter().chain([UNKNOWN]));
        for function in tools.iter().map(|tool| &tool["function"]) {
            let (name, schema) = (function["name"].as_str().unwrap_or_default(), &function["parameters"]);
            let mut keys: Vec<&String> =
                schema["properties"].as_object().into_iter().flat_map(|it| it.keys()).collect();
            if let Some(required) = schema["required"].as_array().filter(|required| !required.is_empty()) {
                keys.retain(|key| required.iter().any(|it| it == key.as_str()));
            }
            let Some((first, further)) = keys[..keys.len().min(MOST_KEYS)].split_first() else {
                write(&[&self.before_name, name]);
                continue;
            };
            write(&[&self.before_name, name, &self.before_first_key, first, &self.before_value]);
            further.iter().for_each(|key| write(&[&self.before_further_key, key, &self.before_value]));
            write(&[&self.after_last_value]);
        }
        tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draft::Lookup;

    fn bytes(text: &str) -> Vec<Token> {
        text.bytes().map(Token::from).collect()
    }

    #[test]
    fn a_first_call_is_drafted_up_to_each_value_in_any_syntax() {
        let schema = json!({"properties": {"path": {}, "mode": {}, "text": {}}, "required": ["text", "path"]});
        let tools =
            [json!({"function": {"name": "list"}}), json!({"function": {"name": "write", "parameters": schema}})];
        let samples = [
            r#"<call>{"name": "zq_tool", "arguments": {"zq_first": "zq_one", "zq_second": "zq_two"}}</call>"#,
            "<function=zq_tool>\n<parameter=zq_first>\nzq_one\n</parameter>\n<parameter=zq_second>\nzq_two\n</parameter>\n</function>",
        ];
        for sample in samples {
            let calls = Framing::of_sample(sample).unwrap().calls(&tools, bytes);
            let written = SAMPLE.iter().zip(["write", "path", "ZZ", "text", "QQ"]);
            let reply = written.fold(sample.to_owned(), |reply, (part, real)| reply.replace(part, real));
            let draft_after = |length: usize| {
                let mut lookup = Lookup::new(&calls, &bytes("Do so"));
                bytes(&reply[..length]).into_iter().for_each(|token| lookup.push(token));
                let mut cursor = lookup.cursor();
                let next = || lookup.suggest(&cursor).inspect(|next| lookup.advance(&mut cursor, next.token));
                std::iter::from_fn(next).take(99).map(|next| next.token).collect::<Vec<_>>()
            };
            let [name, first, second] = ["write", "ZZ", "QQ"].map(|part| reply.find(part).unwrap());
            assert_eq!(draft_after(name + 1), bytes(&reply[name + 1..first]));
            assert_eq!(draft_after(first + 5), bytes(&reply[first + 5..second]));
        }
        assert_eq!(Framing::of_sample("a template that drops calls"), None);
    }
}
