//! A candidate against its baseline: case by case, and all comparisons at a glance.

use super::Chart;
use super::notes::{Notes, failures};
use super::plot::dots::{self, Dots, Key, Mark};
use super::plot::{Axis, Colour, Plot, Shape, Spacing};
use crate::document::Sheet;
use crate::lists::{group_by, join};
use crate::model::{Comparison, Flag, Kind, Metric, MetricUnit, Row};
use crate::report::view::View;
use crate::verdict::number;
use crate::verdict::{Conclusion, Figures, Verdict, as_sentence, flag_names};

const CHARTS: usize = 8;
const ROWS: usize = 40;

pub fn per_case(view: &View) -> Vec<Chart> {
    let comparisons = view.comparisons();
    let mut charts: Vec<Chart> =
        comparisons.iter().filter_map(|comparison| of_comparison(view, comparison)).take(CHARTS).collect();
    if let Some(last) = charts.get_mut(CHARTS - 1).filter(|_| comparisons.len() > CHARTS) {
        last.notes.say(format!("The first {CHARTS} of {} comparisons are drawn case by case.", comparisons.len()));
    }
    charts
}

fn summed_up(figures: &Figures) -> Mark {
    Mark {
        value: Some(figures.geomean_x),
        interval: figures.low.zip(figures.high).map(Into::into),
        is_noisy: false,
        text: number::ratio(figures.geomean_x),
    }
}

fn plain(ratio: Option<f64>) -> Mark {
    Mark { value: ratio, text: number::ratio(ratio), ..Mark::default() }
}

fn of_comparison<'a>(view: &View<'a>, comparison: &'a Comparison) -> Option<Chart> {
    let conclusions: Vec<Conclusion> =
        view.conclusions(comparison).filter(|it| it.metric != Metric::Conversation).take(2).collect();
    let main = conclusions
        .first()
        .filter(|conclusion| comparison.rows.iter().any(|row| row.ratios[conclusion.metric].is_some()))?;
    let mut notes = Notes::default();
    let mut rows = case_rows(view, comparison, &conclusions, &mut notes);
    let total = |name: &str, mark: fn(&Figures) -> Mark| {
        let marks =
            conclusions.iter().map(|conclusion| conclusion.figures.as_ref().map_or(plain(None), mark)).collect();
        dots::Row { label: name.into(), marks, summary: true, faint: false }
    };
    rows.extend([total("Median", |figures| plain(Some(figures.median_x))), total("Geomean", summed_up)]);
    notes.say(legend(&rows, conclusions.iter().any(|it| it.verdict == Verdict::TooFewRounds)));
    if !main.reservations().is_empty() {
        notes.say(as_sentence(main.reservations()));
    }
    view.text_verdict(comparison).into_iter().for_each(|text| notes.say(text.sentence));
    let model = view.conditions(comparison).model;
    let key = |(index, conclusion): (usize, &Conclusion)| Key {
        name: conclusion.metric.definition().heading.to_owned(),
        colour: Colour(index + 1),
        shape: [Shape::Dot, Shape::Diamond][index],
    };
    let axis = Axis::new("Speed against the baseline", Spacing::Ratio);
    let plot = Plot::Dots(Dots { axis, keys: conclusions.iter().enumerate().map(key).collect(), rows });
    let needs_model = view.has_several_models && view.summary.comparisons.len() > 1;
    let scope = if needs_model { &model } else { "case by case" };
    let title = format!("{} against {}, {scope}", main.candidate, main.baseline);
    let reading = match main.verdict {
        Verdict::DegradedBaseline => {
            format!("The text of {} is degraded, so these ratios are not of the same work.", main.baseline)
        }
        Verdict::Degraded => {
            format!("The text of {} is degraded, so these ratios are not of the same work.", main.candidate)
        }
        Verdict::Incomplete => format!("No claim of speed: {}.", main.reason().unwrap_or_default()),
        _ => format!("Right of the 1× line, {} is faster.", main.candidate),
    };
    let subtitle = format!("{}. {reading}", join([&model, &format!("{} workload", comparison.workload)], ", "));
    Some(Chart::new("ratio", [title, subtitle], plot, notes, table(view, comparison, &conclusions)))
}

