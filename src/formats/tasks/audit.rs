//! The rules of the `tasks` format.

use std::collections::{HashMap, HashSet};

use super::{Claims, Row, Set, Side, Spread, Tasks};
use crate::analysis::stats;
use crate::formats::audit::{Audit, Unchecked};
use crate::formats::range::Range;
use crate::model::Ratios;

pub(super) fn check(file: &Tasks, audit: &mut Audit) -> Unchecked {
    let mut baselines: HashMap<_, (&String, &Side)> = HashMap::new();
    for (key, set) in &file.sets {
        // bench pairs each candidate with the baseline of its own run, and says which that was.
        let origin = audit.provenance.map(|it| ["sources", "baseline"].map(|field| &it["sets"][key][field]));
        let mut ids = HashSet::new();
        for (index, row) in set.rows.iter().enumerate() {
            let place = format!("sets.{key}.rows[{index}]");
            audit.require("a set has each task once", &place, ids.insert(&row.id), || format!("repeats `{}`", row.id));
            check_row(row, &place, audit);
            let (first, shared) = *baselines.entry((&set.model, origin, &row.id)).or_insert((key, &row.baseline));
            if first != key {
                let fault = || format!("has other figures for the baseline than set {first}");
                audit.require("sets of one model share the baseline", &place, *shared == row.baseline, fault);
            }
        }
        check_set(set, &format!("sets.{key}"), audit);
        check_best(set, file, &format!("sets.{key}"), audit);
    }
    if let Some(stated) = file.task_count {
        let ids: HashSet<&String> = file.sets.values().flat_map(|set| &set.rows).map(|row| &row.id).collect();
        let fault = || format!("is {stated}, but the sets have {} tasks", ids.len());
        audit.require("task_count covers every set", "task_count", stated >= ids.len() as u64, fault);
    }
    file.claims.iter().for_each(|claims| check_claims(claims, file, audit));
    &[
        "the measurements: each row's *_tps, *_ttft_s, *_e2e_s and *_tokens, generate, extras",
        "whether outputs were identical, and where they first differed",
        "the descriptions: machine, date, versions, reps, labels",
    ]
}

fn check_row(row: &Row, place: &str, audit: &mut Audit) {
    let Row { baseline, candidate, .. } = row;
    let ratios = [
        ("decode_x = candidate tps / baseline tps", "decode_x", row.decode_x, candidate.tps, baseline.tps),
        ("e2e_x = baseline e2e_s / candidate e2e_s", "e2e_x", row.e2e_x, baseline.e2e_s, candidate.e2e_s),
    ];
    for (rule, name, stated, top, bottom) in ratios {
        let field = format!("{place}.{name}");
        if stated.is_some() || !audit.is_excused(&field) {
            audit.exact(rule, &field, stated, stats::quotient(top, bottom));
        }
    }
    for side in [baseline, candidate] {
        if let Some((ttft, e2e)) = side.ttft_s.zip(side.e2e_s) {
            let field = format!("{place}.{}_ttft_s", side.key);
            let holds = (0.0..=e2e).contains(&ttft) || audit.is_excused(&field);
            audit.require("ttft_s is within e2e_s", &field, holds, || format!("is {ttft}, of {e2e}"));
        }
    }
    let holds = row.first_diff_char.is_some() == (row.identical == Some(false));
    let fault = || "contradicts first_diff_char".to_owned();
    audit.require("only differing outputs have a first_diff_char", &format!("{place}.identical"), holds, fault);
}

fn check_set(set: &Set, place: &str, audit: &mut Audit) {
    let mut spread = |name: &str, stated: Spread, ratio: fn(&Row) -> Option<f64>| {
        const RULE: &str = "geomean, median, min, max and n follow from the rows";
        let due = Ratios::of(&set.rows.iter().filter_map(ratio).collect::<Vec<_>>());
        audit.exact(RULE, &format!("{place}.{name}.geomean"), stated.geomean, due.geomean);
        audit.exact(RULE, &format!("{place}.{name}.median"), stated.median, due.median);
        audit.exact(RULE, &format!("{place}.{name}.min"), stated.min, due.min);
        audit.exact(RULE, &format!("{place}.{name}.max"), stated.max, due.max);
        audit.equal(RULE, &format!("{place}.{name}.n"), Some(stated.n), Some(due.n));
    };
    spread("decode", set.decode, |row| row.decode_x);
    spread("e2e", set.e2e, |row| row.e2e_x);
    let identical = set.rows.iter().filter(|row| row.identical == Some(true)).count();
    for (name, stated, due) in [("tasks", set.tasks, set.rows.len()), ("identical", set.identical, identical)] {
        audit.equal("tasks and identical count the rows", &format!("{place}.{name}"), stated, Some(due as u64));
    }
}

fn check_best(set: &Set, file: &Tasks, place: &str, audit: &mut Audit) {
    let largest = stats::max(&set.rows.iter().filter_map(|row| row.decode_x).collect::<Vec<_>>());
    let ties = || set.rows.iter().filter(|row| largest.is_some() && row.decode_x == largest);
    let best = ties().find(|row| Some(&row.id) == set.best.as_ref()).or(ties().next());
    audit.equal("best has the largest decode_x", &format!("{place}.best"), set.best.as_ref(), best.map(|row| &row.id));
    if set.generate_tps.is_some() {
        let due = best.and_then(|best| file.generate.get(&set.model)?.get(&best.id)).map(|rate| rate.tps);
        audit.exact("generate_tps is generate's rate on best", &format!("{place}.generate_tps"), set.generate_tps, due);
    }
    if set.best_vs_generate_x.is_some() {
        let rule = "best_vs_generate_x = candidate tps on best / generate_tps";
        let due = stats::quotient(best.and_then(|best| best.candidate.tps), set.generate_tps);
        audit.exact(rule, &format!("{place}.best_vs_generate_x"), set.best_vs_generate_x, due);
    }
}

fn check_claims(claims: &Claims, file: &Tasks, audit: &mut Audit) {
    let model = &claims.headline_model;
    let set = file.sets.get(model).or_else(|| file.sets.values().find(|set| &set.model == model));
    audit.require("claims name a set", "claims.headline_model", set.is_some(), || format!("is `{model}`"));
    let Some(set) = set else { return };
    // bench says which cases its claims leave out, and rounds the median down.
    let left_out = audit.provenance.and_then(|it| it["sets"][model]["left_out_of_claims"].as_array());
    let counted = set.rows.iter().filter(|row| left_out.is_none_or(|cases| cases.iter().all(|case| *case != *row.id)));
    let decode = Ratios::of(&counted.filter_map(|row| row.decode_x).collect::<Vec<_>>());
    if let Some(stated) = claims.headline_x.as_ref().and_then(serde_json::Number::as_f64) {
        let scale = if stated.fract() == 0.0 { 1.0 } else { 10.0 };
        let due = decode.max.map(|best| (best * scale).floor() / scale);
        audit.exact("headline_x is the best ratio, rounded down", "claims.headline_x", Some(stated), due);
    }
    let due = decode.median.map(|median| Range::exactly(if left_out.is_some() { median - 0.05 } else { median }));
    audit.rounded("median_x is decode.median to one decimal", "claims.median_x", claims.median_x, 1, due);
}
