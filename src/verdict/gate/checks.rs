//! The checks that need no statistics.

use std::collections::BTreeSet;

use super::{Design, Finding, FindingKind};
use crate::analysis::Pair;
use crate::lists::some_cases;
use crate::model::{Better, Cell, Flag, Metric, Policy, Summary, WarningKind};
use crate::text::{count, shorten};
use crate::verdict::Results;

/// Whatever makes the data unfit to judge.
pub(super) fn of_data(results: &Results, design: Design) -> Vec<Finding> {
    let summary = results.summary;
    if summary.comparisons.is_empty() {
        let message = "The run has no candidate to compare: add a second arm, or use `--against` with a stored run.";
        return vec![Finding::new(FindingKind::NoCandidate, message)];
    }
    let mut findings = Vec::new();
    for arm in &summary.arms {
        let pairs = summary.comparisons.iter().flat_map(|comparison| results.pairs(comparison));
        let due = pairs.filter(Pair::is_due);
        let sides = due.flat_map(|pair| [(pair.baseline, design.baseline_rounds()), (pair.candidate, design.rounds)]);
        let sides = sides.filter(|(cell, _)| !cell.spared);
        let mut lacking: Vec<(&Cell, u32)> =
            sides.filter(|(cell, rounds)| cell.arm == arm.name && cell.rounds.len() < *rounds as usize).collect();
        // A baseline's cell stands in the rows of each of its candidates.
        lacking.sort_by_key(|(cell, _)| std::ptr::from_ref(*cell));
        lacking.dedup_by_key(|(cell, _)| std::ptr::from_ref(*cell));
        findings.extend(failed_requests(summary, &arm.name));
        findings.extend(missing_cells(&lacking));
    }
    let shared = summary.warnings.iter().filter(|warning| warning.kind == WarningKind::SharedLibraries);
    for arm in shared.filter_map(|warning| warning.arm.as_deref()) {
        findings.push(Finding::of_arm(
            FindingKind::Mismatch,
            arm,
            "ran its baseline's engine code, not a build of its own.",
        ));
    }
    findings
}

/// A budget drops the longest cases, which is where a slower prefill or a broken cache shows.
pub(super) fn beyond_budget(summary: &Summary) -> Option<Finding> {
    let cases = &summary.beyond_budget;
    let message = format!(
        "The budget left {} untested: {}. Give a larger --budget, or choose the cases with --only.",
        count(cases.len(), "case"),
        some_cases(cases)
    );
    (!cases.is_empty()).then(|| Finding::new(FindingKind::BeyondBudget, message))
}

fn failed_requests(summary: &Summary, arm: &str) -> Option<Finding> {
    let cells = || summary.cells.iter().filter(|cell| cell.arm == arm && cell.failed > 0);
    let first = cells().next()?;
    let failed = count(cells().map(|cell| cell.failed as usize).sum(), "request");
    let error = shorten(first.errors.first().and_then(|error| error.lines().next()).unwrap_or_default(), 300);
    let predicate = format!("failed {failed}; the first, on `{}`: {}.", first.case, error.trim_end_matches('.'));
    Some(Finding::of_arm(FindingKind::FailedRequests, arm, &predicate))
}

fn missing_cells(lacking: &[(&Cell, u32)]) -> Option<Finding> {
    let ((cell, rounds), others) = lacking.split_first()?;
    let what = match &cell.skipped {
        Some(reason) => format!("was skipped ({reason}), but the other arm could serve it"),
        None => format!("has {} of {}", cell.rounds.len(), count(*rounds as usize, "round")),
    };
    let more = match others.len() {
        0 => String::new(),
        n => format!("; it lacks rounds on {} too", count(n, "other case")),
    };
    Some(Finding::of_cell(FindingKind::MissingCells, cell, &format!("{what}{more}.")))
}

/// Cases on which one arm did not do the job that the other did. The rest must not pass without them.
pub(super) fn unlike_work(results: &Results) -> Vec<Finding> {
    let mut findings = Vec::new();
    for comparison in &results.summary.comparisons {
        let pairs = results.pairs(comparison);
        for flag in [Flag::EmptyReply, Flag::CutOff, Flag::OneArmReasoned] {
            // A prompt that both arms answer with nothing leaves its row's ratios in place, or both without a time.
            let is_unlike = |pair: &&Pair| {
                pair.row.flags.contains(&flag)
                    && Metric::ALL.iter().all(|&metric| pair.row.ratios[metric].is_none())
                    && pair.baseline.figures.e2e_s.or(pair.candidate.figures.e2e_s).is_some()
            };
            let mut unlike = pairs.iter().filter(is_unlike);
            let (Some(first), Some(obstacle)) = (unlike.next(), flag.obstacle()) else { continue };
            let more = match unlike.count() {
                0 => String::new(),
                n => format!(", as on {}", count(n, "other case")),
            };
            let predicate = format!("did not do the same work as `{}`: {obstacle}{more}.", first.baseline.arm);
            findings.push(Finding::of_cell(FindingKind::Unmeasured, first.candidate, &predicate));
        }
    }
    findings
}

