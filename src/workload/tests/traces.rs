//! The unit of a trace's times.

use itertools::Itertools;

use super::*;

/// When each request is due, in milliseconds.
fn due(key: &str, times: &[&str], more: &str, rate: Option<f64>) -> Result<Vec<u128>> {
    let row = |time: &&str| format!(r#"{{"{key}": {time}, "input_length": 90, "output_length": 2{more}}}"#);
    let overrides = Plan { rate, ..Plan::default() };
    let load = |path: &str| load_trace(Path::new(path), &overrides);
    let workload = with_file("t.jsonl", times.iter().map(row).join("\n"), load)?;
    Ok(workload.cases[0].arrivals().unwrap().iter().map(|due| (due.as_micros() + 500) / 1000).collect())
}

#[test]
fn a_time_is_read_in_the_unit_that_the_trace_shows() {
    let traces = [
        ("timestamp", ["0", "2500"], ""),
        ("timestamp", ["0.5", "2500.5"], ""),
        ("timestamp", ["1.0", "3.5"], r#", "chat_id": 1"#),
        ("timestamp", ["1750000000", "1750000002.5"], ""),
        ("timestamp", ["1750000000000", "1750000002500"], r#", "chat_id": 1"#),
        ("timestamp", ["1750000000000000000", "1750000002500000000"], ""),
        ("timestamp", [r#""2025-01-01T00:00:00Z""#, r#""2025-01-01T00:00:02.5Z""#], ""),
        ("timestamp", [r#""2025/01/01 00:00:00""#, r#""2025/01/01 00:00:02.5""#], ""),
        ("timestamp_s", ["0", r#""2,5""#], ""),
        ("timestamp_us", ["0", "2500000"], ""),
    ];
    for (key, times, more) in traces {
        assert_eq!(due(key, &times, more, None).unwrap(), [0, 2500], "{key} {times:?}");
    }
}

#[test]
fn times_that_may_be_seconds_need_their_unit_or_a_rate() {
    for times in [["0", "1", "4"], ["0", "20.25", "81"]] {
        let error = due("timestamp", &times, "", None).unwrap_err().to_string();
        assert!(error.contains("may count its `timestamp` in seconds"), "{error}");
        assert_eq!(due("timestamp", &times, "", Some(1.0)).unwrap(), [0, 500, 2000]);
    }
    assert_eq!(due("timestamp_ms", &["0", "1", "4"], "", None).unwrap(), [0, 1, 4]);
    assert_eq!(due("timestamp", &["7", "7"], "", None).unwrap(), [0, 0]);
}

#[test]
fn a_trace_that_a_rate_slows_down_keeps_to_the_limit() {
    let times = [&["0"; 3000][..], &["9000"]].concat();
    let error = due("timestamp", &times, "", Some(0.001)).unwrap_err().to_string();
    assert!(error.contains("would take 35 days at a rate of 0.001, over the limit of 30 days"), "{error}");
}
