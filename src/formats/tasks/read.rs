//! Anyone's `tasks` file, for the page, the terminal and a spreadsheet.

use serde_json::json;

use crate::document::{Block, Document, Sheet, Table, name, share};
use crate::formats::shape::{Appendix, Fields, arm, cell, rows_under};
use crate::formats::tasks::{self, Extras, Set, Tasks};
use crate::lists::{distinct_by, join, known};
use crate::model::{ArmSummary, Comparison, Figures, Row, Summary};
use crate::verdict::number;

pub(super) fn summary(file: &Tasks) -> Summary {
    let mut summary = Summary::default();
    summary.run.started = file.date.clone().unwrap_or_default();
    summary.run.host.chip = file.machine_short.clone();
    for (key, set) in &file.sets {
        let baseline = format!("baseline of {}", set.model);
        let featured = file.claims.as_ref().is_some_and(|claims| claims.headline_model == *key);
        let name = if set.config.is_empty() { key } else { &set.config };
        summary.arms.push(arm(&baseline, &set.baseline.key, "", &set.label));
        summary.arms.push(ArmSummary { featured, ..arm(key, name, "", &set.label) });
        let mut comparison = Comparison { baseline: baseline.clone(), candidate: key.clone(), ..Default::default() };
        for row in &set.rows {
            for (name, side) in [(&baseline, &row.baseline), (key, &row.candidate)] {
                let &tasks::Side { tps: decode_tok_s, ttft_s, e2e_s, tokens: output_tokens, .. } = side;
                let figures = Figures { decode_tok_s, ttft_s, e2e_s, output_tokens, ..Default::default() };
                summary.cells.push(cell(name, &row.id, &row.task, None, figures));
            }
            let &tasks::Row { decode_x, e2e_x, identical, first_diff_char, .. } = row;
            let case = row.id.clone();
            comparison.rows.push(Row {
                case,
                concurrency: 1,
                ratios: [(crate::model::Metric::Decode, decode_x), (crate::model::Metric::E2e, e2e_x)].into(),
                identical,
                first_diff_char,
                ..Default::default()
            });
        }
        summary.comparisons.push(comparison);
    }
    // Sets of one model repeat the baseline's figures.
    summary.cells = distinct_by(summary.cells, |cell| (cell.arm.clone(), cell.case.clone()));
    summary
}

pub(super) fn appendix(file: &Tasks) -> Appendix {
    let versions = file.versions.iter().filter_map(|(arm, version)| Some(format!("{arm} {}", version.as_ref()?)));
    let facts = known([
        ("Machine", file.machine.clone()),
        ("Versions", Some(join(versions, ", "))),
        ("Measured", file.date.clone().or(file.measured.clone())),
    ]);
    let agent = file.extras.iter().map(|(arm, extras)| {
        let times = [extras.agent_turn1_s, extras.agent_turns2_10_median_s, extras.agent_after_restart_turn1_s];
        let names = [arm.clone(), number::integer(extras.agent_prompt_tokens_turn1)];
        names.into_iter().chain(times.map(number::seconds)).chain([number::rate(extras.concurrent4_tps)]).collect()
    });
    let agent_head =
        ["Arm", "Prompt tokens", "Turn 1", "Turns 2–10, median", "Turn 1 after a restart", "Four streams, tok/s"];
    let generate = file.generate.iter().flat_map(|(model, tasks)| {
        tasks.iter().map(move |(task, run)| {
            vec![model.clone(), task.clone(), number::integer(run.tokens), number::rate(run.tps)]
        })
    });
    let tables = vec![
        ("An agent conversation, and four streams".to_owned(), Sheet::of_rows(&agent_head, agent)),
        (
            "The baseline with no server".to_owned(),
            Sheet::of_rows(&["Model", "Task", "Tokens", "Decode tok/s"], generate.collect::<Vec<_>>()),
        ),
    ];
    Appendix { facts, tables, limitations: Vec::new() }
}

pub(super) fn digest(document: &mut Document, file: &Tasks) {
    let versions = file.versions.iter().filter_map(|(arm, version)| Some(format!("{arm} {}", version.as_ref()?)));
    let facts: Vec<String> = file.machine.iter().chain(&file.date).cloned().chain(versions).collect();
    document.push(Block::Text(facts.join(" · ")));
    for (key, set) in &file.sets {
        document.push(Block::Heading(format!("{key}: {} vs {}, {}", set.config, set.baseline.key, set.label)));
        document.table(task_rows(set));
    }
    let sets: Vec<_> = file.sets.iter().collect();
    let table = Table::of(&sets).text("Ratio of decode rate", |(key, _)| name(key));
    let table = table
        .figure("Geomean", |(_, set)| number::ratio(set.decode.geomean))
        .figure("Median", |(_, set)| number::ratio(set.decode.median))
        .figure("Range", |(_, Set { decode, .. })| number::range(decode.n, [decode.min, decode.max].map(number::ratio)))
        .figure("Cases", |(_, set)| number::integer(u64::from(set.decode.n)));
    let compared = |set: &tasks::Set| set.rows.iter().filter(|row| row.identical.is_some()).count();
    document.table(
        table
            .figure("End to end", |(_, set)| number::ratio(set.e2e.geomean))
            .figure("Identical", |(_, set)| share(set.identical.unwrap_or(0) as usize, compared(set))),
    );
    let arms: Vec<_> = file.extras.iter().collect();
    document.table(extras_columns(Table::of(&arms).text("Agent", |(arm, _)| name(arm)), |(_, figures)| **figures));
}

pub(super) fn rows(file: &Tasks) -> Vec<Fields> {
    let sets = file.sets.iter();
    sets.flat_map(|(key, set)| rows_under(json!({"set": key, "label": set.label, "config": set.config}), &set.rows))
        .collect()
}

fn task_rows(set: &Set) -> Table<'_, tasks::Row> {
    let (baseline, candidate) = (name(&set.baseline.key), name(set.rows.first().map_or("", |it| &it.candidate.key)));
    Table::of(&set.rows)
        .text("Case", |row| name(&row.id))
        .figure(&format!("TTFT\n{baseline}"), |row| number::seconds(row.baseline.ttft_s))
        .figure(&format!("TTFT\n{candidate}"), |row| number::seconds(row.candidate.ttft_s))
        .figure(&format!("tok/s\n{baseline}"), |row| number::rate(row.baseline.tps))
        .figure(&format!("tok/s\n{candidate}"), |row| number::rate(row.candidate.tps))
        .figure("Decode\nratio", |row| number::ratio(row.decode_x))
        .figure("E2E\nratio", |row| number::ratio(row.e2e_x))
        .text("Identical", |row| number::yes_or_no(row.identical))
}

pub(crate) fn extras_columns<'a, T>(table: Table<'a, T>, of: impl Fn(&T) -> Extras) -> Table<'a, T> {
    table
        .figure("Prompt\ntokens", |arm| number::integer(of(arm).agent_prompt_tokens_turn1))
        .figure("TTFT\ncold", |arm| number::seconds(of(arm).agent_turn1_s))
        .figure("TTFT\nturns 2–10", |arm| number::seconds(of(arm).agent_turns2_10_median_s))
        .figure("TTFT\nrestarted", |arm| number::seconds(of(arm).agent_after_restart_turn1_s))
        .figure("4 streams\ntok/s", |arm| number::rate(of(arm).concurrent4_tps))
}
