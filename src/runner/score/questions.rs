//! Gathers the replies to each prompt, so that a reference reads the prompt once and each distinct reply once.

use anyhow::Result;
use serde_json::{Value, json};

use super::excerpt::{Excerpt, Reading, Side, shared_bytes};
use super::pairs::{Pair, Selection};
use crate::model::{LeftOut, ScoredPair};
use crate::runner::progress::Progress;

const FILTERS: [&str; 3] = ["top_k", "top_p", "min_p"];

/// One request to the score route.
#[derive(Default)]
pub struct Question {
    case: String,
    pub body: Value,
    pub excerpts: Vec<Excerpt>,
    /// Tokens that hold the prompt and any one of the excerpts.
    context: u64,
}

/// A reading of each excerpt, or why the prompt cannot be scored.
pub type Answer = Result<Vec<Reading>, LeftOut>;

#[derive(Default)]
pub struct Questions {
    questions: Vec<Question>,
    /// For each pair of each selection, in order.
    places: Vec<Result<[Place; 2], LeftOut>>,
}

/// Where the answer for one reply will be.
struct Place {
    side: Side,
    question: usize,
    excerpt: usize,
}

impl Questions {
    pub fn of(selections: &[Selection]) -> Self {
        let mut all = Self::default();
        for pair in selections.iter().flat_map(|selection| &selection.pairs) {
            let places = all.add_pair(pair);
            all.places.push(places);
        }
        all
    }

    fn add_pair(&mut self, pair: &Pair) -> Result<[Place; 2], LeftOut> {
        let parts = pair.prompt.messages.iter().filter_map(|message| message["content"].as_array());
        if parts.flatten().any(|part| part["type"] != "text") {
            return Err(LeftOut::Image);
        }
        let sampling = sampling(pair)?;
        let [baseline, candidate] = Side::both(&pair.sides, sampling.is_some())?;
        Ok([(0, baseline), (1, candidate)].map(|(arm, side)| {
            let mut body = body(pair, arm);
            if let Some(sampling) = &sampling {
                body["sampling"] = sampling.clone();
            }
            self.add(pair, body, arm, side)
        }))
    }

    fn add(&mut self, pair: &Pair, body: Value, arm: usize, side: Side) -> Place {
        let at = self.questions.iter().position(|question| question.body == body).unwrap_or_else(|| {
            self.questions.push(Question { case: pair.case.clone(), body, ..Default::default() });
            self.questions.len() - 1
        });
        let (question, new) = (&mut self.questions[at], side.excerpt());
        let room = context(&question.body, pair.sides[arm].reply.usage.prompt_tokens, &new);
        question.context = question.context.max(room);
        let excerpt = question.excerpts.iter().position(|known| *known == new).unwrap_or_else(|| {
            question.excerpts.push(new);
            question.excerpts.len() - 1
        });
        Place { side, question: at, excerpt }
    }

    pub fn context(&self) -> u64 {
        self.questions.iter().map(|question| question.context).max().unwrap_or_default()
    }

    /// Gives the selections their scores. If the reference fails, what it has answered so far is kept.
    pub async fn ask(
        self,
        selections: &mut [Selection],
        progress: &Progress,
        answer: impl AsyncFn(&Question) -> Result<Answer>,
    ) -> Result<()> {
        progress.expect(self.questions.len() as u64);
        let (mut answers, mut done) = (vec![Err(LeftOut::ReferenceFailed); self.questions.len()], Ok(()));
        for at in order(&self.questions) {
            let question = &self.questions[at];
            progress.doing(format!("scoring {}", question.case));
            match answer(question).await {
                Ok(answer) => answers[at] = answer,
                Err(error) => {
                    done = Err(error);
                    break;
                }
            }
            progress.advance(1);
        }
        let mut places = self.places.into_iter();
        for selection in selections {
            for (at, places) in (0..selection.pairs.len()).zip(places.by_ref()) {
                let scored = places.and_then(|places| score(&selection.pairs[at], &places, &answers));
                selection.settle(at, scored);
            }
        }
        done
    }
}

/// The sample's own order, except that the turns of one conversation follow each other. The reference then has most of
/// each in its cache, where it would read a long prompt again for every turn.
fn order(questions: &[Question]) -> Vec<usize> {
    let opening = |at: usize| ["/prompt", "/tools", "/messages/0"].map(|part| questions[at].body.pointer(part));
    let mut order: Vec<usize> = (0..questions.len()).collect();
    order.sort_by_cached_key(|&at| {
        let first = (0..at).find(|&earlier| opening(earlier) == opening(at)).unwrap_or(at);
        (first, questions[at].body["messages"].as_array().map(Vec::len))
    });
    order
}

