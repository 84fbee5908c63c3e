//! What `bench run --dry-run` prints.

use std::fmt::Write;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

use crate::model::Shard;
use crate::plan::{Redactor, Resolved, Schedule};
use crate::preset::Procedure;
use crate::text::{count, printable, shorten};
use crate::workload::Case;
use crate::{lists, runner};

const ROUNDS_SHOWN: u32 = 6;

pub fn render(resolved: &Resolved, shard: Option<Shard>) -> Result<String> {
    let plan = resolved.redactor.plan(&resolved.plan);
    let schedule = resolved.schedule(shard)?;
    let cases: Vec<&Case> = schedule.units.iter().flat_map(|unit| &resolved.cases[unit.clone()]).collect();

    let mut out = String::from("Arms\n");
    for (arm, given) in plan.arms.iter().zip(&resolved.plan.arms) {
        let role = if arm.name == plan.baseline() { " (baseline)" } else { "" };
        let how = if arm.is_attached() { "attach to" } else { "start" };
        let target = if arm.command.is_empty() { arm.target.clone() } else { arm.command.join(" ") };
        let model = arm.model.as_ref().map(|model| format!(", model {model}")).unwrap_or_default();
        writeln!(out, "  {}", printable(&format!("{}{role}: {how} {target}{model}", arm.name)))?;
        if !arm.is_attached() {
            for line in launch(&runner::preview(given, resolved)?, &resolved.redactor) {
                writeln!(out, "    {}", printable(&line))?;
            }
        }
    }
    writeln!(out, "\nCases\n{}\n", table(&cases).trim_fmt())?;
    order(&mut out, resolved, &schedule)?;

    let per_arm: usize = cases.iter().map(|case| case.info.requests as usize).sum();
    let (arms, rounds) = (plan.arms.len(), plan.rounds() as usize);
    writeln!(
        out,
        "\n{}: {per_arm} for each of {} in each of {}, and {} to warm up.",
        count(per_arm * arms * rounds, "request"),
        count(arms, "arm"),
        count(rounds, "round"),
        2 * plan.warmup as usize * arms * rounds
    )?;
    if let Some(budget) = plan.budget {
        writeln!(out, "A brief measurement first fits the rounds and the cases to {budget}.")?;
    } else if plan.gate.is_some() {
        writeln!(out, "The gate adds rounds while it is inconclusive.")?;
    }
    Ok(out)
}

/// The commands of one start and stop in their order, then what the preset warns of.
fn launch(procedure: &Procedure, redactor: &Redactor) -> Vec<String> {
    let Procedure { launch, cleanup, caveats, no_tools, isolate, .. } = procedure;
    let line = |command: &Vec<String>| lists::join(redactor.list(command).iter().map(|word| quoted(word)), " ");
    let variables =
        launch.env.iter().map(|(name, value)| format!("{name}={} ", quoted(&redactor.setting(name, value))));
    let mut lines = vec![format!("$ {}{}", variables.collect::<String>(), line(&launch.argv))];
    lines.extend(launch.setup.iter().map(|command| format!("once it is up: {}", line(command))));
    let stops = cleanup.iter().chain([&launch.stop]).filter(|command| !command.is_empty());
    lines.extend(stops.map(|command| format!("at the end: {}", line(command))));
    lines.extend(isolate.iter().map(|folder| format!("note: it gets an empty ~/{folder} of its own")));
    lines.extend(caveats.iter().map(|caveat| format!("note: it {caveat}")));
    lines.extend(no_tools.iter().map(|reason| format!("note: cases with tools are skipped: {reason}")));
    lines
}

/// A word as a shell needs it. Placeholders and `~` stay bare, to be read easily.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+~{}[]".contains(c));
    if is_plain { word.to_owned() } else { shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into) }
}

fn table(cases: &[&Case]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["workload", "case", "prompt tokens, about", "token cap", "at once", "requests", "checked"]);
    for case in cases {
        let info = &case.info;
        table.add_row([
            printable(&info.workload),
            printable(&shorten(&info.id, 60)),
            case.estimated_prompt_tokens().to_string(),
            info.max_tokens.to_string(),
            info.rate.map_or(info.concurrency.to_string(), |rate| format!("{rate}/s")),
            info.requests.to_string(),
            if info.expect.is_some() { "yes" } else { "no" }.to_owned(),
        ]);
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

fn order(out: &mut String, resolved: &Resolved, schedule: &Schedule) -> Result<()> {
    let plan = &resolved.plan;
    let how = match schedule.case_by_case {
        true => "case by case, the order turning round at each case",
        false => "each arm alone for a whole round, a started one in a fresh process",
    };
    writeln!(out, "Order: {how}")?;
    for round in 1..=plan.rounds().min(ROUNDS_SHOWN) {
        let arms = schedule.round(round).into_iter().flat_map(|block| block.arms);
        let names: Vec<&str> = arms.map(|arm| plan.arms[arm].name.as_str()).collect();
        writeln!(out, "  round {round}: {}", names.join(", "))?;
    }
    if plan.rounds() > ROUNDS_SHOWN {
        writeln!(out, "  and so on, to round {}", plan.rounds())?;
    }
    Ok(())
}
