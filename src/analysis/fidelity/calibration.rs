//! The last step of `scripts/fidelity-trials`: verdicts on gate-sized draws from the scores of real engines.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{UNTIMED_FOR_LOGPROBS, UNTIMED_FOR_REFERENCE, margins};
use crate::model::{FidelityMethod, FidelityVerdict, Scores};
use crate::store::Run;

const DRAWS: u64 = 1000;

/// The scores of each prompt by themselves, as if it were a case.
fn by_prompt(scores: &Scores) -> Vec<Scores> {
    let empty = Scores { identical: BTreeMap::new(), pairs: Vec::new(), ..scores.clone() };
    let identical = scores.identical.iter().map(|(prompt, tokens)| {
        let identical = [(format!("{}/{prompt}", scores.workload), *tokens)].into();
        Scores { identical, ..empty.clone() }
    });
    let differing = scores.pairs.iter().cloned().map(|mut pair| {
        pair.case = format!("{}/{}/{}", scores.workload, pair.case, pair.index);
        Scores { pairs: vec![pair], ..empty.clone() }
    });
    identical.chain(differing).collect()
}

#[test]
#[ignore = "needs the runs of scripts/fidelity-trials"]
fn verdicts_on_draws_from_real_scores() {
    let mut prompts: BTreeMap<(bool, String), Vec<Scores>> = BTreeMap::new();
    for folder in std::env::split_paths(&std::env::var_os("BENCH_FIDELITY_TRIALS").expect("the script sets it")) {
        for run in folder.read_dir().unwrap() {
            for scores in Run::open(&run.unwrap().path()).unwrap().parts[0].scores().unwrap() {
                assert_eq!(scores.failure, None);
                let key = (scores.method == FidelityMethod::Logprobs, scores.candidate.clone());
                prompts.entry(key).or_default().extend(by_prompt(&scores));
            }
        }
    }
    println!("method, setup: prompts that differ; agreement; large margins; verdicts of {DRAWS} draws");
    for ((is_logprobs, setup), prompts) in &prompts {
        let (gate, pool): (Vec<&Scores>, Vec<&Scores>) = prompts.iter().partition(|scores| scores.workload == "gate");
        let verdict = |seed| {
            let mut drawn = pool.clone();
            drawn.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
            drawn.truncate(if *is_logprobs { UNTIMED_FOR_LOGPROBS } else { UNTIMED_FOR_REFERENCE });
            drawn.extend(&gate);
            let differs = drawn.iter().any(|scores| !scores.pairs.is_empty());
            format!("{:?}", if differs { margins::judge(&drawn, None).verdict } else { FidelityVerdict::Faithful })
        };
        let verdicts: BTreeMap<_, _> = (0..DRAWS).map(verdict).counts().into_iter().collect();
        let whole = margins::judge(&prompts.iter().collect_vec(), None);
        let [baseline, candidate] = [whole.baseline, whole.candidate].map(Option::unwrap_or_default);
        println!(
            "{:?}, {setup}: {} of {}; {:.3} against {:.3}; {} against {} in {} tokens; {verdicts:?}",
            whole.method,
            candidate.replies,
            prompts.len(),
            candidate.agreement,
            baseline.agreement,
            candidate.large_margins,
            baseline.large_margins,
            candidate.tokens,
        );
    }
}
