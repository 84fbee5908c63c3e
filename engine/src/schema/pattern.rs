//! Translates a schema's `pattern` into the dialect that llama.cpp's grammars understand.
//!
//! That dialect has no `\d`, wants both anchors, and is matched against the string as JSON spells it, where a quote
//! needs its backslash. So every character of the pattern becomes a class of JSON spellings.

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::MAX_REPEATS;

const MAX_DEPTH: u32 = 100;
/// What a JSON string may hold with no escape.
const PLAIN: [(char, char); 4] = [(' ', '!'), ('#', '['), (']', '\u{d7ff}'), ('\u{e000}', char::MAX)];
/// Characters, and the letter that follows the backslash of their JSON escape.
const ESCAPED: [(char, char); 5] = [('"', '"'), ('\\', '\\'), ('\n', 'n'), ('\r', 'r'), ('\t', 't')];
const SPACES: &str = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff";

pub fn translate(pattern: &str) -> Result<String> {
    let parsed = ParserBuilder::new().nest_limit(MAX_DEPTH).build().parse(&from_ecmascript(pattern)?);
    // The error's own text quotes the rewritten pattern, which the client never sent.
    let parsed = parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => anyhow!("{}", error.kind()),
        _ => anyhow!("it has flags that are not supported"),
    })?;
    Ok(format!("^{}$", write(&parsed, true, true)?))
}

/// Schemas use ECMAScript's patterns. This spells out whatever means something else to `regex-syntax`.
fn from_ecmascript(pattern: &str) -> Result<String> {
    let (mut rewritten, mut in_class) = (String::new(), false);
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => rewritten += &escape(characters.next().context("it ends inside an escape")?)?,
            '.' if !in_class => rewritten += r"[^\n\r\u2028\u2029]",
            '[' | '&' | '~' if in_class => rewritten.extend(['\\', character]),
            '-' if in_class && characters.as_str().starts_with('-') => bail!("a class has --; write \\- for a dash"),
            ']' if in_class && rewritten.ends_with("[^") && !rewritten.ends_with(r"\[^") => {
                rewritten += r"[^\x00-\x{10ffff}]]";
                in_class = false;
            }
            '[' | ']' => {
                ensure!(character == ']' || !characters.as_str().starts_with(']'), "it has an empty class");
                rewritten.push(character);
                in_class = character == '[';
            }
            _ => rewritten.push(character),
        }
    }
    Ok(rewritten)
}

fn escape(letter: char) -> Result<String> {
    let not = if letter.is_ascii_uppercase() { "^" } else { "" };
    Ok(match letter {
        'd' | 'D' => format!("[{not}0-9]"),
        'w' | 'W' => format!("[{not}0-9A-Za-z_]"),
        's' | 'S' => format!("[{not}{SPACES}]"),
        'n' | 'r' | 't' | 'f' | 'v' | 'x' | 'u' => format!("\\{letter}"),
        _ if letter.is_ascii_alphanumeric() => bail!("it has the escape \\{letter}"),
        _ => format!("\\x{{{:x}}}", u32::from(letter)),
    })
}

