//! Workloads as the runner meets them: through `load`.

mod builtin;
mod files;
mod lengths;
mod levels;
mod logs;
mod parquet;
mod questions;
mod shapes;
mod traces;

use super::*;
use crate::model::{Cache, Prompt};

/// Loads `content` as a user's file called `name`.
fn load_text(name: &str, content: impl AsRef<[u8]>, plan: &Plan) -> Result<Workload> {
    with_file(name, content, |path| load(path, plan))
}

fn with_file<T>(name: &str, content: impl AsRef<[u8]>, read: impl FnOnce(&str) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    read(path.to_str().unwrap())
}

fn builtin(name: &str) -> Workload {
    load(name, &Plan::default()).unwrap()
}

fn at(contexts: &[u64]) -> Plan {
    Plan { context: contexts.iter().copied().map(crate::model::Length).collect(), ..Plan::default() }
}

fn ids(workload: &Workload) -> Vec<&str> {
    workload.cases.iter().map(|case| case.info.id.as_str()).collect()
}

fn case<'a>(workload: &'a Workload, id: &str) -> &'a Case {
    workload.cases.iter().find(|case| case.info.id == id).unwrap()
}

fn unpadded(case: &Case) -> Prompt {
    case.prompt("123", Padding::default())
}
