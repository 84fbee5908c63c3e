//! What an arm is, and that it stays so for the whole run.

use anyhow::{Result, bail};

use crate::plan::Redactor;
use crate::store::{ArmIdentity, ServerIdentity};

/// Notes what an arm's server says of itself. What bench knows of the model's file stands.
pub fn observe(identity: &mut ArmIdentity, told: &ServerIdentity, redactor: &Redactor) -> Result<()> {
    let known = &identity.server;
    let ours_or =
        |ours: &Option<String>, theirs: &Option<String>| ours.clone().filter(|_| identity.started).or(theirs.clone());
    let server = ServerIdentity {
        model: redactor.without_home(&told.model),
        weights: ours_or(&known.weights, &told.weights).map(|name| redactor.without_home(&name)),
        model_sha256: ours_or(&known.model_sha256, &told.model_sha256),
        drafting: told.drafting.as_deref().map(|name| redactor.without_home(name)),
        context_tokens: told.context_tokens.or(known.context_tokens),
        ..told.clone()
    };
    check_unchanged(identity, &ArmIdentity { server: server.clone(), ..Default::default() })?;
    identity.server = server;
    Ok(())
}

/// Rounds of two different engines or models must never be folded into one figure.
pub fn check_unchanged(before: &ArmIdentity, now: &ArmIdentity) -> Result<()> {
    let facts = |arm: &ArmIdentity| {
        let ServerIdentity { model, model_sha256, version, .. } = arm.server.clone();
        let name = Some(model).filter(|name| !name.is_empty());
        [("program", arm.binary_sha256.clone()), ("model", model_sha256), ("model", name), ("version", version)]
    };
    for ((what, before), (_, now)) in facts(before).into_iter().zip(facts(now)) {
        if let Some((before, now)) = before.zip(now).filter(|(before, now)| before != now) {
            bail!(
                "its {what} has changed during the run, from {before} to {now}\n  help: restore it, or start a new run"
            );
        }
    }
    Ok(())
}
