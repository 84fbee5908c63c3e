//! Whether two arms are known to run different weights. Names are spelt in many ways, so doubt counts as "not known".

use crate::model::{Arm, Manifest, ServerIdentity};

#[derive(Debug, Clone, Default)]
pub struct Weights {
    /// Without its folder, owner or extension.
    pub name: String,
    /// The plan's key for the model.
    key: Option<String>,
    sha256: Option<String>,
    quantization: Option<String>,
    /// The plan names a GGUF, so the hash is of that file and not of something converted or imported.
    from_gguf: bool,
}

impl Weights {
    pub fn of(arm: &Arm, server: &ServerIdentity) -> Self {
        let names = [server.weights.as_deref(), Some(&server.model), arm.model.as_deref()];
        let name = names.into_iter().flatten().map(stem).find(|name| !name.is_empty()).unwrap_or_default();
        let stated = [server.quantization.as_deref(), arm.labels.weights.as_deref(), Some(name)];
        Self {
            name: name.to_owned(),
            key: arm.labels.model.clone(),
            sha256: server.model_sha256.clone(),
            quantization: stated.into_iter().flatten().find_map(quantization_in),
            from_gguf: arm.model.as_ref().is_some_and(|model| model.to_lowercase().contains("gguf")),
        }
    }

    /// Those of a run's arm.
    pub fn of_arm(manifest: &Manifest, name: &str) -> Self {
        let planned = manifest.plan.arms.iter().find(|arm| arm.name == name).cloned().unwrap_or_default();
        let identity = manifest.arms.iter().find(|arm| arm.name == name);
        identity.map(|identity| Self::of(&planned, &identity.server)).unwrap_or_default()
    }

    pub fn known_to_differ(&self, other: &Self) -> bool {
        // An import and a converter's file hold the same tensors under different hashes.
        let hashes_tell = self.from_gguf == other.from_gguf;
        match differ(&self.sha256, &other.sha256) {
            Some(false) => false,
            Some(true) if hashes_tell => true,
            _ => {
                self.quantizations_differ(other)
                    || differ(&self.key, &other.key).unwrap_or_else(|| self.names_agree(other) == Some(false))
            }
        }
    }

    /// Stricter than not being known to differ: where nothing else tells, the names must be equal.
    pub fn seem_the_same(&self, other: &Self) -> bool {
        !self.known_to_differ(other) && (self.known_same_model(other) || self.name.eq_ignore_ascii_case(&other.name))
    }

    /// The same model, at whatever quantisation.
    pub fn known_same_model(&self, other: &Self) -> bool {
        differ(&self.sha256, &other.sha256) == Some(false) || self.names_agree(other) == Some(true)
    }

    /// The bits of a weight, where the quantisation is known.
    pub fn bits(&self) -> Option<u32> {
        let name = self.quantization.as_deref()?;
        let digits = name.trim_start_matches(|c: char| !c.is_ascii_digit());
        let length = if name.contains('q') { 1 } else { digits.bytes().take_while(u8::is_ascii_digit).count() };
        if ["awq", "gptq"].contains(&name) { Some(4) } else { digits.get(..length)?.parse().ok() }
    }

    /// `16bit` is how a configuration's type is noted, which an import to F16 keeps.
    fn quantizations_differ(&self, other: &Self) -> bool {
        let is_sixteen = [self, other].iter().any(|it| it.quantization.as_deref() == Some("16bit"));
        differ(&self.quantization, &other.quantization) == Some(true) && !(is_sixteen && self.bits() == other.bits())
    }

    /// Nothing says that the models differ, and their quantisations do.
    pub fn differ_in_quantization_alone(&self, other: &Self) -> bool {
        self.quantizations_differ(other)
            && !differ(&self.key, &other.key).unwrap_or_else(|| self.names_agree(other) == Some(false))
    }

    pub fn is_finer_than(&self, other: &Self) -> bool {
        self.differ_in_quantization_alone(other) && other.bits().is_some() && self.bits() > other.bits()
    }

    /// `None` unless both name a family and a size, as `Qwen3-4B` does and an alias does not.
    fn names_agree(&self, other: &Self) -> Option<bool> {
        let ((ours, our_size), (theirs, their_size)) = family_and_size(&self.name).zip(family_and_size(&other.name))?;
        // A publisher's name may come first, and a variant's last: `Meta-Llama-3.1`, `Mistral-Small`.
        let within = |long: &str, short: &str| {
            long.split_once(short).is_some_and(|(_, rest)| !rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        Some(our_size == their_size && (within(&ours, &theirs) || within(&theirs, &ours)))
    }
}

fn differ(ours: &Option<String>, theirs: &Option<String>) -> Option<bool> {
    Some(!ours.as_ref()?.eq_ignore_ascii_case(theirs.as_ref()?))
}

fn stem(name: &str) -> &str {
    let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    [".gguf", ".GGUF", ":latest"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// `Qwen2.5-0.5B-Instruct` gives `qwen25` and `0.5b`.
fn family_and_size(name: &str) -> Option<(String, String)> {
    let name = name.to_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_alphanumeric() && c != '.').collect();
    let is_size = |word: &&str| word.strip_suffix(['b', 'm']).is_some_and(|number| number.parse::<f32>().is_ok());
    let at = words.iter().position(is_size)?;
    let family = words[..at].concat().replace('.', "");
    (!family.is_empty()).then(|| (family, words[at].to_owned()))
}

/// One spelling of the quantisation that a text names: `q4km`, `4bit`, `f16`.
fn quantization_in(text: &str) -> Option<String> {
    const SPELLINGS: [(&str, &str); 7] = [
        (" - small", "_s"),
        (" - medium", "_m"),
        (" - large", "_l"),
        ("-bit", "bit"),
        (" bit", "bit"),
        ("float", "f"),
        ("fp", "f"),
    ];
    let text = SPELLINGS.iter().fold(text.to_lowercase(), |text, (from, to)| text.replace(from, to));
    let names_one = |word: &&str| {
        let level = word.trim_start_matches(['i', 't']).strip_prefix('q');
        level.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains('_'))
            || word.strip_suffix("bit").is_some_and(|bits| bits.parse::<u8>().is_ok())
            || ["f32", "f16", "bf16", "f8", "mxf4", "nvf4", "awq", "gptq"].contains(word)
    };
    text.split(|c: char| !c.is_alphanumeric() && c != '_').find(names_one).map(|word| word.replace('_', ""))
}
