//! Whether a turn missed the cache, why, and what that cost. A wrong blame is worse than none, so each is held to a
//! margin for what was estimated.

use super::sample::{FRAMING_TOKENS, Pace, Sample};
use crate::model::{CacheMiss, Parting};

/// A miss has at least this many tokens. A cache may keep only whole blocks, so in a long prompt it has a block.
const FEWEST_TOKENS: f64 = 64.0;
const BLOCK_TOKENS: f64 = 256.0;
/// Places in a prompt are known in bytes. Prose, code and JSON differ by about this much in their tokens a byte.
const DENSITY_ERROR: f64 = 0.3;
const TOKENS_A_BYTE: f64 = 0.25;
/// Any two turns share the marker, so a cache that gives less has kept nothing.
const MARKER_TOKENS: f64 = 12.0;
/// Attention makes a token cost more the later it stands. At worst, as for a small model on a CPU, it has doubled here.
const DOUBLING_TOKENS: f64 = 2048.0;
/// How much longer than expected a hit may take, by noise alone.
const NOISE: f64 = 1.5;

/// One turn in one round.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Finding {
    pub reusable_tokens: f64,
    /// Null where neither a count nor the clock shows it.
    pub reread_tokens: Option<f64>,
    pub lost_s: Option<f64>,
    pub writing_s: Option<f64>,
    pub cause: Option<CacheMiss>,
    pub parted: Option<Parting>,
    pub is_by_clock: bool,
}

/// One arm's turns of one conversation in one round, each with the place of the turn that it continues.
pub(super) struct Replay<'a> {
    pub turns: Vec<(Option<&'a Sample>, Option<usize>)>,
    pub pace: Pace,
    /// The least that any request of the run waited for this arm's first output.
    pub shortest_wait_s: Option<f64>,
}

/// A turn's prompt in tokens, from its start.
#[derive(Debug, Clone, Copy)]
struct Stretches {
    /// As the request before it began.
    reusable: f64,
    /// As the server's prompt before it began: what a cache can give.
    offered: f64,
    /// That, and what comes later and had been read before too.
    known: f64,
    whole: f64,
    earlier: f64,
}

/// The tokens that were read again.
#[derive(Debug, Clone, Copy, Default)]
struct Reread {
    /// Although the prompt offered them.
    offered: f64,
    /// Because something before them had changed.
    displaced: f64,
}

/// What the first turn, which is cold, shows of the time that a prompt takes.
#[derive(Debug, Clone, Copy)]
struct Clock {
    /// The most of a wait that may not depend on the prompt. A slow network would look like a miss on every turn.
    overhead_s: f64,
    token_s: f64,
    cold_tokens: f64,
}

