//! Drafting heads: small networks that read the model's hidden states and guess its next tokens.

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::{BackendFailed, Batch, Context, ContextOptions, Extent, Guess, Model, Token, explained, sys};

/// The architectures whose graphs set `t_layer_inp` in the pinned llama.cpp. It aborts if a head reads any other's layers.
const SHOW_THEIR_LAYERS: &str = "bailingmoe3 clef deepseek4 deepseek41 flint gemma4 gpt-oss granite granite_swa \
    granitehybrid granitemoe graniteswitch hunyuan-dense hunyuan_vl k2-horizon lfm2 lfm2moe llama maion-coder mimo2 minicpm \
    minimax-01 minimax-m2 mistral-large4 muse-glimmer muse-spark nanbeige nemotron_h nemotron_h_moe qwen3 qwen35 qwen35moe \
    qwen3moe qwen3next qwen4exp sensenova_u1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadKind {
    Mtp,
    Eagle3,
    /// Guesses a whole block of tokens in one pass, each by itself.
    DFlash,
    /// DFlash, with a selector that finds the best path through the candidates for each place.
    DFlash2,
    /// DFlash, with a Markov head that makes each guess depend on the one before.
    DSpark,
}

impl HeadKind {
    /// The kind of head that a file holds, if it is one.
    pub fn of(weights: &Model) -> Option<Self> {
        match &*weights.architecture() {
            "eagle3" => Some(Self::Eagle3),
            "dflash" if selector_width(weights) > 0 => Some(Self::DFlash2),
            "dflash" if weights.has_markov_head() => Some(Self::DSpark),
            "dflash" => Some(Self::DFlash),
            _ => weights.is_mtp_only().then_some(Self::Mtp),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mtp => "mtp",
            Self::Eagle3 => "eagle3",
            Self::DFlash => "dflash",
            Self::DFlash2 => "dflash2",
            Self::DSpark => "dspark",
        }
    }

    pub fn drafts_blocks(self) -> bool {
        matches!(self, Self::DFlash | Self::DFlash2 | Self::DSpark)
    }

    /// The row of a block that holds its first guess. Row 0 is the anchor, the last token of the text.
    fn first_row(self, weights: &Model) -> usize {
        let from_anchor = weights.metadata("dflash.sample_from_anchor").is_none_or(|value| value == "true");
        usize::from(!(self == Self::DSpark && from_anchor))
    }

    /// The longest draft that it was trained for, if it has one.
    pub fn longest_draft(self, weights: &Model) -> Option<usize> {
        let block: usize = weights.metadata("dflash.block_size").and_then(|size| size.parse().ok()).unwrap_or(16);
        self.drafts_blocks().then(|| block.saturating_sub(self.first_row(weights)))
    }
}

/// How many candidates for each place a DFlash2 selector compares.
fn selector_width(weights: &Model) -> usize {
    unsafe { sys::llama_model_dflash_selector_top_k(weights.raw()) as usize }
}

pub struct Head {
    session: NonNull<sys::mtp_session>,
    context: Context,
    kind: HeadKind,
    length: usize,
    /// For each sequence, how many tokens the session has drafted and not yet heard the fate of.
    pending: Vec<usize>,
}

impl Head {
    /// The memory of a head that drafts up to `length` tokens for `target`. For MTP, `weights` may be the target's own.
    pub fn context(kind: HeadKind, weights: &Arc<Model>, target: &Context, length: usize) -> Result<Context> {
        if !Arc::ptr_eq(weights, target.model()) {
            check_fit(kind, weights, target.model())?;
        }
        // EAGLE-3's encoder has an output for every token that it reads.
        let outputs =
            if kind == HeadKind::Eagle3 { target.options().batch } else { (length + 1) * target.options().sequences };
        let options = ContextOptions { rollback: 0, outputs, ..target.options() };
        Context::create(weights, options, Some(target), |params| {
            params.ctx_other = target.raw();
            if kind == HeadKind::Mtp {
                params.ctx_type = sys::LLAMA_CONTEXT_TYPE_MTP;
            }
            params.n_outputs_max_per_seq = if kind.drafts_blocks() { length as u32 + 1 } else { 1 };
        })
    }

