//! Pairs of arms that differ in one setting. The setting must take effect, and must leave the text as it was.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bench_engine::models::LocalModel;

use super::{Check, Interrupted, Status};
use crate::analysis::fidelity::NO_REFERENCE;
use crate::jobs::compare::{self, Measured, Start};
use crate::jobs::score;
use crate::model::{Arm, Cell, FidelityVerdict, Length, Plan, Record};
use crate::plan::{Origin, Resolved};
use crate::text;

const STREAMS: u32 = 4;
const GPU: &str = "GPU against CPU";

/// The run, or why there is none.
type Outcome = Result<Measured, String>;

pub fn run(model: &LocalModel, has_gpu: bool, dir: &Path) -> Result<Vec<Check>> {
    let model = model.path.to_string_lossy();
    let arm = |name: &str, baseline: &str, args: &str| Arm {
        name: name.to_owned(),
        target: "builtin".to_owned(),
        model: Some(model.to_string()),
        draft: Some("none".to_owned()),
        context: Some(Length(1024)),
        parallel: Some(1),
        args: args.split_whitespace().map(Into::into).collect(),
        baseline: Some(baseline.to_owned()),
        ..Default::default()
    };
    let mut arms = match has_gpu {
        true => vec![arm("cpu", "cpu", "--gpu-layers 0"), arm("plain", "cpu", "")],
        false => vec![arm("plain", "plain", "")],
    };
    // Left to itself, the planner may rightly find that no draft pays.
    arms.push(Arm { draft: Some("lookup".to_owned()), ..arm("drafting", "plain", "--draft-fixed --draft-max 7") });
    arms.push(Arm { parallel: Some(STREAMS), ..arm("streams", "plain", "") });
    let streams = measure("streams", include_str!("streams.toml"), arms, &model, dir)?;

    let request = [("cache_prompt".to_owned(), false.into())].into_iter().collect();
    let arms = vec![Arm { request, ..arm("cold", "cold", "") }, arm("cached", "cold", "")];
    let conversation = measure("conversation", include_str!("conversation.toml"), arms, &model, dir)?;

    Ok(vec![
        match has_gpu {
            true => check(GPU, &streams, "plain", uses_both_devices),
            false => Check::new(GPU, Status::NotRun, "the engine found no GPU"),
        },
        check("drafting", &streams, "drafting", drafts),
        check("four streams", &streams, "streams", overlaps),
        check("cache", &conversation, "cached", reuses),
    ])
}

/// One round, scored afterwards, so that no untimed prompts are sent. Only an interruption is an error.
fn measure(name: &str, workload: &str, arms: Vec<Arm>, model: &str, dir: &Path) -> Result<Outcome> {
    let (file, run, scored) = (dir.join(format!("{name}.toml")), dir.join(name), dir.join(format!("{name}-scored")));
    let measure = || {
        std::fs::write(&file, workload).with_context(|| format!("cannot write {}", file.display()))?;
        let workloads = vec![file.to_string_lossy().into_owned()];
        let plan = Plan {
            arms,
            workloads,
            rounds: Some(1),
            warmup: 0,
            seed: Some(1),
            rest: 0.0,
            idle: 0.0,
            ..Default::default()
        };
        let plan = Plan { reference: Some(NO_REFERENCE.to_owned()), ..plan };
        let measured = compare::run(Resolved::new(plan, Origin::default())?, &run, Start::New(None))?;
        ensure!(!measured.was_interrupted(), Interrupted);
        let (run, summary) = score::score(&run, Some(model), &scored)?;
        Ok(Measured { run, summary, ..measured })
    };
    match measure() {
        Err(error) if error.is::<Interrupted>() => Err(error),
        outcome => Ok(outcome.map_err(|error| format!("{error:#}"))),
    }
}

/// `effect` says what shows that the arm's setting was in use, or what shows that it was not.
fn check(name: &'static str, outcome: &Outcome, arm: &str, effect: fn(&Measured, &str) -> Result<String>) -> Check {
    let measured = match outcome {
        Ok(measured) => measured,
        Err(cause) => return Check::new(name, Status::Failed, cause),
    };
    let baseline =
        measured.run.manifest.plan.arms.iter().find(|it| it.name == arm).and_then(|it| it.baseline.as_deref());
    let trouble = |arm| Some(format!("arm `{arm}`: {}", measured.trouble(arm)?));
    if let Some(trouble) = baseline.into_iter().chain([arm]).find_map(trouble) {
        return Check::new(name, Status::Failed, trouble);
    }
    let (verdict, sentence) = measured.text(arm);
    let (status, effect) = match effect(measured, arm) {
        Ok(effect) => (status_of(verdict), effect),
        Err(missing) => (Status::Failed, format!("{missing:#}")),
    };
    Check::new(name, status, format!("{effect}\n{sentence}"))
}