/// A row for each case, with a mark for each conclusion's metric and an interval for the first.
fn case_rows(view: &View, comparison: &Comparison, conclusions: &[Conclusion], notes: &mut Notes) -> Vec<dots::Row> {
    let main = &conclusions[0];
    // A flag on every row says nothing about any one of them.
    let is_common =
        |flag: &Flag| comparison.rows.len() > 1 && comparison.rows.iter().all(|row| row.flags.clone().contains(flag));
    let mut common = comparison.rows.first().map(|row| row.flags.clone()).unwrap_or_default();
    common.retain(|flag| *flag != Flag::Derived && is_common(flag));
    common.iter().for_each(|flag| notes.say(format!("In every case: {}", flag.explain())));
    let mut rows = Vec::new();
    for row in shown_rows(view, comparison, main.metric, notes) {
        let mut remarks = failures(view.sides(comparison, row).into_iter().flatten());
        if view.only_the_baseline_is_right(comparison, row) {
            remarks.push(format!("{} answered wrongly where {} was right.", main.candidate, main.baseline));
        }
        let reason =
            |conclusion: &Conclusion| conclusion.left_out.iter().find(|one| one.case == row.case).map(|one| one.reason);
        let omissions = conclusions
            .iter()
            .filter_map(|conclusion| Some((reason(conclusion)?, conclusion.metric.definition().title)));
        for (reason, omissions) in group_by(omissions, |omission| omission.0) {
            let metrics = join(omissions.into_iter().map(|omission| omission.1), " or ");
            remarks.push(format!("Not counted in the median and geomean of {metrics}: {reason}."));
        }
        let mut flags = row.flags.clone();
        flags.retain(|flag| *flag != Flag::Derived && !common.contains(flag));
        let label = notes.label(view, view.row_title(comparison, &row.case), flags, &remarks);

        let mut marks: Vec<Mark> = conclusions.iter().map(|conclusion| plain(row.ratios[conclusion.metric])).collect();
        marks[0].interval = view.case_interval(comparison, row, main.metric);
        rows.push(dots::Row { label, marks, summary: false, faint: reason(main).is_some() });
    }
    if rows.iter().any(|row| row.marks[0].interval.is_some()) {
        for mark in rows.iter_mut().map(|row| &mut row.marks[0]) {
            mark.is_noisy = mark.value.is_some() && mark.interval.is_none();
        }
    }
    if rows.iter().any(|row| row.marks[0].is_noisy) {
        notes.say("A dotted bar across the chart marks a case that was too noisy for an interval.");
    }
    rows
}

fn legend(rows: &[dots::Row], has_too_few_rounds: bool) -> &'static str {
    if rows.iter().flat_map(|row| &row.marks).any(|mark| mark.interval.is_some()) {
        "Bars are 95% intervals over rounds; one that reaches the edge goes on beyond it. Ratios are rounded down."
    } else if has_too_few_rounds {
        "There were too few rounds for an interval that says anything. Ratios are rounded down."
    } else {
        "There are no intervals: they need the figures of two rounds or more. Ratios are rounded down."
    }
}

/// Tasks from best to worst; a sweep keeps its order. Of too many rows, an even sample with both ends.
fn shown_rows<'a>(view: &View, comparison: &'a Comparison, metric: Metric, notes: &mut Notes) -> Vec<&'a Row> {
    let mut rows: Vec<&Row> = comparison.rows.iter().collect();
    let is_variant = |row: &&Row| {
        view.cell(&comparison.workload, &row.case, &comparison.candidate).is_some_and(|cell| cell.case != cell.task)
    };
    if rows.len() > ROWS
        || !rows.iter().any(is_variant) && !matches!(view.kind(&comparison.workload), Kind::Agent | Kind::Conversation)
    {
        rows.sort_by(|a, b| b.ratios[metric].unwrap_or(0.0).total_cmp(&a.ratios[metric].unwrap_or(0.0)));
    }
    if rows.len() <= ROWS {
        return rows;
    }
    let all = rows.len();
    rows.retain(|row| row.ratios[metric].is_some());
    let shown = rows.len().min(ROWS);
    notes.say(format!("{shown} of {all} cases are shown, evenly spaced from the best to the worst. The totals are not limited to them."));
    (0..shown).map(|index| rows[index * (rows.len() - 1) / (shown - 1).max(1)]).collect()
}

