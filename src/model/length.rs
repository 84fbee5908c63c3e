//! Lengths in tokens, as people write them.

use anyhow::{Result, bail, ensure};

use crate::text;

const K: u64 = 1024;
const M: u64 = K * K;
pub(crate) const MAX_LENGTH: u64 = 16 * M;

/// Reads `8192`, `8K` or `1M`, where K is 1,024. `short` and `0` mean no padding.
pub fn parse_length(written: &str) -> Result<u64> {
    let plain = written.trim().to_ascii_lowercase().replace('_', "");
    if plain == "short" {
        return Ok(0);
    }
    let scaled = |suffix, unit| plain.strip_suffix(suffix).map(|number| (number, unit));
    let (number, unit) = scaled('k', K).or(scaled('m', M)).unwrap_or((&plain, 1));
    let shown = text::printable(&text::shorten(written, 40));
    let tokens = match number.trim().parse::<f64>().map(|number| number * unit as f64) {
        // `8.000` is 8,000 in half the world, so a bare number takes no point.
        Ok(tokens) if tokens >= 0.0 && tokens.fract() == 0.0 && (unit > 1 || !number.contains('.')) => tokens as u64,
        _ => bail!("`{shown}` is not a length in tokens; write it like 8192 or 8K"),
    };
    ensure!(tokens <= MAX_LENGTH, "the length `{shown}` is over the limit of {}", format_length(MAX_LENGTH));
    Ok(tokens)
}

/// The inverse of [`parse_length`]: `short`, `8K`, `1000`.
pub fn format_length(tokens: u64) -> String {
    match tokens {
        0 => "short".to_owned(),
        _ if tokens.is_multiple_of(M) => format!("{}M", tokens / M),
        _ if tokens.is_multiple_of(K) => format!("{}K", tokens / K),
        _ => tokens.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_read_as_people_write_them() {
        for (written, tokens) in [("8K", 8192), (" 8k ", 8192), ("1.5K", 1536), ("32_768", 32768), ("Short", 0)] {
            assert_eq!(parse_length(written).unwrap(), tokens, "{written}");
        }
        for tokens in [0, 1000, 225_280, 2 * M] {
            assert_eq!(parse_length(&format_length(tokens)).unwrap(), tokens);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for written in ["", "K", "-1", "8KB", "8.000", "0.3K", "nan", "inf", "17M", "1e30"] {
            assert!(parse_length(written).is_err(), "{written}");
        }
    }
}
