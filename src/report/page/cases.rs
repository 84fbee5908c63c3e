//! Each case with its flags in words, its prompt, and the arms' outputs side by side.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};

use super::excerpt::{self, Excerpt};

use crate::lists::group_by;
use crate::model::{Cell, Metric, Record, Row};
use crate::report::subject::Origin;
use crate::report::view::View;
use crate::store::Run;
use crate::text;
use crate::verdict::number;
use crate::verdict::{case_title, flag_name};

const CASES: usize = 120;
/// The most bytes shown of one output.
const OUTPUT_BYTES: usize = 20_000;

/// One case, for a pair of arms or for an arm that is compared with none.
struct Exhibit<'a> {
    heading: String,
    cells: Vec<&'a Cell>,
    row: Option<&'a Row>,
    /// The comparison's main one.
    metric: Metric,
    /// The round whose texts are shown.
    round: Option<u32>,
    /// Requests that wait for the other arm's, by their place in the batch.
    waiting: BTreeMap<u32, Texts>,
    texts: Option<Texts>,
}

struct Texts {
    prompt: Excerpt,
    outputs: Vec<Option<Excerpt>>,
}

/// `budget` is the bytes that prompts and outputs may take; with none they are left out.
pub fn section(view: &View, budget: Option<usize>) -> Result<Markup> {
    let Origin::Run(run) = view.origin else { return Ok(html! {}) };
    let mut exhibits = exhibits(view);
    let all = exhibits.len();
    if all > CASES {
        let mut places: Vec<usize> = (0..all).collect();
        places.sort_by_key(|&place| exhibits[place].is_uneventful());
        let mut kept = vec![false; all];
        places[..CASES].iter().for_each(|&place| kept[place] = true);
        exhibits = exhibits.into_iter().zip(kept).filter_map(|(exhibit, kept)| kept.then_some(exhibit)).collect();
    }
    if let Some(budget) = budget {
        let bytes = (budget * 2 / 5 / exhibits.len().max(1)).clamp(400, OUTPUT_BYTES);
        gather(run, &mut exhibits, bytes)?;
    }
    Ok(html! {
        section {
            h2 { "Case by case" }
            @if budget.is_none() { p.soft { "Prompts and outputs are left out of this report." } }
            @if all > CASES {
                p.soft { (CASES) " of " (all) " are shown: first those with failures or differing outputs. The run's records hold all." }
            }
            @for (heading, exhibits) in group_by(&exhibits, |exhibit| &exhibit.heading) {
                h3 { (heading) }
                div.cases { @for exhibit in exhibits { (exhibit.render(view, budget.is_none())) } }
            }
        }
    })
}

fn exhibits<'a>(view: &'a View) -> Vec<Exhibit<'a>> {
    let mut exhibits = Vec::new();
    for comparison in view.comparisons() {
        let (baseline, candidate) = (&comparison.baseline, &comparison.candidate);
        let (metric, workload) = (view.metrics(comparison)[0], &comparison.workload);
        // One turn's share of a conversation is its end-to-end time.
        let metric = if metric == Metric::Conversation { Metric::E2e } else { metric };
        let pair = format!("{} against {}", view.name(candidate), view.name(baseline));
        let heading = format!("{pair} on the {workload} workload, with the ratio of {}", metric.definition().title);
        for row in &comparison.rows {
            let cells =
                [baseline, candidate].into_iter().filter_map(|arm| view.cell(&comparison.workload, &row.case, arm));
            exhibits.push(Exhibit { metric, ..Exhibit::new(heading.clone(), cells.collect(), Some(row)) });
        }
    }
    let compared =
        |arm: &String| view.summary.comparisons.iter().any(|one| [&one.baseline, &one.candidate].contains(&arm));
    for cell in view.summary.cells.iter().filter(|cell| !compared(&cell.arm)) {
        exhibits.push(Exhibit::new(format!("{}, {} workload", view.name(&cell.arm), cell.workload), vec![cell], None));
    }
    exhibits.retain(|exhibit| !exhibit.cells.is_empty());
    exhibits
}

/// One pass over the records, keeping only what will be shown.
fn gather(run: &Run, exhibits: &mut [Exhibit], bytes: usize) -> Result<()> {
    let mut wanted: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
    for (place, exhibit) in exhibits.iter().enumerate() {
        for (side, &cell) in exhibit.cells.iter().enumerate() {
            let key = (cell.workload.clone(), cell.case.clone(), cell.arm.clone(), exhibit.round);
            wanted.entry(key).or_default().push((place, side));
        }
    }
    run.each_record(|record| {
        let key = (record.workload.clone(), record.case.clone(), record.arm.clone(), Some(record.round));
        for &(place, side) in wanted.get(&key).filter(|_| record.reply.is_complete()).into_iter().flatten() {
            exhibits[place].add(side, &record, bytes);
        }
    })
}

impl<'a> Exhibit<'a> {
    fn new(heading: String, cells: Vec<&'a Cell>, row: Option<&'a Row>) -> Self {
        let answered = cells.iter().flat_map(|cell| cell.measured_rounds());
        let rounds = group_by(answered.map(|round| round.round), |&round| round);
        let fullest =
            rounds.iter().min_by_key(|(round, arms)| (std::cmp::Reverse(arms.len()), *round)).map(|group| group.0);
        let round = row.and_then(|row| row.first_diff_round).or(fullest);
        Self { heading, cells, row, metric: Metric::Decode, round, waiting: BTreeMap::new(), texts: None }
    }

    fn first_difference(&self) -> Option<usize> {
        self.row?.first_diff_char
    }

