//! `bench doctor`: is this machine, and this server, fit to be measured?

#[cfg(feature = "engine")]
mod engine;
mod server;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Exit, emit};
use crate::host::{self, Load};
use crate::lists::known;
use crate::model::{Arm, HostFacts};
use crate::plan::{self, typed_path};
use crate::preset::Presets;
use crate::text;
use crate::wire::Endpoint;

/// Check this machine and its engines, and what a server supports
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("subject").args(["url", "engine"]))]
pub struct Args {
    /// A running server to try with a few tiny requests. Without it, nothing is contacted
    url: Option<String>,
    /// Test the built-in engine and every reading of this machine, in about a minute. Downloads a small model
    #[arg(long)]
    engine: bool,
    /// The model to ask for, if the server lists several; with --engine, the model to test on
    #[arg(long, requires = "subject")]
    model: Option<String>,
    /// The environment variable that holds the server's API key
    #[arg(long, value_name = "NAME", requires = "url")]
    api_key_env: Option<String>,
    /// A header to send; ${NAME} in its value stands for an environment variable
    #[arg(long = "header", value_name = "NAME=VALUE", requires = "url")]
    headers: Vec<String>,
    /// A PEM file with the server's own certificate, or that of an authority to trust for it
    #[arg(long, value_name = "FILE", requires = "url", value_parser = typed_path())]
    certificate: Option<PathBuf>,
    /// Ask for the model although the server does not list it
    #[arg(long, value_name = "true", requires_all = ["model", "url"], num_args = 0..=1, default_missing_value = "true")]
    unlisted: Option<bool>,
    /// The longest silence to wait through
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Print only the CPU level that the built-in engine was compiled for
    #[arg(long, hide = true, exclusive = true)]
    cpu_level: bool,
}

const EXAMPLES: &str = "\
Examples:
  bench doctor
  bench doctor --engine
  bench doctor http://127.0.0.1:8080
  bench doctor https://api.example.com/v1 --model small --api-key-env EXAMPLE_API_KEY";

/// A label, and what was found.
type Row = (String, String);

fn row(label: &str, finding: impl ToString) -> Row {
    (label.to_owned(), finding.to_string())
}

