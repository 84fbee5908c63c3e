//! From a stored run to its figures.

use anyhow::Result;

use super::Run;
use crate::analysis::Derivation;
use crate::analysis::gate::Design;
use crate::model::{Definitions, FullSummary, Summary};

impl Run {
    pub fn summarize(&self) -> Result<Summary> {
        self.derive(Definitions::TODAY).map(|full| full.summary)
    }

    pub fn derive(&self, definitions: Definitions) -> Result<FullSummary> {
        let annex = self.annex()?;
        let mut derivation = Derivation::new(&self.manifest, &annex, definitions);
        self.each_record(|record| derivation.add(record))?;
        Ok(derivation.finish(self.sources()?))
    }
}

impl Design {
    pub fn of(run: &Run) -> Self {
        let plan = &run.manifest.plan;
        // A shard cannot judge the whole, so it never adds rounds.
        let sequential = plan.gate.as_ref().filter(|_| run.parts.iter().all(|part| part.manifest.shard.is_none()));
        let looks = sequential.map_or(1, |policy| policy.looks(plan.rounds()));
        Self { rounds: run.manifest.rounds, stored_rounds: None, looks }
    }
}
