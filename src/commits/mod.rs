//! Commits as arms: an arm's `rev` is built in a checkout of bench's own, which its `{checkout}` then names.

mod builds;
mod git;
pub mod interrupt;

use anyhow::{Context, Result, ensure};

pub use builds::Build;
pub use git::Repository;

use crate::host;
use crate::model::{Arm, Commit};
use crate::plan::Resolved;

const PLACEHOLDER: &str = "{checkout}";

/// The commit is at fault, and not the plan.
#[derive(Debug, thiserror::Error)]
#[error("commit {}: {reason}", commit.title())]
pub struct Unbuilt {
    pub commit: Commit,
    pub reason: String,
}

/// Finds each arm's commit, and pins the plan to it, so that a branch which moves cannot change a resumed run.
pub fn pin(resolved: &mut Resolved) -> Result<Option<Repository>> {
    if resolved.plan.arms.iter().all(|arm| arm.rev.is_none()) {
        let is_idle = resolved.plan.build.is_some() || resolved.plan.repo.is_some();
        ensure!(!is_idle, "--build and --repo do nothing unless an arm has `rev`\n  help: add rev=COMMIT to an arm");
    }
    let mut repository = None;
    for arm in &mut resolved.plan.arms {
        let Some(revision) = &arm.rev else {
            let name = &arm.name;
            ensure!(!names_checkout(arm), "arm `{name}` has {PLACEHOLDER}, but no commit\n  help: add rev=COMMIT");
            continue;
        };
        check_names_checkout(arm)?;
        let repository = match &mut repository {
            Some(repository) => repository,
            None => repository.insert(Repository::open(resolved.plan.repo.as_deref())?),
        };
        let commit = repository.commit(revision).with_context(|| format!("arm `{}`", arm.name))?;
        arm.rev = Some(commit.hash.clone());
        resolved.commits.insert(arm.name.clone(), commit);
    }
    resolved.plan.repo = repository.as_ref().map(|repository| repository.dir.to_string_lossy().into_owned());
    Ok(repository)
}

/// Builds every arm's commit, and tells the plan where. Hold the builds until the run has ended.
pub fn prepare(resolved: &mut Resolved) -> Result<Vec<Build>> {
    let Some(repository) = pin(resolved)? else { return Ok(Vec::new()) };
    let cache = builds::Cache::open()?;
    let command = resolved.plan.build.as_deref().unwrap_or_default();
    let mut builds = Vec::new();
    for arm in &resolved.plan.arms {
        let Some(commit) = resolved.commits.get(&arm.name) else { continue };
        let build = cache.get(&repository, commit, command, &resolved.redactor)?;
        let checkout = build.checkout.to_string_lossy().into_owned();
        if let Some(program) = arm.command.first().or(arm.bin.as_ref())
            && program.starts_with(PLACEHOLDER)
            && host::find_program(program.replace(PLACEHOLDER, &checkout)).is_none()
        {
            let reason = format!("it has no program {program}\n  help: check that --build makes that file");
            return Err(Unbuilt { commit: commit.clone(), reason }.into());
        }
        resolved.checkouts.insert(arm.name.clone(), checkout);
        builds.push(build);
    }
    cache.trim();
    Ok(builds)
}

impl Resolved {
    /// The arm as it is started. The plan keeps `{checkout}`, so that it means the same on any machine.
    pub(crate) fn in_checkout(&self, arm: &Arm) -> Arm {
        let mut arm = arm.clone();
        if let Some(checkout) = self.checkouts.get(&arm.name) {
            settings(&mut arm).for_each(|text| *text = text.replace(PLACEHOLDER, checkout));
        }
        arm
    }
}

/// An arm that takes nothing from its checkout would measure one program under the name of every commit.
pub fn check_names_checkout(arm: &Arm) -> Result<()> {
    ensure!(
        names_checkout(arm),
        "arm `{}` takes nothing from its commit\n  help: name the commit's files with {PLACEHOLDER}, as in \
         bin={PLACEHOLDER}/build/server",
        arm.name
    );
    Ok(())
}

fn names_checkout(arm: &Arm) -> bool {
    settings(&mut arm.clone()).any(|text| text.contains(PLACEHOLDER))
}

/// What an arm's server is started with.
fn settings(arm: &mut Arm) -> impl Iterator<Item = &mut String> {
    let words = arm.command.iter_mut().chain(&mut arm.args);
    words.chain(&mut arm.bin).chain(&mut arm.model).chain(&mut arm.draft).chain(arm.env.values_mut())
}
