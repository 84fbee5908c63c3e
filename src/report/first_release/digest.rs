//! The first release's table. It chose its own metric, counted every case, and rounded to the nearest.

use crate::analysis::ratios_over;
use crate::document::{Block, Document, Field, MISSING, Table, Tone, name, share};
use crate::findings::{Layout, number};
use crate::lists::{distinct, join};
use crate::model::{Comparison, Flag, Metric, Ratios, Row};
use crate::report::digest::notes::{self, Marks};
use crate::report::digest::workload::Workload;
use crate::report::digest::{cases, opening, verdict};
use crate::report::view::View;
use crate::text::count;

pub fn of_run(view: &View) -> Document {
    let mut document = opening(view, |table| {
        table.text("Engine", |arm| {
            name(&join([&arm.engine_and_version()].into_iter().chain(&arm.identity.server.backend), " "))
        })
    });
    let marks = Marks::of(view);
    for name in distinct(view.summary.cells.iter().map(|cell| &cell.workload)) {
        let layout = layout(view, name);
        let workload = Workload::of(view, name, layout, metric(view, name, layout), number::ratio);
        cases::add(&mut document, &workload, &marks);
        if layout == Layout::Agent {
            document.table(cases::conversation(&workload));
        }
        add_verdict(&mut document, &workload);
    }
    notes::add(&mut document, view, &marks);
    document
}

fn layout(view: &View, workload: &str) -> Layout {
    let cells = || view.summary.cells.iter().filter(|cell| cell.workload == workload);
    match workload {
        "agent" if cells().any(|cell| cell.task == "turn_01") => Layout::Agent,
        _ if cells().any(|cell| cell.concurrency > 1 || cell.rate.is_some()) => Layout::Load,
        _ if cells().any(|cell| cell.context.is_some()) => Layout::Sweep,
        "vision" => Layout::Vision,
        _ => Layout::Tasks,
    }
}

fn metric(view: &View, workload: &str, layout: Layout) -> Metric {
    let wanted = match layout {
        Layout::Load => Metric::Total,
        Layout::Agent => Metric::Ttft,
        _ => Metric::Decode,
    };
    let comparisons = || view.summary.comparisons.iter().filter(|it| it.workload == workload);
    [wanted, Metric::E2e].into_iter().find(|&metric| comparisons().any(|it| it.ratios(metric).n > 0)).unwrap_or(wanted)
}

fn correct(workload: &Workload, arm: &str) -> Option<String> {
    let answers = workload.view.answers(workload.cells_of(arm));
    let cut = match answers.cut_short {
        0 => String::new(),
        cut => format!(" ({cut} cut at the token cap)"),
    };
    answers.correct.map(|right| format!("{} {}{cut}", name(arm), share(right.count, right.of)))
}

/// Good or bad only when the whole interval lies on one side of 1.
fn tone(low: Option<f64>, high: Option<f64>) -> Tone {
    match low.zip(high) {
        Some((low, _)) if low > 1.0 => Tone::Good,
        Some((_, high)) if high < 1.0 => Tone::Bad,
        _ => Tone::Plain,
    }
}

const METRICS: [Metric; 4] = [Metric::Decode, Metric::Ttft, Metric::E2e, Metric::Total];

fn add_verdict(document: &mut Document, workload: &Workload) {
    match workload.comparisons[..] {
        [] => {}
        [comparison] => one_candidate(document, comparison, workload.metric),
        _ => document.table(many_candidates(workload)),
    }
    let mut sentences: Vec<String> = workload.comparisons.iter().filter_map(|it| without_loops(workload, it)).collect();
    if workload.comparisons.len() > 1 && workload.comparisons.iter().all(|it| it.ratios(workload.metric).low.is_none())
    {
        sentences.push("No winner can be named: no ratio has an interval, which takes two complete rounds.".to_owned());
    }
    if let [comparison] = workload.comparisons[..]
        && comparison.compared > 0
    {
        let compared = count(comparison.compared as usize, "case");
        sentences.push(format!("Identical output on {} of {compared}.", comparison.identical));
    }
    let correct: Vec<String> = workload.arms.iter().filter_map(|arm| correct(workload, arm)).collect();
    if !correct.is_empty() {
        sentences.push(format!("Correct: {}.", correct.join(", ")));
    }
    sentences.extend(verdict::cautions(workload));
    if !sentences.is_empty() {
        document.push(Block::Text(sentences.join(" ")));
    }
}

