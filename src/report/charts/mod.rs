//! Charts as SVG, for the page and as files of their own. Each is laid out anew for its width, so text keeps its size.

pub(super) mod bars;
mod cases;
mod conversation;
mod front;
mod matrix;
mod measure;
mod notes;
pub(super) mod plot;
mod ratios;
mod sweeps;
mod timeline;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use maud::{Markup, PreEscaped, html};

use self::notes::Notes;
use self::plot::{Canvas, Colour, Plot};
pub(super) use self::plot::{Pen, wrap};
use super::markup;
use super::view::View;
use crate::document::Sheet;
use crate::lists::{distinct, group_by, join};
use crate::model::Kind;
use crate::text;
use crate::verdict::listed;

pub(super) const STYLE: &str = include_str!("chart.css");
/// The page's column, and the same on a 375 px phone.
pub(super) const WIDE: f64 = 840.0;
pub(super) const NARROW: f64 = 343.0;
const PHONE: f64 = 375.0;

#[derive(Debug)]
pub struct Chart {
    /// For `--chart` and file names: its kind, then `-2`, `-3` for further ones.
    pub name: String,
    pub title: String,
    pub(super) subtitle: String,
    pub(super) notes: Notes,
    pub(super) table: Sheet,
    plot: Plot,
    /// What a chart that travels without its page must say of where it comes from.
    credit: Vec<String>,
    /// Of its own file.
    width: f64,
}

/// Every chart that the inputs have data for.
pub fn all(views: &[View]) -> Result<Vec<Chart>> {
    let Gallery { shared, of_views } = Gallery::of(views)?;
    let mut charts: Vec<Chart> = of_views.into_iter().flatten().chain(shared).collect();
    if let Some(view) = views.first() {
        charts.extend(bars::chart(view).map(|chart| Chart { credit: credit(view), ..chart }));
        for chart in &mut charts {
            chart.width = if view.presentation.is_narrow { PHONE } else { WIDE };
            chart.title = view.presentation.title.clone().unwrap_or(std::mem::take(&mut chart.title));
        }
    }
    Ok(charts)
}

/// One chart as a file. With no name it is the first.
pub fn svg(views: &[View], name: Option<&str>) -> Result<String> {
    let charts = all(views)?;
    match (charts.iter().find(|chart| name.is_none_or(|name| chart.name.eq_ignore_ascii_case(name))), name) {
        (Some(chart), _) => Ok(chart.svg()),
        (None, Some(name)) if !charts.is_empty() => {
            bail!(
                "there is no chart `{name}` of these results; {}",
                text::suggest(name, charts.iter().map(|chart| &chart.name))
            )
        }
        (None, _) => {
            bail!("these results hold no figure to draw\n  help: `bench report` without --format shows what failed")
        }
    }
}

pub(super) struct Gallery {
    /// Charts across all inputs.
    pub shared: Vec<Chart>,
    pub of_views: Vec<Vec<Chart>>,
}

impl Gallery {
    pub fn of(views: &[View]) -> Result<Self> {
        let mut of_views = Vec::new();
        for view in views {
            let mut charts = ratios::per_case(view);
            let further_ratios = charts.split_off(charts.len().min(1));
            charts.splice(0..0, conversation::charts(view));
            charts.extend(ratios::overview(std::slice::from_ref(view)));
            charts.extend(absolute(view));
            charts.extend(timeline::chart(view)?);
            charts.extend(further_ratios);
            let place = if view.summary.race.is_some() { 0 } else { charts.len() };
            charts.splice(place..place, front::charts(view));
            charts.iter_mut().for_each(|chart| chart.credit = credit(view));
            of_views.push(charts);
        }
        let mut shared = Vec::new();
        if views.len() > 1 {
            shared.extend(ratios::overview(views));
            let together = View::together(views);
            for mut chart in View::all(together.as_slice(), false, views[0].presentation).iter().flat_map(absolute) {
                chart.name.insert_str(0, "together-");
                chart
                    .notes
                    .say("Arms of different runs did not alternate, so drift between the runs is not cancelled.");
                shared.push(chart);
            }
            let credits =
                views.iter().flat_map(|view| credit(view).into_iter().map(|line| format!("{}: {line}", view.title)));
            let credits: Vec<String> = credits.collect();
            shared.iter_mut().for_each(|chart| chart.credit.clone_from(&credits));
        }
        let mut counts = BTreeMap::new();
        for chart in of_views.iter_mut().flatten().chain(&mut shared) {
            let count = *counts.entry(chart.name.clone()).and_modify(|count| *count += 1).or_insert(1);
            if count > 1 {
                chart.name += &format!("-{count}");
            }
        }
        Ok(Self { shared, of_views })
    }
}

