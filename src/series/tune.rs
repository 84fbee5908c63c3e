//! Finding the best of an engine's settings.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::clock::OutOfTime;
use super::evidence::{self, Scope};
use super::search::ratios;
use super::search::tune::{self, Entry, Figures, Heat, Race};
use super::{RECORD_LIMIT_MIB, Rounds, Series, Step, engine};
use crate::jobs::compare::Measured;
use crate::model::{Arm, ArmIdentity, Metric, MetricRatios, Ranked, Ratio, Tuning};
use crate::plan::Redactor;
use crate::verdict::Results;
use crate::{placeholder, runner, text};

pub const JOB: &str = "tune";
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

/// What is stored and shown of a setting. It holds no secret.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Label {
    /// Its arm's name in the runs.
    name: String,
    setting: BTreeMap<String, String>,
    /// As the value of `--arm`.
    arm: String,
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

pub fn run(series: &mut Series, settings: &[Setting], redactor: &Redactor) -> Result<Tuning> {
    let label = |setting: &Setting| Label {
        name: setting.arm.name.clone(),
        setting: setting.values.iter().map(|(name, value)| (name.clone(), redactor.text(value))).collect(),
        arm: redactor.name(&setting.flag),
    };
    let arms: Vec<Arm> = settings.iter().map(|setting| setting.arm.clone()).collect();
    engine::start_anew_if_changed(series, &arms)?;
    series.record.settings = settings.iter().map(label).collect();
    series.start_clock()?;
    series.begin()?;
    let mut tuning = follow(series, &arms);
    if tuning.as_ref().is_err_and(|error| error.is::<OutOfTime>()) {
        // The record now has fewer `max_rounds`, and by those anyone can follow the same path with no clock.
        text::note(&format!("The budget ends the race after {} rounds.", series.record.policy.max_rounds));
        tuning = series.save_record().and_then(|()| follow(series, &arms));
    }
    engine::forget_files_that_it_wrote(series, &arms)?;
    tuning
}

/// The second release kept the settings in its result alone. Each name ends in the setting's number.
fn labels_of_result(series: &Series) -> Result<Vec<Label>> {
    #[derive(Deserialize)]
    struct Stated {
        arm: Option<String>,
        ranking: Vec<Label>,
    }
    let file = series.result_file();
    let Stated { arm, mut ranking } = serde_json::from_str(&text::read_file(&file, RECORD_LIMIT_MIB)?)
        .with_context(|| format!("{} is damaged", file.display()))?;
    if let Some(best) = ranking.first_mut() {
        best.arm = arm.unwrap_or_default();
    }
    ranking.sort_by_key(|label| label.name.rsplit('-').next().and_then(|number| number.parse::<usize>().ok()));
    Ok(ranking)
}

