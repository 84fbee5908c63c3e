//! Forward passes, and the memory of the sequences that they extend.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::threads::{Meter, ThreadCount};
use super::{BackendFailed, Batch, Model, explained, has_logged_an_error, sys};
use crate::settings::{FlashAttention, KvType};

#[derive(Clone, Copy)]
pub struct ContextOptions {
    pub tokens_per_sequence: usize,
    pub sequences: usize,
    /// The most tokens in one pass.
    pub batch: usize,
    /// The most rows of logits in one pass.
    pub outputs: usize,
    /// How many tokens of the last pass a recurrent model must be able to take back.
    pub rollback: usize,
    pub threads: usize,
    pub flash_attention: FlashAttention,
    pub kv_type: KvType,
}

impl ContextOptions {
    /// Whether attention runs on `bench-kernels`, and not on a kernel of llama.cpp's.
    pub fn own_attention(&self, model: &Model) -> bool {
        super::cpu::has_own_kernels()
            && !model.on_gpu()
            && self.flash_attention == FlashAttention::Auto
            && self.kv_type == KvType::F16
    }

    /// Whether all sequences keep their keys in one cache, which lets any of them share a pass. Fused kernels skip the
    /// keys of other sequences. The plain kernel would compute them all, so there each sequence has its own cache.
    fn shares_cache(&self) -> bool {
        self.flash_attention != FlashAttention::Off
    }
}

/// How llama.cpp cuts a batch into trips through the weights. With neither rule, a batch takes one trip. With either,
/// a trip takes equally many tokens from each of its sequences.
#[derive(Clone, Copy, Default)]
pub struct Slicing {
    /// Only sequences with consecutive numbers share a trip.
    pub adjacent_only: bool,
    /// A run is never cut, because a recurrent model can take back only the tokens of its last trip.
    pub whole_runs: bool,
}

/// How much of a sequence's memory to save or restore.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    /// Only what cannot be cut back: recurrent state and sliding windows.
    Checkpoint,
}

impl Extent {
    fn flags(self) -> u32 {
        match self {
            Self::Whole => sys::LLAMA_STATE_SEQ_FLAGS_NONE,
            Self::Checkpoint => sys::LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY,
        }
    }
}

/// Owns a `llama_context`. Shared, so that a drafting head keeps alive the context that it reads.
pub(super) struct Handle {
    raw: NonNull<sys::llama_context>,
    /// `None` on a GPU. A drafter shares its parent's.
    threads: Option<Rc<Threads>>,
    model: Arc<Model>,
    _parent: Option<Rc<Handle>>,
    #[cfg(target_arch = "x86_64")]
    _kernels: Option<Box<super::kernels::Hook>>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing else points at it, and the fields that it uses are dropped afterwards.
        unsafe { sys::llama_free(self.raw.as_ptr()) }
    }
}

/// Without a pool of its own, ggml starts and joins its threads for every pass.
struct Threads {
    pool: *mut sys::ggml_threadpool,
    count: RefCell<ThreadCount>,
}

impl Threads {
    fn new(count: usize) -> Self {
        let pool = unsafe { sys::ggml_threadpool_new(&mut sys::ggml_threadpool_params_default(count as i32)) };
        Self { pool, count: RefCell::new(ThreadCount::new(count)) }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // SAFETY: every context that used the pool has been freed.
        unsafe { sys::ggml_threadpool_free(self.pool) }
    }
}

pub struct Context {
    handle: Rc<Handle>,
    options: ContextOptions,
}

impl Context {
    pub fn new(model: &Arc<Model>, options: ContextOptions) -> Result<Self> {
        Self::create(model, options, None, |_| {})
    }

    /// The memory of a draft model, which takes turns with `target` on the same threads.
    pub fn beside(target: &Context, model: &Arc<Model>, options: ContextOptions) -> Result<Self> {
        Self::create(model, options, Some(target), |_| {})
    }

