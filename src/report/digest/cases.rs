//! A workload's figures case by case, in the layout that suits its arms and its size.

use super::notes::Marks;
use super::{Kind, Line, Workload, name, spread, tone};
use crate::analysis::stats;
use crate::model::{Cell, Figures, Metric};
use crate::report::document::{Block, Document, Field, Table, Tone};
use crate::report::number::{self, MISSING, yes_or_no};
use crate::report::published::Extras;
use crate::text::count;

/// With more cases than this, only the extremes are listed.
const MOST_CASES: usize = 50;
const EXTREMES: usize = 5;
/// From this many arms on, arms are rows and cases are columns, if the cases fit.
const MANY_ARMS: usize = 5;
const MOST_COLUMNS: usize = 10;
/// Two arms stand side by side if their names, which head four columns, are no longer than this together.
const PAIR_NAMES_WIDTH: usize = 22;

pub(super) fn add(document: &mut Document, workload: &Workload, marks: &Marks) {
    let is_plain = matches!(workload.kind, Kind::Tasks | Kind::Sweep);
    if is_plain && workload.arms.len() >= MANY_ARMS && workload.cases.len() <= MOST_COLUMNS {
        return arms_by_cases(document, workload, marks);
    }
    let mut cases: Vec<&[Line]> = workload.cases.iter().map(Vec::as_slice).collect();
    if cases.len() > MOST_CASES {
        document.table(medians(workload));
        let by = keep_extremes(&mut cases, workload.metric());
        let all = count(workload.cases.len(), "case");
        let text = format!("The {} with the lowest and highest {by}; --format csv has all {all}.", cases.len());
        document.push(Block::Text(text));
    }
    let is_pair = workload.comparisons.len() == 1 && cases.iter().all(|case| case.len() == 2);
    if workload.kind == Kind::Tasks && is_pair && workload.arms.concat().chars().count() <= PAIR_NAMES_WIDTH {
        document.table(side_by_side(&cases, workload, marks));
    } else {
        document.table(line_by_line(&cases.concat(), workload, marks));
    }
    if workload.kind == Kind::Agent {
        document.table(conversation(workload));
    }
}

/// Returns the name of the figure that it sorted by.
fn keep_extremes(cases: &mut Vec<&[Line]>, metric: Metric) -> String {
    let ratio = |case: &[Line]| case.iter().find_map(|line| line.row?.ratio(metric));
    let has_ratios = cases.iter().any(|case| ratio(case).is_some());
    let key = |case: &[Line]| if has_ratios { ratio(case) } else { case.iter().find_map(|it| it.cell.figures.e2e_s) };
    cases.retain(|case| key(case).is_some());
    cases.sort_by(|a, b| key(a).unwrap_or_default().total_cmp(&key(b).unwrap_or_default()));
    if cases.len() > 2 * EXTREMES {
        cases.drain(EXTREMES..cases.len() - EXTREMES);
    }
    if has_ratios { format!("ratio of {}", metric.definition().title) } else { "end-to-end time".to_owned() }
}

fn medians<'a>(workload: &'a Workload) -> Table<'a, &'a str> {
    let median = |arm: &str, figure: fn(&Figures) -> Option<f64>| {
        stats::median(&workload.cells_of(arm).filter_map(|cell| figure(&cell.figures)).collect::<Vec<_>>())
    };
    Table::of(&workload.arms)
        .text("Median over cases", |arm| name(arm))
        .figure("TTFT", |arm| number::seconds(median(arm, |it| it.ttft_s)))
        .figure("Prefill tok/s", |arm| number::rate(median(arm, |it| it.prefill_tok_s)))
        .figure("Decode tok/s", |arm| number::rate(median(arm, |it| it.decode_tok_s)))
        .figure("End to end", |arm| number::seconds(median(arm, |it| it.e2e_s)))
        .figure("Accepted", |arm| number::percent(median(arm, |it| it.acceptance_rate)))
}

