//! How large a model's weights are, and how much of them one token reads.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::hub::Repo;
use super::source::{self, Source};
use super::{Store, import, split};
use crate::llama::tensor_sizes;

/// With one of these, what a token reads depends on the token or on the engine.
const UNEVEN: [&str; 7] = ["_exps", "expert", "switch_mlp", "per_layer", "nextn", "mtp.", "shared_mlp"];
const FOR_IMAGES_AND_SOUND: [&str; 4] = ["vision", "visual", "audio", "multi_modal"];
const LONGEST_HEADER: u64 = 100_000_000;

impl Store {
    /// The bytes of the weights that `name` means, before any import. It downloads none of them.
    pub fn weight_bytes(&self, name: &str) -> Result<u64> {
        let files = match source::parse(name)? {
            (Source::Repo(repo), tag) => {
                let (repo, choice) = Repo::open(&self.hub, &self.cache, &repo, tag)?;
                return Ok(repo.weight_bytes(&choice));
            }
            (Source::File(path) | Source::Folder(path), _) => files(&path),
        };
        Ok(files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum())
    }
}

fn files(model: &Path) -> Vec<PathBuf> {
    if !model.is_dir() {
        return split::parts(model);
    }
    import::weight_files(model).unwrap_or_default().iter().map(|name| model.join(name)).collect()
}

/// The bytes of weights that a dense model reads for each token, from a GGUF file or a folder of safetensors.
pub fn bytes_a_token(model: &Path) -> Option<u64> {
    let mut tensors = Vec::new();
    for file in files(model) {
        tensors.extend(match model.is_dir() {
            true => safetensors(&file)?.into_iter().map(|(name, bytes, _)| (name, bytes)).collect(),
            false => tensor_sizes(&file),
        });
    }
    read_for_a_token(&tensors)
}

/// The type of the largest tensor in a folder's first file of safetensors: `BF16`. Tools that convert weights may leave
/// the old type in `config.json`.
pub fn tensor_type(folder: &Path) -> Option<String> {
    let tensors = safetensors(files(folder).first()?)?;
    tensors.into_iter().max_by_key(|(_, bytes, _)| *bytes).map(|(.., kind)| kind)
}

fn read_for_a_token(tensors: &[(String, u64)]) -> Option<u64> {
    let is = |name: &str, words: &[&str]| words.iter().any(|word| name.contains(word));
    if tensors.iter().any(|(name, _)| is(name, &UNEVEN)) {
        return None;
    }
    // A token reads one row of the embeddings, unless they are the output's weights too.
    let has_own_output = tensors.iter().any(|(name, _)| name == "output.weight" || name.contains("lm_head"));
    let is_unread =
        |name: &str| is(name, &FOR_IMAGES_AND_SOUND) || has_own_output && is(name, &["token_embd", "embed_tokens"]);
    let bytes =
        tensors.iter().filter(|(name, _)| !is_unread(name)).fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes));
    (bytes > 0).then_some(bytes)
}

/// Each tensor's name, bytes and type.
fn safetensors(path: &Path) -> Option<Vec<(String, u64, String)>> {
    let (mut file, mut length, mut header) = (File::open(path).ok()?, [0; 8], Vec::new());
    file.read_exact(&mut length).ok()?;
    file.take(u64::from_le_bytes(length).min(LONGEST_HEADER)).read_to_end(&mut header).ok()?;
    let bytes = |tensor: &Value| tensor["data_offsets"][1].as_u64()?.checked_sub(tensor["data_offsets"][0].as_u64()?);
    let tensors: BTreeMap<String, Value> = serde_json::from_slice(&header).ok()?;
    Some(
        tensors
            .into_iter()
            .filter_map(|(name, tensor)| Some((name, bytes(&tensor)?, tensor["dtype"].as_str()?.to_owned())))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn embeddings_count_only_where_they_are_the_output_and_experts_make_it_unknown() {
        let read =
            |names: &[&str]| read_for_a_token(&names.iter().map(|&name| (name.to_owned(), 10)).collect::<Vec<_>>());
        assert_eq!(read(&["token_embd.weight", "blk.0.attn_output.weight"]), Some(20));
        assert_eq!(read(&["token_embd.weight", "blk.0.attn_q.weight", "output.weight"]), Some(20));
        assert_eq!(read(&["model.embed_tokens.scales", "lm_head.weight", "vision_tower.0.weight"]), Some(10));
        assert_eq!([read(&["token_embd.weight", "blk.0.ffn_up_exps.weight"]), read(&[])], [None, None]);
    }
}
