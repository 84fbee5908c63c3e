//! Finds how many bytes of padding bring a case to its length, by a server's own count. The caller does the asking.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::case::Case;
use super::padding::{PERIOD_BYTES, Padding};
use crate::hash;
use crate::model::{Marker, Measure, Prompt, format_length};

/// A first guess, on the low side so that no early prompt is longer than the case.
const FIRST_BYTES_PER_TOKEN: f64 = 2.75;
/// No tokenizer does better on real text. A count that implies more is not a count of this prompt.
const MAX_BYTES_PER_TOKEN: f64 = 16.0;
const MAX_COUNTS: usize = 10;
/// Counting stops at the first share of the target, and fails beyond the second.
const AIM: f64 = 0.002;
const TOLERANCE: f64 = 0.01;
const MAX_SAMPLES: usize = 8;
/// Decides how much of the padding the samples are spread over.
const TYPICAL_BYTES_PER_TOKEN: f64 = 4.0;
/// A prompt shorter than this many tokens may end anywhere in the first prose or code, which differ in density. So the
/// padding's start is then counted up to each of these bytes.
const FINE_BELOW: u64 = 2048;
const FINE_CUTS: [usize; 13] = [250, 500, 625, 750, 1000, 1500, 2000, 2500, 3000, 3500, 4000, 4500, 2 * PERIOD_BYTES];

/// The bytes of padding that bring `case` within 1% of its length. `count` gives the tokens of a whole prompt.
pub async fn by_counting(
    case: &Case,
    seed: u64,
    marker: &str,
    mut count: impl AsyncFnMut(&Prompt) -> Result<u64>,
) -> Result<usize> {
    let case = case.sizing_case();
    if !case.needs_sizing() {
        return Ok(0);
    }
    let unpadded = count(&case.prompt(marker, Padding { seed, bytes: 0 })).await?;
    let target = target(case, unpadded)?;
    let capacity = case.sweep.filler.capacity();
    let miss = |tokens: u64| tokens.abs_diff(target) as f64;
    let allowed = (TOLERANCE * target as f64).max(1.0);
    let close_enough = (AIM * target as f64).max(2.0).min(allowed);
    let (mut bytes, mut tokens, mut bytes_per_token) = (0, unpadded, FIRST_BYTES_PER_TOKEN);
    let mut best = (bytes, tokens);
    for _ in 0..MAX_COUNTS {
        let step = (target as f64 - tokens as f64) * bytes_per_token;
        let next = ((bytes as f64 + step).round() as usize).min(capacity);
        if miss(tokens) <= close_enough || next == bytes {
            break;
        }
        let counted = count(&case.prompt(marker, Padding { seed, bytes: next })).await?;
        // The slope of the last step, which follows an uneven corpus.
        let slope = (next as f64 - bytes as f64) / (counted as f64 - tokens as f64);
        if slope > 0.0 && slope.is_finite() {
            bytes_per_token = slope.min(MAX_BYTES_PER_TOKEN);
        }
        (bytes, tokens) = (next, counted);
        check_growth(bytes, tokens.saturating_sub(unpadded))?;
        if miss(tokens) < miss(best.1) {
            best = (bytes, tokens);
        }
    }
    match best {
        (bytes, tokens) if miss(tokens) <= allowed => Ok(bytes),
        (bytes, _) if bytes == capacity => Err(corpus_too_short(case)),
        (_, tokens) => bail!("no padding brings {} to {target} tokens; the nearest count was {tokens}", case.info.id),
    }
}

/// What short probes have shown of a server that counts only the prompts that it answers.
#[derive(Debug, Clone)]
pub struct Calibration {
    /// The task with no padding, and with one byte of it, which brings the padding's frame.
    unpadded: u64,
    framed: u64,
    /// The start of the padding, stretch by stretch.
    head: Vec<Stretch>,
    /// Samples from all over the padding, together. Their density holds for whatever follows the head.
    pooled: Stretch,
}

#[derive(Debug, Clone, Copy, Default)]
struct Stretch {
    bytes: usize,
    tokens: u64,
}

impl Stretch {
    fn bytes_for(self, tokens: u64) -> usize {
        (tokens as f64 * self.bytes as f64 / self.tokens.max(1) as f64).round() as usize
    }
}

