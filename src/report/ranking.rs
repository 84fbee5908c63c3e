//! Every arm of a race in one table, the quickest first, and what to pick.

use crate::analysis::Gains;
use crate::document::{Block, Document, Field, MISSING, Table, Tone};
use crate::lists::{group_by, join};
use crate::model::Metric;
use crate::text::{count, shorten};
use crate::verdict::race::{Entrant, Race};
use crate::verdict::{Results, as_sentence, number, useful_interval};

const NAME_CHARS: usize = 40;

pub fn of(results: &Results) -> Document {
    let mut document = Document::default();
    for race in results.races() {
        let (machine, rounds) =
            (results.machine(&results.summary.arms), count(results.summary.run.rounds as usize, "round"));
        document.push(Block::Heading(format!(
            "{}, by the wait for {}: {rounds} on {machine}",
            race.workload, race.awaited
        )));
        document.table(table(results, &race));
        let findings = [race.basis_of_loss().into_iter().collect(), results.drafting(&race), remarks(results, &race)];
        document.section("Notes", findings.into_iter().flatten().chain(results.bandwidth(&race)).collect());
    }
    document
}

/// A pick as a sentence: `Quickest: ours, with a wait of 1.20 s, a loss of 0.054 and 412 MiB.`
pub fn pick(results: &Results, race: &Race, place: usize) -> String {
    let (entrant, titles) = (&race.entrants[place], race.titles(place));
    let figures = [
        format!("wait {}", number::seconds(entrant.wait_s)),
        entrant.kl().map(|_| format!("loss {}", entrant.loss())).unwrap_or_default(),
        entrant.memory_mib.map(number::memory).unwrap_or_default(),
    ];
    let pick = format!(
        "{}{}: {} ({}).",
        titles[..1].to_uppercase(),
        &titles[1..],
        results.name(&entrant.arm.name),
        join(figures, ", ")
    );
    let margin = if race.picks[0].place == place { results.margin(race) } else { String::new() };
    join([pick, margin, as_sentence(results.doubts(race, entrant))], " ")
}

pub fn headline(results: &Results, race: &Race) -> Option<String> {
    let (winner, finding) = (race.winner()?, results.winner_in_words(race)?);
    let setting = join([results.model(&winner.arm.name), results.machine(&results.summary.arms)], ", ");
    let finding = format!("{finding}, by the wait for {} on {setting}.", race.awaited);
    Some(join([finding, results.margin(race), as_sentence(results.doubts(race, winner))], " "))
}

/// The winner's doubts, and the number of the run's warnings, as clauses.
pub fn caveats(results: &Results, race: &Race) -> Vec<String> {
    let (doubts, warnings) = (race.winner().map(|winner| results.doubts(race, winner)), results.warnings().len());
    doubts.into_iter().flatten().chain((warnings > 0).then(|| count(warnings, "warning"))).collect()
}

/// The table and the picks, for the report of a stored race.
pub fn with_picks(results: &Results) -> Document {
    let mut document = of(results);
    if let Some(race) = results.races().first() {
        document.section("Picks", race.picks.iter().map(|it| pick(results, race, it.place)).collect());
    }
    document
}

pub fn table<'a, 'r>(results: &Results, race: &'a Race<'r>) -> Table<'a, Entrant<'r>> {
    let typical =
        |it: &Entrant, metric| number::of_metric(metric, results.typical(race.workload, &it.arm.name, metric));
    Table::of(&race.entrants)
        .text("Arm", |it| shorten(&results.name(&it.arm.name), NAME_CHARS))
        .figure("Wait", |it| number::seconds(it.wait_s))
        .figure("Ratio", |it| number::ratio(it.gain().and_then(Gains::mean).map(f64::exp)))
        .figure("95%\ninterval", |it| {
            let bounds = it.lead.as_ref().and(it.gain()).and_then(|gain| gain.estimate()?.interval());
            let useful = bounds.and_then(|[low, high]| useful_interval(Some(low), Some(high)));
            useful.map_or(MISSING.to_owned(), |[low, high]| number::interval(Some(low), Some(high)))
        })
        .figure("Memory", |it| number::memory(it.memory_mib))
        .figure("Loss", Entrant::loss)
        .figure("Same\nchoice", Entrant::agreement)
        .figure("Decode\ntok/s", |it| typical(it, Metric::Decode))
        .figure("First\ntoken", |it| typical(it, Metric::Ttft))
        .text("Weights", |it| shorten(it.arm.weights.as_deref().unwrap_or_default(), NAME_CHARS))
        .text("Text", |it| {
            if it.fault.is_some() { Tone::Bad.on(results.text_of(it)) } else { Field::from(results.text_of(it)) }
        })
}

/// What the table has no room for. Arms with the same remark share a line.
pub fn remarks(results: &Results, race: &Race) -> Vec<String> {
    let mut remarks = Vec::new();
    for entrant in &race.entrants {
        let dropped = entrant.arm.identity.dropped_after.filter(|&last| last < results.summary.run.rounds);
        let mut own = Vec::from_iter(dropped.map(|last| format!("Dropped out after round {last}.")));
        if let Some(lead) = &entrant.lead {
            own.extend([as_sentence(lead.shortfalls.clone()), lead.omissions()]);
            let text = results.text_verdict(lead.comparison);
            // Where no loss could be measured, the verdict on the arm's own replies stands in for it.
            let lacks_a_loss = entrant.kl().is_none() && text.as_ref().is_some_and(|text| text.is_degraded());
            own.extend(
                text.filter(|text| text.forbids_a_win || text.forbids_a_loss || lacks_a_loss).map(|text| text.sentence),
            );
            if lead.figures.is_none() && entrant.wait_s.is_some() {
                own.push("Its wait is worked out from its first token and its decode rate.".to_owned());
            }
        }
        remarks.extend(
            own.into_iter().filter(|remark| !remark.is_empty()).map(|remark| (remark, results.name(&entrant.arm.name))),
        );
    }
    let line =
        |(remark, arms): (String, Vec<(_, String)>)| format!("{}: {remark}", join(arms.iter().map(|it| &it.1), ", "));
    group_by(remarks, |it| it.0.clone()).into_iter().map(line).collect()
}
