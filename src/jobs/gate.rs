//! Judging a run's candidates against their baseline, or against a stored run.

use anyhow::Result;

use crate::analysis::Derivation;
use crate::analysis::gate::{self, Against, Design};
pub use crate::findings::gate::{Ruling, TextCheck};
use crate::model::{Definitions, FullSummary, Policy};
use crate::store::Run;

/// `full` is what was derived from `run`.
pub fn judge(run: &Run, full: &FullSummary, policy: &Policy) -> Ruling {
    let ruling = Ruling::new(gate::judge_with_annex(&full.summary, &full.annex, policy, Design::of(run)), full);
    Ruling { commits: run.annex().map(|annex| annex.commits).unwrap_or_default(), ..ruling }
}

/// The weaker test: the two runs' arms did not alternate. With `any_host`, the stored run may be of other hardware.
pub fn judge_against(run: &Run, stored: &Run, policy: &Policy, any_host: bool) -> Result<Ruling> {
    let against = Against::new(&run.manifest, &stored.manifest, any_host);
    let design = match against.design() {
        Ok(design) => design,
        Err(refusal) => return Ok((*refusal).into()),
    };
    let annex = run.annex()?;
    let mut derivation = Derivation::new(&against.manifest, &annex, Definitions::TODAY);
    stored.each_record(|record| against.adopt(record).into_iter().for_each(|record| derivation.add(record)))?;
    run.each_record(|record| derivation.add(record))?;
    let full = derivation.finish(Vec::new());
    let ruling = Ruling::new(gate::judge_with_annex(&full.summary, &full.annex, policy, design), &full);
    Ok(Ruling { commits: annex.commits.clone(), ..ruling })
}
