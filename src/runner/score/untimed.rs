//! Prompts that are sent after the timing: plain ones, where a run's own replies are too few to judge, and probes of
//! what its cases may not reach.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pairs::{Pair, Selection};
use crate::analysis::fidelity::{UNTIMED, is_plainly_broken, makes_a_valid_call};
use crate::model::{Manifest, ProbeKind, ProbeOutcome, Prompt, Record, Request};
use crate::plan::Redactor;
use crate::runner::progress::Progress;
use crate::runner::request::Sender;
use crate::runner::seed;
use crate::wire::BodyOptions;
use crate::workload::Padding;

pub const STREAMS: u32 = 2;
const STREAM_PROBES: usize = 4;
const LOCKERS: [&str; 5] = ["amber", "green", "silver", "violet", "crimson"];
const CALL_TOKENS: u32 = 96;
const FACT_TOKENS: u32 = 24;
/// The file is also a workload, so that its prompts can be measured.
#[derive(Deserialize)]
struct Pool {
    max_tokens: u32,
    case: Vec<PoolCase>,
}

#[derive(Deserialize)]
struct PoolCase {
    id: String,
    prompt: String,
}

#[derive(Default)]
pub struct Untimed {
    case: String,
    prompt: Prompt,
    max_tokens: u32,
    fields: Map<String, Value>,
    probe: Option<ProbeKind>,
    /// What the reply must hold.
    fact: String,
}

impl Untimed {
    fn new(id: &str, text: &str, max_tokens: u32, probe: Option<ProbeKind>) -> Self {
        let prompt = Prompt::of_user(text);
        Self { case: format!("{UNTIMED}{id}"), prompt, max_tokens, probe, ..Default::default() }
    }

    /// All the plain prompts, in an order that the run's seed chooses.
    fn pool(manifest: &Manifest) -> impl DoubleEndedIterator<Item = Self> {
        let mut pool: Pool = toml::from_str(include_str!("untimed.toml")).expect("the untimed prompts are tested");
        pool.case.sort_by_cached_key(|case| seed::rank(manifest.seed, &case.id));
        let max_tokens = pool.max_tokens.min(manifest.plan.max_tokens.unwrap_or(u32::MAX));
        pool.case.into_iter().map(move |case| Self::new(&case.id, &case.prompt, max_tokens, None))
    }

    pub fn is_probe(&self) -> bool {
        self.probe.is_some()
    }

    /// `fields` say how to sample.
    pub fn plain(manifest: &Manifest, count: usize, fields: &Map<String, Value>) -> Vec<Self> {
        Self::pool(manifest).take(count).map(|it| Self { fields: fields.clone(), ..it }).collect()
    }

    pub fn two_streams(manifest: &Manifest) -> Vec<Self> {
        let probe = |it: Self| Self { probe: Some(ProbeKind::TwoStreams), ..it };
        Self::pool(manifest).rev().take(STREAM_PROBES).map(probe).collect()
    }

    pub fn tool_calls() -> Vec<Self> {
        let fields = json!({"city": {"type": "string"}, "nights": {"type": "integer"}});
        let parameters = json!({"type": "object", "properties": fields, "required": ["city", "nights"]});
        let function = json!({"name": "book_room", "description": "Book a hotel room.", "parameters": parameters});
        let probe = |(city, nights): (&str, u32)| {
            let text = format!("Book me a room in {city} for {nights} nights.");
            let mut probe =
                Self::new(&format!("call-{}", city.to_lowercase()), &text, CALL_TOKENS, Some(ProbeKind::ToolCall));
            probe.prompt.tools = vec![json!({"type": "function", "function": function})];
            probe.fact = city.to_lowercase();
            probe
        };
        [("Lisbon", 3), ("Osaka", 12), ("Nairobi", 5)].map(probe).into()
    }

    /// A question about each of five facts that lie at even depths in this many bytes of padding.
    pub fn planted_facts(seed: u64, bytes: usize) -> Vec<Self> {
        let padding = Padding { seed, bytes }.text();
        let codes = LOCKERS.map(|colour| (1000 + seed::rank(seed, colour) % 9000).to_string());
        let (mut text, mut from) = (String::new(), 0);
        for (index, (colour, code)) in LOCKERS.iter().zip(&codes).enumerate() {
            let depth = padding.floor_char_boundary(padding.len() * (2 * index + 1) / (2 * LOCKERS.len())).max(from);
            let at = padding[depth..].find('\n').map_or(depth, |line| depth + line);
            text += &format!("{}\n\nThe code of the {colour} locker is {code}.\n", &padding[from..at]);
            from = at;
        }
        text += &padding[from..];
        let probe = |(colour, fact): (&&str, String)| {
            let question = format!("{text}\n\nIn the text above, what is the code of the {colour} locker?");
            Self { fact, ..Self::new(&format!("fact-{colour}"), &question, FACT_TOKENS, Some(ProbeKind::PlantedFact)) }
        };
        LOCKERS.iter().zip(codes).map(probe).collect()
    }

