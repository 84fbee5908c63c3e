//! Reading a manifest's annex, and making one for a run of the first release.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::run::MANIFEST_LIMIT_MIB;
use super::{MANIFEST, Part, Run};
use crate::model::{Kind, Manifest, ManifestAnnex, Measure, WorkloadAnnex};
use crate::text;

/// The built-in workloads of the first release that are more than separate prompts.
const FIRST_KINDS: [(&str, Kind); 6] = [
    ("tasks", Kind::Tasks),
    ("context", Kind::Context),
    ("matrix", Kind::Matrix),
    ("load", Kind::Load),
    ("agent", Kind::Agent),
    ("vision", Kind::Vision),
];

impl Run {
    /// Shards share their plan, so the first speaks for all.
    pub fn annex(&self) -> Result<ManifestAnnex> {
        self.parts.first().map_or_else(|| Ok(of_first_release(&self.manifest)), Part::annex)
    }
}

impl Part {
    pub fn annex(&self) -> Result<ManifestAnnex> {
        #[derive(Deserialize)]
        struct Stored {
            annex: Option<ManifestAnnex>,
        }
        let file = self.dir.join(MANIFEST);
        let json = text::read_file(&file, MANIFEST_LIMIT_MIB)?;
        let stored: Stored = serde_json::from_str(&json).with_context(|| format!("{} is damaged", file.display()))?;
        Ok(stored.annex.unwrap_or_else(|| of_first_release(&self.manifest)))
    }
}

/// That release stored no kinds. Its plans name a built-in workload by its bare name, and a file by its path.
fn of_first_release(manifest: &Manifest) -> ManifestAnnex {
    let mut annex = ManifestAnnex::default();
    for workload in &manifest.workloads {
        let is_its_file =
            |source: &String| *source != workload.name && Path::new(source).file_stem() == Some(workload.name.as_ref());
        let is_builtin = !manifest.plan.workloads.iter().any(is_its_file);
        let known = FIRST_KINDS.iter().find(|(name, _)| is_builtin && *name == workload.name);
        let kind = known.map_or(Kind::default(), |&(_, kind)| kind);
        let measure = if kind == Kind::Matrix { Measure::Padding } else { Measure::Prompt };
        annex.workloads.insert(workload.name.clone(), WorkloadAnnex { kind, measure, ..Default::default() });
    }
    annex
}