pub fn run(args: Args) -> Result<Exit> {
    if args.cpu_level {
        emit(&format!("{}\n", builtin::cpu_level()), None)?;
        return Ok(Exit::Done);
    }
    if args.engine {
        return builtin::self_test(args.model.as_deref());
    }
    let presets = Presets::load(&toml::Table::new())?;
    let endpoint = args.url.as_deref().map(|url| endpoint(url, &args)).transpose()?;

    let load = Load::measure(Duration::from_millis(500), &AtomicBool::new(false));
    let facts = host::facts();
    print("Machine", machine(&facts))?;
    print("\nState", state(&facts, load))?;
    print("\nEngines", engines(&presets))?;

    let Some(endpoint) = endpoint else { return Ok(Exit::Done) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(server::examine(endpoint, &presets, args.model.as_deref(), Duration::from_secs(args.timeout)))
}

fn endpoint(url: &str, args: &Args) -> Result<Endpoint> {
    let mut arm = Arm {
        certificate: args.certificate.as_ref().map(|file| file.to_string_lossy().into_owned()),
        unlisted: args.unlisted.unwrap_or_default(),
        ..Default::default()
    };
    for header in &args.headers {
        let (name, value) = header.split_once(['=', ':']).context("--header needs NAME=VALUE")?;
        arm.headers.insert(name.to_owned(), value.trim().to_owned());
    }
    Endpoint::parse(url, args.api_key_env.as_deref().map(plan::api_key).transpose()?)?.for_arm(&arm)
}

fn print(title: &str, rows: Vec<Row>) -> Result<()> {
    let mut section = format!("{}\n", text::printable_lines(title));
    for (label, finding) in rows {
        let finding = text::printable_lines(&finding).replace('\n', &format!("\n{:17}", ""));
        section += &format!("  {:<15}  {finding}\n", text::printable(&label));
    }
    emit(&text::without_ci_commands(&section), None)
}

fn machine(facts: &HostFacts) -> Vec<Row> {
    known([
        ("model", facts.model.clone()),
        ("chip", facts.chip.clone()),
        ("cores", facts.cores.map(|cores| format!("{cores} ({})", facts.arch))),
        ("memory", facts.memory_mib.map(|mib| format!("{:.1} GiB", mib as f64 / 1024.0))),
        ("GPU", Some(if facts.gpus.is_empty() { "no Apple or NVIDIA GPU".into() } else { facts.gpus.join(", ") })),
        ("system", facts.os.clone()),
        ("virtual", facts.is_virtual_mac().then(|| "YES; its GPU is paravirtual, so publish no figure from it".into())),
    ])
}

fn state(facts: &HostFacts, load: Option<Load>) -> Vec<Row> {
    let either =
        |bad: Option<bool>, if_bad: &str, if_good: &str| bad.map(|bad| if bad { if_bad } else { if_good }.into());
    let load = load.map(|load| {
        let gpu = load.gpu_percent.map(|percent| format!(" and {percent:.0}% of the GPU")).unwrap_or_default();
        let used = format!("other programs use {:.1} cores{gpu}", load.cores);
        if load.is_idle() { format!("idle: {used}") } else { format!("BUSY: {used}; stop them before measuring") }
    });
    let thermal = facts.thermal.as_ref().map(|level| match level.as_str() {
        "nominal" => level.clone(),
        _ => format!("{}; let the machine cool before measuring", level.to_uppercase()),
    });
    let rows = [
        ("load", load),
        ("power", either(facts.on_battery, "BATTERY; plug in before measuring", "mains")),
        ("low-power mode", either(facts.low_power, "ON; switch it off before measuring", "off")),
        ("thermal", thermal),
    ];
    rows.map(|(label, finding)| row(label, finding.as_deref().unwrap_or("not reported by this machine"))).into()
}

fn engines(presets: &Presets) -> Vec<Row> {
    let mut rows = vec![row("builtin", builtin::describe())];
    let mut missing = Vec::new();
    for preset in presets.iter().filter(|preset| preset.default_bin().is_some()) {
        match preset.installed_at() {
            Some(path) => rows.push(row(&preset.name, path.display())),
            None => missing.push(preset.name.as_str()),
        }
    }
    let lines: Vec<String> = missing.chunks(6).map(|names| names.join(", ")).collect();
    rows.extend((!lines.is_empty()).then(|| row("not on the PATH", lines.join(",\n  "))));
    rows
}

#[cfg(feature = "engine")]
mod builtin {
    pub use bench_engine::cpu_level;

    pub use super::engine::run as self_test;

    pub fn describe() -> String {
        if let Err(error) = bench_engine::check_cpu() {
            return format!("UNUSABLE: {error}");
        }
        let (commit, level) = (bench_engine::LLAMA_CPP_COMMIT, cpu_level());
        match bench_engine::backends().first() {
            Some(it) => format!("{} on {} (llama.cpp {commit}, {level} kernels)", it.name, it.device.trim()),
            None => "UNUSABLE: llama.cpp found no device".to_owned(),
        }
    }
}

#[cfg(not(feature = "engine"))]
mod builtin {
    pub fn self_test(_model: Option<&str>) -> anyhow::Result<super::Exit> {
        anyhow::bail!("this bench was built without its engine\n  help: build it with the default features")
    }

    pub fn cpu_level() -> &'static str {
        "no-engine"
    }

    pub fn describe() -> String {
        "not in this build, which lacks the cargo feature `engine`".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_condition_comes_with_its_remedy() {
        let facts = HostFacts {
            on_battery: Some(true),
            low_power: Some(true),
            thermal: Some("heavy".into()),
            ..Default::default()
        };
        let rows = state(&facts, Some(Load { cores: 0.0, gpu_percent: Some(80.0) }));
        assert!(rows.iter().all(|(_, finding)| finding.ends_with("before measuring")), "{rows:?}");
        assert!(state(&HostFacts::default(), None).iter().all(|(_, finding)| finding.starts_with("not reported")));
    }
}
