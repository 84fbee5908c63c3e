//! Which of a race's sound arms are the quickest, the most faithful and the smallest.

use itertools::Itertools;

use crate::analysis::stats;

/// Two readings of 16-bit weights differ by about this divergence, and two starts of an engine by this share of memory.
const SAME_KL: f64 = 0.0002;
const SAME_MEMORY: f64 = 0.03;

#[derive(Clone, Copy)]
pub struct Standing {
    /// Its place among the entrants.
    pub place: usize,
    /// Whether its wait is as short as the shortest, but for noise.
    pub is_level: bool,
    pub kl: Option<f64>,
    pub memory_mib: Option<f64>,
}

/// Each title that can be given, and the place that wins it. A tie goes to the lower loss, and then to the first of `sound`.
pub fn titles(sound: &[Standing]) -> Vec<(&'static str, usize)> {
    let most_faithful = |among: &[Standing]| best(among, |it| it.kl, |least| least + SAME_KL).first().copied();
    let break_tie = |tied: &[Standing]| most_faithful(tied).or(tied.first().copied());
    let quickest = sound.iter().copied().filter(|it| it.is_level).collect_vec();
    let smallest = best(sound, |it| it.memory_mib, |least| least * (1.0 + SAME_MEMORY));
    let winners = [
        ("quickest", break_tie(&quickest)),
        ("most faithful", most_faithful(sound)),
        ("smallest", break_tie(&smallest)),
    ];
    winners.into_iter().filter_map(|(title, winner)| Some((title, winner?.place))).collect()
}

/// Those whose figure is as good as the least. A single figure beats nothing, so it gives none.
fn best(among: &[Standing], figure: fn(&Standing) -> Option<f64>, as_good: fn(f64) -> f64) -> Vec<Standing> {
    let figures = among.iter().filter_map(figure).collect_vec();
    let Some(least) = stats::min(&figures).filter(|_| figures.len() > 1) else { return Vec::new() };
    among.iter().copied().filter(|it| figure(it).is_some_and(|figure| figure <= as_good(least))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn winners(arms: &[(bool, Option<f64>, f64)]) -> Vec<(&'static str, usize)> {
        let standing = |(place, &(is_level, kl, memory))| Standing { place, is_level, kl, memory_mib: Some(memory) };
        titles(&arms.iter().enumerate().map(standing).collect_vec())
    }

    #[test]
    fn a_tie_goes_to_the_lower_loss() {
        let arms = [(true, Some(0.05), 100.0), (true, Some(0.01), 102.0), (false, Some(0.0), 200.0)];
        assert_eq!(winners(&arms), [("quickest", 1), ("most faithful", 2), ("smallest", 1)]);
    }

    #[test]
    fn a_tie_in_loss_goes_to_the_shorter_wait() {
        let arms = [(true, Some(0.0001), 200.0), (true, Some(0.0), 100.0)];
        assert_eq!(winners(&arms), [("quickest", 0), ("most faithful", 0), ("smallest", 1)]);
    }

    #[test]
    fn one_measured_loss_is_not_the_lowest() {
        assert_eq!(winners(&[(true, None, 100.0), (true, Some(0.0), 100.0)]), [("quickest", 0), ("smallest", 0)]);
    }
}