fn score(pair: &Pair, places: &[Place; 2], answers: &[Answer]) -> Result<ScoredPair, LeftOut> {
    let reading =
        |place: &Place| answers[place.question].as_ref().map(|all| &all[place.excerpt]).map_err(|cause| *cause);
    let readings = [reading(&places[0])?, reading(&places[1])?];
    let tokens = [places[0].side.chosen(readings[0])?, places[1].side.chosen(readings[1])?];
    let (shared, is_sampled) = (shared_bytes(&readings[0].text, &readings[1].text), sampling(pair)?.is_some());
    let mut scored =
        pair.scored([0, 1].map(|arm| places[arm].side.scored(&readings[arm].text, &tokens[arm], shared, is_sampled)));
    // Told to ignore its end token, a server may write it unseen and go on from there, which the reference cannot follow.
    for (reply, tokens) in [&scored.baseline, &scored.candidate].into_iter().zip(&tokens) {
        let could_end = tokens.iter().position(|token| token.could_end);
        scored.steered |= could_end.zip(reply.worst_miss()).is_some_and(|(end, miss)| end <= miss.token as usize);
    }
    let read = (readings[0].text.len() + readings[1].text.len()).max(1) as f64;
    let looped = (places[0].side.looped_bytes + places[1].side.looped_bytes) as f64;
    let is_open = |arm: usize| FILTERS.iter().any(|filter| pair.sides[arm].request.body[filter].is_null());
    let open_filters = is_sampled && (is_open(0) || is_open(1));
    Ok(ScoredPair { coverage: Some(read / (read + looped)), throughout: true, open_filters, ..scored })
}

/// The distribution that both replies are held to, which is the one that the first arm was asked for. Null if greedy.
fn sampling(pair: &Pair) -> Result<Option<Value>, LeftOut> {
    let request = &pair.sides[0].request;
    let asked = request.asked();
    if asked.is_greedy {
        return Ok(None);
    }
    let mut sampling =
        json!({"temperature": asked.temperature.filter(|_| !pair.is_steered()).ok_or(LeftOut::Sampled)?});
    for filter in FILTERS {
        sampling[filter] = request.body[filter].clone();
    }
    Ok(Some(sampling))
}

/// What shapes the prompt and the choice of a token, and nothing else. Arms that agree in it share one pass.
pub fn body(pair: &Pair, arm: usize) -> Value {
    let request = &pair.sides[arm].request;
    let asked = request.asked();
    if let Some(raw) = asked.raw {
        return json!({"prompt": raw, "ignore_eos": asked.forces_length});
    }
    let mut kwargs = request.body["chat_template_kwargs"].as_object().cloned().unwrap_or_default();
    // Each dialect has its own switch for this, and a server may have one of its own.
    let reasons = pair.sides.iter().any(|record| !record.said().reasoning.is_empty());
    kwargs.entry("enable_thinking").or_insert((reasons && !request.thinking_off).into());
    let mut body =
        json!({"messages": pair.prompt.messages, "chat_template_kwargs": kwargs, "ignore_eos": asked.forces_length});
    if !pair.prompt.tools.is_empty() {
        body["tools"] = pair.prompt.tools.clone().into();
    }
    if let Some(effort) = request.as_chat()["reasoning_effort"].as_str().filter(|effort| *effort != "none") {
        body["reasoning_effort"] = effort.into();
    }
    body
}

/// Errs high, since the reference's template and tokenizer may not be the arm's. No token is shorter than a byte.
pub fn context(body: &Value, prompt_tokens: Option<u64>, excerpt: &Excerpt) -> u64 {
    const TEMPLATE_TOKENS: u64 = 512;
    let body_bytes = body.to_string().len() as u64;
    // A server that cuts a prompt, or counts wrongly, must not decide how much room it gets.
    let prompt = prompt_tokens.unwrap_or(body_bytes / 2).clamp(body_bytes / 3, body_bytes);
    let reply = match excerpt {
        Excerpt::Text { chunks, .. } => chunks.iter().map(String::len).sum(),
        Excerpt::Message { message } => message.to_string().len(),
    };
    (prompt + prompt / 8 + reply as u64 + TEMPLATE_TOKENS).next_multiple_of(256)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_turns_of_a_conversation_change_places() {
        let question = |(opening, turns): (&str, usize)| {
            let messages = vec![json!({"content": opening}); turns];
            Question { body: json!({"messages": messages}), ..Default::default() }
        };
        let drawn = [("round 2", 5), ("story", 1), ("round 1", 3), ("round 2", 1), ("email", 1), ("round 1", 7)];
        assert_eq!(order(&drawn.map(question)), [3, 0, 1, 2, 5, 4]);
    }
}
