//! The command line as its help shows it. Several commands share flags, which do not mean the same in each.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

/// The commands that measure have too many flags for one screen. `-h` leaves these to `--help`.
const RARE: [&str; 30] = [
    "warmup",
    "rate",
    "mix",
    "trace",
    "sample",
    "prompt-column",
    "prompt-template",
    "marker",
    "limit-ttft",
    "limit-decode",
    "corpus",
    "seed",
    "timeout",
    "rest",
    "idle",
    "resident",
    "restart",
    "repo",
    "retry-failed",
    "shard",
    "baseline",
    "same-output",
    "floor",
    "ceiling",
    "inconclusive",
    "max-rounds",
    "write",
    "concurrency",
    "only",
    "turns",
];

/// What a command makes of the flags that it shares with `bench run`.
struct Shared {
    command: &'static str,
    workload: &'static str,
    rounds: &'static str,
    /// It refuses these, or has no use for them.
    foreign: &'static [&'static str],
}

const SHARED: [Shared; 5] = [
    Shared {
        command: "run",
        workload: "tasks; with --gate, regression",
        rounds: "Passes of every arm over every case [default: 4; with --gate, 6]",
        foreign: &[],
    },
    Shared {
        command: "race",
        workload: "four short tasks",
        rounds: "Passes of every arm over every case [default: up to 6; with --budget, up to 24]",
        foreign: &["build", "repo"],
    },
    Shared {
        command: "bisect",
        workload: "regression",
        rounds: "The rounds of a batch; a step takes batches until it is decided [default: 4]",
        foreign: &["write", "inconclusive"],
    },
    Shared {
        command: "history",
        workload: "regression",
        rounds: "The rounds of a batch; a commit that seems to have moved gets more batches [default: 6]",
        foreign: &["write", "inconclusive"],
    },
    Shared { command: "tune", workload: "gate", rounds: "The same as --max-rounds", foreign: &[] },
];

pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| match SHARED.iter().find(|it| it.command == command.get_name()) {
        Some(shared) => command.mut_args(|arg| shared.describe(arg)),
        None => command,
    })
}

impl Shared {
    fn describe(&self, arg: Arg) -> Arg {
        match arg.get_long().unwrap_or_default() {
            "workload" => {
                let help = format!("{} [default: {}]", arg.get_help().cloned().unwrap_or_default(), self.workload);
                arg.help(help)
            }
            "rounds" => arg.help(self.rounds),
            flag if self.foreign.contains(&flag) => arg.hide(true),
            flag if RARE.contains(&flag) => arg.hide_short_help(true),
            _ => arg,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_help_fits_a_screen() {
        for command in command().get_subcommands() {
            let help = command.clone().term_width(80).render_help().to_string();
            assert!(help.lines().count() <= 60, "{help}");
        }
    }
}