/// `is_first` and `is_last` say which ends of the pattern this part touches. A pattern is searched for, so an end with
/// no anchor allows any text.
fn write(part: &Hir, is_first: bool, is_last: bool) -> Result<String> {
    let any_text = |allowed| if allowed { Ok(spell(&[('\0', char::MAX)])? + "*") } else { anyhow::Ok(String::new()) };
    let middle = match part.kind() {
        HirKind::Look(Look::Start) if is_first => return any_text(is_last),
        HirKind::Look(Look::End) if is_last => return any_text(is_first),
        HirKind::Look(_) => bail!("it has an anchor in its middle"),
        HirKind::Capture(group) => return write(&group.sub, is_first, is_last),
        HirKind::Concat(parts) => {
            let last = parts.len() - 1;
            let numbered = parts.iter().enumerate();
            return numbered.map(|(at, part)| write(part, is_first && at == 0, is_last && at == last)).collect();
        }
        HirKind::Alternation(branches) => {
            let branches: Result<Vec<_>> = branches.iter().map(|branch| write(branch, is_first, is_last)).collect();
            return Ok(format!("({})", branches?.join("|")));
        }
        HirKind::Repetition(repeat) => {
            let count = u64::from(repeat.max.unwrap_or(repeat.min));
            ensure!(count <= MAX_REPEATS, "it repeats something more than {MAX_REPEATS} times");
            let most = repeat.max.map(|most| most.to_string()).unwrap_or_default();
            format!("({}){{{},{most}}}", write(&repeat.sub, false, false)?, repeat.min)
        }
        HirKind::Literal(text) => str::from_utf8(&text.0)?.chars().map(|c| spell(&[(c, c)])).collect::<Result<_>>()?,
        HirKind::Class(Class::Unicode(class)) => {
            spell(&class.iter().map(|range| (range.start(), range.end())).collect::<Vec<_>>())?
        }
        HirKind::Class(Class::Bytes(_)) => bail!("it has a class with no printable character"),
        HirKind::Empty => String::new(),
    };
    Ok(any_text(is_first)? + &middle + &any_text(is_last)?)
}

/// A pattern for one character of these ranges, as JSON spells it.
fn spell(ranges: &[(char, char)]) -> Result<String> {
    let mut plain = String::new();
    for (first, last) in ranges.iter().flat_map(|a| PLAIN.map(|b| (a.0.max(b.0), a.1.min(b.1)))) {
        if first <= last {
            plain += &format!("\\U{:08x}-\\U{:08x}", u32::from(first), u32::from(last));
        }
    }
    let included = ESCAPED.iter().filter(|(character, _)| ranges.iter().any(|r| (r.0..=r.1).contains(character)));
    let letters: String = included.map(|&(_, letter)| format!("\\x{:02x}", letter as u8)).collect();
    Ok(match (plain.is_empty(), letters.is_empty()) {
        (true, true) => bail!("it has a class with no printable character"),
        (false, true) => format!("[{plain}]"),
        (true, false) => format!("([\\x5c][{letters}])"),
        (false, false) => format!("([{plain}]|[\\x5c][{letters}])"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shorthands_and_lazy_quantifiers_mean_what_their_long_forms_do() {
        for (short, long) in [(r"^\d{3}?$", "^[0-9]{3}$"), (r"^(?:\x41|\.)+?$", "^(A|[.])+$"), (r"^\D$", "^[^0-9]$")] {
            assert_eq!(translate(short).unwrap(), translate(long).unwrap());
        }
    }

    #[test]
    fn classes_mean_what_they_do_in_ecmascript() {
        for (pattern, plainly) in [
            ("^[a&&b]$", "^[&ab]$"),
            ("^[[a]]$", r"^[a\[]\]$"),
            (r"^[\d-.]$", r"^[0-9.\-]$"),
            (r"^[^\D1-9]$", "^0$"),
            ("^[^]$", r"^[\s\S]$"),
            (r"^\<\/$", "^</$"),
            ("^a$|^bc$", "^(a|bc)$"),
        ] {
            assert_eq!(translate(pattern).unwrap(), translate(plainly).unwrap(), "{pattern}");
        }
    }

    #[test]
    fn a_quote_takes_its_backslash() {
        assert_eq!(translate(r#"^["a-c]$"#).unwrap(), r"^([\U00000061-\U00000063]|[\x5c][\x22])$");
    }

    #[test]
    fn what_a_grammar_cannot_hold_is_an_error() {
        for pattern in [
            "(?=a)", r"(a)\1", r"\bword", r"\p{L}", "a^b", "a$b", "(a", "a)", "[a", "[z-a]", "a{3,2}", "a{9999}", "*",
            r"\u12", "[]", "\\",
        ] {
            assert!(translate(pattern).is_err(), "{pattern}");
        }
    }
}
