//! The order of work.

use crate::model::{CaseInfo, Shard, Unit, units};

/// Arms that are up together, and what they are sent meanwhile.
#[derive(Debug, Clone, PartialEq)]
pub struct Block {
    pub round: u32,
    pub arms: Vec<usize>,
    /// Arm and unit, in order.
    pub steps: Vec<(usize, Unit)>,
}

#[derive(Debug, Clone)]
pub struct Schedule {
    arms: usize,
    pub units: Vec<Unit>,
    /// Otherwise each arm is alone on the machine for a whole round.
    pub case_by_case: bool,
}

impl Schedule {
    pub fn new(arms: usize, cases: &[CaseInfo], shard: Option<Shard>, case_by_case: bool) -> Self {
        Self { arms, units: shard.map_or_else(|| units(cases), |shard| shard.units(cases)), case_by_case }
    }

    /// The blocks of a round, counted from 1.
    pub fn round(&self, round: u32) -> Vec<Block> {
        let turn = round as usize - 1;
        let units = self.units.iter().cloned();
        if self.case_by_case {
            let pass =
                |(at, unit): (usize, Unit)| self.order(turn + at).into_iter().map(move |arm| (arm, unit.clone()));
            return vec![Block { round, arms: self.order(turn), steps: units.enumerate().flat_map(pass).collect() }];
        }
        let alone = |arm| Block { round, arms: vec![arm], steps: units.clone().map(|unit| (arm, unit)).collect() };
        self.order(turn).into_iter().map(alone).collect()
    }

    /// Every other turn mirrors the one before, which cancels a steady drift. More than two arms also rotate, so
    /// that none keeps its neighbours.
    fn order(&self, turn: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.arms).collect();
        if self.arms > 2 {
            order.rotate_left(turn / 2 % self.arms);
        }
        if turn % 2 == 1 {
            order.reverse();
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases(conversations: &[Option<&str>]) -> Vec<CaseInfo> {
        let case = |name: &Option<&str>| CaseInfo { conversation: name.map(str::to_owned), ..Default::default() };
        conversations.iter().map(case).collect()
    }

    fn arms(schedule: &Schedule, round: u32) -> Vec<usize> {
        schedule.round(round).iter().flat_map(|block| &block.steps).map(|(arm, _)| *arm).collect()
    }

    #[test]
    fn attached_arms_alternate_case_by_case_and_started_ones_round_by_round() {
        let attached = Schedule::new(2, &cases(&[None, None]), None, true);
        assert_eq!([arms(&attached, 1), arms(&attached, 2)], [[0, 1, 1, 0], [1, 0, 0, 1]]);
        let started = Schedule::new(2, &cases(&[None, None]), None, false);
        assert_eq!([arms(&started, 1), arms(&started, 2)], [[0, 0, 1, 1], [1, 1, 0, 0]]);
    }

    #[test]
    fn three_arms_take_every_place_equally_often() {
        let schedule = Schedule::new(3, &cases(&[None]), None, false);
        for (arm, place) in (0..9).map(|at| (at / 3, at % 3)) {
            assert_eq!((1..=6).filter(|&round| arms(&schedule, round)[place] == arm).count(), 2);
        }
    }

    #[test]
    fn shards_keep_a_conversation_whole() {
        let cases = cases(&[None, Some("talk"), Some("talk"), None, None]);
        assert_eq!(Shard { index: 1, count: 2 }.units(&cases), [0..1, 3..4]);
        assert_eq!(Shard { index: 2, count: 2 }.units(&cases), [1..3, 4..5]);
    }
}
