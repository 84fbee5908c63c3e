//! Released versions of a Python engine. `uv` finds and installs them, so the user's own index settings hold.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::PLACEHOLDER;
use crate::model::{Arm, Commit};
use crate::plan::Target;
use crate::preset::{Preset, Presets};
use crate::text::{printable, shorten};
use crate::{host, interrupt, lists};

/// In the environment: what was installed, as `NAME==VERSION` lines.
const INSTALLED: &str = "installed.txt";
const MOST_RELEASES: usize = 500;

/// An engine that is published as a Python package.
pub struct Package<'a> {
    preset: &'a Preset,
    /// With its extras: `transformers[serving]`.
    requirement: &'a str,
}

impl<'a> Package<'a> {
    pub fn of(arm: &Arm, presets: &'a Presets) -> Result<Self> {
        let name = match arm.target() {
            Target::Preset(name) => Some(name),
            Target::Command => arm.dialect.as_deref(),
            Target::Url(_) => None,
        };
        let preset = name.map(|name| presets.get(name)).transpose()?;
        if let Some((preset, requirement)) = preset.and_then(|preset| Some((preset, preset.packages.first()?))) {
            return Ok(Self { preset, requirement });
        }
        let published = presets.iter().filter(|preset| !preset.packages.is_empty()).map(|preset| &preset.name);
        bail!(
            "`release` needs an engine that bench starts from a Python package\n  \
             help: name one of {}; for any other, build a tag with rev=TAG",
            lists::join(published, ", ")
        )
    }

    pub fn name(&self) -> &'a str {
        self.requirement.split('[').next().unwrap_or_default()
    }

    /// The arm with the release's own program, and with no other copy of the package on Python's path.
    pub(super) fn adopt(&self, arm: &mut Arm) {
        if arm.command.is_empty() && arm.bin.is_none() {
            arm.bin = self.preset.default_bin().map(|program| format!("{PLACEHOLDER}/bin/{program}"));
        }
        arm.env.entry("PYTHONPATH".to_owned()).or_default();
    }

    /// Makes an environment of the folder that it runs in. Naming its Python keeps uv out of any active one.
    pub(super) fn install_script(&self, release: &Commit) -> Result<String> {
        let pinned = format!("{}=={}", self.requirement, release.hash);
        let wanted = shlex::try_join([&pinned].into_iter().chain(&self.preset.packages[1..]).map(String::as_str))?;
        Ok(format!(
            "uv venv --no-project --allow-existing . && uv pip install --python bin/python -- {wanted} && \
             uv pip freeze --python bin/python > {INSTALLED}"
        ))
    }

    /// The releases of `OLD..NEW` with both ends, oldest first. With no `NEW` they go on to the newest.
    pub fn range(&self, range: &str) -> Result<Vec<Commit>> {
        let Some((old, new)) = range.split_once("..").filter(|(old, new)| !old.is_empty() && !new.starts_with('.'))
        else {
            bail!("`{}` is not a range\n  help: write OLD..NEW with two dots, as in 0.30.0..0.31.0", printable(range));
        };
        let first = self.find(&parse(old)?)?;
        let last = match new {
            "" => self.pick(">0", "highest")?.unwrap_or(first.clone()),
            new => self.find(&parse(new)?)?,
        };
        ensure!(first != last, "the range `{range}` is empty: both ends are {first}\n  help: start at an older one");
        ensure!(
            self.pick(&format!("=={last},>{first}"), "highest")?.is_some(),
            "the range `{range}` runs backwards\n  help: put the older end first: {last}..{first}"
        );
        let mut versions = vec![last];
        while let Some(earlier) = self.pick(&format!(">{first},<{}", versions[0]), "highest")? {
            ensure!(versions.len() < MOST_RELEASES, "the range has over {MOST_RELEASES} releases\n  help: narrow it");
            versions.insert(0, earlier);
        }
        versions.insert(0, first);
        Ok(versions.into_iter().map(Commit::release).collect())
    }

    /// The version as the index spells it. An error lists the nearest ones.
    pub(super) fn find(&self, release: &Commit) -> Result<String> {
        let version = &release.hash;
        if let Some(found) = self.pick(&format!("=={version}"), "highest")? {
            return Ok(found);
        }
        let [mut older, newer] = [('<', "highest"), ('>', "lowest")].map(|(side, end)| {
            let next = |version: &String| self.pick(&format!("{side}{version}"), end).ok().flatten();
            std::iter::successors(next(version), next).take(2).collect::<Vec<_>>()
        });
        older.reverse();
        let help = match [older, newer].concat() {
            nearest if nearest.is_empty() => "uv finds no release of it at all; check its index settings".to_owned(),
            nearest => format!("the nearest are {}", nearest.join(", ")),
        };
        Err(Unknown(format!("{} has no release {version} for this machine\n  help: {help}", self.name())).into())
    }

    /// The `highest` or the `lowest` version within these bounds. Only wheels count, so no package's code is run.
    fn pick(&self, bounds: &str, end: &str) -> Result<Option<String>> {
        check_uv()?;
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("wanted.in"), format!("{}{bounds}\n", self.name()))?;
        let flags =
            "pip compile wanted.in --quiet --no-deps --no-header --no-annotate --only-binary :all: --resolution";
        let mut uv = Command::new("uv");
        uv.args(flags.split(' ')).arg(end).env("NO_COLOR", "1").current_dir(folder.path()).stdin(Stdio::null());
        let output = uv.output().context("cannot run uv")?;
        interrupt::check()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if complaint.contains("No solution found") {
            return Ok(None);
        }
        let version = pins(&String::from_utf8_lossy(&output.stdout)).into_values().next();
        let version = version.filter(|version| output.status.success() && Commit::is_version(version));
        let failed = || anyhow!("uv cannot list the releases of {}: {}", self.name(), shorten(complaint.trim(), 600));
        version.map(Some).ok_or_else(failed)
    }
}

/// The index has no such version, which is the plan's fault and no failure of an install.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unknown(String);

pub(super) fn parse(version: &str) -> Result<Commit> {
    let bare = version.trim().trim_start_matches(['v', 'V']).to_lowercase();
    ensure!(Commit::is_version(&bare), "`{}` is not a version\n  help: write one such as 0.31.0", printable(version));
    Ok(Commit::release(bare))
}

/// An arm that starts a program of the user's would measure that under the release's name.
pub(super) fn check(arm: &Arm) -> Result<()> {
    ensure!(arm.rev.is_none(), "it has both `rev` and `release`\n  help: give one");
    ensure!(
        arm.bin.as_ref().is_none_or(|bin| bin.contains(PLACEHOLDER))
            && (arm.command.is_empty() || arm.names_checkout()),
        "it would start another program than its release's\n  help: remove `bin`, or name one in {PLACEHOLDER}/bin"
    );
    Ok(())
}

pub(super) fn check_uv() -> Result<()> {
    let found = host::find_program("uv").map(drop);
    found.context("cannot find `uv`, which installs releases\n  help: brew install uv, or pip install uv")
}

/// The version of every package in an environment, by its name.
pub(super) fn installed(environment: &Path) -> BTreeMap<String, String> {
    pins(&std::fs::read_to_string(environment.join(INSTALLED)).unwrap_or_default())
}

/// Any other line names an address, which may hold a password.
fn pins(requirements: &str) -> BTreeMap<String, String> {
    let pins = requirements.lines().filter(|line| !line.contains(['/', '@'])).filter_map(|line| line.split_once("=="));
    pins.map(|(name, version)| (name.trim().to_owned(), version.trim().to_owned())).collect()
}
