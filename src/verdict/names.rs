//! What readers call arms, cases and doubts.

use super::{Results, machine, number};
use crate::lists::{first_few, join};
use crate::model::{ArmSummary, Cell, Comparison, Flag};
use crate::text;

/// Names and titles are cut here wherever they are shown.
const NAME_LIMIT: usize = 120;
const LISTED: usize = 8;

impl Results<'_> {
    /// A doubt's meaning, with a remark in brackets before the full stop.
    pub fn flag_meaning(&self, flag: Flag, remark: &str) -> String {
        format!("{} ({remark}).", flag.explain().trim_end_matches('.'))
    }

    /// What readers call an arm.
    pub fn name(&self, arm: &str) -> String {
        self.names.get(arm).map_or_else(|| self.id(arm), |name| short(name))
    }

    /// What scripts call it. An imported arm's name only tells it from its namesakes on other models.
    pub fn id(&self, arm: &str) -> String {
        short(self.arm(arm).filter(|_| self.is_imported).map_or(arm, |arm| &arm.key))
    }

    pub fn model(&self, arm: &str) -> String {
        short(self.arm(arm).map_or("", |arm| &arm.label))
    }

    /// The name, with the model where the name alone may not tell arms apart.
    pub fn full_name(&self, arm: &str) -> String {
        let with_model = self.is_imported && self.has_several_models;
        join([self.name(arm), if with_model { self.model(arm) } else { String::new() }], " · ")
    }

    pub fn row_title(&self, comparison: &Comparison, case: &str) -> String {
        self.cell(&comparison.workload, case, &comparison.candidate).map_or_else(|| short(case), case_title)
    }

    pub fn date(&self) -> String {
        self.summary.run.started.chars().take(10).collect()
    }

    pub fn machine<'a>(&self, arms: impl IntoIterator<Item = &'a ArmSummary>) -> String {
        machine::of_arms(&self.summary.run.host, arms, short).unwrap_or_default()
    }

    /// `llama.cpp b7100`. An author's own name or version comes with what the engine said: `Acme 2.0 (llama.cpp b7100)`.
    pub fn version(&self, arm: &str) -> String {
        let Some(summary) = self.arm(arm) else { return String::new() };
        let name = self.names.get(arm).filter(|name| **name != summary.engine);
        let (version, server) = (self.summary.versions.get(arm), &summary.identity.server);
        if name.is_none() && version.is_none() {
            let release = summary.identity.release.as_ref().filter(|_| server.version.is_none());
            return short(&join([Some(&summary.engine_and_version()), release].into_iter().flatten(), " "));
        }
        let stated = join([Some(name.unwrap_or(&summary.engine)), version].into_iter().flatten(), " ");
        let measured = join([Some(&server.engine), server.version.as_ref()].into_iter().flatten(), " ");
        if measured.is_empty() { short(&stated) } else { format!("{} ({})", short(&stated), short(&measured)) }
    }

    /// As the engine's log names it, or else its routes.
    pub fn backend(&self, arm: &str) -> Option<&str> {
        let logged = self.summary.setups.get(arm).and_then(|setup| setup.backend.as_deref());
        logged.or_else(|| self.arm(arm)?.identity.server.backend.as_deref())
    }
}

pub fn short(name: &str) -> String {
    text::printable(&text::shorten(name, NAME_LIMIT))
}

/// The task's title, and whatever tells this case from the task's others.
pub fn case_title(cell: &Cell) -> String {
    let mut parts = vec![short(if cell.title.is_empty() { &cell.task } else { &cell.title })];
    if cell.case != cell.task {
        parts.extend(cell.context.map(number::context));
        parts.extend(load_name(cell));
    }
    parts.join(" · ")
}

/// `4 streams` or `2 requests/s`; nothing for one request at a time.
pub fn load_name(cell: &Cell) -> Option<String> {
    match cell.rate {
        Some(rate) => Some(format!("{rate} requests/s")),
        None => (cell.concurrency > 1).then(|| text::count(cell.concurrency as usize, "stream")),
    }
}

/// The first few names, and how many more there are.
pub fn listed(names: &[String]) -> String {
    first_few(names, LISTED)
}

/// `unequal work`.
pub fn flag_name(flag: Flag) -> String {
    flag.name().replace('_', " ")
}

pub fn flag_names(flags: &[Flag]) -> String {
    join(flags.iter().copied().map(flag_name), ", ")
}
