//! The waits of a replay that conversation time leaves out.

use itertools::Itertools;

use super::trial::FEWEST_ROUNDS;
use super::{Design, Finding, FindingKind, Test, Verdict};
use crate::analysis::stats::Estimate;
use crate::model::{Comparison, Metric};
use crate::verdict::Results;
use crate::verdict::waits::is_told_loss;

/// The most that loops and side requests may cry wolf, over all tests and looks.
const FALSE_ALARMS: f64 = 0.005;

/// An agent waits for a loop to reach its cap, and for some side requests, such as a compaction. So what they add is held
/// to the conversation's tolerance.
pub(super) fn check<'a>(results: &Results<'a>, tests: &[Test], design: Design) -> Vec<Finding> {
    let tests: Vec<&Test> = tests.iter().filter(|test| test.metric == Metric::Conversation).collect();
    let tail = FALSE_ALARMS / (tests.len() as f64 * f64::from(design.looks));
    let of_test = |test: &Test| {
        let comparison @ Comparison { workload, baseline, candidate, .. } =
            results.summary.comparison(&test.workload, &test.candidate)?;
        let waits = results.waits([comparison]);
        let gains = waits.uncounted().into_values().collect_vec();
        let (kind, verdict, clause, why) = match Estimate::of(&gains) {
            Some(gain) if -gain.mean > test.tolerance.as_loss(test.metric) => {
                let is_clear =
                    gains.len() >= FEWEST_ROUNDS as usize && gain.margin(tail).is_some_and(|it| it < -gain.mean);
                let (verdict, why) = match is_clear {
                    true => (Verdict::Regressed, "That adds more than the tolerance to the wait"),
                    false => (Verdict::Inconclusive, "That may add more than the tolerance to the wait"),
                };
                match waits.loses_most_on_loops() {
                    true => (FindingKind::Loops, Some(verdict), results.loop_wait(comparison), why),
                    false => (FindingKind::SideRequests, Some(verdict), results.side_wait(comparison), why),
                }
            }
            _ if test.verdict != Some(Verdict::Regressed) && waits.measured().is_some_and(is_told_loss) => {
                (FindingKind::Loss, None, results.whole_wait(comparison), "The gate tests replies of equal length")
            }
            _ => return None,
        };
        let finding =
            Finding::of_arm(kind, candidate, &format!("loses to `{baseline}` on `{workload}`: {clause}. {why}."));
        Some(Finding { verdict, workload: Some(workload.clone()), ..finding })
    };
    tests.iter().copied().filter_map(of_test).collect()
}
