//! Cases: loading, sizing and answer checks.
//!
//! A file is [`read`] into its written shape ([`spec`]), each entry is checked and becomes a [`task`], and [`expand`]
//! crosses the tasks with lengths and concurrencies into cases. A [`mix`] or a [`trace`] is one case made of many.

mod case;
mod conversation;
mod estimate;
mod expand;
mod folder;
mod mix;
mod padding;
mod read;
mod sample;
pub mod sizing;
mod spec;
mod task;
#[cfg(test)]
mod tests;
mod trace;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

pub use case::Case;
pub(crate) use mix::mix;
pub use padding::Padding;
pub use spec::WorkloadFile;
pub(crate) use trace::load_trace;

use crate::model::{Kind, Plan, WorkloadProfile};
use crate::text;
use read::{Selector, Source};
use sample::Sampling;

/// In the order in which they are listed. Each is `workloads/NAME.toml`.
const BUILTINS: [&str; 12] = [
    "tour",
    "tasks",
    REGRESSION,
    "gate",
    "matrix",
    "context",
    "load",
    "coding",
    "agent",
    "vision",
    "tour-copying",
    "tour-prose",
];

/// What a gate, a bisection and a history measure unless they are told otherwise.
pub const REGRESSION: &str = "regression";

pub(crate) fn is_builtin(name: &str) -> bool {
    BUILTINS.contains(&name)
}

#[derive(Debug, Clone)]
pub struct Workload {
    /// A built-in name, or a file's stem.
    pub name: String,
    /// Names the work: every case with its prompt, images and padding, however the file was saved or named.
    pub sha256: String,
    pub cases: Vec<Case>,
    /// What the user should hear of the file, such as a column that was ignored.
    pub warnings: Vec<String>,
    pub profile: WorkloadProfile,
    /// How many turns the plan's `turns` left out.
    pub later_turns: usize,
}

/// Loads a built-in workload by name, or a user's file by path, with the plan's lengths, levels and caps.
pub fn load(name_or_path: &str, plan: &Plan) -> Result<Workload> {
    // Without a seed in the plan the sample is still fixed, so that shards, resumed runs and later runs agree.
    let sampling = plan.sample.map(|size| Sampling { size: size as usize, seed: plan.seed.unwrap_or(0) });
    let selector = Selector::new(plan.prompt_column.as_deref(), plan.prompt_template.as_deref())?;
    let path = Path::new(name_or_path);
    let mut source = if is_builtin(name_or_path) {
        Source { sampling, ..Source::builtin(name_or_path)? }
    } else if path.extension().is_some() || name_or_path.contains('/') || path.is_file() {
        Source::open(path, &selector, sampling)?
    } else {
        bail!("unknown workload `{}`; {}", text::printable(name_or_path), text::suggest(name_or_path, BUILTINS));
    };
    let has_rows = |name: &String| !is_builtin(name) && read::name_and_ending(Path::new(name)).1 != "toml";
    ensure!(
        plan.prompt_template.is_none() || source.profile.reading.is_some() || plan.workloads.iter().any(has_rows),
        "the prompt template would change nothing: {} has no columns\n  help: give a file of rows as --workload",
        source.place
    );
    // What the user asks for now outranks what the client asked for then.
    for task in source.logged.iter_mut().filter(|_| plan.thinking.is_some()) {
        let request = &mut Arc::make_mut(task).request;
        request.retain(|field, _| !["reasoning_effort", "chat_template_kwargs"].contains(&field.as_str()));
    }
    let workload = expand::workload(&source, plan)?;
    let noun = if source.profile.kind == Kind::Conversation { "conversation" } else { "prompt" };
    let sampled = source.sampling.map(|it| format!("a sample of up to {}", text::count(it.size, noun)));
    let reading = source.profile.reading.iter().cloned().chain(sampled).reduce(|all, part| format!("{all}; {part}"));
    let kind = if plan.mix { Kind::Load } else { source.profile.kind };
    let profile = WorkloadProfile { kind, reading, ..source.profile };
    Ok(Workload { profile, ..workload })
}

/// The name and description of each built-in workload.
pub fn builtins() -> Vec<(String, String)> {
    let described = |name: &str| {
        let source = Source::builtin(name).expect("the built-in workloads are tested");
        (name.to_owned(), source.file.description.unwrap_or_default())
    };
    BUILTINS.map(described).into()
}

/// A short and a long prompt that no workload measures.
pub fn warmups() -> [Case; 2] {
    let workload = Source::builtin("warmup").and_then(|source| expand::workload(&source, &Plan::default()));
    workload.ok().and_then(|workload| workload.cases.try_into().ok()).expect("the warm-ups are tested")
}
