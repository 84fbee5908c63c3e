//! A batch's records on their way to the run directory.

use anyhow::Result;

use crate::model::{Outcome, Record};
use crate::plan::Redactor;
use crate::store::Writer;

/// It holds back the record that closes the batch. Without that record no figure includes the batch, so one whose
/// server has not been confirmed never counts, even if bench is killed.
#[derive(Default)]
pub struct Recording {
    pub closing: Option<Record>,
    /// A warning for each request that failed.
    pub failures: Vec<String>,
}

impl Recording {
    pub fn save(&mut self, mut record: Record, redactor: &Redactor, writer: &mut Writer) -> Result<()> {
        redactor.reply(&mut record.reply);
        if let Outcome::Failed { message, .. } = &record.reply.outcome {
            self.failures.push(format!("arm `{}` failed on `{}`: {message}", record.arm, record.case));
        }
        if record.batch.is_none() {
            return writer.append(&record);
        }
        self.closing = Some(record);
        Ok(())
    }
}

/// The arm, round, workload and case of a batch.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct BatchName(pub String, u32, String, String);

impl BatchName {
    pub fn of(record: &Record) -> Self {
        Self(record.arm.clone(), record.round, record.workload.clone(), record.case.clone())
    }
}