    fn is_uneventful(&self) -> bool {
        self.first_difference().is_none() && self.cells.iter().all(|cell| cell.failed == 0)
    }

    /// Of a batch, the request to show is the one that holds the row's first difference.
    fn add(&mut self, side: usize, record: &Record, bytes: usize) {
        const WAITING: usize = 64;
        if self.texts.is_some() || self.waiting.len() >= WAITING && !self.waiting.contains_key(&record.index) {
            return;
        }
        let at = self.first_difference();
        let texts = self.waiting.entry(record.index).or_insert_with(|| Texts {
            prompt: Excerpt::ends(&excerpt::prompt(&record.request), bytes / 2),
            outputs: self.cells.iter().map(|_| None).collect(),
        });
        texts.outputs[side] = Some(Excerpt::around(&record.comparable_output(), at.unwrap_or(0), bytes));
        if if at.is_some() { texts.differ_at_mark() } else { texts.outputs.iter().all(Option::is_some) } {
            self.texts = self.waiting.remove(&record.index);
            self.waiting.clear();
        }
    }

    fn render(&self, view: &View, private: bool) -> Markup {
        let flags = self.row.map_or(&self.cells[0].flags, |row| &row.flags);
        let texts = self.texts.as_ref().or(self.waiting.values().next());
        html! {
            details {
                summary {
                    span.title { (case_title(self.cells[0])) }
                    span.tags {
                        @if self.cells.iter().any(|cell| cell.failed > 0) { span.tag.caution { "failed" } }
                        @if self.cells.iter().any(|cell| cell.skipped.is_some()) { span.tag { "skipped" } }
                        @for &flag in flags { span.tag.caution { (flag_name(flag)) } }
                        @match self.row.and_then(|row| row.identical) {
                            Some(true) => span.tag { "identical" },
                            Some(false) => span.tag { "differs" },
                            None => {},
                        }
                        @if let Some(row) = self.row { span.ratio { (number::ratio(row.ratios[self.metric])) } }
                    }
                }
                @if let Some(row) = self.row { p { (ratios(row)) } }
                ul.notes { @for &flag in flags { li { b { (flag_name(flag)) } " " (flag.explain()) } } }
                div.sides { @for cell in &self.cells { (side(view, cell, private)) } }
                @if let Some(texts) = texts { (self.outputs(view, texts)) }
            }
        }
    }

    fn outputs(&self, view: &View, texts: &Texts) -> Markup {
        let marked = self.first_difference().filter(|_| texts.differ_at_mark());
        let round = self.round.unwrap_or_default();
        let sides = |show: &dyn Fn(&Excerpt) -> Markup| {
            html! {
                div.sides {
                    @for (cell, output) in self.cells.iter().zip(&texts.outputs) {
                        @if let Some(output) = output { div { p.who { (view.name(&cell.arm)) } (show(output)) } }
                    }
                }
            }
        };
        let identical = self.row.is_some_and(|row| row.identical == Some(true));
        html! {
            @if let Some(at) = marked {
                h4 { "First difference, at character " (number::integer(at as u64)) }
                (sides(&Excerpt::close_up))
            }
            h4 { "Output in round " (round) @if identical { ", the same from both arms" } }
            @if let (true, Some(Some(output))) = (identical, texts.outputs.first()) {
                (output.whole(false))
            } @else {
                (sides(&|output| output.whole(marked.is_some())))
            }
            details.data { summary { "Prompt" } (texts.prompt.whole(false)) }
        }
    }
}

impl Texts {
    fn differ_at_mark(&self) -> bool {
        matches!(&self.outputs[..], [Some(baseline), Some(candidate)] if baseline.parts_from(candidate))
    }
}

fn ratios(row: &Row) -> String {
    let total = row.ratios[Metric::Total].filter(|_| row.concurrency > 1);
    let ratios = [
        ("total rate", total),
        ("decode", row.ratios[Metric::Decode]),
        ("first token", row.ratios[Metric::Ttft]),
        ("end to end", row.ratios[Metric::E2e]),
    ];
    let ratios: Vec<String> =
        ratios.into_iter().filter_map(|(name, ratio)| Some(format!("{name} {}", number::ratio(ratio?)))).collect();
    if ratios.is_empty() {
        "No ratio.".to_owned()
    } else {
        format!("Speed against the baseline: {}.", ratios.join(", "))
    }
}

/// An arm's figures on the case, and what went wrong. A server's message may quote the prompt.
fn side(view: &View, cell: &Cell, private: bool) -> Markup {
    let figures = &cell.figures;
    let answer = match (cell.correct, cell.is_cut_short()) {
        (Some(true), _) => Some("correct"),
        (Some(false), _) => Some("wrong answer"),
        (None, true) => Some("not judged: cut at the token cap"),
        (None, false) => None,
    };
    let parts = [
        figures.decode_tok_s.map(|rate| format!("{} tok/s", number::rate(rate))),
        figures.ttft_s.map(|time| format!("first token after {}", number::seconds(time))),
        figures.output_tokens.map(|tokens| format!("{} tokens", number::integer(tokens))),
        answer.map(str::to_owned),
        (cell.failed > 0).then(|| format!("{} of {} requests failed", cell.failed, cell.requests)),
        cell.skipped.as_ref().map(|reason| format!("skipped: {}", text::shorten(reason, 300))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    html! {
        div {
            p { b { (view.name(&cell.arm)) } " " span.soft { @if parts.is_empty() { "not measured" } (parts.join(" · ")) } }
            @for error in cell.errors.iter().take(if private { 0 } else { 3 }) { pre { span { (text::shorten(error, 300)) } } }
        }
    }
}
