//! `--trace`: recorded arrival times and lengths, replayed with padded prompts.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::case::{Case, Sweep};
use super::expand::{self, DEFAULT_SLOTS, MAX_REQUESTS};
use super::read::row::{Row, letters, token_count};
use super::read::{self, Columns, MAX_CASES, Source};
use super::{Workload, task};
use crate::model::{CaseInfo, Kind, MAX_LENGTH, Plan, WorkloadProfile, format_length};
use crate::{hash, text};

const MAX_DAYS: f64 = 30.0;
const MAX_OUTPUT_TOKENS: u32 = 1_000_000;

/// Mooncake's keys are also written with seconds. Read as milliseconds, such a trace has its requests closer together than
/// this on average, or ten times this if its times have fractions, as Mooncake's do not.
const MIN_MEAN_GAP_MS: f64 = 10.0;

/// A known kind of trace.
struct Format {
    name: &'static str,
    prompt: &'static str,
    output: &'static str,
    /// A key that tells it from a later format with the same two.
    mark: Option<&'static str>,
    /// The unit of a `timestamp` that counts from the start. Null where it is always a date.
    unit_s: Option<f64>,
}

const FORMATS: [Format; 4] = [
    Format {
        name: "Bailian",
        prompt: "input_length",
        output: "output_length",
        mark: Some("chat_id"),
        unit_s: Some(1.0),
    },
    Format { name: "Mooncake", prompt: "input_length", output: "output_length", mark: None, unit_s: Some(0.001) },
    Format { name: "Azure", prompt: "ContextTokens", output: "GeneratedTokens", mark: None, unit_s: None },
    Format { name: "BurstGPT", prompt: "Request tokens", output: "Response tokens", mark: None, unit_s: Some(1.0) },
];

/// Keys that state the unit of a time.
const TIME_KEYS: [(&str, f64); 4] =
    [("timestamp_s", 1.0), ("timestamp_ms", 1e-3), ("timestamp_us", 1e-6), ("timestamp_ns", 1e-9)];
/// The years 2020 to 2049, in seconds since 1970. A time since then falls among them in only one of the units.
const EPOCH_S: Range<f64> = 1.6e9..2.5e9;

/// How the times of a trace are written.
#[derive(Clone, Copy, PartialEq)]
enum Clock {
    Date,
    Stated {
        key: &'static str,
        unit_s: f64,
    },
    SinceEpoch {
        unit_s: f64,
    },
    /// In the unit that the format is known to have.
    Assumed {
        unit_s: f64,
    },
}

#[derive(serde::Serialize)]
struct Arrival {
    at_ns: i128,
    prompt_tokens: u64,
    output_tokens: u32,
}

struct Trace {
    /// In order, the first at 0.
    arrivals: Vec<Arrival>,
    format: &'static str,
    /// That of the first request.
    clock: Option<Clock>,
    names_prefix_blocks: bool,
}

