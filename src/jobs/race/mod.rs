//! Which engines race, on which weights, and with and without drafting.

mod serving;
mod weights;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

pub use serving::serve_commands;
use weights::{Offer, Offers};

use crate::analysis::stats;
use crate::commits::{self, Build};
use crate::host::bandwidth;
use crate::interrupt;
use crate::jobs::compare::Measured;
use crate::model::{Arm, Budget, Labels, RaceFacts, Summary};
use crate::plan::Resolved;
use crate::preset::Preset;
use crate::runner::budget::{self, Costs, Piloted, RoundLimits, Unpaced};
use crate::text;
use crate::verdict::Results;
use crate::verdict::race::{FAR_BEHIND, Fault, Race};

/// The kinds of drafting that need no second model, the one that finds most first.
const OWN_DRAFTING: [&str; 2] = ["auto", "lookup"];
const MOST_ARMS: usize = 48;
/// With neither a budget nor rounds, a race takes no more than this time and these rounds.
const USUAL_BUDGET: Budget = Budget { seconds: 600.0 };
const USUAL_ROUNDS: u32 = 6;
/// An arm's pilot may take this many times its share of the time that is left for pilots.
const PILOT_SHARES: f64 = 3.0;

#[derive(Debug, Default)]
pub struct Lineup {
    /// The first is the baseline: the first engine, on the largest weights that it loads.
    pub arms: Vec<Arm>,
    pub left_out: Vec<LeftOut>,
    pub facts: RaceFacts,
}

#[derive(Debug)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
}

/// Another baseline, with the summary against it, if the race's own loops, fails or writes degraded text. Every ratio rests
/// on the baseline, so its fault would leave the others without a figure.
pub fn better_baseline(measured: &Measured) -> Result<Option<(String, Summary)>> {
    let races = Results::new(&measured.summary).races();
    let (mut best, mut better) = (races.first().map(Race::soundness), None);
    let lacks_figures = races.iter().flat_map(|race| &race.entrants).any(|it| it.fault == Some(Fault::NoFigure));
    if best.is_some_and(|(is_sound, _)| is_sound) && !lacks_figures {
        return Ok(None);
    }
    // An arm that dropped out has too few rounds to serve, unless no other can.
    for arm in measured.run.manifest.arms.iter().skip(1).sorted_by_key(|arm| arm.dropped_after.is_some()) {
        let summary = measured.run.against(&arm.name).summarize()?;
        let soundness = Results::new(&summary).races().first().map(Race::soundness);
        if soundness > best {
            (best, better) = (soundness, Some((arm.name.clone(), summary)));
        }
    }
    Ok(better)
}

/// How many times as long as the quickest arm each would take over the cases, by its pilot.
fn slowness(resolved: &Resolved, piloted: &[Piloted]) -> Vec<f64> {
    let costs = Costs::new(resolved, &[], false);
    let seconds: Vec<f64> = piloted.iter().map(|arm| costs.cases_s(arm.pace.clone().unwrap_or_default())).collect();
    let least = stats::min(&seconds).unwrap_or(1.0);
    seconds.iter().map(|seconds| seconds / least).collect()
}

impl Lineup {
    /// Gives each preset that is installed every set of weights that it loads. They are fetched or imported here.
    pub fn choose(models: &[String], quants: &[String], presets: &[&Preset]) -> Result<Self> {
        let installed: Vec<&Preset> = presets.iter().copied().filter(|preset| preset.is_installed()).collect();
        let mut offers = Offers::get(models, quants, &installed)?;
        let mut lineup = Self { left_out: std::mem::take(&mut offers.left_out), ..Self::default() };
        for preset in presets {
            let loaded = if preset.is_installed() { offers.loaded_by(preset) } else { Err("not installed".to_owned()) };
            match loaded {
                Ok(loaded) => loaded
                    .into_iter()
                    .for_each(|(offer, model)| lineup.enter(preset, offer, model, offers.are_several())),
                Err(reason) => lineup.leave_out(&preset.name, &reason),
            }
        }
        ensure!(
            lineup.arms.len() <= MOST_ARMS,
            "these are {} arms, and the limit is {MOST_ARMS}\n  help: name fewer with --engines or --quants",
            lineup.arms.len()
        );
        Ok(lineup)
    }

    /// Engines differ in whether they draft unasked, so drafting is off in one arm and on in another.
    fn enter(&mut self, preset: &Preset, offer: &Offer, model: String, names_weights: bool) {
        let stem = if names_weights { format!("{}-{}", preset.name, offer.slug()) } else { preset.name.clone() };
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
        let is_free = |name: &String| self.arms.iter().all(|arm| !arm.name.eq_ignore_ascii_case(name));
        let plain = Arm {
            name: names.find(is_free).unwrap_or_default(),
            target: preset.name.clone(),
            model: Some(model),
            draft: preset.draft_kinds().find(|&kind| kind == "none").map(str::to_owned),
            labels: Labels { weights: offer.precision.clone(), label: offer.label.clone(), ..Labels::default() },
            ..Arm::default()
        };
        self.facts.bytes_a_token.extend(offer.bytes_a_token.map(|bytes| (plain.name.clone(), bytes)));
        let own = OWN_DRAFTING.into_iter().find(|own| preset.draft_kinds().any(|kind| kind == *own));
        let drafting = own.map(|kind| Arm {
            name: format!("{}+draft", plain.name),
            draft: Some(kind.to_owned()),
            ..plain.clone()
        });
        self.facts.twins.extend(drafting.iter().map(|drafting| (drafting.name.clone(), plain.name.clone())));
        self.arms.extend([plain].into_iter().chain(drafting));
    }

