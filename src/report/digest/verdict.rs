//! A workload's ratios across cases, and who won, if anyone did.

use super::workload::Workload;
use crate::document::{Block, Document, Field, MISSING, Table, Tone, name, share};
use crate::lists::{distinct, group_by, join};
use crate::model::{Comparison, Flag, Metric};
use crate::text::count;
use crate::verdict::{Conclusion, Count, Figures, Verdict, number};

pub fn add(document: &mut Document, workload: &Workload) {
    match workload.comparisons[..] {
        [] => {}
        [comparison] => one_candidate(document, workload, comparison),
        _ => many_candidates(document, workload),
    }
    let sentences = join([answers(workload)].into_iter().chain(cautions(workload)), " ");
    if !sentences.is_empty() {
        document.push(Block::Text(sentences));
    }
}

fn one_candidate<'a>(document: &mut Document, workload: &Workload<'a>, comparison: &'a Comparison) {
    let view = workload.view;
    let conclusions: Vec<Conclusion> = view.conclusions(comparison).collect();
    let lead = &conclusions[0];
    if conclusions.iter().any(|conclusion| conclusion.figures.is_some()) {
        let title = format!("{} vs {}", name(&lead.candidate), name(&lead.baseline));
        document.table(across_cases(Table::of(&conclusions).text(&title, |it| it.metric.definition().title)));
    }
    document.push(Block::Verdict(sentence(lead)));
    let text = view.text_verdict(comparison).map(|text| text.sentence).unwrap_or_default();
    let identical = view
        .identical(comparison)
        .map(|Count { count: same, of }| format!("Identical output on {same} of {}.", count(of, "case")));
    let sentences = join([lead.notes(), text, identical.unwrap_or_default(), view.explanation(lead)], " ");
    if !sentences.is_empty() {
        document.push(Block::Text(sentences));
    }
}

fn many_candidates(document: &mut Document, workload: &Workload) {
    let view = workload.view;
    let standings = view.standings(&workload.comparisons);
    let demotions: Vec<(&str, String)> = standings.iter().map(|it| (it.arm, it.demotion())).collect();
    for (metric, leads) in group_by(standings.into_iter().filter_map(|it| it.lead), |lead| lead.metric) {
        let table = Table::of(&leads).text(&format!("Ranked by {}", metric.definition().title), |lead| {
            format!("{} vs {}", name(&lead.candidate), name(&lead.baseline))
        });
        let identical =
            |lead: &Conclusion| view.identical(lead.comparison).map_or(MISSING.to_owned(), |it| share(it.count, it.of));
        let end_to_end = |lead: &Conclusion| number::ratio(lead.comparison.ratios[Metric::E2e].geomean);
        document.table(
            across_cases(table)
                .when(metric != Metric::E2e, |table| table.figure("End to end", end_to_end))
                .figure("Identical", identical),
        );
        let remarks = |lead: &Conclusion| {
            let no_interval = (lead.verdict == Verdict::NoInterval).then(|| NO_INTERVAL.to_owned());
            let text = view.text_verdict(lead.comparison).map(|text| text.sentence);
            let demotion =
                demotions.iter().find(|(arm, _)| *arm == lead.comparison.candidate).map(|(_, why)| why.clone());
            let among_several = lead.reason().filter(|_| matches!(lead.verdict, Verdict::OneOfSeveral(_)));
            let among_several = among_several.map(|reason| format!("No winner: {reason}."));
            join(
                [no_interval, among_several, demotion, Some(lead.notes()), text, Some(view.explanation(lead))]
                    .into_iter()
                    .flatten(),
                " ",
            )
        };
        let alike = group_by(&leads, |lead| remarks(lead)).into_iter().filter(|(remarks, _)| !remarks.is_empty());
        let items: Vec<String> = alike
            .map(|(remarks, leads)| {
                format!("{}: {remarks}", join(leads.iter().map(|lead| name(&lead.candidate)), ", "))
            })
            .collect();
        if !items.is_empty() {
            document.push(Block::List(items));
        }
    }
}

