//! Makes each stream's draft from whichever drafter promises more at each place.
//!
//! A draft starts as lookup's, which costs nothing. The network is then asked about one doubtful place at a time, for as
//! long as the tokens that it is expected to add are worth its time. After each answer, lookup goes on from there.

use anyhow::Result;

use super::confidence::{Candidate, Confidence};
use super::lookup::{Lookup, Suggestion};
use super::plan::{Plan, Planner};
use crate::llama::{Guess, Token};

/// Lookup's draft ends where the chance of getting so far falls below this.
const HOPELESS: f32 = 0.01;
/// The network is not asked about a token to which lookup gives this chance.
const LOOKUP_SUFFICES: f32 = 0.9;
/// A draft model that has fallen behind catches up once the savings that it has missed come to this many times the price
/// of doing so. Those savings are only forecasts, and a long copy would leave it behind again.
const BACKLOG_COVER: f32 = 3.0;
/// The same for its first reading in a reply, which is that of the prompt. No reply is charged for it before it has gone
/// on long enough to gain from it, and so the first token never is.
const PROMPT_COVER: f32 = 0.5;
/// Kernels work in tiles of at most this many tokens, so more padding never makes a pass quicker.
const MOST_PADDING: usize = 7;

/// A stream that is about to take a step.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub sequence: usize,
    /// Prompt and reply, ending in the token that the step will feed.
    pub text: &'a [Token],
    pub position: usize,
    pub lookup: Option<&'a Lookup>,
    /// How many drafted tokens the reply could use.
    pub limit: usize,
    /// How many more tokens the context has room for.
    pub room: usize,
}

/// What a network's next guesses would take, in seconds.
pub struct Price {
    /// To read the text that it has missed while it was not asked.
    pub backlog: f32,
    pub first: f32,
    pub each_further: f32,
    /// The most guesses that it can make.
    pub guesses: usize,
}

/// A draft model or a head.
pub trait Network {
    /// For guessing what follows the stream's text and `draft`.
    fn price(&self, stream: &Wanted, draft: &[Token]) -> Price;

    /// Guesses what follows the stream's text and `draft`. `rival` is lookup's token for that place.
    fn guess(&mut self, stream: &Wanted, draft: &[Token], rival: Option<Token>) -> Result<Option<Guess>>;
}

/// Drafted tokens, each with the chance that it is right if those before it are.
#[derive(Default)]
pub struct Proposal {
    pub tokens: Vec<Token>,
    chances: Vec<f32>,
    /// The tokens that were put forward where the network was asked, with their places.
    candidates: Vec<(usize, Candidate)>,
}

impl Proposal {
    fn truncate(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.chances.truncate(length);
    }

    fn push(&mut self, next: Suggestion) {
        self.tokens.push(next.token);
        self.chances.push(next.chance);
    }
}

/// The step that is being planned, while one stream's draft is in the making.
struct Step {
    /// For each stream, the chances of the tokens that it is set to verify.
    planned: Vec<Vec<f32>>,
    current: usize,
    /// The seconds that the network has taken so far.
    spent: f32,
}

impl Step {
    fn new(planner: &Planner, proposals: &[Proposal]) -> Self {
        let lengths = planner.plan(&chances(proposals), 0.0).lengths;
        let planned = proposals.iter().zip(lengths).map(|(proposal, length)| proposal.chances[..length].to_vec());
        Self { planned: planned.collect(), current: 0, spent: 0.0 }
    }

    /// The best plan if the current stream's draft had these chances, at a further price.
    fn plan_with(&self, planner: &Planner, chances: &[f32], price: f32) -> Plan {
        let mut all: Vec<_> = self.planned.iter().map(Vec::as_slice).collect();
        all[self.current] = chances;
        planner.plan(&all, self.spent + price)
    }

    fn adopt(&mut self, planner: &Planner, chances: &[f32]) {
        let length = self.plan_with(planner, chances, 0.0).lengths[self.current];
        self.planned[self.current] = chances[..length].to_vec();
    }
}

