//! The sets of weights that a race's models and quantisations give, and which engine loads which.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bench_engine::models::{self, Form, Store};
use serde_json::Value;

use super::LeftOut;
use crate::model::Arm;
use crate::preset::{Library, Preset, Weights};
use crate::runner::precision;
use crate::verdict::number;
use crate::{host, interrupt, wire};

/// The type of GGUF that holds the weights of safetensors most nearly, and is fast on every back end.
const UNQUANTISED: &str = "F16";
/// The share of memory that weights may take. A Mac lets its GPU have about this much.
const MOST_OF_MEMORY: f64 = 0.75;
const LIBRARY_PATIENCE: Duration = Duration::from_secs(60);

/// One set of weights on this machine.
pub struct Offer {
    form: Form,
    /// As it was typed.
    name: String,
    /// A GGUF file, or a folder of safetensors.
    path: PathBuf,
    bytes: u64,
    /// The model's name without the quantisation, where that is known.
    pub label: Option<String>,
    pub precision: Option<String>,
    pub bytes_a_token: Option<u64>,
}

pub struct Offers {
    /// The largest first.
    all: Vec<Offer>,
    pub left_out: Vec<LeftOut>,
    has_safetensors: bool,
}

/// A model as it was typed, with what its name or its repository says of it.
#[derive(Clone)]
struct Named<'a> {
    /// Without its tag.
    base: &'a str,
    form: Form,
    tag: Option<&'a str>,
}

impl Offers {
    /// Nothing is downloaded that no engine loads, or that cannot fit the machine.
    pub fn get(names: &[String], quants: &[String], installed: &[&Preset]) -> Result<Self> {
        let (store, memory_mib) = (Store::from_env()?, host::facts().shared_memory_mib());
        let mut offers = Self { all: Vec::new(), left_out: Vec::new(), has_safetensors: false };
        let mut named = Vec::new();
        for name in names {
            match Named::of(name, quants, &store) {
                Ok(model) => named.push(model),
                // A repository that is out of reach is no reason to give up the others.
                Err(error) if names.len() > 1 && models::could_be_model(name) => offers.leave_out(name, &error),
                Err(error) => return Err(error),
            }
        }
        let (published, mut ggufs): (Vec<Named>, Vec<Named>) =
            named.into_iter().partition(|it| it.form != Form::Gguf && it.tag.is_none());
        offers.has_safetensors = !published.is_empty();
        let loads = |form| installed.iter().any(|preset| preset.loads.contains(&form) || preset.library.is_some());
        let is_read_as_it_is = |it: &&Named| {
            loads(Weights::Folder) || it.form == Form::SafetensorsRepository && loads(Weights::Repository)
        };
        for model in published.iter().filter(is_read_as_it_is) {
            offers.add(model, &store, memory_mib)?;
        }

        let open: Vec<Named> =
            ggufs.extract_if(.., |it| it.tag.is_none() && !quants.is_empty() && !it.is_file()).collect();
        ensure!(
            quants.is_empty() || !open.is_empty() || offers.has_safetensors || !offers.left_out.is_empty(),
            "--quants needs a repository or a folder with no :TAG to take them from\n  help: for files, name each as a model"
        );
        if loads(Weights::Gguf) {
            let tags: Vec<Option<&str>> = match quants {
                [] if ggufs.is_empty() => vec![(!offers.all.is_empty()).then_some(UNQUANTISED)],
                quants => quants.iter().map(|quant| Some(quant.as_str())).collect(),
            };
            // MLX's quantised weights cannot be imported, and are smaller than those that can.
            let to_import = published.iter().max_by_key(|model| store.weight_bytes(model.base).ok());
            let sources = if open.is_empty() { Vec::from_iter(to_import) } else { open.iter().collect() };
            ggufs.extend(
                sources
                    .into_iter()
                    .flat_map(|model| tags.iter().map(|&tag| Named { tag, form: Form::Gguf, ..model.clone() })),
            );
            for model in &ggufs {
                offers.add(&Named { form: Form::Gguf, ..model.clone() }, &store, memory_mib)?;
            }
        }
        offers.all.sort_by_key(|offer| std::cmp::Reverse(offer.bytes));
        Ok(offers)
    }

