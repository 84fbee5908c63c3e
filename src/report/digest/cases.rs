//! A workload's figures case by case, in the layout that suits its arms and its size.

use super::notes::Marks;
use super::workload::{Line, Workload};
use crate::analysis::stats;
use crate::document::{Block, Document, Field, MISSING, Table, Tone, name};
use crate::formats::tasks::extras_columns;
use crate::model::{Cell, Metric};
use crate::text::count;
use crate::verdict::Layout;
use crate::verdict::figures::{self, Figure};
use crate::verdict::number::{self, yes_or_no};

/// With more cases than this, only the extremes are listed.
const MOST_CASES: usize = 50;
const EXTREMES: usize = 5;
/// From this many arms on, arms are rows and cases are columns, if the cases fit.
const MANY_ARMS: usize = 5;
const MOST_COLUMNS: usize = 10;
/// Two arms stand side by side if their names, which head four columns, are no longer than this together.
const PAIR_NAMES_WIDTH: usize = 22;
const NOT_JUDGED: &str = "not judged";

pub fn add(document: &mut Document, workload: &Workload, marks: &Marks) {
    document.push(Block::Heading(format!("{}: {}", workload.name, count(workload.cases.len(), "case"))));
    if workload.layout == Layout::Conversation {
        return super::conversation::add(document, workload, marks);
    }
    let is_plain = matches!(workload.layout, Layout::Tasks | Layout::Sweep);
    if is_plain && workload.arms.len() >= MANY_ARMS && workload.cases.len() <= MOST_COLUMNS {
        return arms_by_cases(document, workload, marks);
    }
    let mut cases: Vec<&[Line]> = workload.cases.iter().map(Vec::as_slice).collect();
    if cases.len() > MOST_CASES {
        document.table(medians(workload));
        let by = keep_extremes(&mut cases, workload.metric);
        let all = count(workload.cases.len(), "case");
        let text = format!("The {} with the lowest and highest {by}; --format csv has all {all}.", cases.len());
        document.push(Block::Text(text));
    }
    let is_pair = workload.comparisons.len() == 1 && cases.iter().all(|case| case.len() == 2);
    if workload.layout == Layout::Tasks && is_pair && workload.arms.concat().chars().count() <= PAIR_NAMES_WIDTH {
        document.table(side_by_side(&cases, workload, marks));
    } else {
        document.table(line_by_line(&cases.concat(), workload, marks));
    }
}

/// Returns the name of the figure that it sorted by.
fn keep_extremes(cases: &mut Vec<&[Line]>, metric: Metric) -> String {
    let ratio = |case: &[Line]| case.iter().find_map(|line| line.row()?.ratios[metric]);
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
    let columns = [figures::TTFT, figures::PREFILL, figures::DECODE, figures::END_TO_END, figures::ACCEPTED];
    let table = Table::of(&workload.arms).text("Median over cases", |arm| name(arm));
    table.spread(
        &columns,
        |figure| figure.title.replace('\n', " "),
        |arm, &figure| {
            let values = workload.cells_of(arm).filter_map(|cell| figure.of(cell));
            (figure.show)(stats::median(&values.collect::<Vec<_>>()))
        },
    )
}

