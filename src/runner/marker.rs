//! Which marker a run's prompts carry, and the prompt of one request.

mod image;

use anyhow::Result;

use super::arm::Ready;
use super::{Runner, fit, routes, seed};
use crate::model::{Cache, Manifest, Marker, Prompt, Record};
use crate::plan::Resolved;
use crate::workload::{Case, Padding};

/// A marker changes the answer, so by default there is none unless a case needs it.
pub fn choose(resolved: &Resolved, arms: &[Ready]) -> Result<Marker> {
    let is_needed = resolved.cases.iter().any(|case| needs_marker(case, resolved, arms));
    Ok(resolved.plan.marker.unwrap_or(if is_needed { Marker::Symbols } else { Marker::Off }))
}

/// A prompt is known to be cold only if its request switches every arm's cache off. Requests that run together are
/// always told apart, because equal ones are easier work for a model of experts or a drafter that they share.
fn needs_marker(case: &Case, resolved: &Resolved, arms: &[Ready]) -> bool {
    let switches_cache_off = |arm: &Ready| {
        let (preset, extra) = (arm.preset(resolved).filter(|preset| preset.on(arm.route()).reads_request), arm.extra());
        let switch = preset.map(|preset| &preset.request.cache_off).filter(|switch| !switch.is_empty());
        switch.is_some_and(|switch| {
            switch.iter().all(|(field, off)| extra.get(field).or(case.request().get(field)).is_none_or(|it| it == off))
        })
    };
    let info = &case.info;
    info.cache != Cache::Cold || info.concurrency > 1 || info.rate.is_some() || !arms.iter().all(switches_cache_off)
}

/// One request of a case.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub round: u32,
    pub index: u32,
    pub attempt: u32,
}

/// The prompt that every arm gets for this request.
pub fn prompt(runner: &Runner, case: &Case, slot: Slot, padding: Padding) -> Prompt {
    let Runner { resolved, arms, manifest, .. } = runner;
    let (asked, form) = (resolved.plan.marker, manifest.marker);
    let is_spared = asked.is_none() && form == Marker::Symbols && !needs_marker(case, resolved, arms);
    let digits = seed::marker(manifest.seed, slot.round, &case.info, slot.index, slot.attempt);
    build(case, padding, &digits, if is_spared { Marker::Off } else { form }, manifest)
}

/// The prompts that a record may have had. Its hash tells which it was.
pub fn rebuild(resolved: &Resolved, manifest: &Manifest, record: &Record) -> Vec<Prompt> {
    let case = resolved.cases.iter().find(|case| case.info.id == record.case && case.info.workload == record.workload);
    let arm = resolved.plan.arms.iter().find(|arm| arm.name == record.arm);
    let Some((case, arm)) = case.zip(arm) else { return Vec::new() };
    let case = case.of_request(record.index, manifest);
    let padding =
        Padding { seed: manifest.seed, bytes: fit::padding(manifest, fit::model_key(arm), &case).unwrap_or(0) };
    let digits = seed::marker(manifest.seed, record.round, &case.info, record.index, record.attempt);
    [manifest.marker, Marker::Off].map(|form| build(&case, padding, &digits, form, manifest)).into()
}

/// No request can switch a cache of images off, so they are marked even where the text is not.
fn marks_images(manifest: &Manifest) -> bool {
    manifest.marker != Marker::Digits && manifest.plan.marker != Some(Marker::Off)
}

fn build(case: &Case, padding: Padding, digits: &str, form: Marker, manifest: &Manifest) -> Prompt {
    let mut prompt = case.prompt("", padding);
    prompt.mark(form, digits);
    if marks_images(manifest) {
        image::mark_all(&mut prompt, digits);
    }
    routes::common(prompt, &manifest.arms)
}
