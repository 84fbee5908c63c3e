//! The commands that serve an arm for everyday use.

use anyhow::Result;

use crate::lists::join;
use crate::model::Arm;
use crate::plan::{Resolved, Target};
use crate::preset::{self, Launch, LaunchValues};
use crate::text;

const PORT: u16 = 8080;
/// For an engine that takes no model without a context.
const CONTEXT: u64 = 8192;

/// Lines for a shell. An attached arm is served already, and has none.
pub fn serve_commands(arm: &Arm, resolved: &Resolved) -> Result<Vec<String>> {
    let arm = resolved.in_checkout(arm)?;
    let values = LaunchValues {
        bin: arm.bin.clone().or((arm.target == "builtin").then(|| "bench".to_owned())),
        model: arm.model.clone(),
        draft: arm.draft.clone(),
        port: PORT,
        context: CONTEXT,
        parallel: 1,
        cache_dir: ".".into(),
        args: arm.args.clone(),
        env: arm.env.clone(),
    };
    let launch = match arm.target() {
        Target::Url(_) => return Ok(Vec::new()),
        Target::Preset(name) => resolved.presets.get(name)?.everyday_launch(&values)?,
        Target::Command => Launch {
            argv: preset::expand(&[&arm.command[..], &arm.args].concat(), &values)?,
            env: values.env,
            ..Launch::default()
        },
    };
    let redactor = &resolved.redactor;
    let variables =
        join(launch.env.iter().map(|(name, value)| format!("{name}={}", quoted(&redactor.setting(name, value)))), " ");
    let line = |command: &Vec<String>| {
        join([variables.clone(), join(redactor.list(command).iter().map(|word| quoted(word)), " ")], " ")
    };
    let files = launch
        .files
        .iter()
        .map(|(path, content)| format!("printf '%s\\n' {} > {}", join(content.lines().map(quoted), " "), quoted(path)));
    // A server that is given its model afterwards must first be up.
    let pause = if launch.setup.is_empty() || !launch.stop.is_empty() { "" } else { " & sleep 3" };
    Ok([line(&launch.argv) + pause].into_iter().chain(files).chain(launch.setup.iter().map(line)).collect())
}

/// A word as a shell needs it. The `~` of the home folder must stay bare.
fn quoted(word: &str) -> String {
    let word = text::printable(word);
    let (home, rest) = word.strip_prefix("~/").map_or(("", &*word), |rest| ("~/", rest));
    let is_plain = !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@+,".contains(c));
    format!("{home}{}", if is_plain { rest.into() } else { shlex::try_quote(rest).unwrap_or_default() })
}