fn side_by_side<'a>(cases: &'a [&'a [Line<'a>]], workload: &Workload, marks: &Marks) -> Table<'a, &'a [Line<'a>]> {
    let per_arm = |table: Table<'a, &'a [Line<'a>]>, title: &str, field: &dyn Fn(&Cell) -> String| {
        table.spread(&[0, 1], |&arm| format!("{title}\n{}", workload.arms[arm]), |case, &arm| field(case[arm].cell))
    };
    let candidate = |case: &[Line<'a>]| case[usize::from(case[1].compared.is_some())];
    let table = Table::of(cases).text("Case", |case| name(&case[0].cell.case));
    let table = per_arm(table, "TTFT", &|cell| or_absence(figures::TTFT, cell));
    let table = match workload.metric {
        Metric::E2e => per_arm(table, "End to end", &|cell| figures::END_TO_END.shown(cell)),
        _ => per_arm(table, "tok/s", &|cell| figures::DECODE.shown(cell)),
    };
    let table = table.figure(&ratio_title(workload.metric), |case| ratio(workload, candidate(case), workload.metric));
    per_arm(table, "Accepted", &|cell| figures::ACCEPTED.shown(cell))
        .text("Identical", |case| yes_or_no(candidate(case).row().and_then(|row| row.identical)))
        .text("Correct", |case| who_is_correct(case[0].cell, case[1].cell))
        .marks(|case| marks.on(case))
}

/// `yes`, `no`, or why there is neither.
fn is_correct(cell: &Cell) -> &'static str {
    if cell.correct.is_none() && cell.is_cut_short() { NOT_JUDGED } else { yes_or_no(cell.correct) }
}

fn who_is_correct(first: &Cell, second: &Cell) -> Field {
    match (first.correct, second.correct) {
        (None, None) if [first, second].iter().any(|cell| cell.is_cut_short()) => NOT_JUDGED.into(),
        (None, None) => MISSING.into(),
        (Some(true), Some(true)) => "both".into(),
        (Some(true), _) => Tone::Doubt.on(&first.arm),
        (_, Some(true)) => Tone::Doubt.on(&second.arm),
        (Some(false), Some(false)) => "neither".into(),
        _ => "no".into(),
    }
}

fn line_by_line<'a>(lines: &'a [Line<'a>], workload: &Workload, marks: &Marks) -> Table<'a, Line<'a>> {
    let Workload { layout, metric, .. } = *workload;
    let table = Table::of(lines)
        .group("Case", |line| name(&line.cell.case))
        .when(workload.arms.len() > 1, |table| table.text("Arm", |line| name(&line.cell.arm)));
    let table = if layout == Layout::Load { under_load(table, workload) } else { one_at_a_time(table, workload) };
    table
        .figure(&ratio_title(metric), |&line| ratio(workload, line, metric))
        .when(layout == Layout::Sweep && metric != Metric::Ttft, |table| {
            table.figure(&ratio_title(Metric::Ttft), |&line| ratio(workload, line, Metric::Ttft))
        })
        .when(layout != Layout::Load, |table| {
            table
                .figure("Accepted", |line| figures::ACCEPTED.shown(line.cell))
                .text("Identical", |line| line.row().map_or("", |row| yes_or_no(row.identical)))
                .text("Correct", |line| is_correct(line.cell))
        })
        .marks(|&line| marks.on(&[line]))
}

/// A column for each figure that is wanted.
fn columns<'a>(table: Table<'a, Line<'a>>, figures: &[(Figure, bool)]) -> Table<'a, Line<'a>> {
    let wanted: Vec<Figure> = figures.iter().filter(|(_, is_wanted)| *is_wanted).map(|(figure, _)| *figure).collect();
    table.spread(&wanted, |figure| figure.title.to_owned(), |line, &figure| figure.shown(line.cell))
}

fn one_at_a_time<'a>(table: Table<'a, Line<'a>>, workload: &Workload) -> Table<'a, Line<'a>> {
    let (layout, is_alone) = (workload.layout, workload.arms.len() == 1);
    let counts = [
        (figures::PROMPT_TOKENS, is_alone || layout != Layout::Tasks),
        (figures::CACHED_TOKENS, layout == Layout::Agent),
        (figures::OUTPUT_TOKENS.titled("Reply\ntokens"), is_alone || layout == Layout::Vision),
    ];
    let table = columns(table, &counts).figure("TTFT", |line| or_absence(figures::TTFT, line.cell));
    let rates = [(figures::PREFILL, layout == Layout::Sweep || is_alone), (figures::DECODE, true)];
    let table = columns(table, &rates).when(layout == Layout::Sweep, |table| {
        table.figure("Tokens\na step", |Line { cell, .. }| {
            number::decimal(cell.figures.acceptance_rate.and(cell.figures.acceptance_length))
        })
    });
    let shows_the_end = matches!(layout, Layout::Tasks | Layout::Vision) || workload.metric == Metric::E2e;
    columns(table, &[(figures::END_TO_END, shows_the_end)])
}

