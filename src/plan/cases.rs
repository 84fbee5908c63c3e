//! The cases of a plan's workloads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use super::Origin;
use crate::model::{Plan, PlanAnnex, WorkloadAnnex, WorkloadIdentity, same_conversation};
use crate::text;
use crate::workload::{self, Case, Overrides};

#[derive(Default)]
pub(super) struct Loaded {
    pub workloads: Vec<WorkloadIdentity>,
    pub annexes: BTreeMap<String, WorkloadAnnex>,
    pub cases: Vec<Case>,
}

pub(super) fn load(plan: &Plan, annex: &PlanAnnex, origin: &Origin) -> Result<Loaded> {
    let overrides = Overrides {
        contexts: plan.context.iter().map(|length| length.0).collect(),
        concurrency: plan.concurrency.clone(),
        rate: plan.rate,
        max_tokens: plan.max_tokens,
        corpus: plan.corpus.as_ref().map(PathBuf::from),
    };
    let mut loaded = Loaded::default();
    for source in &plan.workloads {
        let (workload, annex) =
            workload::load_with(source, &overrides, annex).map_err(|error| origin.blame("workload", source, error))?;
        ensure!(
            loaded.annexes.insert(workload.name.clone(), annex).is_none(),
            "two workloads are named `{}`\n  help: give each once, or rename a file",
            workload.name
        );
        workload.warnings.iter().for_each(|warning| text::note(&format!("warning: {warning}")));
        loaded.workloads.push(WorkloadIdentity { name: workload.name, sha256: workload.sha256 });
        loaded.cases.extend(workload.cases);
    }
    Ok(Loaded { cases: select(loaded.cases, &plan.only, origin)?, ..loaded })
}

/// A turn keeps the turns before it, without which it would not be warm.
fn select(cases: Vec<Case>, only: &[String], origin: &Origin) -> Result<Vec<Case>> {
    if only.is_empty() {
        return Ok(cases);
    }
    let names = |case: &Case, name: &String| [&case.info.id, &case.info.task].contains(&name);
    if let Some(unknown) = only.iter().find(|name| !cases.iter().any(|case| names(case, name))) {
        let ids = cases.iter().map(|case| &case.info.id);
        return Err(origin.blame(
            "only",
            unknown,
            anyhow!("no case is named `{unknown}`; {}", text::suggest(unknown, ids)),
        ));
    }
    let mut kept: Vec<Case> = Vec::new();
    for case in cases.into_iter().rev() {
        let leads_to_kept = kept.last().is_some_and(|next| same_conversation(&case.info, &next.info));
        if leads_to_kept || only.iter().any(|name| names(&case, name)) {
            kept.push(case);
        }
    }
    kept.reverse();
    Ok(kept)
}
