//! Fills placeholders such as `{port}`. A value is filled in once and never read again, so it stays text.

use std::path::Path;

use anyhow::{Result, bail};

const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ash", "ksh"];

/// Gives a placeholder's value by its name. `None` leaves the braces as they are, since a text may be JSON.
pub trait Values: Fn(&str) -> Result<Option<String>> {}

impl<F: Fn(&str) -> Result<Option<String>>> Values for F {}

pub fn fill(template: &str, values: &impl Values) -> Result<String> {
    substitute(template, values, |value, _, _| Ok(value.to_owned()))
}

/// Fills a shell script, quoting each value so that the shell takes it as one word and runs no part of it.
pub fn fill_script(script: &str, values: &impl Values) -> Result<String> {
    substitute(script, values, |value, name, at| {
        if value.chars().all(|c| c.is_alphanumeric() || "_-./:=+@%{}".contains(c)) {
            return Ok(value.to_owned());
        }
        let quoted = format!("'{}'", value.replace('\'', r"'\''"));
        match quoting_at(script, at) {
            Quoting::Bare => Ok(quoted),
            Quoting::Within(mark) => Ok(format!("{mark}{quoted}{mark}")),
            Quoting::ReadAgain => bail!(
                "{{{name}}} is `{}`, which a shell could split where it stands in `{script}`\n  \
                 help: write {{{name}}} as a word of its own, outside longer quotes, `eval` and here-documents",
                crate::text::shorten(value, 200)
            ),
        }
    })
}

/// Fills a command's words. The one after `sh -c` is a script.
pub fn fill_command(words: &[String], values: &impl Values) -> Result<Vec<String>> {
    let mut filled = Vec::new();
    for (at, word) in words.iter().enumerate() {
        filled.push(if expects_script(&words[..at]) { fill_script(word, values)? } else { fill(word, values)? });
    }
    Ok(filled)
}

/// Whether these words end as `bash -c` or `sh -o pipefail -ec --` does.
fn expects_script(words: &[String]) -> bool {
    let is_shell = |word: &String| Path::new(word).file_name().is_some_and(|name| SHELLS.iter().any(|it| name == *it));
    let Some(shell) = words.iter().rposition(is_shell) else { return false };
    let (mut takes_script, mut options) = (false, words[shell + 1..].iter());
    while let Some(option) = options.next() {
        if !option.starts_with(['-', '+']) {
            return false;
        }
        if !option.starts_with("--") {
            takes_script |= option.contains('c');
            if option.ends_with('o') {
                options.next();
            }
        }
    }
    takes_script
}

/// `spell` gets a value, its name and the placeholder's offset.
fn substitute(
    template: &str,
    values: &impl Values,
    spell: impl Fn(&str, &str, usize) -> Result<String>,
) -> Result<String> {
    let (mut filled, mut copied) = (String::new(), 0);
    for (at, _) in template.match_indices('{') {
        let rest = &template[at + 1..];
        if let Some(end) = rest.find(['{', '}'])
            && rest[end..].starts_with('}')
            && let Some(value) = values(&rest[..end])?
        {
            filled.extend([&template[copied..at], &spell(&value, &rest[..end], at)?]);
            copied = at + end + 2;
        }
    }
    Ok(filled + &template[copied..])
}

enum Quoting {
    Bare,
    /// Inside this kind of quotation mark.
    Within(char),
    /// The text is likely to be split a second time, as in `ssh box "make -C {checkout}"`, so no quoting is safe.
    ReadAgain,
}

fn quoting_at(script: &str, offset: usize) -> Quoting {
    let (before, after) = script.split_at(offset);
    // The quotation marks, brackets and comments that are open, each with its offset.
    let mut open: Vec<(char, usize)> = Vec::new();
    let mut characters = before.char_indices();
    while let Some((at, c)) = characters.next() {
        let starts_word = at == 0 || before[..at].ends_with([' ', '\t', '\n', ';', '&', '|', '(']);
        match (open.last().map(|&(mark, _)| mark), c) {
            (Some('\''), '\'') | (Some('"'), '"') | (Some('`'), '`') | (Some('('), ')') | (Some('#'), '\n') => {
                open.pop();
            }
            (Some('\'' | '#'), _) => {}
            (_, '\\') if characters.next().is_none() => return Quoting::ReadAgain,
            (_, '`') => open.push((c, at)),
            (Some('"'), '(') if before[..at].ends_with('$') => open.push((c, at)),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '(') => open.push((c, at)),
            (_, '#') if starts_word => open.push((c, at)),
            (_, '<') if before[at..].starts_with("<<") => return Quoting::ReadAgain,
            (_, 'e') if starts_word && before[at..].starts_with("eval ") => return Quoting::ReadAgain,
            _ => {}
        }
    }
    match open.last() {
        _ if open.iter().any(|&(mark, _)| mark == '`' || mark == '#') => Quoting::ReadAgain,
        Some(&(mark @ ('\'' | '"'), start)) => {
            let mut quoted = before[start..].chars().chain(after.chars().take_while(|&c| c != mark));
            if quoted.any(char::is_whitespace) { Quoting::ReadAgain } else { Quoting::Within(mark) }
        }
        _ => Quoting::Bare,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &str = "/My Cache/it's \"$(echo x)\" `echo y` *\\\n{dir}";

    fn dir(value: &'static str) -> impl Values {
        move |name: &str| Ok((name == "dir").then(|| value.to_owned()))
    }

    #[test]
    fn a_value_is_not_read_again_and_other_braces_stay() {
        assert_eq!(fill(r#"{"a": {dir}} {other} {"#, &dir("{dir}!")).unwrap(), r#"{"a": {dir}!} {other} {"#);
    }

    #[test]
    fn a_shell_gets_a_value_as_one_word_however_the_script_quotes_it() {
        for script in [
            "printf '<%s>' {dir}/b",
            "printf '<%s>' \"{dir}/b\"",
            "printf '<%s>' '{dir}'/b",
            "# it's a comment\n: \"$(echo \")\")\" \\'; printf '<%s>' {dir}/b",
            "printf %s \"$(printf '<%s>' \"{dir}\"/b)\"",
        ] {
            let filled = fill_script(script, &dir(AWKWARD)).unwrap();
            let output = std::process::Command::new("sh").args(["-c", &filled]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("<{AWKWARD}/b>"), "{script}");
        }
    }

    #[test]
    fn a_value_that_a_second_shell_would_split_is_refused() {
        for script in ["sh -c 'ls {dir}'", "ssh box \"{dir}/x -v\"", "eval ls {dir}", "sh <<E\nls {dir}\nE", "`{dir}`"]
        {
            assert!(fill_script(script, &dir("/My Cache")).is_err(), "{script}");
            assert_eq!(fill_script(script, &dir("/cache")).unwrap(), script.replace("{dir}", "/cache"));
        }
    }

    #[test]
    fn only_the_script_of_a_command_is_quoted() {
        let filled = |line: &str| fill_command(&shlex::split(line).unwrap(), &dir("a b")).unwrap().join("|");
        assert_eq!(
            filled("env /bin/bash -o pipefail -lc 'ls {dir}' {dir}"),
            "env|/bin/bash|-o|pipefail|-lc|ls 'a b'|a b"
        );
        assert_eq!(filled("serve -c {dir}"), "serve|-c|a b");
        assert_eq!(filled("sh serve.sh -c {dir}"), "sh|serve.sh|-c|a b");
    }
}
