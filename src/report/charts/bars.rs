//! The figure that leads, as one bar for each arm.

use super::notes::Notes;
use super::plot::Plot;
use super::plot::bars::Bar;
use super::{Chart, colour};
use crate::document::Sheet;
use crate::lists::join;
use crate::model::{Better, Comparison};
use crate::report::view::View;
use crate::text::count;
use crate::verdict::{Conclusion, as_sentence, number};

pub const NAME: &str = "bars";
const MOST_BARS: usize = 12;

/// The first claim's two arms, and the other candidates whose figures rest on the same cases.
pub fn chart(view: &View) -> Option<Chart> {
    let first = view.all_conclusions().next()?;
    let is_alike =
        |it: &&Comparison| (&it.workload, &it.baseline) == (&first.comparison.workload, &first.comparison.baseline);
    let comparisons: Vec<&Comparison> = view.comparisons().into_iter().filter(is_alike).collect();
    let cases = |lead: &Conclusion| join(lead.counted.iter().map(|pair| &pair.row.case), "\n");
    let bar = |arm: &str, label: String, value: f64| {
        let text = number::with_unit(first.metric, value);
        Bar { label: label.as_str().into(), colour: colour(view, arm), value, text }
    };

    let (mut bars, mut notes) = (Vec::new(), Notes::default());
    for lead in view.ranking(&comparisons) {
        let figures = lead.typical_figures().filter(|_| lead.metric == first.metric && cases(&lead) == cases(&first));
        match figures {
            _ if !lead.verdict.is_of_same_work() => {
                notes.say(format!("{} has no bar: {}.", lead.candidate, lead.reason().unwrap_or_default()))
            }
            None => notes.say(format!("{} has no bar: it lacks a figure on the same cases.", lead.candidate)),
            Some([_, ours]) => {
                bars.push(bar(&lead.comparison.candidate, lead.candidate.clone(), ours));
                let ratio = lead.geomean();
                let verdict = format!("{}: {ratio} ({}), {}.", lead.candidate, lead.interval(), lead.verdict.label());
                let text = view.text_verdict(lead.comparison).map(|text| text.sentence).unwrap_or_default();
                notes.say(join([verdict, text, as_sentence(view.caveats(&lead))], " "));
            }
        }
    }
    notes.cut(&mut bars, MOST_BARS, "candidates");
    bars.push(bar(&first.comparison.baseline, first.baseline.clone(), first.typical_figures()?[0]));

    let definition = first.metric.definition();
    let better = if definition.better == Better::Higher { "Longer" } else { "Shorter" };
    let (cases, workload) = (count(first.counted.len(), first.metric.subject()), &first.comparison.workload);
    let title = first.title();
    let words = [
        title,
        format!("The {}, as the geomean of {cases} of the {workload} workload. {better} is better.", definition.title),
    ];
    (bars.len() > 1).then(|| Chart::new(NAME, words, Plot::Bars(bars), notes, Sheet::default()))
}