/// What has been learnt about the network during one reply.
#[derive(Clone, Default)]
struct Record {
    confidence: Confidence,
    /// The seconds that the network would have saved lately, had it kept up with the text.
    forgone: f32,
    was_asked: bool,
}

pub struct Composer {
    pub planner: Planner,
    /// The longest draft that the model can take back, or that the user allows.
    longest: usize,
    records: Vec<Record>,
}

impl Composer {
    pub fn new(planner: Planner, longest: usize, sequences: usize) -> Self {
        Self { planner, longest, records: vec![Record::default(); sequences] }
    }

    /// Starts a reply. Nothing carries over from the last, so that no request's speed depends on another's text.
    pub fn begin(&mut self, sequence: usize) {
        self.records[sequence] = Record::default();
    }

    /// One draft for each stream, empty where drafting would not pay. With `may_pad`, a draft may be filled up to a size
    /// of pass that takes less time than its own.
    pub fn propose(
        &mut self,
        streams: &[Wanted],
        network: Option<&mut dyn Network>,
        may_pad: bool,
    ) -> Result<Vec<Proposal>> {
        self.planner.sequences = streams.iter().map(|stream| stream.sequence).collect();
        let streams: Vec<_> = streams.iter().map(|it| Wanted { limit: it.limit.min(self.longest), ..*it }).collect();
        let mut proposals: Vec<_> = streams.iter().map(|_| Proposal::default()).collect();
        for (stream, proposal) in streams.iter().zip(&mut proposals) {
            self.look_up(stream, proposal);
        }
        let mut spent = 0.0;
        if let Some(network) = network {
            let mut step = Step::new(&self.planner, &proposals);
            for (index, (stream, proposal)) in streams.iter().zip(&mut proposals).enumerate() {
                step.current = index;
                self.consult(network, stream, proposal, &mut step)?;
                step.adopt(&self.planner, &proposal.chances);
            }
            spent = step.spent;
        }
        if may_pad && !self.planner.fixed {
            for (stream, proposal) in streams.iter().zip(&mut proposals) {
                let filler = Suggestion { token: stream.text[stream.text.len() - 1], chance: 0.0 };
                (proposal.tokens.len()..stream.limit).take(MOST_PADDING).for_each(|_| proposal.push(filler));
            }
        }
        let plan = self.planner.plan(&chances(&proposals), spent);
        for (proposal, length) in proposals.iter_mut().zip(plan.lengths) {
            proposal.truncate(length);
        }
        Ok(proposals)
    }

    /// Learns from the tokens that a step generated. They also show whether a guess that was left unverified was right.
    pub fn settle(&mut self, sequence: usize, proposal: &Proposal, generated: &[Token]) {
        let confidence = &mut self.records[sequence].confidence;
        for (place, candidate) in &proposal.candidates {
            if let Some(&token) = generated.get(*place) {
                confidence.learn(candidate, token == candidate.token);
            }
        }
        confidence.age();
    }

    /// Continues a draft by lookup.
    fn look_up(&self, stream: &Wanted, proposal: &mut Proposal) {
        let Some(lookup) = stream.lookup else { return };
        let mut cursor = lookup.cursor();
        proposal.tokens.iter().for_each(|&token| lookup.advance(&mut cursor, token));
        let mut survival: f32 = proposal.chances.iter().product();
        while proposal.tokens.len() < stream.limit
            && (survival >= HOPELESS || self.planner.fixed)
            && let Some(next) = lookup.suggest(&cursor)
        {
            proposal.push(next);
            survival *= next.chance;
            lookup.advance(&mut cursor, next.token);
        }
    }

