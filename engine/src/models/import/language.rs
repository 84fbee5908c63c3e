//! The tensors of a language model, by their names in Transformers and in GGUF.

use anyhow::Result;

use super::config::{Architecture, Config};
use super::vision;
use super::weights::{Wanted, Weights};
use crate::models::gguf::{Element, Gguf};

/// `element` gives the type of a matrix from its GGUF name, or `None` to keep the type that it came in.
pub(super) fn add_to(
    gguf: &mut Gguf,
    mut weights: Weights,
    config: &Config,
    element: fn(&str) -> Option<Element>,
) -> Result<()> {
    let prefix = if config.reads_images { "model.text_model" } else { "model" };
    // What is not needed: a copy of tied embeddings, and frequencies that the configuration implies.
    let is_spare =
        |name: &str| (config.file.tie_word_embeddings && name == "lm_head.weight") || name.ends_with(".inv_freq");
    weights.retain(|name| !(is_spare(name) || (config.reads_images && vision::owns(name))));
    if config.architecture == Architecture::Granite {
        weights.split_rows("input_linear.weight", ["input_linear.gate.weight", "input_linear.up.weight"])?;
    }
    let layers = (0..config.file.num_hidden_layers.get()).flat_map(|number| layer(config, prefix, number));
    let tensors = outer(config, prefix).into_iter().chain(layers);
    let typed = tensors.map(|tensor| Wanted { element: element(&tensor.target), ..tensor });
    weights.add(gguf, typed, &format!("{:?} model", config.architecture))
}

/// The tensors outside the layers.
fn outer(config: &Config, prefix: &str) -> Vec<Wanted> {
    let (tokens, width) = (config.vocab_size.into(), config.file.hidden_size.get().into());
    let wanted = |source: &str, target: &str, shape| Wanted {
        source: format!("{source}.weight"),
        target: format!("{target}.weight"),
        shape,
        element: None,
        head_rows: None,
    };
    let mut tensors = vec![
        wanted(&format!("{prefix}.embed_tokens"), "token_embd", vec![tokens, width]),
        wanted(&format!("{prefix}.norm"), "output_norm", vec![width]),
    ];
    if !config.file.tie_word_embeddings {
        tensors.push(wanted("lm_head", "output", vec![tokens, width]));
    }
    tensors
}

fn layer(config: &Config, prefix: &str, number: u32) -> Vec<Wanted> {
    let file = &config.file;
    let [width, inner, heads] =
        [file.hidden_size, file.intermediate_size, file.num_attention_heads].map(|n| u64::from(n.get()));
    let head = u64::from(config.head_size);
    let (queries, keys) = (heads * head, u64::from(config.kv_heads) * head);
    let llama = config.architecture == Architecture::Llama;
    let (output_bias, mlp_bias) = (llama && file.attention_bias, llama && file.mlp_bias);
    let input_bias = output_bias || config.architecture == Architecture::Qwen2;
    let is_qwen = matches!(config.architecture, Architecture::Qwen2 | Architecture::Qwen3);
    let [gate, up, down] = match config.architecture {
        Architecture::Granite => {
            ["shared_mlp.input_linear.gate", "shared_mlp.input_linear.up", "shared_mlp.output_linear"]
        }
        _ => ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
    };
    let mut modules = vec![
        ("input_layernorm", "attn_norm", vec![width], false),
        ("self_attn.q_proj", "attn_q", vec![queries, width], input_bias),
        ("self_attn.k_proj", "attn_k", vec![keys, width], input_bias),
        ("self_attn.v_proj", "attn_v", vec![keys, width], input_bias),
        ("self_attn.o_proj", "attn_output", vec![width, queries], output_bias),
        ("post_attention_layernorm", "ffn_norm", vec![width], false),
        (gate, "ffn_gate", vec![inner, width], mlp_bias),
        (up, "ffn_up", vec![inner, width], mlp_bias),
        (down, "ffn_down", vec![width, inner], mlp_bias),
    ];
    if config.architecture == Architecture::Qwen3 {
        modules.push(("self_attn.q_norm", "attn_q_norm", vec![head], false));
        modules.push(("self_attn.k_norm", "attn_k_norm", vec![head], false));
    }
    let tensors = modules.into_iter().flat_map(|(source, target, shape, biased)| {
        let bias = biased.then(|| ("bias", vec![shape[0]]));
        [("weight", shape)].into_iter().chain(bias).map(move |(part, shape)| Wanted {
            source: format!("{prefix}.layers.{number}.{source}.{part}"),
            target: format!("blk.{number}.{target}.{part}"),
            shape,
            element: None,
            head_rows: (!is_qwen && matches!(target, "attn_q" | "attn_k")).then_some(head),
        })
    });
    tensors.collect()
}