/// Races the record's settings. A series that is only read needs no `arms`.
pub(super) fn follow(series: &mut Series, arms: &[Arm]) -> Result<Tuning> {
    let labels =
        if series.record.settings.is_empty() { labels_of_result(series)? } else { series.record.settings.clone() };
    let max_rounds = series.record.policy.max_rounds;
    let (metric, _) = series.record.policy.tested(&[]).next().context("the tuning names no metric")?;
    ensure!((1..=MOST_SETTINGS).contains(&labels.len()), "the tuning's list of settings is damaged");

    let (mut requests, mut requests_a_round, mut engines) = (0, 0, Vec::<ArmIdentity>::new());
    let mut text_doubts = BTreeMap::new();
    let run_heat = |heat: Heat| {
        let arm = |&at: &usize| Arm { name: labels[at].name.clone(), ..arms.get(at).cloned().unwrap_or_default() };
        let (rounds, checks_text) = (Rounds::Exactly(heat.rounds), heat.checks_text);
        let is_new = !series.run_dir(&heat.name).exists();
        if let (Some(clock), Some(done @ 1..), true) = (&series.clock, heat.after, is_new)
            && !clock.has_time_for(heat.settings.len(), heat.rounds)
        {
            series.record.policy.max_rounds = done;
            bail!(OutOfTime);
        }
        series.steps_ahead =
            heat.after.map_or(0, |done| heats_ahead(heat.settings.len(), done + heat.rounds, max_rounds));
        let began = Instant::now();
        let measured = series.take(Step {
            name: heat.name,
            arms: heat.settings.iter().map(arm).collect(),
            rounds,
            checks_text,
        })?;
        if let Some(clock) = series.clock.as_mut().filter(|_| is_new && !checks_text) {
            clock.round_s = began.elapsed().as_secs_f64() / (heat.settings.len() as f64 * f64::from(heat.rounds));
        }
        for now in measured.run.manifest.arms.iter().filter(|_| series.follows_the_gate()) {
            let mut earlier = engines.iter().filter(|before| before.name == now.name);
            if let Some(change) = earlier.find_map(|before| runner::change_between(before, now)) {
                bail!("{change} during the tuning\n  help: give the same command again, to tune it as it is now");
            }
        }
        let results = Results::new(&measured.summary);
        for comparison in results.summary.comparisons.iter().filter(|_| checks_text && series.follows_the_gate()) {
            if let Some(text) = results.text_verdict(comparison).filter(|text| !text.is_the_same()) {
                text_doubts.insert(comparison.candidate.clone(), text.sentence);
            }
        }
        engines.extend(measured.run.manifest.arms.iter().cloned());
        requests += measured.summary.cells.iter().map(|cell| u64::from(cell.requests)).sum::<u64>();
        requests_a_round = measured.run.manifest.cases.iter().map(|case| u64::from(case.requests)).sum();
        let follows_the_gate = series.follows_the_gate();
        Ok(Judge { measured: &measured, results, metric, checks_text, follows_the_gate }.entries())
    };
    let mut race = tune::race(labels.len(), metric, max_rounds, run_heat)?;
    if !series.follows_the_gate() && race.rejected.contains_key(&race.reference) {
        race.best = None;
    }

    let values = |at: usize| labels[at].setting.clone();
    let ranked = |at: usize| Ranked {
        setting: values(at),
        name: labels[at].name.clone(),
        ratios: ratios_of(&race, at),
        is_fresh: race.fresh.as_ref().is_some_and(|fresh| fresh.0 == at),
        rounds: race.rounds(at),
        rejected: race.rejected.get(&at).cloned(),
        finishes_later_than: race.outpaced.get(&at).map(|&sooner| values(sooner)),
    };
    let mut ranking: Vec<(usize, Ranked)> = (0..labels.len()).map(|at| (at, ranked(at))).collect();
    let merit = |(at, ranked): &(usize, Ranked)| match race.best {
        Some(best) if best == *at => f64::INFINITY,
        _ => ranked.ratios.x(metric).unwrap_or(0.0),
    };
    ranking.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    let tuning = Tuning {
        best: race.best.map(values),
        arm: race.best.map(|best| labels[best].arm.clone()).filter(|arm| !arm.is_empty()),
        metric,
        reference: values(race.reference),
        beyond_budget: series.record.fitted.iter().flat_map(|fitted| fitted.skip.clone()).collect(),
        text_doubt: race.best.and_then(|best| text_doubts.remove(&labels[best].name)),
        ranking: ranking.into_iter().map(|(_, ranked)| ranked).collect(),
        requests,
        full_grid_requests: requests_a_round * labels.len() as u64 * u64::from(max_rounds),
        runs: series.runs.clone(),
    };
    series.save_result(&tuning).map(|()| tuning)
}

/// With the fresh rounds. About half the settings drop out in each heat.
fn heats_ahead(settings: usize, done: u32, max_rounds: u32) -> usize {
    1 + (settings.ilog2().saturating_sub(1).min(max_rounds.saturating_sub(done).div_ceil(4))) as usize
}

/// Reads one heat.
struct Judge<'a> {
    measured: &'a Measured,
    results: Results<'a>,
    metric: Metric,
    checks_text: bool,
    follows_the_gate: bool,
}

