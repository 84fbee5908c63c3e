//! `bisect.json`, `history.json` and `tune.json`: what a series of runs has found. A ratio above 1 is better.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Commit, FidelityVerdict, Metric, Tolerance};

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum SeriesResult {
    Bisection(Bisection),
    History(History),
    Tuning(Tuning),
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Bisection {
    /// The full hash of the oldest culprit.
    pub first_bad: Option<String>,
    pub good: Commit,
    pub bad: Commit,
    /// Each is worse than its parent, on fresh rounds. The oldest is first.
    pub culprits: Vec<Culprit>,
    /// Why a regression could not be laid on one commit, or why there was none to find.
    pub undecided: Option<String>,
    /// The commits that may hold that regression, oldest first.
    pub remaining: Vec<String>,
    /// The commits that did not build, start or answer.
    pub skipped: Vec<String>,
    /// How many commits were needed, whether or not the cache held them.
    pub builds: usize,
    /// What was measured, in order.
    pub steps: Vec<BisectStep>,
    pub runs: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Culprit {
    #[serde(flatten)]
    pub commit: Commit,
    pub parent: String,
    /// The measured difference from its parent, as a sentence.
    pub evidence: String,
}

/// One commit against one baseline.
#[derive(Debug, Clone, Serialize)]
pub struct BisectStep {
    pub purpose: &'static str,
    #[serde(flatten)]
    pub commit: Commit,
    pub baseline: Commit,
    pub rounds: u32,
    pub result: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct History {
    pub arm: String,
    pub models: Vec<String>,
    pub machines: Vec<String>,
    /// The metrics that are searched for changes.
    pub tolerances: BTreeMap<Metric, Tolerance>,
    /// The oldest is first, and every ratio is against it.
    pub commits: Vec<HistoryPoint>,
    pub changes: Vec<Change>,
    /// The commits that were asked for and are not measured yet.
    pub pending: usize,
    /// The first warning of each kind that a run gave.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub traces: Vec<Trace>,
}

/// One tested metric through a history, for its chart.
#[derive(Debug, Clone)]
pub struct Trace {
    pub metric: Metric,
    pub workload: String,
    /// Null for the geomean of the workload's cases.
    pub case: Option<String>,
    /// The first commit's figure, in the first run that has one.
    pub first: f64,
    /// By the commit's place in the history.
    pub ratios: BTreeMap<usize, Ratio>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct HistoryPoint {
    #[serde(flatten)]
    pub commit: Commit,
    #[serde(flatten)]
    pub ratios: MetricRatios,
    pub fidelity: FidelityVerdict,
    /// A check that it fails, as a sentence: of its text, its answers or a limit.
    pub fails: Option<String>,
    /// Why it has no figures.
    pub skipped: Option<String>,
    /// Why only part of it could be compared, as a sentence. The gate calls such a pair invalid.
    pub incomplete: Option<String>,
    /// It refused, read in part or cut off a case that the first commit did whole.
    pub leaves_work_undone: bool,
    pub rounds: u32,
    pub runs: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// Null unless it is a step or creep.
    pub metric: Option<Metric>,
    pub workload: Option<String>,
    /// Null for the geomean of all cases.
    pub case: Option<String>,
    /// Where it came, or where creep passed the tolerance.
    pub commit: String,
    /// The last measured commit before it began.
    pub since: String,
    /// The new figure over the old, less 1: −0.1 is a tenth lower, whichever way is better.
    pub change: Option<f64>,
    pub is_worse: bool,
    pub sentence: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Step,
    Creep,
    /// The text became degraded, or ceased to be.
    Fidelity,
    /// The same for any other check that needs no statistics.
    Check,
}

#[derive(Debug, Clone, Serialize)]
pub struct Tuning {
    /// The value of each varied name. Null if no setting worked.
    pub best: Option<BTreeMap<String, String>>,
    /// The best setting, as the value of `--arm`.
    pub arm: Option<String>,
    pub metric: Metric,
    /// The setting that every ratio is against.
    pub reference: BTreeMap<String, String>,
    /// Why bench cannot vouch that the best setting writes the reference's text. Left out if it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_doubt: Option<String>,
    /// The cases that a budget left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub beyond_budget: Vec<String>,
    /// The best is first, and the rejected are last.
    pub ranking: Vec<Ranked>,
    /// The timed requests, and those of every setting for `max_rounds` rounds.
    pub requests: u64,
    pub full_grid_requests: u64,
    pub runs: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Ranked {
    pub setting: BTreeMap<String, String>,
    /// Its arm's name in the runs.
    pub name: String,
    #[serde(flatten)]
    pub ratios: MetricRatios,
    /// The ratios come from rounds that had no part in the choice.
    pub is_fresh: bool,
    /// Those of the race.
    pub rounds: usize,
    pub rejected: Option<String>,
    /// It could not win, because this setting is clearly faster end to end.
    pub finishes_later_than: Option<BTreeMap<String, String>>,
}

/// Written as `decode_x`, `low` and `high`, then `ttft_x`, `ttft_low`, `ttft_high` and so on.
#[derive(Debug, Clone, Default)]
pub struct MetricRatios(pub BTreeMap<Metric, Ratio>);

#[derive(Debug, Clone, Copy)]
pub struct Ratio {
    pub x: f64,
    /// The 95% interval.
    pub bounds: Option<[f64; 2]>,
}

impl MetricRatios {
    pub fn x(&self, metric: Metric) -> Option<f64> {
        self.0.get(&metric).map(|ratio| ratio.x)
    }

    pub fn bounds(&self, metric: Metric) -> Option<[f64; 2]> {
        self.0.get(&metric)?.bounds
    }
}

impl Serialize for MetricRatios {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        for metric in Metric::ALL {
            let key = metric.definition().key;
            let prefix = if metric == Metric::Decode { String::new() } else { format!("{key}_") };
            fields.serialize_entry(&format!("{key}_x"), &self.x(metric))?;
            fields.serialize_entry(&format!("{prefix}low"), &self.bounds(metric).map(|[low, _]| low))?;
            fields.serialize_entry(&format!("{prefix}high"), &self.bounds(metric).map(|[_, high]| high))?;
        }
        fields.end()
    }
}
