//! A run or a series in a few facts, for a list of many.

use itertools::Itertools;
use serde::Serialize;

use super::view::View;
use super::{Terminal, headline, ranking, series};
use crate::analysis::stats;
use crate::lists::{distinct, group_by, join};
use crate::model::{Cell, FidelityVerdict, Flag, Metric, SeriesResult, WorkloadIdentity};
use crate::text::{count, printable, without_ci_commands};
use crate::verdict::{Conclusion, Verdict, gate, listed, short};

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    /// The run's or the series' folder.
    pub path: String,
    /// `run`, `history`, `bisect` or `tune`.
    pub kind: String,
    pub name: Option<String>,
    /// When it began; for a series, when its last run did.
    pub date: String,
    pub machine: String,
    pub model: String,
    pub arms: Vec<String>,
    pub finished: bool,
    /// In a few words, with whatever goes against it.
    pub verdict: String,
    /// Null unless it was gated.
    pub gate: Option<gate::Verdict>,
    pub comparisons: Vec<Outcome>,
    #[serde(skip)]
    pub headline: String,
    /// Its card ranks all its arms, and shows no one comparison.
    #[serde(skip)]
    pub is_a_race: bool,
    #[serde(skip)]
    pub levels: Vec<Level>,
}

/// One comparison, on the metric that leads.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    pub workload: String,
    pub baseline: String,
    pub candidate: String,
    pub metric: Metric,
    pub verdict: &'static str,
    /// Null unless it is of the same work.
    pub geomean_x: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub fidelity: Option<FidelityVerdict>,
    /// What goes against the verdict on other metrics, and the work that was not done.
    pub caveats: Vec<String>,
    /// Two runs' ratios can be set in one line only if this is equal.
    #[serde(skip)]
    pub work: String,
    #[serde(skip)]
    pub in_short: String,
    /// `Acme against llama.cpp`. All the runs of one line share these, and the `settings`.
    #[serde(skip)]
    pub engines: String,
    #[serde(skip)]
    pub settings: String,
    /// The engines with their versions and commits.
    #[serde(skip)]
    pub builds: String,
    /// A reader who saw the ratio alone would be misled.
    #[serde(skip)]
    pub is_doubted: bool,
}

/// One arm's own figures on one workload.
#[derive(Debug, Clone)]
pub struct Level {
    pub engine: String,
    pub workload: String,
    pub cases: usize,
    pub decode_tok_s: Option<f64>,
    pub ttft_s: Option<f64>,
}

impl Entry {
    pub(super) fn of_run(view: &View) -> Self {
        let (summary, arms) = (view.summary, &view.summary.arms);
        let comparisons: Vec<Outcome> =
            view.comparisons().into_iter().map(|it| Outcome::new(view, &view.lead(it))).collect();
        let mut verdict = comparisons.first().map_or("Nothing is compared".to_owned(), |first| first.in_short.clone());
        if comparisons.len() > 1 {
            verdict += &format!("; {}", count(comparisons.len() - 1, "more comparison"));
        }
        let (race, gate) = (view.won_race(), view.gate.map(|judgement| judgement.verdict));
        if let Some(race) = &race {
            verdict = join(view.winner_in_words(race).into_iter().chain(ranking::caveats(view, race)), "; ");
        }
        if let Some(gate) = gate {
            verdict = format!("Gate: {}. {verdict}", gate.name());
        }
        let finished = summary.run.ended.is_some();
        Self {
            path: String::new(),
            kind: "run".to_owned(),
            name: summary.run.name.clone(),
            date: summary.run.started.clone(),
            machine: view.machine(arms),
            model: listed(&distinct(arms.iter().map(|arm| view.model(&arm.name)))),
            arms: arms.iter().map(|arm| arm.name.clone()).collect(),
            finished,
            verdict: if finished { verdict } else { format!("Unfinished. So far: {verdict}") },
            gate,
            comparisons,
            headline: headline::of(view),
            is_a_race: race.is_some(),
            levels: levels(view),
        }
    }

    /// `self` is the entry of its last run.
    pub fn into_series(self, job: &str, arm: &str, result: &SeriesResult) -> Self {
        let findings = series::findings(result);
        Self {
            kind: job.to_owned(),
            arms: vec![arm.to_owned()],
            finished: !matches!(result, SeriesResult::History(history) if history.pending > 0),
            verdict: findings.first().cloned().unwrap_or_default(),
            gate: None,
            comparisons: Vec::new(),
            levels: Vec::new(),
            ..self
        }
    }

    pub fn is_run(&self) -> bool {
        self.kind == "run"
    }

    pub fn day(&self) -> &str {
        self.date.split('T').next().unwrap_or_default()
    }

    /// `2026-05-01 14:30`.
    pub fn minute(&self) -> String {
        self.date.chars().take(16).collect::<String>().replace('T', " ")
    }
}

