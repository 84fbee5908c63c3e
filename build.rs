//! Records the commit being built, sets the oldest macOS, and rebuilds when embedded data changes.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    println!("cargo::rerun-if-changed=presets");
    // The system that llama.cpp is compiled for, which rustc reads when it links.
    if std::env::var_os("MACOSX_DEPLOYMENT_TARGET").is_none() {
        println!("cargo::rustc-env=MACOSX_DEPLOYMENT_TARGET=13.3");
    }
    // Unpacked sources may lie inside somebody else's repository.
    if !Path::new(".git").exists() {
        return;
    }
    if let Some(commit) = git(&["rev-parse", "HEAD"]) {
        println!("cargo::rustc-env=BENCH_COMMIT={commit}");
    }
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
}
