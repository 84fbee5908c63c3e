//! What a gate found. `--format json` prints it as it is.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Design;
use super::text::TextCheck;
use crate::model::{Cell, Commit, Flag, Metric, Tolerance, Warning};

/// The later outranks the earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Regressed,
    Invalid,
}

impl Verdict {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Regressed => "regressed",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The baseline ran in the same rounds as the candidate. Against a stored run it did not: the weaker test.
    pub paired: bool,
    pub rounds: u32,
    pub looks: u32,
    /// The one-sided confidence of each `low` and `high`.
    pub confidence: f64,
    /// One for each workload, candidate and metric.
    pub tests: Vec<Test>,
    pub findings: Vec<Finding>,
    /// The run's own.
    pub warnings: Vec<Warning>,
    /// One for each workload and candidate.
    pub fidelity: Vec<TextCheck>,
    /// By the arm's name, for each arm that has a `rev`.
    pub commits: BTreeMap<String, Commit>,
}

/// One metric of a candidate against its baseline: the geomean over a workload, or one case.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Test {
    pub workload: String,
    pub case: Option<String>,
    pub baseline: String,
    pub candidate: String,
    pub metric: Metric,
    pub tolerance: Tolerance,
    /// Null for a single case that is not regressed, because those can only fail a run.
    pub verdict: Option<Verdict>,
    pub rounds: u32,
    /// Geomeans over cases and rounds, in the metric's unit.
    pub baseline_value: Option<f64>,
    pub candidate_value: Option<f64>,
    /// Candidate over baseline, less 1: −0.1 is a tenth lower, whichever way is better.
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The smallest change for the worse that this many rounds tell from noise four times in five.
    pub detectable: Option<f64>,
    /// The rounds at which that equals the tolerance.
    pub rounds_needed: Option<u32>,
    pub flags: Vec<Flag>,
    /// The report calls the candidate faster on this metric, and both bounds are on the better side.
    pub is_gain: bool,
    /// For a regression, what else moved on its cases, as clauses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_with: Vec<String>,
    /// The tests of the single cases behind a geomean.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Test>,
}

/// The result of a check that needs no statistics.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// Null for a warning.
    pub verdict: Option<Verdict>,
    pub workload: Option<String>,
    pub case: Option<String>,
    pub arm: Option<String>,
    /// A whole sentence.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    NoCandidate,
    FailedRequests,
    MissingCells,
    /// The stored run is of another model, workload or host, or a candidate ran its baseline's libraries.
    Mismatch,
    /// Something that the gate was asked to hold has no figures, or none that can be compared.
    Unmeasured,
    WrongAnswer,
    ChangedOutput,
    /// The arms' text differs, and nothing showed that it is right.
    UnjudgedText,
    /// A budget left cases out, on which the candidate may be slower.
    BeyondBudget,
    Limit,
    /// A replay's side requests add more to its wait than conversation time may.
    SideRequests,
    /// The same of its loops.
    Loops,
    /// An answer went wrong in some rounds only, or was cut at the token cap.
    FlippedAnswer,
    /// Some cases are not in a geomean.
    LeftOut,
    /// The candidate is clearly worse on a metric that is within its tolerance, or is not tested.
    Loss,
}

impl Test {
    /// The logarithm of its ratio, which is negative for a loss.
    pub fn gain(&self) -> f64 {
        self.metric.sign() * self.change.unwrap_or(0.0).ln_1p()
    }
}

impl Finding {
    /// It is a regression in a replay's wait, and so a matter of degree.
    pub fn is_a_slowdown(&self) -> bool {
        matches!(self.kind, FindingKind::SideRequests | FindingKind::Loops) && self.verdict == Some(Verdict::Regressed)
    }

    pub(super) fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        use FindingKind::*;
        let verdict = match kind {
            NoCandidate | FailedRequests | MissingCells | Mismatch | Unmeasured => Some(Verdict::Invalid),
            WrongAnswer | ChangedOutput | Limit | SideRequests | Loops => Some(Verdict::Regressed),
            UnjudgedText | BeyondBudget => Some(Verdict::Inconclusive),
            FlippedAnswer | LeftOut | Loss => None,
        };
        Self { kind, verdict, workload: None, case: None, arm: None, message: message.into() }
    }

    pub(super) fn of_arm(kind: FindingKind, arm: &str, predicate: &str) -> Self {
        Self { arm: Some(arm.to_owned()), ..Self::new(kind, format!("`{arm}` {predicate}")) }
    }

    pub(super) fn of_cell(kind: FindingKind, cell: &Cell, predicate: &str) -> Self {
        Self {
            workload: Some(cell.workload.clone()),
            case: Some(cell.case.clone()),
            arm: Some(cell.arm.clone()),
            ..Self::new(kind, format!("On `{}/{}`, `{}` {predicate}", cell.workload, cell.case, cell.arm))
        }
    }
}

impl Judgement {
    pub(super) fn new(design: Design, tests: Vec<Test>, findings: Vec<Finding>) -> Self {
        let mut judgement = Self {
            verdict: Verdict::Invalid,
            paired: design.stored_rounds.is_none(),
            rounds: design.rounds,
            looks: design.looks,
            confidence: 1.0 - super::trial::pass_tail(design),
            tests,
            findings,
            warnings: Vec::new(),
            fidelity: Vec::new(),
            commits: BTreeMap::new(),
        };
        judgement.verdict = judgement.worst_verdict();
        judgement
    }

    /// The judgement if text that could not be judged is let through. Degraded text still fails.
    pub fn waiving_unjudged_text(mut self) -> Self {
        self.findings.retain(|finding| finding.kind != FindingKind::UnjudgedText);
        if self.verdict == Verdict::Inconclusive {
            self.verdict = self.worst_verdict();
        }
        self
    }

    /// Each geomean, followed by its cases.
    pub fn all_tests(&self) -> impl Iterator<Item = &Test> {
        self.tests.iter().flat_map(|test| std::iter::once(test).chain(&test.cases))
    }

    /// The test that has the gate's verdict and the largest loss. A single case goes before a geomean only if it lost
    /// twice as much, since the worst of several cases always looks a little worse than their mean.
    pub fn deciding_test(&self) -> Option<&Test> {
        let weight = |test: &Test| -test.gain() / if test.case.is_some() { 2.0 } else { 1.0 };
        let alike = self.all_tests().filter(|test| test.verdict == Some(self.verdict));
        alike.max_by(|a, b| weight(a).total_cmp(&weight(b)))
    }

    /// A missing figure forbids a pass, but casts no doubt on a regression in another.
    fn worst_verdict(&self) -> Verdict {
        let (unmeasured, others): (Vec<&Finding>, Vec<&Finding>) =
            self.findings.iter().partition(|finding| finding.kind == FindingKind::Unmeasured);
        let verdicts = self.all_tests().map(|test| test.verdict).chain(others.iter().map(|finding| finding.verdict));
        match verdicts.flatten().max() {
            Some(verdict) if verdict == Verdict::Regressed || unmeasured.is_empty() => verdict,
            _ => Verdict::Invalid,
        }
    }
}
