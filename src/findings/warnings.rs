//! Each warning once, naming all the arms that it is about.

use crate::lists::{distinct, first_few, group_by};
use crate::model::{Warning, WarningKind};

const MOST_ARMS: usize = 12;

pub fn each_once(warnings: &[&Warning]) -> Vec<String> {
    let alike = group_by(warnings, |warning| (warning.kind as u8, warning.arm.is_some(), pattern(warning)));
    let sentence = |group: Vec<&&Warning>| {
        let arms = distinct(group.iter().filter_map(|warning| Some(format!("`{}`", warning.arm.as_ref()?))));
        if arms.len() < 2 {
            return distinct(group.iter().map(|warning| warning.message.clone()));
        }
        let predicates: Vec<&str> = group.iter().map(|warning| predicate(warning)).collect();
        vec![format!("Arms {}: each {}", first_few(&arms, MOST_ARMS), with_ranges(&predicates))]
    };
    alike.into_iter().flat_map(|(_, group)| sentence(group)).collect()
}

/// What a warning says of its arm.
fn predicate(warning: &Warning) -> &str {
    let subject = warning.arm.as_ref().map(|arm| format!("Arm `{arm}` "));
    subject.and_then(|subject| warning.message.strip_prefix(&subject)).unwrap_or(&warning.message)
}

/// Equal for warnings that differ only in their counts. A server's own message must match in full.
fn pattern(warning: &Warning) -> Vec<&str> {
    let words = predicate(warning).split(' ');
    if warning.kind == WarningKind::Failures {
        return words.collect();
    }
    words.map(|word| if word.parse::<u64>().is_ok() { "#" } else { word.trim_end_matches(['s', '.']) }).collect()
}

/// `started 1 time` and `started 3 times` make `started 1 to 3 times`.
fn with_ranges(predicates: &[&str]) -> String {
    let words: Vec<Vec<&str>> = predicates.iter().map(|predicate| predicate.split(' ').collect()).collect();
    let merge = |at: usize| {
        let spellings = || words.iter().map(|words| words[at]);
        let counts = || spellings().filter_map(|word| word.parse::<u64>().ok());
        match counts().min().zip(counts().max()) {
            Some((least, most)) if least < most => format!("{least} to {most}"),
            _ => spellings().max_by_key(|word| word.len()).unwrap_or_default().to_owned(),
        }
    };
    (0..words[0].len()).map(merge).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn about(arm: &str, kind: WarningKind, predicate: &str) -> Warning {
        Warning { kind, arm: Some(arm.to_owned()), message: format!("Arm `{arm}` {predicate}") }
    }

    #[test]
    fn warnings_that_differ_in_their_counts_merge_and_servers_messages_do_not() {
        let warnings = [
            about("a", WarningKind::Busy, "was started 1 time too soon."),
            about("a", WarningKind::Failures, "failed: HTTP 500 twice."),
            about("b", WarningKind::Busy, "was started 3 times too soon."),
            about("b", WarningKind::Failures, "failed: HTTP 503 twice."),
            about("c", WarningKind::Failures, "failed: HTTP 503 twice."),
        ];
        let merged = [
            "Arms `a`, `b`: each was started 1 to 3 times too soon.",
            "Arm `a` failed: HTTP 500 twice.",
            "Arms `b`, `c`: each failed: HTTP 503 twice.",
        ];
        assert_eq!(each_once(&warnings.each_ref()), merged);
    }
}
