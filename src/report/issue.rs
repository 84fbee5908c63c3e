//! A bug report for an engine's maintainers. It is built from what is known to be public, and nothing is filtered out
//! of anything else: it has no prompt, reply, path, address, argument or variable.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::markdown;
use super::subject::Origin;
use super::view::View;
use crate::document::{Block, Document, MISSING, Table};
use crate::lists::{first_few, join};
use crate::model::{Arm, ArmSummary, Comparison, Manifest, Metric, Plan, WarningKind};
use crate::plan::Target;
use crate::text::{self, count};
use crate::verdict::{Conclusion, Verdict, as_sentence, machine, number};
use crate::workload;

/// The keys of a plan that are a flag of the same name, and hold only numbers or bench's own words.
const PUBLIC_FLAGS: [&str; 15] = [
    "rounds",
    "warmup",
    "max_tokens",
    "thinking",
    "concurrency",
    "context",
    "rate",
    "mix",
    "sample",
    "marker",
    "seed",
    "timeout",
    "rest",
    "idle",
    "resident",
];
/// These change no figure, or the command has them in another form.
const OTHERWISE_COVERED: [&str; 14] = [
    "name",
    "arm",
    "baseline",
    "workloads",
    "only",
    "skip",
    "budget",
    "gate",
    "restart",
    "rates",
    "target",
    "labels",
    "version",
    "start_timeout",
];
const PUBLIC_ARM_KEYS: [&str; 7] = ["release", "rev", "model", "draft", "context", "parallel", "route"];
const MOST_PACKAGES: usize = 12;

pub fn render(views: &[View]) -> Result<String> {
    let mut reports = Vec::new();
    for view in views {
        let Origin::Run(run) = view.origin else { continue };
        for comparison in view.comparisons() {
            reports.push(report(view, comparison, &run.manifest)?);
        }
    }
    ensure!(!reports.is_empty(), "a bug report compares two arms, and this run has one\n  help: add a second --arm");
    Ok(reports.join("\n"))
}

fn report<'a>(view: &View<'a>, comparison: &'a Comparison, manifest: &Manifest) -> Result<String> {
    let names = [&comparison.baseline, &comparison.candidate];
    let arms: Vec<&ArmSummary> = names.iter().filter_map(|name| view.arm(name)).collect();
    let mut metrics = view.metrics(comparison);
    metrics.extend((comparison.ratios[Metric::Memory].n > 0).then_some(Metric::Memory));
    let mut conclusions: Vec<Conclusion> = metrics.iter().map(|&metric| view.conclusion(comparison, metric)).collect();
    if view.version(names[0]) != view.version(names[1]) {
        for conclusion in &mut conclusions {
            [conclusion.baseline, conclusion.candidate] = names.map(|arm| view.version(arm));
        }
    }
    let lead = conclusions.iter().find(|it| it.verdict == Verdict::Slower).unwrap_or(&conclusions[0]);

    let mut document = Document::default();
    document.push(Block::Title(view.presentation.title.clone().unwrap_or_else(|| lead.title())));
    document.table(
        Table::of(&arms)
            .text("Arm", |arm| view.name(&arm.name))
            .text("Engine", |arm| view.version(&arm.name))
            .text("Back end", |arm| view.backend(&arm.name).unwrap_or_default())
            .text("Model", |arm| public_name(&view.model(&arm.name)))
            .text("Weights", |arm| arm.weights.clone().unwrap_or_default())
            .text("Drafting", |arm| arm.drafting.as_deref().map(public_name).unwrap_or_default()),
    );
    let typical =
        |it: &Conclusion, side: usize| number::with_unit(it.metric, it.typical_figures().map(|both| both[side]));
    document.table(
        Table::of(&conclusions)
            .text("Metric", |it| it.metric.definition().heading)
            .figure(&view.name(names[0]), |it| typical(it, 0))
            .figure(&view.name(names[1]), |it| typical(it, 1))
            .figure("Ratio", |it| it.shown_figures().map_or(MISSING.to_owned(), |_| it.geomean()))
            .figure("95% interval", |it| it.shown_figures().map_or(MISSING.to_owned(), |_| it.interval()))
            .text("Verdict", |it| if it.metric == Metric::Memory { memory_verdict(it) } else { it.verdict.label() }),
    );

    let is_builtin =
        manifest.plan.workloads.contains(&comparison.workload) && workload::is_builtin(&comparison.workload);
    let work =
        if is_builtin { format!("the {} workload", comparison.workload) } else { "a workload of my own".to_owned() };
    let (cases, rounds) = (count(comparison.rows.len(), "case"), count(view.summary.run.rounds as usize, "round"));
    let machine = match arms.iter().any(|arm| machine::is_remote(arm)) {
        true => "unknown, since a server was reached over a network".to_owned(),
        false => machine::full(&view.summary.run.host).unwrap_or_default(),
    };
    let mut facts = vec![
        format!("Machine: {machine}."),
        format!(
            "Measured on {} with bench {}: {cases} of {work}, in {rounds} that alternate the arms. A ratio below 1× is worse.",
            view.date(),
            view.summary.run.bench_version
        ),
        // The evidence may name a case.
        view.text_verdict(comparison)
            .map(|text| if is_builtin { text.sentence } else { format!("{}.", text.label) })
            .unwrap_or_default(),
        join([as_sentence(lead.shortfalls.clone()), lead.omissions()], " "),
        changed_packages(&arms),
    ];
    let of_machine = view.summary.warnings.iter().filter(|warning| {
        use WarningKind::*;
        matches!(warning.kind, Battery | LowPower | Throttled | Swapping | Busy | ClientBehind)
    });
    facts.extend(of_machine.map(ToString::to_string).unique());
    facts.retain(|fact| !fact.is_empty());
    document.push(Block::List(facts));

    let (command, withheld) = command(manifest, comparison, is_builtin)?;
    let fence = "`".repeat(command.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let mut report = format!("{}\nTo repeat it:\n\n{fence}sh\n{command}\n{fence}\n", markdown::draw(&document));
    if !withheld.is_empty() {
        let withheld = join(withheld.iter().map(|key| format!("`{key}`")), ", ");
        report += &format!("\nThe run also set {withheld}. That may be private, so the command leaves it out.\n");
    }
    Ok(report)
}

