//! Everything that follows from a run's records: its figures, and the fidelity of its text.

use super::Summarizer;
use crate::model::{Definitions, FullSummary, Manifest, ManifestAnnex, Record, Source};

pub(crate) struct Derivation<'a> {
    summarizer: Summarizer<'a>,
}

impl<'a> Derivation<'a> {
    pub fn new(manifest: &'a Manifest, annex: &'a ManifestAnnex, definitions: Definitions) -> Self {
        Self { summarizer: Summarizer::under(manifest, annex, definitions) }
    }

    pub fn add(&mut self, record: Record) {
        self.summarizer.add(record);
    }

    pub fn finish(self, sources: Vec<Source>) -> FullSummary {
        self.summarizer.finish_full(sources)
    }
}
