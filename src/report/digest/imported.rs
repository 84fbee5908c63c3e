//! A published file's figures, as it states them.

use super::verdict::across_cases;
use super::{name, share, spread};
use crate::lists::distinct;
use crate::model::Ratios;
use crate::report::document::{Block, Document, Table};
use crate::report::number;
use crate::report::published::{Context, Extras, Load, Matrix, Published, Single, Tasks, context, matrix, tasks};

pub(super) fn digest(file_name: &str, file: &Published) -> Document {
    let mut document = Document::default();
    document.push(Block::Title(format!("{file_name} · imported · {} format", file.name())));
    document.push(Block::Text("These are the file's own figures; bench did not measure them.".to_owned()));
    match file {
        Published::Tasks(file) => add_tasks(&mut document, file),
        Published::Matrix(file) => add_matrix(&mut document, file),
        Published::Context(file) => add_context(&mut document, file),
        Published::Load(file) => add_load(&mut document, file),
        Published::Single(file) => add_single(&mut document, file),
    }
    document.section("Limitations", file.limitations());
    document
}

fn add_tasks(document: &mut Document, file: &Tasks) {
    let versions = file.versions.iter().filter_map(|(arm, version)| Some(format!("{arm} {}", version.as_ref()?)));
    let facts: Vec<String> = file.machine.iter().chain(&file.date).cloned().chain(versions).collect();
    document.push(Block::Text(facts.join(" · ")));
    for (key, set) in &file.sets {
        document.push(Block::Heading(format!("{key}: {} vs {}, {}", set.config, set.baseline.key, set.label)));
        document.table(task_rows(set));
    }
    let sets: Vec<_> = file.sets.iter().collect();
    let table = Table::of(&sets).text("Ratio of decode rate", |(key, _)| name(key));
    let table = across_cases(table, |(_, set)| {
        let tasks::Spread { geomean, median, min, max, n } = set.decode;
        Ratios { geomean, median, min, max, n, ..Ratios::default() }
    });
    let compared = |set: &tasks::Set| set.rows.iter().filter(|row| row.identical.is_some()).count();
    document.table(
        table
            .figure("End to end", |(_, set)| number::ratio(set.e2e.geomean))
            .figure("Identical", |(_, set)| share(set.identical.unwrap_or(0) as usize, compared(set))),
    );
    let arms: Vec<_> = file.extras.iter().collect();
    document.table(extras(Table::of(&arms).text("Agent", |(arm, _)| name(arm)), |(_, figures)| **figures));
}

fn task_rows(set: &tasks::Set) -> Table<'_, tasks::Row> {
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

pub(super) fn extras<'a, T>(table: Table<'a, T>, of: impl Fn(&T) -> Extras) -> Table<'a, T> {
    table
        .figure("Prompt\ntokens", |arm| number::integer(of(arm).agent_prompt_tokens_turn1))
        .figure("TTFT\ncold", |arm| number::seconds(of(arm).agent_turn1_s))
        .figure("TTFT\nturns 2–10", |arm| number::seconds(of(arm).agent_turns2_10_median_s))
        .figure("TTFT\nrestarted", |arm| number::seconds(of(arm).agent_after_restart_turn1_s))
        .figure("4 streams\ntok/s", |arm| number::rate(of(arm).concurrent4_tps))
}

fn add_matrix(document: &mut Document, file: &Matrix) {
    let arm = |row: &matrix::Row| [&row.engine, &row.weights, &row.drafting].map(String::clone);
    let arms = distinct(file.rows.iter().map(arm));
    let contexts = distinct(file.rows.iter().map(|row| &row.context));
    let mut add = |heading: &str, figure: fn(&matrix::Row) -> String| {
        document.push(Block::Heading(heading.to_owned()));
        let mut table = Table::of(&arms)
            .text("Engine", |[engine, ..]| name(engine))
            .text("Weights", |[_, weights, _]| name(weights))
            .text("Drafting", |[.., drafting]| name(drafting));
        for task in distinct(file.rows.iter().map(|row| &row.task)) {
            let rows: Vec<&matrix::Row> = file.rows.iter().filter(|row| &row.task == task).collect();
            let title = |context: &&String| format!("{}\n{}", name(task), name(context));
            table = spread(table, &contexts, title, |wanted, &context| {
                let row = rows.iter().find(|row| &row.context == context && arm(row) == *wanted);
                row.map_or(number::MISSING.to_owned(), |row| figure(row))
            });
        }
        document.table(table);
    };
    add("Decode, tok/s", |row| number::rate(row.decode_tok_s));
    add("TTFT", |row| number::seconds(row.ttft_s));
    add("Prefill, tok/s", |row| number::rate(row.prefill_tok_s));
}