impl Judge<'_> {
    fn entries(&self) -> Vec<Entry> {
        let arms: Vec<&str> = self.measured.run.manifest.arms.iter().map(|arm| arm.name.as_str()).collect();
        let sound: Vec<&str> = arms.iter().copied().filter(|arm| self.fault(arm).is_none()).collect();
        let entry = |arm: &str| match self.fault(arm).or_else(|| self.work_undone(arm, &sound)) {
            Some(reason) => Err(reason),
            None => self.figures(arm, arm == arms[0]),
        };
        let mut entries = vec![entry(arms[0])];
        for &arm in &arms[1..] {
            // Without a baseline, only a setting's own failures can be held against it.
            let trouble = || self.measured.trouble(arm).filter(|_| self.follows_the_gate);
            entries.push(if entries[0].is_ok() { entry(arm) } else { trouble().map_or(Ok(Figures::default()), Err) });
        }
        entries.into_iter().map(|entry| entry.map_err(|reason| text::shorten(&reason, 2000))).collect()
    }

    fn fault(&self, arm: &str) -> Option<String> {
        self.measured.trouble(arm).or_else(|| if self.checks_text { self.degraded_text(arm) } else { None })
    }

    /// The reference's own text can be shown to be broken too, and it must not win with that.
    fn degraded_text(&self, arm: &str) -> Option<String> {
        for comparison in &self.results.summary.comparisons {
            let is_baseline = comparison.baseline == arm && self.follows_the_gate;
            if (is_baseline || comparison.candidate == arm)
                && let Some(text) = self.results.text_verdict(comparison)
                && if is_baseline { text.forbids_a_loss } else { text.is_degraded() }
            {
                return Some(text.sentence);
            }
        }
        None
    }

    /// A setting must do all the work that any sound one does, or it could win by leaving out what is slow.
    fn work_undone(&self, arm: &str, sound: &[&str]) -> Option<String> {
        if !self.follows_the_gate {
            return None;
        }
        let mut cells = self.measured.summary.cells.iter().filter(|cell| cell.arm == arm);
        let baseline = &self.measured.run.manifest.arms[0].name;
        // Most candidates need be held against the baseline alone, which spares hundreds of comparisons.
        let needs_all = arm == baseline || cells.any(evidence::shows_work_undone);
        let mut others = sound.iter().filter(|&&other| other != arm && (needs_all || other == baseline));
        others.find_map(|other| self.measured.work_undone(arm, other))
    }

    fn figures(&self, arm: &str, is_baseline: bool) -> Entry {
        let (summary, mut figures) = (&self.measured.summary, Figures::default());
        for metric in Metric::ALL {
            let mut cells = summary.cells.iter().filter(|cell| cell.arm == arm);
            if !is_baseline {
                figures.by_metric.insert(metric, self.measured.gains(arm, metric, Scope::default()));
            } else if cells.any(|cell| metric.comparable(&cell.figures, &cell.flags).is_some()) {
                figures.by_metric.insert(metric, (1..=summary.run.rounds).map(|round| (round, 0.0)).collect());
            }
        }
        let may_try_again = self.follows_the_gate && !is_baseline && summary.run.rounds <= tune::SHORT_HEAT;
        if figures.by_metric.get(&self.metric).is_none_or(BTreeMap::is_empty) && !may_try_again {
            return Err(tune::lack_of(self.metric));
        }
        // Whoever asks for the least memory has chosen to pay for it in time.
        if self.follows_the_gate && self.metric != Metric::Memory {
            let results = &self.results;
            let is_under_load = summary.comparisons.iter().any(|it| results.gated(it).contains(&Metric::E2eP95));
            let finish = match self.metric {
                Metric::Conversation => Metric::Conversation,
                _ if is_under_load => Metric::E2eP95,
                _ => Metric::E2e,
            };
            figures.finish = figures.by_metric.get(&finish).cloned().unwrap_or_default();
            if finish == Metric::Conversation && !is_baseline {
                figures.finish = results.waits(summary.comparisons.iter().filter(|it| it.candidate == arm)).finish();
            }
        }
        Ok(figures)
    }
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
