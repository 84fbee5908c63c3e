//! The arithmetic of a file in a published format, whoever wrote it. It shows that the figures agree with each other,
//! not that they were measured.

mod context;
mod range;
mod tables;
mod tasks;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::{Findings, difference};
use crate::report::FILE_LIMIT_MIB;
use crate::report::published::Published;
use crate::text::{self, count};
use range::Range;

/// For fields that are not rounded.
const EXACT: f64 = 1e-12;

pub fn audit(path: &Path) -> Result<Findings> {
    let json = text::read_file(path, FILE_LIMIT_MIB)?;
    let file = Published::parse(&json).map_err(|error| {
        let place = path.display();
        anyhow!("cannot audit {place}: {error:#}\n  help: to check a report of bench's, give its run: bench verify {place} RUN")
    })?;
    let mut audit = Audit { provenance: file.provenance(), findings: Findings::about(path), ..Audit::default() };
    if difference::repeats_a_key(&json, &serde_json::from_str(&json)?) {
        audit.findings.mismatches.push("it repeats a key, which can hide an edit".to_owned());
    }
    let unchecked = match &file {
        Published::Tasks(file) => tasks::check(file, &mut audit),
        Published::Matrix(file) => tables::matrix(file, &mut audit),
        Published::Context(file) => context::check(file, &mut audit),
        Published::Load(file) => tables::load(file, &mut audit),
        Published::Single(file) => tables::single(file, &mut audit),
    };

    let Audit { mut findings, rules, excused, .. } = audit;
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

/// The fields that a format's arithmetic cannot reach.
type Unchecked = &'static [&'static str];

#[derive(Default)]
struct Audit<'a> {
    provenance: Option<&'a Value>,
    findings: Findings,
    /// How often each rule was applied.
    rules: BTreeMap<&'static str, usize>,
    excused: Vec<String>,
}

impl Audit<'_> {
    /// `fault` follows the field's name if the rule is broken.
    fn require(&mut self, rule: &'static str, field: &str, holds: bool, fault: impl FnOnce() -> String) {
        *self.rules.entry(rule).or_default() += 1;
        if !holds {
            self.findings.mismatches.push(format!("{field} {} ({rule})", fault()));
        }
    }

    fn equal<T: PartialEq + Debug>(&mut self, rule: &'static str, field: &str, stated: Option<T>, due: Option<T>) {
        self.require(rule, field, stated == due, || format!("is {}, but should be {}", show(&stated), show(&due)));
    }

    fn exact(&mut self, rule: &'static str, field: &str, stated: Option<f64>, due: Option<f64>) {
        let is_near = stated.zip(due).is_some_and(|(stated, due)| difference::is_near(stated, due, EXACT));
        self.equal(rule, field, stated, if is_near { stated } else { due });
    }

    /// A field rounded to `decimals` must be a possible rounding of some value in `due`. It may be null.
    fn rounded(&mut self, rule: &'static str, field: &str, stated: Option<f64>, decimals: i32, due: Option<Range>) {
        let Some(stated) = stated else { return };
        let holds = due.is_some_and(|due| due.meets(Range::of(stated, decimals)));
        self.require(rule, field, holds, || match due {
            Some(due) => format!("is {stated}, but should be {}", due.show(decimals)),
            None => format!("is {stated}, but the figures that it follows from are missing"),
        });
    }

    /// Whether the file itself says that this field departs from its rule. That is then reported.
    fn is_excused(&mut self, field: &str) -> bool {
        let reason = self.provenance.and_then(|provenance| provenance["exceptions"][field].as_str());
        self.excused.extend(reason.map(|reason| format!("{field}: {reason}")));
        reason.is_some()
    }
}

fn show<T: Debug>(value: &Option<T>) -> String {
    value.as_ref().map_or_else(|| "null".to_owned(), |value| format!("{value:?}"))
}
