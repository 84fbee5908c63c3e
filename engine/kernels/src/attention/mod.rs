//! Attention over an F16 KV cache, on x86-64 CPUs with AVX2.
//!
//! Below 64 queries, llama.cpp's CPU kernel walks the whole cache once for each query and head, a key at a time. So a
//! draft of k tokens costs k steps' worth of attention, and at a few thousand tokens of context that is most of a step.
//! This kernel fetches each block of keys once, for all the queries and heads that read it.

mod block;
mod prompt;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use block::{BLOCK, Row};

/// Queries that share one walk through the cache. Their sums must stay in the CPU's own caches.
const TILE: usize = 64;
/// From this many queries on, turning the keys into integers costs less than it saves.
const MANY: usize = 24;

/// A contiguous vector for each token and head. Strides count elements.
#[derive(Clone, Copy)]
pub struct Vectors<T> {
    pub start: *const T,
    pub width: usize,
    pub tokens: usize,
    pub token_stride: usize,
    pub heads: usize,
    pub head_stride: usize,
}

impl<T> Vectors<T> {
    fn at(&self, token: usize, head: usize) -> *const T {
        self.start.wrapping_add(token * self.token_stride + head * self.head_stride)
    }
}

/// `output[query][head] = softmax(scale × query · keys + mask[query]) × values`. F16 numbers are given as their bits.
pub struct Attention {
    pub queries: Vectors<f32>,
    pub keys: Vectors<u16>,
    pub values: Vectors<u16>,
    /// For each query, a number for each key: minus infinity hides it.
    pub mask: Vectors<u16>,
    /// For each head, a score that takes part in the softmax but has no value. May be null.
    pub sinks: *const f32,
    pub scale: f32,
    pub output: *mut f32,
}

/// What the threads of one context share. It serves one `Attention` at a time.
pub struct Workspace {
    sums: Vec<Mutex<Sums>>,
    finished: AtomicUsize,
}

/// A softmax in progress, for each query of a tile and each head.
#[derive(Default)]
struct Sums {
    /// The largest score so far, in powers of two, and the sum of the weights relative to it.
    weights: Vec<[f32; 2]>,
    values: Vec<f32>,
}

impl Workspace {
    pub fn new(threads: usize) -> Self {
        Self { sums: (0..threads).map(|_| Mutex::default()).collect(), finished: AtomicUsize::new(0) }
    }