    /// One arm's reply to each prompt. After a plain prompt has failed, no more of those are sent.
    pub async fn send_all(all: &[Self], sender: &Sender, redactor: &Redactor, progress: &Progress) -> Vec<Record> {
        let (mut records, mut has_failed) = (Vec::new(), false);
        while let Some(next) = all.get(records.len()) {
            let together = if next.probe == Some(ProbeKind::TwoStreams) { STREAMS as usize } else { 1 };
            if has_failed && next.probe.is_none() {
                records.push(Record::default());
            } else {
                let batch = all[records.len()..].iter().take(together);
                records.extend(join_all(batch.map(|it| it.send(sender, redactor))).await);
                has_failed |= next.probe.is_none() && records.last().is_some_and(|last| !last.reply.is_complete());
            }
            progress.advance(together as u64);
        }
        records
    }

    async fn send(&self, sender: &Sender, redactor: &Redactor) -> Record {
        if sender.cannot_send(|| self.prompt.clone()).is_some() {
            return Record::default();
        }
        let mut extra = self.fields.clone();
        extra.extend(sender.extra.clone());
        if self.probe.is_some() {
            extra.retain(|field, value| {
                value.is_null() || !["temperature", "reasoning_effort"].contains(&field.as_str())
            });
        }
        // The questions about one long text share all but their last words.
        let cache_off = self.probe != Some(ProbeKind::PlantedFact);
        let options = BodyOptions { max_tokens: self.max_tokens, cache_off, full_length: false, extra: &extra };
        let mut body = sender.client.body(&self.prompt, &options);
        if self.probe.is_some() {
            turn_thinking_off(&mut body);
        }
        let (_, mut reply) = sender.client.complete(body.to_string().into_bytes()).await;
        redactor.reply(&mut reply);
        let request = Request { thinking_off: sender.client.asks_no_thinking(&body), body, ..Default::default() };
        Record { request, reply, ..Default::default() }
    }

    fn is_passed(&self, kind: ProbeKind, record: &Record) -> bool {
        record.reply.is_complete()
            && match kind {
                ProbeKind::ToolCall => {
                    let mut calls = record.reply.tool_calls().into_iter();
                    makes_a_valid_call(record) && calls.any(|call| call.arguments.to_lowercase().contains(&self.fact))
                }
                ProbeKind::TwoStreams => !is_plainly_broken(record),
                ProbeKind::PlantedFact => record.said().answer.contains(&self.fact),
            }
    }

    /// Adds the two arms' replies to a comparison's work.
    pub fn add_to(&self, selection: &mut Selection, sides: [&Record; 2]) {
        let outputs = sides.map(Record::comparable_output);
        let is_alike = outputs[0].trim() == outputs[1].trim();
        if let Some(kind) = self.probe {
            let passed = sides.map(|record| self.is_passed(kind, record));
            let probes = &mut selection.scores.probes;
            // The reference must read the whole long prompt again, so it gets only the first fact that one arm lost.
            let is_the_first_lost =
                passed[0] != passed[1] && probes.iter().all(|it| it.kind != kind || it.passed[0] == it.passed[1]);
            probes.push(ProbeOutcome { kind, passed, outputs });
            if is_alike || kind == ProbeKind::PlantedFact && !is_the_first_lost {
                return;
            }
        } else if !selection.wants_untimed {
            return;
        }
        if sides.iter().all(|record| record.reply.is_complete()) {
            let (case, prompt, fields) = (self.case.clone(), self.prompt.clone(), self.fields.clone());
            // Sampled replies that are alike by chance still say how the arms sample.
            let is_alike = is_alike && sides[0].request.asked().is_greedy;
            if is_alike {
                let tokens = sides[0].reply.usage.completion_tokens.unwrap_or(sides[0].reply.reads.len() as u64);
                selection.scores.identical.insert(format!("{case}/0"), tokens);
            }
            selection.add(Pair {
                case,
                round: None,
                index: 0,
                prompt,
                fields,
                sides: sides.map(Record::clone),
                is_alike,
            });
        }
    }
}

/// A probe has too few tokens for reasoning.
fn turn_thinking_off(body: &mut Value) {
    for (field, value) in body.as_object_mut().into_iter().flatten() {
        match field.as_str() {
            "chat_template_kwargs" | "reasoning" => turn_thinking_off(value),
            "thinking" if value.is_object() => *value = json!({"type": "disabled"}),
            "enable_thinking" | "thinking" | "think" if *value == true => *value = false.into(),
            "reasoning_effort" | "effort" => *value = "none".into(),
            _ => {}
        }
    }
}
