//! A run: its hashes, and then its summary against one derived again from the records.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::difference::{self, Difference};
use super::{Findings, hashes};
use crate::model::FORMAT;
use crate::report::FILE_LIMIT_MIB;
use crate::store::{MANIFEST, RECORDS, Run, SUMMARY, SUMS, not_a_run};
use crate::text::{self, count};

/// The `derivation_sha256` of every release whose definitions differ from today's. A summary that names one of these
/// is excused from matching, so no other value may count as older.
const RELEASED: [&str; 0] = [];

pub fn run(dir: &Path) -> Result<Findings> {
    check(dir, &RELEASED)
}

fn check(dir: &Path, released: &[&str]) -> Result<Findings> {
    let place = dir.display();
    ensure!(
        [MANIFEST, RECORDS, SUMMARY, SUMS].iter().any(|name| dir.join(name).symlink_metadata().is_ok()),
        not_a_run(dir)
    );
    let mut findings = Findings::about(dir);
    let files = hashes::check(dir, &mut findings.mismatches);
    findings.confirmed = format!("{} match their hashes", count(files, "file"));

    if let Some(format) = newer_format(dir) {
        let message = format!("has format version {format}, and this bench reads up to {FORMAT}");
        if findings.hold() {
            bail!("{place} {message}; its hashes hold, but its figures were not checked\n  help: upgrade bench");
        }
        findings.mismatches.push(format!("{MANIFEST} {message}; if a newer bench wrote it, upgrade bench"));
    } else if [MANIFEST, RECORDS, SUMMARY].iter().all(|name| hashes::plain_file(dir, Path::new(name)).is_ok())
        && let Err(error) = derive_again(dir, released, &mut findings)
    {
        findings.mismatches.push(format!("{error:#}"));
    }
    Ok(findings)
}

fn newer_format(dir: &Path) -> Option<u64> {
    let json = text::read_file(&hashes::plain_file(dir, Path::new(MANIFEST)).ok()?, FILE_LIMIT_MIB).ok()?;
    serde_json::from_str::<Value>(&json).ok()?["format"].as_u64().filter(|&format| format > FORMAT.into())
}

fn derive_again(dir: &Path, released: &[&str], findings: &mut Findings) -> Result<()> {
    let json = text::read_file(&dir.join(SUMMARY), 4 * FILE_LIMIT_MIB)?;
    let stated: Value = serde_json::from_str(&json).with_context(|| format!("{SUMMARY} is damaged"))?;
    ensure!(!difference::repeats_a_key(&json, &stated), "{SUMMARY} repeats a key, which can hide an edit");
    let sealed_under = stated["derivation_sha256"].as_str().and_then(crate::model::Definitions::named);
    let full = Run::open(dir)?.derive(sealed_under.unwrap_or(crate::model::Definitions::TODAY))?;
    let differences = difference::between(&stated, &serde_json::to_value(&full)?);
    let summary = full.summary;
    let against_records = |difference: &Difference| format!("{SUMMARY}: {}", difference.against("the records give"));

    let derivation = stated["derivation_sha256"].as_str().unwrap_or_default();
    if released.contains(&derivation) {
        let (origins, figures): (Vec<_>, Vec<_>) =
            differences.iter().partition(|it| it.field.starts_with("sources") || it.field == "plan_sha256");
        findings.mismatches.extend(origins.into_iter().map(against_records));
        findings.confirmed +=
            &format!("; {SUMMARY} was derived by an older definition, so its figures are not confirmed");
        let changes = figures.into_iter().filter(|it| it.field != "derivation_sha256");
        findings.remark("today's definition changes:", changes.map(|it| it.against("today's is")));
        return Ok(());
    }
    findings.mismatches.extend(differences.iter().map(against_records));
    if derivation != summary.derivation_sha256 {
        let advice =
            "no release up to this one had that derivation_sha256; if a newer bench wrote the run, upgrade bench";
        findings.note(advice);
    }
    let requests = summary.cells.iter().map(|cell| cell.requests as usize).sum();
    findings.confirmed += &format!(", and the records of {} reproduce {SUMMARY}", count(requests, "request"));
    if summary.run.ended.is_none() {
        findings.note("the run was interrupted, so it holds only part of its plan");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::hash;

    #[test]
    fn a_released_older_derivation_lists_what_changed_and_any_other_fails() {
        let (fixture, dir) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/run-v1"), tempfile::tempdir().unwrap());
        let older = hash::of_bytes("an older definition");
        let mut summary = Run::open(&fixture).unwrap().summarize().unwrap();
        summary.derivation_sha256.clone_from(&older);
        summary.cells[0].figures.ttft_s = Some(9.0);
        fs::write(dir.path().join(SUMMARY), crate::store::summary_json(&summary)).unwrap();
        for name in [MANIFEST, RECORDS] {
            fs::copy(fixture.join(name), dir.path().join(name)).unwrap();
        }
        let line = |name| format!("{}  {name}\n", hash::of_file(&dir.path().join(name)).unwrap());
        fs::write(dir.path().join(SUMS), [MANIFEST, RECORDS, SUMMARY].map(line).concat()).unwrap();

        let excused = check(dir.path(), &[&older]).unwrap();
        assert!(excused.hold());
        assert!(excused.confirmed.contains("older definition, so its figures are not confirmed"));
        assert!(
            matches!(&excused.remarks[0].1[..], [only] if only.starts_with("cells[0].ttft_s is 9.0, but today's is"))
        );
        assert_eq!(check(dir.path(), &[]).unwrap().mismatches.len(), 2);
    }
}
