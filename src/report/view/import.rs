//! The five published formats as summaries. They hold no rounds, so nothing here has an interval.

use super::{Appendix, Sheet};
use crate::lists::{distinct, distinct_by, group_by, join, known};
use crate::model::{ArmSummary, Cell, Comparison, Figures, Flag, LoadFigures, Row, Summary};
use crate::report::number;
use crate::report::published::{Context, Load, Matrix, Published, Single, Tasks, context, tasks};

pub(super) fn recast(file: &Published) -> (Summary, Appendix) {
    let (mut summary, appendix) = match file {
        Published::Tasks(file) => (of_tasks(file), tasks_appendix(file)),
        Published::Matrix(file) => (of_matrix(file), Appendix::default()),
        Published::Context(file) => (of_context(file), Appendix::default()),
        Published::Load(file) => of_load(file),
        Published::Single(file) => (of_single(file), single_appendix(file)),
    };
    summary.arms = distinct_by(summary.arms, |arm| arm.name.clone());
    for cell in &mut summary.cells {
        cell.workload = file.name().to_owned();
        cell.concurrency = cell.concurrency.max(1);
    }
    for comparison in &mut summary.comparisons {
        comparison.workload = file.name().to_owned();
        comparison.compared = comparison.rows.iter().filter(|row| row.identical.is_some()).count() as u32;
        comparison.identical = comparison.rows.iter().filter(|row| row.identical == Some(true)).count() as u32;
    }
    (summary, appendix)
}

fn arm(name: &str, key: &str, engine: &str, model: &str) -> ArmSummary {
    let [name, key, engine, model] = [name, key, engine, model].map(str::to_owned);
    ArmSummary { name, key, engine, label: model.clone(), model, ..Default::default() }
}

fn cell(arm: &str, task: &str, title: &str, variant: Option<String>, figures: Figures) -> Cell {
    let case = variant.map_or_else(|| task.to_owned(), |variant| format!("{task}@{variant}"));
    Cell { arm: arm.to_owned(), case, task: task.to_owned(), title: title.to_owned(), figures, ..Default::default() }
}

fn of_tasks(file: &Tasks) -> Summary {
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
                decode_x,
                e2e_x,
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

fn tasks_appendix(file: &Tasks) -> Appendix {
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
        ("An agent conversation, and four streams".to_owned(), Sheet::new(&agent_head, agent)),
        ("The baseline with no server".to_owned(), Sheet::new(&["Model", "Task", "Tokens", "Decode tok/s"], generate)),
    ];
    Appendix { facts, tables, limitations: Vec::new() }
}

fn of_matrix(file: &Matrix) -> Summary {
    let mut summary = Summary::default();
    for row in &file.rows {
        let drafting = if row.drafting == "None" { "no drafting" } else { &row.drafting };
        let name = join([&row.engine, &row.weights, drafting], " · ");
        let thousands = row.context.strip_suffix('K').and_then(|count| count.parse::<u64>().ok()?.checked_mul(1024));
        let context = thousands.or(row.context.parse().ok());
        let (prompt_tokens, ttft_s, prefill_tok_s, decode_tok_s) =
            (row.prompt_tokens, row.ttft_s, row.prefill_tok_s, row.decode_tok_s);
        let figures = Figures { prompt_tokens, ttft_s, prefill_tok_s, decode_tok_s, ..Default::default() };
        summary.cells.push(Cell { context, ..cell(&name, &row.task, &row.task, Some(row.context.clone()), figures) });
        summary.arms.push(arm(&name, &name, &row.engine, ""));
    }
    summary
}

fn of_context(file: &Context) -> Summary {
    let mut summary = Summary::default();
    for series in &file.series {
        let key = join([&series.engine, &series.arm], " · ");
        summary
            .arms
            .push(ArmSummary { featured: series.featured, ..arm(&series.key, &key, &series.engine, &series.model) });
        for point in &series.points {
            let figures = Figures {
                prompt_tokens: point.isl,
                decode_tok_s: point.decode,
                prefill_tok_s: point.prefill,
                ttft_s: point.ttft,
                step_ms: point.step_ms,
                acceptance_length: point.al,
                acceptance_rate: point.accept_pct,
                ..Default::default()
            };
            let flags = if point.derived { vec![Flag::Derived] } else { Vec::new() };
            let cell = cell(&series.key, "prompt", "Prompt", Some(point.isl_target.to_string()), figures);
            summary.cells.push(Cell { context: Some(point.isl_target), flags, ..cell });
        }
    }
    let pairs = file.rows.iter().filter_map(|row| {
        Some(([series_of(file, row, row.baseline.as_ref()?)?, series_of(file, row, &row.candidate)?], row))
    });
    for ([baseline, candidate], rows) in group_by(pairs, |(arms, _)| *arms) {
        let rows = rows.into_iter().map(|(_, row)| {
            let case = format!("prompt@{}", row.isl_target);
            Row { case, concurrency: 1, decode_x: row.ratio, ttft_x: row.ttft_ratio, ..Default::default() }
        });
        let (baseline, candidate) = (baseline.to_owned(), candidate.to_owned());
        summary.comparisons.push(Comparison { baseline, candidate, rows: rows.collect(), ..Default::default() });
    }
    summary
}

