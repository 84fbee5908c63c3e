//! `tasks`: a set for each candidate, the baseline without a server, and the agent's extras.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Claims, Extras, Generate, Rounds, Row, Set, Side, Spread, Tasks};
use crate::analysis::{Pair, stats};
use crate::formats::provenance::{self, Exceptions};
use crate::formats::series::{Request, Series, free_name, rounds};
use crate::lists::distinct;
use crate::model::{ArmSummary, Cell, Comparison, HostFacts, Kind, Metric, Ratios};
use crate::verdict::{Conclusion, Results, Verdict, machine};

pub(crate) fn is_of_agent(results: &Results, cell: &Cell) -> bool {
    results.kind(&cell.workload) == Kind::Agent
        && (cell.task.starts_with("turn_") || ["restart", "streams"].contains(&cell.task.as_str()))
}

pub(crate) fn write(series: &[Series], agents: &[Series], request: &Request) -> Result<Tasks> {
    let all: Vec<&Series> = series.iter().chain(agents).collect();
    let mut file = describe(&all);
    let mut origins = serde_json::Map::new();
    let mut headline: Option<(Claims, bool)> = None;
    for candidate in series {
        let Some((comparison, baseline)) = candidate.comparison().zip(candidate.baseline()) else { continue };
        let mut set = set(candidate, comparison, baseline);
        let key = set_key(candidate.arm, &file);
        let source = add_generate(&mut file, &mut set, candidate, baseline);
        let (decode, e2e) = (comparison.ratios[Metric::Decode], comparison.ratios[Metric::E2e]);
        let conclusion = candidate.results.conclusion(comparison, Metric::Decode);
        let left_out: Vec<&str> = conclusion.left_out.iter().map(|one| one.case).collect();
        let origin = json!({
            "sources": candidate.summary.sources, "baseline": baseline.name, "generate": source,
            "decode_interval": [decode.low, decode.high], "e2e_interval": [e2e.low, e2e.high],
            "left_out_of_claims": left_out, "verdict": conclusion.verdict.label(), "caveats": conclusion.reservations(),
        });
        origins.insert(key.clone(), origin);
        if set.decode.n > 0 && headline.as_ref().is_none_or(|&(_, featured)| candidate.arm.featured && !featured) {
            headline = Some((claims(&key, &conclusion), candidate.arm.featured));
        }
        file.sets.insert(key, set);
    }
    for agent in agents.iter().filter(|agent| agent.measured().next().is_some()) {
        let key = free_name(&agent.arm.name, |key| file.extras.contains_key(key));
        file.extras.insert(key, Extras::of(&agent.cells));
    }
    ensure!(
        !(file.sets.is_empty() && file.extras.is_empty()),
        "--format tasks compares two arms, and this run has one\n  help: add an --arm, or use --format matrix, csv or table"
    );
    file.claims = headline.map(|(claims, _)| claims);
    file.task_count = Some(distinct(file.sets.values().flat_map(|set| &set.rows).map(|row| &row.id)).len() as u64);
    let mut provenance = provenance::of(all, request, withheld(&file));
    provenance["sets"] = origins.into();
    Ok(Tasks { provenance: Some(provenance), ..file })
}

fn set_key(arm: &ArmSummary, file: &Tasks) -> String {
    let wanted = match &arm.set {
        Some(key) => key.clone(),
        None if file.sets.contains_key(&arm.model) => format!("{}_{}", arm.model, arm.name),
        None => arm.model.clone(),
    };
    free_name(&wanted, |key| file.sets.contains_key(key))
}

