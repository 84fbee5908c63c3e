//! The highest arrival rate at which an arm met the plan's limits.

use super::{Results, number};
use crate::lists::group_by;
use crate::model::Cell;

/// A rate meets the limits when this share of the requests does, on every case.
const GOOD_SHARE: f64 = 0.95;

impl Results<'_> {
    /// A sentence for each arm that was sent requests at set rates under limits.
    pub fn capacities(&self, workload: &str) -> Vec<String> {
        let cells = self.summary.cells.iter().filter(|cell| cell.workload == workload);
        let limited = cells.filter(|cell| cell.rate.is_some() && cell.load.within_limits.is_some());
        let sentence = |(arm, cells): (&String, Vec<&Cell>)| {
            let rates = |meeting: bool| {
                let alike = cells.iter().filter(move |cell| (cell.load.within_limits >= Some(GOOD_SHARE)) == meeting);
                alike.filter_map(|cell| cell.rate)
            };
            // A rate above one that failed was met by luck.
            let missed = rates(false).reduce(f64::min);
            let met = rates(true).filter(|&rate| missed.is_none_or(|missed| rate < missed)).reduce(f64::max);
            let (arm, share) = (self.name(arm), number::percent(GOOD_SHARE));
            match (met, missed) {
                (Some(rate), Some(_)) => {
                    format!(
                        "The highest rate at which {arm} met the limits on {share} of requests is {rate} requests/s."
                    )
                }
                (Some(rate), None) => format!(
                    "The highest rate at which {arm} met the limits on {share} of requests is {rate} requests/s, \
                     the highest that was tried."
                ),
                (None, _) => format!("At no rate did {arm} meet the limits on {share} of requests."),
            }
        };
        group_by(limited, |cell| &cell.arm).into_iter().map(sentence).collect()
    }
}
