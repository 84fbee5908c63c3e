//! The pages and cards that a site's copies give.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::catalog::{self, Found, Held, LeftOut};
use super::{INDEX, RUNS, SERIES, in_parallel};
use crate::analysis::Definitions;
use crate::report::format::Format;
use crate::report::{Entry, FILE_LIMIT_MIB, Options, Presentation, Report, Source, Stamp, Terminal, VERSION, index};
use crate::store::withheld;
use crate::{hash, text};

const BATCH: usize = 32;

/// Takes a file's path in the site, and its content.
type Put<'a> = &'a mut dyn FnMut(&Path, &str) -> Result<()>;

struct Pages {
    entry: Entry,
    page: String,
    card: Option<String>,
}

/// The pages and cards whose copy was taken out. A page quotes prompts and replies, so it must go with them.
pub fn orphans(site: &Path) -> Vec<PathBuf> {
    let files = [RUNS, SERIES].into_iter().filter_map(|name| site.join(name).read_dir().ok()).flatten().flatten();
    let is_orphan = |file: &PathBuf| {
        file.extension().is_some_and(|ending| ending == "html" || ending == "svg")
            && file.file_stem().is_some_and(catalog::is_id)
            && !file.with_extension("").exists()
            && text::read_file(file, FILE_LIMIT_MIB).is_ok_and(|page| Stamp::of_text(&page).is_some())
    };
    files.map(|file| file.path()).filter(is_orphan).collect()
}

/// Returns the index's entries, and the copies that could not be read.
pub fn derive(copies: &[Held], look: &Presentation, private: bool, put: Put) -> Result<(Vec<Entry>, Vec<LeftOut>)> {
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
        private,
        sources: hash::of_json(&entries)[..12].to_owned(),
    };
    put(Path::new(INDEX), &stamp.put_on(index::render(&entries, look.title.as_deref())))?;
    Ok((entries, damaged))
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
