//! `bench report`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;

use super::{Exit, emit, note};
use crate::report::embed::Host;
use crate::report::{self, Format, Input, Options, Selection, output};

/// Show a run as a table, a page, a spreadsheet or one of the published formats
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("file").args(["output", "update"])))]
pub struct Args {
    /// Run directories (all the shards of a sharded one), or files in a published format
    #[arg(required = true, value_name = "RUN|FILE")]
    inputs: Vec<PathBuf>,
    /// [default: by the extension of -o; markdown with --update; else table]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file in place of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Rewrite the lines between <!-- bench:start --> and <!-- bench:end --> in a README or page
    #[arg(long, value_name = "FILE")]
    update: Option<PathBuf>,
    /// Update the lines after <!-- bench:start NAME -->
    #[arg(long, value_name = "NAME", requires = "update")]
    marker: Option<String>,
    /// Write nothing, and exit 1 if the file of --update or -o is stale
    #[arg(long, requires = "file")]
    check: bool,
    /// Leave out prompts, outputs, reference answers and servers' error messages
    #[arg(long)]
    private: bool,
    /// The chart that `svg` draws [default: the first; with -o DIR/, every one]
    #[arg(long, value_name = "NAME")]
    chart: Option<String>,
    #[command(flatten, next_help_heading = "Published formats")]
    selection: Selection,
}

const EXAMPLES: &str = "\
Examples:
  bench report results/my-run
  bench report results/my-run -o report.html
  bench report results/model-a results/model-b --format tasks -o tasks.json
  bench report results/my-run --update README.md --check";

pub fn run(mut args: Args) -> Result<Exit> {
    args.output.take_if(|file| file == Path::new("-"));
    let format = args.format();
    args.check_selection(format)?;
    if let Some(dir) = args.gallery() {
        return save_charts(dir, &args);
    }
    if let Some(file) = args.output.as_ref().or(args.update.as_ref()) {
        output::check_place(file, &args.inputs)?;
    }
    let inputs = report::load(&args.inputs)?;
    let colour = args.output.is_none() && args.update.is_none() && has_colour();
    let options =
        Options { private: args.private, colour, chart: args.chart.clone(), selection: args.selection.clone() };
    let exit = match (&args.update, &args.output) {
        (Some(file), _) => update(file, &inputs, format, &options, &args)?,
        (None, Some(file)) => save(file, &report::render(&inputs, format, &options)?, args.check)?,
        (None, None) => emit(&report::render(&inputs, format, &options)?, None).map(|()| Exit::Done)?,
    };
    report::caveats(&inputs, format, &options).iter().for_each(|caveat| note(&format!("note: {caveat}")));
    Ok(exit)
}

impl Args {
    fn format(&self) -> Format {
        let default = if self.update.is_some() { Format::Markdown } else { Format::Table };
        let implied = || self.chart.as_ref().map(|_| Format::Svg).or_else(|| Format::of_file(self.output.as_ref()?));
        self.format.or_else(implied).unwrap_or(default)
    }

    /// The directory that is to hold every chart.
    fn gallery(&self) -> Option<&Path> {
        let is_dir = |path: &&Path| path.is_dir() || path.to_string_lossy().ends_with('/');
        self.output.as_deref().filter(is_dir).filter(|_| self.format == Some(Format::Svg) && self.chart.is_none())
    }

    /// A flag that would change nothing is refused, lest the user believe that it did.
    fn check_selection(&self, format: Format) -> Result<()> {
        let Selection { workload, arm, case, own_clock } = &self.selection;
        let flags = [
            ("--workload", workload.is_some() && !format.is_published(), "tasks, matrix, context, load or single"),
            ("--arm", arm.is_some() && !matches!(format, Format::Load | Format::Single), "load or single"),
            ("--chart", self.chart.is_some() && format != Format::Svg, "svg"),
            ("--case", case.is_some() && format != Format::Single, "single"),
            ("--own-clock", *own_clock && format != Format::Context, "context"),
        ];
        if let Some((flag, _, formats)) = flags.into_iter().find(|&(_, is_idle, _)| is_idle) {
            bail!("{flag} does nothing in --format {format}\n  help: it belongs to --format {formats}");
        }
        ensure!(!self.check || self.output.is_some() || self.update.is_some(), "--check needs a file to check");
        Ok(())
    }
}

pub(super) fn has_colour() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn update(file: &Path, inputs: &[Input], format: Format, options: &Options, args: &Args) -> Result<Exit> {
    let host = Host::read(file)?;
    let slot = host.slot(args.marker.as_deref().unwrap_or_default())?;
    let report = host.render(inputs, format, options)?;
    match crate::verify::first_difference(&host.content(&slot), &report, slot.line) {
        None => note(&format!("{} is up to date.", file.display())),
        Some(difference) if args.check => return Ok(stale(file, &difference)),
        Some(_) => host.replace(&slot, &report).map(|()| note(&format!("Updated {}.", file.display())))?,
    }
    Ok(Exit::Done)
}

fn save_charts(dir: &Path, args: &Args) -> Result<Exit> {
    let charts = report::chart::all(&report::shown(&report::load(&args.inputs)?, args.private))?;
    ensure!(!charts.is_empty(), "there is no figure to draw\n  help: --format table says why");
    let mut exit = Exit::Done;
    for chart in charts {
        let file = dir.join(format!("{}.svg", chart.name));
        output::check_place(&file, &args.inputs)?;
        if save(&file, &chart.svg(), args.check)? != Exit::Done {
            exit = Exit::Rejected;
        }
    }
    Ok(exit)
}

fn save(file: &Path, report: &str, check: bool) -> Result<Exit> {
    if !check {
        return output::write(file, report.as_bytes()).map(|()| Exit::Done);
    }
    if !file.exists() {
        return Ok(stale(file, "it does not exist"));
    }
    let difference = crate::verify::first_difference(Host::read(file)?.text(), report, 0);
    Ok(difference.map_or(Exit::Done, |difference| stale(file, &difference)))
}

fn stale(file: &Path, difference: &str) -> Exit {
    note(&format!("{} is stale: {difference}\n  help: run this command without --check", file.display()));
    Exit::Rejected
}