fn side_by_side<'a>(cases: &'a [&'a [Line<'a>]], workload: &Workload, marks: &Marks) -> Table<'a, &'a [Line<'a>]> {
    let metric = workload.metric();
    let per_arm = |table, title: &str, field: fn(&Cell) -> String| {
        let title = |&arm: &usize| format!("{title}\n{}", workload.arms[arm]);
        spread(table, &[0, 1], title, |case: &&[Line], &arm| field(case[arm].cell))
    };
    let candidate = |case: &[Line<'a>]| case[usize::from(case[1].row.is_some())];
    let table = Table::of(cases).text("Case", |case| name(&case[0].cell.case));
    let table = per_arm(table, "TTFT", |cell| absence(cell).unwrap_or_else(|| number::seconds(cell.figures.ttft_s)));
    let table = match metric {
        Metric::E2e => per_arm(table, "End to end", |cell| number::seconds(cell.figures.e2e_s)),
        _ => per_arm(table, "tok/s", |cell| number::rate(cell.figures.decode_tok_s)),
    };
    let table = table.figure(&ratio_title(metric), |case| ratio(candidate(case), metric));
    per_arm(table, "Accepted", |cell| number::percent(cell.figures.acceptance_rate))
        .text("Identical", |case| yes_or_no(candidate(case).row.and_then(|row| row.identical)))
        .text("Correct", |case| who_is_correct(case[0].cell, case[1].cell))
        .text("Notes", |case| marks.on(case))
}

fn who_is_correct(first: &Cell, second: &Cell) -> Field {
    match (first.correct, second.correct) {
        (None, None) => MISSING.into(),
        (Some(true), Some(true)) => "both".into(),
        (Some(true), _) => Tone::Doubt.on(&first.arm),
        (_, Some(true)) => Tone::Doubt.on(&second.arm),
        (Some(false), Some(false)) => "neither".into(),
        _ => "no".into(),
    }
}

fn line_by_line<'a>(lines: &'a [Line<'a>], workload: &Workload, marks: &Marks) -> Table<'a, Line<'a>> {
    let table = Table::of(lines)
        .group("Case", |line| name(&line.cell.case))
        .when(workload.arms.len() > 1, |table| table.text("Arm", |line| name(&line.cell.arm)));
    let table = match workload.kind {
        Kind::Load => under_load(table),
        _ => one_at_a_time(table, workload),
    };
    let metric = workload.metric();
    table
        .figure(&ratio_title(metric), |&line| ratio(line, metric))
        .when(workload.kind == Kind::Sweep, |table| {
            table.figure(&ratio_title(Metric::Ttft), |&line| ratio(line, Metric::Ttft))
        })
        .when(workload.kind != Kind::Load, |table| {
            table
                .figure("Accepted", |line| number::percent(line.cell.figures.acceptance_rate))
                .text("Identical", |line| line.row.map_or("", |row| yes_or_no(row.identical)))
                .text("Correct", |line| yes_or_no(line.cell.correct))
        })
        .text("Notes", |&line| marks.on(&[line]))
}

fn one_at_a_time<'a>(table: Table<'a, Line<'a>>, workload: &Workload) -> Table<'a, Line<'a>> {
    let (kind, is_alone) = (workload.kind, workload.arms.len() == 1);
    let is_detailed = is_alone || kind == Kind::Vision;
    let drafts = |line: &Line| line.cell.figures.acceptance_rate.is_some();
    table
        .when(is_alone || kind != Kind::Tasks, |table| {
            table.figure("Prompt\ntokens", |line| number::integer(line.cell.figures.prompt_tokens))
        })
        .when(kind == Kind::Agent, |table| {
            table.figure("Cached\ntokens", |line| number::integer(line.cell.figures.cached_tokens))
        })
        .when(is_detailed, |table| table.figure("Reply\ntokens", |it| number::integer(it.cell.figures.output_tokens)))
        .figure("TTFT", |line| absence(line.cell).unwrap_or_else(|| number::seconds(line.cell.figures.ttft_s)))
        .when(kind == Kind::Sweep || is_alone, |table| {
            table.figure("Prefill\ntok/s", |line| number::rate(line.cell.figures.prefill_tok_s))
        })
        .figure("Decode\ntok/s", |line| number::rate(line.cell.figures.decode_tok_s))
        .when(kind == Kind::Sweep, |table| {
            table.figure("Tokens\na step", |it| {
                number::decimal(it.cell.figures.acceptance_length.filter(|_| drafts(it)))
            })
        })
        .when(matches!(kind, Kind::Tasks | Kind::Vision) || workload.metric() == Metric::E2e, |table| {
            table.figure("End\nto end", |line| number::seconds(line.cell.figures.e2e_s))
        })
}

