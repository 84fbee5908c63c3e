//! Derives a summary from records, one at a time, keeping a few figures of each and none of its reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::arms::Arms;
use super::cell::{self, Round};
use super::compare::{self, Agreement, Output};
use super::conversation::{self, Sample, Samples};
use super::definitions::SCHEMA;
use super::fidelity::Inspector;
use super::request::{Observed, Setting};
use super::token_gaps::TokenGaps;
use super::warnings::{self, Conditions, Gaps};
use super::{CellIndex, Definitions, definitions, flag, handicaps, memory, rounds, stats, withheld};
use crate::model::{
    Batch, Cache, CaseInfo, Cell, Comparison, Flag, Manifest, Outcome, Record, RequestsSent, Row, RunFacts, Scores,
    Source, Summary,
};

pub struct Summarizer<'a> {
    manifest: &'a Manifest,
    inspector: Inspector<'a>,
    definitions: Definitions,
    arms: Arms,
    /// Places in the manifest's cases, by workload and id. A shard has only its own.
    places: HashMap<[&'a str; 2], usize>,
    cases: Vec<CaseRecords>,
    /// Batches whose last record has not come.
    open: HashMap<BatchKey, Vec<(Observed, Option<Output>, TokenGaps)>>,
    closed: BTreeSet<BatchKey>,
    /// The outputs of closed batches that another arm has yet to be compared with.
    waiting: HashMap<BatchKey, Vec<Output>>,
    conditions: Conditions,
    gaps: Gaps,
    requests: RequestsSent,
    /// By arm: how long its server had bench wait.
    waited_s: BTreeMap<usize, f64>,
    turns: Samples,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct BatchKey {
    case: usize,
    round: u32,
    arm: usize,
}

#[derive(Debug, Default)]
struct CaseRecords {
    /// With the arm of each.
    rounds: Vec<(usize, Round)>,
    /// The reason, by arm.
    skipped: BTreeMap<usize, String>,
    /// The arms that served a turn which another had no room for.
    spared: BTreeSet<usize>,
    /// One for each of [`Arms::matches`].
    agreements: Vec<Agreement>,
    tool_bytes: u64,
}

impl<'a> Summarizer<'a> {
    pub fn new(manifest: &'a Manifest, definitions: Definitions) -> Self {
        let arms = Arms::of(manifest);
        let agreements = vec![Agreement::default(); arms.matches.len()];
        let empty = |_| CaseRecords { agreements: agreements.clone(), ..CaseRecords::default() };
        let key = |case: &'a CaseInfo| [&*case.workload, &case.id];
        let mut places: HashMap<_, _> = manifest.cases.iter().enumerate().map(|(at, case)| (key(case), at)).collect();
        if let Some(shard) = manifest.shard {
            let held: BTreeSet<_> = shard.cases(&manifest.cases).into_iter().map(key).collect();
            places.retain(|case, _| held.contains(case));
        }
        Self {
            manifest,
            inspector: Inspector::new(manifest, definitions),
            definitions,
            arms,
            places,
            cases: manifest.cases.iter().map(empty).collect(),
            open: HashMap::new(),
            closed: BTreeSet::new(),
            waiting: HashMap::new(),
            conditions: Conditions::of(manifest),
            gaps: Gaps::default(),
            requests: RequestsSent::default(),
            waited_s: BTreeMap::new(),
            turns: Samples::new(),
        }
    }

    pub fn add(&mut self, record: Record) {
        self.inspector.add(&record);
        let Some(key) = self.key_of(&record).filter(|key| !self.closed.contains(key)) else {
            self.gaps.stray_records += 1;
            return;
        };
        let case = &mut self.cases[key.case];
        case.tool_bytes = case.tool_bytes.max(record.request.tool_bytes);
        if let Outcome::Skipped { reason } = &record.reply.outcome {
            case.skipped.entry(key.arm).or_insert_with(|| reason.clone());
        }
        if let Some(outgrown) = self.manifest.outgrown_by(&self.manifest.cases[key.case]) {
            case.skipped.entry(key.arm).or_insert_with(|| outgrown.reason.clone());
            if record.reply.is_complete() && !self.manifest.has_no_room(&record.arm, &self.manifest.cases[key.case]) {
                case.spared.insert(key.arm);
            }
            return;
        }
        let setting = Setting {
            case: &self.manifest.cases[key.case],
            definitions: self.definitions,
            several_tokenizers: self.arms.matches.iter().any(|it| it.different_weights),
        };
        if let Some((observed, details)) = Observed::of(&record, setting) {
            self.requests.add(&record.request);
            if record.batch.is_some()
                && let Some(sample) = observed.measured().and_then(|reply| Sample::of(&record, reply))
            {
                self.turns.entry([key.case, key.arm]).or_default().insert(key.round, sample);
            }
            let compared = record.reply.is_complete() && self.arms.matches_of(key.arm).next().is_some();
            let output = compared.then(|| Output {
                index: record.index,
                prompt_sha256: record.request.prompt_sha256.clone(),
                text: self.definitions.comparable_output(&record).into(),
                work: details.work,
            });
            self.open.entry(key).or_default().push((observed, output, details.token_gaps));
        }
        if let Some(batch) = record.batch {
            self.close(key, batch);
        }
    }

    fn key_of(&self, record: &Record) -> Option<BatchKey> {
        let places: &HashMap<[&str; 2], usize> = &self.places;
        Some(BatchKey {
            case: *places.get(&[&*record.workload, &record.case])?,
            round: record.round,
            arm: self.manifest.arms.iter().position(|arm| arm.name == record.arm)?,
        })
    }

    fn close(&mut self, key: BatchKey, batch: Batch) {
        let Some(entries) = self.open.remove(&key) else { return };
        // Where an interrupted batch was sent again, the later record of each request stands.
        let latest: BTreeMap<u32, _> = entries.into_iter().map(|entry| (entry.0.index, entry)).collect();
        let (mut requests, outputs, token_gaps): (Vec<_>, Vec<_>, Vec<TokenGaps>) = latest.into_values().collect();
        requests.shrink_to_fit();
        let token_gaps: TokenGaps = token_gaps.into_iter().collect();
        let token_gaps_s = token_gaps.percentiles_s();
        let token_gaps = if self.definitions.pairs_rounds() { TokenGaps::default() } else { token_gaps };
        self.conditions.add(&batch.host);
        if let Some(waited_ns) = batch.waited_ns {
            *self.waited_s.entry(key.arm).or_default() += waited_ns as f64 / 1e9;
        }
        let rounds = &mut self.cases[key.case].rounds;
        // Most runs with very many cases have one batch an arm, for which doubling would waste half the memory.
        if rounds.is_empty() {
            rounds.reserve_exact(self.manifest.arms.len());
        }
        rounds.push((key.arm, Round { number: key.round, requests, batch, token_gaps_s, token_gaps, withheld: None }));
        self.closed.insert(key);
        self.waiting.insert(key, outputs.into_iter().flatten().collect());
        self.compare_outputs(key);
    }

    /// Compares a batch's outputs with those of the other arms, and drops all that nothing waits for any more.
    fn compare_outputs(&mut self, key: BatchKey) {
        let of = |arm| BatchKey { arm, ..key };
        for (at, it) in self.arms.matches_of(key.arm) {
            if let [Some(baseline), Some(candidate)] = [it.baseline, it.candidate].map(|arm| self.waiting.get(&of(arm)))
            {
                let agreement = &mut self.cases[key.case].agreements[at];
                agreement.add(key.round, [baseline, candidate], it.different_weights, self.definitions);
            }
        }
        for arm in 0..self.manifest.arms.len() {
            let mut partners = self.arms.matches_of(arm).flat_map(|(_, it)| [it.baseline, it.candidate]);
            if partners.all(|partner| self.closed.contains(&of(partner))) {
                self.waiting.remove(&of(arm));
            }
        }
    }

    /// `scores` are what a reference said of the run's text.
    pub fn finish(mut self, sources: Vec<Source>, scores: &[Scores]) -> Summary {
        let manifest = self.manifest;
        self.gaps.interrupted_records = self.open.drain().map(|(_, entries)| entries.len()).sum();
        self.waiting.clear();
        let mut cells = Vec::with_capacity(manifest.cases.len() * manifest.arms.len());
        let mut comparisons: Vec<Comparison> = Vec::new();
        let mut first_comparison: HashMap<&str, usize> = HashMap::new();
        for (place, records) in std::mem::take(&mut self.cases).into_iter().enumerate() {
            let case = &manifest.cases[place];
            if !self.places.contains_key(&[&*case.workload, &case.id]) {
                continue;
            }
            let first = *first_comparison.entry(&case.workload).or_insert_with(|| {
                comparisons.extend(self.empty_comparisons(&case.workload));
                comparisons.len() - self.arms.matches.len()
            });
            let (of_case, rows) = self.fold_case(place, records);
            self.gaps.add_case(&of_case, |arm| manifest.arms[arm].dropped_after.unwrap_or(manifest.rounds));
            cells.extend(of_case);
            for (comparison, row) in comparisons[first..].iter_mut().zip(rows) {
                comparison.rows.push(row);
            }
        }

        // Drafting that came from `args`, or from a server's own default, shows only in its counts.
        for arm in self.arms.summaries.iter_mut().filter(|arm| arm.drafting.is_none()) {
            let drafted = cells.iter().any(|cell| cell.arm == arm.name && cell.figures.drafted_tokens > Some(0));
            arm.drafting = drafted.then(|| "on".to_owned());
        }

        for arm in &mut self.arms.summaries {
            arm.memory_after_load_mib = memory::with_mapped_weights(arm.memory_after_load_mib, &arm.identity);
        }
        let versions = manifest.plan.arms.iter().filter_map(|arm| Some((arm.name.clone(), arm.version.clone()?)));

        let mut summary = Summary {
            schema: SCHEMA,
            plan_sha256: manifest.plan_sha256.clone(),
            derivation_sha256: self.definitions.sha256(),
            sources,
            run: facts(manifest),
            kinds: manifest.profiles.iter().map(|(name, profile)| (name.clone(), profile.kind)).collect(),
            cases_offered: self.cases_offered(),
            beyond_budget: manifest.plan.budget.map(|_| manifest.plan.skip.clone()).unwrap_or_default(),
            max_tokens: manifest.plan.max_tokens,
            requests: self.requests,
            setups: self.arms.setups(self.definitions),
            versions: versions.collect(),
            race: manifest.race.clone(),
            arms: self.arms.summaries,
            cells,
            comparisons: Vec::new(),
            warnings: Vec::new(),
        };
        conversation::complete(manifest, &self.turns, &mut summary, &mut comparisons);
        let index = CellIndex::of(&summary.cells);
        for comparison in &mut comparisons {
            let may_draft = summary.may_draft(&comparison.baseline) || summary.may_draft(&comparison.candidate);
            compare::complete(comparison, &index, may_draft, self.definitions);
        }
        summary.comparisons = comparisons;
        summary.warnings = withheld::warnings(&summary);
        summary.warnings.extend(warnings::about(&summary, &self.conditions, &self.gaps));
        summary.warnings.extend(warnings::about_refusals(manifest, &self.waited_s));
        summary.warnings.extend(warnings::about_translations(manifest));
        if self.definitions < Definitions::Third {
            summary.warnings.iter_mut().for_each(definitions::quote_in_place);
        } else {
            summary.warnings.extend(warnings::about_same_program(manifest, &summary));
        }
        if self.definitions.inspects() {
            summary.warnings.extend(handicaps::warnings(&summary, &summary.setups));
            self.inspector.finish(&mut summary, scores);
        }
        summary
    }

    fn cases_offered(&self) -> BTreeMap<String, usize> {
        let mut offered = self.manifest.unselected.clone();
        for (workload, cases) in self.manifest.cases.iter().counts_by(|case| &case.workload) {
            *offered.entry(workload.clone()).or_default() += cases;
        }
        offered
    }

    fn empty_comparisons(&self, workload: &str) -> impl Iterator<Item = Comparison> {
        self.arms.matches.iter().map(move |it| Comparison {
            workload: workload.to_owned(),
            baseline: self.manifest.arms[it.baseline].name.clone(),
            candidate: self.manifest.arms[it.candidate].name.clone(),
            flags: flag::raised([(Flag::DifferentWeights, it.different_weights)]).collect(),
            ..Comparison::default()
        })
    }

    /// A cell for each arm, and a row for each match.
    fn fold_case(&mut self, place: usize, mut records: CaseRecords) -> (Vec<Cell>, Vec<Row>) {
        let case = &self.manifest.cases[place];
        let mut by_arm: Vec<Vec<Round>> = self.manifest.arms.iter().map(|_| Vec::new()).collect();
        records.rounds.sort_by_key(|(_, round)| round.number);
        records.rounds.into_iter().for_each(|(arm, round)| by_arm[arm].push(round));
        by_arm.iter_mut().zip(&self.manifest.arms).for_each(|(rounds, arm)| withheld::mark(rounds, arm));
        for (arm, rounds) in by_arm.iter().enumerate() {
            if let Some(samples) = self.turns.get_mut(&[place, arm]) {
                samples.retain(|&number, _| rounds.iter().any(|it| it.number == number && it.withheld.is_none()));
            }
        }
        let fold = |(arm, rounds): (usize, &Vec<Round>)| Cell {
            skipped: records.skipped.remove(&arm).filter(|_| rounds.is_empty()),
            spared: records.spared.contains(&arm),
            ..cell::fold(
                case,
                &self.manifest.arms[arm].name,
                rounds,
                self.arms.drafting[arm],
                self.manifest.plan.limits,
            )
        };
        let mut cells: Vec<Cell> = by_arm.iter().enumerate().map(fold).collect();
        self.combine_rounds(&mut cells, by_arm);
        // On a warm turn some servers count only the tokens that are new.
        let counts_whole_prompts = case.cache != Cache::Warm || !self.definitions.checks_counts();

        // What one pair shows of a cell must not change the rows of other pairs, so cells learn of it last.
        let mut shown: Vec<(usize, Vec<Flag>)> = Vec::new();
        let mut rows = Vec::new();
        for (it, agreement) in self.arms.matches.iter().zip(records.agreements) {
            let mut flags: Vec<Flag> = flag::raised([(Flag::DifferentWeights, it.different_weights)]).collect();
            if counts_whole_prompts {
                for (arm, other) in [(it.baseline, it.candidate), (it.candidate, it.baseline)] {
                    let missing = compare::missing_from_prompt(&cells[arm], &cells[other], records.tool_bytes);
                    flags.extend(&missing);
                    shown.push((arm, missing));
                }
            }
            let arms = [it.baseline, it.candidate];
            let [baseline, candidate] = rounds::shared(arms.map(|arm| (&cells[arm], &self.manifest.arms[arm])));
            rows.push(compare::row([&baseline, &candidate], agreement, &flags, self.definitions));
        }
        for (arm, flags) in shown {
            cells[arm].flags = flag::distinct(cells[arm].flags.iter().copied().chain(flags));
        }
        (cells, rows)
    }

    /// Both have one for each arm.
    fn combine_rounds(&self, cells: &mut [Cell], measured: Vec<Vec<Round>>) {
        for (cell, arm) in cells.iter_mut().zip(&self.manifest.arms) {
            cell.is_stored = arm.is_stored;
            for figures in cell.rounds.iter_mut().map(|round| &mut round.figures).chain([&mut cell.figures]) {
                figures.peak_memory_mib = memory::with_mapped_weights(figures.peak_memory_mib, arm);
            }
        }
        if !self.definitions.pairs_rounds() {
            return cells
                .iter_mut()
                .zip(measured)
                .for_each(|(cell, rounds)| definitions::combine_by_medians(cell, rounds));
        }
        let stayed = cells.iter_mut().zip(&self.manifest.arms).filter(|(_, arm)| arm.dropped_after.is_none());
        let (mut stored, mut own): (Vec<_>, Vec<_>) = stayed.map(|(cell, _)| cell).partition(|cell| cell.is_stored);
        rounds::pair(&mut stored);
        rounds::pair(&mut own);
        cells.iter_mut().for_each(|cell| rounds::combine(cell, stats::geomean));
    }
}

fn facts(manifest: &Manifest) -> RunFacts {
    RunFacts {
        name: manifest.plan.name.clone(),
        bench_version: manifest.bench_version.clone(),
        bench_commit: manifest.bench_commit.clone(),
        started: manifest.started.clone(),
        ended: manifest.ended.clone(),
        seed: manifest.seed,
        rounds: manifest.rounds,
        host: manifest.host.clone(),
        workloads: manifest.workloads.clone(),
    }
}