/// Answers, outputs and absolute limits.
pub(super) fn exact(results: &Results, policy: &Policy) -> Vec<Finding> {
    let comparisons = || results.summary.comparisons.iter();
    let candidates: BTreeSet<&str> = comparisons().map(|it| it.candidate.as_str()).collect();
    let mut findings = Vec::new();
    for candidate in candidates {
        let pairs: Vec<Pair> =
            comparisons().filter(|it| it.candidate == candidate).flat_map(|it| results.pairs(it)).collect();
        let pairs = || pairs.iter();
        let unmeasured = |what: &str| Finding::of_arm(FindingKind::Unmeasured, candidate, what);
        findings.extend(pairs().filter_map(answer));
        if policy.same_output {
            findings.extend(pairs().filter_map(changed_output));
            if pairs().all(|pair| pair.row.identical.is_none()) {
                findings
                    .push(unmeasured("has no output to compare; against a stored run, give the new one its --seed."));
            }
        }
        for (&metric, &limit) in policy.floor.iter().chain(&policy.ceiling) {
            findings.extend(pairs().filter_map(|pair| beyond_limit(pair.candidate, metric, limit)));
            if pairs().all(|pair| metric.of(&pair.candidate.figures).is_none()) {
                findings.push(unmeasured(&format!("has no {} to hold against its limit.", metric.definition().title)));
            }
        }
    }
    findings
}

/// Near ties flip some answers, so only a flip in every round is a regression.
fn answer(pair: &Pair) -> Option<Finding> {
    let rounds = |cell: &Cell, correct| cell.rounds.iter().filter(|round| round.correct == Some(correct)).count();
    let (baseline_wrong, wrong, right) =
        (rounds(pair.baseline, false), rounds(pair.candidate, false), rounds(pair.candidate, true));
    let (baseline, baseline_all) = (&pair.baseline.arm, baseline_wrong + rounds(pair.baseline, true));
    // The baseline's verdict shows that the case has a check, so a round without one was cut at the cap.
    let cut = pair.candidate.measured_rounds().filter(|round| round.correct.is_none()).count();
    if pair.baseline.correct == Some(true) && wrong == 0 && cut > 0 {
        let predicate = format!(
            "reached the token cap with no right answer yet in {cut} of {} rounds, and `{baseline}` in none.",
            cut + right
        );
        return Some(Finding::of_cell(FindingKind::FlippedAnswer, pair.candidate, &predicate));
    }
    if pair.baseline.correct == Some(true) && wrong > 0 && right + cut == 0 {
        let predicate = format!("answered wrongly in every round, and `{baseline}` in none.");
        return Some(Finding::of_cell(FindingKind::WrongAnswer, pair.candidate, &predicate));
    }
    let all = wrong + right + cut;
    (wrong * baseline_all > baseline_wrong * all).then(|| {
        let predicate = format!("answered wrongly in {wrong} of {all} rounds, and `{baseline}` in {baseline_wrong}.");
        Finding::of_cell(FindingKind::FlippedAnswer, pair.candidate, &predicate)
    })
}

fn changed_output(pair: &Pair) -> Option<Finding> {
    let ([old, new], at, round) =
        (pair.row.first_diff.as_ref()?, pair.row.first_diff_char?, pair.row.first_diff_round?);
    let predicate = format!("changed the output at character {at} of round {round}: {old:?} became {new:?}.");
    Some(Finding::of_cell(FindingKind::ChangedOutput, pair.candidate, &predicate))
}

fn beyond_limit(cell: &Cell, metric: Metric, limit: f64) -> Option<Finding> {
    let (definition, value) = (metric.definition(), metric.of(&cell.figures)?);
    let (beyond, side) = match definition.better {
        Better::Higher => (value < limit, "under the floor"),
        Better::Lower => (value > limit, "over the ceiling"),
    };
    let predicate = format!("is {side} of {limit} {} on {}, at {value:.3}.", definition.unit.name(), definition.title);
    beyond.then(|| Finding::of_cell(FindingKind::Limit, cell, &predicate))
}
