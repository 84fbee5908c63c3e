//! A candidate against its baseline: case by case, and all comparisons at a glance.

use super::Chart;
use super::notes::{Notes, failures};
use super::plot::dots::{self, Dots, Key, Mark};
use super::plot::{Axis, Colour, Plot, Shape, Spacing};
use crate::analysis::ratios_over;
use crate::lists::{group_by, join};
use crate::model::{Comparison, Flag, Metric, Row};
use crate::report::claims::{self, Claim, Figures, ratio_text};
use crate::report::number;
use crate::report::view::{Sheet, View, flag_names};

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

fn heading(metric: Metric) -> String {
    let name = match metric {
        Metric::Decode => "Decode",
        Metric::Ttft => "First token",
        Metric::Total => "Total rate",
        _ => "End to end",
    };
    name.to_owned()
}

fn summed_up(figures: &Figures) -> Mark {
    Mark {
        value: Some(figures.geomean_x),
        interval: figures.low.zip(figures.high).map(Into::into),
        text: ratio_text(figures.geomean_x),
    }
}

fn plain(ratio: Option<f64>) -> Mark {
    Mark { value: ratio, interval: None, text: ratio_text(ratio) }
}

fn of_comparison(view: &View, comparison: &Comparison) -> Option<Chart> {
    let claims: Vec<Claim> =
        claims::metrics(comparison).into_iter().take(2).map(|metric| Claim::new(view, comparison, metric)).collect();
    let main = claims.first().filter(|claim| comparison.rows.iter().any(|row| row.ratio(claim.metric).is_some()))?;
    let mut notes = Notes::default();
    let mut rows = case_rows(view, comparison, &claims, &mut notes);
    let total = |name: &str, mark: fn(&Figures) -> Mark| {
        let marks = claims.iter().map(|claim| claim.measured.as_ref().map_or(plain(None), mark)).collect();
        dots::Row { label: name.into(), marks, summary: true, faint: false }
    };
    rows.extend([total("Median", |figures| plain(Some(figures.median_x))), total("Geomean", summed_up)]);
    notes.say(legend(&rows));

    let key = |(index, claim): (usize, &Claim)| Key {
        name: heading(claim.metric),
        colour: Colour(index + 1),
        shape: [Shape::Dot, Shape::Diamond][index],
    };
    let axis = Axis::new("Speed against the baseline", Spacing::Ratio);
    let plot = Plot::Dots(Dots { axis, keys: claims.iter().enumerate().map(key).collect(), rows });
    let needs_model = view.has_several_models() && view.summary.comparisons.len() > 1;
    let scope = if needs_model { &main.conditions.model } else { "case by case" };
    let title = format!("{} against {}, {scope}", main.candidate, main.baseline);
    let subtitle = format!(
        "{}. Right of the 1× line, {} is faster.",
        join([&main.conditions.model, &format!("{} workload", main.workload)], ", "),
        main.candidate
    );
    Some(Chart::new("ratio", [title, subtitle], plot, notes, table(view, comparison, &claims)))
}

/// A row for each case, with a mark for each claim's metric and an interval for the first.
fn case_rows(view: &View, comparison: &Comparison, claims: &[Claim], notes: &mut Notes) -> Vec<dots::Row> {
    let main = &claims[0];
    // A flag on every row says nothing about any one of them.
    let is_common =
        |flag: &Flag| comparison.rows.len() > 1 && comparison.rows.iter().all(|row| row.flags.contains(flag));
    let (common, marked): (Vec<Flag>, Vec<Flag>) =
        Flag::ALL.into_iter().filter(|&flag| flag != Flag::Derived).partition(is_common);
    common.iter().for_each(|flag| notes.say(format!("In every case: {}", flag.explain())));

    let mut rows = Vec::new();
    for row in shown_rows(view, comparison, main.metric, notes) {
        let cells =
            [&comparison.baseline, &comparison.candidate].map(|arm| view.cell(&comparison.workload, &row.case, arm));
        let mut remarks = failures(cells.into_iter().flatten());
        if cells.map(|cell| cell?.correct) == [Some(true), Some(false)] {
            remarks.push(format!("{} answered wrongly where {} was right.", main.candidate, main.baseline));
        }
        let reason = |claim: &Claim| claim.left_out.iter().find(|one| one.case == row.case).map(|one| one.reason);
        let omissions = claims.iter().filter_map(|claim| Some((reason(claim)?, claim.metric.definition().title)));
        for (reason, omissions) in group_by(omissions, |omission| omission.0) {
            let metrics = join(omissions.into_iter().map(|omission| omission.1), " or ");
            remarks.push(format!("Not counted in the median and geomean of {metrics}: {reason}."));
        }
        let flags = row.flags.iter().filter(|flag| marked.contains(flag));
        let label = notes.label(view.row_title(comparison, &row.case), flags, &remarks);

        let mut marks: Vec<Mark> = claims.iter().map(|claim| plain(row.ratio(claim.metric))).collect();
        let own = ratios_over(&view.summary, comparison, main.metric, |other| other.case == row.case);
        marks[0].interval = own.low.zip(own.high).map(Into::into);
        rows.push(dots::Row { label, marks, summary: false, faint: reason(main).is_some() });
    }
    rows
}

