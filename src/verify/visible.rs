//! The figures and verdicts that a reader of a report sees, for checking a report whose wording is another version's.
//!
//! They must stand in the order in which today's report has them. So a later version may reword a report and add
//! figures to it, but may neither drop nor reorder any.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::report::Stamp;
use crate::text::shorten;

static MARKUP: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)<!--.*?-->|<style.*?</style>|<[/!?]?[A-Za-z][^>]*>"));
/// Other sites show these as a link's preview.
static PREVIEWS: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"<meta (name="description"|property=)[^>]*content="([^"]*)"[^>]*>"#));
/// Ways to show what is not text, or to hide what is.
static DISGUISES: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i)<(script|img|image|iframe|object|embed|foreignObject|template|details)\b|!\[|<[^>]*\s(hidden|style)\b",
        r"|display\s*:|visibility\s*:|content\s*:|url\("
    ))
});
static FIGURES_AND_VERDICTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i)(?P<version>\d+\.\d+\.\d+)",
        r"|[-+]?\d+([,.]\d+)*( ?(×|%|ms\b|s\b|MiB))?",
        r"|(?P<direction>(\bnot )?\b(faster|slower|as fast as|more slowly|sooner|later than|(higher|lower) total rate|degraded))",
        r"|\b(no clear winner|too few rounds|same text|unchecked|inconclusive|differs|wrong answer)\b",
        r"|(  |\| |· )(yes|both|identical|correct)\b",
    ))
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is tested")
}

/// A figure or a verdict, and the text round it.
struct Sighting<'a> {
    what: String,
    context: &'a str,
}

/// How many of today's figures the stated report lacks, or its first figure or verdict that the run does not give.
pub fn compare(stated: &str, derived: &str, arms: &[String], has_markup: bool) -> Result<usize, String> {
    if has_markup && DISGUISES.find_iter(stated).count() > DISGUISES.find_iter(derived).count() {
        return Err("it holds markup that can hide a figure or show a false one".to_owned());
    }
    let [stated, derived] = [stated, derived].map(|report| visible_text(report, has_markup));
    let [stated, derived] = [&stated, &derived].map(|text| sightings(text, arms));
    let mut rest = derived.iter();
    for sighting in &stated {
        let due = rest.clone().next().map_or("nothing more", |due| &due.what);
        if !rest.any(|due| due.what == sighting.what) {
            return Err(first_mismatch(&stated, &derived).unwrap_or_else(|| mismatch(sighting, due)));
        }
    }
    let is_degraded = |all: &[Sighting]| all.iter().any(|sighting| sighting.what.ends_with("degraded"));
    if stated.is_empty() != derived.is_empty() || is_degraded(&stated) != is_degraded(&derived) {
        return Err("it leaves out the run's figures, or that an arm's text is degraded".to_owned());
    }
    Ok(derived.len() - stated.len())
}

/// An edited figure may occur further on, so where none was added the first that differs is the one to name.
fn first_mismatch(stated: &[Sighting], derived: &[Sighting]) -> Option<String> {
    let (ours, due) = stated.iter().zip(derived).find(|(ours, due)| ours.what != due.what)?;
    (stated.len() == derived.len()).then(|| mismatch(ours, &due.what))
}

fn mismatch(sighting: &Sighting, due: &str) -> String {
    let context = sighting.context.split_whitespace().collect::<Vec<_>>().join(" ");
    format!("it shows `{}` in `{}`, where the run gives `{due}`", sighting.what, shorten(&context, 80))
}

fn visible_text(report: &str, has_markup: bool) -> String {
    if has_markup {
        return MARKUP.replace_all(&PREVIEWS.replace_all(report, "  $2  "), "  ").replace('\\', "");
    }
    // A terminal folds its lines wherever the words happen to end.
    let lines = report.lines().filter(|line| !line.starts_with(Stamp::OPENING));
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}

fn sightings<'a>(text: &'a str, arms: &[String]) -> Vec<Sighting<'a>> {
    /// How far before a verdict the arm that it is about may stand.
    const REACH: usize = 80;
    let sighting = |found: regex_lite::Captures<'a>| {
        let whole = found.get(0).filter(|_| found.name("version").is_none())?;
        let before = &text[text.ceil_char_boundary(whole.start().saturating_sub(REACH))..whole.start()];
        let mut what = whole.as_str().trim_start_matches([' ', '|', '·']).to_lowercase();
        if found.name("direction").is_some() {
            let mut words = before.rsplit([' ', ':', ',', '*', '`']);
            let arm = words.find(|word| arms.iter().any(|arm| arm == word));
            what = format!("{} {what}", arm.unwrap_or("the candidate"));
        }
        let around =
            text.ceil_char_boundary(whole.start().saturating_sub(30))..text.floor_char_boundary(whole.end() + 30);
        Some(Sighting { what, context: &text[around] })
    };
    FIGURES_AND_VERDICTS.captures_iter(text).filter_map(sighting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: &str = "<p>ours decodes faster than base: 1.56× (1.41–1.73×), median 1.32×, in 120 ms.</p>";

    fn check(stated: &str) -> Result<usize, String> {
        compare(stated, TODAY, &["ours".to_owned(), "base".to_owned()], true)
    }

    #[test]
    fn wording_is_free_and_an_older_report_may_lack_a_figure() {
        assert_eq!(check("<h1>ours is faster</h1> by 1.56×, within 1.41 to 1.73×; typically 1.32× and 120 ms"), Ok(0));
        assert_eq!(check("ours decodes faster: 1.56× (1.41–1.73×)"), Ok(2));
    }

    #[test]
    fn no_figure_unit_verdict_or_winner_may_change() {
        let edits = [
            ("1.56×", "1.57×"),
            ("1.32×", "1.56×"),
            ("120 ms", "120 s"),
            ("faster", "more slowly"),
            ("decodes faster", "is not faster"),
            ("ours decodes faster than base", "base decodes faster than ours"),
            ("1.56×", "9.99×<!-- 1.56× -->"),
            ("1.56×", "<span hidden>1.56×</span>ninefold"),
            (TODAY, "It wins."),
        ];
        for (from, to) in edits {
            assert!(check(&TODAY.replace(from, to)).is_err(), "{to}");
        }
    }
}
