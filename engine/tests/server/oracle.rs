//! What the tiny models must say, worked out without the engine.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::bare::Bare;
use crate::client::merged;
use crate::tiny::Tiny;

/// Batched and single-token kernels, and an F16 cache, move these models' logits by about 0.01.
const CLEAR_LEAD: f32 = 0.05;
/// Enough to change the answer even after a long prompt.
const ENDING_LETTERS: usize = 24;

/// A conversation whose greedy answer has no near tie, so that every correct engine gives exactly `answer`.
#[derive(Debug, Clone, Default)]
pub struct Case {
    /// Roles and their texts.
    pub turns: Vec<(&'static str, String)>,
    pub prompt_tokens: usize,
    pub answer: String,
}

impl Case {
    pub fn request(&self) -> Value {
        let messages: Vec<_> = self.turns.iter().map(|(role, text)| json!({"role": role, "content": text})).collect();
        json!({"messages": messages, "temperature": 0, "max_tokens": self.answer.len()})
    }

    /// The conversation as the tiny models' template writes it.
    pub fn raw_prompt(&self) -> String {
        render(&self.turns)
    }

    /// The request, with `more` fields added or replaced.
    pub fn with(&self, more: Value) -> Value {
        merged(&self.request(), more)
    }
}

pub struct Oracle(Bare);

impl Oracle {
    pub fn new(model: Tiny) -> Self {
        Self(Bare::load(&model.path()))
    }

    /// A case of `length` letters that asks about `topic`.
    pub fn case(&mut self, topic: &str, length: usize) -> Case {
        self.case_after(&[], topic, length)
    }

    /// The next question in the conversation of `earlier`.
    pub fn follow_up(&mut self, earlier: &Case, length: usize) -> Case {
        self.case_after(&[&earlier.turns[..], &[("assistant", earlier.answer.clone())]].concat(), "go on", length)
    }

    /// Tries `topic` with one ending after another, until the answer has no near tie.
    pub fn case_after(&mut self, history: &[(&'static str, String)], topic: &str, length: usize) -> Case {
        let turns = |ending: &str| [history, &[("user", format!("{topic} {ending}"))]].concat();
        // Most tries fail, so what they share is read once.
        let shared = self.prompt(&turns("")).len() - self.0.tokenize("<|im_end|>\n<|im_start|>assistant\n").len();
        self.0.start(&self.prompt(&turns(""))[..shared]);
        let state = self.0.save();
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let case = (0..500).find_map(|_| {
            let turns =
                turns(&(0..ENDING_LETTERS).map(|_| char::from(random.random_range(b'a'..=b'z'))).collect::<String>());
            let prompt = self.prompt(&turns);
            self.0.restore(&state);
            Some(Case { answer: self.greedy(&prompt[shared..], length)?, prompt_tokens: prompt.len(), turns })
        });
        case.expect("every answer has a near tie")
    }

    /// Before each letter of `answer`, the probability of every token at `temperature`.
    pub fn probabilities(&mut self, case: &Case, answer: &str, temperature: f64) -> Vec<Vec<f64>> {
        let mut logits = self.0.start(&self.prompt(&case.turns));
        let step = |letter: u8| {
            let weights: Vec<f64> = logits.iter().map(|&logit| (f64::from(logit) / temperature).exp()).collect();
            let total: f64 = weights.iter().sum();
            logits = self.0.push(&[letter.into()]);
            weights.into_iter().map(|weight| weight / total).collect()
        };
        answer.bytes().map(step).collect()
    }

    fn prompt(&self, turns: &[(&str, String)]) -> Vec<i32> {
        self.0.tokenize(&render(turns))
    }

    fn greedy(&mut self, rest_of_prompt: &[i32], length: usize) -> Option<String> {
        let mut logits = self.0.push(rest_of_prompt);
        let mut answer = String::new();
        while answer.len() < length {
            let letter = best(&logits);
            if logits.iter().filter(|&&logit| logit > logits[usize::from(letter)] - CLEAR_LEAD).count() > 1 {
                return None;
            }
            answer.push(letter.into());
            logits = self.0.push(&[letter.into()]);
        }
        Some(answer)
    }
}

fn render(turns: &[(&str, String)]) -> String {
    let turns: String = turns.iter().map(|(role, text)| format!("<|im_start|>{role}\n{text}<|im_end|>\n")).collect();
    turns + "<|im_start|>assistant\n"
}

fn best(logits: &[f32]) -> u8 {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap().try_into().unwrap()
}

/// The letter that the drafters expect.
pub fn successor(letter: u8) -> u8 {
    (letter - b'a' + 1) % 26 + b'a'
}

/// Without this, the other tests could pass with a broken cache.
#[test]
fn tiny_models_mostly_follow_the_alphabet_and_depend_on_their_whole_context() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let mut oracle = Oracle::new(model);
        let mut answers = ["one", "two", "six"].map(|topic| {
            let prompt = oracle.prompt(&[("user", format!("{topic}, and then the same words each time"))]);
            let mut logits = oracle.0.start(&prompt);
            let next = |_| {
                let letter = best(&logits);
                logits = oracle.0.push(&[letter.into()]);
                char::from(letter)
            };
            (0..100).map(next).collect::<String>()
        });
        let letters = answers.concat().into_bytes();
        assert!(letters.iter().all(u8::is_ascii_lowercase));
        let in_order = letters.windows(2).filter(|pair| pair[1] == successor(pair[0])).count();
        assert!((0.6..0.92).contains(&(in_order as f64 / letters.len() as f64)), "{answers:?}");
        answers.sort();
        assert!(answers[0] != answers[1] && answers[1] != answers[2], "{answers:?}");
    }
}
