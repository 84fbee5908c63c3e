//! A case that can build the prompt of each of its requests.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::padding::{Filler, Padding};
use super::task::Task;
use crate::model::{CaseInfo, ManifestAnnex, Measure, Prompt};

/// A case that can build its prompt. Cheap to clone: the text is shared, and padding is made on demand.
#[derive(Debug, Clone)]
pub struct Case {
    pub info: CaseInfo,
    pub(super) task: Arc<Task>,
    /// The first turn of its conversation, if this is a later one.
    pub(super) opening: Option<Arc<Case>>,
    pub(super) sweep: Arc<Sweep>,
}

/// How the cases of one workload are padded.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    pub filler: Filler,
    pub measure: Measure,
    /// The least and the greatest of the lengths that are padded to.
    pub shortest: u64,
    pub longest: u64,
}

impl Case {
    /// The prompt of one request. The same arguments always give the same prompt.
    pub fn prompt(&self, marker: &str, padding: Padding) -> Prompt {
        self.task.prompt(marker, &self.sweep.filler.text(padding))
    }

    /// The case that request `index` of a batch sends.
    pub(crate) fn of_request(&self, _index: u32, _annex: &ManifestAnnex) -> Case {
        self.clone()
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

    /// The prompt's length with no tokenizer at hand. It errs a little high.
    pub fn estimated_prompt_tokens(&self) -> u64 {
        let own = self.task.estimated_tokens;
        let Some(context) = self.info.context else { return own };
        let unpadded = self.sizing_case().task.estimated_tokens;
        let sized = self.sweep.measure.target(context, unpadded);
        // Calibration may overshoot by 3%.
        (sized + sized * 3 / 100).max(unpadded) + own.saturating_sub(unpadded)
    }

    /// The tokens that a context must leave for the reply. A default cap says nothing of the reply's length, so it
    /// does not keep a case from running.
    pub fn reply_room(&self) -> u64 {
        const UNSTATED: u32 = 64;
        if self.task.cap_stated { self.info.max_tokens } else { self.info.max_tokens.min(UNSTATED) }.into()
    }

    /// Extra fields for the request's body.
    pub fn request(&self) -> &Map<String, Value> {
        &self.task.request
    }
}