impl Replay<'_> {
    /// One for each turn that has a reply.
    pub fn findings(&self) -> Vec<Option<Finding>> {
        let (has_counts, clock) = (self.has_counts(), self.clock());
        let judge = |&(sample, follows): &(Option<&Sample>, Option<usize>)| {
            let (sample, earlier) = (sample?, self.turns[follows?].0?);
            let prompt = self.stretches(sample, earlier)?;
            let by_clock = clock.and_then(|clock| self.by_clock(sample, prompt, clock));
            let reread = match sample.cached_tokens.filter(|_| has_counts) {
                // A hit that took as long as a miss may be a false count or a slow cache, so it shows nothing.
                Some(cached) => Some(prompt.by_count(cached as f64))
                    .filter(|counted| counted.offered > 0.0 || by_clock.is_none_or(|timed| timed.offered == 0.0)),
                None => by_clock,
            };
            Some((prompt, reread))
        };
        let judged: Vec<_> = self.turns.iter().map(judge).collect();
        let known = || {
            let turns = self.turns.iter().zip(&judged);
            turns.filter_map(|((sample, _), judged)| Some(((*sample)?, (*judged)?.0, (*judged)?.1?)))
        };
        // Either shows that it is not the template which loses the prompt when a user speaks again.
        let clears_the_template = known().all(|(_, prompt, reread)| reread.offered >= 0.8 * prompt.offered)
            && (known().count() > 1 || has_counts)
            || known().any(|(sample, _, reread)| sample.reuse.rewritable_bytes > 0 && reread.offered == 0.0);
        let has_hits = known().any(|(_, prompt, reread)| {
            reread.offered + reread.displaced == 0.0 && prompt.whole - prompt.known <= BLOCK_TOKENS
        });

        let finding = |(at, judged): (usize, Option<(Stretches, _)>)| {
            let (sample, follows) = self.turns[at];
            let sample = sample?;
            let reading_s = self.reading_s(sample, has_hits);
            let cached = sample.cached_tokens.filter(|_| has_counts).map(|tokens| tokens as f64);
            let mut finding = Finding {
                writing_s: reading_s.map(|reading_s| (sample.e2e_s - reading_s).max(0.0)),
                is_by_clock: cached.is_none(),
                ..Finding::default()
            };
            let Some((prompt, reread)) = judged else {
                let nothing = follows.is_none().then_some(0.0);
                return Some(Finding { reread_tokens: nothing, lost_s: nothing, ..finding });
            };
            finding.reusable_tokens = prompt.reusable;
            let Some(Reread { offered, displaced }) = reread else { return Some(finding) };
            let tokens = offered + displaced;
            let read = cached.map_or(tokens + prompt.whole - prompt.known, |cached| prompt.whole - cached);
            finding.reread_tokens = Some(tokens);
            finding.lost_s = Some(reading_s.unwrap_or(sample.e2e_s) * (tokens / read.max(1.0)).min(1.0));
            if offered > displaced {
                finding.cause = prompt.blame_for_offered(sample, offered, cached, clears_the_template);
            } else if displaced > 0.0 {
                let (cause, parted) = prompt.blame_for_displaced(sample, displaced);
                (finding.cause, finding.parted) = (Some(cause), Some(parted));
            }
            Some(finding)
        };
        judged.into_iter().enumerate().map(finding).collect()
    }

    fn first(&self) -> Option<&Sample> {
        self.turns.first()?.0
    }

    fn later(&self) -> impl Iterator<Item = &Sample> {
        self.turns.iter().skip(1).filter_map(|(sample, _)| *sample)
    }

    /// Some servers say 0 whatever their cache gave. Then a longer prompt takes far less time than the first did.
    fn has_counts(&self) -> bool {
        let time = |sample: &Sample| sample.reading_s.unwrap_or(sample.e2e_s);
        let belies = |later: &Sample, first: &Sample| {
            later.reuse.sent.bytes >= first.reuse.sent.bytes
                && time(later) < time(first) / 2.0
                && (later.reading_s.is_some() || later.tokens >= first.tokens / 2.0)
        };
        self.later().any(|sample| sample.cached_tokens > Some(0))
            || self.later().any(|sample| sample.cached_tokens.is_some())
                && !self.first().is_some_and(|first| self.later().any(|later| belies(later, first)))
    }

    /// Of the whole prompt. Some servers count none, and some only what their cache lacked.
    fn tokens(&self, sample: &Sample) -> f64 {
        let density = |first: &Sample| Some(first.prompt_tokens? as f64 / first.reuse.sent.bytes.max(1) as f64);
        let estimate = sample.reuse.sent.bytes as f64 * self.first().and_then(density).unwrap_or(TOKENS_A_BYTE);
        match (sample.prompt_tokens, sample.cached_tokens) {
            (Some(new), Some(cached)) if cached > new => new as f64 + cached as f64,
            (Some(tokens), Some(1..)) => tokens as f64,
            (Some(tokens), _) if tokens as f64 >= estimate / 2.0 => tokens as f64,
            _ => estimate,
        }
    }

    fn stretches(&self, sample: &Sample, earlier: &Sample) -> Option<Stretches> {
        let (sent, whole, earlier) = (&sample.reuse.sent, self.tokens(sample), self.tokens(earlier));
        let text = sample.reuse.rendered.as_ref().unwrap_or(sent);
        // The count of the earlier prompt is exact, so a turn that only appends needs no estimate.
        let share = |bytes: u64, of: u64| (earlier * bytes as f64 / of as f64).min(earlier).min(whole);
        (sent.earlier_bytes > 0 && text.earlier_bytes > 0).then(|| Stretches {
            reusable: share(sent.shared_bytes, sent.earlier_bytes),
            offered: share(text.shared_bytes, text.earlier_bytes),
            known: share(text.shared_bytes.saturating_add(text.repeated_bytes), text.earlier_bytes),
            whole,
            earlier,
        })
    }

    /// Null for a reply in one piece, unless the arm's pace is known well enough to take the writing out.
    fn reading_s(&self, sample: &Sample, has_hits: bool) -> Option<f64> {
        // The upper bound is near the truth only if some turn had little to read.
        let token_s = if has_hits { self.pace.most } else { Some(self.pace.least).filter(|&least| least > 0.0) };
        sample.reading_s.or(token_s.map(|token_s| (sample.e2e_s - sample.tokens * token_s).max(0.0)))
    }

    /// A miss must show in the least that the reading can have taken, and a hit in the most.
    fn by_clock(&self, sample: &Sample, prompt: Stretches, clock: Clock) -> Option<Reread> {
        let is_miss = |reread: &Reread| reread.offered + reread.displaced > 0.0;
        let most = prompt.by_clock(clock, self.most_reading_s(sample));
        match prompt.by_clock(clock, self.least_reading_s(sample)).filter(is_miss) {
            Some(least) if least.offered > 0.0 => most.or(Some(least)),
            Some(displaced_alone) => Some(displaced_alone),
            None => most.filter(|reread| !is_miss(reread)),
        }
    }

    fn least_reading_s(&self, sample: &Sample) -> f64 {
        let token_s = self.pace.at_most(NOISE.max(1.0 + self.tokens(sample) / DOUBLING_TOKENS));
        match sample.reading_s {
            Some(reading_s) if sample.is_framed => reading_s - FRAMING_TOKENS * token_s,
            Some(reading_s) => reading_s,
            None => sample.e2e_s - sample.tokens * token_s,
        }
    }

    fn most_reading_s(&self, sample: &Sample) -> f64 {
        sample.reading_s.unwrap_or(sample.e2e_s - sample.tokens * self.pace.least)
    }

    fn clock(&self) -> Option<Clock> {
        let first = self.first().filter(|first| !first.may_have_been_cached)?;
        let cold_s = self.most_reading_s(first);
        let (cold_tokens, waits) = (self.tokens(first), self.later().map(|sample| self.most_reading_s(sample)));
        let shortest_s = waits.chain(self.shortest_wait_s).fold(cold_s, f64::min);
        let grows = self.later().any(|sample| {
            let times = self.tokens(sample) / cold_tokens;
            times >= 1.4 && self.least_reading_s(sample) >= 0.85 * times * cold_s
        });
        let overhead_s = if grows && shortest_s >= cold_s / 2.0 { 0.0 } else { shortest_s };
        (cold_s > 0.0 && cold_tokens > 0.0).then_some(Clock { overhead_s, token_s: cold_s / cold_tokens, cold_tokens })
    }
}

