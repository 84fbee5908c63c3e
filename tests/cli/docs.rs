//! The manual is true: its examples run, its links lead somewhere, and every `--help` shows an example.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use crate::support::{Sandbox, in_repository};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let files = docs
        .chain(["README.md", "CONTRIBUTING.md"].map(in_repository))
        .filter(|file| file.extension().is_some_and(|kind| kind == "md"));
    files.map(|file| (file.clone(), std::fs::read_to_string(file).unwrap())).collect()
}

/// What follows `prefix` on the lines of a page's code blocks of one language.
fn commands(page: &str, language: &str, prefix: &str) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(&format!("{language}\n")));
    let joined: String = blocks.map(|block| block.replace("\\\n", " ")).collect();
    joined.lines().filter_map(|line| line.strip_prefix(prefix)).map(str::to_owned).collect()
}

#[test]
fn console_examples_run() {
    let mut count = 0;
    for (_, page) in pages() {
        let sandbox = Sandbox::new();
        sandbox.copy("results/example", "results/example");
        for line in commands(&page, "console", "$ ") {
            sandbox.shell(&line).exits(0);
            count += 1;
        }
    }
    assert!(count > 10);
}

/// These need a model or a server, so they are only parsed.
#[test]
#[cfg_attr(not(feature = "engine"), ignore = "`serve` and `pull` need the engine")]
fn other_examples_are_valid_command_lines() {
    let mut lines: Vec<String> = pages().iter().flat_map(|(_, page)| commands(page, "sh", "bench ")).collect();
    for command in bench::internal::Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        let help = command.clone().render_long_help().to_string();
        let examples = commands(&format!("```sh\n{}```", help.replace("\n  bench ", "\nbench ")), "sh", "bench ");
        assert!(!examples.is_empty(), "`bench {} --help` has no example", command.get_name());
        lines.extend(examples);
    }
    for line in lines {
        let words = shlex::split(&format!("bench {line}")).unwrap();
        let own = words.into_iter().take_while(|word| !["|", ">", ">>", "&", "&&"].contains(&word.as_str()));
        if let Err(error) = bench::internal::Cli::try_parse_from(own) {
            let lacks_a_file = error.to_string().contains("there is no file");
            assert!(!error.use_stderr() || lacks_a_file, "bench {line}\n{error}");
        }
    }
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let anchor = |heading: &str| heading.chars().filter(is_kept).collect::<String>().trim().replace(' ', "-");
    prose(page).to_lowercase().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    for (file, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if name.is_empty() { file.clone() } else { file.with_file_name(name) };
            assert!(target.exists(), "{} links to {link}", file.display());
            if !anchor.is_empty() {
                let headings = anchors(&std::fs::read_to_string(target).unwrap());
                assert!(headings.iter().any(|heading| heading == anchor), "{} links to {link}", file.display());
            }
        }
    }
}
