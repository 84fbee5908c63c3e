//! Finding the best of an engine's settings.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::search::ratios;
use super::search::tune::{self, Entry, Heat, Race};
use super::{Rounds, Series, Step};
use crate::jobs::compare::Measured;
use crate::model::{Arm, FidelityVerdict, Metric, MetricRatios, Ranked, Ratio, Tuning};
use crate::plan::Redactor;
use crate::{placeholder, text};

const MOST_SETTINGS: usize = 256;

/// `NAME=a,b,c`.
#[derive(Debug, Clone)]
pub struct Variable {
    name: String,
    values: Vec<String>,
}

/// One value of each variable, and the arm that they make.
pub struct Setting {
    values: BTreeMap<String, String>,
    flag: String,
    pub arm: Arm,
}

impl FromStr for Variable {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let parts = text.split_once('=').filter(|(name, _)| is_name(name));
        let (name, values) = parts.context("give a name and its values, as in threads=2,4,8")?;
        ensure!(!["port", "checkout"].contains(&name), "bench fills {{{name}}} itself; choose another name");
        let values: Vec<String> = values.split(',').map(|value| value.trim().to_owned()).collect();
        ensure!(values.iter().all_unique(), "`{name}` has a value twice");
        Ok(Self { name: name.to_owned(), values })
    }
}

/// Every combination of the variables' values, filled into the text of an `--arm`. The first has each first value.
pub fn settings(arm: &str, variables: &[Variable]) -> Result<Vec<Setting>> {
    for Variable { name, .. } in variables {
        ensure!(
            arm.contains(&format!("{{{name}}}")),
            "--vary {name} changes nothing\n  help: put {{{name}}} in the arm, as in args=--threads {{{name}}}"
        );
    }
    if let Some(name) = variables.iter().map(|variable| &variable.name).duplicates().next() {
        bail!("--vary {name} is given twice\n  help: list all its values in one, as in {name}=a,b,c");
    }
    let total = variables.iter().fold(1, |total: usize, variable| total.saturating_mul(variable.values.len()));
    ensure!(total > 1, "there is only one setting\n  help: give --vary several values, as in threads=2,4,8");
    ensure!(
        total <= MOST_SETTINGS,
        "these are {total} settings, and the limit is {MOST_SETTINGS}\n  help: vary fewer at once"
    );

    let choices = variables.iter().map(|it| it.values.iter().map(move |value| (it.name.clone(), value.clone())));
    let mut settings = Vec::new();
    for (values, number) in choices.multi_cartesian_product().zip(1..) {
        let values: BTreeMap<String, String> = values.into_iter().collect();
        let flag = placeholder::fill(arm, &|name: &str| Ok(values.get(name).cloned()))?;
        let arm: Arm = flag.parse()?;
        let arm = Arm { name: format!("{}-{number}", arm.name), baseline: None, ..arm };
        settings.push(Setting { values, flag, arm });
    }
    Ok(settings)
}

pub fn run(series: &mut Series, settings: &[Setting], metric: Metric, redactor: &Redactor) -> Result<Tuning> {
    let max_rounds = series.record.policy.max_rounds;
    let (mut requests, mut requests_a_round) = (0, 0);
    let run_heat = |heat: Heat| {
        let arms = heat.settings.iter().map(|&at| settings[at].arm.clone()).collect();
        let (rounds, checks_text) = (Rounds::Exactly(heat.rounds), heat.checks_text);
        let measured = series.take(Step { name: heat.name, arms, rounds, checks_text })?;
        requests += measured.summary.cells.iter().map(|cell| u64::from(cell.requests)).sum::<u64>();
        requests_a_round = measured.run.manifest.cases.iter().map(|case| u64::from(case.requests)).sum();
        Ok(entries(&measured, metric, checks_text))
    };
    let race = tune::race(settings.len(), metric, max_rounds, run_heat)?;

    let values = |at: usize| -> BTreeMap<String, String> {
        settings[at].values.iter().map(|(name, value)| (name.clone(), redactor.text(value))).collect()
    };
    let ranked = |at: usize| Ranked {
        setting: values(at),
        name: settings[at].arm.name.clone(),
        ratios: ratios_of(&race, at),
        is_fresh: race.fresh.as_ref().is_some_and(|fresh| fresh.0 == at),
        rounds: race.rounds(at),
        rejected: race.rejected.get(&at).cloned(),
    };
    let mut ranking: Vec<(usize, Ranked)> = (0..settings.len()).map(|at| (at, ranked(at))).collect();
    let merit = |(at, ranked): &(usize, Ranked)| match race.best {
        Some(best) if best == *at => f64::INFINITY,
        _ => ranked.ratios.x(metric).unwrap_or(0.0),
    };
    ranking.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    let tuning = Tuning {
        best: race.best.map(values),
        arm: race.best.map(|best| redactor.name(&settings[best].flag)),
        metric,
        reference: values(race.reference),
        ranking: ranking.into_iter().map(|(_, ranked)| ranked).collect(),
        requests,
        full_grid_requests: requests_a_round * settings.len() as u64 * u64::from(max_rounds),
        runs: series.runs.clone(),
    };
    series.save_result(&tuning).map(|()| tuning)
}

fn entries(measured: &Measured, tuned: Metric, checks_text: bool) -> Vec<Entry> {
    let manifest = &measured.run.manifest;
    let baseline = &manifest.arms[0].name;
    let entry = |arm: &String| {
        if let Some(trouble) = measured.trouble(arm) {
            return Err(trouble);
        }
        if let (FidelityVerdict::Degraded, sentence) = measured.text(arm)
            && checks_text
        {
            return Err(sentence);
        }
        let mut entry = BTreeMap::new();
        for metric in Metric::ALL {
            let mut cells = measured.summary.cells.iter().filter(|cell| cell.arm == *arm);
            if arm != baseline {
                entry.insert(metric, measured.gains(arm, metric, |_| true));
            } else if cells.any(|cell| metric.comparable(&cell.figures, &cell.flags).is_some()) {
                entry.insert(metric, (1..=manifest.rounds).map(|round| (round, 0.0)).collect());
            }
        }
        if entry.get(&tuned).is_none_or(BTreeMap::is_empty) {
            return Err(format!("it has no {} that can be compared", tuned.definition().title));
        }
        Ok(entry)
    };
    manifest.arms.iter().map(|arm| entry(&arm.name).map_err(|reason| text::shorten(&reason, 2000))).collect()
}

/// Only fresh rounds have an interval: the race chose which settings to measure further by their figures.
fn ratios_of(race: &Race, setting: usize) -> MetricRatios {
    let ratio = |metric| Some((metric, Ratio { x: race.gain(setting, metric)?.exp(), bounds: None }));
    match &race.fresh {
        _ if race.rejected.contains_key(&setting) => MetricRatios::default(),
        Some((measured, gains)) if *measured == setting => ratios(gains),
        _ => MetricRatios(Metric::ALL.into_iter().filter_map(ratio).collect()),
    }
}
