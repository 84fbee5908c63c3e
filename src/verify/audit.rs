//! Anyone's published file against its own arithmetic.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::{Findings, difference};
use crate::formats::Published;
use crate::formats::audit::Audit;
use crate::report::FILE_LIMIT_MIB;
use crate::text::{self, count};

pub fn audit(path: &Path) -> Result<Findings> {
    let json = text::read_file(path, FILE_LIMIT_MIB)?;
    let file = Published::parse(&json).map_err(|error| {
        let place = path.display();
        anyhow!("cannot audit {place}: {error:#}\n  help: to check a report of bench's, give its run: bench verify {place} RUN")
    })?;
    let mut findings = Findings::about(path);
    if difference::repeats_a_key(&json, &serde_json::from_str(&json)?) {
        findings.mismatches.push("it repeats a key, which can hide an edit".to_owned());
    }
    let mut audit = Audit { provenance: file.provenance(), ..Audit::default() };
    let unchecked = file.shape().audit(&mut audit);
    let Audit { mismatches, rules, excused, .. } = audit;
    findings.mismatches.extend(mismatches);
    let checks = count(rules.values().sum(), "check");
    findings.confirmed = format!("the arithmetic of this {} file holds in {checks}", file.name());
    findings.remark("checked:", rules.iter().map(|(rule, times)| format!("{rule} ({times})")));
    findings.remark("cannot be checked from the file alone:", unchecked.iter().copied());
    if !excused.is_empty() {
        findings.remark("not checked, because the file declares an exception:", excused);
    }
    if file.provenance().is_some() {
        findings.note(&format!("with its run, every figure can be: bench verify {} RUN", path.display()));
    }
    Ok(findings)
}
