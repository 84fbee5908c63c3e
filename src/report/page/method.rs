//! How the figures came about, what they do not show, and how to check them.

use anyhow::Result;
use maud::{Markup, html};

use super::headline::facts;
use crate::lists::{distinct, join, known};
use crate::model::{ArmSummary, Marker, RequestsSent, Route};
use crate::report::subject::Origin;
use crate::report::view::View;
use crate::store::Run;
use crate::text;
use crate::verdict::number;

pub fn section(view: &View) -> Result<Markup> {
    match view.origin {
        Origin::Run(run) => Ok(of_run(view, run)),
        Origin::Imported { file, sha256, .. } => Ok(imported(view, file.name(), sha256)),
        Origin::Summary => Ok(withheld(view)),
    }
}

fn withheld(view: &View) -> Markup {
    let hashes: Vec<_> = view.summary.sources.iter().map(|it| (it.path.clone(), it.sha256.clone())).collect();
    html! {
        (method(view, &html! { (what_was_asked(&view.summary.requests)) }))
        section {
            h2 { "Verify" }
            p {
                "The author withheld this run's records, which hold prompts and replies. " code { "bench verify" }
                " checks this page against each round's figures. Those figures, the flags, the warnings and the verdict on \
                 the text and the answers rest on the author's word. The withheld files have these SHA-256 hashes:"
            }
            div.exact { (facts(&hashes)) }
        }
    }
}

fn of_run(view: &View, run: &Run) -> Markup {
    let cold = match (run.manifest.marker, run.manifest.plan.marker) {
        (Marker::Off, Some(Marker::Off)) => "The plan asked for no marker, so a server may have cached a prompt.",
        (Marker::Off, _) => "Each request switched the server's cache off, except where a workload measures the cache.",
        _ => "A marker in each prompt kept it cold, except where a workload measures the cache.",
    };
    let routes = distinct(run.manifest.arms.iter().map(|arm| arm.serving.route));
    let paths = join(routes.iter().map(|route| route.protocol().path()), " and ");
    let requests = html! {
        @if routes != [Route::Chat] { "Requests went to " (paths) ". " }
        (what_was_asked(&view.summary.requests)) " " (cold)
    };
    html! { (method(view, &requests)) (provenance(view, run, !view.is_private)) }
}

/// Sampling and thinking, as the records show them.
fn what_was_asked(sent: &RequestsSent) -> String {
    let share = |part: u64| match part {
        _ if part == sent.count => "All requests".to_owned(),
        _ => format!("{} of {} requests", number::integer(part), number::integer(sent.count)),
    };
    let temperatures = join(sent.temperatures.iter().map(f64::to_string), " or ");
    let is_left = sent.thinking_off + sent.thinking_on == 0;
    let sentences = [
        (sent.greedy, "asked for greedy decoding".to_owned()),
        (sent.count - sent.greedy - sent.default_sampling, format!("sampled at temperature {temperatures}")),
        (sent.default_sampling, "left the sampling to the server".to_owned()),
        (sent.thinking_off, "asked for thinking to be off".to_owned()),
        (sent.thinking_on, "asked for thinking".to_owned()),
        (if is_left { sent.count } else { 0 }, "left thinking to the server".to_owned()),
    ];
    join(sentences.iter().filter(|(part, _)| *part > 0).map(|(part, what)| format!("{} {what}.", share(*part))), " ")
}

fn command<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=,.:/@+%~".contains(c));
    let quoted = |word: S| match text::printable(word.as_ref()) {
        word if is_plain(&word) => word,
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    text::shorten(&join(words.into_iter().map(quoted), " "), 4000)
}

/// bench never overwrites a run, so the command could not be repeated with its `--out`.
fn without_output(words: &[String]) -> impl Iterator<Item = &String> {
    let previous = [""].into_iter().chain(words.iter().map(String::as_str));
    let is_kept =
        |(previous, word): &(&str, &String)| ![*previous, word].contains(&"--out") && !word.starts_with("--out=");
    previous.zip(words).filter(is_kept).map(|(_, word)| word)
}

