//! Names of split GGUF files: `NAME-00001-of-00003.gguf`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

struct Part<'a> {
    stem: &'a str,
    number: u32,
    count: u32,
}

impl<'a> Part<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let five_digits = |text: &str| text.parse().ok().filter(|&number| text.len() == 5 && number > 0);
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        Some(Self { stem, number: five_digits(number)?, count: five_digits(count)? })
    }

    fn sibling(&self, number: u32) -> String {
        format!("{}-{number:05}-of-{:05}.gguf", self.stem, self.count)
    }
}

/// The name without its part number and extension.
pub(super) fn stem(name: &str) -> &str {
    Part::parse(name).map_or_else(|| name.strip_suffix(".gguf").unwrap_or(name), |part| part.stem)
}

pub(super) fn is_later_part(name: &str) -> bool {
    Part::parse(name).is_some_and(|part| part.number > 1)
}

/// All the files of the model that starts with `name`.
pub(super) fn names(name: &str) -> Vec<String> {
    match Part::parse(name) {
        Some(part) if part.number == 1 => (1..=part.count).map(|number| part.sibling(number)).collect(),
        _ => vec![name.to_owned()],
    }
}

/// As [`names`], for a path.
pub(super) fn parts(path: &Path) -> Vec<PathBuf> {
    path.to_str().map_or_else(|| vec![path.to_owned()], |text| names(text).into_iter().map(PathBuf::from).collect())
}

pub(super) fn ensure_first(path: &Path) -> Result<()> {
    match path.to_str().and_then(Part::parse) {
        Some(part) if part.number > 1 => {
            bail!("{} is a later part of a split model: name the first, {}", path.display(), part.sibling(1))
        }
        _ => Ok(()),
    }
}
