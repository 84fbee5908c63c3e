//! What an author may choose at report time. None of it changes a figure.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::subject::Subject;
use crate::model::{ArmSummary, Summary};
use crate::text;

/// The engine of a server that no preset recognises.
const UNKNOWN_ENGINE: &str = "OpenAI-compatible";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Presentation {
    /// The arm that takes the place of the plan's baseline.
    pub baseline: Option<String>,
    /// What readers call an arm, by its id.
    pub names: BTreeMap<String, String>,
    pub title: Option<String>,
    /// A chart is laid out for a phone.
    pub is_narrow: bool,
    /// Where the page's card is published, for the previews of links.
    pub card_url: Option<String>,
}

impl Presentation {
    pub(super) fn check(&self, subjects: &[Subject]) -> Result<()> {
        let arms = || subjects.iter().flat_map(|it| &it.summary.arms).map(|arm| arm.name.as_str());
        for arm in self.names.keys() {
            ensure!(arms().contains(&arm.as_str()), "--name: no arm `{arm}`; {}", text::suggest(arm, arms()));
        }
        for subject in subjects {
            let names = subject.summary.arms.iter().map(|arm| self.names.get(&arm.name).unwrap_or(&arm.name));
            let twice = names.duplicates().find(|name| self.names.values().contains(name));
            ensure!(twice.is_none(), "two arms would be called `{}`\n  help: give each its own --name", twice.unwrap());
            self.check_none_is_anothers(&subject.summary)?;
        }
        Ok(())
    }

    /// An arm that bore another's id or engine would take that arm's results, in a report that verifies.
    fn check_none_is_anothers(&self, summary: &Summary) -> Result<()> {
        let letters = |name: &str| name.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
        for arm in &summary.arms {
            let Some(name) = self.names.get(&arm.name) else { continue };
            let is = |known: &str| letters(known) == letters(name);
            let takes_from = |other: &&ArmSummary| {
                is(&other.name) && !is(&arm.name) || is(&other.engine) && !is(&arm.engine) && !is(&arm.name)
            };
            if let Some(other) = summary.arms.iter().find(takes_from) {
                let (arm, other) = (&arm.name, &other.name);
                bail!(
                    "arm `{arm}` cannot be called `{name}`, which names arm `{other}`\n  help: choose another --name"
                );
            }
        }
        Ok(())
    }

    /// The given names, and for each other arm its engine's name, if that tells it from the rest.
    pub(super) fn names_with_engines(&self, summary: &Summary) -> BTreeMap<String, String> {
        let mut names = self.names.clone();
        let engines = summary.arms.iter().counts_by(|arm| arm.engine.as_str());
        for arm in &summary.arms {
            let is_taken = summary.arm(&arm.engine).is_some() || self.names.values().contains(&arm.engine);
            if engines[arm.engine.as_str()] == 1 && arm.engine != UNKNOWN_ENGINE && !is_taken {
                names.entry(arm.name.clone()).or_insert_with(|| arm.engine.clone());
            }
        }
        names
    }
}