    /// Improves a draft with the network's guesses.
    fn consult(
        &mut self,
        network: &mut dyn Network,
        stream: &Wanted,
        proposal: &mut Proposal,
        step: &mut Step,
    ) -> Result<()> {
        let mut unasked = 0;
        while let Some((place, price)) = self.place_to_ask(network, stream, proposal, unasked, step) {
            let looked_up =
                proposal.tokens.get(place).map(|&token| Suggestion { token, chance: proposal.chances[place] });
            let rival = looked_up.map(|suggestion| suggestion.token);
            let Some(guess) = network.guess(stream, &proposal.tokens[..place], rival)? else { break };
            step.spent += price.first;

            let confidence = &mut self.records[stream.sequence].confidence;
            let candidates = Candidate::all(guess, looked_up, place);
            let rated = candidates.iter().map(|it| Suggestion { token: it.token, chance: confidence.chance(it) });
            let best = rated.max_by(|a, b| a.chance.total_cmp(&b.chance)).expect("the network's token is a candidate");
            confidence.record_help(looked_up.map_or(0.0, |suggestion| suggestion.chance), best.chance);
            proposal.candidates.extend(candidates.into_iter().map(|candidate| (place, candidate)));
            if rival == Some(best.token) {
                proposal.chances[place] = best.chance;
            } else {
                proposal.truncate(place);
                proposal.push(best);
                self.look_up(stream, proposal);
            }
            unasked = place + 1;
        }
        Ok(())
    }

    /// The first place, from `unasked` on, where asking the network is expected to save time.
    fn place_to_ask(
        &mut self,
        network: &dyn Network,
        stream: &Wanted,
        proposal: &Proposal,
        unasked: usize,
        step: &Step,
    ) -> Option<(usize, Price)> {
        let without = step.plan_with(&self.planner, &proposal.chances, 0.0);
        let saving = |hoped: &[f32], price: f32| step.plan_with(&self.planner, hoped, price).saving_over(&without);
        let record = &mut self.records[stream.sequence];
        let last_place = proposal.tokens.len().min(without.lengths[step.current].max(unasked));
        for place in (unasked..=last_place).take_while(|&place| place < stream.limit) {
            // This comes first, since a draft model's price takes a walk over the whole text.
            if !self.planner.fixed && proposal.chances.get(place).is_some_and(|&chance| chance >= LOOKUP_SUFFICES) {
                continue;
            }
            let mut price = network.price(stream, &proposal.tokens[..place]);
            price.guesses = price.guesses.min(stream.limit - place);
            if price.guesses == 0 {
                return None;
            }
            if self.planner.fixed || price.first == 0.0 {
                return Some((place, price));
            }
            // A guess that takes longer than an undrafted token cannot pay. Among many streams that spares much planning.
            if price.each_further.max(price.first / price.guesses as f32) >= self.planner.plain_token_seconds() {
                return None;
            }
            let expected = expected_saving(&record.confidence, &proposal.chances, place, &price, saving);
            if expected > 0.0 {
                record.forgone += expected;
                if record.forgone < if record.was_asked { BACKLOG_COVER } else { PROMPT_COVER } * price.backlog {
                    return None;
                }
                (record.forgone, record.was_asked) = (0.0, true);
                return Some((place, price));
            }
        }
        None
    }
}

/// What asking the network from `place` on is expected to save. Each guess is taken to be either sure or doubtful, and
/// the asking to end at a doubtful one, or wherever that is best.
fn expected_saving(
    confidence: &Confidence,
    chances: &[f32],
    place: usize,
    price: &Price,
    saving: impl Fn(&[f32], f32) -> f32,
) -> f32 {
    const SURE: f32 = 0.97;
    const DOUBTFUL: f32 = 0.35;
    let mut hoped = chances.to_vec();
    let (mut best, mut ended, mut going_on) = (0.0f32, 0.0, 1.0);
    for (further, at) in (place..place + price.guesses).enumerate() {
        hoped.resize(hoped.len().max(at + 1), 0.0);
        let (forecast, cost) = (confidence.forecast(hoped[at]), price.first + further as f32 * price.each_further);
        let sure_share = ((forecast - DOUBTFUL) / (SURE - DOUBTFUL)).clamp(0.0, 1.0);
        hoped[at] = forecast.min(DOUBTFUL);
        ended += going_on * (1.0 - sure_share) * saving(&hoped, cost);
        going_on *= sure_share;
        hoped[at] = forecast.max(SURE);
        best = best.max(ended + going_on * saving(&hoped, cost));
        if going_on < HOPELESS {
            break;
        }
    }
    best
}

fn chances(proposals: &[Proposal]) -> Vec<&[f32]> {
    proposals.iter().map(|proposal| &proposal.chances[..]).collect()
}
