//! Records and manifests to order.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use statrs::distribution::{ContinuousCDF, Normal};

use crate::analysis::{CellIndex, Definitions, Summarizer, compare, rounds, stats};
use crate::model::{
    Arm, ArmIdentity, Batch, CaseInfo, Cell, Failure, Figures, Manifest, Outcome, Read, Record, RoundFigures, Summary,
    ToolCall,
};

pub const MS: u64 = 1_000_000;

#[track_caller]
pub fn assert_near(actual: impl Into<Option<f64>>, expected: f64) {
    let actual = actual.into().expect("a figure");
    assert!((actual - expected).abs() <= 1e-6 * expected.abs(), "{actual} is not {expected}");
}

/// Of the workload `w`.
pub fn manifest(arms: &[&str], cases: &[&str], rounds: u32) -> Manifest {
    let case = |id: &&str| CaseInfo { workload: "w".into(), id: (*id).into(), concurrency: 1, ..Default::default() };
    let mut manifest = Manifest {
        rounds,
        arms: arms.iter().map(|&name| ArmIdentity { name: name.into(), ..Default::default() }).collect(),
        cases: cases.iter().map(case).collect(),
        ..Default::default()
    };
    manifest.plan.arms = arms.iter().map(|&name| Arm { name: name.into(), ..Default::default() }).collect();
    manifest
}

pub fn summarize(manifest: &Manifest, records: impl IntoIterator<Item = Record>) -> Summary {
    derive(manifest, Definitions::TODAY, records)
}

pub fn derive(manifest: &Manifest, definitions: Definitions, records: impl IntoIterator<Item = Record>) -> Summary {
    let mut summarizer = Summarizer::new(manifest, definitions);
    records.into_iter().for_each(|record| summarizer.add(record));
    summarizer.finish(Vec::new(), &[])
}

/// A summary whose rounds are given as figures, which is far quicker than records for a simulation. `figures` gets the
/// places of the arm and the case, and the round. No arm drafts.
pub fn of_rounds(
    arms: &[&str],
    cases: &[&str],
    rounds: u32,
    mut figures: impl FnMut(usize, usize, u32) -> Option<Figures>,
) -> Summary {
    let mut summary = summarize(&manifest(arms, cases, rounds), []);
    summary.warnings.clear();
    for (case, cells) in summary.cells.chunks_mut(arms.len()).enumerate() {
        for (arm, cell) in cells.iter_mut().enumerate() {
            for round in 1..=rounds {
                let measured = figures(arm, case, round);
                let (failed, figures) = (measured.is_none().into(), measured.unwrap_or_default());
                cell.rounds.push(RoundFigures { round, requests: 1, failed, figures, ..Default::default() });
                (cell.requests, cell.failed) = (cell.requests + 1, cell.failed + failed);
            }
        }
        rounds::pair(&mut cells.iter_mut().collect::<Vec<_>>());
        cells.iter_mut().for_each(|cell| rounds::combine(cell, stats::geomean));
        for (comparison, candidate) in summary.comparisons.iter_mut().zip(&cells[1..]) {
            comparison.rows[case] = compare::row([&cells[0], candidate], Default::default(), &[], Definitions::TODAY);
        }
    }
    let index = CellIndex::of(&summary.cells);
    summary.comparisons.iter_mut().for_each(|it| compare::complete(it, &index, false, Definitions::TODAY));
    summary
}

/// A draw from the standard normal distribution.
pub fn normal(random: &mut ChaCha8Rng) -> f64 {
    Normal::standard().inverse_cdf(random.random_range(f64::EPSILON..1.0))
}

/// The cell of arm `a` on case `x`.
pub fn cell(records: impl IntoIterator<Item = Record>) -> Cell {
    summarize(&manifest(&["a"], &["x"], 1), records).cells.remove(0)
}

pub fn text(at_ms: u64, text: &str) -> Read {
    Read { at_ns: at_ms * MS, text: text.into(), ..Default::default() }
}

pub fn reasoning(at_ms: u64, text: &str) -> Read {
    Read { at_ns: at_ms * MS, reasoning: text.into(), ..Default::default() }
}

pub fn call(at_ms: u64, name: &str, arguments: &str) -> Read {
    let tool_calls = vec![ToolCall { index: 0, name: name.into(), arguments: arguments.into() }];
    Read { at_ns: at_ms * MS, tool_calls, ..Default::default() }
}

