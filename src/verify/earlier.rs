//! Holding what an earlier release wrote against what its records give.
//!
//! Today's code derives more keys than that release wrote, and words some sentences otherwise. All else must match.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Findings;
use super::difference::{self, Difference};
use crate::analysis::Definitions;

/// Every earlier release, with its definitions. Any other version excuses nothing.
const RELEASES: [(&str, Definitions); 2] = [("0.1.0", Definitions::First), ("0.1.1", Definitions::Second)];

/// The keys whose texts are sentences of bench's own.
const SENTENCES: [&str; 9] =
    ["message", "reason", "sentence", "warnings", "fails", "rejected", "evidence", "result", "undecided"];
/// The keys that hold any number of such sentences.
const PROSE: [&str; 2] = ["limitations", "exceptions"];
/// Every release wrote these wherever today's does. They hold the results and the doubts, so none may be dropped.
const NEVER_ABSENT: [&str; 24] = [
    "cells",
    "comparisons",
    "rows",
    "sets",
    "provenance",
    "commits",
    "changes",
    "culprits",
    "ranking",
    "flags",
    "comparison_flags",
    "warnings",
    "limitations",
    "errors",
    "failed",
    "skipped",
    "rejected",
    "fails",
    "correct",
    "identical",
    "decode_x",
    "decode",
    "ttft_s",
    "e2e_s",
];

pub(super) fn is_release(version: &str, definitions: Definitions) -> bool {
    RELEASES.contains(&(version, definitions))
}

/// The definitions of each earlier release, from those that a run was sealed under.
pub(super) fn releases_since(oldest: Definitions) -> impl Iterator<Item = Definitions> {
    RELEASES.into_iter().map(|(_, definitions)| definitions).filter(move |&definitions| definitions >= oldest)
}

#[derive(Debug, Default)]
pub(super) struct Compared {
    pub differences: Vec<Difference>,
    /// Today's words for each sentence that differs.
    reworded: Vec<String>,
}

impl Compared {
    pub fn exactly(stated: &Value, derived: &Value) -> Self {
        Self { differences: difference::between(stated, derived), reworded: Vec::new() }
    }

    /// A key that `stated` has nowhere in the same place is taken to be newer than its release.
    pub fn by_figures(stated: &Value, mut derived: Value, definitions: Definitions) -> Self {
        let mut alignment = Alignment { definitions, places: BTreeSet::new(), reworded: Vec::new() };
        alignment.note_places(stated, "");
        alignment.align(stated, &mut derived, "", "");
        Self { differences: difference::between(stated, &derived), reworded: alignment.reworded }
    }

    /// `source` is a subject with its verb: `the records give`.
    pub fn tell(self, prefix: &str, source: &str, findings: &mut Findings) {
        findings.mismatches.extend(self.differences.iter().map(|it| format!("{prefix}{}", it.against(source))));
        if self.differences.is_empty() && !self.reworded.is_empty() {
            let heading = "only its figures are vouched for; these sentences of an earlier release were not checked:";
            findings.remark(heading, crate::lists::distinct(self.reworded));
        }
    }
}

/// Lists what today's definitions give otherwise: first the verdicts and flags, then the ratios, then the rest.
pub(super) fn tell_corrections(stated: &Value, today: Value, first: Vec<String>, findings: &mut Findings) {
    let mut changed = Compared::by_figures(stated, today, Definitions::First).differences;
    changed.retain(|it| !it.field.ends_with("derivation_sha256") && !it.field.ends_with("stamp"));
    changed.sort_by_key(|it| {
        let is_figure = it.stated.parse::<f64>().is_ok() && it.derived.parse::<f64>().is_ok();
        (it.field.contains("rounds["), is_figure, !it.field.ends_with("geomean"))
    });
    let lines: Vec<String> = first.into_iter().chain(changed.iter().map(|it| it.against("today's is"))).collect();
    if !lines.is_empty() {
        findings.remark("corrected since by today's definitions, which a new report follows:", lines);
    }
}

/// Takes out of a derived document what the stated one cannot be held to.
struct Alignment {
    definitions: Definitions,
    /// The path of every stated key, with no indices: `.cells.rounds.ttft_s`.
    places: BTreeSet<String>,
    reworded: Vec<String>,
}

