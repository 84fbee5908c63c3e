//! A history for readers who may see neither the workload nor the repository.

use crate::model::History;

const SKIPPED: &str = "it did not build, start or answer; the reason is private";
const FAILS: &str = "The details are private.";

impl History {
    /// Takes out the commits' subjects, and whatever may quote a build's log, a server or a reply.
    pub fn into_private(mut self) -> Self {
        for point in &mut self.commits {
            for change in &mut self.changes {
                for failure in point.fails.iter().chain(&point.incomplete) {
                    change.sentence = change.sentence.replace(failure, FAILS);
                }
                change.sentence = change.sentence.replace(&point.commit.title(), point.commit.short());
            }
            point.commit.subject.clear();
            point.fails = point.fails.as_ref().map(|_| FAILS.to_owned());
            point.incomplete = point.incomplete.as_ref().map(|_| FAILS.to_owned());
            point.skipped = point.skipped.as_ref().map(|_| SKIPPED.to_owned());
        }
        self
    }
}