/// One case, or one for each rate, to which the trace is sped up or slowed down.
pub(crate) fn load_trace(path: &Path, plan: &Plan) -> Result<Workload> {
    let place = text::printable(&path.display().to_string());
    let mut trace = Trace::read(path, plan.sample.map(|size| size as usize))?;
    let mut reading = trace.describe();
    if let Some(&longest) = plan.lengths().iter().max().filter(|&&longest| longest > 0) {
        trace.arrivals.iter_mut().for_each(|arrival| arrival.prompt_tokens = arrival.prompt_tokens.min(longest));
        reading += &format!("; prompts are cut to {}", format_length(longest));
    }
    let rates = expand::rates(plan)?;
    ensure!(
        trace.arrivals.len() * rates.len() <= MAX_CASES,
        "{place} at these rates is over the limit of {MAX_CASES} requests\n  help: take the first with --sample N"
    );
    ensure!(
        rates.is_empty() || trace.span_s() > 0.0,
        "all requests of {place} arrive at once, so it has no rate to change"
    );
    // Under a rate only the ratios of the gaps matter.
    ensure!(
        !rates.is_empty() || !trace.may_be_in_seconds(),
        "{place} may count its `timestamp` in seconds: in milliseconds, as in Mooncake's traces, it has {} requests a \
         second\n  help: rename the key to `timestamp_s` or `timestamp_ms`, or set the pace with --rate",
        three_digits(trace.rate())
    );
    for rate in &rates {
        let days = trace.span_s() * trace.rate() / rate / 86_400.0;
        ensure!(
            days <= MAX_DAYS,
            "{place} would take {days:.0} days at a rate of {rate}, over the limit of {MAX_DAYS} days\n  \
             help: raise the rate, or take the first requests with --sample N"
        );
    }

    let source = Source::builtin("trace")?;
    let tasks = task::tasks(&source)?;
    let lengths: Vec<u64> = trace.arrivals.iter().map(|arrival| arrival.prompt_tokens).collect();
    let sweep = Arc::new(Sweep { traced: true, ..expand::sweep(&source, plan, &lengths, &tasks)? });
    let name = read::name_and_ending(path).0;
    let requests = trace.arrivals.len() as u32;
    let common = CaseInfo {
        workload: name.clone(),
        concurrency: plan.concurrency.iter().copied().max().unwrap_or(DEFAULT_SLOTS.min(requests)),
        requests,
        ..tasks[0].info.clone()
    };
    let replay = |rate: Option<f64>| {
        let level = rate.filter(|_| rates.len() > 1).map(|rate| format!("@r{rate}")).unwrap_or_default();
        let member = |arrival: &Arrival| {
            let info = CaseInfo {
                id: format!("{}_tokens{level}", arrival.prompt_tokens),
                context: Some(arrival.prompt_tokens),
                max_tokens: arrival.output_tokens.min(plan.max_tokens.unwrap_or(u32::MAX)),
                ..common.clone()
            };
            Case::new(info, tasks[0].clone(), sweep.clone())
        };
        let stretch = rate.map_or(1.0, |rate| trace.rate() / rate);
        let due = trace.arrivals.iter().map(|arrival| Duration::from_secs_f64(arrival.at_ns as f64 * stretch / 1e9));
        let rate = Some(rate.unwrap_or_else(|| three_digits(trace.rate())));
        let info = CaseInfo { id: format!("trace{level}"), rate, ..common.clone() };
        Case::of_members(info, trace.arrivals.iter().map(member).collect(), Some(due.collect()))
    };
    let cases: Vec<Case> =
        if rates.is_empty() { vec![replay(None)] } else { rates.iter().copied().map(Some).map(replay).collect() };

    let work = (&tasks, &trace.arrivals, &rates, plan.max_tokens, sweep.filler.identity());
    let profile = WorkloadProfile { kind: Kind::Load, reading: Some(reading), ..Default::default() };
    Ok(Workload { name, sha256: hash::of_json(&work), cases, warnings: Vec::new(), profile, later_turns: 0 })
}

impl Trace {
    /// A random sample would thin the arrivals out, so `first` takes the start of the file.
    fn read(path: &Path, first: Option<usize>) -> Result<Self> {
        let unmarked = FORMATS.iter().filter(|format| format.mark.is_none());
        let known = unmarked.map(|it| format!("`{}` and `{}` ({})", it.prompt, it.output, it.name)).join(", or ");
        let wanted = format!("`timestamp` with {known}");
        let columns = Columns { is_wanted: &is_heading, missing: &|_| anyhow!("no row of headings has {wanted}") };
        let mut trace = Self { arrivals: Vec::new(), format: "", clock: None, names_prefix_blocks: false };
        read::each_row(path, first.is_some(), &columns, &mut |row| {
            ensure!(
                trace.arrivals.len() < MAX_REQUESTS as usize,
                "the trace is over the limit of {MAX_REQUESTS} requests; take the first with --sample N"
            );
            let has = |wanted: &str| row.keys().any(|key| letters(key) == letters(wanted));
            let format = FORMATS.iter().find(|format| has(format.prompt) && format.mark.is_none_or(has));
            let format = format.with_context(|| format!("a request of a trace needs {wanted}"))?;
            if trace.clock.is_none() {
                trace.format = format.name;
            }
            let clock = *trace.clock.get_or_insert_with(|| format.clock(&row));
            trace.arrivals.push(format.arrival(&row, clock)?);
            trace.names_prefix_blocks |= field(&row, "hash_ids").is_ok();
            Ok(first != Some(trace.arrivals.len()))
        })?;
        let place = text::printable(&path.display().to_string());
        trace.arrivals.sort_by_key(|arrival| arrival.at_ns);
        let start = trace.arrivals.first().with_context(|| format!("{place} has no requests"))?.at_ns;
        trace.arrivals.iter_mut().for_each(|arrival| arrival.at_ns = arrival.at_ns.saturating_sub(start));
        ensure!(trace.span_s() <= MAX_DAYS * 86_400.0, "{place} spans more than the limit of {MAX_DAYS} days");
        Ok(trace)
    }

