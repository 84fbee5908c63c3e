//! The wait against the loss of each arm's weights, with its memory.

use super::Chart;
use super::notes::Notes;
use super::plot::front::{Band, Front, Mark};
use super::plot::{Axis, Colour, Plot, Shape, Spacing};
use crate::document::Sheet;
use crate::lists::{distinct, group_by, join};
use crate::report::ranking;
use crate::report::view::View;
use crate::verdict::race::{Entrant, Race};
use crate::verdict::{number, short};

/// One for each workload of a race, or of any run in which losses were measured.
pub fn charts(view: &View) -> Vec<Chart> {
    if view.summary.race.is_none() && view.summary.arms.iter().all(|arm| arm.loss.is_none()) {
        return Vec::new();
    }
    view.races().iter().filter_map(|race| chart(view, race)).collect()
}

fn chart(view: &View, race: &Race) -> Option<Chart> {
    let title = view.winner_in_words(race)?;
    let engines = distinct(view.summary.arms.iter().map(|arm| &arm.engine));
    let sound = race.entrants.iter().enumerate().filter(|(_, entrant)| entrant.fault.is_none());
    let mut groups = group_by(sound, |(_, entrant)| entrant.weights_key());
    let kl = |group: &[(usize, &Entrant)]| group[0].1.kl().unwrap_or(f64::INFINITY);
    groups.sort_by(|a, b| kl(&a.1).total_cmp(&kl(&b.1)));

    let (mut bands, mut least_s) = (Vec::new(), f64::INFINITY);
    for (_, group) in &groups {
        let mut marks = Vec::new();
        for &(place, entrant) in group {
            let (arm, wait_s, titles) = (entrant.arm, entrant.wait_s?, race.titles(place));
            let engine = engines.iter().position(|engine| **engine == arm.engine).unwrap_or_default();
            let is_on_the_front = entrant.kl().is_some() && wait_s < least_s;
            least_s = least_s.min(wait_s);
            marks.push(Mark {
                label: join([&format!("{} {}", view.name(&arm.name), number::seconds(wait_s)), &titles], " · "),
                value: wait_s,
                colour: Colour(1 + engine % (Colour::COUNT - 1)),
                shape: if arm.drafting.is_some() { Shape::Ring } else { Shape::Dot },
                is_on_the_front,
                is_bold: !titles.is_empty(),
                bar: entrant.memory_mib.map(|mib| (mib, number::memory(mib))),
            });
        }
        let first = group[0].1;
        let details = match &first.arm.loss {
            Some(loss) if loss.is_reference => vec!["the reference".to_owned()],
            Some(_) => vec![format!("loss {}", first.loss()), format!("{} same choice", first.agreement())],
            None if groups.len() > 1 => vec!["loss unknown".to_owned()],
            None => Vec::new(),
        };
        let title = group.iter().find_map(|(_, entrant)| entrant.arm.weights.as_ref()).unwrap_or(&first.arm.label);
        bands.push(Band { title: short(title), details, marks });
    }

    let mut notes = Notes::default();
    let marks = || bands.iter().flat_map(|band| &band.marks);
    let ring = marks().any(|mark| mark.shape == Shape::Ring).then_some("A ring is an arm that drafts.");
    notes.say(join([race.basis_of_loss().as_deref(), ring].into_iter().flatten(), " "));
    notes.say(ranking::pick(view, race, race.picks[0].place));
    for entrant in &race.entrants {
        if let Some(fault) = entrant.fault {
            notes.say(format!("{} has no mark: {}.", view.name(&entrant.arm.name), fault.name()));
        }
    }
    ranking::remarks(view, race).into_iter().for_each(|remark| notes.say(remark));

    let row = |it: &Entrant| {
        let figures = [number::seconds(it.wait_s), it.loss(), it.agreement(), number::memory(it.memory_mib)];
        [&[view.name(&it.arm.name)], &figures[..]].concat()
    };
    let table = Sheet::of_rows(&["Arm", "Wait", "Loss", "Same choice", "Memory"], race.entrants.iter().map(row));
    let words = [
        title,
        format!(
            "Wait against loss on the {} workload. Further left is quicker, and higher up is more faithful.",
            race.workload
        ),
    ];
    let axis = Axis::new(&format!("Wait for {}, seconds", race.awaited), Spacing::Log);
    let plot = Plot::Front(Front { axis, headings: ["Weights, the least loss first", "Peak memory"], bands });
    Some(Chart::new("front", words, plot, notes, table))
}
