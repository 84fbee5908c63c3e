//! JUnit XML: a test case for each test and finding.

use maud::{Markup, html};

use super::prose;
use crate::text::printable;
use crate::verdict::gate::{Judgement, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Passed,
    Failure,
    Error,
    Skipped,
}

struct Case {
    class: String,
    name: String,
    status: Status,
    message: String,
}

pub fn render(judgement: &Judgement, inconclusive_fails: bool) -> String {
    let status = |verdict| match verdict {
        Verdict::Pass => Status::Passed,
        Verdict::Inconclusive if !inconclusive_fails => Status::Skipped,
        Verdict::Inconclusive | Verdict::Regressed => Status::Failure,
        Verdict::Invalid => Status::Error,
    };
    let tests = judgement.all_tests().filter_map(|test| {
        Some(Case {
            class: format!("{}.{}", test.candidate, test.workload),
            name: format!("{} {}", test.case.as_deref().unwrap_or("geomean"), test.metric.definition().key),
            status: status(test.verdict?),
            message: prose::sentence(test),
        })
    });
    let findings = judgement.findings.iter().enumerate().filter_map(|(at, finding)| {
        Some(Case {
            class: format!("{}.checks", finding.arm.as_deref().unwrap_or("run")),
            name: format!("{} {:?} {}", finding.case.as_deref().unwrap_or("all"), finding.kind, at + 1),
            status: status(finding.verdict?),
            message: finding.message.clone(),
        })
    });
    let cases: Vec<Case> = tests.chain(findings).collect();
    let number = |status| cases.iter().filter(|case| case.status == status).count();
    let (failures, errors, skipped) = (number(Status::Failure), number(Status::Error), number(Status::Skipped));
    let warnings = judgement.findings.iter().filter(|it| it.verdict.is_none()).map(|it| it.message.clone());
    let suites = html! {
        testsuites tests=(cases.len()) failures=(failures) errors=(errors) {
            testsuite name="bench gate" tests=(cases.len()) failures=(failures) errors=(errors) skipped=(skipped) {
                @for case in &cases { "\n" (test_case(case)) }
                "\n"
                system-out {
                    (legal(&prose::headline(judgement)))
                    @for sentence in prose::text_verdicts(judgement).into_iter().chain(warnings) { "\n" (legal(&sentence)) }
                }
            }
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string())
}

fn test_case(case: &Case) -> Markup {
    let message = legal(&case.message);
    html! {
        testcase classname=(legal(&case.class)) name=(legal(&case.name)) {
            @match case.status {
                Status::Passed => system-out { (message) },
                Status::Failure => failure message=(message) { (message) },
                Status::Error => error message=(message) { (message) },
                Status::Skipped => skipped message=(message) {},
            }
        }
    }
}

/// XML has no way to write control characters or these two.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
