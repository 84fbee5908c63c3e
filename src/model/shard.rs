//! A plan's cases, dealt out to several machines.

use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CaseInfo;

/// The positions of cases that are never parted: one case, or the turns of a conversation.
pub type Unit = Range<usize>;

pub(crate) fn same_conversation(a: &CaseInfo, b: &CaseInfo) -> bool {
    a.conversation.is_some() && (&a.workload, &a.conversation) == (&b.workload, &b.conversation)
}

pub(crate) fn units(cases: &[CaseInfo]) -> Vec<Unit> {
    let mut end = 0;
    let next = |turns: &[CaseInfo]| {
        end += turns.len();
        end - turns.len()..end
    };
    cases.chunk_by(same_conversation).map(next).collect()
}

/// Part `index` (from 1) of `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    /// Units are dealt out in turn, so that long neighbours go to different machines.
    pub(crate) fn units(self, cases: &[CaseInfo]) -> Vec<Unit> {
        units(cases)
            .into_iter()
            .skip(self.index.saturating_sub(1) as usize)
            .step_by(self.count.max(1) as usize)
            .collect()
    }

    /// This shard's share of a plan's cases.
    pub fn cases(self, cases: &[CaseInfo]) -> Vec<&CaseInfo> {
        self.units(cases).into_iter().flat_map(|unit| &cases[unit]).collect()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 1 to N, such as 2/4"),
        }
    }
}
