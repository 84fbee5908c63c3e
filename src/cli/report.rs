//! `bench report`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;

use super::{Exit, emit, note, runs, stream, terminal, warn_if_changed};
use crate::analysis::Definitions;
use crate::formats::series::Selection;
use crate::model::Plan;
use crate::plan::typed_path;
use crate::report::embed::Host;
use crate::report::format::Format;
use crate::report::raster::{self, Picture};
use crate::report::series::SeriesReport;
use crate::report::{self, Options, Presentation, Report, Source, Stamp, Terminal, output};
use crate::series::Series;
use crate::site::{self, Texts};
use crate::store::SUMS;
use crate::store::series::{self as stored_series, is_series};
use crate::{home, text, verify};

/// Show a run as a table, a page, a spreadsheet or one of the published formats
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("file").args(["output", "update"])))]
pub struct Args {
    /// Run directories (all the shards of a sharded one), a history, bisection or tuning, or files in a published format
    #[arg(required = true, value_name = "RUN|FILE")]
    inputs: Vec<PathBuf>,
    /// [default: by the extension of -o; markdown with --update; else table]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file in place of stdout
    #[arg(long, short, value_name = "FILE", value_parser = typed_path())]
    output: Option<PathBuf>,
    /// Rewrite the lines between <!-- bench:start --> and <!-- bench:end --> in a README or page
    #[arg(long, value_name = "FILE", value_parser = typed_path())]
    update: Option<PathBuf>,
    /// Update the lines after <!-- bench:start NAME -->
    #[arg(long, value_name = "NAME", requires = "update")]
    marker: Option<String>,
    /// Write nothing, and exit 1 if the file of --update or -o is stale
    #[arg(long, requires = "file")]
    check: bool,
    /// Compare every arm with this one, in place of the plan's baseline
    #[arg(long, value_name = "ARM")]
    baseline: Option<String>,
    /// Leave out prompts, outputs, reference answers, command lines and servers' error messages
    #[arg(long)]
    private: bool,
    /// Let a site hold the prompts and replies of your own workloads too
    #[arg(long, conflicts_with = "private")]
    with_texts: bool,
    /// The chart that `svg` draws [default: the first; with -o DIR/, every one]
    #[arg(long, value_name = "NAME")]
    chart: Option<String>,
    /// Lay a chart out for a phone, 375 px wide
    #[arg(long)]
    narrow: bool,
    /// What readers call an arm [default: its engine's name, if that tells the arms apart]
    #[arg(long = "name", value_name = "ARM=TEXT", value_parser = arm_and_name)]
    names: Vec<(String, String)>,
    /// The title of a page, a card, a chart or a table
    #[arg(long, value_name = "TEXT", value_parser = one_line)]
    title: Option<String>,
    /// Where the page's card will be published, so that a link to the page shows it
    #[arg(long, value_name = "URL", value_parser = web_address)]
    card_url: Option<String>,
    #[command(flatten, next_help_heading = "Published formats")]
    selection: Selection,
}

const EXAMPLES: &str = "\
Examples:
  bench report results/my-run
  bench report results/my-run -o report.html
  bench report results/my-run --name ours=Acme -o card.png
  bench report results/model-a results/model-b --format tasks -o tasks.json
  bench report results/my-run --case story
  bench report results --format site -o site
  bench report results/my-run --update README.md --check";

/// Files with these endings are opened by programs that could not read a report.
const UNWRITABLE: [&str; 22] = [
    "pdf", "ps", "eps", "jpg", "jpeg", "gif", "webp", "avif", "heic", "bmp", "tif", "tiff", "ico", "rtf", "doc",
    "docx", "odt", "xls", "xlsx", "ods", "ppt", "pptx",
];
const MOST_CHARS: usize = 120;

fn one_line(text: &str) -> Result<String> {
    ensure!((1..=MOST_CHARS).contains(&text.trim().chars().count()), "give from 1 to {MOST_CHARS} characters");
    Ok(text::printable(text.trim()))
}

fn arm_and_name(text: &str) -> Result<(String, String)> {
    let (arm, name) = text.split_once('=').context("give an arm and its name, as in ours=Acme")?;
    Ok((arm.trim().to_owned(), one_line(name)?))
}

