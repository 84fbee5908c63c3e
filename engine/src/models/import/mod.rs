//! Importing a safetensors model to GGUF. The same files always give the same bytes.

mod config;
mod language;
mod tokenizer;
mod vision;
mod weights;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use self::config::{Architecture, Config};
use self::tokenizer::Tokenizer;
use self::vision::Encoder;
use self::weights::Weights;
use super::gguf::{Element, Gguf};
use super::source::stays_inside;
use super::{cache, digest};
use crate::llama::quantize;
use crate::text;

/// Raise this whenever the bytes of an import change (a new llama.cpp may do that), so that old imports are not used.
const FORMAT: u32 = 1;

const DEFAULT_QUANTISATION: &str = "Q8_0";
/// The types that llama.cpp can make without an importance matrix.
const QUANTISATIONS: [&str; 19] = [
    "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0",
    "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K",
];

/// GGUF's number for that type of file.
const MOSTLY_F16: u32 = 1;

const WHOLE_WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// Every file that an import reads, besides the weights.
const DESCRIPTION_FILES: [&str; 8] = [
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    SHARD_INDEX,
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
];
pub(super) const USE_A_GGUF: &str = "use a GGUF of this model instead (a .gguf file, or owner/repo-GGUF:Q4_K_M)";

/// The usual spelling of the type that `tag` asks for.
pub(super) fn quantisation(tag: Option<&str>) -> Result<&'static str> {
    let tag = tag.unwrap_or(DEFAULT_QUANTISATION);
    let known = QUANTISATIONS.into_iter().find(|known| known.eq_ignore_ascii_case(tag));
    known.with_context(|| format!("cannot quantise to {tag:?}: choose one of {}", QUANTISATIONS.join(", ")))
}

/// Those of a repository's `files` to fetch ahead of its weights; `None` if it has no weights to import.
pub(super) fn description(files: &[&str]) -> Option<Vec<String>> {
    let whole = files.contains(&WHOLE_WEIGHTS);
    // Fetched ahead of whole weights, an old index would be believed.
    let wanted = |file: &&str| files.contains(file) && !(whole && *file == SHARD_INDEX);
    (whole || files.contains(&SHARD_INDEX))
        .then(|| DESCRIPTION_FILES.into_iter().filter(wanted).map(Into::into).collect())
}

/// The names of the safetensors files that make up the model in `folder`.
pub(super) fn weight_files(folder: &Path) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: std::collections::HashMap<String, String>,
    }
    // Tools that merge shards can leave the old index behind.
    if folder.join(WHOLE_WEIGHTS).exists() {
        return Ok(vec![WHOLE_WEIGHTS.into()]);
    }
    let Some(index) = read_json::<Index>(folder, SHARD_INDEX)? else { return Ok(vec![WHOLE_WEIGHTS.into()]) };
    let shards: std::collections::BTreeSet<String> = index.weight_map.into_values().collect();
    if let Some(outside) = shards.iter().find(|shard| !stays_inside(shard)) {
        bail!("{SHARD_INDEX} names {outside:?}, which is outside the model's folder");
    }
    Ok(shards.into_iter().collect())
}

/// A folder whose architecture is known to be one that can be imported.
pub(super) struct Import {
    folder: PathBuf,
    config: Config,
    encoder: Option<Encoder>,
    weight_files: Vec<String>,
}

impl Import {
    /// Reads only the description, so the weights need not be there yet.
    pub fn prepare(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let encoder = config.reads_images.then(|| Encoder::read(folder, &config)).transpose()?;
        let weight_files = weight_files(folder)?;
        // Parsing a vocabulary is slow enough to notice at every start, so do it early only if that can save a download.
        if !weight_files.iter().all(|name| folder.join(name).exists()) {
            Tokenizer::read(folder, config.vocab_size)?;
        }
        Ok(Self { folder: folder.to_owned(), config, encoder, weight_files })
    }

