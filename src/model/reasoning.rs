//! The markers between which models write their reasoning, for servers that leave them in the text.

pub(crate) const REASONING_START: &str = "<think>";
pub(crate) const REASONING_END: &str = "</think>";

/// How one family of models opens and closes its reasoning.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReasoningMarkers {
    pub start: &'static str,
    pub end: &'static str,
}

impl ReasoningMarkers {
    pub const THINK: Self = Self { start: REASONING_START, end: REASONING_END };
    pub const ALL: [Self; 7] = [
        Self::THINK,
        // gpt-oss.
        Self { start: "<|channel|>analysis<|message|>", end: "<|end|>" },
        // Gemma.
        Self { start: "<|channel>thought", end: "<channel|>" },
        // Mistral.
        Self { start: "[THINK]", end: "[/THINK]" },
        // Seed-OSS, Kimi and Command A.
        Self { start: "<seed:think>", end: "</seed:think>" },
        Self { start: "◁think▷", end: "◁/think▷" },
        Self { start: "<|START_THINKING|>", end: "<|END_THINKING|>" },
    ];

    /// What follows the start marker, if the text opens with it.
    pub fn opened(self, text: &str) -> Option<&str> {
        let text = text.trim_start();
        text.strip_prefix(HARMONY_TURN).unwrap_or(text).strip_prefix(self.start)
    }

    /// The reasoning that a text opens with, and the rest. Where the template opens the block, only its end appears;
    /// but a marker that stands in quotes, in code or as a word of a sentence is part of the answer.
    pub fn split(self, text: &str) -> Option<(&str, &str)> {
        if let Some(opened) = self.opened(text) {
            return Some(opened.split_once(self.end).unwrap_or((opened, "")));
        }
        let (before, after) = text.split_once(self.end)?;
        // Other families end every turn with gpt-oss's marker.
        if self.end == "<|end|>" && (!after.starts_with(HARMONY_TURN) || before.contains(HARMONY_FINAL)) {
            return None;
        }
        let quoted = before.contains(self.start)
            || before.ends_with([' ', '`', '\'', '"', '“', '‘', '(', '[', '*']) && !after.starts_with("\n\n")
            || before.matches("```").count() % 2 == 1;
        (!quoted).then_some((before, after))
    }
}

const HARMONY_TURN: &str = "<|start|>assistant";
const HARMONY_FINAL: &str = "<|channel|>final";

/// gpt-oss's reasoning and answer from a server that drops special tokens: `analysisWe need…assistantfinalYes.`
pub(crate) fn split_bare_harmony(text: &str) -> Option<(&str, &str)> {
    let opened = text.strip_prefix("analysis")?;
    opened.split_once("assistantfinal").or_else(|| opened.starts_with(char::is_uppercase).then_some((opened, "")))
}

/// Where an answer lies in a text that may still frame it, as gpt-oss's final channel does.
pub(crate) fn unframed(text: &str) -> std::ops::Range<usize> {
    let header = text.strip_prefix(HARMONY_TURN).unwrap_or(text);
    let answer = match header.strip_prefix(HARMONY_FINAL) {
        Some(rest) => rest.split_once("<|message|>").map_or("", |(_, answer)| answer),
        // The cap came inside the header.
        None if header.len() < text.len() && HARMONY_FINAL.starts_with(header) => "",
        None => text.strip_prefix("<|START_RESPONSE|>").unwrap_or(text),
    };
    let start = text.len() - answer.len();
    let ending =
        ["<|return|>", "<|end|>", "<|END_RESPONSE|>"].into_iter().find(|end| start > 0 && answer.ends_with(end));
    start..text.len() - ending.map_or(0, str::len)
}
