//! What every step's plan is made from.

use std::path::Path;

use anyhow::Result;

use crate::model::{Plan, Policy};
use crate::plan::{Origin, Redactor, Resolved};
use crate::store::{Run, series};
use crate::{hash, runner, workload};

#[derive(Clone)]
pub struct Template {
    /// It has no gate.
    pub plan: Plan,
    pub origin: Origin,
    pub policy: Policy,
    pub command: Vec<String>,
    /// The user named no workload.
    pub has_default_workload: bool,
    /// Measure again the steps in which something failed.
    pub retry_failed: bool,
    /// A step has only some of the arms, but stores the command line, which has the secrets of all.
    pub redactor: Redactor,
}

impl Template {
    pub(super) fn resolve(&self, plan: Plan) -> Result<Resolved> {
        let mut resolved = Resolved::new(plan, self.origin.clone())?;
        resolved.command.clone_from(&self.command);
        resolved.redactor.extend(&self.redactor);
        runner::check_launches(&resolved).map(|()| resolved)
    }

    /// Checks the whole plan, and names the work. The repository may move.
    pub fn settings_sha256(&self) -> Result<String> {
        let resolved = self.resolve(Plan { repo: None, ..self.plan.clone() })?;
        Ok(hash::of_json(&(resolved.sha256(), self.policy.as_hashed(), self.plan.seed)))
    }

    /// The default workload may have changed since the series in `dir` began, and the series keeps the one that it had.
    pub fn keeping_workload_of(mut self, dir: &Path) -> Self {
        if self.has_default_workload
            && let Some(run) = series::runs(dir).iter().find_map(|run| Run::open(&dir.join(run)).ok())
            && let [name] = &run.manifest.plan.workloads[..]
            && workload::is_builtin(name)
        {
            self.plan.workloads = vec![name.clone()];
        }
        self
    }
}
