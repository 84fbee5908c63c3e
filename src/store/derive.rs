//! From a stored run to its figures.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::run::MANIFEST_LIMIT_MIB;
use super::{Part, Run, SCORES, folder};
use crate::analysis::{Definitions, Summarizer};
use crate::model::{Scores, Source, Summary};
use crate::{hash, text};

impl Run {
    pub fn summarize(&self) -> Result<Summary> {
        self.derive(Definitions::TODAY)
    }

    pub fn derive(&self, definitions: Definitions) -> Result<Summary> {
        let mut summarizer = Summarizer::new(&self.manifest, definitions);
        let mut sources = std::thread::scope(|scope| {
            let hashing = scope.spawn(|| self.sources());
            self.each_record(|record| summarizer.add(record))?;
            hashing.join().expect("hashing does not panic")
        })?;
        let mut scores = Vec::new();
        for part in self.parts.iter().filter(|part| part.dir.join(SCORES).is_file()) {
            let path = match part.manifest.shard {
                Some(shard) if self.parts.len() > 1 => format!("shard-{}/{SCORES}", shard.index),
                _ => SCORES.to_owned(),
            };
            scores.extend(part.scores()?);
            sources.push(Source { path, sha256: hash::of_file(&part.dir.join(SCORES))? });
        }
        Ok(summarizer.finish(sources, &scores))
    }
}

impl Part {
    pub(crate) fn scores(&self) -> Result<Vec<Scores>> {
        let file = self.dir.join(SCORES);
        let json = text::read_file(&file, MANIFEST_LIMIT_MIB)?;
        serde_json::from_str(&json).with_context(|| format!("{} is damaged", file.display()))
    }
}

impl Scores {
    /// Makes `scores` all the scores of the run in `dir`.
    pub(crate) fn save(scores: &[Self], dir: &Path) -> Result<()> {
        let path = dir.join(SCORES);
        if !scores.is_empty() {
            folder::save_json(&path, &scores)?;
        } else if path.exists() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }
}
