//! What `bench run --dry-run` prints.

use std::fmt::Write;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

use crate::model::Shard;
use crate::plan::{Resolved, Schedule};
use crate::text::{count, printable, shorten};
use crate::workload::Case;

const ROUNDS_SHOWN: u32 = 6;

pub fn render(resolved: &Resolved, shard: Option<Shard>) -> Result<String> {
    let plan = resolved.redactor.plan(&resolved.plan);
    let schedule = resolved.schedule(shard)?;
    let cases: Vec<&Case> = schedule.units.iter().flat_map(|unit| &resolved.cases[unit.clone()]).collect();

    let mut out = String::from("Arms\n");
    for arm in &plan.arms {
        let role = if arm.name == plan.baseline() { " (baseline)" } else { "" };
        let how = if arm.is_attached() { "attach to" } else { "start" };
        let target = if arm.command.is_empty() { arm.target.clone() } else { arm.command.join(" ") };
        let model = arm.model.as_ref().map(|model| format!(", model {model}")).unwrap_or_default();
        writeln!(out, "  {}", printable(&format!("{}{role}: {how} {target}{model}", arm.name)))?;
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
    if plan.gate.is_some() {
        writeln!(out, "The gate adds rounds while it is inconclusive.")?;
    }
    Ok(out)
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
