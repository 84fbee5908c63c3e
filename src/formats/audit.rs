//! The arithmetic of a published file, whoever wrote it. It shows that the figures agree with each other, not that they
//! were measured.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde_json::Value;

use super::range::Range;
use crate::verdict::number::is_near;

/// For fields that are not rounded.
pub(super) const EXACT: f64 = 1e-12;

/// The fields that a format's arithmetic cannot reach.
pub type Unchecked = &'static [&'static str];

#[derive(Default)]
pub struct Audit<'a> {
    pub provenance: Option<&'a Value>,
    pub mismatches: Vec<String>,
    /// How often each rule was applied.
    pub rules: BTreeMap<&'static str, usize>,
    pub excused: Vec<String>,
}

impl Audit<'_> {
    /// `fault` follows the field's name if the rule is broken.
    pub(super) fn require(&mut self, rule: &'static str, field: &str, holds: bool, fault: impl FnOnce() -> String) {
        *self.rules.entry(rule).or_default() += 1;
        if !holds {
            self.mismatches.push(format!("{field} {} ({rule})", fault()));
        }
    }

    pub(super) fn equal<T: PartialEq + Debug>(
        &mut self,
        rule: &'static str,
        field: &str,
        stated: Option<T>,
        due: Option<T>,
    ) {
        self.require(rule, field, stated == due, || format!("is {}, but should be {}", show(&stated), show(&due)));
    }

    pub(super) fn exact(&mut self, rule: &'static str, field: &str, stated: Option<f64>, due: Option<f64>) {
        let holds = stated.zip(due).is_some_and(|(stated, due)| is_near(stated, due, EXACT));
        self.equal(rule, field, stated, if holds { stated } else { due });
    }

    /// A field rounded to `decimals` must be a possible rounding of some value in `due`. It may be null.
    pub(super) fn rounded(
        &mut self,
        rule: &'static str,
        field: &str,
        stated: Option<f64>,
        decimals: i32,
        due: Option<Range>,
    ) {
        let Some(stated) = stated else { return };
        let holds = due.is_some_and(|due| due.meets(Range::of(stated, decimals)));
        self.require(rule, field, holds, || match due {
            Some(due) => format!("is {stated}, but should be {}", due.show(decimals)),
            None => format!("is {stated}, but the figures that it follows from are missing"),
        });
    }

    /// Whether the file itself says that this field departs from its rule. That is then reported.
    pub(super) fn is_excused(&mut self, field: &str) -> bool {
        let reason = self.provenance.and_then(|provenance| provenance["exceptions"][field].as_str());
        self.excused.extend(reason.map(|reason| format!("{field}: {reason}")));
        reason.is_some()
    }
}

fn show<T: Debug>(value: &Option<T>) -> String {
    value.as_ref().map_or_else(|| "null".to_owned(), |value| format!("{value:?}"))
}
