//! Everything that follows from a run's records: its figures, and the fidelity of its text.

use super::Summarizer;
use super::fidelity::Inspector;
use crate::model::{Definitions, FullSummary, Manifest, ManifestAnnex, Record, Scores, Source};

pub(crate) struct Derivation<'a> {
    summarizer: Summarizer<'a>,
    /// The first release did not look at the text.
    inspector: Option<Inspector>,
}

impl<'a> Derivation<'a> {
    pub fn new(manifest: &'a Manifest, annex: &'a ManifestAnnex, definitions: Definitions) -> Self {
        let inspector = (definitions > Definitions::First).then(|| Inspector::new(annex));
        Self { summarizer: Summarizer::under(manifest, annex, definitions), inspector }
    }

    pub fn add(&mut self, record: Record) {
        if let Some(inspector) = &mut self.inspector {
            inspector.add(&record);
        }
        self.summarizer.add(record);
    }

    pub fn finish(self, sources: Vec<Source>) -> FullSummary {
        self.finish_scored(sources, &[])
    }

    pub fn finish_scored(self, sources: Vec<Source>, scores: &[Scores]) -> FullSummary {
        let mut full = self.summarizer.finish_full(sources);
        if let Some(inspector) = self.inspector {
            inspector.finish(&mut full, scores);
        }
        full
    }
}