fn web_address(text: &str) -> Result<String> {
    let url = reqwest::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    Ok(url.context("give a whole URL, as in https://example.org/card.png")?.into())
}

pub fn run(mut args: Args) -> Result<Exit> {
    args.output.take_if(|file| file == Path::new("-"));
    let format = args.format();
    args.check_selection(format)?;
    if format == Format::Site {
        return write_site(&args);
    }
    args.check_ending(format)?;
    for input in args.inputs.iter_mut().filter(|input| format == Format::Issue && is_series(input)) {
        input.push(report::series::run_at_fault(&Series::read(input)?.replay(Definitions::TODAY)?)?);
        note(&format!("This is the report of {}.", input.display()));
    }
    if let Some(dir) = args.inputs.iter().find(|input| is_series(input)) {
        return show_series(dir, &args, format);
    }
    if let Some(file) = args.output.as_ref().or(args.update.as_ref()).filter(|_| args.gallery().is_none()) {
        output::check_place(file, &args.inputs)?;
    }
    let sources = report::open(&args.inputs)?;
    if let Some(file) = args.output.as_ref().filter(|file| file.is_file() && !args.check) {
        check_replaceable(file, &sources)?;
    }
    // Checking the seal reads every file of a run again, so it has a thread of its own.
    let report = std::thread::scope(|scope| {
        scope.spawn(|| sources.iter().filter_map(Source::run).for_each(warn_if_changed));
        Report::new(&sources, Definitions::TODAY, args.private, args.presentation())
    })?;
    if let Some(case) = args.selection.case.as_ref().filter(|_| format == Format::Table) {
        ensure!(args.update.is_none() && !args.check, "--case shows replies, which are no report to keep up to date");
        return emit(&report.replies(case)?, args.output.as_deref()).map(|()| Exit::Done);
    }
    let options =
        Options { private: args.private, colour: false, chart: args.chart.clone(), selection: args.selection.clone() };
    let caveats = if args.gallery().is_some() { Vec::new() } else { report.caveats(format, &options) };
    let order = Order { report, format, options, check: args.check };
    let exit = match (args.gallery(), &args.update, &args.output) {
        (Some(dir), ..) => order.save_charts(dir, &args.inputs)?,
        (None, Some(file), _) => order.update(file, args.marker.as_deref().unwrap_or_default())?,
        (None, None, Some(file)) => order.save(file)?,
        (None, None, None) => order.print()?,
    };
    caveats.iter().for_each(|caveat| note(&format!("note: {caveat}")));
    Ok(exit)
}

/// `-o` replaces a whole file. These two kinds are easily named by a slip, and no report could take their place.
fn check_replaceable(file: &Path, sources: &[Source]) -> Result<()> {
    let (place, real) = (file.display(), file.canonicalize()?);
    for Plan { workloads, corpus, trace, .. } in sources.iter().filter_map(Source::run).map(|run| &run.manifest.plan) {
        let mut inputs = workloads.iter().chain(corpus).chain(trace);
        ensure!(
            !inputs.any(|input| Path::new(&home::expand(input)).canonicalize().is_ok_and(|input| input == real)),
            "{place} holds this run's prompts\n  help: write the report to another file"
        );
    }
    let has_markers = Host::read(file)
        .is_ok_and(|host| Stamp::of_text(host.text()).is_none() && host.slots().is_ok_and(|slots| !slots.is_empty()));
    ensure!(!has_markers, "{place} has bench's markers, and -o would replace all of it\n  help: use --update");
    Ok(())
}

