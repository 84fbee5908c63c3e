//! What an arm is, and that it stays so for the whole run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::model::{ArmIdentity, Fact, ServerIdentity, Serving, Source};
use crate::plan::Redactor;
use crate::wire::Client;
use crate::{hash, text};

/// Notes what an arm's server says of itself. What bench knows of the model's file stands.
pub fn observe(identity: &mut ArmIdentity, told: &ServerIdentity, redactor: &Redactor) -> Result<()> {
    let noted = &identity.server;
    let ours_or =
        |ours: &Option<String>, theirs: &Option<String>| ours.clone().filter(|_| identity.started).or(theirs.clone());
    let server = ServerIdentity {
        model: redactor.name(&told.model),
        weights: ours_or(&noted.weights, &told.weights).map(|name| redactor.name(&name)),
        model_sha256: ours_or(&noted.model_sha256, &told.model_sha256),
        drafting: told.drafting.as_deref().map(|name| redactor.name(name)),
        context_tokens: told.context_tokens.or(noted.context_tokens),
        ..told.clone()
    };
    check_unchanged(
        identity,
        &ArmIdentity { server: server.clone(), started: identity.started, ..Default::default() },
    )?;
    identity.server = server;
    Ok(())
}

/// Notes the code that a started server runs. It is read at every start, because a build may have replaced it.
pub fn observe_code(identity: &mut ArmIdentity, code: Code, redactor: &Redactor) -> Result<()> {
    let source = |file: PathBuf| {
        Some(Source { sha256: hash::of_file(&file).ok()?, path: redactor.without_home(&file.to_string_lossy()) })
    };
    let (path, binary_sha256) = code.program.and_then(source).map(|it| (it.path, it.sha256)).unzip();
    let libraries = code.libraries.into_iter().filter_map(source).collect();
    let now = ArmIdentity { started: true, binary_sha256, libraries, ..Default::default() };
    check_unchanged(identity, &now)?;
    identity.binary_path = path.filter(|_| !now.libraries.is_empty());
    identity.libraries = now.libraries;
    Ok(())
}

/// A projector is part of the model, so it may not change either.
pub fn observe_projector(serving: &mut Serving, sha256: Option<&str>) -> Result<()> {
    let fact = |sha256: &str| ("projector".to_owned(), sha256.to_owned());
    let mut known = serving.projector_sha256.as_deref().map(fact).into_iter().collect();
    hold_to(&mut known, sha256.map(fact).into_iter().collect())?;
    serving.projector_sha256 = known.into_values().next();
    Ok(())
}

/// The files that a started server runs.
pub struct Code {
    /// After links.
    pub program: Option<PathBuf>,
    /// Those that hold the engine's own code.
    pub libraries: Vec<PathBuf>,
}

/// Rounds of two different engines or models must never be folded into one figure.
pub fn check_unchanged(before: &ArmIdentity, now: &ArmIdentity) -> Result<()> {
    Ok(hold_to(&mut facts(before).into_iter().collect(), facts(now))?)
}

/// Asks an attached server what it is now, and holds that to what it said before. Returns whether it could be asked.
pub async fn confirm(
    client: &Client,
    known: &mut BTreeMap<String, String>,
    redactor: &Redactor,
) -> Result<bool, Changed> {
    let Some(facts) = client.facts().await else { return Ok(false) };
    hold_to(known, facts.into_iter().map(|(what, value)| (what, redactor.name(&value))).collect()).map(|()| true)
}

/// Adds what was not known. If anything differs, it adds nothing.
fn hold_to(known: &mut BTreeMap<String, String>, facts: Vec<Fact>) -> Result<(), Changed> {
    let mut all = known.clone();
    for (what, now) in facts {
        let before = all.entry(what.clone()).or_insert_with(|| now.clone());
        if *before != now {
            return Err(Changed { what, before: text::printable(before), now: text::printable(&now) });
        }
    }
    *known = all;
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("{}\n  help: restore it, or start a new run", self.cause())]
pub struct Changed {
    what: String,
    before: String,
    now: String,
}

impl Changed {
    pub fn cause(&self) -> String {
        format!("its {} has changed during the run, from {} to {}", self.what, self.before, self.now)
    }
}

/// What is known of an arm. bench gives a started server the same settings each time, and what that makes of them
/// may depend on the memory that is free, so only its code and its model count.
pub fn facts(arm: &ArmIdentity) -> Vec<Fact> {
    if !arm.started {
        return arm.server.facts();
    }
    let ServerIdentity { model, model_sha256, version, .. } = arm.server.clone();
    let mut facts: Vec<Fact> = arm.binary_sha256.iter().map(|sha256| ("program".to_owned(), sha256.clone())).collect();
    facts.extend(ServerIdentity { model, model_sha256, version, ..Default::default() }.facts());
    facts.extend(arm.libraries.iter().map(|library| (format!("library {}", library.path), library.sha256.clone())));
    facts
}
