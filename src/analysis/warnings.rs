//! What a reader should know about a whole run or arm.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Pair, drift};
use crate::lists::distinct;
use crate::model::{
    Arm, ArmIdentity, ArmSummary, Cell, Flag, HostSample, Manifest, Route, Summary, Warning, WarningKind,
    WorkloadProfile,
};
use crate::text::{count, shorten};

/// Less than this is the system's housekeeping.
const SWAPPED_MIB: f64 = 32.0;

/// The state of the machine, over all batches.
#[derive(Debug, Default)]
pub(super) struct Conditions {
    on_battery: bool,
    low_power: bool,
    throttled: bool,
    most_swapped_mib: f64,
    /// Other programs count as busy from this many cores.
    busy_cores: f64,
    most_other_cores: f64,
    busy_batches: usize,
    batches: usize,
}

impl Conditions {
    pub fn of(manifest: &Manifest) -> Self {
        let host = &manifest.host;
        Self {
            on_battery: host.on_battery == Some(true),
            low_power: host.low_power == Some(true),
            throttled: host.thermal.as_ref().is_some_and(|state| !state.eq_ignore_ascii_case("nominal")),
            busy_cores: (0.1 * f64::from(host.cores.unwrap_or(0))).max(0.5),
            ..Self::default()
        }
    }

    pub fn add(&mut self, sample: &HostSample) {
        self.on_battery |= sample.on_battery == Some(true);
        self.low_power |= sample.low_power == Some(true);
        self.throttled |= sample.throttled == Some(true);
        self.most_swapped_mib = self.most_swapped_mib.max(sample.swapped_mib.unwrap_or(0.0));
        self.most_other_cores = self.most_other_cores.max(sample.other_cores.unwrap_or(0.0));
        self.busy_batches += usize::from(sample.other_cores >= Some(self.busy_cores));
        self.batches += usize::from(sample.other_cores.is_some());
    }

    fn warn(&self, warnings: &mut Warnings) {
        if self.on_battery {
            warnings.add(WarningKind::Battery, "The machine ran on battery, which can lower its speed.");
        }
        if self.low_power {
            warnings.add(WarningKind::LowPower, "Low-power mode was on, which lowers the machine's speed.");
        }
        if self.throttled {
            warnings.add(WarningKind::Throttled, "The machine was hot or throttled; a longer --rest lets it cool.");
        }
        if self.most_swapped_mib >= SWAPPED_MIB {
            let mib = self.most_swapped_mib;
            warnings.add(WarningKind::Swapping, format!("The machine swapped, up to {mib:.0} MiB during one case."));
        }
        // The interval allows for a few disturbed batches.
        if self.busy_batches * 10 > self.batches {
            let Self { most_other_cores: cores, busy_batches: busy, batches: all, .. } = self;
            let message = format!("Other programs used up to {cores:.1} cores during {busy} of {all} measurements.");
            warnings.add(WarningKind::Busy, message);
        }
    }
}

/// What the records lack, or hold beyond the plan.
#[derive(Debug, Default)]
pub(super) struct Gaps {
    /// Of a case or arm that the manifest does not name, or of a batch that had already ended.
    pub stray_records: usize,
    pub interrupted_records: usize,
    /// By the arm's place: the batches that it lacks, and those that it should have.
    batches: BTreeMap<usize, (u64, u64)>,
}

impl Gaps {
    /// `cells` are in the order of the arms, and `rounds_of` gives the rounds that an arm was to have.
    pub fn add_case(&mut self, cells: &[Cell], rounds_of: impl Fn(usize) -> u32) {
        for (arm, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.skipped.is_none()) {
            let ((missing, all), rounds) = (self.batches.entry(arm).or_default(), rounds_of(arm));
            *missing += u64::from(rounds).saturating_sub(cell.rounds.len() as u64);
            *all += u64::from(rounds);
        }
    }

    fn warn(&self, arms: &[ArmSummary], warnings: &mut Warnings) {
        for (&arm, (missing, all)) in self.batches.iter().filter(|(_, (missing, _))| *missing > 0) {
            let message = format!("lacks {missing} of its {all} measurements (one for each case and round).");
            warnings.add_about(&arms[arm], WarningKind::Incomplete, message);
        }
        let left_out = [
            (self.interrupted_records, "from batches that were interrupted"),
            (self.stray_records, "that the plan has no place for"),
        ];
        for (records, why) in left_out.into_iter().filter(|(records, _)| *records > 0) {
            warnings.add(WarningKind::Incomplete, format!("The figures leave out {} {why}.", count(records, "record")));
        }
    }
}

#[derive(Debug, Default)]
struct Warnings(Vec<Warning>);

impl Warnings {
    fn add(&mut self, kind: WarningKind, message: impl Into<String>) {
        self.0.push(Warning::of_run(kind, message));
    }

    fn add_about(&mut self, arm: &ArmSummary, kind: WarningKind, predicate: String) {
        self.0.push(Warning::of_arm(kind, &arm.name, predicate));
    }

