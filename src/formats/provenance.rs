//! The `provenance` key: where a file's figures came from, and what is doubtful about them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::series::{Request, Series};
use crate::lists::{distinct, first_few};
use crate::model::Flag;

const MOST_NAMES: usize = 24;

/// Fields that depart from their format's rule, each with the reason. The audit lists them in place of a check.
pub(super) type Exceptions = BTreeMap<String, String>;

pub(super) fn of<'a>(
    series: impl IntoIterator<Item = &'a Series<'a>> + Clone,
    request: &Request,
    exceptions: Exceptions,
) -> Value {
    let runs: BTreeMap<usize, &Series> = series.clone().into_iter().map(|series| (series.place, series)).collect();
    let runs = runs.values().map(|Series { summary, .. }| {
        let arms = summary.arms.iter().map(|arm| {
            let server = &arm.identity.server;
            json!({
                "name": arm.name, "engine": arm.engine, "version": server.version, "backend": server.backend,
                "model": arm.label, "model_sha256": server.model_sha256, "weights": arm.weights, "drafting": arm.drafting,
            })
        });
        json!({
            "run": summary.run,
            "arms": arms.collect::<Vec<_>>(),
            "plan_sha256": summary.plan_sha256,
            "derivation_sha256": summary.derivation_sha256,
            "sources": summary.sources,
        })
    });
    json!({
        "tool": "bench",
        "selection": request.selection,
        "private": request.private,
        "runs": runs.collect::<Vec<_>>(),
        "limitations": limitations(series),
        "exceptions": exceptions,
    })
}

/// A sentence for each flag, skip and warning that bears on these series.
pub fn limitations<'a>(series: impl IntoIterator<Item = &'a Series<'a>>) -> Vec<String> {
    let mut sentences = Vec::new();
    for series in series {
        let arm = &series.arm.name;
        let mut flagged: BTreeMap<Flag, Vec<&str>> = BTreeMap::new();
        let of_cells = series.cells.iter().map(|cell| (&cell.case, cell.flags.clone()));
        let shown: HashSet<&String> = series.cells.iter().map(|cell| &cell.case).collect();
        let rows = series.comparison().into_iter().flat_map(|comparison| &comparison.rows);
        // A row repeats its cells' flags, which are told under the arm that raised them.
        let of_pairs = rows.filter(|row| shown.contains(&row.case) && row.flags.contains(&Flag::UnequalWork));
        of_pairs.for_each(|row| flagged.entry(Flag::UnequalWork).or_default().push(&row.case));
        for (case, flags) in of_cells {
            flags.iter().for_each(|&flag| flagged.entry(flag).or_default().push(case));
        }
        let notes = series.comparison().map(|comparison| series.results.lead(comparison).reservations());
        sentences.extend(notes.into_iter().flatten().map(|clause| format!("{arm}: {clause}.")));
        let text = series.comparison().and_then(|comparison| series.results.text_verdict(comparison));
        sentences.extend(text.map(|text| format!("{arm}: {}", text.sentence)));
        for flag in series.comparison().iter().flat_map(|comparison| &comparison.flags) {
            sentences.push(format!("{} ({arm}): {}", flag.name(), flag.explain()));
        }
        for (flag, cases) in flagged {
            sentences.push(format!("{} ({arm} on {}): {}", flag.name(), first_few(&cases, MOST_NAMES), flag.explain()));
        }
        // The reason may quote the server, and through it a prompt.
        let skipped: Vec<&str> =
            series.cells.iter().filter(|cell| cell.skipped.is_some()).map(|cell| &*cell.case).collect();
        if !skipped.is_empty() {
            sentences.push(format!("{arm} skipped {}.", first_few(&skipped, MOST_NAMES)));
        }
        let warnings = series.summary.warnings.iter().filter(|it| it.arm.as_ref().is_none_or(|named| named == arm));
        sentences.extend(warnings.map(|warning| warning.to_string()));
    }
    distinct(sentences)
}