impl Alignment {
    fn note_places(&mut self, stated: &Value, place: &str) {
        for item in stated.as_array().into_iter().flatten() {
            self.note_places(item, place);
        }
        for (key, value) in stated.as_object().into_iter().flatten() {
            let inner = format!("{place}.{key}");
            self.note_places(value, &inner);
            self.places.insert(inner);
        }
    }

    fn align(&mut self, stated: &Value, derived: &mut Value, place: &str, key: &str) {
        match (stated, &mut *derived) {
            (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) if PROSE.contains(&key) => {
                self.reword(stated, derived, place)
            }
            (Value::String(_), Value::String(_)) if SENTENCES.contains(&key) => self.reword(stated, derived, place),
            (Value::Array(stated), Value::Array(derived)) => {
                for (stated, derived) in stated.iter().zip(derived) {
                    self.align(stated, derived, place, key);
                }
            }
            (Value::Object(stated), Value::Object(derived)) => {
                // The keys under `sets` are the results' own names.
                derived.retain(|inner, _| key == "sets" || self.is_due(place, inner));
                for (inner, derived) in derived {
                    if let Some(stated) = stated.get(inner) {
                        self.align(stated, derived, &format!("{place}.{inner}"), inner);
                    }
                }
            }
            _ => {}
        }
    }

    fn is_due(&self, place: &str, key: &str) -> bool {
        let is_of_the_text = key == "fidelity" || place.ends_with(".fidelity") && key == "verdict";
        NEVER_ABSENT.contains(&key)
            || is_of_the_text && self.definitions >= Definitions::Second
            || self.places.contains(&format!("{place}.{key}"))
    }

    fn reword(&mut self, stated: &Value, derived: &mut Value, place: &str) {
        if stated == derived {
            return;
        }
        let place = place.trim_start_matches('.');
        let known = stated.as_array().map_or(&[][..], Vec::as_slice);
        let todays = derived.as_array().map_or(std::slice::from_ref(derived), Vec::as_slice);
        let new: Vec<&str> = todays.iter().filter(|it| !known.contains(it)).filter_map(Value::as_str).collect();
        self.reworded.extend(new.iter().map(|sentence| format!("{place}, where today's says: {sentence}")));
        if new.is_empty() {
            self.reworded.push(place.to_owned());
        }
        *derived = stated.clone();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differing(stated: Value) -> Vec<String> {
        let derived = json!({
            "cells": [{"ttft_s": 1.0, "old": 1, "new": 1, "flags": ["short"]}, {"ttft_s": 2.0, "old": 2, "new": 2, "flags": []}],
            "warnings": [{"kind": "busy", "message": "Today's words."}],
            "newer": {"key": 1},
        });
        let compared = Compared::by_figures(&stated, derived, Definitions::Second);
        compared.differences.into_iter().map(|it| it.field).collect()
    }

    #[test]
    fn only_newer_keys_and_other_words_are_excused() {
        let stated = json!({
            "cells": [{"ttft_s": 1.0, "old": 1, "flags": ["short"]}, {"ttft_s": 2.0, "old": 2, "flags": []}],
            "warnings": [{"kind": "busy", "message": "The old words."}],
        });
        assert!(differing(stated.clone()).is_empty());
        let edited = |edit: fn(&mut Value)| {
            let mut edited = stated.clone();
            edit(&mut edited);
            differing(edited)
        };
        assert_eq!(edited(|it| it["cells"][0]["flags"] = json!([])), ["cells[0].flags[0]"]);
        assert_eq!(edited(|it| it["cells"][1] = json!({"ttft_s": 2.0, "flags": []})), ["cells[1].old"]);
        assert_eq!(edited(|it| it["warnings"][0]["kind"] = json!("drift")), ["warnings[0].kind"]);
        assert_eq!(edited(|it| it["warnings"] = json!([])), ["warnings[0]"]);
        assert_eq!(edited(|it| *it = json!({"cells": it["cells"]})), ["warnings"]);
        assert_eq!(edited(|it| it["winner"] = json!("ours")), ["winner"]);
    }
}
