//! The figures of a run whose records are withheld: every cell and ratio against the rounds that they state.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::earlier::Compared;
use super::{Findings, difference};
use crate::analysis::{Definitions, stats};
use crate::model::{Cell, Metric, Phase, Ratios, Summary};
use crate::store::sums;
use crate::store::withheld::{self, FIGURES};
use crate::verdict::number::is_near;

const ROUNDING: f64 = 1e-9;

pub fn withheld(dir: &Path) -> Result<Findings> {
    let mut findings = Findings::about(dir);
    let (json, summary) = (withheld::read_json(dir)?, withheld::read(dir)?);
    sums::check_list(dir, [FIGURES.into()].into(), "`bench report`", &mut findings.mismatches);
    let stated: Value = serde_json::from_str(&json)?;
    if difference::repeats_a_key(&json, &stated) {
        findings.mismatches.push(format!("{FIGURES} repeats a key, which can hide an edit"));
    }
    check_counts(&summary, &mut findings.mismatches);
    check_peaks(&summary, &mut findings.mismatches);
    let derived = serde_json::to_value(with_ratios_of_rounds(summary, &mut findings.mismatches))?;
    let prefix = format!("{FIGURES}: ");
    Compared::by_figures(&stated, derived, Definitions::TODAY).tell(&prefix, "its rounds give", &mut findings);
    findings.confirmed = "its ratios and intervals follow from the figures of its rounds".to_owned();
    findings.note("its records are withheld, so those figures, the flags, the warnings and the verdicts on the text and the answers rest on the author's word");
    Ok(findings)
}

/// The counts that decide whether any claim is made, and how many rounds it is said to rest on.
fn check_counts(summary: &Summary, mismatches: &mut Vec<String>) {
    for cell in &summary.cells {
        let of_rounds =
            cell.rounds.iter().fold((0, 0), |sum, it| (sum.0 + u64::from(it.requests), sum.1 + u64::from(it.failed)));
        if of_rounds != (cell.requests.into(), cell.failed.into()) {
            let (case, arm) = (&cell.case, &cell.arm);
            mismatches.push(format!(
                "{FIGURES}: the requests or failures of `{arm}` on `{case}` are not those of its rounds"
            ));
        }
    }
    let most = summary.cells.iter().map(|cell| cell.rounds.len()).max().unwrap_or(0);
    if most > 0 && most != summary.run.rounds as usize {
        mismatches.push(format!("{FIGURES}: run.rounds is {}, but its cells have {most}", summary.run.rounds));
    }
}

fn check_peaks(summary: &Summary, mismatches: &mut Vec<String>) {
    for cell @ Cell { case, arm, .. } in &summary.cells {
        let peaks: Vec<f64> = cell.rounds.iter().filter_map(|round| round.figures.peak_memory_mib).collect();
        if cell.figures.peak_memory_mib != stats::max(&peaks) {
            mismatches.push(format!("{FIGURES}: the peak memory of `{arm}` on `{case}` is not that of its rounds"));
        }
    }
}

fn with_ratios_of_rounds(stated: Summary, mismatches: &mut Vec<String>) -> Summary {
    let (index, mut derived) = (stated.index(), stated.clone());
    for (comparison, derived) in stated.comparisons.iter().zip(&mut derived.comparisons) {
        let pairs = index.pairs(comparison);
        for metric in Metric::ALL {
            derived.ratios[metric] = Ratios::over(&pairs, metric);
            for pair in &pairs {
                let Some(ratio) = pair.row.ratios[metric] else { continue };
                let cells = [pair.baseline, pair.candidate];
                let agrees = |stated: Option<f64>, derived: Option<f64>| {
                    stated.zip(derived).is_some_and(|(stated, derived)| is_near(stated, derived, ROUNDING))
                };
                let is_of_rounds = metric.definition().phase == Phase::Untimed
                    || cells.iter().all(|cell| agrees(metric.of(&cell.figures), cell.level(metric)));
                if !is_of_rounds || !agrees(Some(ratio), metric.ratio(cells[0].level(metric), cells[1].level(metric))) {
                    let (title, case) = (metric.definition().title, &pair.row.case);
                    mismatches.push(format!("{FIGURES}: the {title} on `{case}` is not what its rounds give"));
                }
            }
        }
    }
    derived
}
