//! Drafting heads: small networks that read the model's hidden states and guess its next tokens.

use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::{BackendFailed, Batch, Context, ContextOptions, Extent, Model, Token, explained, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadKind {
    Mtp,
    Eagle3,
    DFlash,
}

impl HeadKind {
    /// The kind of head that a file holds, if it is one.
    pub fn of(weights: &Model) -> Option<Self> {
        let by_architecture =
            [Self::DFlash, Self::Eagle3].into_iter().find(|kind| kind.name() == weights.architecture());
        by_architecture.or(weights.is_mtp_only().then_some(Self::Mtp))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mtp => "mtp",
            Self::Eagle3 => "eagle3",
            Self::DFlash => "dflash",
        }
    }
}

pub struct Head {
    session: NonNull<sys::mtp_session>,
    context: Context,
    kind: HeadKind,
    length: usize,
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
            if kind == HeadKind::Mtp {
                params.ctx_type = sys::LLAMA_CONTEXT_TYPE_MTP;
            }
            // DFlash samples a whole block in one pass.
            params.n_outputs_max_per_seq = if kind == HeadKind::DFlash { length as u32 + 1 } else { 1 };
        })
    }

    /// `context` comes from [`Self::context`], with the same arguments.
    pub fn new(kind: HeadKind, context: Context, target: &Context, length: usize) -> Result<Self> {
        let session_type = match kind {
            HeadKind::Mtp => sys::MTP_SPEC_TYPE_MTP,
            HeadKind::Eagle3 => sys::MTP_SPEC_TYPE_EAGLE3,
            HeadKind::DFlash => sys::MTP_SPEC_TYPE_DFLASH,
        };
        let config = sys::mtp_session_config {
            n_seq: context.options().sequences as u32,
            n_draft_max: length as i32,
            n_min: 0,
            p_min: 0.0,
            spec_type: session_type as i32,
        };
        // SAFETY: `context` keeps the target alive, and is dropped after the session.
        let session =
            explained(|| NonNull::new(unsafe { sys::mtp_session_new(target.raw(), context.raw(), &config) }))?;
        Ok(Self { session, context, kind, length })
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
        let session = self.session.as_ptr();
        // SAFETY: the rows are those that the target has just decoded.
        let process = || batch.with_raw(|raw| unsafe { sys::mtp_session_process(session, &raw) });
        if process() {
            return Ok(());
        }
        // Its memory did not join up with these positions, which an empty memory always does.
        batch.sequences().for_each(|sequence| self.context.clear(sequence));
        explained(|| process().then_some(())).context(BackendFailed).context("the drafting head failed")
    }

    /// Guesses what follows `last`, the token at `position`. `settle` must follow before the next call.
    pub fn draft(&mut self, sequence: usize, position: usize, last: Token) -> Result<Vec<Token>> {
        let mut tokens = vec![0; self.length];
        let mut count = tokens.len() as i32;
        let session = self.session.as_ptr();
        let drafted = explained(|| {
            // SAFETY: the buffer holds `count` tokens. On failure `count` is 0.
            unsafe {
                sys::mtp_session_draft(session, sequence as i32, position as i32, last, tokens.as_mut_ptr(), &mut count)
            };
            (count > 0).then_some(())
        });
        self.forget(sequence, position.saturating_sub(self.lag()));
        tokens.truncate(count as usize);
        drafted.map(|()| tokens)
    }

    /// Ends a step in which `accepted` drafted tokens held, leaving the target at `position`.
    pub fn settle(&mut self, sequence: usize, accepted: usize, position: usize) {
        // SAFETY: refused, harmlessly, when the head made no draft in this step.
        unsafe { sys::mtp_session_accept(self.session.as_ptr(), sequence as i32, accepted as u16) };
        self.forget(sequence, position.saturating_sub(self.lag()));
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
    let wanted = if kind == HeadKind::Mtp { target.architecture() } else { kind.name().into() };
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