/// A reference was named, so text goes unchecked only if scoring broke, or if even the baseline's text is wrong.
fn status_of(verdict: FidelityVerdict) -> Status {
    match verdict {
        FidelityVerdict::Faithful => Status::Passed,
        FidelityVerdict::Inconclusive => Status::Inconclusive,
        FidelityVerdict::Degraded | FidelityVerdict::Unchecked => Status::Failed,
    }
}

fn cells<'a>(measured: &'a Measured, arm: &'a str) -> impl Iterator<Item = &'a Cell> {
    measured.summary.cells.iter().filter(move |cell| cell.arm == arm)
}

fn uses_both_devices(measured: &Measured, arm: &str) -> Result<String> {
    let backend = |arm| measured.summary.arm(arm).and_then(|arm| arm.identity.server.backend.clone());
    let [gpu, cpu] = [arm, "cpu"].map(|arm| backend(arm).unwrap_or_default());
    ensure!(cpu == "CPU" && gpu != cpu, "the two arms ran on {gpu} and {cpu}");
    Ok(format!("{gpu} against {cpu}"))
}

fn drafts(measured: &Measured, arm: &str) -> Result<String> {
    let drafted: u64 = cells(measured, arm).filter_map(|cell| cell.figures.drafted_tokens).sum();
    let accepted: u64 = cells(measured, arm).filter_map(|cell| cell.figures.accepted_tokens).sum();
    let finding = format!("{accepted} of {drafted} drafted tokens were accepted");
    ensure!(accepted > 0, finding);
    Ok(finding)
}

fn overlaps(measured: &Measured, arm: &str) -> Result<String> {
    let mut records = Vec::new();
    measured.run.each_record(|record| records.extend((record.arm == arm).then_some(record)))?;
    let most = most_writing(&records);
    let finding = format!("{} written at once", text::count(most, "stream"));
    ensure!(most == STREAMS as usize, finding);
    Ok(finding)
}

/// The most replies of one case that had begun and not yet ended. A request that only waits has not begun.
fn most_writing(records: &[Record]) -> usize {
    let span = |record: &Record| {
        let reads = &record.reply.reads;
        Some(record.sent_ns + reads.first()?.at_ns..=record.sent_ns + reads.last()?.at_ns)
    };
    let writing_at_start_of = |record: &Record| {
        let start = *span(record)?.start();
        let others = records.iter().filter(|other| other.case == record.case).filter_map(span);
        Some(others.filter(|span| span.contains(&start)).count())
    };
    records.iter().filter_map(writing_at_start_of).max().unwrap_or(0)
}

fn reuses(measured: &Measured, arm: &str) -> Result<String> {
    let reused = |arm, task: &str| {
        cells(measured, arm).find(|cell| cell.task == task).and_then(|cell| cell.figures.cached_tokens)
    };
    let [memory, disk] = ["from_memory", "from_disk"].map(|task| reused(arm, task).unwrap_or(0));
    ensure!(reused("cold", "from_memory") == Some(0), "the cache could not be switched off");
    let finding = format!("{memory} tokens were reused from memory, and {disk} from disk after a restart");
    ensure!(memory > 0 && disk > 0, finding);
    Ok(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Read, Reply};

    #[test]
    fn requests_that_wait_their_turn_are_not_streams() {
        let record = |case: &str, times: [u64; 2]| Record {
            case: case.to_owned(),
            reply: Reply { reads: times.map(|at_ns| Read { at_ns, ..Read::default() }).into(), ..Reply::default() },
            ..Record::default()
        };
        assert_eq!(most_writing(&[record("a", [1, 4]), record("a", [5, 9]), record("b", [1, 9])]), 1);
        assert_eq!(most_writing(&[record("a", [1, 6]), record("a", [5, 9]), record("a", [2, 7])]), 3);
    }
}
