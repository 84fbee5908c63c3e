//! The catalogue of a cell's figures: what each is called, where it comes from and how it is written.

use super::number;
use crate::model::Cell;

#[derive(Clone, Copy)]
pub struct Figure {
    /// A line break marks where a terminal may fold it.
    pub title: &'static str,
    of: fn(&Cell) -> Option<f64>,
    pub show: fn(Option<f64>) -> String,
}

impl Figure {
    const fn new(title: &'static str, of: fn(&Cell) -> Option<f64>, show: fn(Option<f64>) -> String) -> Self {
        Self { title, of, show }
    }

    pub const fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }

    pub fn of(self, cell: &Cell) -> Option<f64> {
        (self.of)(cell)
    }

    pub fn shown(self, cell: &Cell) -> String {
        (self.show)(self.of(cell))
    }
}

pub const PROMPT_TOKENS: Figure =
    Figure::new("Prompt\ntokens", |cell| Some(cell.figures.prompt_tokens? as f64), number::whole);
pub const CACHED_TOKENS: Figure =
    Figure::new("Cached\ntokens", |cell| Some(cell.figures.cached_tokens? as f64), number::whole);
pub const REUSABLE_TOKENS: Figure =
    Figure::new("Reusable\ntokens", |cell| Some(cell.figures.reusable_tokens? as f64), number::whole);
pub const LOST: Figure = Figure::new("Lost", |cell| cell.figures.lost_s.filter(|&lost| lost > 0.0), number::seconds);
pub const OUTPUT_TOKENS: Figure =
    Figure::new("Output\ntokens", |cell| Some(cell.figures.output_tokens? as f64), number::whole);
pub const TTFT: Figure = Figure::new("TTFT", |cell| cell.figures.ttft_s, number::seconds);
pub const PREFILL: Figure = Figure::new("Prefill\ntok/s", |cell| cell.figures.prefill_tok_s, number::rate);
pub const DECODE: Figure = Figure::new("Decode\ntok/s", |cell| cell.figures.decode_tok_s, number::rate);
pub const OWN_DECODE: Figure =
    Figure::new("Decode tok/s,\nown clock", |cell| cell.figures.engine_decode_tok_s, number::rate);
pub const TOKEN_GAP_P50: Figure = Figure::new("Token gap\np50", |cell| cell.figures.token_gap_p50_s, number::seconds);
pub const TOKEN_GAP_P95: Figure = Figure::new("Token gap\np95", |cell| cell.figures.token_gap_p95_s, number::seconds);
pub const END_TO_END: Figure = Figure::new("End\nto end", |cell| cell.figures.e2e_s, number::seconds);
pub const TOTAL: Figure = Figure::new("Total\ntok/s", |cell| cell.figures.total_tok_s, number::rate);
pub const ACCEPTED: Figure = Figure::new("Accepted", |cell| cell.figures.acceptance_rate, number::percent);
pub const ACCEPTANCE_LENGTH: Figure =
    Figure::new("Acceptance\nlength", |cell| cell.figures.acceptance_length, number::decimal);
pub const STEP: Figure = Figure::new("Step, ms", |cell| cell.figures.step_ms, number::rate);
pub const PEAK_MEMORY: Figure = Figure::new("Peak\nmemory", |cell| cell.figures.peak_memory_mib, number::memory);
pub const ENERGY: Figure = Figure::new("Joules\na token", |cell| cell.figures.energy_j_per_token, number::decimal);
pub const CONCURRENCY_REACHED: Figure =
    Figure::new("Reached\nat once", |cell| cell.load.concurrency_reached.map(f64::from), number::whole);
pub const TTFT_P50: Figure = Figure::new("TTFT\np50", |cell| cell.load.first_output_p50_s, number::seconds);
pub const TTFT_P95: Figure = Figure::new("TTFT\np95", |cell| cell.load.first_output_p95_s, number::seconds);
pub const WITHIN_LIMITS: Figure = Figure::new("Within\nlimits", |cell| cell.load.within_limits, number::percent);
pub const GPU_MEMORY: Figure = Figure::new("GPU\nMiB", |cell| cell.load.gpu_used_peak_mib, number::whole);
pub const DECODE_P50: Figure = Figure::new("Decode\ntok/s", |cell| cell.load.decode_tok_s_p50, number::rate);
/// Without reasoning, the first visible output is the first output, and is not shown twice.
pub const VISIBLE_P95: Figure = Figure::new(
    "Visible\np95",
    |cell| cell.load.first_visible_p95_s.filter(|&p95| Some(p95) != cell.load.first_output_p95_s),
    number::seconds,
);

/// The columns of the page's table of every cell.
pub const ON_THE_PAGE: [Figure; 14] = [
    PROMPT_TOKENS,
    OUTPUT_TOKENS,
    TTFT,
    PREFILL,
    DECODE,
    OWN_DECODE,
    TOKEN_GAP_P50,
    TOKEN_GAP_P95,
    END_TO_END,
    TOTAL,
    ACCEPTANCE_LENGTH,
    STEP,
    PEAK_MEMORY,
    ENERGY,
];
/// The columns of the terminal's table of a workload under load, after the time to the first token.
pub const UNDER_LOAD: [Figure; 8] =
    [TTFT_P95, VISIBLE_P95, WITHIN_LIMITS, GPU_MEMORY, DECODE_P50, TOKEN_GAP_P50, TOKEN_GAP_P95, TOTAL];
