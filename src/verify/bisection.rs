//! A bisection of the second release, which did not store its range. Its search cannot be followed again, so each step
//! and each culprit is held against the runs that it names.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::Findings;
use crate::model::Commit;
use crate::series::Series;
use crate::series::bisect::{CONFIRM, shows_a_loss};
use crate::store::{Run, series as store};

#[derive(Deserialize)]
struct Stated {
    first_bad: Option<String>,
    good: Commit,
    bad: Commit,
    culprits: Vec<Culprit>,
    undecided: Option<String>,
    steps: Vec<Step>,
    runs: Vec<String>,
}

#[derive(Deserialize)]
struct Culprit {
    #[serde(flatten)]
    commit: Commit,
    parent: String,
}

#[derive(Deserialize)]
struct Step {
    purpose: String,
    #[serde(flatten)]
    commit: Commit,
    baseline: Commit,
    rounds: u32,
}

/// Returns the runs that the result rests on.
pub(super) fn check(series: &Series, stated: &Value, findings: &mut Findings) -> Result<Vec<String>> {
    let stated = Stated::deserialize(stated).context("bisect.json is damaged")?;
    let (stored, mut runs) = (store::runs(&series.dir), Vec::new());
    for name in &stated.runs {
        ensure!(stored.iter().any(|run| run == Path::new(name)), "bisect.json names {name}, which is missing");
        runs.push((name, Run::open(&series.dir.join(name))?));
    }
    let runs_of = |step: &Step| {
        let start = format!("{}/{}-{}-{}", store::RUNS, step.commit.short(), step.baseline.short(), step.purpose);
        let commits = [Some(&step.baseline), Some(&step.commit)];
        let is_of_step = |run: &Run| run.manifest.arms.iter().map(|arm| arm.commit.as_ref()).eq(commits);
        let own = runs.iter().filter(|(name, run)| name.starts_with(&start) && is_of_step(run));
        own.map(|(_, run)| run.clone()).collect::<Vec<Run>>()
    };
    let mut require = |holds: bool, fault: String| {
        if !holds {
            findings.mismatches.push(format!("bisect.json: {fault}"));
        }
    };

    let ends = stated.steps.first().map(|step| (&step.baseline, &step.commit));
    require(ends == Some((&stated.good, &stated.bad)), "good and bad are not the commits of the first step".to_owned());
    for (at, step) in stated.steps.iter().enumerate() {
        let rounds: u32 = runs_of(step).iter().map(|run| run.manifest.rounds).sum();
        require(step.rounds <= rounds, format!("steps[{at}].rounds is {}, but its runs have {rounds}", step.rounds));
    }
    // The search goes back in time, and ends at a confirmation that fails.
    let mut confirmed: Vec<&Step> = stated.steps.iter().rev().filter(|step| step.purpose == CONFIRM).collect();
    if stated.undecided.is_some() && stated.steps.last().is_some_and(|step| step.purpose == CONFIRM) {
        confirmed.remove(0);
    }
    let culprits = stated.culprits.iter().map(|it| (&it.commit, &it.parent));
    let holds = culprits.eq(confirmed.iter().map(|step| (&step.commit, &step.baseline.hash)));
    require(holds, "culprits are not the commits that its steps confirm".to_owned());
    for step in &confirmed {
        let holds = shows_a_loss(runs_of(step), &series.record.policy, series.record.definitions()?)?;
        require(holds, format!("no run shows {} to be worse than its parent", step.commit.short()));
    }
    let oldest = confirmed.first().map(|step| &step.commit.hash);
    require(
        stated.first_bad.as_ref() == oldest,
        "first_bad is not the oldest commit that its steps confirm".to_owned(),
    );

    findings.note("its release stored no range, so only its steps and culprits were checked: not its sentences, nor which commits remain");
    Ok(stated.runs.clone())
}
