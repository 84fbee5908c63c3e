//! A case that can build the prompt of each of its requests.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::padding::{Filler, Padding};
use super::task::Task;
use crate::model::{CaseInfo, Manifest, Measure, Prompt};

/// No cap is lowered below this.
const LEAST_REPLY: u32 = 64;

/// A case that can build its prompt. Cheap to clone: the text is shared, and padding is made on demand.
#[derive(Debug, Clone)]
pub struct Case {
    pub info: CaseInfo,
    pub(super) task: Arc<Task>,
    /// The first turn of its conversation, if this is a later one.
    pub(super) opening: Option<Arc<Case>>,
    pub(super) sweep: Arc<Sweep>,
    members: Option<Arc<Members>>,
}

/// The different requests of a mix or a trace.
#[derive(Debug)]
struct Members {
    cases: Vec<Case>,
    /// When each request of a trace is due.
    arrivals: Option<Vec<Duration>>,
}

/// How the cases of one workload are padded.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    pub filler: Filler,
    pub measure: Measure,
    /// The least and the greatest of the lengths that are padded to.
    pub shortest: u64,
    pub longest: u64,
    /// The lengths are a trace's: there are thousands, and some are shorter than the task.
    pub traced: bool,
}

impl Case {
    pub(super) fn new(info: CaseInfo, task: Arc<Task>, sweep: Arc<Sweep>) -> Self {
        Self { info, task, opening: None, sweep, members: None }
    }

    /// One case whose requests are `cases`, in turn. Its cap is the largest of theirs.
    pub(super) fn of_members(info: CaseInfo, cases: Vec<Case>, arrivals: Option<Vec<Duration>>) -> Self {
        let max_tokens = cases.iter().map(|case| case.info.max_tokens).max().unwrap_or_default();
        let info = CaseInfo { max_tokens, full_length: cases.iter().all(|case| case.info.full_length), ..info };
        let whole = Self::new(info, cases[0].task.clone(), cases[0].sweep.clone());
        Self { members: Some(Arc::new(Members { cases, arrivals })), ..whole }
    }

    /// The prompt of one request. The same arguments always give the same prompt.
    pub fn prompt(&self, marker: &str, padding: Padding) -> Prompt {
        self.task.prompt(marker, &self.sweep.filler.text(padding))
    }

    /// Whether its requests differ, as in a mix or a trace.
    pub(crate) fn has_members(&self) -> bool {
        self.members.is_some()
    }

    pub(crate) fn has_tools(&self) -> bool {
        !self.task.unmarked.tools.is_empty() || self.task.shared.as_ref().is_some_and(|prompt| prompt.tools.is_some())
    }

    /// The members of a mix or a trace, or else the case itself.
    pub(crate) fn parts(&self) -> &[Case] {
        self.members.as_ref().map_or(std::slice::from_ref(self), |members| &members.cases)
    }

    /// When each request is due, if the case is a trace.
    pub(crate) fn arrivals(&self) -> Option<&[Duration]> {
        self.members.as_ref()?.arrivals.as_deref()
    }

    /// The case that request `index` of a batch sends.
    pub(crate) fn of_request(&self, index: u32, manifest: &Manifest) -> Case {
        let parts = self.parts();
        parts[index as usize % parts.len()].with_replies(manifest)
    }

    /// The case with the recorded replies in their places.
    pub(crate) fn with_replies(&self, manifest: &Manifest) -> Case {
        let mut case = self.clone();
        for gap in &self.task.gaps {
            if let Some(reply) = self.reply_to(&gap.turn, manifest) {
                Arc::make_mut(&mut case.task).unmarked.messages[gap.message]["content"] = reply.into();
            }
        }
        case
    }

    /// The first of its earlier turns to which no reply has been recorded, ready to be asked.
    pub(crate) fn unanswered_turn(&self, manifest: &Manifest) -> Option<Case> {
        let turn = &self.task.gaps.iter().find(|gap| self.reply_to(&gap.turn, manifest).is_none())?.turn;
        let info =
            CaseInfo { workload: self.info.workload.clone(), max_tokens: self.info.max_tokens, ..turn.info.clone() };
        Some(Self::new(info, turn.clone(), self.sweep.clone()).with_replies(manifest))
    }

    fn reply_to<'a>(&self, turn: &Task, manifest: &'a Manifest) -> Option<&'a str> {
        manifest.profiles.get(&self.info.workload)?.replies.get(&turn.info.task).map(String::as_str)
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.sweep.traced
    }

    /// The cap to try when a server has no room for `refused`.
    pub(crate) fn lower_cap(&self, refused: u32) -> Option<u32> {
        (self.cap_gives_way() && refused > LEAST_REPLY).then_some((refused / 2).max(LEAST_REPLY))
    }

    /// Most caps only bound a reply. But that of a reply which is to reach it, or of a sweep's case, is the work.
    fn cap_gives_way(&self) -> bool {
        !self.task.cap_stated || !self.info.full_length && !self.needs_sizing()
    }

    /// The cap that its requests get in this run.
    pub(crate) fn cap(&self, manifest: &Manifest) -> u32 {
        manifest.lowered_caps.get(&self.key()).copied().unwrap_or(self.info.max_tokens)
    }

    /// `workload/case`.
    pub(crate) fn key(&self) -> String {
        format!("{}/{}", self.info.workload, self.info.id)
    }

    /// Whether it takes padding, whose size [`super::sizing`] must find.
    pub fn needs_sizing(&self) -> bool {
        self.info.context.is_some()
    }

    /// The case whose padding this one takes: itself, or the first turn of its conversation.
    pub fn sizing_case(&self) -> &Case {
        self.opening.as_deref().unwrap_or(self)
    }

    /// `workload/case` of [`Self::sizing_case`]. Cases with equal keys must get equal padding.
    pub fn sizing_key(&self) -> String {
        format!("{}/{}", self.info.workload, self.sizing_case().info.id)
    }

    /// The prompt's length with no tokenizer at hand. It errs a little high. A mix or a trace gives its longest.
    pub fn estimated_prompt_tokens(&self) -> u64 {
        if let Some(members) = &self.members {
            return members.cases.iter().map(Self::estimated_prompt_tokens).max().unwrap_or_default();
        }
        let own = self.task.estimated_tokens;
        let Some(context) = self.info.context else { return own };
        let unpadded = self.sizing_case().task.estimated_tokens;
        let sized = self.sweep.measure.target(context, unpadded);
        // Calibration may overshoot by 3%.
        (sized + sized * 3 / 100).max(unpadded) + own.saturating_sub(unpadded)
    }

    /// The tokens that a context must leave for the reply. A cap that can be lowered keeps no case from running.
    pub fn reply_room(&self) -> u64 {
        if self.cap_gives_way() { self.info.max_tokens.min(LEAST_REPLY) } else { self.info.max_tokens }.into()
    }

    /// Extra fields for the request's body.
    pub fn request(&self) -> &Map<String, Value> {
        &self.task.request
    }
}
