//! Which of the installed engines can race on a model, and on which weights.

use anyhow::{Result, ensure};
use bench_engine::models::{Form, Store};

use super::compare::{self, Start};
use crate::analysis::fidelity::NO_REFERENCE;
use crate::interrupt::Interrupted;
use crate::model::{Arm, Plan};
use crate::plan::{Origin, Resolved};
use crate::preset::{Preset, Weights};
use crate::text;

/// The type of GGUF that holds the weights of safetensors most nearly, and is fast on every back end.
const UNQUANTISED: &str = "F16";

#[derive(Debug, Default)]
pub struct Lineup {
    /// Each is named after its preset. The first is the baseline.
    pub arms: Vec<Arm>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Debug)]
pub struct LeftOut {
    pub preset: String,
    pub reason: String,
}

impl Lineup {
    /// Gives each preset that is installed the model in a form that it loads. The GGUF is fetched or imported here.
    pub fn choose(model: &str, presets: &[&Preset]) -> Result<Self> {
        let store = Store::from_env()?;
        let (form, tag) = store.form(model)?;
        let as_published = match form {
            Form::SafetensorsFolder if tag.is_none() => Some(Weights::Folder),
            Form::SafetensorsRepository if tag.is_none() => Some(Weights::Repository),
            _ => None,
        };
        let reads_safetensors = |preset: &Preset| as_published.is_some_and(|form| preset.loads.contains(&form));
        let installed = || presets.iter().filter(|preset| preset.is_installed());
        let quantisation = installed().any(|preset| reads_safetensors(preset)).then_some(UNQUANTISED);
        let needs_gguf = installed().any(|preset| preset.loads.contains(&Weights::Gguf));
        let gguf = needs_gguf.then(|| store.resolve(model, quantisation));

        let mut lineup = Self::default();
        for preset in presets {
            let given = match &gguf {
                _ if !preset.is_installed() => Err("not installed".to_owned()),
                Some(Ok(gguf)) if preset.loads.contains(&Weights::Gguf) => Ok(gguf.path.to_string_lossy().into_owned()),
                _ if reads_safetensors(preset) => Ok(model.to_owned()),
                Some(Err(error)) if preset.loads.contains(&Weights::Gguf) => Err(format!("{error:#}")),
                _ => Err(why_it_cannot_load(preset, form, tag)),
            };
            match given {
                Ok(model) => lineup.arms.push(arm(preset, model)),
                Err(reason) => lineup.left_out.push(LeftOut { preset: preset.name.clone(), reason }),
            }
        }
        Ok(lineup)
    }

    /// Starts each engine for one short reply, and leaves out those that fail. So the race has a baseline that works.
    pub fn qualify(&mut self, plan: &Plan) -> Result<()> {
        let dir = tempfile::tempdir()?;
        let plan = Plan {
            arms: self.arms.clone(),
            workloads: vec!["tasks".to_owned()],
            only: vec!["story".to_owned()],
            max_tokens: Some(4),
            rounds: Some(1),
            warmup: 0,
            rest: 0.0,
            idle: 0.0,
            timeout: plan.timeout,
            start_timeout: plan.start_timeout,
            preset: plan.preset.clone(),
            reference: Some(NO_REFERENCE.to_owned()),
            ..Default::default()
        };
        let resolved = Resolved::new(plan, Origin::default())?;
        let heat = compare::run(resolved, &dir.path().join("heat"), Start::New(None))?;
        ensure!(!heat.was_interrupted(), Interrupted);

        for arm in &heat.run.manifest.arms {
            let cells = heat.summary.cells.iter().filter(|cell| cell.arm == arm.name);
            let mut errors = arm.errors.iter().chain(cells.flat_map(|cell| &cell.errors));
            if let Some(error) = errors.next() {
                let reason = format!("it failed on this model: {}", error.lines().next().unwrap_or_default());
                self.left_out.push(LeftOut { preset: arm.name.clone(), reason: text::shorten(&reason, 300) });
                self.arms.retain(|entered| entered.name != arm.name);
            }
        }
        Ok(())
    }
}

/// Engines differ in whether they draft unasked, so drafting is off wherever it can be.
fn arm(preset: &Preset, model: String) -> Arm {
    Arm {
        name: preset.name.clone(),
        target: preset.name.clone(),
        model: Some(model),
        draft: preset.draft_kinds().find(|&kind| kind == "none").map(str::to_owned),
        ..Default::default()
    }
}

fn why_it_cannot_load(preset: &Preset, form: Form, tag: Option<&str>) -> String {
    match (form, tag) {
        _ if preset.loads.is_empty() => "it names models in its own way; race it with `bench run --arm`".to_owned(),
        (Form::Gguf, _) => "it loads no GGUF file; name the model's safetensors to race it too".to_owned(),
        (_, Some(tag)) => format!("it cannot load the same {tag} weights; leave out `:{tag}` to race it too"),
        (Form::SafetensorsRepository, None) => "it loads only a local folder".to_owned(),
        _ => "it loads no local folder".to_owned(),
    }
}
