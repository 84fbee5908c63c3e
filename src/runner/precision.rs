//! The precision of safetensors weights, which their name need not tell and their servers do not.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::model::Arm;
use crate::text;

const CONFIG_LIMIT_MIB: u64 = 4;

/// What the `config.json` and the tensors of an arm's folder or downloaded repository say: `4-bit`. The arm's own label outranks it.
pub fn of(arm: &Arm) -> Option<String> {
    let model = arm.model.as_deref().filter(|_| arm.labels.weights.is_none())?;
    let folder = if Path::new(model).is_dir() { model.into() } else { snapshot(model)? };
    let config = text::read_file(&folder.join("config.json"), CONFIG_LIMIT_MIB).ok()?;
    #[cfg_attr(not(feature = "engine"), expect(unused_mut))]
    let mut config: Value = serde_json::from_str::<serde_json::Map<_, _>>(&config).ok()?.into();
    #[cfg(feature = "engine")]
    if let Some(kind) = bench_engine::models::tensor_type(&folder) {
        config["dtype"] = kind.to_lowercase().replace('f', "float").into();
    }
    in_config(&config)
}

fn in_config(config: &Value) -> Option<String> {
    if let Some(quantization) = config.get("quantization").or(config.get("quantization_config")) {
        return Some(format!("{}-bit", quantization["bits"].as_u64()?));
    }
    let dtype =
        ["/dtype", "/torch_dtype", "/text_config/dtype"].iter().find_map(|key| config.pointer(key)?.as_str())?;
    ["bfloat16", "float16", "float32"].contains(&dtype).then(|| format!("{}-bit", &dtype[dtype.len() - 2..]))
}

#[cfg(feature = "engine")]
fn snapshot(repository: &str) -> Option<PathBuf> {
    let cache = bench_engine::models::Hub::from_env().ok()?.cache;
    let root = cache.join(format!("models--{}", repository.replace('/', "--")));
    let commit = std::fs::read_to_string(root.join("refs/main")).ok()?;
    Some(root.join("snapshots").join(commit.trim()))
}

#[cfg(not(feature = "engine"))]
fn snapshot(_: &str) -> Option<PathBuf> {
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quantisation_outranks_the_type_of_the_other_tensors() {
        let of = |config: Value| in_config(&config);
        assert_eq!(of(json!({"torch_dtype": "bfloat16"})).unwrap(), "16-bit");
        assert_eq!(of(json!({"torch_dtype": "bfloat16", "quantization": {"bits": 4}})).unwrap(), "4-bit");
        assert_eq!(of(json!({"dtype": "bfloat16", "quantization_config": {"quant_method": "fp8"}})), None);
    }
}