    fn add(&mut self, model: &Named, store: &Store, memory_mib: Option<u64>) -> Result<()> {
        match model.fetch(store, memory_mib) {
            Ok(offer) if self.all.iter().any(|known| known.path == offer.path) => {}
            Ok(offer) => self.all.push(offer),
            Err(error) => self.leave_out(&model.whole(), &error),
        }
        Ok(interrupt::check()?)
    }

    fn leave_out(&mut self, name: &str, error: &anyhow::Error) {
        self.left_out.push(LeftOut { name: name.to_owned(), reason: format!("{error:#}") });
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// Each set that an engine loads, with the `model` to give it. An error says why there is none.
    pub fn loaded_by(&self, preset: &Preset) -> Result<Vec<(&Offer, String)>, String> {
        let library = preset.library.as_ref().map(|library| list(preset, library)).transpose();
        let library = library.map_err(|error| format!("its library cannot be listed: {error:#}"))?;
        let model = |offer: &Offer| match (offer.form, &library) {
            (_, Some(library)) => library.iter().find(|(_, path)| offer.is_at(path)).map(|(name, _)| name.clone()),
            // A folder is of one commit, whereas an engine would look up a repository's latest.
            (Form::SafetensorsRepository, _) if !preset.loads.contains(&Weights::Folder) => {
                preset.loads.contains(&Weights::Repository).then(|| offer.name.clone())
            }
            (form, _) => {
                let needed = if form == Form::Gguf { Weights::Gguf } else { Weights::Folder };
                preset.loads.contains(&needed).then(|| offer.path.to_string_lossy().into_owned())
            }
        };
        let loaded: Vec<_> = self.all.iter().filter_map(|offer| Some((offer, model(offer)?))).collect();
        let name = &preset.name;
        Err(match () {
            () if !loaded.is_empty() => return Ok(loaded),
            () if library.is_some() => {
                format!("its library lacks these weights; add one of its own with --arm x={name},model=KEY")
            }
            () if preset.loads.is_empty() => {
                format!("it names models in its own way; add it with --arm x={name},model=NAME")
            }
            () if preset.loads.contains(&Weights::Gguf) => "it loads GGUF; name a GGUF of the model too".to_owned(),
            () if self.has_safetensors => "it loads none of these weights".to_owned(),
            () => "it loads no GGUF file; name the model's safetensors or MLX weights too".to_owned(),
        })
    }
}

impl<'a> Named<'a> {
    fn of(name: &'a str, quants: &[String], store: &Store) -> Result<Self> {
        // A repository may hold several files and none of the usual types.
        let with_a_quant = |error| {
            quants.iter().find_map(|quant| Some((store.form(&format!("{name}:{quant}")).ok()?.0, None))).ok_or(error)
        };
        let (form, tag) = store.form(name).or_else(with_a_quant)?;
        let base = tag.and_then(|tag| name.strip_suffix(tag)?.strip_suffix(':')).unwrap_or(name);
        Ok(Self { base, form, tag })
    }

    fn whole(&self) -> String {
        self.tag.map_or(self.base.to_owned(), |tag| format!("{}:{tag}", self.base))
    }

    fn is_file(&self) -> bool {
        Path::new(&crate::home::expand(self.base)).is_file()
    }

