//! Judging a run's candidates against their baseline, or against a stored run.

use anyhow::Result;

use crate::analysis::gate::{self, Against, Design};
use crate::analysis::{Definitions, Summarizer};
pub use crate::findings::gate::Ruling;
use crate::model::{Policy, Summary};
use crate::store::Run;

/// `summary` is what was derived from `run`.
pub fn judge(run: &Run, summary: &Summary, policy: &Policy) -> Ruling {
    Ruling::new(gate::judge(summary, policy, Design::of(run)), summary)
}

/// The weaker test: the two runs' arms did not alternate. With `any_host`, the stored run may be of other hardware.
pub fn judge_against(run: &Run, stored: &Run, policy: &Policy, any_host: bool) -> Result<Ruling> {
    let against = Against::new(&run.manifest, &stored.manifest, any_host);
    let design = match against.design() {
        Ok(design) => design,
        Err(refusal) => return Ok((*refusal).into()),
    };
    let mut summarizer = Summarizer::new(&against.manifest, Definitions::TODAY);
    stored.each_record(|record| against.adopt(record).into_iter().for_each(|record| summarizer.add(record)))?;
    run.each_record(|record| summarizer.add(record))?;
    let summary = summarizer.finish(Vec::new(), &[]);
    Ok(Ruling::new(gate::judge(&summary, policy, design), &summary))
}
