//! From a preset and an arm's settings to a command line.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::Preset;
use super::part::{Need, Occasion, Part, Procedure};
use super::template::Placeholders;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelKind {
    /// `model` must be a GGUF file by the time of the launch.
    Gguf,
    /// The engine resolves `model` itself.
    #[default]
    AsIs,
}

#[derive(Debug, Clone, Default)]
pub struct LaunchValues {
    pub bin: Option<String>,
    pub model: Option<String>,
    pub draft: Option<String>,
    pub port: u16,
    /// Tokens that one request must hold.
    pub context: u64,
    pub parallel: u32,
    pub cache_dir: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// For a launcher that exits and leaves a daemon: the command that ends it. Otherwise empty.
    pub stop: Vec<String>,
    /// The name under which the server will offer the model, to connect with. `None`: the one that it lists.
    pub model: Option<String>,
    /// What [`Launch::set_up`] writes and runs.
    pub files: BTreeMap<String, String>,
    pub setup: Vec<Vec<String>>,
}

impl Preset {
    /// The command that starts this engine. Starts and writes nothing.
    pub fn launch(&self, given: &LaunchValues) -> Result<Launch> {
        self.procedure(given, &Occasion::default()).map(|procedure| procedure.launch)
    }

    /// The launch for everyday use. It lacks the options that are there to measure, such as a small context or no cache.
    #[cfg(feature = "engine")]
    pub(crate) fn everyday_launch(&self, given: &LaunchValues) -> Result<Launch> {
        let mut preset = self.clone();
        preset.option.retain(|_, part| part.names_the_model());
        preset.launch(given)
    }

    /// [`Self::launch`] for one plan, with what must happen around it.
    pub(crate) fn procedure(&self, given: &LaunchValues, occasion: &Occasion) -> Result<Procedure> {
        let name = &self.name;
        let bin = given.bin.as_ref().or(self.bin.as_ref()).filter(|_| self.can_start()).with_context(|| {
            format!("`{name}` has no command to start\n  help: give the arm a running server's URL, or a `command`")
        })?;
        self.refuse_address(given)?;
        let mut values = LaunchValues { bin: Some(bin.clone()), ..given.clone() };
        // A context that all slots share must grow with the user's own number of slots.
        let slots = self.option.get("parallel").and_then(|part| given.setting(&part.unless)?.parse().ok());
        values.parallel = slots.filter(|&slots| slots > 0).unwrap_or(given.parallel);
        let (drafting, drafter) = given.draft.as_deref().map(|draft| self.drafting(draft)).transpose()?.unzip();
        values.draft = drafter.map(str::to_owned);

        let placeholders = Placeholders::new(&values).with_projector(occasion.projector.clone());
        let mut procedure = Procedure::default();
        let mut add = |part: &Part| match part.applies(&values, occasion) {
            true => part.add_to(&mut procedure, &placeholders).with_context(|| format!("cannot start {name}")),
            false => Ok(Vec::new()),
        };
        let argv = [vec![bin.clone()], add(&self.launch)?].concat();
        let mut settings = Vec::new();
        for part in self.option.values().chain(drafting) {
            settings.extend(add(part)?);
        }
        settings.extend(given.args.iter().cloned());

        let launch = &mut procedure.launch;
        launch.argv = argv;
        match launch.setup.last_mut() {
            Some(load) if self.quirks.args_go_to_setup => load.extend(settings),
            _ => launch.argv.extend(settings),
        }
        launch.env.extend(given.env.clone());
        Ok(procedure)
    }

    /// Whether the launch would use the model's projector, if there were one.
    pub(crate) fn takes_projector(&self, given: &LaunchValues) -> bool {
        self.option.values().any(|part| part.when == Some(Need::Projector) && given.setting(&part.unless).is_none())
    }

    pub fn can_start(&self) -> bool {
        self.bin.is_some() || !self.launch.args.is_empty()
    }

    /// The values that `draft` can take, those that need no file first.
    pub fn draft_kinds(&self) -> impl Iterator<Item = &str> {
        let (with_file, plain): (Vec<_>, Vec<_>) = self.draft.keys().partition(|kind| kind.ends_with("FILE"));
        plain.into_iter().chain(with_file).map(String::as_str)
    }

    fn refuse_address(&self, given: &LaunchValues) -> Result<()> {
        let variables = self.launch.env.iter().filter(|(_, value)| value.contains("{port}")).map(|(name, _)| &**name);
        for name in ["--host", "--port"].into_iter().chain(variables) {
            ensure!(
                given.setting(&[name.to_owned()]).is_none(),
                "`{name}` cannot be set: bench binds a server that it starts to a free port of 127.0.0.1\n  \
                 help: leave it out, or start the server yourself and give the arm its URL"
            );
        }
        Ok(())
    }

    /// What `{draft}` stands for in a `draft` value: `head.gguf` in `dflash:head.gguf`.
    pub(crate) fn drafter<'a>(&self, draft: &'a str) -> Result<&'a str> {
        self.drafting(draft).map(|(_, drafter)| drafter)
    }

    /// The part for a `draft` value, and what `{draft}` stands for in it.
    fn drafting<'a>(&self, draft: &'a str) -> Result<(&Part, &'a str)> {
        let word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        let (kind, drafter) = match draft.split_once(':') {
            Some((kind, file)) if word(kind) && !file.is_empty() => (format!("{}:FILE", kind.to_lowercase()), file),
            _ if word(draft.trim_end_matches(':')) => (draft.to_lowercase(), draft),
            _ => ("FILE".to_owned(), draft),
        };
        if let Some(part) = self.draft.get(&kind) {
            return Ok((part, drafter));
        }
        let offered = self.draft_kinds().collect::<Vec<_>>().join(", ");
        let offer = if offered.is_empty() { "leave `draft` out".to_owned() } else { format!("it offers {offered}") };
        let more = self.draft_help.as_deref().unwrap_or("its own flags can go in `args`");
        bail!("{} has no draft={draft}\n  help: {offer}; {more}", self.name)
    }
}

impl Launch {
    /// Gives the model to a server that cannot take it on its command line. Call it once the health route answers.
    pub async fn set_up(&self) -> Result<()> {
        for (path, content) in &self.files {
            std::fs::write(path, content).with_context(|| format!("cannot write {path}"))?;
        }
        for (program, args) in self.setup.iter().filter_map(|command| command.split_first()) {
            let mut command = tokio::process::Command::new(program);
            command.args(args).envs(&self.env).stdin(Stdio::null()).kill_on_drop(true);
            let output = command.output().await.with_context(|| format!("cannot run {program}"))?;
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            ensure!(output.status.success(), "`{program} {}` failed ({}): {last}", args.join(" "), output.status);
        }
        Ok(())
    }
}
