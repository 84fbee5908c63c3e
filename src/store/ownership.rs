//! Which runs are this user's own. Any other is data: bench starts, builds and fetches nothing on its word.
//!
//! A run could claim anything about itself, so the proof is a receipt that lies outside it, in the user's state folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use crate::model::{Arm, Manifest, Plan};
use crate::wire::Endpoint;
use crate::{file, hash, home, workload};

/// The user made this run here, or has given its plan again. If the receipt cannot be written, bench asks once more.
pub fn remember(manifest: &Manifest) {
    if let Some(receipt) = receipt(manifest)
        && !actions(&manifest.plan).is_empty()
        && receipt.parent().is_some_and(|folder| fs::create_dir_all(folder).is_ok())
    {
        let _ = file::write(&receipt, "");
    }
}

pub fn is_own(manifest: &Manifest) -> bool {
    receipt(manifest).is_some_and(|receipt| receipt.is_file())
}

fn receipt(manifest: &Manifest) -> Option<PathBuf> {
    let run = hash::of_json(&(&manifest.plan, manifest.seed, &manifest.started));
    Some(home::state_dir()?.join("own-runs").join(run))
}

/// All that a plan does beyond sending prompts to a server on this machine, in words that a user can judge.
pub fn actions(plan: &Plan) -> Vec<String> {
    let mut actions = Vec::new();
    actions.extend(plan.build.iter().map(|command| format!("build with: {command}")));
    for arm in plan.arms.iter().filter(|arm| !is_harmless(arm)) {
        let verb = if arm.is_attached() { "call" } else { "start" };
        actions.push(format!("{verb} arm `{}`: {}", arm.name, settings(arm)));
    }
    actions.extend(plan.repo.iter().map(|repo| format!("take commits from: {repo}")));
    actions.extend(plan.preset.iter().map(|(name, preset)| format!("use its own preset `{name}`: {preset}")));
    let models = plan.reference.iter().filter(|name| !matches!(name.as_str(), "baseline" | "none"));
    actions.extend(models.map(|model| format!("fetch and load the reference: {model}")));
    actions
}

fn is_harmless(arm: &Arm) -> bool {
    arm.is_attached()
        && Endpoint::parse(&arm.target, None).is_ok_and(|endpoint| endpoint.is_loopback())
        && arm.api_key_env.is_none()
        && arm.headers.values().all(|value| !value.contains('$'))
        && arm.certificate.is_none()
        && arm.generate.as_ref().is_none_or(Vec::is_empty)
}

/// The arm's target, and each of its other keys that is set.
fn settings(arm: &Arm) -> String {
    let (given, unset) = (json!(arm), json!(Arm::default()));
    let mut settings = vec![arm.target.clone()];
    for (key, value) in given.as_object().into_iter().flatten() {
        if *value == unset[key] || ["name", "target", "labels"].contains(&key.as_str()) {
            continue;
        }
        let words = serde_json::from_value::<Vec<String>>(value.clone()).ok();
        let line = words.and_then(|words| shlex::try_join(words.iter().map(String::as_str)).ok());
        let shown = line.or_else(|| value.as_str().map(str::to_owned)).unwrap_or_else(|| value.to_string());
        settings.push(format!("{key}={shown}"));
    }
    settings.join(", ")
}

/// The error for a run that is not the user's own, and that would do these things.
pub fn refusal(dir: &Path, actions: &[String], help: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "bench has no record that you made {} on this machine, so it ran nothing. Its plan would:\n    {}\n  help: {help}",
        dir.display(),
        actions.iter().map(|action| crate::text::printable(action)).join("\n    ")
    )
}

/// A stored plan could name a pipe or a device as its workload, which would never end.
pub fn check_inputs(plan: &Plan) -> Result<()> {
    let files = plan.workloads.iter().filter(|name| !workload::is_builtin(name));
    for name in files.chain(&plan.corpus).chain(&plan.trace) {
        let is_special = fs::metadata(name).is_ok_and(|found| !found.is_file() && !found.is_dir());
        ensure!(!is_special, "the run's plan names {name}, which is not an ordinary file\n  help: give the plan again");
    }
    Ok(())
}