fn legend(rows: &[dots::Row]) -> &'static str {
    if rows.iter().flat_map(|row| &row.marks).any(|mark| mark.interval.is_some()) {
        "Bars are 95% intervals over rounds; one that reaches the edge goes on beyond it. Ratios are rounded down."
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
    if rows.len() > ROWS || !rows.iter().any(is_variant) && comparison.workload != "agent" {
        rows.sort_by(|a, b| b.ratio(metric).unwrap_or(0.0).total_cmp(&a.ratio(metric).unwrap_or(0.0)));
    }
    if rows.len() <= ROWS {
        return rows;
    }
    let all = rows.len();
    rows.retain(|row| row.ratio(metric).is_some());
    let shown = rows.len().min(ROWS);
    notes.say(format!("{shown} of {all} cases are shown, evenly spaced from the best to the worst. The totals are not limited to them."));
    (0..shown).map(|index| rows[index * (rows.len() - 1) / (shown - 1).max(1)]).collect()
}

fn table(view: &View, comparison: &Comparison, claims: &[Claim]) -> Sheet {
    let mut head = vec!["Case".to_owned()];
    for claim in claims {
        let metric = claim.metric.definition();
        let unit = if metric.unit == "s" { String::new() } else { format!(", {}", metric.unit) };
        head.extend([&claim.baseline, &claim.candidate].map(|arm| format!("{arm}: {}{unit}", metric.title)));
        head.push("Ratio".to_owned());
        head.extend((claim.metric == Metric::Decode).then(|| "95% interval".to_owned()));
    }
    head.extend(["Identical", "Flags"].map(str::to_owned));
    let line = |row: &Row| {
        let mut line = vec![view.row_title(comparison, &row.case)];
        for metric in claims.iter().map(|claim| claim.metric) {
            line.extend([&comparison.baseline, &comparison.candidate].map(|arm| {
                let value = view.cell(&comparison.workload, &row.case, arm).and_then(|cell| metric.of(&cell.figures));
                number::of_metric(metric, value)
            }));
            line.push(ratio_text(row.ratio(metric)));
            line.extend((metric == Metric::Decode).then(|| number::interval(row.decode_low, row.decode_high)));
        }
        line.extend([number::yes_or_no(row.identical).to_owned(), flag_names(&row.flags)]);
        line
    };
    Sheet { head, rows: comparison.rows.iter().map(line).collect() }
}

/// The main figure of every comparison, where there is more than one.
pub fn overview(views: &[View]) -> Option<Chart> {
    let main_claim = |view, comparison| Claim::new(view, comparison, claims::metrics(comparison)[0]);
    let claims = views
        .iter()
        .flat_map(|view| view.comparisons().into_iter().map(move |comparison| main_claim(view, comparison)));
    let mut claims: Vec<Claim> = claims.filter(|claim| claim.measured.is_some()).collect();
    if claims.len() < 2 || views.len() > 1 && claims.iter().all(|claim| claim.source == claims[0].source) {
        return None;
    }
    let mut notes = Notes::default();
    notes.cut(&mut claims, 60, "comparisons");
    let parts = |claim: &Claim| {
        let pair = format!("{} against {}", claim.candidate, claim.baseline);
        [pair, claim.conditions.model.clone(), claim.workload.clone(), heading(claim.metric), claim.source.clone()]
    };
    let first = parts(&claims[0]);
    let varies: Vec<bool> =
        (0..first.len()).map(|index| claims.iter().any(|claim| parts(claim)[index] != first[index])).collect();
    let select = |parts: [String; 5], varying: bool| {
        join(parts.iter().zip(&varies).filter(|(_, varies)| **varies == varying).map(|(part, _)| part), " · ")
    };

    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for (claim, figures) in claims.iter().filter_map(|claim| Some((claim, claim.measured.as_ref()?))) {
        let name = select(parts(claim), true);
        let remarks = [
            (claim.imported && views.len() > 1, "Imported, not measured by bench."),
            (!claim.warnings.is_empty(), "Warnings bear on this comparison; its claim states them."),
        ];
        let remarks: Vec<String> = remarks.iter().filter(|remark| remark.0).map(|remark| remark.1.to_owned()).collect();
        let marks = vec![summed_up(figures), plain(Some(figures.median_x))];
        rows.push(dots::Row { label: notes.label(name.clone(), [], &remarks), marks, ..Default::default() });
        let ratios = [figures.geomean_x, figures.median_x, figures.worst.x, figures.best.x].map(ratio_text);
        lines.push(
            [name, figures.n.to_string(), number::interval(figures.low, figures.high)]
                .into_iter()
                .chain(ratios)
                .collect(),
        );
    }
    notes.say(legend(&rows));
    let keys = [("Geomean", 1, Shape::Dot), ("Median", 0, Shape::Ring)].map(|(name, colour, shape)| Key {
        name: name.to_owned(),
        colour: Colour(colour),
        shape,
    });
    let plot =
        Plot::Dots(Dots { axis: Axis::new("Speed against the baseline", Spacing::Ratio), keys: keys.into(), rows });
    let table = Sheet::new(&["Comparison", "Cases", "95% interval", "Geomean", "Median", "Worst", "Best"], lines);
    let subtitle = join([select(first, false), "Right of the 1× line, the candidate is faster.".to_owned()], ". ");
    Some(Chart::new("overview", ["Every comparison".to_owned(), subtitle], plot, notes, table))
}