fn set<'a>(candidate: &Series<'a>, comparison: &'a Comparison, baseline: &ArmSummary) -> Set {
    let pairs = candidate.results.pairs(comparison);
    let [baseline_key, candidate_key] = candidate.keys(baseline);
    let side = |key: &String, Cell { figures, .. }: &Cell| Side {
        key: key.clone(),
        tps: figures.decode_tok_s,
        ttft_s: figures.ttft_s,
        e2e_s: figures.e2e_s,
        tokens: figures.output_tokens,
    };
    let row = |&Pair { row, baseline, candidate }: &Pair| Row {
        id: row.case.clone(),
        task: candidate.title.clone(),
        baseline: side(&baseline_key, baseline),
        candidate: side(&candidate_key, candidate),
        decode_x: row.ratios[Metric::Decode],
        e2e_x: row.ratios[Metric::E2e],
        identical: row.identical,
        first_diff_char: row.first_diff_char,
    };
    let rows: Vec<Row> = pairs.iter().map(row).collect();
    let spread = |Ratios { geomean, median, min, max, n, .. }| Spread { geomean, median, min, max, n };
    let best = rows.iter().find(|row| row.decode_x.is_some() && row.decode_x == comparison.ratios[Metric::Decode].max);
    Set {
        model: candidate.arm.model.clone(),
        label: candidate.arm.label.clone(),
        config: candidate.arm.name.clone(),
        reps: pairs.iter().map(|pair| rounds(pair.candidate)).max(),
        baseline: Rounds { reps: pairs.iter().map(|pair| rounds(pair.baseline)).max(), key: baseline_key },
        tasks: Some(rows.len() as u64),
        identical: Some(comparison.identical.into()),
        decode: spread(comparison.ratios[Metric::Decode]),
        e2e: spread(comparison.ratios[Metric::E2e]),
        best: best.map(|row| row.id.clone()),
        generate_tps: None,
        best_vs_generate_x: None,
        rows,
    }
}

/// Returns where the rates came from. The format holds one baseline for a model, so a later one's are left out.
fn add_generate(file: &mut Tasks, set: &mut Set, candidate: &Series, baseline: &ArmSummary) -> Option<&'static str> {
    let workload = &candidate.cells[0].workload;
    let cells =
        || candidate.summary.cells.iter().filter(|cell| cell.arm == baseline.name && &cell.workload == workload);
    let by_command = |cell: &Cell| {
        let runs = || baseline.identity.generated.iter().filter(|run| run.case == cell.case);
        let tokens = stats::median(&runs().map(|run| run.tokens as f64).collect::<Vec<_>>())?;
        let tps = stats::median(&runs().map(|run| run.tok_s).collect::<Vec<_>>())?;
        Some((cell.case.clone(), Generate { tokens: Some(tokens.round() as u64), tps }))
    };
    let by_clock = |Cell { case, figures, .. }: &Cell| {
        Some((case.clone(), Generate { tokens: figures.output_tokens, tps: figures.engine_decode_tok_s? }))
    };
    let sources: [(&str, BTreeMap<String, Generate>); 2] = [
        ("the baseline's generate command", cells().filter_map(by_command).collect()),
        ("the baseline's own clock", cells().filter_map(by_clock).collect()),
    ];
    let (source, rates) = sources.into_iter().find(|(_, rates)| !rates.is_empty())?;
    if *file.generate.entry(set.model.clone()).or_insert_with(|| rates.clone()) != rates {
        return None;
    }
    if let Some(best) = set.rows.iter().find(|row| Some(&row.id) == set.best.as_ref()) {
        set.generate_tps = rates.get(&best.id).map(|rate| rate.tps);
        set.best_vs_generate_x = stats::quotient(best.candidate.tps, set.generate_tps);
    }
    Some(source)
}

/// The format has no place for an interval, so a figure stands here only on the side of 1× that the verdict names.
fn claims(key: &str, conclusion: &Conclusion) -> Claims {
    let mut claims = Claims { headline_model: key.to_owned(), caveats: conclusion.reservations(), ..Claims::default() };
    if let Some(figures) = &conclusion.figures {
        let is_faster = conclusion.verdict == Verdict::Faster;
        if is_faster {
            claims.headline_x = Some((figures.best.x as u64).into());
        }
        if is_faster || conclusion.verdict == Verdict::Slower && figures.median_x <= 1.0 {
            claims.median_x = Some((figures.median_x * 10.0 + 1e-9).floor() / 10.0);
        }
    }
    claims
}

