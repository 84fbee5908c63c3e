//! Whether two arms did the same work on a case, judged request by request.

use super::flag;

use super::stream::{Stream, estimate_tokens};
use super::token_bounds::{exceeds, unsent_tokens};
use crate::model::{Cache, CaseInfo, Flag, Record};

/// Servers differ by this many on one prompt, as one adds a start token and another does not.
const FRAMING_TOKENS: u64 = 4;

/// The work behind one complete reply.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    /// Null unless it is the server's count of the whole prompt.
    prompt_tokens: Option<u64>,
    /// All that were generated, and those of them that the output spells out. Null where they are estimated.
    tokens: Option<u64>,
    shown_tokens: Option<u64>,
    bytes: u64,
    pub reasoned: bool,
    pub unanswered: bool,
    empty: bool,
    miscounted: bool,
    hidden_reasoning: bool,
    short_of_length: bool,
    length_forced: bool,
    ended_by: EndedBy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EndedBy {
    Model,
    Cap,
    /// A filter, a full context, or a cap of the server's own.
    Server,
}

impl Work {
    pub fn of(record: &Record, case: &CaseInfo, stream: &Stream, flags: &[Flag], reasoned: bool) -> Self {
        let request = &record.request;
        // Some servers count only what their cache lacked.
        let may_be_partial = |tokens| case.cache == Cache::Warm && tokens <= request.most_new_tokens();
        let counted = stream.is_counted();
        let ended_by = if stream.stopped_by_itself {
            EndedBy::Model
        } else if stream.reached_the_cap && !request.cap().is_some_and(|cap| stream.falls_short_of(cap)) {
            EndedBy::Cap
        } else {
            EndedBy::Server
        };
        Self {
            prompt_tokens: record.reply.usage.prompt_tokens.filter(|&tokens| tokens > 0 && !may_be_partial(tokens)),
            tokens: counted.then_some(stream.tokens),
            shown_tokens: counted.then_some(stream.shown_tokens),
            bytes: stream.bytes(),
            reasoned,
            unanswered: flags.contains(&Flag::NoAnswer),
            empty: flags.contains(&Flag::EmptyReply),
            miscounted: flags.contains(&Flag::MiscountedTokens),
            hidden_reasoning: flags.contains(&Flag::HiddenReasoning),
            short_of_length: flags.contains(&Flag::ShortOfLength),
            length_forced: request.forces_length(),
            ended_by,
        }
    }
}

/// One arm's reply to a request, and its comparable output.
type Side<'a> = (&'a Work, &'a str);

/// Counts over the requests that both arms completed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct WorkTally {
    requests: u32,
    /// These two have a sum for each arm.
    tokens: [u64; 2],
    reasoned: [u32; 2],
    one_empty: bool,
    one_estimated: bool,
    cut_off: u32,
    miscounted: u32,
    counted_differently: u32,
    hidden_reasoning: u32,
    unequal_prompts: u32,
    unequal_markers: u32,
}

impl WorkTally {
    /// Arms with `different_weights` may have different tokenizers, and so count the same text differently.
    pub fn add(&mut self, sides: [Side; 2], different_weights: bool) {
        let [(ours, our_text), (theirs, their_text)] = sides;
        // An estimate can miss a true count by more than a tenth, so it is only held against another estimate.
        let tokens: [u64; 2] = match ours.tokens.zip(theirs.tokens) {
            Some(counts) => counts.into(),
            None => [ours.bytes, theirs.bytes].map(estimate_tokens),
        };
        self.requests += 1;
        for (arm, (work, _)) in sides.into_iter().enumerate() {
            self.tokens[arm] = self.tokens[arm].saturating_add(tokens[arm]);
            self.reasoned[arm] += u32::from(work.reasoned);
        }
        self.one_empty |= ours.empty != theirs.empty;
        self.one_estimated |= ours.tokens.is_some() != theirs.tokens.is_some();
        self.miscounted += u32::from(ours.miscounted || theirs.miscounted);
        self.hidden_reasoning += u32::from(ours.hidden_reasoning || theirs.hidden_reasoning);

        let same_output = !different_weights && ours.bytes == theirs.bytes && our_text == their_text;
        self.counted_differently += u32::from(same_output && counts_differ(ours, theirs));
        if let Some((ours, theirs)) = ours.prompt_tokens.zip(theirs.prompt_tokens) {
            self.unequal_prompts += u32::from(differ(ours, theirs) && ours.abs_diff(theirs) > FRAMING_TOKENS);
        }
        if differ(tokens[0], tokens[1]) && !ours.empty && !theirs.empty {
            let (shorter, longer) = if tokens[0] < tokens[1] { (0, 1) } else { (1, 0) };
            self.cut_off += u32::from(is_cut_off(sides[shorter], sides[longer], tokens[shorter] < tokens[longer] / 2));
        }
    }