fn write_site(args: &Args) -> Result<Exit> {
    let dir = args.output.as_ref().context("a site is a folder\n  help: name it, as in -o site")?;
    ensure!(args.baseline.is_none(), "a site shows each run against its own baseline\n  help: leave out --baseline");
    let texts = match (args.private, args.with_texts) {
        (true, _) => Texts::None,
        (_, true) => Texts::All,
        // A flag that is forgotten once must not publish what was held back.
        _ if site::is_private(dir) => {
            note("note: this site was written with --private, and stays so; to end that, remove its index.html");
            Texts::None
        }
        _ => Texts::OfBuiltins,
    };
    let published = site::publish(&args.inputs, dir, texts, &args.presentation(), args.check)?;
    runs::tell(&published.left_out);
    runs::tell(&published.damaged);
    let exit = if published.damaged.is_empty() { Exit::Done } else { Exit::Rejected };
    if exit != Exit::Done {
        note(
            "error: the site's own copy of a run is damaged\n  help: give its original as an input, or remove the copy",
        );
    }
    if args.check {
        let changed = published.changed.first();
        return Ok(changed.map_or(exit, |file| stale(dir, &format!("{} would change", file.display()))));
    }
    for arm in &published.unknown_arms {
        note(&format!("warning: --name did nothing for `{arm}`, since no run has such an arm"));
    }
    if published.withheld > 0 && texts == Texts::OfBuiltins {
        let runs = text::count(published.withheld, "run");
        note(&format!(
            "note: the site has only the figures of {runs} of your own workloads; --with-texts adds the records"
        ));
    }
    let (results, files) = (text::count(published.entries, "result"), text::count(published.changed.len(), "file"));
    note(&format!("{} shows {results}; {files} changed.", dir.join("index.html").display()));
    Ok(exit)
}

fn show_series(dir: &Path, args: &Args, format: Format) -> Result<Exit> {
    ensure!(
        args.inputs.len() == 1
            && args.update.is_none()
            && args.selection.case.is_none()
            && args.presentation() == Presentation::default(),
        "{} holds a series of runs\n  help: give it alone, with no flags but --format, --private, -o and --check",
        dir.display()
    );
    let (mut series, mut changes) = (Series::read(dir)?, Vec::new());
    if dir.join(SUMS).exists() {
        stored_series::check(dir, &mut changes);
    }
    if let Some(change) = changes.first() {
        note(&format!(
            "warning: this series is not as it was measured: {change}\n  help: `bench verify` lists every change"
        ));
    }
    let result = series.replay(Definitions::TODAY)?;
    let mut report = SeriesReport::new(result, series.sources()?, args.private)?;
    let Some(file) = &args.output else {
        report.sources.take_if(|_| format == Format::Table && std::io::stdout().is_terminal());
        return emit(&report.render(format, terminal())?, None).map(|()| Exit::Done);
    };
    output::check_place(file, &[])?;
    let current = report.render(format, Terminal::default())?;
    if args.check { check_file(file, &current) } else { output::write(file, current.as_bytes()).map(|()| Exit::Done) }
}

impl Args {
    fn format(&self) -> Format {
        let default = if self.update.is_some() { Format::Markdown } else { Format::Table };
        let of_chart = (self.chart.is_some() || self.narrow).then_some(Format::Svg);
        let implied = || of_chart.or_else(|| Format::of_file(self.output.as_ref()?));
        self.format.or_else(implied).unwrap_or(default)
    }

    fn presentation(&self) -> Presentation {
        Presentation {
            baseline: self.baseline.clone(),
            names: self.names.iter().cloned().collect(),
            title: self.title.clone(),
            is_narrow: self.narrow,
            card_url: self.card_url.clone(),
        }
    }

    fn check_ending(&self, format: Format) -> Result<()> {
        let Some(file) = &self.output else { return Ok(()) };
        let ending = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        ensure!(
            !UNWRITABLE.contains(&ending.as_str()),
            "bench cannot write a .{ending} file\n  help: it writes .html, .md, .csv, .json, .txt, .svg and .png; \
             a browser prints the page as a PDF"
        );
        ensure!(
            !raster::is_png(file) || format.is_drawing(),
            "--format {format} is no picture, so it cannot be a PNG\n  help: choose card, svg or badge"
        );
        Ok(())
    }

    /// The directory that is to hold every chart.
    fn gallery(&self) -> Option<&Path> {
        let is_dir = |path: &&Path| path.is_dir() || path.to_string_lossy().ends_with('/');
        self.output.as_deref().filter(is_dir).filter(|_| self.format == Some(Format::Svg) && self.chart.is_none())
    }

