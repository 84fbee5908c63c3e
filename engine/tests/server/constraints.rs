//! A schema or a required tool call holds, or the request is refused with the name of what would not.

use serde_json::{Value, json};

use crate::client::{Served, merged};
use crate::tiny::Tiny;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/recordings");

/// Makes the tiny model type ASCII almost at random, so that it finds any hole in a grammar.
fn at_random(seed: u64, more: Value) -> Value {
    let bias = |token: u32| match u8::try_from(token) {
        Ok(b'a'..=b'z') => -15,
        Ok(128..) => -100,
        _ => 100,
    };
    let bias: serde_json::Map<_, _> = (0..259).map(|token| (token.to_string(), bias(token).into())).collect();
    let messages = json!([{"role": "user", "content": "Go."}]);
    merged(&json!({"messages": messages, "temperature": 10, "seed": seed, "logit_bias": bias}), more)
}

fn with_schema(schema: &Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}})
}

fn with_tool(function: Value, choice: &str) -> Value {
    let function = merged(&json!({"name": "f"}), function);
    json!({"tools": [{"type": "function", "function": function}], "tool_choice": choice, "parallel_tool_calls": false})
}

fn serve_with_template(name: &str) -> Served {
    Served::start(Tiny::Llama, &["--chat-template", &format!("{RECORDINGS}/{name}.jinja"), "--draft", "none"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn three_digits(value: &Value) -> bool {
    text(value).len() == 3 && text(value).bytes().all(|byte| byte.is_ascii_digit())
}

fn is_tree(value: &Value) -> bool {
    value.as_object().unwrap().values().all(|children| children.as_array().unwrap().iter().all(is_tree))
}

#[test]
fn every_reply_fits_a_schema_that_is_accepted() {
    let server = Served::start(Tiny::Llama, &["--context", "8192", "--draft", "none"]);
    let digits = json!({"type": "string", "pattern": r"^\d{3}$"});
    let tagged = |tag| json!({"type": "object", "properties": {"tag": {"const": tag}}, "required": ["tag"]});
    type Fits = fn(&Value) -> bool;
    let cases: Vec<(Value, Fits)> = vec![
        (digits.clone(), three_digits),
        (json!({}), |_| true),
        (json!({"pattern": "^.{20}$"}), |value| text(value).chars().count() == 20),
        (json!({"pattern": r#"^["\\]{2}[^a-z]$"#}), |value| {
            text(value).len() == 3 && text(value).starts_with(['"', '\\'])
        }),
        (json!({"pattern": "^ab$|7$"}), |value| value == "ab" || text(value).ends_with('7')),
        (json!({"pattern": "^(a|bc|){2}d?$"}), |value| text(value).replace("bc", "a").trim_end_matches('d').len() <= 2),
        (json!({"format": "ipv4"}), |value| text(value).parse::<std::net::Ipv4Addr>().is_ok()),
        (json!({"format": "email"}), |value| text(value).matches('@').count() == 1),
        (json!({"format": "hostname"}), |value| text(value).contains('.')),
        (json!({"format": "uuid"}), |value| text(value).len() == 36),
        (json!({"format": "date-time"}), |value| &text(value)[10..11] == "T" && &text(value)[5..10] <= "12-31"),
        (json!({"properties": {"c": {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}}}), is_tree),
        (json!({"type": "integer", "minimum": 1, "exclusiveMinimum": 7, "maximum": 8.5}), |value| value == 8),
        (json!({"type": "integer", "exclusiveMaximum": -20}), |value| value.as_i64().unwrap() < -20),
        (json!({"type": "integer", "minimum": 20}), |value| value.as_i64().unwrap() >= 20),
        (json!({"type": "string", "enum": ["a", 1, null]}), |value| value == "a"),
        (json!({"type": ["null", "string"], "maxLength": 0}), |value| value.is_null() || value == ""),
        (json!({"required": ["k"], "additionalProperties": {"const": 1}}), |value| value["k"] == 1),
        (json!({"prefixItems": [{"const": 1}], "items": {"const": 2}}), |value| value[0] == 1),
        (json!({"$ref": "#/$defs/a~1b", "maxLength": 1, "$defs": {"a/b": {"type": "string"}}}), |v| text(v).len() <= 3),
        (json!({"allOf": [{"type": "integer"}, {"minimum": 4}, {"maximum": 4}]}), |value| value == 4),
        (json!({"properties": {"a": digits}, "anyOf": [{"required": ["a"]}]}), |value| three_digits(&value["a"])),
        (json!({"oneOf": [tagged(1), tagged(2)]}), |value| value["tag"] == 1 || value["tag"] == 2),
    ];
    for (schema, fits) in cases {
        for seed in 0..2 {
            let reply = server.chat(&at_random(seed, with_schema(&schema)));
            let value = serde_json::from_str(&reply.text).unwrap_or_else(|_| panic!("{schema}: {reply:?}"));
            assert!(reply.finish == "stop" && fits(&value), "{schema}: {reply:?}");
        }
    }
}

#[test]
fn a_keyword_that_a_grammar_cannot_hold_is_refused_by_name_and_place() {
    let server = Served::start(Tiny::Llama, &[]);
    for (keyword, schema) in [
        ("pattern", json!({"pattern": "^(?=a)"})),
        ("format", json!({"type": "string", "format": "uri"})),
        ("maxLength", json!({"pattern": "^a+$", "maxLength": 3})),
        ("maxLength", json!({"maxLength": 5000})),
        ("minLength", json!({"enum": ["a", "bb"], "minLength": 2})),
        ("minimum", json!({"type": "number", "minimum": 0})),
        ("minimum", json!({"type": "integer", "minimum": 3, "maximum": 2})),
        ("multipleOf", json!({"type": "integer", "multipleOf": 5})),
        ("uniqueItems", json!({"type": "array", "uniqueItems": true})),
        ("minItems", json!({"prefixItems": [{}], "minItems": 2})),
        ("minProperties", json!({"type": "object", "minProperties": 1})),
        ("required", json!({"required": ["a"], "additionalProperties": false})),
        ("additionalProperties", json!({"allOf": [{"additionalProperties": false}, {"properties": {"a": {}}}]})),
        ("oneOf", json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})),
        ("not", json!({"not": {"type": "null"}})),
        ("if", json!({"type": "object", "if": {}, "then": {}})),
        ("$ref", json!({"$ref": "other.json"})),
        ("$ref", json!({"$ref": "#/properties/x", "type": "null"})),
        ("type", json!({"type": "text"})),
    ] {
        let (status, message) = server.refusal(&at_random(0, with_schema(&json!({"properties": {"x": schema}}))));
        let is_named = message.contains(&format!("`{keyword}`")) && message.contains("#/properties/x");
        assert!(status == 400 && is_named, "{schema}: {message}");
    }
    for (field, value) in
        [("grammar", json!("root ::= \"a\"")), ("guided_regex", json!("a")), ("json_schema", json!({}))]
    {
        let (status, message) = server.refusal(&at_random(0, json!({field: value})));
        assert!(status == 400 && message.contains(&format!("`{field}`")), "{message}");
    }
}

#[test]
fn a_required_call_fits_its_parameters() {
    let server = serve_with_template("short-tools");
    let parameters = json!({"properties": {"code": {"pattern": r"^\d{3}$"}}, "required": ["code"]});
    let request = with_tool(json!({"parameters": parameters}), "required");
    // The grammar lets any text come first, so the model is made to prefer "@", with which this template opens a call.
    let preferring = |end: i32| {
        let bias = json!({"64": 99, "257": end, "9": -9, "10": -9, "32": -9});
        merged(&at_random(0, request.clone()), json!({"temperature": 0, "max_tokens": 200, "logit_bias": bias}))
    };
    let (request, never_ending) = (preferring(100), preferring(0));
    let reply = server.chat(&request);
    assert_eq!((reply.calls.len(), &*reply.finish), (1, "tool_calls"), "{reply:?}");
    assert!(three_digits(&serde_json::from_str::<Value>(&reply.calls[0].1).unwrap()["code"]), "{reply:?}");
    assert_eq!(server.chat(&never_ending).calls, reply.calls);
    assert!(server.chat(&merged(&never_ending, json!({"parallel_tool_calls": true}))).calls.len() > 1);

    // The model is shown the schema as it was sent.
    let count = |request: &Value| server.call("/v1/chat/completions/input_tokens", request)["input_tokens"].clone();
    assert_eq!(count(&request), count(&merged(&request, json!({"tool_choice": "auto"}))));
}

#[test]
fn tools_that_the_model_would_never_see_are_refused() {
    let (plain, listing) = (Served::start(Tiny::Llama, &[]), serve_with_template("listed-tools"));
    let asking = |text: &str, choice: &str, stream: bool| {
        let tools = json!([{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]);
        let messages = json!([{"role": "user", "content": text}]);
        json!({"messages": messages, "tools": tools, "tool_choice": choice, "stream": stream, "max_tokens": 1})
    };
    for (server, text) in [(&plain, "Hello."), (&plain, "Call tide."), (&listing, "/bare")] {
        for (choice, stream) in [("auto", false), ("auto", true), ("required", false), ("none", false)] {
            let response = server.ask(&asking(text, choice, stream));
            assert_eq!(response.status(), 400, "{text} {choice}");
            assert_eq!(response.json::<Value>().unwrap()["error"]["code"], "tools_unsupported", "{text} {choice}");
        }
    }
    let request = asking("Hello.", "auto", false);
    assert_eq!(listing.chat(&request).tokens, 1);
    assert_eq!(plain.chat(&merged(&request, json!({"tools": []}))).tokens, 1);
    // Another server's reply to such a request can still be judged.
    assert_eq!(plain.score(&request, json!([{"chunks": ["a"]}]))[0].len(), 1);
}

#[test]
fn a_call_that_cannot_be_held_is_refused_unless_its_schema_is_a_hint() {
    let [no_calls, in_json, in_tags] = ["listed-tools", "tools", "tagged-tools"].map(serve_with_template);
    let taking = |property: Value| json!({"parameters": {"type": "object", "properties": {"x": property}}});
    let (even, colour) = (taking(json!({"multipleOf": 2})), taking(json!({"enum": ["red", "blue"]})));
    let strict = |function: &Value, strict: bool| merged(function, json!({"strict": strict}));
    for (server, request, cause) in [
        (&no_calls, with_tool(json!({}), "required"), Some("`tool_choice`")),
        (&no_calls, with_tool(json!({"strict": true}), "auto"), Some("`strict`")),
        (&no_calls, with_tool(json!({}), "auto"), None),
        (&in_json, merged(&with_tool(json!({}), "required"), with_schema(&json!({}))), Some("`response_format`")),
        (&in_json, with_tool(even.clone(), "required"), Some("`multipleOf`")),
        (&in_json, with_tool(strict(&even, true), "auto"), Some("`multipleOf`")),
        (&in_json, with_tool(strict(&even, false), "required"), None),
        (&in_json, with_tool(even, "auto"), None),
        (&in_json, with_tool(colour.clone(), "required"), None),
        (&in_tags, with_tool(colour, "required"), Some("string parameter \"x\"")),
        (&in_tags, with_tool(taking(json!({"type": "integer", "minimum": 1})), "required"), None),
    ] {
        let whole = merged(&at_random(0, json!({"max_tokens": 1})), request.clone());
        match cause {
            Some(cause) => {
                let (status, message) = server.refusal(&whole);
                assert!(status == 400 && message.contains(cause), "{request}: {message}");
            }
            None => assert_eq!(server.chat(&whole).tokens, 1, "{request}"),
        }
    }
}
