//! Translates a schema's `pattern` into the dialect that llama.cpp's grammars understand.
//!
//! That dialect has no `\d`, wants both anchors, and is matched against the string as JSON spells it, where a quote
//! needs its backslash. So every character of the pattern becomes a class of JSON spellings.

use anyhow::{Context, Result, bail, ensure};

use super::MAX_REPEATS;

/// Inclusive ranges of code points.
type Ranges = Vec<(u32, u32)>;

const MAX_DEPTH: usize = 32;
const EVERYTHING: (u32, u32) = (0, 0x10_ffff);
/// What a JSON string may hold with no escape.
const PLAIN: [(u32, u32); 4] = [(0x20, 0x21), (0x23, 0x5b), (0x5d, 0xd7ff), (0xe000, 0x10_ffff)];
/// Characters, and the letter that follows the backslash of their JSON escape.
const ESCAPED: [(char, char); 5] = [('"', '"'), ('\\', '\\'), ('\n', 'n'), ('\r', 'r'), ('\t', 't')];

pub fn translate(pattern: &str) -> Result<String> {
    let mut parser = Parser { rest: pattern };
    // A pattern is searched for, so a side with no anchor allows any text.
    let any_text = spell(&[EVERYTHING])? + "*";
    let mut branches = Vec::new();
    loop {
        let before = if parser.eat("^") { "" } else { &any_text };
        let middle = parser.sequence(0)?;
        let after = if parser.eat("$") { "" } else { &any_text };
        branches.push(format!("{before}{middle}{after}"));
        if !parser.eat("|") {
            ensure!(parser.rest.is_empty(), "it has a stray ) or an anchor in its middle");
            return Ok(format!("^{}$", branches.join("|")));
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).inspect(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<char> {
        let next = self.rest.chars().next().context("it ends inside a class or an escape")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn sequence(&mut self, depth: usize) -> Result<String> {
        let mut sequence = String::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')', '$']) {
            sequence += &match self.next()? {
                '(' => self.group(depth + 1)?,
                '[' => spell(&self.class()?)?,
                '.' => spell(&complement(vec![(0x0a, 0x0a), (0x0d, 0x0d), (0x2028, 0x2029)]))?,
                '\\' => spell(&self.escape()?)?,
                '^' => bail!("it has an anchor in its middle"),
                '*' | '+' | '?' => bail!("it repeats nothing"),
                literal => spell(&only(literal))?,
            };
            sequence += &self.quantifier()?;
        }
        Ok(sequence)
    }

    fn group(&mut self, depth: usize) -> Result<String> {
        ensure!(depth <= MAX_DEPTH, "its groups are nested more than {MAX_DEPTH} deep");
        ensure!(self.eat("?:") || !self.rest.starts_with('?'), "it has a lookaround, a named group or flags");
        let mut branches = vec![self.sequence(depth)?];
        while self.eat("|") {
            branches.push(self.sequence(depth)?);
        }
        ensure!(self.eat(")"), "it has an unclosed group, or an anchor inside one");
        Ok(format!("({})", branches.join("|")))
    }

    fn quantifier(&mut self) -> Result<String> {
        let length = match self.rest.chars().next() {
            Some('*' | '+' | '?') => 1,
            Some('{') => {
                let (bounds, _) = self.rest[1..].split_once('}').context("it has an unclosed {")?;
                let (least, most) = bounds.split_once(',').filter(|(_, most)| !most.is_empty()).unwrap_or_else(|| {
                    let only = bounds.strip_suffix(',').unwrap_or(bounds);
                    (only, only)
                });
                let valid =
                    matches!((least.parse(), most.parse()), (Ok::<u64, _>(a), Ok(b)) if a <= b && b <= MAX_REPEATS);
                ensure!(valid, "{{{bounds}}} must hold one or two counts in order, of at most {MAX_REPEATS}");
                bounds.len() + 2
            }
            _ => return Ok(String::new()),
        };
        let (quantifier, rest) = self.rest.split_at(length);
        // A lazy quantifier accepts the same strings.
        self.rest = rest.strip_prefix('?').unwrap_or(rest);
        Ok(quantifier.into())
    }

    fn class(&mut self) -> Result<Ranges> {
        let (negated, mut ranges) = (self.eat("^"), Ranges::new());
        while !self.eat("]") {
            let first = self.class_member()?;
            if self.rest.starts_with("-]") || !matches!(first[..], [(a, b)] if a == b) || !self.eat("-") {
                ranges.extend(first);
                continue;
            }
            let last = self.class_member()?;
            ensure!(matches!(last[..], [(a, b)] if a == b && a >= first[0].0), "a range in a class is not valid");
            ranges.push((first[0].0, last[0].0));
        }
        Ok(if negated { complement(ranges) } else { ranges })
    }

    fn class_member(&mut self) -> Result<Ranges> {
        match self.next()? {
            '\\' => self.escape(),
            literal => Ok(only(literal)),
        }
    }

    fn escape(&mut self) -> Result<Ranges> {
        let letter = self.next()?;
        let ranges = match letter {
            'd' | 'D' => vec![(0x30, 0x39)],
            'w' | 'W' => vec![(0x30, 0x39), (0x41, 0x5a), (0x5f, 0x5f), (0x61, 0x7a)],
            's' | 'S' => ('\0'..='\u{3000}').filter(|c| c.is_whitespace()).chain(['\u{feff}']).flat_map(only).collect(),
            'n' => only('\n'),
            'r' => only('\r'),
            't' => only('\t'),
            'f' => only('\x0c'),
            'v' => only('\x0b'),
            'x' | 'u' => {
                let digits = self.rest.get(..if letter == 'x' { 2 } else { 4 }).unwrap_or_default();
                let code =
                    u32::from_str_radix(digits, 16).ok().with_context(|| format!("\\{letter} lacks its digits"))?;
                self.rest = &self.rest[digits.len()..];
                vec![(code, code)]
            }
            _ if letter.is_ascii_alphanumeric() => bail!("it has the escape \\{letter}"),
            _ => only(letter),
        };
        Ok(if letter.is_ascii_uppercase() { complement(ranges) } else { ranges })
    }
}

fn only(character: char) -> Ranges {
    vec![(character.into(), character.into())]
}

fn complement(mut ranges: Ranges) -> Ranges {
    ranges.sort_unstable();
    let (mut gaps, mut next) = (Ranges::new(), 0);
    for (first, last) in ranges.into_iter().chain([(EVERYTHING.1 + 1, EVERYTHING.1 + 1)]) {
        if first > next {
            gaps.push((next, first - 1));
        }
        next = next.max(last + 1);
    }
    gaps
}

/// A pattern for one character of these ranges, as JSON spells it.
fn spell(ranges: &[(u32, u32)]) -> Result<String> {
    let mut plain = String::new();
    for (first, last) in ranges.iter().flat_map(|a| PLAIN.map(|b| (a.0.max(b.0), a.1.min(b.1)))) {
        if first <= last {
            plain += &format!("\\U{first:08x}-\\U{last:08x}");
        }
    }
    let included =
        ESCAPED.iter().filter(|(character, _)| ranges.iter().any(|r| (r.0..=r.1).contains(&(*character).into())));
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