fn memory_verdict(conclusion: &Conclusion) -> &'static str {
    match conclusion.verdict {
        Verdict::Faster => "less",
        Verdict::Slower => "more",
        verdict => verdict.label(),
    }
}

/// A loss may come from any package that differs, and not only from the engine's own.
fn changed_packages(arms: &[&ArmSummary]) -> String {
    let [old, new] = arms else { return String::new() };
    let (old, new) = (&old.identity.packages, &new.identity.packages);
    if old.is_empty() || new.is_empty() {
        return String::new();
    }
    let names = old.keys().merge(new.keys()).dedup().filter(|name| old.get(*name) != new.get(*name));
    let version = |found: Option<&String>| found.cloned().unwrap_or("none".to_owned());
    let changes = names.map(|name| format!("{name} {} to {}", version(old.get(name)), version(new.get(name))));
    match &changes.collect_vec()[..] {
        [] => String::new(),
        changes => format!("Packages that differ: {}.", first_few(changes, MOST_PACKAGES)),
    }
}

/// A repository's name, or a file's without its folders.
fn public_name(name: &str) -> String {
    let is_repository = name.matches('/').count() == 1
        && name.starts_with(char::is_alphanumeric)
        && !name.ends_with(".gguf")
        && !name.contains(":~")
        && !name.contains('\\');
    let last = name.split(['?', '#']).next().unwrap_or_default().trim_end_matches('/').rsplit(['/', '\\']).next();
    if is_repository { name } else { last.unwrap_or_default() }.to_owned()
}

/// The command that repeats one comparison, and the keys that were set and that it leaves out.
fn command(manifest: &Manifest, comparison: &Comparison, is_builtin: bool) -> Result<(String, BTreeSet<String>)> {
    let (plan, mut withheld) = (&manifest.plan, BTreeSet::new());
    let mut lines = vec![format!("bench run{}", if plan.gate.is_some() { " --gate" } else { "" })];
    for name in [&comparison.baseline, &comparison.candidate] {
        let Some(arm) = plan.arms.iter().find(|arm| arm.name == *name) else { continue };
        let mut flag = match arm.target() {
            Target::Preset(preset) => format!("{name}={preset}"),
            Target::Url(_) => format!("{name}=http://HOST:PORT"),
            Target::Command => format!("{name}=command"),
        };
        for (key, value) in set_keys(arm, &Arm::default()) {
            if PUBLIC_ARM_KEYS.contains(&key.as_str()) {
                flag += &format!(",{key}={}", public_name(&plain(&value)));
            } else {
                withheld.insert(key);
            }
        }
        lines.push(format!("--arm {}", quoted(&flag)?));
    }

    let mut flags = vec![format!("--workload {}", if is_builtin { &comparison.workload } else { "YOUR_FILE" })];
    if is_builtin && manifest.unselected.contains_key(&comparison.workload) {
        flags.push(format!("--only {}", quoted(&join(comparison.rows.iter().map(|row| &row.case), ","))?));
    }
    let as_it_ran = Plan { rounds: Some(manifest.rounds), seed: Some(manifest.seed), ..plan.clone() };
    for (key, value) in set_keys(&as_it_ran, &Plan::default()) {
        let flag = format!("--{}", key.replace('_', "-"));
        match key.as_str() {
            "reference" if value == "none" || value == "baseline" => flags.push(format!("{flag} {}", plain(&value))),
            _ if !PUBLIC_FLAGS.contains(&key.as_str()) => drop(withheld.insert(key)),
            _ if value == true => flags.push(flag),
            _ => flags.push(format!("{flag} {}", plain(&value))),
        }
    }
    if !plan.rates.is_empty() {
        flags.push(format!("--rate {}", plan.rates.iter().join(",")));
    }
    lines.push(flags.join(" "));
    Ok((lines.join(" \\\n  "), withheld))
}

fn set_keys<T: Serialize>(given: &T, unset: &T) -> Vec<(String, Value)> {
    let (Value::Object(given), unset) = (json!(given), json!(unset)) else { return Vec::new() };
    given
        .into_iter()
        .filter(|(key, value)| *value != unset[key] && !OTHERWISE_COVERED.contains(&key.as_str()))
        .collect()
}

/// A value as a flag takes it.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).join(","),
        other => other.to_string(),
    }
}

fn quoted(word: &str) -> Result<String> {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@+,".contains(c));
    Ok(if is_plain { word.to_owned() } else { shlex::try_quote(&text::printable(word))?.into_owned() })
}