fn under_load<'a>(table: Table<'a, Line<'a>>, workload: &Workload) -> Table<'a, Line<'a>> {
    let engine = |cell: &Cell| match (cell.load.engine_running_peak, cell.load.engine_waiting_peak) {
        (None, None) => MISSING.to_owned(),
        (running, waiting) => format!("{}/{}", number::whole(running), number::whole(waiting)),
    };
    let table = columns(table, &[(figures::CONCURRENCY_REACHED, true)])
        .figure("Peak\nrun/wait", |line| engine(line.cell))
        .figure(figures::TTFT_P50.title, |line| or_absence(figures::TTFT_P50, line.cell));
    let table = columns(table, &figures::UNDER_LOAD.map(|figure| (figure, true)));
    columns(table, &[(figures::END_TO_END, workload.metric == Metric::E2e)])
}

fn arms_by_cases(document: &mut Document, workload: &Workload, marks: &Marks) {
    let lines_of = |arm: &str| workload.cases.iter().flatten().filter(|it| it.cell.arm == arm).copied().collect();
    let arms: Vec<Vec<Line>> = workload.arms.iter().map(|arm| lines_of(arm)).collect();
    let mut add = |title: &str, figure: Figure| {
        let table = Table::of(&arms).text(title, |lines| name(&lines[0].cell.arm));
        let title = |case: &Vec<Line>| name(&case[0].cell.case).replacen('@', "\n", 1);
        let table = table.spread(&workload.cases, title, |lines, case| {
            let cell = lines.iter().map(|line| line.cell).find(|cell| cell.case == case[0].cell.case);
            cell.map_or(MISSING.to_owned(), |cell| or_absence(figure, cell))
        });
        document.table(table.marks(|lines| marks.on(lines)));
    };
    add("Decode tok/s", figures::DECODE);
    add("TTFT", figures::TTFT);
    if workload.layout == Layout::Sweep {
        add("Prefill tok/s", figures::PREFILL);
    }
}

pub fn conversation<'a>(workload: &'a Workload) -> Table<'a, &'a str> {
    extras_columns(Table::of(&workload.arms).text("Arm", |arm| name(arm)), |arm| workload.extras(arm))
}

/// A figure, or a word for why the cell has none.
pub(super) fn or_absence(figure: Figure, cell: &Cell) -> String {
    match cell {
        Cell { skipped: Some(_), .. } => "skipped".to_owned(),
        Cell { requests: 0, .. } => "not run".to_owned(),
        _ if !cell.is_measured() => "failed".to_owned(),
        _ => figure.shown(cell),
    }
}

fn ratio_title(metric: Metric) -> String {
    let definition = metric.definition();
    // The tables are narrow, so the shorter name heads the column.
    let name =
        if definition.key.len() <= 4 { definition.key.to_uppercase() } else { definition.heading.replace(" rate", "") };
    format!("{name}\nratio")
}

/// It has a colour only when the case's whole interval lies on one side of 1×.
pub(super) fn ratio(workload: &Workload, line: Line, metric: Metric) -> Field {
    let Some((comparison, row)) = line.compared else { return Field::default() };
    let may_win = !workload.view.text_verdict(comparison).is_some_and(|text| text.forbids_a_win);
    let tone = match workload.view.case_interval(comparison, row, metric) {
        Some([low, _]) if low > 1.0 && may_win => Tone::Good,
        Some([_, high]) if high < 1.0 => Tone::Bad,
        _ => Tone::Plain,
    };
    tone.on(number::ratio(row.ratios[metric]))
}
