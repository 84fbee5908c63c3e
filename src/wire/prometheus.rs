//! Just enough of Prometheus's text format. Names may hold `:`.

use std::collections::BTreeMap;

struct Sample<'a> {
    labels: BTreeMap<&'a str, &'a str>,
    value: f64,
}

/// The sum over a metric's series. Tensor-parallel ranks repeat one another, so only the first counts.
pub fn total(page: &str, metric: &str) -> Option<f64> {
    let counted = samples(page, metric).filter(|sample| sample.labels.get("tp_rank").is_none_or(|&rank| rank == "0"));
    counted.map(|sample| sample.value).reduce(|sum, value| sum + value).filter(|sum| sum.is_finite())
}

pub fn label<'a>(page: &'a str, metric: &'a str, label: &str) -> Option<&'a str> {
    samples(page, metric).find_map(|sample| sample.labels.get(label).copied())
}

fn samples<'a>(page: &'a str, metric: &'a str) -> impl Iterator<Item = Sample<'a>> {
    page.lines().filter_map(move |line| {
        let mut rest = line.trim_start().strip_prefix(metric)?;
        let mut labels = BTreeMap::new();
        if let Some(inside) = rest.strip_prefix('{') {
            rest = inside;
            while !rest.starts_with('}') {
                let (name, quoted) = rest.split_once("=\"")?;
                let end = closing_quote(quoted)?;
                labels.insert(name, &quoted[..end]);
                rest = quoted[end + 1..].trim_start_matches([',', ' ']);
            }
            rest = &rest[1..];
        }
        // Anything but a space here continues a longer name. A timestamp may follow the value.
        let value = rest.strip_prefix([' ', '\t'])?.split_whitespace().next()?.parse().ok()?;
        Some(Sample { labels, value })
    })
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut escaped = false;
    text.bytes().position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r#"# HELP vllm:waiting Requests that wait.
vllm:waiting{engine="0",model="a} \"b\" 9"} 2.0
vllm:waiting{engine="1",} 1.2e+01 1700000000
vllm:waiting_by_reason{reason="capacity"} 50
vllm:waiting_created 1.7e9
sglang:running{tp_rank="0"} 3
sglang:running{tp_rank="1"} 3
build_info{version="0.16.10"} 1
broken NaN
"#;

    #[test]
    fn whole_names_are_summed_over_engines_but_not_ranks() {
        assert_eq!(total(PAGE, "vllm:waiting"), Some(14.0));
        assert_eq!(total(PAGE, "sglang:running"), Some(3.0));
        assert_eq!(label(PAGE, "build_info", "version"), Some("0.16.10"));
    }

    #[test]
    fn a_missing_metric_is_not_zero() {
        assert_eq!(total(PAGE, "vllm:wait"), None);
        assert_eq!(total(PAGE, "broken"), None);
    }
}
