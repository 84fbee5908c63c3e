//! The cases of a plan's workloads.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::Origin;
use crate::model::{Plan, Route, WorkloadIdentity, WorkloadProfile, same_conversation};
use crate::text;
use crate::workload::{self, Case, Workload};

#[derive(Default)]
pub(super) struct Loaded {
    pub workloads: Vec<WorkloadIdentity>,
    pub profiles: BTreeMap<String, WorkloadProfile>,
    pub cases: Vec<Case>,
    pub unselected: BTreeMap<String, usize>,
}

pub(super) fn load(plan: &Plan, origin: &Origin) -> Result<Loaded> {
    let mut loaded = Loaded::default();
    for source in &plan.workloads {
        let blame = |error| origin.blame("workload", source, error);
        let workload = workload::load(source, plan).map_err(blame)?;
        if workload.profile.raw_prompts {
            check_raw_route(plan, &workload.name).map_err(blame)?;
        }
        loaded.add(workload)?;
    }
    if let Some(file) = &plan.trace {
        loaded.add(workload::load_trace(Path::new(file), plan).map_err(|error| origin.blame("trace", file, error))?)?;
    }

    let offered = loaded.cases.iter().map(|case| case.info.workload.clone()).counts();
    let cases = select(loaded.cases, &plan.only, origin)?;
    for (workload, all) in offered {
        let kept = cases.iter().filter(|case| case.info.workload == workload).count();
        // A mix becomes one case, which is no share of the others.
        if kept < all && !plan.mix {
            *loaded.unselected.entry(workload).or_default() += all - kept;
        }
    }
    loaded.cases = if plan.mix { workload::mix(cases)? } else { cases };
    let keys: HashSet<String> = loaded.cases.iter().map(Case::key).collect();
    if let Some(unknown) = plan.skip.iter().find(|key| !keys.contains(*key)) {
        let error = anyhow!("no case is named `{unknown}`; {}", text::suggest(unknown, keys.iter().sorted()));
        return Err(origin.blame("skip", unknown, error));
    }
    skip(&plan.skip, &mut loaded.cases, &mut loaded.unselected);
    ensure!(plan.skip.is_empty() || !loaded.cases.is_empty(), "`skip` leaves no case\n  help: skip fewer");
    Ok(loaded)
}

/// A turn takes the turns after it along, which would not be warm without it.
pub(super) fn skip(keys: &[String], cases: &mut Vec<Case>, unselected: &mut BTreeMap<String, usize>) {
    let (keys, mut skipped): (HashSet<&String>, _) = (keys.iter().collect(), None);
    cases.retain(|case| {
        let follows = skipped.take().is_some_and(|previous| same_conversation(&previous, &case.info));
        if follows || keys.contains(&case.key()) {
            *unselected.entry(case.info.workload.clone()).or_default() += 1;
            skipped = Some(case.info.clone());
        }
        skipped.is_none()
    });
}

impl Loaded {
    fn add(&mut self, workload: Workload) -> Result<()> {
        let Workload { name, sha256, cases, warnings, profile, later_turns } = workload;
        self.unselected.extend((later_turns > 0).then(|| (name.clone(), later_turns)));
        profile.reading.iter().for_each(|reading| text::note_once(&format!("{name}: {reading}.")));
        warnings.iter().for_each(|warning| text::note_once(&format!("warning: {warning}")));
        ensure!(
            self.profiles.insert(name.clone(), profile).is_none(),
            "two workloads are named `{name}`\n  help: give each once, or rename a file"
        );
        self.workloads.push(WorkloadIdentity { name, sha256 });
        self.cases.extend(cases);
        Ok(())
    }
}

/// A chat template would wrap a raw prompt, and so change the work.
fn check_raw_route(plan: &Plan, workload: &str) -> Result<()> {
    let Some(arm) = plan.arms.iter().find(|arm| arm.route() != Route::Completions) else { return Ok(()) };
    bail!(
        "`{workload}` holds requests for /v1/completions, and arm `{}` would send them as chat\n  \
         help: add route=completions to each arm",
        arm.name
    )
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