impl Calibration {
    /// Sends the unpadded task twice, and then probes of at most about 1,500 tokens, each under a marker of its own.
    /// `probe` gives the server's count of a prompt. The result serves every case of the same task.
    pub async fn measure(case: &Case, seed: u64, mut probe: impl AsyncFnMut(&Prompt) -> Result<u64>) -> Result<Self> {
        let case = case.sizing_case();
        let mut probes = 0;
        let mut marker = || {
            probes += 1;
            probe_marker(seed, probes)
        };
        let unpadded = probe(&case.prompt(&marker(), Padding { seed, bytes: 0 })).await?;
        let framed = probe(&case.prompt(&marker(), Padding { seed, bytes: 1 })).await?;

        let bytes = (case.sweep.longest as f64 * TYPICAL_BYTES_PER_TOKEN) as usize;
        let text = case.sweep.filler.text(Padding { seed, bytes });
        // With the same first byte as `framed`, so that what lies between the two is padding alone.
        let empty = probe(&bare_prompt(&marker(), &text[..text.floor_char_boundary(1)])).await?;
        let mut count = async |start: usize, end: usize| {
            let sample = &text[text.floor_char_boundary(start)..text.floor_char_boundary(end)];
            let tokens = probe(&bare_prompt(&marker(), sample)).await?.saturating_sub(empty);
            check_growth(sample.len(), tokens).map(|()| Stretch { bytes: sample.len(), tokens })
        };

        let cuts = if case.sweep.shortest < FINE_BELOW { &FINE_CUTS[..] } else { &[PERIOD_BYTES] };
        let (mut head, mut pooled) = (Vec::new(), Stretch::default());
        for &end in cuts {
            if pooled.bytes < text.len() {
                let start = count(0, end).await?;
                let tokens = start.tokens.saturating_sub(pooled.tokens);
                head.push(Stretch { bytes: start.bytes - pooled.bytes, tokens });
                pooled = start;
            }
        }
        let periods = text.len() / PERIOD_BYTES;
        let samples = periods.min(MAX_SAMPLES);
        for start in (1..samples).map(|index| index * periods / samples * PERIOD_BYTES) {
            let sample = count(start, start + PERIOD_BYTES).await?;
            pooled = Stretch { bytes: pooled.bytes + sample.bytes, tokens: pooled.tokens + sample.tokens };
        }
        Ok(Self { unpadded, framed, head, pooled })
    }

    /// The bytes of padding that bring `case` within 3% of its length.
    pub fn bytes_for(&self, case: &Case) -> Result<usize> {
        let case = case.sizing_case();
        if !case.needs_sizing() {
            return Ok(0);
        }
        let mut wanted = target(case, self.unpadded)?.saturating_sub(self.framed);
        let mut bytes = 0;
        for stretch in &self.head {
            let taken = wanted.min(stretch.tokens);
            bytes += stretch.bytes_for(taken);
            wanted -= taken;
        }
        bytes += self.pooled.bytes_for(wanted);
        if bytes > case.sweep.filler.capacity() { Err(corpus_too_short(case)) } else { Ok(bytes) }
    }
}

/// Twelve digits like a measured request's, so that it costs about as many tokens.
fn probe_marker(seed: u64, index: u32) -> String {
    hash::of_json(&("probe", seed, index)).bytes().take(12).map(|byte| char::from(b'0' + byte % 10)).collect()
}

fn bare_prompt(marker: &str, text: &str) -> Prompt {
    let message = json!({"role": "user", "content": format!("{text}\n\nReply with one word.")});
    let mut prompt = Prompt { messages: vec![message], ..Prompt::default() };
    prompt.mark(Marker::Digits, marker);
    prompt
}

/// The length of the whole prompt. A task that is longer by itself is an error, never a wrong length. Only a trace's
/// shortest requests are sent as the bare task, since to leave them out would change the arrivals.
fn target(case: &Case, unpadded: u64) -> Result<u64> {
    let context = case.info.context.unwrap_or(0);
    let fits = case.sweep.traced
        || case.sweep.measure == Measure::Padding
        || unpadded as f64 <= context as f64 * (1.0 + TOLERANCE);
    ensure!(fits, "{} has {unpadded} tokens of its own, more than the context of {context}", case.info.task);
    Ok(case.sweep.measure.target(context, unpadded))
}

fn check_growth(bytes: usize, tokens: u64) -> Result<()> {
    ensure!(
        bytes as f64 <= (tokens + 16) as f64 * MAX_BYTES_PER_TOKEN,
        "the server counts {tokens} tokens for {bytes} bytes of padding, so it cuts prompts or does not count them"
    );
    Ok(())
}

fn corpus_too_short(case: &Case) -> anyhow::Error {
    let context = format_length(case.info.context.unwrap_or(0));
    anyhow::anyhow!("the corpus is too short for a context of {context}, and is never repeated; give a longer text")
}