    /// Notes a reply that says the same on both arms, while only one spent tokens on the markers around its reasoning.
    pub fn add_markers(&mut self, [(ours, our_text), (theirs, their_text)]: [Side; 2]) {
        let counts_part = ours.tokens.zip(theirs.tokens).is_some_and(|(a, b)| a.abs_diff(b) > (a.min(b) / 50).max(1));
        self.unequal_markers += u32::from(our_text == their_text && ours.bytes != theirs.bytes && counts_part);
    }

    pub fn is_empty(&self) -> bool {
        self.requests == 0
    }

    pub fn both_reasoned(&self) -> bool {
        self.reasoned.iter().all(|&replies| replies > 0)
    }

    /// What stands in the way of ratios. `medians` are the two cells' counts of output tokens.
    pub fn obstacles(&self, medians: Option<(u64, u64)>) -> Vec<Flag> {
        // A median is not moved by a few requests among many.
        let common = |requests: u32| requests > 0 && requests >= self.requests.div_ceil(10);
        let [fewer, more] = [self.reasoned[0].min(self.reasoned[1]), self.reasoned[0].max(self.reasoned[1])];
        let unequal_replies = differ(self.tokens[0], self.tokens[1])
            || !self.one_estimated && medians.is_some_and(|(ours, theirs)| differ(ours, theirs));
        flag::raised([
            (Flag::EmptyReply, self.one_empty),
            (Flag::CutOff, common(self.cut_off)),
            (Flag::OneArmReasoned, fewer < more - fewer && common(more - fewer)),
            // A reply that shows its own miscount gives no rate, so the others can still be compared.
            (Flag::MiscountedTokens, self.miscounted >= self.requests.div_ceil(2) || common(self.counted_differently)),
            (Flag::EstimateAgainstCount, self.one_estimated),
            (Flag::HiddenReasoning, common(self.hidden_reasoning)),
            (Flag::UnequalPrompts, common(self.unequal_prompts)),
            (Flag::UnequalMarkers, common(self.unequal_markers)),
            (Flag::UnequalWork, unequal_replies || common(self.unequal_prompts)),
        ])
        .collect()
    }
}

/// Whether one length passes the other by over a tenth.
pub(super) fn differ(a: u64, b: u64) -> bool {
    a.abs_diff(b) > a.min(b) / 10
}

fn counts_differ(ours: &Work, theirs: &Work) -> bool {
    let slack = unsent_tokens(ours.reasoned);
    ours.shown_tokens.zip(theirs.shown_tokens).is_some_and(|(a, b)| exceeds(a.max(b), a.min(b), slack))
}

/// Two correct engines can part at a near tie and end at different places. So being shorter is not enough: the reply
/// must have disobeyed its request, or be unfinished and show two further signs.
fn is_cut_off((shorter, text): Side, (longer, longer_text): Side, under_half: bool) -> bool {
    let missed_its_length = shorter.short_of_length && !longer.short_of_length;
    let unfinished = match shorter.ended_by {
        EndedBy::Model => text.trim_end_matches(' ').ends_with(char::is_alphanumeric),
        EndedBy::Cap => false,
        EndedBy::Server => true,
    };
    let sentence_goes_on = longer_text
        .strip_prefix(text)
        .is_some_and(|rest| rest.trim_start_matches(' ').starts_with(char::is_alphanumeric));
    let signs = [missed_its_length, shorter.ended_by == EndedBy::Server || sentence_goes_on, under_half];
    missed_its_length && shorter.length_forced || unfinished && signs.into_iter().filter(|&sign| sign).count() >= 2
}
