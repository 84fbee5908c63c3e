//! From a stored run to its figures.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::run::MANIFEST_LIMIT_MIB;
use super::{DIVERGENCE, Run, SCORES, folder};
use crate::analysis::{Definitions, Summarizer, divergence};
use crate::model::{Divergence, Scores, Source, Summary};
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
        let (scores, divergences) = (self.entries(SCORES, &mut sources)?, self.entries(DIVERGENCE, &mut sources)?);
        let mut summary = summarizer.finish(sources, &scores);
        divergence::add_losses(&mut summary, &divergences);
        Ok(summary)
    }

    /// The entries of a file that each part may have. The files join `sources`.
    fn entries<T: DeserializeOwned>(&self, name: &str, sources: &mut Vec<Source>) -> Result<Vec<T>> {
        let mut entries = Vec::new();
        for part in self.parts.iter().filter(|part| part.dir.join(name).is_file()) {
            let path = match part.manifest.shard {
                Some(shard) if self.parts.len() > 1 => format!("shard-{}/{name}", shard.index),
                _ => name.to_owned(),
            };
            let file = part.dir.join(name);
            let json = text::read_file(&file, MANIFEST_LIMIT_MIB)?;
            entries.extend(
                serde_json::from_str::<Vec<T>>(&json).with_context(|| format!("{} is damaged", file.display()))?,
            );
            sources.push(Source { path, sha256: hash::of_file(&file)? });
        }
        Ok(entries)
    }
}

impl Scores {
    /// Makes `scores` all the scores of the run in `dir`.
    pub(crate) fn save(scores: &[Self], dir: &Path) -> Result<()> {
        save_entries(scores, &dir.join(SCORES))
    }
}

impl Divergence {
    pub(crate) fn save(entries: &[Self], dir: &Path) -> Result<()> {
        save_entries(entries, &dir.join(DIVERGENCE))
    }
}

fn save_entries<T: Serialize>(entries: &[T], path: &Path) -> Result<()> {
    if !entries.is_empty() {
        folder::save_json(path, &entries)?;
    } else if path.exists() {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}
