//! `bench completions`: shell completions and man pages, both from the one definition of the command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::{Exit, emit, help};

/// Print completions for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to write completions for
    #[arg(ignore_case = true, required_unless_present = "man_pages")]
    shell: Option<Shell>,
    /// Write a man page for each command into this folder instead
    #[arg(long, value_name = "DIR", hide = true, conflicts_with = "shell")]
    man_pages: Option<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  bench completions bash > ~/.local/share/bash-completion/completions/bench
  bench completions zsh > ~/.zfunc/_bench
  bench completions fish > ~/.config/fish/completions/bench.fish";

pub fn run(args: Args) -> Result<Exit> {
    if let Some(folder) = args.man_pages {
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(help::command(), &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    if let Some(shell) = args.shell {
        // Straight to stdout, the generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut help::command(), "bench", &mut script);
        emit(&String::from_utf8(script)?, None)?;
    }
    Ok(Exit::Done)
}
