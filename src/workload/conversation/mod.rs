//! Sorts an agent's requests into conversations and side requests, and keeps their order.

mod links;
mod shared;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

pub(super) use links::Linker;
pub(super) use shared::{Pool, SharedPrompt};

use super::task::Task;
use crate::model::{Cache, Turn, same_conversation};
use crate::text::count;

/// Gives each task its turn, and an id if it has none. Where no request continues another they stay separate prompts,
/// and it returns false.
pub(super) fn arrange(tasks: &mut [Task]) -> bool {
    let (mut linker, mut pool) = (Linker::default(), Pool::default());
    for task in tasks.iter() {
        let prompt = task.shared.clone().unwrap_or_else(|| pool.share(task.unmarked.clone()));
        linker.add(&prompt, task.info.conversation.as_deref());
    }
    let is_side = |requests: &Vec<usize>| requests.len() == 1 && tasks[requests[0]].info.conversation.is_none();
    let sides = linker.conversations.iter().map(is_side).collect_vec();
    let conversations = sides.iter().filter(|is_side| !**is_side).count();
    if conversations == 0 {
        for (task, number) in tasks.iter_mut().zip(1..) {
            name(task, format!("request_{number}"), format!("Request {number}"));
        }
        return false;
    }
    // Conversations and side requests are each counted from 1.
    let mut counts = [0, 0];
    let mut ordinals = Vec::new();
    for &is_side in &sides {
        counts[usize::from(is_side)] += 1;
        ordinals.push(counts[usize::from(is_side)]);
    }

    // A unit lasts until every conversation in it has ended. A side request between two joins the next.
    let last_turn = linker.links.iter().rposition(|link| !sides[link.conversation]).unwrap_or_default();
    let (mut unit, mut unit_end) = (1, 0);
    for (at, (task, link)) in tasks.iter_mut().zip(&linker.links).enumerate() {
        let (is_side, ordinal, number) = (sides[link.conversation], ordinals[link.conversation], link.number);
        let conversation = if is_side { format!("side_{ordinal}") } else { ordinal.to_string() };
        if is_side {
            name(task, conversation.clone(), format!("Side request {ordinal}"));
        } else if conversations == 1 {
            name(task, format!("turn_{number:02}"), format!("Turn {number}"));
        } else {
            name(task, format!("c{ordinal}_turn_{number:02}"), format!("Conversation {ordinal}, turn {number}"));
        }
        task.info.turn = Some(Turn { conversation, number, follows: link.follows, is_side });
        task.info.cache = if number == 1 { Cache::Fill } else { Cache::Warm };
        task.info.conversation = Some(format!("part_{unit}"));
        if !is_side {
            unit_end = linker.conversations[link.conversation].iter().copied().next_back().unwrap_or(at).max(unit_end);
            unit += usize::from(at == unit_end && at < last_turn);
        }
    }
    true
}

fn name(task: &mut Task, id: String, title: String) {
    if task.info.id.is_empty() {
        (task.info.task, task.info.id, task.info.title) = (id.clone(), id, title);
    }
}

/// The first `most` turns of each conversation. A side request goes with the turn that comes after it.
pub(super) fn first_turns(tasks: Vec<Arc<Task>>, most: u32) -> Vec<Arc<Task>> {
    let mut kept = Vec::new();
    for unit in tasks.chunk_by(|a, b| same_conversation(&a.info, &b.info)) {
        let within = |(task, place): (&Arc<Task>, u32)| match &task.info.turn {
            Some(turn) if turn.is_side => None,
            Some(turn) => Some(turn.number <= most),
            None => Some(place <= most),
        };
        let mut is_kept = unit.iter().zip(1..).map(within).collect_vec();
        let mut next = is_kept.iter().flatten().copied().next_back();
        for own in is_kept.iter_mut().rev() {
            next = own.or(next);
            *own = next;
        }
        kept.extend(unit.iter().zip(is_kept).filter(|(_, it)| *it != Some(false)).map(|(task, _)| task.clone()));
    }
    kept
}

/// `2 conversations of 11 turns in all, and 1 side request`.
pub(super) fn describe(tasks: &[Task]) -> String {
    let (sides, turns): (Vec<&Turn>, Vec<&Turn>) =
        tasks.iter().filter_map(|task| task.info.turn.as_ref()).partition(|turn| turn.is_side);
    let conversations = turns.iter().map(|turn| &turn.conversation).collect::<HashSet<_>>().len();
    if conversations == 0 {
        return "none continues another, so each is a cold prompt of its own".to_owned();
    }
    let in_all = if conversations > 1 { " in all" } else { "" };
    let sides = if sides.is_empty() { String::new() } else { format!(", and {}", count(sides.len(), "side request")) };
    format!("{} of {}{in_all}{sides}", count(conversations, "conversation"), count(turns.len(), "turn"))
}