fn table(view: &View, comparison: &Comparison, conclusions: &[Conclusion]) -> Sheet {
    let mut head = vec!["Case".to_owned()];
    for conclusion in conclusions {
        let metric = conclusion.metric.definition();
        let unit = if metric.unit == MetricUnit::Seconds { String::new() } else { format!(", {}", metric.unit.name()) };
        head.extend([&conclusion.baseline, &conclusion.candidate].map(|arm| format!("{arm}: {}{unit}", metric.title)));
        head.push("Ratio".to_owned());
        head.extend((conclusion.metric == Metric::Decode).then(|| "95% interval".to_owned()));
    }
    head.extend(["Identical", "Flags"].map(str::to_owned));
    let line = |row: &Row| {
        let mut line = vec![view.row_title(comparison, &row.case)];
        for metric in conclusions.iter().map(|conclusion| conclusion.metric) {
            line.extend([&comparison.baseline, &comparison.candidate].map(|arm| {
                let value = view.cell(&comparison.workload, &row.case, arm).and_then(|cell| metric.of(&cell.figures));
                number::of_metric(metric, value)
            }));
            line.push(number::ratio(row.ratios[metric]));
            let interval = crate::verdict::useful_interval(row.decode_low, row.decode_high);
            line.extend(
                (metric == Metric::Decode)
                    .then(|| number::interval(interval.map(|it| it[0]), interval.map(|it| it[1]))),
            );
        }
        line.extend([number::yes_or_no(row.identical).to_owned(), flag_names(&row.flags.clone())]);
        line
    };
    Sheet::of_rows(&head, comparison.rows.iter().map(line))
}

/// The main figure of every comparison, where there is more than one.
pub fn overview(views: &[View]) -> Option<Chart> {
    let leads = views.iter().flat_map(|view| {
        let workloads = group_by(view.comparisons(), |comparison| &comparison.workload);
        workloads.into_iter().flat_map(move |(_, comparisons)| view.ranking(&comparisons)).map(move |lead| (view, lead))
    });
    let mut conclusions: Vec<(&View, Conclusion)> = leads.filter(|(_, lead)| lead.figures.is_some()).collect();
    if conclusions.len() < 2
        || views.len() > 1 && conclusions.iter().all(|(view, _)| view.title == conclusions[0].0.title)
    {
        return None;
    }
    let mut notes = Notes::default();
    notes.cut(&mut conclusions, 60, "comparisons");
    let parts = |(view, lead): &(&View, Conclusion)| {
        let pair = format!("{} against {}", lead.candidate, lead.baseline);
        let model = view.conditions(lead.comparison).model;
        [pair, model, lead.comparison.workload.clone(), lead.metric.definition().heading.to_owned(), view.title.clone()]
    };
    let first = parts(&conclusions[0]);
    let varies: Vec<bool> = (0..first.len())
        .map(|index| conclusions.iter().any(|conclusion| parts(conclusion)[index] != first[index]))
        .collect();
    let select = |parts: [String; 5], varying: bool| {
        join(parts.iter().zip(&varies).filter(|(_, varies)| **varies == varying).map(|(part, _)| part), " · ")
    };

    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for conclusion @ (view, lead) in &conclusions {
        let Some(figures) = &lead.figures else { continue };
        let name = select(parts(conclusion), true);
        let remarks = [
            (view.is_imported && views.len() > 1, "Imported, not measured by bench."),
            (!view.warnings_about(lead).is_empty(), "Warnings bear on this comparison; its claim states them."),
        ];
        let mut remarks: Vec<String> =
            remarks.iter().filter(|remark| remark.0).map(|remark| remark.1.to_owned()).collect();
        remarks.extend(view.text_verdict(lead.comparison).map(|text| format!("{}.", text.label)));
        remarks.extend((!lead.reservations().is_empty()).then(|| as_sentence(lead.reservations())));
        let marks = vec![summed_up(figures), plain(Some(figures.median_x))];
        rows.push(dots::Row {
            label: notes.label(view, name.clone(), [], &remarks),
            marks,
            faint: !lead.verdict.is_of_same_work(),
            summary: false,
        });
        let ratios = [figures.geomean_x, figures.median_x, figures.worst.x, figures.best.x].map(number::ratio);
        lines.push(
            [name, figures.n.to_string(), number::interval(figures.low, figures.high)]
                .into_iter()
                .chain(ratios)
                .collect(),
        );
    }
    notes.say(legend(&rows, conclusions.iter().any(|(_, lead)| lead.verdict == Verdict::TooFewRounds)));
    let keys = [("Geomean", 1, Shape::Dot), ("Median", 0, Shape::Ring)].map(|(name, colour, shape)| Key {
        name: name.to_owned(),
        colour: Colour(colour),
        shape,
    });
    let plot =
        Plot::Dots(Dots { axis: Axis::new("Speed against the baseline", Spacing::Ratio), keys: keys.into(), rows });
    let table = Sheet::of_rows(&["Comparison", "Cases", "95% interval", "Geomean", "Median", "Worst", "Best"], lines);
    let reading = match conclusions.iter().any(|(_, lead)| lead.verdict == Verdict::Degraded) {
        true => "A ratio above 1× favours the candidate, unless its text is degraded.",
        false => "Right of the 1× line, the candidate is faster.",
    };
    let subtitle = join([&select(first, false), reading], ". ");
    Some(Chart::new("overview", ["Every comparison".to_owned(), subtitle], plot, notes, table))
}