fn under_load<'a>(table: Table<'a, Line<'a>>) -> Table<'a, Line<'a>> {
    let engine = |cell: &Cell| match (cell.load.engine_running_peak, cell.load.engine_waiting_peak) {
        (None, None) => MISSING.to_owned(),
        (running, waiting) => format!("{}/{}", number::whole(running), number::whole(waiting)),
    };
    // Without reasoning, the first visible output is the first output.
    let visible = |cell: &Cell| cell.load.first_visible_p95_s.filter(|&p95| Some(p95) != cell.load.first_output_p95_s);
    table
        .figure("Reached\nat once", |line| number::integer(line.cell.load.concurrency_reached.map(u64::from)))
        .figure("Peak\nrun/wait", |line| engine(line.cell))
        .figure("TTFT\np50", |it| absence(it.cell).unwrap_or_else(|| number::seconds(it.cell.load.first_output_p50_s)))
        .figure("TTFT\np95", |line| number::seconds(line.cell.load.first_output_p95_s))
        .figure("Visible\np95", |line| number::seconds(visible(line.cell)))
        .figure("Within\nlimits", |line| number::percent(line.cell.load.within_limits))
        .figure("GPU\nMiB", |line| number::whole(line.cell.load.gpu_used_peak_mib))
        .figure("Decode\ntok/s", |line| number::rate(line.cell.load.decode_tok_s_p50))
        .figure("Total\ntok/s", |line| number::rate(line.cell.figures.total_tok_s))
}

fn arms_by_cases(document: &mut Document, workload: &Workload, marks: &Marks) {
    let lines_of = |arm: &str| workload.cases.iter().flatten().filter(|it| it.cell.arm == arm).copied().collect();
    let arms: Vec<Vec<Line>> = workload.arms.iter().map(|arm| lines_of(arm)).collect();
    let mut add = |title: &str, figure: fn(&Figures) -> String| {
        let table = Table::of(&arms).text(title, |lines| name(&lines[0].cell.arm));
        let title = |case: &Vec<Line>| name(&case[0].cell.case).replacen('@', "\n", 1);
        let table = spread(table, &workload.cases, title, |lines, case| {
            let cell = lines.iter().map(|line| line.cell).find(|cell| cell.case == case[0].cell.case);
            cell.map_or(MISSING.to_owned(), |cell| absence(cell).unwrap_or_else(|| figure(&cell.figures)))
        });
        document.table(table.text("Notes", |lines| marks.on(lines)));
    };
    add("Decode tok/s", |figures| number::rate(figures.decode_tok_s));
    add("TTFT", |figures| number::seconds(figures.ttft_s));
    if workload.kind == Kind::Sweep {
        add("Prefill tok/s", |figures| number::rate(figures.prefill_tok_s));
    }
}

fn conversation<'a>(workload: &'a Workload) -> Table<'a, &'a str> {
    super::imported::extras(Table::of(&workload.arms).text("Arm", |arm| name(arm)), |arm| {
        Extras::of(&workload.cells_of(arm).collect::<Vec<_>>())
    })
}

/// A word in place of the figures of a cell that has none.
fn absence(cell: &Cell) -> Option<String> {
    let word = match cell {
        Cell { skipped: Some(_), .. } => "skipped",
        Cell { requests: 0, .. } => "not run",
        _ if !cell.is_measured() => "failed",
        _ => return None,
    };
    Some(word.to_owned())
}

fn ratio_title(metric: Metric) -> String {
    let name = match metric {
        Metric::Ttft => "TTFT",
        Metric::E2e => "E2E",
        Metric::Total => "Total",
        _ => "Decode",
    };
    format!("{name}\nratio")
}

fn ratio(line: Line, metric: Metric) -> Field {
    let Some(row) = line.row else { return Field::default() };
    let tone = if metric == Metric::Decode { tone(row.decode_low, row.decode_high) } else { Tone::Plain };
    tone.on(number::ratio(row.ratio(metric)))
}