    /// `context` comes from [`Self::context`], with the same arguments.
    pub fn new(kind: HeadKind, context: Context, target: &Context, length: usize) -> Result<Self> {
        // The binding has no session for DSpark. A DFlash session runs the same graph, but it leaves out the anchor's
        // row, so `draft` reads the rows itself.
        let (session_type, session_length) = match kind {
            HeadKind::Mtp => (sys::MTP_SPEC_TYPE_MTP, length),
            HeadKind::Eagle3 => (sys::MTP_SPEC_TYPE_EAGLE3, length),
            _ => (sys::MTP_SPEC_TYPE_DFLASH, (length + kind.first_row(context.model()) - 1).max(1)),
        };
        let sequences = context.options().sequences;
        let config = sys::mtp_session_config {
            n_seq: sequences as u32,
            n_draft_max: session_length as i32,
            n_min: 0,
            p_min: 0.0,
            spec_type: session_type as i32,
        };
        // SAFETY: `context` keeps the target alive, and is dropped after the session.
        let session =
            explained(|| NonNull::new(unsafe { sys::mtp_session_new(target.raw(), context.raw(), &config) }))?;
        Ok(Self { session, context, kind, length, pending: vec![0; sequences] })
    }

    pub fn kind(&self) -> HeadKind {
        self.kind
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// EAGLE-3 pairs the hidden state at one position with the token at the next, so its memory is one behind.
    fn lag(&self) -> usize {
        (self.kind == HeadKind::Eagle3).into()
    }

    /// Prepares for a prompt that continues at `position`. After a gap the head starts afresh, and only guesses worse.
    pub fn resume(&mut self, sequence: usize, position: usize) {
        self.forget(sequence, position);
        if self.context.end(sequence) + self.lag() < position {
            self.context.clear(sequence);
        }
    }

    /// Shows the head the target's last pass, or the leading rows of it.
    pub fn observe(&mut self, batch: &Batch) -> Result<()> {
        // Accepting sets the session to the row after the accepted tokens, and it takes no more than it drafted. If
        // another drafter carried the draft further, it must be told before it sees the rows, and then keeps the last.
        if let [sequence] = batch.sequences().collect::<Vec<_>>()[..]
            && batch.len() > 1 + self.pending[sequence]
        {
            self.accept(sequence, batch.len());
        }
        let session = self.session.as_ptr();
        // SAFETY: the rows are those that the target has just decoded.
        let process = || batch.with_raw(|raw| unsafe { sys::mtp_session_process(session, &raw) });
        if self.context.on_free_cores(process) {
            return Ok(());
        }
        // Its memory did not join up with these positions, which an empty memory always does.
        batch.sequences().for_each(|sequence| self.context.clear(sequence));
        explained(|| process().then_some(())).context(BackendFailed).context("the drafting head failed")
    }

    /// Guesses what follows `last`, the token at `position`. `settle` must follow before the next call.
    pub fn draft(&mut self, sequence: usize, position: usize, last: Token) -> Result<Vec<Guess>> {
        let mut tokens = vec![0; self.length];
        let mut count = tokens.len() as i32;
        let session = self.session.as_ptr();
        let draft = || {
            // SAFETY: the buffer holds `count` tokens. On failure `count` is 0.
            unsafe {
                sys::mtp_session_draft(session, sequence as i32, position as i32, last, tokens.as_mut_ptr(), &mut count)
            };
            (count > 0).then_some(())
        };
        let drafted = self.context.on_free_cores(|| explained(draft));
        self.forget(sequence, position.saturating_sub(self.lag()));
        drafted?;
        tokens.truncate(count as usize);
        self.pending[sequence] = tokens.len();
        let rows = self.kind.first_row(self.context.model())..=tokens.len();
        Ok(match self.kind {
            HeadKind::Mtp | HeadKind::Eagle3 => tokens.into_iter().map(Guess::unrated).collect(),
            HeadKind::DFlash | HeadKind::DSpark => rows.map_while(|row| self.read_row(row)).take(self.length).collect(),
            HeadKind::DFlash2 => self.rate_path(&tokens),
        })
    }

    /// The best of the candidates that the back end kept for one row of the block.
    fn read_row(&self, row: usize) -> Option<Guess> {
        let (raw, row) = (self.context.raw(), row as i32);
        // SAFETY: the row was part of the last pass. Where the back end kept no candidates, both arrays cover the
        // vocabulary.
        let (tokens, logits) = unsafe {
            let count = match sys::llama_get_sampled_logits_count_ith(raw, row) {
                0 => self.context.model().vocabulary_size(),
                count => count as usize,
            };
            let tokens = NonNull::new(sys::llama_get_sampled_candidates_ith(raw, row))?;
            let logits = NonNull::new(sys::llama_get_logits_ith(raw, row))?;
            (slice::from_raw_parts(tokens.as_ptr(), count), slice::from_raw_parts(logits.as_ptr(), count))
        };
        let best = Guess::from_logits(logits, None)?;
        Some(Guess { token: tokens[best.token as usize], ..best })
    }

    /// Rates the path that the session took through a DFlash2 lattice. A row holds its candidates, then their scores
    /// after each candidate of the row before.
    fn rate_path(&self, path: &[Token]) -> Vec<Guess> {
        let (width, candidates) = (self.context.model().width(), selector_width(self.context.model()));
        // SAFETY: the session has just read these rows, and would have aborted without them.
        let lattice = unsafe {
            slice::from_raw_parts(sys::llama_get_embeddings_nextn(self.context.raw()), (1 + path.len()) * width)
        };
        let (mut guesses, mut chosen) = (Vec::new(), 0);
        for (row, &token) in lattice.chunks(width).skip(1).zip(path) {
            let Some(best) = Guess::from_logits(&row[(1 + chosen) * candidates..][..candidates], None) else { break };
            chosen = best.token as usize;
            debug_assert_eq!(row[chosen] as Token, token, "the lattice is laid out otherwise");
            guesses.push(Guess { token, ..best });
        }
        guesses
    }

    /// Ends a step in which `accepted` drafted tokens held, leaving the target at `position`.
    pub fn settle(&mut self, sequence: usize, accepted: usize, position: usize) {
        self.accept(sequence, accepted);
        self.forget(sequence, position.saturating_sub(self.lag()));
    }

    fn accept(&mut self, sequence: usize, accepted: usize) {
        let accepted = accepted.min(std::mem::take(&mut self.pending[sequence]));
        // SAFETY: refused, harmlessly, when the head made no draft in this step.
        unsafe { sys::mtp_session_accept(self.session.as_ptr(), sequence as i32, accepted as u16) };
    }

    fn forget(&mut self, sequence: usize, position: usize) {
        if self.context.truncate(sequence, position).is_err() {
            self.context.clear(sequence);
        }
    }

    pub fn save(&self, sequence: usize) -> Vec<u8> {
        self.context.save(sequence, Extent::Whole)
    }

    pub fn restore(&mut self, sequence: usize, state: &[u8]) {
        self.context.clear(sequence);
        if self.context.restore(sequence, Extent::Whole, state).is_err() {
            self.context.clear(sequence);
        }
    }
}

impl Drop for Head {
    fn drop(&mut self) {
        unsafe { sys::mtp_session_free(self.session.as_ptr()) }
    }
}

/// llama.cpp aborts the process on these mismatches, so they are caught first.
fn check_fit(kind: HeadKind, head: &Model, target: &Model) -> Result<()> {
    let architecture = head.architecture();
    let wanted = match kind {
        HeadKind::Mtp => target.architecture(),
        HeadKind::Eagle3 => "eagle3".into(),
        _ => "dflash".into(),
    };
    ensure!(architecture == wanted, "its architecture is {architecture:?}, not {wanted:?}");
    let stated_width = head.metadata("eagle3.target_hidden_size").and_then(|width| width.parse().ok());
    let width = stated_width.unwrap_or(head.width());
    ensure!(width == target.width(), "it reads hidden states of width {width}; the model's are {}", target.width());
    let (ours, theirs) = (head.vocabulary_size(), target.vocabulary_size());
    ensure!(ours == theirs, "its vocabulary has {ours} tokens; the model's has {theirs}");
    head.check_vocabulary(target)?;
    if kind == HeadKind::Mtp {
        let [ours, theirs] = [head, target].map(|model| unsafe { sys::llama_model_n_embd_out(model.raw()) });
        ensure!(ours == theirs, "it reads hidden states of width {ours}; the model's are {theirs}");
        ensure!(head.has_mtp(), "llama.cpp cannot run the MTP layers of {architecture:?}");
        return Ok(());
    }
    let target_architecture = target.architecture();
    ensure!(
        SHOW_THEIR_LAYERS.split_whitespace().any(|name| name == target_architecture),
        "llama.cpp shows no head the hidden states of a {target_architecture:?} model"
    );
    if kind == HeadKind::DSpark {
        ensure!(head.metadata("dflash.block_size").is_some(), "it does not state the size of its blocks");
    }
    ensure!(kind.longest_draft(head) != Some(0), "its blocks have no room for a draft");
    // SAFETY: the model owns an array of that many layer numbers.
    let layers: Vec<i32> = unsafe {
        let (start, count) =
            (sys::llama_model_target_layer_ids(head.raw()), sys::llama_model_target_layer_ids_n(head.raw()));
        (0..count as usize).map(|index| *start.add(index)).collect()
    };
    ensure!(!layers.is_empty(), "it names no layer of the model to read");
    // EAGLE-3 may also read the output of the last layer.
    let readable = 0..(target.layers() + usize::from(kind == HeadKind::Eagle3)) as i32;
    for layer in layers {
        ensure!(readable.contains(&layer), "it reads layer {layer}; the model has {} layers", target.layers());
    }
    Ok(())
}
