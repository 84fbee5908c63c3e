use super::*;
use crate::workload::sizing::{Calibration, by_counting};

const SEED: u64 = 5;
const MARKER: &str = "123456789012";

/// A stand-in tokenizer, for which code is much denser than prose.
fn tokens(prompt: &Prompt) -> u64 {
    estimate::prompt_tokens(prompt)
}

async fn counted(case: &Case) -> Result<usize> {
    by_counting(case, SEED, MARKER, async |prompt: &Prompt| Ok(tokens(prompt))).await
}

async fn calibrated(case: &Case) -> Result<usize> {
    Calibration::measure(case, SEED, async |prompt: &Prompt| Ok(tokens(prompt))).await?.bytes_for(case)
}

fn length(case: &Case, bytes: usize) -> u64 {
    tokens(&case.prompt(MARKER, Padding { seed: SEED, bytes }))
}

#[tokio::test]
async fn counting_lands_within_one_percent_and_calibration_within_three() {
    for case in load("context", &at(&[256, 1024, 8192, 32_768])).unwrap().cases {
        let target = case.info.context.unwrap();
        assert!(length(&case, counted(&case).await.unwrap()).abs_diff(target) * 100 <= target, "{target}");
        let calibrated = length(&case, calibrated(&case).await.unwrap());
        assert!(calibrated.abs_diff(target) * 100 <= 3 * target, "{calibrated} for {target}");
        assert!(case.estimated_prompt_tokens() >= calibrated);
    }
}

#[tokio::test]
async fn in_the_matrix_a_length_is_added_to_the_task() {
    let matrix = builtin("matrix");
    let edit = case(&matrix, "edit@8K");
    let added = length(edit, counted(edit).await.unwrap()) - length(edit, 0);
    assert!(added.abs_diff(8192) < 40, "{added}");
}

#[tokio::test]
async fn probes_are_short_and_each_opens_differently() {
    let sweep = builtin("context");
    let mut openings = std::collections::HashSet::new();
    let probe = async |prompt: &Prompt| {
        assert!(openings.insert(prompt.texts().next().unwrap()[..14].to_owned()));
        assert!(tokens(prompt) < 2048);
        Ok(tokens(prompt))
    };
    Calibration::measure(&sweep.cases[4], SEED, probe).await.unwrap();
    assert!((4..=23).contains(&openings.len()));
}

#[tokio::test]
async fn a_task_longer_than_its_context_is_an_error() {
    let tasks = load("tasks", &at(&[1024])).unwrap();
    for result in [counted(&tasks.cases[0]).await, calibrated(&tasks.cases[0]).await] {
        assert!(result.unwrap_err().to_string().contains("of its own, more than the context of 1024"));
    }
}

#[tokio::test]
async fn a_count_that_stops_growing_is_an_error() {
    let sweep = load("context", &at(&[8192])).unwrap();
    let case = &sweep.cases[0];
    assert!(by_counting(case, SEED, MARKER, async |prompt: &Prompt| Ok(tokens(prompt).min(2048))).await.is_err());
    assert!(Calibration::measure(case, SEED, async |_: &Prompt| Ok(20)).await.is_err());
}

#[tokio::test]
async fn a_corpus_pads_and_is_never_looped() {
    let corpus = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&corpus, "one more line of a book\n".repeat(300)).unwrap();
    let with =
        |context| load("context", &Plan { corpus: Some(corpus.path().to_string_lossy().into()), ..at(&[context]) });
    let sweep = with(1024).unwrap();
    let case = &sweep.cases[0];
    let prompt = case.prompt(MARKER, Padding { seed: SEED, bytes: counted(case).await.unwrap() });
    assert!(prompt.texts().next().unwrap().contains("line of a book"));
    assert_ne!(sweep.sha256, load("context", &at(&[1024])).unwrap().sha256);

    assert!(format!("{:#}", with(8192).unwrap_err()).contains("too short for a context of 8K"));
    let thrifty = async |prompt: &Prompt| Ok(prompt.text_bytes() / 10);
    assert!(by_counting(case, SEED, MARKER, thrifty).await.unwrap_err().to_string().contains("corpus is too short"));
}