    pub(super) fn create(
        model: &Arc<Model>,
        options: ContextOptions,
        parent: Option<&Context>,
        adjust: impl FnOnce(&mut sys::llama_context_params),
    ) -> Result<Self> {
        let mut params = parameters(&options)?;
        params.kv_unified = options.shares_cache();
        #[cfg(target_arch = "x86_64")]
        let kernels = match (options.own_attention(model), model.has_own_products()) {
            (false, false) => None,
            (attention, products) => Some(super::kernels::Hook::install(&mut params, attention, products)),
        };
        adjust(&mut params);
        // SAFETY: the handle keeps the model and the parent alive.
        let raw = explained(|| NonNull::new(unsafe { sys::llama_init_from_model(model.raw(), params) }))?;
        let threads = match parent {
            Some(parent) => parent.handle.threads.clone(),
            None if model.on_gpu() || model.is_outline() => None,
            None => Some(Rc::new(Threads::new(options.threads))),
        };
        if let Some(threads) = &threads {
            // SAFETY: the handle keeps the pool until the context is freed.
            unsafe { sys::llama_attach_threadpool(raw.as_ptr(), threads.pool, threads.pool) };
        }
        let handle = Handle {
            raw,
            threads,
            model: model.clone(),
            _parent: parent.map(|p| p.handle.clone()),
            #[cfg(target_arch = "x86_64")]
            _kernels: kernels,
        };
        let context = Self { handle: Rc::new(handle), options };
        ensure!(!context.memory().is_null(), "the model keeps no memory of earlier tokens, so it cannot write text");
        Ok(context)
    }

    pub(super) fn raw(&self) -> *mut sys::llama_context {
        self.handle.raw.as_ptr()
    }

    fn memory(&self) -> sys::llama_memory_t {
        unsafe { sys::llama_get_memory(self.raw()) }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.handle.model
    }

    pub fn options(&self) -> ContextOptions {
        self.options
    }

    /// How many tokens of the last pass `truncate` can take back.
    pub fn rollback(&self) -> usize {
        if self.model().is_recurrent() { unsafe { sys::llama_n_rs_seq(self.raw()) as usize } } else { usize::MAX }
    }

    pub fn slicing(&self) -> Slicing {
        Slicing { adjacent_only: !self.options.shares_cache(), whole_runs: self.model().is_recurrent() }
    }

    /// Runs one forward pass to its end.
    pub fn decode(&mut self, batch: &Batch) -> Result<()> {
        // SAFETY: llama.cpp validates tokens, positions and sequences.
        let pass = || batch.with_raw(|raw| unsafe { sys::llama_decode(self.raw(), raw) });
        self.on_free_cores(|| self.compute(pass)).context("the forward pass failed")
    }

    /// Runs passes of this context on no more threads than the machine has cores to spare.
    pub(super) fn on_free_cores<T>(&self, passes: impl FnOnce() -> T) -> T {
        let Some(threads) = &self.handle.threads else { return passes() };
        let count = threads.count.borrow().current() as i32;
        // SAFETY: the count is at most that of the pool.
        unsafe { sys::llama_set_n_threads(self.raw(), count, count) };
        let meter = Meter::start();
        let outcome = passes();
        threads.count.borrow_mut().record(meter);
        outcome
    }

    /// Runs `work`, which returns a status of `llama_decode`, and waits for the device. Metal reports a failed command
    /// buffer only by logging it, and leaves stale results behind, so a logged error is a failure whatever the status.
    pub(super) fn compute(&self, work: impl FnOnce() -> i32) -> Result<()> {
        let mut status = 0;
        let outcome = explained(|| {
            status = work();
            unsafe { sys::llama_synchronize(self.raw()) };
            (status == 0 && !has_logged_an_error()).then_some(())
        });
        // These two refuse a batch before any work is done.
        if matches!(status, -1 | 1) { outcome } else { outcome.context(BackendFailed) }
    }