    /// A flag that would change nothing is refused, lest the user believe that it did.
    fn check_selection(&self, format: Format) -> Result<()> {
        let Selection { workload, arm, case, own_clock } = &self.selection;
        let is_data = format.is_plain_data() || format.is_published();
        let flags = [
            ("--name", !self.names.is_empty() && is_data, "html, card, headline and the others that have words"),
            ("--title", self.title.is_some() && is_data, "html, card, svg, markdown or table"),
            ("--narrow", self.narrow && format != Format::Svg, "svg"),
            ("--card-url", self.card_url.is_some() && format != Format::Html, "html"),
            ("--workload", workload.is_some() && !format.is_published(), "tasks, matrix, context, load or single"),
            ("--arm", arm.is_some() && !matches!(format, Format::Load | Format::Single), "load or single"),
            ("--chart", self.chart.is_some() && format != Format::Svg, "svg"),
            ("--case", case.is_some() && !matches!(format, Format::Single | Format::Table), "table or single"),
            ("--with-texts", self.with_texts && format != Format::Site, "site"),
            ("--own-clock", *own_clock && format != Format::Context, "context"),
        ];
        if let Some((flag, _, formats)) = flags.into_iter().find(|&(_, is_idle, _)| is_idle) {
            bail!("{flag} does nothing in --format {format}\n  help: it belongs to --format {formats}");
        }
        ensure!(!self.check || self.output.is_some() || self.update.is_some(), "--check needs a file to check");
        Ok(())
    }
}

/// A report, and the form that it is wanted in.
struct Order<'a> {
    report: Report<'a>,
    format: Format,
    options: Options,
    /// Nothing is to be written.
    check: bool,
}

impl Order<'_> {
    fn print(mut self) -> Result<Exit> {
        self.report.terminal = terminal();
        self.options.colour = self.report.terminal.colour;
        // A printed headline is there to be pasted.
        let is_looked_at = self.format == Format::Table && std::io::stdout().is_terminal();
        self.report.is_stamped = !is_looked_at && self.format != Format::Headline;
        stream(|out| self.report.write(self.format, &self.options, out)).map(|()| Exit::Done)
    }

    fn save(&self, file: &Path) -> Result<Exit> {
        if self.check {
            return check_file(file, &self.report.render(self.format, &self.options)?);
        }
        if raster::is_png(file) {
            let svg = self.report.render(self.format, &self.options)?;
            return output::write(file, &raster::png(&svg)?).map(|()| Exit::Done);
        }
        output::write_with(file, |out| self.report.write(self.format, &self.options, out)).map(|()| Exit::Done)
    }

    fn save_charts(&self, dir: &Path, inputs: &[PathBuf]) -> Result<Exit> {
        let charts = self.report.chart_files()?;
        ensure!(!charts.is_empty(), "there is no figure to draw\n  help: --format table says why");
        let mut exit = Exit::Done;
        for (name, svg) in charts {
            let file = dir.join(format!("{name}.svg"));
            output::check_place(&file, inputs)?;
            if !self.check {
                output::write(&file, svg.as_bytes())?;
            } else if check_file(&file, &svg)? != Exit::Done {
                exit = Exit::Rejected;
            }
        }
        Ok(exit)
    }

    fn update(&self, file: &Path, marker: &str) -> Result<Exit> {
        let _lock = crate::file::lock_for_editing(file)?;
        let host = Host::read(file)?;
        let slot = host.slot(marker)?;
        let (saved, current) = (host.content(&slot), self.report.embedded(&host, self.format, &self.options)?);
        if let Some(difference) = verify::first_difference(&saved, &current, slot.line) {
            if self.check {
                return Ok(stale(file, &difference));
            }
            host.replace(&slot, &current)?;
            note(&format!("Updated {}.", file.display()));
            return Ok(Exit::Done);
        }
        note(&format!("{} is up to date.", file.display()));
        Ok(Exit::Done)
    }
}

fn check_file(file: &Path, current: &str) -> Result<Exit> {
    let staleness = if !file.exists() {
        Some("it does not exist".to_owned())
    } else if raster::is_png(file) {
        let picture = Picture::read(file)?;
        verify::first_difference(&picture.source, current, 0).or_else(|| picture.difference_from(current))
    } else {
        verify::first_difference(Host::read(file)?.text(), current, 0)
    };
    Ok(staleness.map_or(Exit::Done, |difference| stale(file, &difference)))
}

fn stale(file: &Path, difference: &str) -> Exit {
    note(&format!("{} is stale: {difference}\n  help: run this command without --check", file.display()));
    Exit::Rejected
}
