//! Folds requests into rounds, and rounds into a cell.

use std::collections::BTreeSet;

use super::arms::Drafting;
use super::drafts::Drafts;
use super::request::{Measured, Observed};
use super::stream::seconds;
use super::token_gaps::TokenGaps;
use super::{flag, stats};
use crate::model::{Batch, CaseInfo, Cell, Figures, Flag, Limits, LoadFigures, RoundFigures};

/// Messages that hold a request's id are all distinct, and a reader needs only a few.
const ERRORS_KEPT: usize = 10;

/// A finished batch.
#[derive(Debug)]
pub(super) struct Round {
    pub number: u32,
    /// In the order of their index.
    pub requests: Vec<Observed>,
    pub batch: Batch,
    /// The p50 and the p95.
    pub token_gaps_s: Option<(f64, f64)>,
    /// Empty unless the definitions take the percentiles of all rounds together.
    pub token_gaps: TokenGaps,
    /// Why it gives only its counts of tokens and its answers.
    pub withheld: Option<Flag>,
}

/// `rounds` are in order. The cell's times and rates wait for the other arms' rounds.
pub(super) fn fold(case: &CaseInfo, arm: &str, rounds: &[Round], drafting: Drafting, limits: Limits) -> Cell {
    let requests = || rounds.iter().flat_map(|round| &round.requests);
    let drafted = requests().filter_map(Observed::measured).any(|reply| reply.draft.drafted > Some(0));
    let drafting = Drafting { expected: drafting.expected || drafted, ..drafting };
    let drafts_of = |round: &Round| match round.withheld {
        Some(_) => Drafts::default(),
        None => Drafts::of_batch(&round.requests, round.batch.draft, drafting),
    };
    let drafts: Vec<Drafts> = rounds.iter().map(drafts_of).collect();
    let timed: Vec<&Round> = rounds.iter().filter(|round| round.withheld.is_none()).collect();
    let folded: Vec<RoundFigures> = rounds.iter().zip(&drafts).map(|(round, &it)| round.fold(it, drafting)).collect();

    let drafts: Drafts = drafts.into_iter().sum();
    let mut figures = across_rounds(&folded);
    drafts.fill(&mut figures);
    // One round without drafts says nothing of the cell.
    let of_rounds = folded.iter().flat_map(|round| &round.flags).copied().filter(|&flag| flag != Flag::NoDrafts);
    let mut seen = BTreeSet::new();
    let errors = requests().filter_map(|request| request.outcome.as_ref().err()).filter(|&error| seen.insert(error));
    Cell {
        workload: case.workload.clone(),
        case: case.id.clone(),
        task: case.task.clone(),
        title: case.title.clone(),
        arm: arm.to_owned(),
        context: case.context,
        concurrency: case.concurrency,
        rate: case.rate,
        requests: folded.iter().map(|round| round.requests).sum(),
        failed: folded.iter().map(|round| round.failed).sum(),
        errors: errors.take(ERRORS_KEPT).cloned().collect(),
        skipped: None,
        figures,
        correct: all_correct(requests().filter_map(Observed::measured)),
        load: load(&timed, limits),
        flags: flag::distinct(of_rounds.chain(drafts.flags(drafting))),
        rounds: folded,
        cut_short: requests().filter_map(Observed::measured).any(|reply| reply.cut_short),
        ..Cell::default()
    }
}

impl Round {
    fn fold(&self, drafts: Drafts, drafting: Drafting) -> RoundFigures {
        let replies: Vec<&Measured> = self.requests.iter().filter_map(Observed::measured).collect();
        let mut figures = if replies.is_empty() { Figures::default() } else { self.figures(&replies) };
        drafts.fill(&mut figures);
        let behind = flag::raised([(Flag::ClientBehind, self.client_fell_behind(figures.ttft_s))]);
        let of_replies = replies.iter().flat_map(|reply| &reply.flags).copied();
        RoundFigures {
            round: self.number,
            requests: self.requests.len() as u32,
            failed: (self.requests.len() - replies.len()) as u32,
            figures,
            correct: all_correct(replies.iter().copied()),
            finish_reason: self.requests.first().and_then(Observed::measured).map(|it| it.finish_reason.clone()),
            flags: flag::distinct(of_replies.chain(drafts.flags(drafting)).chain(behind).chain(self.withheld)),
            unpaired: Vec::new(),
        }
    }

