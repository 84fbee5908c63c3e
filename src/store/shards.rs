//! The shards of one plan, taken together as one run.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::{Part, Run};
use crate::model::{Fact, Manifest};
use crate::text;

/// Addresses and paths may differ between machines, so shards are matched by their work.
pub(super) fn are_of_one_plan(ours: &Manifest, theirs: &Manifest) -> bool {
    ours.shard.zip(theirs.shard).is_some_and(|(a, b)| a.count == b.count)
        && (&ours.workloads, &ours.cases) == (&theirs.workloads, &theirs.cases)
        && (ours.plan.baseline(), ours.plan.rounds()) == (theirs.plan.baseline(), theirs.plan.rounds())
        && ours.arms.iter().map(|arm| &arm.name).eq(theirs.arms.iter().map(|arm| &arm.name))
}

pub(super) fn join(mut parts: Vec<Part>) -> Result<Run> {
    let index = |part: &Part| part.manifest.shard.map(|shard| shard.index);
    parts.sort_by_key(index);
    let mut manifest = parts[0].manifest.clone();
    let Some(shard) = manifest.shard.take() else { return Ok(Run { manifest, parts }) };

    if let Some([first, second]) = parts.array_windows().find(|[a, b]| index(a) == index(b)) {
        let (first_dir, second_dir) = (first.dir.display(), second.dir.display());
        let doubled = index(first).unwrap_or_default();
        bail!("shard {doubled}/{} is given twice: {first_dir} and {second_dir}", shard.count);
    }
    if let Some(missing) = (1..=shard.count).find(|&wanted| parts.iter().all(|part| index(part) != Some(wanted))) {
        bail!(
            "shard {missing}/{} of the run in {} is missing\n  help: give all its shards together; \
             they must have the same arms, workloads and options",
            shard.count,
            parts[0].dir.display()
        );
    }
    check_same_arms(&parts)?;
    for other in parts[1..].iter().map(|part| &part.manifest) {
        manifest.rounds = manifest.rounds.max(other.rounds);
        manifest.started = manifest.started.min(other.started.clone());
        manifest.ended = manifest.ended.zip(other.ended.clone()).map(|(ours, theirs)| ours.max(theirs));
        for (arm, theirs) in manifest.arms.iter_mut().zip(&other.arms) {
            arm.starts.extend_from_slice(&theirs.starts);
            arm.generated.extend_from_slice(&theirs.generated);
            arm.errors.extend_from_slice(&theirs.errors);
            arm.serving.add_findings(&theirs.serving);
        }
        manifest.lowered_caps.extend(other.lowered_caps.clone());
        manifest.outgrown.extend(other.outgrown.clone());
    }
    Ok(Run { manifest, parts })
}

/// Each fact of an arm is held against the first shard that knows it.
fn check_same_arms(parts: &[Part]) -> Result<()> {
    let mut first_known: BTreeMap<(usize, String), (String, &Part)> = BTreeMap::new();
    for part in parts {
        let mut differences = Vec::new();
        for (at, arm) in part.manifest.arms.iter().enumerate() {
            let is_hashed = |part: &Part| part.manifest.arms[at].server.model_sha256.is_some();
            for (what, ours) in facts(&part.manifest, at, parts.iter().all(is_hashed)) {
                let (theirs, other) = first_known.entry((at, what.clone())).or_insert((ours.clone(), part));
                if *theirs != ours {
                    let [theirs, ours] = [&*theirs, &ours].map(|value| text::printable(&text::shorten(value, 200)));
                    let (name, there, here) = (&arm.name, other.dir.display(), part.dir.display());
                    differences.push(format!("arm `{name}` {what}: {theirs} in {there}, but {ours} in {here}"));
                }
            }
        }
        ensure!(
            differences.is_empty(),
            "these shards do not belong together: {}\n  help: run every shard from one plan, with the same engines and models",
            differences.join("; ")
        );
    }
    Ok(())
}

/// What must be alike on every machine, each with the words for a difference. Programs are built on each machine, so
/// their versions are compared and not their hashes.
fn facts(manifest: &Manifest, at: usize, models_are_hashed: bool) -> Vec<Fact> {
    let (identity, server) = (&manifest.arms[at], &manifest.arms[at].server);
    let arm = manifest.plan.arms.get(at).cloned().unwrap_or_default();
    let mut request: BTreeMap<_, _> = manifest.plan.request.iter().collect();
    request.extend(&arm.request);
    // These choose among a machine's devices, and each shard may have its own.
    let variables = arm.env.iter().filter(|(name, _)| !name.ends_with("VISIBLE_DEVICES"));
    let variables: BTreeMap<_, _> = variables.map(|(name, value)| (name, without_folders(value))).collect();
    let arguments: Vec<String> = arm.command.iter().chain(&arm.args).map(|word| without_folders(word)).collect();
    let facts = [
        ("ran different models", server.weights.clone().filter(|_| !models_are_hashed)),
        ("ran different models, by their hashes", server.model_sha256.clone()),
        ("ran different quantisations", server.quantization.clone()),
        ("ran different engines", Some(server.engine.clone()).filter(|engine| !engine.is_empty())),
        ("ran different versions", server.version.clone()),
        ("ran different commits", identity.commit.as_ref().map(|commit| commit.hash.clone())),
        ("was asked for different drafting", Some(without_folders(identity.draft.as_deref().unwrap_or("the default")))),
        ("had different drafting", server.drafting.as_deref().filter(|_| !identity.started).map(without_folders)),
        ("was sent different request fields", shown(&request)),
        ("was asked to think differently", shown(&manifest.plan.thinking)),
        ("was sent different headers", shown(&arm.headers)),
        ("was asked on different routes", shown(&identity.serving.route)),
        ("was started with different arguments", shown(&arguments)),
        ("was started with different variables", shown(&variables)),
    ];
    facts.into_iter().filter_map(|(what, value)| Some((what.to_owned(), value?))).collect()
}

fn shown(value: &impl Serialize) -> Option<String> {
    let mut value = json!(value);
    value.sort_all_objects();
    Some(value.to_string())
}

/// Keeps only the file's name of each absolute path, as in `--draft=/models/d.gguf`.
fn without_folders(text: &str) -> String {
    let last_step = |word: &str| match word.rsplit_once('/') {
        Some((_, name)) if word.starts_with(['/', '~']) => name.to_owned(),
        _ => word.to_owned(),
    };
    text.split_inclusive([' ', '=', ':', ',', '"', '\'']).map(last_step).collect()
}
