//! The user's home folder, and bench's own folders in it.

use std::path::{Path, PathBuf};

use crate::text;

/// With no slash at its end.
fn dir() -> Option<String> {
    let home = std::env::home_dir()?.to_string_lossy().trim_end_matches('/').to_owned();
    (!home.is_empty()).then_some(home)
}

/// Expands `~` at the start of a text, and after `=` or `:`, where a shell leaves it alone and a manifest stores it.
pub fn expand(text: &str) -> String {
    let Some(home) = dir() else { return text.to_owned() };
    let expanded = text.replace("=~/", &format!("={home}/")).replace(":~/", &format!(":{home}/"));
    match expanded.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
        _ => expanded,
    }
}

/// The home folder as `HOME` spells it, and as the system does if a link leads there. The longer comes first.
#[derive(Debug, Clone, Default)]
pub struct Spellings(Vec<String>);

impl Spellings {
    pub fn current() -> Self {
        dir().map(|home| Self::of(&home)).unwrap_or_default()
    }

    pub fn of(home: &str) -> Self {
        let mut spellings = vec![home.to_owned()];
        spellings.extend(Path::new(home).canonicalize().ok().map(|real| real.to_string_lossy().into_owned()));
        spellings.retain(|spelling| spelling != "/");
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.dedup();
        Self(spellings)
    }

    /// Writes `~` for the home folder.
    pub fn shorten(&self, text: &str) -> String {
        let in_a_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        self.0.iter().fold(text.to_owned(), |text, home| text::replace_word(&text, home, "~", in_a_name))
    }
}

/// For what can be made again.
pub fn cache_dir() -> Option<PathBuf> {
    let usual = if cfg!(target_os = "macos") { "Library/Caches/bench" } else { ".cache/bench" };
    variable("BENCH_CACHE_DIR").or_else(|| Some(variable("XDG_CACHE_HOME")?.join("bench"))).or_else(|| inside(usual))
}

/// For the user's presets.
pub fn config_dir() -> Option<PathBuf> {
    variable("BENCH_CONFIG_DIR").or_else(|| inside(".config/bench"))
}

/// For what holds only on this machine. `BENCH_CONFIG_DIR` moves it too, so that one variable gives bench a fresh start.
pub fn state_dir() -> Option<PathBuf> {
    let usual = || variable("XDG_STATE_HOME").map(|dir| dir.join("bench")).or_else(|| inside(".local/state/bench"));
    variable("BENCH_CONFIG_DIR").or_else(usual)
}

fn inside(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).map(|value| expand(&value).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_home_directory_itself_becomes_a_tilde() {
        let shortened = Spellings::of("/home/me").shorten("-m=/home/me/a /home/men /x/home/me '/home/me'");
        assert_eq!(shortened, "-m=~/a /home/men /x/home/me '~'");
    }

    #[test]
    fn a_home_behind_a_link_is_known_by_both_its_names() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("var/me")).unwrap();
        std::os::unix::fs::symlink("var", root.join("home")).unwrap();
        let root = root.display();
        let home = Spellings::of(&format!("{root}/home/me"));
        assert_eq!(home.shorten(&format!("{root}/var/me/a {root}/home/me/b")), "~/a ~/b");
    }
}