    fn add_failure(&mut self, arm: &ArmSummary, predicate: String, error: String) {
        self.0.push(Warning { quote: Some(error), ..Warning::of_arm(WarningKind::Failures, &arm.name, predicate) });
    }
}

pub(super) fn about(summary: &Summary, conditions: &Conditions, gaps: &Gaps) -> Vec<Warning> {
    let mut warnings = Warnings::default();
    for arm in &summary.arms {
        about_arm(summary, arm, &mut warnings);
    }
    about_shared_libraries(summary, &mut warnings);
    gaps.warn(&summary.arms, &mut warnings);
    conditions.warn(&mut warnings);
    if let Some(change) = drift::of(summary) {
        let (verb, percent) = (if change < 0.0 { "fell" } else { "rose" }, 100.0 * change.abs());
        let message = format!(
            "Speed drifted: it {verb} by about {percent:.0}% from the first round to the last. \
             Ratios hold better than absolute figures, because the arms alternate."
        );
        warnings.add(WarningKind::Drift, message);
    }
    explain_differing_outputs(summary, &mut warnings);
    warnings.0
}

fn about_arm(summary: &Summary, arm: &ArmSummary, warnings: &mut Warnings) {
    let first_line = |error: &str| shorten(error.lines().next().unwrap_or_default().trim_end_matches(['.', ':']), 300);
    let mut errors: Vec<String> = arm.identity.errors.iter().map(|error| first_line(error)).collect();
    errors.dedup();
    for error in errors {
        warnings.add_failure(arm, "failed during the run.".to_owned(), error);
    }

    let cells = || summary.cells.iter().filter(|cell| cell.arm == arm.name);
    if let Some(error) = cells().find_map(|cell| cell.errors.first()) {
        let failed: u32 = cells().map(|cell| cell.failed).sum();
        let all = count(cells().map(|cell| cell.requests as usize).sum(), "request");
        warnings.add_failure(arm, format!("failed {failed} of {all}, which no figure includes."), first_line(error));
    }
    let behind = cells().filter(|cell| cell.flags.contains(&Flag::ClientBehind)).count();
    if behind > 0 {
        let message = format!("has times that include bench's own delay: it fell behind on {}.", count(behind, "case"));
        warnings.add_about(arm, WarningKind::ClientBehind, message);
    }
    if arm.identity.starts.iter().any(|start| start.idle == Some(false)) {
        warnings.add_about(arm, WarningKind::Busy, "was started on a machine that had not become idle.".to_owned());
    }
}

/// What the servers' refusals made bench change. `waited_s` is by the arm's place.
pub(super) fn about_refusals(manifest: &Manifest, waited_s: &BTreeMap<usize, f64>) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for (at, arm) in manifest.arms.iter().enumerate() {
        let mut add = |predicate| warnings.push(Warning::of_arm(WarningKind::Adjusted, &arm.name, predicate));
        if let Some(seconds) = waited_s.get(&at) {
            add(format!(
                "is rate limited: bench waited {seconds:.1} s as its Retry-After asked, which no time includes."
            ));
        }
        if !arm.serving.refused_fields.is_empty() {
            let fields = arm.serving.refused_fields.iter().map(|field| format!("`{field}`")).join(", ");
            add(format!("refused {fields}, which bench adds, so its requests went without."));
        }
    }
    for (key, outgrown) in &manifest.outgrown {
        let workload = key.rsplit_once('/').unwrap_or_default().0;
        warnings.push(Warning::of_run(WarningKind::Adjusted, format!("In `{workload}`, {}.", outgrown.reason)));
    }
    if let Some(lowest) = manifest.lowered_caps.values().min() {
        let cases = count(manifest.lowered_caps.len(), "case");
        let message =
            format!("The token cap of {cases} did not fit a context, so all arms got a lower one, down to {lowest}.");
        warnings.push(Warning::of_run(WarningKind::Adjusted, message));
    }
    warnings
}

/// What the arms were sent in the place of a workload's own requests.
pub(super) fn about_translations(manifest: &Manifest) -> Vec<Warning> {
    let paths = |routes: Vec<Route>| routes.iter().map(|route| route.protocol().path()).join(" and ");
    let sent_to = paths(distinct(manifest.arms.iter().map(|arm| arm.serving.route)));
    let mut warnings = Vec::new();
    for (name, WorkloadProfile { translated_from, lost, .. }) in &manifest.profiles {
        let loss = match lost.is_empty() {
            true => "Nothing was lost.".to_owned(),
            false => format!("Its requests went without {}.", lost.iter().join("; ")),
        };
        let sentence = if !translated_from.is_empty() {
            let own = paths(translated_from.iter().copied().collect());
            format!("`{name}` was recorded for {own}, and all arms got the same translation, on {sent_to}. {loss}")
        } else if !lost.is_empty() {
            format!("`{name}` was sent to {sent_to}. {loss}")
        } else {
            continue;
        };
        warnings.push(Warning::of_run(WarningKind::Translated, sentence));
    }
    warnings
}