    pub fn weight_files(&self) -> &[String] {
        &self.weight_files
    }

    /// The path of the imported model in `cache`, which is made unless it is there already.
    pub fn run(&self, name: &str, quant: &str, cache: &Path) -> Result<PathBuf> {
        self.make_once(name, &format!("{name}-{quant}.gguf"), cache, |weights, made| {
            let tokenizer = Tokenizer::read(&self.folder, self.config.vocab_size)?;
            note!("importing {name} as {quant}");
            let mut gguf = Gguf::default();
            self.config.describe(&mut gguf);
            tokenizer.describe(&mut gguf);
            if quant == "F16" && self.config.architecture == Architecture::Granite {
                gguf.set("general.file_type", MOSTLY_F16);
                language::add_to(&mut gguf, weights, &self.config, granite_f16)?;
                return gguf.write(made);
            }
            // First in the type that the weights came in, so that quantising rounds them only once.
            language::add_to(&mut gguf, weights, &self.config, |_| None)?;
            let exact = made.with_file_name("exact");
            gguf.write(&exact)?;
            quantize::quantize(&exact, made, quant)
        })
    }

    /// The same for the model's vision projector, if it has one.
    pub fn projector(&self, name: &str, cache: &Path) -> Result<Option<PathBuf>> {
        let Some(encoder) = &self.encoder else { return Ok(None) };
        let write = |weights, made: &Path| {
            note!("importing the vision projector of {name}");
            let mut gguf = Gguf::default();
            encoder.add_to(&mut gguf, weights)?;
            gguf.write(made)
        };
        self.make_once(name, &format!("mmproj-{name}-F16.gguf"), cache, write).map(Some)
    }

    /// `write` gets a path in a folder of its own, which is removed afterwards.
    fn make_once(
        &self,
        name: &str,
        file: &str,
        cache: &Path,
        write: impl FnOnce(Weights, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let home = cache.join("models").join(self.fingerprint(cache)?);
        let path = home.join(file);
        if path.is_file() {
            return Ok(path);
        }
        let weights = Weights::open(&self.folder, &self.weight_files)?;
        let _lock = cache::lock(&home.join("lock"), name)?;
        if path.is_file() {
            return Ok(path);
        }
        cache::sweep(&home);
        let work =
            cache::temporary().tempdir_in(&home).with_context(|| format!("cannot write in {}", home.display()))?;
        let made = work.path().join("made");
        write(weights, &made)?;
        cache::publish(&made, &path)?;
        Ok(path)
    }

    /// Changes with the contents of any file that the import reads, and with nothing else.
    fn fingerprint(&self, cache: &Path) -> Result<String> {
        let mut hasher = Sha256::new_with_prefix(FORMAT.to_le_bytes());
        let description = DESCRIPTION_FILES.into_iter().filter(|name| self.folder.join(name).exists());
        for name in description.chain(self.weight_files.iter().map(String::as_str)) {
            let path = self.folder.join(name);
            ensure!(path.is_file(), "{name} is missing: complete the folder, or {USE_A_GGUF}");
            hasher.update(format!("{name} {}\n", digest::sha256(&[path], Some(cache))?));
        }
        Ok(hex::encode(&hasher.finalize()[..8]))
    }
}

/// llama.cpp converts a matrix's input to the matrix's own type. The input of Granite's `ffn_down` passes 65,504, the
/// largest F16, and every logit is then NaN. BF16 has the same size and a wider range.
fn granite_f16(tensor: &str) -> Option<Element> {
    Some(if tensor.contains(".ffn_down.") { Element::Bf16 } else { Element::F16 })
}

/// `None` if there is no such file.
fn read_text(folder: &Path, name: &str) -> Result<Option<String>> {
    match text::read(&folder.join(name)) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}

fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    read_text(folder, name)?
        .map(|text| serde_json::from_str(&text))
        .transpose()
        .with_context(|| format!("cannot read {name}"))
}
