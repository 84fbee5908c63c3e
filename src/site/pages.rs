//! The pages and cards that a site's copies give.

use std::path::Path;

use anyhow::Result;

use super::catalog::{self, Found, Held, LeftOut};
use super::{INDEX, in_parallel};
use crate::analysis::Definitions;
use crate::hash;
use crate::report::format::Format;
use crate::report::{Entry, Options, Presentation, Report, Source, Stamp, Terminal, VERSION, index};
use crate::store::withheld;

const BATCH: usize = 32;

/// Takes a file's path in the site, and its content.
type Put<'a> = &'a mut dyn FnMut(&Path, &str) -> Result<()>;

struct Pages {
    entry: Entry,
    page: String,
    card: Option<String>,
}

/// Returns how many entries the index has, and the copies that could not be read.
pub fn derive(copies: &[Held], look: &Presentation, put: Put) -> Result<(usize, Vec<LeftOut>)> {
    let (mut entries, mut damaged) = (Vec::new(), Vec::new());
    // A page is written before the next batch is drawn, so that memory does not grow with the site.
    for batch in copies.chunks(BATCH) {
        for ((place, found), pages) in batch.iter().zip(in_parallel(batch, |(_, found)| Pages::new(found, look))) {
            match pages {
                Ok(Pages { entry, page, card }) => {
                    put(&place.with_extension("html"), &page)?;
                    card.map_or(Ok(()), |card| put(&place.with_extension("svg"), &card))?;
                    entries.push(Entry { path: place.to_string_lossy().into_owned(), ..entry });
                }
                Err(error) => damaged.push(found.left_out(&error)),
            }
        }
    }
    entries.sort_by(|a, b| (&b.date, &b.path).cmp(&(&a.date, &a.path)));
    let stamp = Stamp {
        version: VERSION.to_owned(),
        format: Format::Site,
        definitions: Definitions::TODAY,
        presentation: look.clone(),
        chart: None,
        width: None,
        private: false,
        sources: hash::of_json(&entries)[..12].to_owned(),
    };
    put(Path::new(INDEX), &stamp.put_on(index::render(&entries, look.title.as_deref())))?;
    Ok((entries.len(), damaged))
}

impl Pages {
    fn new(found: &Found, look: &Presentation) -> Result<Self> {
        // The title is the site's, and a name is for the runs that have such an arm.
        let look_of = |has_arm: &dyn Fn(&String) -> bool| {
            let mut names = look.names.clone();
            names.retain(|arm, _| has_arm(arm));
            Presentation { names, ..Presentation::default() }
        };
        match found {
            Found::Run(dirs) => {
                let run = catalog::open_unchanged(dirs)?;
                let look = look_of(&|name| run.manifest.arms.iter().any(|arm| arm.name == *name));
                Self::of_report(&Report::new(&[Source::Run(run)], Definitions::TODAY, false, look)?)
            }
            Found::Withheld(dir) => {
                let summary = withheld::read(dir)?;
                let look = look_of(&|name| summary.arm(name).is_some());
                Self::of_report(&Report::of_figures(summary, look)?)
            }
            Found::Series(dir) => {
                let (entry, report) = catalog::read_series(dir)?;
                Ok(Self { entry, page: report.render(Format::Site, Terminal::default())?, card: None })
            }
        }
    }

    fn of_report(report: &Report) -> Result<Self> {
        let (entry, options) = (report.entry(), Options::default());
        let card = (!entry.comparisons.is_empty()).then(|| report.render(Format::Card, &options)).transpose()?;
        Ok(Self { entry, page: report.render(Format::Site, &options)?, card })
    }
}
