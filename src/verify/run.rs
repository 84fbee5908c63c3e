//! A run: its hashes, and then its summary against one derived again from the records.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::earlier::{self, Compared};
use super::{Findings, difference};
use crate::analysis::Definitions;
use crate::model::{FORMAT, Summary};
use crate::report::FILE_LIMIT_MIB;
use crate::store::{MANIFEST, RECORDS, Run, SUMMARY, SUMS, folder, not_a_run, sums};
use crate::text::{self, count};
use crate::verdict::Results;

const SUMMARY_LIMIT_MIB: u64 = 4 * FILE_LIMIT_MIB;

pub fn run(dir: &Path) -> Result<Findings> {
    let place = dir.display();
    ensure!(
        [MANIFEST, RECORDS, SUMMARY, SUMS].iter().any(|name| dir.join(name).symlink_metadata().is_ok()),
        not_a_run(dir)
    );
    let mut findings = Findings::about(dir);
    let files = sums::check(dir, &mut findings.mismatches);
    findings.confirmed = format!("{} match their hashes", count(files, "file"));

    if let Some(format) = newer_format(dir) {
        let message = format!("has format version {format}, and this bench reads up to {FORMAT}");
        if findings.hold() {
            bail!("{place} {message}; its hashes hold, but its figures were not checked\n  help: upgrade bench");
        }
        findings.mismatches.push(format!("{MANIFEST} {message}; if a newer bench wrote it, upgrade bench"));
    } else if [MANIFEST, RECORDS, SUMMARY].iter().all(|name| folder::plain_file(dir, Path::new(name)).is_ok())
        && let Err(error) = derive_again(dir, &mut findings)
    {
        findings.mismatches.push(format!("{error:#}"));
    }
    Ok(findings)
}

fn newer_format(dir: &Path) -> Option<u64> {
    let json = text::read_file(&folder::plain_file(dir, Path::new(MANIFEST)).ok()?, FILE_LIMIT_MIB).ok()?;
    serde_json::from_str::<Value>(&json).ok()?["format"].as_u64().filter(|&format| format > FORMAT.into())
}

/// The summary must be exactly what its own definitions give. What today's give otherwise is listed as corrected.
fn derive_again(dir: &Path, findings: &mut Findings) -> Result<()> {
    let json = text::read_file(&dir.join(SUMMARY), SUMMARY_LIMIT_MIB)?;
    let stated: Value = serde_json::from_str(&json).with_context(|| format!("{SUMMARY} is damaged"))?;
    ensure!(!difference::repeats_a_key(&json, &stated), "{SUMMARY} repeats a key, which can hide an edit");
    let definitions = stated["derivation_sha256"].as_str().and_then(Definitions::named);
    if definitions.is_none() {
        findings.note(
            "no release up to this one had that derivation_sha256; if a newer bench wrote the run, upgrade bench",
        );
    }
    let run = Run::open(dir)?;
    let summary = run.derive(definitions.unwrap_or(Definitions::TODAY))?;
    let derived = serde_json::to_value(&summary)?;
    let is_earlier =
        |&it: &Definitions| it < Definitions::TODAY || earlier::is_release(&run.manifest.bench_version, it);
    let compared = match definitions.filter(is_earlier) {
        Some(definitions) => Compared::by_figures(&stated, derived, definitions),
        None => Compared::exactly(&stated, &derived),
    };
    compared.tell(&format!("{SUMMARY}: "), "the records give", findings);

    let requests = summary.cells.iter().map(|cell| cell.requests as usize).sum();
    findings.confirmed += &format!(", and the records of {} reproduce {SUMMARY}", count(requests, "request"));
    if summary.run.ended.is_none() {
        findings.note("the run was interrupted, so it holds only part of its plan");
    }
    if findings.hold() && definitions < Some(Definitions::TODAY) {
        let today = run.summarize()?;
        earlier::tell_corrections(&stated, serde_json::to_value(&today)?, degraded_texts(&today), findings);
    }
    Ok(())
}

fn degraded_texts(summary: &Summary) -> Vec<String> {
    let results = Results::new(summary);
    let degraded = summary.comparisons.iter().filter_map(|comparison| {
        let text = results.text_verdict(comparison).filter(|text| text.is_degraded())?;
        Some(format!("{} on {}: {}", comparison.candidate, comparison.workload, text.sentence))
    });
    degraded.collect()
}

/// The definitions that a run directory was sealed under. No report of it can follow older ones.
pub(super) fn definitions(dir: &Path) -> Definitions {
    #[derive(serde::Deserialize)]
    struct Stated {
        derivation_sha256: String,
    }
    let file = folder::plain_file(dir, Path::new(SUMMARY)).ok();
    let json = file.and_then(|file| text::read_file(&file, SUMMARY_LIMIT_MIB).ok()).unwrap_or_default();
    let stated = serde_json::from_str::<Stated>(&json).ok();
    stated.and_then(|stated| Definitions::named(&stated.derivation_sha256)).unwrap_or(Definitions::TODAY)
}
