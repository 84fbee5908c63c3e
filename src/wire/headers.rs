//! An arm's own headers, whose values may come from the environment.

use anyhow::{Context, Result, ensure};
use hyper::header::{self, HeaderName, HeaderValue};

use crate::text::{self, Scrubber};

/// These say how the bytes are framed, which is the client's own business.
const RESERVED: [HeaderName; 5] =
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::ACCEPT_ENCODING, header::UPGRADE];

/// Checks all that needs no environment.
pub fn check_header(name: &str, template: &str) -> Result<HeaderName> {
    let shown = text::shorten(name.split(':').next().unwrap_or(name), 40);
    let parsed = HeaderName::try_from(name).ok().with_context(|| {
        format!("`{shown}` cannot name a header\n  help: write the name alone, as in headers.X-Tenant=blue")
    })?;
    ensure!(!RESERVED.contains(&parsed), "the header `{name}` is bench's own to set\n  help: leave it out");
    fill(template, |_| Ok(String::new()))
        .and_then(|text| to_value(&text))
        .with_context(|| format!("header `{name}`"))?;
    Ok(parsed)
}

/// The value to send. `scrubber` learns each variable's value, and the header's own if it could be a secret.
pub fn header_value(name: &str, template: &str, scrubber: &mut Scrubber) -> Result<HeaderValue> {
    scrubber.learn_header(name, template);
    let filled = fill(template, |variable| {
        let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
        let value = value.with_context(|| format!("the variable {variable} is not set\n  help: export it"))?;
        scrubber.learn(name, &value);
        Ok(value.trim().to_owned())
    });
    filled.and_then(|text| to_value(&text)).with_context(|| format!("header `{name}`"))
}

/// Replaces each `${NAME}`, or a `$NAME` that ends the text.
fn fill(template: &str, mut value_of: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if let Some((before, name)) = template.rsplit_once('$')
        && (before.is_empty() || before.ends_with(' '))
        && is_name(name)
        && !name.contains(char::is_lowercase)
    {
        return fill(&format!("{before}${{{name}}}"), value_of);
    }
    let mut pieces = template.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .context("`${` must be followed by a variable's name and `}`")?;
        filled.extend([&value_of(name)?, rest]);
    }
    Ok(filled)
}

fn to_value(text: &str) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(text).ok();
    value.context("its value has a character that cannot be sent\n  help: look for a line break inside it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_variable_is_replaced() {
        let filled = |template| fill(template, |name| Ok(name.to_lowercase())).ok();
        assert_eq!(filled("a=${ONE}; b=${TWO}").unwrap(), "a=one; b=two");
        assert_eq!(filled("Bearer $KEY").unwrap(), "Bearer key");
        assert_eq!(filled("pa$WORD").unwrap(), "pa$WORD");
        assert_eq!(filled("${OPEN"), None);
    }
}
