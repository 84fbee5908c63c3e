//! Gives a scoring job its turn, once its prompt is read.

use anyhow::{Result, bail};

use super::{Event, Job, Scheduler, Task};
use crate::score::Reader;

impl Scheduler {
    pub(super) fn score(&mut self, sequence: usize) -> Result<()> {
        let (stream, prefix) = self.slots[sequence].busy();
        let Job { prompt, task: Task::Score(scorer), .. } = &mut stream.job else {
            bail!("the job has nothing to score")
        };
        if let Some(replies) = scorer.advance(&mut Reader { context: &mut self.context, sequence, prefix, prompt })? {
            self.release(sequence, Event::Scored(replies));
        }
        Ok(())
    }
}