fn add_context(document: &mut Document, file: &Context) {
    let mut lengths = distinct(file.series.iter().flat_map(|series| &series.points).map(|point| point.isl_target));
    lengths.sort_unstable();
    let mut add = |heading: &str, figure: fn(&context::Point) -> String| {
        document.push(Block::Heading(heading.to_owned()));
        let table = Table::of(&file.series)
            .group("Model", |series| name(&series.model))
            .text("Engine", |series| name(&series.engine))
            .text("Arm", |series| name(&series.arm));
        let title = |&length: &u64| number::context(length);
        document.table(spread(table, &lengths, title, |series, &length| {
            series.points.iter().find(|point| point.isl_target == length).map_or(number::MISSING.to_owned(), figure)
        }));
    };
    add("Decode, tok/s", |point| number::rate(point.decode));
    add("TTFT", |point| number::seconds(point.ttft));
    add("Prefill, tok/s", |point| number::rate(point.prefill));
    add("Tokens a step (~ where inferred)", |it| {
        format!("{}{}", if it.derived { "~" } else { "" }, number::decimal(it.al))
    });

    let pairs: Vec<_> = file.rows.iter().filter_map(|row| Some((row, row.baseline.as_ref()?))).collect();
    let arms = |(row, baseline): &(&context::Row, &context::Side)| {
        format!("{} vs {}, {}", name(&row.candidate.key), name(&baseline.key), name(&row.model))
    };
    document.table(
        Table::of(&pairs)
            .group("Comparison", arms)
            .figure("Prompt", |(row, _)| number::context(row.isl_target))
            .figure("Decode ratio", |(row, _)| number::ratio(row.ratio))
            .figure("TTFT ratio", |(row, _)| number::ratio(row.ttft_ratio)),
    );
}

fn add_load(document: &mut Document, file: &Load) {
    document.push(Block::Heading(format!("{}: {}", file.arm, file.workload.as_deref().unwrap_or("load"))));
    document.table(
        Table::of(&file.rows)
            .group("Context", |row| row.nominal_context.map(number::context).unwrap_or_default())
            .figure("At once", |row| row.concurrency.to_string())
            .figure("Requests", |row| number::integer(row.requests.map(u64::from)))
            .figure("Running\npeak", |row| number::whole(row.engine_running_peak))
            .figure("Waiting\npeak", |row| number::whole(row.engine_waiting_peak))
            .figure("TTFT\np95", |row| number::seconds(row.first_output_p95_s))
            .figure("Visible\np95", |row| number::seconds(row.first_visible_p95_s))
            .figure("GPU\nMiB", |row| number::integer(row.gpu_used_peak_mib))
            .figure("Decode\ntok/s", |row| number::rate(row.decode_tokens_s_p50))
            .figure("Total\ntok/s", |row| number::rate(row.aggregate_output_tokens_s)),
    );
}

fn add_single(document: &mut Document, file: &Single) {
    let facts = [Some(&file.model_path), file.image_path.as_ref(), file.system.chip.as_ref()];
    document.push(Block::Heading(facts.into_iter().flatten().cloned().collect::<Vec<_>>().join(" · ")));
    document.table(
        Table::of(&file.runs)
            .figure("Run", |run| run.run.to_string())
            .figure("Prompt\ntokens", |run| number::integer(run.prompt_tokens))
            .figure("Reply\ntokens", |run| number::integer(run.tokens_generated))
            .figure("Prefill\ntok/s", |run| number::rate(run.prompt_tokens_per_second))
            .figure("Decode\ntok/s", |run| number::rate(run.tokens_per_second))
            .figure("End\nto end", |run| number::seconds(run.elapsed_seconds))
            .figure("Peak\nmemory", |run| number::rate(run.peak_memory_mb)),
    );
    document.push(Block::Text(format!(
        "Mean {} tok/s, deviation {}. Loaded in {}. Memory is in the file's own unit, MB or MiB.",
        number::rate(file.mean_tps),
        number::rate(file.std_tps),
        number::seconds(file.model_load_time_seconds),
    )));
}
