//! What an arm is, and that it stays so for the whole run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::server::Server;
use crate::hash;
use crate::lists::known;
use crate::model::{ArmIdentity, ServerIdentity, Source};
use crate::plan::Redactor;
use crate::preset::Preset;

/// Notes what an arm's server says of itself. What bench knows of the model's file stands.
pub fn observe(identity: &mut ArmIdentity, told: &ServerIdentity, redactor: &Redactor) -> Result<()> {
    let noted = &identity.server;
    let ours_or =
        |ours: &Option<String>, theirs: &Option<String>| ours.clone().filter(|_| identity.started).or(theirs.clone());
    let server = ServerIdentity {
        model: redactor.without_home(&told.model),
        weights: ours_or(&noted.weights, &told.weights).map(|name| redactor.without_home(&name)),
        model_sha256: ours_or(&noted.model_sha256, &told.model_sha256),
        drafting: told.drafting.as_deref().map(|name| redactor.without_home(name)),
        context_tokens: told.context_tokens.or(noted.context_tokens),
        ..told.clone()
    };
    check_unchanged(identity, &ArmIdentity { server: server.clone(), ..Default::default() })?;
    identity.server = server;
    Ok(())
}

/// Notes the code that a started server runs. It is read at every start, because a build may have replaced it.
pub fn observe_code(identity: &mut ArmIdentity, server: &Server, preset: &Preset, redactor: &Redactor) -> Result<()> {
    let source = |file: PathBuf| {
        Some(Source { sha256: hash::of_file(&file).ok()?, path: redactor.without_home(&file.to_string_lossy()) })
    };
    let (path, binary_sha256) = server.program().and_then(source).map(|it| (it.path, it.sha256)).unzip();
    let libraries = server.libraries(&preset.libraries).into_iter().filter_map(source).collect();
    let now = ArmIdentity { binary_sha256, libraries, ..Default::default() };
    check_unchanged(identity, &now)?;
    identity.binary_path = path.filter(|_| !now.libraries.is_empty());
    identity.libraries = now.libraries;
    identity.command = server.shown_command(redactor);
    Ok(())
}

/// Rounds of two different engines or models must never be folded into one figure.
pub fn check_unchanged(before: &ArmIdentity, now: &ArmIdentity) -> Result<()> {
    let now = facts(now);
    for (what, before) in facts(before) {
        if let Some(now) = now.get(&what).filter(|&now| *now != before) {
            bail!(
                "its {what} has changed during the run, from {before} to {now}\n  help: restore it, or start a new run"
            );
        }
    }
    Ok(())
}

/// What is known of an arm, by the words for it.
fn facts(arm: &ArmIdentity) -> BTreeMap<String, String> {
    let ServerIdentity { model, model_sha256, version, .. } = arm.server.clone();
    let named = known([
        ("program", arm.binary_sha256.clone()),
        ("model", Some(model)),
        ("model file", model_sha256),
        ("version", version),
    ]);
    let libraries = arm.libraries.iter().map(|library| (format!("library {}", library.path), library.sha256.clone()));
    named.into_iter().chain(libraries).collect()
}
