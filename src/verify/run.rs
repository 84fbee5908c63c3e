//! A run: its hashes, and then its summary against one derived again from the records.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Findings, difference};
use crate::analysis::Definitions;
use crate::model::FORMAT;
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
    let mut differences = difference::between(&stated, &serde_json::to_value(&summary)?);
    // An earlier release is held to the keys that it states.
    differences.retain(|it| definitions == Some(Definitions::TODAY) || it.stated != "missing");
    findings.mismatches.extend(differences.iter().map(|it| format!("{SUMMARY}: {}", it.against("the records give"))));

    let requests = summary.cells.iter().map(|cell| cell.requests as usize).sum();
    findings.confirmed += &format!(", and the records of {} reproduce {SUMMARY}", count(requests, "request"));
    if summary.run.ended.is_none() {
        findings.note("the run was interrupted, so it holds only part of its plan");
    }
    if findings.hold() && definitions < Some(Definitions::TODAY) {
        let corrections = corrections(&run, &stated)?;
        if !corrections.is_empty() {
            findings.remark("corrected since by today's definitions, which a new report follows:", corrections);
        }
    }
    Ok(())
}

fn corrections(run: &Run, stated: &Value) -> Result<Vec<String>> {
    let today = run.summarize()?;
    let results = Results::new(&today);
    let degraded = today.comparisons.iter().filter_map(|comparison| {
        let text = results.text_verdict(comparison).filter(|text| text.is_degraded())?;
        Some(format!("{} on {}: {}", comparison.candidate, comparison.workload, text.sentence))
    });
    let differences = difference::between(stated, &serde_json::to_value(&today)?);
    let changed = differences.iter().filter(|it| it.field != "derivation_sha256" && it.stated != "missing");
    Ok(degraded.chain(changed.map(|it| it.against("today's is"))).collect())
}