    /// The logits of a row of the last batch, which must have asked for them.
    pub fn logits(&mut self, row: usize) -> &mut [f32] {
        let start = unsafe { sys::llama_get_logits_ith(self.raw(), row as i32) };
        assert!(!start.is_null(), "row {row} has no logits");
        // SAFETY: a row is one float a token, and stays in place until the next pass, which needs `&mut self`.
        unsafe { std::slice::from_raw_parts_mut(start, self.model().vocabulary_size()) }
    }

    /// The position after the last one that the sequence holds.
    pub fn end(&self, sequence: usize) -> usize {
        (unsafe { sys::llama_memory_seq_pos_max(self.memory(), sequence as i32) } + 1) as usize
    }

    /// Forgets `position` and all after it.
    pub fn truncate(&mut self, sequence: usize, position: usize) -> Result<()> {
        let done = unsafe { sys::llama_memory_seq_rm(self.memory(), sequence as i32, position as i32, -1) };
        ensure!(done, "the model's state cannot be taken back to position {position}");
        Ok(())
    }

    pub fn clear(&mut self, sequence: usize) {
        // Removing a whole sequence cannot fail.
        unsafe { sys::llama_memory_seq_rm(self.memory(), sequence as i32, -1, -1) };
    }

    pub fn save(&self, sequence: usize, extent: Extent) -> Vec<u8> {
        let (sequence, flags) = (sequence as i32, extent.flags());
        // SAFETY: the buffer has the size that llama.cpp asked for.
        unsafe {
            let mut state = vec![0; sys::llama_state_seq_get_size_ext(self.raw(), sequence, flags)];
            let size = sys::llama_state_seq_get_data_ext(self.raw(), state.as_mut_ptr(), state.len(), sequence, flags);
            state.truncate(size);
            state
        }
    }

    pub fn restore(&mut self, sequence: usize, extent: Extent, state: &[u8]) -> Result<()> {
        let (sequence, flags) = (sequence as i32, extent.flags());
        // SAFETY: llama.cpp checks the state against its length and against this context.
        let read =
            || unsafe { sys::llama_state_seq_set_data_ext(self.raw(), state.as_ptr(), state.len(), sequence, flags) };
        explained(|| (read() > 0).then_some(()))
    }
}

fn parameters(options: &ContextOptions) -> Result<sys::llama_context_params> {
    // llama.cpp pads each sequence to 256 cells; doing it here keeps its division from rounding a share down.
    let cells = options.tokens_per_sequence.next_multiple_of(256) * options.sequences;
    let kv_type = match options.kv_type {
        KvType::F32 => sys::GGML_TYPE_F32,
        KvType::F16 => sys::GGML_TYPE_F16,
        KvType::Bf16 => sys::GGML_TYPE_BF16,
        KvType::Q8_0 => sys::GGML_TYPE_Q8_0,
        KvType::Q4_0 => sys::GGML_TYPE_Q4_0,
    };
    Ok(sys::llama_context_params {
        n_ctx: i32::try_from(cells).context("context times streams is over 2^31 tokens")? as u32,
        n_batch: options.batch as u32,
        n_ubatch: options.batch as u32,
        n_seq_max: options.sequences as u32,
        n_rs_seq: options.rollback as u32,
        n_outputs_max: options.outputs.max(options.sequences).min(options.batch) as u32,
        n_threads: options.threads as i32,
        n_threads_batch: options.threads as i32,
        flash_attn_type: match options.flash_attention {
            FlashAttention::Auto => sys::LLAMA_FLASH_ATTN_TYPE_AUTO,
            FlashAttention::On => sys::LLAMA_FLASH_ATTN_TYPE_ENABLED,
            FlashAttention::Off => sys::LLAMA_FLASH_ATTN_TYPE_DISABLED,
        },
        type_k: kv_type,
        type_v: kv_type,
        no_perf: true,
        swa_full: false,
        ..unsafe { sys::llama_context_default_params() }
    })
}
