//! The one way into every format.

use std::io::Write;

use anyhow::{Result, bail};
use serde_json::Value;

use super::charts::{self, Chart};
use super::digest::Reader;
use super::embed::Host;
use super::format::Format;
use super::stamp::{Stamp, VERSION};
use super::subject::{Origin, Subject};
use super::terminal::Terminal;
use super::view::View;
use super::{
    Entry, Options, Presentation, Source, card, claim, csv, digest, headline, issue, markdown, page, replies, shield,
};
use crate::analysis::Definitions;
use crate::document::Document;
use crate::formats::series::{self, Measured, Request};
use crate::formats::{self, Published};
use crate::model::Summary;
use crate::store::Run;
use crate::{hash, text};

/// Inputs with all that is derived from them, ready to be written in any format.
pub struct Report<'a> {
    pub(super) subjects: Vec<Subject<'a>>,
    pub(super) definitions: Definitions,
    pub(super) presentation: Presentation,
    pub(super) is_private: bool,
    pub terminal: Terminal,
    /// A table that is only looked at needs none.
    pub is_stamped: bool,
}

impl<'a> Report<'a> {
    pub fn new(
        sources: &'a [Source],
        definitions: Definitions,
        is_private: bool,
        presentation: Presentation,
    ) -> Result<Self> {
        let derive = |source| match &presentation.baseline {
            Some(baseline) => Subject::derive_against(source, definitions, baseline),
            None => Subject::derive(source, definitions),
        };
        let subjects: Vec<Subject> = sources.iter().map(derive).collect::<Result<_>>()?;
        presentation.check(&subjects)?;
        Ok(Self { definitions, presentation, ..Self::of_subjects(subjects, is_private) })
    }

    pub(super) fn of_subjects(mut subjects: Vec<Subject<'a>>, is_private: bool) -> Self {
        for subject in subjects.iter_mut().filter(|_| is_private) {
            subject.hide_texts();
        }
        let (definitions, terminal, presentation) = (Definitions::TODAY, Terminal::default(), Presentation::default());
        Self { subjects, definitions, presentation, is_private, terminal, is_stamped: true }
    }

    /// Of a run whose records are withheld.
    pub fn of_figures(summary: Summary, presentation: Presentation) -> Result<Self> {
        let subjects = vec![Subject::new(Origin::Summary, summary)];
        presentation.check(&subjects)?;
        Ok(Self { presentation, ..Self::of_subjects(subjects, true) })
    }

    /// What a list of runs says of the first input.
    pub fn entry(&self) -> Entry {
        Entry::of_run(&self.views_for_readers()[0])
    }

    /// The arms' replies to one case.
    pub fn replies(&self, case: &str) -> Result<String> {
        let views = self.views();
        let texts: Result<Vec<String>> =
            views.iter().map(|view| replies::render(view, case, views.len() > 1)).collect();
        Ok(texts?.join("\n"))
    }