impl Outcome {
    fn new<'a>(view: &View<'a>, lead: &Conclusion<'a>) -> Self {
        let (comparison, figures) = (lead.comparison, lead.shown_figures());
        let (text, conditions) = (view.text_verdict(comparison), view.conditions(comparison));
        let is_own = |workload: &&WorkloadIdentity| workload.name == comparison.workload;
        let content = view.summary.run.workloads.iter().find(is_own).map(|workload| &workload.sha256);
        let cases = comparison.rows.iter().map(|row| &row.case).collect_vec();
        let asked =
            (view.summary.max_tokens, view.summary.requests.thinking_on > 0, &view.summary.requests.temperatures);
        let arms = [&comparison.candidate, &comparison.baseline].map(|arm| view.arm(arm));
        let against = |sides: [String; 2]| join(distinct(sides), " against ");
        let engines = against(arms.map(|arm| short(arm.map_or("", |arm| &arm.engine))));
        let versions = against([conditions.candidate_version, conditions.baseline_version]);
        let commits = against(arms.map(|arm| {
            let commit = arm.and_then(|arm| arm.identity.commit.as_ref()).filter(|commit| !commit.is_release());
            commit.map(|commit| format!("commit {}", short(commit.short()))).unwrap_or_default()
        }));
        let differences = view.differences(comparison);
        let settings = [
            Some(format!("{} workload", short(&comparison.workload))),
            view.share_of_workload(comparison),
            asked.1.then(|| "thinking on".to_owned()),
        ];
        let settings = join(settings.into_iter().flatten().chain(differences.clone()), " · ");
        Self {
            workload: comparison.workload.clone(),
            baseline: lead.baseline.clone(),
            candidate: lead.candidate.clone(),
            metric: lead.metric,
            verdict: lead.verdict.label(),
            geomean_x: figures.map(|figures| figures.geomean_x),
            low: figures.and_then(|figures| figures.low),
            high: figures.and_then(|figures| figures.high),
            fidelity: text.as_ref().map(|text| text.fidelity.verdict),
            caveats: lead.reservations(),
            work: crate::hash::of_json(&(content, cases, asked, &engines, differences)),
            in_short: in_short(view, lead),
            engines,
            settings,
            builds: join([versions, commits], " · "),
            is_doubted: !lead.reservations().is_empty() || text.is_some_and(|text| !text.is_the_same()),
        }
    }
}

fn in_short(view: &View, lead: &Conclusion) -> String {
    let mut finding = lead.title();
    if lead.shown_figures().is_some_and(|figures| figures.low.is_some()) {
        finding += &format!(": {} ({})", lead.geomean(), lead.interval());
    } else if matches!(lead.verdict, Verdict::NoRatio | Verdict::NoInterval) {
        finding += &format!(": {}", lead.verdict.label());
    }
    // These intervals exclude 1×, so a reader would take the verdict for a slip.
    let reason = lead.reason().filter(|_| matches!(lead.verdict, Verdict::OneOfSeveral(_) | Verdict::AgainstTheClock));
    let mut parts = [vec![finding], reason.into_iter().collect(), lead.reservations_in_short()].concat();
    if let Some(text) = view.text_verdict(lead.comparison) {
        parts.push(text.label.to_lowercase());
        let identical = view.identical(lead.comparison).filter(|_| !text.is_the_same());
        parts.extend(identical.map(|identical| format!("{} of {} outputs identical", identical.count, identical.of)));
    }
    let warnings = view.warnings_about(lead).len();
    parts.extend((warnings > 0).then(|| count(warnings, "warning")));
    join(parts, "; ")
}

/// Over the cases that no flag speaks against. An arm whose text is degraded has none.
fn levels(view: &View) -> Vec<Level> {
    let mut degraded = Vec::new();
    for comparison in view.comparisons() {
        let Some(text) = view.text_verdict(comparison) else { continue };
        degraded.extend(text.forbids_a_win.then_some(&comparison.candidate));
        degraded.extend(text.forbids_a_loss.then_some(&comparison.baseline));
    }
    let is_sound = |cell: &&Cell| {
        let obstructs = |flag: &Flag| flag.obstructs(Metric::Decode) || *flag == Flag::Looped;
        cell.is_measured() && cell.failed == 0 && !cell.flags.iter().any(obstructs) && !degraded.contains(&&cell.arm)
    };
    let mut levels = Vec::new();
    for ((workload, arm), cells) in
        group_by(view.summary.cells.iter().filter(is_sound), |cell| (&cell.workload, &cell.arm))
    {
        let [decode_tok_s, ttft_s] = [Metric::Decode, Metric::Ttft]
            .map(|metric| stats::geomean(&cells.iter().map(|cell| cell.level(metric)).collect::<Option<Vec<_>>>()?));
        let (name, version) = (view.name(arm), view.version(arm));
        let engine = if version.starts_with(&name) { version } else { format!("{name}: {version}") };
        levels.push(Level { engine, workload: workload.clone(), cases: cells.len(), decode_tok_s, ttft_s });
    }
    levels
}

/// For a terminal: the entries of each model and machine, in the order given.
pub fn listing(entries: &[Entry], terminal: Terminal) -> String {
    let mut groups = Vec::new();
    for ((model, machine), entries) in group_by(entries, |entry| (&entry.model, &entry.machine)) {
        let mut lines = vec![terminal.wrap(&join([model, machine], " on "), "")];
        for entry in entries {
            let kind = if entry.is_run() { String::new() } else { format!("{} of ", entry.kind) };
            lines.push(printable(&format!("  {}  {}  ({kind}{})", entry.day(), entry.path, listed(&entry.arms))));
            lines.push(terminal.wrap(&entry.verdict, "    "));
        }
        groups.push(lines.join("\n") + "\n");
    }
    without_ci_commands(&groups.join("\n"))
}
