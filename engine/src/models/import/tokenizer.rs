//! `tokenizer.json` and its companions. llama.cpp knows ways of splitting text only by name, so a tokenizer is
//! imported only if its own definition is exactly one of those.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{USE_A_GGUF, read_json, read_text};
use crate::models::gguf::Gguf;

const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// GGUF's kinds of token.
#[derive(Clone, Copy)]
enum Kind {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
}

#[derive(Deserialize)]
struct Definition {
    model: Model,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
struct Model {
    vocab: Vocabulary,
    #[serde(default)]
    merges: Vec<Merge>,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Vocabulary {
    Ids(HashMap<String, u32>),
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

#[derive(Deserialize)]
struct AddedToken {
    #[serde(default)]
    id: u32,
    content: String,
    #[serde(default)]
    special: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    added_tokens_decoder: HashMap<u32, AddedToken>,
    bos_token: Value,
    eos_token: Value,
    unk_token: Value,
    pad_token: Value,
    add_bos_token: Option<bool>,
    chat_template: Value,
}

pub(super) struct Tokenizer {
    splitter: &'static str,
    /// Recorded, though llama.cpp's BPE does not apply it. It changes no text that is already composed.
    nfc: bool,
    tokens: Vec<(String, Kind)>,
    merges: Vec<String>,
    /// GGUF's name for a role, and the token that has it.
    roles: Vec<(&'static str, u32)>,
    add_bos: bool,
    /// The end of the metadata key, and the template.
    templates: Vec<(&'static str, String)>,
}

impl Tokenizer {
    /// `vocab_size` is the number of rows in the embedding, which is often padded past the last token.
    pub fn read(folder: &Path, vocab_size: u32) -> Result<Self> {
        let definition: Definition = read_json(folder, "tokenizer.json")?
            .with_context(|| format!("there is no tokenizer.json: {USE_A_GGUF}"))?;
        let mut settings: Settings = read_json(folder, "tokenizer_config.json")?.unwrap_or_default();
        let normalizers = steps(&definition.normalizer, "normalizers");
        let splitter = splitter(&definition).filter(|_| normalizers.iter().all(|step| step["type"] == "NFC"));
        let (Some(splitter), Vocabulary::Ids(ids)) = (splitter, definition.model.vocab) else {
            bail!(
                "its tokenizer is not the byte-level BPE of Llama 3, Qwen, Granite 4.0, SmolLM or GPT-2: {USE_A_GGUF}"
            );
        };
        let declared = settings.added_tokens_decoder.drain().map(|(id, token)| AddedToken { id, ..token });
        let tokens = token_table(ids, declared.chain(definition.added_tokens), vocab_size)?;
        let merges = definition.model.merges.into_iter().map(|merge| match merge {
            Merge::Joined(joined) => joined,
            Merge::Pair(left, right) => format!("{left} {right}"),
        });
        let starts_with_token = steps(&definition.post_processor, "processors")
            .iter()
            .any(|step| step["type"] == "TemplateProcessing" && step["single"][0].get("SpecialToken").is_some());
        let roles = roles(folder, &settings, &tokens)?;
        let has_bos = roles.iter().any(|&(role, _)| role == "bos");
        Ok(Self {
            splitter,
            nfc: !normalizers.is_empty(),
            merges: merges.collect(),
            add_bos: has_bos && settings.add_bos_token.unwrap_or(starts_with_token),
            templates: templates(folder, &settings)?,
            roles,
            tokens,
        })
    }

    pub fn describe(&self, gguf: &mut Gguf) {
        gguf.set("tokenizer.ggml.model", "gpt2");
        gguf.set("tokenizer.ggml.pre", self.splitter);
        gguf.set("tokenizer.ggml.normalizer.nfc", self.nfc);
        gguf.set("tokenizer.ggml.tokens", self.tokens.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>());
        gguf.set("tokenizer.ggml.token_type", self.tokens.iter().map(|&(_, kind)| kind as i32).collect::<Vec<_>>());
        gguf.set("tokenizer.ggml.merges", self.merges.iter().map(String::as_str).collect::<Vec<_>>());
        gguf.set("tokenizer.ggml.add_bos_token", self.add_bos);
        for &(role, id) in &self.roles {
            gguf.set(&format!("tokenizer.ggml.{role}_token_id"), id);
        }
        for (suffix, template) in &self.templates {
            gguf.set(&format!("tokenizer.chat_template{suffix}"), template.as_str());
        }
    }
}

/// A stage of the tokenizer is absent, one step, or a sequence of them under `key`.
fn steps<'a>(stage: &'a Value, key: &str) -> Vec<&'a Value> {
    match stage[key].as_array() {
        Some(steps) => steps.iter().collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

/// llama.cpp's name for the way that this tokenizer splits text before merging.
fn splitter(definition: &Definition) -> Option<&'static str> {
    let steps = steps(&definition.pre_tokenizer, "pretokenizers");
    let (bytes, before) = steps.split_last()?;
    if bytes["type"] != "ByteLevel" || bytes["add_prefix_space"] != false {
        return None;
    }
    let splits_on = |step: &Value, words: &str| {
        step["pattern"]["Regex"] == words && step["behavior"] == "Isolated" && step["invert"] != true
    };
    // Dropping what lies between the words comes to the same, because the pattern matches every character.
    let keeps_only = |step: &Value, words: &str| {
        step["pattern"]["Regex"] == words && step["behavior"] == "Removed" && step["invert"] == true
    };
    let gpt2_words = bytes["use_regex"] != false;
    match (before, gpt2_words, definition.model.ignore_merges) {
        ([], true, false) => Some("gpt-2"),
        ([step], true, false) if step["type"] == "Digits" && step["individual_digits"] == true => Some("smollm"),
        ([step], false, false) if splits_on(step, QWEN2_WORDS) => Some("qwen2"),
        ([step], false, true) if splits_on(step, LLAMA3_WORDS) => Some("llama-bpe"),
        ([step], false, false) if splits_on(step, LLAMA3_WORDS) => Some("smaug-bpe"),
        ([step], false, false) if keeps_only(step, LLAMA3_WORDS) => Some("dbrx"),
        _ => None,
    }
}

fn token_table(
    ids: HashMap<String, u32>,
    added: impl Iterator<Item = AddedToken>,
    vocab_size: u32,
) -> Result<Vec<(String, Kind)>> {
    let mut table: Vec<_> = (0..vocab_size).map(|id| (format!("[PAD{id}]"), Kind::Unused)).collect();
    let normal = ids.into_iter().map(|(text, id)| (id, text, Kind::Normal));
    let added =
        added.map(|token| (token.id, token.content, if token.special { Kind::Control } else { Kind::UserDefined }));
    for (id, text, kind) in normal.chain(added) {
        ensure!(id < vocab_size, "the tokenizer gives {text:?} the id {id}, but config.json has {vocab_size} tokens");
        table[id as usize] = (text, kind);
    }
    // llama.cpp aborts the process on a repeated token.
    let mut seen = std::collections::HashSet::new();
    if let Some((repeated, _)) = table.iter().find(|(text, _)| !seen.insert(text)) {
        bail!("the tokenizer has the token {repeated:?} twice: {USE_A_GGUF}");
    }
    Ok(table)
}

fn roles(folder: &Path, settings: &Settings, tokens: &[(String, Kind)]) -> Result<Vec<(&'static str, u32)>> {
    let config: Value = read_json(folder, "config.json")?.unwrap_or_default();
    let generation: Value = read_json(folder, "generation_config.json")?.unwrap_or_default();
    let named = |token: &Value| {
        let text = token.as_str().or(token["content"].as_str())?;
        tokens.iter().position(|(known, _)| known == text).map(|id| id as u32)
    };
    let numbered = |ids: &Value| -> Vec<u32> {
        let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
        ids.iter().filter_map(Value::as_u64).filter(|&id| id < tokens.len() as u64).map(|id| id as u32).collect()
    };
    let mut ends = Vec::from_iter(named(&settings.eos_token));
    for id in numbered(generation.get("eos_token_id").unwrap_or(&config["eos_token_id"])) {
        if !ends.contains(&id) {
            ends.push(id);
        }
    }
    ensure!(!ends.is_empty(), "neither tokenizer_config.json nor config.json names an end-of-sequence token");
    // GGUF has room for three tokens that end a reply.
    ensure!(
        ends.len() <= 3,
        "it has {} end-of-sequence tokens, and at most 3 can be imported: {USE_A_GGUF}",
        ends.len()
    );
    let others = [
        ("bos", named(&settings.bos_token).or(numbered(&config["bos_token_id"]).pop())),
        ("unknown", named(&settings.unk_token)),
        ("padding", named(&settings.pad_token)),
    ];
    let others = others.into_iter().filter_map(|(role, id)| Some((role, id?)));
    Ok(["eos", "eom", "eot"].into_iter().zip(ends).chain(others).collect())
}

fn templates(folder: &Path, settings: &Settings) -> Result<Vec<(&'static str, String)>> {
    let listed = |name: &str| {
        let entry = settings.chat_template.as_array()?.iter().find(|entry| entry["name"] == name)?;
        entry["template"].as_str().map(str::to_owned)
    };
    let inline = || settings.chat_template.as_str().map(str::to_owned).or_else(|| listed("default"));
    // Older vision models keep theirs with the processor.
    let of_processor: Option<Value> = read_json(folder, "chat_template.json")?;
    let of_processor = of_processor.and_then(|file| file["chat_template"].as_str().map(str::to_owned));
    let usual = read_text(folder, "chat_template.jinja")?.or(of_processor).or_else(inline);
    let found = [("", usual), (".tool_use", listed("tool_use"))];
    Ok(found.into_iter().filter_map(|(suffix, template)| Some((suffix, template?))).collect())
}
