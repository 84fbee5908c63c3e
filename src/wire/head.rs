//! What the headers of a completion's answer say of it.

use std::time::Duration;

use hyper::HeaderMap;
use hyper::header::RETRY_AFTER;

use super::Fault;
use crate::model::Failure;

/// How long a server that refused a request asks to be left alone.
pub fn retry_after(status: u16, headers: &HeaderMap) -> Option<Duration> {
    if !matches!(status, 429 | 503 | 529) {
        return None;
    }
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = value.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).as_secs_f64().max(0.0))
    })?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// A reply that a proxy took from its cache or from a fallback is not the work of the arm's model.
pub fn stand_in(headers: &HeaderMap) -> Option<Fault> {
    for (name, value) in headers {
        let (name, value) = (name.as_str(), value.to_str().unwrap_or_default());
        let tells_of_fallbacks = name.contains("fallback") && !name.contains("max")
            || name.ends_with("-option-index")
            || name == "cf-aig-step";
        let tells_of_a_cache = name.contains("cache") && !["prefix", "prompt", "kv"].iter().any(|it| name.contains(it));
        let (source, advice) = if tells_of_fallbacks && is_positive(value) {
            ("a fallback", "turn the proxy's fallbacks off, or attach to the engine itself")
        } else if tells_of_a_cache && value.split([' ', '_', ';']).any(|word| word.eq_ignore_ascii_case("hit")) {
            ("its cache of replies", "turn the proxy's cache off, or attach to the engine itself")
        } else {
            continue;
        };
        let cause = format!("a proxy answered from {source} ({name}: {value})");
        return Some(Fault::new(Failure::Http, cause).advising(advice));
    }
    None
}

/// `true`, `1`, or `config.targets[1]`.
fn is_positive(value: &str) -> bool {
    let number = value.trim_start_matches("config.targets[").trim_end_matches(']');
    value.eq_ignore_ascii_case("true") || number.parse::<u32>().is_ok_and(|number| number > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(name: &'static str, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
    }

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date() {
        let wait = |status, value| retry_after(status, &header("retry-after", value));
        assert_eq!(wait(429, "1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(wait(503, "Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert_eq!([wait(429, "soon"), wait(429, "-1"), wait(429, "NaN"), wait(400, "1")], [None; 4]);
    }

    #[test]
    fn only_a_fallback_or_a_hit_stands_in_for_the_model() {
        for (name, own, other) in [
            ("x-litellm-attempted-fallbacks", "0", "1"),
            ("x-portkey-last-used-option-index", "config.targets[0]", "config.targets[1]"),
            ("x-portkey-cache-status", "MISS", "SEMANTIC HIT"),
            ("x-cache", "Miss from cloudfront", "Hit from cloudfront"),
        ] {
            assert!(stand_in(&header(name, own)).is_none() && stand_in(&header(name, other)).is_some(), "{name}");
        }
        assert!(
            stand_in(&header("x-litellm-max-fallbacks", "5")).or(stand_in(&header("x-prefix-cache", "hit"))).is_none()
        );
    }
}
