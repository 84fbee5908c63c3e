//! `--mix`: the different prompts of a workload, sent together as one case for each length and level of load.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::case::Case;
use super::expand::MAX_REQUESTS;
use crate::lists::group_by;
use crate::model::CaseInfo;
use crate::text::count;

/// Each prompt is sent at least once a round, in the workload's order. A trace stays as it is.
pub(crate) fn mix(cases: Vec<Case>) -> Result<Vec<Case>> {
    // An id is the task's, and then the dimensions.
    let level = |case: &Case| (case.info.workload.clone(), case.info.id[case.info.task.len()..].to_owned());
    let (traces, cases): (Vec<Case>, Vec<Case>) = cases.into_iter().partition(Case::is_traced);
    let mut mixed = Vec::new();
    for ((workload, dimensions), members) in group_by(cases, level) {
        ensure!(
            members.len() <= MAX_REQUESTS as usize,
            "a mix of {workload} is over the limit of {MAX_REQUESTS} requests\n  help: take fewer with --sample N"
        );
        let first = &members[0].info;
        let info = CaseInfo {
            workload,
            id: format!("mix{dimensions}"),
            task: "mix".to_owned(),
            title: format!("A mix of {}", count(members.len(), "prompt")),
            context: members.iter().map(|case| case.info.context).all_equal_value().ok().flatten(),
            concurrency: first.concurrency,
            requests: first.requests.max(members.len() as u32),
            rate: first.rate,
            images: members.iter().flat_map(|case| &case.info.images).unique().cloned().collect(),
            ..CaseInfo::default()
        };
        mixed.push(Case::of_members(info, members, None));
    }
    Ok([mixed, traces].concat())
}
