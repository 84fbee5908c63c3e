//! Keeps tool calls and JSON replies well formed, by ruling tokens out.

use std::ffi::CString;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::template::Trigger;
use super::{Model, Rendered, Token, explained, shim_status, sys};

pub struct Grammar {
    raw: NonNull<sys::llama_sampler>,
    model: Arc<Model>,
    thinking: Option<Thinking>,
    /// The first token of a required call that has yet to begin.
    pub awaited: Option<Token>,
}

// SAFETY: owned by one request, and used by one thread at a time.
unsafe impl Send for Grammar {}

impl Grammar {
    /// The grammar that the template asks for, if any.
    pub fn of(rendered: &Rendered, model: &Arc<Model>) -> Result<Option<Self>> {
        if rendered.grammar.is_empty() {
            return Ok(None);
        }
        let raw = compile(rendered, model).context("the tools or the schema cannot be turned into a grammar")?;
        let mut grammar = Self { raw, model: model.clone(), thinking: None, awaited: None };
        let opening = rendered.generation_prompt.to_string_lossy();
        if rendered.triggers.is_empty() {
            // The grammar describes the whole turn, whose opening is already in the prompt.
            let mut tokens = model.tokenize(&opening, true);
            let added_space = |&token: &Token| model.piece(token, true).starts_with(b" ") && !opening.starts_with(' ');
            if tokens.first().is_some_and(added_space) {
                tokens.remove(0);
            }
            tokens.into_iter().try_for_each(|token| grammar.accept(token))?;
        } else if !rendered.thinking_start.is_empty() && !rendered.thinking_ends.is_empty() {
            let (start, ends) = (rendered.thinking_start.clone(), rendered.thinking_ends.clone());
            let mut thinking = Thinking { start, ends, text: Vec::new(), inside: false };
            thinking.read(opening.as_bytes());
            grammar.thinking = Some(thinking);
        }
        Ok(Some(grammar))
    }

    pub fn allows(&mut self, token: Token) -> bool {
        let mut candidate = [sys::llama_token_data { id: token, logit: 0.0, p: 0.0 }];
        self.apply(&mut candidate);
        candidate[0].logit == 0.0
    }

    /// What takes the place of an end token that came before a required call. Left to choose again, a model that has
    /// finished only rambles.
    pub fn instead_of(&mut self, token: Token) -> Option<Token> {
        self.awaited.filter(|&opener| self.model.ends_turn(token) && self.allows(opener))
    }

    /// Sets the logit of every token that cannot come next to minus infinity.
    pub fn mask(&mut self, logits: &mut [f32]) {
        let mut candidates: Vec<_> =
            logits.iter().zip(0..).map(|(&logit, id)| sys::llama_token_data { id, logit, p: 0.0 }).collect();
        self.apply(&mut candidates);
        logits.iter_mut().zip(candidates).for_each(|(logit, candidate)| *logit = candidate.logit);
    }

    fn apply(&mut self, candidates: &mut [sys::llama_token_data]) {
        let (data, size) = (candidates.as_mut_ptr(), candidates.len());
        let mut array = sys::llama_token_data_array { data, size, selected: -1, sorted: false };
        // SAFETY: a grammar only rewrites logits in place.
        unsafe { sys::llama_sampler_apply(self.raw.as_ptr(), &mut array) }
    }

    pub fn accept(&mut self, token: Token) -> Result<()> {
        self.awaited.take_if(|opener| *opener == token);
        if self.thinking.as_mut().is_some_and(|thinking| thinking.read(&self.model.piece(token, true))) {
            return Ok(());
        }
        // SAFETY: the shim catches the exception of a grammar that has run out of ways to go on.
        shim_status(unsafe { sys::common_shim_sampler_accept_raw(self.raw.as_ptr(), token) })
    }
}

impl Drop for Grammar {
    fn drop(&mut self) {
        unsafe { sys::llama_sampler_free(self.raw.as_ptr()) }
    }
}

fn compile(rendered: &Rendered, model: &Model) -> Result<NonNull<sys::llama_sampler>> {
    let (source, root) = (CString::new(&*rendered.grammar)?, c"root".as_ptr());
    let tokens: Vec<_> = rendered.triggers.iter().filter(|t| t.kind == "token").map(|t| t.token).collect();
    let patterns: Vec<_> = rendered.triggers.iter().filter_map(pattern).map(CString::new).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = patterns.iter().map(|pattern| pattern.as_ptr()).collect();
    // SAFETY: the sampler copies all but the vocabulary, which `Grammar` keeps alive.
    explained(|| unsafe {
        NonNull::new(if rendered.triggers.is_empty() {
            sys::llama_sampler_init_grammar(model.vocab(), source.as_ptr(), root)
        } else {
            let (vocab, source, patterns) = (model.vocab(), source.as_ptr(), pointers.as_mut_ptr());
            let count = pointers.len();
            sys::llama_sampler_init_grammar_lazy_patterns(
                vocab,
                source,
                root,
                patterns,
                count,
                tokens.as_ptr(),
                tokens.len(),
            )
        })
    })
}

fn pattern(trigger: &Trigger) -> Option<String> {
    let escaped = |c: char| r".^$|()*+?[]{}\".contains(c).then_some('\\').into_iter().chain([c]);
    match &*trigger.kind {
        "word" => Some(trigger.value.chars().flat_map(escaped).collect()),
        "pattern" => Some(trigger.value.clone()),
        "pattern_full" => Some(format!("^(?:{})$", trigger.value)),
        _ => None,
    }
}

/// Follows the reasoning tags, because a model that muses about a tool call has not begun one.
struct Thinking {
    start: String,
    ends: Vec<String>,
    text: Vec<u8>,
    inside: bool,
}

impl Thinking {
    /// Returns whether the text now ends inside reasoning.
    fn read(&mut self, bytes: &[u8]) -> bool {
        for &byte in bytes {
            self.text.push(byte);
            let closes = |tag: &String| self.text.ends_with(tag.trim().as_bytes());
            self.inside = if self.inside { !self.ends.iter().any(closes) } else { closes(&self.start) };
        }
        self.inside
    }
}