impl Stretches {
    fn fewest_offered(self) -> f64 {
        (self.offered / 2.0).clamp(FEWEST_TOKENS, BLOCK_TOKENS)
    }

    /// The texts show these, so they need only be enough to matter.
    fn fewest_displaced(self) -> f64 {
        (self.known / 20.0).clamp(FEWEST_TOKENS, BLOCK_TOKENS)
    }

    /// How far a place in the earlier prompt may lie from its estimate. Both its ends are known.
    fn error_at(self, tokens: f64) -> f64 {
        DENSITY_ERROR * tokens.min(self.earlier - tokens)
    }

    fn by_count(self, cached: f64) -> Reread {
        let if_over = |tokens: f64, fewest: f64| if tokens >= fewest { tokens } else { 0.0 };
        // Some engines reuse text that has moved, or know a client's changing line and drop it.
        let error = if cached > self.offered { self.error_at(self.known) } else { 0.0 };
        Reread {
            offered: if_over(self.offered - cached, self.fewest_offered() + self.error_at(self.offered)),
            displaced: if_over(self.known - self.offered.max(cached), self.fewest_displaced() + error),
        }
    }

    /// The texts show what was displaced, so the clock need only bear that out. A loss of what was offered rests on the
    /// clock alone, and must be at least half of it.
    fn by_clock(self, clock: Clock, reading_s: f64) -> Option<Reread> {
        let (read, past_overhead) = (reading_s / clock.token_s, (reading_s - clock.overhead_s) / clock.token_s);
        let (new, displaced, due) = (self.whole - self.known, self.known - self.offered, self.whole - self.offered);
        let depth = |tokens: f64| 1.0 + tokens / (2.0 * DOUBLING_TOKENS);
        let slowest_hit = NOISE * due * (depth(self.offered + self.whole) / depth(clock.cold_tokens)).max(1.0);
        // A turn that hit bounds the overhead too, and has its own new tokens in that bound.
        let is_mostly_reading = clock.overhead_s < clock.token_s * clock.cold_tokens / 2.0;
        let least_read = if is_mostly_reading { past_overhead.max(read / NOISE) } else { past_overhead };
        let is_displaced = displaced >= self.fewest_displaced() && least_read >= new + displaced / 2.0;
        let displaced = if is_displaced { displaced } else { 0.0 };
        if self.offered >= due.max(self.fewest_offered()) && past_overhead >= slowest_hit + self.offered / 2.0 {
            return Some(Reread { offered: (read - due).min(self.offered), displaced });
        }
        let is_hit = past_overhead < slowest_hit + self.fewest_offered() && read < due + self.offered / 2.0;
        (is_hit || is_displaced).then_some(Reread { offered: 0.0, displaced })
    }