const NO_INTERVAL: &str = "No winner can be named: the ratio has no interval, which takes two complete rounds.";

fn across_cases<'a, 'c>(table: Table<'a, Conclusion<'c>>) -> Table<'a, Conclusion<'c>> {
    let shown = |conclusion: &Conclusion, show: fn(&Figures) -> String| {
        conclusion.figures.as_ref().map_or(MISSING.to_owned(), show)
    };
    table
        .figure("Geomean", |it| shown(it, |figures| number::ratio(figures.geomean_x)))
        .figure("95%\ninterval", Conclusion::interval)
        .figure("Median", |it| shown(it, |figures| number::ratio(figures.median_x)))
        .figure("Range", |it| {
            shown(it, |figures| number::range(figures.n, [figures.worst.x, figures.best.x].map(number::ratio)))
        })
        .figure("Cases", |it| it.counted.len().to_string())
        .text("Verdict", |it| match it.verdict {
            Verdict::NoRatio | Verdict::NoInterval => MISSING.into(),
            verdict => tone(verdict).on(verdict.label()),
        })
}

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Faster => Tone::Good,
        Verdict::Slower | Verdict::Degraded => Tone::Bad,
        Verdict::NoRatio | Verdict::DegradedBaseline | Verdict::Incomplete => Tone::Doubt,
        _ => Tone::Plain,
    }
}

fn sentence(lead: &Conclusion) -> Field {
    let (candidate, baseline) = (name(&lead.candidate), name(&lead.baseline));
    let (title, reason) = (lead.metric.definition().title, lead.reason().unwrap_or_default());
    let figures = lead.figures.as_ref();
    let [geomean, median] = [figures.map(|it| it.geomean_x), figures.map(|it| it.median_x)].map(number::ratio);
    tone(lead.verdict).on(match lead.verdict {
        Verdict::Faster | Verdict::Slower => format!(
            "{candidate} is {} than {baseline} on {title}: geomean {geomean} (95% interval {}), median {median}.",
            lead.verdict.label(),
            lead.interval()
        ),
        Verdict::Degraded | Verdict::DegradedBaseline | Verdict::Incomplete => {
            format!("No claim of speed for {candidate}: {reason}.")
        }
        Verdict::NoRatio | Verdict::Imported => format!("No winner: {reason}."),
        Verdict::NoInterval => NO_INTERVAL.to_owned(),
        Verdict::TooFewRounds => format!("Too few rounds to tell {geomean} on {title} from noise; raise --rounds."),
        Verdict::IncludesOne | Verdict::OneOfSeveral(_) | Verdict::AgainstTheClock => {
            format!("No clear winner on {title}: {geomean}, and {reason}.")
        }
    })
}

/// `Correct: ours 14/16, base 13/15 (1 not judged: cut at the token cap).`
fn answers(workload: &Workload) -> String {
    let of = |arm: &&str| {
        let answers = workload.view.answers(workload.cells_of(arm));
        let cut = (answers.cut_short > 0).then(|| format!("({} not judged: cut at the token cap)", answers.cut_short));
        let parts = [answers.correct.map(|it| share(it.count, it.of)), cut];
        parts.iter().any(Option::is_some).then(|| join([name(arm)].into_iter().chain(parts.into_iter().flatten()), " "))
    };
    let arms = join(workload.arms.iter().filter_map(of), ", ");
    if arms.is_empty() { arms } else { format!("Correct: {arms}.") }
}

/// The flags of whole comparisons.
pub fn cautions(workload: &Workload) -> Vec<String> {
    let caution = |flag: Flag| {
        let flagged = workload.comparisons.iter().filter(|comparison| comparison.flags.contains(&flag));
        let arms = join(flagged.map(|comparison| name(&comparison.candidate)), ", ");
        format!("Caution, {} ({arms}): {}", flag.name(), flag.explain())
    };
    distinct(workload.comparisons.iter().flat_map(|it| it.flags.iter().copied())).into_iter().map(caution).collect()
}
