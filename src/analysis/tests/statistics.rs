//! The statistics, against other implementations.

use serde_json::Value;

use super::fixture::assert_near;
use crate::analysis::stats::*;
use crate::model::Ratios;

#[test]
fn deviations_of_nanoseconds_do_not_overflow() {
    let times = [12140144300.0, 12308847400.0, 12225136900.0, 12154929400.0, 11909783400.0];
    assert_eq!(sample_deviation(&times).map(f64::round), Some(148894758.0));
    assert_near(population_deviation(&times), 148894758.0 * 0.8f64.sqrt());
}

#[test]
fn nothing_has_no_statistics() {
    for statistic in [mean, geomean, median, min, max, population_deviation, sample_deviation] {
        assert_eq!(statistic(&[]), None);
    }
    assert_eq!(
        [nearest_rank(&[], 95), sample_deviation(&[1.0]), geomean(&[1.0, 0.0]), geomean(&[1.0, -1.0])],
        [None; 4]
    );
}

#[test]
fn the_95th_percentile_of_under_twenty_values_is_their_maximum() {
    let p95 = |n: u32| nearest_rank(&(1..=n).rev().map(f64::from).collect::<Vec<_>>(), 95);
    assert_eq!([1, 19, 20, 100].map(p95), [1.0, 19.0, 19.0, 95.0].map(Some));
    assert_eq!((nearest_rank(&[4.0, 1.0, 2.0, 3.0], 50), median(&[4.0, 1.0, 2.0, 3.0])), (Some(2.0), Some(2.5)));
}

/// The expected values are from `scipy.stats.t.isf`.
#[test]
fn critical_values_match_scipy() {
    let table = [
        (0.025, 1.0, 12.706204736174705),
        (0.025, 3.0, 3.1824463052837086),
        (0.05, 5.0, 2.015048373333024),
        (0.0125, 23.0, 2.397875064657109),
        (0.0025, 5.0, 4.773340604855522),
        (1e-7, 2.0, 2236.0676420895793),
        (1e-5, 7.3, 9.687998805200742),
        (0.2, 11.0, 0.8755299780738814),
        (0.01, 16383.0, 2.3265755138746016),
    ];
    for (tail, degrees_of_freedom, expected) in table {
        let actual = t_critical(tail, degrees_of_freedom).unwrap();
        assert!((actual / expected - 1.0).abs() < 1e-9, "{actual} is not {expected}");
    }
}

#[test]
#[ignore = "reads BENCH_SHARED_DIR"]
fn shared_published_ratios_are_reproduced_from_their_rows() {
    let path = std::path::Path::new(&std::env::var("BENCH_SHARED_DIR").unwrap()).join("formats/tasks.json");
    let published: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let sets = published["sets"].as_object().unwrap();
    assert_eq!(sets.len(), 6);
    for (name, set) in sets {
        for metric in ["decode", "e2e"] {
            let rows = set["rows"].as_array().unwrap().iter();
            let ours = Ratios::of(&rows.filter_map(|row| row[format!("{metric}_x")].as_f64()).collect::<Vec<_>>());
            let ours = serde_json::to_value(ours).unwrap();
            for field in ["geomean", "median", "min", "max", "n"] {
                let error = ours[field].as_f64().unwrap() - set[metric][field].as_f64().unwrap();
                assert!(error.abs() < 1e-12, "{name}.{metric}.{field} is off by {error}");
            }
        }
    }
}