/// Distinct words of four bytes, one a read.
pub fn words(first_ms: u64, step_ms: u64, count: u64) -> Vec<Read> {
    (0..count).map(|at| text(first_ms + at * step_ms, &format!(" {at:03}"))).collect()
}

/// The same in letters, which take fewer tokens than digits can.
pub fn prose(first_ms: u64, step_ms: u64, count: u64) -> Vec<Read> {
    let word = |at: u64| [at / 676, at / 26, at].map(|place| char::from(b'a' + (place % 26) as u8));
    (0..count).map(|at| text(first_ms + at * step_ms, &format!(" {}", String::from_iter(word(at))))).collect()
}

/// The same as reasoning.
pub fn thoughts(first_ms: u64, step_ms: u64, count: u64) -> Vec<Read> {
    prose(first_ms, step_ms, count).iter().map(|read| reasoning(read.at_ns / MS, &read.text)).collect()
}

/// A whole batch of arm `a` on case `x` in round 1: a prompt of 100 tokens, and a reply that reached its cap.
pub fn reply(reads: Vec<Read>, tokens: u64) -> Record {
    let mut record =
        Record { workload: "w".into(), batch: Some(Batch::default()), ..Default::default() }.at("a", "x", 1);
    let end_ns = reads.last().map_or(MS, |read| read.at_ns);
    record.request.text_bytes = 400;
    record.reply.outcome = Outcome::Complete { finish_reason: "length".into() };
    (record.reply.reads, record.reply.finish_ns, record.reply.end_ns) = (reads, Some(end_ns), end_ns);
    (record.reply.usage.prompt_tokens, record.reply.usage.completion_tokens) = (Some(100), Some(tokens));
    record
}

/// Eleven tokens.
pub fn paced(ttft_s: f64, tok_s: f64) -> Record {
    let mut reads = words(0, 0, 11);
    (0..).zip(&mut reads).for_each(|(at, read)| read.at_ns = (1e9 * (ttft_s + f64::from(at) / tok_s)).round() as u64);
    reply(reads, 11)
}

/// Eleven tokens at 100 a second, from 100 ms to 200 ms.
pub fn plain() -> Record {
    paced(0.1, 100.0)
}

pub trait Edit: Sized {
    fn with(self, edit: impl FnOnce(&mut Record)) -> Record;

    fn at(self, arm: &str, case: &str, round: u32) -> Record {
        self.with(|it| (it.arm, it.case, it.round) = (arm.into(), case.into(), round))
    }

    fn stopped(self) -> Record {
        self.with(|it| it.reply.outcome = Outcome::Complete { finish_reason: "stop".into() })
    }

    fn failed(self, message: &str) -> Record {
        let outcome = Outcome::Failed { kind: Failure::StreamError, http_status: None, message: message.into() };
        self.with(|it| it.reply.outcome = outcome)
    }

    fn skipped(self) -> Record {
        self.with(|it| it.reply.outcome = Outcome::Skipped { reason: "too long".into() })
    }

    fn prompt(self, tokens: u64) -> Record {
        self.with(|it| it.reply.usage.prompt_tokens = Some(tokens))
    }

    fn capped(self, tokens: u64) -> Record {
        self.with(|it| it.request.body["max_tokens"] = tokens.into())
    }

    fn cached(self, tokens: u64) -> Record {
        self.with(|it| it.reply.usage.cached_tokens = Some(tokens))
    }

    fn drafts(self, drafted: u64, accepted: u64) -> Record {
        self.with(|it| {
            (it.reply.server.draft.drafted, it.reply.server.draft.accepted) = (Some(drafted), Some(accepted))
        })
    }

    /// Replaces the last word.
    fn ending(self, text: &str) -> Record {
        self.with(|it| it.reply.reads.last_mut().unwrap().text = text.into())
    }

    fn sent(self, due_ms: u64, sent_ms: u64) -> Record {
        self.with(|it| (it.due_ns, it.sent_ns) = (due_ms * MS, sent_ms * MS))
    }
}

impl Edit for Record {
    fn with(mut self, edit: impl FnOnce(&mut Record)) -> Record {
        edit(&mut self);
        self
    }
}

/// Numbers the records, and leaves only the last to close the batch.
pub fn batch(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut records: Vec<Record> = records.into_iter().collect();
    let last = records.len() as u32 - 1;
    for (index, record) in (0..).zip(&mut records) {
        record.index = index;
        record.batch.take_if(|_| index < last);
    }
    records
}
