//! Tests of the real lookup and planner on made-up replies, with passes that take what a cost curve says.

use anyhow::Result;

use super::compose::{Composer, Network, Price, Wanted};
use super::cost::{Costs, SIZES};
use super::model::reading_price;
use super::plan::Planner;
use super::setup::MODEL_GUESSES;
use super::{Lookup, MAX_DRAFT};
use crate::cache::common_prefix;
use crate::llama::{Guess, Slicing, Token};

/// The seconds that a pass over so many tokens takes, on the model and on the draft model.
struct Machine<'a> {
    model: &'a dyn Fn(usize) -> f32,
    drafter: &'a dyn Fn(usize) -> f32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Drafters {
    Lookup,
    Model,
    Both,
}

/// A reply, and what the draft model guessed for each of its tokens.
struct Recording {
    /// Prompt and reply.
    text: Vec<Token>,
    prompt_length: usize,
    guesses: Vec<Guess>,
}

impl Recording {
    /// The first token comes with the prompt, so it is in none of the times below.
    fn start(&self) -> usize {
        self.prompt_length + 1
    }

    fn plain_seconds(&self, machine: &Machine) -> f32 {
        (self.text.len() - self.start()) as f32 * (machine.model)(1)
    }

    /// The seconds that the engine's own planner takes over the reply.
    fn planned_seconds(&self, machine: &Machine, drafters: Drafters) -> f32 {
        let planner =
            Planner::new(Costs::from_seconds(&SIZES.map(machine.model)), Slicing::default(), MAX_DRAFT, false);
        let mut composer = Composer::new(planner, MAX_DRAFT, 1);
        let mut network = Replayed::new(self, machine);
        let mut lookup = Lookup::new(&[], &self.text[..self.prompt_length]);
        lookup.push(self.text[self.prompt_length]);
        let (mut at, mut seconds) = (self.start(), 0.0);
        while at < self.text.len() {
            let stream = wanted(&self.text, at, Some(&lookup).filter(|_| drafters != Drafters::Model));
            let asked = (drafters != Drafters::Lookup).then_some(&mut network as &mut dyn Network);
            let proposal = composer.propose(&[stream], asked, true).expect("a replay cannot fail").remove(0);
            seconds += (machine.model)(1 + proposal.tokens.len());
            let generated = &self.text[at..=at + common_prefix(&proposal.tokens, &self.text[at..])];
            composer.settle(0, &proposal, generated);
            generated.iter().for_each(|&token| lookup.push(token));
            at += generated.len();
            network.guesses = 0;
        }
        seconds + network.seconds
    }

    /// The least seconds for a planner that knows which guesses will be right. It takes each token from lookup where
    /// that is right, and else from the draft model, which reads the text for free.
    fn oracle_seconds(&self, machine: &Machine, drafters: Drafters) -> f32 {
        let mut lookup = Lookup::new(&[], &self.text[..self.prompt_length]);
        let mut prices = Vec::new();
        for (&token, guess) in self.text[self.prompt_length..].iter().zip(&self.guesses) {
            let looked_up = lookup.suggest(&lookup.cursor()).is_some_and(|suggestion| suggestion.token == token);
            prices.push(match drafters {
                Drafters::Lookup | Drafters::Both if looked_up => 0.0,
                Drafters::Model | Drafters::Both if guess.token == token => (machine.drafter)(1),
                _ => f32::INFINITY,
            });
            lookup.push(token);
        }
        // It may also fill a pass up to a size that takes less time.
        let pass = |tokens: usize| (tokens..=MAX_DRAFT + 1).map(machine.model).fold(f32::INFINITY, f32::min);
        let mut remaining = vec![0.0; prices.len() + 1];
        for at in (1..prices.len()).rev() {
            let (mut drafting, mut best) = (0.0, f32::INFINITY);
            for (drafted, price) in prices[at..].iter().enumerate().take(MAX_DRAFT + 1) {
                best = best.min(drafting + pass(1 + drafted) + remaining[at + drafted + 1]);
                drafting += price;
            }
            remaining[at] = best;
        }
        remaining[1]
    }
}

/// The stream when `text[at]` is the next token.
fn wanted<'a>(text: &'a [Token], at: usize, lookup: Option<&'a Lookup>) -> Wanted<'a> {
    Wanted { sequence: 0, text: &text[..at], position: at - 1, lookup, limit: text.len() - at - 1, room: usize::MAX }
}

