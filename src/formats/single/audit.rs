//! The rules of the `single` format.

use super::{Run, Single};
use crate::analysis::stats;
use crate::formats::audit::{Audit, EXACT, Unchecked};

pub(super) fn check(file: &Single, audit: &mut Audit) -> Unchecked {
    const MEANS: &str = "the means follow from the runs";
    let all = |figure: fn(&Run) -> Option<f64>| file.runs.iter().filter_map(figure).collect::<Vec<_>>();
    let rates = all(|run| run.tokens_per_second);
    audit.exact(MEANS, "mean_tps", file.mean_tps, stats::mean(&rates));
    audit.exact(MEANS, "mean_elapsed_seconds", file.mean_elapsed_seconds, stats::mean(&all(|run| run.elapsed_seconds)));
    audit.exact(MEANS, "mean_peak_memory_mb", file.mean_peak_memory_mb, stats::mean(&all(|run| run.peak_memory_mb)));

    // A small deviation of large rates keeps few exact digits, so the tolerance is the rates'.
    let (due, scale) = (stats::population_deviation(&rates), stats::max(&rates).unwrap_or(0.0));
    let is_near = file.std_tps.zip(due).is_some_and(|(stated, due)| (stated - due).abs() <= EXACT * scale);
    audit.equal(
        "std_tps is the population deviation",
        "std_tps",
        file.std_tps,
        if is_near { file.std_tps } else { due },
    );

    audit.equal("the runs are counted and numbered", "num_runs", file.num_runs, Some(file.runs.len() as u32));
    for (index, run) in file.runs.iter().enumerate() {
        let field = format!("runs[{index}].run");
        audit.equal("the runs are counted and numbered", &field, Some(run.run), Some(index as u32 + 1));
    }
    &[
        "the measurements: each run's time, counts, rates and memory, the load time and the memory after loading",
        "memory_delta_mb, whose starting point the file does not give",
        "the descriptions: model, image, prompt, system",
    ]
}
