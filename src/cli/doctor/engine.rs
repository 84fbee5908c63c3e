//! `bench doctor --engine`: the self-test, as a block to paste into a bug report.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::cli::{Exit, emit, note};
use crate::interrupt::Interrupted;
use crate::jobs::self_test::{self, Check, SelfTest, Status};
use crate::text;

pub fn run(model: Option<&str>) -> Result<Exit> {
    let model = bench_engine::models::resolve(model.unwrap_or(self_test::DEFAULT_MODEL), None)?;
    let dir = tempfile::TempDir::with_prefix("bench-self-test-").context("cannot create a temporary folder")?;
    note(&format!("Testing the built-in engine on {}. This takes about a minute.", model.name));
    let started = Instant::now();
    let test = match self_test::run(&model, dir.path()) {
        Err(error) if error.is::<Interrupted>() => return Ok(Exit::Interrupted),
        test => test?,
    };
    let model_line =
        format!("{} (SHA-256 {}), tested in {} s", model.name, &model.sha256[..12], started.elapsed().as_secs());
    let folders = [Some(dir.path()), model.path.parent()].map(|folder| folder.map(Path::to_owned));
    let folders = folders.into_iter().chain([std::env::current_dir().ok(), std::env::home_dir()]).flatten();
    let report = without_paths(&report(&test, &model_line), folders.collect());
    let exit = match test.worst() {
        Status::Passed | Status::NotRun => Exit::Done,
        Status::Inconclusive => Exit::Inconclusive,
        Status::Failed => Exit::Failed,
    };
    if exit != Exit::Done {
        note(&format!("The logs and the runs are kept in {}.", dir.keep().display()));
    }
    note("To report a problem, paste this block:");
    emit(&text::without_ci_commands(&format!("```text\n{report}```\n")), None)?;
    Ok(exit)
}

fn report(test: &SelfTest, model: &str) -> String {
    let commit = option_env!("BENCH_COMMIT").and_then(|commit| commit.get(..10)).unwrap_or("unknown commit");
    let host = &test.host;
    let virtual_note = if host.is_virtual_mac() { ", a virtual Mac" } else { "" };
    let mut lines = vec![
        format!(
            "bench {} ({commit}), llama.cpp {}, {} kernels",
            env!("CARGO_PKG_VERSION"),
            bench_engine::LLAMA_CPP_COMMIT,
            bench_engine::cpu_level()
        ),
        format!("{}, {}{virtual_note}", host.os.as_deref().unwrap_or("unknown system"), host.arch),
        model.to_owned(),
        String::new(),
    ];
    for Check { name, status, finding } in &test.checks {
        // A log's backticks would end the block.
        let finding =
            text::printable_lines(finding.trim()).replace("```", "'''").replace('\n', &format!("\n{:27}", ""));
        lines.push(format!("{:<9}{name:<18}{finding}", word(*status)));
    }
    let count = |status| test.checks.iter().filter(|check| check.status == status).count();
    let counts =
        [Status::Passed, Status::Failed, Status::Inconclusive, Status::NotRun].map(|status| (count(status), status));
    let counts =
        counts.iter().filter(|(count, _)| *count > 0).map(|&(count, status)| format!("{count} {}", word(status)));
    lines.extend([String::new(), counts.collect::<Vec<_>>().join(", ")]);
    lines.join("\n") + "\n"
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Passed => "ok",
        Status::NotRun => "not run",
        Status::Inconclusive => "UNSURE",
        Status::Failed => "FAILED",
    }
}

/// Cuts every absolute path down to its file's name. The known `folders` go first, because they may hold spaces.
fn without_paths(report: &str, mut folders: Vec<PathBuf>) -> String {
    folders.retain(|folder| folder.parent().is_some());
    // A run's messages have the home folder as `~` already.
    let from_home = |folder: &PathBuf| Some(Path::new("~").join(folder.strip_prefix(std::env::home_dir()?).ok()?));
    folders.extend(
        folders.iter().filter_map(from_home).filter(|folder| folder.components().count() > 1).collect::<Vec<_>>(),
    );
    folders.sort_by_key(|folder| std::cmp::Reverse(folder.as_os_str().len()));
    let known = folders.iter().fold(report.to_owned(), |text, folder| text.replace(&*folder.to_string_lossy(), "~"));
    let path = regex_lite::Regex::new(r#"(^|[\s"'`(=:])~?(/[^\s/]+)+/"#).expect("the pattern is valid");
    path.replace_all(&known, "$1~/").replace("~/", ".../")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_folder_is_named() {
        let log = "cannot load /Users/Ann Lee/secret project/m.gguf: see '/Volumes/Work/client/x.log', \
                   ~/code/llama.cpp/ggml.c:12 and /props; 8 tok/s";
        let folders = ["/", "/Users/Ann Lee", "/Users/Ann Lee/secret project"].map(PathBuf::from);
        assert_eq!(
            without_paths(log, folders.into()),
            "cannot load .../m.gguf: see '.../x.log', .../ggml.c:12 and /props; 8 tok/s"
        );
    }
}