/// A program that is copied out of its build folder still loads the libraries in there, whichever build they are from.
fn about_shared_libraries(summary: &Summary, warnings: &mut Warnings) {
    for names in distinct(summary.comparisons.iter().map(|it| [&it.baseline, &it.candidate])) {
        let [Some(baseline), Some(candidate)] = names.map(|name| summary.arm(name)) else { continue };
        let (ours, theirs) = (&candidate.identity, &baseline.identity);
        if let Some(library) = ours.libraries.first()
            && ours.libraries == theirs.libraries
            && ours.binary_path != theirs.binary_path
        {
            let message = format!(
                "loaded the same engine libraries as `{}`, such as {}, so their builds were not compared. \
                 Leave each program in a build folder of its own, or link it statically.",
                baseline.name, library.path
            );
            warnings.add_about(candidate, WarningKind::SharedLibraries, message);
        }
    }
}

/// One run in twenty finds a winner between equals. And a build that missed the change passes every gate.
pub(super) fn about_same_program(manifest: &Manifest, summary: &Summary) -> Vec<Warning> {
    let settings = |name: &str| {
        let arm = manifest.plan.arms.iter().find(|arm| arm.name == name)?.clone();
        let (name, labels) = Default::default();
        let settings = Arm { name, labels, bin: None, rev: None, baseline: None, version: None, ..arm };
        // Two commits' folders hold different files under one name.
        (!settings.names_checkout()).then_some(settings)
    };
    let code = |arm: &ArmIdentity| {
        let libraries = arm.libraries.iter().map(|library| library.sha256.clone());
        Some((
            arm.binary_sha256.clone().filter(|_| !arm.is_stored)?,
            libraries.collect_vec(),
            arm.server.version.clone(),
        ))
    };
    let all_that_ran = |name: &String| code(&summary.arm(name)?.identity).zip(settings(name));
    let pairs = distinct(summary.comparisons.iter().map(|it| (&it.baseline, &it.candidate))).into_iter();
    let warning = |(baseline, candidate): (&String, &String)| {
        let message = format!(
            "ran the same program file as `{baseline}`, with the same settings. Unless that file loads other code, any \
             difference between them is noise."
        );
        (all_that_ran(baseline)? == all_that_ran(candidate)?)
            .then(|| Warning::of_arm(WarningKind::SameProgram, candidate, message))
    };
    pairs.filter_map(warning).collect()
}

fn explain_differing_outputs(summary: &Summary, warnings: &mut Warnings) {
    let index = summary.index();
    for candidate in &summary.arms {
        let comparisons = summary.comparisons.iter().filter(|comparison| comparison.candidate == candidate.name);
        let pairs = comparisons.flat_map(|comparison| index.pairs(comparison));
        let differing: Vec<Pair> = pairs.filter(|pair| pair.row.identical == Some(false)).collect();
        let Some(baseline) = differing.first().and_then(|pair| summary.arm(&pair.baseline.arm)) else { continue };

        let mut causes: Vec<String> = differing.iter().find_map(different_prompts).into_iter().collect();
        if let Ok(ollama) =
            [baseline, candidate].iter().filter(|arm| arm.identity.server.preset == "ollama").exactly_one()
        {
            causes.push(ollamas_defaults(ollama).to_owned());
        }
        if !causes.is_empty() {
            let message = format!("gave other text than `{}`. {}", baseline.name, causes.join(" "));
            warnings.add_about(candidate, WarningKind::DifferentSetup, message);
        }
    }
}

fn ollamas_defaults(arm: &ArmSummary) -> &'static str {
    const FIRST_WITHOUT_PENALTY: [u32; 3] = [0, 32, 10];
    let server = &arm.identity.server;
    let version: Vec<u32> =
        server.version.iter().flat_map(|it| it.split(['.', '-'])).map_while(|it| it.parse().ok()).collect();
    // bench's own import of a file turns the penalty off.
    let has_no_penalty =
        version[..] >= FIRST_WITHOUT_PENALTY[..] || arm.identity.started && server.model_sha256.is_some();
    if has_no_penalty {
        return "Ollama may use a chat template of its own.";
    }
    "Ollama uses its own chat template and, unless its Modelfile says otherwise, \
     a repeat penalty of 1.1 that no request can turn off."
}

fn different_prompts(pair: &Pair) -> Option<String> {
    let doubtful = [Flag::EstimatedTokens, Flag::TruncatedPrompt].iter().any(|flag| pair.row.flags.contains(flag));
    let counted = |cell: &Cell| {
        cell.rounds.iter().find(|round| Some(round.round) == pair.row.first_diff_round)?.figures.prompt_tokens
    };
    let (ours, theirs) = (counted(pair.candidate)?, counted(pair.baseline)?);
    (ours != theirs && !doubtful).then(|| {
        format!(
            "It read the same messages as {ours} tokens and not {theirs} (on `{}`), \
             so the chat templates or tokenizers differ.",
            pair.row.case
        )
    })
}