/// The tables count every case, and a claim leaves out those that flatter a drafter.
fn without_loops(workload: &Workload, comparison: &Comparison) -> Option<String> {
    let (summary, metric) = (workload.view.summary, workload.metric);
    let loops = |row: &Row| row.flags.contains(&Flag::Looped) && row.ratio(metric).is_some();
    let looped = comparison.rows.iter().filter(|row| loops(row)).count();
    if looped == 0 || !summary.drafts(comparison) {
        return None;
    }
    let Ratios { geomean, low, high, n, .. } = ratios_over(summary, comparison, metric, |row| !loops(row));
    let candidate = name(&comparison.candidate);
    if n == 0 {
        return Some(format!("Loops flatter drafting, and every case behind the ratio of {candidate} looped."));
    }
    let interval = low.map(|_| format!(" (95% interval {})", number::interval(low, high))).unwrap_or_default();
    Some(format!(
        "Loops flatter drafting: without the {} that looped, the geomean of {candidate} is {}{interval}.",
        count(looped, "case"),
        number::ratio(geomean)
    ))
}

fn one_candidate(document: &mut Document, comparison: &Comparison, headline: Metric) {
    // With one request at a time, the total rate only repeats the end-to-end time.
    let is_shown =
        |&metric: &Metric| comparison.ratios(metric).n > 0 && (metric != Metric::Total || metric == headline);
    let metrics: Vec<Metric> = METRICS.into_iter().filter(is_shown).collect();
    let title = format!("{} vs {}", name(&comparison.candidate), name(&comparison.baseline));
    let table = Table::of(&metrics).text(&title, |metric| metric.definition().title);
    document.table(across_cases(table, |&metric| comparison.ratios(metric)));
    document.push(Block::Verdict(sentence(comparison, headline)));
}

fn many_candidates<'a>(workload: &'a Workload) -> Table<'a, &'a Comparison> {
    let metric = workload.metric;
    let table = Table::of(&workload.comparisons).text(&format!("Ratio of {}", metric.definition().title), |it| {
        format!("{} vs {}", name(&it.candidate), name(&it.baseline))
    });
    across_cases(table, |comparison| comparison.ratios(metric))
        .when(metric != Metric::E2e, |table| table.figure("End to end", |it| number::ratio(it.e2e.geomean)))
        .figure("Identical", |comparison| share(comparison.identical as usize, comparison.compared as usize))
}

fn across_cases<'a, T>(table: Table<'a, T>, ratios: impl Fn(&T) -> Ratios) -> Table<'a, T> {
    let range = |ratios: Ratios| number::range(ratios.n, [ratios.min, ratios.max].map(number::ratio));
    let outcome = |ratios: Ratios| match tone(ratios.low, ratios.high) {
        Tone::Good => Tone::Good.on("faster"),
        Tone::Bad => Tone::Bad.on("slower"),
        _ if ratios.low.is_some() => "no clear winner".into(),
        _ => MISSING.into(),
    };
    table
        .figure("Geomean", |item| number::ratio(ratios(item).geomean))
        .figure("95% interval", |item| number::interval(ratios(item).low, ratios(item).high))
        .figure("Median", |item| number::ratio(ratios(item).median))
        .figure("Range", |item| range(ratios(item)))
        .figure("Cases", |item| number::integer(u64::from(ratios(item).n)))
        .text("Verdict", |item| outcome(ratios(item)))
}

fn sentence(comparison: &Comparison, metric: Metric) -> Field {
    let (candidate, baseline) = (name(&comparison.candidate), name(&comparison.baseline));
    let (ratios, title) = (comparison.ratios(metric), metric.definition().title);
    let (geomean, interval) = (number::ratio(ratios.geomean), number::interval(ratios.low, ratios.high));
    let figures =
        format!("on {title}: geomean {geomean} (95% interval {interval}), median {}.", number::ratio(ratios.median));
    match tone(ratios.low, ratios.high) {
        Tone::Good => Tone::Good.on(format!("{candidate} is faster than {baseline} {figures}")),
        Tone::Bad => Tone::Bad.on(format!("{candidate} is slower than {baseline} {figures}")),
        _ if ratios.n == 0 => Tone::Doubt.on("No winner: no case has comparable figures from both arms."),
        _ if ratios.low.is_none() => {
            format!("No winner can be named: {geomean} on {title} has no interval, which takes two complete rounds.")
                .into()
        }
        _ => format!("No clear winner on {title}: {geomean}, and its 95% interval ({interval}) includes 1×.").into(),
    }
}
