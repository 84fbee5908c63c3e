//! Which requests continue each other.
//!
//! A shared prefix does not tell. Separate sessions share their system prompt, and one session may change its own in
//! every request. A request continues another if its history holds what that one asked, with an answer after it.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::shared::{Part, SharedPrompt};
use crate::model::{is_system, spoken};

/// How many of the latest requests are tried, of those that asked one thing and of those in one conversation.
const LATEST: usize = 8;
/// How many of the messages that close a request may be its question. Clients add counters and reminders after it.
const CLOSING_MESSAGES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    /// From 0, in the order of their first requests.
    pub conversation: usize,
    /// From 1.
    pub number: u32,
    pub follows: Option<u32>,
}

#[derive(Default)]
pub struct Linker {
    prompts: Vec<SharedPrompt>,
    pub links: Vec<Link>,
    /// The requests of each conversation.
    pub conversations: Vec<Vec<usize>>,
    stated: HashMap<String, usize>,
    /// By the opening of a message.
    questions: HashMap<u64, Vec<Question>>,
}

/// One of the messages after a request's last answer.
struct Question {
    request: usize,
    message: Arc<Part>,
    is_last: bool,
}

/// How often a prompt holds each gist.
type Gists = HashMap<u64, usize>;

impl Linker {
    /// `stated` is the conversation that the file gives the request, if it gives one.
    pub fn add(&mut self, prompt: &SharedPrompt, stated: Option<&str>) -> Link {
        let (request, fresh) = (self.prompts.len(), self.conversations.len());
        let gists: Gists = prompt.parts().map(|part| part.gist).counts();
        let conversation = match stated {
            Some(name) => *self.stated.entry(name.to_owned()).or_insert(fresh),
            None => self.continued(prompt, &gists).map_or(fresh, |earlier| self.links[earlier].conversation),
        };
        if conversation == fresh {
            self.conversations.push(Vec::new());
        }
        let turns = &mut self.conversations[conversation];
        let kept = |&&turn: &&usize| self.prompts[turn].parts().filter(|part| gists.contains_key(&part.gist)).count();
        let follows = latest(turns).iter().max_by_key(kept).map(|&turn| self.links[turn].number);
        turns.push(request);
        let link = Link { conversation, number: turns.len() as u32, follows };

        let closing = prompt.messages.iter().rev().skip_while(|it| is_answer(it)).take_while(|it| !is_answer(it));
        for (place, message) in closing.filter(|it| !is_system(&it.value)).take(CLOSING_MESSAGES).enumerate() {
            let question = Question { request, message: message.clone(), is_last: place == 0 };
            self.questions.entry(message.opening).or_default().push(question);
        }
        self.prompts.push(prompt.clone());
        self.links.push(link);
        link
    }

    /// The request that asked the latest of this one's answered questions.
    fn continued(&self, prompt: &SharedPrompt, gists: &Gists) -> Option<usize> {
        let mut answer = None;
        for (place, message) in prompt.messages.iter().enumerate().rev() {
            if is_answer(message) {
                answer = Some((place, message.gist));
            }
            let Some(((answer_place, answer), asked)) = answer.zip(self.questions.get(&message.opening)) else {
                continue;
            };
            let fits = |question: &&Question| {
                let earlier = &self.prompts[question.request];
                // The examples of a few-shot prompt are answered in every request alike.
                let is_new_answer = earlier.messages.iter().filter(|it| it.gist == answer).count() < gists[&answer];
                (question.is_last || answer_place == place + 1)
                    && is_new_answer
                    && says_the_same(&question.message, message)
                    && keeps_enough(earlier, &question.message, gists)
            };
            // A request for a title quotes the question too, under another system prompt.
            let likeness = |question: &&Question| {
                let earlier = &self.prompts[question.request];
                let kept = earlier.parts().filter(|part| gists.contains_key(&part.gist));
                let apart = earlier.messages[0].bytes.abs_diff(prompt.messages[0].bytes);
                (kept.map(|part| part.bytes).sum::<usize>(), std::cmp::Reverse(apart))
            };
            if let Some(question) = latest(asked).iter().filter(fits).max_by_key(likeness) {
                return Some(question.request);
            }
        }
        None
    }
}

fn latest<T>(items: &[T]) -> &[T] {
    &items[items.len().saturating_sub(LATEST)..]
}

fn is_answer(message: &Part) -> bool {
    message.value["role"] == "assistant"
}

fn says_the_same(ours: &Part, theirs: &Part) -> bool {
    ours.gist == theirs.gist || {
        let [ours, theirs] = [ours, theirs].map(|message| spoken(&message.value));
        ours.trim().starts_with(theirs.trim()) || theirs.trim().starts_with(ours.trim())
    }
}

/// Two conversations may both say "go on". A client that prunes old results still keeps a third of the messages.
fn keeps_enough(earlier: &SharedPrompt, question: &Part, gists: &Gists) -> bool {
    let history = || earlier.messages.iter().filter(|it| !is_system(&it.value) && it.gist != question.gist);
    let (kept, all) = (history().filter(|it| gists.contains_key(&it.gist)).count(), history().count());
    3 * kept >= all || !earlier.messages.iter().any(|it| is_answer(it))
}