    pub(super) fn views(&self) -> Vec<View<'_>> {
        View::all(&self.subjects, self.is_private, &self.presentation)
    }

    /// For sentences and pictures, whose readers know the engines and not the arms' ids.
    fn views_for_readers(&self) -> Vec<View<'_>> {
        let mut views = self.views();
        for view in views.iter_mut().filter(|view| !view.is_imported && view.summary.race.is_none()) {
            view.results.names = self.presentation.names_with_engines(view.summary);
        }
        views
    }

    /// Each run, with its summary.
    pub fn runs(&self) -> impl Iterator<Item = (&'a Run, &Summary)> {
        self.subjects.iter().filter_map(|subject| match subject.origin {
            Origin::Run(run) => Some((run, &subject.summary)),
            _ => None,
        })
    }

    pub fn render(&self, format: Format, options: &Options) -> Result<String> {
        let stamp = self.stamp(format, options).filter(|_| !format.is_plain_data());
        if format.is_json()
            && let Some(stamp) = stamp
        {
            let mut report = self.json(format, options)?;
            let owner = if format == Format::Claims { &mut report } else { &mut report["provenance"] };
            owner["stamp"] = stamp.to_string().into();
            return Ok(text::json(&report));
        }
        let body = self.body(format, options)?;
        Ok(match stamp {
            Some(stamp) => stamp.put_on(body),
            None => body,
        })
    }

    /// [`Self::render`], which never holds the whole of a summary's JSON.
    pub fn write(&self, format: Format, options: &Options, out: &mut dyn Write) -> Result<()> {
        if format != Format::Json {
            return Ok(out.write_all(self.render(format, options)?.as_bytes())?);
        }
        self.need_runs(format)?;
        match &self.runs().map(|(_, summary)| summary).collect::<Vec<_>>()[..] {
            [summary] => text::write_json(out, summary),
            several => text::write_json(out, &several),
        }
    }

    /// The report as it stands between the markers of a README or a page.
    pub fn embedded(&self, host: &Host, format: Format, options: &Options) -> Result<String> {
        let report = match format {
            Format::Markdown if host.is_html() => markdown::draw_html(&self.document(Reader::Public)),
            Format::Table => host.fit(&self.terminal.draw(&self.document(Reader::Public)), format)?,
            Format::Markdown => return host.fit(&self.render(format, options)?, format),
            _ => host.fit(&self.body(format, options)?, format)?,
        };
        Ok(report + &self.stamp(format, options).map(|stamp| stamp.comment() + "\n").unwrap_or_default())
    }

    pub fn charts(&self) -> Result<Vec<Chart>> {
        charts::all(&self.views_for_readers())
    }

    /// The name of every chart, with the file that [`Self::render`] would give for it.
    pub fn chart_files(&self) -> Result<Vec<(String, String)>> {
        let file = |chart: Chart| {
            let options = Options { chart: Some(chart.name.clone()), ..Options::default() };
            let svg = self.stamp(Format::Svg, &options).map_or_else(|| chart.svg(), |stamp| stamp.put_on(chart.svg()));
            (chart.name, svg)
        };
        Ok(self.charts()?.into_iter().map(file).collect())
    }

    /// What the user should hear that the file cannot say: the choices made for them, and a bare array's doubts.
    pub fn caveats(&self, format: Format, options: &Options) -> Vec<String> {
        let views = self.views();
        if views.len() > 1 && matches!(format, Format::Card | Format::Badge) {
            let shown = views.iter().find(|view| view.all_conclusions().next().is_some()).unwrap_or(&views[0]);
            let name = match shown.origin {
                Origin::Run(run) => run.parts[0].dir.display().to_string(),
                _ => shown.title.clone(),
            };
            return vec![format!(
                "a {format} has room for one of the {} inputs, and this one shows {name}",
                views.len()
            )];
        }
        if views.len() > 1 && format == Format::Svg && options.chart.is_none() {
            return vec![
                "one file holds the first input's first chart; --chart NAME chooses, and -o DIR/ writes all".to_owned(),
            ];
        }
        let Some(request) = self.request(format, options) else { return Vec::new() };
        let runs = measured(&views);
        let mut caveats = series::choices_made(&runs, &request);
        if format == Format::Matrix {
            caveats.extend(formats::limitations(&series::select(&runs, &request).unwrap_or_default()));
        }
        caveats
    }

    pub fn stamp(&self, format: Format, options: &Options) -> Option<Stamp> {
        let hashes = self.subjects.iter().map(|subject| match subject.origin {
            Origin::Imported { sha256, .. } => sha256.to_owned(),
            _ => hash::of_json(&subject.summary.sources),
        });
        self.is_stamped.then(|| Stamp {
            version: VERSION.to_owned(),
            format,
            definitions: self.definitions,
            presentation: self.presentation.clone(),
            chart: options.chart.as_ref().map(|name| name.to_lowercase()),
            width: self.terminal.stated_width().filter(|_| format == Format::Table),
            private: self.is_private,
            sources: hash::of_bytes(hashes.collect::<String>())[..12].to_owned(),
        })
    }

    /// Without a stamp.
    fn body(&self, format: Format, options: &Options) -> Result<String> {
        Ok(match format {
            Format::Table => Terminal { colour: options.colour, ..self.terminal }.draw(&self.document(Reader::User)),
            Format::Markdown => markdown::draw(&self.document(Reader::Public)),
            Format::Issue => self.need_runs(format).and_then(|()| issue::render(&self.views()))?,
            Format::Csv => csv::render(&self.views())?,
            Format::Html | Format::Site => page::render(&self.views_for_readers(), format == Format::Site)?,
            Format::Svg => charts::svg(&self.views_for_readers(), options.chart.as_deref())?,
            Format::Badge => shield::svg(&self.views_for_readers()),
            Format::Card => card::svg(&self.views_for_readers())?,
            Format::Headline => headline::render(&self.views_for_readers()),
            Format::Sentences => claim::sentences(&self.views_for_readers()),
            Format::Json => {
                let mut json = Vec::new();
                self.write(format, options, &mut json)?;
                String::from_utf8(json)?
            }
            Format::Claims | Format::Tasks | Format::Matrix | Format::Context | Format::Load | Format::Single => {
                text::json(&self.json(format, options)?)
            }
        })
    }

    fn json(&self, format: Format, options: &Options) -> Result<Value> {
        let Some(request) = self.request(format, options) else { return Ok(claim::json(&self.views_for_readers())) };
        self.need_runs(format)?;
        Published::of_runs(&measured(&self.views()), &request)?.to_value()
    }

    fn document(&self, reader: Reader) -> Document {
        Document { blocks: self.views().iter().flat_map(|view| digest::of(view, reader).blocks).collect() }
    }

    fn request<'r>(&self, format: Format, options: &'r Options) -> Option<Request<'r>> {
        let (selection, private) = (&options.selection, self.is_private);
        Some(Request { format: format.to_string(), kind: format.kind()?, selection, private })
    }

    fn need_runs(&self, format: Format) -> Result<()> {
        for subject in &self.subjects {
            if let Origin::Imported { name, .. } = subject.origin {
                bail!(
                    "--format {format} is written from runs, and {name} is a file of figures\n  \
                     help: show it with --format table, markdown, csv or html"
                );
            }
        }
        Ok(())
    }
}

fn measured<'a>(views: &'a [View]) -> Vec<Measured<'a>> {
    let of = |view: &'a View| match view.origin {
        Origin::Run(run) => Some((*run, &**view)),
        _ => None,
    };
    views.iter().filter_map(of).collect()
}

/// The table that ends `bench run`. Under a gate it names no winner, because the gate's verdict follows.
pub fn after_run(summary: Summary, is_gated: bool, terminal: Terminal) -> String {
    let report = Report::of_subjects(vec![Subject::new(Origin::Summary, summary)], false);
    terminal.draw(&report.document(if is_gated { Reader::UserOfTheGate } else { Reader::User }))
}