    fn leave_out(&mut self, name: &str, reason: &str) {
        self.left_out.push(LeftOut { name: name.to_owned(), reason: text::shorten(reason, 400) });
    }

    /// Installs and tries each arm by itself, takes those that fail out of the plan, and fits the rest to the budget. So
    /// the race has a baseline that works. The builds must be held until it has ended.
    pub fn qualify(&mut self, resolved: &mut Resolved) -> Result<Vec<Build>> {
        let (whole, mut builds, mut spent_s) = (resolved.plan.clone(), Vec::new(), 0.0);
        let (mut piloted, mut was_late) = (Vec::<Piloted>::new(), false);
        self.arms.clear();
        resolved.race = Some(RaceFacts::default());
        for (at, arm) in whole.arms.iter().enumerate() {
            let twin = self.facts.twins.get(&arm.name).map(|twin| self.arms.iter().position(|arm| arm.name == *twin));
            // What cannot run without drafting is not tried with it.
            if twin == Some(None) {
                continue;
            }
            let like = twin.flatten().and_then(|twin| piloted[twin].pace.clone().ok());
            let untried =
                whole.arms[at..].iter().filter(|arm| !self.facts.twins.contains_key(&arm.name)).count().max(1);
            let left_s = whole.budget.map_or(f64::INFINITY, |budget| budget::pilot_limit_s(budget) - spent_s);
            let limit_s = left_s * (PILOT_SHARES / (untried as f64 + PILOT_SHARES - 1.0));

            let of_commits = |setting: &Option<String>| setting.clone().filter(|_| arm.rev.is_some());
            (resolved.plan.build, resolved.plan.repo) = (of_commits(&whole.build), of_commits(&whole.repo));
            resolved.plan.arms = vec![arm.clone()];
            let tried = commits::prepare(resolved).and_then(|built| {
                builds.extend(built);
                Ok(budget::pilot(resolved, limit_s, like)?.swap_remove(0))
            });
            interrupt::check()?;
            spent_s += tried.as_ref().map_or(0.0, |tried| tried.took_s);
            let reason = match tried {
                Err(error) => resolved.redactor.text(&format!("{error:#}")),
                Ok(Piloted { pace: Err(Unpaced::Failed(cause)), .. }) => {
                    format!("it failed on this model: {}", cause.lines().next().unwrap_or_default())
                }
                Ok(Piloted { pace: Err(Unpaced::OutOfTime), .. }) => {
                    was_late = true;
                    format!(
                        "the budget left {} to start it and have two short prompts answered",
                        Budget { seconds: limit_s }
                    )
                }
                Ok(sound) => {
                    self.arms.append(&mut resolved.plan.arms);
                    piloted.push(sound);
                    continue;
                }
            };
            self.leave_out(&arm.name, &reason);
        }
        resolved.plan = whole;
        if let Some(budget) = resolved.plan.budget.filter(|_| was_late && self.arms.is_empty()) {
            return Err(budget::too_slow_to_try(budget, "any arm"));
        }
        if !self.arms.is_empty() {
            let read_gb_s = (!self.facts.bytes_a_token.is_empty()).then(bandwidth::read_gb_s);
            let slow =
                self.arms.iter().zip(slowness(resolved, &piloted)).filter(|(_, times)| *times > FAR_BEHIND / 2.0);
            self.facts.slow_starters = slow.map(|(arm, _)| arm.name.clone()).collect();
            self.fit(resolved, piloted, spent_s)?;
            resolved.race = Some(RaceFacts { read_gb_s, ..self.facts_of_those_left() });
        }
        if self.arms.iter().all(|arm| arm.rev.is_none()) {
            (resolved.plan.build, resolved.plan.repo) = (None, None);
        }
        Ok(builds)
    }

    /// An arm that is far behind in its pilot must not make the budget too small for the others. And only a budget that
    /// the user gave is refused.
    fn fit(&mut self, resolved: &mut Resolved, mut piloted: Vec<Piloted>, spent_s: f64) -> Result<()> {
        resolved.plan.arms.clone_from(&self.arms);
        let (given, limits) = (resolved.plan.budget, RoundLimits::of(&resolved.plan));
        let (time, limits) = match (given, resolved.plan.rounds) {
            (Some(time), _) => (time, limits),
            (None, Some(_)) => return Ok(()),
            (None, None) => (USUAL_BUDGET, RoundLimits { most: USUAL_ROUNDS, ..limits }),
        };
        loop {
            let Err(refusal) = budget::fit(resolved, &piloted, time, spent_s, limits) else { return Ok(()) };
            match slowness(resolved, &piloted).into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((slowest, times)) if times > FAR_BEHIND => {
                    let name = self.arms.remove(slowest).name;
                    self.leave_out(&name, &format!("a brief trial found it {times:.0} times as slow as the quickest, and the budget has no room for that"));
                    piloted.remove(slowest);
                    resolved.plan.arms.remove(slowest);
                }
                _ if given.is_some() => bail!(refusal),
                _ => return Ok(budget::fit(resolved, &piloted, refusal.needed, spent_s, limits)?),
            }
        }
    }

    fn facts_of_those_left(&self) -> RaceFacts {
        let is_left = |name: &String| self.arms.iter().any(|arm| arm.name == *name);
        RaceFacts {
            read_gb_s: None,
            slow_starters: self.facts.slow_starters.clone().into_iter().filter(is_left).collect(),
            bytes_a_token: self.facts.bytes_a_token.clone().into_iter().filter(|it| is_left(&it.0)).collect(),
            twins: self.facts.twins.clone().into_iter().filter(|it| is_left(&it.0) && is_left(&it.1)).collect(),
        }
    }
}
