//! The time between tokens. Gaps are counted at three significant digits, so memory does not grow with the tokens.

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
    pub fn percentiles_s(&self) -> Option<(f64, f64)> {
        let seen: u64 = self.counts.iter().map(|&(_, count)| u64::from(count)).sum();
        if self.unseen > seen / 9 {
            return None;
        }
        let at = |percent: u64| {
            let (rank, mut passed) = (seen.saturating_mul(percent).div_ceil(100), 0);
            self.counts.iter().find_map(|&(gap, count)| {
                passed += u64::from(count);
                (passed >= rank).then_some(f64::from(gap) / 1e6)
            })
        };
        Some((at(50)?, at(95)?))
    }
}

fn rounded_microseconds(nanoseconds: u64) -> u32 {
    let unit = 10u64.pow(nanoseconds.max(1).ilog10().saturating_sub(2)).max(1000);
    let rounded = nanoseconds.saturating_add(unit / 2) / unit * (unit / 1000);
    rounded.max(1).try_into().unwrap_or(u32::MAX)
}

impl FromIterator<TokenGaps> for TokenGaps {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.counts.extend(part.counts);
            all.unseen = all.unseen.saturating_add(part.unseen);
        }
        all.compact();
        all
    }
}