/// A row does not name its series. It is the one of that model and configuration whose figures are nearest.
fn series_of<'a>(file: &'a Context, row: &context::Row, side: &context::Side) -> Option<&'a str> {
    let apart = |a: Option<f64>, b: Option<f64>| a.zip(b).map_or(0.0, |(a, b)| (a / b).ln().abs());
    let alike = file.series.iter().filter(|series| series.model == row.model && series.arm == side.arm);
    let distances = alike.filter_map(|series| {
        let point = series.points.iter().find(|point| point.isl_target == row.isl_target)?;
        Some((apart(point.decode, side.decode) + apart(point.ttft, side.ttft), series.key.as_str()))
    });
    distances.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| key)
}

fn of_load(file: &Load) -> (Summary, Appendix) {
    let cells = file.rows.iter().map(|row| {
        let (decode_tok_s, total_tok_s) = (row.decode_tokens_s_p50, row.aggregate_output_tokens_s);
        let figures = Figures { decode_tok_s, total_tok_s, ..Default::default() };
        let load = LoadFigures {
            first_output_p95_s: row.first_output_p95_s,
            first_visible_p95_s: row.first_visible_p95_s,
            decode_tok_s_p50: decode_tok_s,
            engine_running_peak: row.engine_running_peak,
            engine_waiting_peak: row.engine_waiting_peak,
            gpu_used_peak_mib: row.gpu_used_peak_mib.map(|mib| mib as f64),
            ..Default::default()
        };
        let variant = format!("{}-c{}", row.nominal_context.unwrap_or_default(), row.concurrency);
        let cell = cell(&file.arm, "load", "Load", Some(variant), figures);
        Cell { context: row.nominal_context, concurrency: row.concurrency, load, ..cell }
    });
    let summary =
        Summary { arms: vec![arm(&file.arm, &file.arm, "", "")], cells: cells.collect(), ..Default::default() };
    let facts = known([("Arm", Some(file.arm.clone())), ("Workload", file.workload.clone())]);
    (summary, Appendix { facts, limitations: file.limitations.clone(), tables: Vec::new() })
}

fn of_single(file: &Single) -> Summary {
    let name = &file.model_path;
    let cells = file.runs.iter().map(|run| {
        let figures = Figures {
            prompt_tokens: run.prompt_tokens,
            output_tokens: run.tokens_generated,
            e2e_s: run.elapsed_seconds,
            prefill_tok_s: run.prompt_tokens_per_second,
            decode_tok_s: run.tokens_per_second,
            ..Default::default()
        };
        cell(name, &format!("Run {}", run.run), "", None, figures)
    });
    let mut summary = Summary { arms: vec![arm(name, name, "", name)], cells: cells.collect(), ..Default::default() };
    summary.run.host.chip = file.system.chip.clone();
    summary
}

/// Memory keeps the file's unit, which may be MB or MiB.
fn single_appendix(file: &Single) -> Appendix {
    let system = &file.system;
    let megabytes = |size: f64| format!("{} MB", number::fixed(size, 0));
    let memory = system.total_memory_gb.map(|size| format!("{} GB", number::fixed(size, 0)));
    let version = |(name, version): (&String, &serde_json::Value)| {
        Some(format!("{} {}", name.strip_suffix("_version")?, version.as_str()?))
    };
    let spread = file.std_tps.map(|deviation| format!(", population deviation {}", number::rate(deviation)));
    let facts = known([
        ("Machine", Some(join([&system.chip, &memory, &system.platform].into_iter().flatten(), ", "))),
        ("Versions", Some(join(system.versions.iter().filter_map(version), ", "))),
        ("Image", file.image_path.clone()),
        ("Prompt", file.prompt.clone()),
        ("Mean rate", file.mean_tps.map(|mean| format!("{} tok/s{}", number::rate(mean), spread.unwrap_or_default()))),
        ("Rate from", Some(join(distinct(file.runs.iter().flat_map(|run| &run.tokens_per_second_source)), ", "))),
        ("Load time", file.model_load_time_seconds.map(number::seconds)),
        ("Memory after load", file.memory_after_load_mb.map(megabytes)),
        ("Mean peak memory", file.mean_peak_memory_mb.map(megabytes)),
    ]);
    Appendix { facts, ..Default::default() }
}