/// The charts of figures, as against ratios: for each workload, those that suit what it varies.
fn absolute(view: &View) -> Vec<Chart> {
    let workloads = group_by(&view.summary.cells, |cell| cell.workload.as_str());
    let of_workload = |(workload, cells): (&str, Vec<_>)| {
        let mut charts = match view.kind(workload) {
            Kind::Matrix => matrix::charts(view, &cells),
            Kind::Conversation => Vec::new(),
            _ => sweeps::charts(view, &cells),
        };
        if charts.is_empty() {
            charts = cases::charts(view, &cells);
        } else if view.kind(workload) == Kind::Matrix {
            charts.extend(cases::acceptance(view, &cells));
        }
        charts
    };
    workloads.into_iter().flat_map(of_workload).collect()
}

fn credit(view: &View) -> Vec<String> {
    let arms = &view.summary.arms;
    let models = distinct(arms.iter().map(|arm| view.model(&arm.name)));
    let model = if models.len() == 1 { models.concat() } else { String::new() };
    let versions = distinct(arms.iter().map(|arm| view.version(&arm.name)));
    let (origin, versions) = match view.is_imported {
        true => (format!("Imported from {}, not measured by bench", view.title), String::new()),
        false => (format!("bench, {}", text::count(view.summary.run.rounds as usize, "round")), listed(&versions)),
    };
    let degraded = view.comparisons().into_iter().filter_map(|comparison| {
        let text = view.text_verdict(comparison).filter(|text| text.is_degraded())?;
        // In a race, other weights are the point, and their cost is shown as a loss.
        let is_shown =
            view.summary.race.is_some() && !text.forbids_a_win && view.arm(&comparison.candidate)?.loss.is_some();
        (!is_shown).then(|| format!("{}: {}", view.name(&comparison.candidate), text.label))
    });
    let warnings = [distinct(degraded), view.warnings()].concat();
    let conditions = join([model, view.machine(arms), versions, view.date(), origin], " · ");
    warnings.iter().map(|warning| format!("Warning: {warning}")).chain([conditions]).collect()
}

/// An arm keeps its colour in every chart. Where the arms outnumber the colours, those of one engine share one.
pub(super) fn colour(view: &View, name: &str) -> Colour {
    let arms = &view.summary.arms;
    let place = arms.iter().position(|arm| arm.name == name).unwrap_or_default();
    if arms.len() == 1 {
        Colour(1)
    } else if arms.len() <= Colour::COUNT {
        let baseline = view.summary.comparisons.first().map(|comparison| &comparison.baseline);
        let baseline = arms.iter().position(|arm| Some(&arm.name) == baseline).unwrap_or_default();
        Colour(if place == baseline { 0 } else { place + usize::from(place < baseline) })
    } else {
        let engines = distinct(arms.iter().map(|arm| &arm.engine));
        Colour(
            1 + engines.iter().position(|&engine| *engine == arms[place].engine).unwrap_or_default()
                % (Colour::COUNT - 1),
        )
    }
}

impl Chart {
    fn new(name: &str, [title, subtitle]: [String; 2], plot: Plot, notes: Notes, table: Sheet) -> Self {
        Self { name: name.to_owned(), title, subtitle, notes, table, plot, credit: Vec::new(), width: WIDE }
    }

    /// The plot alone, for a page that sets the title and notes itself.
    pub(super) fn inline(&self, width: f64, class: &str) -> Markup {
        let mut canvas = Canvas::new(width);
        self.plot.draw(&mut canvas);
        let height = canvas.bottom.ceil();
        html! {
            svg class={ "bench-chart " (class) } viewBox={ "0 0 " (width) " " (height) } role="img"
                aria-label={ (self.title) ". " (self.subtitle) " The figures follow as a table." } { (canvas.finish()) }
        }
    }

    /// A file of its own. It brings its own ground, so it reads on a page of either theme.
    pub fn svg(&self) -> String {
        let (width, margin) = (self.width, if self.width == PHONE { (PHONE - NARROW) / 2.0 } else { 20.0 });
        let mut canvas = Canvas::new(width - 2.0 * margin);
        canvas.paragraph(Pen { size: 17.0, ..Pen::LABEL.bold(true) }, &self.title);
        canvas.paragraph(Pen::LABEL.class("soft"), &self.subtitle);
        canvas.bottom += 12.0;
        self.plot.draw(&mut canvas);
        canvas.bottom += 8.0;
        let notes = self.notes.lines().into_iter().map(|(mark, note)| join([mark, note], ": "));
        notes.chain(self.credit.iter().cloned()).for_each(|note| canvas.paragraph(Pen::SMALL, &note));
        let height = (canvas.bottom + 2.0 * margin).ceil();
        markup::finish(html! {
            svg."bench-chart" xmlns="http://www.w3.org/2000/svg" width=(width) height=(height)
                viewBox={ "0 0 " (width) " " (height) } role="img" {
                title { (self.title) }
                desc { (self.subtitle) }
                style { (PreEscaped(STYLE)) }
                rect.paper width=(width) height=(height) rx="8" {}
                g transform={ "translate(" (margin) " " (margin) ")" } { (canvas.finish()) }
            }
        })
    }
}