    fn blame_for_displaced(self, sample: &Sample, displaced: f64) -> (CacheMiss, Parting) {
        let reuse = &sample.reuse;
        let by_the_client = self.earlier * reuse.sent.repeated_bytes as f64 / reuse.sent.earlier_bytes as f64;
        match &reuse.rendered {
            Some(rendered) if by_the_client < displaced / 2.0 => {
                let place = format!("about token {:.0}", (self.offered / 10.0).round() * 10.0);
                (CacheMiss::Template, Parting { place, excerpts: rendered.excerpts.clone() })
            }
            _ => {
                let place = reuse.place.clone().unwrap_or_default();
                (CacheMiss::Client, Parting { place, excerpts: reuse.sent.excerpts.clone() })
            }
        }
    }

    /// The engine's, unless the server does not show its prompts and a template could have done the same.
    fn blame_for_offered(self, sample: &Sample, lost: f64, cached: Option<f64>, is_cleared: bool) -> Option<CacheMiss> {
        let reuse = &sample.reuse;
        let tokens = |bytes: u64| self.earlier * bytes as f64 / reuse.sent.earlier_bytes as f64;
        let (rewritable, reasoning) = (tokens(reuse.rewritable_bytes), tokens(reuse.reasoning_bytes));
        let may_be_rewritten = reuse.rendered.is_none()
            && lost <= (1.0 + DENSITY_ERROR) * rewritable
            && cached.is_none_or(|cached| cached >= MARKER_TOKENS);
        // The count falls short of what the request added, by the reasoning that the template dropped.
        let added = tokens(reuse.sent.bytes) - self.earlier;
        let shortfall = (1.0 - DENSITY_ERROR) * added - (self.whole - self.earlier);
        if !may_be_rewritten {
            Some(CacheMiss::Engine)
        } else if sample.prompt_tokens.is_some() && reasoning >= FEWEST_TOKENS && shortfall >= reasoning / 3.0 {
            Some(CacheMiss::Template)
        } else {
            (is_cleared && reasoning == 0.0).then_some(CacheMiss::Engine)
        }
    }
}
