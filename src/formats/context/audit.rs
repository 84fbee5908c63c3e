//! The rules of the `context` format. Its series keep more decimals than its rows.

use super::{Context, Point, Row, Series, Side};
use crate::formats::audit::{Audit, Unchecked};
use crate::formats::range::{Range, quotient, rounded, tokens};

/// How far an engine's own step time may be from the one that its decode rate implies.
const OWN_STEP_TIME: f64 = 0.032;

const PREFILL: &str = "prefill = isl / ttft";
const REPEATS: &str = "a row repeats a point of the series";

pub(super) fn check(file: &Context, audit: &mut Audit) -> Unchecked {
    audit.equal("schema is 2", "schema", Some(file.schema), Some(2));
    for (index, series) in file.series.iter().enumerate() {
        let label = [&*series.engine, &series.model, &series.arm].join(" · ");
        audit.equal(
            "label joins engine, model and arm",
            &format!("series[{index}].label"),
            Some(&series.label),
            Some(&label),
        );
        for (at, point) in series.points.iter().enumerate() {
            check_point(point, series, &format!("series[{index}].points[{at}]"), audit);
        }
    }
    for (index, row) in file.rows.iter().enumerate() {
        check_row(row, file, &format!("rows[{index}]"), audit);
    }
    &[
        "the measurements: each point's isl, ttft, decode and accept_pct",
        "al, beyond its agreement with step_ms, unless it was derived from accept_pct with a known k",
        "step_ms to better than 3.2%, where the engine timed its own steps",
        "the descriptions: key, isl_short, featured",
    ]
}

fn check_point(point: &Point, series: &Series, place: &str, audit: &mut Audit) {
    let prefill = quotient(tokens(point.isl), rounded(point.ttft, 3));
    audit.rounded(PREFILL, &format!("{place}.prefill"), point.prefill, 1, prefill);

    // bench infers from counts of tokens, not from a fixed draft length, and always computes the step time.
    let is_ours = audit.provenance.is_some();
    let step = quotient(rounded(point.al, 3).map(|al| al.times(1000.0)), rounded(point.decode, 2));
    let (rule, slack) = match point.derived || is_ours {
        true => ("step_ms = 1000 × al / decode", 0.0),
        false => ("step_ms is within 3.2% of 1000 × al / decode", OWN_STEP_TIME),
    };
    audit.rounded(rule, &format!("{place}.step_ms"), point.step_ms, 2, step.map(|step| step.widened(slack)));

    if let Some(k) = draft_length(&series.arm).filter(|_| point.derived && !is_ours) {
        let due = rounded(point.accept_pct, 4).map(|share| share.times(k).plus(1.0));
        audit.rounded("a derived al = 1 + k × accept_pct", &format!("{place}.al"), point.al, 3, due);
    }
    if series.arm.starts_with("no spec") && !is_ours {
        audit.rounded("al is 1 with no drafting", &format!("{place}.al"), point.al, 3, Some(Range::exactly(1.0)));
    }
    if let Some(share) = point.accept_pct {
        let field = format!("{place}.accept_pct");
        audit.require("accept_pct is a fraction", &field, (0.0..=1.0).contains(&share), || format!("is {share}"));
    }
}

/// As the configuration states it (`k=3`), or else as the format's authors took it.
fn draft_length(arm: &str) -> Option<f64> {
    let mut words = arm.split([' ', ',']);
    let stated = words.clone().find_map(|word| word.strip_prefix("k=")?.parse().ok());
    stated.or(match words.next()? {
        "MTP" => Some(2.0),
        "DFlash" => Some(7.0),
        _ => None,
    })
}

fn check_row(row: &Row, file: &Context, place: &str, audit: &mut Audit) {
    let candidate = check_side(row, &row.candidate, file, place, audit);
    let due = quotient(tokens(row.isl), rounded(row.candidate.ttft, 2));
    audit.rounded(PREFILL, &format!("{place}.{}_prefill", row.candidate.key), row.candidate.prefill, 1, due);
    if let Some(point) = candidate {
        audit.equal(REPEATS, &format!("{place}.isl"), row.isl, point.isl);
    }
    let baseline = row.baseline.as_ref().and_then(|side| check_side(row, side, file, place, audit));

    // The series' finer figures give the narrower range.
    let figures = |side: Option<&Side>, point: Option<&Point>| match (side, point) {
        (_, Some(point)) => (rounded(point.decode, 2), rounded(point.ttft, 3)),
        (Some(side), None) => (rounded(side.decode, 1), rounded(side.ttft, 2)),
        (None, None) => (None, None),
    };
    let (ours, theirs) = (figures(Some(&row.candidate), candidate), figures(row.baseline.as_ref(), baseline));
    let ratios = [
        ("ratio = candidate decode / baseline decode", "ratio", row.ratio, quotient(ours.0, theirs.0)),
        ("ttft_ratio = baseline ttft / candidate ttft", "ttft_ratio", row.ttft_ratio, quotient(theirs.1, ours.1)),
    ];
    for (rule, name, stated, due) in ratios {
        let field = format!("{place}.{name}");
        if stated.is_none() && due.is_some() && !audit.is_excused(&field) {
            audit.require(rule, &field, false, || "is missing, although both figures are there".to_owned());
        }
        audit.rounded(rule, &field, stated, 2, due);
    }
}

/// Returns the point that a side repeats: of those with its length and configuration, the one most like it.
fn check_side<'a>(row: &Row, side: &Side, file: &'a Context, place: &str, audit: &mut Audit) -> Option<&'a Point> {
    let compare = |point: &Point, audit: &mut Audit| {
        let accept = side.accept.as_ref();
        let fields = [
            ("decode", side.decode, 1, rounded(point.decode, 2)),
            ("prefill", side.prefill, 1, point.prefill.map(Range::exactly)),
            ("ttft", side.ttft, 2, rounded(point.ttft, 3)),
            ("step_ms", side.step_ms, 2, point.step_ms.map(Range::exactly)),
            ("accept.mean", accept.and_then(|accept| accept.mean), 3, point.al.map(Range::exactly)),
        ];
        for (name, stated, decimals, due) in fields {
            audit.rounded(REPEATS, &format!("{place}.{}_{name}", side.key), stated, decimals, due);
        }
        if let Some(accept) = accept {
            audit.equal(
                REPEATS,
                &format!("{place}.{}_accept.derived", side.key),
                Some(accept.derived),
                Some(point.derived),
            );
        }
    };
    let faults = |point: &Point| {
        let mut trial = Audit::default();
        compare(point, &mut trial);
        // Two engines can agree to a row's decimals, but hardly to the last of a series'.
        (trial.mismatches.len(), (point.decode, point.ttft) != (side.decode, side.ttft))
    };
    // A baseline's series may spell the model in its own way.
    let is_candidate = std::ptr::eq(side, &row.candidate);
    let series = file
        .series
        .iter()
        .filter(|it| it.arm == side.arm && (it.model == row.model || !is_candidate && audit.provenance.is_some()));
    let point =
        series.flat_map(|it| &it.points).filter(|it| it.isl_target == row.isl_target).min_by_key(|it| faults(it));
    point.inspect(|point| compare(point, audit))
}