    fn sums(&self, thread: usize) -> MutexGuard<'_, Sums> {
        self.sums[thread].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Attention {
    /// Whether the kernel handles these shapes.
    pub fn fits(&self) -> bool {
        let Self { queries, keys, values, mask, .. } = self;
        keys.tokens.is_multiple_of(BLOCK)
            && keys.width.is_multiple_of(8)
            && values.width.is_multiple_of(16)
            && queries.heads.is_multiple_of(keys.heads)
            && (keys.width, keys.heads, keys.tokens) == (queries.width, values.heads, values.tokens)
            && (mask.heads, mask.width) == (1, keys.tokens)
            && mask.tokens >= queries.tokens
    }

    /// Does one thread's share. The output is complete when each of `threads` has returned. The work is cut into as
    /// many parts as the workspace has threads, so it rounds the same way when fewer of them run.
    ///
    /// # Safety
    /// `is_supported` and `fits` must hold, and the pointers must cover what their shapes say.
    pub unsafe fn run(&self, workspace: &Workspace, thread: usize, threads: usize) {
        let parts = workspace.sums.len();
        for part in (thread..parts).step_by(threads) {
            // SAFETY: the caller's promises.
            unsafe { self.run_part(workspace, part, parts) }
        }
    }

    unsafe fn run_part(&self, workspace: &Workspace, part: usize, parts: usize) {
        let count = self.queries.tokens;
        // SAFETY: the caller's promises, and each query's output is written by one thread.
        unsafe {
            if count >= TILE.min(4 * parts) && count >= parts {
                let tile = count.div_ceil(parts).min(TILE);
                let mut sums = workspace.sums(part);
                for first in (part * tile..count).step_by(parts * tile) {
                    let queries = first..count.min(first + tile);
                    self.accumulate(&mut sums, queries.clone(), 0, 1);
                    self.finish(&[&sums], queries);
                }
                return;
            }
            // Too few queries to go round: the threads divide the keys, and the last to finish merges their sums.
            self.accumulate(&mut workspace.sums(part), 0..count, part, parts);
            if workspace.finished.fetch_add(1, Ordering::AcqRel) + 1 == parts {
                workspace.finished.store(0, Ordering::Release);
                let all: Vec<_> = (0..parts).map(|part| workspace.sums(part)).collect();
                self.finish(&all.iter().map(|sums| &**sums).collect::<Vec<_>>(), 0..count);
            }
        }
    }

    /// Sums one of `parts` equal shares of the blocks that these queries can see.
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn accumulate(&self, sums: &mut Sums, queries: Range<usize>, part: usize, parts: usize) {
        let (heads, width) = (self.queries.heads, self.values.width);
        sums.weights.clear();
        sums.weights.resize(queries.len() * heads, [f32::MIN, 0.0]);
        sums.values.clear();
        sums.values.resize(queries.len() * heads * width, 0.0);

        // SAFETY: the mask has a number for every key.
        let sees = |query, key| unsafe { block::any_visible(self.mask.at(query, 0).add(key)) };
        let seen = |&key: &usize| queries.clone().rev().any(|query| sees(query, key));
        let blocks: Vec<_> = (0..self.keys.tokens).step_by(BLOCK).filter(seen).collect();
        let blocks = &blocks[blocks.len() * part / parts..blocks.len() * (part + 1) / parts];
        // Panels compute every query for a block, so they get none that belongs to one stream of many.
        let enough = MANY.max(queries.len() * 2 / 3);
        let is_popular = |&key: &usize| queries.clone().filter(|&query| sees(query, key)).count() >= enough;
        let (popular, blocks): (Vec<_>, Vec<_>) = blocks.iter().copied().partition(is_popular);
        if !popular.is_empty() {
            // SAFETY: the caller's promises.
            unsafe { self.accumulate_panels(sums, queries.clone(), &popular) };
        }

        let (weights, values) = (sums.weights.as_mut_ptr(), sums.values.as_mut_ptr());
        let group = heads / self.keys.heads;
        let (mut readers, mut rows) = (Vec::new(), Vec::new());
        for key in blocks {
            readers.clear();
            readers.extend(queries.clone().filter(|&query| sees(query, key)));
            for shared_head in 0..self.keys.heads {
                rows.clear();
                for &query in &readers {
                    rows.extend((shared_head * group..(shared_head + 1) * group).map(|head| {
                        let index = (query - queries.start) * heads + head;
                        Row {
                            query: self.queries.at(query, head),
                            mask: self.mask.at(query, 0).wrapping_add(key),
                            weights: weights.wrapping_add(index),
                            values: values.wrapping_add(index * width),
                        }
                    }));
                }
                let keys = Vectors { start: self.keys.at(key, shared_head), ..self.keys };
                let values = Vectors { start: self.values.at(key, shared_head), ..self.values };
                // SAFETY: a whole block starts at `key`, and each row has sums of its own.
                unsafe { block::attend(&rows, &keys, &values, self.scale) };
            }
        }
    }

    #[target_feature(enable = "avx2,fma")]
    unsafe fn finish(&self, parts: &[&Sums], queries: Range<usize>) {
        let (heads, width) = (self.queries.heads, self.values.width);
        // SAFETY: the output has a vector for each query and head, and no other thread has these queries.
        let output = unsafe {
            std::slice::from_raw_parts_mut(
                self.output.add(queries.start * heads * width),
                queries.len() * heads * width,
            )
        };
        for (index, output) in output.chunks_exact_mut(width).enumerate() {
            // SAFETY: there is a sink for each head, or none.
            let sink = if self.sinks.is_null() { f32::NEG_INFINITY } else { unsafe { *self.sinks.add(index % heads) } };
            let sink = sink * std::f32::consts::LOG2_E;
            let largest = parts.iter().map(|part| part.weights[index][0]).fold(sink, f32::max);
            let share = |part: &Sums| (part.weights[index][0] - largest).exp2();
            let total =
                parts.iter().map(|part| part.weights[index][1] * share(part)).sum::<f32>() + (sink - largest).exp2();
            output.fill(0.0);
            for part in parts.iter().filter(|_| total != 0.0) {
                let factor = share(part) / total;
                output.iter_mut().zip(&part.values[index * width..]).for_each(|(out, sum)| *out += sum * factor);
            }
        }
    }
}

#[cfg(test)]
mod tests;
