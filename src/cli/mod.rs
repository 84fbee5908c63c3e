//! One file a command: arguments in, exit code out.

mod bisect;
mod completions;
mod doctor;
pub mod gate;
mod help;
mod history;
mod init;
mod list;
#[cfg(feature = "engine")]
mod pull;
#[cfg(feature = "engine")]
mod race;
mod record;
mod report;
mod run;
mod runs;
mod score;
mod series;
#[cfg(feature = "engine")]
mod serve;
mod tune;
mod verify;

use std::io::{BufWriter, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};

use crate::home;
use crate::interrupt::Interrupted;
use crate::report::Terminal;
use crate::store::Run;
pub use crate::text::note;
use crate::text::secrets;

#[derive(Debug, Parser)]
#[command(name = "bench", version, about, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  bench run
  bench run --arm base=http://127.0.0.1:8080 --arm ours=builtin,model=model.gguf
  bench report results/my-run --format html -o report.html";

#[derive(Debug, Subcommand)]
enum Command {
    Run(Box<run::Args>),
    #[cfg(feature = "engine")]
    Race(Box<race::Args>),
    Record(record::Args),
    Report(report::Args),
    Runs(runs::Args),
    Gate(gate::Args),
    Bisect(Box<bisect::Args>),
    History(Box<history::Args>),
    Tune(Box<tune::Args>),
    Score(score::Args),
    Verify(verify::Args),
    #[cfg(feature = "engine")]
    Serve(Box<serve::Args>),
    #[cfg(feature = "engine")]
    Pull(pull::Args),
    Doctor(doctor::Args),
    Init(init::Args),
    List(list::Args),
    Completions(completions::Args),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// A regression, or a mismatch found by `verify`.
    Rejected = 1,
    /// Bad usage or input: nothing was run. Every error that a command returns ends so.
    BadInput = 2,
    /// Requests or an engine failed, or a gate's data is invalid.
    Failed = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

pub fn main() -> ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { crate::commits::leave_hook_environment() };
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let exit = dispatch(cli.command).unwrap_or_else(|error| {
        if error.is::<Interrupted>() {
            return Exit::Interrupted;
        }
        complain(&error);
        Exit::BadInput
    });
    ExitCode::from(exit as u8)
}

fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => run::run(*args),
        #[cfg(feature = "engine")]
        Command::Race(args) => race::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Report(args) => report::run(args),
        Command::Runs(args) => runs::run(&args),
        Command::Gate(args) => gate::run(&args),
        Command::Bisect(args) => bisect::run(&args),
        Command::History(args) => history::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Score(args) => score::run(args),
        Command::Verify(args) => verify::run(args),
        #[cfg(feature = "engine")]
        Command::Serve(args) => serve::run(*args),
        #[cfg(feature = "engine")]
        Command::Pull(args) => pull::run(&args),
        Command::Doctor(args) => doctor::run(args),
        Command::Init(args) => init::run(args),
        Command::List(args) => list::run(&args),
        Command::Completions(args) => completions::run(args),
    }
}

fn complain(error: &anyhow::Error) {
    note(&home::Spellings::current().shorten(&format!("error: {error:#}")));
}

/// Writes a result to `file`, or to stdout. A reader that has left (`| head`) is no error.
pub fn emit(result: &str, file: Option<&Path>) -> Result<()> {
    let result = secrets::printed(result);
    match file {
        Some(file) => crate::report::output::write(file, result.as_bytes()),
        None => stream(|out| Ok(out.write_all(result.as_bytes())?)),
    }
}

/// [`emit`] to stdout, for a result that is written piece by piece.
fn stream(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let Err(error) = write(&mut out).and_then(|()| Ok(out.flush()?)) else { return Ok(()) };
    let of_json = error.downcast_ref::<serde_json::Error>().and_then(serde_json::Error::io_error_kind);
    match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind).or(of_json) {
        Some(ErrorKind::BrokenPipe) => Ok(()),
        _ => Err(error),
    }
}

/// What stdout can show. `COLUMNS` overrides its width.
fn terminal() -> Terminal {
    let stdout = std::io::stdout();
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = terminal_size::terminal_size_of(&stdout).map(|(width, _)| usize::from(width.0));
    Terminal {
        colour: stdout.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        ..stated.or(measured).map_or_else(Terminal::default, Terminal::of_width)
    }
}

fn warn_if_changed(run: &Run) {
    if let Some(change) = run.changes_since_sealed().first() {
        note(&format!(
            "warning: this run is not as it was measured: {change}\n  help: `bench verify` lists every change"
        ));
    }
}