    fn fetch(&self, store: &Store, memory_mib: Option<u64>) -> Result<Offer> {
        let name = self.whole();
        let mut bytes = store.weight_bytes(&name)?;
        if self.form == Form::Gguf && store.form(&name)?.0 != Form::Gguf {
            bytes = (bytes as f64 * bits(self.tag.unwrap_or("Q8_0")) / 16.0) as u64;
        }
        if let Some(memory_mib) = memory_mib {
            let [needed, all] = [bytes >> 20, memory_mib].map(|mib| number::memory(mib as f64));
            ensure!(
                (bytes >> 20) as f64 <= MOST_OF_MEMORY * memory_mib as f64,
                "weights of {needed} do not fit this machine's {all}"
            );
        }
        let (path, precision) = if self.form == Form::Gguf {
            let path = store.resolve(&name, None)?.path;
            let precision = type_in(&path.file_stem().unwrap_or_default().to_string_lossy());
            (path, precision)
        } else {
            let path = store.folder(&name)?;
            let precision = precision::of(&Arm { model: Some(path.to_string_lossy().into_owned()), ..Arm::default() });
            (path, precision)
        };
        let label = self.base.trim_end_matches('/').rsplit('/').next().filter(|_| !self.is_file());
        let label = label.filter(|label| label.starts_with(char::is_alphanumeric)).map(str::to_owned);
        Ok(Offer { form: self.form, name, bytes, label, precision, bytes_a_token: models::bytes_a_token(&path), path })
    }
}

impl Offer {
    /// For an arm's name.
    pub fn slug(&self) -> String {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let words = self.precision.as_deref().unwrap_or(&stem).replace("-bit", "bit");
        words.chars().filter(|c| c.is_ascii_alphanumeric() || "_.-".contains(*c)).take(24).collect()
    }

    /// Whether a path in an engine's library is of these weights: the same repository, or a file of the same name.
    fn is_at(&self, path: &str) -> bool {
        let own = if self.form == Form::SafetensorsRepository {
            Path::new(&self.name)
        } else {
            self.path.file_name().unwrap_or_default().as_ref()
        };
        Path::new(&path.to_lowercase()).ends_with(own.to_string_lossy().to_lowercase())
    }
}

/// The type that ends a GGUF file's name: `Q4_K_M`, `UD-Q4_K_XL`, `BF16`.
fn type_in(stem: &str) -> Option<String> {
    let pattern = regex_lite::Regex::new(r"(?i)(?:^|[-._])((?:UD-)?[IT]?Q\d\w*|B?F(?:16|32)|MXFP4)(?:-\d+-of-\d+)?$");
    Some(pattern.expect("the pattern is tested").captures(stem)?[1].to_uppercase())
}

/// About the bits of a weight in a type, with its scales.
fn bits(tag: &str) -> f64 {
    let digits: String = tag.chars().skip_while(|c| !c.is_ascii_digit()).take_while(char::is_ascii_digit).collect();
    digits.parse::<f64>().map_or(16.0, |bits| if bits < 16.0 { bits + 0.7 } else { bits })
}

/// The name and the path of each model in an engine's library.
fn list(preset: &Preset, library: &Library) -> Result<Vec<(String, String)>> {
    let program = preset.installed_at().context("it is not installed")?;
    let output = interrupt::block_on(async {
        let mut command = tokio::process::Command::new(program);
        let listing = command.args(&library.args).stdin(Stdio::null()).kill_on_drop(true).output();
        Ok(wire::within(LIBRARY_PATIENCE, listing).await.context("it gave no answer")??)
    })?;
    let models: Vec<Value> = serde_json::from_slice(&output.stdout).context("it printed no JSON list")?;
    let entry =
        |model: &Value| Some((model[&library.name].as_str()?.to_owned(), model[&library.path].as_str()?.to_owned()));
    Ok(models.iter().filter_map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_type_is_read_from_the_end_of_its_name() {
        let types =
            ["m-Q4_K_M", "m.q8_0", "m-UD-IQ2_XXS", "m-BF16-00001-of-00002", "Qwen3-4B", "F16-tuned"].map(type_in);
        assert_eq!(types.map(Option::unwrap_or_default), ["Q4_K_M", "Q8_0", "UD-IQ2_XXS", "BF16", "", ""]);
    }
}
