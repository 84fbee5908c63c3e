//! Commits and releases as arms. An arm's `rev` is built, or its `release` installed, in a folder of bench's own, which
//! its `{checkout}` then names.

mod builds;
mod checkout;
mod git;
mod release;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

pub use builds::Build;
use builds::Recipe;
pub use git::{Repository, leave_hook_environment};
pub use release::Package;

use crate::model::{Arm, Commit};
use crate::placeholder::{self, Values};
use crate::plan::Resolved;

const PLACEHOLDER: &str = Arm::CHECKOUT;
const MAKE_ROOM: &str = "make room, or name another disk with BENCH_CACHE_DIR, and give the same command again";

/// The commit is at fault, and not the plan.
#[derive(Debug, thiserror::Error)]
#[error("{} {}: {reason}", commit.noun(), commit.title())]
pub struct Unbuilt {
    pub commit: Commit,
    pub reason: String,
}

/// A build failed for lack of space, which is no fault of the commit.
#[derive(Debug, thiserror::Error)]
#[error("the disk is full, so {} was not built: {reason}\n  help: {MAKE_ROOM}", commit.title())]
pub struct DiskFull {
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
        if let Some(version) = &arm.release {
            let checked = Package::of(arm, &resolved.presets).and(release::check(arm)).and(release::parse(version));
            let release = checked.with_context(|| format!("arm `{}`", arm.name))?;
            arm.release = Some(release.hash.clone());
            resolved.commits.insert(arm.name.clone(), release);
            continue;
        }
        let Some(revision) = &arm.rev else {
            let name = &arm.name;
            ensure!(!arm.names_checkout(), "arm `{name}` has {PLACEHOLDER}, but no commit\n  help: add rev=COMMIT");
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

/// Builds every arm's commit or installs its release, and tells the plan where. Hold the builds until the run has ended.
pub fn prepare(resolved: &mut Resolved) -> Result<Vec<Build>> {
    let repository = pin(resolved)?;
    if resolved.commits.is_empty() {
        return Ok(Vec::new());
    }
    let cache = builds::Cache::open()?;
    let mut builds = Vec::new();
    for arm in &resolved.plan.arms {
        let Some(commit) = resolved.commits.get(&arm.name) else { continue };
        let build = if arm.release.is_some() {
            install(&cache, arm, commit, resolved)?
        } else {
            let has_commit = |other: &&Arm| resolved.commits.get(&other.name) == Some(commit);
            let programs = resolved.plan.arms.iter().filter(has_commit).filter_map(built_program).collect();
            let (repository, command) = (repository.as_ref(), resolved.plan.build.as_deref().unwrap_or_default());
            cache.get(&Recipe { repository, commit, command, programs, redactor: &resolved.redactor })?
        };
        resolved.checkouts.insert(arm.name.clone(), build.checkout.to_string_lossy().into_owned());
        builds.push(build);
    }
    cache.trim();
    Ok(builds)
}

/// The index is asked whether it has the release only after a failure, so that a cached one needs no network.
fn install(cache: &builds::Cache, arm: &Arm, commit: &Commit, resolved: &Resolved) -> Result<Build> {
    let (package, mut started) = (Package::of(arm, &resolved.presets)?, arm.clone());
    package.adopt(&mut started);
    let (command, programs) = (&package.install_script(commit)?, Vec::from_iter(built_program(&started)));
    let built = cache.get(&Recipe { repository: None, commit, command, programs, redactor: &resolved.redactor });
    if built.as_ref().is_err_and(|error| error.is::<Unbuilt>()) {
        release::check_uv()?;
        if let Err(unknown) = package.find(commit)
            && unknown.is::<release::Unknown>()
        {
            return Err(resolved.blame(arm, unknown));
        }
    }
    built
}

impl Resolved {
    /// What is installed with an arm's release, by name.
    pub(crate) fn packages(&self, arm: &Arm) -> BTreeMap<String, String> {
        let environment = arm.release.as_ref().and(self.checkouts.get(&arm.name));
        environment.map(|folder| release::installed(folder.as_ref())).unwrap_or_default()
    }

    /// The arm as it is started. The plan keeps `{checkout}`, so that it means the same on any machine.
    pub(crate) fn in_checkout(&self, arm: &Arm) -> Result<Arm> {
        let mut arm = arm.clone();
        if arm.release.is_some() {
            Package::of(&arm, &self.presets)?.adopt(&mut arm);
        }
        if let Some(checkout) = self.checkouts.get(&arm.name) {
            let value = checkout_value(checkout);
            // The arguments go on from the command, which may end in `sh -c`.
            let mut words = placeholder::fill_command(&[&arm.command[..], &arm.args].concat(), &value)?;
            arm.args = words.split_off(arm.command.len());
            arm.command = words;
            for text in arm.bin.iter_mut().chain(&mut arm.model).chain(&mut arm.draft).chain(arm.env.values_mut()) {
                *text = placeholder::fill(text, &value)?;
            }
        }
        Ok(arm)
    }
}

fn checkout_value(checkout: &str) -> impl Values {
    move |name: &str| Ok((name == "checkout").then(|| checkout.to_owned()))
}

/// The arm's program, if its commit is to supply it.
fn built_program(arm: &Arm) -> Option<&str> {
    arm.command.first().or(arm.bin.as_ref()).map(String::as_str).filter(|program| program.starts_with(PLACEHOLDER))
}

/// An arm that takes nothing from its checkout would measure one program under the name of every commit.
pub fn check_names_checkout(arm: &Arm) -> Result<()> {
    ensure!(
        arm.names_checkout(),
        "arm `{}` takes nothing from its commit\n  help: name the commit's files with {PLACEHOLDER}, as in \
         bin={PLACEHOLDER}/build/server",
        arm.name
    );
    Ok(())
}
