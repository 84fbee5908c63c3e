//! What a started server says of how it runs, read as its preset describes.

use super::Server;
use crate::model::{Serving, Setup};
use crate::plan::Redactor;
use crate::preset::{Evidence, Origin, SetupReadings, fake_acceptance};
use crate::runner::arm::Launcher;
use crate::wire::Client;
use crate::{host, lists, text};

/// The vector instruction sets, by llama.cpp's names. Its list of features holds other things too.
const VECTOR_INSTRUCTIONS: &str = "SSE3 SSSE3 AVX AVX_VNNI AVX2 F16C FMA AVX512 AVX512_VBMI AVX512_VNNI AVX512_BF16 \
                                   AMX_INT8 NEON ARM_FMA FP16_VA DOTPROD MATMUL_INT8 SVE SME SME2 RISCV_V VSX VXE";
const VALUE_CHARS: usize = 300;

impl Server {
    pub async fn describe(&self, serving: &mut Serving, launcher: &Launcher, client: &Client, redactor: &Redactor) {
        let readings = &client.preset().setup;
        let mut evidence = Evidence::default();
        for origin in readings.origins() {
            let text = match origin {
                Origin::Log => Some(self.start_log.clone()),
                Origin::Command => launcher.uses_preset_command().then(|| self.commands()),
                Origin::Libraries => {
                    Some(lists::join(self.process.mapped_files().iter().map(|file| file.to_string_lossy()), "\n"))
                }
                Origin::Fingerprint => client.fingerprint(),
                Origin::Route(probe) => client.probe(probe).await,
            };
            evidence.0.extend(text.map(|text| (origin.clone(), text)));
        }
        let mut setup = read(readings, &evidence, &host::vector_instructions(), redactor);
        setup.caveats.splice(..0, self.procedure.caveats.iter().cloned());
        serving.setup = setup;
        serving.remembers |= !evidence.read_any(&readings.remembers).is_empty();
        let settings = [self.commands(), self.variables(launcher), self.start_log.clone()].join("\n");
        serving.fake_acceptance = fake_acceptance(&settings).or(serving.fake_acceptance.take());
    }

    /// Its variables, one a line. Of those that it inherits, only the ones that bear its engine's name can be meant for
    /// a preset's engine.
    fn variables(&self, launcher: &Launcher) -> String {
        let mut variables = self.procedure.launch.env.clone();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            let engine = name.split('_').next().unwrap_or_default().to_lowercase();
            if !launcher.uses_preset_command() || launcher.preset.name.starts_with(&engine) {
                variables.entry(name).or_insert_with(|| value.to_string_lossy().into_owned());
            }
        }
        lists::join(variables.iter().map(|(name, value)| format!("{name}={value}")), "\n")
    }

    /// The launch and the commands that load the model, one a line.
    fn commands(&self) -> String {
        let launch = &self.procedure.launch;
        let lines = [&launch.argv].into_iter().chain(&launch.setup).map(|command| command.join(" "));
        self.without_cache(&lists::join(lines, "\n"))
    }
}

/// `available` are the machine's own vector instruction sets.
fn read(readings: &SetupReadings, evidence: &Evidence, available: &[&str], redactor: &Redactor) -> Setup {
    let shown = |value: &str| text::printable(&text::shorten(&redactor.name(value), VALUE_CHARS));
    let first = |readings| evidence.read_any(readings).first().map(|value| shown(value));
    let all = |readings| Some(shown(&evidence.read_any(readings).join(", "))).filter(|values| !values.is_empty());
    let vectors = evidence.read_any(&readings.vector_instructions).first().map(|list| vector_instructions(list));
    let is_unused = |name: &&&str| vectors.as_ref().is_some_and(|used| used.iter().all(|used| used != **name));
    Setup {
        backend: first(&readings.backend),
        unused_vector_instructions: available.iter().filter(is_unused).map(|&name| name.to_owned()).collect(),
        vector_instructions: vectors,
        threads: first(&readings.threads).and_then(|count| count.parse().ok()),
        kv_type: first(&readings.kv_type).map(|name| name.to_lowercase()),
        drafting: all(&readings.drafting).map(|kinds| kinds.to_lowercase()),
        config_file: all(&readings.config_file),
        caveats: readings.caveats.iter().flat_map(|reading| evidence.read(reading)).map(|it| shown(&it)).collect(),
    }
}

/// The sets that a list such as `AVX = 1 | AVX2 = 0` or `["AVX"]` names and does not set to 0.
fn vector_instructions(list: &str) -> Vec<String> {
    let words: Vec<&str> = list.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect();
    let is_on = |name: &&str| (0..words.len()).any(|at| words[at] == *name && words.get(at + 1) != Some(&"0"));
    VECTOR_INSTRUCTIONS.split_whitespace().filter(is_on).map(str::to_owned).collect()
}
