//! Chat templates: messages to prompt text, and generated text back to a message.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::NonNull;

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Model, Token, shim_error, shim_output, sys};

pub struct Templates {
    raw: NonNull<sys::chat_shim_templates>,
    /// llama.cpp's finding, from rendering a sample conversation.
    reads_tools: bool,
}

// SAFETY: rendering only reads the parsed template.
unsafe impl Send for Templates {}
unsafe impl Sync for Templates {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolChoice {
    Auto,
    Required,
    None,
}

/// A conversation in OpenAI's shapes.
#[derive(Clone)]
pub struct Chat {
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: bool,
    pub json_schema: Option<Value>,
    pub variables: Map<String, Value>,
}

impl Chat {
    /// A conversation that probes a template.
    fn sample(messages: Vec<Value>) -> Self {
        let function = json!({"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}});
        Self {
            messages,
            tools: vec![json!({"type": "function", "function": function})],
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: false,
            json_schema: None,
            variables: Map::new(),
        }
    }

    /// The conversation with each turn's calls in the order of their results, or `None` if it has them so already.
    pub fn with_calls_in_order_of_results(&self) -> Option<Self> {
        let mut sorted: Option<Self> = None;
        for (at, message) in self.messages.iter().enumerate() {
            let Some(calls) = message["tool_calls"].as_array() else { continue };
            let results = self.messages[at + 1..].iter().take_while(|it| it["role"] == "tool");
            let places: HashMap<_, _> = results.map(|result| &result["tool_call_id"]).zip(0..).collect();
            let place = |call: &Value| places.get(&call["id"]).copied().unwrap_or(usize::MAX);
            if !calls.is_sorted_by_key(place) {
                let mut calls = calls.clone();
                calls.sort_by_cached_key(place);
                sorted.get_or_insert_with(|| self.clone()).messages[at]["tool_calls"] = calls.into();
            }
        }
        sorted
    }

    /// Joins the opening system messages into one, and gives later ones to the user.
    pub fn keep_one_system_message(&mut self) {
        let opening = self.messages.iter().take_while(|message| message["role"] == "system").count();
        if opening > 1 {
            let texts: Vec<_> = self.messages[..opening].iter().filter_map(|it| it["content"].as_str()).collect();
            self.messages[0]["content"] = texts.join("\n\n").into();
            self.messages.drain(1..opening);
        }
        for message in self.messages.iter_mut().skip(1).filter(|message| message["role"] == "system") {
            message["role"] = "user".into();
        }
    }
}

/// A stretch of the prompt, from the template or from the request.
#[derive(Clone, Deserialize)]
pub struct Span {
    pub text: String,
    pub is_input: bool,
}

#[derive(Deserialize)]
pub(super) struct Trigger {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
    pub token: i32,
}

/// A prompt, and what the template knows about the reply that will follow it.
pub struct Rendered {
    pub spans: Vec<Span>,
    /// Control tokens that belong in the reply's text, because its parser looks for them.
    pub visible_tokens: Vec<String>,
    pub stops: Vec<String>,
    /// False when the whole reply is content, and parsing it again after every token would be wasted.
    pub needs_parsing: bool,
    pub(super) grammar: String,
    /// When not empty, the grammar sleeps until one of these appears.
    pub(super) triggers: Vec<Trigger>,
    pub(super) generation_prompt: CString,
    pub(super) thinking_start: String,
    pub(super) thinking_ends: Vec<String>,
    format: i32,
    /// Some templates' grammars allow a second call even where one was asked for.
    most_calls: usize,
    parser: Parser,
}

struct Parser(*mut sys::chat_shim_parser);

// SAFETY: parsing only reads the parser.
unsafe impl Send for Parser {}
unsafe impl Sync for Parser {}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub content: Option<String>,
    pub reasoning_content: String,
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub function: Function,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Function {
    pub name: String,
    pub arguments: String,
}

impl Templates {
    /// The model's own template, or the Jinja `source` in its place.
    pub fn new(model: &Model, source: Option<&str>) -> Result<Self> {
        let source = CString::new(source.unwrap_or_default()).context("the template holds a NUL byte")?;
        // SAFETY: the templates copy what they need from the model.
        let raw = unsafe { sys::chat_shim_templates_init(model.raw(), source.as_ptr()) };
        let mut templates = Self { raw: NonNull::new(raw).with_context(shim_error)?, reads_tools: false };
        // SAFETY: the templates are valid, and the buffer is as long as stated.
        let abilities = shim_output(1024, |buffer, room, needed| unsafe {
            sys::chat_shim_templates_get_caps(raw, buffer, room, needed)
        })?;
        let abilities: Value = serde_json::from_slice(CStr::from_bytes_until_nul(&abilities)?.to_bytes())?;
        templates.reads_tools = abilities["supports_tools"] == true;
        Ok(templates)
    }

    /// Whether the prompt would be the same without the conversation's tools. `rendered` is the prompt, if there is one.
    pub fn drops_tools(&self, chat: &Chat, rendered: Option<&Rendered>) -> bool {
        let Some(name) = chat.tools.first().and_then(|tool| tool["function"]["name"].as_str()) else { return false };
        // Rendering twice more would delay the first token, so the usual case is let through on sight.
        if self.reads_tools && rendered.is_some_and(|rendered| rendered.text().contains(name)) {
            return false;
        }
        let prompt = |tools: &[Value]| {
            let free = Chat { tools: tools.to_vec(), tool_choice: ToolChoice::None, json_schema: None, ..chat.clone() };
            self.render(&free).map(|rendered| rendered.text())
        };
        matches!((prompt(&chat.tools), prompt(&[])), (Ok(with), Ok(without)) if with == without)
    }

    /// Whether a system message that is not the first reaches the prompt. Templates refuse or skip one.
    pub fn reads_later_system_messages(&self) -> bool {
        let turns =
            [("system", "One."), ("system", "Two."), ("user", "Three."), ("system", "Four."), ("user", "Five.")];
        let messages = turns.map(|(role, text)| json!({"role": role, "content": text}));
        let chat = Chat { tools: Vec::new(), tool_choice: ToolChoice::None, ..Chat::sample(messages.into()) };
        self.render(&chat).is_ok_and(|rendered| turns.iter().all(|(_, text)| rendered.text().contains(text)))
    }

    /// Whether the prompt says which call a result answers. Otherwise the model can pair them only by their order.
    pub fn shows_call_ids(&self) -> bool {
        const ID: &str = "zq0000001";
        let call = json!({"id": ID, "type": "function", "function": {"name": "probe", "arguments": "{}"}});
        let messages = vec![
            json!({"role": "user", "content": "Begin."}),
            json!({"role": "assistant", "content": "", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": ID, "content": "Done."}),
        ];
        self.render(&Chat::sample(messages)).is_ok_and(|rendered| rendered.text().matches(ID).count() > 1)
    }

    /// The token with which every call begins, if the template has such a one.
    pub fn call_opener(&self, model: &Model) -> Option<Token> {
        let rendered = self.render(&Chat::sample(vec![json!({"role": "user", "content": "Begin."})])).ok()?;
        let word = rendered.triggers.iter().find(|trigger| ["word", "token"].contains(&&*trigger.kind))?;
        let [token] = model.tokenize(word.value.trim(), true).try_into().ok()?;
        Some(token)
    }

    /// What the model would have written after the prompt, if its reply had been `message`.
    pub fn render_turn(&self, chat: &Chat, message: &Map<String, Value>) -> Result<String> {
        let mut chat = Chat { tool_choice: ToolChoice::None, json_schema: None, ..chat.clone() };
        let asked = self.render(&chat)?;
        chat.messages.push(message.clone().into());
        let (prompt, whole) = (asked.text(), self.apply(&chat, false)?.text());
        let turn = whole.strip_prefix(&prompt).unwrap_or_else(|| {
            // The prompt opens the reply in a way that a past turn lacks, as with an empty block of reasoning.
            let shared = prompt.bytes().zip(whole.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
            &whole[whole[..whole.floor_char_boundary(shared)].rfind(['\n', '>']).map_or(0, |at| at + 1)..]
        });
        let reasoning = message.get("reasoning_content").and_then(Value::as_str).unwrap_or_default();
        if turn.contains(reasoning) {
            return Ok(turn.to_owned());
        }
        // Many templates drop the reasoning of a past turn.
        let (start, end) = match asked.thinking_ends.first() {
            Some(end) => (asked.thinking_start.trim(), end.trim()),
            None => ("<think>", "</think>"),
        };
        let opening = if prompt.trim_end().ends_with(start) { String::new() } else { format!("{start}\n") };
        Ok(format!("{opening}{reasoning}\n{end}\n{turn}"))
    }

    pub fn render(&self, chat: &Chat) -> Result<Rendered> {
        self.apply(chat, true)
    }

    fn apply(&self, chat: &Chat, add_generation_prompt: bool) -> Result<Rendered> {
        // llama.cpp parses each variable's value from JSON text.
        let variables: Map<_, _> = chat.variables.iter().map(|(k, v)| (k.clone(), v.to_string().into())).collect();
        let messages = CString::new(serde_json::to_vec(&chat.messages)?)?;
        let tools = CString::new(serde_json::to_vec(&chat.tools)?)?;
        let variables = CString::new(serde_json::to_vec(&variables)?)?;
        let schema = CString::new(chat.json_schema.as_ref().map(Value::to_string).unwrap_or_default())?;
        let params = sys::chat_shim_apply_params {
            messages_json: messages.as_ptr(),
            tools_json: tools.as_ptr(),
            grammar: std::ptr::null(),
            json_schema: schema.as_ptr(),
            template_kwargs_json: variables.as_ptr(),
            tool_choice: match chat.tool_choice {
                ToolChoice::Auto => sys::CHAT_SHIM_TOOL_CHOICE_AUTO,
                ToolChoice::Required => sys::CHAT_SHIM_TOOL_CHOICE_REQUIRED,
                ToolChoice::None => sys::CHAT_SHIM_TOOL_CHOICE_NONE,
            } as i32,
            reasoning_format: sys::CHAT_SHIM_REASONING_DEEPSEEK as i32,
            add_generation_prompt,
            enable_thinking: chat.variables.get("enable_thinking") != Some(&Value::Bool(false)),
            parallel_tool_calls: chat.parallel_tool_calls,
            use_jinja: true,
            add_bos: false,
            add_eos: false,
            force_pure_content: false,
        };
        // SAFETY: all zeroes is a valid result, and every string outlives the call.
        let mut result: sys::chat_shim_apply_result = unsafe { std::mem::zeroed() };
        let guess = 3 * messages.count_bytes() + 8 * tools.count_bytes() + 16_384;
        let packed = shim_output(guess, |buffer, room, needed| unsafe {
            sys::chat_shim_templates_apply(self.raw.as_ptr(), &params, &mut result, buffer, room, needed)
        })?;
        Rendered::unpack(&packed, &result, chat)
    }
}

impl Rendered {
    fn unpack(packed: &[u8], result: &sys::chat_shim_apply_result, chat: &Chat) -> Result<Self> {
        let asked_for_structure = !chat.tools.is_empty() || chat.json_schema.is_some();
        let parser = Parser(result.parser);
        let at = |offset: usize| CStr::from_bytes_until_nul(&packed[offset..]).map(CStr::to_string_lossy);
        let visible_tokens: Vec<String> = serde_json::from_str(&at(result.preserved_tokens_off)?)?;
        let triggers = serde_json::from_str(&at(result.grammar_triggers_off)?)?;
        Ok(Self {
            spans: serde_json::from_str(&at(result.prompt_parts_off)?)?,
            stops: serde_json::from_str(&at(result.additional_stops_off)?)?,
            grammar: at(result.grammar_off)?.into(),
            triggers: if result.grammar_lazy { triggers } else { Vec::new() },
            generation_prompt: CString::new(&*at(result.generation_prompt_off)?)?,
            thinking_start: at(result.thinking_start_tag_off)?.into(),
            thinking_ends: serde_json::from_str(&at(result.thinking_end_tags_off)?)?,
            needs_parsing: asked_for_structure || result.supports_thinking || !visible_tokens.is_empty(),
            visible_tokens,
            format: result.format,
            most_calls: if chat.parallel_tool_calls { usize::MAX } else { 1 },
            parser,
        })
    }

    fn text(&self) -> String {
        self.spans.iter().map(|span| span.text.as_str()).collect()
    }

    /// The rules for the reply, in GBNF. Empty when it is free.
    pub fn grammar(&self) -> &str {
        &self.grammar
    }

    /// Whether the grammar holds from the reply's first token.
    pub fn always_constrains(&self) -> bool {
        !self.grammar.is_empty() && self.triggers.is_empty()
    }

    /// Splits generated text into reasoning, content and tool calls. `partial` text may stop anywhere.
    pub fn parse(&self, text: &str, partial: bool) -> Result<Message> {
        let text = CString::new(text.replace('\0', "\u{fffd}"))?;
        let params = sys::chat_shim_parse_params {
            text: text.as_ptr(),
            parser: self.parser.0,
            generation_prompt: self.generation_prompt.as_ptr(),
            format: self.format,
            is_partial: partial,
        };
        // SAFETY: every pointer in `params` outlives the call.
        let json = shim_output(2 * text.count_bytes() + 1024, |buffer, room, needed| unsafe {
            sys::chat_shim_parse(&params, buffer, room, needed)
        })?;
        let mut message: Message = serde_json::from_slice(CStr::from_bytes_until_nul(&json)?.to_bytes())?;
        message.tool_calls.truncate(self.most_calls);
        Ok(message)
    }
}

impl Drop for Templates {
    fn drop(&mut self) {
        unsafe { sys::chat_shim_templates_free(self.raw.as_ptr()) }
    }
}

impl Drop for Parser {
    fn drop(&mut self) {
        // SAFETY: null is allowed.
        unsafe { sys::chat_shim_parser_free(self.0) }
    }
}
