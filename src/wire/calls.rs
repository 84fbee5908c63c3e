//! Which tool call a fragment belongs to. Servers leave the index out, give all calls the same, or repeat the name.

use std::collections::{BTreeSet, HashMap};

use super::protocol::CallPart;
use crate::model::ToolCall;

#[derive(Default)]
pub struct Calls {
    /// The latest call under each index that the server has sent.
    open: HashMap<Option<u32>, OpenCall>,
    taken: BTreeSet<u32>,
    /// The index of each call that has an id, and the indexes of those that have had arguments.
    by_id: HashMap<String, u32>,
    filled: BTreeSet<u32>,
    /// The server's index of the latest fragment.
    latest: Option<u32>,
}

#[derive(Default)]
struct OpenCall {
    /// Unique in the reply.
    index: u32,
    id: String,
    name: String,
    /// Its arguments so far end as a JSON object does.
    looks_whole: bool,
}

impl Calls {
    /// The fragment, under an index that no other call has. `None` if it holds nothing.
    pub fn place(&mut self, part: CallPart) -> Option<ToolCall> {
        let placed = if part.restates { self.complete(part) } else { self.add(part) }?;
        if !placed.arguments.is_empty() {
            self.filled.insert(placed.index);
        }
        Some(placed)
    }

    /// What a whole call adds to its fragments.
    fn complete(&mut self, whole: CallPart) -> Option<ToolCall> {
        let by_index = || self.open.get(&whole.index).filter(|_| whole.id.is_empty()).map(|call| call.index);
        match self.by_id.get(&whole.id).copied().or_else(by_index) {
            Some(index) if self.filled.contains(&index) || whole.arguments.is_empty() => None,
            Some(index) => Some(ToolCall { index, name: String::new(), arguments: whole.arguments }),
            None if whole.name.is_empty() => None,
            None => self.add(whole),
        }
    }

    fn add(&mut self, part: CallPart) -> Option<ToolCall> {
        let CallPart { index, id, mut name, arguments, .. } = part;
        let key = if index.is_none() && name.is_empty() { self.latest } else { index };
        let is_new = match self.open.get(&key) {
            None => true,
            Some(_) if name.is_empty() => false,
            Some(call) if !id.is_empty() && !call.id.is_empty() => id != call.id,
            Some(call) => index.is_none() || call.looks_whole,
        };
        if is_new {
            let next = self.taken.last().map_or(0, |last| last.saturating_add(1));
            let index = index.filter(|index| !self.taken.contains(index)).unwrap_or(next);
            self.taken.insert(index);
            if !id.is_empty() {
                self.by_id.insert(id.clone(), index);
            }
            self.open.insert(key, OpenCall { index, id, ..OpenCall::default() });
        }
        self.latest = key;
        let call = self.open.get_mut(&key)?;
        if name == call.name {
            name.clear();
        }
        call.name += &name;
        if let Some(last) = arguments.trim_end().bytes().last() {
            call.looks_whole = last == b'}';
        }
        (!name.is_empty() || !arguments.is_empty()).then_some(ToolCall { index: call.index, name, arguments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Read, Reply};

    fn joined(parts: &[(Option<u32>, &str, &str, &str)]) -> Vec<String> {
        let mut calls = Calls::default();
        let place = |&(index, id, name, arguments): &(Option<u32>, &str, &str, &str)| {
            calls.place(CallPart {
                index,
                id: id.into(),
                name: name.into(),
                arguments: arguments.into(),
                restates: false,
            })
        };
        let read = Read { tool_calls: parts.iter().filter_map(place).collect(), ..Read::default() };
        let reply = Reply { reads: vec![read], ..Reply::default() };
        reply.tool_calls().into_iter().map(|call| call.name + &call.arguments).collect()
    }

    #[test]
    fn two_calls_are_told_apart_however_they_are_numbered() {
        for [first, second] in [[Some(0), Some(1)], [Some(0), Some(0)], [None, None]] {
            for [a, b] in [["a", "b"], ["", ""]] {
                let parts =
                    [(first, a, "f", "{1"), (first, "", "", "}"), (second, b, "f", "{2"), (second, "", "", "}")];
                assert_eq!(joined(&parts), ["f{1}", "f{2}"], "{parts:?}");
            }
        }
    }

    #[test]
    fn one_call_stays_whole() {
        let at = Some(0);
        let name_repeated = [(at, "a", "find", "{1"), (at, "a", "find", "}")];
        let name_in_pieces = [(at, "a", "fi", ""), (at, "", "nd", "{1}")];
        let new_id_on_each = [(at, "a", "find", "{1"), (at, "b", "", "}")];
        for parts in [name_repeated, name_in_pieces, new_id_on_each] {
            assert_eq!(joined(&parts), ["find{1}"], "{parts:?}");
        }
    }
}