/// `requests` says what was sent.
pub fn method(view: &View, requests: &Markup) -> Markup {
    let summary = &view.summary;
    html! {
        section {
            h2 { "Method" }
            ul.prose {
                li {
                    "One client timed every arm over HTTP, reading its clock as each network read returned. The run had "
                    (text::count(summary.run.rounds as usize, "round"))
                    @if summary.arms.len() > 1 { "; the arms took turns in balanced order, so that drift hits all alike" } "."
                }
                li { (requests) }
                li {
                    "Time to first token (TTFT) runs from the send to the first output. The decode rate is the tokens \
                     generated between the first output and the last, over that time. The prefill rate is prompt tokens \
                     over TTFT. Token counts are the server's."
                }
                li { "A time or a rate is the geometric mean of the rounds that the arms share. Failed requests are counted, and no figure includes them." }
                @if !summary.comparisons.is_empty() {
                    li {
                        "A ratio is above 1× when the candidate is better, and is rounded down here. The interval is \
                         Student's t at 95% on each round's mean log ratio, rounded outwards."
                    }
                }
            }
            h2 { "Limitations" }
            ul.prose {
                li { "The figures hold for this machine, model and workload. The interval covers noise between rounds, not the choice of cases." }
                li { "Drafting gains most on text that repeats its prompt, so the mix of cases moves the median." }
                li { "Greedy outputs can part at a near tie, after which the arms write different text. A check of an answer is not a measure of its quality." }
                @if summary.arms.iter().any(|arm| !arm.identity.started) {
                    li { "bench did not start every server, so it knows of those only what they told it." }
                }
                li { "Hashes show that these figures follow from the records. They do not show who made the records." }
            }
        }
    }
}

fn arm_facts(arm: &ArmSummary) -> Vec<(String, String)> {
    let identity = &arm.identity;
    let mut facts = known([
        ("Address", identity.url.clone().filter(|_| !identity.started)),
        ("Command", Some(command(&identity.command))),
        ("Program SHA-256", identity.binary_sha256.clone()),
        ("Weights", identity.server.weights.clone().or(Some(identity.server.model.clone()))),
        ("Weights SHA-256", identity.server.model_sha256.clone()),
        ("Load time", arm.load_s.map(number::seconds)),
        ("Memory after load", arm.memory_after_load_mib.map(number::memory)),
    ]);
    facts.extend(identity.libraries.iter().map(|it| ("Library".to_owned(), format!("{} {}", it.sha256, it.path))));
    facts
}

pub fn provenance(view: &View, run: &Run, shows_command: bool) -> Markup {
    let summary = &view.summary;
    let version = join([&summary.run.bench_version].into_iter().chain(&summary.run.bench_commit), ", commit ");
    let ended = summary.run.ended.as_deref().unwrap_or("not finished");
    let mut hashes = known([
        ("bench", Some(version)),
        ("Time", Some(format!("{} to {ended}", summary.run.started))),
        ("Seed", Some(summary.run.seed.to_string())),
        ("Plan", Some(summary.plan_sha256.clone())),
        ("Derivation", Some(summary.derivation_sha256.clone())),
    ]);
    hashes.extend(
        summary.run.workloads.iter().map(|workload| (format!("Workload {}", workload.name), workload.sha256.clone())),
    );
    hashes.extend(summary.sources.iter().map(|source| (source.path.clone(), source.sha256.clone())));
    let recorded = run.parts.iter().map(|part| command(without_output(&part.manifest.command)));
    html! {
        section {
            h2 { "Repeat and verify" }
            @if shows_command {
                p { "The command that made this run, less its output directory:" }
            pre { span { (join(recorded, "\n")) } }
            }
            p { "Given the run's directory, check its hashes and derive every figure again; then check this page against it:" }
            pre { "bench verify RUN\nbench verify report.html RUN" }
            h3 { "The run, with SHA-256 hashes" }
            div.exact { (facts(&hashes)) }
            @for arm in &summary.arms {
                h3 { "Arm " (view.name(&arm.name)) }
                div.exact { (facts(&arm_facts(arm))) }
            }
        }
    }
}

fn imported(view: &View, format: &str, sha256: &str) -> Markup {
    let file = [("File", view.title.as_str()), ("Format", format), ("SHA-256", sha256)];
    html! {
        section {
            h2 { "Source" }
            p {
                "The figures of single cases are the file's. Medians and geomeans are computed from them, and ratios \
                 are rounded down. The file's authors may define a figure otherwise than bench does, and bench cannot \
                 tell whether a reply looped, came from a cache, or was right."
            }
            div.exact { (facts(&file.map(|(name, fact)| (name.to_owned(), fact.to_owned())))) }
            p { "To audit the file's arithmetic:" }
            pre { (command(["bench", "verify", &view.title])) }
        }
    }
}
