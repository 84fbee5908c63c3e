//! Several candidates and their baseline, the best first.

use super::{Conclusion, Results, is_clear_loss};
use crate::analysis::Gains;
use crate::model::{Comparison, Metric};

pub struct Standing<'a> {
    pub arm: &'a str,
    /// Null for the baseline.
    pub lead: Option<Conclusion<'a>>,
    /// It has the better figure, and is not first because this arm clearly finishes sooner.
    pub finishes_later_than: Option<&'a str>,
}

impl<'a> Results<'a> {
    /// By the geomean of each lead, with unlike work last. First place goes to no arm that is clearly slower end to end
    /// than another.
    pub fn standings(&self, comparisons: &[&'a Comparison]) -> Vec<Standing<'a>> {
        let Some(first) = comparisons.first() else { return Vec::new() };
        let candidates = comparisons.iter().map(|it| (it.candidate.as_str(), Some(self.lead(it))));
        let mut standings: Vec<Standing> = [(first.baseline.as_str(), None)]
            .into_iter()
            .chain(candidates)
            .map(|(arm, lead)| Standing { arm, lead, finishes_later_than: None })
            .collect();
        standings.sort_by(|a, b| b.score().total_cmp(&a.score()));

        let contenders: Vec<(&str, Gains)> = standings
            .iter()
            .take_while(|standing| standing.score() > 0.0)
            .map(|standing| (standing.arm, self.end_to_end(standing, &first.baseline)))
            .collect();
        for (place, (_, ours)) in contenders.iter().enumerate() {
            let sooner = contenders.iter().find(|(_, theirs)| ours.over(theirs).estimate().is_some_and(is_clear_loss));
            standings[place].finishes_later_than = sooner.map(|&(arm, _)| arm);
            if sooner.is_none() {
                standings[..=place].rotate_right(1);
                break;
            }
        }
        standings
    }

    /// The leads of the candidates, in the order of their standings.
    pub fn ranking(&self, comparisons: &[&'a Comparison]) -> Vec<Conclusion<'a>> {
        self.standings(comparisons).into_iter().filter_map(|standing| standing.lead).collect()
    }

    /// An arm's gains over `baseline`. One that has another baseline has none.
    fn end_to_end(&self, standing: &Standing<'a>, baseline: &str) -> Gains {
        let mut gains = Gains::default();
        match &standing.lead {
            None => gains.by_round.extend((1..=self.summary.run.rounds).map(|round| (round, 0.0))),
            Some(lead) if lead.comparison.baseline == baseline => match lead.metric {
                Metric::Conversation => gains.by_round = self.waits([lead.comparison]).finish(),
                _ => gains = Gains::of(&self.pairs(lead.comparison), Metric::E2e),
            },
            Some(_) => {}
        }
        gains
    }
}

impl Standing<'_> {
    /// Why it is not first, as a sentence. Nothing for any other arm.
    pub fn demotion(&self) -> String {
        self.finishes_later_than
            .map(|arm| format!("It is not first, because it finishes later than {arm}."))
            .unwrap_or_default()
    }

    fn score(&self) -> f64 {
        match &self.lead {
            None => 1.0,
            Some(lead) if lead.verdict.is_of_same_work() => lead.comparison.ratios[lead.metric].geomean.unwrap_or(0.0),
            Some(_) => -1.0,
        }
    }
}
