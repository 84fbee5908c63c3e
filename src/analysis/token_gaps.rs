//! The time between tokens. Gaps are counted at three significant digits, so memory does not grow with the tokens.

use std::collections::HashMap;

use super::stream::Stream;

/// The gaps of one reply, or of many.
#[derive(Debug, Default)]
pub(super) struct TokenGaps {
    /// Microseconds in rising order, each with the number of gaps of that length.
    counts: Vec<(u32, u32)>,
    /// The gaps of replies whose chunks do not show them.
    unseen: u64,
}

impl TokenGaps {
    pub fn of(stream: &Stream, buffered: bool) -> Self {
        if buffered || !stream.is_counted() || !stream.sends_a_token_a_chunk() {
            return Self { counts: Vec::new(), unseen: stream.shown_tokens.saturating_sub(1) };
        }
        let count = |(gap_ns, gaps): (u64, u64)| (rounded_microseconds(gap_ns), gaps.try_into().unwrap_or(u32::MAX));
        let mut all = Self { counts: stream.chunk_gaps_ns().map(count).collect(), unseen: 0 };
        all.compact();
        all
    }

    fn extend(&mut self, others: impl IntoIterator<Item = Self>) {
        for other in others {
            self.counts.extend(other.counts);
            self.unseen = self.unseen.saturating_add(other.unseen);
        }
        self.compact();
    }

    fn compact(&mut self) {
        self.counts.sort_unstable_by_key(|&(gap, _)| gap);
        self.counts.dedup_by(|(gap, count), (kept_gap, kept_count)| {
            if gap == kept_gap {
                *kept_count = kept_count.saturating_add(*count);
            }
            gap == kept_gap
        });
        self.counts.shrink_to_fit();
    }

    /// p50 and p95 by nearest rank. `None` if over a tenth of the gaps went unseen, since the rest are no fair sample.
    fn percentiles(&self) -> Option<[u32; 2]> {
        let seen: u64 = self.counts.iter().map(|&(_, count)| u64::from(count)).sum();
        if self.unseen > seen / 9 {
            return None;
        }
        let at = |percent: u64| {
            let (rank, mut passed) = (seen.saturating_mul(percent).div_ceil(100), 0);
            self.counts.iter().find_map(|&(gap, count)| {
                passed += u64::from(count);
                (passed >= rank).then_some(gap)
            })
        };
        Some([at(50)?, at(95)?])
    }
}

fn rounded_microseconds(nanoseconds: u64) -> u32 {
    let unit = 10u64.pow(nanoseconds.max(1).ilog10().saturating_sub(2)).max(1000);
    let rounded = nanoseconds.saturating_add(unit / 2) / unit * (unit / 1000);
    rounded.max(1).try_into().unwrap_or(u32::MAX)
}

/// The gaps of every cell, by the cell's place. A cell that has all its rounds keeps only its two percentiles.
#[derive(Debug)]
pub(super) struct GapsByCell {
    /// With the number of batches so far.
    unfinished: HashMap<usize, (u32, TokenGaps)>,
    finished: Vec<Finished>,
    rounds: u32,
}

#[derive(Debug, Clone, Copy)]
enum Finished {
    NotYet,
    With(Option<[u32; 2]>),
}

impl GapsByCell {
    pub fn new(cells: usize, rounds: u32) -> Self {
        Self { unfinished: HashMap::new(), finished: vec![Finished::NotYet; cells], rounds }
    }

    pub fn add_batch(&mut self, cell: usize, replies: impl IntoIterator<Item = TokenGaps>) {
        if let Finished::With(_) = self.finished[cell] {
            return;
        }
        let (batches, mut gaps) = self.unfinished.remove(&cell).unwrap_or_default();
        gaps.extend(replies);
        if batches + 1 < self.rounds {
            self.unfinished.insert(cell, (batches + 1, gaps));
        } else {
            self.finished[cell] = Finished::With(gaps.percentiles());
        }
    }

    /// p50 and p95, in seconds.
    pub fn percentiles_s(&self, cell: usize) -> Option<(f64, f64)> {
        let microseconds = match self.finished[cell] {
            Finished::With(percentiles) => percentiles?,
            Finished::NotYet => self.unfinished.get(&cell)?.1.percentiles()?,
        };
        Some(microseconds.map(|gap| f64::from(gap) / 1e6).into())
    }
}