    fn figures(&self, replies: &[&Measured]) -> Figures {
        let median = |figure: fn(&Measured) -> Option<f64>| stats::median(&values(replies, |reply| figure(reply)));
        let tokens = trusted_tokens(replies);
        let host = &self.batch.host;
        let e2e_s = |reply: &Measured| (!reply.has(Flag::EmptyReply)).then_some(seconds(reply.e2e_ns));
        let (token_gap_p50_s, token_gap_p95_s) = self.token_gaps_s.unzip();
        // The energy of a failed request cannot be taken out of the batch's.
        let energy_j = host.energy_j.filter(|_| replies.len() == self.requests.len());
        let counts = Figures {
            prompt_tokens: median_count(replies, |reply| Some(reply.prompt_tokens)),
            output_tokens: median_count(replies, |reply| Some(reply.output_tokens)),
            cached_tokens: median_count(replies, |reply| reply.cached_tokens),
            ..Figures::default()
        };
        if self.withheld.is_some() {
            return counts;
        }
        Figures {
            ttft_s: median(|reply| reply.ttft_s),
            first_visible_s: median(|reply| reply.first_visible_s),
            e2e_s: median(e2e_s),
            e2e_p95_s: stats::nearest_rank(&values(&self.requests, |request| request.since_due(e2e_s)), 95),
            token_gap_p50_s,
            token_gap_p95_s,
            prefill_tok_s: median(|reply| reply.prefill_tok_s),
            decode_tok_s: median(|reply| reply.decode_tok_s),
            engine_decode_tok_s: median(|reply| reply.engine_decode_tok_s),
            engine_prefill_s: median(|reply| reply.engine_prefill_s),
            total_tok_s: stats::quotient(tokens, self.wall_s()),
            peak_memory_mib: host.memory_peak_mib().and_then(stats::positive),
            peak_resident_mib: host.resident_peak_mib.and_then(stats::positive),
            energy_j_per_token: stats::quotient(energy_j, tokens),
            ..counts
        }
    }

    /// From the first send to the last finish of the complete requests. Two attempts share no clock.
    fn wall_s(&self) -> Option<f64> {
        let spans = || self.requests.iter().filter_map(|it| Some((it.sent_ns, it.measured()?.e2e_ns)));
        let start = spans().map(|(sent, _)| sent).min()?;
        let end = spans().map(|(sent, e2e)| sent.saturating_add(e2e)).max()?;
        self.requests.array_windows().all(|[a, b]| a.attempt == b.attempt).then(|| seconds(end - start))
    }

    /// The lag is the worst of a whole batch, so a brief one counts only where it is large beside the TTFT.
    fn client_fell_behind(&self, ttft_s: Option<f64>) -> bool {
        ttft_s.is_some_and(|ttft_s| seconds(self.batch.client_lag_ns) > (0.1 * ttft_s).clamp(0.02, 0.1))
    }

    /// A request that ends as another leaves does not overlap it: the end sorts first.
    fn concurrency_reached(&self) -> u32 {
        let mut changes: Vec<(u64, i64)> =
            self.requests.iter().flat_map(|request| [(request.sent_ns, 1), (request.ended_ns, -1)]).collect();
        changes.sort_unstable();
        let in_flight = changes.iter().scan(0, |in_flight, (_, change)| {
            *in_flight += change;
            Some(*in_flight)
        });
        in_flight.fold(1, i64::max) as u32
    }
}

/// A batch's output tokens. `None` if the stream did not bear out over a twentieth of them.
fn trusted_tokens(replies: &[&Measured]) -> Option<f64> {
    let is_doubtful = |reply: &Measured| reply.has(Flag::MiscountedTokens) || reply.has(Flag::EmptyReply);
    let all: f64 = replies.iter().map(|reply| reply.output_tokens as f64).sum();
    let doubtful: f64 = replies.iter().filter(|reply| is_doubtful(reply)).map(|reply| reply.output_tokens as f64).sum();
    (doubtful <= all / 20.0).then_some(all)
}