/// The ratios that are null although both figures are there.
fn withheld(file: &Tasks) -> Exceptions {
    let mut exceptions = Exceptions::new();
    for (key, set) in &file.sets {
        for (index, Row { baseline, candidate, decode_x, e2e_x, .. }) in set.rows.iter().enumerate() {
            let ratios = [
                ("decode_x", decode_x, baseline.tps.and(candidate.tps)),
                ("e2e_x", e2e_x, baseline.e2e_s.and(candidate.e2e_s)),
            ];
            for side in
                [baseline, candidate].into_iter().filter(|side| side.e2e_s.is_some() && side.ttft_s > side.e2e_s)
            {
                let reason = "a flagged round is left out of the TTFT, and not out of the end-to-end time";
                exceptions.insert(format!("sets.{key}.rows[{index}].{}_ttft_s", side.key), reason.to_owned());
            }
            for (field, ..) in ratios.into_iter().filter(|(_, ratio, both)| ratio.is_none() && both.is_some()) {
                let reason = "withheld: the arms did not do the same work, or a reply looped";
                exceptions.insert(format!("sets.{key}.rows[{index}].{field}"), reason.to_owned());
            }
        }
    }
    exceptions
}

fn describe(series: &[&Series]) -> Tasks {
    let each = |describe: &dyn Fn(&Series, &HostFacts) -> Option<String>| {
        let hosts =
            series.iter().flat_map(|it| it.run.parts.iter().filter_map(|part| describe(it, &part.manifest.host)));
        distinct(hosts).into_iter().reduce(|all, host| format!("{all}; {host}"))
    };
    let started = series.iter().filter_map(|it| it.summary.run.started.parse::<jiff::Timestamp>().ok()).min();
    let mut versions = BTreeMap::new();
    for Series { arm, .. } in series {
        let namesakes = series.iter().filter(|other| other.arm.name == arm.name);
        let all = distinct(namesakes.filter_map(|other| other.arm.identity.server.version.clone()));
        versions.insert(arm.name.clone(), all.into_iter().reduce(|all, version| format!("{all}, {version}")));
    }
    let is_local = !series.iter().any(|series| machine::is_remote(series.arm));
    let benches = distinct(series.iter().map(|series| series.summary.run.bench_version.as_str()));
    Tasks {
        date: started.map(|time| time.strftime("%Y-%m-%d").to_string()),
        measured: started.map(|time| time.strftime("%b %-d, %Y").to_string()),
        machine: each(&|series, host| Some(machine::full(host)? + &protocol(series))),
        machine_inline: each(&|_, host| machine::inline(host)).filter(|_| is_local),
        machine_short: each(&|_, host| machine::short(host)).filter(|_| is_local),
        versions,
        source: Some(format!(
            "measured by bench {}, and derived from the records under provenance",
            benches.join(", ")
        )),
        ..Tasks::default()
    }
}

/// Claims idleness only where it was seen before every start of every arm.
fn protocol(Series { run, .. }: &Series) -> String {
    let (plan, arms) = (&run.manifest.plan, &run.manifest.arms);
    if arms.iter().any(|arm| !arm.started) {
        " (where bench ran; it attached to a server that it did not start)".to_owned()
    } else if arms.iter().flat_map(|arm| &arm.starts).all(|start| start.idle == Some(true)) {
        format!(", idle before every server start ({} s rest, then {} s idle)", plan.rest, plan.idle)
    } else {
        String::new()
    }
}

impl Extras {
    /// From one arm's cells of the `agent` workload, at the first length that it held.
    pub(crate) fn of(cells: &[&Cell]) -> Self {
        let measured = || cells.iter().filter(|cell| cell.is_measured());
        let first = measured().find(|cell| cell.task == "turn_01");
        let turn = |task: &str| {
            let alike = |cell: &Cell| first.is_none_or(|first| first.context == cell.context) && cell.concurrency == 1;
            measured().find(|cell| cell.task == task && alike(cell)).map(|cell| cell.figures)
        };
        let later: Option<Vec<f64>> = (2..=10).map(|number| turn(&format!("turn_{number:02}"))?.ttft_s).collect();
        let streams = measured().find(|cell| cell.task == "streams" && cell.concurrency == 4 && cell.rate.is_none());
        Self {
            agent_prompt_tokens_turn1: turn("turn_01").and_then(|turn| turn.prompt_tokens),
            agent_turn1_s: turn("turn_01").and_then(|turn| turn.ttft_s),
            agent_turns2_10_median_s: later.and_then(|times| stats::median(&times)),
            agent_after_restart_turn1_s: turn("restart").and_then(|turn| turn.ttft_s),
            concurrent4_tps: streams.and_then(|cell| cell.figures.total_tok_s),
            concurrent4_reps: streams.map(|cell| rounds(cell)),
        }
    }
}
