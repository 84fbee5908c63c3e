//! Whether tool calls are well formed. It takes no model, and small models fail by themselves, so each arm is held
//! against the other.

use std::collections::HashMap;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use super::digest::ReplyPair;
use super::{Finding, ROLES, lead_z};
use crate::model::{CallCounts, FidelityVerdict, Outcome, Record, ToolCall, ToolCalls};
use crate::text::count;

/// How models open a call.
const MARKUP: [&str; 10] = [
    "<tool_call>",
    "<|tool_call",
    "<tool_calls>",
    ":tool_call>",
    "[TOOL_CALLS]",
    "<function=",
    "<function_calls>",
    "<|python_tag|>",
    "to=functions.",
    "<｜tool▁call",
];
/// Six different replies against none, and three against none.
const CLEAR_Z: f64 = 2.33;
const SUSPICIOUS_Z: f64 = 1.7;

/// Keeps each schema compiled.
#[derive(Default)]
pub(super) struct Checker {
    schemas: Schemas,
    /// By the schema's text. Null for one that is not a valid schema, which any object then fits.
    known: HashMap<String, Option<SchemaIndex>>,
}

impl Checker {
    pub fn count(&mut self, record: &Record) -> CallCounts {
        let (tools, mut calls) = (record.request.asked().tools, record.reply.tool_calls());
        let is_cut = matches!(&record.reply.outcome, Outcome::Complete { finish_reason } if finish_reason == "length");
        let as_text = calls.is_empty() && !is_cut && !tools.is_empty() && holds_a_call(&record.said().answer, &tools);
        if is_cut {
            calls.pop();
        }
        let valid = calls.iter().filter(|call| self.is_valid(call, &tools)).count() as u32;
        CallCounts { attempted: calls.len() as u32 + u32::from(as_text), valid, left_as_text: as_text.into() }
    }

    fn is_valid(&mut self, call: &ToolCall, tools: &[Value]) -> bool {
        let Some(tool) = tools.iter().find(|tool| tool["function"]["name"] == *call.name) else { return false };
        // Servers send no text at all for a call that takes no arguments.
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let Ok(arguments @ Value::Object(_)) = serde_json::from_str(arguments) else { return false };
        let schema = &tool["function"]["parameters"];
        let address = format!("http://tool.invalid/{}", self.known.len());
        let compiled = self.known.entry(schema.to_string()).or_insert_with(|| {
            let mut compiler = Compiler::new();
            // The default loader would follow a `$ref` to a file of this machine.
            compiler.use_loader(Box::new(SchemeUrlLoader::new()));
            compiler.add_resource(&address, schema.clone()).ok()?;
            compiler.compile(&address, &mut self.schemas).ok()
        });
        compiled.is_none_or(|index| self.schemas.validate(&arguments, index).is_ok())
    }
}

pub(crate) fn makes_a_valid_call(record: &Record) -> bool {
    let CallCounts { attempted, valid, .. } = Checker::default().count(record);
    attempted > 0 && valid == attempted
}

fn holds_a_call(answer: &str, tools: &[Value]) -> bool {
    // Some models write a call as bare JSON, or as a list of such.
    let json: Value = serde_json::from_str(answer).unwrap_or_default();
    let name = json.get(0).unwrap_or(&json)["name"].as_str();
    MARKUP.iter().any(|markup| answer.contains(markup))
        || name.is_some_and(|name| tools.iter().any(|tool| tool["function"]["name"] == name))
}

/// Each arm's calls in all timed replies.
pub(super) fn totals(pairs: &[ReplyPair]) -> Option<ToolCalls> {
    let [baseline, candidate] = [0, 1].map(|side| {
        let mut sum = CallCounts::default();
        for ReplyPair { sides, requests, .. } in pairs {
            sum.attempted += requests * sides[side].calls.attempted;
            sum.valid += requests * sides[side].calls.valid;
            sum.left_as_text += requests * sides[side].calls.left_as_text;
        }
        sum
    });
    (baseline.attempted + candidate.attempted > 0).then_some(ToolCalls { baseline, candidate })
}

/// What speaks against the arm on `side`.
pub(super) fn judge(pairs: &[ReplyPair], side: usize) -> Option<Finding> {
    let ToolCalls { baseline, candidate } = totals(pairs)?;
    let (own, other) = ([baseline, candidate][side], [baseline, candidate][1 - side]);
    let fails = |pair: &ReplyPair, side: usize| pair.sides[side].calls.valid < pair.sides[side].calls.attempted;
    let alone = |side: usize| pairs.iter().filter(|pair| fails(pair, side) && !fails(pair, 1 - side)).count();
    let z = lead_z(alone(side), alone(1 - side));
    // A near tie can spoil one call's arguments. It does not switch a parser off.
    let parses_none = own.left_as_text == own.attempted && other.valid > 0 && other.left_as_text == 0;
    let verdict = if z >= CLEAR_Z || parses_none && own.attempted > 1 {
        FidelityVerdict::Degraded
    } else if z >= SUSPICIOUS_Z || z > 0.0 && own.left_as_text > 0 && other.left_as_text == 0 {
        FidelityVerdict::Inconclusive
    } else {
        return None;
    };
    let (invalid, calls) = (own.attempted - own.valid, count(own.attempted as usize, "tool call"));
    let fault = if own.left_as_text == invalid { "left as text" } else { "not valid" };
    let reason = format!(
        "{invalid} of the {}'s {calls} {} {fault}, against {} of the {}'s",
        ROLES[side],
        if invalid == 1 { "is" } else { "are" },
        other.attempted - other.valid,
        ROLES[1 - side]
    );
    Some(Finding { verdict, reason, cause: None })
}