    fn span_s(&self) -> f64 {
        self.arrivals.last().map_or(0.0, |last| last.at_ns as f64 / 1e9)
    }

    /// The mean, a second. A trace that is one burst counts as lasting a second.
    fn rate(&self) -> f64 {
        let requests = self.arrivals.len() as f64;
        if self.span_s() > 0.0 { (requests - 1.0) / self.span_s() } else { requests }
    }

    fn may_be_in_seconds(&self) -> bool {
        let has_fractions = self.arrivals.iter().any(|arrival| arrival.at_ns % 1_000_000 != 0);
        let min_gap_ms = if has_fractions { 10.0 * MIN_MEAN_GAP_MS } else { MIN_MEAN_GAP_MS };
        self.clock == Some(Clock::Assumed { unit_s: 0.001 }) && self.span_s() > 0.0 && 1000.0 / self.rate() < min_gap_ms
    }

    fn describe(&self) -> String {
        let (requests, span_s) = (text::count(self.arrivals.len(), "request"), three_digits(self.span_s()));
        let blocks =
            if self.names_prefix_blocks { "; `hash_ids` are ignored, so no prompts share a prefix" } else { "" };
        format!("{requests} over {span_s} s, in the format of {}'s traces{blocks}", self.format)
    }
}

/// Whether a column is one that only a trace has.
pub(super) fn is_heading(key: &str) -> bool {
    FORMATS.iter().any(|format| letters(format.prompt) == letters(key))
}

impl Format {
    fn clock(&self, row: &Row) -> Clock {
        if let Some((key, unit_s)) = TIME_KEYS.into_iter().find(|(key, _)| field(row, key).is_ok()) {
            return Clock::Stated { key, unit_s };
        }
        let written = field(row, "timestamp").map(written).unwrap_or_default();
        let since_epoch = |unit_s: &f64| number(&written).is_some_and(|time| EPOCH_S.contains(&(time * unit_s)));
        match (TIME_KEYS.map(|(_, unit_s)| unit_s).into_iter().find(since_epoch), self.unit_s) {
            (Some(unit_s), _) => Clock::SinceEpoch { unit_s },
            (None, Some(unit_s)) if moment(&written).is_none() => Clock::Assumed { unit_s },
            (None, _) => Clock::Date,
        }
    }

    /// A request that failed is recorded with no tokens, and was load all the same.
    fn arrival(&self, row: &Row, clock: Clock) -> Result<Arrival> {
        let prompt_tokens = token_count(self.prompt, field(row, self.prompt)?)?.max(1).into();
        let output_tokens = token_count(self.output, field(row, self.output)?)?.max(1);
        ensure!(prompt_tokens <= MAX_LENGTH, "`{}` is over the limit of {}", self.prompt, format_length(MAX_LENGTH));
        ensure!(output_tokens <= MAX_OUTPUT_TOKENS, "`{}` is over the limit of {MAX_OUTPUT_TOKENS}", self.output);
        let key = if let Clock::Stated { key, .. } = clock { key } else { "timestamp" };
        let written = written(field(row, key)?);
        let wrong = |example| anyhow!("`{key}` must be {example}, not `{written}`");
        let at_ns = match clock {
            Clock::Date => {
                moment(&written).ok_or_else(|| wrong("a time such as 2024-05-10 18:15:46.68"))?.as_nanosecond()
            }
            Clock::Stated { unit_s, .. } | Clock::SinceEpoch { unit_s } | Clock::Assumed { unit_s } => {
                (number(&written).ok_or_else(|| wrong("a number such as 1500"))? * unit_s * 1e9).round() as i128
            }
        };
        Ok(Arrival { at_ns, prompt_tokens, output_tokens })
    }
}

fn written(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

/// A comma is a decimal one, unless it may group thousands.
fn number(written: &str) -> Option<f64> {
    if written.split_once(',').is_some_and(|(_, fraction)| fraction.len() == 3) {
        return None;
    }
    written.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

/// Only differences matter, so a time with no zone is read as UTC.
fn moment(written: &str) -> Option<jiff::Timestamp> {
    let written = written.replacen('/', "-", 2);
    written.parse().or_else(|_| format!("{written}Z").parse()).ok()
}

fn field<'a>(row: &'a Row, key: &str) -> Result<&'a Value> {
    let wanted = letters(key);
    let found = row.fields.iter().find(|(own, value)| letters(own) == wanted && !value.is_null());
    found.map(|(_, value)| value).ok_or_else(|| anyhow!("the request has no `{key}`"))
}

fn three_digits(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}