/// A draft model that answers from a recording, and counts the time that its passes would have taken.
struct Replayed<'a> {
    recording: &'a Recording,
    machine: &'a Machine<'a>,
    costs: Costs,
    known: Vec<Token>,
    guesses: usize,
    seconds: f32,
}

impl<'a> Replayed<'a> {
    fn new(recording: &'a Recording, machine: &'a Machine) -> Self {
        let costs = Costs::from_seconds(&SIZES.map(machine.drafter));
        Self { recording, machine, costs, known: Vec::new(), guesses: 0, seconds: 0.0 }
    }

    fn unread(&self, text: &[Token]) -> usize {
        (text.len() - common_prefix(&self.known, text)).max(1)
    }
}

impl Network for Replayed<'_> {
    fn price(&self, stream: &Wanted, draft: &[Token]) -> Price {
        let unread = self.unread(&[stream.text, draft].concat());
        reading_price(&self.costs, unread, draft.len(), MODEL_GUESSES - self.guesses)
    }

    fn guess(&mut self, stream: &Wanted, draft: &[Token], _: Option<Token>) -> Result<Option<Guess>> {
        let text = [stream.text, draft].concat();
        self.seconds += (self.machine.drafter)(self.unread(&text));
        self.guesses += 1;
        self.known = text;
        Ok(Some(self.recording.guesses[self.known.len() - self.recording.prompt_length]))
    }
}

mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const STAIRCASE: Machine = Machine {
        model: &|tokens| {
            if tokens <= 8 { 1.0 + 0.03 * (tokens - 1) as f32 } else { 1.0 + 1.5 * tokens.div_ceil(32) as f32 }
        },
        drafter: &|tokens| 0.1 + 0.02 * tokens as f32,
    };
    const LINE: Machine = Machine { model: &|tokens| 0.7 + 0.3 * tokens as f32, ..STAIRCASE };

    /// A reply that copies `copied` tokens of its prompt and then writes 600 new ones. For each, `odds` gives the
    /// probability that the draft model states and its true chance, from a number between 0 and 1.
    fn recording(copied: usize, odds: fn(f32) -> (f32, f32)) -> Recording {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let reply: Vec<Token> = (0..copied as Token).chain(1000..1600).collect();
        let guess = |&token: &Token| {
            let (stated, chance) = odds(random.random());
            let token = if random.random::<f32>() < chance { token } else { 9999 };
            Guess { token, probability: Some(stated), rival: None }
        };
        let guesses = reply.iter().map(guess).collect();
        Recording { text: (0..700).chain(reply).collect(), prompt_length: 700, guesses }
    }

    fn speedup(recording: &Recording, machine: &Machine, drafters: Drafters) -> f32 {
        recording.plain_seconds(machine) / recording.planned_seconds(machine, drafters)
    }

    fn honest(draw: f32) -> (f32, f32) {
        if draw < 0.75 { (0.97, 0.97) } else { (0.2, 0.2) }
    }

    #[test]
    fn the_planner_comes_near_the_oracle_and_never_beats_it() {
        let recording = recording(600, honest);
        for machine in [STAIRCASE, LINE] {
            let share = recording.oracle_seconds(&machine, Drafters::Both)
                / recording.planned_seconds(&machine, Drafters::Both);
            assert!((0.7..1.0).contains(&share), "{share}");
        }
    }

    #[test]
    fn both_drafters_beat_either_on_a_reply_that_copies_and_then_writes() {
        let recording = recording(200, honest);
        let [lookup, model, both] =
            [Drafters::Lookup, Drafters::Model, Drafters::Both].map(|it| speedup(&recording, &STAIRCASE, it));
        assert!(both > 1.05 * lookup.max(model), "{lookup} {model} {both}");
    }

    #[test]
    fn a_draft_stops_where_its_model_is_unsure() {
        // The same guesses, from a model that says how sure it is and from one that does not.
        let (telling, silent) = (recording(0, honest), recording(0, |draw| (0.78, honest(draw).1)));
        let [telling, silent] = [telling, silent].map(|it| speedup(&it, &LINE, Drafters::Model));
        assert!(telling > 1.1 * silent, "{telling} {silent}");
    }

    #[test]
    fn a_draft_model_that_is_sure_and_wrong_costs_little() {
        for machine in [STAIRCASE, LINE] {
            let speedup = speedup(&recording(0, |_| (0.9, 0.05)), &machine, Drafters::Both);
            assert!(speedup > 0.93, "{speedup}");
        }
    }
}