fn across_rounds(rounds: &[RoundFigures]) -> Figures {
    let of = |figure: fn(&Figures) -> Option<f64>| values(rounds, |round| figure(&round.figures));
    Figures {
        prompt_tokens: median_count(rounds, |round| round.figures.prompt_tokens),
        output_tokens: median_count(rounds, |round| round.figures.output_tokens),
        cached_tokens: median_count(rounds, |round| round.figures.cached_tokens),
        peak_memory_mib: stats::max(&of(|round| round.peak_memory_mib)),
        peak_resident_mib: stats::max(&of(|round| round.peak_resident_mib)),
        ..Figures::default()
    }
}

fn load(rounds: &[&Round], limits: Limits) -> LoadFigures {
    let requests: Vec<&Observed> = rounds.iter().flat_map(|round| &round.requests).collect();
    let prompts = || requests.iter().filter_map(|request| Some(request.measured()?.prompt_tokens));
    let first_output = values(&requests, |request| request.since_due(|reply| reply.ttft_s));
    let first_visible = values(&requests, |request| request.since_due(|reply| reply.first_visible_s));
    let decode = values(&requests, |request| request.measured()?.decode_tok_s);
    let sampled = |gauge: fn(&Batch) -> Option<f64>| values(rounds, |round| gauge(&round.batch));
    LoadFigures {
        prompt_tokens_min: prompts().min(),
        prompt_tokens_max: prompts().max(),
        first_output_p50_s: stats::nearest_rank(&first_output, 50),
        first_output_p95_s: stats::nearest_rank(&first_output, 95),
        first_visible_p50_s: stats::nearest_rank(&first_visible, 50),
        first_visible_p95_s: stats::nearest_rank(&first_visible, 95),
        decode_tok_s_p50: stats::nearest_rank(&decode, 50),
        concurrency_reached: rounds.iter().map(|round| round.concurrency_reached()).max(),
        engine_running_peak: stats::max(&sampled(|batch| batch.running_peak)),
        engine_waiting_peak: stats::max(&sampled(|batch| batch.waiting_peak)),
        gpu_used_peak_mib: stats::max(&sampled(|batch| batch.host.gpu_used_peak_mib)),
        gpu_free_min_mib: stats::min(&sampled(|batch| batch.host.gpu_free_min_mib)),
        within_limits: within_limits(&requests, limits),
    }
}

/// A request counts only where it is known to meet the limits, but a reply too short for a rate needs none.
fn within_limits(requests: &[&Observed], limits: Limits) -> Option<f64> {
    let meets = |request: &Observed| {
        let Some(reply) = request.measured().filter(|reply| !reply.has(Flag::EmptyReply)) else { return false };
        let soon = |limit| request.since_due(|reply| reply.ttft_s).is_some_and(|ttft_s| ttft_s <= limit);
        let fast = |limit| reply.has(Flag::Short) || reply.decode_tok_s >= Some(limit);
        limits.ttft_s.is_none_or(soon) && limits.decode_tok_s.is_none_or(fast)
    };
    let good = requests.iter().filter(|request| meets(request)).count();
    stats::finite(good as f64 / requests.len() as f64).filter(|_| limits != Limits::default())
}

fn values<T>(items: &[T], figure: impl Fn(&T) -> Option<f64>) -> Vec<f64> {
    items.iter().filter_map(figure).collect()
}

fn median_count<T>(items: &[T], count: impl Fn(&T) -> Option<u64>) -> Option<u64> {
    stats::median(&values(items, |item| Some(count(item)? as f64))).map(|median| median.round() as u64)
}

/// One wrong answer decides it. Otherwise one that was not judged leaves it open.
fn all_correct<'a>(replies: impl Iterator<Item = &'a Measured> + Clone) -> Option<bool> {
    let all = replies.clone().filter_map(|reply| reply.correct).reduce(|a, b| a && b);
    if all == Some(true) && replies.into_iter().any(|reply| reply.cut_short) { None } else { all }
}
